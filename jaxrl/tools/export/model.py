"""Builds the ONNX model of a policy: it traces the policy, converts each equation, and adds the metadata."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import onnx

import jaxrl
from jaxrl.algorithms.policy import Policy
from jaxrl.compiler import Unsupported, jaxprs
from jaxrl.config.errors import ConfigError
from jaxrl.tools.export import elementwise, layers, layout
from jaxrl.tools.export.graph import Conversion, OnnxGraph, Tensor, Value

_OPSET, _IR_VERSION = 17, 8
_TYPES = ("float32", "int32", "bool")
_CONVERSIONS: dict[str, Conversion] = {
    "call": lambda graph, equation, *arguments: _convert(graph, equation.params["body"], arguments),
    **elementwise.CONVERSIONS,
    **layout.CONVERSIONS,
    **layers.CONVERSIONS,
}
_Step = Callable[..., dict[str, jax.Array]]
_ABOUT = "A deterministic policy, from a batch of raw observations to the env's actions."
_ABOUT_MEMORY = " Give `memory` zeros at the start of an episode, and after that the last `next_memory`."


def of(policy: Policy, origin: Mapping[str, str]) -> Any:
    """Returns the policy as a checked `onnx.ModelProto`, with `origin` among its metadata."""
    parts = policy.acting_layout.parts
    zeros, structure = jax.tree.flatten_with_path(policy.first_memory(1))
    paths = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in zeros]
    memories = {
        ".".join(filter(None, ["memory", path])): one.shape[1:] for path, (_, one) in zip(paths, zeros, strict=True)
    }

    def step(*arrays: jax.Array) -> dict[str, jax.Array]:
        given = dict(zip(parts, arrays, strict=False))
        obs = policy.acting_layout.map(
            lambda part: given[part].astype("int32" if part.kind == "discrete" else "float32")
        )
        action, memory = policy.step(obs, jax.tree.unflatten(structure, arrays[len(parts) :]))
        later = [one.astype("float32") for one in jax.tree.leaves(memory)]
        return {"action": action} | {f"next_{name}": one for name, one in zip(memories, later, strict=True)}

    inputs = {part.name: part.shape for part in parts} | memories
    return of_function(step, inputs, _ABOUT + _ABOUT_MEMORY * bool(memories), {**origin, **_spaces(policy)})


def of_function(step: _Step, inputs: Mapping[str, tuple[int, ...]], about: str, metadata: Mapping[str, str]) -> Any:
    """Returns a checked model that does `step` for each row of a batch of float32 inputs with these shapes."""
    try:
        graph = _graph(step, inputs)
    except Unsupported as error:
        raise ConfigError(f"cannot export this policy to ONNX: its network uses {error}, so replace that") from None
    except NotImplementedError as error:  # JAX names a primitive that `vmap` does not take.
        raise ConfigError(f"cannot export this policy to ONNX: {str(error).splitlines()[0]}") from None
    model = onnx.helper.make_model(
        graph,
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="jaxrl",
        producer_version=jaxrl.__version__,
        doc_string=about,
    )
    onnx.helper.set_model_props(model, dict(metadata))
    onnx.checker.check_model(model, full_check=True)
    return model


def types(declared: Iterable[Any]) -> dict[str, str]:
    """Returns the type of each of a graph's inputs or outputs, in words such as `float32 [batch, 11]`."""

    def words(tensor: Any) -> str:
        sizes = ", ".join(size.dim_param or str(size.dim_value) for size in tensor.shape.dim)
        return f"{onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)} [{sizes}]"

    return {one.name: words(one.type.tensor_type) for one in declared}


def _graph(step: _Step, shapes: Mapping[str, tuple[int, ...]]) -> Any:
    """Traces one env's step under `vmap`. The network sees a batch of one, so it may ask for the batch's length."""
    (batch,), names = jax.export.symbolic_shape("batch"), list[str]()
    inputs = [Tensor(name, (batch, *shape)) for name, shape in shapes.items()]

    def listed(*arrays: jax.Array) -> list[jax.Array]:
        names[:] = (results := step(*arrays))
        return list(results.values())

    function, types = jaxprs.trace(jax.vmap(listed), [jax.ShapeDtypeStruct(x.shape, np.float32) for x in inputs])
    graph, outputs = OnnxGraph(inputs), {}
    for name, value, type_ in zip(names, _convert(graph, function, inputs), types, strict=True):
        dtype = np.float32 if np.issubdtype(type_.dtype, np.floating) else np.int64
        outputs[name] = graph.cast(value, dtype), dtype, type_.shape
    return graph.finished(outputs)


def _convert(graph: OnnxGraph, function: jaxprs.Function, arguments: Sequence[Value]) -> list[Value]:
    """Adds the nodes of each equation of a traced function to the graph, and returns the function's results."""
    values = dict(zip(function.inputs, arguments, strict=True))

    def read(atom: jaxprs.Atom) -> Value:
        return atom if isinstance(atom, np.ndarray) else values[atom]

    for equation in function.equations:
        if equation.primitive not in _CONVERSIONS:
            raise Unsupported(f"the primitive `{equation.primitive}`")
        if others := [one.dtype for one in equation.types if str(one.dtype) not in _TYPES]:
            raise Unsupported(f"the primitive `{equation.primitive}` with a result of type {others[0]}")
        results = _CONVERSIONS[equation.primitive](graph, equation, *map(read, equation.inputs))
        listed = results if isinstance(results, list) else [results]
        for output, x, type_ in zip(equation.outputs, listed, equation.types, strict=True):
            values[output] = dataclasses.replace(x, shape=type_.shape) if isinstance(x, Tensor) else x
    return list(map(read, function.outputs))


def _spaces(policy: Policy) -> dict[str, str]:
    """Describes the observation and the action as strict JSON, in which an infinite bound is null."""
    bounds = {"low": np.array(policy.to_env.low), "high": np.array(policy.to_env.high)}
    action = {name: np.ma.masked_invalid(bound).tolist() for name, bound in bounds.items()}
    observation = {
        part.name: {"kind": part.kind} | ({} if part.dtype == "float32" else {"low": part.low, "high": part.high})
        for part in policy.acting_layout.parts
    }
    return {"observation": json.dumps(observation), "action": json.dumps(action)}
