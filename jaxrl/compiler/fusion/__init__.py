"""Moves the code that treats each row of a batch by itself out of XLA, and into kernels with a row in each lane.

A task's rewards, the sampling of actions and a loss with its gradient are hundreds of tiny operations, which XLA runs
one at a time on one core. They stay ordinary JAX on whole batches. A caller says with `rows` how long its batches are,
and `fused` rewrites the traced program:

1. `steps` lays it out as one list of operations.
2. `axes` says for an operation whether its rows are independent, and where its operands have them.
3. `groups` collects those operations between the ones that are not, such as the physics or a mean over the batch.
4. `running` compiles each group to a kernel, gives other random `draws` one too, and hands all else back to JAX.
"""

from jaxrl.compiler.fusion.running import fused, left_to_xla
from jaxrl.compiler.fusion.steps import rows

__all__ = ["fused", "left_to_xla", "rows"]
