"""`gymnax/ID` and `brax/NAME` against the libraries' own steps, and networks for images."""

import warnings

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl.envs import loading
from jaxrl.envs.adapters.brax import _NAMES, brax_envs
from jaxrl.envs.interface import check_interface
from jaxrl.kernels.plain import patches
from jaxrl.kernels.program import Window
from tests.toys import Steady, small_trainer

KEY = jax.random.key(0)


def test_every_gymnax_env_has_a_sound_interface_or_is_refused_with_the_reason():
    refused = {}
    for name in set(gymnax.registered_envs) - {"MNISTBandit-bsuite"}:  # That one downloads its data.
        try:
            check_interface(jaxrl.Trainer(f"gymnax/{name}").env)
        except jaxrl.ConfigError as error:
            refused[name] = str(error)
    assert refused == {}


@pytest.mark.parametrize(("name", "physics"), [("gymnax/Pendulum-v1", "auto"), ("brax/reacher", "mujoco")])
def test_a_time_limit_truncates_keeps_its_observation_and_restarts_anew(name, physics):
    env = jaxrl.Trainer(name, physics=physics, **{"env.max_episode_steps": "2"}).env
    envs, action = loading.batch(env, 1), jnp.ones((1, *env.action_space.shape))

    def step(state, key):
        after, timestep, _ = envs.step(key, state, action)
        return after, (timestep, after.obs, jax.vmap(env.step)(key[None], state.inner, action)[1].obs)

    timesteps, going, unwrapped = jax.lax.scan(step, jax.jit(envs.reset)(KEY), jax.random.split(KEY, 200))[1]
    np.testing.assert_array_equal(timesteps.truncated[:, 0], [False, True] * 100)
    np.testing.assert_allclose(timesteps.obs, unwrapped, atol=1e-6)
    assert not timesteps.terminated.any() and len(np.unique(going[1::2], axis=0)) == 100


def test_minatar_steps_as_in_gymnax_and_is_stored_as_bytes_for_a_convolution():
    trainer = jaxrl.Trainer("gymnax/Breakout-MinAtar", "dqn")
    theirs, params = gymnax.make("Breakout-MinAtar")
    state, (ours, step) = trainer.env.reset(KEY)[0], map(jax.jit, (trainer.env.step, theirs.step_env))
    for action in np.random.default_rng(0).integers(3, size=20):
        obs, _, reward, terminated, _ = step(KEY, state, action, params)
        state, timestep = ours(KEY, state, action)
        np.testing.assert_array_equal(timestep.obs, obs)
        assert (timestep.reward, timestep.terminated) == (reward, terminated)
    agent = jax.eval_shape(trainer.init, KEY).agent
    assert agent.replay.steps.obs.dtype == np.uint8
    assert agent.policy.params["params"]["encoder"]["Dense_0"]["kernel"].shape == (3 * 3 * 4, 16)


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (4, 2), (8, 4)])
def test_patches_times_weights_are_xlas_convolution(size, stride):
    rng = np.random.default_rng(0)
    image, weights = np.float32(rng.normal(size=(2, 17, 21, 3))), np.float32(rng.normal(size=(size, size, 3, 5)))
    expected = jax.lax.conv_general_dilated(
        image, weights, (stride, stride), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    cut = patches(image, Window((size, size), (stride, stride)))
    np.testing.assert_allclose(cut @ weights.reshape(-1, 5), expected, atol=1e-4)


def test_a_policy_is_learned_from_pixels_and_saved(tmp_path):
    class Lamp(Steady):
        """One step, which pays for naming the half of the picture that has the bright pixel."""

        observation_space, action_space = spaces.Box(0, 255, (2, 6, 6), np.uint8), spaces.Discrete(2)

        def reset(self, key):
            pixel = jax.random.randint(key, (), 0, 72)
            return pixel, 255 * (jnp.arange(72) == pixel).reshape(2, 6, 6)

        def step(self, key, state, action):
            return state, jaxrl.TimeStep(jnp.zeros((2, 6, 6)), jnp.float32(action == state % 6 // 3), True, False)

    small_trainer(Lamp(), total_steps=10_000, eval_episodes=0).run(tmp_path)
    pictures = 255 * np.eye(72, dtype=np.uint8).reshape(72, 2, 6, 6)
    np.testing.assert_array_equal(jaxrl.load(tmp_path)(pictures), np.arange(72) % 6 // 3)


@pytest.mark.parametrize("name", _NAMES)
def test_every_brax_env_has_a_sound_interface(name):
    check_interface(jaxrl.Trainer(f"brax/{name}", physics="mujoco").env)


@pytest.mark.parametrize("name", ["reacher", pytest.param("inverted_double_pendulum", marks=pytest.mark.slow)])
def test_a_brax_env_on_our_physics_steps_as_on_its_own(name):
    trainer = jaxrl.Trainer(f"brax/{name}")
    with warnings.catch_warnings(action="ignore"):
        theirs = brax_envs.get_environment(name, backend="mjx")
    (state, obs), expected = jax.jit(trainer.env.reset)(KEY), jax.jit(theirs.reset)(KEY)
    np.testing.assert_allclose(obs, expected.obs, atol=1e-5)
    our_step, their_step = jax.jit(trainer.env.step), jax.jit(theirs.step)
    for action in np.float32(np.random.default_rng(0).uniform(-0.3, 0.3, (10, theirs.action_size))):
        (state, timestep), expected = our_step(KEY, state, action), their_step(expected, action)
        np.testing.assert_allclose(
            np.r_[timestep.obs, timestep.reward], np.r_[expected.obs, expected.reward], atol=1e-3
        )
        assert timestep.terminated == expected.done
    assert trainer._first.setup()["physics"] == "simd"


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("gymnax/Breakout", "did you mean `gymnax/Breakout-MinAtar`"),
        ({"name": "gymnax/CartPole-v1", "gravty": 1}, "did you mean `env.gravity`"),
        ("brax/hoper", "did you mean `brax/hopper`"),
        ({"name": "brax/hopper", "backend": "spring"}, "choose it with physics="),
        ({"name": "brax/hopper", "healthy_rewrd": 1}, "did you mean `env.healthy_reward`"),
    ],
)
def test_bad_input(env, message):
    with pytest.raises(jaxrl.ConfigError, match=message):
        jaxrl.Trainer(env)


def test_a_parameter_without_effect_is_refused():
    jaxrl.make_vec("gymnax/CartPole-v1", gravity=5.0, max_episode_steps=9)
    for name, settings, key in [
        ("gymnax/CartPole-v1", {"gravity": 5.0, "masscart": 2.0}, "masscart"),  # Its step reads only `total_mass`.
        ("gymnax/CartPole-v1", {"max_episode_steps": 9, "max_steps_in_episode": 7}, "max_episode_steps"),
        ("brax/inverted_pendulum", {"debug": True}, "debug"),
    ]:
        with pytest.raises(jaxrl.ConfigError, match=f"env.{key} has no effect"):
            jaxrl.make_vec(name, **settings)
