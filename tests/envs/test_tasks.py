"""Our tasks against Gymnasium's, step by step, boundaries included."""

import functools

import gymnasium
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from scipy import stats

from jaxrl.config.registry import ENVS
from jaxrl.envs.mujoco.task_data import Data, TaskState, names_in
from jaxrl.envs.tasks.hopper import Hopper
from jaxrl.physics.base import PhysicsState
from jaxrl.physics.models import quietly

KEY = jax.random.key(0)
CLASSIC_STATES = {
    "cartpole": ("x", "x_dot", "theta", "theta_dot"),
    "acrobot": ("joint_angle1", "joint_angle2", "velocity_1", "velocity_2"),
    "pendulum": ("theta", "theta_dot"),
    "mountaincar": ("position", "velocity"),
}
TASKS = [name for name, entry in ENVS.entries.items() if entry.gymnasium_id]
ROBOTS = [name for name in TASKS if name not in CLASSIC_STATES]


def gymnasiums(name, **settings):
    with quietly():
        env = gymnasium.make(ENVS.entries[name].gymnasium_id, **settings)
    env.reset(seed=0)
    env.action_space.seed(0)
    return env


@functools.cache
def task(name, **settings):
    env = ENVS.load(name)(**settings)
    return env, jax.jit(env.step)


@functools.cache
def start_of(name):
    return jax.jit(task(name)[0].reset)(KEY)[0]


def robot_pair(theirs, ours, step, action):
    """Steps both from Gymnasium's state. Returns whether it ended, and the largest error of any number."""
    data, axes = theirs.unwrapped.data, ours.centred_axes
    origin = np.pad(data.qpos[:axes], (0, 3 - axes))
    centred = np.concatenate([np.zeros(axes), data.qpos[axes:]])
    physics = PhysicsState(*map(np.float32, (centred, data.qvel, data.act, data.qacc_warmstart)))
    derived = {name: np.float32(getattr(data, name) - (origin if name.endswith("pos") else 0)) for name in ours.reads}
    before = TaskState(Data(physics, derived, {}, names_in(ours.model)), np.float32(origin), np.int32(0))
    state, timestep = step(KEY, before, action)
    obs, reward, terminated, _, info = theirs.step(action)
    assert timestep.terminated == terminated
    assert set(timestep.metrics) == {name for name in info if name.startswith("reward_")}
    expected = np.array([*obs, reward, info["x_position"], *(info[name] for name in timestep.metrics)])
    actual = np.array([*np.asarray(timestep.obs), timestep.reward, state.origin[0], *timestep.metrics.values()])
    return terminated, (np.abs(actual - expected) / np.maximum(np.abs(expected), 1)).max()


def play(name, backend, **settings):
    theirs, results = gymnasiums(name, **settings), []
    for _ in range(300):
        action = 1.3 * theirs.action_space.sample()  # Past the bounds, where only the cost goes on growing.
        results.append(robot_pair(theirs, *task(name, backend=backend, **settings), action))
        if results[-1][0]:
            theirs.reset()
    return np.array(results).T


@pytest.mark.headline
@pytest.mark.parametrize("backend", ["simd", "mujoco"])
@pytest.mark.parametrize("name", ROBOTS)
def test_robots_in_play(name, backend):
    endings, errors = play(name, backend)
    assert endings.any() == (name != "halfcheetah")
    # Quantiles, because C itself jumps at rare states when nudged by float32's rounding.
    assert np.quantile(errors, 0.99) <= (1e-4 if name == "hopper" else 1e-3)


@pytest.mark.parametrize(("name", "more"), [("hopper", {}), ("ant", {"contact_cost_weight": 0.01})])
def test_settings_mean_what_gymnasiums_do(name, more):
    weights = {"forward_reward_weight": 2, "ctrl_cost_weight": 0.1, "healthy_reward": 3}
    endings, errors = play(name, "mujoco", **weights, **more, terminate_when_unhealthy=False)
    assert not endings.any() and np.quantile(errors, 0.99) <= 1e-3


@pytest.mark.parametrize(
    ("name", "qpos", "qvel", "ends"),
    [
        ("hopper", {1: 0.71, 3: -2.0, 4: -2.0}, {}, False),
        ("hopper", {1: 0.69, 3: -2.0, 4: -2.0}, {}, True),
        ("hopper", {2: 0.19}, {}, False),
        ("hopper", {2: 0.21}, {}, True),
        ("hopper", {2: -0.21}, {}, True),
        ("hopper", {1: 3.0}, {0: 99.0}, False),
        ("hopper", {1: 3.0}, {0: -101.0}, True),
        ("hopper", {0: 400.0, 1: 1.21}, {0: 3.0}, False),
        ("walker2d", {1: 1.99}, {0: 11.0}, False),
        ("walker2d", {1: 2.01}, {}, True),
        ("walker2d", {1: 0.81, 3: -1.5, 6: -1.5}, {}, False),
        ("walker2d", {1: 0.79, 3: -1.5, 6: -1.5}, {}, True),
        ("walker2d", {2: 0.99}, {}, False),
        ("walker2d", {2: -1.01}, {}, True),
        ("halfcheetah", {0: 900.0, 1: -0.1}, {0: 15.0}, False),
        ("ant", {2: 0.8}, {}, False),
        ("ant", {2: 1.03}, {}, True),
        ("ant", {2: -1.6}, {}, True),
        ("ant", {0: 400.0, 1: -300.0, 2: 0.3}, {0: 5.0}, False),
        ("humanoid", {2: 1.99}, {}, False),
        ("humanoid", {2: 2.01}, {}, True),
        ("humanoid", {2: 1.01, 5: 1.0}, {}, False),
        ("humanoid", {2: 0.99, 5: 1.0}, {}, True),
        ("humanoid", {0: 300.0, 1: 100.0}, {0: 5.0}, False),
    ],
)
def test_robots_at_their_boundaries_and_far_from_the_origin(name, qpos, qvel, ends):
    theirs = gymnasiums(name)
    data = theirs.unwrapped.data
    data.qpos[list(qpos)], data.qvel[list(qvel)] = list(qpos.values()), list(qvel.values())
    mujoco.mj_forward(theirs.unwrapped.model, data)
    ended, error = robot_pair(theirs, *task(name, backend="simd"), np.zeros(theirs.action_space.shape, np.float32))
    assert ended == ends and error <= 1e-3


def classic_pair(name, theirs, action):
    values = dict(zip(CLASSIC_STATES[name], np.float32(theirs.unwrapped.state), strict=True))
    _, timestep = task(name)[1](KEY, start_of(name).replace(**values), action)
    obs, reward, terminated, *_ = theirs.step(action)
    np.testing.assert_allclose([*timestep.obs, timestep.reward], [*obs, reward], atol=1e-5, rtol=1e-5)
    assert timestep.terminated == terminated
    return terminated


@pytest.mark.parametrize("name", CLASSIC_STATES)
def test_classic_tasks_in_play(name):
    theirs = gymnasiums(name)
    for _ in range(200):
        if classic_pair(name, theirs, theirs.action_space.sample()):
            theirs.reset()


@pytest.mark.parametrize(
    ("name", "state", "action", "ends"),
    [
        *(("cartpole", (2.39 * sign, 0.4 * sign, 0, 0), 1, False) for sign in (-1, 1)),
        *(("cartpole", (2.39 * sign, 0.6 * sign, 0, 0), 1, True) for sign in (-1, 1)),
        *(("cartpole", (0, 0, 0.2 * sign, 0.4 * sign), 1, False) for sign in (-1, 1)),
        *(("cartpole", (0, 0, 0.2 * sign, 0.5 * sign), 1, True) for sign in (-1, 1)),
        ("mountaincar", (-1.19, -0.06), 0, False),  # Into the left wall.
        ("mountaincar", (-1.2, 0), 0, False),
        ("mountaincar", (-0.6, 0.07), 2, False),  # At the speed limit.
        ("mountaincar", (0.48, 0.01), 2, False),
        ("mountaincar", (0.49, 0.02), 2, True),
        ("mountaincar", (0.59, 0.07), 2, True),
        ("mountaincar", (0.55, -0.02), 0, False),  # Past the flag, but rolling back.
        ("pendulum", (1.5, 7.9), np.float32([5]), False),
        ("pendulum", (-9.5, -7.9), np.float32([-5]), False),
        ("acrobot", (3.1, 0, 2, 0), 2, True),  # Over the top, where the angle wraps.
        ("acrobot", (2.1, 0, 0, 0), 1, False),
        ("acrobot", (2.3, 0, 0, 0), 1, True),
        ("acrobot", (-1.5, 0, 12.5, 0), 2, False),  # At the speed limit.
    ],
)
def test_classic_tasks_at_their_boundaries(name, state, action, ends):
    theirs = gymnasiums(name)
    theirs.unwrapped.state = np.array(state, float)
    assert classic_pair(name, theirs, action) == ends


@pytest.mark.parametrize("name", TASKS)
class TestEachTask:
    def test_spaces_and_time_limit(self, name):
        (ours, step), theirs = task(name), gymnasiums(name)
        assert ours.action_space == theirs.action_space
        boxes = ours.observation_space, theirs.observation_space
        np.testing.assert_allclose(*(np.clip([box.low, box.high], -1e30, 1e30) for box in boxes), rtol=1e-6)
        start, counter = start_of(name), "time" if name in CLASSIC_STATES else "steps"
        for left in (2, 1):
            state = start.replace(**{counter: getattr(start, counter) + theirs.spec.max_episode_steps - left})
            assert step(KEY, state, theirs.action_space.sample())[1].truncated == (left == 1)

    def test_start_distribution(self, name):
        theirs = gymnasiums(name)
        expected = np.array([theirs.reset(seed=seed)[0] for seed in range(2000)])
        actual = np.asarray(jax.jit(jax.vmap(task(name)[0].reset))(jax.random.split(KEY, 2000))[1])
        varies = expected.std(axis=0) > 1e-4
        np.testing.assert_allclose(actual[:, ~varies], expected[:, ~varies], atol=1e-3)
        assert stats.ks_2samp(actual[:, varies], expected[:, varies]).pvalue.min() > 1e-3 / varies.sum()
        assert np.abs(np.corrcoef(actual[:, varies].T) - np.corrcoef(expected[:, varies].T)).max() < 0.16


def test_an_envs_numbers_can_be_vmapped():
    envs = jax.tree.map(lambda *leaves: jnp.array(leaves), Hopper(healthy_reward=1), Hopper(healthy_reward=5))
    rewards = jax.vmap(lambda env: env.step(KEY, env.reset(KEY)[0], jnp.zeros(3))[1].reward)(envs)
    assert rewards[1] - rewards[0] == pytest.approx(4)
