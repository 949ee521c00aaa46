"""The ways into the language of `lanes`: recording a whole function as a graph, and inlining JAX functions in one."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.compiler import arrays, jaxprs
from jaxrl.compiler.graph import BOOL, FLAG, FLOAT, INDEX, INT, UINT, Graph
from jaxrl.compiler.lanes import GRAPH, Value, array, kind_of, node_of
from jaxrl.compiler.scalarize import scalarize


def record(graph: Graph, function: Callable[..., Any], arguments: Sequence[Any]) -> tuple[list[int], Any]:
    """Calls `function` on the graph's inputs, shaped as `arguments`. Returns its outputs, and its result's shapes."""
    slots, token = itertools.count(), GRAPH.set(graph)

    def inputs(type_: Any) -> Any:
        kind = arrays.kind_of(type_.dtype)
        return array([Value(graph.input(next(slots), kind), kind) for _ in range(type_.size)]).reshape(type_.shape)

    try:
        result = function(*jax.tree.map(inputs, tuple(arguments)))
        types = jax.tree.map(_type, result)
        return arrays.flat(map(_nodes, jax.tree.leaves(result), jax.tree.leaves(types))), types
    finally:
        GRAPH.reset(token)


def inline(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a JAX function on pytrees of scalars and arrays of them, and returns its result in the same form."""
    return from_jax(function, jax.tree.map(_type, arguments))(*arguments)


def from_jax(function: Callable[..., Any], types: Sequence[Any]) -> Callable[..., Any]:
    """Returns a JAX function, traced for arguments shaped like `types`, as a function in the language of `lanes`."""
    traced, result = jaxprs.trace(function, types)

    def restored(nodes: np.ndarray, type_: Any) -> Any:
        graph, kind = GRAPH.get(), arrays.kind_of(type_.dtype)
        if all(node in graph.constants for node in nodes.flat):
            return np.array([graph.constants[node] for node in nodes.flat], kind).reshape(nodes.shape)[()]
        items = [graph.constants.get(node, Value(node, kind)) for node in nodes.ravel().tolist()]
        return array(items).reshape(nodes.shape)[()]

    def inlined(*arguments: Any) -> Any:
        nodes = list(map(_nodes, jax.tree.leaves(arguments), jax.tree.leaves(types)))
        leaves, structure = jax.tree.flatten(result)
        return jax.tree.unflatten(structure, map(restored, scalarize(GRAPH.get(), traced, nodes), leaves))

    return inlined


def _type(items: Any) -> jax.ShapeDtypeStruct:
    items = np.asarray(items)
    kinds = {kind_of(item) for item in (items.flat if items.size else np.zeros(1, items.dtype))}
    if not items.size and items.dtype == object:
        kinds = {FLOAT}
    holds = {BOOL: {BOOL, FLAG}, INT: {INT, INDEX}, UINT: {UINT, INT, INDEX}}
    return jax.ShapeDtypeStruct(items.shape, next((kind for kind in holds if kinds <= holds[kind]), FLOAT))


def _nodes(items: Any, type_: Any) -> np.ndarray:
    return arrays.shaped((node_of(item, str(type_.dtype)) for item in np.asarray(items).flat), type_.shape)
