"""The file format of saved models and checkpoints; docs/file-format.md defines it."""
