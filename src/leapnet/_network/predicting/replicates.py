"""The training targets and their posterior predictive draws, as ArviZ's checks need them."""

from typing import Any

import numpy as np

from leapnet._network.predicting.predictor import NetworkPredictor, training_rows
from leapnet._network.problem import NetworkProblem
from leapnet._results.arviz import require
from leapnet._results.draws import Draws
from leapnet._typing import Floats


def predictive_groups(
    problem: NetworkProblem, predictor: NetworkPredictor, draws: Draws
) -> dict[str, Any]:
    """Return ``observed_data`` and ``posterior_predictive``, with classes as their numbers."""
    model, targets = problem.model, problem.targets
    names = targets.real_names + targets.class_names

    def dataset(values: Floats, leading: tuple[str, ...]) -> Any:
        coords: dict[str, Any] = dict(zip(leading, map(np.arange, values.shape), strict=False))
        coords |= {} if targets.is_flat else {"target": names}
        values = targets.shaped(targets.in_units(values))
        if targets.distribution.is_count or not targets.real_names:
            values = values.astype(np.int64)  # ArviZ tells discrete data by its type
        return require("xarray").Dataset({"y": (tuple(coords), values)}, coords)

    replicates = predictor.sample(training_rows(model), draws, np.random.default_rng(0))
    return {
        "observed_data": dataset(np.array(model.targets[:, : len(names)]), ("row",)),
        "posterior_predictive": dataset(replicates, ("chain", "draw", "row")),
    }
