"""Traces a function once, and then tells which of its inputs each of its outputs depends on."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
from jax.interpreters.partial_eval import dce_jaxpr_consts

Name = tuple[str, str]
"""A group, such as "state", and the name of an array in it."""
Named = dict[Name, Any]


def named(**groups: Mapping[str, Any]) -> Named:
    return {(group, name): value for group, values in groups.items() for name, value in values.items()}


def group(values: Named, wanted: str) -> dict[str, Any]:
    return {name: value for (found, name), value in values.items() if found == wanted}


class Flow:
    """A function from named arrays to named arrays. `inputs` and `outputs` have their shapes and types."""

    def __init__(self, function: Callable[[Named], Named], inputs: Named) -> None:
        self._traced, outputs = jax.make_jaxpr(function, return_shape=True)(inputs)
        self.inputs, self.outputs = (
            {name: jax.ShapeDtypeStruct(found[name].shape, found[name].dtype) for name in sorted(found)}
            for found in (inputs, outputs)
        )

    def needs(self, outputs: Collection[Name]) -> set[Name]:
        """Returns the inputs that the `outputs` are computed from."""
        used = dce_jaxpr_consts(self._traced.jaxpr, [name in outputs for name in self.outputs])[2]
        return {name for name, is_used in zip(self.inputs, used, strict=True) if is_used}
