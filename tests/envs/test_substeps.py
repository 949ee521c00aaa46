"""What a task sees of the physics steps within one env step."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import jaxrl
from jaxrl.tasks import hook

XML = """<mujoco><option timestep=".002"/><default><geom solref="-60000 -15" condim="1"/></default>
  <worldbody><geom name="floor" type="plane" size="0 0 1"/>
    <body name="ball" pos="0 0 .11"><joint name="x" type="slide" axis="1 0 0"/><joint name="z" type="slide"/>
      <geom name="ball" size=".05"/></body></worldbody>
  <actuator><motor joint="x" ctrlrange="-1 1"/></actuator>
  <sensor><contact name="hit" geom1="ball" geom2="floor"/><clock name="clock"/></sensor></mujoco>"""


class Bouncing(jaxrl.MujocoTask):
    model = mujoco.MjSpec.from_string(XML)
    substeps, reads, reads_substeps, centred_axes = 20, ("sensordata", "xpos"), True, 1

    def observe(self, data):
        each = data.substeps
        return {
            "hit": each.sensor("hit").data,
            "clock": each.sensor(["clock"]).data,
            "place": each.body("ball").xpos - data.body("ball").xpos,
            "speed": each.joint("z").qvel,
        }

    def reward(self, before, action, after):
        return after.substeps.sensor("hit").data.max()


@pytest.mark.parametrize("physics", ["simd", "mujoco"])
def test_a_task_sees_every_substep_as_c_has_it(physics):
    envs, model = jaxrl.make_vec(Bouncing(), 2, physics=physics), mujoco.MjModel.from_xml_string(XML)
    obs, data, missed = envs.reset(seed=0)[0], mujoco.MjData(model), 0
    assert obs["place"].shape == (2, 20, 3) and not obs["place"].any()
    data.ctrl = 1
    for _ in range(10):
        obs, reward, *_ = envs.step(np.ones((2, 1), np.float32))
        rows = [(mujoco.mj_step(model, data), *data.sensordata, *data.xpos[1], data.qvel[1])[1:] for _ in range(20)]
        hit, clock, place, speed = np.split(np.array(rows), [1, 2, 5], axis=1)
        for name, expected in {"hit": hit, "clock": clock[:, None], "place": place - place[-1], "speed": speed}.items():
            np.testing.assert_allclose(obs[name][0], expected, atol=1e-3, err_msg=name)
        assert reward[0] == hit.max()
        missed += hit.max() > hit[-1, 0]
    assert missed >= 2


def test_the_state_does_not_carry_the_substeps():
    task = Bouncing(backend="mujoco")
    state, _ = task.reset(jax.random.key(0))
    assert jax.tree.structure(task.step(jax.random.key(0), state, jnp.ones(1))[0]) == jax.tree.structure(state)
    assert all(len(leaf) != 20 for leaf in jax.tree.leaves(state) if leaf.ndim)


class Undeclared(Bouncing):
    reads_substeps = False


class Uncarried(Bouncing):
    @hook
    def carries_reads(self):
        return False


@pytest.mark.parametrize(("task", "words"), [(Undeclared, "reads_substeps = True"), (Uncarried, "in the notes")])
def test_substeps_that_are_not_there_name_the_fix(task, words):
    with pytest.raises(jaxrl.ConfigError, match=words):
        jaxrl.make_vec(task(), 1, physics="mujoco")
