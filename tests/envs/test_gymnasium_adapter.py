"""Gymnasium's envs on the host: the same episodes as the envs give alone, and as our own wrapper makes."""

import os
import sys

import gymnasium
import jax
import numpy as np
import psutil
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl.envs import loading
from tests.toys import assert_same, small_trainer


class Counter(gymnasium.Env):
    """Pays 1 for ever, and shows its steps and a number drawn at the start. Step `fail_at` gives NaN.

    With COUNTER_FAILURE set to `raise` or `exit` it does that instead, so that all three can share one compiled run.
    """

    observation_space = spaces.Dict({"steps": spaces.Discrete(3), "draw": spaces.Box(0, 1, (1,), np.float64)})
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, fail_at):
        self.fail_at, self.failure = fail_at, os.environ.get("COUNTER_FAILURE")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.draw = 0, self.np_random.random(1)
        return {"steps": 0, "draw": self.draw}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        if self.steps == self.fail_at and self.failure == "exit":
            os._exit(7)
        if self.steps == self.fail_at and self.failure == "raise":
            raise LookupError("the level is missing")
        reward = np.nan if self.steps == self.fail_at else 1
        return {"steps": self.steps % 3, "draw": self.draw}, reward, False, False, {}


def counter(fail_at: int = 0):
    return gymnasium.wrappers.TimeLimit(Counter(fail_at), 3)


def play(env, moves, seed=0):
    """The first observations, then for each step: what it gave, and the observation to go on from."""
    envs, key = loading.batch(env, moves.shape[1]), jax.random.key(seed)

    def step(state, action):
        state, timestep, _ = envs.step(key, state, action)
        return state, (timestep, state.obs)

    start = envs.reset(key)
    return start.obs, *jax.lax.scan(step, start, moves)[1]


def test_episodes_are_those_of_the_env_alone_and_keep_their_last_observation():
    env, _ = loading.make_env("gymnasium/CartPole-v1", {"max_episode_steps": "15"})
    moves = np.random.default_rng(0).integers(2, size=(100, 2), dtype=np.int32)
    start, timesteps, going = jax.device_get(play(env, moves))
    alone = gymnasium.make("CartPole-v1", max_episode_steps=15)
    seed = int(jax.random.bits(jax.random.key(0), (2,), np.uint32)[1])
    np.testing.assert_array_equal(start[1], alone.reset(seed=seed)[0])
    for time, action in enumerate(moves[:, 1]):
        obs, reward, terminated, truncated, _ = alone.step(action)
        assert_same(jax.tree.map(lambda x, t=time: x[t, 1], timesteps), (obs, reward, terminated, truncated))
        np.testing.assert_array_equal(going[time, 1], alone.reset()[0] if terminated or truncated else obs)
    assert timesteps.terminated[:, 1].any() and timesteps.truncated[:, 1].any()


def test_a_hundred_episodes_have_a_hundred_starts_also_under_vmap():
    env, moves = loading.make_env("counter", {}, counter)[0], np.zeros((300, 1, 1), np.float32)
    together = jax.vmap(lambda seed: play(env, moves, seed))(np.arange(2))
    assert len(np.unique(together[1].obs["draw"])) == 200
    assert_same(jax.tree.map(lambda leaf: leaf[1], together), play(env, moves, 1))


def test_a_time_limit_is_not_the_end_of_the_world():
    algo = jaxrl.TD3(gamma=0.5, lr=0.02, anneal_lr=True, hidden=(16,), batch_size=32, tau=0.2, exploration_noise=0.5)
    result = jaxrl.Trainer(counter, algo, preset="sb3", num_envs=8, total_steps=8000, eval_episodes=0).run()
    assert result.metrics["train/q_value"][0, -1] == pytest.approx(1 / (1 - 0.5), rel=0.02)


def test_workers_and_evaluations_change_nothing_and_no_worker_is_left():
    before = psutil.Process().children()
    plain = small_trainer("gymnasium/CartPole-v1", total_steps=1024).run()
    shared = small_trainer("gymnasium/CartPole-v1", total_steps=1024, eval_every=256, **{"env.workers": 3}).run()
    assert_same(plain.state.agent, shared.state.agent)
    assert plain.summary["groups"] == shared.summary["groups"] and psutil.Process().children() == before


@pytest.fixture(scope="module")
def failing():
    return small_trainer(counter, total_steps=512, eval_episodes=0, **{"env.fail_at": 2, "env.workers": 1})


def test_a_step_that_is_not_finite_resets_its_env_and_is_counted(failing):
    result = failing.run()
    assert result.summary["nonfinite_steps"] == 256 and not result.diverged
    np.testing.assert_array_equal(result.metrics["train/return"], 1)


@pytest.mark.parametrize(
    ("failure", "message"), [("raise", r"(?s)in step.*LookupError: the level is missing"), ("exit", "with status 7")]
)
def test_a_failure_in_a_worker_is_told_and_the_run_is_saved(failing, failure, message, tmp_path, monkeypatch):
    monkeypatch.setenv("COUNTER_FAILURE", failure)
    with pytest.raises(RuntimeError, match=message):
        failing.run(tmp_path)
    assert jaxrl.load(tmp_path)({"steps": 0, "draw": [0.5]}).shape == (1,)


def test_a_state_cannot_be_stepped_twice():
    envs, key = loading.batch(loading.make_env("counter", {}, counter)[0], 1), jax.random.key(0)
    state, action = envs.reset(key), np.zeros((1, 1), np.float32)
    jax.block_until_ready(envs.step(key, state, action))
    with envs.env.host.session(), pytest.raises(RuntimeError, match="cannot go back"):
        jax.block_until_ready(envs.step(key, state, action))
        loading.settle(envs.env)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("gymnasium/CartPole", "did you mean `gymnasium/CartPole-v1`"),
        ("gymnasium/CartPol-v1", "did you mean `gymnasium/CartPole-v1`"),
        ("gymnasium/LunarLander-v3", r"a package that is missing: .*gymnasium\[box2d\]"),
        ("gymnasium/no_such_package:Pong-v5", "install it"),
        ({"name": "gymnasium/Pendulum-v1", "gg": 1}, "did you mean `env.g`"),
        ({"name": "gymnasium/Pendulum-v1", "workers": -1}, "at least 0"),
        (gymnasium.make("CartPole-v1"), "give a function that makes one"),
        (lambda: 3, "no env that jaxrl knows: use a jaxrl.Env"),
    ],
)
def test_bad_input(env, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "Box2D", None)
    with pytest.raises(jaxrl.ConfigError, match=message):
        jaxrl.Trainer(env)
