"""States that the check of a model never sees, on which `simd` must notice its limits and leave the step to C."""

import functools
import subprocess
import sys

import jax
import mujoco
import numpy as np
import pytest

import jaxrl
from jaxrl.physics import backends, redoing, redone_steps
from jaxrl.physics.base import VariationRange
from jaxrl.physics.check import probes, reference
from jaxrl.physics.simd.backend import SimdPhysics
from jaxrl.physics.simd.collision import slots
from jaxrl.physics.simd.doubts import Cause
from jaxrl.physics.simd.solver import newton
from jaxrl.tasks import hook
from tests.physics import play, zoo

pytestmark = pytest.mark.redoes(np.inf)

SLED = """<mujoco><option timestep=".005"/><worldbody><geom type="plane" size="0 0 1" euler="2 -3 0"/>
  <body pos="0 0 .06"><freejoint/><geom type="box" size=".2 .08 .04"/>
    <body pos="-.25 0 0"><joint name="tail" axis="0 1 0" range="-40 40"/>
      <geom type="capsule" fromto="0 0 0 -.2 0 0" size=".03"/></body></body></worldbody>
  <actuator><motor joint="tail" gear="2" ctrlrange="-1 1"/></actuator></mujoco>"""
GIVEN = ("geom_friction", "body_mass", "body_inertia")


@functools.cache
def sled():
    return SimdPhysics(mujoco.MjModel.from_xml_string(SLED), 3, ("cfrc_ext",), given=GIVEN)


def sled_states(friction=1.0, mass=1.0):
    """`friction` and `mass` are factors: one for all states, or a function that draws them for a shape."""
    model, states = sled().model, probes.sample(sled().model).states
    count = len(states["qpos"])
    friction, mass = (
        factor(shape) if callable(factor) else np.full(shape, factor)
        for factor, shape in [(friction, (count, 1, 1)), (mass, (count, model.nbody))]
    )
    factors = friction, mass, mass[..., None]
    return states | {name: np.float32(getattr(model, name) * one) for name, one in zip(GIVEN, factors, strict=True)}


def from_powers(least, most):
    return lambda shape: 10 ** np.random.default_rng(0).uniform(least, most, shape)


def at_rest(model, qpos):
    data = mujoco.MjData(model)
    return {name: np.float32([getattr(data, name)] * len(qpos)) for name in (*play.STATE, "ctrl")} | {
        "qpos": np.float32(qpos)
    }


def causes_in(physics, states):
    """Holds the motion after a step from each state to C's, and returns what was redone."""
    in_c = reference.Reference(reference.converged(physics.model), physics.substeps, (), physics.given)
    with redoing.on_trial() as causes:
        ours = play.stepped(physics, states)
    comparison = in_c.compare(states, ours)
    assert comparison.error <= reference.TOLERANCE and len(comparison.excused) <= len(ours["qpos"]) / 50, comparison
    return causes


@pytest.mark.parametrize(
    "factors",
    [
        {"friction": 0.0},
        {"friction": 0.01},
        {"friction": from_powers(-3, 0)},
        {"mass": 1e-3},
        {"mass": from_powers(-4, 2)},
    ],
)
def test_low_friction_and_small_masses_give_the_step_of_c(factors):
    assert causes_in(sled(), sled_states(**factors))[Cause.CONDITIONING] > 10


def test_usual_randomisation_stays_in_vector_code():
    assert not causes_in(sled(), sled_states(from_powers(-0.5, 0.3), from_powers(-0.2, 0.2)))


def test_the_solver_does_not_stop_early_under_accelerations_that_damping_takes_back():
    model = zoo.model("joints")
    states = probes.sample(model).states
    damping = np.tile(np.float32(model.dof_damping), (len(states["qpos"]), 1))
    damping[:, 2] = 20
    causes_in(SimdPhysics(model, 2, given=("dof_damping",)), states | {"dof_damping": damping})


def test_only_the_doubtful_envs_are_redone_with_their_reads_at_any_depth_of_vmap():
    usual, icy = (reference.rows(sled_states(friction), range(60)) for friction in (1.0, 0.0))
    mixed = {name: np.stack([usual[name], icy[name]], axis=1) for name in usual}
    mixed["qvel"][7, 0, 0] = np.nan
    state, given = (play.PhysicsState(*map(mixed.get, play.STATE))), {name: mixed[name] for name in GIVEN}
    before = redone_steps()
    after, derived = jax.device_get(jax.jit(jax.vmap(jax.vmap(sled().step)))(state, mixed["ctrl"], given))
    assert 10 < redone_steps() - before <= 60 and np.isnan(after.qvel[7, 0]).all()
    np.testing.assert_array_equal(
        *(np.delete(x, 7, 0) for x in (after.qvel[:, 0], play.stepped(sled(), usual)["qvel"]))
    )
    expected = reference.Reference(reference.converged(sled().model), 3, ("cfrc_ext",), GIVEN).step(icy)["cfrc_ext"]
    assert abs(expected).max() > 10
    np.testing.assert_allclose(derived["cfrc_ext"][:, 1], expected, rtol=1e-4, atol=1e-3)


def test_a_foot_that_fills_the_collider_of_a_height_field_is_redone():
    spec = mujoco.MjSpec.from_string("""<mujoco>
      <asset><hfield name="h" nrow="41" ncol="41" size=".5 .5 .01 .1"/></asset>
      <worldbody><geom type="hfield" hfield="h"/><body><freejoint/><geom type="box" size=".1 .07 .02"/></body>
      </worldbody></mujoco>""")
    spec.hfield("h").userdata = np.eye(1, 41 * 41).ravel()
    model, turns = spec.compile(), np.linspace(0.1, 1.4, 12)
    qpos = [[0.013, 0.021, 0.0195, np.cos(turn), 0, 0, np.sin(turn)] for turn in turns]
    assert causes_in(SimdPhysics(model, 2), at_rest(model, qpos)) == {Cause.ROOM: 12}


def box(option=""):
    return mujoco.MjModel.from_xml_string(f"""<mujoco><option {option}/><worldbody><geom type="plane" size="1 1 1"/>
      <body><freejoint/><geom type="box" size=".1 .2 .3"/></body></worldbody></mujoco>""")


@pytest.mark.parametrize(
    ("module", "limit", "value", "cause"),
    [(slots, "MOST_SLOTS", 3, Cause.ROOM), (newton, "MOST_ROUNDS", 2, Cause.CONVERGENCE)],
)
def test_a_step_past_a_limit_of_the_kernel_is_redone(monkeypatch, tmp_path, module, limit, value, cause):
    monkeypatch.setenv("JAXRL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(module, limit, value)
    states = at_rest(box(), [[0, 0, height, 1, 0, 0, 0] for height in (0.299, 0.4)])
    states["qvel"][:, :2] = 0.3, -1
    assert causes_in(SimdPhysics(box(), 1), states) == {cause: 1}


def test_a_fast_spin_under_runge_kutta_is_redone():
    model = box('integrator="RK4" timestep=".01"')
    states = at_rest(model, [[0, 0, 1, 1, 0, 0, 0]] * 2)
    states["qvel"][:, 3:] = [1, 2, 30], [10, 20, 300]
    assert causes_in(SimdPhysics(model, 1), states) == {Cause.SPIN: 1}


def test_the_program_has_no_host_callback():
    states = reference.rows(sled_states(), [0])
    arguments = play.PhysicsState(*map(states.get, play.STATE)), states["ctrl"], {name: states[name] for name in GIVEN}
    text = jax.jit(jax.vmap(sled().step)).lower(*arguments).as_text()
    assert "jaxrl_simd" in text and "callback" not in text


def test_an_error_while_redoing_is_raised(monkeypatch):
    def fail(*_, **__):
        raise MemoryError("no room")

    monkeypatch.setattr(redoing.MujocoPhysics, "advance", fail)
    with pytest.raises(jax.errors.JaxRuntimeError, match="MemoryError: no room"):
        play.stepped(sled(), sled_states(0.0))


def test_a_model_that_would_often_be_redone_computes_in_float64():
    model = mujoco.MjModel.from_xml_string(SLED)
    before, choice = redone_steps(), backends.load(model, 1, "auto", "cpu", ranges=VariationRange((1,), (0.06, 1)))
    assert (choice.physics.name, choice.physics.double, redone_steps()) == ("simd", True, before)


class OnIce(jaxrl.MujocoTask):
    model = mujoco.MjSpec.from_string(SLED)
    max_episode_steps: int = 40

    @hook
    def fields(self, notes):
        return {"geom_friction": 0 * self.model.geom_friction}

    def observe(self, data):
        return data.qvel

    def reward(self, before, action, after):
        return 1.0


def test_a_run_on_ice_has_whole_episodes_counts_its_steps_and_says_that_it_is_slowed(monkeypatch):
    monkeypatch.setattr(redoing, "_SECONDS_TO_JUDGE", 0.0)
    trainer = jaxrl.Trainer(OnIce(), "a2c", total_steps=640, num_envs=8, eval_episodes=4, physics="simd")
    with pytest.warns(UserWarning, match="of the time goes on env steps.*too stiff") as told:
        summary = trainer.run().summary
    assert sum("of the time goes" in str(one.message) for one in told) == 1
    assert summary["members"][0]["eval_return"] == 40 and summary["nonfinite_steps"] == 0
    assert 100 < summary["redone_steps"] <= summary["steps"]


def test_a_process_ends_cleanly_with_steps_still_being_redone():
    script = f"""
import jax
from jaxrl.physics import Simulator
sim = Simulator(__import__("mujoco").MjModel.from_xml_string({SLED!r}), varies="geom_friction", physics="simd")
data = sim.make_data()
data = data.replace(geom_friction=0 * data.geom_friction)
jax.jit(lambda data: jax.lax.fori_loop(0, 3000, lambda _, data: sim.step(data), data))(data)
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert ended.returncode == 0 and "Traceback" not in ended.stderr, ended.stderr
