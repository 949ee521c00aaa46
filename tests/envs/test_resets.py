"""Only envs whose episode has ended are reset. The reference computes a reset for every env, and selects."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl.envs import resets
from jaxrl.envs.batched import AutoReset
from tests.toys import assert_same

KEY = jax.random.key(0)
STARTS = []


class Maze(jaxrl.Env):
    """A costly level for each episode, which ends by chance. Its state has a key, and counts the episodes."""

    chance: float = 0.2
    cells: int = 5000
    counts: bool = False
    observation_space = spaces.Box(0, 2**20, (1,), np.int32)
    action_space = spaces.Discrete(2)

    def reset(self, key):
        level = jax.random.randint(key, (self.cells,), 0, 100).sum()
        if self.counts:
            level = jax.pure_callback(lambda x: STARTS.append(x) or x, level, level, vmap_method="sequential")
        return {"level": level, "key": key, "episode": 0, "steps": 0}, level[None]

    def next_episode(self, key, state):
        fresh, obs = self.reset(key)
        return fresh | {"episode": state["episode"] + 1}, obs

    def step(self, key, state, action):
        ends = jax.random.uniform(key) < self.chance
        return state | {"steps": state["steps"] + 1}, jaxrl.TimeStep(state["level"][None], 1.0, ends, False)


def test_a_reset_that_calls_the_host_is_costly():
    reset = jax.make_jaxpr(Maze(cells=1, counts=True).reset)(KEY).jaxpr
    assert resets.at_once(reset, 4, is_slow=False) == 1


class Scaled(Maze):
    scale: float = 1.5

    def reset(self, key):
        state, obs = super().reset(key)
        return state | {"size": self.scale**2 * jax.random.uniform(key)}, obs


def test_a_gradient_passes_through_the_loop():
    """Each size is a constant times the square of the scale."""

    def total(scale):
        return play(jax.tree.map(lambda x: scale if x == 1.5 else x, Scaled()), 8)[0]["size"].sum()

    value, gradient = jax.jit(jax.value_and_grad(total))(3.0)
    np.testing.assert_allclose([gradient, value], [2 * value / 3, jax.jit(total)(3.0)], rtol=1e-5)


def test_without_jit_only_ended_envs_are_reset_and_a_state_may_hold_a_key():
    expected = jax.jit(play, static_argnums=(1, 2))(Maze(cells=9), 3, 4)
    STARTS.clear()
    with jax.disable_jit():
        assert_same(play(Maze(cells=9, counts=True), 3, 4), expected)
    assert len(STARTS) == 3 + expected[2].terminated.sum()
    with jax.disable_jit():
        members = jax.tree.map(lambda chance: jnp.stack([chance] * 2), Maze(cells=9))
        found = jax.vmap(lambda env: play(env, 3, 4))(members)
    assert_same(jax.tree.map(lambda leaf: leaf[1], found), expected)


def test_a_reset_that_calls_our_physics_fills_a_vector():
    hopper = jaxrl.Trainer("hopper", physics="simd")._first.env

    def settled(key):
        state = hopper.reset(key)[0]
        return jax.lax.fori_loop(0, 500, lambda _, state: hopper.step(key, state, jnp.zeros(3))[0], state)

    assert resets.at_once(jax.make_jaxpr(settled)(KEY).jaxpr, 64, is_slow=False) == 16


def play(env, size, steps=12):
    envs = AutoReset(env, size)

    def step(state, key):
        state, timestep, _ = envs.step(key, state, jnp.zeros(size, jnp.int32))
        return state, (state.inner | {"key": jax.random.key_data(state.inner["key"])}, state.obs, timestep)

    return jax.lax.scan(step, envs.reset(KEY), jax.random.split(KEY, steps))[1]


@pytest.mark.parametrize(("size", "count"), [(1, 1), (7, 1), (7, 3), (20, 16)])
@pytest.mark.parametrize("in_turn", [0, 2, 3])
def test_every_episode_is_the_one_that_a_reset_of_all_envs_gives_also_in_a_sweep(size, count, in_turn, monkeypatch):
    monkeypatch.setattr(resets, "most_in_turn", lambda *_: in_turn)

    def sweep(at_once):
        monkeypatch.setattr(resets, "at_once", lambda *_: at_once)
        members = jax.tree.map(lambda *chances: jnp.array(chances), *(Maze(chance=x, cells=9) for x in (0, 0.3, 1)))
        return jax.jit(jax.vmap(lambda env: play(env, size)))(members)

    assert_same(found := sweep(count), sweep(0))
    never, sometimes, always = found[0]["episode"][:, -1]
    assert not never.any() and 0 < sometimes.sum() < always.sum() == 12 * size


def test_a_costly_reset_runs_once_for_each_episode_and_each_has_its_own_start():
    STARTS.clear()
    states, _, timesteps = jax.device_get(jax.jit(play, static_argnums=1)(Maze(counts=True), 8))
    assert len(STARTS) == 8 + timesteps.terminated.sum() < 8 * 12 / 2
    assert len(np.unique(states["key"][timesteps.terminated], axis=0)) == timesteps.terminated.sum() > 0


@pytest.mark.parametrize("chances", [(0, 0), (0, 0.3, 0.1, 1)])
def test_each_member_of_a_sweep_pays_only_for_its_own_costly_resets(chances):
    STARTS.clear()
    members = jax.tree.map(lambda *each: jnp.array(each), *(Maze(chance=x, counts=True) for x in chances))
    ended = jax.device_get(jax.jit(jax.vmap(lambda env: play(env, 4)))(members))[2].terminated
    assert len(STARTS) == 4 + ended.sum()


@pytest.mark.parametrize("shape", [(6,), (2, 3), (3, 2)])
@pytest.mark.parametrize("varied", [("chance", "scale"), ("scale",), ("chance",)])
def test_members_that_take_turns_keep_their_own_settings_at_any_depth(shape, varied):
    def one(number):
        values = {"chance": 0.2, "scale": 1.5} | dict.fromkeys(varied, number)
        return play(jax.tree.map(lambda x: values["scale" if x == 1.5 else "chance"], Scaled()), 3, 6)

    numbers, together = jnp.linspace(0, 1, 6), one
    for _ in shape:
        together = jax.vmap(together)
    found = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, len(shape)), jax.jit(together)(numbers.reshape(shape)))
    assert_same(found, jax.lax.map(one, numbers))


@pytest.mark.parametrize(
    ("cells", "size", "is_slow", "device", "count"),
    [
        (1, 4, False, "cpu", 0),
        (1, 64, True, "cpu", 16),
        (10, 64, False, "cpu", 16),
        (5000, 64, False, "cpu", 1),
        (5000, 4096, False, "cpu", 64),
        (10, 4096, False, "gpu", 0),
        (5000, 512, False, "gpu", 16),
    ],
)
def test_the_loop_is_taken_where_it_pays_and_is_as_wide_as_helps(cells, size, is_slow, device, count, monkeypatch):
    reset = jax.make_jaxpr(Maze(cells=cells).reset)(KEY).jaxpr
    monkeypatch.setattr(jax, "default_backend", lambda: device)
    assert resets.at_once(reset, size, is_slow) == count
