"""Models that between them use every kind of tendon, actuator, passive force and equality, and a way to try them."""

import jax
import mujoco
import numpy as np

from jaxrl.physics.check import probes, reference
from jaxrl.physics.simd import kernels

ARM = """
<mujoco>
  <option {options}><flag {flags}/></option>
  <default><geom contype="0" conaffinity="0"/><joint armature=".01"/></default>
  <worldbody>
    <site name="anchor" pos="-.2 .02 1.2" euler="10 20 30"/><site name="above" pos="0 0 1.3"/>
    <site name="below" pos="0 0 .7"/><site name="axle" pos="0 0 1"/>
    <geom name="roller" type="cylinder" size=".06 .1" pos="0 0 1" euler="90 0 0"/>
    <body name="target" mocap="true" pos=".3 .5 1"><site name="handle" euler="20 0 10"/></body>
    <body name="upper" pos="0 0 1" gravcomp=".6">
      <joint name="shoulder" axis="0 1 0" range="-40 40" margin=".05" stiffness="2 1 .5" springref="10"
             damping=".1 .05 .02" frictionloss=".1" actuatorgravcomp="true" actuatorfrcrange="-4 4"/>
      <geom type="capsule" size=".03" fromto="0 0 0 .3 0 0"/><geom name="knob" size=".06" pos=".3 0 0"/>
      <site name="upper" pos=".15 0 .04" euler="0 10 50"/><site name="over" pos=".3 .01 .1"/>
      <site name="within" pos=".3 .01 .01"/>
      <body name="lower" pos=".3 0 0" euler="10 0 20" gravcomp=".3">
        <joint name="elbow" type="ball" range="0 50" stiffness="1 .3 .2" damping=".05" pos=".01 0 0"/>
        <geom type="box" size=".1 .03 .02" pos=".15 0 0"/><site name="lower" pos=".2 .01 .03" euler="0 30 10"/>
        <body name="hand" pos=".3 0 0">
          <joint name="reach" type="slide" axis="1 0 .2" range="-.02 .02" margin=".03" ref=".01" stiffness="20"/>
          <joint name="wrist" axis="0 0 1" ref="15"/>
          <geom size=".04" pos=".03 .01 0"/><site name="hand" pos=".05 .02 0" euler="40 0 10"/>
        </body>
      </body>
      <body name="drum" pos=".1 .3 0">
        <joint name="drum" axis="0 -1 0" ref="20"/><site name="end" pos="0 0 .04"/>
        <geom name="drum" type="cylinder" size=".04 .03" zaxis="0 1 0"/>
      </body>
    </body>
    <body name="loose" pos=".3 .5 .8" euler="10 0 30">
      <joint name="loose" type="free" stiffness="2 1 .5" damping=".01"/>
      <geom type="box" size=".05 .08 .03" pos=".02 0 0" {fluid}/><geom type="capsule" size=".02 .05" {fluid}/>
      <site name="loose" pos="0 .05 .03" euler="0 20 0"/>
    </body>
  </worldbody>
  {parts}
</mujoco>
"""

TENDONS = """
<tendon>
  <fixed name="coupling" range="-.3 .3" margin=".05" stiffness="2 1 3" springlength="-.1 .1" damping=".1 .02 .01"
         armature=".01" frictionloss=".1" actuatorfrcrange="-.5 .5">
    <joint joint="shoulder" coef="1"/><joint joint="wrist" coef="-.5"/>
  </fixed>
  <fixed name="branches" damping=".05"><joint joint="drum" coef="1"/><joint joint="wrist" coef="2"/></fixed>
  <spatial name="pulleys" stiffness="20" damping=".5">
    <site site="anchor"/><geom geom="roller" sidesite="above"/><site site="upper"/>
    <pulley divisor="2"/><site site="upper"/><geom geom="knob"/><site site="lower"/><site site="hand"/>
    <pulley divisor="3"/><site site="anchor"/><geom geom="roller"/><site site="lower"/>
  </spatial>
  <spatial name="under" stiffness="5">
    <site site="anchor"/><geom geom="roller" sidesite="below"/><site site="hand"/>
  </spatial>
  <spatial name="over" stiffness="5">
    <site site="upper"/><geom geom="knob" sidesite="over"/><site site="hand"/>
  </spatial>
  <spatial name="ring" stiffness="5">
    <site site="anchor"/><geom geom="roller" sidesite="axle"/><site site="hand"/>
  </spatial>
  <spatial name="bead" stiffness="5">
    <site site="upper"/><geom geom="knob" sidesite="within"/><site site="hand"/>
  </spatial>
  <spatial name="carried"><site site="anchor"/><geom geom="knob" sidesite="lower"/><site site="loose"/></spatial>
  <spatial name="winch" stiffness="5"><site site="end"/><geom geom="drum" turns=".4"/><site site="loose"/></spatial>
  <spatial name="cable" stiffness="30" damping="4" springlength="0 .7" range="0 .85" frictionloss=".2" armature=".3">
    <site site="anchor"/><site site="lower"/><site site="hand"/>
  </spatial>
</tendon>
<actuator>
  <position tendon="coupling" kp="1" kv=".1" gear="2" armature=".002" damping=".02 .01 .01"/>
  <motor tendon="coupling" forcerange="-.2 .3"/>
  <muscle tendon="pulleys" lengthrange=".75 .95" scale="5"/>
  <muscle tendon="over" lengthrange=".4 .55" force="3" tausmooth=".4" vmax="5"/>
  <velocity tendon="branches" kv=".1"/>
</actuator>
"""

ACTUATORS = """
<actuator>
  <position joint="shoulder" kp="5" kv="1" ctrlrange="-.5 .5" gear="1.5" armature=".01" damping=".1 .02 .01"/>
  <position joint="wrist" kp="1" kv=".1" forcerange="-.5 .5" timeconst=".03" armature=".003"/>
  <damper joint="wrist" kv=".1" ctrlrange="0 1"/>
  <intvelocity joint="reach" kp="30" actrange="-.2 .2"/>
  <general joint="drum" dyntype="filter" dynprm=".01" gaintype="affine" gainprm="1 .5 -.2" actearly="true"/>
  <general joint="drum" dyntype="filterexact" dynprm=".02" actrange="-.3 .3"
           forcerange=".1 1" damping=".03" group="2"/>
  <position joint="elbow" gear=".1 .2 .1" kp="2" kv="1" damping=".5" armature=".1"/>
  <position jointinparent="elbow" gear=".05 -.02 .03" kp="20" timeconst=".02"/>
  <intvelocity joint="elbow" gear="0 .05 0" kp="20"/>
  <motor joint="loose" gear="1 2 0 .1 0 .2"/><velocity jointinparent="loose" gear="0 1 1 .1 .2 0" kv="1"/>
  <velocity site="lower" gear="1 0 2 0 .1 0" kv=".3"/>
  <position site="hand" refsite="upper" gear="1 0 .5 0 .2 .1" kp="5" kv=".5"/>
  <position site="hand" refsite="loose" gear="0 0 0 .1 0 .1" kp="5" kv=".5"/>
  <position site="lower" refsite="anchor" gear="0 0 1 0 0 0" kp="5" kv="1"/>
  <position cranksite="hand" slidersite="upper" cranklength=".42" kp="1" kv=".01"/>
</actuator>
"""

EQUALITIES = """
<tendon>
  <spatial name="cord"><site site="anchor"/><site site="hand"/></spatial>
  <spatial name="rope"><site site="lower"/><site site="loose"/></spatial>
</tendon>
<equality>
  <connect body1="hand" body2="drum" anchor=".02 .01 .03" solref=".1 1" solimp=".5 .8 .5"/>
  <connect site1="lower" site2="anchor" solref=".2 1" solimp=".3 .6 2"/>
  <weld body1="loose" body2="lower" anchor=".1 0 .05" torquescale=".3" solref=".1 .8" solimp=".5 .8 1"/>
  <weld site1="loose" site2="handle" solref="-50 -5" solimp=".3 .7 2"/>
  <weld body1="drum" body2="hand" relpose=".1 0 .1 1 .2 .3 0" solref=".2 1" solimp=".2 .5 2" active="false"/>
  <joint joint1="wrist" joint2="drum" polycoef=".1 -1 .2 .05 .02" solref=".1 1"/>
  <joint joint1="reach" polycoef=".01 0 0 0 0" solref=".1 1"/>
  <tendon tendon1="cord" tendon2="rope" polycoef=".02 .5 .3 0 0" solref=".1 1" solimp=".5 .8 .5"/>
  <tendon tendon1="rope" solref=".2 1" solimp=".3 .5 .5"/>
</equality>
"""

IDLERS = """
<mujoco>
  <default><geom type="cylinder" contype="0" conaffinity="0"/></default>
  <worldbody>
    <site name="origin" pos="-.5 .05 .02"/>
    <body pos="-.6 0 0">
      <joint axis="0 0 1"/><geom name="drum" size=".08 .03"/><site name="anchor" pos="0 .09 -.02"/>
    </body>
    <geom name="first" size=".15 .03"/><site name="over first" pos="0 .25 0"/><site name="under first" pos="0 -.25 0"/>
    <body>
      <joint axis="0 0 1"/><geom name="second" size=".12 .03" pos=".45 0 0"/>
      <site name="over second" pos=".45 .25 0"/><site name="under second" pos=".45 -.25 0"/>
      <body pos=".45 0 0">
        <joint axis="0 0 1"/><geom name="third" size=".1 .03" pos=".4 0 0"/><site name="over third" pos=".4 .2 0"/>
        <body pos=".4 0 0"><joint axis="0 1 1"/><geom size=".1 .1"/><site name="insertion" pos=".4 -.1 .05"/></body>
      </body>
    </body>
  </worldbody>
  <tendon>
    <spatial stiffness="50">
      <site site="origin"/><geom geom="first" sidesite="over first"/><geom geom="second" sidesite="under second"/>
      <geom geom="third" sidesite="over third"/><site site="insertion"/>
    </spatial>
    <spatial stiffness="50">
      <site site="anchor"/><geom geom="drum" turns=".2"/><geom geom="first" sidesite="under first"/>
      <geom geom="second" sidesite="over second"/><site site="insertion"/>
    </spatial>
  </tendon>
</mujoco>
"""


def arm(parts, options="", disabled="", fluid=""):
    flags = " ".join(f'{flag}="disable"' for flag in disabled.split())
    return mujoco.MjModel.from_xml_string(ARM.format(parts=parts, options=options, flags=flags, fluid=fluid))


def scattered(model, count=200):
    """Returns states far from the reference pose, with all joints moving."""
    rng, qpos = np.random.default_rng(0), np.tile(model.qpos0, (count, 1))
    is_slide = model.jnt_type[model.dof_jntid] == int(mujoco.mjtJoint.mjJNT_SLIDE)
    for row in qpos:
        mujoco.mj_integratePos(model, row, rng.normal(size=model.nv) * np.where(is_slide, 0.03, 1), rng.uniform())
    sizes = {"qvel": model.nv, "act": model.na, "qacc_warmstart": model.nv, "ctrl": model.nu}
    states = {"qpos": qpos} | {name: rng.normal(size=(count, size)) for name, size in sizes.items()}
    return {name: values.astype(np.float32) for name, values in states.items()}


def check(model, states, reads, given=(), substeps=1):
    """Holds the kernel to C at every state, each with its own values of the `given` fields. Returns both results."""
    states = states | probes.given_values(model, given, len(states["qpos"]))
    ours = jax.device_get(jax.jit(jax.vmap(kernels.build(model, given, reads, substeps)))(states))
    c = reference.Reference(reference.converged(model), substeps, reads, given)
    theirs = c.step(states)
    comparison = c.compare(states, ours, theirs)
    assert comparison.error <= reference.TOLERANCE, comparison
    assert len(comparison.excused) <= len(states["qpos"]) // 50
    return ours, theirs
