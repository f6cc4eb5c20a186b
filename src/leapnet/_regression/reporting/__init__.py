"""Named draws and tables of a regression."""
