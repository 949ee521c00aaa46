"""Networks with a memory."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from experiments.examples.recurrent import BlindCartPole
from jaxrl.algorithms.parts.sequences import samples_of
from jaxrl.loop.rollout import collect
from jaxrl.networks.recurrent import GRU
from tests.toys import Steady, small_trainer


def test_the_gru_is_pytorchs():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    cell, x, memory = torch.nn.GRUCell(3, 5).requires_grad_(False), torch.randn(4, 3), torch.randn(4, 5)
    layers = [(cell.weight_ih, cell.bias_ih), (cell.weight_hh, cell.bias_hh)]
    params = {f"Dense_{index}": {"kernel": w.numpy().T, "bias": b.numpy()} for index, (w, b) in enumerate(layers)}
    ours = jax.jit(GRU().apply)({"params": params}, x.numpy(), memory.numpy())
    np.testing.assert_allclose(ours, cell(x, memory).numpy(), atol=1e-6)


def test_sequences_are_consecutive_steps_of_one_env():
    """Of a rollout of 4 steps in 3 envs."""
    assert samples_of(np.array([[0, 5], [4, 2]]), 2, 3).tolist() == [[0, 8, 3, 11], [7, 2, 10, 5]]


class Probing(jaxrl.PPO):
    def loss(self, params, network, batch):
        loss, metrics = super().loss(params, network, batch)
        now, ahead = (jaxrl.parts.with_memory_for(network, which) for which in ("obs", "next_obs"))
        distribution, value = now.apply(params, batch.obs + 0)
        next_value = jnp.stack([network.apply(params, batch.next_obs)[1], ahead.apply(params, batch.next_obs + 0)[1]])
        with pytest.raises(jaxrl.ConfigError, match="must say which memory"):
            network.apply(params, jax.lax.stop_gradient(batch.next_obs + 0))
        with pytest.raises(jaxrl.ConfigError, match="replays whole sequences"):
            network.apply(params, jnp.concatenate([batch.obs, batch.next_obs]))
        return loss, {
            "log_prob_error": abs(distribution.log_prob(batch.action) - batch.log_prob).max(),
            "advantage_error": abs(1 + self.gamma * next_value - value - batch.advantage).max(),
            **metrics,
        }


def test_the_update_has_the_memory_that_the_rollout_had():
    """Episodes of 5 steps end inside sequences of 4. A time limit takes its value from the ending episode's memory."""
    sizes = {"rollout_steps": 12, "sequence_steps": 4, "batch_size": 8, "epochs": 1, "hidden": (4,)}
    algo = Probing(memory_size=3, lr=0, gae_lambda=0, normalize_reward=False, normalize_obs=False, **sizes)
    trainer = jaxrl.Trainer(Steady(), algo, num_envs=2)
    state = trainer.init(jax.random.key(0))
    _, rollout, _ = jax.jit(collect)(state, jax.random.key(1))
    assert (np.abs(rollout.extras["memory"]).sum(axis=(1, 2)) == 0).tolist() == [step % 5 == 0 for step in range(12)]
    for _ in range(2):  # The second starts in mid-episode.
        state, metrics = trainer.step(state)
        assert metrics["train/log_prob_error"] < 1e-5 and metrics["train/advantage_error"] < 1e-5


@pytest.mark.headline
@pytest.mark.optimised
def test_a_gru_balances_the_pole_without_its_velocities(tmp_path):
    """Without a memory the return stays near 45: see the example."""
    result = jaxrl.Trainer(BlindCartPole(), jaxrl.PPO(memory_size=32), total_steps=300_000).run(tmp_path)
    assert result.summary["members"][0]["eval_return"] >= 450
    policy, obs = jaxrl.load(tmp_path), np.float32([0, 0.05])
    action, memory = policy.step(obs)
    assert action.shape == () and memory.shape == (32,) and not np.allclose(policy.step(obs, memory)[1], memory)
    with pytest.raises(ValueError, match=r"policy\.step"):
        policy(obs)


@pytest.mark.parametrize(
    ("algo", "settings", "message"),
    [
        ({"sequence_steps": 5}, {}, "rollout_steps=16 must be a multiple"),
        ({"batch_size": 24, "sequence_steps": 16}, {}, "batch_size=24 must be a multiple"),
        ({"batch_size": 16}, {"num_devices": 2}, "use algo.batch_size=32"),
    ],
)
def test_sizes_must_hold_whole_sequences(algo, settings, message):
    with pytest.raises(jaxrl.ConfigError, match=message):
        small_trainer(Steady(), {"memory_size": 4, **algo}, **settings)
