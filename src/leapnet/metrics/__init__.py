"""Measures of how well survival predictions fit held-out outcomes.

Outcomes ``y`` come from :func:`leapnet.survival_target`, or are scikit-survival's arrays.
"""

from leapnet.metrics._accuracy import brier_score, integrated_brier_score
from leapnet.metrics._calibration import Calibration, calibration
from leapnet.metrics._concordance import (
    concordance,
    concordance_interval,
    time_dependent_concordance,
    uno_concordance,
)
from leapnet.metrics._likelihood import predictive_log_likelihood, relative_error

__all__ = [
    "Calibration",
    "brier_score",
    "calibration",
    "concordance",
    "concordance_interval",
    "integrated_brier_score",
    "predictive_log_likelihood",
    "relative_error",
    "time_dependent_concordance",
    "uno_concordance",
]
