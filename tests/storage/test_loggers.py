"""TensorBoard and Weights & Biases, read back with their own libraries. Nothing here uses the network."""

import importlib.util
import json
import subprocess
import sys

import numpy as np
import pytest

import jaxrl
from jaxrl.storage import loggers
from tests.toys import Steady, rows_of, small_trainer, stop_at


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))


def test_tensorboard_has_each_row_once_after_a_resume(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    with pytest.raises(ZeroDivisionError):
        small_trainer(Steady(), log="TensorBoard").run(tmp_path, stop_at(2000))
    theirs = tmp_path / "tensorboard" / "events.out.tfevents.1.host.7.0"
    theirs.touch()
    jaxrl.Trainer(resume=tmp_path).run()
    theirs.unlink()  # A file of another program's is still there.
    events, rows = EventAccumulator(str(tmp_path / "tensorboard")).Reload(), rows_of(tmp_path)
    wanted = {"approx_kl", "clip_fraction", "entropy", "explained_variance", "episode_length"}
    assert {f"train/{name}" for name in wanted} | {"env/push", "eval/return"} <= set(events.Tags()["scalars"])
    for name in events.Tags()["scalars"]:
        logged = [(row["step"], row[name]) for row in rows if row.get(name) is not None]
        np.testing.assert_allclose([(one.step, one.value) for one in events.Scalars(name)], logged, rtol=1e-6)


def test_wandb_has_a_run_for_each_member(tmp_path):
    import wandb

    small_trainer(Steady(), log="wandb,tensorboard", num_seeds=2, num_devices=1, total_steps=1024).run(tmp_path / "run")
    wandb.teardown()
    assert sorted(path.name for path in (tmp_path / "run/tensorboard").iterdir()) == ["member-0", "member-1"]
    found = {}
    for file in tmp_path.glob("run/wandb/offline-run-*/*.wandb"):
        command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", file]
        records = list(map(json.loads, subprocess.check_output(command).splitlines()))
        run = next(record["run"] for record in records if "run" in record)
        history = [record["history"]["item"] for record in records if "history" in record]
        losses = [(row["_step"], row["train/value_loss"]) for row in history]
        found[run["display_name"]] = run["config"]["update"]["seed"], losses
    rows = rows_of(tmp_path / "run")
    assert found == {
        f"run member-{member}": (member, [(row["step"], row["train/value_loss"]) for row in rows[member::2]])
        for member in range(2)
    }


@pytest.mark.parametrize("method", ["__init__", "add", "close"])
def test_a_logger_that_fails_does_not_stop_the_run(method, tmp_path, monkeypatch):
    monkeypatch.setattr(loggers.TensorBoard, method, lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="log=tensorboard failed .ZeroDivisionError") as caught:
        result = small_trainer(Steady(), log="tensorboard").run(tmp_path)
    assert len(caught) == 1 and not result.summary["interrupted"] and len(rows_of(tmp_path)) == 20


@pytest.mark.parametrize("name", ["tensorboard", "tensorboard/member-1", "wandb", ".wandb"])
def test_a_link_in_place_of_a_loggers_folder_is_refused(name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).symlink_to(tmp_path / "elsewhere")
    with pytest.raises(jaxrl.ConfigError, match=f"{name}' is a link"):
        loggers.Loggers("tensorboard,wandb", tmp_path)


def test_what_cannot_work_is_refused_before_training(tmp_path, monkeypatch):
    with pytest.raises(jaxrl.ConfigError, match="did you mean `tensorboard`"):
        small_trainer(Steady(), log="tensorbord")
    with pytest.raises(jaxrl.ConfigError, match="writes in the run folder"):
        small_trainer(Steady(), log="wandb").run()
    trainer = small_trainer(Steady(), log=["wandb"])
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(jaxrl.ConfigError, match=r'pip install ".\[wandb\]"'):
        trainer.run(tmp_path / "run")
    assert not (tmp_path / "run").exists()
