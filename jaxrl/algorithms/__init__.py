"""Learning algorithms, and the pure parts that they share."""
