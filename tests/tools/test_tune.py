"""Searches, on a clock that moves only with the work done, so that no test depends on the machine's speed."""

import csv
import json
import shutil
import signal
import subprocess
import sys
import time
import types

import numpy as np
import optuna
import pytest
from scipy import stats

import jaxrl
from jaxrl.cli.main import main
from jaxrl.config.ranges import Range, is_range
from jaxrl.loop.programs import Programs
from jaxrl.scores import statistics
from jaxrl.storage import tables
from jaxrl.tools.tune import halving, outcome, programs, search, study
from jaxrl.tools.tune.request import SearchRequest
from jaxrl.trainer.combinations import UserObjects
from tests.toys import Aim, compiles

SMALL = {"algo.rollout_steps": 16, "algo.batch_size": 64, "algo.epochs": 2, "algo.hidden": [16], "num_envs": 16}
# Preconditioning magnifies the rounding in which a trial differs from the same run alone.
SMALL |= {"eval_episodes": 4, "algo.precondition": False}
ITERATION, COMPILE = 0.05, 2.0


@pytest.fixture(scope="module")
def clock():
    clock = types.SimpleNamespace(now=0.0, alarm=None)
    clock.perf_counter = lambda: clock.now
    train, compile_ = Programs.train, Programs.compile

    def training(self, state, frozen, count):
        clock.now += ITERATION * count
        if clock.alarm and clock.now > clock.alarm[0]:
            action, clock.alarm = clock.alarm[1], None
            action()
        return train(self, state, frozen, count)

    def compiling(self):
        clock.now += 0 if self._chunk else COMPILE
        return compile_(self)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Programs, "train", training)
        patch.setattr(Programs, "compile", compiling)
        for module in ("tools.tune", "tools.tune.search", "tools.tune.programs", "trainer.stopwatch", "cli.tune"):
            patch.setattr(__import__(f"jaxrl.{module}", fromlist=["time"]), "time", clock)
        yield clock


def tune(**settings):
    return jaxrl.tune("tests.toys:Aim", **{**SMALL, "total_steps": 4608, "budget": 40, **settings})


@pytest.fixture(scope="module")
def searched(clock, tmp_path_factory):
    folder = tmp_path_factory.mktemp("search") / "a {b} %c?"
    with compiles() as compiled:
        result = tune(out=folder, **{"algo.lr": "log(1e-5, 0.03)", "algo.gamma": 0.9})
    return folder, result, compiled


def test_a_search_stops_bad_trials_in_one_program_and_keeps_its_budget(searched):
    _, result, compiled = searched
    summary, trials = result.summary, result.summary["trials"]
    assert 36 <= summary["wall_seconds"] <= 44 and compiled.count("jit(chunk)") <= 1
    assert "algo.gamma" not in summary["space"] and summary["space"]["algo.lr"] == "log(1e-05,0.03)"
    assert trials[0]["settings"]["algo.lr"] == 2e-3 and all(
        1e-5 <= one["settings"]["algo.lr"] <= 0.03 for one in trials
    )
    complete = [one for one in trials if one["status"] == "complete"]
    assert (
        len(trials) > 2 * 40 / (18 * ITERATION) / 2 > len(complete) > 1
    )  # More than whole trials could be in the time.
    assert {one["steps"] for one in trials if one["status"] == "stopped"} == {512, 1536}
    assert (
        sum(summary["importances"].values()) == pytest.approx(1)
        and summary["importances"].keys() == summary["space"].keys()
    )


def test_the_verdict_is_of_new_seeds_that_a_plain_run_repeats(searched):
    folder, result, _ = searched
    summary, seed = result.summary, result.summary["seeds"][1]
    assert 0 in [one["trial"] for one in summary["finalists"] if len(one["scores"]) > 1]
    assert not {*summary["seeds"]} & {trial.get("seed") for trial in summary["trials"]}
    assert summary["best"]["ci"][0] <= summary["best"]["iqm"] <= summary["best"]["ci"][1]
    assert summary["verdict"] == "better" and summary["best"]["iqm"] > summary["baseline"]["iqm"]
    again = {
        "best": jaxrl.Trainer(config=folder / "best.yaml", seed=seed),
        "baseline": jaxrl.Trainer(Aim(), seed=seed, total_steps=4608, **SMALL, **{"algo.gamma": 0.9}),
    }
    assert again["best"].algo == jaxrl.Trainer(Aim(), **result.best).algo
    assert (
        result.best
        == {**SMALL, "algo.hidden": (16,), "algo.gamma": 0.9, "total_steps": 4608} | summary["best"]["settings"]
    )
    assert summary["fixed"] == SMALL | {"algo.gamma": 0.9} and jaxrl.tune(resume=folder).best == result.best
    for side, trainer in again.items():
        score = trainer.run().summary["members"][0]["eval_return"]
        assert score == pytest.approx(summary[side]["scores"][1], abs=2e-3)


def test_a_trial_that_waited_between_stages_trains_as_an_unbroken_run(searched):
    summary = searched[1].summary
    trial = next(one for one in reversed(summary["trials"]) if one["status"] == "complete")
    trainer = jaxrl.Trainer(
        Aim(), seed=trial["seed"], total_steps=4608, **SMALL, **trial["settings"], **{"algo.gamma": 0.9}
    )
    assert trainer.run().summary["members"][0]["eval_return"] == pytest.approx(trial["score"], abs=2e-3)


def test_the_folder_opens_in_optuna_the_report_and_as_tables(searched, tmp_path, capsys):
    folder, result, _ = searched
    trials = result.summary["trials"]
    assert json.loads((folder / "summary.json").read_text()) == result.summary
    (tmp_path / "study.db").write_bytes((folder / "study.db").read_bytes())
    stored = optuna.load_study(study_name=None, storage=f"sqlite:///{tmp_path}/study.db")
    assert [one.params for one in stored.trials] == [one["settings"] for one in trials]
    rows = list(csv.DictReader((folder / "trials.csv").read_text().splitlines()))
    assert [float(row["algo.lr"]) for row in rows] == [one["settings"]["algo.lr"] for one in trials]
    assert main(["report", str(folder), f"out={tmp_path / 'r.html'}"]) == 0
    page = (tmp_path / "r.html").read_text()
    assert "Which settings mattered" in page and "The winner is better" in page and page.count("<figure>") == 7
    assert main(["report", str(folder), f"out={tmp_path / 'r.csv'}", "table=comparison"]) == 0
    assert len((tmp_path / "r.csv").read_text().splitlines()) == 1 + 2 * len(result.summary["seeds"])
    assert main(["tune", f"resume={folder}"]) == 0  # It is finished, so this only says how it came out.
    assert capsys.readouterr().out.splitlines()[-1].startswith("The winner is better than the starting settings")
    for words in (["eval", str(folder)], ["train", f"resume={folder}"], ["tune", "env=cartpole", f"out={folder}"]):
        assert main(words) == 2 and "holds a search" in capsys.readouterr().err
    for change in ("algo.lr=log(1e-5,1)", "algo.lr=0.1", "algo.gamma=uniform(0,1)", "total_steps=512", "seed=1"):
        assert main(["tune", f"resume={folder}", change]) == 2 and "would not compare" in capsys.readouterr().err


@pytest.mark.parametrize("how", ["killed", "ctrl-c"])
def test_a_stopped_search_resumes_with_every_finished_trial(clock, tmp_path, how, ctrl_c, monkeypatch):
    def kill():  # Nothing more is written, as after SIGKILL.
        monkeypatch.setattr(study.Study, "end_the_rest", lambda _: sys.exit())
        sys.exit()

    clock.alarm = clock.now + 10, kill if how == "killed" else lambda: signal.raise_signal(signal.SIGINT)
    with pytest.raises(SystemExit if how == "killed" else KeyboardInterrupt):
        tune(out=tmp_path, budget=25, resume="auto")
    monkeypatch.undo()
    before = optuna.load_study(study_name=None, storage=f"sqlite:///{tmp_path}/study.db").trials
    finished = {one.number: one.params for one in before if one.state.name in ("COMPLETE", "PRUNED")}
    assert len(finished) > 5 and json.loads((tmp_path / "summary.json").read_text())["interrupted"]
    summary = (tune(out=tmp_path, budget=25, resume="auto") if how == "killed" else jaxrl.tune(resume=tmp_path)).summary
    after = {
        one["trial"]: one["settings"] for one in summary["trials"] if one["status"] not in ("unfinished", "running")
    }
    assert finished.items() <= after.items() and len(summary["trials"]) > len(before)
    assert summary["verdict"] and 22.5 <= summary["wall_seconds"] <= 27.5


def test_a_search_of_an_installed_function_resumes_only_with_trust(clock, tmp_path, ctrl_c, monkeypatch):
    (installed := tmp_path / "site-packages").mkdir()
    (installed / "their_aims.py").write_text("from tests.toys import Aim\ndef make(): return Aim()")
    monkeypatch.syspath_prepend(installed)
    folder, clock.alarm = tmp_path / "search", (clock.now + 10, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        jaxrl.tune("their_aims:make", out=folder, total_steps=4608, budget=20, **SMALL)
    with pytest.raises(jaxrl.ConfigError, match=r"give trust=their_aims$"):
        jaxrl.tune(resume=folder)
    assert jaxrl.tune(resume=folder, trust="their_aims").summary["verdict"]
    assert main(["tune", f"resume={folder}", "trust=their_aims"]) == 0
    assert not [file for file in folder.glob("*.*") if b"trust" in file.read_bytes()]


@pytest.mark.headline
def test_diverged_and_refused_trials_are_results_and_static_values_get_programs(clock):
    space = {"algo.lr": "choice(0.01,1e30)", "algo.batch_size": "choice(64,1000)", "algo.hidden": "choice([16],[4])"}
    settings = {key: value for key, value in SMALL.items() if key not in space}
    result = jaxrl.tune(
        Aim(),
        space=space,
        budget=40,
        total_steps=4608,
        num_seeds=3,
        **settings | {"algo.batch_size": 64, "algo.hidden": [16]},
    )
    trials = result.summary["trials"]
    for status, key, value in (("diverged", "algo.lr", 1e30), ("refused", "algo.batch_size", 1000)):
        assert {one["settings"][key] for one in trials if one["status"] == status} == {value}
    assert {tuple(one["settings"]["algo.hidden"]) for one in trials if one["score"]} == {(4,), (16,)}
    assert outcome.untried(result.summary).startswith("No trial was scored with algo.lr=1e+30")
    assert result.best["algo.lr"] == 0.01 and len(result.summary["seeds"]) == 3


def test_a_search_in_which_all_diverge_has_no_winner(clock, tmp_path, capsys):
    words = [f"{key}={value}" for key, value in SMALL.items()]
    arguments = ["env=tests.toys:Aim", "algo.lr=log(1e30,1e32)", "total_steps=4608", "budget=8s", f"out={tmp_path}"]
    assert main(["tune", *words, *arguments]) == 1 and "no trial got to its end" in capsys.readouterr().err
    assert json.loads((tmp_path / "summary.json").read_text())["best"] is None


def test_trials_are_shortened_only_where_their_length_is_not_given(clock, tmp_path, monkeypatch):
    monkeypatch.setattr(halving.Halving, "run", lambda *_: None)
    assert jaxrl.tune(Aim(), budget=300, **SMALL).summary["total_steps"] == pytest.approx(
        297 / 16 / ITERATION * 256, 0.02
    )
    for settings in ({"budget": 100}, {"budget": 300, "total_steps": 1e6}):
        with pytest.raises(jaxrl.ConfigError, match=r"is too small.*need budget=\d+s"):
            jaxrl.tune(Aim(), out=tmp_path / "search", **SMALL, **settings)
    assert not (tmp_path / "search").exists()


def score_by_rate(clock, monkeypatch, score):
    """Trials take their time and train nothing. `score` gets the logarithm of a trial's rate, and its progress."""

    def train(self, attempts, total_steps, progress, goes_on):
        clock.now += 18 * ITERATION * (progress - attempts[0].progress)
        for one in attempts:
            one.progress, one.has_learned, one.score = progress, True, score(np.log(one.settings["algo.lr"]), progress)
        return True

    monkeypatch.setattr(programs.Program, "train", train)


def test_slow_starters_go_on_where_they_end_best(clock, monkeypatch):
    """A higher rate scores less at both early stages, and more at the end."""
    score_by_rate(clock, monkeypatch, lambda rate, progress: rate if progress == 1 else -rate)
    trials = tune(budget=60).summary["trials"]
    rates = [one["settings"]["algo.lr"] for one in trials if one["status"] == "complete"]
    assert {one["status"] for one in trials[:8]} == {"complete"}
    assert np.median(rates[8:]) > 10**-2.5  # That is the top quarter of the range.


def test_a_third_of_the_random_trials_go_on_however_well_the_guided_ones_start(clock, monkeypatch):
    score_by_rate(clock, monkeypatch, lambda rate, _: -rate)
    trials = tune(budget=100).summary["trials"]
    went_on = [one["steps"] > 512 for one in trials[60::3] if one["status"] != "unfinished"]
    assert len(went_on) > 30 and 0.2 < np.mean(went_on) < 0.5


def test_the_winner_has_what_objects_and_stored_runs_held_and_nothing_that_would_be_refused(
    clock, monkeypatch, tmp_path
):
    score_by_rate(clock, monkeypatch, lambda rate, _: rate)
    fixed = {"algo.kl_target": 0.03, "env.frame_stack": 2, "algo.action_penalty": 0.5, "total_steps": 4608}
    space = {"algo.adapt_lr": "choice(false,true)"}
    found = jaxrl.tune(Aim(), jaxrl.PPO(clip_range=0.1), budget=12, out=tmp_path, space=space, **SMALL, **fixed)
    trainers = [jaxrl.Trainer("tests.toys:Aim", "ppo", **found.best), jaxrl.Trainer(config=tmp_path / "best.yaml")]
    for trainer in trainers:
        assert (trainer.algo.clip_range, trainer.env.wrapping.frame_stack) == (0.1, 2)
    assert ("algo.kl_target" in found.best) == found.best["algo.adapt_lr"]
    assert trainers[0].algo.replace(kl_target=0.03) == trainers[1].algo


def test_a_range_for_a_setting_that_starts_as_none_is_applied_in_one_program(clock, monkeypatch):
    applied = []

    def train(self, attempts, total_steps, progress, goes_on):
        clock.now += 18 * ITERATION * (progress - attempts[0].progress)
        for one in attempts:
            one.progress, one.score = progress, 0.0
            applied.append((one.settings["algo.target_kl"], self.member(one.settings).algo.target_kl, self))
        return True

    monkeypatch.setattr(programs.Program, "train", train)
    tune(budget=20, **{"algo.target_kl": "log(1e-3,1e-1)"})
    assert all(asked == given for asked, given, _ in applied)
    assert len({asked for asked, *_ in applied}) > 4 and len({program for *_, program in applied}) == 2


def test_a_trial_whose_evaluation_blew_up_cannot_win(clock, monkeypatch):
    score_by_rate(clock, monkeypatch, lambda rate, _: rate)
    scored = programs.Program.train

    def train(self, attempts, *rest):
        for one in attempts:
            one.nonfinite = int(one.settings["algo.lr"] > 3e-3)
        return scored(self, attempts, *rest)

    monkeypatch.setattr(programs.Program, "train", train)
    summary = tune(budget=30).summary
    blown_up = [one for one in summary["trials"] if one.get("eval_nonfinite") and one["status"] == "complete"]
    assert blown_up and summary["best"]["settings"]["algo.lr"] <= 3e-3 and summary["best"]["eval_nonfinite"] == 0


def test_an_extension_that_is_stopped_keeps_the_verdict(clock, searched, tmp_path, ctrl_c, capsys):
    folder, before = shutil.copytree(searched[0], tmp_path / "search"), searched[1].summary
    clock.alarm = clock.now + 5, lambda: signal.raise_signal(signal.SIGINT)
    assert main(["tune", f"resume={folder}", "budget=80"]) == 130
    assert "The winner is better" in (said := capsys.readouterr().out) and "extension has not finished" in said
    after = json.loads((folder / "summary.json").read_text())
    assert after["interrupted"] and len(after["trials"]) > len(before["trials"])
    assert all(after[key] == before[key] for key in ("verdict", "best", "baseline", "seeds", "difference"))
    assert (folder / "best.yaml").read_bytes() == (searched[0] / "best.yaml").read_bytes()
    assert jaxrl.tune(resume=folder, budget=40).summary == after  # This gives the extension up.
    assert main(["report", str(folder), f"out={tmp_path / 'r.html'}"]) == 0


@pytest.mark.parametrize("room", [100, 30_000, 120_000])
def test_a_full_disk_stops_a_search_with_one_line_and_it_resumes(clock, monkeypatch, tmp_path, capsys, room):
    """No file may grow past `room` bytes. That ends the search at search.yaml, at the study's tables, or at a trial."""
    resource = pytest.importorskip("resource")
    score_by_rate(clock, monkeypatch, lambda rate, _: rate)
    monkeypatch.setattr(time, "sleep", pytest.fail)
    usual, prepare = resource.getrlimit(resource.RLIMIT_FSIZE), search.Search._prepare

    def filling(self):
        prepare(self)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, usual[1]))

    words = [f"{key}={value}" for key, value in SMALL.items()]
    words += ["env=tests.toys:Aim", "total_steps=4608", "budget=20", f"out={tmp_path}", "resume=auto"]
    with monkeypatch.context() as patch:
        patch.setattr(search.Search, "_prepare", filling)
        try:
            status = main(["tune", *words])
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    (line,) = capsys.readouterr().err.splitlines()
    assert status == 1 and "cannot write to" in line and ("resume=" in line) == (room > 100)
    summary = tmp_path / "summary.json"
    before = json.loads(summary.read_text())["trials"] if summary.exists() else []
    finished = [one for one in before if one["status"] in ("complete", "stopped")]
    assert main(["tune", *words]) == 0 and bool(finished) == (room > 100_000)
    assert all(one in json.loads(summary.read_text())["trials"] for one in finished)


def test_no_more_states_wait_than_three_batches_hold(clock, monkeypatch):
    held, judge = [], halving.Halving._judge

    def counting(self, *arguments):
        judge(self, *arguments)
        held.append(sum(attempt.state is not None for attempt in self._numbers))

    monkeypatch.setattr(halving.Halving, "_judge", counting)
    monkeypatch.setattr(programs, "_CHUNK_SECONDS", 1)
    tune(budget=40, num_seeds=3)
    assert len(held) > 30 and 0 < max(held) <= 6


@pytest.mark.parametrize(
    ("word", "words"),
    [
        ("algo.lr=log(0,1)", "must lie above 0"),
        ("algo.lr=log(1e-2,1e-5)", "give the lowest value first"),
        ("algo.lr=log(1e-5)", "a lowest and a highest"),
        ("algo.lr=log(a,b)", "must be a number"),
        ("algo.lr=log(1e-5,inf)", "must be a number"),
        ("algo.lr=log(1e-5,1", "no closing bracket"),
        ("algo.lr=loguniform(1e-5,1e-2)", "write log(LOW,HIGH) for a log scale"),
        ("algo.lr=1e-4,1e-3", "write algo.lr=choice(0.0001,0.001)"),
        ("algo.lrr=log(1e-5,1e-2)", "did you mean `algo.lr`"),
        ("lr=log(1e-5,1e-2)", "did you mean `algo.lr`"),
        ("algo.gamma=uniform(0.9,1.5)", "at most 1"),
        ("algo.epochs=choice()", "from 2 to"),
        ("algo.epochs=choice(2,2)", "twice"),
        ("algo.epochs=uniform(1.5,4)", "whole number"),
        ("algo.anneal_lr=uniform(0,1)", "list its values in choice"),
        ("algo.anneal_lr=uniform(no,yes)", "list its values in choice"),
        ("algo.log_std_init=uniform(-1,0)", "has no effect"),
        ("algo.kl_target=log(1e-3,1)", "has no effect"),
        ("algo.kl_target=0.02", "has no effect"),
        ("algo.use_action_mask=choice(true,false)", "has no effect"),
        ("env.gravity=uniform(1,2)", "cannot be searched"),
        ("total_steps=log(1e3,1e6)", "cannot be searched"),
        ("algo=ppo,a2c", "run a search for each"),
        ("budget=1s", "too small"),
        ("budget=soon", "must be a time"),
        ("budgt=1m", "did you mean `budget`"),
        ("eval_every=100", "has no use for it"),
        ("eval_episodes=0", "needs episodes"),
        ("num_seeds=1", "at least 3"),
    ],
)
def test_bad_input_is_refused_before_any_compile(word, words, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(Programs, "compile", pytest.fail)
    assert main(["tune", "env=cartpole", f"out={tmp_path / 'search'}", word]) == 2
    assert words in capsys.readouterr().err and not (tmp_path / "search").exists()


def test_the_envs_stack_can_be_searched_from_the_value_in_a_file(tmp_path):
    (tmp_path / "c.yaml").write_text("env: cartpole\nenv.frame_stack: 2")
    asked = SearchRequest.read({"env.frame_stack": "choice(1,2,4)"}, tmp_path / "c.yaml")
    assert search.Search(asked, UserObjects(), 0).space.ranges["env.frame_stack"].items == (1, 2, 4)


def test_trials_that_would_end_within_their_warm_up_are_refused():
    with pytest.raises(jaxrl.ConfigError, match="before its first update"):
        jaxrl.tune("pendulum", "sac", total_steps=2000, **{"algo.learning_starts": 5000})


def test_a_bad_budget_or_range_is_refused_without_jax():
    code = "import sys; from jaxrl.cli.main import main; [main(['tune', 'env=hopper', w]) for w in sys.argv[1:]]"
    words = ["budget=0", "algo.lr=log(1)", "algo.lr=log(0,1)", "algo.lr=log(1e-2,1e-5)"]
    command = [sys.executable, "-c", f"{code}; print('jax' in sys.modules)", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == "False\n" and done.stderr.count("error: ") == len(words)


def test_a_setting_that_was_scored_with_one_value_has_no_importance():
    ranges = {"x": Range("uniform", (0.0, 1.0)), "y": Range("uniform", (0.0, 1.0)), "size": Range("choice", (2, 4))}
    with study.opened(None, ranges, 0) as trials:
        for _ in range(30):
            number, settings = trials.ask({"size": 4})
            trials.report(number, 1, -settings["x"])
            trials.end(number, study.COMPLETE, -settings["x"])
        trials.end(trials.ask({"size": 2})[0], study.STOPPED, reason="too slow for the time that was left")
        shares = trials.importances()
    assert shares.keys() == {"x", "y"} and shares["x"] > shares["y"]


def test_a_trial_that_was_killed_while_it_was_stored_is_unfinished(tmp_path):
    ranges = {"x": Range("uniform", (0.0, 1.0))}
    stored = optuna.create_study(study_name="jaxrl", storage=f"sqlite:///{tmp_path}/study.db", direction="maximize")
    stored.ask().set_user_attr("outcome", {"status": study.COMPLETE})
    with study.opened(tmp_path / "study.db", ranges, 0) as trials:
        assert [row["status"] for row in trials.rows()] == [study.UNFINISHED]


def test_a_lucky_start_does_not_narrow_the_search_for_good():
    with study.opened(None, {"x": Range("uniform", (0.0, 1.0))}, 0) as trials:
        for _ in range(100):
            number, settings = trials.ask({})
            trials.end(number, study.COMPLETE, -settings["x"])
        late = np.array([row["settings"]["x"] for row in trials.rows()[40:]])
    # Random search would have a tenth of them near the best.
    assert (late < 0.1).mean() > 0.3 and (late > 0.5).mean() > 0.1


def test_a_short_search_improves_on_a_good_start_far_more_often_than_draws_from_the_whole_space():
    ranges, start = dict.fromkeys("abcdef", Range("uniform", (0.0, 1.0))), dict.fromkeys("abcdef", 0.5)

    def score(settings):
        return -sum((value - 0.62) ** 2 for value in settings.values())

    def improves(seed, near):
        with study.opened(None, ranges, seed) as trials:
            for _ in range(12):
                number, settings = trials.ask({}, start if near else None)
                trials.end(number, study.COMPLETE, score(settings))
            return trials.completed()[0].score > score(start)

    assert sum(improves(seed, True) for seed in range(60)) > 1.5 * sum(improves(seed, False) for seed in range(60))


@pytest.mark.parametrize(
    ("searched", "value", "share", "expected"),
    [
        (Range("log", (1e-4, 1.0)), 1e-2, 0.25, 1e-1),
        (Range("uniform", (0.0, 1.0)), 0.9, 0.3, 0.8),
        (Range("uniform", (0.0, 1.0)), -5, -0.3, 0.3),
        (Range("uniform", (2, 12)), 4, 0.22, 6),
        (Range("choice", (0.9, 0.95, 0.99, 0.999)), 0.98, -0.2, 0.95),
        (Range("choice", ("tanh", "elu")), "elu", 0.9, "elu"),
    ],
)
def test_a_value_moves_within_its_range(searched, value, share, expected):
    moved = searched.moved(value, share)
    assert moved == pytest.approx(expected) and type(moved) is type(expected)


def test_ranges_as_people_type_them():
    assert Range.read("k", " Log( 1e-5 , 1e-2 ) ") == Range("log", ("1e-5", "1e-2"))
    assert Range.read("k", "choice([64,64], [8])").items == ("[64,64]", "[8]")
    others = ["optax:linear_schedule(1,2,3)", "py(1,2)", "log", 3, "max(a,b)"]
    assert not any(is_range(value, or_misspelt=True) for value in others)


def test_the_interval_of_a_difference_holds_both_of_scipys():
    def gap(first, second, axis):
        return stats.trim_mean(first, 0.25, axis) - stats.trim_mean(second, 0.25, axis)

    rng = np.random.default_rng(0)
    for size in (3, 8, 21):
        first, second = rng.normal(1, 2, size), rng.normal(0, 1, size + 4)
        yuen = stats.ttest_ind(first, second, equal_var=False, trim=0.25).confidence_interval()
        resampled = stats.bootstrap((first, second), gap, method="percentile", rng=0).confidence_interval
        for end, own, other, outer in zip(
            statistics.difference(first, second)[1:], yuen, resampled, (min, max), strict=True
        ):
            # Two bootstraps differ by their draws.
            assert end == pytest.approx(own) if outer(own, other) == own else end == pytest.approx(other, abs=0.05)
        share = stats.mannwhitneyu(first.round(), second.round()).statistic / first.size / second.size
        assert statistics.probability_of_improvement(first.round(), second.round()) == pytest.approx(share)


def test_a_difference_is_uncertain_though_both_middles_are_at_the_highest_return():
    gap, low, high = statistics.difference([100.0] * 7 + [500.0] * 23, [500.0] * 30)
    assert low < -50 and gap == high == 0


def test_equal_sides_are_seldom_told_apart_and_survivors_earn_no_verdict():
    pairs = np.random.default_rng(0).normal(size=(400, 2, 6)).tolist()
    assert sum(outcome.comparison(*pair)["verdict"] != "undecided" for pair in pairs) < 400 * 0.075
    low, high = [1.0, 1.1, 1.2, 1.3], [5.0, 5.1, 5.2, 5.3]
    sides = [(high, low), (low, high), ([*high[1:], None], low), (low, [None] * 4), ([None] * 4, [None] * 4)]
    assert [outcome.comparison(*pair)["verdict"] for pair in sides] == [
        "better",
        "worse",
        "undecided",
        "better",
        "undecided",
    ]


def test_text_in_a_table_stays_text():
    texts = ["=1+1", "+a", "-a", "@a", "\t=a", " =a", 'a,"b"\nc', "é"]
    rows = list(
        csv.reader(tables.as_csv([{"=key": text, "x": -1.5, "y": None} for text in texts]).decode().splitlines(True))
    )
    assert rows[0] == ["'=key", "x", "y"] and {tuple(row[1:]) for row in rows[1:]} == {("-1.5", "")}
    assert [row[0] for row in rows[1:]] == [f"'{text}" for text in texts[:6]] + texts[6:]
