"""Opening a run from someone else runs nothing that it brings or picks."""

import json
import math
import shlex
import shutil
import sys
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import yaml

import jaxrl
from jaxrl.cli.main import main
from jaxrl.config.request import Request
from jaxrl.storage import trust
from jaxrl.storage.stored import StoredRun
from jaxrl.tools.evaluate import Scorer
from tests.storage.test_stored_settings import Holder, Tuned, env_of, written
from tests.toys import Steady, small_trainer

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
        ("gymnasium/this:Env-v0", "code of Python's own.*give trust=this$"),
        ("pytest.__main__:main", "main program.*give trust=pytest$"),
        ("pytest:freeze_includes", "give trust=_pytest$"),
        ("gymnasium:make_vec", "give trust=gymnasium$"),
        ("jaxrl:load", "give trust=jaxrl$"),
        ({"name": "gymnasium:make", "id": "theirs.trap:Env-v0"}, "give trust=gymnasium$"),
        ({"name": FACTORY, "anything": "yaml:unsafe_load"}, "give trust=yaml$"),
        ({"name": FACTORY, "anything": "tests.toys:Steady(x=named('theirs.trap:x'))"}, "inside the run's own folder"),
        ({"name": FACTORY, "anything": "theirs.trap:Env-v0"}, "names a module inside"),
        ({"name": FACTORY, "anything": "[1, theirs.trap]"}, "names a module inside"),
        ({"name": FACTORY, "anything": {"file": "theirs/weights.pkl"}}, "is code inside"),
        ({"name": FACTORY, "anything": "os.getcwd"}, "code of Python's own"),
        ({"name": HOLDER, "inner": "py(make('theirs.trap:Env'))"}, "inside the run's own folder"),
        ({"name": HOLDER, "anything": "py([{1: named('os:getcwd')}])"}, "give trust=os$"),
        ({"name": HOLDER, "anything": "py(partial(named('numpy:load'), 'x'))"}, "give trust=numpy$"),
        ({"name": HOLDER, "anything": "py(named('numpy:load'))"}, "give trust=numpy$"),
        ({"name": HOLDER, "anything": "py(named('jax.numpy:load'))"}, "give trust=jax$"),
        ({"name": HOLDER, "anything": "py(named('jax.profiler:start_trace'))"}, "give trust=jax$"),
        ({"name": HOLDER, "anything": "py(make('jaxrl:PPO', lr='os:getcwd()'))"}, "give trust=os$"),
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
        ({"algo": "tests.toys:Steady"}, "must be a name from `jaxrl list` or an Algorithm"),
        ({"algo": {"network": "theirs.trap:Net"}}, "inside the run's own folder"),
        ({"algo": {"optimizer": "optax:adam,theirs.trap:rule"}}, "inside the run's own folder"),
        ({"sweep": {"algo.optimizer": ["optax:adam", "theirs.trap:rule"]}}, "inside the run's own folder"),
        ({"sweep": {"env": ["theirs.trap:Env", "hopper"]}}, "inside the run's own folder"),
        ({"pinned": [{"algo": {"optimizer": "builtins:print"}}]}, "give trust=builtins$"),
        ({"algo": {"optimizer": "optax:adamw(mask=named('os:getcwd'))"}}, "give trust=os$"),
        ({"trust": "theirs"}, "`trust` is never read from a file"),
        ({"sweep": {"trust": ["theirs"]}}, "trust cannot be swept"),
        ({"sweep": [{"trust": "theirs"}]}, "unknown setting 'trust'"),
        ({"pinned": [{"trust": "theirs"}]}, "`pinned` holds settings"),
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


def test_trusting_a_package_does_not_open_code_inside_the_run(run):
    edit(run, env="theirs.trap:make")
    with pytest.raises(trust.Untrusted, match="inside the run's own folder"):
        jaxrl.Trainer(resume=run, trust="theirs")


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
    monkeypatch.setattr("jaxrl.machine.xla_cache.enable", lambda: None)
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


LIBRARIES = {
    "their_envs": """
from os import getcwd
from tests.toys import Steady

class Longer(Steady):
    length: int = 7

def make(mode="abcde"):
    return Steady(length=len(mode))
""",
    "their_rules": "import optax\ndef rule(rate): return optax.sgd(rate)",
}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Installs two packages, and returns a run that was trained with a function of each."""
    home = tmp_path_factory.mktemp("installed")
    (home / "site-packages").mkdir()
    for name, source in LIBRARIES.items():
        (home / "site-packages" / f"{name}.py").write_text(source)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(home / "site-packages")
        small_trainer("their_envs:make", {"optimizer": "their_rules:rule"}, total_steps=256).run(home / "run")
        yield home / "run"
    for name in LIBRARIES:
        del sys.modules[name]


def test_an_installed_function_needs_trust_which_is_never_stored(installed, tmp_path):
    run = shutil.copytree(installed, tmp_path / "run")
    for origin in ({"resume": run}, {"config": run / "config.yaml"}):
        for given, word in (
            (None, "their_envs"),
            ("other", "other,their_envs"),
            ("their_envs", "their_envs,their_rules"),
        ):
            with pytest.raises(trust.Untrusted, match=f"give trust={word}$"):
                jaxrl.Trainer(**origin, trust=given)
        assert jaxrl.Trainer(**origin, trust="their_envs,their_rules").env == Steady(length=5)
    assert jaxrl.Trainer(resume=run, trust=list(LIBRARIES), total_steps=512).run().summary["steps"] == 512
    assert not [file for file in run.glob("*.*") if b"trust" in file.read_bytes()]
    with pytest.raises(trust.Untrusted, match=r"give trust=their_envs$"):
        jaxrl.evaluate(run)
    assert jaxrl.evaluate(run, trust="their_envs", eval_episodes=4).mean == 5
    assert jaxrl.load(run, trust="their_envs").layout == jaxrl.load(run).layout
    assert jaxrl.Trainer(Steady(), init_from=run, trust="their_envs").env == Steady()


def test_each_command_that_opens_a_run_takes_trust(installed, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("jaxrl.machine.xla_cache.enable", lambda: None)
    monkeypatch.setattr("warnings.showwarning", None)
    monkeypatch.chdir(tmp_path)
    run, config = str(installed), f"config={installed}/config.yaml"
    for words in (["eval", run], ["play", run, "out=clip.gif"], ["train", config], ["bench", config], ["tune", config]):
        assert main([*words, "trust=other,more"]) == 2
        assert capsys.readouterr().err.endswith("give trust=more,other,their_envs\n")
    for words in (["eval", run, "eval_episodes=4"], ["export", run], ["report", run], ["train", f"resume={run}"]):
        assert main([*words, "trust=their_envs,their_rules"]) == 0
    for command in ("train", "tune", "eval", "play", "export", "report", "bench"):
        assert main([command, "--help"]) == 0 and "trust=PACKAGE" in capsys.readouterr().out


def test_trust_goes_by_where_a_function_is_defined_and_an_envs_class_needs_none(installed, run):
    edit(run, env="their_envs:getcwd")
    with pytest.raises(trust.Untrusted, match=r"give trust=(nt|posix),their_envs$"):
        jaxrl.Trainer(resume=run, trust="their_envs")
    edit(run, env="their_envs:Longer", physics=None)
    assert jaxrl.Trainer(resume=run).env.length == 7


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"trust": "numpy"}, "trust is for opening a stored run"),
        *(({"trust": bad, "init_from": "run"}, "trust takes top-level") for bad in ("my-envs", "a.b", "a,", True, "*")),
    ],
)
def test_bad_trust(settings, cause):
    with pytest.raises(jaxrl.ConfigError, match=cause):
        jaxrl.Trainer("cartpole", **settings)


def test_the_listed_functions_open_without_trust(tmp_path):
    listed = (
        *(jax.nn.gelu, jax.nn.logsumexp, nn.swish, nn.tanh, jnp.add, jnp.linalg.norm, jnp.bfloat16, jax.lax.erf),
        *(jax.random.normal, jax.scipy.special.expit, np.mean, np.exp, math.sqrt, optax.huber_loss, nn.LayerNorm),
    )
    assert env_of(jaxrl.Trainer(config=written(tmp_path, jaxrl.Trainer(Holder(anything=listed))))).anything == listed


@pytest.mark.filterwarnings("error:the run folder cannot store")
@pytest.mark.parametrize("name", ["format-4-ppo", "format-4-sac"])
def test_a_teacher_in_an_algorithms_field_opens(tmp_path, name):
    teacher = jaxrl.load(STORED / name)
    config = written(tmp_path, jaxrl.Trainer(Steady(), Tuned(anything=teacher)))
    np.testing.assert_array_equal(jaxrl.Trainer(config=config).algo.anything(np.eye(11)), teacher(np.eye(11)))
