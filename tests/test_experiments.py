"""The verdicts of the experiments follow their stated rule, and the manual shows what the recorded runs give."""

import importlib
from pathlib import Path

import mujoco
import numpy as np
import pytest

from jaxrl.cli.train_help import train_help
from jaxrl.envs.adapters.playground import UNLEARNED, library

ROOT = Path(__file__).parents[1]


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments")
    return importlib.import_module


@pytest.mark.parametrize(
    ("middle", "sb3_middle", "spread", "expected"),
    [
        (100, 100, 10, "on a par"),
        (97, 100, 1, "on a par"),
        (-105, -100, 1, "on a par"),
        (111, 100, 1, "ahead"),
        (89, 100, 1, "behind"),
        (-111, -100, 1, "behind"),
        (100, 100, 80, "undecided"),
        (89, 100, 80, "undecided"),
    ],
)
def test_a_verdict_follows_the_interval_of_the_difference(script, middle, sb3_middle, spread, expected):
    parity, offsets = script("parity"), np.linspace(-spread, spread, 30)
    assert parity.verdict(parity.CELLS["ppo:cartpole"], list(middle + offsets), list(sb3_middle + offsets)) == expected


def test_a_cell_has_no_verdict_before_its_last_seed_or_without_sb3(script):
    parity, scores = script("parity"), list(np.linspace(99, 101, 30))
    cell = parity.CELLS["ppo:hopper"]
    assert parity.verdict(cell, scores, scores[:10]) == "on a par"
    assert parity.verdict(cell, scores[:29], scores[:10]) == parity.verdict(cell, scores, scores[:9]) == "unfinished"
    assert parity.verdict(parity.CELLS["sac:halfcheetah"], scores[:1], []) == "undecided"


def test_a_span_is_one_value_where_its_ends_read_the_same(script):
    span = script("trials").span
    assert (span([71.2, 65.8, 70]), span([0.041, 0.037], ".2f")) == ("66–71", "0.04")


def test_a_swing_weighs_by_its_length(script):
    off = np.array([[1, 1, 1, 0, 1, 0], [0, 0, 0, 0, 1, 1]], bool).T
    assert script("walks").swing_steps(off) == pytest.approx((3 * 3 + 1 * 1 + 2 * 2) / (3 + 1 + 2))


def test_the_help_names_the_tasks_of_playground_that_do_not_learn(script):
    trials, tasks = script("trials"), script("playground_tasks")
    runs = {
        trial.env.partition("/")[2]: run
        for trial, run in trials.read(trials.RESULTS / "playground_tasks.jsonl").items()
    }
    assert sorted(runs) == sorted(library.names())
    assert {name for name, run in runs.items() if not tasks.learns(name, run)} == UNLEARNED
    for name in ("CartpoleBalance", "HumanoidRun"):
        assert ("does not learn" in train_help([f"env=playground/{name}", "algo=ppo"])) == (name in UNLEARNED)


def test_a_velocity_error_is_measured_along_the_robots_heading(script):
    facing_left = [0, 0, 1, np.sqrt(0.5), 0, 0, np.sqrt(0.5)]
    steps = {"data_qpos": facing_left, "data_qvel": [-0.3, 1, 9], "info_command": [0.6, 0, 2], "playing": True}
    body = '<worldbody><site name="imu" euler="0 0 {}"/></worldbody><sensor><velocimeter site="imu"/></sensor>'
    for turn, error in ((0, 500), (180, 1628)):
        model = mujoco.MjModel.from_xml_string(f"<mujoco>{body.format(turn)}</mujoco>")
        found = script("playground_tasks").following({name: np.array([[one]]) for name, one in steps.items()}, model)
        assert found == {"error_mm_per_s": error, "command_mm_per_s": 600}


@pytest.mark.parametrize(
    "name",
    [
        *("parity", "fast", "general", "gpu_presets", "walks", "playground_tasks", "hand", "minatar", "lab"),
        *("any_robot", "tracking", "student"),
    ],
)
def test_the_manual_has_the_table_of_the_recorded_runs(script, name):
    trials = script("trials")
    table = script(name).table(trials.read(trials.RESULTS / f"{name}.jsonl"))
    assert table in (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
