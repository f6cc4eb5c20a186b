"""One column's effect on the log hazard, over time."""

import numpy as np

from leapnet._additive.reporting.predictor_draws import PredictorDraws
from leapnet._additive.rows import Rows
from leapnet._results.draws import Draws
from leapnet._survival.likelihood.exposure import interval_of
from leapnet._survival.model import SurvivalModel
from leapnet._survival.predicting.predictor import Predictor, all_draws
from leapnet._typing import Floats


def log_ratios(
    model: SurvivalModel, draws: Draws, rows: Rows, times: Floats | None, cause: int
) -> Floats:
    """Return the (rows - 1, times, draws) log hazard ratios against the last row.

    Without times it is the part that is constant in time, which only one unit has.
    """
    if model.n_hidden > 1:
        assert times is not None
        with np.errstate(divide="ignore", invalid="ignore"):
            logs = np.log(Predictor(model, draws).hazard(rows, times, all_draws))
            return logs[:-1] - logs[-1]
    steady = PredictorDraws(model, draws).of(rows)[cause]
    logs = (steady[:-1] - steady[-1])[:, None]
    if times is None:
        return logs
    layout, functions = model.layout, model.time_basis
    own = draws.weights[..., cause * layout.groups.stop :][..., layout.varying]
    own = own.reshape(logs.shape[-1], rows.varying.shape[1], len(functions)).transpose(1, 2, 0)
    changes = np.tensordot(rows.varying[:-1] - rows.varying[-1], own, 1)
    return logs + functions[:, interval_of(times, model.edges)].T @ changes
