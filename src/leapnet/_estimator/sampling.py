"""The base of the estimators that can sample: their methods, run controls and draws."""

import inspect
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, ClassVar, Generic, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from leapnet._approx.fit import GaussianFit, PointFit
from leapnet._contracts import Fit, P, Settings, layout_record, require_rows
from leapnet._data.messages import warn
from leapnet._estimator.base import Estimator
from leapnet._estimator.export import ArvizExport
from leapnet._io.archive import Content
from leapnet._memory import check_draws_fit
from leapnet._options import check_choice, check_count, check_positive, is_auto
from leapnet._results.convergence import Convergence
from leapnet._results.posterior import Posterior
from leapnet._runs.fit import ChainFit, DrawsFit
from leapnet._threads import one_blas_thread
from leapnet.exceptions import ConvergenceWarning, IgnoredOptionWarning

_MOST_CHAINS = 100_000
# What n_draws="auto" means to methods without chains.
_INDEPENDENT_DRAWS = 1000


@dataclass(frozen=True)
class Method(Generic[P]):
    """A way to fit.

    Attributes
    ----------
    title : str
        Its name in summaries.
    solve : callable
    options : tuple of str
        Those that it reads, out of the options that some method ignores.
    has_draws, uses_prior : bool
    """

    title: str
    solve: Callable[[P, Settings], Fit[P]]
    options: tuple[str, ...] = ()
    has_draws: bool = True
    uses_prior: bool = True


class SamplingEstimator(ArvizExport, Estimator, Generic[P]):
    """An estimator whose ``fit`` reads a problem and hands it to one of ``_methods``."""

    _methods: ClassVar[Mapping[str, Method[Any]]]
    _problem_class: type[P]
    _fit_classes: ClassVar[tuple[type[Fit[Any]], ...]] = (ChainFit, DrawsFit, GaussianFit, PointFit)

    method: str
    sampler: Any
    n_chains: int
    n_warmup: int | str
    n_draws: int | str | None
    thin: int
    max_time: float | None
    target_ess: float | None
    warm_start: bool
    n_jobs: int | None
    dtype: Any
    checkpoint: str | os.PathLike[str] | None

    _last_fit: Fit[P] | None = None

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
            "draws, fit with method='mcmc', or the faster method='laplace' where there is one."
        )

    @property
    def convergence_(self) -> Convergence:
        """The verdict on the Markov chains; print it to have it in words."""
        return self._fit.convergence(self._settings())

    def extend(self, n_draws: int) -> Self:
        """Add draws to every chain, with no second warm-up.

        The result equals that of one longer run with the same warm-up. This also works after
        ``load``, after an interrupt and after a time limit: an unfinished warm-up is finished, and
        its provisional draws are dropped. ``max_time`` applies to each call; ``target_ess`` does
        not stop it. Chains stored by a version with another sampler do warm up again, and say so.
        After ``method="smc"`` the particles are replaced by a larger number of them, and
        ``log_evidence_`` stays as it was.

        Parameters
        ----------
        n_draws : int
            The draws to add to each chain, after thinning.

        Returns
        -------
        self
        """
        fit = self._fit
        check_count("n_draws", n_draws)
        self._check_options()
        if (extended := fit.extended(int(n_draws), self._settings())) is not fit:
            self._conclude(extended)
        return self

    # What a subclass provides.

    def _read(self, *args: Any, **kwargs: Any) -> P:
        """Return the problem that the arguments of ``fit`` pose, and change nothing."""
        raise NotImplementedError

    @property
    def _wanted_draws(self) -> int | str:
        """``n_draws``, with any default that depends on other options filled in."""
        return self.n_draws  # type: ignore[return-value]

    def _prior_object(self, prior: Any) -> Any:
        """Return the object that a ``prior`` of None or a word stands for, or None."""
        return None

    def _ignored_options(self) -> set[str]:
        """Name the options that the method does not use. Setting one of them gives a warning."""
        every = {name for method in self._methods.values() for name in method.options}
        ignored = every - set(self._method.options)
        return ignored if self.method == "mcmc" else ignored | {"warm_start"}

    # What a subclass calls.

    @property
    def _fit(self) -> Fit[P]:
        if self._last_fit is None:  # The check takes as long as a small prediction.
            check_is_fitted(self)
        assert self._last_fit is not None
        return self._last_fit

    @property
    def _method(self) -> Method[P]:
        return self._methods[self.method]

    def _solve(self, *args: Any, **kwargs: Any) -> Self:
        """Fit to the arguments of :meth:`_read`."""
        started = time.monotonic()
        self._check_options()
        with one_blas_thread():
            problem = self._read(*args, **kwargs)
        earlier = self._last_fit if self.warm_start else None
        settings = replace(self._settings(), started=started, earlier=earlier)
        return self._conclude(self._method.solve(problem, settings))

    def _conclude(self, fit: Fit[P]) -> Self:
        """Say what was wrong with a new fit, and adopt it."""
        try:
            fit.warn_of_trouble(self._settings())
        except (KeyboardInterrupt, ConvergenceWarning):
            if fit.outlives_errors(self._last_fit):
                self._adopt(fit)
            raise
        return self._adopt(fit)

    def _adopt(self, fit: Fit[P]) -> Self:
        posterior = {} if fit.posterior is None else {"posterior_": fit.posterior}
        self._publish(fit.problem.fitted_attributes() | fit.figures | posterior)
        self._last_fit = fit
        return self

    def _check_memory(self, width: int) -> None:
        """Refuse at once if draws of ``width`` numbers each cannot fit in memory."""
        can_stream = "checkpoint" in self._method.options
        has_ceiling = (self.checkpoint, self.max_time, self.target_ess) != (None, None, None)
        if self._method.has_draws and not (
            can_stream and (has_ceiling or is_auto(self._wanted_draws))
        ):
            check_draws_fit(self.n_chains, self._n_draws(), width, can_stream=can_stream)

    def _n_draws(self) -> int:
        return _INDEPENDENT_DRAWS if is_auto(self._wanted_draws) else int(self._wanted_draws)

    def _settings(self) -> Settings:
        return Settings(
            estimator=type(self),
            options={name: getattr(self, name) for name in _defaults(type(self))},
            chosen=self._chosen_options(),
            method=self.method,
            n_chains=int(self.n_chains),
            n_draws=self._n_draws(),
            auto_draws=is_auto(self._wanted_draws),
            thin=int(self.thin),
            dtype=self._dtype_name(),
            max_time=self.max_time,
            target_ess=self.target_ess,
            n_threads=self._threads(),
            n_jobs=self.n_jobs,
            progress=self.progress,
            checkpoint=self.checkpoint,
            random_state=self.random_state,
        )

    # The rest.

    def _log_scale(self) -> float:
        return float(getattr(self._fit.problem, "log_scale", 0.0))

    def _content(self, data: bool, n_draws: int | None) -> tuple[Content, bool]:
        fit, settings = self._fit, self._settings()
        if data:
            require_rows(fit.problem, "data=True")
        if n_draws is not None:
            fit = fit.thinned(int(n_draws), settings)
        if fit.problem.has_rows and not data:
            with one_blas_thread():
                fit = self._without_rows(fit)
        durable, resume = fit.content()
        record = fit.problem.record() | layout_record(fit.problem)
        record["fit"] = {"kind": fit.kind, "method": fit.method} | durable
        return Content(record, resume), data or fit.problem.is_personal

    def _without_rows(self, fit: Fit[P]) -> Fit[P]:
        return fit.without_rows(self._settings())

    def _restore(self, content: Content) -> Self:
        problem, record = self._problem_class.from_record(content.durable), content.durable["fit"]
        fit_class = {cls.kind: cls for cls in self._fit_classes}[record["kind"]]
        return self._adopt(fit_class.from_content(problem, Content(record, content.resume)))

    def _check_options(self) -> None:
        super()._check_options()
        check_choice("method", self.method, list(self._methods))
        check_count("n_chains", self.n_chains, most=_MOST_CHAINS)
        check_count("thin", self.thin)
        if not is_auto(self._wanted_draws):
            check_count("n_draws, unless 'auto',", self._wanted_draws)
        if not isinstance(self.warm_start, bool | np.bool_):
            raise ValueError(f"warm_start must be True or False, not {self.warm_start!r}.")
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
        for name in sorted(self._chosen_options().keys() & self._ignored_options()):
            warn(f"method={self.method!r} does not use {name}.", IgnoredOptionWarning)

    def _chosen_options(self) -> dict[str, Any]:
        """Return the options that are not at their defaults."""
        chosen = {}
        for name, default in _defaults(type(self)).items():
            value = getattr(self, name)
            value = value.item() if isinstance(value, np.generic) else value
            if not (isinstance(value, type(default)) and value == default):
                chosen[name] = value
        return chosen

    def _dtype_name(self) -> str:
        """Return ``dtype`` as "float64" or "float32", however it was given."""
        for name in ("float64", "float32"):
            if self.dtype is getattr(np, name) or str(self.dtype) == name:
                return name
        if self.dtype is float:
            return "float64"
        raise ValueError(f"dtype must be 'float64' or 'float32', not {self.dtype!r}.")


def _read_defaults(estimator: type) -> dict[str, Any]:
    return {
        name: option.default for name, option in inspect.signature(estimator).parameters.items()
    }


_defaults: Callable[[type], dict[str, Any]] = cache(_read_defaults)
