"""The scikit-learn face of the multitask model."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from leapnet._data.features import check_policies
from leapnet._data.messages import listing
from leapnet._data.targets import match_groups, read_weights
from leapnet._estimator.base import Estimator
from leapnet._io.archive import Content
from leapnet._multitask.fit import TaskFit
from leapnet._multitask.fitting import N_FOLDS, fit_shared, validate_units
from leapnet._multitask.model import Cases, Form, MultitaskModel, Observations
from leapnet._multitask.posterior import TaskPosterior
from leapnet._multitask.reader import Reader, read_target
from leapnet._multitask.report import (
    normal_interval,
    population_table,
    task_table,
    warn_of_weak_fit,
    weight_names,
)
from leapnet._multitask.solve import SOLVERS, Solver
from leapnet._options import check_choice, check_count, check_positive, entropy_from, is_auto
from leapnet._progress import Progress
from leapnet._results.summary import Summary
from leapnet._threads import one_blas_thread
from leapnet._typing import Floats

_MOST_AUTO_UNITS = 20
_ROUTED = {"task": True, "occasion": True}


class MultitaskRegressor(RegressorMixin, Estimator):
    """Many related regressions that learn from each other, by empirical Bayes.

    All tasks share a few linear or tanh units of the inputs. Each task has its own weights on
    them, drawn from one Gaussian. The units, that Gaussian and the noise maximise the marginal
    likelihood. With as many linear units as inputs this is the mixed model with correlated random
    slopes.

    Parameters
    ----------
    n_hidden : int, list of int or "auto", default=2
        The number of units; linear ones are capped at the rank of the inputs. From a list, or
        from 0 to 20 with "auto", five-fold validation on each task's rows chooses.
    activation : {"linear", "tanh"}, default="linear"
    fit_intercept : bool, default=True
        Add a constant unit.
    standardize : bool, default=False
        Within each task, centre the inputs and standardise the target. Predictions stay in the
        target's units. Across tasks the data is always scaled.
    whiten : bool, default=False
        Whiten the inputs within each task. This changes the model, and with linear units makes
        the cost of a step independent of the number of tasks of each size.
    solver : {"auto", "direct", "em"}, default="auto"
        "direct" is L-BFGS after three EM steps. "auto" then also looks for better optima among
        other sets of linear units.
    n_init : int, default=1
        The number of starts. The first is read off the data, and the others are random.
    max_iter : int, default=2000
        The most steps in one search.
    tol : float, default=1e-6
        A search ends when about this much log-likelihood is left to gain.
    n_threads : int, optional
        By default all usable cores. Results do not depend on it.
    random_state : int, Generator or RandomState, optional
        Seeds the random starts and the validation folds. Nothing else is random.
    progress : bool or "auto", default="auto"
    missing : {"error", "impute"}, default="error"
        What to do about gaps in the inputs.
    unseen : {"error", "average"}, default="error"
        What to do about new levels of a categorical input. New tasks are always accepted.

    Attributes
    ----------
    tasks_ : ndarray of shape (tasks,)
        The labels, in the order of ``task_coef_``.
    task_coef_, task_coef_sd_ : ndarray of shape (tasks, weights)
        The posterior mean and sd of each task's weights: the intercept's first, then the units'.
    prior_mean_, prior_cov_ : ndarray of shape (weights,) and (weights, weights)
        The mean and covariance of the weights between tasks.
    components_, unit_bias_ : ndarray of shape (units, inputs) and (units,)
        The units are ``activation(X @ components_.T + unit_bias_)``, after any centring and
        whitening within tasks. Linear ones are orthonormal and have no bias. They come in order of
        falling variance between tasks.
    coef_, intercept_ : ndarray of shape (inputs,), float
        For linear units, the population's line.
    noise_sd_ : float
        Occasion effects included; with ``standardize``, for a task of pooled spread.
    rho_ : float
        The correlation of the noise of two rows on one occasion; 0 without ``occasion``.
    occasions_, occasion_effects_ : ndarray of shape (occasions,)
        With ``occasion``, its labels and the posterior means of their effects.
    log_marginal_likelihood_ : float
        Of all rows so far, with all constants, in the target's units.
    start_log_likelihoods_ : ndarray of shape (n_init,)
        Where each start ended.
    validation_scores_ : dict
        If ``n_hidden`` was chosen: the mean held-out log density for each number of units.
    n_hidden_, n_iter_ : int
    converged_ : bool

    Examples
    --------
    >>> from leapnet.datasets import load_sleepstudy
    >>> sleep = load_sleepstudy()
    >>> model = MultitaskRegressor().fit(sleep.data, sleep.target, task=sleep.task)
    >>> round(model.log_marginal_likelihood_, 2)
    -875.97
    """

    # A model without its tasks is useless, so routing needs no set_fit_request(task=True).
    __metadata_request__fit: ClassVar = _ROUTED
    __metadata_request__partial_fit: ClassVar = _ROUTED
    __metadata_request__predict: ClassVar = _ROUTED
    __metadata_request__score: ClassVar = _ROUTED

    _last_fit: TaskFit
    tasks_: NDArray[Any]
    n_hidden_: int
    noise_sd_: float
    rho_: float
    log_marginal_likelihood_: float
    converged_: bool

    def __init__(
        self,
        n_hidden: Any = 2,
        *,
        activation: str = "linear",
        fit_intercept: bool = True,
        standardize: bool = False,
        whiten: bool = False,
        solver: str = "auto",
        n_init: int = 1,
        max_iter: int = 2000,
        tol: float = 1e-6,
        n_threads: int | None = None,
        random_state: Any = None,
        progress: bool | str = "auto",
        missing: str = "error",
        unseen: str = "error",
    ) -> None:
        self.n_hidden = n_hidden
        self.activation = activation
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.whiten = whiten
        self.solver = solver
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.n_threads = n_threads
        self.random_state = random_state
        self.progress = progress
        self.missing = missing
        self.unseen = unseen

    def fit(
        self, X: Any, y: Any, *, task: Any = None, occasion: Any = None, sample_weight: Any = None
    ) -> Self:
        """Learn the shared parameters and every task's posterior.

        Parameters
        ----------
        X : data frame or array of shape (rows, inputs)
        y : array of shape (rows,)
        task : str or array of shape (rows,)
            Each row's label, or the name of the column of ``X`` that holds them. That column is
            no input, and later calls remember its name.
        occasion : str or array of shape (rows,), optional
            Labels, such as weeks, that make the noise of their rows correlated across tasks.
        sample_weight : str or array of shape (rows,), optional
            How many times each row counts.
        """
        self._check_options()
        form = Form(
            self.activation == "tanh",
            *map(bool, (self.fit_intercept, self.standardize, self.whiten)),
        )
        with one_blas_thread():
            reader, data = Reader.fit(
                form, X, y, task, occasion, sample_weight, missing=self.missing, unseen=self.unseen
            )
            return self._adopt(self._maximise(form, reader, data))

    def partial_fit(
        self, X: Any, y: Any, *, task: Any = None, occasion: Any = None, sample_weight: Any = None
    ) -> Self:
        """Absorb new rows and new tasks, and leave the shared parameters as they are.

        The arguments are those of :meth:`fit`, which is called if there is no fit yet.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, task=task, occasion=occasion, sample_weight=sample_weight)
        self._check_options()
        fit, n_threads = self._fit, self._threads()
        with one_blas_thread():
            reader, data = fit.reader.extended(X, y, task, occasion, sample_weight)
            model = fit.posterior.model.extended(data, n_threads)
            posterior = TaskPosterior.infer(
                model, fit.posterior.shared, model.likelihood(n_threads)
            )
            return self._adopt(replace(fit, reader=reader, posterior=posterior))

    def predict(
        self,
        X: Any,
        *,
        task: Any = None,
        occasion: Any = None,
        population: bool = False,
        estimate: str = "posterior",
        return_std: bool = False,
    ) -> Any:
        """Predict each row with its own task's weights; an unseen task gets the population's.

        Parameters
        ----------
        X : data frame or array of shape (rows, inputs)
        task, occasion : str or array of shape (rows,), optional
            By default the columns named at fit. An unseen occasion, or none, has an unknown effect.
        population : bool, default=False
            Predict for a new task. Without this or a task, the call is refused.
        estimate : {"posterior", "ml"}, default="posterior"
            "ml" uses each task's least-squares weights on the shared units, for comparison.
        return_std : bool, default=False
            Also return the sd of a new observation, noise included.

        Returns
        -------
        ndarray of shape (rows,), or two of them
        """
        cases = self._cases(X, task, occasion, population)
        if return_std and estimate == "ml":
            raise ValueError("return_std needs the posterior; leave out estimate='ml'.")
        mean = self._means(cases, self._weights(estimate))
        if not return_std:
            return mean
        return mean, self._fit.reader.scales.target_scale * self._fit.posterior.predictive_sd(cases)

    def predict_interval(
        self,
        X: Any,
        prob: float = 0.9,
        *,
        task: Any = None,
        occasion: Any = None,
        population: bool = False,
    ) -> tuple[Floats, Floats]:
        """Return the lower and upper ends of a central interval for each new observation.

        It covers the noise and the doubt about the task's weights, but takes the shared parameters
        as known. The other arguments are those of :meth:`predict`.
        """
        mean, sd = self.predict(
            X, task=task, occasion=occasion, population=population, return_std=True
        )
        return normal_interval(mean, sd, prob)

    def log_predictive(
        self,
        X: Any,
        y: Any,
        *,
        task: Any = None,
        occasion: Any = None,
        sample_weight: Any = None,
        population: bool = False,
    ) -> Floats:
        """Return each row's log predictive density, times its weight."""
        cases = self._cases(X, task, occasion, population, scoring=True)
        densities = self._fit.posterior.log_predictive(
            cases, self._fit.reader.scaled_target(read_target(y, X))
        )
        weight = read_weights(sample_weight, X)
        return weight * (densities - np.log(self._fit.reader.scales.target_scale))

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        task: Any = None,
        occasion: Any = None,
        population: bool = False,
    ) -> float:
        """Return the R² of :meth:`predict`, with a warning if any row's task is unseen."""
        means = self._means(self._cases(X, task, occasion, population, scoring=True), None)
        weight = read_weights(sample_weight, X)
        return float(r2_score(read_target(y, X), means, sample_weight=weight))

    def task_weights(
        self, task: Any = None, *, per_input: bool = False, estimate: str = "posterior"
    ) -> Summary:
        """Return a table of weights and their sds, with a row for each task label.

        Parameters
        ----------
        task : label or list of labels, optional
            By default all tasks.
        per_input : bool, default=False
            For linear units, give an intercept and a coefficient for each input instead.
        estimate : {"posterior", "ml"}, default="posterior"
            "ml" gives least-squares weights on the shared units, without sds.
        """
        if per_input and self._fit.posterior.model.form.tanh:
            raise ValueError("Tanh units have no coefficient per input; leave out per_input.")
        codes: Any = np.arange(len(self._fit.reader.tasks.values))
        if task is not None:
            wanted = (
                [task] if isinstance(task, str | tuple) or not np.iterable(task) else list(task)
            )
            codes = match_groups(wanted, self.tasks_, "task")
            if unknown := [label for label, code in zip(wanted, codes, strict=True) if code < 0]:
                raise ValueError(
                    f"No task is called {listing(unknown)}; tasks_ holds {listing(self.tasks_)}."
                )
        readout = self._fit.population.select(codes, per_input=bool(per_input))
        names = weight_names(readout, self._fit.reader.encoding.names)
        return task_table(readout, names, self.tasks_[codes], self._weights(estimate))

    def summary(self, prob: float = 0.95) -> Summary:
        """Return a table of the population: by input for linear units, by unit for tanh units."""
        model = self._fit.posterior.model
        readout = self._fit.population.select(per_input=not model.form.tanh)
        notes = [
            f"Tasks: {len(self.tasks_):,}. Rows: {model.rows.counts.sum():,.10g}. "
            f"Units: {self.n_hidden_}, {'tanh' if model.form.tanh else 'linear'}.",
            f"Noise sd {self.noise_sd_:.5g}"
            + (f", rho {self.rho_:.3f}" if self._fit.reader.occasions else "")
            + f". Log marginal likelihood {self.log_marginal_likelihood_:.3f}"
            + ("." if self.converged_ else ", not converged."),
        ]
        names = weight_names(readout, self._fit.reader.encoding.names)
        return population_table(readout, names, self._fit.mean_covariance, prob, notes)

    def __sklearn_is_fitted__(self) -> bool:
        return "_last_fit" in vars(self)

    def _check_options(self) -> None:
        super()._check_options()
        check_policies(self.missing, self.unseen)
        check_choice("activation", self.activation, ("linear", "tanh"))
        check_choice("solver", self.solver, SOLVERS)
        check_count("n_init", self.n_init)
        check_count("max_iter", self.max_iter)
        check_positive("tol", self.tol)
        for name in ("fit_intercept", "standardize", "whiten"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise ValueError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        for n_hidden in self._candidates():
            check_count("n_hidden, unless 'auto' or a list to choose from,", n_hidden, least=0)

    def _candidates(self) -> list[int]:
        if is_auto(self.n_hidden):
            return list(range(not self.fit_intercept, _MOST_AUTO_UNITS + 1))
        if isinstance(self.n_hidden, tuple):
            raise ValueError(
                f"n_hidden={self.n_hidden!r} asks for layers, and this model has one. Give an "
                "integer, or a list of integers to choose from."
            )
        is_list = isinstance(self.n_hidden, list | range) or np.ndim(self.n_hidden) == 1
        return list(self.n_hidden) if is_list and len(self.n_hidden) else [self.n_hidden]

    def _maximise(self, form: Form, reader: Reader, data: Observations) -> TaskFit:
        n_threads, rng = self._threads(), np.random.default_rng(entropy_from(self.random_state))
        figures: dict[str, Any] = {}
        model = MultitaskModel.build(form, data, n_threads)
        candidates = sorted({model.usable_units(int(n)) for n in self._candidates()})
        n_hidden, n_ended = candidates[0], 0
        n_searches = self.n_init + (N_FOLDS * len(candidates) if len(candidates) > 1 else 0)
        log_scale = np.log(reader.scales.target_scale)
        with Progress(self.progress, n_searches, unit="search") as progress:

            def report(ended: int) -> None:
                nonlocal n_ended
                n_ended += ended
                progress.update(n_ended, "fitting")

            solver = Solver(self.solver, self.max_iter, self.tol, report)
            if len(candidates) > 1:
                patience = 2 if isinstance(self.n_hidden, str) else None
                scores = validate_units(form, data, candidates, solver, rng, n_threads, patience)
                figures["validation_scores_"] = {n: float(s - log_scale) for n, s in scores.items()}
                n_hidden, n_ended = max(scores, key=scores.__getitem__), n_searches - self.n_init
            search = fit_shared(model, n_hidden, solver, self.n_init, rng, n_threads)
        fit = TaskFit(reader, search.posterior, search.mean_covariance, figures)
        figures |= {
            "n_hidden_": n_hidden,
            "n_iter_": len(search.solution.costs),
            "converged_": search.solution.converged,
            "start_log_likelihoods_": fit.log_marginal_likelihood - search.shortfalls,
        }
        warn_of_weak_fit(search, solver)
        return fit

    @property
    def _fit(self) -> TaskFit:
        check_is_fitted(self)
        return self._last_fit

    def _adopt(self, fit: TaskFit) -> Self:
        self._publish(fit.fitted_attributes())
        self._last_fit = fit
        return self

    def _content(self) -> Content:
        return Content(self._fit.record())

    def _restore(self, content: Content) -> Self:
        return self._adopt(TaskFit.from_record(content.durable))

    def _cases(
        self, X: Any, task: Any, occasion: Any, population: bool, *, scoring: bool = False
    ) -> Cases:
        return self._fit.reader.cases(X, task, occasion, population, scoring=scoring)

    def _weights(self, estimate: str) -> Floats | None:
        """Return the least-squares weights if they are asked for, and None for the posterior."""
        check_choice("estimate", estimate, ("posterior", "ml"))
        if estimate == "posterior":
            return None
        with one_blas_thread():
            return self._fit.posterior.least_squares_weights(self._threads())

    def _means(self, cases: Cases, weights: Floats | None) -> Floats:
        scales = self._fit.reader.scales
        return scales.target_center + scales.target_scale * self._fit.posterior.predict(
            cases, weights
        )
