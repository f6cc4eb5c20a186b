"""The table that a network's ``summary`` shows."""

import numpy as np
from scipy.special import ndtri

from leapnet._approx.fit import PointFit
from leapnet._approx.gaussian import Gaussian
from leapnet._contracts import Fit
from leapnet._network.problem import NetworkProblem
from leapnet._network.readout import NetworkReadout
from leapnet._results.posterior import Posterior
from leapnet._results.summary import check_prob, describe
from leapnet._typing import Floats

_PROBE = 1e-4


def summary_table(fit: Fit[NetworkProblem], prob: float) -> tuple[list[str], dict[str, Floats]]:
    """Return row labels and columns, from draws or else from a point estimate.

    Only what all of a network's mirror modes agree on is listed, so no hidden unit's weights.
    """
    check_prob(prob)
    readout, source = fit.problem.readout, fit.posterior
    names = ["output_biases", "input_weights"] if len(readout.weight_names) == 2 else ["relevance"]
    names += [name for name in readout.names if name == "noise_sd"]
    if source is not None:
        precisions = readout.parameters.precisions
        names += [
            part.name for part in precisions if not part.index.ndim and np.ptp(source[part.name])
        ]
        parts = [describe(source[name], prob, chains=fit.has_chains) for name in names]
    else:
        assert isinstance(fit, PointFit)
        parts = [_wald(readout, fit.estimate.gaussian, name, prob) for name in names]
        source = Posterior(fit.draws(), readout)
    labels = [
        source._label(name, at) for name in names for at in np.ndindex(source[name].shape[2:])
    ]
    return labels, {column: np.concatenate([part[column] for part in parts]) for column in parts[0]}


def _wald(readout: NetworkReadout, fit: Gaussian, name: str, prob: float) -> dict[str, Floats]:
    """Describe a quantity by its estimate and the delta method."""
    estimate = readout.read(name, fit.centre()).ravel()
    if fit.root is None:
        return {"mean": estimate}
    step = 1.0 if name in readout.weight_names else _PROBE  # weights are linear in the draws
    changes = readout.read(name, fit.probes(step)).reshape(-1, len(estimate)) - estimate
    sd = np.linalg.norm(changes, axis=0) / step
    reach = ndtri((1 + prob) / 2) * sd
    lower = np.maximum(estimate - reach, -np.inf if name in readout.weight_names else 0)
    return {"mean": estimate, "sd": sd, "lower": lower, "upper": estimate + reach}
