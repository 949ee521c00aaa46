"""Calls NumPy code from a compiled program through Warp's own bridge.

XLA's disk cache refuses a program that has one of JAX's callbacks, even in a branch that is never taken. To XLA, a call
through Warp is a custom call like those of the step itself. `compiler/redo.py` does the same for our own kernels,
but only on a CPU, where it can reach into XLA's buffers.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import warp

_FUNCTIONS: list[Callable[[np.ndarray], np.ndarray]] = []
"""One for each call that was traced. A program names its own by the index."""


def call(function: Callable[..., Any], like: Any, *arguments: Any) -> Any:
    """Returns `function(*arguments)`, which has the shapes of `like`. All arrays go there and back as float32."""
    taken, given = jax.eval_shape(lambda: (arguments, like))
    _FUNCTIONS.append(lambda packed: _packed(np, function(*_unpacked(packed, taken))))
    bridge = warp.jax_callable(_on_host, graph_mode=warp.JaxCallableGraphMode.NONE, has_side_effect=True)
    size = sum(leaf.size for leaf in jax.tree.leaves(given))
    (packed,) = bridge(_packed(jnp, arguments), len(_FUNCTIONS) - 1, output_dims=size)
    return _unpacked(packed, given)


def _on_host(arguments: warp.array[float], index: int, results: warp.array[float]) -> None:
    _wait(arguments.device)  # `numpy` copies on another stream than XLA's.
    computed = _FUNCTIONS[index](arguments.numpy())
    results.assign(computed)
    _wait(results.device)


def _wait(device: Any) -> None:
    if device.is_cuda:
        warp.synchronize_stream(device.stream)


def _packed(xp: Any, tree: Any) -> Any:
    return xp.concatenate([leaf.ravel().astype(xp.float32) for leaf in jax.tree.leaves(tree)])


def _unpacked(packed: Any, shapes: Any) -> Any:
    leaves, start = [], 0
    for leaf in jax.tree.leaves(shapes):
        leaves.append(packed[start : (start := start + math.prod(leaf.shape))].reshape(leaf.shape).astype(leaf.dtype))
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)
