"""Which settings reach an env's `**kwargs`, and which of those are refused."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.envs.registration import EnvSpec

import jaxrl
from jaxrl.envs import loading
from tests.toys import Steady


class Lax(gymnasium.Env, gymnasium.utils.EzPickle):
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, **options):
        gymnasium.utils.EzPickle.__init__(self, **options)
        self.bonus, self.size = float(options.get("bonus", 0)), 9

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}


class Framed(Lax):
    def __init__(self, frame_stack=1):
        self.observation_space = spaces.Box(0, 1, (10 * frame_stack,))


class Child(Framed):
    def __init__(self, **options):
        super().__init__(**options)


def careless(**options):
    return Steady()


def lasting(**options):
    return Steady(length=options["frame_stack"])


def forgetful(**options):
    return gymnasium.make("Pendulum-v1")


def passing(**options):
    return gymnasium.make("Pendulum-v1", **options)


def reading(**options):
    return wrappers.FrameStackObservation(Lax(), options.get("frame_stack", 1) * options.get("scale", {}).get("by", 1))


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Lax-v0", EnvSpec("Lax-v0", Lax, kwargs={"level": 1}))


def given(env, **settings):
    return {"name": env, **settings} if isinstance(env, str) else functools.partial(env, **settings)


@pytest.mark.parametrize(
    ("env", "key"),
    [
        *((env, key) for env in (Lax, "gymnasium/Lax-v0") for key in ("bon", "size")),
        (careless, "length"),
        (lambda **options: Steady(length=9), "length"),
        (lambda **options: gymnasium.make("Pendulum-v1", g=9), "g"),
        (forgetful, "g"),
        (forgetful, "max_episode_steps"),
        (reading, "scale.by"),
    ],
)
def test_a_setting_that_does_not_show_in_the_env_is_refused(env, key):
    for entry in (jaxrl.Trainer, jaxrl.check_env):
        with pytest.raises(jaxrl.ConfigError, match=rf"env\.{key} has no effect.*\*\*kwargs.*env\.from_kwargs="):
            entry(given(env, **{key: 2}))


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Lax, {"bonus": 2}),
        ("gymnasium/Lax-v0", {"bonus": 2, "level": 2, "max_episode_steps": 5}),
        (lambda **options: Steady(**options), {"length": 2}),
        (lambda **options: gymnasium.make("Hopper-v5", **options), {"ctrl_cost_weight": 0.5}),
        (passing, {"g": 5.0, "max_episode_steps": 7, "disable_env_checker": True}),
        (reading, {"scale.by": 2, "from_kwargs": "[scale]"}),
    ],
)
def test_a_setting_that_shows_in_the_env_or_is_vouched_for_is_taken(env, settings):
    jaxrl.Trainer(given(env, **settings))


@pytest.mark.parametrize(
    ("env", "more", "shape"),
    [
        (careless, {}, (3, 1)),
        (passing, {}, (3, 3)),
        ("gymnasium/Lax-v0", {}, (3, 1)),
        (reading, {}, (3, 1, 1)),
        (reading, {"from_kwargs": ["frame_stack"]}, (3, 1)),
        (Child, {}, (30,)),
    ],
)
def test_the_stack_is_ours_unless_the_env_names_it(env, more, shape):
    assert jaxrl.Trainer(given(env, frame_stack=3, **more)).env.observation_space.shape == shape


def test_the_function_is_called_once_and_the_names_are_stored():
    calls, values = [], {"frame_stack": 2, "action_repeat": 3, "from_kwargs": ["action_repeat"]}
    assert loading.make_env("tests:it", values, lambda **options: calls.append(options) or Steady())[1] == values
    assert calls == [{"action_repeat": 3}]


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (given(passing, gg=1), r"failed with env\.gg in its \*\*kwargs"),
        (given(Child, frame_stak=1), r"did you mean `env\.frame_stack`"),
        (given("gymnasium/Hopper-v5", healthy_rewrd=1), r"did you mean `env\.healthy_reward`"),
        (given(careless, from_kwargs=["wind"]), r"from_kwargs has no effect for wind"),
        (given("cartpole", frame_stack=2, from_kwargs=["frame_stack"]), r"from_kwargs has no effect for frame_stack"),
    ],
)
def test_bad_input(env, words):
    with pytest.raises(jaxrl.ConfigError, match=words):
        jaxrl.Trainer(env)


def test_a_type_error_of_the_function_itself_is_not_blamed_on_a_setting():
    def broken(size=1):
        return Framed(size=size)

    with pytest.raises(TypeError, match="unexpected keyword argument 'size'"):
        jaxrl.Trainer(given(broken, size=2, frame_stack=2))


def test_a_stored_run_keeps_the_env_that_swallowed_its_stack(tmp_path):
    (tmp_path / "config.yaml").write_text(f"format: 3\nenv: {{name: '{__name__}:careless', frame_stack: 4}}")
    (tmp_path / "metrics.jsonl").touch()
    assert jaxrl.Trainer(resume=tmp_path).env.observation_space.shape == (1,)


def test_a_run_with_a_stack_from_kwargs_is_resumed_and_evaluated(tmp_path):
    settings = {"env.frame_stack": 2, "env.from_kwargs": ["frame_stack"], "num_envs": 1, "eval_episodes": 0}
    jaxrl.Trainer(f"{__name__}:lasting", jaxrl.A2C(hidden=()), total_steps=8, **settings).run(tmp_path)
    assert jaxrl.Trainer(resume=tmp_path, total_steps=64).run().summary["steps"] >= 64
    assert jaxrl.evaluate(tmp_path, eval_episodes=1).lengths.tolist() == [2]
