"""The run folder: its formats, checkpoints, metrics and loggers."""
