"""Multiple imputation that is compatible with the model (Bartlett et al. 2015, SMC-FCS).

Each round draws the weights given the completed table, and then each gap given the other inputs and
the outcome: some values compete, by their probability under the input's model times their
likelihood. The modes of the rounds' tables give the variance between imputations.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from leapnet._additive.design import Design
from leapnet._additive.model import AdditiveModel
from leapnet._additive.reporting.notes import some
from leapnet._additive.rows import Rows
from leapnet._additive.uncertainty.adjustment import check_adjustable, whole_root
from leapnet._additive.uncertainty.gaps import Gaps
from leapnet._additive.uncertainty.input_model import Conditional, Predictors
from leapnet._approx.gaussian import Gaussian
from leapnet._data.messages import warn
from leapnet._memory import row_blocks
from leapnet._options import entropy_from
from leapnet._results.draws import Draws
from leapnet._typing import Booleans, Floats, Integers

# Tables follow one another closely where much is missing, and then more are made.
_TABLES, _FEWEST_EFFECTIVE, _MOST_TABLES = 30, 8, 200
_FEWEST_WARMUP, _MOST_WARMUP = 4, 100
# A number's candidates are a lattice of standard scores. It is made finer while two have the mass.
_CANDIDATES, _SPACING, _FINER, _MOST_LATTICES = 12, 0.6, 4, 8
# An input that never changes in so many later rows of its units is taken as constant within them.
_ENOUGH_REPEATS = 20
# The predictor's shifts that give scores and curvatures; the least variance over the model's.
_SHIFTS, _LEAST_RATIO = np.array([0, 0.01, -0.01]), 0.05

# From rows, and the Gaussians of the last ones or None, to the Gaussian of each cause.
Refit = Callable[[Rows, Any], list[Gaussian]]
# From other values of some rows, and their positions, to their log-likelihoods.
RowLikelihood = Callable[[Rows, Integers], Floats]
Likelihoods = Callable[[Rows, Draws, np.random.Generator], RowLikelihood]


class Imputed(NamedTuple):
    """The design and the last completed rows; for each cause, their Gaussian and all the modes."""

    design: Design
    rows: Rows
    gaussians: list[Gaussian]
    modes: list[Floats]


class Context(NamedTuple):
    """What else tells of the gaps.

    Attributes
    ----------
    units : list
        Any labels of rows that are alike.
    is_robust : bool
        Whether the likelihood is trusted only for the mean.
    entry : (rows,) float, optional
    is_first : (rows,) bool, optional
        Marks each subject's first row. Its later entries and inputs tell how long it survived.
    scale : float
        That of the predictor, in the units of an offset.
    """

    units: list[Integers | None]
    is_robust: bool
    entry: Floats | None = None
    is_first: Booleans | None = None
    scale: float = 1.0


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
    design: Design, context: Context, refit: Refit, likelihoods: Likelihoods, seed: Any
) -> Imputed:
    """Complete the design's training rows again and again."""
    assert design.gaps is not None and design.input_model is not None
    # Without a seed the tables are still the same, so that a checkpoint knows them again.
    rng = np.random.default_rng(0 if seed is None else entropy_from(seed))
    gaps, modes, n_warmup = replace(design.gaps, encoded=design.gaps.encoded.copy()), [], None
    for rows, gaussians in _rounds(design, gaps, context, refit, likelihoods, rng):  # noqa: B007
        modes.append([gaussian.mean for gaussian in gaussians])
        linear = np.nan_to_num(modes)[..., : len(design.names)].reshape(len(modes), -1)
        if n_warmup is None:
            n_warmup = len(modes) - 1 if _has_turned(np.nan_to_num(modes), gaussians) else None
        elif (count := len(modes) - n_warmup) >= _TABLES:
            if _effective_size(linear[n_warmup:]) >= _FEWEST_EFFECTIVE:
                break
            if count == _MOST_TABLES:
                warn(
                    "The gaps hide nearly all that the data could say of some effect, so its "
                    "interval may be too narrow. Is a column missing for every row of some kind?"
                )
                break
    design = replace(design, gaps=None, input_model=gaps.fitted(design.input_model, rows))
    return Imputed(design, rows, gaussians, list(np.swapaxes(modes[n_warmup:], 0, 1)))


def imputation_note(design: Design, n_rows: int) -> list[str]:
    """Say how much was missing, and what was assumed."""
    if not design.n_gaps:
        return []
    counts = some([f"{n:,} in {column} ({n / n_rows:.0%})" for column, n in design.n_gaps.items()])
    if design.input_model is None:
        return [f"Gaps were filled with typical values, and taken as known: {counts}."]
    return [
        f"Missing values: {counts}. They are taken as missing at random, given the other inputs "
        f"and the outcome. Intervals include the variance between {_TABLES} or more imputations. "
        "Another seed may move an estimate by a tenth or two of its sd, whatever the ESS."
    ]


class _Column:
    """One column's gaps. Where it is constant within some units, a unit has one value to draw."""

    def __init__(
        self, gaps: Gaps, column: int, groupings: Integers, is_first: Booleans | None
    ) -> None:
        self.place, is_gap = gaps.places[column], gaps.is_gap[:, column]
        values, unit = gaps.encoded[:, self.place], np.arange(len(is_gap))
        for codes in sorted(groupings.T, key=np.max, reverse=True):
            told = np.full(codes.max() + 1, -1)
            told[codes[~is_gap]] = np.flatnonzero(~is_gap)
            n_told = np.count_nonzero(told >= 0)
            has_repeats = np.count_nonzero(~is_gap) - n_told >= min(n_told / 2, _ENOUGH_REPEATS)
            if has_repeats and (values == values[told[codes]])[~is_gap].all():
                values[told[codes] >= 0] = values[told[codes][told[codes] >= 0]]
                is_gap, unit = told[codes] < 0, codes
        _, self.firsts, codes = np.unique(unit, True, True)
        say = np.ones(len(codes)) if is_first is None else 1.0 * is_first
        say[np.bincount(codes, say)[codes] == 0] = 1
        say /= np.bincount(codes, say)[codes]
        self._means = sparse.csr_array((say, (codes, np.arange(len(codes)))))
        self._codes, self.rows = codes, np.flatnonzero(is_gap)
        self.units, self.owner = np.unique(codes[self.rows], return_inverse=True)

    def totals(self, values: Floats) -> Floats:
        """Sum (k, rows) values within the units."""
        return np.array([np.bincount(self._codes, own) for own in values])

    def by_unit(self, rows: Predictors, rng: np.random.Generator) -> Predictors:
        """Return the units' predictors, weighted by the Bayesian bootstrap."""
        weight = self._means @ rows.weight * rng.exponential(size=len(self.firsts))
        columns, groupings = self._means @ rows.columns, rows.groupings[self.firsts]
        return Predictors(columns, groupings, rows.n_inputs, weight)


def _rounds(
    design: Design,
    gaps: Gaps,
    context: Context,
    refit: Refit,
    likelihoods: Likelihoods,
    rng: np.random.Generator,
) -> Iterator[tuple[Rows, list[Gaussian]]]:
    """Yield each completed table with its fits, and draw the gaps of ``gaps.encoded`` again."""
    assert design.input_model is not None
    encoded, everyone, gaussians = gaps.encoded, np.arange(len(gaps.encoded)), None

    def completed() -> Rows:
        return design.rows_of(encoded.copy(), gaps.vectors_of(everyone))

    def predictors(rows: Rows) -> Predictors:
        return Predictors.of(rows, gaps.weight).beside([context.entry], context.units)

    def judge(column: _Column, likelihood: RowLikelihood, values: Floats, some: Integers) -> Floats:
        logs, at = np.zeros((len(shifts), *values.shape[:2])), np.full(len(column.units), -1)
        at[some], count = np.arange(len(some)), values.shape[1]
        own, at = column.rows[at[column.owner] >= 0], at[column.owner][at[column.owner] >= 0]
        for part in row_blocks(len(own), count * rows.inputs.shape[1], size=1 << 20):
            trial = encoded[tried := np.repeat(own[part], count)]
            trial[:, column.place] = values[at[part]].reshape(len(tried), -1)
            each = shifted(likelihood, design.rows_of(trial, gaps.vectors_of(tried)), tried)
            np.add.at(
                logs.swapaxes(0, 1), at[part], each.reshape(len(shifts), -1, count).swapaxes(0, 1)
            )
        return logs[0] if len(shifts) == 1 else _quasi(logs, excess)

    def shifted(likelihood: RowLikelihood, rows: Rows, own: Integers) -> Floats:
        offset = np.zeros(len(own)) if rows.offset is None else rows.offset
        logs = [likelihood(replace(rows, offset=offset + shift), own) for shift in shifts]
        return np.nan_to_num(logs, nan=-1e150).clip(-1e150)

    shifts = context.scale * _SHIFTS[: 3 if context.is_robust else 1]
    groupings = predictors(completed()).groupings
    columns = {k: _Column(gaps, k, groupings, context.is_first) for k in gaps.columns}
    rows, excess = completed(), 0.0
    while True:
        yield rows, (gaussians := refit(rows, gaussians))
        likelihood = likelihoods(rows, _draw(gaussians, rng), rng)
        for k, column in columns.items():
            if len(column.rows):
                given = column.by_unit(predictors(rows), rng)
                own = design.input_model[k].fitted(encoded[column.firsts, column.place], given, rng)
                if context.is_robust:
                    excess = _excess(column.totals(shifted(likelihood, rows, everyone)))
                drawn = _values(own, given, column.units, partial(judge, column, likelihood), rng)
                encoded[column.rows, column.place] = drawn[column.owner]
                rows = completed()


def _excess(logs: Floats) -> float:
    """Return e, such that a unit's score of curvature h has the variance h (1 + e h).

    It is positive for overdispersed counts and for dependent rows, and -1 for Poisson's 0 and 1.
    """
    scores, bends = (logs[1] - logs[2]) / (2 * _SHIFTS[1]), _bends(logs)
    return float(np.sum(scores**2 - bends) / (bends @ bends + 1e-100))


def _quasi(logs: Floats, excess: float) -> Floats:
    """Turn (shifts, units, candidates) log-likelihoods into quasi-likelihoods of that variance."""
    bends = _bends(logs)
    ratios = np.maximum(1 + excess * (bends[:, 1:] + bends[:, :-1]) / 2, _LEAST_RATIO)
    return np.pad(np.cumsum(np.diff(logs[0]) / ratios, axis=1), [(0, 0), (1, 0)])


def _bends(logs: Floats) -> Floats:
    return np.maximum(2 * logs[0] - logs[1] - logs[2], 0) / _SHIFTS[1] ** 2


def _values(
    model: Conditional,
    given: Predictors,
    units: Integers,
    judge: Callable[[Floats, Integers], Floats],
    rng: np.random.Generator,
) -> Floats:
    """Draw some units' values. ``judge`` gives the log-likelihoods of some of their candidates."""
    assert model.score is not None
    means, active = model.score.of(given)[units], np.arange(len(units))
    if (classes := model.classes) is not None:
        donors = rng.integers(classes.shape[1], size=(len(units), len(classes)))
        values = classes[np.arange(len(classes)), donors]
        logs = model.log_chances(means) + judge(values, active)
        return values[active, np.argmax(logs + rng.gumbel(size=logs.shape), axis=1)]
    sd, drawn = np.sqrt(model.score.variances[0]), np.zeros(len(units))
    spacing = np.full((len(units), 1), _SPACING)
    for _ in range(_MOST_LATTICES):
        steps = np.arange(_CANDIDATES) - _CANDIDATES / 2 + rng.random((len(active), 1))
        scores = drawn[active, None] + spacing[active] * steps
        logs = judge(model.numbers(means[active] + sd * scores), active) - scores**2 / 2
        chosen = np.argmax(logs + rng.gumbel(size=logs.shape), axis=1)
        drawn[active] = scores[np.arange(len(active)), chosen]
        is_narrow = np.sort(softmax(logs, axis=1))[:, -2:].sum(axis=1) > 0.95
        is_inside = logs.argmax(axis=1) % (_CANDIDATES - 1) > 0  # Or the lattice only moves.
        spacing[active[is_narrow & is_inside]] /= _FINER
        if not len(active := active[is_narrow | ~is_inside]):
            break
    return model.numbers(means[:, 0] + sd * drawn)


def _has_turned(modes: Floats, gaussians: list[Gaussian]) -> bool:
    """Tell whether the weight that has come the furthest, in its sds, has just stepped back."""
    if not _FEWEST_WARMUP < len(modes) <= _MOST_WARMUP:
        return len(modes) > _MOST_WARMUP
    sds = np.concatenate([np.linalg.norm(whole_root(own), axis=0) for own in gaussians])
    path = modes.reshape(len(modes), -1) - modes[0].ravel()
    path = path[:, np.argmax(np.abs(path[-1]) / np.where(sds > 0, sds, np.inf))]
    return bool(abs(path[-1]) <= abs(path[-2]))


def _effective_size(chain: Floats) -> float:
    """Return the least over some columns, as if each were autoregressive."""
    jumps, variances = np.mean(np.diff(chain, axis=0) ** 2, axis=0), chain.var(axis=0)
    least = np.min(jumps[variances > 0] / variances[variances > 0], initial=2)
    return float(len(chain) * least / (4 - least))


def _draw(gaussians: list[Gaussian], rng: np.random.Generator) -> Draws:
    roots = [whole_root(gaussian) for gaussian in gaussians]
    pairs = zip(gaussians, roots, strict=True)
    weights = np.concatenate([own.mean + rng.standard_normal(len(r)) @ r for own, r in pairs])
    values = np.concatenate([weights, *(gaussian.precisions for gaussian in gaussians)])
    return Draws(values[None, None], len(weights), len(values) - len(weights))
