"""CPU kernels for a network's layers and its optimiser's matrices, each with a plain JAX function behind it."""
