"""Moving an earlier fit's draws to the scales of a new table, for a warm start."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from leapnet._contracts import Carried
from leapnet._network.layers import split_layers
from leapnet._network.model import NetworkModel
from leapnet._results.draws import Draws
from leapnet._typing import Floats

if TYPE_CHECKING:
    from leapnet._network.problem import NetworkProblem

# Rows are the same if a projection of them, in standard deviations, agrees this closely.
_ROUNDING = 1e-9


def carry_over(old: "NetworkProblem", new: "NetworkProblem", draws: Draws) -> Carried:
    """Return draws under which the new network computes what the old one did, in user's units."""
    # An old standardised value is a new one times the gain, plus the shift.
    before, after = old.input_map, new.input_map
    gain = after.encoding.scale / before.encoding.scale
    shift = (after.center - before.center) / before.encoding.scale
    target_gain = new.targets.scale / old.targets.scale
    target_shift = (new.targets.center - old.targets.center) / old.targets.scale

    def rescale(weights: Floats) -> Floats:
        """Move the weights that leave the inputs, in place, and return what their biases gain."""
        coefficients = before.coefficients(weights)
        coefficients[..., before.encoding.constant, :] = 0  # These weights met only zeros.
        added = shift @ coefficients
        weights[:] = after.weights(coefficients * gain[:, None])
        return added

    moved = replace(draws, values=np.array(draws.values))
    layers = split_layers(moved.weights, new.model.sizes)
    first, last = layers[0], layers[-1][..., : len(target_gain)]
    if new.model.has_direct_path:
        direct = new.model.layout.direct(moved.weights)
        layers[-1][..., -1, : direct.shape[-1]] += rescale(direct)
        direct[..., : len(target_gain)] /= target_gain
    first[..., -1, :] += rescale(first[..., :-1, :])
    last[..., -1, :] -= target_shift
    last /= target_gain
    if draws.n_targets:
        gains = target_gain[: draws.n_targets]
        moved._stored_noise[:] *= gains**2 if draws.diagonal_noise else np.outer(gains, gains)

    padding = (0, new.model.targets.shape[1] - len(target_gain))
    gains = np.concatenate([gain, np.pad(target_gain, padding, constant_values=1)])
    if new.targets.distribution.is_count:  # the centre is in the offset, which follows the counts
        target_shift, padding = -target_shift[:1], (len(target_gain), 0)
    shifts = np.concatenate([shift, np.pad(target_shift, padding)])
    old_rows, new_rows = (
        replace(own.model, inputs=own.input_map.encoded(own.model.inputs)) for own in (old, new)
    )
    return Carried(moved, *_count_rows(old_rows, new_rows, gains, shifts))


def _count_rows(
    old: NetworkModel, new: NetworkModel, gains: Floats, shifts: Floats
) -> tuple[float, float, float]:
    """Return the weight of the old rows, of the new rows, and of those that are in both."""
    spread = np.append(old.inputs.std(axis=0), old.targets.std(axis=0))
    direction = np.random.default_rng(0).uniform(1, 2, len(gains)) / np.where(spread, spread, 1)

    def project(model: NetworkModel, vector: Floats) -> Floats:
        return model.inputs @ vector[: model.sizes[0]] + model.targets @ vector[model.sizes[0] :]

    keys = np.append(project(old, direction), project(new, gains * direction) + shifts @ direction)
    order = np.argsort(keys)
    row = np.empty(len(keys), dtype=np.intp)
    row[order] = np.cumsum(np.diff(keys[order], prepend=-np.inf) > _ROUNDING)
    counts = (
        np.bincount(own, model.weight, len(keys) + 1)
        for own, model in zip(np.split(row, [len(old.inputs)]), (old, new), strict=True)
    )
    return float(old.weight.sum()), float(new.weight.sum()), float(np.minimum(*counts).sum())
