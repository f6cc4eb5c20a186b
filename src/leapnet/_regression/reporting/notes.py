"""What a regression's summary says in words of its terms and their priors."""

from collections.abc import Mapping

from leapnet._additive.design import Design
from leapnet._additive.priors import Prior
from leapnet._additive.reporting.notes import some
from leapnet._regression.targets import Targets
from leapnet.priors import Gamma, HalfT


def prior_note(design: Design, targets: Targets, given: Mapping[str, Prior], sd: float) -> str:
    """State the priors, in the target's units. ``sd`` is the coefficients' on the model's scale."""
    words = []
    if design.names:
        words.append(f"Normal(0, {sd * targets.scale:.3g}) on a coefficient per sd of its input")
    if design.groups and isinstance(prior := design.groups[0].prior, HalfT):
        words.append(f"HalfT({prior.df:g}, {prior.scale * targets.scale:.3g}) on an sd of groups")
    words += ["LKJ(1) on their correlations"] * any(own.tie for own in design.group_sets)
    chosen = [f"{_worded(prior)} for {name}" for name, prior in given.items()]
    notes = [f"Default priors: {'; '.join(words)}."] * bool(words)
    return " ".join(notes + [f"In their place: {some(chosen)}."] * bool(chosen))


def _worded(prior: Prior) -> str:
    if isinstance(prior, Gamma):
        return f"Gamma({prior.shape:g}, {prior.rate:g})"
    if isinstance(prior, HalfT):
        return f"HalfT({prior.df:g}, {prior.scale:g})"
    return f"Normal({prior.mean:g}, {prior.sd:g})"
