"""Returns and advantages. Time is the first axis; any further axes are independent trajectories."""

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def gae(
    reward: jax.Array,
    value: jax.Array,
    next_value: jax.Array,
    terminated: jax.Array,
    truncated: jax.Array,
    gamma: ArrayLike,
    lam: ArrayLike,
) -> jax.Array:
    """Generalised advantage estimates (Schulman et al. 2016, equation 16).

        δ_t = r_t + γ (1 − terminated_t) V(s'_t) − V(s_t)
        A_t = δ_t + γ λ (1 − done_t) A_{t+1}

    `next_value` is the value of the observation that step t led to. At a time limit that is the old episode's last, so
    the estimate looks past the limit but never into the next episode.
    """
    chex.assert_equal_shape([reward, value, next_value, terminated, truncated])
    delta = reward + gamma * jnp.where(terminated, 0, next_value) - value

    def back(later: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        delta, done = step
        advantage = delta + gamma * lam * jnp.where(done, 0, later)
        return advantage, advantage

    return jax.lax.scan(back, jnp.zeros_like(delta[0]), (delta, terminated | truncated), reverse=True)[1]


def running_returns(
    before: jax.Array, reward: jax.Array, done: jax.Array, gamma: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """G_t = γ G_{t−1} + r_t, from zero in each episode. Returns the next call's `before`, and every G_t."""
    chex.assert_equal_shape([reward, done])

    def forward(total: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        reward, done = step
        total = gamma * total + reward
        return jnp.where(done, 0, total), total

    return jax.lax.scan(forward, before, (reward, done))
