"""Finds the contacts.

`candidates` loops over the pairs of geoms that may touch, and skips those whose `clusters` or bounding spheres are
apart. `colliders` finds a pair's contacts, or leaves some lanes to `c_colliders`. A contact takes its pair's
`materials` and goes into `slots`, and `history` keeps what it did for the solver's next start.
"""
