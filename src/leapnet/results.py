"""The types that fits and predictions return, for annotations and ``isinstance``."""

from leapnet._network.regressor import Variances
from leapnet._results.convergence import Convergence
from leapnet._results.draws import Draws
from leapnet._results.posterior import Posterior
from leapnet._results.summary import Summary
from leapnet._survival.fitting.selection import EliminationPath
from leapnet._survival.predicting.survival_curve import SurvivalCurve

__all__ = [
    "Convergence",
    "Draws",
    "EliminationPath",
    "Posterior",
    "Summary",
    "SurvivalCurve",
    "Variances",
]
