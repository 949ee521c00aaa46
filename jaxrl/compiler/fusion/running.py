"""Runs a traced function again, with each group of steps as one call of a kernel, also inside loops and branches."""

import contextlib
import functools
import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr_consts

from jaxrl.compiler import expansions, jaxprs, pipeline
from jaxrl.compiler.call import defaults_to_cpu
from jaxrl.compiler.fusion import axes, draws
from jaxrl.compiler.fusion.groups import Group, Plan, Use, in_words
from jaxrl.compiler.fusion.steps import Step, Value, as_numpy, lay_out
from jaxrl.compiler.graph import Unsupported
from jaxrl.compiler.transposing import Source


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a function of pytrees that gives the same up to rounding, with kernels for the code that `rows` marks.

    It is for use inside `jit`. Off a CPU, without `jit` and for derivatives, the plain function stands in.
    """

    @functools.wraps(function, ["__name__"], [])
    def call(*arguments: Any) -> Any:
        leaves = jax.tree.leaves(arguments)
        if not _may_call_kernels(leaves):
            return function(*arguments)
        closed, structure = _traced(function, arguments)
        run = jax.custom_jvp(lambda *leaves: _run(closed, leaves, ()))
        run.defjvp(functools.partial(jax.jvp, jaxpr_as_fun(closed)))
        return jax.tree.unflatten(structure, run(*leaves))

    return call


def left_to_xla(function: Callable[..., Any], *arguments: Any) -> list[str]:
    """Names what keeps marked code on batches out of the kernels, apart from calls of other kernels or of the host."""
    closed = _traced(function, arguments)[0]
    return sorted(set(_obstacles(closed, ())))


def _may_call_kernels(arrays: Sequence[Any]) -> bool:
    if not defaults_to_cpu() or jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        return False
    is_tracked = any(jax.typeof(array).manual_axis_type.varying for array in arrays)
    return not (is_tracked or jax.sharding.get_abstract_mesh().explicit_axes)


def _traced(function: Callable[..., Any], arguments: Sequence[Any]) -> tuple[Any, Any]:
    """Returns the function's jaxpr without its dead code, which XLA could not take out of a kernel."""
    closed, result = jax.make_jaxpr(function, return_shape=True)(*arguments)
    live, _, _ = dce_jaxpr_consts(closed.jaxpr, [True] * len(closed.jaxpr.outvars), instantiate=True)
    return ClosedJaxpr(live, closed.consts), jax.tree.structure(result)


def _run(closed: Any, arguments: Sequence[Any], counts: tuple[int, ...]) -> list[Any]:
    steps: list[Step] = []
    results = lay_out(closed, list(map(Value.of, arguments, closed.in_avals)), counts, steps)
    made: dict[Value, Any] = {}

    def read(value: Value) -> Any:
        return made[value] if value.step else value.given

    for item in Plan(steps, results).order:
        if isinstance(item, Group):
            made.update(zip(item.outputs, _call(item, list(map(read, item.operands))), strict=True))
        else:
            made.update(zip(item.outputs, _apply(item, list(map(read, item.inputs))), strict=True))
    return [read(value) if value.step else jnp.asarray(value.given) for value in results]


def _bind(step: Step, operands: Sequence[Any], params: dict[str, Any]) -> list[Any]:
    primitive = step.equation.primitive
    with step.equation.ctx.manager:
        results = primitive.bind(*operands, **primitive.get_bind_params(params))
    return results if primitive.multiple_results else [results]


def _apply(step: Step, operands: list[Any]) -> Sequence[Any]:
    """Hands a step to JAX. The bodies of a loop or a branch are traced anew, so that they get kernels too."""
    params = step.equation.params

    def body(closed: Any, constants: Sequence[Any]) -> Callable[[Sequence[Any]], list[Any]]:
        return lambda others: _run(closed, [*constants, *others], step.rows)

    if step.name == "while":
        first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        test = body(params["cond_jaxpr"], operands[:first])
        if not params["cond_jaxpr"].out_avals[0].shape:  # Under `vmap`, each row may have a test of its own.
            return jax.lax.while_loop(
                lambda carry: test(carry)[0], body(params["body_jaxpr"], operands[first:second]), operands[second:]
            )
    if step.name == "scan":
        constants, carries = jaxprs.scan_counts(step.equation)
        one = body(params["jaxpr"], operands[:constants])

        def scanned(carry: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
            results = one([*carry, *row])
            return results[:carries], results[carries:]

        options = {name: params[name] for name in ("length", "reverse", "unroll")}
        last, stacked = jax.lax.scan(scanned, operands[constants:][:carries], operands[constants:][carries:], **options)
        return [*last, *stacked]
    if step.name == "cond" and not params.get("branches_platforms"):
        return jax.lax.switch(operands[0], [body(branch, operands[1:]) for branch in params["branches"]], [])
    if draws.is_draw(step):
        with contextlib.suppress(Unsupported):
            return [draws.drawn(step, operands)]
    return _bind(step, operands, params)


def _call(group: Group, operands: list[Any]) -> list[jax.Array]:
    """Runs a group on whole arrays. A kernel takes them with their rows first, and keys as their words."""
    outputs: list[Use] = list(group.outputs.items())

    def types(uses: Sequence[Use]) -> list[jax.ShapeDtypeStruct]:
        shapes = [(in_words(value, place), place) for value, place in uses]
        shapes = [(shape[: place[1]] + shape[place[1] + 1 :] if place else shape, place) for shape, place in shapes]
        dtypes = [expansions.in_words(value.aval).dtype for value, _ in uses]
        return [jax.ShapeDtypeStruct(shape, dtype) for (shape, _), dtype in zip(shapes, dtypes, strict=True)]

    def of_one_row(*given: jax.Array) -> list[jax.Array]:
        arrays = {
            use: _typed(use[0], one.reshape(in_words(*use))) for use, one in zip(group.inputs, given, strict=True)
        }
        for step, form in group.steps:
            results = _bind(step, [arrays.get(use, use[0].given) for use in form.uses], form.params)
            arrays.update(((value, form.place), one) for value, one in zip(step.outputs, results, strict=True))
        return [
            _words(use[0], arrays[use]).reshape(like.shape) for use, like in zip(outputs, results_like, strict=True)
        ]

    results_like, sources = types(outputs), [_source(group, use) for use in group.inputs]
    given = [
        jnp.moveaxis(_words(value, array), place[1], 0) if place else _words(value, array)
        for (value, place), array in zip(group.inputs, operands, strict=True)
    ]
    try:
        with jax.core.eval_context():
            kernel = pipeline.cached_rows_kernel(
                _identity(group), of_one_row, types(group.inputs), results_like, group.rows, sources
            )
        # To a kernel, what a single row shares is that row's own.
        shared = [group.rows == 1 and not place for _, place in group.inputs]
        results = kernel(*(one[None] if is_shared else one for one, is_shared in zip(given, shared, strict=True)))
    except Unsupported:  # The networks' kernels have said so, if it is the machine that cannot run any.
        given = [
            array.at[given[source.picks].ravel()].get(mode="clip", wrap_negative_indices=False)
            if source.table
            else array
            for array, source in zip(given, sources, strict=True)
        ]
        results = jax.vmap(of_one_row, [place and 0 for _, place in group.inputs], axis_size=group.rows)(*given)
    return [
        _typed(value, jnp.moveaxis(one, 0, place[1] if place else 0))
        for one, (value, place) in zip(results, outputs, strict=True)
    ]


def _source(group: Group, use: Use) -> Source:
    if use in group.picked:
        table, picks = group.picked[use]
        return Source(group.rows, table.aval.shape[0], group.inputs.index(picks))
    return Source(1 if use[1] else group.rows)


def _words(value: Value, array: Any) -> jax.Array:
    return jax.random.key_data(array) if expansions.is_key(value.aval) else jnp.asarray(array, value.aval.dtype)


def _typed(value: Value, words: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32") if expansions.is_key(value.aval) else words


def _identity(group: Group) -> bytes:
    """Spells out all that a group computes, so that edited code can never find an old kernel."""
    counter = itertools.count()
    numbers = {use: next(counter) for use in group.inputs}
    digest = hashlib.sha256(repr([(in_words(*use), str(use[0].aval.dtype)) for use in group.inputs]).encode())
    for step, form in group.steps:
        operands = [numbers[use] if use in numbers else _spelt(use[0]) for use in form.uses]
        params = sorted((name, str(value)) for name, value in form.params.items())
        with step.equation.ctx.manager:
            digest.update(repr((step.name, operands, params, jax.threefry_partitionable.value)).encode())
        numbers |= {(value, form.place): next(counter) for value in step.outputs}
    digest.update(repr([numbers[use] for use in group.outputs.items()]).encode())
    return digest.digest()


def _spelt(constant: Value) -> tuple[str, tuple[int, ...], bytes]:
    return str(constant.aval.dtype), constant.aval.shape, as_numpy(constant).tobytes()


def _obstacles(closed: Any, counts: tuple[int, ...]) -> Iterator[str]:
    steps: list[Step] = []
    plan = Plan(steps, lay_out(closed, [Value(aval) for aval in closed.in_avals], counts, steps))
    if any(group.is_too_large for group in plan.groups):
        yield "more code than a kernel takes"
    for step in plan.order:
        if isinstance(step, Group) or step in plan.forms or step.name in ("ffi_call", *axes.LAYOUT):
            continue
        params = step.equation.params
        if step.name == "scan":
            yield from _obstacles(params["jaxpr"], step.rows)
        elif any(set(value.aval.shape[:1]) & set(step.rows) for value in step.outputs):
            yield f"`{step.name}` on large arrays or other types" if step.name in axes.RULES else f"`{step.name}`"
