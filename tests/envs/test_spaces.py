"""The spaces of users' envs. Gymnasium's own `contains` and `flatten` are the reference."""

import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import jaxrl
from jaxrl.algorithms.base import Spec
from jaxrl.algorithms.policy import Policy
from jaxrl.envs import actions
from jaxrl.envs.actions import ActionMap
from jaxrl.envs.observations import Layout
from jaxrl.storage import policies
from jaxrl.tools.play import episodes
from jaxrl.upgrades import checkpoints
from tests.toys import Steady

VECTOR = Box(-1, 1, (1,))
MIXED = Tuple([Discrete(3, start=1), Dict(a=MultiBinary(2), b=Tuple([MultiDiscrete([2, 3], start=[5, -1]), VECTOR]))])


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("bound", [(-0.1, 0.1), (0.7, 1.1), (-1e-50, 1 / 3)])
def test_actions_lie_in_a_space_whose_bounds_float32_cannot_hold(bound, scale):
    space = Box(*bound, (1,), np.float64)
    ends = np.asarray(ActionMap.create(space, scale)(np.float32([[-9], [9]])))
    assert all(map(space.contains, ends))
    np.testing.assert_allclose(ends[:, 0], bound, atol=2e-7)


def test_the_host_mends_an_action_that_no_float32_gets_right():
    space = Box(0.1, 0.1, (1,), np.float64)
    assert space.contains(actions.for_gymnasium(space, ActionMap.create(space)(np.float32([3]))))


def test_bounds_that_a_release_rounded_outwards_still_fit():
    stored = ActionMap("scale", np.float32([-0.1]), np.float32([0.1]))
    assert stored.fits(Box(-0.1, 0.1, (1,), np.float64)) and not stored.fits(Box(-0.1, 0.1001, (1,), np.float64))
    assert not ActionMap.create(Box(0, 1, (1,))).fits(Box(0, 1, (1,), int))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("bound", "dtype"),
    [(np.finfo(kind).max, kind) for kind in (np.float16, np.float32, np.float64)]
    + [(1e30, np.float64), (sys.maxsize, np.float64), (np.inf, np.int64), (2**31 - 1, np.int32)],
)
def test_the_largest_number_as_a_bound_is_no_bound(bound, dtype):
    space = Box(-bound, bound, (1,), dtype)
    assert ActionMap.create(space, scale=True)(np.float32([3])) == 3
    jaxrl.PPO(scale_actions=True).check(Spec(VECTOR, space, 1))
    with pytest.raises(jaxrl.ConfigError, match=r"are unbounded Box.*algo=ppo"):
        jaxrl.SAC().check(Spec(VECTOR, space, 1))


def test_a_stored_policy_that_was_stretched_over_no_bounds_matches_a_new_one():
    widest = np.finfo(np.float32).max
    description = {
        "observation": [vars(Layout.from_space(VECTOR).parts[0])],
        "action": "scale",
        "network": {"kind": "custom", "name": ""},
        "integer_type": None,
        "masked_choices": [],
    }
    arrays = {"params": {}, "action_bounds": {"low": np.float32([-widest]), "high": np.float32([widest])}}
    stored = checkpoints.policy(policies.rebuild(description, arrays), format_=2).to_env
    space = Box(-widest, widest, (1,))
    assert stored.fits(space) and jax.tree.structure(stored) == jax.tree.structure(ActionMap.create(space, scale=True))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("algo", [jaxrl.SAC(), jaxrl.TD3(), jaxrl.A2C(scale_actions=True)], ids=["sac", "td3", "a2c"])
def test_wide_bounds_draw_a_warning_where_they_are_stretched_over(algo):
    wide = Spec(VECTOR, Box(np.float32([-1, -100]), np.float32([1, 100])), 1)
    with pytest.warns(UserWarning, match="wide, from -100 to 100.*narrow the action space"):
        algo.check(wide)
    algo.check(Spec(VECTOR, Box(-20, 20, (2,)), 1))
    jaxrl.A2C(scale_actions=False).check(wide)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (Box(-1, 1, (0,)), "is empty"),
        (Box(-1, 1, (2, 0)), "is empty"),
        (MultiDiscrete([]), "is empty"),
        (Box(0, 10**12, (1,), np.int64), "fit in 32 bits"),
        (Tuple([Discrete(2)]), "TransformAction"),
    ],
)
@pytest.mark.parametrize("algo", ["ppo", "sac", "dqn"])
def test_actions_that_cannot_work_are_refused(space, message, algo):
    with pytest.raises(jaxrl.ConfigError, match=message):
        jaxrl.Trainer(type("Odd", (Steady,), {"action_space": space})(), algo)


def test_each_integer_gets_an_equal_share_of_a_continuous_action():
    to_env = ActionMap.create(Box(-1, 2, (1,), np.int8), scale=True, continuous=True)
    values, counts = np.unique(to_env(np.linspace(-0.9995, 0.9995, 2000)[:, None]), return_counts=True)
    assert values.tolist() == [-1, 0, 1, 2] and counts.tolist() == [500] * 4
    assert to_env(np.float32([[-1], [1]])).tolist() == [[-1], [2]]


def test_the_network_gets_what_gymnasium_flattens():
    MIXED.seed(0)
    layout, observations = Layout.from_space(MIXED), [MIXED.sample() for _ in range(8)]
    policy = Policy(None, layout, None, layout.map(lambda _: None), None)
    seen = jax.jit(policy.normalize)(layout.map(lambda _, *leaves: np.stack(leaves), *observations))
    assert isinstance(seen, tuple) and isinstance(seen[1]["b"], tuple)
    expected = [spaces.flatten(MIXED, obs) for obs in observations]
    np.testing.assert_array_equal(np.concatenate(jax.tree.leaves(seen), axis=1), expected)


def test_an_empty_observation_gives_finite_weights():
    state = jax.jit(
        lambda: jaxrl.DQN(hidden=(), buffer_size=1).init(jax.random.key(0), Spec(Box(0, 1, (0,)), Discrete(2), 1))
    )()
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state.policy.params))


class Echo(gymnasium.Env):
    """Four steps, each of which shows one of two cues and pays 1 for the action that is that cue's answer."""

    observation_space = Tuple([Discrete(2, start=1), Box(0, 1e12, (1,), np.float64)])

    def __init__(self, action_space, answers):
        self.action_space, self.answers = action_space, answers

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show(), {}

    def show(self):
        self.cue = int(self.np_random.integers(2))
        return self.cue + 1, np.array([2e10])

    def step(self, action):
        assert self.action_space.contains(action)
        reward, self.steps = np.ones(1) if np.array_equal(action, self.answers[self.cue]) else 0.0, self.steps + 1
        return self.show(), reward, False, self.steps == 4, {}


def switches():
    return Echo(MultiBinary(2), [[0, 1], [1, 0]])


def gears():
    return Echo(Box(-1, 1, (1,), np.int8), [[1], [-1]])


_SMALL = {"hidden": (16,), "lr": 0.01, "batch_size": 64, "normalize_obs": True}
_PPO = jaxrl.PPO(rollout_steps=16, epochs=4, **_SMALL)
_SAC = jaxrl.SAC(rollout_steps=1, gradient_steps=4, learning_starts=256, buffer_size=4096, **_SMALL)


@pytest.mark.headline
@pytest.mark.parametrize(
    ("make", "algo"),
    [
        pytest.param(switches, _PPO, id="switches-ppo"),
        pytest.param(gears, _PPO, id="gears-ppo", marks=pytest.mark.slow),
        pytest.param(gears, _SAC, id="gears-sac", marks=pytest.mark.slow),
    ],
)
def test_tuples_large_values_and_integer_actions_go_through_every_command(make, algo, tmp_path):
    folder, env = tmp_path / "run", make()
    jaxrl.Trainer(make, algo, num_envs=16, total_steps=1024, eval_episodes=4).run(folder)
    summary = jaxrl.Trainer(make, resume=folder, total_steps=3072).run().summary
    assert (summary["members"][0]["eval_return"], summary["nonfinite_steps"]) == (4, 0)
    assert jaxrl.evaluate(folder, make, eval_episodes=4).mean == 4
    policy, batch = jaxrl.load(folder), (np.array([1, 2]), np.full((2, 1), 2e10))
    assert policy(batch).tolist() == env.answers and env.action_space.contains(policy((1, [2e10])))
    with pytest.raises(ValueError, match="a batch as a tuple of 2 arrays"):
        policy([(1, [2e10]), (2, [2e10])])
    moments = episodes.in_gymnasium(policy, env, seed=0)
    assert [next(moments).reward for _ in range(5)] == [0, 1, 1, 1, 1]
    model = onnxruntime.InferenceSession(jaxrl.export(folder, tmp_path / "policy.onnx").path)
    (exported,) = model.run(None, {"obs.0": np.float32(batch[0]), "obs.1": np.float32(batch[1])})
    assert exported.tolist() == env.answers and exported.dtype == np.int64


class Dial(Steady):
    """Pays for a whole number near 900, in a range too wide to be a choice."""

    observation_space = Tuple([Discrete(2), VECTOR])
    action_space = Box(0, 1000, (1,), np.int32)

    def reset(self, key):
        return 0, (0, jax.random.uniform(key, (1,)))

    def step(self, key, state, action):
        assert action.dtype == jnp.int32
        return state, jaxrl.TimeStep(self.reset(key)[1], -abs(action[0] - 900) / 100, True, False)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the env's action bounds are wide")
@pytest.mark.parametrize("algo", [_PPO, _SAC], ids=["ppo", "sac"])
def test_a_jax_env_learns_a_wide_integer_action(algo):
    jaxrl.check_env(Dial(), 10)
    policy = jaxrl.Trainer(Dial(), algo, num_envs=16, total_steps=16_000).run().policy()
    assert policy((0, [0.5])) == pytest.approx(900, abs=40) and jaxrl.evaluate(policy, Dial()).mean > -0.4


@pytest.mark.slow
def test_blackjack_is_played_better_than_by_always_sticking():
    """That scores about -0.18, and the best play about -0.04. The preset sticks for its first 50,000 steps or so."""
    result = jaxrl.Trainer("gymnasium/Blackjack-v1", total_steps=300_000, eval_episodes=3000).run()
    assert result.summary["members"][0]["eval_return"] > -0.12
    assert (result.policy()((20, 10, 0)), result.policy()((8, 10, 0))) == (0, 1)
