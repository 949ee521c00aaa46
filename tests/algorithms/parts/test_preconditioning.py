"""Preconditioning, against NumPy's eigenvectors and least squares, and in every algorithm."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import yaml

import jaxrl
from jaxrl import parts
from jaxrl.algorithms.parts.preconditioning import MOST_WIDTH
from tests.ladder import OBS, trainer
from tests.toys import assert_same, stop_at


def descend(optimizer, gradient_of, weights, steps):
    def step(carry, index):
        weights, state = carry
        updates, state = optimizer.update(gradient_of(weights, index), state, weights)
        return (optax.apply_updates(weights, updates), state), None

    return jax.lax.scan(step, (weights, optimizer.init(weights)), jnp.arange(steps))[0]


def orthogonal(rng, size):
    return np.linalg.qr(rng.normal(size=(size, size)))[0].astype(np.float32)


def test_the_axes_become_the_singular_vectors_of_a_steady_gradient():
    rng = np.random.default_rng(0)
    gradient = orthogonal(rng, 4) @ np.diag([8, 4, 2, 1]).astype(np.float32) @ orthogonal(rng, 6)[:4]
    _, state = descend(parts.preconditioned(optax.sgd(1)), lambda *_: gradient, jnp.zeros((4, 6)), 300)
    (rows, columns), (left, _, right) = state.sides[0], np.linalg.svd(gradient)
    np.testing.assert_allclose(np.abs(left.T @ rows.axes), np.eye(4), atol=1e-4)
    np.testing.assert_allclose(np.abs(right[:4] @ columns.axes), np.eye(4, 6), atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_gradient_descent_and_weight_decay_are_unchanged_for_any_shapes(seed):
    rng = np.random.default_rng(seed)
    shapes = [(), (3,), (5, 1), (2, 3, 4), (MOST_WIDTH + 1, 2), tuple(rng.integers(2, 20, 2))]
    weights = [jnp.asarray(rng.normal(size=shape), jnp.float32) for shape in shapes]
    plain = optax.chain(optax.add_decayed_weights(0.1), optax.sgd(0.05))

    def gradient_of(weights, index):
        return [jnp.sin(one + index) for one in weights]

    found, state = descend(parts.preconditioned(plain), gradient_of, weights, 45)
    for ours, theirs in zip(found, descend(plain, gradient_of, weights, 45)[0], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    turned = [[side is not None for side in pair] for pair in state.sides]
    assert turned == [[False, False], [False, False], [True, False], [False, False], [False, True], [True, True]]


def test_no_gradient_moves_nothing():
    weights, state = descend(parts.preconditioned(optax.adam(1)), lambda one, _: 0 * one, jnp.ones((3, 2)), 25)
    np.testing.assert_array_equal(weights, 1)
    np.testing.assert_allclose(state.sides[0][0].axes, np.eye(3), atol=1e-6)


def test_it_solves_least_squares_on_correlated_inputs_where_adam_crawls():
    rng = np.random.default_rng(0)
    inputs = (rng.normal(size=(200, 8)) * np.geomspace(1, 0.01, 8) @ orthogonal(rng, 8)).astype(np.float32)
    targets = (inputs @ rng.normal(size=(8, 3)) + 0.001 * rng.normal(size=(200, 3))).astype(np.float32)
    solution = np.linalg.lstsq(inputs, targets, rcond=None)[0]

    def error(optimizer):
        found = descend(optimizer, lambda one, _: inputs.T @ (inputs @ one - targets), jnp.zeros((8, 3)), 600)[0]
        return np.abs(found - solution).max()

    adam = optax.adam(optax.linear_schedule(0.05, 0, 600), b2=0.99)
    assert error(parts.preconditioned(adam)) < 0.01 < 0.1 < error(adam)


def test_members_under_vmap_step_as_each_does_alone():
    starts = jax.random.normal(jax.random.key(0), (3, 4, 4))

    def learn(weights):
        optimizer = parts.preconditioned(optax.adam(0.01))
        return descend(optimizer, lambda one, index: jnp.sin(3 * one + index), weights, 45)[0]

    np.testing.assert_allclose(jax.vmap(learn)(starts), jax.lax.map(learn, starts), atol=1e-4)


@pytest.mark.headline
@pytest.mark.parametrize(
    "name", ["PPO", "SAC", *(pytest.param(name, marks=pytest.mark.slow) for name in ("A2C", "TD3", "DQN", "PQN"))]
)
def test_every_algorithm_learns_the_best_action_with_it(name):
    closer = {"exploration_noise": 0.3} if name == "TD3" else {}
    result = trainer(name, {"terminates": 1, "aim": 1}, {"precondition": True, **closer}).run()
    np.testing.assert_allclose(result.policy()(OBS).ravel(), [4, 5, 6], atol=0.2)


def test_a_sweep_with_it_resumes_exactly(tmp_path):
    def sweep(**settings):
        return trainer("PPO", {"aim": 1}, {"precondition": True}, num_seeds=2, total_steps=2048, **settings)

    with pytest.raises(ZeroDivisionError):
        sweep(checkpoint_every=512).run(tmp_path, callback=stop_at(1024))
    assert_same(sweep(resume=tmp_path).run().policy(member=1), sweep().run().policy(member=1))


def test_a_run_from_before_the_setting_goes_on_without_it_whatever_the_preset_says(tmp_path):
    small = {"num_envs": 8, "total_steps": 64, "eval_episodes": 0, "physics": "mujoco", "algo.hidden": [4]}
    small |= {"algo.rollout_steps": 8, "algo.batch_size": 64}
    assert jaxrl.Trainer("ant", **small).algo.precondition
    jaxrl.Trainer("ant", **small, **{"algo.precondition": False}).run(tmp_path)
    config = yaml.safe_load((tmp_path / "config.yaml").read_text())
    del config["algo"]["precondition"]
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config | {"format": 2}))
    assert not jaxrl.Trainer(config=tmp_path / "config.yaml").algo.precondition
    with pytest.raises(jaxrl.ConfigError, match=r"algo\.precondition=true"):
        jaxrl.Trainer(resume=tmp_path, total_steps=128, **{"algo.precondition": True}).run()
    assert jaxrl.Trainer(resume=tmp_path, total_steps=128).run().summary["steps"] == 128


def test_preconditioning_multiplies_at_full_precision():
    optimizer, weights = parts.preconditioned(optax.sgd(0.5)), jnp.ones((3, 2))
    traced = jax.jit(optimizer.update).trace(weights, optimizer.init(weights), weights)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert len(products) >= 8 and all("HIGHEST" in line for line in products)
