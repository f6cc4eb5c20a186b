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

import copy
import inspect
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from leapnet._approx.independent import independent_draws
from leapnet._data.messages import warn
from leapnet._estimator.export import ArvizExport
from leapnet._io.archive import write_archive
from leapnet._memory import check_draws_fit
from leapnet._options import (
    check_choice,
    check_count,
    check_positive,
    check_random_state,
    entropy_from,
    is_auto,
)
from leapnet._results.convergence import Convergence, Limits, judge, smallest_ess
from leapnet._results.draws import Draws
from leapnet._results.paging import blocks, thinned
from leapnet._results.posterior import Posterior, Readout
from leapnet._runs.driver import Controls, Outcome, Recipe, carry_on, sample
from leapnet._runs.records import Job, Run
from leapnet._threads import one_blas_thread, resolve_threads
from leapnet._typing import Floats
from leapnet.exceptions import ConvergenceWarning, IgnoredOptionWarning

# These may change between a run's start and its resumption.
_RESUMABLE_OPTIONS = {
    "n_draws",
    "max_time",
    "target_ess",
    "n_threads",
    "n_jobs",
    "progress",
    "checkpoint",
    "random_state",
}
# R-hat and ESS are computed from at most this many evenly spaced draws of each chain.
_DIAGNOSED_DRAWS = 10_000
# Settings that scikit-learn keeps on an estimator, which outlive a fit.
_SCIKIT_LEARN_ATTRIBUTES = ("_metadata_request", "_sklearn", "_skl_", "_parent_callback")


class Estimator(BaseEstimator):
    """The base of every estimator."""

    n_threads: int | None
    random_state: Any
    progress: bool | str
    missing: str
    unseen: str

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted estimator to one file, which ``leapnet.load`` reads back.

        The file holds plain arrays and JSON, and for a model that can be extended also its
        training data. An existing file is replaced only once the new one is whole.

        Parameters
        ----------
        path : str or path
            The file's name, used as given.
        """
        check_is_fitted(self)
        path = Path(path).expanduser()
        try:
            write_archive(path, "estimator", self)
        except OSError as error:
            raise OSError(
                error.errno, f"Cannot save to {path}: {error.strerror}. Nothing was changed."
            ) from error

    def _check_options(self) -> None:
        """Refuse bad options. Subclasses extend this; the input layer checks its own two."""
        resolve_threads(self.n_threads)
        check_random_state(self.random_state)
        if not isinstance(self.progress, bool | np.bool_) and not is_auto(self.progress):
            raise ValueError(f"progress must be 'auto', True or False, not {self.progress!r}.")

    def _fitting(self, *, fresh: bool = True) -> AbstractContextManager[None]:
        """Check the options and forget the last fit, but bring it back if this one fails.

        With ``fresh=False`` the last fit stays, to be added to. Replace its attributes then:
        a change made inside one cannot be undone.
        """
        self._check_options()
        return self._all_or_nothing(fresh)

    @contextmanager
    def _all_or_nothing(self, fresh: bool) -> Iterator[None]:
        before = dict(vars(self))
        if fresh:
            for name in self._fitted_state():
                delattr(self, name)
        try:
            yield
        except BaseException as error:
            if not self._survives(error, before):
                self.__dict__.clear()
                self.__dict__.update(before)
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


class SamplingEstimator(ArvizExport, Estimator):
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

    _run: Run
    _convergence: Convergence | None

    def set_params(self, **params: Any) -> Self:
        """Set options. One such as ``prior__width`` also applies to a default or preset prior."""
        for option in ("prior", "sampler"):
            nested = [name for name in params if name.startswith(f"{option}__")]
            value = params.get(option, getattr(self, option, None))
            if not nested or hasattr(value, "set_params"):
                continue
            params[option] = self._prior_object(value) if option == "prior" else None
            if params[option] is None:
                example = "NetworkPrior.preset(name)" if option == "prior" else "HMC() or NUTS()"
                raise ValueError(
                    f"{nested[0]} cannot be set while {option}={value!r}. Give the estimator a "
                    f"{option} object to set it on, such as {example}."
                )
        return super().set_params(**params)

    # Unlike a property this yields to the attribute that a fit sets, so it runs only without one.
    @cached_property
    def posterior_(self) -> Posterior:  # type: ignore[override]
        """The draws, as a mapping from names to arrays of shape (chain, draw, ...)."""
        check_is_fitted(self)
        raise AttributeError(
            "This fit is a point estimate (method='map' or 'ml'), so it has no posterior_. For "
            "draws, fit with method='laplace', which is about as fast, or 'mcmc'."
        )

    @property
    def convergence_(self) -> Convergence:
        """The verdict on the Markov chains; print it to have it in words."""
        if not hasattr(self, "_convergence"):
            raise AttributeError("convergence_ exists after a fit with method='mcmc'.")
        # It waits until asked for, so that Ctrl-C need not wait for it.
        if self._convergence is None:
            posterior = self.posterior_
            self._convergence = judge(
                posterior.draws,
                self._monitor(posterior.draws, posterior._readout),
                thin=self._run.thin if hasattr(self, "_run") else self.thin,
                limits=self._limits,
                label=posterior._label,
            )
        return self._convergence

    def extend(self, n_draws: int) -> Self:
        """Add draws to every chain, with no second warm-up.

        The result equals that of one longer run. This also works after ``load``, after an
        interrupt and after a time limit. ``max_time`` applies to each call; ``target_ess`` does
        not stop it.

        Parameters
        ----------
        n_draws : int
            The draws to add to each chain, after thinning.

        Returns
        -------
        self
        """
        check_is_fitted(self)
        check_count("n_draws", n_draws)
        with self._fitting(fresh=False):
            if hasattr(self, "_run"):
                controls = self._controls(self.posterior_.n_draws + int(n_draws), ess_share=None)
                self._conclude(carry_on(self._run, controls))
            elif hasattr(self, "_draw_entropy"):
                old = self.posterior_
                self._fill(old._readout, old.n_chains, old.n_draws + n_draws, old.n_gradients)
            elif hasattr(self, "_convergence"):
                raise ValueError("These draws came from a Sweep of your own: run that for more.")
            else:
                warn(f"method={self.method!r} has no draws to extend.", IgnoredOptionWarning)
        return self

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

    def _prior_object(self, prior: Any) -> Any:
        """Return the object that a ``prior`` of None or a word stands for, or None."""
        return None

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
        sampler, dtype, n_threads = self.sampler, self._dtype_name(), self._threads()
        recipe = Recipe(
            job=Job(self._fixed_options(), model, readout),
            make_plan=lambda seed: make_plan(model, sampler, dtype, seed, n_threads),
            entropy=entropy_from(self.random_state),
            seeded=self.random_state is not None,
            n_chains=int(self.n_chains),
            n_warmup=None if is_auto(self.n_warmup) else int(self.n_warmup),
            thin=int(self.thin),
        )
        goal = self.target_ess
        if goal is None:
            self._conclude(sample(recipe, self._controls(int(self.n_draws), ess_share=None)))
            return

        def ess_share(draws: Draws) -> float:
            return smallest_ess(self._monitor(draws, readout)) / goal

        outcome = sample(recipe, self._controls(int(self.n_draws), ess_share))
        self._conclude(outcome)
        if outcome.n_draws:
            reached = min(self.convergence_.ess_bulk, self.convergence_.ess_tail)
            if reached < goal:
                limit = "max_time" if outcome.ending == "time" else "n_draws"
                warn(
                    f"The run reached {limit} with an ESS of {reached:,.0f}, short of "
                    f"target_ess={goal:g}. Raise {limit}, or call extend.",
                    ConvergenceWarning,
                )

    def _draw_independently(self, readout: Readout, n_gradients: int = 0) -> None:
        """Fill ``posterior_`` with ``n_chains`` by ``n_draws`` of ``_independent_draws``."""
        self._draw_entropy = entropy_from(self.random_state)
        self._fill(readout, self.n_chains, self.n_draws, n_gradients)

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
        if not hasattr(self, "_convergence"):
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
        if not is_auto(self.n_warmup):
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
        if ignored := self._ignored_options():
            for name in sorted(self._changed_options().keys() & ignored):
                warn(f"method={self.method!r} does not use {name}.", IgnoredOptionWarning)

    def _changed_options(self) -> dict[str, Any]:
        """Return the options that are not at their defaults."""
        changed = {}
        for name, parameter in list(inspect.signature(type(self).__init__).parameters.items())[1:]:
            value = getattr(self, name)
            value = value.item() if isinstance(value, np.generic) else value
            if not (isinstance(value, type(parameter.default)) and value == parameter.default):
                changed[name] = value
        return changed

    def _fixed_options(self) -> dict[str, Any]:
        # Defaults are left out, so that a release with a new option still finds its checkpoints.
        options = self._changed_options() | {
            "class": type(self).__name__,
            "dtype": self._dtype_name(),
            "n_chains": int(self.n_chains),
        }
        return {name: options[name] for name in sorted(options.keys() - _RESUMABLE_OPTIONS)}

    def _dtype_name(self) -> str:
        """Return ``dtype`` as "float64" or "float32", however it was given."""
        for name in ("float64", "float32"):
            if self.dtype is getattr(np, name) or str(self.dtype) == name:
                return name
        if self.dtype is float:
            return "float64"
        raise ValueError(f"dtype must be 'float64' or 'float32', not {self.dtype!r}.")

    def _controls(self, n_draws: int, ess_share: Callable[[Draws], float] | None) -> Controls:
        return Controls(
            n_draws=n_draws,
            deadline=time.monotonic() + (math.inf if self.max_time is None else self.max_time),
            ess_share=ess_share,
            n_threads=self.n_threads,
            n_jobs=self.n_jobs,
            progress=self.progress,
            checkpoint=self.checkpoint,
            shell=self._without_draws,
        )

    def _without_draws(self) -> Self:
        shell = copy.copy(self)
        for name in ("posterior_", "_run", "_convergence"):
            shell.__dict__.pop(name, None)
        return shell

    def _conclude(self, outcome: Outcome) -> None:
        """Take over a run's draws, and then say what was wrong with it."""
        self._set_run(outcome.run, outcome.n_draws, partial=outcome.ending != "done")
        if outcome.ending == "interrupt":
            raise KeyboardInterrupt
        if outcome.ending == "memory":
            warn(
                f"The run stopped at {outcome.n_draws:,} draws per chain, because more would not "
                "fit in memory. Raise thin, or pass checkpoint='a folder' to keep them on disk.",
                ConvergenceWarning,
            )
        if not outcome.n_draws:
            warn(
                f"max_time={self.max_time} ran out during warm-up, so there are no draws yet. "
                "Call extend(n_draws) to carry on, or raise max_time.",
                ConvergenceWarning,
            )
            return
        for problem in self.convergence_.problems:
            warn(problem, ConvergenceWarning)

    def _survives(self, error: BaseException, before: dict[str, Any]) -> bool:
        # Draws outlive an interrupt, and a warning that a filter has turned into an error. But a
        # run that is still in warm-up does not displace a fit that can predict.
        old, new = before.get("posterior_"), vars(self).get("posterior_")
        if not isinstance(error, KeyboardInterrupt | ConvergenceWarning) or new is None:
            return False
        was_usable = any(name.endswith("_") for name in before) and (old is None or old.n_draws)
        return new is not old and hasattr(self, "_run") and bool(new.n_draws or not was_usable)

    def _monitor(self, draws: Draws, readout: Readout) -> Mapping[str, Floats]:
        # Thinning must leave room to measure the ESS that was asked for.
        most = max(_DIAGNOSED_DRAWS, math.ceil(4 * (self.target_ess or 0) / len(draws.values)))
        return self._monitored(Posterior(thinned(draws, most), readout))

    def _set_run(self, run: Run, n_draws: int, *, partial: bool) -> None:
        draws, n_gradients = run.draws, run.plan.n_gradients + run.position.n_gradients
        if not partial:
            n_gradients -= run.position.unrecorded_gradients()
        if n_draws < run.position.n_draws:
            unused = blocks(draws.select(slice(n_draws, None)))
            n_gradients -= sum(block.statistics["n_gradients"].sum() for block in unused)
            draws = draws.select(slice(n_draws))
        self._run, self._convergence = run, None
        self._set_posterior(Posterior(draws, run.job.readout, int(n_gradients), partial))

    def _fill(self, readout: Readout, n_chains: int, n_draws: int, n_gradients: int) -> None:
        with one_blas_thread():
            draws = independent_draws(
                self._independent_draws, self._draw_entropy, n_chains, n_draws
            )
        self._set_posterior(Posterior(draws, readout, n_gradients))

    def _set_posterior(self, posterior: Posterior) -> None:
        self.posterior_ = posterior
        if posterior.n_draws:
            self._posterior_changed()
