"""Envs of other libraries."""
