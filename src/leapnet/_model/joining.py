"""The parameters of several independent models of one shape, as those of one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from leapnet._model.hyperprior import Hyperprior
from leapnet._model.parameters import Axes, Block, Named, Parameters
from leapnet._model.ties import Tie
from leapnet._typing import Floats


def side_by_side(models: Sequence[Parameters], axis: Axes | None = None) -> Parameters:
    """Return the parameters of each model in turn, with ``axis`` as a new first one of each name.

    The models must have the same blocks, and hyperpriors of one level. A block whose size differs
    among them has no axes.
    """
    first, axis = models[0], dict(axis or {})
    shifts = np.arange(len(models)) * first.n_precisions
    starts = np.cumsum([0] + [model.n_weights for model in models[:-1]])
    groups = np.concatenate([m.group + shift for m, shift in zip(models, shifts, strict=True)])

    def joined(name: str, index: Any) -> Floats:
        return np.concatenate([getattr(model, name) for model in models])[index]

    blocks = []
    for k, block in enumerate(first.blocks):
        own = [m.blocks[k].index + start for m, start in zip(models, starts, strict=True)]
        is_alike = len({index.shape for index in own}) == 1
        index = np.stack(own) if is_alike else np.concatenate(own, axis=None)
        prior = {name: joined(name, index) for name in ("penalty", "fixed", "mean")}
        axes = axis | dict(block.axes) if is_alike else {}
        blocks.append(Block(block.name, index, axes, precision=groups[index], **prior))
    one = first.hyperprior
    hyperprior = (np.tile(part, len(models)) for part in (one.shape, one.mean, one.tails))
    ties = [Tie(tie.nodes + shift, tie.odds + shift) for shift in shifts for tie in first.ties]
    precisions = [
        Named(named.name, np.add.outer(shifts, named.index), axis | dict(named.axes))
        for named in first.precisions
    ]
    anchors = None
    if any(model.anchors is not None for model in models):
        each = (np.zeros((0, m.n_weights)) if m.anchors is None else m.anchors for m in models)
        anchors = block_diag(*each)
    return Parameters(
        tuple(blocks),
        Hyperprior.independent(*hyperprior),
        tuple(precisions),
        anchors,
        ties=tuple(ties),
    )
