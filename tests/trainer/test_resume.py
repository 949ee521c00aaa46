"""Checkpoints: going on, extending, starting from another run, and what can go wrong with the folder."""

import re
import shlex
import shutil
import signal
import sys
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.cli import train
from jaxrl.loop.programs import Programs
from jaxrl.storage import checkpoint_files
from jaxrl.storage.folder import RunFolder
from jaxrl.trainer.recorder import Recorder
from tests import ladder
from tests.toys import Aim, Steady, assert_same, contents, rows_of, small_trainer, stop_at, untimed

STORED = Path(__file__).parents[1] / "stored"


def steps_in(folder):
    return sorted(path.name for path in (folder / "checkpoints").iterdir())


def report(result, folder):
    train._report(result.summary, result._members.group_records, folder)


def aiming(**settings):
    return small_trainer(Aim(), **{"checkpoint_every": 1024} | settings)


@pytest.fixture(scope="module")
def unbroken():
    return aiming().run()


@pytest.fixture(scope="module")
def stopped_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stopped")
    with pytest.raises(ZeroDivisionError):
        aiming().run(folder, stop_at(4352))
    return folder


@pytest.fixture
def stopped(stopped_run, tmp_path):
    return shutil.copytree(stopped_run, tmp_path / "run")


@ladder.every_algorithm
def test_a_run_that_is_stopped_between_rows_and_resumed_is_the_unbroken_one(name, tmp_path, monkeypatch):
    def trainer(**settings):
        steps = 64_000 if name == "PPO" else 16_000  # Either is long enough for a row to have several iterations.
        return ladder.trainer(name, {"aim": 1}, total_steps=steps, eval_every=9000, **settings)

    expected, whole_chunk = trainer().run(), Recorder.next_chunk
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Recorder, "next_chunk", lambda recorder: max(whole_chunk(recorder) - 1, 1))
        trainer(resume="auto").run(tmp_path, stop_at(10_300))
    assert rows_of(tmp_path)[-1]["step"] not in expected.metrics["step"]
    result = jaxrl.Trainer(resume=tmp_path).run()
    assert_same(
        (result.state, untimed(result), result.policy("best")),
        (expected.state, untimed(expected), expected.policy("best")),
    )
    assert result.summary["members"] == expected.summary["members"]
    assert [row["step"] for row in rows_of(tmp_path)] == expected.metrics["step"][0].tolist()
    assert np.diff(result.metrics["wall_seconds"]).min() >= 0


def test_the_last_three_are_kept_and_an_interval_may_be_a_time(stopped, tmp_path):
    assert steps_in(stopped) == ["3072", "4096", "4352"]
    aiming(checkpoint_every="0.000001s", total_steps=768).run(tmp_path / "timed")
    assert steps_in(tmp_path / "timed") == ["256", "512", "768"]


def test_a_finished_run_is_left_as_it_is_and_a_larger_total_extends_it(stopped):
    finished = aiming(resume="auto").run(stopped)
    before = contents(stopped)
    again = aiming(resume="auto").run(stopped, pytest.fail)
    assert contents(stopped) == before and again.summary == finished.summary
    assert_same(again.state, finished.state)
    longer = jaxrl.Trainer(resume=stopped, total_steps=10_240).run()
    assert [row["step"] for row in rows_of(stopped)] == list(range(256, 10_241, 256))
    np.testing.assert_allclose(longer.metrics["train/lr"][0, 19:21], [2e-3 / 20, 2e-3 / 2], rtol=1e-5)
    assert jaxrl.Trainer(resume=stopped)._first.total_steps == 10_240
    assert longer.summary["members"][0]["eval_return"] == longer.metrics["eval/return"][0, -1]


def test_a_new_rate_applies_from_the_resume_on(stopped):
    rates = jaxrl.Trainer(resume=stopped, **{"algo.lr": 0}).run().metrics["train/lr"][0]
    assert rates[:17].all() and not rates[17:].any()


def flip_a_bit_of_an_array(checkpoint):
    key = checkpoint_files.read(checkpoint, with_state=True).state["key_data"].tobytes()
    for path in (checkpoint / "state").rglob("*"):
        if path.is_file() and key in path.read_bytes():
            path.write_bytes(path.read_bytes().replace(key, bytes([key[0] ^ 1]) + key[1:]))


@pytest.mark.parametrize(
    "damage",
    [
        lambda checkpoint: [path.write_bytes(b"") for path in checkpoint.glob("policy/**/d/*")],
        lambda checkpoint: shutil.rmtree(checkpoint / "state"),
        lambda checkpoint: (checkpoint / "description" / "metadata").write_text('{"form'),
        flip_a_bit_of_an_array,
    ],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(stopped, unbroken, damage):
    damage(stopped / "checkpoints" / "4352")
    with (stopped / "metrics.jsonl").open("a") as file:
        file.write('{"member": 0, "st')
    with pytest.warns(UserWarning, match="4352 is damaged: falling back to step 4,096"):
        result = jaxrl.Trainer(resume=stopped).run()
    assert_same((result.state, untimed(result)), (unbroken.state, untimed(unbroken)))
    assert len(rows_of(stopped)) == 20 and "4352.damaged" in steps_in(stopped)


def test_with_every_checkpoint_damaged_nothing_is_touched(stopped):
    for state in stopped.glob("checkpoints/*/state"):
        shutil.rmtree(state)
    before = contents(stopped)
    with pytest.raises(jaxrl.ConfigError, match="damaged or incomplete"):
        jaxrl.Trainer(resume=stopped).run()
    assert contents(stopped) == before


def refused_untouched(folder, message, resumes=("auto", None)):
    before = contents(folder)
    for resume in resumes:
        with pytest.raises(jaxrl.ConfigError, match=message):
            aiming(resume=resume or folder).run(folder)
    assert contents(folder) == before


def test_a_run_that_has_lost_its_checkpoints_is_refused(stopped):
    shutil.rmtree(stopped / "checkpoints")
    refused_untouched(stopped, "has results, but no checkpoint")
    (stopped / "checkpoints").mkdir()
    refused_untouched(stopped, "has results, but no checkpoint")
    (stopped / "checkpoints").rmdir()
    (stopped / "summary.json").unlink()
    refused_untouched(stopped, "has results, but no checkpoint")


def test_a_run_killed_before_its_first_checkpoint_starts_again_only_with_auto_and_keeps_its_rows(stopped, unbroken):
    (stopped / "summary.json").unlink()
    (stopped / "checkpoints").rename(stopped / "1024.partial")
    (stopped / "checkpoints").mkdir()
    (stopped / "1024.partial").rename(stopped / "checkpoints" / "1024.partial")
    refused_untouched(stopped, "killed after step 4,352.*resume=auto", [None])
    rows = (stopped / "metrics.jsonl").read_bytes()
    with pytest.warns(UserWarning, match="starts again at step 0.*4,352 are now in .*metrics.superseded.jsonl"):
        assert_same(aiming(resume="auto").run(stopped).state, unbroken.state)
    assert len(rows_of(stopped)) == 20 and steps_in(stopped) == ["3072", "4096", "5120"]
    assert (stopped / "metrics.superseded.jsonl").read_bytes() == rows


def fail_in_chunk(monkeypatch, number):
    """The state is lost, as when an env raises."""
    calls, real = iter(range(1, 10**6)), Programs.train
    monkeypatch.setattr(Programs, "train", lambda *arguments: 1 / 0 if next(calls) == number else real(*arguments))


def test_a_run_with_a_policy_and_no_state_is_refused_and_is_not_called_resumable(tmp_path, monkeypatch, capsys):
    fail_in_chunk(monkeypatch, 3)
    trainer = aiming()
    with pytest.raises(ZeroDivisionError):
        trainer.run(tmp_path)
    refused_untouched(tmp_path, "failed after step 512, before its first whole checkpoint.*init_from=")
    report(trainer.last_result, tmp_path)
    assert re.search(r"Saved the policy in .*no training state: start a new run .*init_from=", capsys.readouterr().out)


def test_a_failure_is_not_called_saved_when_its_checkpoint_could_not_be_written(stopped, monkeypatch, capsys):
    def no_room(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(checkpoint_files, "write", no_room)
    trainer = jaxrl.Trainer(resume=stopped)
    with pytest.raises(ZeroDivisionError), pytest.warns(UserWarning, match="cannot write the checkpoint.*No space"):
        trainer.run(callback=stop_at(4608))
    report(trainer.last_result, stopped)
    assert "Saved" not in capsys.readouterr().out


def test_a_sweep_trains_a_group_without_a_state_again_and_keeps_what_it_had(tmp_path, monkeypatch):
    def trainer():
        return small_trainer(Aim(), resume="auto", total_steps="1024,1023")

    fail_in_chunk(monkeypatch, 7)
    with pytest.raises(ZeroDivisionError):
        trainer().run(tmp_path)
    rows, first = rows_of(tmp_path), contents(tmp_path / "checkpoints" / "members-0-0")
    with pytest.warns(UserWarning, match="members-1-1 has no whole checkpoint"):
        result = trainer().run(tmp_path)
    assert_same(result.policy(member=0), result.policy(member=1))
    assert rows_of(tmp_path)[:4] == rows[:4] and contents(tmp_path / "checkpoints" / "members-0-0") == first
    assert (tmp_path / "metrics.superseded.jsonl").read_text().count('"member": 1') == 2
    assert checkpoint_files.read(tmp_path / "checkpoints" / "members-1-1" / "512.superseded").record.steps == 512


def test_a_kill_in_the_last_evaluation_loses_no_training(stopped, unbroken, tmp_path, monkeypatch):
    def score(*_):
        shutil.copytree(stopped, tmp_path / "killed")
        raise ZeroDivisionError

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Programs, "score", score)
        jaxrl.Trainer(resume=stopped).run()
    assert RunFolder(stopped).summary()["interrupted"]
    for folder in (stopped, tmp_path / "killed"):
        result = jaxrl.Trainer(resume=folder).run(callback=pytest.fail)
        assert_same((result.state, untimed(result)), (unbroken.state, untimed(unbroken)))
        assert result.summary["members"] == unbroken.summary["members"] and not result.summary["interrupted"]


@pytest.mark.usefixtures("ctrl_c")
def test_a_signal_puts_an_evaluation_off_until_the_resume(tmp_path, monkeypatch):
    def trainer():
        return aiming(total_steps=1024, eval_every=512, resume="auto")

    def add(recorder, *arguments):
        real(recorder, *arguments)
        if recorder.evaluation_due:
            signal.raise_signal(signal.SIGINT)

    expected, real = aiming(total_steps=1024, eval_every=512).run(), Recorder.add
    monkeypatch.setattr(Recorder, "add", add)
    for step in (512, 1024):
        with pytest.raises(KeyboardInterrupt):
            trainer().run(tmp_path)
        assert rows_of(tmp_path)[-1]["step"] == step and "eval/return" not in rows_of(tmp_path)[-1]
    assert_same(untimed(trainer().run(tmp_path)), untimed(expected))
    assert not (tmp_path / "metrics.superseded.jsonl").exists()


def test_a_run_below_a_folder_with_brackets_resumes_as_it_says_to(tmp_path, unbroken, monkeypatch, capsys):
    (tmp_path / "hidden=[64,64]").mkdir()
    monkeypatch.chdir(tmp_path / "hidden=[64,64]")
    trainer = aiming(checkpoint_every=0)
    with pytest.raises(ZeroDivisionError):
        trainer.run("it's [1]", stop_at(2048))
    with Path("it's [1]/metrics.jsonl").open("a") as file:
        file.write('{"note": "mine"}')
    report(trainer.last_result, Path("it's [1]"))
    key, _, folder = shlex.split(capsys.readouterr().out.rpartition("go on with")[2])[0].partition("=")
    assert_same(jaxrl.Trainer(**{key: folder}).run().state, unbroken.state)
    assert_same(jaxrl.load(folder), unbroken.policy())
    assert rows_of(Path(folder))[8] == {"note": "mine"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file sizes")
@pytest.mark.filterwarnings(
    "error::pytest.PytestUnraisableExceptionWarning"
)  # No write may outlive the one that failed.
def test_a_full_disk_leaves_the_earlier_checkpoints_whole(tmp_path):
    import resource

    def trainer():
        return ladder.trainer("DQN", {"aim": 1}, total_steps=640, checkpoint_every=160, resume="auto")

    with pytest.raises(ZeroDivisionError):
        trainer().run(tmp_path, stop_at(480))
    before, limits = contents(tmp_path / "checkpoints"), resource.getrlimit(resource.RLIMIT_FSIZE)
    expected = ladder.trainer("DQN", {"aim": 1}, total_steps=640).run()
    resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, limits[1]))
    try:
        with pytest.raises(
            OSError, match=r"cannot write the checkpoint .*\(File too large\). The earlier ones are whole"
        ):
            trainer().run(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path / "checkpoints") == before
    assert_same(trainer().run(tmp_path).state, expected.state)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algo.hidden": [8]}, r"algo.hidden=\[8\] in place of \[16\]"),
        ({"num_envs": 32}, "num_envs=32 in place of 16"),
        ({"num_seeds": 2}, "num_seeds=2 in place of 1"),
        ({"algo.lr": "0.1,0.2"}, "algo.lr=0.1,0.2 in place of 0.002"),
        ({"env": "cartpole"}, "env=cartpole in place of tests.toys:Aim"),
        ({"algo": "sac"}, "algo=sac in place of ppo"),
        ({"algo.normalize_reward": False}, "algo.normalize_reward=false in place of true: that changes the shape"),
        ({"total_steps": 1000}, "has taken 4,352 steps already"),
    ],
)
def test_a_resume_that_is_another_run_is_refused(stopped_run, settings, message):
    before = contents(stopped_run)
    with pytest.raises(jaxrl.ConfigError, match=message):
        jaxrl.Trainer(resume=stopped_run, **settings).run()
    assert contents(stopped_run) == before


def test_folders_that_cannot_be_resumed(stopped, tmp_path):
    def refused(message, resume, out=None):
        with pytest.raises(jaxrl.ConfigError, match=message):
            aiming(resume=resume).run(out)

    refused("none is given: add out=DIR", "auto")
    refused("stays in its folder", stopped, tmp_path / "other")
    refused("add resume=auto", None, stopped)
    refused("has format 1.*init_from=", STORED / "format-1")
    with RunFolder(stopped).locked():
        refused("another process is writing", stopped)
    (tmp_path / "config.yaml").write_text("env: hopper")
    refused("not one that a run wrote", "auto", tmp_path)
    (stopped / "checkpoints" / "4352" / "description" / "metadata").write_text('{"format": 99}')
    refused("format 99.*upgrade jaxrl", stopped)
    (stopped / "config.yaml").write_text("format: 99")
    refused("format '99'.*upgrade jaxrl", stopped)


class Keyed(Steady):
    """Its state has a typed random key, an empty array, and a name that is no file name."""

    def reset(self, key):
        return {"a/b.c": key, "none": jax.numpy.zeros(0)}, jax.random.normal(key, (1,))

    def step(self, key, state, action):
        state = state | {"a/b.c": jax.random.fold_in(state["a/b.c"], 1)}
        return state, super().step(state["a/b.c"], 0, action)[1]


def test_any_state_of_an_env_is_stored(tmp_path):
    with pytest.raises(ZeroDivisionError):
        small_trainer(Keyed(), eval_episodes=0).run(tmp_path, stop_at(512))
    assert_same(jaxrl.Trainer(resume=tmp_path).run().policy(), small_trainer(Keyed(), eval_episodes=0).run().policy())


class Breaking(gymnasium.Wrapper):
    steps_left = None

    def __init__(self):
        super().__init__(gymnasium.make("MountainCar-v0"))

    def step(self, action):
        if Breaking.steps_left is not None:
            Breaking.steps_left -= 1
            assert Breaking.steps_left >= 0
        return super().step(action)


def test_a_gymnasium_env_restarts_its_episode_and_no_return_crosses_the_gap(tmp_path, monkeypatch):
    monkeypatch.setattr(Breaking, "steps_left", 50)
    algo = jaxrl.DQN(hidden=(8,), buffer_size=80, rollout_steps=1)
    with pytest.raises(AssertionError):
        jaxrl.Trainer(
            Breaking, algo, preset="sb3", num_envs=2, total_steps=80, checkpoint_every=40, eval_episodes=0
        ).run(tmp_path)
    assert steps_in(tmp_path) == ["40", "50"]  # The later has the policy, and no state.
    Breaking.steps_left = None
    result = jaxrl.Trainer(resume=tmp_path).run()
    assert steps_in(tmp_path) == ["40", "50.superseded", "80"]
    steps = result.state.agent.replay.steps
    assert np.flatnonzero(steps.truncated[:, 0]).tolist() == [19] and result.state.env_state.episode_length[0] == 20
    assert not steps.obs[20, :, 1].any() and steps.obs[20, 0, 0] != steps.obs[0, 0, 0]  # At rest, somewhere new.
    assert [row["step"] for row in rows_of(tmp_path)] == list(range(2, 81, 2))


@pytest.mark.parametrize("iteration", [2**24 - 2, 2**31 // 256 - 2])
def test_logs_schedules_and_normalisers_pass_where_float32_and_int32_counts_fail(stopped, iteration):
    """The first start is where a float32 count of batches stalls, and the second where int32 steps wrap."""
    checkpoint = checkpoint_files.read(stopped / "checkpoints" / "4352", with_state=True)
    counts = {
        name: np.array(iteration, np.int32) for name in checkpoint.state if name.endswith(("iteration", "batches"))
    }
    record = checkpoint.record.members[0]
    record.steps = record.logged_steps = 256 * iteration
    checkpoint.state.update(counts)
    checkpoint_files.write(stopped / "checkpoints" / str(record.steps), checkpoint, member_axis=False)
    trainer = jaxrl.Trainer(resume=stopped, total_steps=4 * record.steps)
    with pytest.raises(ZeroDivisionError):
        trainer.run(callback=stop_at(256 * (iteration + 4)))
    result, taken = trainer.last_result, int(trainer.last_result.state.iteration)
    assert taken >= iteration + 4 and rows_of(stopped)[-1]["step"] == result.summary["steps"] == 256 * taken > 2**31
    assert rows_of(stopped)[-1]["train/lr"] == pytest.approx(0.75 * 2e-3, rel=1e-3)
    moments = result.policy().obs_moments
    assert moments.batches == taken
    np.testing.assert_allclose(moments.var, np.array([1, 1e8]) / 12, rtol=0.05)


@pytest.mark.draws  # Each algorithm's curves are drawn once.
@ladder.every_algorithm
def test_init_from_takes_weights_and_normalisers_and_nothing_else(name, tmp_path):
    source = ladder.trainer(name, {"aim": 1}, total_steps=5120).run(tmp_path).state.agent
    result = ladder.trainer(name, {"aim": 1}, {"lr": 0}, total_steps=1, seed=9, init_from=tmp_path).run()
    agent = result.state.agent
    assert_same(agent.policy.params, source.policy.params)
    assert agent.policy.obs_moments["view"]["noise"].batches == source.policy.obs_moments["view"]["noise"].batches + 1
    if name in ("SAC", "TD3"):
        assert_same(agent.learner.critic, source.learner.critic)
    if name in ("SAC", "TD3", "DQN"):
        assert agent.replay.filled == 1
    with pytest.raises(jaxrl.ConfigError, match=r"differs in the layers \(\[32\], not \[8\]\): use its algo.hidden"):
        ladder.trainer(name, algo={"hidden": (8,)}, init_from=tmp_path).run()


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ("{name: 'os:system', command: touch ran}", "code of Python's own"),
        ("{name: 'jaxrl.cli.main:main', arguments: [list]}", "installed package jaxrl"),
        ("{name: 'numpy:load', file: run/evil.py, allow_pickle: true}", "installed package"),
        ("run.evil:make", "inside the run's own folder"),
        ("gymnasium/run.evil:Env-v0", "inside the run's own folder"),
    ],
)
def test_opening_a_run_executes_nothing_that_it_brings(stopped, monkeypatch, env, cause):
    monkeypatch.chdir(stopped.parent)
    (stopped / "evil.py").write_text("open('ran', 'w')")
    (stopped / "config.yaml").write_text(f"format: 2\nenv: {env}\n")
    for opening in (jaxrl.evaluate, lambda run: jaxrl.Trainer(resume=run)):
        with pytest.raises(jaxrl.ConfigError, match=cause):
            opening(stopped)
    assert jaxrl.load(stopped) and not Path("ran").exists()
