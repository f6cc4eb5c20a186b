"""The weights and precisions by which an additive model's chains are judged."""

import math
from collections.abc import Callable

import numpy as np

from leapnet._additive.reporting.readout import AdditiveReadout
from leapnet._results.monitoring import Monitored, Predictions
from leapnet._results.posterior import Posterior

_MONITORED_ROWS = 12
# Of thousands of groups, some would fail a test of convergence by chance alone.
_MONITORED_WEIGHTS = 200


def monitored_rows(n_rows: int) -> slice:
    """Return the few training rows whose predictions are judged."""
    step = max(n_rows // _MONITORED_ROWS, 1)
    return slice(0, step * _MONITORED_ROWS, step)


def monitor_terms(
    readout: AdditiveReadout, posterior: Posterior, predictions: Callable[[], Predictions]
) -> Monitored:
    """Return every coefficient, sd and correlation, and some of each other term's weights."""
    quantities, steps = {}, {}
    blocks = {block.name for block in readout.parameters.blocks} - {"coef"}
    precisions = readout.parameters.named_precisions
    for name in readout.judged:
        if name == "coef" and readout.model.span is not None:
            quantities["coef in the span"] = readout.model_coef(posterior.draws.weights)
            continue
        size = math.prod(map(len, readout.dims(name).values()))
        if name in blocks and size > _MONITORED_WEIGHTS and not readout.model.is_linear:
            steps[name] = -(-size // _MONITORED_WEIGHTS)
            quantities[name] = readout.read_some(name, posterior.draws, slice(0, None, steps[name]))
        else:
            quantities[name] = np.log(posterior[name]) if name in precisions else posterior[name]
    if is_idle := not any(values.size for values in quantities.values()):  # Cox's null model
        quantities = {"draws": posterior.draws.weights}

    def label(name: str, index: tuple[int, ...]) -> str:
        if is_idle:
            return name
        if name in steps:
            shape = [len(labels) for labels in readout.dims(name).values()]
            index = tuple(map(int, np.unravel_index(index[0] * steps[name], shape)))
        return posterior._label(name, index)

    reported = tuple(n for n in quantities if n not in blocks and n not in precisions)
    advice = "fewer terms or a tighter prior"
    return Monitored(quantities, label, predictions, advice, reported=reported)
