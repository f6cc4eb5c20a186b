"""What the network estimators share: reading the data, choosing the method, and reports."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from leapnet._approx.gaussian import Approximation
from leapnet._approx.independent import independent_draws
from leapnet._data.columns import named_columns
from leapnet._data.features import Encoding
from leapnet._data.messages import listing, warn
from leapnet._data.moments import center_and_scale
from leapnet._data.plausibility import warn_of_leaks, warn_of_wild_scales
from leapnet._data.targets import read_weights, target_columns
from leapnet._data.vectors import Vector
from leapnet._network import options
from leapnet._network.hierarchy import compile_noise, compile_prior
from leapnet._network.layout import count_weights
from leapnet._network.model import NetworkModel, layer_sizes
from leapnet._network.optimising.evidence import fit_evidence
from leapnet._network.optimising.point import fit_point, separating_inputs
from leapnet._network.optimising.training import NetworkFit, Trainer
from leapnet._network.optimising.variational import fit_variational
from leapnet._network.plan import plan_network
from leapnet._network.predict import DrawPredictor, Predictor, TangentPredictor
from leapnet._network.readout import NetworkReadout
from leapnet._network.sequential import SequentialEstimator
from leapnet._network.summary import summary_table
from leapnet._network.targets import Targets
from leapnet._options import entropy_from, is_word
from leapnet._results.draws import Draws
from leapnet._results.posterior import Posterior
from leapnet._results.summary import Summary
from leapnet._threads import one_blas_thread
from leapnet._typing import Floats
from leapnet.exceptions import ConvergenceWarning
from leapnet.priors._network import NetworkPrior, as_network_prior

DEFAULT_HIDDEN = 16
_N_MONITORED_ROWS = 20


class Method(NamedTuple):
    """A way to fit: its name in summaries, its function, and the options that it alone reads."""

    title: str
    fit: Callable[["NetworkEstimator"], None]
    options: tuple[str, ...]


class NetworkEstimator(SequentialEstimator):
    """The base of the estimators for feed-forward networks."""

    _has_real_targets: ClassVar[bool] = True

    _approximation: Approximation | None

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
        with self._fitting():
            self._start_fit(X, y, sample_weight)
            METHODS[self.method].fit(self)
        return self

    def log_predictive(self, X: Any, y: Any, sample_weight: Any = None) -> Floats:
        """Return each row's log predictive density, times its ``sample_weight`` if given.

        It is the log of the posterior mean likelihood; for "map" and "ml", the log-likelihood.
        """
        inputs, targets = self._inputs(X), self._readout.targets
        columns, names, _ = self._target_columns(y, X)
        values = self._predictor().log_predictive(inputs, *targets.transform(columns, names))
        return (values - targets.log_scale) * read_weights(sample_weight, X)

    def summary(self, prob: float = 0.95) -> Summary:
        """Return a table of the inputs' relevance, the noise and the main precisions.

        A linear model lists its coefficients in place of relevance. ``prob`` is the probability
        of the central intervals.
        """
        check_is_fitted(self)
        model, fit = self._model, self._approximation
        point = fit if fit and fit.point_estimate else None
        source = point or self.posterior_
        labels, columns = summary_table(self._readout, source, prob, self._fitted_method == "mcmc")
        shape = "-".join(map(str, model.sizes))
        title = f"{type(self).__name__} {shape}, by {METHODS[self._fitted_method].title}"
        notes = [f"{len(model.inputs):,} rows, {model.n_weights:,} weights. {prob:.0%} intervals."]
        for name in (
            "weight_decay",
            "effective_parameters",
            "log_evidence",
            "log_evidence_se",
            "elbo",
        ):
            if hasattr(self, f"{name}_"):
                notes.append(f"{name}_ = {getattr(self, f'{name}_'):.6g}")
        if path := getattr(self, "pruning_path_", None):
            notes.append(f"Pruned to {path['n_weights'][path['chosen']]:,} weights.")
        return Summary(title, labels, columns, notes + ([] if point else self._run_notes()))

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

    def _start_fit(
        self, X: Any, y: Any, sample_weight: Any, classes: Sequence[Any] | None = None
    ) -> None:
        """Read the data, and set all that is common to every method."""
        self._model, self._readout = self._build_model(X, y, sample_weight, classes)
        self._approximation, self._fitted_method = None, self.method
        encoding = self._readout.encoding
        self.input_names_ = np.array(encoding.names, dtype=object)
        self.n_features_in_ = encoding.n_features_in
        if encoding.feature_names_in is not None:
            self.feature_names_in_ = encoding.feature_names_in

    def _build_model(
        self, X: Any, y: Any, sample_weight: Any = None, classes: Sequence[Any] | None = None
    ) -> tuple[NetworkModel, NetworkReadout]:
        """Return the model for this data and these options, without changing the estimator.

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
        is_class = self._which_are_classes(columns, names)
        targets, real, labels = Targets.fit(
            columns, names, is_class, is_flat, weight, self.standardize, classes
        )
        warn_of_leaks(encoding, inputs, [*real.T, *labels.T], weight)
        if not self.standardize and isinstance(self.prior, str) and self.method != "ml":
            real_names = [name for name, flag in zip(names, is_class, strict=True) if not flag]
            warn_of_wild_scales([*encoding.names, *real_names], np.hstack([inputs, real]), weight)
        hidden, prior = options.hidden_sizes(self.n_hidden), as_network_prior(self.prior)
        sizes = layer_sizes(inputs.shape[1], hidden, real.shape[1], targets.n_classes)
        is_point = self.method in ("map", "ml")
        if not is_point:
            self._check_memory(count_weights(sizes))
        grouped, precisions = compile_prior(prior, sizes)
        noise = compile_noise(prior, real.shape[1])
        model = NetworkModel(
            inputs, real, labels, targets.n_classes, hidden, weight, grouped, noise
        )
        if not weight.all():
            model = model.select(weight > 0)
        if not is_point:
            options.require_proper(model, self.method)
        spread = 1.0 if self.standardize else center_and_scale(inputs, weight)[1]
        input_sd = np.where(encoding.constant, 0.0, spread)
        shown = {} if is_point else precisions
        return model, NetworkReadout(sizes, encoding, targets, input_sd, shown, noise.full)

    def _fit_by_mcmc(self) -> None:
        self._sample(self._model, plan_network, self._readout)

    def _fit_by_laplace(self) -> None:
        self._approximate(fit_evidence)

    def _fit_by_variational(self) -> None:
        self._approximate(lambda trainer, rng: fit_variational(trainer, self.covariance, rng))

    def _fit_by_point(self) -> None:
        search = options.point_search(self)
        if search.decays == (0.0,) and (separating := separating_inputs(self._model)).any():
            warn(
                f"The classes are separated by {listing(self.input_names_[separating], 12)}, so "
                "maximum likelihood has no finite optimum. Use method='map' or a Bayesian method.",
                ConvergenceWarning,
            )
        self._approximate(lambda trainer, rng: fit_point(trainer, search, rng))

    def _approximate(self, fit: Callable[[Trainer, np.random.Generator], NetworkFit]) -> None:
        model, readout = self._model, self._readout
        trainer = Trainer(model, self.optimizer, self.max_iter, self.n_restarts, self._threads())
        with one_blas_thread():
            result = fit(trainer, np.random.default_rng(self._seed()))
        self._approximation = result.approximation
        for name, value in result.figures.items():
            if name in ("log_evidence_", "elbo_"):
                value -= trainer.n_rows * readout.targets.log_scale
            setattr(self, name, value)
        centre = result.approximation.centre()
        self.weights_ = {name: readout.read(name, centre)[0, 0] for name in readout.weight_names}
        if result.approximation.point_estimate:
            self._wald_entropy = entropy_from(self.random_state)
        else:
            self._draw_independently(readout, trainer.n_gradients)
        for problem in result.problems:
            warn(problem, ConvergenceWarning)

    def _check_options(self) -> None:
        options.check_network_options(self)
        super()._check_options()

    def _prior_object(self, prior: Any) -> Any:
        # To method="map" this word means the toolbox's own form, which no object has.
        return None if is_word(prior, "lyngby") else as_network_prior(prior)

    def _ignored_options(self) -> list[str]:
        every = dict.fromkeys(name for method in METHODS.values() for name in method.options)
        ignored = [name for name in every if name not in METHODS[self.method].options]
        if self.method in ("map", "ml") and options.point_estimate_ignores_prior(self):
            ignored.append("prior")
        return ignored

    def _independent_draws(self, rng: np.random.Generator, n: int) -> tuple[Floats, ...]:
        assert self._approximation is not None
        return self._approximation.draw(rng, n)

    def _monitored(self, posterior: Posterior) -> Mapping[str, Floats]:
        # Weights differ between mirror modes, so only the function they compute is judged.
        inputs, draws = self._model.inputs, posterior.draws
        rows = np.linspace(0, len(inputs) - 1, min(_N_MONITORED_ROWS, len(inputs))).astype(int)
        means = DrawPredictor(self._model, draws, self._threads()).mean_draws(inputs[rows], draws)
        return {
            "log_likelihood": draws.statistics["log_likelihood"],
            "prediction": means.reshape(*means.shape[:2], -1),
        }

    def _posterior_changed(self) -> None:
        if self._approximation is None:
            self.n_iter_ = self.posterior_.n_draws * self.thin

    # Predicting.

    def _inputs(self, X: Any) -> Floats:
        check_is_fitted(self)
        return self._readout.encoding.transform(X)

    def _predictor(self) -> Predictor:
        fit = self._approximation
        if fit is not None and fit.linearised:
            return TangentPredictor(self._model, fit, self._threads())
        return DrawPredictor(self._model, self.posterior_.draws, self._threads())

    def _draws(self) -> Draws:
        """Return the posterior's draws, or make some from a point estimate's Wald Gaussian."""
        fit = self._approximation
        if fit is None or not fit.point_estimate:
            return self.posterior_.draws
        return independent_draws(fit.draw, self._wald_entropy, self.n_chains, self.n_draws)

    def _mean_draws(self, X: Any) -> Floats:
        """Return (chain, draw, rows, ...) real means in the user's units, then probabilities."""
        inputs, targets = self._inputs(X), self._readout.targets
        means = self._predictor().mean_draws(inputs, self._draws())
        real = means[..., : self._model.n_real]
        real *= targets.scale
        real += targets.center
        return means

    def _pointwise_log_likelihood(self) -> Floats:
        """Return the (chain, draw, row) log-likelihood of the training rows of non-zero weight.

        Each row counts once, in the user's units.
        """
        check_is_fitted(self)
        values = self._predictor().pointwise_log_likelihood(self._draws())
        values -= self._readout.targets.log_scale
        return values

    def _observations(self) -> tuple[str, Floats]:
        """Name the last axis of the pointwise log-likelihood, and give each element's weight."""
        return "row", self._model.weight

    def _estimate(self, name: str) -> Floats:
        """Return a quantity's posterior mean, or its value at a point estimate."""
        check_is_fitted(self)
        fit = self._approximation
        draws = fit.centre() if fit and fit.point_estimate else self.posterior_.draws
        return self._readout.read(name, draws).mean(axis=(0, 1))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = is_word(self.missing, "impute")
        return tags


_OPTIMISING = ("optimizer", "n_restarts", "max_iter")
_PRUNING = (*_OPTIMISING, "selection", "pruning")

METHODS = {
    "mcmc": Method("MCMC", NetworkEstimator._fit_by_mcmc, ("sampler", "checkpoint")),
    "smc": Method("sequential Monte Carlo", NetworkEstimator._fit_by_smc, ("sampler",)),
    "laplace": Method("the evidence framework", NetworkEstimator._fit_by_laplace, _OPTIMISING),
    "variational": Method(
        "variational inference", NetworkEstimator._fit_by_variational, (*_OPTIMISING, "covariance")
    ),
    "map": Method("posterior mode", NetworkEstimator._fit_by_point, (*_PRUNING, "weight_decay")),
    "ml": Method("maximum likelihood", NetworkEstimator._fit_by_point, _PRUNING),
}
NetworkEstimator._methods = tuple(METHODS)
