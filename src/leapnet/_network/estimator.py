"""What the network estimators share: reading the data, choosing the method, and reports."""

import os
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from leapnet._approx.fit import PointFit
from leapnet._data.columns import named_columns
from leapnet._data.features import Encoding
from leapnet._data.moments import center_and_scale
from leapnet._data.plausibility import warn_of_leaks, warn_of_wild_scales
from leapnet._data.targets import read_weights, target_columns
from leapnet._data.vectors import Vector
from leapnet._estimator.sampling import SamplingEstimator
from leapnet._network import limits, options
from leapnet._network.hierarchy import network_parameters
from leapnet._network.layers import count_weights
from leapnet._network.methods import METHODS
from leapnet._network.model import NetworkModel
from leapnet._network.monitor import monitored_row_names
from leapnet._network.predict import DrawPredictor, Predictor, TangentPredictor
from leapnet._network.problem import NetworkProblem
from leapnet._network.smc.fit import ParticleFit, open_ended, warn_of_poor_scaling
from leapnet._network.summary import summary_notes, summary_table
from leapnet._network.targets import TargetEncoding
from leapnet._options import is_word
from leapnet._results.draws import Draws
from leapnet._results.summary import Summary
from leapnet._typing import Floats
from leapnet.priors._network import NetworkPrior, as_network_prior

DEFAULT_HIDDEN = 16


def _uses_smc(estimator: "NetworkEstimator") -> bool:
    if not is_word(estimator.method, "smc"):
        raise AttributeError("partial_fit needs method='smc'.")
    return True


# scikit-learn takes any estimator with a partial_fit to be incremental.
only_with_smc = available_if(_uses_smc)


class NetworkEstimator(SamplingEstimator[NetworkProblem]):
    """The base of the estimators for feed-forward networks."""

    _methods = METHODS
    _problem_class = NetworkProblem
    _fit_classes = (*SamplingEstimator._fit_classes, ParticleFit)
    _has_real_targets: ClassVar[bool] = True

    def __init__(
        self,
        n_hidden: int | tuple[int, ...] = DEFAULT_HIDDEN,
        *,
        prior: str | NetworkPrior = "auto",
        method: str = "mcmc",
        standardize: bool = True,
        weight_decay: Any = "auto",
        selection: str | float = "auto",
        pruning: str | None = "auto",
        optimizer: str = "auto",
        n_restarts: int | str = "auto",
        max_iter: int | str = "auto",
        covariance: str = "auto",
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
        missing: str = "error",
        unseen: str = "error",
    ) -> None:
        self.n_hidden = n_hidden
        self.prior = prior
        self.method = method
        self.standardize = standardize
        self.weight_decay = weight_decay
        self.selection = selection
        self.pruning = pruning
        self.optimizer = optimizer
        self.n_restarts = n_restarts
        self.max_iter = max_iter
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
        self.missing = missing
        self.unseen = unseen

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the network.

        Parameters
        ----------
        X : data frame or (rows, inputs) array_like
        y : series, data frame or array_like
        sample_weight : array_like or the name of a column of X, optional
            How many times each row counts.
        """
        return self._solve(X, y, sample_weight)

    def log_predictive(self, X: Any, y: Any, sample_weight: Any = None) -> Floats:
        """Return each row's log predictive density, times its ``sample_weight`` if given.

        It is the log of the posterior mean likelihood; for "map" and "ml", the log-likelihood.
        """
        values = self._predictor().log_predictive(self._inputs(X), self._encoded_targets(y, X))
        return (values - self._targets.log_scale) * read_weights(sample_weight, X)

    def summary(self, prob: float = 0.95) -> Summary:
        """Return a table of the inputs' relevance, the noise and the main precisions.

        A linear model lists its coefficients in place of relevance. ``prob`` is the probability
        of the central intervals.
        """
        fit = self._fit
        labels, columns = summary_table(fit, prob)
        shape = "-".join(map(str, fit.problem.model.sizes))
        title = f"{type(self).__name__} {shape}, by {METHODS[fit.method].title}"
        notes = summary_notes(fit, labels, columns, prob, self._settings())
        return Summary(title, labels, columns, notes)

    @property
    def relevance_(self) -> Floats:
        """The root mean square of the weights that leave each input, per sd of the input."""
        return self._estimate("relevance")

    # What a subclass provides.

    def _target_columns(self, y: Any, X: Any) -> tuple[list[Vector], tuple[str, ...], bool]:
        """Split y into columns; also return their names and whether results are to be flat."""
        return target_columns(y, X)

    def _which_are_classes(self, columns: list[Vector], names: tuple[str, ...]) -> tuple[bool, ...]:
        """Say for each column of y whether it holds classes."""
        return (not self._has_real_targets,) * len(columns)

    # Fitting.

    def _read(
        self, X: Any, y: Any, sample_weight: Any = None, classes: Sequence[Any] | None = None
    ) -> NetworkProblem:
        """Return the model for this data and these options.

        ``classes``, the labels of each class target, is given if more rows are to come.
        """
        weight = read_weights(sample_weight, X)
        encoding, inputs = Encoding.fit(
            X,
            exclude=named_columns(sample_weight),
            weight=weight,
            missing=self.missing,
            unseen=self.unseen,
            standardize=self.standardize,
            more_to_come=classes is not None,
        )
        columns, names, is_flat = self._target_columns(y, X)
        limits.check_targets(len(columns))
        is_class = self._which_are_classes(columns, names)
        targets, values = TargetEncoding.fit(
            columns, names, is_class, is_flat, weight, self.standardize, classes
        )
        outputs, hidden = targets.output_layer(), options.hidden_sizes(self.n_hidden)
        sizes, prior = (inputs.shape[1], *hidden, outputs.n_outputs), as_network_prior(self.prior)
        pairs_targets = prior.full_noise or self.method == "smc"
        limits.check_network(sizes, targets, pairs_targets)
        self._check_memory(count_weights(sizes) + outputs.n_real ** (2 if pairs_targets else 1))
        warn_of_leaks(encoding, inputs, list(values.T), weight)
        if not self.standardize and isinstance(self.prior, str) and self._method.uses_prior:
            scaled = np.hstack([inputs, values[:, : outputs.n_real]])
            warn_of_wild_scales([*encoding.names, *targets.real_names], scaled, weight)
        labels = (encoding.names, targets.output_names())
        parameters = network_parameters(prior, sizes, outputs.n_real, *labels)
        model = NetworkModel(inputs, values, weight, hidden, outputs, parameters)
        if not weight.all():
            model = model.select(weight > 0)
        if self._method.has_draws:
            options.require_proper(model, self.method)
        spread = 1.0 if self.standardize else center_and_scale(inputs, weight)[1]
        input_sd = np.where(encoding.constant, 0.0, spread)
        row_names = monitored_row_names(model, X, weight)
        return NetworkProblem(model, encoding, targets, input_sd, row_names)

    def _partial_fit(
        self, X: Any, y: Any, sample_weight: Any, classes: Sequence[Any] | None
    ) -> Self:
        """``classes`` holds the labels of each class target, or is None if they were not given."""
        self._check_options()
        if isinstance(fit := self._last_fit, ParticleFit):
            if classes is not None:
                self._targets.require_classes(classes)
            inputs, weight = (
                open_ended(fit.problem).encoding.transform(X),
                read_weights(sample_weight, X),
            )
            targets = self._encoded_targets(y, X)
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
        problem = self._read(X, y, sample_weight, classes)
        warn_of_poor_scaling(problem)
        return self._conclude(ParticleFit.of(open_ended(problem), self._settings()))

    def _check_options(self) -> None:
        options.check_network_options(self.get_params(deep=False))
        super()._check_options()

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

    def _inputs(self, X: Any) -> Floats:
        return self._fit.problem.encoding.transform(X)

    def _encoded_targets(self, y: Any, X: Any) -> Floats:
        return self._targets.transform(*self._target_columns(y, X)[:2])

    def _predictor(self) -> Predictor:
        fit = self._fit
        if isinstance(fit, PointFit) and (gaussian := fit.estimate.gaussian).linearised:
            return TangentPredictor(
                fit.problem.model, gaussian, fit.posterior is None, self._threads()
            )
        return DrawPredictor(fit.problem.model, fit.draws(), self._threads())

    def _draws(self) -> Draws:
        """Return the posterior's draws, or make some from a point estimate's Wald Gaussian."""
        fit = self._fit
        if isinstance(fit, PointFit) and fit.posterior is None:
            return fit.gaussian_draws(self.n_chains, self._n_draws())
        return fit.draws()

    def _mean_draws(self, X: Any) -> Floats:
        """Return (chain, draw, rows, ...) real means in the user's units, then probabilities."""
        means, targets = self._predictor().mean_draws(self._inputs(X), self._draws()), self._targets
        real = means[..., : len(targets.scale)]
        real *= targets.scale
        real += targets.center
        return means

    def _pointwise_log_likelihood(self) -> Floats:
        """Return the (chain, draw, row) log-likelihood of each training row, counted once."""
        values = self._predictor().pointwise_log_likelihood(self._draws())
        values -= self._targets.log_scale
        return values

    def _observations(self) -> tuple[str, Floats]:
        return "row", self._fit.problem.model.weight

    def _estimate(self, name: str) -> Floats:
        """Return a quantity's posterior mean, or its value at a point estimate."""
        return self._fit.problem.readout.read(name, self._fit.draws()).mean(axis=(0, 1))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = is_word(self.missing, "impute")
        return tags
