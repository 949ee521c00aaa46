"""Checks a back end against C MuJoCo on one model: `verification` compares it with `reference` on `probes`."""
