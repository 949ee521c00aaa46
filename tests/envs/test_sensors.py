"""A task that reads its model's sensors, against C MuJoCo."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import jaxrl
from jaxrl.envs.mujoco import task_physics

CART = """
<mujoco>
  <option timestep=".02"/>
  <worldbody>
    <site name="post" pos="5 0 0"/>
    <body pos="0 0 .2"><joint name="rail" type="slide" axis="1 0 0"/><geom size=".1"/><site name="imu"/></body>
  </worldbody>
  <actuator><motor joint="rail" gear="20"/></actuator>
  <sensor><framepos objtype="site" objname="imu"/><clock/><accelerometer site="imu"/>{sensor}</sensor>
</mujoco>
"""
KEY = jax.random.key(0)


class Cart(jaxrl.MujocoTask):
    path: str = ""

    substeps = 2
    centred_axes = 1
    reads = ("sensordata",)

    @property
    def model_file(self):
        return self.path

    def observe(self, data):
        return data.sensordata

    def reward(self, before, action, after):
        return after.sensordata[0] - before.sensordata[0]


@pytest.mark.parametrize(
    ("backend", "sensor", "anchored"),
    [
        ("simd", "", False),
        ("mujoco", "", False),
        ("mujoco", '<framepos objtype="site" objname="post" reftype="site" refname="imu"/>', True),
        ("mujoco", '<jointpos joint="rail"/>', True),
        ("mujoco", '<jointvel joint="rail" nsample="3" delay=".04"/>', True),
    ],
)
def test_sensors_follow_c_and_positions_are_centred(tmp_path, backend, sensor, anchored):
    (tmp_path / "cart.xml").write_text(CART.format(sensor=sensor))
    task, actions = Cart(path=str(tmp_path / "cart.xml"), backend=backend, mass_scale=(2.0,)), jnp.ones((20, 1))
    _, steps = jax.jit(lambda: jax.lax.scan(lambda *now: task.step(KEY, *now), task.reset(KEY)[0], actions))()

    model = mujoco.MjModel.from_xml_path(task.path)
    model.body_mass *= 2
    data, starts, rows = mujoco.MjData(model), [], []
    mujoco.mj_setConst(model, data)
    for data.ctrl in actions:
        starts.append(data.qpos[0])
        mujoco.mj_step(model, data, 2)
        rows.append(data.sensordata.copy())
    expected = np.array(rows)
    np.testing.assert_allclose(steps.reward, np.diff(expected[:, 0], prepend=0), atol=1e-5)
    expected[:, 0] -= starts
    np.testing.assert_allclose(steps.obs, expected, atol=1e-5)
    assert task_physics.centring_of(task).anchored == anchored
