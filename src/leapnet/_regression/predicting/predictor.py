"""A regression's predictions, as reductions over its draws of a few rows at a time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from leapnet._additive.reporting.predictor_draws import PredictorDraws
from leapnet._additive.rows import Rows
from leapnet._memory import check_fits, row_blocks
from leapnet._regression.predicting.distributions import (
    Binomial,
    Counts,
    Distribution,
    Ordinal,
    Real,
)
from leapnet._regression.reporting.readout import RegressionReadout
from leapnet._results.draws import Draws
from leapnet._threads import map_on_threads
from leapnet._typing import Booleans, Floats

_BLOCK_VALUES = 1 << 17
# The quantile of its draws that a predicted count cannot pass.
_HIGHEST_MEAN = 0.75
# A gap's few values are blurred by this share of their sd, lest a target fall between them.
_BLUR = 0.3


class NewRows(NamedTuple):
    """Some rows, and for each group term whether their table lacked its column."""

    rows: Rows
    is_absent: Booleans

    @classmethod
    def complete(cls, rows: Rows) -> "NewRows":
        """Return rows whose table had every column."""
        return cls(rows, np.zeros(rows.groups.shape[1], dtype=bool))


class Predictor:
    """Predictions in the user's units.

    An unseen label is one new group, whose effect is as uncertain as the groups are varied. Where
    the column is absent, each row is in a new group of its own, and means are those of all groups.
    """

    def __init__(self, readout: RegressionReadout, draws: Draws, n_threads: int = 1) -> None:
        self._readout, self._draws, self._n_threads = readout, draws, n_threads
        self._terms, self._targets = PredictorDraws(readout.model, draws), readout.targets
        self._shape, self._n_draws = draws.values.shape[:2], self._terms.n_draws
        self._level = readout.level(draws).reshape(-1, 1)
        own = {name: v.reshape(self._n_draws, -1) for name, v in readout.own(draws).items()}
        self.distribution = _distribution(readout, own)

    def mean(self, new: NewRows) -> Floats:
        """Return each row's expected target."""
        if isinstance(self.distribution, Real) and self._n_draws > 1:
            return Predictor(self._readout, self._draws.centre(), self._n_threads).mean(new)

        def some(rows: Rows, _: slice) -> Floats:
            draws = self.distribution.mean(self._predictor(rows, False), self._spread(rows))
            means = draws.mean(axis=0)
            if isinstance(self.distribution, Counts):
                # Where a log mean is very uncertain, a few vast draws swamp the others.
                is_swamped = (draws >= means).mean(axis=0) < 1 - _HIGHEST_MEAN
                means[is_swamped] = np.quantile(draws[:, is_swamped], _HIGHEST_MEAN, axis=0)
            return means

        return self._by_block(some, new)

    def sd(self, new: NewRows) -> Floats:
        """Return the standard deviation of each row's new target, or of one trial."""

        def some(rows: Rows, _: slice) -> Floats:
            distribution, predictor = self._marginal(rows)
            noise = distribution.variance(predictor).mean(axis=0)
            return np.sqrt(noise + distribution.mean(predictor).var(axis=0))

        return self._by_block(some, new)

    def probabilities(self, new: NewRows) -> Floats:
        """Return the (rows, classes) probabilities."""
        distribution = self.distribution
        assert isinstance(distribution, Binomial | Ordinal)

        def some(rows: Rows, _: slice) -> Floats:
            draws = distribution.probabilities(self._predictor(rows, False), self._spread(rows))
            return draws.mean(axis=1)

        return self._by_block(some, new).T

    def mean_draws(self, new: NewRows) -> Floats:
        """Return (chain, draw, row) expected targets."""
        return self._table(lambda rows, _: self._means(rows, new.is_absent), new)

    def mean_quantiles(self, new: NewRows, levels: Floats) -> Floats:
        """Return the (levels, rows) quantiles of those."""
        return self._by_block(
            lambda rows, _: np.quantile(self._means(rows, new.is_absent), levels, axis=0), new
        )

    def mean_sum(self, new: NewRows, share: Floats) -> Floats:
        """Return draws of the sum of the expected targets, each times its row's share."""
        parts = self._map(lambda rows, at: self._means(rows, new.is_absent) @ share[at], new)
        return np.sum(parts, axis=0)

    def quantiles(self, new: NewRows, levels: Floats, trials: Floats) -> Floats:
        """Return the (levels, rows) quantiles of new targets."""

        def some(rows: Rows, at: slice) -> Floats:
            distribution, predictor = self._marginal(rows)
            return np.array([distribution.quantile(predictor, p, trials[at]) for p in levels])

        return self._by_block(some, new)

    def sample(self, new: NewRows, trials: Floats, entropy: int) -> Floats:
        """Return (chain, draw, row) new targets."""

        def some(rows: Rows, at: slice) -> Floats:
            rng = np.random.default_rng([entropy, at.start])
            predictor = self._predictor(rows, ~new.is_absent)
            if (spread := self._spread(rows, new.is_absent)) is not None:
                predictor = rng.normal(predictor, spread)
            return self.distribution.sample(predictor, trials[at], rng)

        return self._table(some, new)

    def log_likelihood(self, new: NewRows, targets: Floats, trials: Floats) -> Floats:
        """Return the (chain, draw, row) log densities of the targets."""
        return self._table(lambda rows, at: self._log_density(rows, targets[at], trials[at]), new)

    def log_predictive(self, new: NewRows, targets: Floats, trials: Floats) -> Floats:
        """Return the log of their mean over the draws."""

        def some(rows: Rows, at: slice) -> Floats:
            logs = self._log_density(rows, targets[at], trials[at])
            return logsumexp(logs, axis=0) - np.log(self._n_draws)

        return self._by_block(some, new)

    def _predictor(self, rows: Rows, drawn: Booleans | bool = True) -> Floats:
        """Return (draws, rows) predictors. New groups add to them only in the ``drawn`` terms."""
        return self._level + self._targets.scale * self._terms.of(rows, drawn)[0].T

    def _spread(self, rows: Rows, terms: Booleans | bool = True) -> Floats | None:
        """Return the (draws, rows) sd of what new groups add in some terms, if there are any."""
        sds = self._terms.spread(rows, terms)
        return None if sds is None else self._targets.scale * sds[0].T

    def _means(self, rows: Rows, is_absent: Booleans) -> Floats:
        spread = self._spread(rows, is_absent)
        return self.distribution.mean(self._predictor(rows, ~is_absent), spread)

    def _marginal(self, rows: Rows) -> tuple[Distribution, Floats]:
        """Return a distribution and predictors whose mixture is that of each row's new target."""
        spread = self._spread(rows)
        if rows.deviations is not None and isinstance(self.distribution, Real):
            spread = np.zeros((self._n_draws, len(rows))) if spread is None else spread
            for row, parts in self._terms.completions(rows):
                blur = _BLUR * self._targets.scale * parts[0].std(axis=0)
                spread[:, row] = np.hypot(spread[:, row], blur)
        if spread is not None and (wider := self.distribution.widened(spread)):
            return wider, self._predictor(rows, False)
        return self.distribution, self._predictor(rows)

    def _log_density(self, rows: Rows, targets: Floats, trials: Floats) -> Floats:
        distribution, predictor = self._marginal(rows)
        # Under log(y) it is the density of y, so that it can be compared with other models'.
        return distribution.log_density(predictor, targets, trials) - self._targets.is_log * targets

    def _map(self, function: Callable[[Rows, slice], Floats | None], new: NewRows) -> list[Floats]:
        rows = new.rows
        self._terms.prepare(rows)
        blocks = list(row_blocks(max(len(rows), 1), self._n_draws, size=_BLOCK_VALUES))
        return map_on_threads(lambda at: function(rows.take(at), at), blocks, self._n_threads)  # type: ignore[arg-type, return-value]

    def _by_block(self, function: Callable[[Rows, slice], Floats], new: NewRows) -> Floats:
        return np.concatenate(self._map(function, new), axis=-1)

    def _table(self, function: Callable[[Rows, slice], Floats], new: NewRows) -> Floats:
        shape = self._n_draws, len(new.rows)
        what = f"{shape[0]:,} draws for each of {shape[1]:,} rows"
        check_fits(8 * shape[0] * shape[1], what, "Pass fewer rows at a time.")
        table = np.empty(shape)
        self._map(lambda rows, at: np.copyto(table[:, at], function(rows, at)), new)
        return table.reshape(*self._shape, shape[1])


def _distribution(readout: RegressionReadout, own: dict[str, Floats]) -> Distribution:
    match readout.targets.family:
        case "gaussian" | "student":
            return Real(**own)
        case "binomial":
            return Binomial()
        case "ordinal":
            return Ordinal(own["thresholds"], readout.targets.scores)
    return Counts(**own)
