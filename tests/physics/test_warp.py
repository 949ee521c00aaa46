"""What only the `warp` back end has. Without a GPU, Warp's kernels run on the CPU.

Each kind of model costs Warp up to minutes of compiling, so the quick tests share the model of test_given.py.
"""

import types
from unittest import mock

import jax
import mujoco
import numpy as np
import pytest
import warp

import jaxrl
from jaxrl.physics import Simulator, backends, redoing, variables
from jaxrl.physics.base import READABLE, PhysicsState
from jaxrl.physics.check import probes
from jaxrl.physics.mjx import model as mjx_model
from jaxrl.physics.warp import buffers as warp_buffers
from jaxrl.physics.warp import model as warp_model
from jaxrl.physics.warp.backend import WarpPhysics
from tests.physics import test_given, zoo
from tests.physics.play import STATE, errors, gymnasium_model, random_play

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
    assert np.isnan(result[broken]).all() and not physics.buffers.redone
    np.testing.assert_allclose(result[~broken], test_given.in_c("Euler", 2, *arguments, {})["qvel"][~broken], atol=1e-3)
    with pytest.raises(NotImplementedError, match="gradients through `warp` physics"):
        jax.grad(lambda ctrl: jax.vmap(physics.step)(state, ctrl)[0].qvel.sum())(ctrl)


def assert_follows_c(step, arguments, own=None):
    own = own or {}
    expected = test_given.in_c("Euler", 2, *arguments, own)["qvel"]
    np.testing.assert_allclose(step(*arguments, own)[0].qvel, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("variable", "room"), [(variables.WARP_CONTACTS, 1), pytest.param(variables.WARP_ROWS, 10, marks=pytest.mark.slow)]
)
def test_envs_that_overflow_get_more_room_in_a_program_that_xla_can_cache(arguments, monkeypatch, variable, room):
    monkeypatch.setenv(variable, str(room))
    monkeypatch.setattr(warp_buffers, "_OFTEN", 10)
    physics = WarpPhysics(MODEL, 2)
    lowered = jax.jit(jax.vmap(physics.step)).lower(*arguments, {})
    assert not lowered._lowering.compile_args["host_callbacks"]  # JAX stores no program that has one.
    step = lowered.compile()
    assert_follows_c(step, arguments)
    assert physics.buffers.redone["more room"] > 0 == physics.buffers.redone["in C"]
    with pytest.warns(UserWarning, match=f"redo envs in 10 of its calls.*{variable}={2 * room}"):
        for _ in range(9):
            jax.block_until_ready(step(*arguments, {}))


@pytest.mark.redoes(test_given.COUNT)
def test_c_steps_an_env_that_outgrows_the_larger_buffers_or_is_given_almost_no_friction(arguments):
    physics = WarpPhysics(MODEL, 2, given=("geom_friction",))
    physics.buffers.first, physics.buffers.grown = (physics.buffers.first._replace(rows=rows) for rows in (8, 10))
    friction = np.tile(np.float32(MODEL.geom_friction), (test_given.COUNT, 1, 1))
    step, before = jax.jit(jax.vmap(physics.step)), redoing.redone_steps()
    assert_follows_c(step, arguments, {"geom_friction": friction})
    too_large = physics.buffers.redone["in C"]
    assert redoing.redone_steps() - before == too_large and 0 < too_large < test_given.COUNT
    with redoing.on_trial() as redone:
        assert_follows_c(step, arguments, {"geom_friction": 1e-4 * friction})
    assert redone.total() == test_given.COUNT and physics.buffers.redone["in C"] == too_large


@pytest.mark.parametrize("mix", ["MAX", "MIN", "GEOMETRIC"])
def test_the_lowest_friction_of_an_env_is_that_of_cs_contacts(mix):
    model = mujoco.MjModel.from_xml_string("""
    <mujoco><worldbody>
      <geom type="plane" size="5 5 .1"/>
      <body pos="0 0 .05"><freejoint/><geom size=".1"/></body>
      <body pos=".1 0 .05"><freejoint/><geom size=".1" priority="1"/></body>
    </worldbody></mujoco>""")
    model.opt.fricmix = getattr(mujoco.mjtFricMix, f"mjFRICMIX_{mix}")
    for friction in np.random.default_rng(0).uniform(0.01, 1, (5, 3, 3)):
        ours = mjx_model.lowest_friction(model, {"geom_friction": friction})
        model.geom_friction, data = friction, mujoco.MjData(model)
        mujoco.mj_forward(model, data)
        assert ours == pytest.approx(data.contact.friction[:, 0].min(), rel=1e-5) and data.ncon == 3


@pytest.mark.slow
def test_a_simulator_and_a_vector_env_outgrow_their_buffers_and_go_on(monkeypatch):
    monkeypatch.setenv(variables.WARP_ROWS, "2")
    monkeypatch.setattr(backends, "_BUILT", {})
    monkeypatch.setattr(backends, "_CHOSEN", {})
    results = {}
    for name in ("warp", "mujoco"):
        simulator, envs = Simulator(MODEL, 2, physics=name), jaxrl.make_vec("hopper", 3, physics=name)
        envs.reset(seed=0)
        steps = [envs.step(np.zeros((3, 3), np.float32)) for _ in range(30)]
        results[name] = simulator.step(simulator.make_data()).qvel, steps[-1][0], [step[3] for step in steps]
    for ours, theirs in zip(*results.values(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
    assert all(physics.buffers.redone["more room"] for physics in backends._BUILT.values() if physics.name == "warp")


def test_determinism_is_turned_on_by_its_variable(monkeypatch):
    from mujoco.mjx.third_party.mujoco_warp._src.types import DeterminismType

    plain = WarpPhysics(MODEL, 2)
    monkeypatch.setenv(variables.WARP_DETERMINISTIC, "1")
    repeatable = WarpPhysics(MODEL, 2)
    modes = [physics._warp.with_fields({}).opt._impl.deterministic for physics in (plain, repeatable)]
    assert modes == [DeterminismType.NONE, DeterminismType.ALL] and plain.identity != repeatable.identity
    monkeypatch.setenv(variables.WARP_DETERMINISTIC, "yes")
    with pytest.raises(jaxrl.ConfigError, match="takes 0 or 1"):
        WarpPhysics(MODEL, 2)


@pytest.mark.slow
def test_deterministic_steps_follow_c_and_repeat(arguments, monkeypatch):
    monkeypatch.setenv(variables.WARP_DETERMINISTIC, "1")
    step = jax.jit(jax.vmap(WarpPhysics(MODEL, 2).step))
    assert_follows_c(step, arguments)
    many = jax.tree.map(lambda leaf: np.tile(leaf, (100, 1)), arguments)
    np.testing.assert_array_equal(step(*many)[0].qvel, step(*many)[0].qvel)


def test_the_model_is_loaded_for_the_runs_own_device_and_not_the_default_one(monkeypatch):
    """MJX takes CUDA's graphs for any device but a CPU, and a CPU refuses them."""
    put_model, (own, default) = mock.Mock(wraps=warp_model.mjx.put_model), jax.devices("cpu")[:2]
    monkeypatch.setattr(warp_model.mjx, "put_model", put_model)
    with jax.default_device(default):
        physics = backends._build(MODEL, backends._Job("own device", 1, (), (), None), "cpu", "warp")
    assert put_model.call_args.args[1] == own
    assert physics._warp.with_fields({}).opt._impl.graph_mode == warp.JaxCallableGraphMode.JAX


def test_a_gpu_is_checked_on_both_sides_of_each_change_of_kernels(monkeypatch):
    physics = WarpPhysics(MODEL, 1)
    monkeypatch.setattr(warp_model.WarpModel, "device", types.SimpleNamespace(is_cuda=True, sm_count=132))
    few, some, full = physics.batches_to_check
    assert few <= 16 and 132 <= some <= 512 and full >= 4 * 132


@pytest.mark.slow
@pytest.mark.parametrize("name", ["given", "solids"])
def test_the_estimate_of_warps_own_memory_covers_what_it_allocates(name, monkeypatch):
    model, envs, allocated = MODEL if name == "given" else zoo.model(name), test_given.COUNT, []
    physics = WarpPhysics(model, 1)
    if physics._warp.device.is_cuda:
        pytest.skip("on a GPU a step replays its graph, so Python sees no allocation")
    step, played = jax.jit(jax.vmap(physics.step)), random_play(model, 1, envs)[:2]
    jax.block_until_ready(step(*played))
    allocate = warp.array._init_new

    def counted(array, *arguments):
        allocate(array, *arguments)
        allocated.append(array.capacity)

    monkeypatch.setattr(warp.array, "_init_new", counted)
    jax.block_until_ready(step(*played))
    assert sum(allocated) <= physics.scratch_bytes(envs) <= 3 * sum(allocated)


def test_the_buffers_follow_the_model_and_refuse_a_bad_size(monkeypatch):
    hopper, humanoid = (warp_buffers.Buffers(gymnasium_model(name)) for name in ("hopper", "humanoid"))
    assert hopper.first.contacts < humanoid.first.contacts and hopper.first.rows < humanoid.first.rows
    monkeypatch.setenv(variables.WARP_ROWS, "many")
    with pytest.raises(jaxrl.ConfigError, match=variables.WARP_ROWS):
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
    hopper = gymnasium_model("hopper")
    state, ctrl, _ = random_play(hopper, 4, 50)
    states = {name: getattr(state, name) for name in STATE} | {"ctrl": ctrl}
    states["qpos"][7] = [0, 2, 0, -1.305, -2.5888, 0.2566]  # The foot is through the torso.
    kept = probes.without_crossed_capsules(hopper, states, 4)
    np.testing.assert_array_equal(kept["qpos"], np.delete(states["qpos"], 7, axis=0))


@pytest.mark.slow
def test_hopper_follows_c_in_play_and_passes_the_check_with_every_field():
    hopper = gymnasium_model("hopper")
    choice = backends.load(hopper, 4, "warp", reads=READABLE)
    assert choice.note is None
    assert np.quantile(errors(choice.physics, *random_play(hopper, 4, 1000, episode_steps=200)), 0.99) <= 1e-4
    state, ctrl, _ = jax.tree.map(lambda leaf: leaf[0], random_play(hopper, 4, 1))
    assert choice.physics.step(PhysicsState(*state), ctrl)[0].qpos.shape == (6,)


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
