"""The combinations of terms, outcomes and methods that are refused, and the limits on size."""

import math

import numpy as np

from leapnet._additive.limits import check_n_weights
from leapnet._data.messages import Trust, listing, refuse, warn
from leapnet._survival.model import SMALL_STRATUM, SurvivalModel

# The Bayesian methods factorise a matrix with a row for every log hazard of a stratum.
MAX_LOG_HAZARDS = 5000
MAX_STRATIFIED_HAZARDS, MAX_STRATIFIED_HAZARDS_BY_ML = 40_000, 5_000_000
MAX_VARYING_INTERVALS = 200
# Some Hessians need each row's expected events in each interval.
MAX_CELLS, MAX_COX_CELLS = 200_000_000, 50_000_000
MAX_CAUSES = 100
# Matched sets are many, and this share of the cases may have another in their set.
_MANY_SETS, _FEW_CASES = 8, 0.1
_MANY_TIED = 0.15


def check_supported(model: SurvivalModel, method: str, covariance: str) -> None:
    """Refuse a model that the method cannot fit, and say why."""
    _check_combination(model, method, covariance)
    _check_size(model, method)


def check_strata(model: SurvivalModel) -> None:
    """Refuse a smooth baseline for each matched set, unless the user has named that baseline."""
    if model.is_sum_over_rows and model.has_small_strata:
        is_exact = model.outcome.upper is None
        raise ValueError(
            f"These {model.n_strata:,} strata have under {SMALL_STRATUM} subjects each on average, "
            "and a smooth baseline for each would exaggerate every effect. "
            + "Use baseline='cox', which conditions on them. "
            * is_exact
            + "Or replace strata(g) by (1 | g), with each input's mean in its set as a further "
            "input. baseline='smooth' fits them all the same."
        )


def _check_combination(model: SurvivalModel, method: str, covariance: str) -> None:
    outcome, blocks = model.outcome, model.terms.blocks
    is_plain = model.is_linear and model.rows.offset is None and outcome.upper is None
    if model.n_hidden > 1 and not (is_plain and outcome.cause is None):
        raise ValueError(
            "Several hidden units take only linear terms under the shared prior, exact times and "
            "one kind of event: a term or a cause belongs to the log hazard, which is no longer a "
            "sum. Use n_hidden=1, with tv(x) for an effect that changes with time."
        )
    if outcome.upper is not None:
        if method in ("ml", "variational"):
            raise ValueError(
                f"method={method!r} needs exact event times: an interval's likelihood has neither "
                "a profile nor a Gaussian average in closed form. Use 'laplace', 'map' or 'mcmc'."
            )
        if model.exposure != "exact":
            raise ValueError("Interval-censored times need exposure='exact'.")
    if model.prior is None:
        if learnt := [block.name for block in blocks if block.name != "coef_precision"]:
            raise ValueError(
                f"method='ml' has no prior, which {listing(learnt)} cannot do without. It takes "
                "linear terms, offsets and strata. Use method='laplace', which is about as fast."
            )
    elif model.prior.coef == "covariance" and not (
        model.is_linear and all(block.name == "coef_precision" for block in blocks)
    ):
        raise ValueError(
            "The 'covariance' prior shrinks all inputs as one, so it takes only linear terms and "
            "no priors on them. Use SurvivalPrior(coef='ridge') or 'ard'."
        )
    if method == "variational" and covariance == "block" and not model.is_linear:
        raise ValueError(
            "covariance='block' is for linear terms alone: beside other terms it would make the "
            "intervals too narrow. Use covariance='full'."
        )


def _check_size(model: SurvivalModel, method: str) -> None:
    n_intervals, n_strata = model.n_cells, model.n_strata
    fewer = "Use intervals='auto' or a smaller number"
    cause = model.outcome.cause
    if cause is not None and model.outcome.state is None and cause.max() >= MAX_CAUSES:
        raise ValueError(f"The limit is {MAX_CAUSES} causes. Merge the rare ones.")
    most = MAX_STRATIFIED_HAZARDS_BY_ML if model.prior is None else MAX_STRATIFIED_HAZARDS
    if math.prod(model.baseline_shape) > max(most, n_intervals):
        raise ValueError(
            f"{n_strata:,} strata of {n_intervals:,} intervals are too many for "
            f"method={method!r}, which takes {most:,} in all. {fewer}, or baseline='cox'."
        )
    if model.prior is None:
        return
    if model.n_hidden * n_intervals > MAX_LOG_HAZARDS:
        raise ValueError(
            f"{n_intervals:,} intervals in each of {model.n_hidden:,} units are too many for "
            f"method={method!r}, which takes {MAX_LOG_HAZARDS:,} in all. Use intervals='auto', "
            "fewer units, or method='ml'."
        )
    if model.terms.of_kind("varying") and n_intervals > MAX_VARYING_INTERVALS:
        raise ValueError(
            f"tv() takes at most {MAX_VARYING_INTERVALS} intervals, not {n_intervals:,}. {fewer}."
        )
    # This comes first, since the parameters of many intervals take a second to set up.
    n_cells = len(model.outcome) * n_intervals
    if (
        n_cells > MAX_CELLS
        and (model.needs_cells or method == "variational")
        and model.is_sum_over_rows
    ):
        raise ValueError(
            f"Rows times intervals are limited to {MAX_CELLS:,} under this method and these "
            f"terms, and reach {n_cells:,}. {fewer}."
        )
    if n_cells > MAX_COX_CELLS and model.rows.varying.size and not model.is_sum_over_rows:
        raise ValueError(
            f"With tv(), rows times intervals are limited to {MAX_COX_CELLS:,}, and reach "
            f"{n_cells:,}. Use baseline='cox' with a smaller number of intervals."
        )
    if not model.is_linear:
        check_n_weights(model)


def check_matched_sets(model: SurvivalModel, trust: Trust) -> None:
    """Refuse many sets of cases and controls, if Efron's rule would shrink their odds ratios."""
    outcome, codes = model.outcome, model.rows.stratum_codes
    if model.n_strata < _MANY_SETS or outcome.upper is not None:
        return
    for times in outcome.exit, outcome.entry:
        of_set = np.zeros(model.n_strata)
        of_set[codes] = 0 if times is None else times
        if times is not None and (of_set[codes] != times).any():
            return
    cases, controls = (np.bincount(codes, side) for side in (outcome.event, ~outcome.event))
    if cases[(cases > 1) & (controls > 0)].sum() > _FEW_CASES * cases.sum():
        refuse(
            "Each stratum has one time and many have several events, as matched sets with several "
            "cases do. Their hazard ratios would be much nearer to 1 than the odds ratios. For "
            "those, give the k-th case of each set the entry k - 1 and the time k, and its "
            "controls the entry 0 and the last of those times. Then pass the set as cluster=.",
            ["time"],
            trust,
        )


def warn_of_tied_sets(model: SurvivalModel) -> None:
    """Say so if times are too coarse to tell who failed first in many matched sets."""
    outcome = model.outcome
    if model.is_sum_over_rows or not model.has_small_strata:
        return
    keys = (
        model.rows.stratum_codes,
        outcome.exit,
        outcome.event if outcome.cause is None else outcome.cause,
    )
    counts = np.unique(np.column_stack(keys)[outcome.event], axis=0, return_counts=True)[1]
    if (share := counts[counts > 1].sum() / counts.sum()) > _MANY_TIED:
        warn(
            f"{share:.0%} of the events are tied with another in their own matched set. The data "
            "cannot tell who failed first there, so the ratios lie too near to 1, as they do in "
            "R's coxph. Use finer times if you have them."
        )
