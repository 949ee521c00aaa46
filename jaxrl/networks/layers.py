"""The layers that all our networks are made of."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.networks import fused
from jaxrl.networks.matmul import matmul

ACTIVATIONS = {name: function for function, name in fused.ACTIVATIONS.items()}
_ATARI_CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
"""Each layer has its channels, kernel size and stride (Mnih et al. 2015). They need `_ATARI_SIDE` pixels a side."""
_ATARI_SIDE = 36
_MINATAR_CONVOLUTIONS = ((16, 3, 1),)
"""Smaller images go through this single layer (Young and Tian 2019)."""


def dense(x: jax.Array, width: int, gain: float | None) -> jax.Array:
    """Applies a new dense layer to x [batch, inputs]. Its weights start orthogonal with a gain, else as PyTorch's."""

    def uniform(key: jax.Array, shape: Any, dtype: Any = jnp.float32) -> jax.Array:
        return jax.random.uniform(key, shape, dtype, -1, 1) / math.sqrt(max(x.shape[-1], 1))

    def product(x: jax.Array, weights: jax.Array, *_: Any, **__: Any) -> jax.Array:
        return matmul(x, weights)

    weights, bias = (uniform, uniform) if gain is None else (_orthogonal(gain), nn.initializers.zeros)
    return nn.Dense(width, kernel_init=weights, bias_init=bias, dot_general=product)(x)


def _orthogonal(gain: float) -> Callable[..., jax.Array]:
    """Returns an orthogonal initialiser that factorises one matrix at a time under `vmap`.

    On a CPU, jaxlib's batched QR holds one of XLA's threads while it waits for others. With as many layers as threads,
    all of them may wait for ever.
    """

    def draw(key: jax.Array, shape: Any, dtype: Any = jnp.float32) -> jax.Array:
        return jax.custom_batching.sequential_vmap(lambda key: nn.initializers.orthogonal(gain)(key, shape, dtype))(key)

    return draw


class MLP(nn.Module):
    """Maps x [batch, inputs] through hidden layers and a linear head to [batch, outputs].

    With tanh, ReLU or ELU, it can run as kernels: see `use_kernels`. With a `head_gain`, the weights start orthogonal,
    and otherwise uniform as PyTorch's do.

    >>> parts.MLP(hidden=(8,), outputs=3).init_with_output(key, jnp.zeros((2, 4)))[0].shape
    (2, 3)
    """

    hidden: tuple[int, ...]
    outputs: int
    activation: Callable[[jax.Array], jax.Array] = nn.relu
    head_gain: float | None = None

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        watched = self.is_initializing() or self.is_mutable_collection("intermediates")
        if fused.wanted() and not watched and self.activation in fused.ACTIVATIONS:
            layers: list[Any] = [self.get_variable("params", f"Dense_{depth}") for depth in range(len(self.hidden) + 1)]
            weights, biases = ([layer[name] for layer in layers] for name in ("kernel", "bias"))
            if fused.serves(x, weights, biases):
                return fused.mlp(fused.ACTIVATIONS[self.activation], x, weights, biases)
        for width in self.hidden:
            x = self.activation(dense(x, width, self.head_gain and math.sqrt(2)))
        return dense(x, self.outputs, self.head_gain)


class Encoder(nn.Module):
    """Joins the arrays of an observation into features [batch, n]. Images, [batch, h, w, c], are convolved.

    With `keys` it takes only those entries of a dictionary.
    """

    gain: float | None = None
    keys: tuple[str, ...] = ()
    center_images: bool = False

    @nn.compact
    def __call__(self, obs: Any) -> jax.Array:
        arrays = jax.tree.leaves({key: obs[key] for key in self.keys} or obs)
        return jnp.concatenate([self._image(x) if x.ndim == 4 else x for x in arrays], axis=1)

    def _image(self, x: jax.Array) -> jax.Array:
        x = x - x.mean(axis=(1, 2), keepdims=True) if self.center_images else x
        large = min(x.shape[1:3]) >= _ATARI_SIDE
        for channels, size, stride in _ATARI_CONVOLUTIONS if large else _MINATAR_CONVOLUTIONS:
            patches = _patches(x, size, stride)
            x = nn.relu(dense(jax.lax.collapse(patches, 0, 3), channels, self.gain)).reshape(*patches.shape[:3], -1)
        return nn.relu(dense(x.reshape(len(x), -1), 512 if large else 128, self.gain))


def _patches(x: jax.Array, size: int, stride: int) -> jax.Array:
    """Returns patches [batch, rows, columns, size × size × c], which make a convolution one product of matrices.

    Inside a loop, XLA's CPU back end runs the gradient of its own convolution over ten times slower than that.
    """
    for axis in (2, 1):
        reach = x.shape[axis] - size + 1
        x = jnp.concatenate([jax.lax.slice_in_dim(x, start, start + reach, stride, axis) for start in range(size)], -1)
    return x
