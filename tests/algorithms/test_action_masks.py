"""An observation's `action_mask` holds wherever an action is chosen or valued."""

import json
import re

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from scipy import special, stats

import jaxrl
from jaxrl import parts
from jaxrl.storage import policies

KEY = jax.random.key(0)
BOX = spaces.Box(-1, 1, (1,))
SMALL = {"hidden": (), "buffer_size": 64, "batch_size": 8}
MASKS = np.array([[1, 0, 0, 0], [0, 1, 0, 1], [0, 0, 1, 1], [1, 0, 1, 0]], bool)
OBS = {"action_mask": MASKS, "x": np.zeros((4, 1))}


class Menu(jaxrl.Env):
    """One step, which pays the action's number. A forbidden action pays more still, and the last mask allows none."""

    size: int = 4

    @property
    def observation_space(self):
        return spaces.Dict({"action_mask": spaces.Box(0, 1, (self.size,), bool), "x": BOX})

    action_space = spaces.Discrete(4)

    def reset(self, key):
        mask = jax.random.choice(key, jnp.array(MASKS))
        return mask, {"action_mask": mask, "x": jnp.zeros(1)}

    def step(self, key, mask, action):
        obs = {"action_mask": jnp.zeros(4, bool), "x": jnp.zeros(1)}
        return mask, jaxrl.TimeStep(obs, jnp.where(mask[action], action, 9.0), True, False, {"cheat": ~mask[action]})


class Fixed(nn.Module):
    """It prefers the actions in the order 1, 3, 2, 0, whatever it sees."""

    q_values: bool = False

    @nn.compact
    def __call__(self, obs):
        logits = self.param("logits", lambda _: jnp.array([0.0, 3.0, 1.0, 2.0])) + 0 * obs["x"]
        return jaxrl.Categorical(logits), logits if self.q_values else logits[:, 0]


def test_a_masked_choice_is_the_choice_among_what_is_left():
    logits, mask = jnp.array([[0.0, 9.0, -1.0, 1.0]] * 2), jnp.array([[1, 0, 1, 1], [0, 0, 0, 0]], jnp.int8)
    ours = jaxrl.Categorical(logits).with_mask(mask)
    left, every = special.softmax([0.0, -1.0, 1.0]), special.softmax([0.0, 9.0, -1.0, 1.0])
    np.testing.assert_allclose(ours.log_prob(jnp.array([2, 2])), np.log([left[1], every[2]]), rtol=1e-5)
    np.testing.assert_allclose(ours.entropy(), [stats.entropy(left), stats.entropy(every)], atol=1e-6)
    assert ours.mode().tolist() == [3, 1]
    slope = jax.jit(jax.grad(lambda logits: 100 * jaxrl.Categorical(logits).with_mask(mask).entropy()[0]))(logits)
    expected = -100 * left * (np.log(left) + stats.entropy(left))
    np.testing.assert_allclose(slope[0], np.insert(expected, 1, 0), rtol=1e-4)


def acted(algo, action_space, mask, count=3000):
    """Returns the exploring actions of a new state, for many copies of one mask, and the extras."""
    space = spaces.Dict({"action_mask": spaces.MultiBinary(len(mask)), "x": BOX})
    obs = {"action_mask": jnp.tile(jnp.float32(mask), (count, 1)), "x": jnp.zeros((count, 1))}

    @jax.jit
    def act():
        state = algo.init(KEY, parts.Spec(space, action_space, 1))
        policy = state.policy.observe(jax.tree.map(lambda leaf: leaf[None], obs))
        action, _, extras = algo.act(state.replace(policy=policy), policy.first_memory(count), obs, KEY)
        return action, extras, parts.random_actions(KEY, policy, count, policy.action_mask(obs))

    return act()


@pytest.mark.parametrize(
    "algo",
    [
        jaxrl.PPO(hidden=(), normalize_obs=True, actor_obs=("x",)),
        jaxrl.A2C(hidden=(), memory_size=2, actor_obs=("x",)),
        jaxrl.DQN(**SMALL),
        jaxrl.DQN(**SMALL, learning_starts=0),
        jaxrl.PQN(hidden=()),
    ],
    ids=["normalised", "recurrent", "warm-up", "epsilon", "pqn"],
)
def test_exploration_is_uniform_over_the_allowed_actions(algo):
    action, extras, _ = acted(algo, spaces.Discrete(4, start=5), [1, 0, 1, 1])
    counts = np.bincount(action)
    assert counts[1] == 0 and stats.chisquare(counts[[0, 2, 3]]).pvalue > 1e-3
    if extras:
        np.testing.assert_allclose(extras["log_prob"], np.log(1 / 3), rtol=1e-5)


def test_the_masks_of_several_entries_lie_end_to_end():
    algo = jaxrl.PPO(hidden=(), actor_obs=("x",))
    action, extras, at_random = acted(algo, spaces.MultiDiscrete([3, 2, 2]), [1, 0, 1, 0, 1, 0, 0])
    for actions in (action, at_random):
        assert [np.unique(entry).tolist() for entry in actions.T] == [[0, 2], [1], [0, 1]]
    np.testing.assert_allclose(extras["log_prob"], np.log(1 / 4), rtol=1e-5)


@pytest.mark.parametrize(("double_q", "best"), [(False, [0, -2, -1, 0, 0]), (True, [0, -3, -2, -1, -3])])
def test_dqn_values_the_best_allowed_next_action(double_q, best):
    class Showing(jaxrl.DQN):
        def loss(self, params, network, batch, target):
            return 0.0, {"target": target}

    algo, ones = Showing(network=Fixed(q_values=True), double_q=double_q, **SMALL), jnp.ones(5)
    obs = {"action_mask": np.float32([*MASKS, [0] * 4]), "x": np.zeros((5, 1))}

    @jax.jit
    def target():
        state = algo.init(KEY, parts.Spec.of(Menu(), 1))
        learner = state.learner.replace(target=jax.tree.map(jnp.negative, state.policy.params))
        batch = parts.ReplayMinibatch(obs, jnp.zeros(5, int), ones, ones / 2, obs)
        return algo.learn_from_minibatch(state.policy, learner, batch, KEY, 0.0)[2]["target"]

    np.testing.assert_array_equal(target(), 1 + np.array(best) / 2)


def test_pqn_mixes_the_best_allowed_next_value_with_the_return():
    class Showing(jaxrl.PQN):
        def loss(self, params, network, batch, target):
            return 0.0, {f"step {index}": (target * (batch.reward == index)).sum() for index in range(4)}

    algo = Showing(network=Fixed(q_values=True), gamma=0.5, q_lambda=0.5, rollout_steps=4, batch_size=4, epochs=1)
    state = algo.init(KEY, parts.Spec.of(Menu(), 1))
    next_obs = jax.tree.map(lambda leaf: jnp.float32(leaf)[:, None], OBS)
    rollout = parts.Transition.zeros(state.policy, 4, 1).replace(reward=jnp.arange(4.0)[:, None], next_obs=next_obs)
    metrics = jax.jit(algo.update)(state, rollout, KEY, 0.0)[1]
    # The best allowed values are 0, 3, 2 and 1. The last return is 3 + 1 / 2, and the one before 2 + (2 + 3.5) / 4.
    assert [metrics[f"step {index}"] for index in range(4)] == [2.59375 / 4, 1 + (3 + 3.375) / 4, 3.375, 3.5]


def test_a_users_network_is_masked_in_the_loss_in_the_policy_and_in_export(tmp_path):
    policy = jaxrl.PPO(network=Fixed(), normalize_obs=True).init(KEY, parts.Spec.of(Menu(), 1)).policy
    assert policy(OBS).tolist() == [0, 1, 3, 2]
    assert policy({"action_mask": np.int8([0, 0, 1, 0]), "x": [0.0]}) == 2
    rollout = parts.Transition.zeros(policy, 1, 4).replace(extras={"log_prob": jnp.zeros((1, 4))})
    rollout = rollout.replace(obs=jax.tree.map(lambda leaf: jnp.float32(leaf)[None], OBS))
    samples = parts.RolloutSamples(policy.observe(rollout.obs), rollout, rollout.reward, rollout.reward)
    network, batch = samples.take(samples.all_indices())
    expected = [stats.entropy(special.softmax(np.array([0, 3, 1, 2])[mask])) for mask in MASKS]
    np.testing.assert_allclose(network.apply(policy.params, batch.obs)[0].entropy(), expected, rtol=1e-5)

    onnxruntime = pytest.importorskip("onnxruntime")
    model = onnxruntime.InferenceSession(jaxrl.export(policy, tmp_path / "policy.onnx").path)
    given = {"obs.action_mask": np.float32([*MASKS, [0] * 4]), "obs.x": np.zeros((5, 1), np.float32)}
    assert model.run(None, given)[0].tolist() == [0, 1, 3, 2, 1]


def test_a_stored_policy_takes_the_mask_that_its_actor_does_not_see(tmp_path):
    space = spaces.Dict({"action_mask": spaces.MultiBinary(5), "x": BOX})
    algo, spec = jaxrl.PPO(hidden=(), actor_obs=("x",)), parts.Spec(space, spaces.MultiDiscrete([3, 2]), 1)
    made = jax.jit(lambda: algo.init(KEY, spec).policy)()
    policy = policies.rebuild(json.loads(json.dumps(policies.describe(made))), policies.arrays_of(made))
    model = pytest.importorskip("onnxruntime").InferenceSession(jaxrl.export(policy, tmp_path / "policy.onnx").path)
    given = {"obs.action_mask": np.float32([[0, 0, 1, 1, 0], [0, 1, 0, 0, 1]]), "obs.x": np.ones((2, 1), np.float32)}
    assert model.run(None, given)[0].tolist() == [[2, 0], [1, 1]]


def test_a_mask_that_does_not_fit_is_refused():
    def is_masked(algo, size):
        return bool(jax.eval_shape(lambda: algo.init(KEY, parts.Spec.of(Menu(size=size), 1))).policy.masked_choices)

    with pytest.raises(jaxrl.ConfigError, match=r"of shape \(4,\).* has obs.action_mask \(5,\).*use_action_mask=false"):
        jaxrl.Trainer(Menu(size=5))
    assert not is_masked(jaxrl.PPO(use_action_mask=False), 5)
    assert is_masked(jaxrl.PPO(), 4) and not is_masked(jaxrl.PPO(use_action_mask=False), 4)


def test_a_distribution_that_cannot_be_masked_is_refused():
    class Pointing(nn.Module):
        def __call__(self, obs):
            return jaxrl.Point(obs["action_mask"].argmax(axis=1)), obs["action_mask"]

    with pytest.raises(jaxrl.ConfigError, match="Pointing has no with_mask"):
        jaxrl.Trainer(Menu(), jaxrl.DQN(network=Pointing()))


class HostMenu(gymnasium.Env):
    """`Menu` as PettingZoo would show it, with a mask of int8."""

    observation_space = spaces.Dict({"action_mask": spaces.Box(0, 1, (4,), np.int8), "x": BOX})
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mask = self.np_random.choice(np.int8(MASKS))
        return {"action_mask": self.mask, "x": np.zeros(1, np.float32)}, {}

    def step(self, action):
        assert self.mask[action]
        return {"action_mask": 0 * self.mask, "x": np.zeros(1, np.float32)}, float(action), True, False, {}


@pytest.mark.headline
@pytest.mark.parametrize(
    ("env", "algo"),
    [
        (Menu(), jaxrl.PPO(hidden=(), lr=0.05, rollout_steps=4, batch_size=32, epochs=1, actor_obs=("x",))),
        (Menu(), jaxrl.A2C(hidden=(), lr=0.05, entropy_coef=0.01)),
        (HostMenu, jaxrl.DQN(**SMALL, lr=0.05, rollout_steps=1)),
        (Menu(), jaxrl.PQN(hidden=(), lr=0.05, rollout_steps=2)),
    ],
    ids=["ppo", "a2c", "dqn", "pqn"],
)
def test_a_run_learns_the_best_allowed_action_and_takes_no_other(env, algo, tmp_path):
    algo = algo.replace(normalize_obs=True)
    result = jaxrl.Trainer(env, algo, preset="sb3", num_envs=16, total_steps=8000, eval_episodes=8).run(tmp_path)
    assert env is HostMenu or not result.metrics["env/cheat"].any()
    assert result.summary["members"][0]["eval_return"] <= 3
    assert jaxrl.load(tmp_path)(OBS).tolist() == [0, 3, 3, 2]


@pytest.mark.slow
def test_a_run_from_before_masks_acts_and_resumes_as_it_did(tmp_path):
    """Such a folder differs from one with `use_action_mask=False` only in its format, which lacks the setting."""
    algo = jaxrl.A2C(network=Fixed(), lr=0, normalize_obs=True, use_action_mask=False)
    jaxrl.Trainer(Menu(), algo, num_envs=2, total_steps=20, eval_episodes=0).run(tmp_path)
    config = tmp_path / "config.yaml"
    text, removed = re.subn(r" *use_action_mask: false\n", "", config.read_text())
    config.write_text(re.sub(r"format: \d+", "format: 2", text))
    assert removed and jaxrl.load(tmp_path)(OBS).tolist() == [1] * 4
    assert jaxrl.Trainer(resume=tmp_path, total_steps=40).run().policy()(OBS).tolist() == [1] * 4
    with pytest.raises(jaxrl.ConfigError, match=r"use its algo\.use_action_mask"):
        jaxrl.Trainer(Menu(), algo.replace(use_action_mask=True), init_from=tmp_path).run()


class Misfit(Menu):
    size: int = 1

    def reset(self, key):
        return 0, {"action_mask": jnp.ones(1, bool), "x": jnp.zeros(1)}

    def step(self, key, state, action):
        return state, jaxrl.TimeStep(self.reset(key)[1], 1.0, True, False)


def test_an_older_run_that_passed_over_its_mask_resumes_without_it(tmp_path):
    algo = jaxrl.A2C(hidden=(), use_action_mask=False, cap_outliers=False, rollout_steps=2)
    jaxrl.Trainer(Misfit(), algo, num_envs=2, total_steps=4, eval_episodes=0).run(tmp_path)
    config = tmp_path / "config.yaml"
    config.write_text(config.read_text().replace("use_action_mask: false", "use_action_mask: true"))
    with pytest.raises(jaxrl.ConfigError, match=r"of shape \(4,\)"):
        jaxrl.Trainer(resume=tmp_path)
    config.write_text(re.sub(r"format: \d+", "format: 3", config.read_text()))
    assert jaxrl.Trainer(resume=tmp_path, total_steps=8).run().summary["steps"] == 8
