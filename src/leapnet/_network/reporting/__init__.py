"""Named draws, the summary, checks of the residuals, and what plots may ask."""
