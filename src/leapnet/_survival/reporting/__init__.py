"""Named draws, summaries, checks and effects."""
