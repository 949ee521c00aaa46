"""Adapters that make envs of other libraries fit our protocol."""
