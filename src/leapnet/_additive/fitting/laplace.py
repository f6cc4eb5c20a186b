"""The Laplace approximation to an additive model's posterior."""

from leapnet._additive.fitting.cost import Cost
from leapnet._additive.fitting.scales import find_peak
from leapnet._approx.gaussian import Estimate, Gaussian

# In posterior sds: near enough to start from or to precondition a sampler with, and to report.
LOOSE, _TIGHT = 0.05, 1e-5
# The precision of a term that the data do not ask for settles slowly, and to no effect.
_TIGHT_WITH_TERMS = 1e-3


def estimate_by_laplace(cost: Cost) -> Estimate:
    """Return the Laplace approximation."""
    peak = find_peak(cost, _TIGHT if cost.model.is_linear else _TIGHT_WITH_TERMS)
    fit, curvature = peak.fit, peak.wider.mode.curvature
    mean = fit.mode.weights
    if len(peak.nodes):  # Many uncertain groups take the joint mode far from the mean.
        mean = mean + cost.skew(mean, fit.mode.curvature, peak.held)
    gaussian = peak.widened(cost, cost.gaussian(mean, curvature, fit.precisions))
    figures = {"log_evidence_": fit.log_evidence}
    return concluded(gaussian, figures, fit.is_sound, fit.n_rounds, cost.n_passes)


def concluded(
    gaussian: Gaussian, figures: dict[str, float], converged: bool, n_iterations: int, n_passes: int
) -> Estimate:
    """Return an estimate that reports whether it converged."""
    problem = (
        f"The fit has not converged after {n_iterations} iterations, so its results may be off. "
        "Use method='mcmc', a simpler model or a tighter prior."
    )
    figures = figures | {"converged_": converged, "n_iter_": n_iterations}
    return Estimate(gaussian, figures, [] if converged else [problem], n_passes)
