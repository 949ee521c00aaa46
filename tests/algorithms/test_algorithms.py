"""What holds for every algorithm, on a tiny env whose values are known."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl.algorithms.parts.replay import ReplayMinibatch
from jaxrl.envs.actions import ActionMap
from jaxrl.loop import memory
from jaxrl.networks.off_policy import TwinCritic
from jaxrl.trainer.fitting import programs_for
from jaxrl.trainer.recorder import Recorder
from tests.ladder import OBS, Ladder, every_algorithm, off_policy, trainer
from tests.toys import assert_same


def values(name, result):
    policy = result.policy()
    outputs = policy.forward(OBS)
    if name in ("SAC", "TD3"):
        return TwinCritic((32,)).apply(result.state.agent.learner.critic, policy.normalize(OBS), outputs[0].mode())[0]
    return outputs[1].max(axis=1) if name in ("DQN", "PQN") else outputs[1]


@every_algorithm
def test_a_time_limit_is_not_the_end_of_the_world(name):
    np.testing.assert_allclose(values(name, trainer(name).run()), 1 / (1 - 0.9), rtol=0.02)


@every_algorithm
def test_no_return_crosses_an_ending(name):
    result = trainer(name, {"terminates": 1}).run()
    np.testing.assert_allclose(values(name, result), [1 + 0.9 + 0.81, 1 + 0.9, 1], rtol=0.02)


@every_algorithm
def test_the_best_action_is_learned_in_the_envs_units_and_saved(name, tmp_path):
    closer = {"exploration_noise": 0.3} if name == "TD3" else {}  # With more, its critic blurs the peak.
    result = trainer(name, {"terminates": 1, "aim": 1}, closer).run(tmp_path)
    np.testing.assert_allclose(result.policy()(OBS).ravel(), [4, 5, 6], atol=0.2)
    assert not result.metrics["env/outside"].any()
    moments = result.policy().obs_moments["view"]["noise"]
    np.testing.assert_allclose([moments.mean, moments.var], [[500], [100**2]], rtol=0.03)
    assert_same(jaxrl.load(tmp_path), result.policy())
    np.testing.assert_array_equal(jaxrl.load(tmp_path)(OBS), result.policy()(OBS))


@pytest.mark.parametrize("name", ["ppo", "a2c"])
@pytest.mark.parametrize(("preset", "first_action"), [("fast", 5), ("sb3", 3)])
def test_actions_start_in_the_middle_of_their_range_unless_as_in_sb3(name, preset, first_action):
    policy = jaxrl.Trainer(Ladder(), name, preset=preset).init(jax.random.key(0)).agent.policy
    np.testing.assert_allclose(policy(OBS), first_action, atol=0.3)


def test_scaling_leaves_alone_what_is_unbounded_or_already_within_one():
    action = np.float32([1e-9, 0.3])
    for space in (spaces.Box(-1, 1, (2,)), spaces.Box(np.float32([0, 0]), np.float32([4, np.inf]))):
        np.testing.assert_array_equal(ActionMap.create(space, scale=True)(action), action)


@every_algorithm
@pytest.mark.filterwarnings("ignore:an evaluation episode ended early")
def test_a_broken_env_is_counted_and_poisons_nothing(name):
    result = trainer(name, {"fault_rate": 0.02}, total_steps=12_800).run()
    assert result.summary["nonfinite_steps"] == pytest.approx(0.02 * 12_800, rel=0.25) and not result.diverged
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result.state))


@every_algorithm
def test_only_the_seed_decides_the_run_not_evaluations_or_chunks(name, monkeypatch):
    first, other = (trainer(name, {"aim": 1}, seed=seed, total_steps=5120).run() for seed in (1, 2))
    monkeypatch.setattr(Recorder, "next_chunk", lambda _: 1)
    again = trainer(name, {"aim": 1}, seed=1, total_steps=5120, eval_every=1024).run()
    assert_same(first.state, again.state)
    assert np.isfinite(again.metrics["eval/return"]).sum() == 5
    assert first.summary["groups"] == again.summary["groups"]
    assert not np.array_equal(*(result.state.env_state.obs["view"]["noise"] for result in (first, other)))


@every_algorithm
def test_a_run_that_diverges_says_so(name):
    assert trainer(name, algo={"lr": 1e30}).run().diverged


@pytest.mark.headline
@every_algorithm
def test_members_under_vmap_learn_as_they_do_alone(name):
    one = trainer(name, {"aim": 1}, total_steps=512, seed=1)

    def train(seed):
        start = one.init(jax.random.key(seed))
        end, _ = jax.lax.scan(lambda state, _: (one.step(state)[0], None), start, length=one._first.iterations)
        return end.agent.policy

    together = jax.jit(jax.vmap(train))(np.arange(2))
    for member, alone in zip(jax.tree.leaves(together), jax.tree.leaves(one.run().policy()), strict=True):
        np.testing.assert_allclose(member[1], alone, atol=1e-3, rtol=1e-3)


def assert_the_buffer_is_never_copied(big, num_seeds):
    """The smallest array in a buffer of 4 million steps takes 4 MB, so no copy of one fits in the step's memory."""
    population = big._first
    used = programs_for(population, population.members, num_seeds).compile()._chunk.memory_analysis()
    assert used.temp_size_in_bytes + used.output_size_in_bytes - used.alias_size_in_bytes < 2_000_000


def test_a_populations_buffers_are_never_copied():
    big = trainer("TD3", algo={"buffer_size": 4_000_000}, num_seeds=2, num_devices=1, eval_episodes=0)
    assert_the_buffer_is_never_copied(big, num_seeds=2)


@off_policy
def test_a_buffer_that_cannot_fit_is_refused_with_a_size_that_does(name, monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "available", lambda _: 10**8)
    with pytest.raises(jaxrl.ConfigError, match=r"algo.buffer_size=\d+ fits") as refusal:
        trainer(name, algo={"buffer_size": 10**9}).run(tmp_path)
    assert not list(tmp_path.iterdir())
    fitting = trainer(name, algo={"buffer_size": int(str(refusal.value).split("=")[1].split()[0])})
    shapes = jax.tree.leaves(jax.eval_shape(fitting.init, jax.random.key(0)))
    assert 0.5e8 < sum(leaf.size * leaf.dtype.itemsize for leaf in shapes) < 1e8


def test_scaled_rewards_scale_the_values_and_not_the_logged_return():
    result = trainer("DQN", {"terminates": 1}, {"replay_reward_scale": 0.5}).run()
    np.testing.assert_allclose(values("DQN", result), np.array([1 + 0.9 + 0.81, 1 + 0.9, 1]) / 2, rtol=0.02)
    assert result.summary["members"][0]["eval_return"] == 3


@pytest.mark.parametrize("lr", [0.5, optax.linear_schedule(0.5, 0.1, 10)], ids=["number", "schedule"])
def test_kernel_decay_is_adamws_on_the_matrices_alone(lr):
    params = {"layer": {"kernel": jnp.full((2, 3), 4.0), "bias": jnp.full((2, 3), 4.0)}}
    algo = jaxrl.SAC(lr=lr, kernel_decay=0.3)
    ours = algo.optimizer_at_rate(algo.lr)
    theirs = optax.adamw(lr, weight_decay=0.3, mask={"layer": {"kernel": True, "bias": False}})
    found, expected = (one.update(params, one.init(params), params)[0] for one in (ours, theirs))
    jax.tree.map(lambda *both: np.testing.assert_allclose(*both, rtol=1e-6), found, expected)


def test_kernel_decay_can_spare_the_last_dense_layer_of_each_module():
    layer = {"kernel": jnp.ones((2, 2))}
    params = {"a": {"Dense_0": layer, "Dense_1": layer, "conv": layer}, "b": {"Dense_0": layer}, **layer}
    optimizer = jaxrl.SAC(kernel_decay=0.5, decay_last_layer=False).optimizer_at_rate(1.0)
    updates = optimizer.update(jax.tree.map(jnp.zeros_like, params), optimizer.init(params), params)[0]
    assert [float(leaf[0, 0]) for leaf in jax.tree.leaves(updates)] == [-0.5, 0, -0.5, 0, -0.5]


def test_sacs_actor_waits_between_its_steps_and_the_critics_do_not():
    def step(algo):
        state = algo.init(key, jaxrl.parts.Spec(spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, (1,)), 1))
        learn = jax.jit(lambda *given: algo.learn_from_minibatch(*given, batch, key, 0.1))
        steps = [(state.policy.params, state.learner, {})]
        for _ in range(4):
            steps.append(learn(state.policy.replace(params=steps[-1][0]), steps[-1][1]))
        return steps

    def moves(trees):
        flat = [np.concatenate(list(map(np.ravel, jax.tree.leaves(tree)))) for tree in trees]
        return np.diff(flat, axis=0).any(axis=1).tolist()

    key, obs = jax.random.key(0), jnp.eye(2)
    batch = ReplayMinibatch(obs, obs[:, :1], obs[0], obs[1], obs)
    plain, waiting = (step(jaxrl.SAC(hidden=(4,), buffer_size=1, actor_interval=count)) for count in (1, 3))
    assert moves(one[0] for one in waiting) == moves(one[1].log_temperature for one in waiting) == [1, 0, 0, 1]
    assert all(moves(one[1].critic for one in waiting)) and waiting[3][2]["entropy"] == waiting[1][2]["entropy"]
    jax.tree.map(lambda *both: np.testing.assert_allclose(*both, atol=1e-6), plain[1][::2], waiting[1][::2])


def test_sac_holds_the_entropy_at_its_target():
    result = trainer("SAC", {"aim": 1}, {"temperature": 1, "target_entropy_per_dim": -0.5}).run()
    assert result.metrics["train/entropy"][0, -10:].mean() == pytest.approx(-0.5, abs=0.05)


def test_dqns_epsilon_falls_linearly_and_then_stays():
    result = trainer("DQN", algo={"exploration_fraction": 0.5, "epsilon_end": 0.2}).run()
    middles = (np.arange(100) + 0.5) / 100
    np.testing.assert_allclose(result.metrics["train/epsilon"][0], np.maximum(1 - 1.6 * middles, 0.2), atol=0.01)


@pytest.mark.parametrize(("double_q", "next_value"), [(False, 5), (True, 1)])
def test_double_q_lets_the_learning_network_choose(double_q, next_value):
    one = trainer("DQN", algo={"double_q": double_q})
    state = trainer("DQN").init(jax.random.key(0)).agent

    def constant(q_values):
        params = jax.tree.map(jnp.zeros_like, state.policy.params)
        params["params"]["q"]["Dense_1"]["bias"] = jnp.float32(q_values)
        return params

    policy, learner = state.policy.replace(params=constant([0, 9, 0, 0, 0])), state.learner
    sample = ReplayMinibatch(policy.example(), jnp.int32([0]), jnp.ones(1), jnp.ones(1), policy.example())
    metrics = jax.jit(one.algo.learn_from_minibatch)(
        policy, learner.replace(target=constant([2, 1, 5, 0, 0])), sample, None, 0.0
    )[2]
    assert metrics["critic_loss"] == 1 + next_value - 0.5  # The Huber loss, where it is linear.


class Dials(Ladder):
    action_space = spaces.MultiDiscrete([2, 4], start=[-1, 0])

    def step(self, key, state, action):
        after, timestep = super().step(key, state, action)
        return after, timestep.replace(reward=jnp.sum(action == jnp.array([state % 2 - 1, state])))


@pytest.mark.headline
# The tests below are compiled as for users. They stand together, because each switch clears the compiled programs.
@pytest.mark.optimised
@pytest.mark.parametrize("name", ["PPO", pytest.param("A2C", marks=pytest.mark.slow)])
def test_multi_discrete_actions_are_learned(name, tmp_path):
    jaxrl.Trainer(Dials(), trainer(name).algo, num_envs=16, total_steps=20_000, eval_episodes=0).run(tmp_path)
    np.testing.assert_array_equal(jaxrl.load(tmp_path)(OBS), [[0, 1], [-1, 2], [0, 3]])
    with pytest.raises(jaxrl.ConfigError, match="MultiDiscrete: use algo=ppo or algo=a2c"):
        jaxrl.Trainer(Dials(), "dqn")


@pytest.mark.headline
@pytest.mark.optimised
@pytest.mark.parametrize("name", ["SAC", *(pytest.param(one, marks=pytest.mark.slow) for one in ("TD3", "DQN"))])
def test_learning_starts_after_a_uniform_warm_up_and_never_copies_the_buffer(name):
    def big(total_steps, aim=0):
        algo = {"gradient_steps": 3, "buffer_size": 4_000_000}
        return trainer(name, {"terminates": 1, "aim": aim}, algo, total_steps=total_steps, eval_episodes=0)

    result = big(480).run()
    np.testing.assert_array_equal(result.metrics["train/updates"][0], [0] * 20 + [3] * 10)
    assert np.isnan(result.metrics["train/critic_loss"][0, :20]).all()
    actions = result.state.agent.policy.to_env(result.state.agent.replay.steps.action[:20])
    assert np.histogram(actions, 5, (3, 7))[0].min() > 0.7 * 320 / 5
    assert_the_buffer_is_never_copied(big(480), num_seeds=1)
    np.testing.assert_allclose(values(name, big(64_000).run()), [1 + 0.9 + 0.81, 1 + 0.9, 1], rtol=0.02)
    # This buffer never forgets the early actions, which blur the critic's peak, so only the nearest step is checked.
    np.testing.assert_array_equal(big(64_000, aim=1).run().policy()(OBS).ravel().round(), [4, 5, 6])
