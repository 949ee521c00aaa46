"""Our tasks against Gymnasium's, step by step, boundaries included."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxrl.envs.cartpole import CartPole
from jaxrl.envs.hopper import Hopper, HopperState
from jaxrl.physics.base import PhysicsState

KEY = jax.random.key(0)


def hopper_pair(theirs, ours_step, action):
    """Steps both from Gymnasium's state."""
    data = theirs.unwrapped.data
    centred = np.concatenate([[0], data.qpos[1:]])
    physics = PhysicsState(*map(np.float32, (centred, data.qvel, data.act, data.qacc_warmstart)))
    state, timestep = ours_step(KEY, HopperState(physics, np.float32(data.qpos[0]), np.int32(0)), action)
    obs, reward, terminated, _, info = theirs.step(action)
    np.testing.assert_allclose(timestep.obs, obs, atol=1e-3)
    np.testing.assert_allclose([timestep.reward, state.x], [reward, info["x_position"]], atol=1e-4, rtol=1e-6)
    np.testing.assert_allclose(list(timestep.metrics.values()), [info[name] for name in timestep.metrics], atol=1e-4)
    assert timestep.terminated == terminated
    return terminated


@pytest.mark.parametrize("backend", ["simd", "mujoco"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"forward_reward_weight": 2, "ctrl_cost_weight": 0.1, "healthy_reward": 3, "terminate_when_unhealthy": False}],
)
def test_hopper_in_play(backend, settings):
    theirs, step = gymnasium.make("Hopper-v5", **settings), jax.jit(Hopper(backend=backend, **settings).step)
    rng, endings = np.random.default_rng(0), 0
    for episode in range(10):
        theirs.reset(seed=episode)
        for _ in range(40):
            if hopper_pair(theirs, step, np.float32(rng.uniform(-1.3, 1.3, 3))):
                endings += 1
                break
    assert endings > 5 if not settings else endings == 0


@pytest.mark.parametrize(
    ("qpos", "qvel", "ends"),
    [
        ({1: 0.71, 3: -2.0, 4: -2.0}, {}, False),
        ({1: 0.69, 3: -2.0, 4: -2.0}, {}, True),
        ({2: 0.19}, {}, False),
        ({2: 0.21}, {}, True),
        ({2: -0.21}, {}, True),
        ({1: 3.0}, {0: 99.0}, False),
        ({1: 3.0}, {0: -101.0}, True),
        ({0: 400.0, 1: 1.21}, {0: 3.0}, False),
    ],
)
def test_hopper_at_its_boundaries(qpos, qvel, ends):
    theirs = gymnasium.make("Hopper-v5")
    theirs.reset(seed=0)
    theirs.unwrapped.data.qpos[list(qpos)] = list(qpos.values())
    theirs.unwrapped.data.qvel[list(qvel)] = list(qvel.values())
    assert hopper_pair(theirs, Hopper().step, np.zeros(3, np.float32)) == ends


def cartpole_pair(theirs, ours_step, action):
    names = ("x", "x_dot", "theta", "theta_dot")
    state = CartPole().reset(KEY)[0].replace(**dict(zip(names, np.float32(theirs.unwrapped.state), strict=True)))
    _, timestep = ours_step(KEY, state, action)
    obs, reward, terminated, *_ = theirs.step(action)
    np.testing.assert_allclose(timestep.obs, obs, atol=1e-6)
    assert (timestep.reward, timestep.terminated) == (reward, terminated)
    return terminated


def test_cartpole_in_play():
    theirs, step, rng = gymnasium.make("CartPole-v1"), jax.jit(CartPole().step), np.random.default_rng(0)
    for episode in range(10):
        theirs.reset(seed=episode)
        while not cartpole_pair(theirs, step, int(rng.integers(2))):
            pass


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize(
    ("state", "ends"),
    [((2.39, 0.4, 0, 0), False), ((2.39, 0.6, 0, 0), True), ((0, 0, 0.2, 0.4), False), ((0, 0, 0.2, 0.5), True)],
)
def test_cartpole_at_its_boundaries(state, ends, sign):
    theirs = gymnasium.make("CartPole-v1")
    theirs.reset(seed=0)
    theirs.unwrapped.state = sign * np.array(state)
    assert cartpole_pair(theirs, CartPole().step, 1) == ends


@pytest.mark.parametrize(("ours", "name"), [(Hopper(), "Hopper-v5"), (CartPole(), "CartPole-v1")])
class TestEachTask:
    def test_spaces(self, ours, name):
        theirs = gymnasium.make(name)
        assert ours.action_space == theirs.action_space
        np.testing.assert_allclose(ours.observation_space.low, theirs.observation_space.low, rtol=1e-6)
        np.testing.assert_allclose(ours.observation_space.high, theirs.observation_space.high, rtol=1e-6)

    def test_start_distribution(self, ours, name):
        theirs = gymnasium.make(name)
        expected = np.array([theirs.reset(seed=seed)[0] for seed in range(2000)])
        actual = np.asarray(jax.vmap(ours.reset)(jax.random.split(KEY, 2000))[1])
        assert stats.ks_2samp(actual, expected).pvalue.min() > 1e-4
        assert np.abs(np.corrcoef(actual.T) - np.eye(actual.shape[1])).max() < 0.1

    def test_time_limit(self, ours, name):
        action = jnp.zeros(ours.action_space.shape, ours.action_space.dtype.type if name == "Hopper-v5" else int)
        start = jax.tree.map(jnp.asarray, ours.reset(KEY)[0])
        _, timesteps = jax.lax.scan(lambda state, _: ours.step(KEY, state, action), start, length=1001)
        assert timesteps.truncated.argmax() + 1 == gymnasium.spec(name).max_episode_steps


def test_an_envs_numbers_can_be_vmapped():
    envs = jax.tree.map(lambda *leaves: jnp.array(leaves), Hopper(healthy_reward=1), Hopper(healthy_reward=5))
    rewards = jax.vmap(lambda env: env.step(KEY, env.reset(KEY)[0], jnp.zeros(3))[1].reward)(envs)
    assert rewards[1] - rewards[0] == pytest.approx(4)
