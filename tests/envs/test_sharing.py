"""State that all of a member's envs share, and the other parts that a task which tracks a motion needs."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from gymnasium import spaces
from scipy.spatial.transform import Rotation

import jaxrl
from jaxrl import tasks
from tests import robots

SIZES = {"num_envs": 8, "algo.rollout_steps": 4, "algo.batch_size": 16, "algo.hidden": [4], "eval_episodes": 2}


class Counting(jaxrl.Env):
    """Its reward is the number of steps that all envs took in earlier rollouts."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def first_shared(self):
        return {"steps": 0, "draws": 0.0}

    def next_shared(self, shared, steps):
        return {"steps": shared["steps"] + steps.reward.size, "draws": shared["draws"] + steps.metrics["draw"].sum()}

    def reset(self, key):
        return self.shared_state()["steps"], jnp.zeros(1)

    def step(self, key, state, action):
        metrics = {"draw": jax.random.uniform(key), "at_reset": state}
        return state, jaxrl.TimeStep(
            jnp.zeros(1), 1.0 * self.shared_state()["steps"], jnp.bool_(True), jnp.bool_(False), metrics
        )


@pytest.mark.parametrize("settings", [{"num_devices": 1}, {"num_devices": 2}, {"num_seeds": 2}, {"env.frame_stack": 2}])
def test_every_env_sees_what_all_of_them_did(settings):
    result = jaxrl.Trainer(Counting(), total_steps=96, **SIZES, **settings).run()
    shared, metrics = result.state.env_shared, result.metrics
    np.testing.assert_array_equal(metrics["train/return"][0], [0, 32, 64])
    np.testing.assert_array_equal(metrics["env/at_reset"][0], [0, 24, 56])
    np.testing.assert_allclose(np.ravel(shared["draws"]), 32 * metrics["env/draw"].sum(axis=1), rtol=1e-5)
    assert result.summary["members"][0]["eval_return"] == 0


def test_a_resumed_run_goes_on_with_the_same_shared_state(tmp_path):
    def run(folder, **more):
        return jaxrl.Trainer(f"{__name__}:Counting", total_steps=128, **SIZES, resume="auto").run(folder, **more)

    whole = run(tmp_path / "whole").state.env_shared
    assert run(tmp_path / "parts", callback=lambda *_: False).state.env_shared["steps"] < 128
    assert run(tmp_path / "parts").state.env_shared == whole


def test_shared_state_must_keep_its_shapes():
    class Growing(Counting):
        def next_shared(self, shared, steps):
            return shared | {"draws": steps.reward}

    with pytest.raises(jaxrl.ConfigError, match="same names and shapes"):
        jaxrl.Trainer(Growing(), total_steps=32, **SIZES).run()


def test_quaternion_arithmetic_agrees_with_scipy():
    rng = np.random.default_rng(0)
    first, second = Rotation.random(50, rng), Rotation.random(50, rng)
    one, other = (rng.choice([-1, 1], (50, 1)) * own.as_quat(scalar_first=True) for own in (first, second))
    turn = tasks.compose(tasks.inverse(one), other)
    np.testing.assert_allclose(tasks.rotation_vector(turn), (first.inv() * second).as_rotvec(), atol=1e-5)
    np.testing.assert_allclose(abs((tasks.from_rotation_vector(first.as_rotvec()) * one).sum(axis=1)), 1, atol=1e-6)
    still = jax.jacobian(lambda vector: tasks.rotation_vector(tasks.from_rotation_vector(vector)))(jnp.zeros(3))
    np.testing.assert_allclose(still, np.eye(3), atol=1e-6)


def test_a_start_follows_the_notes_and_its_bodies_velocities_are_mujocos():
    class Thrown(jaxrl.MujocoTask):
        model = mujoco.MjModel.from_xml_string(robots.legged().xml)
        reads = ("xpos", "cvel", "subtree_com")

        def first_notes(self, key, last):
            return {"throw": jax.random.normal(key, (18,))}

        def start_from_notes(self, key, notes):
            return self.start(key)[0], notes["throw"]

        def observe(self, data):
            bodies = data.body([self.model.body(number).name for number in range(1, self.model.nbody)])
            return jnp.c_[bodies.angvel, bodies.linvel], data.body("trunk").linvel

        def reward(self, before, action, after):
            return 0.0

    state, (velocities, of_trunk) = Thrown(backend="mujoco").reset(jax.random.key(0))
    data, expected = mujoco.MjData(Thrown.model), np.zeros_like(velocities, float)
    data.qvel = state.data.notes["throw"]
    mujoco.mj_forward(Thrown.model, data)
    for body, row in enumerate(expected, 1):
        mujoco.mj_objectVelocity(Thrown.model, data, mujoco.mjtObj.mjOBJ_XBODY, body, row, 0)
    np.testing.assert_allclose(velocities, expected, atol=1e-5)
    np.testing.assert_allclose(of_trunk, data.qvel[:3], atol=1e-5)
