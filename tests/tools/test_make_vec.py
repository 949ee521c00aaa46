"""`make_vec`, beside Gymnasium's own `SyncVectorEnv` around the same task written for Gymnasium."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import error, spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as wrappers

import jaxrl
from tests.toys import Steady

SPACE = spaces.Dict(
    [
        ("where", spaces.Box(-99, 99, (2,), np.float64)),
        ("more", spaces.Tuple([spaces.Discrete(9, start=-1), spaces.MultiBinary(2)])),
    ]
)


def walk(xp, position, time, action):
    """The rules that both versions share: the episode ends at position 3, or after 5 steps."""
    position, time = position + action, time + 1
    return position, time, position * 0.5, position >= 3, time >= 5, {"pace": xp.float32(action)}


def seen(xp, position, time):
    flags = xp.asarray([position > 0, time > 2], xp.int8)
    return {"where": xp.asarray([position, -time], float), "more": (time, flags)}


class Walk(jaxrl.Env):
    observation_space, action_space = SPACE, spaces.Discrete(3, start=-1)

    def reset(self, key):
        return (0, 0), jax.tree.map(jnp.asarray, seen(jnp, 0, 0))

    def step(self, key, state, action):
        position, time, *results = walk(jnp, *state, action)
        return (position, time), jaxrl.TimeStep(seen(jnp, position, time), *results)


class GymnasiumWalk(gymnasium.Env):
    observation_space, action_space = SPACE, Walk.action_space

    def __init__(self):
        self.metadata = {}  # SyncVectorEnv writes its mode here.

    def reset(self, *, seed=None, options=None):
        self.state = np.int64(0), np.int64(0)
        return seen(np, *self.state), {}

    def step(self, action):
        position, time, *results = walk(np, *self.state, action)
        self.state = position, time
        return seen(np, position, time), *results


class Levels(Steady):
    """Sees how many episodes it has finished, as a curriculum would. An action above 0.5 makes it blow up."""

    length: int = 1

    def reset(self, key):
        return 0, jnp.zeros(1)

    def next_episode(self, key, state):
        return state, jnp.float32([state])

    def step(self, key, state, action):
        obs = jnp.where(action > 0.5, jnp.nan, -1.0)
        return state + 1, jaxrl.TimeStep(obs, 1.0, True, False, {"push": action[0]})


def assert_equivalent(ours, theirs):
    assert data_equivalence(ours, theirs, exact=True), (ours, theirs)


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_every_result_is_that_of_gymnasiums_own_vector_env(mode):
    """Twenty instances take two calls to reset. Results are compared at the end, so none may change after its step."""
    pair = jaxrl.make_vec(Walk, 20, autoreset_mode=mode), SyncVectorEnv([GymnasiumWalk] * 20, autoreset_mode=mode)
    for name in ("num_envs", "observation_space", "action_space", "single_observation_space", "single_action_space"):
        assert getattr(pair[0], name) == getattr(pair[1], name)
    assert pair[0].metadata["autoreset_mode"] is mode
    rng, results = np.random.default_rng(0), [[envs.reset(seed=0) for envs in pair]]
    for step in range(30):
        actions = rng.choice([-1, 0, 1, 1, 1], 20) * (step > 5)  # At first all the episodes end together.
        results.append([envs.step(actions) for envs in pair])
        mask = (results[-1][0][2] | results[-1][0][3]) & (mode is AutoresetMode.DISABLED)
        mask |= (rng.random(20) < 0.3) & (step % 7 == 6)
        if mask.any():
            results.append([envs.reset(options={"reset_mask": mask}) for envs in pair])
    for ours, theirs in results:
        assert_equivalent(ours, theirs)
        assert list(ours[0]) == list(theirs[0]) and ours[0] in pair[0].observation_space
    assert np.any([ours[2:4] for ours, _ in results if len(ours) == 5], axis=(0, 2)).all()


def played(envs, steps=8, **arguments):
    first = envs.reset(**arguments)[0]
    return np.stack([first, *(envs.step(np.zeros((envs.num_envs, 1)))[0] for _ in range(steps))])[..., 0]


def test_each_instance_has_a_stream_of_its_own_seed():
    envs = jaxrl.make_vec(Steady, 3, length=3)
    unseeded, first = played(envs), played(envs, seed=10)
    after = played(envs)
    assert len(np.unique([unseeded, first, after])) == 3 * first.size and envs.np_random_seed == 10
    np.testing.assert_array_equal(played(envs, seed=[12, 10, 11]), first[:, [2, 0, 1]])
    mixed = played(envs, seed=[None, None, 10])
    np.testing.assert_array_equal(mixed, np.stack([after[:, 2], after[:, 0], first[:, 0]], axis=1))
    np.testing.assert_allclose(played(jaxrl.make_vec(Steady(length=3)), seed=np.int64(11)), first[:, 1:2], rtol=1e-6)


def test_gymnasiums_wrappers_work():
    statistics = wrappers.RecordEpisodeStatistics(jaxrl.make_vec(Steady, 64, **{"env.length": 4}))
    envs = wrappers.DictInfoToList(wrappers.NormalizeReward(wrappers.NormalizeObservation(statistics)))
    envs.reset(seed=0)
    infos = [envs.step(envs.action_space.sample())[4] for _ in range(10)]
    assert [step for step, info in enumerate(infos) if "episode" in info[0]] == [3, 8] and infos[4][0] == {}
    assert set(statistics.return_queue) == set(statistics.length_queue) == {4} and statistics.episode_count == 128
    envs.close()
    with pytest.raises(error.ClosedEnvironmentError):
        envs.reset()


def test_a_curriculum_outlives_an_episode_but_not_a_seed_and_a_blow_up_truncates():
    envs = jaxrl.make_vec(Levels, 2, autoreset_mode="disabled")
    envs.reset()
    obs, reward, terminated, truncated, infos = envs.step([[0.25], [1]])
    assert_equivalent((obs, reward), (np.float32([[-1], [0]]), np.float64([1, 0])))
    assert (terminated.tolist(), truncated.tolist()) == ([True, False], [False, True])
    expected = {"push": [0.25, 0], "_push": [True, False], "nonfinite": [False, True], "_nonfinite": [False, True]}
    assert {name: values.tolist() for name, values in infos.items()} == expected
    with pytest.raises(error.ResetNeeded, match="auto-reset is disabled"):
        envs.step([[0], [0]])
    assert envs.reset()[0].tolist() == [[1], [0]]
    envs.step([[0], [0]])
    assert envs.reset(seed=[None, 0])[0].tolist() == [[2], [0]]


@pytest.mark.parametrize("physics", ["simd", pytest.param("mujoco", marks=pytest.mark.slow)])
def test_a_mujoco_task_steps_as_gymnasiums_does(physics):
    settings = {"reset_noise_scale": 0.0, "ctrl_cost_weight": 0.1, "max_episode_steps": 6}
    with jax.enable_x64():
        ours = jaxrl.make_vec("hopper", 3, physics=physics, **settings)
        theirs = jaxrl.make_vec("gymnasium/Hopper-v5", 3, **settings)
        assert isinstance(theirs, SyncVectorEnv)
        np.testing.assert_allclose(ours.reset(seed=0)[0], theirs.reset(seed=0)[0], atol=1e-6)
        for actions in np.random.default_rng(0).uniform(-1.2, 1.2, (10, 3, 3)):
            (*got, infos), (*expected, their_infos) = ours.step(actions), theirs.step(actions)
            np.testing.assert_allclose(np.column_stack(got), np.column_stack(expected), atol=2e-3)
            np.testing.assert_allclose(infos.get("reward_ctrl", 0), their_infos.get("reward_ctrl", 0), atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"num_envs": 0}, "num_envs must be at least 1"),
        ({"num_envs": "2,3"}, "one value of num_envs"),
        ({"autoreset_mode": "next"}, "next_step"),
        ({"lenght": 3}, r"env\.length"),
        ({"seed": 1}, "give it to reset"),
        ({"physics": "simd"}, "is for MuJoCo tasks"),
        ({"env": "gymnasium/CartPole-v1", "workers": 2}, "AsyncVectorEnv"),
        ({"env": type("Wide", (Steady,), {"observation_space": spaces.Box(0, 1, (2,))})}, "the env has mistakes"),
    ],
)
def test_bad_settings_are_refused(arguments, words):
    with pytest.raises(jaxrl.ConfigError, match=words):
        jaxrl.make_vec(**{"env": Steady} | arguments)


def test_bad_calls_are_refused_and_change_nothing():
    envs = jaxrl.make_vec(Walk, 2)
    for call in (lambda: envs.step([0, 0]), lambda: envs.reset(options={"reset_mask": np.array([True, False])})):
        with pytest.raises(error.ResetNeeded):
            call()
    envs.reset()
    for actions, words in [(0, "of shape"), (["a", "b"], "numbers"), ([0, 2], "env 1, 2,"), ([0.5, 0], "env 0, 0.5")]:
        with pytest.raises(jaxrl.ConfigError, match=words):
            envs.step(actions)
    for arguments in [
        {"seed": -1},
        {"seed": [1]},
        {"seed": 0.5},
        {"options": {"reset_mask": [0, 1]}},
        {"options": {"x": 1}},
    ]:
        with pytest.raises(jaxrl.ConfigError, match=r"seed must|reset_mask"):
            envs.reset(**arguments)
    assert envs.step([1, -1])[0]["where"].tolist() == [[1, -1], [-1, -1]]
    with pytest.raises(jaxrl.ConfigError, match="reset gives an observation that is not finite"):
        jaxrl.make_vec(type("Void", (Steady,), {"reset": lambda self, key: (0, jnp.full(1, jnp.nan))})).reset()


class Fragile(gymnasium.Env):
    """Counts its steps in one array. An action of 1 spoils that for the rest of the episode."""

    observation_space, action_space = spaces.Box(-9, 9, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.count = np.zeros(1, np.float32)
        return self.count, {}

    def step(self, action):
        self.count += np.nan if action else 1
        return self.count, 1.0, False, False, {}


def test_a_gymnasium_env_recovers_from_a_step_that_is_not_finite():
    envs = jaxrl.make_vec(Fragile, 2)
    envs.reset()
    envs.step([0, 0])
    obs, reward, _, truncated, infos = envs.step([1, 0])
    assert (obs.tolist(), reward.tolist()) == ([[1], [2]], [0, 1])
    assert truncated.tolist() == infos["nonfinite"].tolist() == [True, False]
    assert envs.step([0, 0])[0].tolist() == [[0], [3]]
    assert gymnasium.make(jaxrl.make_vec("gymnasium/CartPole-v1", 1).envs[0].spec).reset()[0].shape == (4,)


@pytest.mark.parametrize(("mode", "frames"), [("next_step", 1), ("same_step", 2), ("disabled", 1)])
def test_a_playground_env_recovers_from_a_step_that_is_not_finite(mode, frames):
    pytest.importorskip("mujoco_playground")
    envs = jaxrl.make_vec("playground/CartpoleBalance", 2, physics="mujoco", autoreset_mode=mode, frame_stack=frames)
    envs.reset(seed=0)

    def spoilt(path, leaf):
        return leaf.at[0].set(jnp.nan) if "qvel" in jax.tree_util.keystr(path) else leaf

    envs._instances, idle = jax.tree.map_with_path(spoilt, envs._instances), np.zeros((2, 1))
    assert envs.step(idle)[3].tolist() == [True, False]
    if mode == "disabled":
        envs.reset(options={"reset_mask": np.array([True, False])})
    for _ in range(3):
        obs, _, _, truncated, infos = envs.step(idle)
        assert obs[0].ravel()[-4] == pytest.approx(1, abs=0.01)  # The cosine of a pole that is upright.
        assert not truncated.any() and "nonfinite" not in infos
