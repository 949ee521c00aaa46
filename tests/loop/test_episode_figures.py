"""The figures of episodes, in the log and from an evaluation: final metrics, raw returns and blow-ups."""

import json
import math

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces, wrappers

import jaxrl
from jaxrl.cli.main import main
from jaxrl.envs import loading
from jaxrl.envs.adapters.gymnasium import infos
from jaxrl.envs.adapters.gymnasium.instances import Instances
from jaxrl.envs.observations import Layout
from jaxrl.loop import evaluation, scoring
from jaxrl.storage.metrics import Window
from tests.toys import Steady, rows_of, small_trainer

pytestmark = pytest.mark.filterwarnings("ignore:an evaluation episode ended early")


class Race(Steady):
    """Three episodes in four arrive at their fifth step. The others run into a time limit of eight."""

    def reset(self, key):
        return (0, jax.random.uniform(key) < 0.75), jnp.zeros(1)

    def step(self, key, state, action):
        time, lucky = state[0] + 1, state[1]
        arrived = lucky & (time == 5)
        metrics = {"is_success": arrived, "time": time}
        return (time, lucky), jaxrl.TimeStep(jnp.zeros(1), 1.0, arrived, time == 8, metrics)


class HostRace(gymnasium.Env):
    """The same race. Only a step that arrives has `is_success` and `margin` in its info."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.lucky = 0, self.np_random.random() < 0.75
        return np.zeros(1), {}

    def step(self, action):
        self.time += 1
        arrived = self.lucky and self.time == 5
        info = {"time": np.int64(self.time), "weather": "fine", "route": np.zeros(3)}
        info |= {"is_success": np.float32(1), "margin": 3.0} if arrived else {}
        return np.zeros(1), 4.0, arrived, self.time == 8, info


def normalised_race():
    return wrappers.NormalizeReward(HostRace())


def check_race(metrics):
    share = metrics["episode/terminated"]
    assert np.mean(share) == pytest.approx(0.75, abs=0.1)
    np.testing.assert_allclose(metrics["episode/is_success"], share)
    np.testing.assert_allclose(metrics["episode/time"], 8 - 3 * share)
    np.testing.assert_allclose(metrics["train/episode_length"], 8 - 3 * share)
    np.testing.assert_allclose(metrics["env/is_success"], share * metrics["train/episodes"] / 256, rtol=1e-6)


def check_score(score):
    assert 0 < score.terminated.sum() < 30
    np.testing.assert_array_equal(score.lengths, np.where(score.terminated, 5, 8))
    np.testing.assert_array_equal(score.final_metrics["is_success"], score.terminated)
    np.testing.assert_array_equal(score.final_metrics["time"], score.lengths)
    np.testing.assert_allclose(score.metrics["is_success"], score.terminated / 5)
    np.testing.assert_allclose(score.metrics["time"], (score.lengths + 1) / 2)


def test_metrics_are_logged_and_printed_at_the_last_step_too(tmp_path, capsys):
    check_race(small_trainer(Race(), total_steps=1024, num_devices=2).run(tmp_path).metrics)
    check_score(score := jaxrl.evaluate(tmp_path))
    assert main(["eval", str(tmp_path)]) == 0
    lines, share = [line.split() for line in capsys.readouterr().out.splitlines()], score.terminated.mean()
    assert [f"{share / 5:.4g}", f"{share:.4g}", "is_success"] in lines
    assert ["Terminated:", str(score.terminated.sum()), "of", "30"] in [line[:4] for line in lines]
    assert ["Mean", "length:", f"{score.lengths.mean():.1f}"] in [line[:3] for line in lines]


def test_a_repeated_action_ends_on_the_metrics_of_the_envs_own_last_step():
    policy = small_trainer(Steady()).init(jax.random.key(0)).agent.policy
    score = jaxrl.evaluate(policy, Race(), **{"env.action_repeat": 3})
    np.testing.assert_array_equal(score.final_metrics["is_success"], score.terminated)
    np.testing.assert_array_equal(score.final_metrics["time"], np.where(score.terminated, 5, 8))


def test_a_gymnasium_sweep_logs_its_infos_and_its_raw_return(tmp_path):
    result = small_trainer(normalised_race, total_steps=1024, num_seeds=2).run(tmp_path)
    check_race(result.metrics)
    np.testing.assert_allclose(result.metrics["train/return"], 4 * result.metrics["train/episode_length"])
    assert {(row["episode/margin"], row["env/margin"]) for row in rows_of(tmp_path)} == {(3, 3)}
    check_score(score := jaxrl.evaluate(tmp_path))
    assert score.metrics.keys() == {"time", "is_success", "margin"}
    np.testing.assert_array_equal(score.returns, 4 * score.lengths)
    np.testing.assert_array_equal(score.final_metrics["margin"], np.where(score.terminated, 3, np.nan))


def test_a_flag_that_first_appears_within_a_row_was_false_until_then():
    def iteration(**more):
        counts = {"train/updates": 1, "train/episodes": 2, "train/return_sum": 0, "train/length_sum": 0}
        others = {"env/nonfinite": 0, "whole/episodes": 2, "whole/return_sum": 0}
        return {name: np.array([value]) for name, value in (counts | others | more).items()}

    window = Window()
    window.add(iteration())
    window.add(iteration(**{"episode/won_sum": 1, "env/won": 0.5}))
    assert [window.row(0, 0, 0)[name] for name in ("episode/won", "env/won")] == [0.25, 0.25]


def test_an_info_with_too_many_numbers_keeps_its_success():
    columns = infos.Columns()
    with pytest.warns(UserWarning, match="more numbers than the 64"):
        table = columns.table([{f"n{index}": 2.0 for index in range(70)} | {"is_success": True}])
    assert {name: values.item() for name, values, _ in columns.named(table)}["is_success"] == 1


class Stating(gymnasium.Wrapper):
    """Scales the reward down, and states the return as `RecordEpisodeStatistics` does."""

    def step(self, action):
        obs, reward, *ends, info = self.env.step(action)
        return obs, reward / 100, *ends, info | {"episode": {"r": 4.0 * self.env.time}}


def halved(env):
    return wrappers.TransformReward(env, lambda reward: reward / 2)


@pytest.mark.parametrize(
    ("wrap", "each_step"),
    [
        (lambda env: wrappers.NormalizeReward(wrappers.RecordEpisodeStatistics(env)), 4),
        (lambda env: wrappers.RecordEpisodeStatistics(halved(wrappers.NormalizeReward(env))), 4),
        (lambda env: halved(wrappers.RecordEpisodeStatistics(env)), 4),
        (lambda env: wrappers.ClipReward(env, -1, 1), 4),
        (Stating, 4),
        (halved, 2),
        (lambda env: wrappers.NormalizeReward(halved(env)), 2),
    ],
)
def test_the_return_is_that_below_the_wrappers_that_only_help_learning(wrap, each_step):
    instances = Instances(lambda: wrap(HostRace()), Layout.from_space(HostRace.observation_space))
    instances.reset([0], np.zeros(1))
    length, episodes = 0, 0
    while episodes < 3:
        _, reward, terminated, truncated, after = instances.step([0], np.zeros((1, 1)))
        length += 1
        if terminated | truncated:
            assert after.raw_returns == each_step * length and reward != 4
            length, episodes = 0, episodes + 1


def counted_as(*episodes, stated_limit=0):
    """Each episode is its return, its length, and how it ended: at the `limit`, at its `goal`, or by a `fault`."""
    returns, lengths, ends = map(np.array, zip(*episodes, strict=True))
    played = evaluation.Played(returns, lengths, ends == "goal", ends == "cut", ends == "fault", {}, {}, {})
    return scoring.returns(played, stated_limit).tolist()


@pytest.mark.parametrize(
    ("episodes", "expected"),
    [
        ([(-50, 50, "limit"), (-2, 3, "fault")], -50),
        ([(-50, 50, "limit"), (-20, 3, "fault")], -500),  # It was a hard one.
        ([(-50, 50, "goal"), (-50, 50, "goal"), (0, 1, "fault")], -50),
        ([(-5, 5, "goal"), (-9, 9, "goal"), (-10, 11, "fault")], -math.inf),  # It might have gone on for long.
        ([(40, 40, "goal"), (90, 90, "goal"), (10, 11, "fault")], 10),
        ([(40, 40, "goal"), (1e7, 11, "fault")], 40),  # Its speed soared on the way to blowing up.
        ([(3, 4, "fault"), (0, 1, "fault")], -math.inf),
    ],
)
def test_an_episode_gains_nothing_by_blowing_up(episodes, expected):
    *others, last = counted_as(*episodes)
    assert last == expected
    assert all(value == one[0] for value, one in zip(others, episodes, strict=False) if one[2] != "fault")


def test_where_every_whole_episode_reaches_its_goal_one_that_blew_up_pays_up_to_the_stated_limit():
    assert counted_as((-5, 5, "goal"), (-9, 9, "goal"), (-10, 11, "fault"), stated_limit=200) == [-5, -9, -200]
    envs = ("acrobot", "gymnasium/MountainCar-v0", "hopper")
    assert [evaluation.stated_limit(loading.make_env(name, {})[0]) for name in envs] == [500, 200, 1000]


class Costly(Steady):
    """Each of its ten steps costs 1. A share `fragility` of its episodes blow up at their third."""

    fragility: float = 0.0

    def reset(self, key):
        return (0, jax.random.uniform(key) < self.fragility), jnp.zeros(1)

    def step(self, key, state, action):
        time = state[0] + 1
        obs = jnp.where(state[1] & (time == 3), jnp.nan, jnp.zeros(1))
        return (time, state[1]), jaxrl.TimeStep(obs, -1.0, False, time == 10, {"time": time})


def test_blowing_up_raises_no_score_or_curve_and_reaches_no_target(tmp_path, capsys):
    settings = {"total_steps": 768, "eval_episodes": 16, "target_return": -9.5, "eval_every": 512}
    result = small_trainer(Costly(), sweep={"env.fragility": [0.0, 0.5, 1.0]}, **settings).run(tmp_path)
    sound, some, all_ = members = json.loads((tmp_path / "summary.json").read_text())["members"]
    assert [one["eval_return"] for one in members] == [one["best_return"] for one in members] == [-10, -10, None]
    assert sound["eval_nonfinite"] == 0 < some["eval_nonfinite"] < all_["eval_nonfinite"] == 16
    assert not result.summary["interrupted"] and not any(one["seconds_to_target"] for one in members)
    np.testing.assert_array_equal(result.metrics["train/return"][:, -1], [-10, -10, np.nan])
    np.testing.assert_array_equal(result.metrics["episode/time"][:, -1], [10, 10, np.nan])
    assert result.summary["rankings"][2]["settings"][0]["blew_up"] == 1
    score = jaxrl.evaluate(tmp_path, member=1, eval_episodes=16)
    assert (score.mean, score.nonfinite) == (-10, some["eval_nonfinite"])
    np.testing.assert_array_equal(score.final_metrics["time"], np.where(score.blew_up, 2, 10))
    assert main(["eval", str(tmp_path), "eval_episodes=16"]) == 0
    assert "env.fragility=1.0 (16 episodes blew up)" in (out := capsys.readouterr().out) and "0 (1 blew up)" in out
    assert {("0", "10.0", "0%"), ("0", "5.5", "10", "time")} <= {tuple(line.split()) for line in out.splitlines()}
    assert main(["report", str(tmp_path), f"out={tmp_path / 'page.html'}"]) == 0
    assert "0 (1 blew up)" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_longer_time_limit_that_the_env_states_is_played_out(monkeypatch):
    class Long(Steady):
        max_episode_steps: int = 70

    monkeypatch.setattr(evaluation, "MAX_EPISODE_STEPS", 50)
    policy = small_trainer(Steady()).init(jax.random.key(0)).agent.policy
    score = jaxrl.evaluate(policy, Long(length=70), eval_episodes=2)
    assert (score.mean, score.cut) == (70, 0)
    assert evaluation.step_limit(gymnasium.make("CartPole-v1")) == 500
