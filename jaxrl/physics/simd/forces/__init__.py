"""What acts on the joints beside the bodies' own inertia, gravity and contacts. `totals` gathers it for the solver.

`tendons` (with `wrapping` and `idlers`) and `transmission` give lengths, as `coordinates`. `actuation`, `passive` and
`fluid` give forces, and `equalities` and `limits` give rows.
"""
