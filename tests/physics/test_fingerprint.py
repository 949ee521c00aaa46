"""What a model's fingerprint notices, and what it passes over."""

import copy
import json

import mujoco
import numpy as np
import pytest

from jaxrl.physics.models import fingerprint

XML = """
<mujoco>
  <option timestep="0.002"/>
  <asset>
    <mesh name="cube" scale="0.1 0.1 0.1" vertex="1 1 1 1 1 -1 1 -1 1 1 -1 -1 -1 1 1 -1 1 -1 -1 -1 1 -1 -1 -1"/>
    <hfield name="land" nrow="80" ncol="80" size="1 1 1 1"/>
  </asset>
  <worldbody>
    <geom type="hfield" hfield="land" rgba="1 0 0 1"/>
    <body name="arm">
      <joint name="elbow" damping="0.5"/><geom name="hand" type="mesh" mesh="cube" density="1000"/><!---->
    </body>
  </worldbody>
  <actuator><position name="servo" joint="elbow" kp="50"/></actuator>
</mujoco>
"""
MODEL = mujoco.MjModel.from_xml_string(XML)
STORED = json.loads(json.dumps(fingerprint.of(MODEL, 4), allow_nan=False))


@pytest.mark.parametrize(
    ("old", "new", "phrase"),
    [
        ('kp="50"', 'kp="5"', "actuator_gainprm of 'servo' was 50 and is 5"),
        ('damping="0.5"', 'damping="0.5001"', "dof_damping of 'elbow' was 0.5 and is 0.5001"),
        ('density="1000"', 'density="500"', "body_mass of 'arm' was 8 and is 4"),
        ('timestep="0.002"', 'timestep="0.004"', "opt.timestep was 0.002 and is 0.004"),
        ('scale="0.1 ', 'scale="0.2 ', "geom_mesh of 'hand' was -0.1 and is -0.2"),
        ("<!---->", "<site/>", "nsite was 0 and is 1"),
    ],
)
def test_an_edit_is_named(old, new, phrase):
    found = fingerprint.differences(STORED, mujoco.MjModel.from_xml_string(XML.replace(old, new)), 4)
    assert any(one.startswith(phrase) for one in found), found


def test_one_cell_of_a_large_field_and_the_substeps_count():
    model = copy.copy(MODEL)
    model.hfield_data[3210] = 0.01
    assert fingerprint.differences(STORED, model, 5) == ["substeps was 4 and is 5", "hfield_data has other values"]


def test_looks_rounding_other_principal_axes_and_other_versions_fields_are_no_edit():
    model = mujoco.MjModel.from_xml_string(XML.replace("1 0 0 1", "0 1 0 1").replace("<!---->", "<light/>"))
    for field in (model.body_mass, model.body_inertia, model.actuator_gainprm, model.mesh_vert):
        field[:] = np.nextafter(field, np.array(np.inf, field.dtype))
    model.body_iquat[1] = 0.8, 0, 0.6, 0  # Any axes are principal for a cube.
    model.geom_quat[1] = 0.5, 0.5, 0.5, 0.5
    stored = {name: values for name, values in STORED.items() if name != "geom_margin"} | {"geom_gone": [1.0]}
    assert fingerprint.differences(stored, model, 4) == []
