"""How `auto` chooses: the check of each model against C MuJoCo, the precision, and the speed."""

import itertools
import time

import mujoco
import numpy as np
import pytest

from jaxrl.physics import backends
from jaxrl.physics.base import VariationRange
from jaxrl.physics.check import probes, verification
from jaxrl.physics.models import pairs
from jaxrl.physics.simd import backend as simd_backend
from tests.physics import zoo


def scene(size, geom="", option="", fixed='<geom type="plane" size="5 5 .1"/>'):
    """A ball. Each test gives it a size of its own, so that no verdict is in the cache."""
    return mujoco.MjModel.from_xml_string(f"""
    <mujoco>
      <option {option}/>
      <worldbody>{fixed}<body pos="0 0 .1"><freejoint/><geom size="{size}" {geom}/></body></worldbody>
    </mujoco>""")


def spoil(monkeypatch, when, precisions):
    """Makes the `simd` kernels of these precisions add 1 cm/s to the velocity at some states."""
    run = simd_backend.SimdPhysics._run

    def spoilt(self, substeps, reads, state, ctrl, given):
        after, derived = run(self, substeps, reads, state, ctrl, given)
        return after._replace(qvel=after.qvel + 0.01 * when(state) * (self.double in precisions)), derived

    monkeypatch.setattr(simd_backend.SimdPhysics, "_run", spoilt)


@pytest.mark.parametrize("name", ["shapes", "solids"])
def test_the_probe_states_touch_with_each_kind_of_pair(name):
    model = zoo.model(name)
    data, touched = mujoco.MjData(model), []
    for data.qpos in probes.sample(model).states["qpos"]:
        mujoco.mj_fwdPosition(model, data)
        touched += {pairs.shapes(model, contact.geom) for contact in data.contact if contact.dist < 0}
    assert min(touched.count(pair.shapes) for pair in pairs.may_touch(model)) >= 5


def test_a_choice_has_its_reason_error_and_speed():
    choice = backends.load(scene(0.0711), 1, "auto", "cpu")
    assert (choice.physics.name, choice.physics.double, choice.note) == ("simd", False, None)
    assert "agrees with C MuJoCo" in choice.reason and 0 < choice.error < 1e-4 and choice.speedup > 1


def test_a_fault_far_from_the_start_is_found_and_the_verdict_is_kept(monkeypatch):
    model = scene(0.0712, fixed='<geom type="box" size=".1 .1 .1" pos="3 2 1"/>')
    spoil(monkeypatch, lambda state: state.qpos[0] > 2, precisions=(False, True))
    choice = backends.load(model, 1, "auto", "cpu")
    assert choice.physics.name == "mujoco" and choice.error == pytest.approx(0.01, rel=0.1)
    assert f"`simd` differs from it on this model by a relative error of {choice.error:.1e} in qvel" in choice.note
    monkeypatch.delattr(verification, "measure")
    choice = backends.load(model, 1, "simd")
    assert (
        choice.physics.name == "simd"
        and f"error of {choice.error:.1e} in qvel" in choice.note
        and "physics=mujoco" in choice.note
    )


def test_simd_computes_in_float64_if_float32_misses_at_one_state(monkeypatch):
    model = scene(0.0713)
    spoil(monkeypatch, lambda state: (state.qpos == np.float32(model.qpos0)).all(), precisions=(False,))
    choice = backends.load(model, 1, "auto", "cpu")
    assert (choice.physics.name, choice.physics.double, choice.note) == ("simd", True, None)
    assert "float64" in choice.reason


@pytest.mark.parametrize(("option", "ranges"), [("", VariationRange((1,), (0.01, 1))), ('impratio="10"', None)])
def test_a_low_random_friction_or_a_high_impratio_takes_float64_at_once(option, ranges):
    choice = backends.load(scene(0.0714, option=option), 1, "auto", "cpu", ranges=ranges)
    assert (choice.physics.name, choice.physics.double, choice.note) == ("simd", True, None)


def test_auto_passes_over_a_kernel_that_is_slower_than_c(monkeypatch):
    """Every call of the kernel is made to keep the CPU busy for a while."""

    def slowly(result):
        until = time.process_time() + 0.01
        while time.process_time() < until:
            pass
        return result

    monkeypatch.setattr(verification.jax, "block_until_ready", slowly)
    choice = backends.load(scene(0.0715), 1, "auto", "cpu")
    assert choice.physics.name == "mujoco" and choice.speedup < 1 and f"{choice.speedup:.0%} of its" in choice.note
    assert backends.load(scene(0.0715), 1, "simd").physics.name == "simd"


def test_a_few_disturbed_rounds_of_timing_do_not_change_the_choice(monkeypatch):
    rounds, wait = itertools.count(), verification.jax.block_until_ready
    monkeypatch.setattr(
        verification.jax, "block_until_ready", lambda result: (time.sleep(0.02 * (next(rounds) < 4)), wait(result))
    )
    assert backends.load(scene(0.0716), 1, "auto", "cpu").physics.name == "simd"


def test_a_model_whose_solver_stops_short_in_c_runs_on_simd_with_a_note():
    choice = backends.load(scene(0.0717, option='iterations="1" ls_iterations="2"'), 1, "auto", "cpu")
    assert choice.physics.name == "simd" and choice.error < 1e-4
    assert "to convergence" in choice.note and "opt.iterations=1" in choice.note and "relative error" in choice.note


def test_mjx_runs_an_inexact_model_with_a_note_if_it_is_named(monkeypatch):
    monkeypatch.setattr(verification, "verdict", lambda *_: verification.Verdict(2e-4, "qvel"))
    choice = backends.load(scene(0.0718, 'friction="0" priority="1"'), 1, "mjx")
    assert (
        choice.physics.name == "mjx" and "relative error of 2.0e-04" in choice.note and "geom_friction" in choice.note
    )
