"""The `mujoco` back end: C MuJoCo itself, which takes every model."""
