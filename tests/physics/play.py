"""States from play in C MuJoCo, and the comparison of a back end with where C takes each of them next."""

from importlib import resources

import jax
import mujoco
import numpy as np

from jaxrl.physics import backends, models
from jaxrl.physics.base import VARIED, PhysicsState
from jaxrl.physics.check import reference
from jaxrl.physics.mjx.backend import MjxPhysics

STATE = ("qpos", "qvel", "act", "qacc_warmstart")


def gymnasium_model(name):
    return models.compiled(resources.files("gymnasium") / "envs" / "mujoco" / "assets" / f"{name}.xml")


def built(model, substeps, backend, reads=(), ranges=None):
    """For a test that compares a back end with C itself. The product's own check would make `mjx` compile twice."""
    if backend == "mjx":
        return MjxPhysics(model, substeps, reads, given=VARIED if ranges else ())
    choice = backends.load(model, substeps, backend, reads=reads, ranges=ranges)
    assert choice.note is None
    return choice.physics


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


def stepped(physics, states):
    """Returns a back end's results for states that are a dictionary of arrays."""
    state, given = PhysicsState(*(states[name] for name in STATE)), {name: states[name] for name in physics.given}
    after, derived = jax.device_get(jax.jit(jax.vmap(physics.step))(state, states["ctrl"], given))
    return {name: getattr(after, name) for name in reference.MOTION} | derived


def assert_agrees(physics, states, tolerance=reference.TOLERANCE, most_excused=0.02):
    """Holds every state to C run to convergence. Only a few may be excused, each as far as rounding moves C itself."""
    in_c = reference.Reference(reference.converged(physics.model), physics.substeps, physics.reads, physics.given)
    comparison = in_c.compare(states, stepped(physics, states))
    assert comparison.error <= tolerance, comparison
    assert len(comparison.excused) <= len(states["qpos"]) * most_excused, len(comparison.excused)


def played(model, substeps, count, episode_steps=60):
    """Returns the states of `random_play` as a dictionary."""
    state, ctrl, _ = random_play(model, substeps, count, episode_steps)
    return {name: getattr(state, name) for name in STATE} | {"ctrl": ctrl}
