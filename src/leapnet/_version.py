"""The versions that files record."""

from importlib.metadata import version

__version__ = version("leapnet")

# Raise this with any change to what a plan or a chain's state holds, or to what either means.
# Stored runs of another revision keep their draws, and warm up again to add more.
SAMPLER_REVISION = 5
