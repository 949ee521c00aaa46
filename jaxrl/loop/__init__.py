"""The compiled side of a run: its state, the rollout, the step, evaluation, populations and sharding."""
