"""Runs that releases have written. Never write them again: every later version must open and resume these."""

import json
import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl import configurable
from jaxrl.cli.main import main
from jaxrl.config import sources
from jaxrl.config.fields import settings_of
from jaxrl.config.registry import ALGORITHMS, import_name
from jaxrl.config.request import Request
from jaxrl.configurable import subclasses
from jaxrl.envs.tasks.halfcheetah import HalfCheetah
from jaxrl.envs.tasks.isaac_lab.cartpole import CartpoleForce
from jaxrl.envs.tasks.isaac_lab.g1 import G1Flat
from jaxrl.storage.folder import RunFolder
from jaxrl.tasks import Terrain, hook
from jaxrl.trainer.inheritance import Inheritance
from jaxrl.upgrades import FORMAT, import_paths
from jaxrl.upgrades.own_classes import check_task
from tests.toys import contents, rows_of
from tests.upgrades.own import Pincer

STORED = Path(__file__).parents[1] / "stored"
ACTIONS = json.loads((STORED / "format-2-actions.json").read_text())


def test_format_1_opens_and_is_a_start():
    run, expected = STORED / "format-1", json.loads((STORED / "format-1-actions.json").read_text())
    for checkpoint in ("last", "best"):
        np.testing.assert_allclose(jaxrl.load(run, checkpoint)(np.eye(11)), expected, atol=1e-6)
    trainer = jaxrl.Trainer(config=run / "config.yaml", init_from=run)
    assert trainer.algo.hidden == (8,)
    arrays = Inheritance(trainer._plan.request).arrays(trainer._first)
    np.testing.assert_array_equal(arrays["agent.policy.obs_moments.mean"], jaxrl.load(run).obs_moments.mean)


@pytest.mark.parametrize(("name", "obs_size", "steps"), [("format-2", 3, 400), ("format-2-sweep", 11, 640)])
def test_format_2_opens_and_resumes(name, obs_size, steps, tmp_path):
    """The first is SAC, written on four devices. The second is PPO with two rates. Both were stopped at 80%."""
    run, obs = shutil.copytree(STORED / name, tmp_path / name), np.eye(obs_size)
    for member, expected in enumerate(ACTIONS[name]):
        np.testing.assert_allclose(jaxrl.load(run, member=member)(obs), expected, atol=1e-6)
    before = rows_of(run)
    result = jaxrl.Trainer(resume=run, num_devices=1).run()
    assert rows_of(run)[: len(before)] == before and len(rows_of(run)) == len(before) * 5 // 4
    assert (result.summary["steps"], result.summary["interrupted"], result.diverged) == (steps, False, False)
    for member, stored in enumerate(ACTIONS[name]):  # The last, small steps of an annealed rate.
        assert 0 < np.abs(result.policy(member=member)(obs) - stored).max() < 0.2 * np.abs(stored).max()


def test_format_3_opens_and_resumes_with_each_members_settings(tmp_path):
    """It is PBT over three rates, stopped at 80%."""
    run = shutil.copytree(STORED / "format-3-pbt", tmp_path / "run")
    for member, expected in enumerate(json.loads((STORED / "format-3-actions.json").read_text())):
        np.testing.assert_allclose(jaxrl.load(run, member=member)(np.eye(3)), expected, atol=1e-6)
    before = json.loads((run / "summary.json").read_text())["members"]
    assert any(len(member["schedule"]) > 1 for member in before)
    result = jaxrl.Trainer(resume=run, num_devices=1).run()
    assert [member["schedule"] for member in result.summary["members"]] == [member["schedule"] for member in before]
    np.testing.assert_allclose(result.state.algo.lr, [member["settings"]["algo.lr"] for member in before], rtol=1e-6)
    assert (result.summary["steps"], result.summary["interrupted"]) == (640, False)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", ["format-4-ppo", "format-4-sac"])
def test_format_4_opens_and_resumes_with_its_caps_and_its_fingerprint(name, tmp_path):
    """Both are finished runs on Hopper."""
    run = shutil.copytree(STORED / name, tmp_path / name)
    expected = json.loads((STORED / "format-4-actions.json").read_text())[name]
    np.testing.assert_allclose(jaxrl.load(run)(np.eye(11)), expected, atol=1e-6)
    before, result = rows_of(run), jaxrl.Trainer(resume=run, total_steps=512).run()
    assert rows_of(run)[: len(before)] == before and "train/capped_rewards" in rows_of(run)[-1]
    assert (result.summary["steps"], result.summary["interrupted"], result.diverged) == (512, False, False)


@pytest.mark.filterwarnings("error::UserWarning")
def test_format_5_opens_and_resumes(tmp_path):
    """It is a finished run of PPO on Pendulum, with two seeds."""
    run = shutil.copytree(STORED / "format-5", tmp_path / "run")
    for member, expected in enumerate(json.loads((STORED / "format-5-actions.json").read_text())):
        np.testing.assert_allclose(jaxrl.load(run, member=member)(np.eye(3)), expected, atol=1e-6)
    before, result = rows_of(run), jaxrl.Trainer(resume=run, total_steps=128).run()
    assert rows_of(run)[: len(before)] == before
    assert (result.summary["steps"], result.summary["interrupted"], result.diverged) == (128, False, False)


@pytest.mark.filterwarnings("error::UserWarning")
def test_format_6_opens_and_resumes(tmp_path):
    """It is a finished run of PPO on Hopper, with staggered episodes."""
    run = shutil.copytree(STORED / "format-6", tmp_path / "run")
    expected = json.loads((STORED / "format-6-actions.json").read_text())
    np.testing.assert_allclose(jaxrl.load(run)(np.eye(11)), expected, atol=1e-6)
    before, result = rows_of(run), jaxrl.Trainer(resume=run, total_steps=128).run()
    assert rows_of(run)[: len(before)] == before
    assert (result.summary["steps"], result.summary["interrupted"], result.diverged) == (128, False, False)


@pytest.mark.filterwarnings("error::UserWarning")
def test_format_7_opens_and_resumes(tmp_path):
    """It is a finished run of `env=track`, whose robot and clip exist only in its folder."""
    run = shutil.copytree(STORED / "format-7", tmp_path / "run")
    expected = json.loads((STORED / "format-7-actions.json").read_text())
    env = jaxrl.Trainer(config=run / "config.yaml").env
    obs = env._for_scoring().reset(jax.random.key(0))[1]
    np.testing.assert_allclose(jaxrl.load(run)(obs), expected, atol=1e-5)
    before, result = rows_of(run), jaxrl.Trainer(resume=run, total_steps=128).run()
    assert rows_of(run)[: len(before)] == before
    assert (result.summary["steps"], result.summary["interrupted"], result.diverged) == (128, False, False)


@pytest.mark.parametrize(("format_", "either_sign"), [(6, True), (7, False)])
def test_the_hand_keeps_the_observation_that_it_trained_with(tmp_path, format_, either_sign):
    pytest.importorskip("gymnasium_robotics")
    (tmp_path / "config.yaml").write_text(f"format: {format_}\nenv: {{name: shadow-cube}}\nphysics: mujoco\n")
    assert jaxrl.Trainer(config=tmp_path / "config.yaml").env.either_sign == either_sign


def test_a_robots_run_of_an_earlier_format_gets_nothing_of_todays_preset():
    first = jaxrl.Trainer(config=STORED / "format-4-ppo" / "config.yaml")._first
    assert (first.settings.stagger, first.algo.kernel_decay, first.algo.zero_first_values) == (False, 0, False)


def test_format_1_has_a_best_policy_also_if_it_diverged(tmp_path):
    run = shutil.copytree(STORED / "format-1", tmp_path / "run")
    shutil.move(run / "checkpoints" / "best", tmp_path / "best")
    with pytest.raises(jaxrl.ConfigError, match="never evaluated, so it has no best policy"):
        jaxrl.load(run, "best")
    shutil.move(tmp_path / "best", run / "checkpoints")
    shutil.rmtree(run / "checkpoints" / "6144")
    assert jaxrl.load(run, "best")(np.eye(11)).shape == (11, 3)
    with pytest.raises(jaxrl.ConfigError, match="no last policy, because it diverged"):
        jaxrl.load(run)


@pytest.mark.filterwarnings("error::UserWarning")
def test_format_3_with_a_users_classes_plays_and_resumes_in_the_env_that_it_had(tmp_path):
    """Its task holds a Terrain, and is stacked and repeated. Its algorithm holds a teacher."""
    run = shutil.copytree(STORED / "format-3-own", tmp_path / "run")
    before, score = contents(run), RunFolder(run).summary()["members"][0]["eval_return"]
    for env in (None, Pincer()):
        assert jaxrl.evaluate(run, env, eval_episodes=2).mean == pytest.approx(score, rel=1e-5)
    for trainer in (jaxrl.Trainer(config=run / "config.yaml"), jaxrl.Trainer(Pincer(), init_from=run)):
        assert trainer._first.spec.action_space.shape == (2,) != Pincer().action_space.shape
    assert contents(run) == before

    assert jaxrl.Trainer(resume=run, total_steps=64).run().summary["steps"] == 64
    assert sources.read(run / "config.yaml").format == FORMAT
    trainer = jaxrl.Trainer(resume=run)
    task, taught = trainer._first.unplaced_env.inner, json.loads((STORED / "format-3-actions.json").read_text())[0]
    assert (task.model.nu, task.terrain, trainer.algo.cap_outliers) == (2, Terrain(seed=3), False)
    np.testing.assert_allclose(trainer.algo.teacher(np.eye(3)), taught, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "message"), [("truncated", r"Edited\.truncated has no @hook"), ("_strayed", "as the hook `truncated`")]
)
def test_a_task_whose_methods_would_now_be_called_otherwise_is_refused_in_its_old_run(name, message, monkeypatch):
    edited = type("Edited", (Pincer,), {name: lambda self, data: True})
    monkeypatch.setattr("tests.upgrades.own.Pincer", edited)
    run = STORED / "format-3-own"
    for opening in (lambda: jaxrl.evaluate(run), lambda: jaxrl.Trainer(resume=run)):
        with pytest.raises(jaxrl.ConfigError, match=message):
            opening()
    assert type(jaxrl.Trainer(edited)._first.unplaced_env) is edited


def test_a_task_that_has_been_mended_opens_its_old_run(monkeypatch):
    methods = {"_strayed": lambda self, data: False, "truncated": hook(lambda self, data: self._strayed(data))}
    monkeypatch.setattr("tests.upgrades.own.Pincer", type("Mended", (Pincer,), methods))
    assert type(jaxrl.Trainer(resume=STORED / "format-3-own")._first.unplaced_env.inner).__name__ == "Mended"


def test_a_module_whose_task_has_a_field_with_a_hooks_name_still_imports_for_the_sake_of_its_network():
    task = type("Task", (Pincer,), {"__annotations__": {"control": float}, "control": 0.5})
    with pytest.raises(jaxrl.ConfigError, match=r"Task\.control has the name of a hook.*rename it"):
        task()


def test_a_subclass_of_g1_is_not_resumed_with_a_mirror_that_it_did_not_have():
    values = {"resume": "run", "algo.network": "mine:Network", "algo.symmetry": "auto"}
    old, task = Request(values, format=4), type("Mine", (G1Flat,), {"__module__": __name__})
    with pytest.raises(jaxrl.ConfigError, match=r"Mine had no mirror.*mirror_obs = mirror_action = None"):
        check_task(task(), old)
    check_task(type("Mended", (task,), {"__module__": __name__, "mirror_obs": None, "mirror_action": None})(), old)
    check_task(G1Flat(), old)
    for run in (Request(values), Request(values | {"algo.network": ""}, format=4)):
        check_task(task(), run)


@pytest.mark.parametrize(
    ("settings", "more", "own"),
    [
        ("frame_stack: 2, workers: 0", "", ["frame_stack"]),
        ("workers: 0, frame_stack: 2", "wrappers: [env.frame_stack]", None),
        ("frame_stack: 2, workers: 0", "budget: 1m", ["frame_stack"]),
        ("workers: 0, frame_stack: 2", "budget: 1m", None),
        ("frame_stack: 2", "budget: 1m", None),
    ],
)
def test_a_run_or_a_search_tells_that_its_env_took_the_stack_among_its_kwargs(settings, more, own):
    text = f"format: 3\nenv: {{name: 'mine:make', {settings}}}\n{more}"
    assert sources.from_yaml(text.encode()).get("env.from_kwargs") == own


def test_a_search_of_format_3_keeps_its_verdict_and_its_winner_trains_as_its_trials_did(tmp_path):
    search = shutil.copytree(STORED / "format-3-search", tmp_path / "search")
    before, found = contents(search), jaxrl.tune(resume=search, **{"algo.cap_outliers": False})
    assert found.summary["tested_with"] == {"budget_seconds": 5, "objective": "mean", "num_seeds": "3"}
    best = jaxrl.tune(resume=search).best
    for winner in (jaxrl.Trainer("cartpole", **best), jaxrl.Trainer(config=search / "best.yaml")):
        assert (winner.algo.lr, winner.algo.hidden, winner.algo.cap_outliers) == (found.best["algo.lr"], (4,), False)
    with pytest.raises(jaxrl.ConfigError, match="would not compare"):
        jaxrl.tune(resume=search, **{"algo.cap_outliers": True})
    assert contents(search) == before


def test_every_stored_folder_is_reported_and_left_as_it_is(tmp_path):
    before, folders = contents(STORED), sorted(str(path) for path in STORED.iterdir() if path.is_dir())
    assert main(["report", *folders, f"out={tmp_path / 'report.html'}"]) == 0
    assert contents(STORED) == before


@pytest.mark.parametrize("path", (STORED / "import-paths.txt").read_text().split())
def test_a_path_of_ours_that_a_run_may_hold_leads_to_what_it_named(path):
    assert import_name(import_paths.upgraded(path), path).__name__ == path.partition(":")[2]


def test_an_old_path_is_translated_only_in_a_stored_file(tmp_path):
    old = "jaxrl.envs.lab.cartpole:CartpoleForce"
    (stored := tmp_path / "stored.yaml").write_text(f"format: 2\nenv: {old}")
    assert type(jaxrl.Trainer(config=stored)._first.unplaced_env) is CartpoleForce
    (own := tmp_path / "own.yaml").write_text(f"env: {old}")
    for settings in ({"env": old}, {"config": own}):
        with pytest.raises(jaxrl.ConfigError, match="cannot import"):
            jaxrl.Trainer(**settings)
    others = ["my.jaxrl.envs.lab:Env", "jaxrl.envs.laboratory:Env", "data/jaxrl.envs.lab.xml"]
    assert import_paths.upgraded(others) == others


@pytest.mark.parametrize("opened_by", ["resume", "config"])
def test_a_setting_that_a_run_lacks_has_the_value_that_it_trained_with(opened_by, tmp_path):
    (tmp_path / "config.yaml").write_text("format: 2\nenv: {name: hopper}\nalgo: {name: sac}\npreset: fast\n")
    (tmp_path / "metrics.jsonl").touch()
    stored = {"resume": tmp_path} if opened_by == "resume" else {"config": tmp_path / "config.yaml"}
    then = {"layer_norm": False, "precondition": False, "kernel_decay": 0, "actor_interval": 1, "cap_outliers": False}
    old, new = jaxrl.Trainer(**stored).algo, jaxrl.Trainer("hopper", "sac").algo
    assert all(getattr(old, name) == value != getattr(new, name) for name, value in then.items())
    assert jaxrl.Trainer(**stored, **{"algo.cap_outliers": True}).algo.cap_outliers


@pytest.mark.parametrize("file", sorted(STORED.glob("*/config.yaml")), ids=lambda file: file.parent.name)
def test_each_setting_that_an_algorithm_has_gained_is_implied(file):
    """A new setting needs its former value in `upgrades.settings`. Otherwise old runs would get today's preset."""
    config = sources.read(file)
    known = {key.removeprefix("sweep.") for key in config.values} | config.implied.keys()
    ours = subclasses.nearest_of_ours(ALGORITHMS.load(config.values["algo"]))
    assert {f"algo.{name}" for name in settings_of(ours)} <= known


def test_a_subclass_gets_the_preset_of_its_base():
    class Cheetah(HalfCheetah):
        pass

    class Mine(jaxrl.SAC):
        pass

    ours, mine = (
        configurable.settings(jaxrl.Trainer(*one).algo) for one in (("halfcheetah", "sac"), (Cheetah, Mine()))
    )
    assert mine == ours and mine["num_critics"] != jaxrl.SAC().num_critics


def test_nothing_else_knows_of_older_formats():
    source = Path(jaxrl.__file__).parent
    the_past = re.compile(
        r"\bformats? \d|format\w*\W{0,3} ([<>]=?|[=!]=|in) \W{0,2}(\d|FORMAT\b)|\b(version|release) 0\.[12]\.0"
        r"|\bolder (run|checkpoint|search|format|release)|\b(earlier|first) release",
        re.IGNORECASE,
    )
    files = {path.relative_to(source): " ".join(path.read_text().split()) for path in source.rglob("*.py")}
    knowing = {path: found[0] for path, text in files.items() if (found := the_past.search(text))}
    assert {path: words for path, words in knowing.items() if path.parts[0] != "upgrades"} == {}
    assert Path("upgrades", "settings.py") in knowing
