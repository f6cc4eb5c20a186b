"""The survival network's options, fit and scores."""

import copy
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from leapnet._additive.design import parse_formula
from leapnet._additive.reporting.notes import objective_notes
from leapnet._additive.uncertainty.clusters import check_robust
from leapnet._approx.fit import PointFit
from leapnet._contracts import Fit, require_rows
from leapnet._data.messages import warn
from leapnet._io.tree import Record
from leapnet._options import check_choice, check_count, entropy_from, is_auto, snapshot
from leapnet._results.draws import STATISTICS
from leapnet._results.summary import Summary, check_prob
from leapnet._survival.cox.model import CoxModel
from leapnet._survival.fitting.elimination import Step, elimination_path
from leapnet._survival.fitting.methods import METHODS, optimise
from leapnet._survival.fitting.selection import EliminationPath, candidates
from leapnet._survival.posing import unreduced
from leapnet._survival.predicting.baselines import Baselines
from leapnet._survival.problem import Digest, SurvivalProblem
from leapnet._survival.reading import read_problem
from leapnet._survival.reporting import notes, table
from leapnet._survival.reporting.proportionality import check_proportionality
from leapnet._survival.reporting.view import SurvivalView
from leapnet._survival.state_predictions import StatePredictions
from leapnet._threads import one_blas_thread
from leapnet._typing import Floats
from leapnet.exceptions import ConvergenceWarning
from leapnet.metrics import concordance
from leapnet.priors import SurvivalPrior


class SurvivalNetwork(StatePredictions):
    """Bayesian Cox regression, and the survival network of Heskes, Bakker and Kappen.

    By default it is Cox's proportional hazards model, with a posterior for the coefficients and
    for every curve. In the published network the hazard is constant on intervals of time, and is a
    sum over hidden units of ``exp(coef[unit] @ x + log_hazard[unit, interval])``. With more than
    one unit, survival curves can cross.

    Inputs that share one prior may outnumber the rows: the model is then fitted in the rows' span,
    with the same posterior. Under ``"ard"`` or ``method="ml"`` the limit is then 3,000 inputs.

    Parameters
    ----------
    n_hidden : int
        The number of hidden units.
    formula : str, optional
        The terms of the log hazard, as in ``"arm * sex + s(age) + tv(arm) + (1 | centre)"``; see
        the manual. ``"auto"`` is the choice for prediction. By default every column is linear.
    baseline : {"auto", "cox", "smooth"}
        ``"cox"`` leaves the baseline hazard free: the posterior is that under Cox's partial
        likelihood, with Efron's ties. ``"smooth"`` is the published model. ``"auto"`` is ``"cox"``
        unless you ask for what only the other has: ``intervals``, ``exposure="interval"``, a prior
        on the baseline, ``covariance="block"``, several units or interval censoring.
        ``formula="auto"`` is smooth too, unless heavy ties, late entry or spells rule it out.
    intervals : "auto", "observed", int or array-like
        ``"auto"`` makes up to 20 intervals with equal numbers of events, and finer ones in the
        tails. An int makes that many of equal width, and an array gives the edges. ``"observed"``
        puts an edge at every time, so that ``method="ml"`` is Cox regression with Breslow's ties.
        Under ``baseline="cox"`` they only say where ``tv`` effects change and hazards are averaged.
    exposure : {"exact", "interval"}
        ``"interval"`` counts a row as at risk for the whole of every interval that it touches.
    prior : SurvivalPrior, optional
        By default ``SurvivalPrior()``.
    method : {"mcmc", "variational", "laplace", "map", "ml"}
    covariance : {"full", "block"}
        Of the variational Gaussian. ``"block"`` makes coefficients and log hazards independent.
    sampler : "auto", HMC or NUTS
    n_chains, thin : int
    n_draws : int or "auto"
        The draws kept in each chain, one from every ``thin`` sweeps. "auto" stops when the chains
        have converged with an ESS of 400, or have stopped gaining, after 100 to 4,000 draws. To
        other methods it is 1,000.
    n_warmup : "auto" or int
    max_time : float, optional
        Seconds for one call of ``fit`` or ``extend``, which always ends with a model that
        predicts. With ``n_warmup="auto"`` and no ``checkpoint``, a warm-up that would not fit is
        compressed into half the time, so the draws then depend on the machine's speed.
    target_ess : float, optional
        Stop the chains at this smallest effective sample size.
    warm_start : bool
        For "mcmc": start from the last fit's chains and step sizes, with a short warm-up. The
        set-up is done again. Other columns or options get a cold start and a ``ResumeWarning``.
    n_jobs : int, optional
        joblib workers for the chains of "mcmc".
    dtype : {"float64", "float32"}
        Of the sampler's passes over the data.
    checkpoint : path, optional
        For "mcmc": a folder that keeps the run, so that it can be resumed.
    n_threads : int, optional
        By default all usable cores.
    random_state : int, Generator or RandomState, optional
    progress : bool or "auto"
    robust : "auto" or bool
        Whether intervals come from the sandwich variance, and weights are sampling weights. As in
        R's ``coxph``, "auto" means so under ``cluster`` or fractional weights; and also for
        recurrent events of subjects without a frailty. True serves whole-number survey weights.
    missing : {"error", "impute"}
        ``"impute"`` averages over gaps in the inputs, which it takes as missing at random.
    unseen : {"error", "average"}
        What to do with categories that the fit did not see.
    trust : str or list of str, optional
        Columns, or arguments such as ``"y"``, that are meant as they are, although they look like
        a mistake that is otherwise refused. The refusal says what to name.

    Attributes
    ----------
    coef_, coef_se_ : ndarray of shape (inputs,) or (causes, inputs)
        With one unit, the log hazard ratios, and their posterior sds or standard errors.
    input_names_ : tuple of str
        The inputs after encoding, such as ``"sex=male"``.
    edges_ : ndarray of shape (intervals + 1,)
    posterior_ : mapping
        Draws of ``"coef"``, ``"log_hazard"`` (at the mean input), ``"coef_precision"``, each
        further term and its precision, and a smooth baseline's ``"smoothness"``. Not for ``"map"``
        or ``"ml"``.
    causes_ : tuple
        After a fit with ``causes``.
    states_, transitions_ : tuple
        After a fit with ``state``. The transitions, such as ``"well -> ill"``, take the place of
        the causes in ``coef_`` and in the posterior.
    convergence_ : Convergence
        The verdict on the chains, for ``"mcmc"``.
    converged_, n_iter_ : bool, int
        For the other methods.
    elbo_, log_evidence_, log_likelihood_ : float
        For ``"variational"``; for ``"laplace"`` and ``"map"``; for ``"ml"``.

    Notes
    -----
    **Times.** A row is at risk on (entry, time], so one that is censored at a time is at risk then.
    Times within 1.5e-8 of their spread are tied, as in R. There may be 100 causes.

    **Cox's baseline.** Before the third event the drawn hazard follows an uncertain power of time.
    After the last it has half an event more, so that a plateau keeps a band. ``predict_hazard``,
    ``log_predictive`` and LOO average it over the intervals of ``edges_``, and each average costs
    LOO about one parameter. With hundreds of strata, a baseline is drawn only when a prediction
    needs it, and ``posterior_`` has no ``"log_hazard"``.

    **The smooth baseline.** A row with weight c, event flag d, exit in interval k and time at risk
    E_i in interval i adds ``c (d log h_k - sum of E_i h_i)`` to the log-likelihood.
    ``exposure="interval"`` is the published form. It is no normalised density, it biases
    coefficients on a coarse grid, and it refuses interval censoring. With several units, Laplace
    and variational fits describe the best mode of three starts, and ``Normal`` priors are refused.
    ``covariance="block"`` takes only linear terms. ``"ml"`` gives aliased inputs the solution of
    least norm.

    **Groups.** The survivors of a group that the fit did not see tend to be the less frail, and
    predictions allow for that. An unseen stratum is an error. To have LOO leave out whole clusters,
    pass them as ``subject``, with ``trust="subject"`` so that their rows may overlap.

    **Several states.** Subjects who make one transition several times get robust intervals. The
    coefficients of different transitions are drawn independently, under ``cluster`` too. Under
    Cox's baseline a state's first hazards also hold before anyone was seen in it, and a stratum in
    which nobody reached a state takes that state's baselines from the others. In an unseen group, a
    row is taken to have just entered its ``start``. If subjects began in several states, pass that
    column as ``start``. ``predict_hazard`` and ``plots.effect`` take a transition as their
    ``cause``.

    **More inputs than rows.** ``posterior_["coef"]`` then takes 8 bytes for each draw and input,
    but ``coef_``, ``summary`` and predictions do not. ``check_proportional_hazards`` is refused.
    The limit of 3,000 also holds for ``eliminate``, for interactions, and for categories of three
    or more levels.

    **Limits**, beside those on formulas that :class:`Regression` lists:

    - Intervals: 5,000 over all units for the Bayesian methods, and 200 with ``tv``.
    - Strata times intervals: 40,000, or 5,000,000 by ``"ml"``.
    - Rows times intervals: 200 million, with ``tv``, groups, interval censoring or
      ``"variational"``.
    """

    _methods = METHODS
    _problem_class = SurvivalProblem

    def __init__(
        self,
        n_hidden: int = 1,
        *,
        formula: str | None = None,
        baseline: str = "auto",
        intervals: Any = "auto",
        exposure: str = "exact",
        prior: SurvivalPrior | None = None,
        method: str = "mcmc",
        covariance: str = "full",
        sampler: Any = "auto",
        n_chains: int = 4,
        n_warmup: int | str = "auto",
        n_draws: int | str = 1000,
        thin: int = 1,
        max_time: float | None = None,
        target_ess: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        dtype: Any = "float64",
        checkpoint: str | os.PathLike[str] | None = None,
        n_threads: int | None = None,
        random_state: Any = None,
        progress: bool | str = "auto",
        robust: bool | str = "auto",
        missing: str = "error",
        unseen: str = "error",
        trust: str | Sequence[str] | None = None,
    ) -> None:
        self.n_hidden = n_hidden
        self.formula = formula
        self.baseline = baseline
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
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.dtype = dtype
        self.checkpoint = checkpoint
        self.n_threads = n_threads
        self.random_state = random_state
        self.progress = progress
        self.robust = robust
        self.missing = missing
        self.unseen = unseen
        self.trust = trust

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
        time_upper: Any = None,
        causes: Any = None,
        cluster: Any = None,
        state: Any = None,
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
            Whole numbers count the row so often. Others are sampling weights; see ``robust``.
        time_upper : array-like or column name, optional
            In place of ``event``: the event lies in ``(time, time_upper]``. Equal times are an
            exact event, and an infinite or missing one is censored.
        causes : list, optional
            The values of ``event`` that are competing risks; all others are censored. Each cause
            gets a hazard of its own, with the same terms.
        cluster : array-like or column name, optional
            Labels of rows that are not independent, such as two eyes. Intervals allow for that.
        state : array-like or column name, optional
            The state that each start/stop row is in. ``causes`` are then the states that can be
            entered, and each transition that occurs gets a hazard of its own.
        """
        given = {"time": time, "event": event, "entry": entry, "subject": subject}
        given |= {"time_upper": time_upper, "cluster": cluster, "state": state}
        return self._solve(
            X, y, event_value=event_value, causes=causes, sample_weight=sample_weight, **given
        )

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
        time_upper: Any = None,
    ) -> float:
        """Return Harrell's concordance. The arguments are `fit`'s; its column names are kept."""
        risk = self.predict(X)
        given = {"time": time, "event": event, "entry": entry, "subject": subject}
        given["time_upper"] = time_upper
        given["sample_weight"] = sample_weight
        return concordance(self._fit.problem.outcome(X, y, event_value, **given), risk)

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
        time_upper: Any = None,
        state: Any = None,
    ) -> Floats:
        """Return the log of each row's posterior mean likelihood, times its weight if given.

        The arguments are `fit`'s; its column names are kept, but for that of the weights.
        There is one value for each row even with ``subject``, each given survival to its own
        entry, so their sum over a subject's rows is not that subject's joint density.
        """
        rows = self._fit.problem.rows(X)
        given = {"time": time, "event": event, "entry": entry, "subject": subject}
        given["time_upper"] = time_upper
        given["sample_weight"] = np.ones(len(rows)) if sample_weight is None else sample_weight
        outcome = self._fit.problem.outcome(X, y, event_value, **given, state=state)
        values = self._predictor(rows).log_predictive(rows, outcome.snapped_to(self.edges_))
        return outcome.weight * np.where(outcome.weight > 0, values, 0.0)

    def extend(self, n_draws: int) -> Self:
        if isinstance(self._fit.problem.model, CoxModel) and self._fit.posterior is not None:
            require_rows(self._fit.problem, "extend")
        return super().extend(n_draws)

    extend.__doc__ = StatePredictions.extend.__doc__

    def summary(self, prob: float = 0.95) -> Summary:
        """Return a table of hazard ratios, per unit of each input, with intervals on them.

        Several units have no one hazard ratio and their labels can switch, so the table shows
        the ratio for small changes about the mean input, at an early and at a late time.
        """
        fit = self._fit
        check_prob(prob)
        fit.problem.design.require_effects()
        group_sds = table.describe_group_sds(fit, prob)
        labels, columns = table.joined(table.describe_effects(fit, prob), group_sds)
        words = notes.data_notes(fit.problem)
        if "lower" in columns:
            kind = "Wald" if fit.posterior is None else "credible"
            words[0] += f" Lower and upper bound a {100 * prob:.10g}% {kind} interval on the ratio"
            words[0] += "." if fit.posterior is None else "; predictions default to 90%."
        words += notes.term_notes(fit, group_sds, prob) + notes.prior_notes(fit)
        words += objective_notes(fit) + fit.notes(self._settings())
        model = fit.problem.model
        kind = "Hazard regression with a piecewise baseline"
        kind = f"Survival network with {model.n_hidden} units" if model.n_hidden > 1 else kind
        title = f"{'Cox regression' if isinstance(model, CoxModel) else kind}, by "
        title += METHODS[fit.method].title
        return Summary(title, labels, columns, words, "input")

    def check_proportional_hazards(self) -> Summary:
        """Test each linear term for an effect that changes with time, as R's ``cox.zph`` does.

        Returns
        -------
        Summary
            A row for each term, with the Schoenfeld score test's ``chi_squared``, ``df`` and ``p``.
            Its notes give the joint test and the remedy.
        """
        with one_blas_thread():
            return check_proportionality(self._fit)

    def eliminate(self, keep: Any = None) -> EliminationPath:
        """Drop the inputs one by one, the least useful first, and select a model on the way.

        Variational, Laplace and MAP fits go by Bayes factors, and select the first model for
        which all are below one. Maximum likelihood goes by likelihood ratios, and selects the
        first whose AIC no drop lowers. A categorical column is dropped as a whole. Of a formula,
        the linear terms go, each after the interactions that contain it.
        This estimator is not changed.

        Parameters
        ----------
        keep : str or list of str, optional
            Columns or terms that are never dropped, such as a trial's treatment.
        """
        fit, frozen = self._fit, copy.copy(self)
        if not isinstance(fit, PointFit):
            raise ValueError(
                "Elimination needs a fit with method='laplace', 'variational' or 'ml'. Select "
                "the inputs with one of those, then sample the model that has only them."
            )
        if fit.problem.causes:
            raise ValueError(
                "Each cause may need other inputs. Eliminate for one at a time, after a fit with "
                "event_value= in place of causes=."
            )
        if fit.problem.model.adjustments:
            raise ValueError(
                "Bayes factors and AIC need independent, complete rows: they cannot allow for "
                "sampling weights, clusters or gaps. Choose the inputs by their intervals."
            )
        problem, seed = fit.problem, entropy_from(self.random_state)
        settings = replace(self._settings(), method=fit.method, random_state=seed)
        require_rows(problem, "eliminate")
        linear, model = problem.design.linear, unreduced(problem.model, problem.design)
        problem = replace(problem, model=model)
        # The terms' own priors leave out constant inputs, and the empty cells of interactions.
        drops_aliased = model.coef_prior != "terms"
        is_idle = ~model.terms.basis.any(axis=1)
        redundant = np.flatnonzero(linear.constant | is_idle | (linear.aliased & drops_aliased))
        if drops_aliased:
            model = replace(model, excluded=tuple(sorted({*model.excluded, *redundant.tolist()})))
        usable = np.setdiff1d(model.varying_inputs(), redundant)
        groups, needs, kept = candidates(problem, usable, keep)
        steps = list(
            elimination_path(model, groups, needs, lambda rival: optimise(rival, settings))
        )
        for trouble in [trouble for step in steps for trouble in step.estimate.problems][:1]:
            warn(trouble, ConvergenceWarning)

        def fitted(step: Step) -> SurvivalNetwork:
            other = copy.copy(frozen)
            other.prior = snapshot(frozen.prior)
            return other._adopt(fit.of(replace(problem, model=step.model), step.estimate, settings))

        return EliminationPath(steps, fitted, tuple(linear.names[k] for k in redundant), kept)

    @property
    def coef_(self) -> Floats:
        """The log hazard ratios, per unit of each input."""
        self._require_one_unit("coef_")
        coef = self._fit.problem.readout.coef(self._fit.mean_weights())
        return coef if self._fit.problem.causes else coef[0]

    @property
    def coef_se_(self) -> Floats:
        """The posterior standard deviations of `coef_`, or its standard errors."""
        self._require_one_unit("coef_se_")
        sds = table.coef_sds(self._fit)
        return sds if self._fit.problem.causes else sds[0]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "impute"
        return tags

    def _check_options(self) -> None:
        super()._check_options()
        if isinstance(self.n_hidden, str) and not is_auto(self.n_hidden):
            raise ValueError(
                f"n_hidden must be an integer. For a formula, write formula={self.n_hidden!r}."
            )
        check_count("n_hidden", self.n_hidden)
        parse_formula(self.formula)
        check_robust(self.robust)
        check_choice("baseline", self.baseline, ("auto", "cox", "smooth"))
        check_choice("exposure", self.exposure, ("exact", "interval"))
        check_choice("covariance", self.covariance, ("full", "block"))
        _check_prior_type(self.prior)
        if self.prior is not None:
            self.prior._check()

    def _prior_object(self, prior: Any) -> Any:
        _check_prior_type(prior)
        return SurvivalPrior()

    def _read(self, X: Any, y: Any, **given: Any) -> SurvivalProblem:
        problem = read_problem(X, y, vars(self) | {"trust": self._trusted}, **given)
        if self._method.has_draws:
            parameters = problem.parameters
            self._check_memory(parameters.n_weights + parameters.n_precisions + len(STATISTICS))
        return problem

    def _view(self) -> SurvivalView:
        return SurvivalView(self._fit, self._threads())

    def _without_rows(self, fit: Fit[SurvivalProblem]) -> Fit[SurvivalProblem]:
        problem = fit.problem
        texts = notes.data_notes(problem), notes.moved_notes(fit)
        digest = Digest(*texts, problem.grams, *problem.effects.digest(), problem.is_personal)
        if isinstance(model := problem.model, CoxModel):
            model = replace(model, stored_baselines=self._stored_baselines(fit))
        problem = replace(problem, model=model, digest=digest)
        return super()._without_rows(replace(fit, problem=problem))  # type: ignore[type-var]

    def _stored_baselines(self, fit: Fit[SurvivalProblem]) -> Record | None:
        if fit.posterior is not None and not fit.posterior.n_draws:
            return None
        return Baselines(fit.problem.model, fit.draws(), self._threads()).record()

    def _pointwise_log_likelihood(self) -> Floats:
        """Return the weighted log-likelihood, of shape (chain, draw, training row or subject)."""
        model = self._fit.problem.model
        values = self._predictor().pointwise(model.rows, model.outcome)
        values /= 1 if model.outcome.cluster is None else model.weight.mean()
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
        try:
            self._fit.problem.design.require_effects()
        except ValueError as error:
            raise AttributeError(str(error)) from None


def _check_prior_type(prior: Any) -> None:
    if not isinstance(prior, SurvivalPrior | None):
        raise TypeError(
            "prior must be None or a SurvivalPrior, such as SurvivalPrior(coef='ard'), "
            f"not {prior!r}."
        )
