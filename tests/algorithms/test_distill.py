"""Distillation, from teachers whose right actions are known."""

import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl import ConfigError
from jaxrl.envs.actions import ActionMap
from tests.algorithms.test_memories import PQN, Cue


class Hidden(jaxrl.Env):
    """Pays for naming a number between 10 and 20. `secret` always shows it, and `glimpse` only at the start."""

    observation_space = property(lambda _: spaces.Dict(dict.fromkeys(["secret", "glimpse"], spaces.Box(-1, 1, (1,)))))
    action_space = property(lambda _: spaces.Box(10, 20, (1,)))

    def reset(self, key):
        secret = jax.random.uniform(key, (1,), minval=-0.8, maxval=0.8)
        return (secret, 0), {"secret": secret, "glimpse": secret}

    def step(self, key, state, action):
        secret, time = state[0], state[1] + 1
        obs, error = {"secret": secret, "glimpse": 0 * secret}, abs(action - 15 - 5 * secret)[0]
        return (secret, time), jaxrl.TimeStep(obs, -error / 4, time == 4, False)


def run(env, algo, out=None, **settings):
    settings = {"num_envs": 32, "total_steps": 60_000, "eval_episodes": 40, **settings}
    return jaxrl.Trainer(env, algo, **settings).run(out)


def score(result):
    return result.summary["members"][0]["eval_return"]


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    algo = jaxrl.PPO(actor_obs=("secret",), rollout_steps=16, batch_size=64, gamma=0.0, log_std_init=-1, hidden=(16,))
    assert score(run(Hidden(), algo, folder)) > -0.25
    return str(folder)


def student(teacher, **settings):
    return jaxrl.Distill(teacher=teacher, actor_obs=("glimpse",), rollout_steps=16, lr=1e-2, **settings)


def test_a_student_with_other_observations_needs_a_memory_and_ppo_goes_on_from_it(teacher, tmp_path):
    assert score(run(Hidden(), student(teacher))) < -1
    own = shutil.copytree(teacher, tmp_path / "teacher")
    result = run(Hidden(), student(str(own), memory_size=8), tmp_path / "student")
    assert score(result) > -0.35
    assert jaxrl.Trainer(resume=tmp_path / "student", total_steps=61_000).run().summary["steps"] > 61_000
    shutil.rmtree(own)
    assert jaxrl.evaluate(tmp_path / "student").mean > -0.35
    later = run(Hidden(), jaxrl.PPO(lr=1e-4, rollout_steps=16), init_from=tmp_path / "student", total_steps=1024)
    assert score(later) > -0.45 and later.metrics["train/explained_variance"][0, 0] > 0.2


def test_a_student_may_stack_frames_and_use_other_units(teacher):
    result = run(Hidden(), student(teacher, scale_actions=False), **{"env.frame_stack": 4})
    assert score(result) > -0.5


def test_a_recurrent_teacher_of_choices_teaches_with_its_memory(tmp_path):
    assert score(run(Cue(), "pqn", tmp_path, **PQN, **{"algo.memory_size": 16})) == 1
    algo = jaxrl.Distill(teacher=str(tmp_path), memory_size=8, rollout_steps=16, lr=1e-2, value_coef=0.0)
    result = run(Cue(), algo, num_devices=2)
    assert score(result) == 1
    starts = result.state.env_state.inner[1] == 0
    np.testing.assert_array_equal(~result.state.agent.variant.memory.any(axis=1), starts)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Hidden(), {"algo.teacher": ""}, "needs a teacher"),
        (Hidden(), {"algo.teacher": "nowhere"}, "nowhere"),
        (Hidden(), {"algo.entropy_coef": 0.1}, "no effect in distillation"),
        ("pendulum", {}, "other actions"),
    ],
)
def test_what_cannot_work_is_refused(teacher, env, settings, message):
    with pytest.raises(ConfigError, match=message):
        jaxrl.Trainer(env, "distill", **{"algo.teacher": teacher} | settings)


def test_an_env_without_the_teachers_observations_is_refused(teacher):
    class Blind(Hidden):
        observation_space = property(lambda _: spaces.Box(-1, 1, (1,)))

    with pytest.raises(ConfigError, match=r"the teacher acts on obs\.secret"):
        jaxrl.Trainer(Blind(), jaxrl.Distill(teacher=teacher))


def test_a_student_resumes_from_another_folder_and_is_told_of_a_teacher_that_has_gone(teacher, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(teacher, "teacher")
    run(Hidden(), student("teacher"), "student", total_steps=512)
    monkeypatch.chdir("student")
    assert jaxrl.Trainer(resume=".", total_steps=1024).run().summary["steps"] == 1024
    shutil.rmtree("../teacher")
    with pytest.raises(ConfigError, match=r"cannot open algo\.teacher"):
        jaxrl.Trainer(resume=".", total_steps=2048)
    with pytest.raises(ConfigError, match="takes a name or a path"):
        jaxrl.Trainer(Hidden(), student(jaxrl.load(teacher)))


def test_a_teacher_takes_the_latest_frames_of_a_longer_stack():
    def policy(frames):
        return jaxrl.Trainer({"name": "cartpole", "frame_stack": frames}).init(jax.random.key(0)).agent.policy

    stack = jnp.arange(16.0).reshape(1, 4, 4)
    np.testing.assert_array_equal(policy(2).seen_in(stack, policy(4)), stack[:, 2:])


def test_a_run_may_not_bring_its_teacher_along(teacher, tmp_path):
    run(Hidden(), student(teacher), tmp_path, total_steps=512)
    config = tmp_path / "config.yaml"
    config.write_text(config.read_text().replace(teacher, str(shutil.copytree(teacher, tmp_path / "inner"))))
    with pytest.raises(ConfigError, match="inside the run's own folder"):
        jaxrl.Trainer(resume=tmp_path, total_steps=1024)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(
    "space", [spaces.Box(-2, 6, (3,)), spaces.Box(-100, 100, (2,), int), spaces.MultiDiscrete([3, 4], start=[-1, 5])]
)
def test_the_inverse_of_the_map_to_an_envs_actions_leads_back(space, scale):
    to_env = ActionMap.create(space, scale)
    space.seed(0)
    actions = jnp.array([space.sample() for _ in range(50)])
    np.testing.assert_allclose(to_env(to_env.inverse(actions)), actions, atol=1e-5)
