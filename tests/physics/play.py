"""States from play in C MuJoCo, with where C takes each of them next."""

import jax
import mujoco
import numpy as np

from jaxrl.physics import backends
from jaxrl.physics.base import PhysicsState
from jaxrl.physics.mjx_backend import MjxPhysics

STATE = ("qpos", "qvel", "act", "qacc_warmstart")


def built(model, substeps, backend, reads=(), ranges=None):
    """For a test that compares a back end with C itself. The product's own check would make `mjx` compile twice."""
    if backend == "mjx":
        return MjxPhysics(model, substeps, reads, varied=ranges is not None)
    physics, note = backends.load(model, substeps, backend, reads=reads, ranges=ranges)
    assert note is None
    return physics


def random_play(model, substeps, count, episode_steps=60):
    """Returns the states, the controls and the next (qpos, qvel) of `count` steps."""
    rng, data, rows = np.random.default_rng(0), mujoco.MjData(model), []
    for index in range(count):
        if index % episode_steps == 0:
            mujoco.mj_resetData(model, data)
            data.qvel = rng.uniform(-0.5, 0.5, model.nv)
        data.ctrl = rng.uniform(-1, 1, model.nu)
        before = [np.float32(getattr(data, name)) for name in (*STATE, "ctrl")]
        mujoco.mj_step(model, data, substeps)
        rows.append([*before, np.concatenate([data.qpos, data.qvel])])
    *state, ctrl, after = map(np.array, zip(*rows, strict=True))
    return PhysicsState(*state), ctrl, after


def errors(physics, state, ctrl, after):
    """The largest difference from C in each state's positions and velocities."""
    result, _ = jax.jit(jax.vmap(physics.step))(state, ctrl)
    return np.abs(np.concatenate([result.qpos, result.qvel], axis=1) - after).max(axis=1)
