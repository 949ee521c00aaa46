"""`jaxrl bench`. No test here asserts a speed."""

import json
import types

import gymnasium
import jax
import jax.numpy as jnp
import pytest

import jaxrl
from jaxrl.cli import bench
from jaxrl.config.request import Request
from jaxrl.tools.bench import advice, left_to_xla, measure, rates, scaling
from jaxrl.trainer import fitting, stopwatch
from tests.toys import Steady

TINY = {"preset": "sb3", "num_envs": 2, "algo.hidden": "[4]", "eval_episodes": 0}


class Counted(gymnasium.Wrapper):
    steps = 0

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action):
        Counted.steps += 1
        return self.env.step(action)


def counted():
    return Counted()


@pytest.mark.parametrize("members", [1, 2])
def test_each_rate_counts_the_steps_that_the_env_took(monkeypatch, members):
    """The clock is the env's own count, a thousand to the second, so every stage must find that rate."""
    monkeypatch.setattr(stopwatch, "time", types.SimpleNamespace(perf_counter=lambda: Counted.steps / 1000))
    monkeypatch.setattr(stopwatch, "_SECONDS", 0.1)
    found = measure(Request.read({"env": f"{__name__}:counted", "algo": "a2c", "num_seeds": members, **TINY}), 2)
    assert [found[f"{stage}_fps"] for stage in stopwatch.STAGES] == pytest.approx([1000] * 3)
    assert (found["bottleneck"], found["members"]) == ("env", members) and "env.workers" in found["advice"]


def test_an_off_policy_timing_is_of_learning_and_not_of_the_warm_up(monkeypatch):
    monkeypatch.setattr(stopwatch, "_SECONDS", 0.01)
    trainer = jaxrl.Trainer("cartpole", "dqn", num_devices=2, **TINY, **{"algo.learning_starts": 10**9})
    programs = fitting.first_group(trainer._first)[0]
    watch = stopwatch.Stopwatch(programs, stopwatch.STAGES)
    assert all(watch.seconds(stage) > 0 for stage in stopwatch.STAGES)
    assert programs.train(watch._state, [False], 1)[1]["train/updates"][0, 0] == 1


@pytest.mark.parametrize(
    ("seconds", "bottleneck", "shares", "words"),
    [
        ((6, 7, 10), "env", [0.6, 0.1, 0.3], "num_envs=64"),
        ((1, 8, 10), "inference", [0.1, 0.7, 0.2], "algo.hidden"),
        ((2, 1, 10), "update", [0.1, 0, 0.9], "algo.batch_size=256"),
    ],
)
def test_the_time_is_split_and_the_largest_part_gets_advice(seconds, bottleneck, shares, words):
    found = rates({stage: [one / 2, one, one * 4] for stage, one in zip(stopwatch.STAGES, seconds, strict=True)}, 100)
    assert (found["bottleneck"], list(found["shares"].values())) == (bottleneck, pytest.approx(shares))
    assert (found["train_fps"], found["spread"]["train_fps"]) == (10, {"min": 2.5, "max": 20})
    assert found["rollout_seconds"] + found["update_seconds"] == 10
    assert words in advice(bottleneck, jaxrl.PPO(), {"device": "cpu", "physics": "simd", "num_envs": 16}, False)


@pytest.mark.parametrize(("gain", "serial"), [(1, 1), (4, 0), (2.5, 0.2), (4.4, 0), (0.9, 1)])
def test_the_serial_share_is_amdahls(gain, serial):
    found = scaling(100 * gain, [50, 100, 400], 4)
    assert found == {"cores": 4, "one_core_train_fps": 100, "serial_share": pytest.approx(serial)}


class Sorting(Steady):
    def step(self, key, state, action):
        state, timestep = super().step(key, state, action)
        return state, timestep.replace(reward=jnp.sort(jax.random.normal(key, (5,)))[1])


@pytest.mark.parametrize(
    ("env", "num_envs", "left"),
    [("hopper", 16, []), ("go1-flat", 16, []), (Sorting(), 16, ["`sort`"]), ("hopper", 1, [])],
)
def test_the_envs_code_that_stays_in_xla_is_named(env, num_envs, left):
    assert left_to_xla(jaxrl.Trainer(env, "a2c", num_envs=num_envs)._first) == left


@pytest.mark.slow
def test_a_table_keeps_the_settings_that_work_and_names_the_cause_of_the_others(tmp_path, capfd):
    words = ["env=cartpole", "algo=a2c", "preset=sb3", "device=tpu,cpu", "repeats=1", f"out={tmp_path}/new/kpi.json"]
    assert bench.main(words) == 2
    out, err = capfd.readouterr()
    (run,) = json.loads((tmp_path / "new/kpi.json").read_bytes())["runs"]
    assert "device=tpu is not available" in err and run["setting"] == {"device": "cpu"}
    assert f"{run['train_fps']:,.0f}" in out and "The fastest is device=cpu" in out
    assert min(run[key] for key in ("startup_seconds", "compile_seconds", "peak_host_bytes")) > 0
    assert (tmp_path / "new/kpi.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("num_envs=16", "no env is given"),
        ("env=hopper num_envs=16,x", "num_envs must be"),
        ("env=hopper num_envs=16,", "empty value"),
        ("env=hopper num_env=16", "did you mean `num_envs`"),
        ("env=hopper repeats=0", "repeats must be"),
        ("env=hopper resume=x", "remove resume"),
        ("env=hopper out=.", "must name a JSON file"),
        ("env=hopper out=/dev/null/kpi.json", "cannot write"),
    ],
)
def test_bad_input_is_refused_before_anything_is_timed(words, message):
    with pytest.raises(jaxrl.ConfigError, match=message):
        bench.main(words.split())
