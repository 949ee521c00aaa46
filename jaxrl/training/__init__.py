"""The compiled driver: rollout, training step and evaluation."""
