"""A lean constraint solver for limits and pyramidal contacts.

MuJoCo's acceleration minimises ½ aᵀ M a − aᵀ f + ½ Σ D_i min(0, J_i a − r_i)². Given the set of rows that push, that is
one linear solve, so the solver guesses the set from the last acceleration, solves, and flips the rows it had wrong.
With no line search it is far cheaper than MJX's, and it ends on the exact minimum.

Flipping all wrong rows at once can cycle. After a few rounds only the first wrong row is flipped: that is Murty's rule,
which always ends on a positive definite problem such as this one (Murty 1974).
"""

import jax
import jax.numpy as jnp

from jaxrl.physics.mjx_private import Rows

BLOCK_ROUNDS = 5


def solve(mass: jax.Array, force: jax.Array, rows: Rows, guess: jax.Array) -> jax.Array:
    """The acceleration [nv], for `mass` [nv, nv], the smooth `force` [nv] and the last acceleration as a `guess`."""
    jacobian, stiffness, target = rows
    # Only rounding can flip a row for ever, where it barely pushes, and then either answer is right.
    max_rounds = BLOCK_ROUNDS + 4 * len(target)

    def improve(carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        _, pushing, _, rounds = carry
        weighted = jacobian.T * jnp.where(pushing, stiffness, 0)
        qacc = _solve_from_leaves(mass + weighted @ jacobian, force + weighted @ target)
        wrong = pushing != (jacobian @ qacc < target)
        after_a_wrong_row = jnp.concatenate([jnp.zeros(1, bool), _any_so_far(wrong)[:-1]])
        flip = wrong & ~(after_a_wrong_row & (rounds >= BLOCK_ROUNDS))
        return qacc, pushing != flip, wrong.any(), rounds + 1

    start: tuple[jax.Array, ...] = (guess, jacobian @ guess < target, jnp.bool_(True), jnp.int32(0))
    return jax.lax.while_loop(lambda carry: carry[2] & (carry[3] < max_rounds), improve, start)[0]


def _any_so_far(flags: jax.Array) -> jax.Array:
    return jax.lax.associative_scan(jnp.logical_or, flags)


def _solve_from_leaves(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """Cholesky from the last joint to the first: in that order a kinematic tree's factor gains no new entries."""
    factor = jax.lax.linalg.cholesky(matrix[::-1, ::-1].T, symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((factor, True), vector[::-1])[::-1]
