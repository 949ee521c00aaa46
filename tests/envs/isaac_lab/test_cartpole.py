import os
import pickle
import subprocess
import sys

import jax
import mujoco
import numpy as np
import pytest

import jaxrl
from jaxrl.config.registry import ENVS
from tests.envs.isaac_lab.replay import assert_terms, in_c, play
from tests.toys import needs_osmesa


def test_observation_reward_and_ending():
    task, (steps, *_) = play("cartpole-force")
    expected = []
    for step in steps:
        data = in_c(task, step, step.action)
        (x, angle), (speed, rate) = data.qpos, data.qvel
        ended = abs(x) > 3 or abs(angle) > np.pi / 2
        np.testing.assert_allclose(step.timestep.obs, [angle, rate, x, speed], atol=1e-5)
        assert step.timestep.terminated == ended
        speeds = {"cart_speed": -0.01 * abs(speed), "pole_rate": -0.005 * abs(rate)}
        expected.append({"alive": 1 - ended, "ending": -2 * ended, "pole_angle": -(angle**2), **speeds})
    assert_terms(steps, expected)
    assert (task.dt, task.max_episode_steps * task.dt) == pytest.approx((1 / 60, 5))


def test_the_cart_reaches_the_speed_at_which_damping_takes_the_force_and_then_the_end_of_the_rail():
    task, _ = play("cartpole-force")
    state, step = task.reset(jax.random.key(0))[0], jax.jit(task.step)
    hanging = state.data.physics._replace(qpos=np.float32([0, np.pi]), qvel=np.float32([10, 0]))
    state, timestep = step(jax.random.key(0), state.replace(data=state.data.replace(physics=hanging)), np.ones(1))
    assert timestep.obs[3] == pytest.approx(100 / 10, abs=1e-4)
    ends = [task.terminated(state.data.replace(physics=hanging._replace(qpos=np.array([x, 0])))) for x in (2.9, -3.1)]
    assert ends == [False, True]


@pytest.mark.parametrize(("name", "limit"), [("cartpole-force", 0.25), ("cartpole-camera", 0.125)])
def test_the_first_angle(name, limit):
    angles = jax.vmap(ENVS.load(name)().start)(jax.random.split(jax.random.key(0), 1000))[0][:, 1] / np.pi
    assert (angles.min(), angles.max()) == pytest.approx((-limit, limit), rel=0.01)


def rendered(model, poses):
    """In a process of its own, as MuJoCo picks its OpenGL on import."""
    script = """
import pickle, sys, mujoco
model, poses = pickle.load(sys.stdin.buffer)
model.vis.quality.offsamples, data, frames = 0, mujoco.MjData(model), []
with mujoco.Renderer(model, 100, 100) as renderer:
    for data.qpos in poses:
        mujoco.mj_forward(model, data)
        renderer.update_scene(data, camera=0)
        frames.append(renderer.render())
pickle.dump(frames, sys.stdout.buffer)
"""
    job, variables = pickle.dumps((model, poses)), os.environ | {"MUJOCO_GL": "osmesa"}
    return np.array(pickle.loads(subprocess.check_output([sys.executable, "-c", script], input=job, env=variables)))


@needs_osmesa
def test_frames_are_those_of_mujocos_renderer():
    task, (steps, *_) = play("cartpole-camera")
    poses, frames = [], []
    for step in steps[::10]:
        data = mujoco.MjData(task.model)
        data.qpos, data.qvel, data.ctrl = step.before.data.qpos, step.before.data.qvel, step.action
        mujoco.mj_step(task.model, data, task.substeps - 1)
        poses.append(data.qpos.copy())
        frames.append(step.timestep.obs)
    frames, theirs = np.array(frames), rendered(task.model, poses)
    assert frames.dtype == np.uint8 and frames.shape[1:] == (100, 100, 3)
    moving, wrong = (np.abs(frames.astype(int) - other).max(axis=-1) > 2 for other in (np.median(frames, 0), theirs))
    assert moving.sum() > 30 * len(frames)
    assert wrong.sum() <= 0.03 * moving.sum()


@pytest.mark.slow
@pytest.mark.optimised
def test_ppo_balances_the_pole():
    assert jaxrl.Trainer("cartpole-force").run().summary["members"][0]["eval_return"] >= 280
