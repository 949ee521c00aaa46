"""MuJoCo's step, written in the compiler's language for one model at a time. This is what `simd` runs.

Python runs once, when a kernel is compiled: its loops over bodies and joints unroll, and the model's numbers fold into
the code. Pairs of geoms, contacts and active constraints are walked by loops in the kernel, so they cost what touches.
`docs/architecture.md` has the design, `backend` is the way in, and `evaluation` lists the stages.
"""
