"""Per-task passes of the multitask model."""
