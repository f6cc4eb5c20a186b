"""The warnings that leapnet issues, for use with :mod:`warnings` filters."""

from sklearn import exceptions as _sklearn

__all__ = ["ConvergenceWarning", "DataWarning", "IgnoredOptionWarning", "ResumeWarning"]


class ConvergenceWarning(_sklearn.ConvergenceWarning):
    """A sampler mixed poorly or an optimiser stopped early; the message names the remedy."""


class DataWarning(UserWarning):
    """The data was accepted, but something in it deserves a look."""


class IgnoredOptionWarning(UserWarning):
    """An option was set that the chosen method does not use."""


class ResumeWarning(UserWarning):
    """A stored run was not carried on exactly where it stopped; the message says why."""
