"""`env.frame_stack` and `env.action_repeat`, for JAX envs and for those on the host."""
