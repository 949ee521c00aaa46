"""A policy as an ONNX model: its inputs, its outputs and its metadata."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np
import onnx

import jaxrl
from jaxrl.algorithms.policy import Policy
from jaxrl.compiler import Unsupported, jaxprs
from jaxrl.config.errors import ConfigError
from jaxrl.networks.recurrent import memory_size
from jaxrl.tools.export.converter import convert
from jaxrl.tools.export.graph import OnnxGraph, Tensor

_OPSET, _IR_VERSION = 17, 8
_ABOUT = "A deterministic policy, from a batch of raw observations to the env's actions."
_ABOUT_MEMORY = " Give `memory` zeros at the start of an episode, and after that the last `next_memory`."


def of(policy: Policy, origin: Mapping[str, str]) -> Any:
    """The checked ModelProto. `origin` joins its metadata."""
    try:
        graph = _graph(policy)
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
        doc_string=_ABOUT + _ABOUT_MEMORY if memory_size(policy.network) else _ABOUT,
    )
    onnx.helper.set_model_props(model, {**origin, **_spaces(policy)})
    onnx.checker.check_model(model, full_check=True)
    return model


def types(declared: Iterable[Any]) -> dict[str, str]:
    """Of a graph's inputs or outputs, in words."""

    def words(tensor: Any) -> str:
        sizes = ", ".join(size.dim_param or str(size.dim_value) for size in tensor.shape.dim)
        return f"{onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)} [{sizes}]"

    return {one.name: words(one.type.tensor_type) for one in declared}


def _graph(policy: Policy) -> Any:
    """Traces one env's step under `vmap`. The network sees a batch of one, so it may ask for the batch's length."""
    layout, (batch,) = policy.acting_layout, jax.export.symbolic_shape("batch")
    parts = layout.parts
    inputs = [Tensor(part.name, (batch, *part.shape)) for part in parts]
    if size := memory_size(policy.network):
        inputs.append(Tensor("memory", (batch, size)))

    def step(*arrays: jax.Array) -> Any:
        given = dict(zip(parts, arrays, strict=False))
        obs = layout.map(lambda part: given[part].astype("int32" if part.kind == "discrete" else "float32"))
        return policy.step(obs, *arrays[len(parts) :])

    function, shapes = jaxprs.trace(jax.vmap(step), [jax.ShapeDtypeStruct(x.shape, np.float32) for x in inputs])
    graph = OnnxGraph(inputs)
    action, *memory = convert(graph, function, inputs)
    dtype = np.int64 if policy.to_env.gives_integers else np.float32
    outputs: dict[str, Any] = {"action": (graph.cast(action, dtype), dtype, shapes[0].shape)}
    if memory:
        outputs["next_memory"] = (*memory, np.float32, shapes[1].shape)
    return graph.finished(outputs)


def _spaces(policy: Policy) -> dict[str, str]:
    """As strict JSON, in which an infinite bound is null."""
    bounds = {"low": np.array(policy.to_env.low), "high": np.array(policy.to_env.high)}
    action = {name: np.ma.masked_invalid(bound).tolist() for name, bound in bounds.items()}
    observation = {
        part.name: {"kind": part.kind} | ({} if part.dtype == "float32" else {"low": part.low, "high": part.high})
        for part in policy.acting_layout.parts
    }
    return {"observation": json.dumps(observation), "action": json.dumps(action)}
