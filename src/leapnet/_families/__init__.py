"""The distributions of targets given their predictors, for networks and regressions alike."""
