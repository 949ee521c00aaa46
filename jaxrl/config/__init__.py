"""The settings of a run: their types, names, files and presets. Nothing here imports JAX."""
