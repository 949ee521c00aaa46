"""One member's envs over several devices, and the step under a user's own `pmap`."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import PartitionSpec

import jaxrl
from jaxrl.algorithms.parts import shards
from jaxrl.algorithms.parts.replay import ReplayMinibatch
from jaxrl.loop.rollout import collect
from jaxrl.loop.sharding import EVERYWHERE, Spread
from tests import ladder
from tests.toys import Aim, assert_same, small_trainer, stop_at


@pytest.mark.headline
@ladder.every_algorithm
def test_gradients_and_statistics_on_two_devices_are_those_on_one(name, monkeypatch):
    """With plain gradient descent, since Adam would hide a wrong scale."""
    monkeypatch.setattr(getattr(jaxrl, name), "optimizer_at_rate", lambda self, lr: optax.sgd(1.0))
    on_policy = name in ("PPO", "A2C", "PQN")
    settings = {"batch_size": 256, "rollout_steps": 16, "epochs": 1} if name in ("PPO", "PQN") else {}
    settings |= {"normalize_reward": True, "max_grad_norm": 123.0} if name in ("PPO", "A2C") else {}
    # A static setting of its own keeps the patched optimiser out of the other tests' cached programs.
    trainer = ladder.trainer(name, {"aim": 1}, {"hidden": (7,), **settings})
    state, algo = trainer.init(jax.random.key(0)), trainer.algo
    rollout = jax.jit(collect)(state, jax.random.key(1))[1]
    monkeypatch.setattr(jax.random, "normal", lambda key, shape, *_: jnp.full(shape, 0.3))

    def learn(agent, rollout):
        if on_policy:
            return algo.update(agent, rollout, jax.random.key(2), jnp.float32(0))
        policy, steps = agent.policy.observe(rollout.obs), jax.tree.map(lambda leaf: leaf[0], rollout)
        obs, next_obs = policy.normalize(steps.obs), policy.normalize(steps.next_obs)
        batch = ReplayMinibatch(obs, steps.action, steps.reward, jnp.full_like(steps.reward, 0.9), next_obs)
        learner = agent.learner.replace(waited=jnp.int32(1)) if name == "TD3" else agent.learner
        params, learner, metrics = algo.learn_from_minibatch(policy, learner, batch, jax.random.key(2), 1.0)
        return agent.replace(policy=policy.replace(params=params), learner=learner), metrics

    spread = Spread(tuple(jax.devices()))
    specs = (spread.specs(state.agent), PartitionSpec(None, shards.AXIS)), (spread.specs(state.agent), EVERYWHERE)
    on_one, on_two = (
        jax.jit(learn)(state.agent, rollout),
        jax.jit(lambda *x: spread.run(learn, *specs, *x))(state.agent, rollout),
    )
    moved = [
        np.abs(a - b).max()
        for a, b in zip(*(jax.tree.leaves(one.policy.params) for one in (state.agent, on_one[0])), strict=True)
    ]
    assert max(moved) > 0.01
    for one, two in zip(jax.tree.leaves(on_one), jax.tree.leaves(on_two), strict=True):
        np.testing.assert_allclose(two, one, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["PPO", "DQN"])
def test_two_devices_learn_count_and_resume_as_one_member(name, tmp_path):
    def trainer(**settings):
        return ladder.trainer(name, {"terminates": 1, "aim": 1}, total_steps=32_000, **settings)

    on_one, on_two = trainer().run(), trainer(num_devices=2).run()
    np.testing.assert_allclose(on_two.policy()(ladder.OBS).ravel(), [4, 5, 6], atol=0.3)
    for column in ("step", "train/episodes", "train/updates", "train/episode_length"):
        np.testing.assert_array_equal(on_two.metrics[column], on_one.metrics[column])
    assert jax.tree.map(np.shape, on_two.state) == jax.tree.map(np.shape, on_one.state)
    assert len(np.unique(on_two.state.env_state.obs["view"]["noise"])) == 16
    for leaf in jax.tree.leaves(on_two.state.agent.policy):
        np.testing.assert_array_equal(*(shard.data for shard in leaf.addressable_shards))
    with pytest.raises(ZeroDivisionError):
        trainer(num_devices=2).run(tmp_path, stop_at(8000))
    assert_same(trainer(resume=tmp_path).run().state, on_two.state)
    assert trainer(resume=tmp_path, num_devices=1, **{"eval_episodes": 4}).run().summary["steps"] == 32_000


def test_gymnasium_envs_are_split_over_devices_too():
    result = small_trainer("gymnasium/CartPole-v1", num_devices=2, total_steps=512).run()
    assert len(np.unique(result.state.env_state.obs[:, 0])) == 16 and result.summary["members"][0]["eval_return"] >= 8


def test_the_step_runs_under_a_users_pmap():
    trainer = small_trainer(Aim(), total_steps=512, seed=1)
    state = jax.pmap(lambda seed: trainer.init(jax.random.key(seed)), axis_name="envs")(np.arange(2))
    step = jax.pmap(trainer.step, axis_name="envs")
    state, metrics = step(step(state)[0])
    assert metrics["train/value_loss"][0] != metrics["train/value_loss"][1]
    for member, alone in zip(jax.tree.leaves(state.agent.policy), jax.tree.leaves(trainer.run().policy()), strict=True):
        np.testing.assert_allclose(np.asarray(member)[1], alone, atol=1e-4, rtol=1e-4)
