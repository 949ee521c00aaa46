"""The check of each model against C MuJoCo, and whole trajectories of the contacts that MJX gets wrong."""

import jax
import mujoco
import numpy as np
import pytest

from jaxrl.physics import backends, colliders, pairs, probes, simd_backend, solver, support, verification
from jaxrl.physics.base import rest
from tests.physics import zoo

FLOOR = '<geom type="plane" size="5 5 .1"/>'


def scene(fixed, body, geom, qvel="0 0 0 0 0 0", option=""):
    return mujoco.MjModel.from_xml_string(f"""
    <mujoco>
      <option {option}/>
      <worldbody>{fixed}<body {body}><freejoint/><geom {geom}/></body></worldbody>
      <keyframe><key qvel="{qvel}"/></keyframe>
    </mujoco>""")


TRAJECTORIES = {
    "a sole lands askew": (FLOOR, 'pos="0 0 .03" euler="4 -2 0"', 'type="box" size=".12 .05 .01" mass="15"'),
    "a post is shoved": (FLOOR, 'pos="0 0 .3"', 'type="capsule" size=".06 .24"', ".8 -.3 0 0 0 0"),
    "a dart hits a wall": (
        '<geom type="plane" size="5 5 .1" pos=".5 0 0" zaxis="-1 0 0"/>',
        'zaxis="1 0 0"',
        'type="capsule" size=".04 .2"',
        "1.7 .4 0 0 0 0",
    ),
    "a log lands along another": (
        '<geom type="capsule" size=".06" fromto="-.6 0 0 .6 0 0"/>',
        'pos="0 0 .15"',
        'type="capsule" size=".06" fromto="-.3 0 0 .3 0 0"',
    ),
    "a wheel rolls": (FLOOR, 'pos="0 0 .11" euler="85 0 0"', 'type="cylinder" size=".1 .03"', "1 0 0 0 0 0"),
}


@pytest.mark.parametrize("name", TRAJECTORIES)
def test_300_steps_from_a_keyframe_follow_c(name):
    model = scene(*TRAJECTORIES[name])
    (physics, note), data = backends.load(model, 1, "auto", "cpu"), mujoco.MjData(model)
    assert (physics.name, note) == ("simd", None)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    step, state, contacts = jax.jit(physics.step), rest(model)._replace(qvel=np.float32(data.qvel)), 0
    for _ in range(300):
        state, _ = step(state, np.zeros(0, np.float32))
        mujoco.mj_step(model, data)
        contacts += data.ncon
        np.testing.assert_allclose(np.hstack([state.qpos, state.qvel]), np.hstack([data.qpos, data.qvel]), atol=1e-3)
    assert contacts > 0


def test_the_probe_states_touch_with_each_kind_of_pair():
    model = zoo.model("shapes")
    data, touched = mujoco.MjData(model), []
    for data.qpos in probes.sample(model)[0].qpos:
        mujoco.mj_fwdPosition(model, data)
        touched += {pairs.shapes(model, contact.geom) for contact in data.contact if contact.dist < 0}
    assert min(touched.count(shapes) for shapes in support.EXACT_PAIRS) >= 5


def test_a_fault_that_no_list_knows_is_found_and_the_verdict_is_kept(monkeypatch):
    """The box is far from the ball at the start, and its contact is made a millimetre too deep."""
    model, right = scene('<geom type="box" size=".1 .1 .1" pos="3 2 1"/>', "", 'size=".0712"'), colliders.sphere_box
    monkeypatch.setattr(
        colliders, "sphere_box", lambda *both: [one._replace(dist=one.dist - 1e-3) for one in right(*both)]
    )
    physics, note = backends.load(model, 1, "auto", "cpu")
    assert physics.name == "mujoco" and "`simd` differs from it on this model by a relative error of" in note
    monkeypatch.delattr(verification, "measure")
    physics, note = backends.load(model, 1, "simd")
    verdict = verification.verdict(simd_backend.SimdPhysics(model, 1), None, "cpu")
    assert physics.name == "simd" and f"error of {verdict.error:.1e} in qvel" in note and "physics=mujoco" in note
    assert 1e-3 < verdict.error < 1e-1 and not verdict.stopped_short


def test_the_compiled_solver_gives_nan_at_its_limit_on_rounds(monkeypatch):
    """The kernel's fast maths takes values to be finite, and must still not lose this one."""
    monkeypatch.setattr(solver, "BLOCK_ROUNDS", 1)
    monkeypatch.setattr(solver, "ROUNDS_PER_ROW", 0)
    model = scene(FLOOR, 'pos="0 0 .1"', 'type="box" size=".0731 .05 .04"')
    state, ctrl = probes.sample(model)
    ours = np.asarray(jax.vmap(simd_backend.SimdPhysics(model, 3).step)(state, ctrl)[0].qvel)
    finished = np.isfinite(ours).all(axis=1)
    assert 10 < finished.sum() < len(finished) - 10
    expected = verification.step_in_c(model, 3, (), state, ctrl)["qvel"]
    np.testing.assert_allclose(ours[finished], expected[finished], atol=1e-3)


def test_a_model_whose_solver_stops_short_in_c_is_told_so():
    model = scene(*TRAJECTORIES["a sole lands askew"], option='iterations="1" ls_iterations="2"')
    physics, note = backends.load(model, 1, "auto", "cpu")
    assert physics.name == "mujoco" and "opt.iterations=1" in note


def test_a_back_end_that_is_named_runs_an_inexact_model_with_a_note():
    physics, note = backends.load(scene(FLOOR[:-2] + ' friction="0"/>', "", 'size=".1" friction="0"'), 1, "simd")
    assert physics.name == "simd" and "relative error of" in note and "geom_friction" in note
