"""Films one episode of a policy, for `jaxrl play`."""
