"""Hand-written CPU kernels for the layers of a network, each with a plain JAX function behind it."""
