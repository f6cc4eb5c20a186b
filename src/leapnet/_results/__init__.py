"""What a fit leaves behind: draws, diagnostics, summaries and ArviZ's groups."""
