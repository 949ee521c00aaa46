"""The scripts in experiments/examples run, and learn. tests/algorithms/test_recurrent.py has the one with a GRU."""

import re
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box

import jaxrl

EXAMPLES = Path(__file__).parent.parent / "experiments" / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


@pytest.mark.headline
@pytest.mark.parametrize(
    ("name", "least"), [("own_env", -6), ("own_model", -15), ("own_network", 200), ("auxiliary_loss", 200)]
)
def test_it_learns(name, least):
    result = run(name)["result"]
    returns = result.metrics["train/return"][0]
    assert returns[np.isfinite(returns)][0] < least < result.summary["members"][0]["eval_return"]
    if name == "auxiliary_loss":
        errors = result.metrics["train/prediction_error"][0]
        assert errors[-1] < errors[0] / 10


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize(("name", "least"), [("rnd", 200), ("crossq", -400), ("ensemble", -400)])
def test_a_variant_learns(name, least):
    result = run(name)["result"]
    assert result.summary["members"][0]["eval_return"] > least  # At random, they score about 20 and −1200.


@pytest.mark.parametrize(
    ("name", "metric"), [("rnd", "prediction_error"), ("crossq", "critic_loss"), ("ensemble", "critic_loss")]
)
def test_a_variant_is_short_and_its_first_steps_lower_its_loss(name, metric):
    text, names = (EXAMPLES / f"{name}.py").read_text(), runpy.run_path(str(EXAMPLES / f"{name}.py"))
    assert len(text.splitlines()) < 60 and not re.search(r"(from|import) jaxrl\.", text)
    replay = {"buffer_size": 8, "learning_starts": 0, "gamma": 0.0, "lr": 0.01}
    algo = {
        "rnd": lambda: names["RND"](hidden=(), batch_size=4, epochs=1),
        "crossq": lambda: names["CrossQ"](hidden=(8,), batch_size=4, **replay),
        "ensemble": lambda: names["REDQ"](hidden=(), critic=names["Critic"], batch_size=4, **replay),
    }[name]()

    @jax.jit
    def losses(key):
        state = algo.init(key, jaxrl.parts.Spec(Box(-1, 1, (2,)), Box(-1, 1, (1,)), num_envs=2))
        steps = jaxrl.parts.Transition.zeros(state.policy, 2, 2)
        extras = {"log_prob": steps.reward} if name == "rnd" else None
        obs = jax.random.normal(key, (2, 2, 2))
        steps = steps.replace(obs=obs, reward=steps.reward + 3, next_obs=obs, extras=extras)
        return jax.lax.scan(lambda state, key: algo.update(state, steps, key, 0.0), state, jax.random.split(key, 200))[
            1
        ]

    found = losses(jax.random.key(0))[metric]
    assert found[-1] < found[0] / 10


def test_the_sweep_is_plotted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    groups = run("sweep")["groups"]
    assert groups[-1]["iqm"] > groups[0]["iqm"] and (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")
