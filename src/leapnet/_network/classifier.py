"""Networks for class targets."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin

from leapnet._data.targets import match_classes, read_weights, single_target
from leapnet._data.vectors import Vector
from leapnet._network.docstrings import with_shared_manual
from leapnet._network.estimator import NetworkEstimator, only_with_smc
from leapnet._typing import Floats


@with_shared_manual
class NetworkClassifier(ClassifierMixin, NetworkEstimator):
    """A Bayesian tanh network for a class target: logistic for two classes, else softmax.

    Parameters
    ----------
    {shared}
    classes_ : ndarray
        The sorted labels.
    """

    _has_real_targets: ClassVar[bool] = False

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels."""
        return self._targets.classes[0]

    @only_with_smc
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Update the posterior with more rows, or start it. Only ``method="smc"`` has this.

        The first call fixes the model, the encoding and the scaling. A call that fails or is
        interrupted changes nothing.

        Parameters
        ----------
        X, y, sample_weight
            As for ``fit``.
        classes : array_like
            Every label that any batch will hold. The first call needs it.
        """
        return self._partial_fit(X, y, sample_weight, None if classes is None else [classes])

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's most probable label."""
        most_probable = self.predict_proba(X).argmax(axis=1)
        return self.classes_[most_probable]

    def predict_proba(self, X: Any) -> Floats:
        """Return (rows, classes) probabilities, averaged over the posterior if there is one."""
        rows = self._rows(X)
        return self._predictor().probabilities(rows)

    def predict_draws(self, X: Any) -> Floats:
        """Return (chain, draw, rows, classes) draws of the probabilities."""
        return self._mean_draws(X)

    def sample_predictive(self, X: Any, *, random_state: Any = None) -> np.ndarray:
        """Return (chain, draw, rows) new labels, each drawn by its draw's probabilities."""
        return self.classes_[self._new_targets(X, random_state)[..., 0].astype(np.intp)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of the rows whose most probable label is the right one."""
        weight = read_weights(sample_weight, X)
        labels = match_classes(self._new_columns(y, X, weight)[0], self.classes_, some_new=True)
        return float(np.average(self.predict_proba(X).argmax(axis=1) == labels, weights=weight))

    def _target_columns(self, y: Any, X: Any) -> tuple[list[Vector], tuple[str, ...], bool]:
        return [single_target(y, X)], ("y",), True
