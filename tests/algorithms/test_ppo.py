"""What is PPO's own, and what it learns as Gymnasium scores it."""

import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from tests.toys import Aim, Steady, assert_same, gymnasium_return, small_trainer


def test_the_first_minibatch_has_ratio_1_while_the_statistics_move():
    result = small_trainer(Aim(), {"epochs": 1, "batch_size": 256, "lr": 0.05, "anneal_lr": False}).run()
    np.testing.assert_allclose(result.metrics["train/lr"], 0.05)  # Without annealing, the rate stays.
    assert result.policy().obs_moments.var[1] > 1e6
    assert np.abs(result.metrics["train/approx_kl"]).max() < 1e-7
    assert not result.metrics["train/clip_fraction"].any()


def test_continuous_actions_are_learned_from_badly_scaled_observations():
    policy = small_trainer(Aim(), {"lr": 0.01}, total_steps=50_000).run().policy()
    np.testing.assert_allclose(policy([[-0.4, 3000], [0.1, -4000], [0.3, 0]])[:, 0], [-0.4, 0.1, 0.3], atol=0.05)


def test_the_rate_anneals_linearly():
    rates = small_trainer(Aim(), {"lr": 0.01}).run().metrics["train/lr"][0]
    np.testing.assert_allclose(rates, 0.01 * (1 - np.arange(20) / 20), rtol=1e-5)


@pytest.mark.parametrize("batch_size", [1, 100])
def test_any_batch_size_up_to_the_rollout_works(batch_size):
    trainer = small_trainer(Steady(), {"batch_size": batch_size})
    state, metrics = trainer.step(trainer.init(jax.random.key(0)))
    assert not metrics["diverged"]
    assert state.agent.optimizer[1][0].count == 2 * (256 // batch_size)


@pytest.mark.optimised
def test_cartpole_is_solved_in_gymnasium():
    assert gymnasium_return("CartPole-v1", jaxrl.Trainer("cartpole").run().policy()) >= 475


@pytest.mark.headline
@pytest.mark.optimised
def test_hopper_learns_and_gymnasium_gives_the_same_score():
    """One run this short may end on a policy that falls, and which seed does changes with the CPU and its cores.

    The returns of such a policy spread by two thirds of their mean, so it takes hundreds of episodes to compare two.
    """
    results = [jaxrl.Trainer("hopper", total_steps=600_000, seed=seed, eval_episodes=1000).run() for seed in range(3)]
    ours = [result.summary["members"][0]["eval_return"] for result in results]
    assert np.median(ours) > 1500  # A random policy gets about 20.
    assert [gymnasium_return("Hopper-v5", result.policy(), 300) for result in results] == pytest.approx(ours, rel=0.1)


def test_runs_under_vmap_start_as_they_do_alone_and_without_a_batched_qr():
    """Batched QRs can deadlock XLA's CPU threads, but too rarely for a test to wait for it."""
    trainer, keys = small_trainer(Aim(), {"hidden": [768, 768]}), jax.random.split(jax.random.key(0), 4)

    def weights(key):
        return trainer.init(key).agent.policy.params

    together = jax.jit(jax.vmap(weights))
    shapes = re.findall(r"geqrf.*: \(tensor<([\dx]+)xf32>", together.lower(keys).as_text())
    assert {len(shape.split("x")) for shape in shapes} == {2}  # The widest layer is too large for our kernel.
    assert_same(jax.tree.map(lambda leaf: leaf[2], together(keys)), jax.jit(weights)(keys[2]))


def test_the_action_penalty_holds_the_spread_where_it_balances_the_entropy_bonus():
    """With nothing to earn, c log σ − p (μ² + σ²) is greatest at μ = 0 and σ² = c / 2p."""
    policy = small_trainer(Steady(), {"entropy_coef": 10, "action_penalty": 20, "lr": 0.03}).run().policy()
    np.testing.assert_allclose(np.exp(policy.params["params"]["log_std"]), 0.5, rtol=0.05)


def test_the_action_penalty_is_refused_for_choices():
    with pytest.raises(jaxrl.ConfigError, match="action_penalty has no effect on choices"):
        jaxrl.Trainer("cartpole", jaxrl.PPO(action_penalty=0.1))


class Dropping(nn.Module):
    @nn.compact
    def __call__(self, obs, train):
        x = nn.Dropout(0.5, deterministic=not train)(nn.Dense(8)(obs))
        return jaxrl.Gaussian(nn.Dense(1)(x), jnp.zeros(1)), nn.Dense(1)(x)[:, 0]


def test_each_member_of_a_sweep_stops_at_its_own_target_kl():
    sweep = {"algo.target_kl": [1e-9, 1e3]}
    assert len(small_trainer(Steady(), sweep={"algo.target_kl": [None, 1e-9, 1e3]})._plan.populations) == 2
    updates = small_trainer(Steady(), sweep=sweep, total_steps=512, eval_episodes=0).run().metrics["train/updates"]
    assert updates.tolist() == [[1, 1], [8, 8]]


def test_dropout_is_not_taken_for_a_change_of_the_policy():
    algo = jaxrl.PPO(network=Dropping(), lr=0, target_kl=1e-6, rollout_steps=8, batch_size=8, epochs=2)
    trainer = jaxrl.Trainer(Steady(), algo, num_envs=2)
    metrics = trainer.step(trainer.init(jax.random.key(0)))[1]
    assert metrics["train/updates"] == 4 and metrics["train/approx_kl"] < 1e-7 < metrics["train/clip_fraction"]
