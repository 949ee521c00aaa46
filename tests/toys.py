"""Tiny envs whose values are known, and helpers for training on them."""

import contextlib
import ctypes.util
import json

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl

needs_osmesa = pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="needs libosmesa6")


class Steady(jaxrl.Env):
    """Reward 1 for ever, seen through one random number, until a time limit or an ending after `length` steps."""

    length: int = 5
    terminates: bool = False

    @property
    def observation_space(self):
        return spaces.Box(-np.inf, np.inf, (1,))

    @property
    def action_space(self):
        return spaces.Box(-1, 1, (1,))

    def reset(self, key):
        return 0, jax.random.normal(key, (1,))

    def step(self, key, state, action):
        end = state + 1 >= self.length
        return state + 1, jaxrl.TimeStep(
            jax.random.normal(key, (1,)),
            1.0,
            end & self.terminates,
            end & (not self.terminates),
            {"push": abs(action[0])},
        )


class Clock(Steady):
    """Sees the steps so far, and earns them."""

    def reset(self, key):
        return 0, jnp.zeros(1)

    def step(self, key, state, action):
        state, timestep = super().step(key, state, action)
        return state, timestep.replace(obs=jnp.float32([state]), reward=jnp.float32(state))


class Fragile(Steady):
    """One step in fifty breaks: from then on the observation or the reward is `fault`.

    Its settings are traced, so that all its faults share one program.
    """

    fault: jax.Array = np.nan
    in_reward: float = 0.0

    def step(self, key, state, action):
        broken = (jax.random.uniform(jax.random.fold_in(key, 7)) < 0.02) | (state < 0)
        state, timestep = super().step(key, state, action)
        obs = jnp.where(broken & (self.in_reward == 0), self.fault, timestep.obs)
        reward = jnp.where(broken & (self.in_reward == 1), self.fault, timestep.reward)
        metrics = {"push": jnp.where(broken, jnp.nan, timestep.metrics["push"])}
        return jnp.where(broken, -(10**6), state), timestep.replace(obs=obs, reward=reward, metrics=metrics)


class Aim(Steady):
    """One step, which pays for an action near the observation's first number. Its second is huge and useless."""

    @property
    def observation_space(self):
        return spaces.Box(-np.inf, np.inf, (2,))

    def reset(self, key):
        obs = jax.random.uniform(key, (2,), minval=-0.5, maxval=0.5) * jnp.array([1, 1e4])
        return obs, obs

    def step(self, key, state, action):
        return state, jaxrl.TimeStep(state, -abs(action[0] - state[0]), True, False)


def small_trainer(env, algo=None, **settings):
    """One set of shapes for most tests, so that they share compiled code. Plain Adam magnifies no rounding."""
    sizes = {"rollout_steps": 16, "batch_size": 64, "epochs": 2, "precondition": False}
    algo = jaxrl.PPO(**sizes | ({} if "network" in (algo or {}) else {"hidden": (16,)}) | (algo or {}))
    return jaxrl.Trainer(env, algo, **{"num_envs": 16, "total_steps": 5120, "eval_episodes": 4, **settings})


@contextlib.contextmanager
def compiles():
    """Collects the names of the programs that are compiled, or fetched from the disk cache."""
    names = []

    def listen(event, _, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def untimed(result):
    return {name: values for name, values in result.metrics.items() if name != "wall_seconds"}


def stop_at(step):
    """A callback that cuts a run short, with ZeroDivisionError."""
    return lambda progress: progress.step < step or 1 / 0


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def rows_of(folder):
    return [
        json.loads(line, parse_constant=pytest.fail) for line in (folder / "metrics.jsonl").read_text().splitlines()
    ]


def assert_same(tree, other):
    for a, b in zip(jax.tree.leaves(tree), jax.tree.leaves(other), strict=True):
        np.testing.assert_array_equal(a, b)


def gymnasium_return(name, policy, episodes=10):
    """The episodes go side by side, since a call of the policy takes longer than a step."""
    envs, total = {seed: gymnasium.make(name) for seed in range(episodes)}, 0.0
    obs = np.array([env.reset(seed=seed)[0] for seed, env in envs.items()])
    while envs:
        actions = policy(obs)
        for seed in list(envs):
            obs[seed], reward, terminated, truncated, _ = envs[seed].step(actions[seed])
            total += reward
            if terminated or truncated:
                del envs[seed]
    return total / episodes
