"""Legged robots and motion clips for the tests, made from a seed."""

from typing import NamedTuple

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

import jaxrl

X, Y, Z = np.eye(3)


class Robot(NamedTuple):
    xml: str
    feet: dict[str, np.ndarray]
    """Where each foot's hip is."""
    twins: dict[str, str]
    """Each leg joint's twin, with a - if it turns the other way."""


def _text(values):
    return " ".join(f"{value:.8g}" for value in np.ravel(values))


def _links(legs, side, size, is_insect):
    """Returns each link of a leg at its zero pose: its joint's axis and range, and the way to the next joint."""
    if legs == 2:
        hip = [(Z, 0.6, -0.05 * Z), (X, 0.5, -0.05 * Z), (Y, 1.6, -0.42 * Z)]
        links = [*hip, (Y, (0, 2.2), -0.42 * Z), (Y, 0.9, -0.02 * Z), (X, 0.4, -0.04 * Z)]
    elif is_insect:
        links = [(Z, 0.8, 0.12 * side * Y), (X, 1.2, 0.4 * side * Y), (X, 1.2, -0.5 * Z)]
    else:
        links = [(X, 0.7, 0.1 * side * Y), (Y, 2.0, -0.5 * Z), (Y, (-2.6, -0.1), -0.5 * Z)]
    return [(axis, np.array(ends if np.ndim(ends) else (-ends, ends)), size * way) for axis, ends, way in links]


def legged(legs=4, mass=12.0, seed=0, odd=True, option="", floor=True):
    """With `odd`, each body has a random frame, each joint a random direction, and the legs are in a random order."""
    rng, size = np.random.default_rng(seed), (0.23 if legs == 2 else 0.17) * mass ** (1 / 3)
    size, is_insect = size * (rng.uniform(0.85, 1.15) if odd else 1), legs > 4 and rng.random() < 0.6
    rows = np.linspace(1, -1, legs // 2) * (legs > 2) * (0.5 + 0.06 * legs) * size
    hips = [np.array([x, side * (0.13 if legs == 2 else 0.2) * size, 0]) for x in rows for side in (1, -1)]
    names = iter(rng.permutation(100) if odd else range(100))
    bodies, motors, feet, joints, effort = [], [], {}, {}, mass * 9.81 * size * (0.6 if legs == 2 else 0.5)
    for number in rng.permutation(legs) if odd else range(legs):
        links, side = _links(legs, np.sign(hips[number][1]), size, is_insect), np.sign(hips[number][1])
        text, parent, offset = "", Rotation.identity(), hips[number]
        for place, (axis, ends, way) in enumerate(links):
            frame = Rotation.random(random_state=rng) if odd else Rotation.identity()
            name, sign, own = f"n{next(names)}", rng.choice([-1, 1]) if odd else 1, frame.inv().apply
            is_last, weight = place == len(links) - 1, f'mass="{0.4 * mass / legs / len(links):.6g}"'
            quat = (parent.inv() * frame).as_quat(scalar_first=True)
            text += f'<body name="{name}" pos="{_text(parent.inv().apply(offset))}" quat="{_text(quat)}">'
            text += (
                f'<joint name="{name}_joint" axis="{_text(own(sign * axis))}" range="{_text(np.sort(sign * ends))}"/>'
            )
            if is_last and legs == 2:
                text += f'<geom type="box" size="{_text(size * np.array([0.15, 0.055, 0.02]))}" {weight}'
                text += f' pos="{_text(own(way + 0.03 * size * X))}"'
                text += f' quat="{_text(frame.inv().as_quat(scalar_first=True))}"/>'
            else:
                text += (
                    f'<geom type="capsule" size="{0.035 * size:.6g}" fromto="0 0 0 {_text(own(0.9 * way))}" {weight}/>'
                )
                text += f'<geom size="{0.05 * size:.6g}" pos="{_text(own(way))}" mass="{mass / 500:.6g}"/>' * is_last
            motors.append(f'<motor joint="{name}_joint" ctrlrange="{_text([-effort, effort])}"/>')
            joints[number // 2, side, place], parent, offset = (f"{name}_joint", sign * axis), frame, way
        bodies.append(text + "</body>" * len(links))
        feet[name] = hips[number]
    twins = {}
    for (row, side, place), (name, axis) in joints.items():
        other, its_axis = joints[row, -side, place]
        twins[name] = "-" * int((axis * [-1, 1, -1]) @ its_axis < 0) + other
    trunk = [0.12, 0.17, 0.25] if legs == 2 else [0.5 + 0.06 * legs, 0.17, 0.1]
    xml = f"""<mujoco><compiler angle="radian"/><option {option}/>
      <default><joint armature="{2e-3 * mass * size**2:.6g}"/><geom contype="1" conaffinity="0"/></default>
      <worldbody><light pos="0 0 3"/>{'<geom name="ground" type="plane" size="0 0 1" conaffinity="1"/>' * floor}
        <body name="trunk" pos="0 0 {1.2 * size:.6g}"><freejoint/>
          <geom type="box" size="{_text(size * np.array(trunk))}" pos="0 0 {0.25 * size * (legs == 2):.6g}"
            mass="{0.6 * mass}"/>
          {"".join(bodies)}
        </body></worldbody><actuator>{"".join(motors)}</actuator></mujoco>"""
    return Robot(xml, feet, twins)


def written(folder, *arguments, **settings):
    (file := folder / "robot.xml").write_text(legged(*arguments, **settings).xml)
    return file


def urdf():
    """Returns a quadruped with no floor and no free base, whose feet are links of their own."""

    def link(name, mass, shape, z=0.0):
        inertia = f'<inertia ixx="{mass / 100}" iyy="{mass / 100}" izz="{mass / 100}" ixy="0" ixz="0" iyz="0"/>'
        origin = f'<origin xyz="0 0 {z}"/>'
        return f"""<link name="{name}"><inertial>{origin}<mass value="{mass}"/>{inertia}</inertial>
          <collision>{origin}<geometry>{shape}</geometry></collision></link>"""

    def joint(parent, child, xyz, axis="", low=-1.5, high=1.5):
        moves = f'<axis xyz="{axis}"/><limit lower="{low}" upper="{high}" effort="25" velocity="20"/>' * bool(axis)
        return f"""<joint name="{child}_joint" type="{"revolute" if axis else "fixed"}"><origin xyz="{xyz}"/>
          <parent link="{parent}"/><child link="{child}"/>{moves}</joint>"""

    parts, bone = [link("base", 6, '<box size="0.3 0.1 0.06"/>')], '<cylinder radius="0.012" length="0.14"/>'
    for leg, (x, y) in {"FL": (1, 1), "FR": (1, -1), "RL": (-1, 1), "RR": (-1, -1)}.items():
        parts += [
            link(f"{leg}_hip", 0.5, '<sphere radius="0.02"/>'),
            link(f"{leg}_foot", 0.05, '<sphere radius="0.02"/>'),
        ]
        parts += [link(f"{leg}_thigh", 0.7, bone, -0.1), link(f"{leg}_calf", 0.2, bone, -0.1)]
        parts += [
            joint("base", f"{leg}_hip", f"{0.2 * x} {0.06 * y} 0", "1 0 0"),
            joint(f"{leg}_hip", f"{leg}_thigh", f"0 {0.06 * y} 0", "0 1 0"),
            joint(f"{leg}_thigh", f"{leg}_calf", "0 0 -0.2", "0 1 0", -2.6, -0.5),
            joint(f"{leg}_calf", f"{leg}_foot", "0 0 -0.2"),
        ]
    return f'<robot name="dog">{"".join(parts)}</robot>'


def sway(anatomy, seconds=1.0, fps=50, size=1.0, heading=0.7):
    """Returns the `qpos` of a clip in which the base bobs and turns above feet that stay where they are."""
    model, feet = anatomy.scene.model, [anatomy.scene.model.body(name).id for name in anatomy.settings.feet]
    data, facing, frames = mujoco.MjData(model), Rotation.from_rotvec(heading * Z), []
    data.qpos = anatomy.qpos
    data.qpos[:2], data.qpos[3:7] = (1.5, -2), facing.as_quat(scalar_first=True)
    soles, jacobians = anatomy.soles[:, :, :3], np.zeros((len(feet), 4, 3, model.nv))

    def points():
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        return data.xpos[feet, None] + soles @ data.xmat[feet].reshape(-1, 3, 3).transpose(0, 2, 1)

    wanted = points()
    for time in np.arange(round(seconds * fps) + 1) / fps:
        data.qpos[2] = anatomy.qpos[2] - size * 0.05 * anatomy.leg_length * (1 - np.cos(5 * time))
        turn = Rotation.from_rotvec(
            size * np.array([0.06 * np.sin(3 * time), 0.1 * np.sin(4 * time), 0.15 * np.sin(2 * time)])
        )
        data.qpos[3:7] = (facing * turn).as_quat(scalar_first=True)
        for _ in range(6):
            now = points()
            for foot, corner in np.ndindex(jacobians.shape[:2]):
                mujoco.mj_jac(model, data, jacobians[foot, corner], None, now[foot, corner], feet[foot])
            data.qpos[7:] += np.linalg.lstsq(jacobians.reshape(-1, model.nv)[:, 6:], (wanted - now).ravel())[0]
        frames.append(data.qpos.copy())
    return np.array(frames)


def with_files(env, folder):
    """Returns an env's name, or for one that needs files, all that `Trainer` takes as its `env`."""
    if env not in ("walk", "track"):
        return env
    file = written(folder)
    np.savez(folder / "clip", qpos=sway(jaxrl.tasks.Walk(robot=str(file)).anatomy), fps=50)
    return {"name": env, "robot": file} | ({"motion": folder / "clip.npz"} if env == "track" else {})
