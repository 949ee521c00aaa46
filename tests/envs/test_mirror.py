"""How an env's mirror is read, and what `check_env` says of a wrong one."""

import warnings

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv

import jaxrl
from jaxrl import parts
from jaxrl.envs.mirror import Declaration, Mirror, declared
from tests.toys import small_trainer

BOX = spaces.Box(-1, 1, (3,))


class Paddles(jaxrl.Env):
    """A boat with a paddle on each side. It sees its speed and how fast it turns."""

    drag: float = 0.5
    signs: tuple[int, ...] = (1, -1)

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(-1, 1, (2,))

    def reset(self, key):
        motion = jax.random.normal(key, (2,))
        return (motion, 0), motion

    def step(self, key, state, action):
        motion = self.drag * state[0] + jnp.array([action[0] + action[1], action[0] - action[1]])
        return (motion, state[1] + 1), jaxrl.TimeStep(motion, motion[0], False, state[1] >= 50)

    def mirror_obs(self, obs):
        return obs * np.array(self.signs)

    def mirror_action(self, action):
        return action[::-1]


class MirroredCartPole(CartPoleEnv):
    def mirror_obs(self, obs):
        return -obs

    def mirror_action(self, action):
        return 0 if action else 1


def read(obs=lambda obs: obs, action=lambda action: action, observations=BOX, actions=BOX):
    return Mirror.read(Declaration(obs, action, on_host=True), observations, actions)


def test_the_tables_say_where_each_entry_and_each_choice_comes_from():
    observations = spaces.Dict(a=BOX, b=spaces.Discrete(3, start=4), c=spaces.Box(0, 255, (5, 6), np.uint8))
    mirror = read(
        lambda obs: {"a": obs["a"][[1, 0, 2]] * [-1, -1, 1], "b": 10 - obs["b"], "c": obs["c"][:, ::-1]},
        lambda action: action[::-1],
        observations,
        spaces.MultiBinary(2),
    )
    assert mirror.obs.sources[:13] == (1, 0, 2, 5, 4, 3, 11, 10, 9, 8, 7, 6, 17)
    assert mirror.obs.signs == (-1, -1) + (1,) * 34
    assert mirror.action.sources == (2, 3, 0, 1)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ({"obs": lambda obs: obs[[1, 2, 0]]}, r"applying it twice puts obs\[2\] in place of obs\[0\]"),
        ({"action": lambda action: action[::-1] * [1, 1, -1]}, r"twice puts -action\[0\] in place of action\[0\]"),
        ({"obs": lambda obs: obs[[0, 0, 2]]}, r"twice puts obs\[0\] in place of obs\[1\]"),
        ({"obs": lambda obs: obs + np.float32([0, 1, 0])}, r"what it gives for obs\[1\] is no entry"),
        ({"obs": lambda obs: obs[:2]}, r"gives obs of shape \(2,\), and its space has \(3,\)"),
        ({"obs": lambda obs: {"a": obs["a"]}, "observations": spaces.Dict(a=BOX, b=BOX)}, r"gives no obs\.b"),
        ({"action": lambda a: -a, "actions": spaces.Box(0, 2, (1,))}, "from 0 to 2, and its mirror image from -2 to 0"),
        ({"action": lambda a: -a, "actions": spaces.Discrete(3)}, "what it gives for action = 1 is no entry"),
    ],
)
def test_what_is_no_mirror_of_its_space_is_refused(mistake, words):
    with pytest.raises(jaxrl.ConfigError, match=words):
        read(**mistake)


def test_half_a_mirror_and_one_that_reads_a_traced_field_are_refused():
    half = type("Half", (Paddles,), {"mirror_action": None})()
    with pytest.raises(jaxrl.ConfigError, match="half a mirror: define mirror_action"):
        jaxrl.check_env(half)
    assert small_trainer(half, {"symmetry": "off"}).algo.symmetry == "off"
    reading = type("Reading", (Paddles,), {"mirror_obs": lambda self, obs: obs * jnp.sign(self.drag)})
    with pytest.raises(jaxrl.ConfigError, match="read no float field"):
        small_trainer(reading()).init(jax.random.key(0))


def test_check_env_finds_a_wrong_sign_by_playing():
    with warnings.catch_warnings(action="error"):
        jaxrl.check_env(Paddles(), steps=300)
    with pytest.warns(UserWarning, match=r"does not behave as its mirror says: obs\[1\] respond"):
        jaxrl.check_env(Paddles(signs=(1, 1)), steps=300)
    with pytest.raises(jaxrl.ConfigError, match="may only move entries"):
        jaxrl.check_env(Paddles(signs=(1, 2)))


def test_a_gymnasium_envs_mirror_is_seen_through_wrappers_that_leave_its_values_alone():
    def make():
        return gymnasium.wrappers.TimeLimit(MirroredCartPole(), 100)

    trainer = small_trainer(make)
    assert jax.eval_shape(trainer.init, jax.random.key(0)).agent.symmetry.mirror.action.sources == (1, 0)
    assert declared(gymnasium.wrappers.NormalizeObservation(make())) is None
    assert parts.Spec.of(gymnasium.make("CartPole-v1"), 1).mirror is None
