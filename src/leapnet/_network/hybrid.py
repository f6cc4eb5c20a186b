"""One network for real and class targets together."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np

from leapnet._data.messages import listing
from leapnet._data.targets import read_weights
from leapnet._data.text import check_categories
from leapnet._data.vectors import Vector
from leapnet._network.docstrings import with_shared_manual
from leapnet._network.estimator import only_with_smc
from leapnet._network.predicting.predictor import NetworkRows
from leapnet._network.regressor import RealTargetEstimator
from leapnet._options import check_choice
from leapnet._typing import Floats


@with_shared_manual
@dataclass(eq=False, repr=False, kw_only=True)
class HybridNetwork(RealTargetEstimator):
    """A Bayesian tanh network whose hidden units serve real and class targets at once.

    y is a data frame or a 2-D array with one column for each target.

    Parameters
    ----------
    class_targets : sequence of str or int, optional
        The names or positions of the columns of y that hold classes. By default, those of text,
        categorical or boolean type.
    likelihood : {"gaussian", "lognormal"}
    noise : {"auto", "constant", "input"}
        Of the real targets, as in :class:`NetworkRegressor`.
    {shared}
    classes_ : list of ndarray
        The sorted labels of each class target.
    noise_sd_ : (real targets,) ndarray
    """

    class_targets: Sequence[str | int] | None = None

    @property
    def classes_(self) -> list[np.ndarray]:
        """The sorted labels of each class target."""
        return list(self._targets.classes)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._solve(X, y, sample_weight)
        return self._warn_of_misfit(np.flatnonzero(read_weights(sample_weight, X)))

    fit.__doc__ = RealTargetEstimator.fit.__doc__

    @only_with_smc
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Update the posterior with more rows, or start it. Only ``method="smc"`` has this.

        The first call fixes the model, the encoding and the scaling. A call that fails or is
        interrupted changes nothing.

        Parameters
        ----------
        X, y, sample_weight
            As for ``fit``.
        classes : list of array_like
            For each class target, every label that any batch will hold. The first call needs it.
        """
        return self._partial_fit(X, y, sample_weight, classes)

    def predict(self, X: Any) -> np.ndarray:
        """Return (rows, targets) means and most probable labels, in the order of y's columns.

        The array holds objects if any label is not a number.
        """
        rows, targets = self._rows(X), self._targets
        is_numeric = all(classes.dtype.kind in "iuf" for classes in targets.classes)
        result = np.empty((len(rows), len(targets.names)), dtype=float if is_numeric else object)
        is_class = np.array(targets.is_class)
        result[:, ~is_class] = self._mean(rows)
        for k, shares in enumerate(self._probabilities(rows)):
            result[:, np.flatnonzero(is_class)[k]] = targets.classes[k][shares.argmax(axis=1)]
        return result

    def predict_proba(self, X: Any) -> list[Floats]:
        """Return the (rows, classes) probabilities of each class target."""
        return self._probabilities(self._rows(X))

    def predict_draws(self, X: Any) -> dict[str, Floats]:
        """Return draws by target name.

        They are (chain, draw, rows) means, or (chain, draw, rows, classes) probabilities.
        """
        targets = self._targets
        draws = targets.by_name(self._mean_draws(X))
        draws |= {name: draws[name][..., 0] for name in targets.real_names}
        return {name: draws[name] for name in targets.names}

    def sample_predictive(self, X: Any, *, random_state: Any = None) -> dict[str, np.ndarray]:
        """Return (chain, draw, rows) new values or labels, by target name."""
        targets = self._targets
        parts = np.moveaxis(self._new_targets(X, random_state), -1, 0)
        draws = dict(zip(targets.real_names + targets.class_names, parts, strict=True))
        for name, labels in zip(targets.class_names, targets.classes, strict=True):
            draws[name] = labels[draws[name].astype(np.intp)]
        return {name: draws[name] for name in targets.names}

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the mean log predictive density, which weighs both kinds of target alike."""
        total = self.log_predictive(X, y, sample_weight).sum()
        return float(total / read_weights(sample_weight, X).sum())

    def _check_options(self) -> None:
        check_choice("likelihood", self.likelihood, ("gaussian", "lognormal"))
        super()._check_options()

    def _probabilities(self, rows: NetworkRows) -> list[Floats]:
        ends = np.cumsum([len(classes) for classes in self.classes_])
        return np.split(self._predictor().probabilities(rows), ends[:-1], axis=-1)

    def _which_are_classes(self, columns: list[Vector], names: tuple[str, ...]) -> tuple[bool, ...]:
        if self.class_targets is None:
            is_class = tuple(_holds_labels(column) for column in columns)
        else:
            given = self.class_targets
            chosen = {_position(key, names) for key in (given if np.ndim(given) else [given])}
            is_class = tuple(position in chosen for position in range(len(columns)))
        if not any(is_class):
            raise ValueError(
                f"None of the columns of y ({listing(names)}) is known to hold classes. Name them "
                "in class_targets, or use NetworkRegressor."
            )
        if all(is_class) and len(columns) == 1:
            raise ValueError("y holds one class target and nothing else: use NetworkClassifier.")
        return is_class


def _holds_labels(column: Vector) -> bool:
    if column.levels is not None:  # refuses numbers written as text
        known = column.values[column.values >= 0]
        check_categories(column, np.bincount(known, minlength=len(column.levels)).astype(float))
    return column.levels is not None or column.values.dtype.kind == "b"


def _position(key: Any, names: tuple[str, ...]) -> int:
    if isinstance(key, str) and key in names:
        return names.index(key)
    is_position = isinstance(key, Integral) and not isinstance(key, bool)
    if is_position and -len(names) <= int(key) < len(names):
        return int(key) % len(names)
    raise ValueError(
        f"class_targets holds {key!r}, which is neither the name nor the position of a column of "
        f"y ({listing(names, 12)})."
    )
