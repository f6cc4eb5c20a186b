"""Many small regressions that share their hidden units."""
