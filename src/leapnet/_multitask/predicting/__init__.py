"""From the shared parameters to each task's posterior, predictions and intervals."""
