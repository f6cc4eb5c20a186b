"""What a fit leaves behind: draws, diagnostics, summaries and saved files."""
