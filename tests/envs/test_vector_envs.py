"""A `gymnasium.vector.VectorEnv` as a run's env."""

import functools

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

import jaxrl
from jaxrl import ConfigError
from jaxrl.envs import loading
from jaxrl.envs.adapters import objects
from jaxrl.loop import rollout
from tests.toys import gymnasium_return, small_trainer


class Counting(gymnasium.Env):
    """Sees its length and the steps so far, and earns those. An odd length terminates, and an even one truncates."""

    observation_space, action_space = spaces.Box(0, 9, (2,)), spaces.Discrete(2)

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([self.length, 0]), {}

    def step(self, action):
        self.time += 1
        end, is_odd = self.time == self.length, self.length % 2 == 1
        info = {"time": self.time} | ({"is_success": is_odd} if end else {})
        return np.float32([self.length, self.time]), float(self.time), end and is_odd, end and not is_odd, info


def counting(mode: str = "NextStep", wrapped: bool = False, lengths=(3, 4, 5, 6)):
    envs = SyncVectorEnv([functools.partial(Counting, one) for one in lengths], copy=False, autoreset_mode=mode)
    return VectorWrapper(envs) if wrapped else envs


def trainer_on(env, algo=None, **settings):
    sizes = {"rollout_steps": 30, "batch_size": 30, "epochs": 1, "hidden": (8,)} | (algo or {})
    return jaxrl.Trainer(env, jaxrl.PPO(**sizes), **{"total_steps": 240, "eval_episodes": 6, **settings})


def first_rollout(trainer):
    with loading.session(trainer.env):
        return jax.device_get(jax.jit(rollout.collect)(trainer.init(jax.random.key(0)), jax.random.key(1))[1:])


@pytest.mark.parametrize("mode", [mode.value for mode in AutoresetMode])
def test_in_each_mode_a_rollout_has_whole_episodes_with_their_last_observations(mode):
    steps, metrics = first_rollout(trainer_on(counting(mode)))
    lengths = np.array([3, 4, 5, 6])
    times = np.arange(30)[:, None] % lengths
    np.testing.assert_array_equal(steps.obs[..., 1], times)
    np.testing.assert_array_equal([steps.next_obs[..., 1], steps.reward], [times + 1] * 2)
    np.testing.assert_array_equal(steps.terminated, (times + 1 == lengths) & (lengths % 2 == 1))
    np.testing.assert_array_equal(steps.truncated, (times + 1 == lengths) & (lengths % 2 == 0))
    assert metrics["train/return_sum"] == (30 // lengths) @ (lengths * (lengths + 1) / 2)


@pytest.mark.parametrize("lengths", [(3, 4, 5, 6), (3,), (4, 4)])
def test_a_step_that_is_spent_on_a_reset_is_never_learned_from_or_counted(lengths):
    steps, metrics = first_rollout(trainer_on(counting(wrapped=True, lengths=lengths)))
    np.testing.assert_array_equal(steps.next_obs, steps.obs + np.array([0, 1]))
    np.testing.assert_array_equal(steps.reward, steps.next_obs[..., 1])
    is_last = steps.next_obs[..., 1] == steps.obs[..., 0]
    np.testing.assert_array_equal(steps.terminated, is_last & (steps.obs[..., 0] % 2 == 1))
    assert (steps.next_obs[:-1] == steps.obs[1:]).all(-1)[~steps.done[:-1]].all()
    counts = [30 // one if len(set(lengths)) == 1 else 31 // (one + 1) for one in lengths]
    assert (metrics["train/episodes"], metrics["train/length_sum"]) == (sum(counts), np.dot(counts, lengths))


def test_a_memory_is_replayed_as_it_was_also_across_a_borrowed_step():
    algo = {"memory_size": 4, "sequence_steps": 30, "lr": 0.0}
    trainer = trainer_on(counting(wrapped=True), algo)

    def first_update(key):
        state = trainer.init(key)
        policy = state.agent.policy
        sharp = policy.replace(params=jax.tree.map(lambda weights: 5 * weights, policy.params))
        return trainer.step(state.replace(agent=state.agent.replace(policy=sharp)))[1]

    with loading.session(trainer.env):
        assert jax.jit(first_update)(jax.random.key(0))["train/approx_kl"] < 1e-7


@pytest.mark.parametrize(("mode", "wrapped"), [("NextStep", True), ("SameStep", False), ("Disabled", False)])
def test_an_evaluation_takes_as_many_rounds_as_it_needs_and_has_the_infos(mode, wrapped):
    result = trainer_on(envs := counting(mode, wrapped)).run()
    score = jaxrl.evaluate(result.policy(), envs, eval_episodes=6)
    assert score.lengths.tolist() == score.final_metrics["time"].tolist() == [3, 4, 5, 6, 3, 4]
    assert score.returns.tolist() == [6, 10, 15, 21, 6, 10]
    assert score.terminated.tolist() == score.final_metrics["is_success"].tolist() == [1, 0, 1, 0, 1, 0]
    assert result.summary["members"][0]["eval_return"] == pytest.approx(score.mean) and not envs.closed
    assert 0 < result.metrics["episode/is_success"][0, -1] < 1


def test_a_function_serves_seeds_evaluations_and_a_resume(tmp_path):
    env = {"name": f"{__name__}:counting", "wrapped": True}
    trainer_on(env, num_seeds=2, eval_every=120).run(tmp_path)
    result = jaxrl.Trainer(resume=tmp_path, total_steps=360).run()
    np.testing.assert_allclose(result.metrics["eval/return"], np.full((2, 3), 68 / 6), rtol=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_envs": 8}, "differs from the vector env's 4"),
        ({"num_seeds": 2}, "give a function"),
        ({"eval_every": 100}, "give a function"),
        ({"num_devices": 2}, "cannot be split"),
        ({"env.frame_stack": 2}, "cannot wrap a vector env"),
        ({"env.workers": 2}, "unknown setting"),
    ],
)
def test_what_one_vector_env_cannot_do_is_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        trainer_on(counting(), **settings)


def test_a_function_that_gives_the_same_vector_env_again_is_refused():
    envs = counting()
    with pytest.raises(ConfigError, match="same vector env twice"):
        trainer_on(lambda: envs).run()


def test_returns_are_those_that_the_env_records_below_a_wrapper_that_scales_rewards():
    recorded = gymnasium.wrappers.vector.RecordEpisodeStatistics(counting())
    scaled = gymnasium.wrappers.vector.TransformReward(recorded, lambda reward: reward / 100)
    assert trainer_on(scaled).run().summary["members"][0]["eval_return"] == pytest.approx(68 / 6)


def clipped_instances(mode="NextStep", kind=SyncVectorEnv):
    makers = [lambda one=one: gymnasium.wrappers.ClipReward(Counting(one), 0, 0.1) for one in (3, 4, 5, 6)]
    return kind(makers, autoreset_mode=mode)


@pytest.mark.parametrize(
    "make",
    [
        lambda: gymnasium.wrappers.vector.ClipReward(counting(), 0, 0.1),
        lambda: gymnasium.wrappers.vector.DictInfoToList(gymnasium.wrappers.vector.NormalizeReward(counting())),
        lambda: gymnasium.wrappers.vector.NormalizeReward(clipped_instances()),
        lambda: clipped_instances("SameStep"),
    ],
)
def test_returns_are_those_before_clipping_and_normalising(make):
    assert trainer_on(make()).run().summary["members"][0]["eval_return"] == pytest.approx(68 / 6)


def test_each_task_has_a_name_of_its_own():
    made = [gymnasium.make_vec(name, 2, mode) for name, mode in (("CartPole-v1", "sync"), ("Acrobot-v1", "sync"))]
    names = list(map(objects.name_of, [*made, counting(wrapped=True)]))
    assert names == ["vector:<CartPole-v1>", "vector:<Acrobot-v1>", "vector:<Counting>"]


def test_check_env_takes_one_and_make_vec_does_not():
    jaxrl.check_env(gymnasium.make_vec("CartPole-v1", 3), steps=60)
    with pytest.raises(ConfigError, match="a vector env already"):
        jaxrl.make_vec(counting())


@pytest.mark.optimised
def test_gymnasiums_own_vector_cartpole_learns():
    policy = small_trainer(gymnasium.make_vec("CartPole-v1", 16), {"lr": 3e-3}, total_steps=60_000).run().policy()
    assert gymnasium_return("CartPole-v1", policy) > 200


def ale(mode):
    return pytest.importorskip("ale_py").AtariVectorEnv(
        "breakout", 2, autoreset_mode=mode, img_height=36, img_width=36, max_num_frames_per_episode=120, noop_max=0
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make",
    [
        lambda: pytest.importorskip("envpool").make_gymnasium("CartPole-v1", num_envs=3, seed=1),
        lambda: ale("NextStep"),
        lambda: ale("SameStep"),
    ],
    ids=["envpool", "ale", "ale, same step"],
)
def test_envpool_and_ale_step_as_they_do_alone(make):
    theirs, env = make(), loading.make_env("x:y", {}, make())[0]
    batch, action = loading.batch(env, theirs.num_envs), np.ones(theirs.num_envs, np.int32)
    key, episodes, compared = jax.random.key(0), 0, 0
    with loading.session(env):
        state, step = batch.reset(key), jax.jit(batch.step)
        obs = theirs.reset(seed=int(jax.random.bits(key, (theirs.num_envs,), jnp.uint32)[0] // 4))[0]
        for _ in range(70):
            np.testing.assert_array_equal(state.obs, obs)
            state, timestep, ended = step(key, state, action)
            obs, reward, terminated, truncated, info = theirs.step(action)
            done, real = terminated | truncated, ~np.asarray(ended.skipped)
            last = np.array(
                [info["final_obs"][i] if "final_obs" in info and done[i] else obs[i] for i in range(len(obs))]
            )
            for ours, expected in zip(jax.tree.leaves(timestep), (last, reward, terminated, truncated), strict=True):
                np.testing.assert_array_equal(np.asarray(ours)[real], expected[real])
            np.testing.assert_array_equal(ended.counts, done)
            episodes, compared = episodes + done.sum(), compared + real.sum()
            if done.all() and "final_obs" not in info:
                obs = theirs.step(action)[0]
    assert episodes >= 2 and compared > 100
