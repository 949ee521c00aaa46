"""What an env's author meets: a MuJoCo task of their own, and `check_env`."""

import gymnasium
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from tests.toys import Clock, Fragile, Steady

ARM = """
<mujoco>
  <worldbody><body><joint name="hinge" axis="0 1 0" damping=".1" range="-20 20"/>
    <geom type="capsule" size=".02" fromto="0 0 0 0 0 -.5"/><site pos="0 0 -.5"/>
  </body></worldbody>
  <actuator><motor joint="hinge" ctrlrange="-2 3"/></actuator>
</mujoco>
"""


class Arm(jaxrl.MujocoTask):
    model_file: str = ""
    reset_noise_scale: float = 0.1
    substeps, reads = 4, ("site_xpos",)

    def observe(self, data):
        return {"joint": jnp.concatenate([data.qpos, data.qvel]), "tip": data.site_xpos[0]}

    def reward(self, before, action, after):
        return {"height": after.site_xpos[0, 2], "effort": -jnp.abs(action[0])}

    def terminated(self, data):
        return data.qpos[0] > 0.3


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "arm.xml"
    path.write_text(ARM)
    return Arm(model_file=str(path))


@pytest.mark.parametrize("physics", ["simd", "mujoco", "mjx"])
def test_a_model_and_three_functions_run_on_every_back_end_as_in_c(arm, physics):
    env, key = jaxrl.Trainer(arm, physics=physics).env, jax.random.key(0)
    assert env.action_space == spaces.Box(-2, 3, (1,)) and env.physics.name == physics
    (state, obs), step, data = jax.jit(env.reset)(key), jax.jit(env.step), mujoco.MjData(env.model)
    data.qpos, data.qvel = obs["joint"]
    data.ctrl = 2
    for _ in range(30):  # Into the joint's limit.
        state, timestep = step(key, state, np.float32([2]))
        mujoco.mj_step(env.model, data, 4)
        np.testing.assert_allclose(timestep.obs["joint"], np.r_[data.qpos, data.qvel], atol=1e-4)
        assert timestep.reward == pytest.approx(data.site_xpos[0, 2] - 2, abs=1e-5)
        assert timestep.terminated == (data.qpos[0] > 0.3) and timestep.metrics["effort"] == -2
    assert data.nefc and timestep.terminated


@pytest.mark.parametrize(("text", "message"), [(None, "arm.xml"), ("<mujoco><elbow/></mujoco>", "arm.xml.*elbow")])
def test_a_missing_or_broken_model_is_bad_input(tmp_path, text, message):
    if text:
        (tmp_path / "arm.xml").write_text(text)
    with pytest.raises(jaxrl.ConfigError, match=f"(?s){message}"):
        jaxrl.Trainer(Arm(model_file=str(tmp_path / "arm.xml")))


@pytest.mark.filterwarnings("error")
def test_sound_envs_pass_in_silence(arm):
    for env in (arm, "gymnasium/Pendulum-v1"):
        assert jaxrl.check_env(env, 210) is None


def changed(**fields):
    """An env whose time steps have these fields, each a function of the state."""

    class Changed(Steady):
        def step(self, key, state, action):
            state, timestep = super().step(key, state, action)
            return state, timestep.replace(**{name: value(state) for name, value in fields.items()})

    return Changed()


class Drifting(Steady):
    def step(self, key, state, action):
        return super().step(key, state + 0.5, action)


class GymnasiumStyle(Steady):
    def step(self, key, state, action):
        return jnp.zeros(1), 1.0, False, False, {}


class Unfinished(jaxrl.Env):
    observation_space = action_space = spaces.Discrete(2)


def continued(change):
    return type("Continued", (Steady,), {"next_episode": lambda self, key, _: change(*self.reset(key))})()


def unseeded():
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda _: np.random.default_rng().random())


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (changed(obs=lambda _: jnp.zeros(2), reward=lambda _: jnp.ones(1)), r"obs of shape \(2,\).*reward must be a"),
        (changed(reward=lambda state: 1.0 if state else 0.0), r"traced array at .*test_own_envs.py, line \d+: use"),
        (changed(reward=lambda _: np.random.default_rng().random()), "two different results: draw only from its key"),
        (Drifting(), "int32.. from reset and float32.. from step"),
        (GymnasiumStyle(), r"must return the pair \(state, jaxrl.TimeStep\)"),
        (continued(lambda state, obs: state), r"next_episode must return the pair"),
        (continued(lambda state, obs: (0.5, obs)), "int32.. from reset and float32.. from next_episode"),
        (continued(lambda state, obs: ({"more": state}, obs)), "reset's state is .* and next_episode's is"),
        (continued(lambda state, obs: (state, jnp.zeros(2))), r"next_episode gives obs of shape \(2,\)"),
        (Unfinished, "lacks reset, step"),
        (Fragile(), r"step \d+ gives an observation or reward that is not finite"),
        (unseeded, "draw only from self.np_random"),
    ],
)
def test_check_env_names_the_mistake(env, message):
    with pytest.raises(jaxrl.ConfigError, match=message):
        jaxrl.check_env(env, 50)


class Stuck(Clock):
    observation_space = spaces.Box(0, 1, (1,))

    def step(self, key, state, action):
        state, timestep = super().step(key, state, action)
        return state, timestep.replace(reward=0.0)


@pytest.mark.parametrize(
    ("env", "doubts"),
    [
        (Stuck(terminates=True), ["leaves its space", "must be `truncated`", "same observation", "never earn"]),
        (Steady(length=100), ["no episode ended"]),
    ],
)
def test_check_env_warns_of_what_is_likely_a_mistake(env, doubts):
    with pytest.warns(UserWarning) as told:
        jaxrl.check_env(env, 20)
    assert all(doubt in str(warning.message) for doubt, warning in zip(doubts, told, strict=True))
