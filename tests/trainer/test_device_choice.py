"""How `auto` chooses between devices, and `physics=auto` between back ends. No test here asserts a speed."""

import dataclasses
import math
import types

import pytest

import jaxrl
from jaxrl.cli import words
from jaxrl.machine.findings import Finding
from jaxrl.physics import backends
from jaxrl.trainer import device_race, stopwatch
from jaxrl.trainer.device_race import Pace
from tests.toys import assert_same

TINY = {"preset": "sb3", "num_envs": 2, "algo.hidden": "[4]", "eval_episodes": 0}


@pytest.mark.parametrize(
    ("platform", "settings", "found", "words"),
    [
        ("gpu", {"num_envs": 16}, [], "only 16 envs"),
        ("gpu", {"num_envs": 64, "num_seeds": 8}, [], None),
        ("gpu", {"num_envs": 4096}, [Finding("wsl2", "", "")], "WSL2"),
        ("gpu", {"num_envs": 4096, "env": "gymnasium/CartPole-v1"}, [], "on the host"),
        ("cpu", {"num_envs": 16}, [], None),
    ],
)
def test_which_accelerators_are_doubtful(platform, settings, found, words):
    population = jaxrl.Trainer(**{"env": "cartpole", **settings})._first
    population.device = types.SimpleNamespace(platform=platform)
    doubt = device_race.doubt(population, found)
    assert words in doubt if words else doubt is None


def prepared(trainer):
    with trainer._launcher.prepared(None):
        return trainer._launcher


@pytest.mark.parametrize(
    ("cpu", "winner", "device"),
    [
        (Pace("cpu", 2e4, 500), "cpu", "cpu"),
        (Pace("cpu", 200, 500), "gpu", "auto"),
        (Pace("cpu", 1000, 20), "gpu", "auto"),
    ],
)
def test_auto_takes_the_higher_rate_however_long_each_preset_is(monkeypatch, tmp_path, cpu, winner, device):
    paces = {"auto": Pace("gpu", 2000, 50), "cpu": cpu}
    monkeypatch.setenv("JAXRL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(device_race, "doubt", lambda *_: "it has only 1 env to step")
    monkeypatch.setattr(device_race, "pace", lambda population: paces[population.settings.device])
    launcher = prepared(jaxrl.Trainer("cartpole"))
    line = words.device_choice(*launcher.device_choice)
    assert line.endswith(f"device={winner}") and "gpu 2,000 steps/s, 0:00:50" in line and "cpu " in line
    assert launcher.plan.request.get("device") == device
    paces.clear()  # Any further timing fails.
    with launcher.prepared(None):
        assert launcher.plan.request.get("device") == device
    assert prepared(jaxrl.Trainer("cartpole", device="cpu")).device_choice is None


def test_timing_both_devices_leaves_the_run_as_it_would_have_been(monkeypatch):
    monkeypatch.setattr(stopwatch, "_SECONDS", 0.01)
    results = [jaxrl.Trainer("cartpole", "a2c", total_steps=100, **TINY).run()]
    monkeypatch.setattr(device_race, "doubt", lambda *_: "it is doubtful")
    monkeypatch.setattr(device_race, "_START_SECONDS", {None: -math.inf})
    trainer = jaxrl.Trainer("cartpole", "a2c", total_steps=100, **TINY)
    results += [trainer.run()]
    assert len(trainer._launcher.device_choice.paces) == 2
    assert_same(*(result.policy() for result in results))


@pytest.fixture
def rivals(monkeypatch, tmp_path):
    """Has the CPU stand for a GPU, and C MuJoCo for its back ends. Returns the seconds that each candidate takes."""
    seconds, load = {"warp": 300, "mjx": 900, "mujoco": 9000, "cpu": 600}, backends.load

    def stand_in(model, substeps, backend, *more):
        if isinstance(seconds.get(backend), Exception):
            raise seconds[backend]
        choice = load(model, substeps, "mujoco", *more)
        if seconds.get(backend) == "differs":
            return dataclasses.replace(choice, reason=f"physics={backend} differs from C MuJoCo", agrees=False)
        return choice

    def pace(population):
        name = "cpu" if population.settings.device == "cpu" else population.settings.physics
        device, physics = ("cpu", "simd") if name == "cpu" else ("gpu", name)
        return Pace(device, 9e6 / seconds[name], seconds[name], physics)

    monkeypatch.setenv("JAXRL_CACHE_DIR", str(tmp_path))
    monkeypatch.setitem(backends.FASTEST_FIRST, "cpu", ("warp", "mjx"))
    monkeypatch.setattr(device_race, "pace", pace)
    monkeypatch.setattr(backends, "load", stand_in)
    return seconds


def chosen(**settings):
    launcher = jaxrl.Trainer(**{"env": "hopper", **TINY, **settings})._launcher
    launcher.choose_device()
    plan, choice = launcher.plan, launcher.device_choice
    assert {"device", "physics"} - set(settings) == plan.automatic
    return plan.request.get("device"), plan.request.get("physics"), choice and words.device_choice(*choice)


@pytest.mark.parametrize(
    ("changes", "settings", "expected", "said"),
    [
        ({}, {}, ("auto", "warp"), "gpu with warp 30,000 steps/s, 0:05:00 in all; cpu with simd 15,000 steps/s"),
        ({"mjx": 200}, {}, ("auto", "mjx"), "Taking device=gpu physics=mjx"),
        ({"cpu": 100}, {}, ("cpu", "auto"), "Taking device=cpu physics=simd"),
        ({"cpu": 5}, {"num_devices": 2}, ("auto", "warp"), "Taking device=gpu physics=warp"),
        ({"warp": "differs"}, {}, ("cpu", "auto"), "Passed over: physics=warp differs from C MuJoCo"),
        (
            {"warp": OSError("no CUDA\nmore"), "cpu": 990},
            {},
            ("auto", "mjx"),
            "physics=warp failed to start: no CUDA. ",
        ),
        ({"warp": "differs", "mjx": "differs"}, {"num_devices": 2}, ("auto", "mujoco"), "physics=mjx differs"),
    ],
)
def test_auto_takes_the_fastest_back_end_that_starts_and_agrees_with_c(rivals, changes, settings, expected, said):
    rivals.update(changes)
    *taken, line = chosen(**settings)
    assert tuple(taken) == expected and said in line


@pytest.mark.parametrize(
    ("changes", "settings", "timed"),
    [
        ({"cpu": 3}, {}, ["simd"]),
        ({"cpu": 45}, {}, ["simd", "mjx"]),
        ({"warp": 20}, {}, ["warp", "simd"]),
        ({"warp": 20}, {"num_devices": 2}, ["warp"]),
    ],
)
def test_no_candidate_is_started_that_takes_longer_than_the_run_would(rivals, changes, settings, timed):
    rivals.update(changes)
    launcher = jaxrl.Trainer("hopper", **TINY, **settings)._launcher
    launcher.choose_device()
    assert [pace.physics for pace in launcher.device_choice.paces] == timed
    assert all("would bring the choice to about" in reason for reason in launcher.device_choice.passed_over)


def test_the_choice_is_remembered_for_the_same_work_unless_a_start_failed(rivals):
    rivals["warp"] = MemoryError()
    assert chosen()[:2] == ("cpu", "auto")
    rivals["warp"] = 300
    assert chosen()[1] == "warp"
    rivals["mjx"] = 100
    _, physics, line = chosen(seed=3)
    assert physics == "warp" and line.startswith("Timed in an earlier run: gpu with warp")
    assert chosen(num_envs=4)[1] == chosen(**{"algo.hidden": "[8]"})[1] == chosen(env="walker2d")[1] == "mjx"


@pytest.mark.parametrize(
    "settings", [{"physics": "mjx"}, {"env": "cartpole"}, {"env": "hopper,walker2d"}, {"debug": True}]
)
def test_back_ends_are_not_timed_where_there_is_no_one_choice(rivals, settings):
    assert chosen(**settings)[2] is None


@pytest.mark.slow
def test_the_real_back_ends_are_timed_and_a_resume_keeps_the_choice(monkeypatch, tmp_path):
    monkeypatch.setitem(backends.FASTEST_FIRST, "cpu", ("warp", "mjx"))
    monkeypatch.setattr(device_race, "_START_SECONDS", {None: -math.inf})
    small = TINY | {"algo.rollout_steps": 32, "device": "cpu"}
    trainer = jaxrl.Trainer("hopper", total_steps=64, **small)
    summary, (_, paces, passed_over, _) = trainer.run(tmp_path / "run").summary, trainer._launcher.device_choice
    assert {pace.physics for pace in paces} == {"warp", "mjx"} and not passed_over
    monkeypatch.setattr(device_race, "_Race", None)
    resumed = jaxrl.Trainer(resume=tmp_path / "run", total_steps=128).run().summary
    assert summary["physics"] == resumed["physics"] == paces[0].physics and resumed["steps"] == 128
