"""The general presets: how they are sized for a robot, and how they give way to what the user sets."""

import itertools
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl import configurable, parts, tasks
from jaxrl.cli.train_help import train_help
from jaxrl.config import preset
from jaxrl.config.robots import Robot
from jaxrl.envs.tasks.hopper import Hopper
from jaxrl.storage.folder import RunFolder
from tests.toys import Steady

ARM = Path(__file__).parents[2] / "experiments" / "examples" / "arm.xml"
SMALL = {"total_steps": 64, "num_envs": 4, "eval_episodes": 0, "algo.rollout_steps": 8, "algo.epochs": 1}


class Arm(jaxrl.MujocoTask):
    model_file = ARM
    max_episode_steps = 40

    def observe(self, data):
        return data.qpos

    def reward(self, before, action, after):
        return after.qpos.sum()


class Linear(nn.Module):
    @nn.compact
    def __call__(self, obs):
        out = nn.Dense(13)(obs["policy"])
        return jaxrl.Gaussian(out[:, :12], self.param("log_std", nn.initializers.zeros, (12,))), out[:, 12]


def for_robot(*sizes, platform="cpu"):
    return preset.read("fast", "ppo", "mine:Robot", platform, Robot(*sizes))


def test_a_task_of_the_users_starts_from_the_robots_preset_and_another_env_does_not():
    task, other = jaxrl.Trainer(Arm()), jaxrl.Trainer(Steady())
    assert task._first.subject.robot == (Arm().model.nq, Arm().model.nu, Arm().dt)
    assert (task._first.settings.stagger, task.algo.activation, task.algo.kernel_decay > 0) == (True, "elu", True)
    assert (other._first.settings.stagger, other.algo.activation, other.algo.kernel_decay) == (False, "tanh", 0)


def test_the_horizon_is_a_time_whatever_the_step():
    horizons = [seconds / (1 - for_robot(10, 2, seconds)["algo.gamma"]) for seconds in (0.01, 0.02, 0.04)]
    np.testing.assert_allclose(horizons, 2)
    repeated = jaxrl.Trainer(Arm(), **{"env.action_repeat": 3})
    assert repeated._first.subject.robot.seconds == pytest.approx(3 * Arm().dt)


@pytest.mark.parametrize("sizes", list(itertools.product((1, 60, 5000), (1, 12, 400), (1e-4, 0.02, 3))))
def test_any_robot_gets_values_that_work_together(sizes):
    on_cpu, on_gpu = for_robot(*sizes), for_robot(*sizes, platform="gpu")
    for values in (on_cpu, on_gpu):
        samples = int(values["num_envs"]) * values["algo.rollout_steps"]
        assert samples % values["algo.batch_size"] == 0 and values["total_steps"] > 100 * samples
        assert 0.9 < values["algo.gamma"] < 1
    wider = {key for key in on_cpu if on_cpu[key] != on_gpu[key]}
    assert wider == {"num_envs", "algo.batch_size", "total_steps"}
    assert {on_gpu[key] / int(on_cpu[key]) for key in wider} == {16}


def test_an_adapters_version_of_our_task_gets_its_values():
    ours, theirs = jaxrl.Trainer("ant"), jaxrl.Trainer("gymnasium/Ant-v5")
    assert configurable.settings(theirs.algo) == configurable.settings(ours.algo)
    assert ours._first.settings.stagger and not theirs._first.settings.stagger


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"algo.memory_size": 32}, (16, 512, 16)),
        ({"algo.memory_size": 32, "algo.rollout_steps": 24}, (24, 504, 12)),
        ({"algo.memory_size": 32, "algo.sequence_steps": 24}, (24, 504, 24)),
        ({"algo.memory_size": 32, "algo.batch_size": 1000}, (20, 1000, 10)),
        ({"num_envs": 5}, (16, 80, 1)),
        ({"num_envs": 8, "algo.rollout_steps": 4}, (4, 32, 1)),
        ({"algo.batch_size": 8192}, (64, 8192, 1)),
    ],
)
def test_the_presets_sizes_give_way(given, expected):
    algo = jaxrl.Trainer("go1-flat", **given).algo
    assert (algo.rollout_steps, algo.batch_size, algo.steps_in_sequence) == expected


def test_sizes_that_the_user_gives_are_still_refused_together():
    with pytest.raises(jaxrl.ConfigError, match="batch_size=64 is larger than the rollout of 32"):
        jaxrl.Trainer("cartpole", num_envs=4, **{"algo.rollout_steps": 8, "algo.batch_size": 64})
    with pytest.raises(jaxrl.ConfigError, match="batch_size=64 is larger than the rollout of 8"):
        jaxrl.Trainer("cartpole", preset="sb3", **{"algo.rollout_steps": 8})


def test_an_algorithm_without_a_preset_keeps_its_sizes():
    class Mine(parts.OnPolicy):
        batch_size: int = 64
        epochs: int = 2

        def update(self, state, rollout, key, progress):
            return state, {}

    assert jaxrl.Trainer("cartpole", Mine()).algo.rollout_steps == Mine().rollout_steps


def test_a_sweep_gets_one_set_of_values_that_suits_all_its_members():
    plan = jaxrl.Trainer(Arm(), sweep={"num_envs": [128, 2], "env.action_repeat": [1, 8]})._plan
    (only,) = {repr(configurable.settings(population.algo)) for population in plan.populations}
    assert f"'batch_size': {2 * plan.populations[0].algo.rollout_steps}," in only


def test_a_network_or_an_optimiser_of_the_users_is_left_as_it_is():
    algo = jaxrl.Trainer("go1-flat", jaxrl.PPO(network=Linear())).algo
    assert (algo.actor_obs, algo.critic_obs, algo.precondition) == ((), (), True)
    algo = jaxrl.Trainer("go1-flat", jaxrl.PPO(optimizer=optax.sgd)).algo
    assert (algo.actor_obs, algo.precondition, algo.kernel_decay) == (("policy",), False, 0)


def test_a_subclass_with_discrete_actions_is_no_robot_and_trains():
    class Switched(Hopper):
        action_space = spaces.MultiBinary(3)

    trainer = jaxrl.Trainer(Switched())
    assert trainer._first.subject.robot is None and trainer.algo.action_penalty
    assert "train/policy_loss" in jax.eval_shape(lambda: trainer.step(trainer.init(jax.random.key(0))))[1]


def test_init_from_brings_the_shape_of_its_network(tmp_path):
    shape = {"algo.hidden": (5,), "algo.activation": "relu"}
    jaxrl.Trainer("cartpole", **SMALL, **shape).run(tmp_path / "first")
    result = jaxrl.Trainer("cartpole", init_from=tmp_path / "first", **SMALL).run(tmp_path / "second")
    assert (result.policy().network.hidden, result.policy().network.activation) == ((5,), "relu")
    assert RunFolder(tmp_path / "second").request().values["algo.activation"] == "relu"
    with pytest.raises(jaxrl.ConfigError, match="differs in the layers"):
        jaxrl.Trainer("cartpole", init_from=tmp_path / "first", **SMALL, **{"algo.hidden": (6,)}).run()


def test_g1_has_isaac_labs_reward_only_with_its_preset_and_in_runs_that_had_it(tmp_path):
    class Mine(tasks.G1Flat):
        air_time_limit = 0.3

    def reward(*arguments, **settings):
        env = jaxrl.Trainer(*arguments, **settings)._first.unplaced_env
        return env.air_time_weight, env.air_time_limit

    (tmp_path / "config.yaml").write_text("format: 2\nenv: {name: g1-flat}\nalgo: {name: ppo}\npreset: fast\n")
    assert reward("g1-flat") == (6, 0.15)
    assert reward("g1-flat", preset="isaaclab") == reward(config=tmp_path / "config.yaml") == (0.25, 0.4)
    assert reward(Mine(), preset="isaaclab") == (0.25, 0.3)
    assert reward("g1-rough", preset="isaaclab", **{"env.air_time_weight": 1}) == (1, 0.4)


@pytest.mark.parametrize("wrappers", [{}, {"env.frame_stack": 2}])
def test_staggered_envs_end_one_after_another_and_later_episodes_are_whole(wrappers):
    class Leaving(Arm):
        def first_notes(self, key, last):
            return {"age": 0}

        def next_notes(self, key, before, action, after):
            return {"age": before.notes["age"] + 1}

        def truncated(self, data):
            return data.notes["age"] == 5

    def lengths(stagger, task=Arm):
        settings = SMALL | {"algo.rollout_steps": 10, "total_steps": 320, "stagger": stagger} | wrappers
        trainer = jaxrl.Trainer(task(), **settings)
        state, step, found = trainer.init(jax.random.key(0)), jax.jit(trainer.step), []
        for _ in range(8):
            state, metrics = step(state)
            found.append((int(metrics["train/episodes"]), int(metrics["train/length_sum"])))
        return found

    assert lengths(True) == [*[(0, 0)] * 3, *[(1, 40)] * 5]  # The log leaves out those that were cut.
    assert lengths(True, Leaving) == [(8, 40)] * 8
    assert lengths(False) == [(0, 0), (0, 0), (0, 0), (4, 160)] * 2


def test_stagger_is_refused_where_it_cannot_work():
    with pytest.raises(jaxrl.ConfigError, match="stagger is for a MujocoTask"):
        jaxrl.Trainer("cartpole", stagger=True)


def test_the_help_shows_the_values_for_the_robot():
    algo, text = jaxrl.Trainer("halfcheetah").algo, train_help(["env=halfcheetah", "algo=ppo"])
    assert f"algo.batch_size={algo.batch_size} " in text and "stagger=true " in text
    assert "cannot be made" in train_help(["env=no_such_module:Env", "algo=ppo"])
