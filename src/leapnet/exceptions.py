"""The warnings that leapnet issues, for use with :mod:`warnings` filters."""

from sklearn import exceptions as _sklearn

__all__ = [
    "ConvergenceWarning",
    "DataWarning",
    "IgnoredOptionWarning",
    "MixingWarning",
    "ResumeWarning",
]


class ConvergenceWarning(_sklearn.ConvergenceWarning):
    """A sampler mixed poorly or an optimiser stopped early; the message names the remedy."""


class MixingWarning(ConvergenceWarning):
    """A network's chains have not converged, but agree closely enough on their predictions."""


class DataWarning(UserWarning):
    """The data was accepted, but something in it deserves a look."""


class IgnoredOptionWarning(UserWarning):
    """An option was set that the chosen method does not use."""


class ResumeWarning(UserWarning):
    """A stored run or a warm start did not carry on where it stopped; the message says why."""
