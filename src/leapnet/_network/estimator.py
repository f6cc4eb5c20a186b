"""What the network estimators share: reading the data, choosing the method, and reports."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from leapnet._approx.fit import PointFit
from leapnet._contracts import Fit, require_rows
from leapnet._data.columns import named_columns
from leapnet._data.counts import check_offset, read_offset
from leapnet._data.features import Encoding
from leapnet._data.messages import listing
from leapnet._data.plausibility import check_outcomes, warn_of_wild_scales
from leapnet._data.targets import check_target, read_weights, target_columns
from leapnet._data.vectors import Vector
from leapnet._estimator.sampling import SamplingEstimator
from leapnet._network import limits, options
from leapnet._network.automatic import automatic_layers, draws_to_keep
from leapnet._network.layers import Sizes
from leapnet._network.methods import METHODS, is_budgeted
from leapnet._network.model import NetworkModel
from leapnet._network.predicting.predictor import (
    DrawPredictor,
    NetworkPredictor,
    NetworkRows,
    TangentPredictor,
)
from leapnet._network.predicting.replicates import predictive_groups
from leapnet._network.prior.hierarchy import network_parameters
from leapnet._network.prior.linear import can_be_weak, scaled_to_data, weak_prior
from leapnet._network.problem import NetworkProblem
from leapnet._network.reading.inputs import InputMap
from leapnet._network.reading.targets import GAUSSIAN, Distribution, TargetEncoding
from leapnet._network.reporting.summary import summary_notes, summary_table, wald
from leapnet._network.reporting.view import NetworkView
from leapnet._network.smc.fit import ParticleFit, open_ended, warn_of_poor_scaling
from leapnet._options import entropy_from, is_auto, is_word
from leapnet._results.draws import Draws
from leapnet._results.summary import Summary
from leapnet._runs.fit import ChainFit
from leapnet._threads import one_blas_thread
from leapnet._typing import Floats
from leapnet.priors._network import NetworkPrior, as_network_prior

_USUAL_DRAWS = 1000


def _uses_smc(estimator: "NetworkEstimator") -> bool:
    if not is_word(estimator.method, "smc"):
        raise AttributeError("partial_fit needs method='smc'.")
    return True


# scikit-learn takes any estimator with a partial_fit to be incremental.
only_with_smc = available_if(_uses_smc)


# As a dataclass it states the options once, and each subclass adds its own.
@dataclass(eq=False, repr=False)
class NetworkEstimator(SamplingEstimator[NetworkProblem]):
    """The base of the estimators for feed-forward networks."""

    _methods = METHODS
    _problem_class = NetworkProblem
    _fit_classes = (*SamplingEstimator._fit_classes, ParticleFit)
    _has_real_targets: ClassVar[bool] = True

    n_hidden: int | tuple[int, ...] | str = "auto"
    _: KW_ONLY
    prior: str | NetworkPrior = "auto"
    method: str = "mcmc"
    standardize: bool = True
    weight_decay: Any = "auto"
    selection: str | float = "auto"
    pruning: str | None = "auto"
    optimizer: str = "auto"
    n_restarts: int | str = "auto"
    max_iter: int | str = "auto"
    covariance: str = "auto"
    sampler: Any = "auto"
    n_chains: int = 4
    n_warmup: int | str = "auto"
    n_draws: int | str | None = None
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
    missing: str = "error"
    unseen: str = "error"
    trust: str | Sequence[str] | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the network.

        Parameters
        ----------
        X : data frame or (rows, inputs) array_like
        y : series, data frame or array_like
        sample_weight : array_like or the name of a column of X, optional
            How many times each row counts. With real targets and ``n_hidden="auto"``, copies of
            a row add no certainty.
        """
        return self._solve(X, y, sample_weight)

    def log_predictive(self, X: Any, y: Any, sample_weight: Any = None) -> Floats:
        """Return each row's log predictive density, times its ``sample_weight`` if given.

        It is the log of the posterior mean likelihood; for "map" and "ml", the log-likelihood.
        """
        return self._log_predictive(X, y, sample_weight)

    def summary(self, prob: float = 0.95) -> Summary:
        """Return a table of the inputs' relevance, the noise and the main precisions.

        A linear model lists its coefficients in place of relevance. ``prob`` is the probability
        of the central intervals.
        """
        fit = self._fit
        if not fit.problem.model.hidden:
            self._require_effects("A linear model's summary", ValueError)
        labels, columns = summary_table(fit, prob)
        shape = "-".join(map(str, fit.problem.model.sizes))
        shape += " with a direct path" * fit.problem.model.has_direct_path
        title = f"{type(self).__name__} {shape}, by {METHODS[fit.method].title}"
        notes = summary_notes(fit, labels, columns, prob, self._settings())
        return Summary(title, labels, columns, notes)

    @property
    def relevance_(self) -> Floats:
        """The root mean square of the weights that leave each input, per sd of the input.

        It measures weights and not importance: an input with a strong linear effect can have
        smaller weights than one with a weak, sharply curved effect. The levels of a category
        share one value.
        """
        return self._estimate("relevance")

    @property
    def coef_(self) -> Floats:
        """A linear model's (outputs, inputs) coefficients, or (inputs,) for a 1-D numeric y."""
        return self._linear_part("input_weights", "mean")

    @property
    def coef_se_(self) -> Floats:
        """The posterior standard deviations of ``coef_``, or its standard errors."""
        return self._linear_part("input_weights", "sd")

    @property
    def intercept_(self) -> Floats:
        """A linear model's (outputs,) intercepts, or one number for a 1-D numeric y."""
        return self._linear_part("output_biases", "mean")

    def extend(self, n_draws: int) -> Self:
        if self._fit.problem.noise_gains is not None:
            require_rows(self._fit.problem, "extend")
        return super().extend(n_draws)

    extend.__doc__ = SamplingEstimator.extend.__doc__

    # What a subclass provides.

    def _target_columns(self, y: Any, X: Any) -> tuple[list[Vector], tuple[str, ...], bool]:
        """Split y into columns; also return their names and whether results are to be flat."""
        return target_columns(y, X)

    def _which_are_classes(self, columns: list[Vector], names: tuple[str, ...]) -> tuple[bool, ...]:
        """Say for each column of y whether it holds classes."""
        return (not self._has_real_targets,) * len(columns)

    @property
    def _distribution(self) -> Distribution:
        return GAUSSIAN

    # Fitting.

    @property
    def _wanted_draws(self) -> int | str:
        if self.n_draws is not None:
            return self.n_draws
        return "auto" if is_auto(self.n_hidden) else _USUAL_DRAWS

    def _solve(self, *args: Any, **kwargs: Any) -> Self:
        fit, settings = super()._solve(*args, **kwargs)._fit, self._settings()
        # A checkpoint holds every draw, and later calls go on from those.
        if (
            isinstance(fit, ChainFit)
            and settings.checkpoint is None
            and is_budgeted(fit.problem, settings)
        ):
            self._adopt(fit.thinned(draws_to_keep(fit.run.width), settings))
        return self

    def _read(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        classes: Sequence[Any] | None = None,
        offset: Any = None,
    ) -> NetworkProblem:
        """Return the model for this data and these options.

        ``classes``, the labels of each class target, is given if more rows are to come.
        """
        weight = read_weights(sample_weight, X)
        self._distribution.check_offset_is_used(offset)
        encoding, inputs = Encoding.fit(
            X,
            exclude=named_columns(sample_weight, offset),
            weight=weight,
            missing=self.missing,
            unseen=self.unseen,
            trust=self._trusted,
            standardize=self.standardize,
            more_to_come=classes is not None,
            only_predicts=is_auto(self.n_hidden),
        )
        targets, values = self._read_targets(X, y, weight, classes, offset)
        targets = self._allowing_for_ties(targets, inputs, values, weight)
        outputs, prior = targets.output_layer(), as_network_prior(self.prior)
        hidden, has_direct_path = self._layers(int(np.count_nonzero(weight)), inputs.shape[1])
        layout = outputs.layout(inputs.shape[1], hidden, has_direct_path)
        pairs_targets = prior.full_noise or self.method == "smc"
        limits.check_network(layout, targets, pairs_targets)
        self._check_memory(layout.n_weights + outputs.n_real ** (2 if pairs_targets else 1))
        outcomes = dict(zip([*targets.real_names, *targets.class_names], values.T, strict=False))
        check_outcomes(encoding, inputs, outcomes, weight, self._trusted)
        if not self.standardize and isinstance(self.prior, str) and self._method.uses_prior:
            scaled = np.hstack([inputs, values[:, : outputs.n_real]])
            warn_of_wild_scales(
                [*encoding.names, *targets.real_names[: outputs.n_real]], scaled, weight
            )
        is_weak = not hidden and is_auto(prior.input_weights)
        is_weak &= classes is not None or can_be_weak(inputs.shape[1], weight)
        has_tails = has_direct_path and self.standardize and targets.distribution.has_log_link
        input_map = InputMap.fit(encoding, inputs, weight, has_tails)
        labels = (encoding.names, targets.output_names(), input_map.groups)
        prior = weak_prior(prior) if is_weak else prior
        parameters = network_parameters(prior, layout, outputs.n_real, *labels)
        inputs = input_map.inputs(inputs)
        weight = weight * targets.row_share
        model = NetworkModel(inputs, values, weight, hidden, outputs, parameters, has_direct_path)
        if not weight.all():
            model = model.select(weight > 0)
        if offset is not None and not {"offset", targets.offset} & set(self._trusted):
            logs = model.targets[:, -1] - targets.center[0]
            check_offset(logs, model.targets[:, :-1], model.inputs, model.weight)
        # To "smc", standardize=False says that the first batch is no guide to the later ones.
        if is_weak and self._method.uses_prior and (self.standardize or self.method != "smc"):
            model = scaled_to_data(model, input_map)
        if self._method.has_draws:
            options.require_proper(model, self.method)
        return NetworkProblem(model, input_map, targets, model.input_sd())

    def _read_targets(
        self, X: Any, y: Any, weight: Floats, classes: Sequence[Any] | None, offset: Any
    ) -> tuple[TargetEncoding, Floats]:
        columns, names, is_flat = self._target_columns(y, X)
        limits.check_targets(len(columns))
        for column, name in zip(columns, names, strict=True):
            check_target(column, name, weight, self._trusted)
        kinds = (names, self._which_are_classes(columns, names), is_flat)
        logs = 0.0 if offset is None else read_offset(offset, X)
        targets, values = TargetEncoding.fit(
            columns, *kinds, weight, self.standardize, classes, self._distribution, logs
        )
        source = offset if isinstance(offset, str) else offset is not None
        return replace(targets, offset=source), values

    def _allowing_for_ties(
        self, targets: TargetEncoding, inputs: Floats, values: Floats, weight: Floats
    ) -> TargetEncoding:
        """Keep the noise of real targets from vanishing on rows that are copies, or are tied."""
        return targets

    def _layers(self, n_rows: int, n_inputs: int) -> tuple[Sizes, bool]:
        """Return the hidden layers, and whether there is a direct path."""
        if not is_auto(self.n_hidden):
            return options.hidden_sizes(self.n_hidden), False
        if self.warm_start and self.method == "mcmc" and self._last_fit is not None:
            last = self._last_fit.problem.model
            if last.has_direct_path and len(last.inputs) <= n_rows <= 2 * len(last.inputs):
                return last.hidden, True
        # The other methods take a prior of the user's own to describe the whole network.
        is_usual = is_auto(as_network_prior(self.prior).input_weights)
        return automatic_layers(n_rows, n_inputs, self.method), is_usual or self.method == "mcmc"

    def _partial_fit(
        self, X: Any, y: Any, sample_weight: Any, classes: Sequence[Any] | None, offset: Any = None
    ) -> Self:
        """``classes`` holds the labels of each class target, or is None if they were not given."""
        self._check_options()
        if isinstance(fit := self._last_fit, ParticleFit):
            require_rows(fit.problem, "partial_fit")
            if classes is not None:
                self._targets.require_classes(classes)
            problem, weight = open_ended(fit.problem), read_weights(sample_weight, X)
            encoding, encoded = problem.encoding.extended(X, weight > 0)
            known, input_map = problem.targets, replace(problem.input_map, encoding=encoding)
            targets = known.transform(self._new_columns(y, X, weight), known.offsets(X, offset))
            known = replace(known, offset=known.offset or offset is not None)
            fit = replace(fit, problem=replace(problem, input_map=input_map, targets=known))
            inputs = input_map.inputs(encoded)
            return self._conclude(fit.with_rows(inputs, targets, weight, self._settings()))
        if fit is not None:
            raise ValueError(
                "This estimator was fitted by another method, so it has no particles to "
                "update. Call fit with method='smc', or start from sklearn.base.clone of it."
            )
        if classes is None:
            raise ValueError(
                "classes must be passed on the first call to partial_fit: every label that "
                "any batch will hold."
            )
        with one_blas_thread():
            problem = self._read(X, y, sample_weight, classes, offset)
        warn_of_poor_scaling(problem)
        return self._conclude(ParticleFit.of(open_ended(problem), self._settings()))

    def _check_options(self) -> None:
        options.check_network_options(self.get_params(deep=False))
        super()._check_options()
        options.check_distribution(self._distribution, self.method, self.prior)

    def _prior_object(self, prior: Any) -> Any:
        # To method="map" this word means the toolbox's own form, which no object has.
        return None if is_word(prior, "lyngby") else as_network_prior(prior)

    def _ignored_options(self) -> set[str]:
        ignores_prior = not self._method.has_draws and options.point_estimate_ignores_prior(
            self.get_params(deep=False), self._has_real_targets
        )
        return super()._ignored_options() | ({"prior"} if ignores_prior else set())

    # Predicting.

    @property
    def _targets(self) -> TargetEncoding:
        return self._fit.problem.targets

    def _rows(self, X: Any, offset: Any = None) -> NetworkRows:
        return self._fit.problem.rows(X, offset)

    def _new_columns(self, y: Any, X: Any, weight: Floats) -> Sequence[Vector]:
        """Return the targets of new rows in the order of the fit, checked as they were then."""
        columns = self._targets.match(*self._target_columns(y, X)[:2])
        for column, name in zip(columns, self._targets.names, strict=True):
            check_target(column, name, weight, self._trusted)
        return columns

    def _log_predictive(self, X: Any, y: Any, sample_weight: Any, offset: Any = None) -> Floats:
        rows, weight = self._rows(X, offset), read_weights(sample_weight, X)
        targets = self._targets.transform(self._new_columns(y, X, weight), rows.offset)
        values = self._predictor().log_predictive(rows.inputs, targets)
        return (values - self._targets.log_scales(targets)) * weight

    def _predictor(self) -> NetworkPredictor:
        fit, model, targets = self._fit, self._fit.problem.model, self._targets
        log_unit = targets.scale if targets.distribution.is_logged else None
        if isinstance(fit, PointFit) and (gaussian := fit.estimate.gaussian).linearised:
            is_point = fit.posterior is None
            return TangentPredictor(model, gaussian, is_point, self._threads(), log_unit)
        return DrawPredictor(model, fit.draws(), self._threads(), log_unit, targets.noise_mean)

    def _draws(self) -> Draws:
        """Return the posterior's draws, or make some from a point estimate's Wald Gaussian."""
        fit = self._fit
        if isinstance(fit, PointFit) and fit.posterior is None:
            return fit.gaussian_draws(self.n_chains, self._n_draws())
        return fit.draws()

    def _mean_draws(self, X: Any, offset: Any = None) -> Floats:
        """Return (chain, draw, rows, ...) means in the user's units, then probabilities."""
        rows = self._rows(X, offset)
        return self._targets.in_units(self._predictor().mean_draws(rows, self._draws()))

    def _new_targets(self, X: Any, random_state: Any, offset: Any = None) -> Floats:
        """Return (chain, draw, rows, ...) new numeric targets, then the numbers of new classes."""
        rows, rng = self._rows(X, offset), np.random.default_rng(entropy_from(random_state))
        return self._targets.in_units(self._predictor().sample(rows, self._draws(), rng))

    def _view(self) -> NetworkView:
        fit = self._fit
        return NetworkView(fit.problem, self._predictor(), self._draws, fit.posterior is not None)

    def _groups(self, log_likelihood: bool, needs: str) -> dict[str, Any]:
        groups = super()._groups(log_likelihood, needs)
        if not log_likelihood:
            return groups
        return groups | predictive_groups(self._fit.problem, self._predictor(), self._draws())

    def _pointwise_log_likelihood(self) -> Floats:
        """Return the (chain, draw, row) log-likelihood of each training row, counted once."""
        values = self._predictor().pointwise_log_likelihood(self._draws())
        values -= self._targets.log_scales(self._fit.problem.model.targets)
        return values

    def _observations(self) -> tuple[str, Floats]:
        return "row", self._fit.problem.model.weight

    def _estimate(self, name: str) -> Floats:
        """Return a quantity's posterior mean, or its value at a point estimate."""
        return self._fit.problem.readout.read(name, self._fit.draws()).mean(axis=(0, 1))

    def _linear_part(self, name: str, figure: str) -> Floats:
        """Return the "mean" or "sd" of a block of weights, in scikit-learn's shape."""
        fit, readout = self._fit, self._fit.problem.readout
        if fit.problem.model.hidden:
            raise AttributeError("Only a linear model, with n_hidden=0, has coefficients.")
        self._require_effects("The coefficients", AttributeError)
        if isinstance(fit, PointFit) and (gaussian := fit.estimate.gaussian).linearised:
            values = readout.read(name, gaussian.centre())[0, 0]
            if figure == "sd":
                if gaussian.root is None:
                    raise AttributeError("This fit has too many weights for standard errors.")
                values = wald(readout, gaussian, name, 0.95)["sd"].reshape(values.shape)
        else:
            values = (np.std if figure == "sd" else np.mean)(
                readout.read(name, fit.draws()), (0, 1)
            )
        return values.T[0] if self._targets.is_flat and self._targets.real_names else values.T

    def _require_effects(self, what: str, error: type[Exception]) -> None:
        if imputed := self._fit.problem.encoding.imputed:
            raise error(
                f"{what} would give biased effects, because missing='impute' filled the gaps in "
                f"{listing(imputed)} with one typical value. This fit only predicts. For effects, "
                "use Regression(missing='impute'), which averages over the gaps."
            )

    def _without_rows(self, fit: Fit[NetworkProblem]) -> Fit[NetworkProblem]:
        # Noise that varies is summarised over the rows, so that is done before they are dropped.
        problem = replace(fit.problem, noise_gains=fit.problem.readout.gains_of(fit.draws()))
        return super()._without_rows(replace(fit, problem=problem))  # type: ignore[type-var]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = is_word(self.missing, "impute")
        return tags
