"""Every field, flag and enum value of MjModel agrees with C MuJoCo, has no effect on a step, or is declined by name."""

import copy
import functools
import itertools

import mujoco
import numpy as np
import pytest

from jaxrl import ConfigError
from jaxrl.physics import backends, fields, support
from jaxrl.physics.base import VariationRange
from jaxrl.physics.check import probes
from jaxrl.physics.check.reference import Reference
from jaxrl.physics.models import pairs
from tests.physics import zoo
from tests.physics.play import assert_agrees, built, stepped


@functools.cache
def states(name):
    return probes.sample(zoo.model(name)).states


def in_c(name, model=None):
    results = Reference(model or zoo.model(name), 1).step(states(name))
    return np.hstack(list(results.values()))


unchanged = functools.cache(in_c)


def effect(name, field, change):
    """How far a change to a field moves C's step, at the 97th percentile of the model's states."""
    model = copy.copy(zoo.model(name))
    owner = model.opt if field.startswith("opt.") else model
    setattr(owner, field.removeprefix("opt."), change(support.value_of(model, field)))
    return np.quantile(np.abs(in_c(name, model) - unchanged(name)).max(axis=1), 0.97)


@pytest.mark.parametrize("name", zoo.MODELS)
def test_each_model_of_the_zoo_agrees_with_c_on_simd(name):
    physics = built(zoo.model(name), 1, "simd")
    assert_agrees(physics, states(name))
    assert not physics.double and np.quantile(errors(physics, name), 0.99) < 1e-4


@pytest.mark.headline
@pytest.mark.parametrize(
    "name", [name if name == "linkage" else pytest.param(name, marks=pytest.mark.slow) for name in zoo.IN_BOTH]
)
@pytest.mark.accelerator
def test_each_model_of_the_zoo_agrees_with_c_on_mjx(name):
    choice = backends.load(zoo.model(name), 1, "mjx")
    assert choice.note is None and np.quantile(errors(choice.physics, name), 0.99) < 1e-4


@pytest.mark.slow
@pytest.mark.accelerator
@pytest.mark.parametrize("name", zoo.IN_BOTH)
def test_each_model_of_the_zoo_agrees_with_c_on_warp(name):
    choice = backends.load(zoo.model(name), 1, "warp")
    assert choice.note is None and np.quantile(errors(choice.physics, name), 0.99) < 1e-4


def errors(physics, name):
    differences = np.hstack(list(stepped(physics, states(name)).values())) - unchanged(name)
    return (np.abs(differences) / (1 + np.abs(unchanged(name)))).max(axis=1)


@pytest.mark.parametrize("field", fields.FOLLOWED + fields.FOLLOWED_BY_SIMD)
def test_each_followed_field_matters_to_a_model_of_the_zoo(field):
    """So a back end that dropped the field would fail one of the tests above."""

    def changed(value):
        if field.endswith(("condim", "pair_dim")):
            return np.ones_like(value)
        if np.asarray(value).dtype.kind != "f":
            return np.zeros_like(value)
        return np.roll(value, 1, axis=-1) if field.endswith("quat") else 0.3 * value

    names = zoo.IN_BOTH if field in fields.FOLLOWED else zoo.MODELS
    assert any(
        np.size(support.value_of(zoo.model(name), field)) and effect(name, field, changed) > 2e-4 for name in names
    )


@pytest.mark.parametrize("field", support.CHOICES | support.FLAGS)
def test_each_supported_value_is_in_a_model_of_the_zoo(field):
    def used(names):
        return {label.partition("_")[2] for name in names for label in support.choices(zoo.model(name), field)}

    only_in_inexact_pairs = {"HFIELD", "MESH"} if field == "geom_type" else set()
    inexact = only_in_inexact_pairs | set(support.INEXACT_CHOICES.get(field, "").split())
    assert used(zoo.IN_BOTH) == set(support.supported(field, "mjx")) - inexact
    assert used(zoo.MODELS) == set(support.supported(field, "simd"))


def test_the_zoo_has_each_pair_of_shapes():
    def used(names):
        return {pair.shapes for name in names for pair in pairs.may_touch(zoo.model(name))}

    solids = ("sphere", "capsule", "ellipsoid", "cylinder", "box", "mesh")
    on_ground = itertools.product(("plane", "hfield"), solids)
    assert used(zoo.IN_BOTH) == set(support.EXACT_PAIRS)
    assert used(zoo.MODELS) == {*on_ground, *itertools.combinations_with_replacement(solids, 2)}


def test_unused_numbers_do_not_move_cs_step():
    arrays = [
        name for name in fields.UNUSED if np.asarray(support.value_of(zoo.model("shapes"), name)).dtype.kind == "f"
    ]
    assert {"geom_rgba", "site_size", "opt.magnetic"} < set(arrays)
    for name in ("shapes", "tendons"):
        assert not any(
            effect(name, field, lambda value: value + 0.05) > 1e-9
            for field in arrays
            if np.size(support.value_of(zoo.model(name), field))
        )


def test_each_field_is_in_exactly_one_list():
    lists = [names for name, names in vars(fields).items() if name.isupper()]
    listed = [name for names in [*lists, support.CHOICES, support.FLAGS] for name in names]
    assert sorted(listed) == sorted(support.field_names(zoo.model("shapes")))


def assert_declined(model, named, by=("simd", "mjx"), **more):
    for backend in by:
        with pytest.raises(ConfigError, match=f"physics={backend} does not support .*{named}.*use physics=mujoco"):
            backends.load(model, 1, backend, **more)
        choice = backends.load(model, 1, "auto", "cpu" if backend == "simd" else "gpu", **more)
        assert choice.physics.name == "mujoco" and named in choice.note


ARM = """
<mujoco>
  <extension>{extension}</extension>
  <option {option}><flag {flag}/></option>
  <worldbody>
    <geom name="floor" type="plane" size="1 1 1" {geom}/><site name="fixed"/>{world}
    <body name="arm" pos="0 0 .2">
      <joint name="hinge" axis="0 1 0" {joint}/><geom name="hand" size=".1" pos=".2 0 0" {geom}/><site name="tip"/>
    </body>
  </worldbody>
  <tendon><fixed name="tendon" {tendon}><joint joint="hinge" coef="1"/></fixed></tendon>
  <actuator><general joint="hinge" {actuator}/>{actuators}</actuator>
  {more}
</mujoco>
"""


def arm(**parts):
    names = ("extension", "option", "flag", "geom", "world", "joint", "tendon", "actuator", "actuators", "more")
    return mujoco.MjModel.from_xml_string(ARM.format(**dict.fromkeys(names, "") | parts))


LACKING = {
    "opt.noslip_iterations": {"option": 'noslip_iterations="3"'},
    "opt.disableactuator": {"option": 'actuatorgroupdisable="0"'},
    "nflex": {
        "world": '<flexcomp name="rope" type="grid" dim="1" count="2 1 1" pos="0 1 1"><edge damping="1"/></flexcomp>'
    },
    "nplugin": {
        "extension": '<plugin plugin="mujoco.sensor.touch_grid"/>',
        "more": '<sensor><plugin plugin="mujoco.sensor.touch_grid" objtype="site" objname="tip">'
        '<config key="size" value="2 2"/><config key="fov" value="45 45"/><config key="gamma" value="0"/>'
        '<config key="nchannel" value="1"/></plugin></sensor>',
    },
    "nplastic": {"joint": 'stiffness="1" springyield=".1"'},
    "jnt_stiffnesspoly": {"joint": 'stiffness="1 2 3"'},
    "jnt_springyield": {"joint": 'stiffness="1" springyield=".1"'},
    "dof_dampingpoly": {"joint": 'damping="1 2 3"'},
    "geom_surfacevel": {"geom": 'surfacevel="1 0 0 0 0 0"'},
    "geom_adhesion": {"geom": 'adhesion="1"'},
    "geom_fluid": {"geom": 'fluidshape="ellipsoid"', "option": 'density="1"'},
    "pair_adhesion": {"more": '<contact><pair geom1="floor" geom2="hand" adhesion="1"/></contact>'},
    "tendon_stiffnesspoly": {"tendon": 'stiffness="1 2 3"'},
    "tendon_dampingpoly": {"tendon": 'damping="1 2 3"'},
    "tendon_springyield": {"tendon": 'stiffness="1" springyield=".1"'},
    "actuator_actearly": {"actuator": 'dyntype="filter" actearly="true"'},
    "actuator_history": {"actuator": 'nsample="3"'},
    "actuator_delay": {"actuator": 'nsample="3" delay=".004"'},
    "actuator_damping": {"actuator": 'damping="1"'},
    "actuator_dampingpoly": {"actuator": 'damping="1 2 3"'},
    "actuator_armature": {"actuator": 'armature="1"'},
    "actuator_cranklength": {"actuators": '<motor cranksite="tip" slidersite="fixed" cranklength="1"/>'},
}


@pytest.mark.parametrize("field", fields.LACKING)
def test_a_lacking_feature_is_declined_by_name(field):
    assert_declined(arm(**LACKING[field]), field)


@pytest.mark.parametrize("field", fields.FOLLOWED_BY_SIMD)
def test_a_feature_of_simd_alone_is_declined_by_mjx(field):
    assert_declined(arm(**LACKING[field]), field, by=["mjx"])
    assert support.lacking(arm(**LACKING[field]), "simd") == []


def test_a_lacking_feature_is_declined_if_it_may_be_given_later():
    assert_declined(arm(), "geom_surfacevel", given=("geom_surfacevel",))


@pytest.mark.parametrize(
    ("field", "attributes"),
    [("sensor_history", ""), ("sensor_delay", 'delay=".004"'), ("sensor_interval", 'interval=".01"')],
)
def test_a_sensor_with_a_history_is_declined_only_if_it_is_read(field, attributes):
    model = arm(more=f'<sensor><jointpos joint="hinge" nsample="3" {attributes}/></sensor>')
    assert_declined(model, field, reads=("sensordata",))
    assert support.lacking(model, "simd") == []


def test_a_model_with_no_joints_is_declined():
    assert_declined(mujoco.MjModel.from_xml_string("<mujoco/>"), "no joints")


@pytest.mark.parametrize(
    ("parts", "named"),
    [
        ({"flag": 'override="enable"'}, "mjENBL_OVERRIDE"),
        ({"flag": 'diagexact="enable"'}, "mjENBL_DIAGEXACT"),
        ({"option": 'integrator="discrete"'}, "mjINT_DISCRETE"),
        ({"actuators": '<adhesion body="arm" ctrlrange="0 1"/>'}, "mjTRN_BODY"),
        ({"actuator": 'gaintype="user"'}, "mjGAIN_USER"),
        ({"option": 'integrator="implicit"'}, "mjINT_IMPLICIT"),
    ],
)
def test_another_value_is_declined_by_name(parts, named):
    assert_declined(arm(**parts), named)


@pytest.mark.parametrize(
    ("parts", "named"),
    [
        ({"option": 'integrator="RK4"', "actuator": 'dyntype="filter"'}, "actuator_dyntype"),
        ({"option": 'integrator="implicitfast" density="1"'}, "fluid drag"),
    ],
)
def test_a_combination_that_mjx_lacks_is_declined_by_name(parts, named):
    assert_declined(arm(**parts), named, by=["mjx"])


def test_what_a_newer_mujoco_adds_is_declined(monkeypatch):
    model = arm()
    model.opt.disableflags = 1 << 29
    assert support.lacking(model, "simd") == [f"the value {1 << 29} (opt.disableflags)"]
    monkeypatch.setattr(mujoco.MjModel, "geom_magnetism", 0, raising=False)
    assert_declined(arm(geom='friction=".77"'), "geom_magnetism")


@pytest.mark.parametrize(
    ("parts", "named"),
    [
        ({"world": '<geom type="ellipsoid" size=".1 .2 .1"/>'}, "contacts of sphere with ellipsoid"),
        ({"geom": 'friction="0"'}, "geom_friction"),
        ({"more": '<contact><pair geom1="floor" geom2="hand" friction=".01"/></contact>'}, "geom_friction"),
        ({"joint": 'range="-1 1" margin=".05"'}, "jnt_margin"),
        ({"tendon": 'range="-.01 .01" margin=".05"'}, "tendon_margin"),
        ({"geom": 'solimp=".9 .5 .01"'}, "geom_solimp"),
        ({"option": 'integrator="implicitfast"', "tendon": 'damping="1"'}, "tendon_damping"),
        ({"option": 'integrator="implicitfast"', "actuators": '<velocity site="tip"/>'}, "damped actuator"),
        ({"more": '<equality><weld body1="arm"/></equality>'}, "mjEQ_WELD"),
    ],
)
def test_auto_passes_over_mjx_where_it_is_known_to_be_inexact(parts, named):
    choice = backends.load(arm(**parts), 1, "auto", "gpu")
    assert choice.physics.name == "mujoco" and named in choice.note


def test_the_lowest_random_friction_counts_and_a_contact_without_friction_does_not():
    assert "geom_friction" in backends.load(arm(), 1, "auto", "gpu", ranges=VariationRange((1,), (0.01, 1))).note
    assert support.inexact(arm(geom='friction="0" condim="1"'), "mjx") == []
