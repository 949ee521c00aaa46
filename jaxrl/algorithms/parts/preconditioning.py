"""Runs an optimiser in the eigenbasis of each layer's gradients, as SOAP does with Adam (Vyas et al. 2024).

Adam scales each weight by itself. A robot's observations are strongly correlated, and so are the gradients of the
weights that read them, so the directions that matter are mixtures of weights. Rotating each matrix of gradients to the
axes along which they are uncorrelated lets Adam scale those directions.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl.algorithms.parts.loops import once_if
from jaxrl.kernels.chains import Factor, multiply
from jaxrl.kernels.orthogonal import orthonormal

MOST_WIDTH = 512
"""The longest side of a matrix that is rotated. Its memory grows as the square, and its time as the cube."""
_STEPS_PER_SAMPLE, _STEPS_PER_REFRESH = 4, 20
_DECAY = 0.95
_RIDGE = 1e-7
"""This share of the covariance's trace is added to its diagonal, so that axes that no gradient has used stay put."""


class _Side(struct.PyTreeNode):
    """The covariance of the gradients along one side of a matrix. The columns of `axes` follow its eigenvectors."""

    covariance: jax.Array
    axes: jax.Array


class PreconditionedState(struct.PyTreeNode):
    inner: optax.OptState
    sides: list[tuple[_Side | None, _Side | None]]
    """For each array of weights, its rows and its columns. A side that is not rotated has None."""
    steps: jax.Array
    """Gradient steps since the axes were last refreshed."""


def preconditioned(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """Returns an optimiser that gives `optimizer` each matrix G as Uᵀ G V, and rotates its updates back.

    U and V follow the eigenvectors of the running means of G Gᵀ and Gᵀ G. Arrays that are no matrices pass as they are.
    The axes are orthogonal, so plain gradient descent and weight decay are unchanged:

    >>> optimizer, weights = parts.preconditioned(optax.sgd(0.5)), jnp.array([[2.0, 4.0], [6.0, 2.0]])
    >>> updates, _ = optimizer.update(weights, optimizer.init(weights), weights)
    >>> bool(jnp.allclose(updates, -0.5 * weights))
    True
    """

    def init(params: Any) -> PreconditionedState:
        return PreconditionedState(
            optimizer.init(params), list(map(_first_sides, jax.tree.leaves(params))), jnp.int32(0)
        )

    def update(gradients: Any, state: PreconditionedState, params: Any = None) -> tuple[Any, PreconditionedState]:
        def sampled(sides: Any) -> Any:
            return _sampled(sides, jax.tree.leaves(gradients))

        sides = once_if(state.steps % _STEPS_PER_SAMPLE == 0, sampled, state.sides)
        sides = once_if(state.steps == 0, _nearer_to_eigenvectors, sides)
        updates, inner = optimizer.update(
            _rotated(gradients, sides), state.inner, None if params is None else _rotated(params, sides)
        )
        return _rotated(updates, sides, back=True), PreconditionedState(
            inner, sides, (state.steps + 1) % _STEPS_PER_REFRESH
        )

    return optax.GradientTransformation(init, update)


def _first_sides(weights: jax.Array) -> tuple[_Side | None, _Side | None]:
    def side(length: int) -> _Side | None:
        if not 1 < length <= MOST_WIDTH:
            return None
        return _Side(jnp.zeros((length, length), jnp.float32), jnp.eye(length, dtype=jnp.float32))

    return (side(weights.shape[0]), side(weights.shape[1])) if weights.ndim == 2 else (None, None)


def _sampled(sides: Any, gradients: list[jax.Array]) -> Any:
    """Adds G Gᵀ to the covariance of each matrix's rows, and Gᵀ G to that of its columns."""
    chains = [
        [Factor(gradient, of_columns), Factor(gradient, not of_columns)]
        for gradient, pair in zip(gradients, sides, strict=True)
        for of_columns, side in zip((False, True), pair, strict=True)
        if side
    ]
    products = iter(multiply(chains))
    return [
        tuple(side and side.replace(covariance=_DECAY * side.covariance + next(products)) for side in pair)
        for pair in sides
    ]


def _nearer_to_eigenvectors(pairs: Any) -> Any:
    """Takes one step of orthogonal iteration. The axes move little and keep their signs, so momentum stays valid."""
    sides = [side for pair in pairs for side in pair if side]
    # A GPU's usual products keep 10 bits. The small eigenvalues drown in that, and their axes flip at each refresh.
    products = multiply([[Factor(side.covariance), Factor(side.axes)] for side in sides])
    turned = [
        product / (jnp.trace(side.covariance) + 1e-30) + _RIDGE * side.axes
        for side, product in zip(sides, products, strict=True)
    ]
    axes = iter(orthonormal(turned))
    return [tuple(side and side.replace(axes=next(axes)) for side in pair) for pair in pairs]


def _rotated(tree: Any, sides: Any, back: bool = False) -> Any:
    def chain(matrix: jax.Array, pair: tuple[_Side | None, _Side | None]) -> list[Factor]:
        rows, columns = pair
        left, right = [Factor(rows.axes, not back)] if rows else [], [Factor(columns.axes, back)] if columns else []
        return [*left, Factor(matrix), *right]

    leaves, structure = jax.tree.flatten(tree)
    rotated = multiply(list(map(chain, leaves, sides)))
    return jax.tree.unflatten(structure, [new.astype(old.dtype) for new, old in zip(rotated, leaves, strict=True)])
