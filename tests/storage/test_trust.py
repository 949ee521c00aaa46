"""Opening a run from someone else runs nothing that it brings or picks."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import yaml

import jaxrl
from jaxrl.cli.main import main
from jaxrl.config.request import Request
from jaxrl.storage import trust
from jaxrl.storage.stored import StoredRun
from jaxrl.tools.evaluate import Scorer
from tests.toys import Steady

STORED = Path(__file__).parents[1] / "stored"
TRAP = "open('ran', 'w').close()\n"
HOLDER, FACTORY = "tests.storage.test_stored_settings:Holder", "tests.storage.test_stored_settings:holding"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A stored sweep that has a module in it, which leaves a mark if it is imported."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    folder = shutil.copytree(STORED / "format-2-sweep", Path("theirs"))
    (folder / "trap.py").write_text(TRAP)
    yield folder
    assert not list(tmp_path.rglob("ran"))


def edit(run, **changes):
    config = yaml.safe_load((run / "config.yaml").read_text()) | changes
    (run / "config.yaml").write_text(yaml.safe_dump({key: value for key, value in config.items() if value}))


def set_overrides(run, overrides):
    for file in run.glob("checkpoints/*/*/description/metadata"):
        description = json.loads(file.read_text())
        for record in description["books"]["outcomes"]:
            record["overrides"] |= overrides
        file.write_text(json.dumps(description))


def assert_refused(run, cause, evaluating=True):
    with pytest.raises(jaxrl.ConfigError, match=cause):
        jaxrl.Trainer(resume=run)
    with pytest.raises(jaxrl.ConfigError, match=cause):
        jaxrl.Trainer(config=run / "config.yaml")
    if evaluating:
        with pytest.raises(jaxrl.ConfigError, match=cause):
            jaxrl.evaluate(run)


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ("theirs.trap:make", "inside the run's own folder"),
        ("gymnasium/theirs.trap:Env-v0", "inside the run's own folder"),
        ("gymnasium/this:Env-v0", "which is no env"),
        ("pytest.__main__:main", "which is no env"),
        ("pytest:freeze_includes", "shows no sign of making an env"),
        ({"name": "gymnasium:make", "id": "theirs.trap:Env-v0"}, "installed package, with text"),
        ({"name": FACTORY, "anything": "theirs.trap:Env-v0"}, "names a module inside"),
        ({"name": FACTORY, "anything": "[1, theirs.trap]"}, "names a module inside"),
        ({"name": FACTORY, "anything": {"file": "theirs/weights.pkl"}}, "is code inside"),
        ({"name": FACTORY, "anything": "os.getcwd"}, "code of Python's own"),
        ({"name": HOLDER, "inner": "py(make('theirs.trap:Env'))"}, "inside the run's own folder"),
        ({"name": HOLDER, "anything": "py([{1: named('os:getcwd')}])"}, "which is no part of an env"),
        ({"name": HOLDER, "anything": "py(partial(named('numpy:load'), 'x'))"}, "with text for it"),
        ({"name": HOLDER, "anything": "py(named('numpy:load'))"}, "shows no sign"),
    ],
)
def test_an_env_and_its_settings(run, env, cause):
    edit(run, env=env)
    assert_refused(run, cause)
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"algo": "theirs.trap:Algo"}, "inside the run's own folder"),
        ({"algo": "tests.toys:Steady"}, "which is no algorithm"),
        ({"algo": {"network": "theirs.trap:Net"}}, "inside the run's own folder"),
        ({"algo": {"optimizer": "optax:adam,theirs.trap:rule"}}, "inside the run's own folder"),
        ({"sweep": {"algo.optimizer": ["optax:adam", "theirs.trap:rule"]}}, "inside the run's own folder"),
        ({"sweep": {"env": ["theirs.trap:Env", "hopper"]}}, "inside the run's own folder"),
        ({"pinned": [{"algo": {"optimizer": "builtins:print"}}]}, "which is no optimiser"),
        ({"pinned": [{"sweep": {"env": ["theirs.trap:Env"]}}]}, "`pinned` holds settings .* not 'sweep.env'"),
        ({"pinned": [{"pinned": [{"env": "theirs.trap:Env"}]}]}, "`pinned` holds settings"),
        ({"out": "elsewhere"}, "no run stores `out`"),
        ({"coordinator": "slurm"}, "no run stores `coordinator`"),
        ({"env": "theirs.trap:Env", "format": None}, "inside the run's own folder|not one that a run wrote"),
    ],
)
def test_every_section_of_the_config(run, changes, cause):
    edit(run, **changes)
    assert_refused(run, cause, evaluating=False)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"env": "theirs.trap:make"}, "config.yaml does not sweep"),
        ({"sweep.env": ["theirs.trap:make"]}, "config.yaml does not sweep"),
        ({"pinned": [{"env.x": 1}]}, "config.yaml does not sweep"),
        ({"algo.lr": json.loads("[" * 100 + "]" * 100)}, "nested more than 32 deep"),
    ],
)
def test_a_checkpoint_only_picks_among_the_swept_values(run, overrides, cause):
    set_overrides(run, overrides)
    with pytest.raises(jaxrl.ConfigError, match=cause):
        jaxrl.evaluate(run)


def test_a_swept_value_from_a_checkpoint_is_checked_like_any_other(run):
    edit(run, env=HOLDER, sweep={"algo.lr": [0.001, 0.01], "env.anything": [1]})
    set_overrides(run, {"env.anything": "py(named('theirs.trap:x'))"})
    with pytest.raises(jaxrl.ConfigError, match="inside the run's own folder"):
        jaxrl.evaluate(run)


def test_the_advice_is_one_word_for_a_shell(run):
    text = "py(named('theirs.trap:x'))"
    edit(run, env={"name": HOLDER, "anything": text})
    with pytest.raises(jaxrl.ConfigError) as caught:
        jaxrl.evaluate(run)
    assert shlex.split(str(caught.value).rpartition(" give ")[2]) == [f"env.anything={text}", "yourself"]


def test_a_link_that_leads_out_of_the_run_or_into_it(run):
    Path("outside.py").write_text(TRAP)
    (run / "link.py").symlink_to(Path("outside.py").resolve())
    Path("shortcut").symlink_to(run)
    for env in ("theirs.link:make", "shortcut.trap:make"):
        edit(run, env=env)
        assert_refused(run, "inside the run's own folder", evaluating=False)


def test_the_run_does_not_supply_a_module_that_another_one_misses(run, monkeypatch):
    Path("library").mkdir()
    Path("library/needy.py").write_text("import trap")
    sys.path.append(str(Path("library").resolve()))
    edit(run, env="needy:make")
    monkeypatch.chdir(run)
    assert_refused(Path(), "No module named 'trap'", evaluating=False)


def test_the_command_line_keeps_the_guard_on_a_runs_config(run, capsys, monkeypatch):
    monkeypatch.setattr("jaxrl.cli.xla_cache.enable", lambda: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("warnings.showwarning", None)
    edit(run, env="theirs.trap:make")
    assert main(["train", f"config={run}/config.yaml", "out=new"]) == 2
    assert "give env=theirs.trap:make yourself" in capsys.readouterr().err and not Path("new").exists()


@pytest.mark.parametrize("first_line", ["", "format: 2"], ids=["written", "copied from a run"])
def test_a_users_own_config_may_name_the_module_beside_it(run, first_line):
    Path("beside.py").write_text("from tests.toys import Steady\ndef make(mode): return Steady(length=len(mode))")
    Path("config.yaml").write_text(f"{first_line}\nenv: {{name: 'beside:make', mode: abc}}")
    Path("checkpoints").mkdir()
    try:
        assert jaxrl.Trainer(config="config.yaml").env == Steady(length=3)
    finally:
        sys.modules.pop("beside", None)


@pytest.mark.parametrize("text", ["models/arm.xml", "site.xml", "http://host/x", "time:5", "random", "rgb_array"])
def test_ordinary_text_is_no_code(run, text):
    edit(run, env={"name": FACTORY, "anything": text}, physics=None)
    assert jaxrl.Trainer(resume=run).env.anything[0] == text


def test_naming_the_env_again_vouches_for_it_and_keeps_its_settings(run):
    (run / "friendly.py").write_text("from jaxrl.envs.tasks.hopper import Hopper")
    edit(run, env={"name": "theirs.friendly:Hopper", "healthy_reward": 7})
    with pytest.raises(trust.Untrusted):
        trust.check(Request.read({}, run / "config.yaml"))
    try:
        player = Scorer("theirs.friendly:Hopper", {"physics": "mujoco"}).member_player(StoredRun(run), 0)
        assert player.env.healthy_reward == 7
        assert jaxrl.Trainer("theirs.friendly:Hopper", resume=run)._first.unplaced_env.healthy_reward == 7
    finally:
        for name in ("theirs", "theirs.friendly"):
            sys.modules.pop(name, None)
