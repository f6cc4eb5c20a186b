"""What the reports, predictions and files of every additive model share."""
