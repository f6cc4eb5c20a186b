"""The check against regressions in speed that CI runs."""
