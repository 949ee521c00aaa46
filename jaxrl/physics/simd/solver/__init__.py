"""The constraint solver.

`newton` runs the rounds, with `line_search` for the late ones. The constraints are `contacts` and `row_lists`, and
each obeys one of the `laws`. `linear_step` solves each round's linear system by one of the other modules.
"""
