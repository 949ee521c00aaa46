"""The command line, mostly in processes of its own."""

import contextlib
import dataclasses
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import jaxrl
from jaxrl.cli.main import main
from jaxrl.config.registry import ALGORITHMS, ENVS
from jaxrl.config.settings import LaunchSettings, OriginSettings, PbtSettings, RunSettings
from jaxrl.loop import evaluation
from jaxrl.machine import xla_cache
from tests.toys import Steady, assert_same, compiles, contents, rows_of

TRAIN = [sys.executable, "-m", "jaxrl.train"]
SIZES = ["num_envs=16", "algo.rollout_steps=16", "algo.batch_size=64", "algo.epochs=2", "algo.hidden=[16]"]
"""Those of `small_trainer`, so that runs in this process share their programs with other tests."""
SMALL = ["env=hopper", *SIZES, "total_steps=1e4"]
TOY = [*SIZES, "total_steps=512", "eval_episodes=4", "out=run"]

BREAKING_ENV = """
import gymnasium

class Breaking(gymnasium.RewardWrapper):
    def reward(self, reward):
        self.left -= 1
        if self.left < 0:
            raise FileNotFoundError("the level is missing")
        return reward

def make(after: int):
    env = Breaking(gymnasium.make("CartPole-v1"))
    env.left = after
    return env
"""


def run(*command, cwd=None, **env):
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=os.environ | env, check=False)


def run_with_imports(*words, **options):
    """Runs a command, and returns it with its own errors only, and whether it imported JAX."""
    done = run(sys.executable, "-X", "importtime", "-m", "jaxrl", *words, **options)
    imported = bool(re.search(r"\| +jax$", done.stderr, re.MULTILINE))
    done.stderr = re.sub(r"^import time:.*\n", "", done.stderr, flags=re.MULTILINE)
    return done, imported


@pytest.fixture
def here(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, which saves importing JAX. Returns its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)
    monkeypatch.setattr(xla_cache, "enable", lambda: None)
    return lambda *words: (main(list(map(str, words))), *capsys.readouterr())


@pytest.fixture
def taken(tmp_path):
    """A folder with a file of a run in it. The test fails if that changes, or if anything else is written."""
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken" / "metrics.jsonl").write_text("kept")
    yield
    assert [path.name for path in tmp_path.rglob("*")] == ["taken", "metrics.jsonl"]
    assert (tmp_path / "taken" / "metrics.jsonl").read_text() == "kept"


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """Two runs, started together on one empty cache."""
    home = tmp_path_factory.mktemp("home")
    options = {"cwd": home, "env": os.environ | {"JAXRL_CACHE_DIR": str(home / "cache")}, "text": True}
    pair = [
        subprocess.Popen(TRAIN + SMALL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) for _ in range(2)
    ]
    return home, [(*process.communicate(), process.returncode) for process in pair]


def test_a_run_says_where_it_runs_shows_progress_and_sums_up(first):
    for out, err, status in first[1]:
        assert (status, err) == (0, "")
        head, *progress, trained, score, saved = out.splitlines()
        assert head == "hopper with ppo: device cpu, physics simd, 16 envs, 10,240 steps"
        assert re.fullmatch(r"100%  step 10,240  return [\d.,]+  [\d,]+ steps/s  0:00:00 left", progress[-1])
        assert len(progress) == 20 and trained.startswith("Trained for 10,240 steps")
        folder = first[0] / saved.removeprefix("Saved in ")
        assert re.fullmatch(r"hopper-ppo-\d{8}-[\d.]+", folder.name) and folder.parent.name == "runs"
        summary = json.loads((folder / "summary.json").read_text())
        assert score.endswith(f"{summary['members'][0]['eval_return']:,.1f}")
        assert summary["steps_per_second"] == pytest.approx(10_240 / summary["train_seconds"])
        assert summary["wall_seconds"] > summary["compile_seconds"] + summary["train_seconds"]
        assert summary["groups"] == [{"overrides": {}, "iqm": summary["members"][0]["eval_return"], "ci": None}]
        assert (folder / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_eval_repeats_the_runs_own_score_and_scores_it_in_gymnasium(first, here):
    folder = next((first[0] / "runs").iterdir())
    expected = json.loads((folder / "summary.json").read_text())["members"][0]["eval_return"]
    own, imported_jax = run_with_imports("eval", folder, JAXRL_CACHE_DIR=str(first[0] / "cache"))
    status, out, err = here("eval", folder, "env=gymnasium/Hopper-v5")
    assert (own.returncode, own.stderr, imported_jax, status, err) == (0, "", True, 0, "")
    assert f"30 deterministic episodes\nMean return: {expected:,.1f} " in own.stdout and "95% interval" in own.stdout
    assert float(re.search(r"Mean return: (\S+)", out)[1]) == pytest.approx(expected, rel=0.1)


def test_an_exception_in_an_env_from_the_current_folder_keeps_its_traceback_and_the_run(tmp_path):
    (tmp_path / "mine.py").write_text(BREAKING_ENV)
    words = ["env=mine:make", "env.after=200", "num_envs=4", "algo.rollout_steps=16", "algo.batch_size=64", "out=run"]
    done = run(Path(sys.executable).with_name("jaxrl"), "train", *words, cwd=tmp_path)
    assert done.returncode == 1 and done.stderr.endswith("FileNotFoundError: the level is missing\n")
    assert re.search(r'mine.py", line \d+, in reward', done.stderr) and "JaxRuntimeError" not in done.stderr
    assert 0 < rows_of(tmp_path / "run")[-1]["step"] <= 800 and jaxrl.load(tmp_path / "run")(np.zeros(4)) in (0, 1)


def test_the_same_seed_gives_the_same_bits_in_another_process_and_in_python(first):
    policies = [jaxrl.load(folder) for folder in (first[0] / "runs").iterdir()]
    assert len(policies) == 2
    assert_same(*policies)
    settings = dict(word.split("=") for word in SMALL) | {"eval_episodes": 0}
    assert_same(policies[0], jaxrl.Trainer(**settings).run().policy())


@pytest.mark.headline
def test_a_launch_mends_a_damaged_cache_and_the_next_compiles_nothing_and_gives_a_terminal_a_bar(first, tmp_path):
    pty, cache = pytest.importorskip("pty"), first[0] / "cache"

    def entries():
        return {path: (path.stat().st_ino, path.stat().st_size) for path in cache.rglob("*") if path.is_file()}

    (entry,) = cache.rglob("jit_chunk-*")
    entry.write_bytes(entry.read_bytes()[:100])
    done, mended = run(*TRAIN, *SMALL, "out=a", cwd=tmp_path, JAXRL_CACHE_DIR=str(cache)), entries()
    assert (done.returncode, done.stderr) == (0, "") and mended[entry][1] > 100

    (tmp_path / "c.yaml").write_text("out: '[red]${x}'\n")  # The path must stay text.
    words = [*SMALL, "seed=7", "algo.lr=0.01", "total_steps=500", "config=c.yaml"]
    screen, env = b"", os.environ | {"TERM": "xterm", "PYTHONUTF8": "1", "JAXRL_CACHE_DIR": str(cache)}
    ours, theirs = pty.openpty()
    with subprocess.Popen(TRAIN + words, cwd=tmp_path, stdout=theirs, stderr=subprocess.PIPE, env=env) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):
            while data := os.read(ours, 4096):
                screen += data
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    os.close(ours)
    assert entries() == mended and (tmp_path / "[red]${x}" / "summary.json").exists()
    assert all(text in screen.decode() for text in ("━━━", "100%", "steps/s", "left", "Saved in [red]${x}"))


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_does_no_harm(tmp_path):
    (tmp_path / "file").touch()
    words = ["env=cartpole-force", "total_steps=1", "eval_episodes=0", f"out={tmp_path / 'run'}"]
    done = run(*TRAIN, *words, JAXRL_CACHE_DIR=str(tmp_path / "file" / "cache"))
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train env=hoper", "did you mean `hopper`?"),
        ("train env=hopper num_envs=0", "at least 1"),
        ("train config=missing.yaml", "No such file"),
        ("train env=hopper out=taken", "already holds a run"),
        ("train env=hopper out=taken/metrics.jsonl/run", "cannot write"),
        ("trian env=hopper", "did you mean `train`?"),
        ("env=hopper", "did you mean `jaxrl train`?"),
        ("list envs", "takes no arguments"),
        ("eval", "takes one run folder"),
        ("eval taken env=hoper", "did you mean `hopper`?"),
        ("train env=hopper num_seeds=1e9", "10,000"),
        ("train env=hopper resume=taken", "holds no run"),
        ("train env=hopper process_id=1", "needs coordinator=HOST:PORT"),
    ],
)
def test_bad_input_gets_one_line_and_status_2_before_jax_is_imported(taken, tmp_path, words, message):
    done, imported_jax = run_with_imports(*words.split(), cwd=tmp_path, JAXRL_CACHE_DIR="cache")
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout, imported_jax) == (2, "", False)
    assert line.startswith("error: ") and message in line


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train env=hopper num_devices=64", "use num_devices=2"),
        ("train env=hopper algo=dqn", "use algo=sac"),
        ("train env=hopper algo.lr=-1", "at least 0"),
        ("train env=hopper algo.batch_size=1e6", "larger than the rollout"),
        ("eval taken", "holds no policy"),
    ],
)
def test_bad_input_that_takes_jax_to_find_is_refused_before_anything_compiles(here, taken, monkeypatch, words, message):
    monkeypatch.setenv("JAXRL_CACHE_DIR", "cache")
    with compiles() as compiled:
        status, out, err = here(*words.split())
    assert (status, out, compiled) == (2, "", []) and re.fullmatch(f"error: .*{message}.*\n", err)


@pytest.mark.headline
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("number", "physics"), [(signal.SIGINT, "mujoco"), pytest.param(signal.SIGTERM, "simd", marks=pytest.mark.slow)]
)
@pytest.mark.usefixtures("ctrl_c")
def test_a_signal_keeps_the_metrics_and_the_policy(tmp_path, number, physics):
    with subprocess.Popen(
        [
            *TRAIN,
            *SMALL,
            "total_steps=3e5" if physics == "mujoco" else "total_steps=3e6",
            f"physics={physics}",
            "out=run",
        ],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        assert "physics" in process.stdout.readline() and any("5%" in line for line in process.stdout)
        second = run(*TRAIN, "resume=run", cwd=tmp_path)
        assert second.returncode == 2 and "another process is writing" in second.stderr
        process.send_signal(number)
        rest = process.stdout.read()
    assert process.returncode == 128 + number and "Stopped after" in rest and "Traceback" not in rest
    assert re.search(r"^(Ctrl-C|SIGTERM): waiting for the ", rest, re.MULTILINE)
    assert rest.endswith("go on with resume=run\n")
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert summary["interrupted"] and rows_of(tmp_path / "run")[-1]["step"] == summary["steps"]
    assert np.abs(jaxrl.load(tmp_path / "run")(np.eye(11))).max() > 0.1


@pytest.mark.slow
def test_a_sweep_ends_with_a_table_and_a_verdict_and_the_same_line_again_trains_nothing(tmp_path):
    line = [*TRAIN, "env=cartpole", "total_steps=3e4", "num_seeds=4", "algo.lr=0,3e-3,1e30", "out=run", "resume=auto"]
    done = run(*line, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "warning: 4 of 12 members diverged, and were frozen: 8, 9, 10, 11\n")
    table = done.stdout[done.stdout.index("rank") :]
    assert re.findall(r"^ +(\d) .* (\d+-\d+)  algo.lr=(\S+)$", table, re.MULTILINE) == [
        ("1", "4-7", "0.003"),
        ("2", "0-3", "0.0"),
        ("3", "8-11", "1e+30"),
    ]
    assert "distinguishable from the next, algo.lr=0.0 (p " in table
    before, again = contents(tmp_path), run(*line, cwd=tmp_path)
    assert again.returncode == 0 and again.stdout.endswith(table) and contents(tmp_path) == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file sizes")
def test_a_checkpoint_that_cannot_be_written_gets_one_line(tmp_path):
    words = ["env=cartpole", *SIZES, "algo.hidden=[1024]", "total_steps=256", "eval_episodes=0", "out=run"]
    done = run("sh", "-c", 'ulimit -f 64 && exec "$@"', "sh", *TRAIN, *words, cwd=tmp_path)
    assert done.returncode == 1 and "Saved" not in done.stdout
    assert re.fullmatch(
        r"error: cannot write the checkpoint .*File too large.*no earlier one.*config.yaml\n", done.stderr
    )


def test_eval_leaves_a_gpus_memory_to_warp_too(here, monkeypatch):
    monkeypatch.setattr(os, "environ", {key: one for key, one in os.environ.items() if not key.startswith("XLA_")})
    assert here("eval", "nowhere")[0] == 2
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"


def test_a_run_that_diverges_exits_1(here, tmp_path):
    status, out, err = here("train", "env=tests.toys:Aim", *TOY, "algo.lr=1e30")
    assert status == 1 and "diverged at step 256" in err
    assert "nan" not in (out + err + (tmp_path / "run" / "summary.json").read_text()).lower()


class Endless(Steady):
    length: int = 10**9


@pytest.mark.filterwarnings("ignore:an episode had not ended")
def test_train_eval_and_report_tell_of_episodes_that_were_cut(here, tmp_path, monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_EPISODE_STEPS", 50)
    assert "policy: 50.0 (4 episodes were cut at 50 steps)\n" in here("train", f"env={__name__}:Endless", *TOY)[1]
    assert rows_of(tmp_path / "run")[-1]["eval/cut_episodes"] == 4
    assert "highest 50.0) (4 episodes were cut at 50 steps)\n" in here("eval", "run", "eval_episodes=4")[1]
    assert here("report", "run")[0] == 0
    assert "4 episodes that the limit on steps cut short" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_run_with_no_state_is_not_said_to_resume_and_auto_starts_a_killed_one_again(here, tmp_path):
    line, folder = ["train", "env=tests.toys:Aim", *TOY, "resume=auto"], tmp_path / "run"
    assert here(*line)[0] == 0
    shutil.rmtree(folder / "checkpoints")
    status, out, err = here(*line)
    assert (status, out) == (2, "") and "has results, but no checkpoint" in err
    (folder / "checkpoints").mkdir()
    (folder / "summary.json").unlink()
    assert here("train", "resume=run")[:2] == (2, "")
    status, out, err = here(*line)
    assert status == 0 and "Starting 'run' again at step 0\n" in out and "metrics.superseded.jsonl" in err


def test_help_shows_every_setting_and_list_every_name(here):
    shown = here("train", "--help")[1]
    classes = [("", RunSettings), ("", OriginSettings), ("", LaunchSettings), ("pbt.", PbtSettings)]
    classes += [(f"{kind.kind}.", kind.load(name)) for kind in (ALGORITHMS, ENVS) for name in kind.entries]
    others = {"env", "algo", "config", "trust", "env.KEY", "env.workers", "env.frame_stack", "env.action_repeat"}
    fields = {prefix + field.name: field for prefix, cls in classes for field in dataclasses.fields(cls)}
    keys = {key for key, field in fields.items() if "internal" not in field.metadata}
    assert set(re.findall(r"^  ([\w.]+)=\S+ +\w", shown, re.MULTILINE)) == keys | others
    narrow = here("train", "env=pendulum", "algo=TD3", "--help")[1]
    assert re.findall(r"with (\w+=\w+):", narrow) == ["algo=td3", "env=pendulum"]
    assert f"algo.lr={jaxrl.Trainer('pendulum', 'td3').algo.lr} " in narrow
    listed = here("list")[1].split()
    assert {*ENVS.entries, *ALGORITHMS.entries, "fast", "sb3", "simd", "mujoco", "mjx"} <= set(listed)
