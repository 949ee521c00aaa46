"""Runs the layers of any flax module as kernels, by intercepting flax's calls of them.

Each `Dense`, `Conv` and `LayerNorm` becomes a primitive. Around the outermost module, `joined` then makes one program
of each chain of those. A layer is taken only if all its options are known to mean what the kernel does.
"""

import contextlib
import contextvars
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.compiler import defaults_to_cpu
from jaxrl.kernels import layers, primitives
from jaxrl.kernels.joining import joined
from jaxrl.kernels.program import MOST_WEIGHTS, MOST_WIDTH, Window
from jaxrl.networks import private
from jaxrl.networks.matmul import matmul, product

_WANTED = contextvars.ContextVar("use_kernels", default=False)
_INSIDE = contextvars.ContextVar("inside_a_module", default=False)
_COMMON = ("parent", "name", "use_bias", "bias_init", "kernel_init", "precision", "features")
_OPTIONS: dict[Any, tuple[str, ...]] = {
    nn.Dense: (*_COMMON, "dot_general"),
    nn.Conv: (*_COMMON, "kernel_size", "strides", "padding"),
    nn.LayerNorm: (*_COMMON, "use_scale", "scale_init", "epsilon", "use_fast_variance"),
}
"""These options of each layer may differ from their defaults. Its `dtype` may also be float32."""


@contextlib.contextmanager
def use_kernels() -> Iterator[None]:
    """Lets the flax modules that are traced inside this context, or this decorated function, run as kernels on a CPU.

    The results differ only by rounding. Elsewhere networks stay plain JAX, so that a saved policy can be exported.

    >>> with parts.use_kernels():
    ...     "jaxrl_layers" in str(jax.make_jaxpr(lambda obs: policy.forward(obs))(jnp.zeros((2, 4))))
    True
    """
    if _WANTED.get() or not defaults_to_cpu() or jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        yield
        return
    with _set(_WANTED), nn.intercept_methods(_intercept):
        yield


def convolution(layer: nn.Module, x: jax.Array, window: Window) -> jax.Array | None:
    """Returns the convolution of x with a layer's weights, if kernels are wanted and can do it."""
    if not _WANTED.get() or layer.is_initializing() or min(window.positions(x.shape[1:])) < 1:
        return None
    inner, channels = math.prod(window.size) * x.shape[-1], layer.features
    kernel, bias = _weights(layer, "kernel"), _weights(layer, "bias", 0)
    shapes = [(inner, channels), (*window.size, x.shape[-1], channels)]
    if not (
        _serves(x, kernel, bias) and kernel.shape in shapes and bias.shape == (channels,) and _fits(inner, channels)
    ):
        return None
    shape = (*window.positions(x.shape[1:]), channels)
    return layers.apply("convolution", x, [kernel.reshape(inner, channels), bias], shape, window)


def _intercept(call: Any, arguments: Any, keywords: Any, context: Any) -> Any:
    module, is_outermost, result = context.module, not _INSIDE.get(), None
    is_last = call is context.orig_method  # Otherwise someone else's interceptor is still to see the call.
    with _set(_INSIDE):
        if is_last and context.method_name == "__call__" and module.scope is not None and not module.is_initializing():
            if type(module) not in _OPTIONS:
                # Under a decorator such as `nn.vmap`, this call is only a part of what `apply` would run.
                is_whole = is_outermost and getattr(type(module).__call__, "__wrapped__", None) is call.func
                result = _whole(module, arguments, keywords) if is_whole else None
            elif len(arguments) == 1 and not keywords and _has_known_options(module) and _serves(arguments[0]):
                result = _LAYERS[type(module)](module, arguments[0])
        return call(*arguments, **keywords) if result is None else result


def _whole(module: Any, arguments: Any, keywords: Any) -> Any:
    """Returns the outputs of the outermost module with its layers joined, or None if it cannot be traced by itself.

    Flax lets no trace begin in the middle of an `apply`, so this applies the module anew. That would lose new state,
    repeat random keys, and show the call twice to another interceptor. With any of those, each layer runs by itself.
    """
    if module.path or module.scope.mutable or module.scope.rngs or private.interceptor_count() > 1:
        return None
    unbound, variables = module.unbind()
    structure: Any = None

    def arrays() -> list[jax.Array]:
        nonlocal structure
        leaves, structure = jax.tree.flatten(unbound.apply(variables, *arguments, **keywords))
        if not all(isinstance(leaf, jax.Array) for leaf in leaves):
            raise _NotArrays
        return leaves

    try:
        leaves = joined(arrays)
    except (_NotArrays, jax.errors.JAXTypeError, flax.errors.JaxTransformError):
        return None
    return jax.tree.unflatten(structure, leaves)


class _NotArrays(Exception):
    """A module returned something that a traced function cannot."""


def _dense(layer: Any, x: jax.Array) -> jax.Array | None:
    kernel, bias, shape = _weights(layer, "kernel"), _weights(layer, "bias", 0), (x.shape[-1], layer.features)
    if not (layer.dot_general in (None, product) and _serves(x, kernel, bias)):
        return None
    if (kernel.shape, bias.shape) != (shape, shape[1:]):
        return None
    if not _fits(*shape):
        return matmul(x, kernel) + bias if x.ndim == 2 else None
    return layers.apply("dense", x, [kernel, bias], (*x.shape[1:-1], layer.features))


def _conv(layer: Any, x: jax.Array) -> jax.Array | None:
    size, stride = np.atleast_1d(layer.kernel_size).tolist(), np.atleast_1d(layer.strides or 1).tolist()
    if x.ndim != 4 or len(size) != 2 or len(stride) != (2 if np.ndim(layer.strides) else 1):
        return None
    window = Window((size[0], size[1]), (stride[0], stride[-1]))
    if layer.padding in ("SAME", "VALID"):
        padding: Any = jax.lax.padtype_to_pads(x.shape[1:3], *window, layer.padding)
    elif isinstance(layer.padding, str):
        return None
    else:
        padding = nn.linear.canonicalize_padding(layer.padding, 2)
    sides = [(0, 0, 0), *((int(before), int(after), 0) for before, after in padding), (0, 0, 0)]
    return convolution(layer, jax.lax.pad(x, jnp.float32(0), sides) if np.any(padding) else x, window)


def _layer_norm(layer: Any, x: jax.Array) -> jax.Array | None:
    weights = [_weights(layer, "scale", 1, x.shape[-1]), _weights(layer, "bias", 0, x.shape[-1])]
    if not (_serves(x, *weights) and all(one.shape == x.shape[-1:] for one in weights) and x.shape[-1] <= MOST_WIDTH):
        return None
    if not (isinstance(layer.epsilon, float) and layer.epsilon > 0):  # The rows that fill a block have no variance.
        return None
    return layers.apply("layer_norm", x, weights, x.shape[1:], layer.epsilon)


_LAYERS: dict[Any, Callable[[Any, jax.Array], jax.Array | None]] = {
    nn.Dense: _dense,
    nn.Conv: _conv,
    nn.LayerNorm: _layer_norm,
}


def _has_known_options(layer: Any) -> bool:
    def is_known(field: dataclasses.Field[Any]) -> bool:
        value = getattr(layer, field.name)
        return value is field.default or (field.name in ("dtype", "param_dtype") and value in (jnp.float32, "float32"))

    return all(field.name in _OPTIONS[type(layer)] or is_known(field) for field in dataclasses.fields(layer))


def _weights(layer: Any, name: str, neutral: float | None = None, width: int = 0) -> Any:
    """Returns a layer's weights of this name, or the `neutral` ones if it is set to do without."""
    if neutral is not None and not getattr(layer, f"use_{name}"):
        return jnp.full(width or layer.features, neutral, jnp.float32)
    return layer.get_variable("params", name)


def _serves(x: Any, *weights: Any) -> bool:
    arrays = [x, *weights]
    return all(isinstance(one, jax.Array | np.ndarray) for one in arrays) and x.ndim > 1 and primitives.serves(arrays)


def _fits(inputs: int, outputs: int) -> bool:
    return inputs * outputs <= MOST_WEIGHTS and max(inputs, outputs) <= MOST_WIDTH


@contextlib.contextmanager
def _set(flag: contextvars.ContextVar[bool]) -> Iterator[None]:
    token = flag.set(True)
    try:
        yield
    finally:
        flag.reset(token)
