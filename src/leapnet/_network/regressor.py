"""Networks for real targets and counts."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from leapnet._approx.fit import PointFit
from leapnet._contracts import Fit
from leapnet._data.messages import warn
from leapnet._data.targets import read_weights
from leapnet._families.student_tiles import LOG_SCALE_FALL
from leapnet._network.automatic import MANY_COPIES, distinct_share, point_mass
from leapnet._network.docstrings import with_shared_manual
from leapnet._network.estimator import NetworkEstimator, only_with_smc
from leapnet._network.predicting.predictor import DrawPredictor, NetworkRows
from leapnet._network.problem import NetworkProblem
from leapnet._network.reading.targets import GAUSSIAN, Distribution, TargetEncoding
from leapnet._network.reporting.misfit import misfit, wild_means
from leapnet._options import is_auto, is_word
from leapnet._results.paging import thinned
from leapnet._results.summary import check_prob
from leapnet._typing import Floats, Integers
from leapnet.priors._network import as_network_prior

# The noise's mean is taken over so many draws of each chain, or so many outputs in all.
_SMEARED_DRAWS, _SMEARED_OUTPUTS = 25, 2_000_000


class Variances(NamedTuple):
    """The two parts of a predictive variance: what more data would remove, and the rest."""

    model: Floats
    noise: Floats


@dataclass(eq=False, repr=False, kw_only=True)
class RealTargetEstimator(NetworkEstimator):
    """The base of the networks that have real targets."""

    likelihood: str = "gaussian"
    noise: str = "auto"

    def predict_interval(
        self, X: Any, prob: float = 0.9, *, noise: bool = True, offset: Any = None
    ) -> tuple[Floats, Floats]:
        """Return the lower and upper ends of central intervals for the numeric targets.

        Parameters
        ----------
        X : data frame or array_like
        prob : float
            The probability inside each interval.
        noise : bool
            True gives the interval for a new target, False that for the mean function. Intervals
            for new counts end at whole numbers, and so hold at least ``prob``.
        offset : array_like, float or the name of a column of X, optional
            For counts, as in ``fit``.
        """
        check_prob(prob)
        rows, levels = self._rows(X, offset), np.array([1 - prob, 1 + prob]) / 2
        ends = self._targets.restore(self._predictor().quantiles(rows, levels, noise))
        return ends[:, 0], ends[:, 1]

    def predict_variance(self, X: Any, *, offset: Any = None) -> Variances:
        """Return the named pair (model, noise), whose sum is the numeric targets' variance."""
        return self._moments(self._rows(X, offset))[1]

    @property
    def noise_sd_(self) -> Floats:
        """The noise's standard deviation for each real target.

        For Student's t it is the scale, and under ``noise="input"`` the scale's root mean square
        over the training rows. ``predict_variance`` gives each row's own variance.
        """
        return self._spread("noise_sd")

    @property
    def noise_covariance_(self) -> Floats:
        """The noise's covariance matrix, which is diagonal unless the prior has ``full_noise``."""
        if self._fit.problem.parameters.noise.full:
            return self._estimate("noise_covariance")
        return np.diag(np.atleast_1d(self._spread("noise_sd", power=2)))

    def _spread(self, name: str, power: int = 1) -> Floats:
        readout = self._fit.problem.readout
        if name not in readout.noise_names:
            likelihood = self._targets.distribution.likelihood
            raise AttributeError(f"A fit with likelihood={likelihood!r} has no {name}_.")
        return np.mean(readout.read(name, self._fit.draws()) ** power, axis=(0, 1))

    def _moments(self, rows: NetworkRows) -> tuple[Floats, Variances]:
        targets = self._targets
        mean, *parts = self._predictor().moments(rows)
        mean = targets.in_units(mean)
        unit = mean if targets.distribution.is_logged else targets.scale
        variances = [part * unit**2 for part in parts]
        if self._means_may_be_wild:
            typical = np.exp(targets.center if rows.offset is None else rows.offset[:, None])
            if finding := wild_means(mean, variances[0], typical):
                warn(finding)
        return targets.shaped(mean), Variances(*map(targets.shaped, variances))

    def _mean(self, rows: NetworkRows) -> Floats:
        if self._means_may_be_wild:
            return self._moments(rows)[0]
        return self._targets.restore(self._predictor().mean(rows))

    @property
    def _means_may_be_wild(self) -> bool:
        return self._targets.distribution.has_log_link and self._fit.posterior is not None

    def _allowing_for_ties(
        self, targets: TargetEncoding, inputs: Floats, values: Floats, weight: Floats
    ) -> TargetEncoding:
        varies, real = targets.distribution.noise == "input", values[:, : len(targets.real_names)]
        # Particles may meet more rows, which must count as these do.
        is_free = is_auto(self.n_hidden) and self.method != "smc"
        if not real.size:
            return replace(targets, distribution=GAUSSIAN)
        if targets.distribution.is_count or not (varies or is_free):
            return targets
        if (share := distinct_share(inputs, values, weight)) < 1:
            targets = replace(targets, noise_rise=LOG_SCALE_FALL, row_share=share if is_free else 1)
        is_tied = 1 - share > MANY_COPIES or any(point_mass(each, weight).any() for each in real.T)
        if is_tied and is_auto(self.noise):
            targets = replace(targets, distribution=Distribution(self.likelihood))
        return targets

    def _conclude(self, fit: Fit[NetworkProblem]) -> Self:
        problem, draws = fit.problem, fit.draws()
        if problem.targets.distribution == Distribution("gaussian", "input") and draws.values.size:
            n_draws = _SMEARED_OUTPUTS // (len(draws.values) * len(problem.model.inputs))
            some = thinned(draws, min(max(n_draws, 1), _SMEARED_DRAWS))
            noise_mean = DrawPredictor(problem.model, some, self._threads()).noise_mean()
            problem = replace(problem, targets=replace(problem.targets, noise_mean=noise_mean))
            fit = replace(fit, problem=problem)  # type: ignore[type-var]
        return super()._conclude(fit)

    def _warn_of_misfit(self, counted: Integers) -> Self:
        fit = self._fit
        arguments = (fit.problem, self._predictor(), fit.draws(), counted)
        if finding := misfit(*arguments, is_gaussian=isinstance(fit, PointFit)):
            warn(finding)
        return self

    @property
    def _distribution(self) -> Distribution:
        if not is_auto(self.noise):
            return Distribution(self.likelihood, self.noise)
        prior = as_network_prior(self.prior)
        is_free = is_auto(self.n_hidden) and is_auto(prior.noise) and not prior.full_noise
        may_vary = any(is_word(self.likelihood, word) for word in ("gaussian", "student"))
        varies = is_free and may_vary and is_word(self.method, "mcmc")
        return Distribution(self.likelihood, "input" if varies else "constant")


@with_shared_manual
@dataclass(eq=False, repr=False, kw_only=True)
class NetworkRegressor(RegressorMixin, RealTargetEstimator):
    """A Bayesian tanh network for one or several real targets or counts.

    Parameters
    ----------
    likelihood : {"gaussian", "student", "lognormal", "poisson", "negative_binomial"}
        "student" resists outliers, and learns its degrees of freedom, which stay above 2.
        "lognormal" fits the log of a positive target: predictions and densities are in the
        target's units, and weights and ``noise_sd_`` in the log's. The last two are for counts,
        and the network gives the log of their mean.
    noise : {"auto", "constant", "input"}
        With "input" the network also gives the log of a real target's noise scale, shrunk towards
        constant, and Student's t with 20 degrees of freedom takes the Gaussian's place. It needs
        ``method="mcmc"``, ``"smc"`` or ``"variational"``. "auto" is "input" for "gaussian" and
        "student" by "mcmc" with ``n_hidden="auto"``, unless the prior describes the noise, over 20%
        of a target is one value, or over 10% of the rows are copies.
    {shared}
    noise_sd_ : float or (targets,) ndarray
        For real targets.
    df_, dispersion_ : float or (targets,) ndarray
        For "student" and for "negative_binomial".

    Notes
    -----
    These hold for the other networks too.

    **Weights.** ``posterior_`` and ``weights_`` have "input_weights" (input, unit),
    "hidden_biases", "hidden_weights_2" and so on, "output_weights" (unit, output) and
    "output_biases". Some models add "direct_weights", "noise_weights" and "noise_biases". They are
    in the user's units, and the precisions on the prior's scale. For counts and under "lognormal",
    ``n_hidden="auto"`` takes very skewed inputs to a log scale, to which their weights refer.

    **Noise that depends on the inputs.** Its scale can vary 13,000-fold, or only 20-fold if over 1%
    of the rows are copies, around which it would vanish. Student's t discounts a long tail, so
    under "gaussian" predictions are moved by a multiple of each row's scale, until the fitted means
    add up to the targets. "student" does not do that, and misses the mean of a skewed target. Under
    "lognormal", means and variances are those of a Gaussian on the log scale.

    **Point estimates.** ``weight_decay`` is ``alpha`` in scikit-learn's ``Ridge``, on standardised
    data. If ``prior`` fixes every precision and the noise, "map" finds its mode. Of any other
    prior, "map" and "ml" read only ``full_noise``. Wald intervals ignore the doubt about the noise.
    "gpe" and "fpe" need no refits, but choose far too little decay when a network can separate the
    classes. Pruning does not merge single levels of a category. Wald intervals, "obs", "gpe",
    Gauss-Newton steps and a full covariance take up to 3,000 weights.

    **Laplace.** Predictions use the network's tangent at the mode. ``log_evidence_`` is conditional
    on the precisions, and counts the mirror images of the mode. The Gaussian does not see
    confidently classified rows, so the spread of class outputs is narrowed where those rows demand
    it. ``posterior_`` keeps the whole width.

    **SMC.** Particles start from the prior, so none of it may be flat. After a small first batch,
    scale the data yourself, set ``standardize=False``, and declare levels in a categorical dtype.
    ``sampler`` may be ``HMC``, ``NUTS`` or ``RandomWalk``, and ``thin`` is the sweeps between
    particles. Under ``max_time`` the stages are made fewer, with a warning, or the call raises
    ``TimeoutError``. ``n_warmup``, ``target_ess``, ``n_jobs`` and ``checkpoint`` are not used: save
    with ``data=True`` between batches. The fit warns of under 50 particles, of under 20% of moves
    accepted, and of populations that disagree. ``log_evidence_se_`` cannot see a mode that all
    populations miss. Compare evidences only after the same first batch.

    **Offsets.** ``offset=0`` predicts the rate per unit of exposure. An offset that was
    standardised, or is plainly an exposure and not its log, is refused unless ``trust="offset"``.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Fit the network, and warn if its residuals belie the likelihood.

        Parameters
        ----------
        X : data frame or (rows, inputs) array_like
        y : series, data frame or array_like
        sample_weight : array_like or the name of a column of X, optional
            How many times each row counts. With real targets and ``n_hidden="auto"``, copies of
            a row add no certainty.
        offset : array_like, float or the name of a column of X, optional
            For counts: the log of the exposure, which is added to the log of the mean. A named
            column is no input, and predictions read it from their own X. In a pipeline it must
            reach the network unscaled. After a fit with an array, predictions need ``offset`` too.
        """
        self._solve(X, y, sample_weight, offset=offset)
        return self._warn_of_misfit(np.flatnonzero(read_weights(sample_weight, X)))

    @only_with_smc
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Update the posterior with more rows, or start it. Only ``method="smc"`` has this.

        The first call fixes the model, the encoding and the scaling. A call that fails or is
        interrupted changes nothing.

        Parameters
        ----------
        X, y, sample_weight, offset
            As for ``fit``.
        """
        self._partial_fit(X, y, sample_weight, classes=[], offset=offset)
        return self._warn_of_misfit(np.arange(len(self._fit.problem.model.inputs)))

    def predict(
        self, X: Any, return_std: bool = False, *, offset: Any = None
    ) -> Floats | tuple[Floats, Floats]:
        """Return the predictive mean and, if asked, standard deviation (noise included).

        Each has shape (rows,), or (rows, targets) if y was 2-D. ``offset`` is as for ``fit``.
        """
        if return_std:
            mean, variances = self._moments(self._rows(X, offset))
            return mean, np.sqrt(variances.model + variances.noise)
        return self._mean(self._rows(X, offset))

    def predict_draws(self, X: Any, *, offset: Any = None) -> Floats:
        """Return draws of the mean function: (chain, draw, rows), and targets if y was 2-D."""
        means = self._mean_draws(X, offset)
        return self._targets.shaped(means)

    def sample_predictive(self, X: Any, *, offset: Any = None, random_state: Any = None) -> Floats:
        """Return new targets, noise included, in the shape that ``predict_draws`` has."""
        return self._targets.shaped(self._new_targets(X, random_state, offset))

    def log_predictive(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None
    ) -> Floats:
        """Return each row's log predictive density, times its ``sample_weight`` if given.

        It is the log of the posterior mean likelihood; for "map" and "ml", the log-likelihood.
        """
        return self._log_predictive(X, y, sample_weight, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return the coefficient of determination of the predictive mean."""
        weight = read_weights(sample_weight, X)
        y = self._targets.numbers(self._new_columns(y, X, weight))
        return float(r2_score(y, self.predict(X, offset=offset), sample_weight=weight))

    @property
    def df_(self) -> Floats:
        """Student's degrees of freedom for each target."""
        return self._spread("df")

    @property
    def dispersion_(self) -> Floats:
        """The negative binomial's dispersion: the variance is mean + dispersion * mean**2."""
        return self._spread("dispersion")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
