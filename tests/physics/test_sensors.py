"""The vector engine's sensors, against C MuJoCo's."""

import itertools

import mujoco
import numpy as np
import pytest

from jaxrl import ConfigError
from jaxrl.physics import backends
from jaxrl.physics.base import INPUTS
from jaxrl.physics.check import probes
from tests.physics.mechanisms import TENDONS, arm, check, scattered

SHAPES = ("sphere", "capsule", "ellipsoid", "cylinder", "box")
EVERY_FIELD = "found force torque dist pos normal tangent"
SIGHTS = """
<asset>
  <mesh name="wedge" vertex="0 0 0  .8 0 0  0 .6 0  .1 .1 .7  .5 .5 .4"/>
  <hfield name="hills" size=".8 .7 .3 .1" nrow="3" ncol="4" elevation="0 1 0 .5  .2 .6 1 0  1 0 .3 .8"/>
</asset>
<worldbody>
  <geom type="mesh" mesh="wedge" pos="-.2 -.6 1.4" euler="10 20 30"/>
  <geom type="hfield" hfield="hills" pos=".5 .3 .2" euler="10 0 30"/>
  <geom type="plane" size="1.5 0 .1"/><geom size="2" rgba="0 0 0 0"/>
  {shapes}
  <body name="stand" pos="1 1 1"><geom size=".1"/><site name="stand" euler="10 20 30"/></body>
  <camera name="lens" pos="0 -3 1" euler="80 0 5" resolution="64 48" sensorsize=".04 .03" focal=".05 .06"/>
  <camera name="facing" pos="3 -1 2" mode="targetbody" target="lower" resolution="64 48" fovy="50"/>
  <camera name="watching" pos="1 -1 2" mode="targetbodycom" target="lower"/>
  <body name="rig" pos="0 -1 1">
    <joint axis="1 1 0"/><geom size=".05" pos=".1 0 0"/><camera name="riding" pos="0 .1 0" euler="10 0 40"/>
    <camera name="tracking" pos="0 0 .2" mode="track"/><camera name="following" pos="0 0 .2" mode="trackcom"/>
  </body>
</worldbody>
"""

PILE = """
<mujoco>
  <option cone="{cone}"/>
  <default><geom condim="6" friction=".8 .02 .01"/><site pos="0 0 -.05" euler="20 30 0"/></default>
  <worldbody>
    <geom name="floor" type="plane" size="5 5 .1" gap=".02"/><site name="zone" type="box" size="1 .1 .2"/>
    <body name="trunk" pos="0 0 .12">
      <freejoint/><geom name="rod" type="capsule" size=".05 .15" euler="0 90 0"/>
      <geom name="knob" size=".07" pos="0 .1 0" condim="3"/>{sites}
      <body name="limb" pos="0 -.15 0"><joint axis="1 0 0"/><geom name="foot" size=".06" pos="0 -.05 0"/>
        <body name="toe" pos=".1 -.05 0"><geom size=".05"/><site name="toe" size=".2"/></body>
      </body>
    </body>
    <body name="ball" pos=".05 0 .3"><freejoint/><geom name="ball" size=".1"/><site name="ball" size=".08"/></body>
  </worldbody>
  <contact><pair geom1="floor" geom2="knob" margin=".005"/></contact>
  <sensor>{sensors}</sensor>
</mujoco>
"""


def sensors_of_the_arm():
    targets = {
        "accelerometer velocimeter gyro magnetometer force torque": ['site="hand"', 'site="loose"', 'site="stand"'],
        "jointpos jointvel jointactuatorfrc": ['joint="shoulder"'],
        "jointlimitpos jointlimitvel jointlimitfrc": ['joint="shoulder"', 'joint="elbow"', 'joint="reach"'],
        "ballquat ballangvel": ['joint="elbow"'],
        "tendonpos tendonvel tendonlimitpos tendonlimitvel tendonlimitfrc": ['tendon="coupling"', 'tendon="cable"'],
        "tendonactuatorfrc": ['tendon="coupling"'],
        "actuatorpos actuatorvel actuatorfrc": ['actuator="servo"'],
        "subtreecom subtreelinvel subtreeangmom": ['body="lower"', 'body="world"'],
        "e_potential e_kinetic clock": [""],
        "gyro": ['site="hand" cutoff=".5"'],
        "camprojection": ['site="hand" camera="lens"', 'site="loose" camera="facing"'],
        "rangefinder": ['site="loose" data="dist dir origin point normal depth"', 'site="hand" cutoff=".7"'],
        "insidesite": [f'site="{shape}" objtype="site" objname="hand"' for shape in SHAPES],
    }
    cameras = [("camera", name) for name in ("riding", "tracking", "following", "facing", "watching")]
    frames = [("body", "lower"), ("xbody", "hand"), ("geom", "knob"), ("site", "loose"), *cameras]
    alone = [f'objtype="{kind}" objname="{name}"' for kind, name in frames]
    relative = [
        f'{one} reftype="{kind}" refname="{name}"'
        for one, (kind, name) in zip(alone, frames[1:] + frames[:1], strict=True)
    ]
    targets["framepos framequat framexaxis frameyaxis framezaxis framelinvel frameangvel"] = alone[:2] + relative
    targets["framelinacc frameangacc"] = alone
    return "".join(
        f"<{kind} {target}/>" for kinds, each in targets.items() for kind in kinds.split() for target in each
    )


def watched_arm(sensors, options="", more=""):
    places = ["1 0 1", "0 1.2 1", "-.5 .5 1", ".3 .5 1.8", ".8 .8 1.5"]
    shapes = "".join(
        f'<geom type="{shape}" size=".25 .3 .2" pos="{place}" euler="20 30 40"/>'
        f'<site name="{shape}" type="{shape}" size=".15 .1 .2" pos=".6 .1 1" euler="20 30 40"/>'
        for shape, place in zip(SHAPES, places, strict=True)
    )
    servo = '<actuator><position name="servo" joint="shoulder" kp="5" gear="2"/></actuator>'
    return arm(f"{SIGHTS.format(shapes=shapes)}{more or TENDONS + servo}<sensor>{sensors}</sensor>", options)


def pile(cone):
    matchings = [
        *("", 'geom1="floor" geom2="rod"', 'geom1="knob" geom2="floor"', 'body1="trunk"', 'body2="ball"'),
        *('subtree1="limb" body2="world"', 'subtree1="ball" subtree2="trunk"', 'site="zone" subtree2="trunk"'),
    ]
    reductions = itertools.cycle(
        [
            f'reduce="none" num="5" data="{EVERY_FIELD} linvel angvel"',
            f'reduce="mindist" num="2" data="{EVERY_FIELD} linvel angvel"',
            f'reduce="netforce" data="{EVERY_FIELD}"',
        ]
    )
    sensors = [f"<contact {ends} {next(reductions)}/>" for ends in matchings]
    sensors += ['<contact body1="trunk" data="force pos" reduce="maxforce" num="3"/>', '<contact body1="toe" num="2"/>']
    sensors += [f'<touch site="{site}"/>' for site in (*SHAPES, "ball")] + ['<touch site="toe" cutoff="5"/>']
    sensors += ['<force site="toe"/>', '<torque site="toe"/>', '<accelerometer site="toe"/>']
    sites = "".join(f'<site name="{shape}" type="{shape}" size=".1 .08 .14"/>' for shape in SHAPES)
    return mujoco.MjModel.from_xml_string(PILE.format(cone=cone, sites=sites, sensors="".join(sensors)))


def check_each(model, states, given=(), substeps=1):
    """Holds each sensor to C relative to its own size, and returns C's values."""
    ours, theirs = (result["sensordata"] for result in check(model, states, ("sensordata",), given, substeps))
    for sensor, (start, size) in enumerate(zip(model.sensor_adr, model.sensor_dim, strict=True)):
        actual, expected = ours[:, start : start + size], theirs[:, start : start + size]
        errors = abs(actual - expected).max(axis=1) / (1 + abs(expected).max(axis=1))
        assert errors.max() < 2e-3, (sensor, mujoco.mjtSensor(model.sensor_type[sensor]), errors.argmax())
    return theirs


def test_the_sensors_of_motion_and_of_force_agree_with_c():
    model = watched_arm(sensors_of_the_arm())
    values = check_each(model, scattered(model), INPUTS, substeps=2)
    silent = {i for i, start in enumerate(model.sensor_adr) if not values[:, start : start + model.sensor_dim[i]].any()}
    assert {mujoco.mjtSensor(model.sensor_type[i]).name for i in silent} <= {
        f"mjSENS_{name}" for name in ("VELOCIMETER", "GYRO", "FRAMELINVEL", "FRAMEANGVEL", "FRAMEANGACC")
    }


@pytest.mark.slow
def test_the_sensors_follow_fields_that_differ_between_envs():
    model = watched_arm(sensors_of_the_arm(), 'integrator="RK4"')
    of_cameras = ("cam_pos", "cam_quat", "cam_fovy", "cam_intrinsic", "cam_sensorsize", "cam_pos0", "cam_poscom0")
    others = ("opt.magnetic", "sensor_cutoff", "site_size", "site_pos", "site_quat", "geom_size", "body_mass")
    check_each(model, scattered(model), (*of_cameras, *others, "geom_rgba"))


@pytest.mark.parametrize("cone", ["pyramidal", pytest.param("elliptic", marks=pytest.mark.slow)])
def test_the_sensors_of_contacts_agree_with_c(cone):
    model = pile(cone)
    values = check_each(model, probes.sample(model).states)
    assert all(values[:, start].any() for start in model.sensor_adr)


def test_rays_meet_every_shape():
    fan = "".join(f'<site name="ray{i}" euler="{40 * i} {70 * i} 0"/>' for i in range(4))
    sensors = "".join(f'<rangefinder site="ray{i}" data="dist normal"/>' for i in range(4))
    eye = f'<worldbody><body name="eye" pos=".3 .3 1.3"><freejoint/><geom size=".1"/>{fan}</body></worldbody>'
    model = watched_arm(sensors, more=eye)
    states, data, seen = scattered(model), mujoco.MjData(model), set()
    check_each(model, states, substeps=0)
    for data.qpos in states["qpos"]:
        mujoco.mj_kinematics(model, data)
        for site in map(data.site, model.sensor_objid):
            geom = np.zeros(1, np.int32)
            if mujoco.mj_ray(model, data, site.xpos, site.xmat[2::3].copy(), None, 1, model.body("eye").id, geom) >= 0:
                seen.add(model.geom_type[geom[0]])
    assert len(seen) == 8


def test_disabled_sensors_read_zero():
    model = arm('<sensor><gyro site="hand"/><distance body1="hand" body2="loose"/></sensor>', disabled="sensor")
    assert not check(model, scattered(model, 8), ("sensordata",))[0]["sensordata"].any()


@pytest.mark.parametrize(
    ("sensor", "reason"),
    [
        ('<distance body1="hand" body2="loose"/>', "mjSENS_GEOMDIST"),
        ('<gyro site="hand" nsample="2" delay=".002"/>', "delay"),
        ('<insidesite site="hand" objtype="geom" objname="knob" enclosed="true"/>', "enclosed"),
    ],
)
def test_a_missing_sensor_is_declined_only_when_it_is_read(sensor, reason):
    model = mujoco.MjModel.from_xml_string(f"""
        <mujoco>
          <worldbody>
            <body name="hand"><joint/><geom name="knob" size=".1"/><site name="hand"/></body>
            <body name="loose"><geom size=".1" contype="0" conaffinity="0"/></body>
          </worldbody>
          <sensor>{sensor}</sensor>
        </mujoco>""")
    assert backends.load(model, 1, "simd", reads=("xpos",)).agrees
    with pytest.raises(ConfigError, match=f"physics=simd does not support.*{reason}"):
        backends.load(model, 1, "simd", reads=("sensordata",))
