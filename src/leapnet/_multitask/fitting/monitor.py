"""What the multitask model's chains are judged by: the population's line and its variances."""

import numpy as np

from leapnet._multitask.reader import Reader
from leapnet._results.monitoring import Monitored, Predictions
from leapnet._results.posterior import Posterior

_MOST_INPUTS_FOR_COVARIANCES = 20


def monitor(reader: Reader, posterior: Posterior) -> Monitored:
    """Return what the draws are judged by."""
    inputs, scales = reader.encoding.names, reader.scales

    def label(index: tuple[int, ...]) -> str:
        where = f"{inputs[index[0] - 1]} one sd above its mean" if index[0] else "the mean inputs"
        return f"a new task with {where}"

    def predictions() -> Predictions:
        coef = posterior["coef"]
        middle = (posterior["intercept"] + coef @ scales.input_center)[..., None]
        means = np.concatenate([middle, middle + coef * scales.input_scale], axis=2)
        # The differences between tasks are left out of the sd, which overstates the error's share.
        variance = means.var(axis=(0, 1)) + np.mean(posterior["noise_sd"] ** 2)
        return Predictions(means, np.sqrt(variance), label)

    # Turning the units changes the triangle in a draw, but none of these.
    spread = "task_cov" if len(inputs) <= _MOST_INPUTS_FOR_COVARIANCES else "task_sd"
    quantities = {name: posterior[name] for name in ("intercept", "coef", "noise_sd", spread)}
    quantities["log_likelihood"] = posterior.statistics["log_likelihood"]
    simplification = "a smaller n_hidden or fewer inputs in random"
    return Monitored(quantities, posterior._label, predictions, simplification)
