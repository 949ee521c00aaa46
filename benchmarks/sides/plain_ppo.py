"""PPO in plain JAX with Craftax's optimistic resets, as researchers write it: one jitted iteration, and no library.

Each step generates one world for every `RESET_RATIO` envs, and gives those to the envs whose episodes ended.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

RESET_RATIO = 16


class ActorCritic(nn.Module):
    hidden: tuple[int, ...]
    actions: int

    @nn.compact
    def __call__(self, obs: jax.Array) -> tuple[jax.Array, jax.Array]:
        def head(outputs: int, gain: float) -> jax.Array:
            x = obs
            for width in self.hidden:
                x = jnp.tanh(nn.Dense(width, kernel_init=nn.initializers.orthogonal(2**0.5))(x))
            return nn.Dense(outputs, kernel_init=nn.initializers.orthogonal(gain))(x)

        return jax.nn.log_softmax(head(self.actions, 0.01)), head(1, 1.0)[:, 0]


def make(
    env: Any, num_envs: int, hidden: tuple[int, ...], steps: int, batch_size: int, epochs: int
) -> tuple[Any, Callable[[Any], Any]]:
    """Returns the first state, and the function that takes it through one iteration."""
    network, optimizer = (
        ActorCritic(hidden, env.num_actions),
        optax.chain(optax.clip_by_global_norm(0.5), optax.adam(1e-3)),
    )
    reset = jax.vmap(lambda key: env.reset(key, env.default_params))
    step = jax.vmap(lambda *given: env.step(*given, env.default_params))

    def taken(log_probs: jax.Array, action: jax.Array) -> jax.Array:
        return jnp.take_along_axis(log_probs, action[:, None], 1)[:, 0]

    def loss(weights: Any, obs: Any, action: Any, old: Any, advantage: Any, target: Any) -> jax.Array:
        log_probs, value = network.apply(weights, obs)
        ratio, advantage = (
            jnp.exp(taken(log_probs, action) - old),
            (advantage - advantage.mean()) / (advantage.std() + 1e-8),
        )
        objective = jnp.minimum(ratio * advantage, ratio.clip(0.8, 1.2) * advantage).mean()
        return (
            0.5 * jnp.square(value - target).mean() - objective + 0.01 * (jnp.exp(log_probs) * log_probs).sum(1).mean()
        )

    @jax.jit
    def iterate(state: Any) -> Any:
        weights, moments, envs, key = state
        key, act_key, shuffle_key = jax.random.split(key, 3)

        def act(envs: Any, key: jax.Array) -> Any:
            (obs, inner), keys = envs, jax.random.split(key, 3)
            log_probs, value = network.apply(weights, obs)
            action = jax.random.categorical(keys[0], log_probs)
            *after, reward, done, _ = step(jax.random.split(keys[1], num_envs), inner, action)
            worlds = reset(jax.random.split(keys[2], count := num_envs // RESET_RATIO))
            which = (jnp.cumsum(done) - 1) % count

            def chosen(new: jax.Array, old: jax.Array) -> jax.Array:
                return jnp.where(jnp.expand_dims(done, range(1, old.ndim)), new[which], old)

            return jax.tree.map(chosen, worlds, tuple(after)), (
                obs,
                action,
                taken(log_probs, action),
                value,
                reward,
                done,
            )

        def estimate(later: Any, now: Any) -> Any:
            (advantage, next_value), (value, reward, done) = later, now
            advantage = reward + 0.99 * ~done * (next_value + 0.95 * advantage) - value
            return (advantage, value), advantage

        envs, (obs, action, log_prob, value, reward, done) = jax.lax.scan(act, envs, jax.random.split(act_key, steps))
        last = jnp.zeros(num_envs), network.apply(weights, envs[0])[1]
        advantage = jax.lax.scan(estimate, last, (value, reward, done), reverse=True)[1]
        samples = [jax.lax.collapse(one, 0, 2) for one in (obs, action, log_prob, advantage, advantage + value)]

        def learn(learner: Any, indices: jax.Array) -> Any:
            change, moments = optimizer.update(
                jax.grad(loss)(learner[0], *(one[indices] for one in samples)), learner[1]
            )
            return (optax.apply_updates(learner[0], change), moments), None

        orders = jax.vmap(lambda key: jax.random.permutation(key, steps * num_envs))(
            jax.random.split(shuffle_key, epochs)
        )
        return *jax.lax.scan(learn, (weights, moments), orders.reshape(-1, batch_size))[0], envs, key

    envs = jax.jit(reset)(jax.random.split(jax.random.key(0), num_envs))
    weights = network.init(jax.random.key(1), envs[0])
    return (weights, optimizer.init(weights), envs, jax.random.key(2)), iterate
