"""The layers that all our networks are made of."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.kernels.orthogonal import orthonormal
from jaxrl.kernels.plain import patches
from jaxrl.kernels.program import Window
from jaxrl.networks import fused
from jaxrl.networks.matmul import product

ACTIVATIONS = {"tanh": jnp.tanh, "relu": jax.nn.relu, "elu": jax.nn.elu}
_ATARI_CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
"""Each layer has its channels, kernel size and stride (Mnih et al. 2015). They need `ATARI_SIDE` pixels a side."""
ATARI_SIDE = 36
_MINATAR_CONVOLUTIONS = ((16, 3, 1),)
"""Smaller images go through this single layer (Young and Tian 2019)."""


def dense(x: jax.Array, width: int, gain: float | None) -> jax.Array:
    """Applies a new dense layer to x [batch, inputs]. Its weights start orthogonal with a gain, else as PyTorch's."""
    return _dense_layer(x.shape[-1], width, gain)(x)


def _dense_layer(inputs: int, width: int, gain: float | None) -> nn.Dense:
    def uniform(key: jax.Array, shape: Any, dtype: Any = jnp.float32) -> jax.Array:
        return jax.random.uniform(key, shape, dtype, -1, 1) / math.sqrt(max(inputs, 1))

    weights, bias = (uniform, uniform) if gain is None else (_orthogonal(gain), nn.initializers.zeros)
    return nn.Dense(width, kernel_init=weights, bias_init=bias, dot_general=product)


def _convolution(x: jax.Array, channels: int, window: Window, gain: float | None) -> jax.Array:
    """Applies a new convolution to x [batch, h, w, c]. Its weights are those of a dense layer on the patches."""
    layer = _dense_layer(math.prod(window.size) * x.shape[-1], channels, gain)
    if (result := fused.convolution(layer, x, window)) is not None:
        return result
    cut = patches(x, window)
    return layer(jax.lax.collapse(cut, 0, 3)).reshape(*cut.shape[:3], channels)


def _orthogonal(gain: float) -> Callable[..., jax.Array]:
    """Returns an initialiser that gives what flax's `orthogonal` does, up to rounding, through our kernel."""

    def draw(key: jax.Array, shape: Any, dtype: Any = jnp.float32) -> jax.Array:
        inputs, outputs = math.prod(shape[:-1]), shape[-1]
        (tall,) = orthonormal([jax.random.normal(key, (max(inputs, outputs), min(inputs, outputs)), dtype)])
        return gain * (tall.T if inputs < outputs else tall).reshape(shape)

    return draw


class MLP(nn.Module):
    """Maps x [batch, inputs] through hidden layers and a linear head to [batch, outputs].

    With a `head_gain`, the weights start orthogonal, and otherwise uniform as PyTorch's do. With `layer_norm`, each
    hidden layer is normalised before its activation.

    >>> parts.MLP(hidden=(8,), outputs=3).init_with_output(key, jnp.zeros((2, 4)))[0].shape
    (2, 3)
    """

    hidden: tuple[int, ...]
    outputs: int
    activation: Callable[[jax.Array], jax.Array] = nn.relu
    head_gain: float | None = None
    layer_norm: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for width in self.hidden:
            x = dense(x, width, self.head_gain and math.sqrt(2))
            x = self.activation(nn.LayerNorm()(x) if self.layer_norm else x)
        return dense(x, self.outputs, self.head_gain)


class Encoder(nn.Module):
    """Joins the arrays of an observation into features [batch, n]. Images, [batch, h, w, c], are convolved.

    With `keys` it takes only those entries of a dictionary.
    """

    gain: float | None = None
    keys: tuple[str, ...] = ()
    center_images: bool = False
    layer_norm: bool = False

    @nn.compact
    def __call__(self, obs: Any) -> jax.Array:
        arrays = jax.tree.leaves({key: obs[key] for key in self.keys} or obs)
        return jnp.concatenate([self._image(x) if x.ndim == 4 else x for x in arrays], axis=1)

    def _image(self, x: jax.Array) -> jax.Array:
        x = x - x.mean(axis=(1, 2), keepdims=True) if self.center_images else x
        large = min(x.shape[1:3]) >= ATARI_SIDE
        for channels, size, stride in _ATARI_CONVOLUTIONS if large else _MINATAR_CONVOLUTIONS:
            x = self._activated(_convolution(x, channels, Window((size, size), (stride, stride)), self.gain))
        return self._activated(dense(x.reshape(len(x), -1), 512 if large else 128, self.gain))

    def _activated(self, x: jax.Array) -> jax.Array:
        return nn.relu(nn.LayerNorm()(x) if self.layer_norm else x)
