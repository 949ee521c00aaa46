import importlib.util
import re

import jax
import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageSequence

import jaxrl
from jaxrl.cli import play, quiet
from jaxrl.loop import memory
from jaxrl.machine import xla_cache
from jaxrl.trainer import fitting
from tests.toys import needs_osmesa

TASKS = {"cartpole-force": 4096, "cartpole-camera": 1024, "humanoid-run": 4096, "g1-rough": 4096, "shadow-cube": 8192}


@pytest.mark.parametrize("name", TASKS)
def test_its_preset_has_isaac_labs_settings(name):
    named = jaxrl.Trainer(name, preset="isaaclab")
    assert named._first.settings.num_envs == TASKS[name]
    assert (named.algo.activation, named.algo.adapt_lr, named.algo.clip_value) == ("elu", True, True)
    assert jaxrl.Trainer(name)._first.settings.num_envs <= 512  # A CPU's preset has far fewer.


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


@needs_osmesa
@pytest.mark.slow
@pytest.mark.parametrize("name", ["g1-rough", "cartpole-camera", "humanoid-run", "shadow-cube"])
def test_a_run_is_rendered_and_exported(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(xla_cache, "enable", lambda: None)
    monkeypatch.setattr(quiet, "orbax", lambda: None)
    small = {"algo.rollout_steps": 4, "algo.batch_size": 8, "env.max_episode_steps": 8, "env.mass_scale": "[0.8,1.2]"}
    trainer = jaxrl.Trainer(name, physics="mujoco", num_envs=2, total_steps=16, eval_episodes=0, **small)
    policy = trainer.run("run").policy()
    assert play.main(["run", "out=clip.gif", "width=64", "height=48", "physics=mujoco"]) == 0
    frames = [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(Image.open("clip.gif"))]
    assert len(frames) > 2 and frames[0].std() > 10 and not np.array_equal(frames[0], frames[-1])
    (space := trainer.env.observation_space).seed(0)
    obs = jax.tree.map(lambda part: part[None], space.sample())
    inputs = {"obs.policy": obs["policy"]} if isinstance(obs, dict) else {"obs": np.float32(obs)}
    (action,) = onnxruntime.InferenceSession(jaxrl.export("run", "policy.onnx").path).run(None, inputs)
    np.testing.assert_allclose(action, policy(obs), atol=1e-5)
