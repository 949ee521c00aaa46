import importlib.util
import re

import pytest

import jaxrl
from jaxrl.config.request import Request
from jaxrl.driving import fitting
from jaxrl.training import memory

TASKS = {"cartpole-force": 4096, "cartpole-camera": 1024, "humanoid-run": 4096, "g1-rough": 4096, "shadow-cube": 8192}


@pytest.mark.parametrize("name", TASKS)
def test_a_gpu_gets_isaac_labs_settings(name):
    settings, algo = Request.read({"env": name}).resolve(jaxrl.PPO, "gpu")
    named = jaxrl.Trainer(name, preset="isaaclab")
    assert named._first.settings.num_envs == settings.num_envs == TASKS[name] and named.algo == jaxrl.PPO(**algo)
    assert (named.algo.activation, named.algo.adapt_lr, named.algo.clip_value) == ("elu", True, True)
    assert jaxrl.Trainer(name)._first.settings.num_envs <= 256


def test_that_preset_has_only_those_tasks():
    with pytest.raises(jaxrl.ConfigError, match=r"preset=isaaclab has no ppo on hopper.*g1-flat"):
        jaxrl.Trainer("hopper", preset="isaaclab")


@pytest.mark.parametrize("name", ["humanoid-run", "g1-flat", "g1-rough", "shadow-cube"])
def test_without_the_robots_the_error_gives_the_install_command(name, monkeypatch):
    find = importlib.util.find_spec
    absent = ("mujoco_playground", "gymnasium_robotics")
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda module, *rest: None if module in absent else find(module, *rest)
    )
    with pytest.raises(jaxrl.ConfigError, match=re.escape('pip install ".[robots]"')):
        jaxrl.Trainer(name)


def test_too_many_envs_are_refused_with_a_count_that_fits(monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "available", lambda _: 10**9)
    with pytest.raises(jaxrl.ConfigError, match=r"GB of memory.*num_envs=\d+ fits") as refusal:
        jaxrl.Trainer("cartpole-camera", num_envs=100_000).run(tmp_path)
    assert not list(tmp_path.iterdir())
    count = int(re.search(r"num_envs=(\d+)", str(refusal.value))[1])
    population = jaxrl.Trainer("cartpole-camera", num_envs=count, eval_episodes=0)._first
    needed = fitting.programs_for(population, population.members, 1).compile().working_bytes
    assert 1e8 < needed + memory.size(population.shapes) < 1e9
