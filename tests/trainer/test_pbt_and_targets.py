"""Population-based training, and runs that stop at a target."""

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.cli import words
from jaxrl.config.fields import Rule
from jaxrl.loop import population
from jaxrl.trainer.pbt import perturbed
from tests.toys import Aim, Steady, assert_same, rows_of, small_trainer, stop_at, untimed

RATES = [0.0, 0.003, 0.01, 1e30]


def evolving(**settings):
    return small_trainer(Aim(), sweep={"algo.lr": RATES}, **{"pbt.every": 1024, "num_devices": 2, **settings})


@pytest.fixture(scope="module")
def evolved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pbt")
    return folder, evolving().run(folder)


def test_the_worst_and_the_diverged_go_on_from_the_best(evolved):
    folder, result = evolved
    members = result.summary["members"]
    alone = small_trainer(Aim(), sweep={"algo.lr": RATES}).run().summary["members"]
    assert [one["status"] for one in alone] == ["ok", "ok", "ok", "diverged"]
    assert [one["status"] for one in members] == ["ok"] * 4 and not result.summary["interrupted"]
    assert min(one["eval_return"] for one in members) > alone[0]["eval_return"] / 2
    for number, member in enumerate(members):
        stages = member["schedule"]
        assert stages[0]["settings"] == {"algo.lr": RATES[stages[0]["member"]]} and stages[-1]["member"] == number
        for before, after in zip(stages, stages[1:], strict=False):  # noqa: RUF007
            assert after["step"] % 1024 == 0 and before["step"] < after["step"] < 5120
            assert after["settings"]["algo.lr"] / before["settings"]["algo.lr"] in map(pytest.approx, (0.8, 1.25))
        assert result.state.algo.lr[number] == np.float32(member["settings"]["algo.lr"])
    for row in [row for row in rows_of(folder) if row["pbt/algo.lr"] < 1]:  # The logged rate is the one that was used.
        assert row["train/lr"] == pytest.approx(row["pbt/algo.lr"] * (1 - (row["step"] - 256) / 5120), rel=1e-4)
    best = max(range(4), key=lambda number: members[number]["eval_return"])
    assert_same(jaxrl.load(folder).params, result.policy(member=best).params)
    assert "members" in "\n".join(words.rankings(result.summary["rankings"], members))
    assert "final.algo.lr" in (folder / "members.csv").read_text()


@pytest.mark.parametrize("step", [768, 1024, 2304])
def test_a_resume_is_exact_before_at_and_after_a_replacement(evolved, tmp_path, step):
    with pytest.raises(ZeroDivisionError):
        evolving().run(tmp_path, stop_at(step))
    result = jaxrl.Trainer(resume=tmp_path).run()
    assert_same(result.state, evolved[1].state)
    assert_same(untimed(result), untimed(evolved[1]))
    assert result.summary["members"] == evolved[1].summary["members"]


def test_a_copy_takes_the_agent_cuts_its_buffer_and_keeps_its_own_stream():
    trainer = jaxrl.Trainer(Steady(length=99), jaxrl.SAC(hidden=(4,), buffer_size=8), num_envs=2)
    state = jax.vmap(trainer.init)(jax.random.split(jax.random.key(0), 3))
    after = population.with_copies(state, np.array([0, 1, 0]))
    learned = [(one.agent.policy, one.agent.learner) for one in (state, after)]
    assert_same(jax.tree.map(lambda leaf: leaf[np.array([0, 1, 0])], learned[0]), learned[1])
    assert_same((state.key_data, state.env_state), (after.key_data, after.env_state))
    assert after.agent.replay.steps.truncated.sum(axis=(1, 2)).tolist() == [0, 0, 2]


def test_a_perturbed_setting_stays_within_its_limits():
    share = Rule(minimum=0, maximum=1)
    assert perturbed(0.99, 1.25, share) == pytest.approx(0.99 * 1.25 / (0.99 * 1.25 + 0.01))
    assert [perturbed(value, 1.25, share) for value in (0.0, 1.0)] == [0, 1]
    assert perturbed(9.0, 1.25, Rule(maximum=10)) == 9 and perturbed(2.0, 0.5, Rule(above=1)) == 2


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"num_seeds": 4}, "needs a sweep of the algorithm's float settings"),
        ({"algo.epochs": "1,2"}, "needs a sweep of the algorithm's float settings"),
        ({"algo.log_std_init": "0,-1"}, "has no effect after the start"),
        ({"algo.lr": "1,2", "env.in_reward": "0,1"}, "changes the task"),
        ({"algo.lr": "1,2", "pbt.every": 5120}, "would replace no member"),
        ({"algo.lr": "1,2", "eval_episodes": 0}, "needs episodes"),
        ({"algo.lr": "1,2", "pbt.fraction": 0.9}, "at most 0.5"),
        ({"pbt.evry": 5}, "did you mean `pbt.every`"),
    ],
)
def test_pbt_that_cannot_work_is_refused_before_anything_is_written(settings, words, tmp_path):
    with pytest.raises(jaxrl.ConfigError, match=words):
        small_trainer("tests.toys:Fragile", **{"pbt.every": 1024, **settings}).run(tmp_path / "run")
    assert not (tmp_path / "run").exists()


def scores_of(result, member=0):
    found = zip(result.metrics["step"][member], result.metrics["eval/return"][member], strict=True)
    return {int(step): score for step, score in found if np.isfinite(score)}


def test_a_run_ends_at_the_first_evaluation_that_reaches_its_target_and_can_go_on(tmp_path):
    whole = small_trainer(Aim(), {"lr": 0.003}, eval_every=256).run()
    scores = scores_of(whole)
    target = max(score for step, score in scores.items() if step <= 4096)
    step = min(step for step, score in scores.items() if score >= target)
    result = small_trainer(Aim(), {"lr": 0.003}, target_return=target).run(tmp_path)
    summary = result.summary
    assert summary["steps"] == step > 256 and not summary["interrupted"]
    assert summary["members"][0]["eval_return"] == scores[step]
    assert summary["compile_seconds"] < summary["seconds_to_target"] <= summary["wall_seconds"] + 0.001
    assert words.target(summary["members"]).startswith("Reached target_return after")
    assert jaxrl.Trainer(resume=tmp_path).run().summary == summary
    missed = jaxrl.Trainer(resume=tmp_path, target_return=1).run()
    assert missed.summary["seconds_to_target"] is None and "seconds_to_target" not in whole.summary
    assert_same(missed.state, whole.state)


def test_each_member_of_a_sweep_stops_on_its_own(tmp_path):
    sweep = {"algo.lr": [0.0, 0.003, 0.01, 1e30]}
    whole = small_trainer(Aim(), sweep=sweep, eval_every=256).run()
    target = max(score for step, score in scores_of(whole, 2).items() if step <= 3072)
    result = small_trainer(Aim(), sweep=sweep, target_return=target).run(tmp_path)
    members = result.summary["members"]
    assert members[0]["seconds_to_target"] is None and result.summary["seconds_to_target"] is None
    assert members[2]["best_step"] == min(step for step, score in scores_of(whole, 2).items() if score >= target)
    assert jaxrl.evaluate(tmp_path, member=2, eval_episodes=4).mean == pytest.approx(members[2]["eval_return"], 1e-4)
    assert members[0] == whole.summary["members"][0] | {"seconds_to_target": None}
    with pytest.raises(jaxrl.ConfigError, match="cannot resume"):
        jaxrl.Trainer(resume=tmp_path, target_return=1).run()
    first = evolving(target_return=target, eval_every=256).run().summary
    assert first["steps"] < 5120 and first["seconds_to_target"] and not first["interrupted"]
