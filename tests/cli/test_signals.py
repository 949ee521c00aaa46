"""Ctrl-C and SIGTERM. Most of these processes stand in for a run, so that they need not import JAX."""

import contextlib
import signal
import subprocess
import sys
import time

import pytest

from jaxrl.trainer import signals

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals"),
    pytest.mark.usefixtures("ctrl_c"),
]

COMMAND = """
import hashlib, os, signal, sys, time
from jaxrl.cli import interrupts
from jaxrl.trainer import signals

def swallow():
    while True:
        try:
            time.sleep(60)
        except BaseException:
            pass

with interrupts.answered() as received:
    signals.wait_for({waiting_for!r})
    print("ready", flush=True)
    {work}
print("saved after", received)
"""
IN_NATIVE_CODE = "hashlib.pbkdf2_hmac('sha256', b'', b'', 2**31 - 1)"
HOLDING_THE_LOCK = "sum(range(10**13))"

HANGING_ENV = """
import time, gymnasium

class Hanging(gymnasium.Wrapper):
    steps = 0

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action):
        Hanging.steps += 1
        if Hanging.steps == 600:
            print("ready", flush=True)
            time.sleep(1000)
        return super().step(action)
"""


@contextlib.contextmanager
def started(*arguments, **options):
    """Yields a process once it has printed `ready`."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, *arguments], **pipes, **options) as process:
        try:
            assert "ready\n" in process.stdout
            yield process
        finally:
            process.kill()


def stop_twice(process, first, second):
    """Returns what the first signal made the process say. The second must end it within a second."""
    process.send_signal(first)
    said = process.stderr.readline()
    time.sleep(2 * signals.ECHO_SECONDS)
    assert process.poll() is None
    process.send_signal(second)
    process.wait(timeout=1)
    return said


@pytest.mark.parametrize(("number", "work"), [(signal.SIGINT, "swallow()"), (signal.SIGTERM, IN_NATIVE_CODE)])
def test_with_nothing_to_save_the_first_signal_exits(number, work):
    with started("-c", COMMAND.format(waiting_for=signals.NOTHING, work=work)) as process:
        process.send_signal(number)
        assert process.communicate(timeout=10) == ("", f"{signals.NAMES[number]}: stopped\n")
    assert process.returncode == 128 + number


@pytest.mark.parametrize(
    ("work", "second", "status"),
    [("swallow()", signal.SIGINT, 130), (IN_NATIVE_CODE, signal.SIGTERM, 143), (HOLDING_THE_LOCK, signal.SIGINT, -9)],
)
def test_the_first_signal_says_what_it_waits_for_and_the_second_exits(work, second, status):
    with started("-c", COMMAND.format(waiting_for="the env", work=work)) as process:
        assert stop_twice(process, signal.SIGINT, second).startswith("Ctrl-C: waiting for the env, ")
        assert process.stderr.read().endswith("stopped without waiting for the env\n")
    assert process.returncode == status


@pytest.mark.parametrize(
    "work",
    [
        "signal.raise_signal(15); signal.raise_signal(15)",
        "signal.raise_signal(15); time.sleep(0.3); os.wait() if os.fork() else signal.raise_signal(15)",
    ],
)
def test_a_signal_that_is_delivered_twice_or_also_to_a_forked_process_is_one(work):
    with started("-c", COMMAND.format(waiting_for="the env", work=f"{work}; time.sleep(0.5)")) as process:
        assert process.stdout.read().startswith("saved after [15") and process.wait() == 0


def test_a_signal_during_an_import_stops_the_command(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import contextlib, time\nprint('ready')\nwith contextlib.suppress(BaseException):\n    time.sleep(60)"
    )
    with started("-m", "jaxrl", "train", "env=slow:Env", "out=run", cwd=tmp_path) as process:
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=10) == ("", "Ctrl-C: stopped\n")
    assert process.returncode == 130 and not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_run_whose_env_hangs_ends_on_the_second_signal_and_goes_on_from_its_checkpoint(tmp_path):
    (tmp_path / "mine.py").write_text(HANGING_ENV)
    words = ["env=mine:Hanging", "num_envs=4", "algo.rollout_steps=16", "algo.batch_size=64", "eval_episodes=0"]
    words += ["total_steps=640", "checkpoint_every=128", "out=run", "resume=auto"]
    with started("-m", "jaxrl.train", *words, cwd=tmp_path) as process:
        assert "waiting for the env's steps to end" in stop_twice(process, signal.SIGTERM, signal.SIGTERM)
    assert process.returncode == 143
    out = subprocess.check_output([sys.executable, "-m", "jaxrl.train", *words], cwd=tmp_path, text=True)
    assert "Resuming 'run'" in out and out.endswith("Saved in run\n")


def test_in_a_program_the_first_signal_is_held_and_told_and_the_second_is_not(caplog):
    reached = []
    with pytest.raises(KeyboardInterrupt), signals.deferred() as received:
        signals.wait_for("the env")
        for pause in (0, 0, 2 * signals.ECHO_SECONDS):
            time.sleep(pause)
            signal.raise_signal(signal.SIGINT)
            reached.append(list(received))
    assert reached == [[signal.SIGINT]] * 2 and caplog.text.count("Ctrl-C: waiting for the env") == 1
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_in_a_program_a_signal_with_nothing_to_save_is_raised_at_once_and_again_if_it_is_swallowed():
    with pytest.raises(KeyboardInterrupt), signals.deferred() as received, pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
    assert received == [signal.SIGINT]
