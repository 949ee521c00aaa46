"""Plays a task at random, and takes each of its steps again in plain C MuJoCo."""

import functools
from typing import Any, NamedTuple

import jax
import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from jaxrl.config.registry import ENVS
from jaxrl.envs.batched import AutoReset
from tests.physics.play import STATE


class Step(NamedTuple):
    before: Any
    action: np.ndarray
    timestep: Any
    following: Any
    """The next step's `before`."""


@functools.cache
def play(name, steps=150, envs=4, spread=1.0, **settings):
    """The task, and for each env its steps."""
    task = ENVS.load(name)(backend="mujoco", **settings)
    batch, key = AutoReset(task, envs), jax.random.key(0)
    actions = np.random.default_rng(0).uniform(-spread, spread, (steps, envs, task.model.nu)).astype(np.float32)

    def one(state, inputs):
        following, timestep, _ = batch.step(inputs[0], state, inputs[1])
        return following, Step(state.inner, inputs[1], timestep, following.inner)

    record = jax.device_get(
        jax.jit(lambda: jax.lax.scan(one, batch.reset(key), (jax.random.split(key, steps), actions)))()
    )
    leaves, tree = jax.tree.flatten(record[1])
    return task, [[tree.unflatten([leaf[t, env] for leaf in leaves]) for t in range(steps)] for env in range(envs)]


def in_c(task, step, ctrl):
    data = mujoco.MjData(task.model)
    for name in STATE:
        setattr(data, name, getattr(step.before.data, name))
    data.ctrl = ctrl
    mujoco.mj_step(task.model, data, task.substeps)
    return data


def rotation(quaternion):
    return Rotation.from_quat(quaternion, scalar_first=True)


def velocity(model, data, body):
    """Linear and angular, of the body's origin, in the world."""
    both = np.zeros(6)
    mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_XBODY, model.body(body).id, both, 0)
    return both[3:], both[:3]


def assert_terms(steps, expected, scale=1.0):
    """Each term is logged, is as expected and is at work in some step. They sum to the reward."""
    logged = {name for name in steps[0].timestep.metrics if name.startswith("reward_")}
    assert logged == {f"reward_{name}" for name in expected[0]}
    for name in expected[0]:
        ours = np.array([step.timestep.metrics[f"reward_{name}"] for step in steps])
        theirs = scale * np.array([terms[name] for terms in expected], float)
        assert np.any(theirs), name
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max(), err_msg=name)
    totals = [scale * sum(terms.values()) for terms in expected]
    np.testing.assert_allclose([step.timestep.reward for step in steps], totals, atol=1e-4 * np.abs(totals).max())
