"""The survival network's options, fit and scores."""

import copy
import os
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from leapnet._approx.fit import PointFit
from leapnet._data.columns import named_columns
from leapnet._data.features import Encoding
from leapnet._data.grids import interval_edges
from leapnet._data.messages import warn
from leapnet._data.outcomes import read_survival
from leapnet._data.plausibility import warn_of_leaks
from leapnet._options import check_choice, check_count, entropy_from, snapshot
from leapnet._results.draws import STATISTICS
from leapnet._results.summary import Summary, check_prob
from leapnet._survival import report
from leapnet._survival.arguments import OutcomeArguments
from leapnet._survival.elimination import Step, elimination_path
from leapnet._survival.methods import METHODS, optimise
from leapnet._survival.model import SurvivalModel
from leapnet._survival.predicting import SurvivalPredictions
from leapnet._survival.problem import SurvivalProblem
from leapnet._survival.selection import EliminationPath
from leapnet._typing import Floats
from leapnet.exceptions import ConvergenceWarning
from leapnet.metrics import concordance
from leapnet.priors import SurvivalPrior

# The Bayesian methods factorise matrices with a row for every log hazard.
_MAX_LOG_HAZARDS = 5000


class SurvivalNetwork(SurvivalPredictions):
    """The Bayesian survival network of Heskes, Bakker and Kappen.

    The hazard is constant on intervals of time, and is a sum over hidden units of
    ``exp(coef[unit] @ x + log_hazard[unit, interval])``. One unit is a proportional hazards
    model with a smooth baseline; with more, survival curves can cross.

    Parameters
    ----------
    n_hidden : int
        The number of hidden units.
    intervals : "auto", "observed", int or array-like
        ``"auto"`` makes up to 20 intervals with equal numbers of events, an int makes that many
        of equal width, and an array gives the edges. ``"observed"`` puts an edge at every time,
        so that ``method="ml"`` is Cox regression with Breslow's ties.
    exposure : {"exact", "interval"}
        ``"interval"`` counts a row as at risk for the whole of every interval that it touches.
    prior : SurvivalPrior, optional
        By default ``SurvivalPrior()``.
    method : {"mcmc", "variational", "laplace", "map", "ml"}
    covariance : {"full", "block"}
        Of the variational Gaussian. ``"block"`` makes coefficients and log hazards independent.
    sampler : "auto", HMC or NUTS
    n_chains, n_draws : int
        The number of chains, and of draws kept from each.
    n_warmup : int or "auto"
    thin : int
        Keep one sweep in this many.
    max_time, target_ess : float, optional
        Stop after this many seconds, or at this smallest effective sample size.
    n_jobs : int, optional
        Run the chains in this many joblib workers.
    dtype : {"float64", "float32"}
        Of the sampler's passes over the data.
    checkpoint : path, optional
        A folder that keeps the run, so that it can be resumed.
    n_threads : int, optional
        By default all usable cores.
    random_state : int, Generator or RandomState, optional
    progress : bool or "auto"
    missing : {"error", "impute"}
        What to do with gaps in the inputs.
    unseen : {"error", "average"}
        What to do with categories that the fit did not see.

    Attributes
    ----------
    coef_, coef_se_ : ndarray of shape (inputs,)
        With one unit, the log hazard ratios, and their posterior sds or standard errors.
    input_names_ : tuple of str
        The inputs after encoding, such as ``"sex=male"``.
    edges_ : ndarray of shape (intervals + 1,)
    posterior_ : mapping
        Draws of ``"coef"``, ``"log_hazard"`` (at the mean input), ``"coef_precision"`` and
        ``"smoothness"``. Not for ``"map"`` and ``"ml"``.
    convergence_ : Convergence
        The verdict on the chains, for ``"mcmc"``.
    converged_, n_iter_ : bool, int
        For the other methods.
    elbo_, log_evidence_, log_likelihood_ : float
        For ``"variational"``; for ``"laplace"`` and ``"map"``; for ``"ml"``.
    """

    _methods = METHODS
    _problem_class = SurvivalProblem

    def __init__(
        self,
        n_hidden: int = 1,
        *,
        intervals: Any = "auto",
        exposure: str = "exact",
        prior: SurvivalPrior | None = None,
        method: str = "mcmc",
        covariance: str = "full",
        sampler: Any = "auto",
        n_chains: int = 4,
        n_warmup: int | str = "auto",
        n_draws: int = 1000,
        thin: int = 1,
        max_time: float | None = None,
        target_ess: float | None = None,
        n_jobs: int | None = None,
        dtype: Any = "float64",
        checkpoint: str | os.PathLike[str] | None = None,
        n_threads: int | None = None,
        random_state: Any = None,
        progress: bool | str = "auto",
        missing: str = "error",
        unseen: str = "error",
    ) -> None:
        self.n_hidden = n_hidden
        self.intervals = intervals
        self.exposure = exposure
        self.prior = prior
        self.method = method
        self.covariance = covariance
        self.sampler = sampler
        self.n_chains = n_chains
        self.n_warmup = n_warmup
        self.n_draws = n_draws
        self.thin = thin
        self.max_time = max_time
        self.target_ess = target_ess
        self.n_jobs = n_jobs
        self.dtype = dtype
        self.checkpoint = checkpoint
        self.n_threads = n_threads
        self.random_state = random_state
        self.progress = progress
        self.missing = missing
        self.unseen = unseen

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        time: Any = None,
        event: Any = None,
        entry: Any = None,
        event_value: Any = None,
        subject: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Fit the model to censored outcomes.

        Parameters
        ----------
        X : array-like or data frame of shape (rows, columns)
        y : structured array, optional
            From :func:`survival_target` or scikit-survival; or give ``time`` and ``event``.
        time, event : array-like or column name, optional
            When follow-up ended, and whether it ended in the event. Named columns are not inputs.
        entry : array-like or column name, optional
            When the row came under observation. Start/stop rows give time-varying inputs.
        event_value : scalar or list, optional
            The values of ``event`` that mean the event, for any coding but 0/1.
        subject : array-like or column name, optional
            Ties the rows of one person together, for concordance and cross-validation.
        sample_weight : array-like or column name, optional
            A weight of 2 counts the row twice.
        """
        given = {"time": time, "event": event, "entry": entry, "subject": subject}
        return self._solve(X, y, event_value=event_value, sample_weight=sample_weight, **given)

    def score(
        self,
        X: Any,
        y: Any = None,
        *,
        time: Any = None,
        event: Any = None,
        entry: Any = None,
        event_value: Any = None,
        subject: Any = None,
        sample_weight: Any = None,
    ) -> float:
        """Return Harrell's concordance. The arguments are `fit`'s; its column names are kept."""
        risk = self.predict(X)
        given = {"time": time, "event": event, "entry": entry, "subject": subject}
        given["sample_weight"] = sample_weight
        return concordance(self._fit.problem.arguments.read(X, y, given, event_value), risk)

    def log_predictive(
        self,
        X: Any,
        y: Any = None,
        *,
        time: Any = None,
        event: Any = None,
        entry: Any = None,
        event_value: Any = None,
        subject: Any = None,
        sample_weight: Any = None,
    ) -> Floats:
        """Return the log of each row's posterior mean likelihood, times its weight if given.

        The arguments are `fit`'s; its column names are kept, but for that of the weights.
        """
        inputs = self._inputs(X)
        given = {"time": time, "event": event, "entry": entry, "subject": subject}
        given["sample_weight"] = np.ones(len(inputs)) if sample_weight is None else sample_weight
        outcome = self._fit.problem.arguments.read(X, y, given, event_value)
        values = self._predictor().log_predictive(inputs, outcome)
        return outcome.weight * np.where(outcome.weight > 0, values, 0.0)

    def summary(self, prob: float = 0.95) -> Summary:
        """Return a table of hazard ratios, per unit of each input, with intervals on them.

        Several units have no one hazard ratio and their labels can switch, so the table shows
        the ratio for small changes about the mean input, at an early and at a late time.
        """
        fit = self._fit
        check_prob(prob)
        n_hidden = fit.problem.model.n_hidden
        labels, described = report.describe_effects(fit, prob)
        notes = [report.data_note(fit.problem)]
        if "lower" in described:
            kind = "Wald" if fit.posterior is None else "credible"
            notes[0] += f" Lower and upper bound a {100 * prob:.10g}% {kind} interval on the ratio."
        if n_hidden > 1:
            notes.append("Hazard ratios are for small changes about the mean input, at time t.")
        notes += report.objective_notes(fit) + fit.notes(self._settings())
        units = "1 unit" if n_hidden == 1 else f"{n_hidden} units"
        title = f"Survival network with {units}, by {METHODS[fit.method].title}"
        return Summary(title, labels, report.hazard_ratio_columns(described), notes, "input")

    def eliminate(self) -> EliminationPath:
        """Drop the inputs one by one, the least useful first, and select a model on the way.

        Variational, Laplace and MAP fits go by Bayes factors, and select the first model for
        which all are below one. Maximum likelihood goes by likelihood ratios, and selects the
        first whose AIC no drop lowers. A categorical column is dropped as a whole.
        This estimator is not changed.
        """
        fit, frozen = self._fit, copy.copy(self)
        if not isinstance(fit, PointFit):
            raise ValueError(
                "Elimination needs a fit with method='laplace', 'variational' or 'ml'. Select "
                "the inputs with one of those, then sample the model that has only them."
            )
        problem, seed = fit.problem, entropy_from(self.random_state)
        settings = replace(self._settings(), method=fit.method, random_state=seed)
        encoding, model = problem.encoding, problem.model
        redundant = np.flatnonzero(encoding.constant | (encoding.aliased & model.drops_aliased))
        model = replace(model, excluded=tuple(sorted({*model.excluded, *redundant.tolist()})))
        usable, source = model.varying_inputs(), np.array(encoding.source, dtype=object)
        groups = {name: usable[source[usable] == name] for name in source[usable]}
        steps = list(elimination_path(model, groups, lambda rival: optimise(rival, settings)))
        for trouble in [trouble for step in steps for trouble in step.estimate.problems][:1]:
            warn(trouble, ConvergenceWarning)

        def fitted(step: Step) -> SurvivalNetwork:
            other = copy.copy(frozen)
            other.prior = snapshot(frozen.prior)
            return other._adopt(fit.of(replace(problem, model=step.model), step.estimate, settings))

        return EliminationPath(steps, fitted, tuple(encoding.names[k] for k in redundant))

    @property
    def coef_(self) -> Floats:
        """The log hazard ratios, per unit of each input."""
        self._require_one_unit("coef_")
        return self._fit.problem.coef_of(self._fit.mean_weights())

    @property
    def coef_se_(self) -> Floats:
        """The posterior standard deviations of `coef_`, or its standard errors."""
        self._require_one_unit("coef_se_")
        return self._fit.problem.coef_of(self._fit.weight_sds())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "impute"
        return tags

    def _check_options(self) -> None:
        super()._check_options()
        check_count("n_hidden", self.n_hidden)
        check_choice("exposure", self.exposure, ("exact", "interval"))
        check_choice("covariance", self.covariance, ("full", "block"))
        _check_prior_type(self.prior)
        if self.prior is not None:
            self.prior._check()

    def _prior_object(self, prior: Any) -> Any:
        _check_prior_type(prior)
        return SurvivalPrior()

    def _read(self, X: Any, y: Any, *, event_value: Any = None, **given: Any) -> SurvivalProblem:
        outcome = read_survival(X, y, **given, event_value=event_value, fitting=True)
        encoding, inputs = Encoding.fit(
            X,
            exclude=named_columns(*given.values()),
            weight=outcome.weight,
            missing=self.missing,
            unseen=self.unseen,
        )
        remedy = ", or pass time= and event= as column names, which are then not inputs"
        warn_of_leaks(encoding, inputs, [outcome.exit, outcome.event], outcome.weight, remedy)
        if not outcome.weight.all():
            inputs, outcome = inputs[outcome.weight > 0], outcome.take(outcome.weight > 0)
        model = SurvivalModel(
            inputs,
            outcome,
            interval_edges(self.intervals, outcome),
            self.exposure,
            int(self.n_hidden),
            prior=snapshot(self.prior or SurvivalPrior()) if self._method.uses_prior else None,
            input_names=encoding.names,
        )
        if model.prior is not None and model.n_hidden * model.n_intervals > _MAX_LOG_HAZARDS:
            raise ValueError(
                f"{model.n_intervals:,} intervals in each of {model.n_hidden:,} units are too "
                f"many for method={self.method!r}, which takes {_MAX_LOG_HAZARDS:,} in all. Use "
                "intervals='auto', fewer units, or method='ml'."
            )
        parameters = model.parameters
        self._check_memory(parameters.n_weights + parameters.n_precisions + len(STATISTICS))
        return SurvivalProblem(model, encoding, OutcomeArguments.remember(given, event_value))

    def _pointwise_log_likelihood(self) -> Floats:
        """Return the weighted log-likelihood, of shape (chain, draw, training row or subject)."""
        model = self._fit.problem.model
        values = self._predictor().pointwise(model.inputs, model.outcome)
        return values.reshape(self.posterior_.n_chains, self.posterior_.n_draws, -1)

    def _observations(self) -> tuple[str, Floats]:
        outcome = self._fit.problem.model.outcome
        if outcome.subject is None:
            return "row", np.ones(len(outcome))
        return "subject", np.ones(len(np.unique(outcome.subject)))

    def _require_one_unit(self, name: str) -> None:
        if self._fit.problem.model.n_hidden > 1:
            raise AttributeError(
                f"{name} exists only for one hidden unit. With several, effects change over "
                "time: see summary() or predict_hazard()."
            )


def _check_prior_type(prior: Any) -> None:
    if not isinstance(prior, SurvivalPrior | None):
        raise TypeError(
            "prior must be None or a SurvivalPrior, such as SurvivalPrior(coef='ard'), "
            f"not {prior!r}."
        )
