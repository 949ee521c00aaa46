"""Domain randomisation, against C MuJoCo on a model that was changed by hand."""

import copy

import jax
import mujoco
import numpy as np
import pytest

import jaxrl
from jaxrl.envs.batched import AutoReset
from jaxrl.envs.tasks.hopper import Hopper
from jaxrl.physics.base import Variation, VariationRange
from tests.physics.play import built, random_play

MODEL = mujoco.MjModel.from_xml_string("""
<mujoco>
  <worldbody>
    <geom name="floor" type="plane" size="5 5 .1" friction=".3"/>
    <body pos="0 0 .1"><freejoint/><geom size=".1" friction=".3"/></body>
    <body pos="1 0 .1">
      <joint type="slide" axis="1 0 0" frictionloss="2"/><joint type="slide" axis="0 0 1"/>
      <geom name="sledge" size=".1" contype="0" conaffinity="0"/>
      <body>
        <joint name="arm" axis="0 1 0" frictionloss=".3"/><geom size=".05" pos="0 0 .2" contype="0" conaffinity="0"/>
      </body>
    </body>
  </worldbody>
  <contact><pair geom1="floor" geom2="sledge" friction=".2 .2"/></contact>
  <actuator><motor joint="arm"/></actuator>
</mujoco>
""")
KEY = jax.random.key(0)


def changed(variation):
    model = copy.copy(MODEL)
    model.body_mass *= variation.mass
    model.body_inertia *= variation.mass[:, None]
    model.geom_friction *= variation.friction
    model.pair_friction *= variation.friction
    mujoco.mj_setConst(model, mujoco.MjData(model))
    model.body_invweight0, model.dof_invweight0 = MODEL.body_invweight0, MODEL.dof_invweight0
    return model


@pytest.mark.parametrize("backend", ["simd", "mujoco", "mjx", pytest.param("warp", marks=pytest.mark.slow)])
def test_each_env_in_a_batch_has_its_own_masses_and_friction(backend):
    variations = [Variation(np.array([1, 2, 0.5, 3]), 1.0), Variation(np.ones(4), 0.4), Variation(np.ones(4), 1.0)]
    plays = [random_play(changed(one), 2, 100, 20) for one in variations]
    state, ctrl, after = jax.tree.map(lambda *parts: np.concatenate(parts), *plays)
    each = Variation(*(np.repeat(field, 100, axis=0) for field in zip(*variations, strict=True)))
    step = jax.jit(jax.vmap(built(MODEL, 2, backend, ranges=VariationRange((0.5, 3), (0.4, 1))).step))

    def errors(variation):
        result = step(state, ctrl, variation)[0]
        return np.abs(np.hstack([result.qpos, result.qvel]) - after).max(axis=1).reshape(3, 100)

    assert errors(each).max() < 1e-4
    assert (np.median(errors(jax.tree.map(np.ones_like, each))[:2], axis=1) > 1e-3).all()


def hoppers(steps, **settings):
    envs = AutoReset(Hopper(backend="mujoco", **settings), 200)

    def one(state, key):
        return envs.step(key, state, jax.numpy.zeros((200, 3)))[0], state.inner

    return jax.jit(lambda: jax.lax.scan(one, envs.reset(KEY), jax.random.split(KEY, steps))[1])()


def test_a_task_draws_them_for_each_episode_and_they_change_its_steps():
    states = hoppers(22, mass_scale=(0.5, 1.5), friction_scale=(2.0,), max_episode_steps=20)
    mass, friction = map(np.asarray, states.variation)
    assert (mass.min(), mass.max()) == pytest.approx((0.5, 1.5), abs=0.01) and (friction == 2).all()
    assert (mass[0] == mass[19]).all() and len(np.unique(mass[19:21])) > 0.99 * mass[19:21].size
    plain = hoppers(22, max_episode_steps=20)
    assert plain.variation is None and np.array_equal(plain.data.qvel[0], states.data.qvel[0])
    assert np.median(np.abs(plain.data.qvel[19] - states.data.qvel[19]).max(axis=1)) > 1e-3


def test_pushes_come_at_their_rate_and_along_the_ground():
    change = hoppers(2, push_every=4, push_speed=2).data.qvel[1] - hoppers(2).data.qvel[1]
    assert np.mean(np.abs(change[:, 0]) > 1e-4) == pytest.approx(0.25, abs=0.07)
    assert (change[:, 0].min(), change[:, 0].max()) == pytest.approx((-2, 2), abs=0.2)
    assert np.abs(change[:, 1:]).max() < 1e-3


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [("mass_scale", "[1,2,3]", "takes a range"), ("friction_scale", "[0,1]", "above 0"), ("mass_scale", "[]", "range")],
)
def test_bad_ranges(key, value, message):
    with pytest.raises(jaxrl.ConfigError, match=message):
        jaxrl.Trainer("hopper", **{f"env.{key}": value})
