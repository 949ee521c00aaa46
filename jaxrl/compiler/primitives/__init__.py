"""A rule for each JAX primitive: `rule(graph, equation, *arrays)` returns an array, or a list for several outputs.

The caller gives each result its shape, so a rule need only get the order of the elements right.
"""

from collections.abc import Callable
from typing import Any

from jaxrl.compiler.primitives import elementwise, indexing, layout, reductions

RULES: dict[str, Callable[..., Any]] = elementwise.RULES | indexing.RULES | layout.RULES | reductions.RULES
