"""A memory that is any pytree, and PQN's memory."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from flax import nnx
from gymnasium import spaces

import jaxrl
from jaxrl import ConfigError

PQN = {"algo.hidden": [32], "algo.rollout_steps": 8, "algo.lr": 3e-3}


class Cue(jaxrl.Env):
    """Shows a sign at the start, and pays for naming it three steps later."""

    observation_space = property(lambda _: spaces.Box(-1, 1, (2,)))
    action_space = property(lambda _: spaces.Discrete(2))

    def reset(self, key):
        cue = jax.random.bernoulli(key).astype(jnp.int32)
        return (cue, 0), jnp.array([2.0 * cue - 1, 0])

    def step(self, key, state, action):
        cue, time = state[0], state[1] + 1
        return (cue, time), jaxrl.TimeStep(
            jnp.array([0, time / 3]), 1.0 * ((time == 3) & (action == cue)), time == 3, False
        )


class Nested(nn.Module):
    """Has an LSTM's two arrays, a count and a matrix."""

    of_values: bool = False

    @property
    def memory_size(self):
        return {
            "lstm": (16, 16),
            "count": jax.ShapeDtypeStruct((), jnp.int32),
            "seen": jax.ShapeDtypeStruct((2, 2), "f4"),
        }

    @nn.compact
    def __call__(self, obs, memory):
        lstm, x = nn.LSTMCell(16)(memory["lstm"], obs)
        logits, seen = nn.Dense(2)(x), jnp.stack([obs, memory["seen"][:, 0]], axis=1)
        outputs = jaxrl.Categorical(logits), logits if self.of_values else nn.Dense(1)(x)[:, 0]
        return outputs, {"lstm": lstm, "count": memory["count"] + 1, "seen": seen}


class Lstm(nnx.Module):
    memory_size = (16, 16)

    def __init__(self, *, rngs):
        self.cell, self.head = nnx.LSTMCell(2, 16, rngs=rngs), nnx.Linear(16, 3, rngs=rngs)

    def __call__(self, obs, memory):
        memory, x = self.cell(memory, obs)
        out = self.head(x)
        return (jaxrl.Categorical(out[:, :2]), out[:, 2]), memory


def trained(algo, out=None, **settings):
    return jaxrl.Trainer(Cue(), algo, num_envs=32, total_steps=40_000, eval_episodes=40, **settings).run(out)


def score(result):
    return result.summary["members"][0]["eval_return"]


def test_pqn_needs_its_memory_for_a_cue_and_keeps_it_when_stored(tmp_path):
    assert score(trained("pqn", **PQN)) < 0.75
    assert score(trained("pqn", tmp_path, **PQN, **{"algo.memory_size": 16})) == 1
    assert jaxrl.evaluate(tmp_path).mean == 1
    assert score(jaxrl.Trainer(resume=tmp_path, total_steps=41_000).run()) == 1


@pytest.mark.parametrize(
    "algo",
    [
        jaxrl.PQN(network=Nested(of_values=True), rollout_steps=8, lr=1e-2),
        jaxrl.PPO(network=Lstm, rollout_steps=16, lr=1e-2),
    ],
    ids=["pqn", "nnx"],
)
def test_an_lstm_learns_without_packing(algo):
    assert score(trained(algo)) == 1


def test_a_nested_memory_is_reset_stored_and_exported(tmp_path):
    result = trained(jaxrl.PPO(network=Nested(), rollout_steps=16, lr=1e-2), tmp_path / "run")
    assert score(result) == 1
    np.testing.assert_array_equal(result.state.memory["count"], result.state.env_state.inner[1])
    jaxrl.export(tmp_path / "run", tmp_path / "policy.onnx")
    session, policy, memory = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), jaxrl.load(tmp_path / "run"), None
    names = ["memory.count", "memory.lstm.0", "memory.lstm.1", "memory.seen"]
    arrays = [np.float32(one) for one in jax.tree.leaves(policy.first_memory(2))]
    for obs in np.float32([[[1, 0], [-1, 0]], [[0, 1 / 3]] * 2, [[0, 2 / 3]] * 2]):
        action, memory = policy.step(obs, memory)
        given = {"obs": obs, **dict(zip(names, arrays, strict=True))}
        exported, *arrays = session.run(["action", *(f"next_{name}" for name in names)], given)
        for ours, theirs in zip([action, *jax.tree.leaves(memory)], [exported, *arrays], strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert action.tolist() == [1, 0] and policy.step(obs[0])[1]["seen"].shape == (2, 2)


def test_a_memory_of_another_form_is_refused():
    class Forgetful(Nested):
        def __call__(self, obs, memory):
            outputs, memory = super().__call__(obs, memory)
            return outputs, memory["lstm"]

    with pytest.raises(ConfigError, match=r"must return .*'lstm': \(\[batch, 16\], \[batch, 16\]\)"):
        jaxrl.Trainer(Cue(), jaxrl.PPO(network=Forgetful()))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algo.sequence_steps": 4}, "no effect without a recurrent network"),
        ({"algo.memory_size": 8, "algo.sequence_steps": 8, "algo.batch_size": 20}, "must be a multiple"),
    ],
)
def test_pqn_checks_its_sequences(settings, message):
    with pytest.raises(ConfigError, match=message):
        jaxrl.Trainer(Cue(), "pqn", **settings)
