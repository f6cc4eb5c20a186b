"""The scikit-learn face of the multitask model."""

import os
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from leapnet._contracts import Fit, require_rows
from leapnet._multitask.fit import TaskFit
from leapnet._multitask.fitting.methods import METHODS, should_sample, with_coordinates
from leapnet._multitask.model import MultitaskModel
from leapnet._multitask.options import check_task_options
from leapnet._multitask.predicting.answers import answers_of
from leapnet._multitask.predictions import MultitaskPredictions
from leapnet._multitask.problem import TaskProblem
from leapnet._multitask.reader import Reader
from leapnet._runs.fit import ChainFit, DrawsFit
from leapnet._threads import one_blas_thread
from leapnet._typing import Floats

_ROUTED = {"task": True, "occasion": True}
_EFFECTS = ("coef_", "intercept_", "direct_coef_", "prior_mean_", "prior_cov_", "occasion_effects_")


class MultitaskRegressor(MultitaskPredictions):
    """Many related regressions that learn from each other.

    The population has a coefficient for every input. Tasks differ from it through a few shared
    linear or tanh units, on which each has its own weights, drawn from one Gaussian. With as many
    linear units as inputs this is the mixed model with correlated random slopes.

    Parameters
    ----------
    n_hidden : "auto", int or list of int, default="auto"
        The number of units; linear ones are capped at the rank of the random inputs. "auto" gives
        each random input a linear unit, up to 20 of them (10 if tasks or rows are few). Beyond
        that, and for tanh units, it chooses by AIC. From a list, five-fold validation on each
        task's rows chooses.
    mean : {"free", "units"}, default="free"
        "units" is the published model, in which the population's mean too goes through the units.
        It is for prediction: with fewer units than inputs, its coefficients are not effects.
    random : list of column names, optional
        The inputs whose effects may differ between tasks; by default all that vary within a task.
        ``[]`` leaves the intercept alone. For an array, give column numbers.
    method : {"auto", "empirical_bayes", "mcmc"}, default="auto"
        The shared parameters maximise the marginal likelihood, or are sampled under weak priors.
        "mcmc" is for linear units with a free mean and no ``occasion``. "auto" samples those when
        there are fewer than 25 tasks or few rows, at most ten random inputs, and no
        ``standardize`` or ``whiten``. Intervals allow for the estimated variances either way.
    activation : {"linear", "tanh"}, default="linear"
    fit_intercept : bool, default=True
        Add a constant unit. Unscaled linear units with a categorical input always have one, so
        that every level has a mean.
    standardize : bool, default=False
        Within each task, centre the inputs and standardise the target. Predictions stay in the
        target's units. Across tasks the data is always scaled.
    whiten : bool, default=False
        Whiten the inputs within each task. This changes the model, and with linear units makes
        the cost of a step independent of the number of tasks of each size.
    solver : {"auto", "direct", "em"}, default="auto"
        "direct" is L-BFGS after a few EM steps. "auto" then also looks for better optima among
        other sets of linear units.
    n_init : int, default=1
        The number of starts. The first is read off the data, and the others are random.
    max_iter : int, default=2000
        The most steps in one search.
    tol : float, default=1e-6
        A search ends when about this much log-likelihood is left to gain.
    sampler : "auto" or a sampler from :mod:`leapnet.samplers`
    n_chains, thin : int
    n_draws : int or "auto"
        The draws kept in each chain, one from every ``thin`` sweeps. "auto" stops when the chains
        have converged with an ESS of 400, or have stopped gaining, after 100 to 4,000 draws.
    n_warmup : "auto" or int
    max_time : float, optional
        Seconds for one call of ``fit`` or ``extend``, which always ends with a model that
        predicts. With ``n_warmup="auto"`` and no ``checkpoint``, a warm-up that would not fit is
        compressed into half the time, so the draws then depend on the machine's speed. The
        empirical Bayes search that comes first is never cut short.
    target_ess : float, optional
        Stop the chains at this smallest effective sample size.
    warm_start : bool
        For "mcmc": start from the last fit's chains and step sizes, with a short warm-up. The
        set-up is done again. Other columns or options get a cold start and a ``ResumeWarning``.
    n_jobs : int, optional
        joblib workers for the chains of "mcmc".
    checkpoint : path, optional
        For "mcmc": a folder in which a run is kept, and from which it resumes.
    n_threads : int, optional
        By default all usable cores. Results do not depend on it.
    random_state : int, Generator or RandomState, optional
        Seeds the random starts, the validation folds and the chains.
    progress : bool or "auto", default="auto"
    missing : {"error", "impute"}, default="error"
        What to do about gaps in the inputs. "impute" fills in a typical value, which biases
        effects, so a model that has learnt from filled gaps predicts but reports no coefficients.
    unseen : {"error", "average"}, default="error"
        What to do about new levels of a categorical input. New tasks are always accepted.
    trust : str or list of str, optional
        Columns, or arguments such as ``"y"``, that are meant as they are, although they look like
        a mistake that is otherwise refused. The refusal says what to name.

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
        The population's line; with tanh units and a free mean, the line nearest to its curve.
    direct_coef_ : ndarray of shape (inputs,)
        The slopes that bypass the units: a prediction is ``X @ direct_coef_`` plus the task's
        weights times the intercept and the units. For tanh with no intercept, X is centred.
    posterior_ : Posterior
        For "mcmc": draws of "intercept", "coef", "noise_sd", "task_sd" and "task_cov" (between
        tasks), and "task_effects" (each task's own line). The other attributes are their means.
    convergence_ : Convergence
        For "mcmc": the verdict on the chains.
    noise_sd_ : float
        Occasion effects included; with ``standardize``, for a task of pooled spread.
    residual_sd_, occasion_sd_ : float
        The two parts of ``noise_sd_``.
    rho_ : float
        The correlation of the noise of two rows on one occasion; 0 without ``occasion``.
    occasions_, occasion_effects_ : ndarray of shape (occasions,)
        With ``occasion``, its labels and the posterior means of their effects.
    log_marginal_likelihood_ : float
        Of all rows so far, with all constants, in the target's units. This, the next two and
        ``converged_`` describe the search for the maximum, which also comes before sampling.
    start_log_likelihoods_ : ndarray of shape (n_init,)
        Where each start ended.
    validation_scores_ : dict
        If ``n_hidden`` is a list, the mean held-out log density for each; otherwise empty.
    n_hidden_, n_iter_ : int
    converged_ : bool

    Notes
    -----
    **Against lme4.** ``method="empirical_bayes"`` gives the estimates of ``REML=FALSE``, with
    standard errors near REML's and Satterthwaite's degrees of freedom. ``(a | g)`` is
    ``random=["a"]``, ``0 +`` is ``fit_intercept=False``, ``+ (1 | week)`` is ``occasion="week"``,
    and ``re.form=NA`` is ``population=True``. There may be 5,000 occasions and 7,000 shared
    parameters.

    **The defaults.** If every task has the same inputs and no more rows than coefficients, "auto"
    leaves out enough units to measure the noise by. ``method="auto"`` samples up to 300 tasks if
    there are under ten rows for each variance and covariance. ``standardize`` removes the effects
    of inputs that are constant within tasks. ``whiten`` suits only tasks with many rows and similar
    inputs.

    **Optima.** Tanh units, or fewer units than inputs, can leave local optima. In doubt, raise
    ``n_init`` and compare ``start_log_likelihoods_``. An exact fit has no optimum, so the noise sd
    is kept above a millionth of the target's, with a warning.

    **Sampling.** For a target of unit sd and whitened inputs, the population's coefficients are
    normal with sd 10. A half-t with 3 degrees of freedom and scale 2.5 is on the noise sd, on the
    intercept's sd between tasks, and on the root of the slopes' summed variances. Tiny spreads, in
    which chains would stick, are discounted. Predictions use up to 2,500 draws a chain, and LOO
    leaves out whole tasks.

    **Pipelines.** Pass the column of tasks through with ``set_output(transform="pandas")``, and fit
    with ``multitaskregressor__task="store"``. An array of labels needs scikit-learn's
    ``enable_metadata_routing``, and fails with named scorers and ``permutation_importance``.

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

    _methods = METHODS
    _problem_class = TaskProblem
    _fit_classes = (TaskFit, ChainFit, DrawsFit)
    dtype = "float64"

    n_hidden_: int
    noise_sd_: float
    rho_: float
    log_marginal_likelihood_: float
    converged_: bool

    def __init__(
        self,
        n_hidden: Any = "auto",
        *,
        mean: str = "free",
        random: Any = None,
        method: str = "auto",
        activation: str = "linear",
        fit_intercept: bool = True,
        standardize: bool = False,
        whiten: bool = False,
        solver: str = "auto",
        n_init: int = 1,
        max_iter: int = 2000,
        tol: float = 1e-6,
        sampler: Any = "auto",
        n_chains: int = 4,
        n_warmup: int | str = "auto",
        n_draws: int | str = 1000,
        thin: int = 1,
        max_time: float | None = None,
        target_ess: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        n_threads: int | None = None,
        random_state: Any = None,
        progress: bool | str = "auto",
        missing: str = "error",
        unseen: str = "error",
        trust: str | Sequence[str] | None = None,
    ) -> None:
        self.n_hidden = n_hidden
        self.mean = mean
        self.random = random
        self.method = method
        self.activation = activation
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.whiten = whiten
        self.solver = solver
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.sampler = sampler
        self.n_chains = n_chains
        self.n_warmup = n_warmup
        self.n_draws = n_draws
        self.thin = thin
        self.max_time = max_time
        self.target_ess = target_ess
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.checkpoint = checkpoint
        self.n_threads = n_threads
        self.random_state = random_state
        self.progress = progress
        self.missing = missing
        self.unseen = unseen
        self.trust = trust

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
        with one_blas_thread():
            return self._solve(X, y, task=task, occasion=occasion, sample_weight=sample_weight)

    def partial_fit(
        self, X: Any, y: Any, *, task: Any = None, occasion: Any = None, sample_weight: Any = None
    ) -> Self:
        """Absorb new rows and new tasks, and leave the shared parameters as they are.

        The arguments are those of :meth:`fit`, which is called if there is no fit yet. If
        ``method="auto"`` sampled, the shared parameters stay at their posterior means and the
        draws are dropped. A fit with ``method="mcmc"`` cannot absorb rows.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, task=task, occasion=occasion, sample_weight=sample_weight)
        self._check_options()
        fit, n_threads = self._fit, self._threads()
        require_rows(fit.problem, "partial_fit")
        if not isinstance(fit, TaskFit) and not (
            self.method == "auto" and fit.problem.search_figures
        ):
            raise ValueError(
                "New rows would change the posterior that these chains sample. Call fit with all "
                "the rows, or use method='auto' for partial_fit."
            )
        with one_blas_thread():
            reader, data = fit.problem.reader.extended(
                X, y, task, occasion, sample_weight, self._trusted
            )
            model = fit.problem.model.extended(data, n_threads)
            if not isinstance(fit, TaskFit):
                shared, figures = self._answers.tasks.shared, fit.problem.search_figures
                fit = TaskFit.at(fit.problem, shared, figures, n_threads)
            return self._adopt(fit.grown(TaskProblem(reader, model), n_threads))

    def __getattr__(self, name: str) -> Any:
        if name in _EFFECTS and self._last_fit is not None:
            self._reader.require_effects(name, AttributeError)
        return super().__getattribute__(name)

    def __sklearn_is_fitted__(self) -> bool:
        return self._last_fit is not None

    def _check_options(self) -> None:
        super()._check_options()
        check_task_options(self.get_params(deep=False))

    def _ignored_options(self) -> set[str]:
        return set() if self.method == "auto" else super()._ignored_options()

    def _read(
        self, X: Any, y: Any, *, task: Any = None, occasion: Any = None, sample_weight: Any = None
    ) -> TaskProblem:
        if self.method == "mcmc" and occasion is not None:
            raise ValueError(
                "method='mcmc' has no occasion effects. Leave method at 'auto', whose intervals "
                "allow for few tasks and few occasions."
            )
        settings = self._settings()
        reader, form, data = Reader.fit(
            settings.options, X, y, task, occasion, sample_weight, self._trusted
        )
        model = MultitaskModel.build(form, data, settings.n_threads)
        problem = TaskProblem(reader, model, observations=data)
        if should_sample(model, settings.options):
            return with_coordinates(problem, settings)
        return problem

    def _adopt(self, fit: Fit[TaskProblem]) -> Self:
        with one_blas_thread():
            answers = answers_of(fit)
            attributes = answers.attributes() if answers else {}
        super()._adopt(fit)
        attributes = {name: vars(self)[name] for name in self._published} | attributes
        if fit.problem.reader.encoding.imputed:
            attributes = {name: value for name, value in attributes.items() if name not in _EFFECTS}
            if fit.posterior is not None:
                attributes["posterior_"] = noise = copy(fit.posterior)
                noise._readout = replace(fit.problem.readout, names=("noise_sd",))
        self._publish(attributes)
        self._last_answers = answers
        return self

    def _pointwise_log_likelihood(self) -> Floats:
        return self._fit.problem.task_log_likelihoods(self._fit.draws().weights)

    def _log_scale(self) -> Any:
        # The chains' statistic holds the prior too, so what is taken from it differs by draw.
        readout = self._fit.problem.readout
        return np.array([readout.density_excess(chain) for chain in self._fit.draws().weights])

    def _observations(self) -> tuple[str, Floats]:
        return "task", np.ones(len(self.tasks_))
