"""Expresses a perceptron as JAX primitives that a CPU runs as generated kernels.

XLA runs a small network as dozens of operations, and hands each product to its threads, which takes longer than the
product. Here the values are one call and the gradients another.
"""

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from jaxrl.compiler import Target
from jaxrl.kernels import loops, perceptron, primitives
from jaxrl.kernels.primitives import Arrays, primitive

ACTIVATIONS: dict[Any, str] = {jnp.tanh: "tanh", jax.nn.relu: "relu", jax.nn.elu: "elu"}
_SLOPES = {"tanh": lambda y: 1 - y * y, "relu": lambda y: y > 0, "elu": lambda y: jnp.minimum(y + 1, 1)}
_WANTED = contextvars.ContextVar("use_kernels", default=False)


@contextlib.contextmanager
def use_kernels() -> Iterator[None]:
    """Lets each `MLP` that is traced inside this context, or this decorated function, run as kernels on a CPU.

    The results differ only by rounding. Elsewhere networks stay plain JAX, so that a saved policy can be exported.

    >>> with parts.use_kernels():
    ...     "jaxrl_mlp" in str(jax.make_jaxpr(lambda obs: policy.forward(obs))(jnp.zeros((2, 4))))
    True
    """
    token = _WANTED.set(True)
    try:
        yield
    finally:
        _WANTED.reset(token)


def wanted() -> bool:
    return _WANTED.get()


def serves(x: jax.Array, weights: Arrays, biases: Arrays) -> bool:
    narrow = max(max(one.shape) for one in weights) <= perceptron.MOST_WIDTH
    return narrow and x.ndim == 2 and primitives.serves([x, *weights, *biases])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def mlp(activation: str, x: jax.Array, weights: Arrays, biases: Arrays) -> jax.Array:
    """Returns the output for x [batch, inputs]. The last layer has no activation."""
    return _values.bind(x, *weights, *biases, activation=activation, axes=0)[-1]


@mlp.defjvp
def _mlp_jvp(activation: str, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    x, weights, biases = primals
    *hidden, y = _values.bind(x, *weights, *biases, activation=activation, axes=0)
    return y, _change.bind(x, *hidden, *weights, *jax.tree.leaves(tangents), activation=activation, axes=0)[0]


def _plain_values(x: jax.Array, *params: jax.Array, activation: str) -> Arrays:
    """Returns the values of each layer. `params` are the weights of each layer, and then the bias of each."""
    depth, values = len(params) // 2, [x]
    for layer in range(depth):
        y = values[-1] @ params[layer] + params[depth + layer]
        values.append(y if layer == depth - 1 else getattr(jax.nn, activation)(y))
    return values[1:]


def _plain_change(*operands: jax.Array, activation: str) -> Arrays:
    """Returns the output's tangent, from the layers' inputs, their weights and the tangents of x and `params`."""
    depth = len(operands) // 4
    inputs, weights, (change, *changes) = operands[:depth], operands[depth : 2 * depth], operands[2 * depth :]
    for layer in range(depth):
        change = change * _SLOPES[activation](inputs[layer]) if layer else change
        change = change @ weights[layer] + inputs[layer] @ changes[layer] + changes[depth + layer]
    return [change]


def _plain_gradients(*operands: jax.Array, activation: str, of_input: bool, of_weights: bool) -> Arrays:
    """Computes the transpose of `_plain_change`. The last operand is the output's gradient."""
    depth, gradient = len(operands) // 2, operands[-1]
    weights: list[jax.Array] = []
    biases: list[jax.Array] = []
    for layer in reversed(range(depth)):
        weights, biases = [operands[layer].T @ gradient, *weights], [gradient.sum(axis=0), *biases]
        gradient = gradient @ operands[depth + layer].T
        gradient = gradient * _SLOPES[activation](operands[layer]) if layer else gradient
    found = [gradient] if of_input else []
    return [*found, *weights, *biases] if of_weights else found


def _transpose_change(cotangents: Any, *operands: Any, **options: Any) -> list[Any]:
    depth = len(operands) // 4
    asked = [ad.is_undefined_primal(one) for one in operands]
    of_input, of_weights = asked[2 * depth], any(asked[2 * depth + 1 :])
    if isinstance(cotangents[0], ad.Zero):
        return [None] * len(operands)
    found = _gradients.bind(*operands[: 2 * depth], *cotangents, of_input=of_input, of_weights=of_weights, **options)
    first = 2 * depth if of_input else 2 * depth + 1
    padded = [None] * first + found + [None] * 2 * depth
    return [one if is_asked else None for one, is_asked in zip(padded, asked, strict=False)]


def _kernel_values(x: jax.Array, *params: jax.Array, activation: str) -> Arrays:
    net = _describe(x, params[: len(params) // 2], activation)
    return [_joined(y, len(x)) for y in perceptron.forward(net, Target.host())(_blocks(x, net), *params)]


def _kernel_gradients(*operands: jax.Array, activation: str, of_input: bool, of_weights: bool) -> Arrays:
    x, depth = operands[0], len(operands) // 2
    net = _describe(x, operands[depth:-1], activation)
    *inputs, gradient = (_blocks(one, net) for one in (*operands[:depth], operands[-1]))
    found = perceptron.backward(net, of_input, of_weights, Target.host())(*inputs, *operands[depth:-1], gradient)
    # XLA does a few additions in passing, but makes a sum an operation of its own.
    per_block = found[1:] if of_input else found
    sums = [functools.reduce(jnp.add, one) if net.blocks <= 8 else one.sum(axis=0) for one in per_block]
    return [_joined(found[0], len(x)), *sums] if of_input else sums


def _describe(x: jax.Array, weights: Arrays, activation: str) -> perceptron.Perceptron:
    widths = (x.shape[1], *(one.shape[1] for one in weights))
    return perceptron.Perceptron(*loops.split(len(x), perceptron.MOST_ROWS), widths, activation)


def _blocks(matrix: jax.Array, net: perceptron.Perceptron) -> jax.Array:
    """Cuts the rows into blocks. Rows of zeros fill the last block, and add nothing to a gradient."""
    return jnp.pad(matrix, ((0, net.blocks * net.rows - len(matrix)), (0, 0))).reshape(net.blocks, net.rows, -1)


def _joined(blocks: jax.Array, rows: int) -> jax.Array:
    return jax.lax.collapse(blocks, 0, 2)[:rows]


_values = primitive("mlp_values", _plain_values, _kernel_values)
_gradients = primitive("mlp_gradients", _plain_gradients, _kernel_gradients)
_change = primitive("mlp_change", _plain_change)
ad.primitive_transposes[_change] = _transpose_change
