"""Environments: the protocol, auto-reset and the tasks."""
