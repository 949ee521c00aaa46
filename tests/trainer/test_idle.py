"""A setting that is given and has no effect is refused, and one that only comes along is not."""

import dataclasses
import functools
import shutil
from pathlib import Path

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import yaml
from gymnasium import spaces

import jaxrl
from jaxrl.cli import main
from jaxrl.envs.tasks.isaac_lab.cartpole import CartpoleForce
from tests.toys import Steady, compiles, contents

STORED = Path(__file__).parents[1] / "stored"


class Windy(Steady):
    windy: bool = False
    wind: float = 0.5

    def idle_settings(self):
        return {} if self.windy else {"wind": "without env.windy=true"}


def refused(message, *arguments, **settings):
    with pytest.raises(jaxrl.ConfigError, match=message):
        jaxrl.Trainer(*arguments, **settings)


def prepare(trainer, out=None):
    """Makes all of a run's checks, and compiles no training step."""
    with trainer._launcher.prepared(out):
        pass


def test_it_is_refused_however_it_is_given(tmp_path):
    (tmp_path / "mine.yaml").write_text("env.wind: 2")
    message = r"env\.wind has no effect without env\.windy=true"
    refused(message, Windy(wind=0.5))
    refused(message, Windy, **{"env.wind": "0.5"})
    refused(message, Windy, config=tmp_path / "mine.yaml")
    refused(message, Windy, sweep={"env.wind": [0.5, 1]})
    refused(message, Windy, sweep=[{"env.wind": 1}, {"env.length": 3}])
    refused(message, jaxrl.Trainer(Windy).env, **{"env.wind": 0.5})


def test_it_is_taken_if_any_member_has_a_use_for_it():
    trainer = jaxrl.Trainer(Windy, sweep={"env.windy": [False, True], "env.wind": [1, 2]})
    assert len(trainer._plan.members) == 4


def test_what_only_comes_along_is_taken(tmp_path):
    class Stormy(Windy):
        wind = 3.0

    assert jaxrl.Trainer(jaxrl.Trainer(Stormy).env).env.wind == 3
    assert jaxrl.Trainer(dataclasses.replace(Windy(), length=3)).env.length == 3
    files = {"mine.yaml": "env.wind: 5e-1", "copy.yaml": "format: 3\nenv.wind: 2", "best.yaml": "env.wind: 2"}
    (tmp_path / "search.yaml").touch()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        assert jaxrl.Trainer(Windy, config=tmp_path / name).env.wind == (0.5 if name == "mine.yaml" else 2)
        refused("has no effect", Windy, config=tmp_path / name, **{"env.wind": 0.5})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train env=hopper env.push_speed=0.5", "env.push_speed has no effect without pushes: add env.push_every"),
        ("train env=hopper env.push_every=9 env.push_speed=0", "env.push_every has no effect with env.push_speed=0"),
        ("train env=cartpole-force env.friction_scale=2", "env.friction_scale has no effect on this model"),
        ("train env=hopper pbt.every=0 pbt.factor=2", "pbt.factor is for population-based training"),
        ("bench env=hopper eval_every=100", "eval_every has no effect on `jaxrl bench`"),
        ("bench env=hopper log=tensorboard", "log has no effect on `jaxrl bench`"),
    ],
)
def test_the_command_line_gives_one_line(line, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jaxrl.machine.xla_cache.enable", lambda: None)
    assert main._run(line.split()[0], line.split()[1:]) == 2
    assert message in (error := capsys.readouterr().err) and error.count("\n") == 1 and not list(tmp_path.iterdir())


def test_settings_that_go_together_are_taken():
    jaxrl.Trainer("hopper", **{"env.push_every": 9, "env.push_speed": 1, "env.friction_scale": 2})
    jaxrl.Trainer("hopper", **{"env.push_every": 0, "env.push_speed": 0})
    jaxrl.Trainer("hopper", **{"env.push_every": 9, "env.push_speed": "0,1"})


def test_checkpoints_need_a_folder():
    with pytest.warns(UserWarning, match=r"writes no checkpoints.*run\(out=DIR\)"):
        prepare(jaxrl.Trainer(Steady, checkpoint_every="1m"))


def test_an_inherited_setting_that_a_subclass_never_reads_is_refused():
    class Still(CartpoleForce):
        def start(self, key):
            return jnp.zeros(2), jnp.zeros(2)

    class Greedy(jaxrl.A2C):
        def loss(self, params, network, batch):
            return -network.apply(params, batch.obs)[0].log_prob(batch.action) @ batch.advantage, {}

    with pytest.raises(jaxrl.ConfigError, match=r"env\.reset_noise_scale has no effect in Still"):
        prepare(jaxrl.Trainer(Still(reset_noise_scale=0.1), physics="mujoco"))
    with pytest.raises(jaxrl.ConfigError, match=r"algo\.value_coef has no effect in Greedy"):
        prepare(jaxrl.Trainer(Steady, Greedy(gamma=0.9, value_coef=2, hidden=())))


@pytest.fixture
def stopped(tmp_path):
    """PPO on the hopper with two rates, stopped at 80% by a release that took a push's speed without pushes."""
    run = shutil.copytree(STORED / "format-2-sweep", tmp_path / "run")
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["env"]["push_speed"] = 2.0
    (run / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return run


def test_a_stored_run_resumes_with_what_it_holds_also_by_its_first_line(stopped):
    jaxrl.Trainer(config=stopped / "config.yaml")
    prepare(jaxrl.Trainer("hopper", resume="auto", num_devices=1, **{"env.push_speed": "2"}), stopped)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"env.push_speed": 3}, "env.push_speed has no effect without pushes"),
        ({"algo.log_std_init": -3}, "algo.log_std_init has no effect on a resume"),
        ({"init_from": STORED / "format-1"}, "init_from has no effect on a resume"),
        ({"pbt.fraction": 0.5}, "pbt.fraction is for population-based training"),
    ],
)
def test_a_resume_refuses_a_change_that_has_no_effect(stopped, change, message):
    before = contents(stopped)
    with pytest.raises(jaxrl.ConfigError, match=message):
        jaxrl.Trainer(resume=stopped, num_devices=1, **change).run()
    assert contents(stopped) == before


def test_a_finished_run_takes_a_change_only_with_more_steps(tmp_path):
    jaxrl.Trainer(Steady, jaxrl.A2C(hidden=()), num_envs=1, total_steps=8, eval_episodes=0).run(tmp_path)
    with pytest.raises(jaxrl.ConfigError, match=r"algo\.lr has no effect on a run that has finished"):
        jaxrl.Trainer(resume=tmp_path, **{"algo.lr": 0.1}).run()
    prepare(jaxrl.Trainer(resume=tmp_path, total_steps=80, **{"algo.lr": 0.1}))


def test_a_new_run_refuses_entries_that_the_policy_would_not_see():
    class Host(gymnasium.Env):
        observation_space, action_space = spaces.Dict(seen=spaces.Box(0, 1, (1,))), spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return {"seen": [0], "goal": [1]}, {}

    class Pure(Steady):
        observation_space = Host.observation_space

        def reset(self, key):
            return 0, {"seen": jnp.zeros(1)}

        def step(self, key, state, action):
            return state, jaxrl.TimeStep({"seen": action, "goal": action}, 0.0, True, False)

    for env in (Host, Pure):
        with pytest.raises(jaxrl.ConfigError, match=r"gives obs\.goal, which the policy will not see"):
            jaxrl.Trainer(env).run()


@pytest.mark.parametrize("method", ["reset", "step"])
@pytest.mark.parametrize("entry", [lambda env: jaxrl.Trainer(env).run(), jaxrl.check_env, jaxrl.make_vec])
def test_a_leaked_tracer_is_named_before_the_env_compiles(entry, method):
    table = functools.cache(lambda: 2 * jnp.arange(1.0))

    class Leaks(Steady):
        def reset(self, key):
            return 0, jax.random.normal(key, (1,)) + (table() if method == "reset" else 0)

        def step(self, key, state, action):
            return state, jaxrl.TimeStep(table() if method == "step" else action, 0.0, True, False)

    with compiles() as names, pytest.raises(jaxrl.ConfigError, match=r"leaked tracer.*test_idle\.py:\d+"):
        entry(Leaks())
    assert not names


def test_so_is_one_of_a_network():
    table = functools.cache(lambda: 2 * jnp.arange(4.0))

    class Leaks(nn.Module):
        @nn.compact
        def __call__(self, obs):
            return jaxrl.Categorical(nn.Dense(2)(obs + table())), nn.Dense(1)(obs)[:, 0]

    refused("the network uses a leaked tracer", "cartpole", jaxrl.PPO(network=Leaks()))


class Faint(Steady):
    pixel: float = 0.0
    observation_space = spaces.Box(0, 200, (5, 5), np.uint8)

    def reset(self, key):
        return 0, jnp.zeros((5, 5))

    def step(self, key, state, action):
        state, timestep = super().step(key, state, action)
        return state, timestep.replace(obs=jnp.full((5, 5), self.pixel))


def test_pixels_that_no_byte_holds_end_a_run_and_whole_floats_do_not():
    def train(pixel):
        return jaxrl.Trainer(Faint(pixel=pixel), jaxrl.A2C(hidden=()), num_envs=1, total_steps=8, eval_episodes=0).run()

    assert not train(200.0).diverged
    with pytest.warns(UserWarning, match="the value 201"):
        train(201.0)
    for pixel in (0.5, 256.0, -1.0):
        with pytest.raises(jaxrl.ConfigError, match=f"the value {pixel:g}.*declare a Box of floats"):
            train(pixel)


def test_another_trainers_algorithm_is_taken_whole_but_for_what_is_replaced_in_it():
    algo = jaxrl.Trainer("hopper").algo
    assert jaxrl.Trainer("cartpole", algo.replace(epochs=3)).algo.scale_actions
    with pytest.raises(jaxrl.ConfigError, match=r"algo\.kl_target has no effect"):
        jaxrl.Trainer("hopper", algo.replace(kl_target=0.5))


def test_no_run_ends_within_its_warm_up():
    assert jaxrl.Trainer("pendulum", "sac", total_steps=600).algo.learning_starts == 300
    assert jaxrl.Trainer("pendulum", "sac", preset="parity", total_steps=600).algo.learning_starts == 1000
    with pytest.raises(jaxrl.ConfigError, match="before its first update"):
        jaxrl.Trainer("pendulum", jaxrl.SAC(learning_starts=1000), total_steps=600).run()
