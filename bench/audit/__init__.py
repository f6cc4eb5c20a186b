"""The audit of the defaults; see `__main__`."""
