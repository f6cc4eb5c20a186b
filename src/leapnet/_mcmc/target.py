"""All that a sampler sees of a model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from leapnet._core.likelihood import Likelihood
from leapnet._core.linear import BlockMap
from leapnet._model.parameters import Parameters
from leapnet._options import check_count
from leapnet._results.draws import STATISTICS, Draws
from leapnet._typing import Floats

_Hint = TypeVar("_Hint")


class Start(NamedTuple):
    """Where a chain begins. ``noise`` is the precision matrix of the real targets."""

    weights: Floats
    precisions: Floats
    noise: Floats | None = None


@dataclass(frozen=True)
class Target:
    """A posterior to sample.

    Attributes
    ----------
    likelihood : Likelihood
    prior : Parameters
        With means of zero and diagonal penalties.
    start : callable
        Draws a chain's start from a generator.
    report : BlockMap, optional
        Maps the chain's weights to the model's own, when a draw is recorded.
    guide : Likelihood, optional
        A cheaper likelihood for trajectories to follow.
    hints : tuple
        What makes some sampler faster, each of a class that its sampler defines. Hints never
        change the posterior, but that a float64 recheck removes rounding.
    """

    likelihood: Likelihood
    prior: Parameters
    start: Callable[[np.random.Generator], Start]
    report: BlockMap | None = None
    guide: Likelihood | None = None
    hints: tuple[object, ...] = ()

    def hint(self, kind: type[_Hint]) -> _Hint | None:
        """Return the hint of this class, if there is one."""
        return next((hint for hint in self.hints if isinstance(hint, kind)), None)

    @property
    def n_weights(self) -> int:
        """The number of weights in a recorded draw."""
        return self.likelihood.n_weights if self.report is None else self.report.n_out

    @property
    def n_precisions(self) -> int:
        """The number of prior precisions, fixed ones included."""
        return self.prior.n_precisions

    @property
    def n_targets(self) -> int:
        """The number of real targets with Gaussian noise."""
        return self.likelihood.n_targets

    @property
    def record_width(self) -> int:
        """The number of columns of a recorded draw."""
        return self.n_weights + self.n_precisions + self.n_targets**2 + len(STATISTICS)

    def empty_draws(self, n_chains: int, n_draws: int) -> Draws:
        """Return a table with room for so many draws."""
        values = np.empty((n_chains, n_draws, self.record_width))
        return Draws(values, self.n_weights, self.n_precisions, self.n_targets)

    def _check_draws(self, draws: Draws, thin: int) -> None:
        """Refuse anything but some draws of a sweep over this target."""
        check_count("thin", thin)
        sizes = (self.n_weights, self.n_precisions, self.n_targets)
        if not isinstance(draws, Draws):
            raise TypeError(f"draws must be what Sweep.run returns, not {type(draws).__name__}.")
        if (draws.n_weights, draws.n_precisions, draws.n_targets) != sizes:
            raise ValueError("These draws come from a sweep over another target.")
        if not draws.values.size:
            raise ValueError("There are no draws: run the sweep for at least one.")
