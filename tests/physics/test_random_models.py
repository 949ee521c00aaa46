"""Random models on `simd` against C MuJoCo, on every state, with random inputs, varied fields and reads."""

import mujoco
import numpy as np
import pytest

from jaxrl.physics import backends, fields, support
from jaxrl.physics.base import INPUTS, READABLE
from jaxrl.physics.check import probes, reference
from tests.physics import random_models
from tests.physics.play import assert_agrees

QUICK, ALL = 2, 100
NO_SOFTNESS = 60
"""This model has an equality with an `invweight` of zero. C's own solver stops short on it, which the note says."""


def job(seed):
    """Returns a model, with the substeps, reads and given values to build a back end for."""
    model, rng = mujoco.MjModel.from_xml_string(random_models.xml(seed)), np.random.default_rng([seed, 1])
    values = {name: np.asarray(support.value_of(model, name)) for name in fields.FOLLOWED}
    numbers = [name for name, value in values.items() if value.dtype.kind == "f" and value.size]

    def some(names, share):
        return tuple(name for name in names if name == "sensordata" or rng.random() < share)

    given = some(INPUTS, 0.5) + some(numbers, rng.choice([0, 0.1]))
    if (model.wrap_prm[model.wrap_type >= int(mujoco.mjtWrap.mjWRAP_SPHERE)] >= 0).any():
        given = tuple(name for name in given if name != "wrap_prm")  # It holds the numbers of side sites, which stay.
    return model, int(rng.integers(1, 3)), some(READABLE, 0.1), given


@pytest.mark.redoes(60)  # Of some 400 states. Most models leave none to C.
@pytest.mark.parametrize("seed", [n if n < QUICK else pytest.param(n, marks=pytest.mark.headline) for n in range(ALL)])
def test_a_random_model_agrees_with_c(seed):
    """The states are not those on which the back end's own check chose its precision."""
    model, substeps, reads, given = job(seed)
    choice = backends.load(model, substeps, "simd", reads=reads, given=given)
    assert choice.agrees and (choice.note is None or seed == NO_SOFTNESS)
    states = probes.sample(reference.converged(model), seed=1).states
    assert_agrees(choice.physics, states | probes.given_values(model, given, len(states["qpos"])))


@pytest.mark.redoes(200)
def test_a_connect_with_no_softness_is_left_to_c():
    model = mujoco.MjModel.from_xml_string("""<mujoco><worldbody><body name="ball"><joint type="ball"/>
      <geom size=".08"/></body></worldbody>
      <equality><connect body1="ball" anchor=".08 -.04 -.05"/></equality></mujoco>""")
    assert model.body_invweight0[1, 0] == 0
    assert_agrees(backends.load(model, 1, "simd").physics, probes.sample(reference.converged(model), seed=1).states)


def test_the_random_models_have_each_kind_of_part():
    models = [mujoco.MjModel.from_xml_string(random_models.xml(seed)) for seed in range(ALL)]
    for name in ("opt.integrator", "opt.cone", "jnt_type", "geom_type", "eq_type", "actuator_dyntype"):
        used = {label.partition("_")[2] for model in models for label in support.choices(model, name)}
        assert used == set(support.supported(name, "simd")), name
    assert set(np.concatenate([model.geom_condim for model in models])) == {1, 3, 4, 6}
    assert len(set(np.concatenate([model.sensor_type for model in models]))) > 30
