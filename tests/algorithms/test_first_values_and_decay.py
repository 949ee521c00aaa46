"""Two options of PPO and A2C: a critic that starts at zero, and the decay of the layers' matrices."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl import parts

KEY = jax.random.key(0)
SPEC = parts.Spec(spaces.Box(-1, 1, (4,)), spaces.Discrete(3), num_envs=2)
SMALL = {"hidden": (8,), "rollout_steps": 8}


def before_and_after(algo):
    """Returns the weights around one update on a rollout without a reward."""
    state, obs = algo.init(KEY, SPEC), jax.random.normal(KEY, (9, 2, 4))
    action, _, extras = jax.vmap(lambda obs, key: algo.act(state, None, obs, key))(obs[:-1], jax.random.split(KEY, 8))
    rollout = parts.Transition.zeros(state.policy, 8, 2).replace(obs=obs[:-1], next_obs=obs[1:])
    after, _ = jax.jit(algo.update)(state, rollout.replace(action=action, extras=extras), KEY, jnp.float32(0))
    return state.policy.params["params"], after.policy.params["params"]


@pytest.mark.parametrize("zero", [True, False])
def test_from_values_of_zero_nothing_is_learned_before_a_reward(zero):
    before, after = before_and_after(jaxrl.PPO(**SMALL, batch_size=8, precondition=True, zero_first_values=zero))
    assert jax.tree.all(jax.tree.map(np.array_equal, before, after)) == zero


def test_advantages_that_hardly_vary_stay_small():
    small = jnp.array([0.02, 0.04, 0.06])
    np.testing.assert_allclose(parts.standardize(small, 0.1), [-0.2, 0, 0.2], atol=1e-6)
    np.testing.assert_allclose(parts.standardize(100 * small, 0.1), [-1, 0, 1], atol=1e-6)


@pytest.mark.parametrize(("normalize", "least"), [("true", 0.1), ("false", 0), ("true,false", 0)])
def test_the_presets_least_spread_is_only_for_normalised_rewards(normalize, least):
    trainer = jaxrl.Trainer("gymnax/Catch-bsuite", **{"algo.normalize_reward": normalize})
    assert trainer._first.algo.min_advantage_std == least


def test_a_recurrent_critic_starts_at_zero_too():
    policy = jaxrl.PPO(**SMALL, memory_size=4, zero_first_values=True).init(KEY, SPEC).policy
    assert not policy.recall(jnp.ones((2, 4)), jnp.ones((2, 4)))[0][1].any()


@pytest.mark.parametrize(
    ("algo", "steps"),
    [
        (jaxrl.PPO(**SMALL, batch_size=8, epochs=3, lr=0.01), 6),
        (jaxrl.PPO(**SMALL, batch_size=8, epochs=3, lr=0.01, precondition=True), 6),
        (jaxrl.PPO(**SMALL, batch_size=8, epochs=3, lr=optax.constant_schedule(0.01)), 6),
        (jaxrl.A2C(**SMALL, lr=0.01, layer_norm=True), 1),
    ],
)
def test_without_a_gradient_the_matrices_decay_as_adamw_would_have_them(algo, steps):
    before, after = before_and_after(algo.replace(zero_first_values=True, kernel_decay=0.5))
    optimizer = optax.adamw(0.01, weight_decay=0.5, mask=lambda tree: jax.tree.map(lambda leaf: leaf.ndim == 2, tree))
    expected, state = before, optimizer.init(before)
    for _ in range(steps):
        updates, state = optimizer.update(optax.tree.zeros_like(before), state, expected)
        expected = optax.apply_updates(expected, updates)
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, rtol=1e-4), after, expected)  # e⁻ˣ against 1 − x.


@pytest.mark.headline
@pytest.mark.optimised
@pytest.mark.parametrize("name", ["Maze", "KeyAndDoor"])
def test_the_general_preset_solves_a_sparse_grid_on_every_seed(name, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "experiments")
    members = jaxrl.Trainer(f"puzzles:{name}", num_seeds=6, eval_episodes=1).run().summary["members"]
    assert [member["eval_return"] for member in members] == [1] * 6
