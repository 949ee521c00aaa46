"""Gymnasium's envs in our trainer, and our envs as a Gymnasium vector env.

A Gymnasium env in a run, from the outside in:
    `registry` finds and makes `gymnasium/ID`.
    `host_env` is the env as the compiled step sees it. It calls back to `host`.
    `host` hands each call to this process's instances, or to `workers`, the subprocesses of `env.workers`.
    `instances` resets and steps the envs. `conversion` checks what they return and makes arrays of it, `infos` turns
    their `info` into metrics, and `raw_return` sums their rewards as they are before a wrapper normalises them.
    `pools` takes the place of `instances` for a vector env.

What `make_vec` gives to another trainer:
    `vector_env` presents a JAX env as a `VectorEnv`.
    `nonfinite_guard` ends a Gymnasium env's episode at a step that is not finite.

Only `host_env`, `host`, `pools` and `vector_env` import JAX. Workers import the others, and this file, which must not.
"""
