"""Measures of how well survival predictions fit held-out outcomes.

Outcomes ``y`` come from :func:`leapnet.survival_target`, or are scikit-survival's arrays.

- ``concordance`` and ``concordance_interval``: Harrell's share of pairs that are ranked rightly.
- ``uno_concordance``: the same, corrected for censoring.
- ``time_dependent_concordance``: Antolini's version, for curves that cross.
- ``brier_score`` and ``integrated_brier_score``: the squared error of probabilities.
- ``calibration``: mean predictions against Kaplan-Meier, and the calibration slope.
- ``predictive_log_likelihood``: any leapnet estimator's log predictive density, for ``scoring=``.
- ``relative_error``: a test error on the scale of Heskes, Bakker and Kappen.

**Delayed entry.** Choose a time by which many have entered, and pass it as ``given`` both to
``predict_survival`` and to the Brier score or ``calibration``.

**Competing risks.** Build ``y`` with ``causes``, and pass incidences with ``cause``. Without it,
every measure scores the first event of any cause.

**Censoring.** Uno's concordance and the Brier score divide by the Kaplan-Meier probability of
remaining uncensored, so they assume that censoring is independent of the inputs. An event is
weighted by that probability just before its time, so ties cause no bias. Only there do they differ
from scikit-survival's scores. Past the follow-up they are NaN, with a warning.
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
