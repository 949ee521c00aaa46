"""Expands a traced function to scalars: runs it on arrays of graph values, and turns its control flow into masks."""

import contextlib
import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxrl.compiler import arrays
from jaxrl.compiler.arrays import Array, flat, unflat
from jaxrl.compiler.graph import BOOL, FLOAT, INT, Graph, Unsupported
from jaxrl.compiler.jaxprs import Equation, Function
from jaxrl.compiler.primitives import RULES
from jaxrl.compiler.primitives.indexing import pick


def scalarize(graph: Graph, function: Function, input_types: Sequence[Any]) -> list[int]:
    """Adds `function` to `graph`. Input slots and the returned outputs are the arrays' elements, in order."""
    kinds = [arrays.kind_of(type_.dtype) for type_ in input_types for _ in range(type_.size)]
    slots = [graph.input(slot, kind) for slot, kind in enumerate(kinds)]
    return flat(_Interpreter(graph).call(unflat(slots, input_types), body=function))


def spoil_unless_finite(graph: Graph, outputs: Sequence[int]) -> list[int]:
    """Makes every float output NaN where any input is not finite, which fast maths could otherwise hide."""
    finite = graph.const(True, BOOL)
    for value in [value for value, node in enumerate(graph.nodes) if (node.op, node.kind) == ("input", FLOAT)]:
        finite = graph.apply("and", finite, graph.apply("lt", graph.apply("abs", value), graph.const(np.inf, FLOAT)))
    nan = graph.const(np.nan, FLOAT)
    return [graph.apply("select", finite, value, nan) if graph.kind(value) == FLOAT else value for value in outputs]


class _Interpreter:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.wanted = graph.const(True, BOOL)
        """The lanes whose result here is used. A loop does not wait for others, on whose values it might never end."""

    def call(self, args: Sequence[Array], *, body: Function) -> list[Array]:
        values: dict[Hashable, Array] = dict(zip(body.inputs, args, strict=True))

        def read(atom: Any) -> Array:
            return arrays.constant(self.graph, atom) if isinstance(atom, np.ndarray) else values[atom]

        for equation in body.equations:
            results = self._run(equation, [read(atom) for atom in equation.inputs])
            for variable, result, type_ in zip(equation.outputs, results, equation.types, strict=True):
                values[variable] = np.asarray(result, np.int64).reshape(type_.shape)
        return [read(atom) for atom in body.outputs]

    def _run(self, equation: Equation, args: list[Array]) -> Sequence[Array]:
        control: dict[str, Any] = {"call": self.call, "cond": self._cond, "while": self._while}
        if equation.primitive in control:
            return control[equation.primitive](args, **equation.params)
        if equation.primitive == "scan":
            return self._scan(args, equation.types, **equation.params)
        if equation.primitive not in RULES:
            raise Unsupported(f"the primitive `{equation.primitive}`")
        for type_ in equation.types:
            arrays.kind_of(type_.dtype)
        result = RULES[equation.primitive](self.graph, equation, *args)
        return result if isinstance(result, list) else [result]

    @contextlib.contextmanager
    def _only(self, lanes: int) -> Iterator[None]:
        outer, self.wanted = self.wanted, self.graph.apply("and", self.wanted, lanes)
        yield
        self.wanted = outer

    def _cond(self, args: list[Array], *, branches: Sequence[Function]) -> list[Array]:
        """Runs every branch and selects the results, since lanes may disagree. A constant choice runs only one."""
        graph, index = self.graph, args[0].item()
        if index in graph.constants:
            return self.call(args[1:], body=branches[graph.constants[index]])
        results = []
        for number, branch in enumerate(branches):
            with self._only(graph.apply("eq", index, graph.const(number, INT))):
                results.append(self.call(args[1:], body=branch))
        return [pick(graph, index, options) for options in zip(*results, strict=True)]

    def _while(
        self, args: list[Array], *, test: Function, body: Function, test_constants: int, body_constants: int
    ) -> list[Array]:
        """Runs until the slowest lane is done. A lane that is done keeps its values."""
        graph, split = self.graph, test_constants + body_constants
        test_args, body_args, start = args[:test_constants], args[test_constants:split], args[split:]

        def goes_on(state: list[Array]) -> int:
            return graph.apply("and", self.wanted, self.call(test_args + state, body=test)[0].item())

        def trip(carries: list[int]) -> list[int]:
            running, *old = carries
            with self._only(running):
                new = self.call(body_args + unflat(old, start), body=body)
                return [goes_on(new), *map(functools.partial(graph.apply, "select", running), flat(new), old)]

        return unflat(graph.loop([goes_on(start), *flat(start)], trip, trips=2)[1:], start)

    def _scan(
        self,
        args: list[Array],
        types: list[Any],
        *,
        body: Function,
        length: int,
        reverse: bool,
        constants: int,
        carries: int,
    ) -> list[Array]:
        """Makes a loop with no mask, as all lanes make the same trips. Each stacked operand costs `length` selects."""
        graph = self.graph
        fixed, stacked = args[:constants], args[constants + carries :]
        blanks = [arrays.constant(graph, np.zeros(type_.shape, type_.dtype)) for type_ in types[carries:]]
        start = args[constants : constants + carries] + blanks
        if length == 0:
            return start
        first, last, stride = (graph.const(n, INT) for n in ((length - 1, 0, -1) if reverse else (0, length - 1, 1)))
        positions = arrays.constant(graph, np.arange(length, dtype=INT))

        def trip(values: list[int]) -> list[int]:
            index, state = values[1], unflat(values[2:], start)
            new = self.call(fixed + state[:carries] + [pick(graph, index, list(x)) for x in stacked], body=body)
            here = arrays.apply(graph, "eq", positions, index)
            logs = [
                arrays.apply(graph, "select", here.reshape(-1, *[1] * row.ndim), row, log)
                for row, log in zip(new[carries:], state[carries:], strict=True)
            ]
            return [graph.apply("ne", index, last), graph.apply("add", index, stride), *flat(new[:carries] + logs)]

        return unflat(graph.loop([graph.const(True, BOOL), first, *flat(start)], trip, length)[2:], start)
