"""A lean constraint solver for limits, pyramidal contacts and friction loss.

MuJoCo's acceleration minimises ½ aᵀ M a − aᵀ f + ½ Σ D_i min(0, J_i a − r_i)². Given the set of rows that push, that is
one linear solve, so the solver guesses the set from the last acceleration, solves, and flips the rows it had wrong.
With no line search it is far cheaper than MJX's, and it ends on the exact minimum.

Flipping all wrong rows at once can cycle. After a few rounds only the first wrong row is flipped: that is Murty's rule,
which always ends on a positive definite problem such as this one (Murty 1974).

A row of friction loss pushes both ways, up to a limit. It either sticks, and then counts as pushing, or slides, with
the limit as its force. Murty's rule still ends if a sliding row sticks before it slides the other way (Júdice and Pires
1994). Most rows that change do go on to slide, so in the first rounds they turn at once.

Rounding can make a row that barely pushes look wrong both ways. Murty's rule would flip it for ever and never reach the
rows after it. So a row counts as wrong only beyond a slack, which starts at zero and grows over
Murty's rounds. If rows are still wrong at the limit on rounds, the result is NaN, which a run reports.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.physics.mjx_private import Rows

BLOCK_ROUNDS, TURNING_ROUNDS, ROUNDS_PER_ROW = 5, 2, 8
_ROUNDING, _MOST_SLACK = 1e-7, 1e-4
"""The first and the greatest slack, as shares of the largest acceleration."""


def solve(mass: jax.Array, force: jax.Array, rows: Rows, guess: jax.Array, losses: Any = ()) -> jax.Array:
    """Returns the acceleration [nv] for `mass` [nv, nv] and the smooth `force` [nv]. `guess` is the last one.

    The first rows are of friction loss, one for each of `losses`.
    """
    (jacobian, stiffness, target), count = rows, len(losses)
    losses, block_rounds = jnp.asarray(losses, force.dtype), BLOCK_ROUNDS * (2 if count else 1)
    max_rounds = block_rounds + ROUNDS_PER_ROW * len(target)

    def demands(qacc: jax.Array, leeway: Any) -> tuple[jax.Array, jax.Array]:
        """Returns the force that each friction row would give without its limit, and which other rows would push."""
        reached = jacobian @ qacc
        return (stiffness * (target - reached))[:count], (reached < target + leeway)[count:]

    def improve(carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        _, pushing, _, rounds, side = carry
        weighted, sticking = jacobian.T * jnp.where(pushing, stiffness, 0), pushing[:count]
        sliding = jnp.where(sticking, 0, side * losses) @ jacobian[:count]
        qacc = solve_from_leaves(mass + weighted @ jacobian, force + weighted @ target + sliding)
        slack = jnp.minimum(_ROUNDING * jnp.maximum(rounds - block_rounds, 0) ** 2, _MOST_SLACK) * jnp.abs(qacc).max()
        leeway = jnp.where(pushing, slack, -slack)
        demand, pushes = demands(qacc, leeway)
        side = jnp.where(sticking, _sign(demand), side)
        wrong = pushing != jnp.concatenate([side * demand < losses + (stiffness * leeway)[:count], pushes])
        turns = (side * demand < -losses) & (rounds < TURNING_ROUNDS)
        after_a_wrong_row = jnp.concatenate([jnp.zeros(1, bool), _any_so_far(wrong)[:-1]])
        flip = wrong & ~(after_a_wrong_row & (rounds >= block_rounds)) & ~jnp.pad(turns, (0, len(pushes)))
        return qacc, pushing != flip, wrong.any(), rounds + 1, jnp.where(turns, -side, side)

    demand, pushes = demands(guess, 0)
    pushing = jnp.concatenate([jnp.abs(demand) < losses, pushes])
    start: tuple[jax.Array, ...] = (guess, pushing, jnp.bool_(True), jnp.int32(0), _sign(demand))
    qacc, _, unsolved, _, _ = jax.lax.while_loop(lambda carry: carry[2] & (carry[3] < max_rounds), improve, start)
    return jnp.where(unsolved, jnp.nan, qacc)


def forces(rows: Rows, losses: jax.Array, qacc: jax.Array) -> jax.Array:
    demand, count = rows.stiffness * (rows.target - rows.jacobian @ qacc), len(losses)
    return jnp.concatenate([jnp.clip(demand[:count], -losses, losses), jnp.maximum(demand[count:], 0)])


def _sign(x: jax.Array) -> jax.Array:
    return jnp.where(x < 0, -jnp.ones_like(x), 1)


def _any_so_far(flags: jax.Array) -> jax.Array:
    return jax.lax.associative_scan(jnp.logical_or, flags)


def solve_from_leaves(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """Solves by Cholesky from the last joint to the first, in which order a tree's factor gains no new entries."""
    factor = jax.lax.linalg.cholesky(matrix[::-1, ::-1].T, symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((factor, True), vector[::-1])[::-1]
