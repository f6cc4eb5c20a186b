"""Draws by name, in the user's units."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

from sklearn.exceptions import NotFittedError

from leapnet._results.draws import Draws
from leapnet._typing import Floats


class Readout(Protocol):
    """A model's translation from its own coordinates to named quantities."""

    @property
    def names(self) -> Sequence[str]:
        """The quantities on offer."""

    def read(self, name: str, draws: Draws) -> Floats:
        """Return one quantity in the user's units, with shape (chain, draw, ...)."""

    def dims(self, name: str) -> Mapping[str, Any]:
        """Return the name and the labels of each axis after the first two."""


class Posterior(Mapping[str, Floats]):
    """A mapping from names to arrays of shape (chain, draw, ...), each computed on first use.

    The arrays are read-only.

    Attributes
    ----------
    n_chains, n_draws : int
        The lengths of the first two axes.
    n_gradients : int
        Gradient evaluations over all chains, set-up and warm-up included.
    partial : bool
        Whether the run ended early, at an interrupt or a time limit, or is still going on.
    provisional : bool
        Whether the time ran out before the first draw, so that states from the warm-up stand in.
        They give rough predictions and are no sample of the posterior. ``extend`` replaces them.
    """

    def __init__(
        self,
        draws: Draws,
        readout: Readout,
        n_gradients: int = 0,
        partial: bool = False,
        provisional: bool = False,
    ) -> None:
        self._draws = draws
        self._readout = readout
        self.n_gradients = n_gradients
        self.partial, self.provisional = partial, provisional
        self._cache: dict[str, Floats] = {}

    @property
    def n_chains(self) -> int:
        """The number of chains."""
        return self._draws.values.shape[0]

    @property
    def n_draws(self) -> int:
        """The number of draws kept in each chain."""
        return self._draws.values.shape[1]

    @property
    def draws(self) -> Draws:
        """The draws in the model's own coordinates."""
        if self.n_draws == 0:
            raise NotFittedError(
                "There are no draws yet: the run stopped during warm-up. Call extend(n_draws) "
                "to carry on from where it stopped."
            )
        return self._draws

    @property
    def statistics(self) -> dict[str, Floats]:
        """The sampler's statistics by name, each (chain, draw); empty for independent draws."""
        return self._draws.statistics

    def dims(self, name: str) -> dict[str, Any]:
        """Return the name and the labels of each axis of a quantity after chain and draw."""
        self._check_name(name)
        return {axis: list(labels) for axis, labels in self._readout.dims(name).items()}

    def __getitem__(self, name: str) -> Floats:
        self._check_name(name)
        draws = self.draws  # This checks a mapped file, of which the cache may hold a view.
        if name not in self._cache:
            values = self._readout.read(name, draws).view()
            values.flags.writeable = False
            self._cache[name] = values
        return self._cache[name]

    def __contains__(self, name: object) -> bool:
        return name in self._readout.names

    def __iter__(self) -> Iterator[str]:
        return iter(self._readout.names)

    def __len__(self) -> int:
        return len(self._readout.names)

    # Mapping's own comparison would ask arrays for a truth value.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        kind = "Partial posterior" if self.partial else "Posterior"
        kind = "Provisional posterior" if self.provisional else kind
        return f"<{kind}: {self.n_chains} chains of {self.n_draws:,} draws of {', '.join(self)}>"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": {}}

    def _check_name(self, name: str) -> None:
        if name not in self:
            raise KeyError(f"There are no draws of {name!r}; choose from {list(self)}.")

    def _label(self, name: str, index: tuple[int, ...]) -> str:
        """Word one element of a quantity, by its labels where it has them."""
        axes = list(self.dims(name).values()) if name in self else []
        parts: Sequence[Any] = index
        if len(axes) == len(index) and all(i < len(a) for a, i in zip(axes, index, strict=True)):
            parts = [axis[i] for axis, i in zip(axes, index, strict=True) if len(axis) > 1]
        return f"{name}[{', '.join(map(str, parts))}]" if parts else name
