"""The part of the network estimators that learns by particles, a batch of rows at a time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from leapnet._approx.particles import Particles, draw_from_prior
from leapnet._data.messages import listing, warn
from leapnet._data.moments import center_and_scale
from leapnet._data.targets import read_weights
from leapnet._data.vectors import Vector
from leapnet._estimator.base import SamplingEstimator
from leapnet._network.model import NetworkModel
from leapnet._network.readout import NetworkReadout
from leapnet._network.smc.moves import Mover, weight_update
from leapnet._network.smc.tempering import absorb, degeneracy
from leapnet._options import check_count, entropy_from, is_word
from leapnet._results.posterior import Posterior
from leapnet._threads import one_blas_thread
from leapnet.exceptions import ConvergenceWarning

_FEWEST_ROWS_FOR_SCALING = 10


def _uses_smc(estimator: "SequentialEstimator") -> bool:
    if not is_word(estimator.method, "smc"):
        raise AttributeError("partial_fit needs method='smc'.")
    return True


# scikit-learn takes any estimator with a partial_fit to be incremental.
only_with_smc = available_if(_uses_smc)


class SequentialEstimator(SamplingEstimator):
    """What ``method="smc"`` adds to a network estimator."""

    standardize: bool

    _model: NetworkModel
    _readout: NetworkReadout
    _particles: Particles

    def extend(self, n_draws: int) -> Self:
        """Add draws to every chain, with no second warm-up.

        The result equals that of one longer run. This also works after ``load``, after an
        interrupt and after a time limit. ``max_time`` applies to each call; ``target_ess`` does
        not stop it. After ``method="smc"`` the particles are replaced by a larger number of them,
        and ``log_evidence_`` stays as it was.

        Parameters
        ----------
        n_draws : int
            The draws to add to each chain, after thinning.

        Returns
        -------
        self
        """
        if not hasattr(self, "_particles"):
            return super().extend(n_draws)
        check_count("n_draws", n_draws)
        with self._fitting(fresh=False), one_blas_thread():
            size = self.posterior_.n_draws + int(n_draws)
            particles, chains = self._mover().move(self._particles, self._model, size)
            self._adopt_particles(particles, degeneracy(particles, chains))
        return self

    # What a subclass provides.

    def _start_fit(
        self, X: Any, y: Any, sample_weight: Any, classes: Sequence[Any] | None = None
    ) -> None:
        raise NotImplementedError

    def _target_columns(self, y: Any, X: Any) -> tuple[list[Vector], tuple[str, ...], bool]:
        raise NotImplementedError

    # What a subclass calls.

    def _fit_by_smc(self) -> None:
        model, shape = self._model, (int(self.n_chains), int(self.n_draws))
        start = draw_from_prior(model.prior, model.noise, shape, entropy_from(self.random_state))
        self._absorb(start, n_old=0)

    def _partial_fit(
        self, X: Any, y: Any, sample_weight: Any, classes: Sequence[Any] | None
    ) -> Self:
        """``classes`` holds the labels of each class target, or is None if they were not given."""
        with self._fitting(fresh=False):
            if hasattr(self, "_particles"):
                if classes is not None:
                    self._readout.targets.require_classes(classes)
                n_old = len(self._model.inputs)
                self._append(X, y, sample_weight)
                self._absorb(self._particles, n_old)
                return self
            if hasattr(self, "_model"):
                raise ValueError(
                    "This estimator was fitted by another method, so it has no particles to "
                    "update. Call fit with method='smc', or start from sklearn.base.clone of it."
                )
            if classes is None:
                raise ValueError(
                    "classes must be passed on the first call to partial_fit: every label that "
                    "any batch will hold."
                )
            self._start_fit(X, y, sample_weight, classes)
            self._warn_of_poor_scaling()
            self._free_constant_inputs()
            self._fit_by_smc()
        return self

    # The rest.

    def _append(self, X: Any, y: Any, sample_weight: Any) -> None:
        self._free_constant_inputs()
        inputs, weight = self._readout.encoding.transform(X), read_weights(sample_weight, X)
        if not len(inputs):
            raise ValueError("The batch has no rows. Skip the call for an empty one.")
        real, labels = self._readout.targets.transform(*self._target_columns(y, X)[:2])
        rows = {"inputs": inputs, "real": real, "labels": labels, "weight": weight}
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(self._model, name), values[weight > 0]])
            for name, values in rows.items()
        }
        self._model = replace(self._model, **joined)
        _, spread, constant = center_and_scale(self._model.inputs, self._model.weight)
        self._readout = replace(self._readout, input_sd=np.where(constant, 0.0, spread))

    def _free_constant_inputs(self) -> None:
        """Let an input that has been constant so far count once it varies.

        Standardising has made it zero in every row, so its weights still follow their prior.
        """
        encoding = self._readout.encoding
        encoding = replace(encoding, constant=np.zeros_like(encoding.constant))
        self._readout = replace(self._readout, encoding=encoding)

    def _warn_of_poor_scaling(self) -> None:
        if not self.standardize:
            return
        encoding, n_rows = self._readout.encoding, len(self._model.inputs)
        numeric = [levels is None for levels in encoding.levels]
        unscaled = set(np.compress(numeric, encoding.columns)) & set(
            np.compress(encoding.constant, encoding.source)
        )
        if n_rows < _FEWEST_ROWS_FOR_SCALING:
            finding = f"it has only {n_rows} row{'s' * (n_rows > 1)}"
        elif unscaled:
            finding = f"these inputs do not vary in it: {listing(sorted(unscaled), 12)}"
        else:
            return
        warn(
            f"The first batch fixes the scaling for all later ones, but {finding}. Start with a "
            "larger batch, or scale the data yourself and set standardize=False."
        )

    def _mover(self) -> Mover:
        update = weight_update(self.sampler)
        return Mover(update, int(self.thin), self._dtype_name(), self._threads())

    def _absorb(self, particles: Particles, n_old: int) -> None:
        self._adopt_particles(
            *absorb(particles, self._model, n_old, self._mover(), self.progress, self.max_time)
        )

    def _adopt_particles(self, particles: Particles, problems: list[str]) -> None:
        self._particles, self.n_iter_ = particles, particles.n_moves
        log_evidence, self.log_evidence_se_ = particles.log_evidence()
        log_scale = self._readout.targets.log_scale * float(self._model.weight.sum())
        self.log_evidence_ = log_evidence - log_scale
        # The weights stay with the particles, so this resampling adds no error to later batches.
        draws = particles.resample(particles.size)
        self.posterior_ = Posterior(draws, self._readout, particles.n_gradients)
        for problem in problems:
            warn(problem, ConvergenceWarning)
