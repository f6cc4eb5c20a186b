"""What all estimators share: options, all-or-nothing fits, saving and run controls.

A subclass lists every option in its own ``__init__``, as scikit-learn asks, and fits like this::

    def fit(self, X, y):
        with self._fitting():
            ...  # Read the data, and set all that predictions need apart from the draws.
            if self.method == "mcmc":
                self._sample(model, make_plan, readout)
            else:
                ...  # Fit, and keep what ``_independent_draws`` needs.
                self._draw_independently(readout)
        return self

``_sample`` comes last, because a checkpoint stores the estimator as it is at that call, and an
interrupt leaves from it. Whatever derives from the draws is a property, or is set in
``_posterior_changed``, so that it follows ``extend``.
"""

import inspect
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from leapnet._memory import check_draws_fit
from leapnet._options import (
    check_choice,
    check_count,
    check_positive,
    check_random_state,
    entropy_from,
)
from leapnet._threads import one_blas_thread, resolve_threads
from leapnet._typing import Floats
from leapnet.exceptions import IgnoredOptionWarning
from leapnet.inference.independent import independent_draws
from leapnet.results.convergence import Convergence, Limits
from leapnet.results.posterior import Posterior, Readout

_PACKAGE = str(Path(__file__).parents[1])


def warn(message: str, category: type[Warning]) -> None:
    """Issue a warning that points at the user's line, however deep the call."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_code.co_filename.startswith(
        (_PACKAGE, inspect.getfile(contextmanager))
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


class Estimator(BaseEstimator):
    """The base of every estimator."""

    n_threads: int | None
    random_state: Any
    progress: bool | str
    missing: str
    unseen: str

    def _check_options(self) -> None:
        """Refuse bad options. Subclasses extend this; the input layer checks its own two."""
        resolve_threads(self.n_threads)
        check_random_state(self.random_state)
        if not isinstance(self.progress, bool | np.bool_) and not _is_auto(self.progress):
            raise ValueError(f"progress must be 'auto', True or False, not {self.progress!r}.")

    @contextmanager
    def _fitting(self, *, fresh: bool = True) -> Iterator[None]:
        """Check the options and forget the last fit, but bring it back if this one fails.

        With ``fresh=False`` the last fit stays, to be added to. Replace its attributes then:
        a change made inside one cannot be undone.
        """
        self._check_options()
        before = dict(vars(self))
        if fresh:
            for name in self._fitted_state():
                delattr(self, name)
        try:
            yield
        except BaseException as error:
            if not self._survives(error, before):
                vars(self).clear()
                vars(self).update(before)
            raise

    def _survives(self, error: BaseException, before: dict[str, Any]) -> bool:
        """Say whether the fit that this error ended has left something worth keeping."""
        return False

    def _fitted_state(self) -> dict[str, Any]:
        """Return every attribute, private ones included, that is not an option."""
        options = self._get_param_names()
        return {
            name: value
            for name, value in vars(self).items()
            if name not in options and not name.startswith(_SCIKIT_LEARN_ATTRIBUTES)
        }

    def _threads(self) -> int:
        return resolve_threads(self.n_threads)

    def _seed(self) -> np.random.SeedSequence:
        """Return a seed from ``random_state``. Call it once in a fit, and spawn from it."""
        return np.random.SeedSequence(entropy_from(self.random_state))


# Settings that scikit-learn keeps on an estimator, which outlive a fit.
_SCIKIT_LEARN_ATTRIBUTES = ("_metadata_request", "_sklearn", "_skl_", "_parent_callback")


class SamplingEstimator(Estimator):
    """The base of every estimator that can sample."""

    _methods: ClassVar[tuple[str, ...]] = ("mcmc",)
    _limits: ClassVar[Limits] = Limits()

    method: str
    sampler: Any
    n_chains: int
    n_warmup: int | str
    n_draws: int
    thin: int
    max_time: float | None
    target_ess: float | None
    n_jobs: int | None
    dtype: Any
    checkpoint: str | os.PathLike[str] | None

    posterior_: Posterior
    convergence_: Convergence

    # What a subclass provides.

    def _monitored(self, posterior: Posterior) -> Mapping[str, Floats]:
        """Return the quantities by which convergence is judged, each (chain, draw, ...).

        Use the given posterior, which may be thinned or still growing, not ``posterior_``.
        """
        return posterior

    def _independent_draws(self, rng: np.random.Generator, n: int) -> tuple[Floats, ...]:
        """Draw from the fitted approximation, in the model's own coordinates.

        Return weights (n, weights), precisions (n, precisions) and, if there are real targets,
        noise precisions (n, targets, targets). The last two may lack the first axis if fixed.
        """
        raise NotImplementedError

    def _posterior_changed(self) -> None:
        """Refresh whatever derives from ``posterior_``, which has at least one draw."""

    def _ignored_options(self) -> list[str]:
        """Name the options that the method does not use. Setting one of them gives a warning."""
        return [] if self.method == "mcmc" else ["sampler", "checkpoint"]

    # What a subclass calls.

    def _sample(self, model: Any, make_plan: Callable[..., Any], readout: Readout) -> None:
        """Run the chains, and set ``posterior_`` and ``convergence_``.

        The plan is ``make_plan(model, sampler, dtype, seed, n_threads)``, unless a checkpoint
        has one.
        """
        raise NotImplementedError

    def _draw_independently(self, readout: Readout, n_gradients: int = 0) -> None:
        """Fill ``posterior_`` with ``n_chains`` by ``n_draws`` of ``_independent_draws``."""
        self._draw_entropy = entropy_from(self.random_state)
        with one_blas_thread():
            draws = independent_draws(
                self._independent_draws, self._draw_entropy, self.n_chains, self.n_draws
            )
        self._set_posterior(Posterior(draws, readout, n_gradients))

    def _check_memory(self, width: int) -> None:
        """Refuse at once if draws of ``width`` numbers each cannot fit in memory."""
        chains = self.method == "mcmc"
        if not chains or (self.checkpoint, self.max_time, self.target_ess) == (None, None, None):
            check_draws_fit(self.n_chains, self.n_draws, width, can_stream=chains)

    def _run_notes(self) -> list[str]:
        """Return a summary's notes on the draws: how many, and the verdict on the chains."""
        check_is_fitted(self)
        if not hasattr(self, "posterior_"):
            return []
        posterior = self.posterior_
        if not hasattr(self, "convergence_"):
            return [f"{posterior.n_chains * posterior.n_draws:,} draws."]
        partial = " (partial: the run stopped early)" if posterior.partial else ""
        size = f"{posterior.n_chains} chains of {posterior.n_draws:,} draws{partial}."
        return [size, str(self.convergence_)]

    # The rest.

    def _check_options(self) -> None:
        super()._check_options()
        check_choice("method", self.method, self._methods)
        for name in ("n_chains", "n_draws", "thin"):
            check_count(name, getattr(self, name))
        if not _is_auto(self.n_warmup):
            check_count("n_warmup, unless 'auto',", self.n_warmup, least=0)
        for name in ("max_time", "target_ess"):
            if getattr(self, name) is not None:
                check_positive(f"{name}, unless None,", getattr(self, name))
        if self.n_jobs is not None and not (
            isinstance(self.n_jobs, int | np.integer) and self.n_jobs
        ):
            raise ValueError(
                f"n_jobs must be None or an integer other than 0, not {self.n_jobs!r}."
            )
        if not isinstance(self.checkpoint, str | os.PathLike | None):
            raise TypeError(f"checkpoint must be a folder's path or None, not {self.checkpoint!r}.")
        self._dtype_name()
        defaults = inspect.signature(type(self).__init__).parameters
        for name in self._ignored_options():
            value, default = getattr(self, name), defaults[name].default
            if not (isinstance(value, type(default)) and value == default):
                warn(f"method={self.method!r} does not use {name}.", IgnoredOptionWarning)

    def _dtype_name(self) -> str:
        """Return ``dtype`` as "float64" or "float32", however it was given."""
        for name in ("float64", "float32"):
            if self.dtype is getattr(np, name) or str(self.dtype) == name:
                return name
        if self.dtype is float:
            return "float64"
        raise ValueError(f"dtype must be 'float64' or 'float32', not {self.dtype!r}.")

    def _set_posterior(self, posterior: Posterior) -> None:
        self.posterior_ = posterior
        if posterior.n_draws:
            self._posterior_changed()


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"
