"""Computes returns and advantages. Time is the first axis; any further axes are independent trajectories."""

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
    """Returns generalised advantage estimates (Schulman et al. 2016, equation 16).

        δ_t = r_t + γ (1 − terminated_t) V(s'_t) − V(s_t)
        A_t = δ_t + γ λ (1 − done_t) A_{t+1}

    The five arrays and the result are all [time, ...]. `next_value` is the value of the observation that step t led
    to. At a time limit that is the old episode's last, so the estimate looks past the limit but never into the next
    episode.

    >>> ones, never = jnp.ones(3), jnp.zeros(3, bool)
    >>> parts.gae(ones, 0 * ones, 0 * ones, terminated=never, truncated=never, gamma=1.0, lam=0.5).tolist()
    [1.75, 1.5, 1.0]
    """
    chex.assert_equal_shape([reward, value, next_value, terminated, truncated])
    delta = reward + gamma * jnp.where(terminated, 0, next_value) - value

    def back(later: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        delta, done = step
        advantage = delta + gamma * lam * jnp.where(done, 0, later)
        return advantage, advantage

    return jax.lax.scan(back, jnp.zeros_like(delta[0]), (delta, terminated | truncated), reverse=True)[1]


def lambda_returns(
    reward: jax.Array,
    next_value: jax.Array,
    terminated: jax.Array,
    truncated: jax.Array,
    gamma: ArrayLike,
    lam: ArrayLike,
) -> jax.Array:
    """Returns λ-returns (Sutton and Barto 2018, chapter 12). The four arrays and the result are all [time, ...].

        G_t = r_t + γ (1 − terminated_t) ((1 − λ) V(s'_t) + λ G_{t+1})

    At a time limit, and at the last step, V(s'_t) stands in for G_{t+1}. With the greatest Q-value as `next_value`,
    these are the targets of Peng's Q(λ).

    >>> ones, never = jnp.ones(3), jnp.zeros(3, bool)
    >>> parts.lambda_returns(ones, 4 * ones, terminated=never, truncated=never, gamma=0.5, lam=1.0).tolist()
    [2.25, 2.5, 3.0]
    """
    chex.assert_equal_shape([reward, next_value, terminated, truncated])

    def back(later: jax.Array, step: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        reward, next_value, terminated, truncated = step
        mixed = jnp.where(truncated, next_value, (1 - lam) * next_value + lam * later)
        total = reward + gamma * jnp.where(terminated, 0, mixed)
        return total, total

    return jax.lax.scan(back, next_value[-1], (reward, next_value, terminated, truncated), reverse=True)[1]


def running_returns(
    before: jax.Array, reward: jax.Array, done: jax.Array, gamma: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """Sums G_t = γ G_{t−1} + r_t from zero in each episode. Returns the next call's `before`, and every G_t."""
    chex.assert_equal_shape([reward, done])

    def forward(total: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        reward, done = step
        total = gamma * total + reward
        return jnp.where(done, 0, total), total

    return jax.lax.scan(forward, before, (reward, done))
