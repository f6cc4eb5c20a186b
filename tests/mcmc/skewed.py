"""Seven patients in two intervals, whose log hazards have a skewed posterior that is known."""

import numpy as np

from leapnet._survival.likelihood.hazard_kernel import SurvivalLikelihood

EXITS, EVENTS = [0.2, 0.7, 0.9, 1.3, 1.4, 1.9, 2.0], [1, 0, 1, 1, 1, 1, 0]
# Under a flat prior each interval's hazard is Gamma(events, exposure), so its log is skewed.
SHAPE, RATE = np.array([2.0, 3.0]), np.array([5.8, 2.6])


def likelihood(events=EVENTS):
    return SurvivalLikelihood(np.zeros((7, 0)), None, EXITS, events, None, [0.0, 1.0, 2.0])
