"""One run in two processes that meet on loopback, and a run that is killed."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import time
import types
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.cli import devices
from jaxrl.config import sources
from jaxrl.config.settings import LaunchSettings
from jaxrl.physics import backends, models
from jaxrl.physics.base import rest
from tests.toys import assert_same, rows_of

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

TRAIN = [sys.executable, "-m", "jaxrl.train", "env=cartpole", "algo=a2c", "algo.hidden=[8]", "eval_episodes=2"]
TRAIN += ["total_steps=2e5", "checkpoint_every=1e4", "resume=auto"]


@contextlib.contextmanager
def pair(folder, command=TRAIN):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        meeting = [f"coordinator=127.0.0.1:{probe.getsockname()[1]}", "num_processes=2", f"out={folder}"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": os.environ | {"JAX_NUM_CPU_DEVICES": "1"}}
    processes = [subprocess.Popen([*command, *meeting, f"process_id={one}"], text=True, **options) for one in range(2)]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def train_here(command, out):
    """The command's run in this process, which has two devices. That spares a launch."""
    jaxrl.Trainer(**sources.from_arguments(command[3:]), num_devices=2).run(out)


def wait_for_a_checkpoint(folder, processes):
    before = set(folder.glob("checkpoints/*[0-9]"))
    while not set(folder.glob("checkpoints/*[0-9]")) - before:
        for process in processes:
            assert process.poll() is None, process.communicate()
        time.sleep(0.01)


@pytest.mark.headline
@pytest.mark.parametrize("victims", [(1,), pytest.param((1, 0), marks=pytest.mark.slow)], ids=str)
def test_two_processes_outlive_a_kill_and_end_where_one_with_two_devices_does(tmp_path, victims):
    folder = tmp_path / "run"
    for victim in victims:
        with pair(folder) as processes:
            wait_for_a_checkpoint(folder, processes)
            processes[victim].kill()
            survivor = processes[1 - victim]
            errors = survivor.communicate(timeout=200)[1]
        assert survivor.returncode == 1 and "Traceback" not in errors, errors
        assert re.search(r"^error: .*lost contact with another process.*resume=auto", errors, re.MULTILINE), errors
    with pair(folder) as processes:
        wait_for_a_checkpoint(folder, processes)
        processes[1].terminate()
        (first, _), (second, _) = (process.communicate(timeout=200) for process in processes)
    assert [process.returncode for process in processes] == [128 + signal.SIGTERM] * 2
    assert "device cpu x 2" in first and "Stopped after" in first and "cartpole" not in second
    for out in (folder, tmp_path / "unbroken"):
        train_here(TRAIN, out)
    assert_same(jaxrl.load(folder), jaxrl.load(out))
    assert [row["step"] for row in rows_of(folder)] == [row["step"] for row in rows_of(out)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "physics"), [("hopper", "simd"), ("hopper", "mujoco"), ("brax/reacher", "simd"), ("cartpole-force", "mjx")]
)
def test_a_mujoco_task_on_two_processes_ends_where_one_with_two_devices_does(env, physics, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXRL_CACHE_DIR", str(tmp_path / "cache"))  # A cached kernel would need no MJX.
    command = [*TRAIN[:3], f"env={env}", f"physics={physics}", "algo=a2c", "algo.hidden=[8]", "num_envs=4"]
    command += ["total_steps=128", "eval_episodes=2"]
    with pair(tmp_path / "two", command) as processes:
        outputs = [process.communicate(timeout=600) for process in processes]
    assert [process.returncode for process in processes] == [0, 0], outputs
    assert f"device cpu x 2, physics {physics}" in outputs[0][0]
    train_here(command, tmp_path / "one")
    assert_same(jaxrl.load(tmp_path / "two"), jaxrl.load(tmp_path / "one"))


@pytest.fixture
def second_host(monkeypatch):
    """As in every process but the first, the first device is one that nothing here can use."""
    elsewhere, own = types.SimpleNamespace(platform="cpu"), jax.devices()
    monkeypatch.setattr(jax, "devices", lambda *_: [elsewhere, *own])


@pytest.mark.parametrize("name", ["simd", "mujoco", "mjx"])
def test_physics_needs_no_device_of_the_first_host(name, second_host, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXRL_CACHE_DIR", str(tmp_path))
    body = "<body><joint type='slide' axis='0 0 1'/><geom size='.1'/></body>"
    (tmp_path / "ball.xml").write_text(f"<mujoco><worldbody>{body}</worldbody></mujoco>")
    model = models.load(tmp_path / "ball.xml")
    state, _ = backends.load(model, 1, name).physics.step(rest(model), np.zeros(0))
    np.testing.assert_allclose(state.qvel, [-9.81 * 0.002], rtol=1e-6)


def test_windows_is_told_that_it_cannot_join_hosts(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    devices.check(LaunchSettings())
    with pytest.raises(jaxrl.ConfigError, match="Linux or macOS"):
        devices.check(LaunchSettings(coordinator="127.0.0.1:1234", num_processes=2, process_id=0))


def test_slurm_gives_the_meeting_point_only_when_asked(monkeypatch):
    with pytest.raises(jaxrl.ConfigError, match=r"needs SLURM_JOB_ID.*srun"):
        monkeypatch.delenv("SLURM_JOB_ID", raising=False)
        devices.check(LaunchSettings(coordinator="slurm"))
    for name in devices._SLURM_VARIABLES:
        monkeypatch.setenv(name, "1")
    calls = []
    monkeypatch.setattr(devices, "prepare", lambda: None)
    monkeypatch.setattr(devices, "_aborted", None)  # The default handler.
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: calls.append(options))
    for coordinator in ("", "slurm"):
        devices.check(LaunchSettings(coordinator=coordinator))
        with devices.started(LaunchSettings(coordinator=coordinator)) as leading:
            assert leading and len(calls) == bool(coordinator)
    assert (calls[0]["cluster_detection_method"], calls[0]["coordinator_address"]) == ("slurm", None)


@pytest.mark.slow
def test_a_run_that_is_killed_twice_is_the_unbroken_one():
    script = Path(__file__).parents[2] / "experiments" / "kills.py"
    done = subprocess.run([sys.executable, script, "sac", "--kills", "2"], capture_output=True, text=True, check=False)
    assert done.returncode == 0 and done.stdout.endswith("| yes | yes |\n")
    assert all("starts again at step 0" in line for line in done.stderr.splitlines())  # After a kill in the start-up.
