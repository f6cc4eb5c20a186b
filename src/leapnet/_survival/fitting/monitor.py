"""What a survival model's chains are judged by: its weights, or with several units its curves."""

import numpy as np

from leapnet._additive.reporting.monitor import monitor_terms, monitored_rows
from leapnet._results.draws import Draws
from leapnet._results.monitoring import PREDICTED_DRAWS, Monitored, Predictions
from leapnet._results.paging import thinned
from leapnet._results.posterior import Posterior
from leapnet._survival.model import SurvivalModel
from leapnet._survival.predicting.predictor import Predictor, all_draws
from leapnet._survival.reporting.readout import SurvivalReadout
from leapnet._typing import Floats

_EVENT_QUANTILES = [0.15, 0.5, 0.85]


def monitor(readout: SurvivalReadout, posterior: Posterior) -> Monitored:
    """Return what the draws are judged by."""
    model = readout.model

    def at(index: tuple[int, ...]) -> str:
        row = index[0] * monitored_rows(len(model.rows)).step
        time = model.follow_up.event_quantiles(_EVENT_QUANTILES)[index[1]]
        return f"the survival of fitted row {row} at time {time:.4g}"

    def label(name: str, index: tuple[int, ...]) -> str:
        return at(index) if name == "survival" else posterior._label(name, index)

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
    return monitor_terms(readout, posterior, predictions)


def _survival(model: SurvivalModel, draws: Draws) -> Floats:
    """Return the (chain, draw, row, time) survival of the monitored rows."""
    rows = model.rows.take(monitored_rows(len(model.rows)))
    times = model.follow_up.event_quantiles(_EVENT_QUANTILES)
    survival = Predictor(model, draws).survival(rows, times, model.origins(rows), all_draws)
    return np.moveaxis(survival, -1, 0).reshape(*draws.values.shape[:2], len(rows), -1)
