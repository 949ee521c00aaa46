"""Statistics of scores, and the ranking of settings by them."""
