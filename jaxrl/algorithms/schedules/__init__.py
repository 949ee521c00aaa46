"""Lets `algo.lr` be a function of the count of gradient steps.

`schedule` has the value that the setting then holds, and `counting` gives it to an optimiser. `text` writes and reads
it for a run folder, with `optax_calls` for optax's own.
"""
