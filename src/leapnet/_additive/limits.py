"""The limits on the size of an additive model, which are checked before it is fitted."""

from leapnet._additive.model import AdditiveModel

# The Bayesian methods factorise a matrix with a row for every weight that is not a stratum's or one
# of the largest group term's.
MAX_SHARED_WEIGHTS = 6000
# The multiplications that eliminate the groups, in each of up to hundreds of Newton steps.
MAX_ARROW_WORK = 5_000_000_000


def check_n_weights(model: AdditiveModel, in_turn: bool = False) -> None:
    """Refuse terms too large to factorise. MCMC can take the sets of groups ``in_turn``."""
    n_weights, n_local = model.parameters.n_weights, model.local_blocks(model.parameters).size
    if in_turn:
        n_weights += n_local - sum(blocks.size for blocks in model.factors(model.parameters))
    if (n_shared := n_weights - n_local) > MAX_SHARED_WEIGHTS:
        raise ValueError(
            f"The terms need {n_shared:,} weights, beside those of the largest set of groups or "
            f"strata, and the limit is {MAX_SHARED_WEIGHTS:,}. Use fewer terms or levels."
        )
    if n_local * n_shared**2 > MAX_ARROW_WORK:
        raise ValueError(
            f"{n_local:,} weights of groups or strata beside {n_shared:,} others are too many: the "
            f"first number times the square of the second is limited to {MAX_ARROW_WORK:,}. Use "
            "fewer terms, levels or intervals."
        )
