"""What a network's chains are judged by: the function that they compute at some training rows."""

import numpy as np

from leapnet._network.model import NetworkModel
from leapnet._network.predicting.predictor import DrawPredictor, NetworkRows, training_rows
from leapnet._network.reading.targets import TargetEncoding
from leapnet._results.draws import Draws
from leapnet._results.monitoring import PREDICTED_DRAWS, Monitored, Predictions
from leapnet._results.paging import thinned
from leapnet._typing import Floats, Integers

# R-hat and ESS look at a few rows. The error of predictions is an average, so it takes more.
_DIAGNOSED_ROWS, _PREDICTED_ROWS = 20, 100
# Fewer rows are taken if they would have more outputs than this in all.
_MOST_OUTPUTS = 1000


def monitor(
    model: NetworkModel,
    targets: TargetEncoding,
    draws: Draws,
    n_threads: int,
) -> Monitored:
    """Return what the draws are judged by: not weights, in which mirror modes differ."""
    diagnosed, predicted = _rows(model, _DIAGNOSED_ROWS), _rows(model, _PREDICTED_ROWS)

    def at(rows: Integers, index: tuple[int, ...]) -> str:
        return f"{_mean_names(targets)[index[1]]} in fitted row {rows[index[0]]}"

    def predictions() -> Predictions:
        some, inputs = thinned(draws, PREDICTED_DRAWS), training_rows(model)[predicted]
        predictor = DrawPredictor(model, some, n_threads)
        means = predictor.mean_draws(inputs, some)
        sd = _predictive_sd(predictor, inputs, means)
        return Predictions(means, sd, lambda index: at(predicted, index))

    means = DrawPredictor(model, draws, n_threads).mean_draws(
        training_rows(model)[diagnosed], draws
    )
    simplification = "a smaller n_hidden or " * bool(model.hidden) + "a tighter prior"
    if not (model.hidden or model.parameters.hyperprior.is_learnt.any()):
        simplification = "method='laplace'"  # a tighter prior would bias the coefficients
    return Monitored(
        {"log_likelihood": draws.statistics["log_likelihood"], "prediction": means},
        lambda name, index: at(diagnosed, index) if index else "the log-likelihood",
        predictions,
        simplification,
        is_for_prediction=bool(model.hidden),
    )


def _predictive_sd(predictor: DrawPredictor, inputs: NetworkRows, means: Floats) -> Floats:
    """Return the sd of a new target, and of the indicator of each class."""
    real = predictor.typical_variance(inputs)
    shares = means[..., real.shape[1] :].mean(axis=(0, 1))
    return np.sqrt(np.hstack([real, np.maximum(shares * (1 - shares), 0)]))


def _rows(model: NetworkModel, most: int) -> Integers:
    n_rows = min(most, len(model.inputs), -(-_MOST_OUTPUTS // model.sizes[-1]))
    return np.linspace(0, len(model.inputs) - 1, n_rows).astype(int)


def _mean_names(targets: TargetEncoding) -> list[str]:
    return [f"the mean of {name}" for name in targets.real_names] + [
        f"the probability of {name}={label}"
        for name, classes in zip(targets.class_names, targets.classes, strict=True)
        for label in classes
    ]
