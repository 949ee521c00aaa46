"""Flax modules and action distributions."""
