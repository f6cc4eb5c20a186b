"""Fits without a Markov chain, chosen by name, and the warnings that they call for."""

from collections.abc import Sequence

import numpy as np

from leapnet._data.messages import listing, warn
from leapnet._survival.approximation import LikelihoodFit
from leapnet._survival.elimination import Fit
from leapnet._survival.laplace import fit_survival_laplace
from leapnet._survival.maximum_likelihood import fit_maximum_likelihood
from leapnet._survival.model import SurvivalModel
from leapnet._survival.variational import fit_variational
from leapnet._threads import one_blas_thread
from leapnet.exceptions import ConvergenceWarning


def fit_directly(
    model: SurvivalModel, method: str, covariance: str, seed: np.random.SeedSequence
) -> Fit:
    """Fit by any method but MCMC. The seed only scatters the starts of several units."""
    rng = np.random.default_rng(seed)
    with one_blas_thread():
        if method == "ml":
            return fit_maximum_likelihood(model, rng)
        if method == "variational":
            return fit_variational(model, rng, covariance)
        return fit_survival_laplace(model, rng)


def warn_of_trouble(fit: Fit, method: str, input_names: Sequence[str]) -> None:
    """Warn if the fit did not converge, or if its optimum lies at infinity."""
    if isinstance(fit, LikelihoodFit) and fit.drifting.any():
        names = [input_names[k] for k in np.flatnonzero(fit.drifting).tolist()]
        warn(
            f"The likelihood has no maximum: the coefficients of {listing(names, 12)} grow "
            "without bound, because they separate the events from the rows still at risk. Their "
            "values and standard errors mean nothing. Use method='laplace' or 'mcmc', whose "
            "prior keeps them finite, or drop inputs.",
            ConvergenceWarning,
        )
    elif not fit.converged:
        warn(
            f"method={method!r} has not converged after {fit.n_iterations} iterations, so its "
            "results may be off. Use method='mcmc', fewer hidden units or a tighter prior.",
            ConvergenceWarning,
        )
