"""Says why a run is slow: what is wrong with the machine, and where the time goes."""
