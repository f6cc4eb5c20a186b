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

    The models must have the same blocks, and hyperpriors of one level.
    """
    first, axis = models[0], dict(axis or {})
    places = np.arange(len(models))

    def stacked(named: Named, size: int) -> Any:
        return np.add.outer(places * size, named.index)

    def joined(name: str, index: Any) -> Floats:
        return np.concatenate([getattr(model, name) for model in models])[index]

    blocks = []
    for block in first.blocks:
        index = stacked(block, first.n_weights)
        group = np.add.outer(places * first.n_precisions, first.group[block.index])
        prior = {name: joined(name, index) for name in ("penalty", "fixed", "mean")}
        blocks.append(
            Block(
                block.name,
                index,
                axis | dict(block.axes),
                precision=group,
                **prior,
            )
        )
    one = first.hyperprior
    hyperprior = (np.tile(part, len(models)) for part in (one.shape, one.mean, one.tails))
    shifts = places * first.n_precisions
    ties = [Tie(tie.nodes + shift, tie.odds + shift) for shift in shifts for tie in first.ties]
    precisions = [
        Named(named.name, stacked(named, first.n_precisions), axis | dict(named.axes))
        for named in first.precisions
    ]
    anchors = None
    if any(model.anchors is not None for model in models):
        none = np.zeros((0, first.n_weights))
        anchors = block_diag(*(none if m.anchors is None else m.anchors for m in models))
    return Parameters(
        tuple(blocks),
        Hyperprior.independent(*hyperprior),
        tuple(precisions),
        anchors,
        ties=tuple(ties),
    )
