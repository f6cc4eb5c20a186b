"""What a regression's summary says in words of its terms and their priors."""

from collections.abc import Mapping

from leapnet._additive.design import Design
from leapnet._additive.priors import FIXED, Prior, TermPriors
from leapnet._additive.reporting.notes import some
from leapnet.priors import Gamma, HalfT


def prior_note(
    design: Design, terms: TermPriors, unit: float, given: Mapping[str, Prior], sd: float
) -> str:
    """State the priors, in the target's ``unit``. ``sd`` is the coefficients' default."""
    words = []
    if (terms.nodes == FIXED).any():
        words.append(f"Normal(0, {sd * unit:.3g}) on a coefficient per sd of its input")
    if design.groups and isinstance(prior := design.groups[0].prior, HalfT):
        words.append(f"HalfT({prior.df:g}, {prior.scale * unit:.3g}) on an sd of groups")
    words += ["LKJ(1) on their correlations"] * any(own.tie for own in design.group_sets)
    if n_shrunk := len(design.names) - int((terms.nodes == FIXED).sum()):
        words.append(
            f"{n_shrunk:,} coefficients, of ridge(...) or of more columns in a dot than the rows "
            "support, are shrunk under a learnt sd"
        )
    chosen = [f"{_worded(prior)} for {name}" for name, prior in given.items()]
    notes = [f"Default priors: {'; '.join(words)}."] * bool(words)
    return " ".join(notes + [f"In their place: {some(chosen)}."] * bool(chosen))


def _worded(prior: Prior) -> str:
    if isinstance(prior, Gamma):
        return f"Gamma({prior.shape:g}, {prior.rate:g})"
    if isinstance(prior, HalfT):
        return f"HalfT({prior.df:g}, {prior.scale:g})"
    return f"Normal({prior.mean:g}, {prior.sd:g})"
