"""Sweeps that are no grid, and sweeps over algorithms that have different settings."""

import csv
import json

import pytest

import jaxrl
from jaxrl.cli.main import main
from jaxrl.storage.folder import config_text
from jaxrl.trainer.stored_config import document
from tests.toys import Aim, assert_same, compiles, small_trainer, stop_at

pytestmark = pytest.mark.draws


def members(trainer):
    return [[(member.seed, member.overrides) for member in one.members] for one in trainer._plan.populations]


def resolved(trainer):
    return [
        (
            one.settings.num_envs,
            one.request.env,
            one.request.algo,
            [(member.seed, member.algo) for member in one.members],
        )
        for one in trainer._plan.populations
    ]


def test_a_list_gives_paired_values_in_one_program():
    pairs = [{"algo.lr": 0.1, "algo.gamma": 0.9}, {"algo": {"gamma": "0.5", "lr": "1e-2"}}]
    first, second = {"algo.lr": 0.1, "algo.gamma": 0.9}, {"algo.lr": 0.01, "algo.gamma": 0.5}
    trainer = jaxrl.Trainer("cartpole", sweep=pairs, num_seeds=2)
    assert members(trainer) == [[(0, first), (1, first), (0, second), (1, second)]]
    assert [(member.algo.lr, member.algo.gamma) for member in trainer._plan.members[1:3]] == [(0.1, 0.9), (0.01, 0.5)]


def test_a_list_in_a_file_is_crossed_with_commas_and_may_give_seeds(tmp_path):
    (tmp_path / "c.yaml").write_text("env: cartpole\nsweep:\n- {algo.lr: 1e-3, seed: 7}\n- {algo.lr: 1e-3}\n")
    trainer = jaxrl.Trainer(config=tmp_path / "c.yaml", **{"algo.epochs": "1,2"})
    assert members(trainer) == [
        [(seed, {"algo.lr": 1e-3, "algo.epochs": epochs}) for seed in (7, 0)] for epochs in (1, 2)
    ]
    with pytest.raises(jaxrl.ConfigError, match=r"algo.lr is set in the sweep's list"):
        jaxrl.Trainer(config=tmp_path / "c.yaml", **{"algo.lr": 0.5})


def test_each_algorithm_gets_only_the_settings_that_it_has():
    trainer = jaxrl.Trainer("cartpole", "dqn,ppo", **{"algo.clip_range": "0.1,0.3", "algo.n_steps": 2})
    assert members(trainer) == [
        [(0, {"algo": "dqn"})],
        [(0, {"algo": "ppo", "algo.clip_range": 0.1}), (0, {"algo": "ppo", "algo.clip_range": 0.3})],
    ]
    assert trainer.algo.n_steps == 2
    with pytest.raises(jaxrl.ConfigError, match=r"unknown setting 'algo.clip_rang'"):
        jaxrl.Trainer("cartpole", "ppo,dqn", **{"algo.clip_rang": 0.1})


def test_objects_keep_their_own_settings_and_take_the_rest_from_the_preset():
    class Local(jaxrl.PPO):
        extra: float = 1.0

    objects = [jaxrl.PPO(epochs=3, lr=0.5), jaxrl.PPO(gamma=0.5), Local(extra=2), jaxrl.DQN(), "a2c"]
    found = [member.algo for member in jaxrl.Trainer("cartpole", sweep={"algo": objects})._plan.members]
    assert found == [jaxrl.Trainer("cartpole", one).algo for one in objects]
    crossed = jaxrl.Trainer("cartpole", sweep={"algo": objects[:2], "algo.lr": [0.1, 0.2]})._plan.members
    assert [(one.algo.lr, one.algo.epochs) for one in crossed] == [(0.1, 3), (0.2, 3), (0.1, 4), (0.2, 4)]


@pytest.mark.parametrize(
    "settings",
    [
        {"sweep": [{"algo.lr": 0.1}, {"algo.gamma": 0.5, "num_envs": 32}, {}]},
        {"sweep": [{"algo": "dqn", "algo.hidden": [8]}, {"env": "acrobot"}, {"preset": "sb3", "seed": 4}]},
        {"sweep": {"algo": [jaxrl.PPO(epochs=3), jaxrl.DQN(n_steps=2)], "algo.tau": [0.1, 0.2]}},
        {"algo": "ppo,dqn", "algo.clip_range": "0.1,0.3", "algo.n_steps": 2},
    ],
)
def test_the_stored_config_repeats_the_sweep_whatever_the_presets_become(settings, tmp_path, monkeypatch):
    original = jaxrl.Trainer("cartpole", **settings)
    (tmp_path / "config.yaml").write_text(config_text(document(original._plan)))
    monkeypatch.setattr("jaxrl.config.preset.read", lambda *_: {})
    again = jaxrl.Trainer(config=tmp_path / "config.yaml")
    assert resolved(again) == resolved(original)
    assert document(again._plan) | {"auto": None} == document(original._plan) | {"auto": None}


@pytest.mark.parametrize(
    ("sweep", "words"),
    [
        ([], "or a list of each member's settings"),
        ([0.1, 0.2], "or a list of each member's settings"),
        ([{"algo.lr": 0.1}, {"algo.lr": "1e-1"}], "is in the sweep twice"),
        ([{"lr": 0.1}], "did you mean `algo.lr`"),
        ([{"algo.lr": 0.1}, {"algo.tau": 0.1}], "unknown setting 'algo.tau'"),
        ([{"algo.gamma": 2}], "at most 1"),
        ([{"algo.lr": "0.1,0.2"}], "must be a number"),
        ([{"device": "cpu"}], "cannot be swept"),
        ([{"algo": "ppo,a2c"}], "takes one name"),
        ({"algo": [jaxrl.PPO(), 3]}, "algo"),
    ],
)
def test_a_bad_list_is_refused(sweep, words):
    with pytest.raises(jaxrl.ConfigError, match=words):
        jaxrl.Trainer("cartpole", sweep=sweep)


@pytest.mark.parametrize("key", ["algo.epochs", "num_envs"])
def test_a_setting_cannot_be_in_both_the_list_and_the_grid(key):
    with pytest.raises(jaxrl.ConfigError, match="is swept, and is set in the sweep's list too"):
        jaxrl.Trainer("cartpole", sweep=[{key: 8}], **{key: "16,32"})


def test_a_stored_list_cannot_choose_code(tmp_path):
    (tmp_path / "trap.py").write_text("raise SystemExit('imported')")
    for entry in ("{env: 'os:system'}", "{algo.optimizer: 'os:system'}", "{algo: 'os:system'}"):
        (tmp_path / "config.yaml").write_text(f"format: 3\nenv: cartpole\nsweep: [{{}}, {entry}]")
        with pytest.raises(jaxrl.ConfigError, match="if you trust this one, give trust=os"):
            jaxrl.Trainer(config=tmp_path / "config.yaml")
    (tmp_path / "config.yaml").write_text("format: 3\nenv: 'os:system'")
    with pytest.raises(jaxrl.ConfigError, match="if you trust this one, give trust=os"):
        jaxrl.Trainer(config=tmp_path / "config.yaml", sweep=[{"env": "cartpole"}, {}])


def test_a_list_trains_resumes_and_opens(tmp_path):
    def trainer(**settings):
        entries = [{"algo.lr": 0.0, "algo.gamma": 0.9, "seed": 5}, {"algo.lr": 0.01, "algo.gamma": 0.5}]
        return small_trainer(Aim(), sweep=entries, **settings)

    with compiles() as compiled:
        whole = trainer().run()
    assert compiled.count("jit(chunk)") <= 1
    with pytest.raises(ZeroDivisionError):
        trainer().run(tmp_path, stop_at(1024))
    (tmp_path / "summary.json").unlink()
    assert main(["report", str(tmp_path), f"out={tmp_path / 'r.html'}"]) == 0
    assert "algo.gamma=0.5 algo.lr=0.01" in (tmp_path / "r.html").read_text()
    assert_same(jaxrl.Trainer(resume=tmp_path).run().policy(member=1), whole.policy(member=1))
    assert trainer(resume="auto").run(tmp_path).summary["members"] == whole.summary["members"]
    scores = [member["eval_return"] for member in whole.summary["members"]]
    assert jaxrl.evaluate(tmp_path, member=0, eval_episodes=4).mean == pytest.approx(scores[0], rel=1e-5)
    rows = list(csv.DictReader((tmp_path / "members.csv").read_text().splitlines()))
    assert [(row["seed"], row["algo.lr"], float(row["eval_return"])) for row in rows] == [
        ("5", "0.0", scores[0]),
        ("0", "0.01", scores[1]),
    ]
    assert json.loads((tmp_path / "members.json").read_text())["members"][0]["seed"] == 5


def test_a_sweep_does_not_write_over_a_table_of_the_users(tmp_path):
    (tmp_path / "members.csv").write_text("mine")
    with pytest.raises(jaxrl.ConfigError, match=r"already has a members.csv"):
        small_trainer(Aim(), num_seeds=2).run(tmp_path)
