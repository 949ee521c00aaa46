"""What only the `warp` back end has. Without a GPU, Warp's kernels run on the CPU.

Each kind of model costs Warp up to minutes of compiling, so the quick tests share the model of test_given.py.
"""

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.physics import backends, probes, warp_buffers
from jaxrl.physics.base import READABLE, PhysicsState
from jaxrl.physics.models import gymnasium_model, load
from jaxrl.physics.warp_backend import WarpPhysics
from tests.physics import test_given, zoo
from tests.physics.play import STATE, errors, random_play

pytestmark = pytest.mark.accelerator
MODEL = test_given.compiled()


@pytest.fixture(scope="module")
def arguments():
    return test_given.cases(MODEL, ())[:2]


def test_nested_batches_are_one_and_a_broken_env_stays_broken_alone(arguments):
    physics, (state, ctrl) = WarpPhysics(MODEL, 2), jax.tree.map(np.copy, arguments)
    state.qpos[1, 3], state.qvel[5, 2], ctrl[9, 0] = np.nan, np.inf, np.nan
    nested = jax.tree.map(lambda leaf: leaf.reshape(3, 4, leaf.shape[-1]), (state, ctrl))
    result = np.reshape(jax.jit(jax.vmap(jax.vmap(physics.step)))(*nested)[0].qvel, (12, -1))
    broken = np.isin(np.arange(12), [1, 5, 9])
    assert np.isnan(result[broken]).all() and not physics.buffers.overflows
    np.testing.assert_allclose(result[~broken], test_given.in_c("Euler", 2, *arguments, {})["qvel"][~broken], atol=1e-3)
    with pytest.raises(NotImplementedError, match="gradients through `warp` physics"):
        jax.grad(lambda ctrl: jax.vmap(physics.step)(state, ctrl)[0].qvel.sum())(ctrl)


@pytest.mark.parametrize(
    ("variable", "room", "kind"),
    [
        (warp_buffers.CONTACTS, 1, "contacts"),
        pytest.param(warp_buffers.ROWS, 10, "constraint rows", marks=pytest.mark.slow),
    ],
)
def test_an_overflow_is_nan_and_is_counted_with_the_setting_to_raise(arguments, monkeypatch, variable, room, kind):
    monkeypatch.setenv(variable, str(room))
    physics = WarpPhysics(MODEL, 2)
    with pytest.warns(UserWarning, match=f"room for {kind} in .* env steps? so far.*{variable}={2 * room}"):
        qvel = np.asarray(jax.jit(jax.vmap(physics.step))(*arguments)[0].qvel)
        jax.effects_barrier()
    lost = np.isnan(qvel).all(axis=1)
    assert physics.buffers.overflows == {kind: lost.sum()} and lost.any()
    np.testing.assert_allclose(qvel[~lost], test_given.in_c("Euler", 2, *arguments, {})["qvel"][~lost], atol=1e-3)


def test_the_buffers_follow_the_model_and_refuse_a_bad_size(monkeypatch):
    hopper, humanoid = (warp_buffers.Buffers(load(gymnasium_model(name))) for name in ("hopper", "humanoid"))
    assert hopper.contacts < humanoid.contacts and hopper.rows < humanoid.rows
    monkeypatch.setenv(warp_buffers.ROWS, "many")
    with pytest.raises(jaxrl.ConfigError, match=warp_buffers.ROWS):
        WarpPhysics(MODEL, 1)


def test_the_flags_of_an_overflow_are_warps():
    from mujoco.mjx.third_party.mujoco_warp._src.types import OverflowType

    names = {kind: {flag.name for flag in OverflowType(bits)} for kind, bits in warp_buffers._KINDS.items()}
    assert names == {
        "contacts": {"BROADPHASE", "NARROWPHASE", "CCD"},
        "constraint rows": {"NEFC", "NJMAX_NNZ"},
        "the contacts of one pair": {"HFIELD", "EPA_HORIZON"},
        "the matches of a sensor": {"CONTACT_MATCH", "TACTILE"},
    }


def test_what_it_cannot_run_is_refused_with_the_reason():
    with pytest.raises(jaxrl.ConfigError, match="not a TPU"):
        backends.load(MODEL, 1, "warp", "tpu")
    with pytest.raises(jaxrl.ConfigError, match="a body_user that differs between envs"):
        backends.load(MODEL, 1, "warp", given=("body_user",))


def test_only_states_in_which_capsules_cross_are_left_out_of_the_check():
    hopper = load(gymnasium_model("hopper"))
    state, ctrl, _ = random_play(hopper, 4, 50)
    states = {name: getattr(state, name) for name in STATE} | {"ctrl": ctrl}
    states["qpos"][7] = [0, 2, 0, -1.305, -2.5888, 0.2566]  # The foot is through the torso.
    kept = probes.without_crossed_capsules(hopper, states, 4)
    np.testing.assert_array_equal(kept["qpos"], np.delete(states["qpos"], 7, axis=0))


@pytest.mark.slow
def test_hopper_follows_c_in_play_and_passes_the_check_with_every_field():
    hopper = load(gymnasium_model("hopper"))
    physics, note = backends.load(hopper, 4, "warp", reads=READABLE)
    assert note is None
    assert np.quantile(errors(physics, *random_play(hopper, 4, 1000, episode_steps=200)), 0.99) <= 1e-4
    state, ctrl, _ = jax.tree.map(lambda leaf: leaf[0], random_play(hopper, 4, 1))
    assert physics.step(PhysicsState(*state), ctrl)[0].qpos.shape == (6,)


@pytest.mark.slow
def test_a_model_that_differs_from_c_runs_only_by_name_and_says_so():
    choice = backends.load(zoo.model("gearbox"), 1, "warp")
    assert not choice.agrees and "an impedance that falls with depth" in choice.note


@pytest.mark.slow
@pytest.mark.parametrize("more", [{"num_seeds": 2}, {"num_seeds": 2, "num_devices": 2}, {"num_devices": 2}])
def test_populations_and_several_devices_train_as_on_simd(more):
    if len(jax.devices()) < more.get("num_devices", 1):
        pytest.skip("needs two devices")
    small = {"preset": "sb3", "num_envs": 4, "algo.rollout_steps": 16, "algo.epochs": 1, "total_steps": 128}
    on_warp = jaxrl.Trainer("hopper", physics="warp", eval_episodes=2, **small, **more).run()
    on_simd = jaxrl.Trainer("hopper", physics="simd", device="cpu", eval_episodes=2, **small, **more).run()
    assert (on_warp.summary["physics"], on_warp.summary["num_devices"]) == ("warp", more.get("num_devices", 1))
    for name in ("train/value_loss", "eval/return"):
        np.testing.assert_allclose(on_warp.metrics[name], on_simd.metrics[name], rtol=1e-2)
