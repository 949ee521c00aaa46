"""`env.frame_stack` and `env.action_repeat`.

`stacking` and `repeating` have the two rules, for NumPy and JAX alike. `jax_wrapper` applies them to a JAX env, and
`host_wrapper` to a Gymnasium env. `wrapping` puts an env into the right one of those, and takes it out again.
`steering` gives a robot its command from outside.
"""
