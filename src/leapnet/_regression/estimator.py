"""The options, the fit and the tables of a regression by formula."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import ClassifierTags, RegressorTags, Tags

from leapnet._additive.design import parse_formula
from leapnet._additive.fitting.cost import Cost
from leapnet._additive.fitting.laplace import estimate_by_laplace
from leapnet._additive.uncertainty.clusters import check_robust
from leapnet._approx.fit import GaussianFit
from leapnet._contracts import Fit, Settings
from leapnet._data.messages import is_trusted, warn
from leapnet._estimator.sampling import Method
from leapnet._options import check_choice
from leapnet._regression.predicting.predictor import NewRows
from leapnet._regression.predictions import RegressionPredictions
from leapnet._regression.problem import Digest, RegressionProblem
from leapnet._regression.reading import check_prior, read_problem
from leapnet._regression.reporting import tables
from leapnet._regression.reporting.misfit import overdispersion
from leapnet._regression.reporting.view import RegressionView
from leapnet._regression.targets import FAMILIES
from leapnet._results import arviz
from leapnet._results.draws import STATISTICS
from leapnet._results.summary import Summary, check_prob
from leapnet._runs.fit import sample
from leapnet._runs.stopping import affordable
from leapnet._threads import one_blas_thread
from leapnet._typing import Floats

# The draws before a chain's first check. Between these, they add up to so many rows read.
_USUAL_DRAWS, _CHEAP_ROWS = (500, 1000), 4_000_000


def _sample(problem: RegressionProblem, settings: Settings) -> Fit[RegressionProblem]:
    # An ESS of 400 settles a mean, but leaves the ends of an interval to vary with the seed.
    least = int(np.clip(_CHEAP_ROWS // len(problem.model.rows), *_USUAL_DRAWS))
    return sample(problem, replace(settings, least_auto_draws=least))


def _laplace(problem: RegressionProblem, settings: Settings) -> Fit[RegressionProblem]:
    with one_blas_thread():
        estimate = estimate_by_laplace(Cost(problem.model, settings.n_threads))
    for adjustment in problem.adjustments:
        estimate = adjustment.of_estimate(estimate)
    if settings.auto_draws:
        n_draws = affordable(settings.n_draws, settings, problem.parameters.n_weights)
        settings = replace(settings, n_draws=n_draws)
    evidence = {"log_evidence_": estimate.figures["log_evidence_"] - problem.log_scale}
    return GaussianFit.of(problem, replace(estimate, figures=estimate.figures | evidence), settings)


@dataclass(eq=False, repr=False)
class Regression(RegressionPredictions):
    """A generalised additive mixed model, written as in lme4 and mgcv.

    Parameters
    ----------
    formula : str, optional
        As in ``"use ~ s(age) + urban + (1 + urban | district)"``; see the manual. The left side is
        a column, ``log(column)`` or ``cbind(successes, failures)``. Without one, ``y`` goes to
        ``fit``. By default every column is linear.
    family : {"gaussian", "student", "binomial", "poisson", "negative_binomial", "ordinal"}
        Of two labels, the second is a success. An ordinal target is an ordered categorical or
        whole numbers, and logit P(y <= k) is a threshold less the predictor.
    prior : dict, optional
        By the names of terms: a ``Normal`` on a coefficient, or a ``HalfT`` on the sd of a group
        or a smooth term, in the units of the summary. The others keep their weak defaults.
    method : {"mcmc", "laplace"}
    sampler : "auto", HMC or NUTS
    n_chains, thin : int
    n_warmup : "auto" or int
    n_draws : "auto" or int
        The draws kept in each chain, one from every ``thin`` sweeps. "auto" takes 1,000, or fewer
        with thousands of rows, and goes on until the chains have converged with an ESS of 400 or
        have stopped gaining. To "laplace" it is 1,000, or fewer with thousands of groups.
    max_time : float, optional
        Seconds for one call of ``fit`` or ``extend``, which always ends with a model that predicts.
    target_ess : float, optional
        Stop the chains at this smallest effective sample size.
    warm_start : bool
        Start from the last fit's chains, with a short warm-up.
    n_jobs : int, optional
        joblib workers for the chains.
    dtype : {"float64", "float32"}
        Of the sampler's passes over the data.
    checkpoint : path, optional
        A folder that keeps the run, so that it can be resumed. The draws then stay on disk.
    n_threads : int, optional
        By default all usable cores.
    random_state : int, Generator or RandomState, optional
    progress : bool or "auto"
    robust : "auto" or bool
        Whether intervals come from the sandwich variance, and weights are sampling weights. "auto"
        means so under ``cluster`` or fractional weights. True serves whole-number survey weights.
    missing : {"error", "impute"}
        ``"impute"`` averages over gaps in the inputs, which it takes as missing at random.
    unseen : {"error", "average"}
        What to do with categories that the fit did not see. New groups are always averaged over.
    trust : str or list of str, optional
        Columns that are meant as they are, although they look like a mistake that is otherwise
        refused. The refusal says what to name.

    Attributes
    ----------
    coef_, coef_se_ : ndarray of shape (inputs,)
        The posterior means and sds of the linear coefficients.
    intercept_ : float
        It is 0 under ``0 +``, and for an ordinal target.
    input_names_ : tuple of str
        The inputs after encoding, such as ``"sex=male"``.
    classes_ : ndarray
        The levels of a binomial or an ordinal target, in order.
    posterior_ : mapping
        Draws of ``"intercept"``, ``"coef"``, each term's weights such as ``"(1 | g)"``, and the
        summary's other rows, such as ``"sd(g)"``, ``"sigma"`` and ``"thresholds"``.
    convergence_ : Convergence
        The verdict on the chains, for ``"mcmc"``.
    converged_, n_iter_, log_evidence_ : bool, int, float
        For ``"laplace"``.

    Notes
    -----
    **Priors.** A long tail inflates an input's sd, and would make its prior tight. So except under
    ``"gaussian"``, the sd counts as at most twice the input's usual step, which is the median of
    its nonzero distances from its median. For counts and levels it counts as at least half that
    step. A ``HalfT`` on a slope's sd is per sd of the input. Student's ``df`` stays above 2, and
    its ``sigma`` is a scale.

    **Groups.** Correlated slopes are centred and scaled for their prior, so no origin, unit or
    reference level changes the fit. Independent slopes are refused if zero is outside the input's
    range and over 4 sds from its mean. An independent slope on a category of two levels pivots
    midway between them. With more levels it is ``(0 + f | g)``, as in lme4.

    **Smooths.** A curve has one basis function for every 5 real targets or 50 events, from 10 to
    30, which the levels of ``by`` share. In survival and under ``s(.)`` it has 10, and a surface
    has about 40. ``k`` may be 3 to 100, and about a fifth of the rows. The first 10 functions
    follow the input's ranks, and further ones the input itself. ``s(x, by=f)`` brings the linear
    terms ``x * f``, and ``s(x, by=z)`` brings ``z + x:z``.

    **Gaps.** Under ``missing="impute"``, a gap in a new row is averaged over, given the rest of the
    row. An input that is constant within a subject or group gets one value for all its rows. In
    survival with only a few distinct times, gaps pull effects a little towards zero.

    **Limits**, which but for the last hold in survival too:

    - A formula: 50,000 characters, 20 levels of brackets, 6 variables in an interaction, 50
      operands in one piece of arithmetic, and 20,000 terms that add 6,000 columns.
    - Coefficients, beside the largest grouping: 6,000. Under ``"laplace"`` the effects of the other
      groupings count among them.
    - The effects of the largest grouping, times the square of that number: 5 billion.
    - Levels of an ordinal target: 100.
    """

    _methods: ClassVar = {
        "mcmc": Method("MCMC", _sample, ("sampler", "checkpoint")),
        "laplace": Method("Laplace approximation", _laplace),
    }
    _problem_class = RegressionProblem

    formula: str | None = None
    _: KW_ONLY
    family: str = "gaussian"
    prior: dict[str, Any] | None = None
    method: str = "mcmc"
    sampler: Any = "auto"
    n_chains: int = 4
    n_warmup: int | str = "auto"
    n_draws: int | str = "auto"
    thin: int = 1
    max_time: float | None = None
    target_ess: float | None = None
    warm_start: bool = False
    n_jobs: int | None = None
    dtype: Any = "float64"
    checkpoint: str | os.PathLike[str] | None = None
    n_threads: int | None = None
    random_state: Any = None
    progress: bool | str = "auto"
    robust: bool | str = "auto"
    missing: str = "error"
    unseen: str = "error"
    trust: str | Sequence[str] | None = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, cluster: Any = None) -> Self:
        """Fit the model, and warn if counts vary more than their family allows.

        Parameters
        ----------
        X : data frame or array_like of shape (rows, columns)
        y : array_like or column name, optional
            The targets, unless the formula has a left side. For a binomial it may have two
            columns, of successes and failures.
        sample_weight : array_like or column name, optional
            Whole numbers count the row so often. Others are sampling weights; see ``robust``.
        cluster : array_like or column name, optional
            Labels of rows that are not independent. Intervals allow for that.
        """
        fit = self._solve(X, y, sample_weight, cluster)._fit
        is_meant = is_trusted([fit.problem.targets.name, "y"], self._trusted)
        is_drawn = self.posterior_.n_draws and not self.posterior_.provisional
        if is_drawn and not is_meant and (finding := overdispersion(fit)):
            warn(finding)
        return self

    def summary(self, prob: float = 0.95, *, exponentiate: bool = False) -> Summary:
        """Return a table of the coefficients, sds, correlations and the family's parameters.

        Parameters
        ----------
        prob : float
            The probability inside the intervals.
        exponentiate : bool
            Give the coefficients and their intervals as odds ratios or rate ratios.
        """
        check_prob(prob)
        method = self._methods[self._fit.method].title
        return tables.summary(self._fit, self._settings(), method, prob, exponentiate)

    def group_effects(self, group: str | None = None, prob: float = 0.95) -> Summary:
        """Return each group's departures from the shared coefficients, as lme4's ``ranef`` does.

        Parameters
        ----------
        group : str, optional
            A column of groups, such as ``"g"`` or ``"a:b"``, unless there is only one. Its slopes
            follow its intercepts, in rows such as ``"x | 12"``. ``"(0 + x | g)"`` gives only them.
        prob : float
            The probability inside the intervals.
        """
        check_prob(prob)
        return tables.group_effects(self._fit, group, prob)

    @property
    def coef_(self) -> Floats:
        """The linear coefficients, per unit of each input."""
        return self.posterior_["coef"].mean(axis=(0, 1))

    @property
    def coef_se_(self) -> Floats:
        """The posterior standard deviations of `coef_`."""
        draws = self.posterior_["coef"]
        return draws.std(axis=(0, 1), ddof=int(len(draws) * draws.shape[1] > 1))

    @property
    def intercept_(self) -> float:
        """The predictor where every linear input is 0."""
        return float(self.posterior_["intercept"].mean()) if "intercept" in self.posterior_ else 0.0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # Scorers give probabilities only to a classifier, and take its classes to be sorted.
        classes = list(getattr(self, "classes_", ()))
        if hasattr(self, "predict_proba") and classes == sorted(classes):
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags(multi_class=self.family == "ordinal")
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        tags.input_tags.allow_nan = self.missing == "impute"
        tags.target_tags.required = "~" not in str(self.formula)
        return tags

    def _check_options(self) -> None:
        super()._check_options()
        check_choice("family", self.family, FAMILIES)
        parse_formula(self.formula, response=True)
        check_prior(self.prior)
        check_robust(self.robust)
        check_choice("missing", self.missing, ("error", "impute"))
        check_choice("unseen", self.unseen, ("error", "average"))

    def _prior_object(self, prior: Any) -> Any:
        raise ValueError("A regression's prior is a dict: set it whole, as in prior={'x': ...}.")

    def _read(
        self, X: Any, y: Any, sample_weight: Any = None, cluster: Any = None
    ) -> RegressionProblem:
        problem = read_problem(X, y, sample_weight, cluster, vars(self), self._trusted)
        parameters = problem.parameters
        self._check_memory(parameters.n_weights + parameters.n_precisions + len(STATISTICS))
        return problem

    def _view(self) -> RegressionView:
        return RegressionView(self._fit, self._threads())

    def _without_rows(self, fit: Fit[RegressionProblem]) -> Fit[RegressionProblem]:
        problem = fit.problem
        totals = problem.grams, problem.effects.digest(), problem.is_personal
        problem = replace(problem, digest=Digest(tables.data_notes(fit), *totals))
        return super()._without_rows(replace(fit, problem=problem))  # type: ignore[type-var]

    def _pointwise_log_likelihood(self) -> Floats:
        problem = self._fit.problem
        new = NewRows.complete(problem.model.rows)
        return self._predictor().log_likelihood(new, *problem.observed)

    def _observations(self) -> tuple[str, Floats]:
        weight = (problem := self._fit.problem).model.weight
        return "row", weight if problem.cluster is None else weight / weight.mean()

    def _groups(self, log_likelihood: bool, needs: str) -> dict[str, Any]:
        groups = super()._groups(log_likelihood, needs)
        if not log_likelihood:
            return groups
        problem = self._fit.problem
        (values, trials), new = problem.observed, NewRows.complete(problem.model.rows)
        replicates = self._predictor().sample(new, trials, 0)
        return groups | arviz.predictive_groups(values, replicates, not problem.targets.is_real)
