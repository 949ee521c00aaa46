"""Many members in one run."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.cli import eval as eval_command
from jaxrl.config import sources
from jaxrl.loop import memory
from jaxrl.machine import cores
from tests import ladder
from tests.toys import Aim, Steady, assert_same, compiles, rows_of, small_trainer, stop_at, untimed

pytestmark = pytest.mark.draws
RATES = [0.0, 0.01, 1e30]


def rates_trainer(rates=RATES, **settings):
    return small_trainer(Aim(), num_seeds=4, seed=10, sweep={"algo.lr": rates}, **settings)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    with compiles() as compiled:
        return folder, rates_trainer().run(folder), compiled


def overrides_of(words="", config=None, env="cartpole", **settings):
    plan = jaxrl.Trainer(config=config, **{"env": env} | sources.from_arguments(words.split()) | settings)._plan
    return [[(member.seed, *member.overrides.values()) for member in one.members] for one in plan.populations]


def test_traced_values_and_seeds_make_one_population_and_static_ones_make_more():
    assert overrides_of("algo.lr=1,2 algo.hidden=[8],[8,8] seed=5,3") == [
        [(5, 1, (8,)), (3, 1, (8,)), (5, 2, (8,)), (3, 2, (8,))],
        [(5, 1, (8, 8)), (3, 1, (8, 8)), (5, 2, (8, 8)), (3, 2, (8, 8))],
    ]
    assert overrides_of("env.healthy_reward=1,2", env="hopper") == [[(0, 1), (0, 2)]]
    assert overrides_of("env.g=5,9.8", env="gymnasium/Pendulum-v1") == [[(0, 5)], [(0, 9.8)]]
    assert len(overrides_of("algo=ppo,dqn num_envs=16,32 algo.anneal_lr=true,false")) == 8


def test_every_way_to_write_a_sweep(tmp_path):
    expected = [[(0, 0.0001), (0, 0.003)]]
    for text in ("algo: {lr: '1e-4, 3e-3'}", "sweep:\n  algo.lr: [1e-4, 3e-3]", "sweep: {algo: {lr: [1e-4, 3e-3]}}"):
        (tmp_path / "c.yaml").write_text(text)
        assert overrides_of(config=tmp_path / "c.yaml") == expected
    assert overrides_of("algo.lr=0.5", tmp_path / "c.yaml") == [[(0,)]]
    for values in (np.array([1e-4, 3e-3]), jnp.array([1e-4, 3e-3]), (1e-4, "3e-3")):
        assert overrides_of(sweep={"algo.lr": values}) == expected
    assert overrides_of(sweep={"seed": range(2), "algo.hidden": np.array([[4, 8]])}) == [[(0, (4, 8)), (1, (4, 8))]]
    for bad in (0.1, [], np.float32(1)):
        with pytest.raises(jaxrl.ConfigError, match="takes a list of values"):
            overrides_of(sweep={"algo.lr": bad})


def test_commas_in_a_setting_that_takes_text_stay_text():
    seen = []

    def make(plan: str = "", sizes="1", mode=None):
        seen.append((plan, sizes, mode))
        return Steady()

    assert overrides_of("env.plan=1,2 env.sizes=3,4 env.mode=a,b", env=make) == [[(0,)]]
    assert overrides_of("sweep.env.mode=a,b", env=make) == [[(0, "a")], [(0, "b")]]
    assert (seen[0][0], seen[0][1], seen[0][2]) == ("1,2", "3,4", "a,b")


def test_a_population_compiles_once_is_spread_over_the_cores_and_is_ranked(swept):
    folder, result, compiled = swept
    assert [compiled.count(f"jit({name})") for name in ("_start", "chunk", "_score")] == [1, 1, 1]
    summary = json.loads((folder / "summary.json").read_text(), parse_constant=pytest.fail)
    assert summary == result.summary and summary["num_devices"] == min(cores.usable(), 2)
    assert [(one["overrides"], one["seed"]) for one in summary["members"]] == [
        ({"algo.lr": rate}, seed) for rate in RATES for seed in range(10, 14)
    ]
    still, learning, wild = summary["groups"]
    assert learning["ci"][0] > still["ci"][1] and wild == {"overrides": {"algo.lr": 1e30}, "iqm": None, "ci": None}
    (ranking,) = summary["rankings"]
    assert [one["overrides"]["algo.lr"] for one in ranking["settings"]] == [0.01, 0, 1e30] and ranking[
        "distinguishable"
    ]
    assert summary["steps_per_second"] == pytest.approx((8 * 5120 + 4 * 256) / summary["train_seconds"])
    assert {values.shape for values in result.metrics.values()} == {(12, 20)}
    assert [row["step"] for row in rows_of(folder) if row["member"] == 5] == list(range(256, 5121, 256))


def test_a_member_that_diverges_is_frozen_and_the_others_are_untouched(swept):
    folder, result, _ = swept
    assert [one["status"] for one in result.summary["members"]] == ["ok"] * 8 + ["diverged"] * 4
    assert not result.diverged and not result.summary["interrupted"]
    assert [row["step"] for row in rows_of(folder) if row["member"] == 9] == [256]
    calm = rates_trainer([0.0, 0.01, 0.02]).run()
    assert_same(*(jax.tree.map(lambda leaf: leaf[:8], (one.state, untimed(one))) for one in (result, calm)))
    for leaf in jax.tree.leaves(result.state.agent.policy.params):  # A rate of 0 leaves the first weights too.
        np.testing.assert_array_equal(leaf[8:], leaf[:4])
    with pytest.raises(jaxrl.ConfigError, match="member 9 diverged at step 256"):
        jaxrl.load(folder, member=9)


def test_any_member_is_loaded_and_scored_and_by_default_the_best_settings_first(swept, capsys, monkeypatch):
    folder, result, _ = swept
    assert_same(jaxrl.load(folder), result.policy(member=4))
    assert_same(jaxrl.load(folder, "best", member=7), result.policy(member=7))
    assert_same(result.policy(member=7), jax.tree.map(lambda leaf: leaf[7], result.state.agent.policy))
    score = jaxrl.evaluate(folder, member=6, eval_episodes=4)
    assert (score.member, score.mean) == (6, pytest.approx(result.summary["members"][6]["eval_return"], rel=1e-4))
    with pytest.raises(jaxrl.ConfigError, match="no member 12: this run has trained members 0 to 11"):
        jaxrl.load(folder, member=12)
    monkeypatch.setattr("jaxrl.machine.xla_cache.enable", lambda: None)
    assert eval_command.main([str(folder), "eval_episodes=4"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert f"6 12 {score.mean:.1f} algo.lr=0.01" in lines and "11 13 diverged algo.lr=1e+30" in lines
    assert lines[-1].startswith("algo.lr=0.01 is distinguishable from the next, algo.lr=0.0 ")


def test_a_sweeps_config_repeats_it(swept):
    assert_same(jaxrl.Trainer(config=swept[0] / "config.yaml").run().state.agent.policy, swept[1].state.agent.policy)


@pytest.mark.headline
@ladder.every_algorithm
def test_a_members_settings_and_seed_repeat_it_alone(name):
    sweep = {"algo.gamma": [0.5, 0.8], "env.aim": [0.5, 1]}
    together = ladder.trainer(name, seed=3, num_seeds=2, sweep=sweep, total_steps=512, eval_episodes=0).run()
    alone = ladder.trainer(name, {"aim": 0.5}, {"gamma": 0.8}, seed=4, total_steps=512, eval_episodes=0).run()
    assert together.summary["members"][5]["overrides"] == {"algo.gamma": 0.8, "env.aim": 0.5}
    assert_same(
        jax.tree.map(lambda leaf: leaf[5], together.state.env_state.obs["clock"]), alone.state.env_state.obs["clock"]
    )
    for member, own in zip(jax.tree.leaves(together.policy(member=5)), jax.tree.leaves(alone.policy()), strict=True):
        np.testing.assert_allclose(member, own, atol=1e-3, rtol=1e-3)
    loss = "train/value_loss" if name in ("PPO", "A2C") else "train/critic_loss"
    first = 20 if name in ("SAC", "TD3", "DQN") else 0
    np.testing.assert_allclose(together.metrics[loss][5, first], alone.metrics[loss][0, first], rtol=1e-5)
    assert len(np.unique(together.metrics[loss][:, first])) == 8


@pytest.mark.headline
@pytest.mark.parametrize(
    ("env", "physics"), [("hopper", "simd"), ("hopper", "mujoco"), ("gymnasium/CartPole-v1", "auto")]
)
def test_kernels_and_calls_to_the_host_serve_a_population_on_two_devices(env, physics):
    settings = {"physics": physics, "total_steps": 256}
    together = small_trainer(env, num_seeds=3, num_devices=2, **settings).run()
    alone = small_trainer(env, seed=2, **settings).run()
    for name in ("train/value_loss", "train/episodes", "eval/return"):
        np.testing.assert_allclose(together.metrics[name][2], alone.metrics[name][0], rtol=1e-3)
    assert together.state.iteration.shape == (3,) and len(set(together.metrics["train/value_loss"][:, 0])) == 3


def test_a_population_that_does_not_fit_runs_in_groups_and_a_resume_skips_the_finished(swept, tmp_path, monkeypatch):
    one = memory.size(rates_trainer()._first.shapes)
    monkeypatch.setattr("jaxrl.loop.programs.Programs.working_bytes", 0)
    monkeypatch.setattr(memory, "available", lambda _: int(5.5 * 2 * one / 0.8))
    seen = []

    def watch(progress):
        seen.append(progress.members)
        assert progress.members != range(4, 8) or len(seen) != 25

    with compiles() as compiled, pytest.raises(AssertionError):
        rates_trainer(resume="auto").run(tmp_path, watch)
    assert compiled.count("jit(chunk)") == 1 and jaxrl.load(tmp_path, member=5)
    monkeypatch.setattr(memory, "available", lambda _: 10**9)  # The groups stay as they began.
    result = rates_trainer(resume="auto").run(tmp_path, watch)
    assert seen == [range(4)] * 20 + [range(4, 8)] * 20 + [range(8, 12)]
    np.testing.assert_allclose(result.metrics["train/return"], swept[1].metrics["train/return"], atol=1e-3)
    assert len(rows_of(tmp_path)) == len(rows_of(swept[0]))


def test_populations_run_in_turn_each_with_its_own_preset(tmp_path):
    def trainer(**settings):
        sweep = {"env": ["tests.toys:Steady", "tests.toys:Aim"], "algo.epochs": [2]}
        return small_trainer(None, sweep=sweep, **settings)

    with pytest.raises(ZeroDivisionError):
        trainer().run(tmp_path, stop_at(1024))
    result = jaxrl.Trainer(resume=tmp_path).run()
    assert_same(result.policy(member=1), small_trainer(Aim()).run().policy())
    assert result.summary["env"] is None and [one["members"] for one in result.summary["populations"]] == [[0], [1]]
    assert jaxrl.evaluate(tmp_path, member=1).env == "tests.toys:Aim"


def test_settings_that_differ_between_populations_are_pinned(tmp_path, monkeypatch):
    from jaxrl.storage.folder import config_text
    from jaxrl.trainer.stored_config import document

    def resolved(trainer):
        return [(one.config(), [member.algo for member in one.members]) for one in trainer._plan.populations]

    original = jaxrl.Trainer(sweep={"env": ["cartpole", "acrobot"], "algo": ["ppo", "dqn"], "algo.gamma": [0.5, 0.9]})
    (tmp_path / "config.yaml").write_text(config_text(document(original._plan)))
    monkeypatch.setattr("jaxrl.config.preset.read", lambda *_: {})  # As if a later release had retuned them.
    assert resolved(jaxrl.Trainer(config=tmp_path / "config.yaml")) == resolved(original)
