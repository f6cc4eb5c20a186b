"""Scores by which a weight decay or a pruned size is chosen. Lower is better.

With M target values and p effective parameters, Moody's GPE is MSE (M + p) / (M - p), or with
classes (p - log-likelihood) / rows. Akaike's FPE counts the weights for p.
"""

import math
from numbers import Integral
from typing import Any

import numpy as np

from leapnet._network.model import NetworkModel
from leapnet._network.optimising.training import NetworkCost, Trainer
from leapnet._typing import Booleans, Floats

CRITERIA = ("gpe", "fpe")
_N_FOLDS = 5


def held_out_rows(model: NetworkModel, selection: Any) -> list[Booleans]:
    """Return the rows that each fold holds out.

    ``selection`` is a number of contiguous blocks, the share of rows in one last block, or
    "auto" for folds that deal out the distinct rows in sorted order. Those do not depend on the
    order of the rows, and keep repeated rows together.
    """
    n_rows = len(model.inputs)
    position = np.arange(n_rows)
    if selection == "auto":
        others = np.array(model.targets[:, model.n_real :])
        for column, ranks in zip(others.T, model.class_ranks(), strict=False):
            column[:] = ranks[column.astype(np.intp)]
        table = np.hstack([others, model.real, model.inputs])
        rank = np.unique(table, axis=0, return_inverse=True)[1].ravel()
        folds = [rank % _N_FOLDS == fold for fold in range(min(_N_FOLDS, rank.max() + 1))]
    elif isinstance(selection, Integral):
        folds = [position * int(selection) // n_rows == fold for fold in range(int(selection))]
    else:
        folds = [position >= n_rows - max(round(selection * n_rows), 1)]
    if not all(fold.any() and not fold.all() for fold in folds):
        raise ValueError(
            f"With {n_rows} sample(s) there are too few distinct rows for selection={selection!r}. "
            "Give weight_decay as a number and pruning=None, or use selection='gpe'."
        )
    return folds


def validation_loss(held_out: Trainer, weights: Floats, noise: Floats) -> float:
    """Return the held-out rows' total loss: half the squared error, or else the log loss."""
    value, _ = held_out.log_likelihood(weights, noise)
    if not held_out.model.parameters.noise.is_conjugate:  # its noise is fitted with the weights
        return -value
    constant = np.linalg.slogdet(noise / (2 * math.pi))[1] / 2
    return held_out.n_rows * constant - value


def prediction_error(cost: NetworkCost, weights: Floats, criterion: str) -> float:
    """Estimate the error on new rows from the training rows alone.

    Moody's GPE counts the effective parameters, and Akaike's FPE all unpruned ones. For real
    targets with Gaussian noise the estimate is a mean squared error, and otherwise a log loss.
    """
    trainer, model = cost.trainer, cost.trainer.model
    count = float(np.isfinite(cost.precisions).sum())
    if criterion == "gpe":
        count = float(cost.gaussian(weights).determined.sum())
    scatter = trainer.scatter(weights, cost.noise)
    if not model.outputs.is_gaussian:
        variances = scatter.diagonal() / trainer.n_rows + 1e-12 * trainer.target_variances()
        return (count - trainer.log_likelihood(weights, np.diag(1 / variances))[0]) / trainer.n_rows
    n_values = trainer.n_rows * model.n_real
    if count >= n_values:
        return math.inf
    return float(scatter.trace()) / n_values * (n_values + count) / (n_values - count)
