"""Traces a function into plain data. It, `expansions` and `fusion` hold what depends on the layout of jaxprs."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal
from jax.interpreters.partial_eval import dce_jaxpr_consts

from jaxrl.compiler import expansions
from jaxrl.compiler.graph import Unsupported

Atom = Hashable | np.ndarray
"""A variable, or a constant."""

_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2"}


class Equation(NamedTuple):
    """A primitive with JAX's parameters, except for `call`, `cond`, `while` and `scan`, whose parameters are ours."""

    primitive: str
    inputs: list[Atom]
    outputs: list[Hashable]
    params: dict[str, Any]
    types: list[Any]
    """The shape and dtype of each output. A key counts as its words."""


class Function(NamedTuple):
    inputs: list[Hashable]
    equations: list[Equation]
    outputs: list[Atom]


def trace(function: Callable[..., Any], arguments: Sequence[Any]) -> tuple[Function, Any]:
    """Returns `function` on the leaves of `arguments`, without its dead code, and the shapes of its result."""
    with jax.enable_x64(False):
        closed, result = jax.make_jaxpr(function, return_shape=True)(*arguments)
        live, _, _ = dce_jaxpr_consts(closed.jaxpr, [True] * len(closed.jaxpr.outvars), instantiate=True)
    return _function(live, dict(zip(closed.jaxpr.constvars, closed.consts, strict=True))), result


def scan_counts(eqn: Any) -> tuple[int, int]:
    """Returns how many of a scan's operands are constants, and how many are carried. The rest are stacked.

    JAX 0.10 counts them in the parameters and 0.11 does not, but in both the stacked ones show by having one axis more
    outside the body than inside.
    """
    body = eqn.params["jaxpr"]
    stacked = sum(outer.aval.ndim > inner.ndim for outer, inner in zip(eqn.invars, body.in_avals, strict=True))
    carries = sum(outer.aval.ndim == inner.ndim for outer, inner in zip(eqn.outvars, body.out_avals, strict=True))
    return len(eqn.invars) - stacked - carries, carries


def _closed(jaxpr: Any) -> Function:
    inner = getattr(jaxpr, "jaxpr", jaxpr)
    return _function(inner, dict(zip(inner.constvars, getattr(jaxpr, "consts", ()), strict=True)))


def _function(jaxpr: Any, constants: dict[Any, Any]) -> Function:
    def atom(item: Any) -> Atom:
        if not isinstance(item, Literal) and item not in constants:
            return item
        value = item.val if isinstance(item, Literal) else constants[item]
        if expansions.is_key(item.aval):
            return np.asarray(jax.random.key_data(value))
        return np.asarray(value, item.aval.dtype)

    equations = []
    for eqn in jaxpr.eqns:
        types = [expansions.in_words(output.aval) for output in eqn.outvars]
        primitive, params = _parameters(eqn)
        equations.append(Equation(primitive, [atom(item) for item in eqn.invars], eqn.outvars, params, types))
    inputs = [variable for variable in jaxpr.invars if variable not in constants]
    return Function(inputs, equations, [atom(item) for item in jaxpr.outvars])


def _parameters(eqn: Any) -> tuple[str, dict[str, Any]]:
    name, params = eqn.primitive.name, eqn.params
    if name in _CALLS:
        return "call", {"body": _closed(params["jaxpr"] if "jaxpr" in params else params["call_jaxpr"])}
    if name == "cond":
        return name, {"branches": [_closed(branch) for branch in params["branches"]]}
    if name == "while":
        functions = {"test": _closed(params["cond_jaxpr"]), "body": _closed(params["body_jaxpr"])}
        return name, {**functions, "test_constants": params["cond_nconsts"], "body_constants": params["body_nconsts"]}
    if name == "scan":
        body, counts = params["jaxpr"], dict(zip(("constants", "carries"), scan_counts(eqn), strict=True))
        return name, {"body": _closed(body), "length": params["length"], "reverse": params["reverse"], **counts}
    if eqn.effects:
        raise Unsupported(f"the primitive `{name}`, which has side effects")
    if expansion := expansions.of(eqn):
        return "call", {"body": trace(expansion, [expansions.in_words(item.aval) for item in eqn.invars])[0]}
    return name, params
