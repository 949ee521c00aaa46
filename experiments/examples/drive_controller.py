"""Drives any exported controller on the robot's own scene, using only MuJoCo, NumPy and onnxruntime.

    jaxrl train env=walk env.robot=scene.xml out=walker
    jaxrl export walker form=controller out=walker.onnx
    python experiments/examples/drive_controller.py walker.onnx scene.xml --command 0.5 0 0.3

The scene needs a floor and a free base. For a file that lacks them, give the run's copy, walker/robots/*.zip.
"""

import argparse

import mujoco
import numpy as np
import onnxruntime


def drive(controller_file, model, command, seconds):
    """Yields after each step of the controller the base's height, its speeds forward, left and turning, and `qpos`."""
    controller, data = onnxruntime.InferenceSession(controller_file), mujoco.MjData(model)
    about = controller.get_modelmeta().custom_metadata_map
    joints = [model.joint(name) for name in about["joint_names"].split(",")]
    angles, dofs = [joint.qposadr[0] for joint in joints], [joint.dofadr[0] for joint in joints]
    keys = "joint_stiffness", "joint_damping", "joint_effort", "default_joint_pos"
    stiffness, damping, effort, pose = (np.array(about[key].split(","), float) for key in keys)
    base = data.joint(model.body_jntadr[model.body_rootid[joints[0].bodyid[0]]])
    assert len(base.qpos) == 7, "the robot has no free base"

    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ACTUATION  # The servos below take the place of the file's.
    upright = np.array(about.get("upright", "1,0,0,0").split(","), float)  # The base's, as it stands and faces along x.
    data.qpos[angles], base.qpos[2:] = pose, [3, *upright]
    mujoco.mj_forward(model, data)
    while not any(0 in model.body_weldid[model.geom_bodyid[contact.geom]] for contact in data.contact):
        base.qpos[2] -= 0.002  # Lower the robot until it touches the ground.
        mujoco.mj_fwdPosition(model, data)
        assert base.qpos[2] > -3, "the scene has no floor"

    state = np.zeros((1, controller.get_inputs()[-1].shape[1]), np.float32)
    while data.time < seconds:
        sensors = {"joint_pos": data.qpos[angles], "joint_vel": data.qvel[dofs], "command": command}
        sensors |= {"gyro": base.qvel[3:], "orientation": base.qpos[3:]}
        inputs = {name: np.float32([value]) for name, value in sensors.items()}
        (target,), state = controller.run(["joint_target", "next_state"], inputs | {"state": state})
        for _ in range(round(float(about["step_dt"]) / model.opt.timestep)):
            torque = stiffness * (target - data.qpos[angles]) - damping * data.qvel[dofs]
            data.qfrc_applied[dofs] = np.clip(torque, -effort, effort)
            mujoco.mj_step(model, data)
        mujoco.mju_mulQuat(turn := np.zeros(4), base.qpos[3:], upright * [1, -1, -1, -1])
        mujoco.mju_rotVecQuat(spin := np.zeros(3), base.qvel[3:], base.qpos[3:])
        ahead = (base.qvel[0] + 1j * base.qvel[1]) * np.exp(-2j * np.arctan2(turn[3], turn[0]))
        yield base.qpos[2], ahead.real, ahead.imag, spin[2], *data.qpos


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("controller", help="the ONNX file")
    parser.add_argument("scene", help="the robot's MJCF file")
    parser.add_argument("--command", type=float, nargs=3, default=[0.5, 0, 0], help="m/s forward and left, and rad/s")
    parser.add_argument("--seconds", type=float, default=10)
    args = parser.parse_args()
    scene = mujoco.MjSpec.from_file(args.scene).compile()
    steps = np.array(list(drive(args.controller, scene, args.command, args.seconds)))
    print("commanded:", args.command, "achieved:", steps[:, 1:4].mean(axis=0).round(2).tolist())
    print(f"the base was between {steps[:, 0].min():.2f} and {steps[:, 0].max():.2f} m up")
