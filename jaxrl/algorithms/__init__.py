"""The learning algorithms, one in each file, and the protocol that they follow. `parts/` has what they are made of."""
