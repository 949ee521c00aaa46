"""Lays a traced function out as one list of operations, with its calls written out in place."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from jaxrl.compiler import expansions
from jaxrl.compiler.graph import Unsupported

_MARK = re.compile(r"jaxrl_rows((?:_\d+)*)")
_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}


def rows(*counts: int) -> Any:
    """Marks a block or a function: its batches have one of these lengths. With none, it is left to XLA.

    The innermost mark counts. A mark only says where to look, so a wrong one costs time and changes no result.
    """
    return jax.named_scope("jaxrl_rows" + "".join(f"_{count}" for count in counts if count > 0))


@dataclasses.dataclass(eq=False, repr=False, slots=True)
class Value:
    """An array of the program. It is `given` from outside, or else the result of a `step`."""

    aval: Any
    given: Any = None
    step: "Step | None" = None
    is_constant: bool = False
    """Whether it is known as the program is traced, or follows from what is."""

    @classmethod
    def of(cls, array: Any, aval: Any) -> "Value":
        return cls(aval, array, is_constant=not isinstance(array, jax.core.Tracer))


@dataclasses.dataclass(eq=False, repr=False, slots=True)
class Step:
    """An equation of a jaxpr. `rows` are the lengths that its mark gives."""

    equation: Any
    name: str
    inputs: list[Value]
    outputs: list[Value]
    rows: tuple[int, ...]


def lay_out(closed: Any, arguments: Sequence[Value], counts: tuple[int, ...], steps: list[Step]) -> list[Value]:
    """Adds a closed jaxpr's equations to `steps`, and returns its results. `counts` is the mark around it."""
    jaxpr = getattr(closed, "jaxpr", closed)
    constants = zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True)
    values = {variable: Value.of(array, variable.aval) for variable, array in constants}
    values.update(zip(jaxpr.invars, arguments, strict=True))

    def read(atom: Any) -> Value:
        return Value.of(atom.val, atom.aval) if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        marks = _MARK.findall(str(equation.source_info.name_stack))
        own = tuple(map(int, marks[-1].split("_")[1:])) if marks else counts
        results = _add(equation, [read(atom) for atom in equation.invars], own, steps)
        values.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _add(equation: Any, inputs: list[Value], counts: tuple[int, ...], steps: list[Step]) -> list[Value]:
    name, avals = equation.primitive.name, [variable.aval for variable in equation.outvars]
    if name in _CALLS:
        return lay_out(equation.params[_CALLS[name]], inputs, counts, steps)
    if name == "iota_2x32_shape" and counts:
        counters = expansions.counters(equation.params["shape"])
        return [Value.of(array, aval) for array, aval in zip(counters, avals, strict=True)]
    if counts and (body := _expansion(equation, counts)):
        return lay_out(body, inputs, counts, steps)
    step = Step(equation, name, inputs, [], counts)
    is_constant = not equation.effects and all(value.is_constant for value in inputs)
    step.outputs = [Value(aval, step=step, is_constant=is_constant) for aval in avals]
    steps.append(step)
    return step.outputs


def _expansion(equation: Any, counts: tuple[int, ...]) -> Any:
    """Returns a jaxpr that does the same in simpler operations, where only those show that the rows are independent.

    That is so for a draw of a whole batch from one key.
    """
    name, operands = equation.primitive.name, [atom.aval for atom in equation.invars]
    is_draw = name in ("random_bits", "random_split") and not operands[0].shape
    if not (name == "call_hi_primitive" or (is_draw and set(equation.outvars[0].aval.shape[:1]) & set(counts))):
        return None
    with contextlib.suppress(Unsupported):
        if not (function := expansions.of(equation)):
            return None
        if is_draw:
            function = functools.partial(_drawn, function, equation.outvars[0].aval)
        return jax.make_jaxpr(function)(*operands)
    return None


def _drawn(function: Any, result: Any, key: jax.Array) -> jax.Array:
    expansions.in_words(key.aval)  # This refuses a key of another generator.
    words = function(jax.random.key_data(key)).reshape(expansions.in_words(result).shape)
    return jax.random.wrap_key_data(words, impl="threefry2x32") if expansions.is_key(result) else words


def as_numpy(value: Value) -> np.ndarray:
    """Returns the contents of a constant that is given. A key gives its words."""
    with jax.core.eval_context():
        array = jax.random.key_data(value.given) if expansions.is_key(value.aval) else value.given
    return np.asarray(array, expansions.in_words(value.aval).dtype)
