"""Pictures of fitted models, on matplotlib.

Each function draws on the Axes given as ``ax``, or on a new figure, and returns the Axes.
matplotlib is imported on first use; it comes with the ``plot`` extra.
"""

from leapnet.plots._baseline import baseline_hazard
from leapnet.plots._calibration import calibration
from leapnet.plots._chains import autocorrelation, trace
from leapnet.plots._check import predictive_check
from leapnet.plots._dependence import partial_dependence
from leapnet.plots._effect import effect
from leapnet.plots._forest import hazard_ratios, relevance
from leapnet.plots._paths import elimination_path, pruning_path
from leapnet.plots._regression import predictive_bands
from leapnet.plots._states import states
from leapnet.plots._subgroups import subgroups
from leapnet.plots._survival import incidence, survival_curves
from leapnet.plots._tasks import task_effects

__all__ = [
    "autocorrelation",
    "baseline_hazard",
    "calibration",
    "effect",
    "elimination_path",
    "hazard_ratios",
    "incidence",
    "partial_dependence",
    "predictive_bands",
    "predictive_check",
    "pruning_path",
    "relevance",
    "states",
    "subgroups",
    "survival_curves",
    "task_effects",
    "trace",
]
