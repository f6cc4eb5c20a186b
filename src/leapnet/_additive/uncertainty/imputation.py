"""Multiple imputation that is compatible with the model (Bartlett et al. 2015, SMC-FCS).

Each round draws the weights given the completed table, and then each gap given the other inputs and
the outcome: some candidates from the inputs' model compete with the present value, by their
likelihood. The modes of the rounds' tables give the variance between imputations.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from leapnet._additive.design import Design
from leapnet._additive.model import AdditiveModel
from leapnet._additive.reporting.notes import some
from leapnet._additive.rows import Rows
from leapnet._additive.uncertainty.adjustment import check_adjustable, whole_root
from leapnet._additive.uncertainty.gaps import Gaps
from leapnet._approx.gaussian import Gaussian
from leapnet._memory import row_blocks
from leapnet._options import entropy_from
from leapnet._results.draws import Draws
from leapnet._typing import Floats, Integers

N_TABLES, _WARMUP, _CANDIDATES = 30, 5, 8

# From rows, and the Gaussians of the last ones or None, to the Gaussian of each cause.
Refit = Callable[[Rows, Any], list[Gaussian]]
# Given the rows and a draw: from other values of some rows, and their positions, to likelihoods.
Likelihoods = Callable[[Rows, Draws], Callable[[Rows, Integers], Floats]]


class Imputed(NamedTuple):
    """The design and the last completed rows; for each cause, their Gaussian and all the modes."""

    design: Design
    rows: Rows
    gaussians: list[Gaussian]
    modes: list[Floats]


def check_imputable(model: AdditiveModel, cluster: Integers | None) -> None:
    """Refuse a model whose intervals cannot allow for the gaps."""
    remedy = "Drop the rows with gaps, or fit each of several imputed tables and pool the draws."
    check_adjustable(model, "gaps in the inputs", remedy)
    if cluster is None and model.weight.max() > 1:
        raise ValueError(
            "A row that counts several times would get one imputed value for all of them, and "
            "intervals that are too wide or too narrow. Repeat the rows, in place of sample_weight."
        )


def impute(
    design: Design, units: Sequence[Integers], refit: Refit, likelihoods: Likelihoods, seed: Any
) -> Imputed:
    """Complete the design's training rows again and again.

    An input that is constant within one of the ``units``, such as subjects, stays so.
    """
    gaps, model = design.gaps, design.input_model
    assert gaps is not None and model is not None
    # Without a seed the tables are still the same, so that a checkpoint knows them again.
    rng = np.random.default_rng(0 if seed is None else entropy_from(seed))
    encoded, everyone = gaps.encoded.copy(), np.arange(len(gaps.encoded))
    cells = {c: _cells(gaps, encoded[:, model.place(c)], c, units) for c in gaps.columns}
    gaussians, modes = None, []
    while True:
        rows = design.rows_of(encoded.copy(), gaps.vectors_of(everyone))
        gaussians = refit(rows, gaussians)
        modes.append([gaussian.mean for gaussian in gaussians])
        if len(modes) == _WARMUP + N_TABLES:
            break
        likelihood = likelihoods(rows, _draw(gaussians, rng))
        # The Bayesian bootstrap draws the inputs' model.
        model = model.fitted(encoded, gaps.weight * rng.exponential(size=len(encoded)))
        for column, (own, cell, firsts) in cells.items():
            place = model.place(column)
            values = model.draw(encoded[firsts], column, rng.random((len(firsts), _CANDIDATES)))
            values[:, 0] = encoded[firsts, place]
            logs = rng.gumbel(size=values.shape[:2])
            for part in row_blocks(len(own), _CANDIDATES * rows.inputs.shape[1], size=1 << 20):
                tried = np.repeat(own[part], _CANDIDATES)
                trial = encoded[tried]
                trial[:, place] = values[cell[part]].reshape(len(tried), -1)
                found = likelihood(design.rows_of(trial, gaps.vectors_of(tried)), tried)
                np.add.at(
                    logs, cell[part], np.nan_to_num(found, nan=-1e300).reshape(-1, _CANDIDATES)
                )
            encoded[own, place] = values[cell, logs.argmax(axis=1)[cell]]
    design = replace(design, gaps=None, input_model=model.fitted(encoded, gaps.weight))
    return Imputed(design, rows, gaussians, list(np.swapaxes(modes[_WARMUP:], 0, 1)))


def imputation_note(design: Design, n_rows: int) -> list[str]:
    """Say how much was missing, and what was assumed."""
    if not design.n_gaps:
        return []
    counts = some([f"{n:,} in {column} ({n / n_rows:.0%})" for column, n in design.n_gaps.items()])
    if design.input_model is None:
        return [f"Gaps were filled with typical values, and taken as known: {counts}."]
    return [
        f"Missing values: {counts}. They are taken as missing at random, given the other inputs "
        f"and the outcome. Intervals include the variance between {N_TABLES} completed tables."
    ]


def _cells(
    gaps: Gaps, values: Floats, column: int, units: Sequence[Integers]
) -> tuple[Integers, Integers, Integers]:
    """Return a column's rows to draw, the value that each has, and each value's first row.

    Where one of a unit's rows tells its ``values``, they are copied to the others.
    """
    is_gap = gaps.is_gap[:, column]
    unit: Integers = np.arange(len(values))
    for codes in sorted(units, key=np.max, reverse=True):
        told = np.full(codes.max() + 1, -1)
        told[codes[~is_gap]] = np.flatnonzero(~is_gap)
        has_repeats = np.count_nonzero(~is_gap) >= 1.5 * np.count_nonzero(told >= 0)
        if has_repeats and (values == values[told[codes]])[~is_gap].all():
            values[told[codes] >= 0] = values[told[codes][told[codes] >= 0]]
            is_gap, unit = told[codes] < 0, codes
    own = np.flatnonzero(is_gap)
    _, firsts, cell = np.unique(unit[own], return_index=True, return_inverse=True)
    return own, cell, own[firsts]


def _draw(gaussians: list[Gaussian], rng: np.random.Generator) -> Draws:
    roots = [whole_root(gaussian) for gaussian in gaussians]
    pairs = zip(gaussians, roots, strict=True)
    weights = np.concatenate([own.mean + rng.standard_normal(len(r)) @ r for own, r in pairs])
    values = np.concatenate([weights, *(gaussian.precisions for gaussian in gaussians)])
    return Draws(values[None, None], len(weights), len(values) - len(weights))
