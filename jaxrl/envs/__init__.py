"""Environments: the protocol, batching, our tasks and the adapters."""
