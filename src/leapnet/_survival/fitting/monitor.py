"""What a survival model's chains are judged by: its weights, or with several units its curves."""

import numpy as np

from leapnet._results.draws import Draws
from leapnet._results.monitoring import PREDICTED_DRAWS, Monitored, Predictions
from leapnet._results.paging import thinned
from leapnet._results.posterior import Posterior
from leapnet._survival.model import SurvivalModel
from leapnet._survival.predicting.predictor import Predictor, all_draws
from leapnet._survival.reporting.readout import SurvivalReadout
from leapnet._typing import Floats

_MONITORED_ROWS = 12
_EVENT_QUANTILES = [0.15, 0.5, 0.85]
# Of thousands of groups, some would fail a test of convergence by chance alone.
_MONITORED_WEIGHTS = 200


def monitor(readout: SurvivalReadout, posterior: Posterior) -> Monitored:
    """Return what the draws are judged by."""
    model, parameters = readout.model, readout.parameters

    def at(index: tuple[int, ...]) -> str:
        row = index[0] * _rows(model).step
        time = model.follow_up.event_quantiles(_EVENT_QUANTILES)[index[1]]
        return f"the survival of fitted row {row} at time {time:.4g}"

    def label(name: str, index: tuple[int, ...]) -> str:
        if name == "survival":
            return at(index)
        if name in posterior and index and quantities[name].shape != posterior[name].shape:
            shape = posterior[name].shape[2:]
            index = tuple(map(int, np.unravel_index(index[0] * _stride(posterior[name]), shape)))
        return posterior._label(name, index)

    def predictions() -> Predictions:
        survival = _survival(model, thinned(posterior.draws, PREDICTED_DRAWS))
        share = survival.mean(axis=(0, 1))
        return Predictions(survival, np.sqrt(np.maximum(share * (1 - share), 0)), at)

    if model.n_hidden > 1:
        # Several units can swap labels, so they are never judged by their weights.
        quantities = {
            "survival": _survival(model, posterior.draws),
            "log_likelihood": posterior.statistics["log_likelihood"],
        }
        return Monitored(quantities, label, predictions, "a smaller n_hidden or a tighter prior")
    blocks = [block.name for block in parameters.blocks]
    if not model.is_sum_over_rows:  # Given the other weights, a free baseline is drawn exactly.
        blocks.remove(model.baseline.name)
    quantities = {name: posterior[name] for name in blocks if name != "coef" or not model.span}
    if model.span is not None:
        quantities["coef in the span"] = readout.model_coef(posterior.draws.weights)
    if not model.is_linear:
        quantities = {name: v if name == "coef" else _some(v) for name, v in quantities.items()}
    quantities |= {name: np.log(posterior[name]) for name in parameters.named_precisions}
    return Monitored(quantities, label, predictions, "fewer terms or a tighter prior")


def _rows(model: SurvivalModel) -> slice:
    step = max(len(model.rows) // _MONITORED_ROWS, 1)
    return slice(0, step * _MONITORED_ROWS, step)


def _survival(model: SurvivalModel, draws: Draws) -> Floats:
    """Return the (chain, draw, row, time) survival of the monitored rows."""
    rows, times = model.rows.take(_rows(model)), model.follow_up.event_quantiles(_EVENT_QUANTILES)
    survival = Predictor(model, draws).survival(rows, times, model.origins(rows), all_draws)
    return np.moveaxis(survival, -1, 0).reshape(*draws.values.shape[:2], len(rows), -1)


def _stride(values: Floats) -> int:
    return -(-values[0, 0].size // _MONITORED_WEIGHTS)


def _some(values: Floats) -> Floats:
    step = _stride(values)
    return values if step <= 1 else values.reshape(*values.shape[:2], -1)[..., ::step]
