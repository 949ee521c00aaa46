"""How `device=auto` chooses between a doubtful accelerator and the CPU. No test here asserts a speed."""

import types

import pytest

import jaxrl
from jaxrl.cli import words
from jaxrl.machine.findings import Finding
from jaxrl.trainer import measuring, timing
from jaxrl.trainer.measuring import Pace
from tests.toys import assert_same

TINY = {"preset": "sb3", "num_envs": 2, "algo.hidden": "[4]", "eval_episodes": 0}


@pytest.mark.parametrize(
    ("platform", "settings", "found", "words"),
    [
        ("gpu", {"num_envs": 16}, [], "only 16 envs"),
        ("gpu", {"num_envs": 64, "num_seeds": 8}, [], None),
        ("gpu", {"num_envs": 4096}, [Finding("wsl2", "warning", "", "")], "WSL2"),
        ("gpu", {"num_envs": 4096, "env": "gymnasium/CartPole-v1"}, [], "on the host"),
        ("cpu", {"num_envs": 16}, [], None),
    ],
)
def test_which_accelerators_are_doubtful(platform, settings, found, words):
    population = jaxrl.Trainer(**{"env": "cartpole", **settings})._first
    population.device = types.SimpleNamespace(platform=platform)
    doubt = measuring.doubt(population, found)
    assert words in doubt if words else doubt is None


def prepared(trainer):
    with trainer._planner.prepared(None):
        return trainer._planner


@pytest.mark.parametrize(("cpu_seconds", "winner", "device"), [(5, "cpu", "cpu"), (500, "gpu", "auto")])
def test_auto_takes_the_faster_device_and_tells_both(monkeypatch, cpu_seconds, winner, device):
    paces = {"auto": Pace("gpu", 2000, 50), "cpu": Pace("cpu", 1e5 / cpu_seconds, cpu_seconds)}
    monkeypatch.setattr(measuring, "doubt", lambda *_: "it has only 1 env to step")
    monkeypatch.setattr(measuring, "pace", lambda population: paces[population.settings.device])
    planner = prepared(jaxrl.Trainer("cartpole"))
    line = words.device_choice(*planner.device_choice)
    assert line.endswith(f"device={winner}") and "gpu 2,000 steps/s, 0:00:50" in line and "cpu " in line
    assert planner.plan.request.get("device") == device
    paces.clear()  # Any further timing fails.
    with planner.prepared(None):
        assert planner.plan.request.get("device") == device
    assert prepared(jaxrl.Trainer("cartpole", device="cpu")).device_choice is None


def test_timing_both_devices_leaves_the_run_as_it_would_have_been(monkeypatch):
    monkeypatch.setattr(timing, "_SECONDS", 0.01)
    results = [jaxrl.Trainer("cartpole", "a2c", total_steps=100, **TINY).run()]
    monkeypatch.setattr(measuring, "doubt", lambda *_: "it is doubtful")
    trainer = jaxrl.Trainer("cartpole", "a2c", total_steps=100, **TINY)
    results += [trainer.run()]
    assert trainer._planner.device_choice
    assert_same(*(result.policy() for result in results))
