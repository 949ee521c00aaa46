"""Runs a graph in NumPy, one lane at a time, so that the early stages can be tested without LLVM."""

import jax
import numpy as np

from jaxrl.compiler import jaxprs
from jaxrl.compiler.graph import OPERATIONS
from jaxrl.compiler.scalarize import scalarize


def evaluate(graph, outputs, inputs):
    def value(index, known, carries):
        if index not in known:
            known[index] = compute(graph.nodes[index], index, known, carries)
        return known[index]

    def compute(node, index, known, carries):
        if node.op == "const":
            return graph.constants[index]
        if node.op == "input":
            return inputs[node.detail]
        if node.op == "carry":
            return carries[index]
        if node.op == "exit":
            number, position = node.detail
            if ("loop", number) not in known:
                loop = graph.loops[number]
                state = [value(first, known, carries) for first in loop.first]
                while state[0]:
                    inside, bound = {}, carries | dict(zip(loop.carries, state, strict=True))
                    state = [value(following, inside, bound) for following in loop.following]
                known["loop", number] = state
            return known["loop", number][position]
        with np.errstate(all="ignore"):
            return np.dtype(node.kind).type(OPERATIONS[node.op](*(value(arg, known, carries) for arg in node.args)))

    known = {}
    return [value(output, known, {}) for output in outputs]


def run_in_numpy(graph, function, *arguments):
    """`function(*arguments)` by way of `graph`, as a flat list of scalars."""
    traced, _ = jaxprs.trace(function, arguments)
    return evaluate(graph, scalarize(graph, traced, arguments), flatten(arguments))


def flatten(tree):
    return [scalar for leaf in jax.tree.leaves(tree) for scalar in np.ravel(leaf)]
