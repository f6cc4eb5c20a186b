"""What a regression's summary says in words of its terms and their priors."""

from collections.abc import Mapping

import numpy as np

from leapnet._additive.design import Design
from leapnet._additive.linear_prior import Steps
from leapnet._additive.priors import FIXED, Prior
from leapnet._additive.reporting.notes import some
from leapnet._regression.model import RegressionModel
from leapnet.priors import Gamma, HalfT


def prior_note(
    design: Design,
    model: RegressionModel,
    unit: float,
    given: Mapping[str, Prior],
    sd: float,
    steps: Steps | None,
) -> str:
    """State the priors, in the target's ``unit``. ``sd`` is the coefficients' default."""
    terms, words = model.terms, []
    if design.has_intercept:
        words.append(f"an sd of {model.level_sd * unit:.3g} on the predictor at the mean input")
    is_discrete = np.zeros(1, dtype=bool) if steps is None else steps.is_discrete
    if (terms.nodes == FIXED).any() and not is_discrete.all():
        is_skewed = steps is not None and (abs(steps.factor[~is_discrete] - 1) > 0.1).any()
        per = "sd of its input" + ", or per usual step of a skewed one" * bool(is_skewed)
        words.append(f"Normal(0, {sd * unit:.3g}) on a coefficient per {per}")
    if (terms.nodes == FIXED).any() and is_discrete.any():
        words.append(f"Normal(0, {2 * sd:.3g}) on a difference between levels")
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
