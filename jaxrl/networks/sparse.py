"""The product between two ReLU layers, for a CPU. Most of its inputs are zero, and so is most of its gradient."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxrl.simd import Kernel, Target, Unsupported
from jaxrl.simd.product import DEPTH, sparse_product
from jaxrl.simd.transpose import transpose

_WANTED = contextvars.ContextVar("skipping_zeros", default=False)
_LEAST_WORK = 2**22
"""In multiplications. Below it, the transposes for the gradient cost what the zeros save."""


@contextlib.contextmanager
def skipping_zeros() -> Iterator[None]:
    """Networks that are traced in here may use the kernel. Elsewhere, as in a saved policy, they stay plain JAX."""
    token = _WANTED.set(True)
    try:
        yield
    finally:
        _WANTED.reset(token)


def pays(x: jax.Array, weights: jax.Array) -> bool:
    large = min(*x.shape, *weights.shape) >= DEPTH and len(x) * weights.size >= _LEAST_WORK
    return _WANTED.get() and large and x.dtype == weights.dtype == jnp.float32


def matmul(x: jax.Array, weights: jax.Array) -> jax.Array:
    """x [batch, inputs] @ weights [inputs, outputs], where that `pays`."""
    return jax.lax.platform_dependent(x, weights, cpu=_product.bind, default=jnp.matmul)


def _primitive(build: Callable[..., Kernel], sizes: Callable[..., Any], plain: Callable[..., jax.Array]) -> Primitive:
    """`plain`, on matrices with the same leading axes, through the kernel that `build` makes for their `sizes`."""

    def lower(*operands: jax.Array) -> Any:
        try:
            kernel: Any = build(*sizes(*(operand.shape[-2:] for operand in operands)), Target.host())
        except Unsupported:
            return plain(*operands)
        for _ in operands[0].shape[:-2]:
            kernel = jax.vmap(kernel)
        return kernel(*operands)

    def batch(operands: Any, axes: Any) -> tuple[jax.Array, int]:
        return primitive.bind(*jax.vmap(lambda *same: same, tuple(axes))(*operands)), 0

    primitive = Primitive(f"jaxrl_{build.__name__}")
    primitive.def_abstract_eval(lambda *types: types[0].update(shape=jax.eval_shape(plain, *types).shape))
    primitive.def_impl(plain)
    batching.primitive_batchers[primitive] = batch
    mlir.register_lowering(primitive, mlir.lower_fun(lower, multiple_results=False))
    return primitive


_product = _primitive(sparse_product, lambda left, right: (left[0], *right), jnp.matmul)
_transpose = _primitive(transpose, lambda shape: shape, jnp.matrix_transpose)
ad.deflinear2(_transpose, lambda gradient, _: [_transpose.bind(gradient)])
# The gradient goes on the left in both of its products.
ad.defbilinear(
    _product,
    lambda gradient, _, right: _product.bind(gradient, _transpose.bind(right)),
    lambda gradient, left, _: _transpose.bind(_product.bind(_transpose.bind(gradient), left)),
)
