"""Robots' files: which joints get actuators, how strong those are, where meshes are found, and other encodings."""

import threading

import mujoco
import numpy as np
import pytest

import jaxrl
from jaxrl import tasks
from jaxrl.physics import models

MASS = '<inertial><mass value="1"/><inertia ixx=".01" iyy=".01" izz=".01" ixy="0" ixz="0" iyz="0"/></inertial>'


def link(name, effort=5, joint="", body="", kind="revolute"):
    return (
        f'<link name="{name}_link">{MASS}{body}</link><joint name="{name}" type="{kind}"><parent link="base"/>'
        f'<child link="{name}_link"/><axis xyz="0 0 1"/><limit lower="-1" upper="1" effort="{effort}" velocity="1"/>'
        f"{joint}</joint>"
    )


def urdf(path, *parts):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'<robot name="r"><!-- a -- b --><link name="base"/>{"".join(parts)}</robot>')
    return path


def chain(*joints, more=""):
    """Returns an arm with a body for each joint, whose attributes are given. They are named a, b, c and so on."""
    bodies = "".join(
        f'<body name="{name}" pos=".1 0 .1"><joint name="{name}" {own}/><geom size=".02"/><site name="{name}"/>'
        for name, own in zip("abcdef", joints, strict=False)
    )
    return mujoco.MjSpec.from_string(f"<mujoco><worldbody>{bodies}{'</body>' * len(joints)}</worldbody>{more}</mujoco>")


def names(spec):
    model = spec.compile()
    return [model.actuator(index).name for index in range(model.nu)]


def torques(spec, share):
    """Returns C MuJoCo's torques with each control at this share of its greatest, or if below 0, of its least."""
    data = mujoco.MjData(model := spec.compile())
    data.ctrl = abs(share) * model.actuator_ctrlrange[:, int(share > 0)]
    mujoco.mj_forward(model, data)
    return data.qfrc_actuator.tolist()


GRIPPER = link("left"), link("right", joint='<mimic joint="left" multiplier="-1"/>')
LOOP = '<equality><connect body1="d" body2="a" anchor=".1 0 0"/></equality>'
SPLIT = '<tendon><fixed name="t"><joint joint="b" coef=".5"/><joint joint="c" coef="-1"/></fixed></tendon>'


def test_a_mimic_joint_follows_its_leader(tmp_path):
    model = tasks.add_servos(tasks.read_spec(urdf(tmp_path / "r.urdf", *GRIPPER)), 40, 1).compile()
    data = mujoco.MjData(model)
    data.ctrl = [0.6]
    mujoco.mj_step(model, data, 2000)
    assert data.qpos == pytest.approx([0.6, -0.6], abs=1e-3)


@pytest.mark.parametrize(
    ("joints", "more", "driven"),
    [
        (["", 'stiffness="9"', "", ""], f'{LOOP}<actuator><motor joint="d"/><motor joint="a"/></actuator>', "ad"),
        (["", ""], '<actuator><position joint="b"/><velocity joint="b"/></actuator>', "b"),
        (["", ""], '<actuator><motor jointinparent="a"/></actuator>', "a"),
        (["", "", ""], f'{SPLIT}<actuator><motor tendon="t"/><motor joint="a"/></actuator>', "at"),
        (["", ""], '<actuator><motor joint="a"/><motor name="x" site="b"/></actuator>', "xa"),
        (["", "", ""], '<equality><joint joint1="a" joint2="b"/><joint joint1="c"/></equality>', "b"),
        (["", ""], '<equality><joint joint1="a" joint2="b" active="false"/></equality>', "ab"),
        (['stiffness="1"', 'stiffness="2"'], "", "ab"),
        (["", 'type="ball"', 'type="slide"'], SPLIT.replace('"b"', '"a"'), "ac"),
    ],
)
def test_the_default_is_what_the_robot_drives(joints, more, driven):
    assert names(tasks.add_servos(chain(*joints, more=more), 10, 1)) == list(driven)
    assert names(tasks.add_motors(tasks.add_servos(chain(*joints, more=more), 10, 1), 3)) == list(driven)


@pytest.mark.parametrize(
    ("joints", "more", "why"),
    [
        (["", "", "", ""], LOOP, r"closed linkage.*\('b', 'c', 'd'\)"),
        (["", "", ""], '<equality><connect site1="c" site2="a"/></equality>', r"closed linkage.*\('b', 'c'\)"),
        (["", ""], '<equality><weld body1="b"/></equality>', "closed linkage"),
        (["", "", ""], f'{SPLIT}<equality><tendon tendon1="t"/></equality>', r"closed linkage.*\('b', 'c'\)"),
        (["", 'stiffness="9"'], "", r"springs.*\('b'\)"),
        (['type="slide"/><joint type="slide" axis="1 0 0"/><joint', ""], "", "its base"),
        (["", ""], '<actuator><motor site="a"/></actuator>', "keep them"),
    ],
)
def test_where_the_file_does_not_tell_the_joints_must_be_named(joints, more, why):
    with pytest.raises(jaxrl.ConfigError, match=f"{why}.*joints="):
        tasks.add_motors(chain(*joints, more=more), 3)
    assert names(tasks.add_motors(chain(*joints, more=more), 3, joints=["b", "a"])) == ["b", "a"]


@pytest.mark.parametrize(
    "told",
    [
        '<transmission name="t"><joint name="b"><hardwareInterface>x</hardwareInterface></joint></transmission>',
        '<ros2_control><joint name="a"><state_interface/></joint>'
        '<joint name="b"><command_interface/></joint></ros2_control>',
    ],
)
def test_a_urdfs_transmissions_say_what_is_driven(tmp_path, told):
    spec = tasks.read_spec(urdf(tmp_path / "r.urdf", link("a"), link("b"), link("c", effort=0), told))
    assert names(tasks.add_motors(spec.copy())) == ["b"]
    with pytest.raises(jaxrl.ConfigError, match=r"no transmission \('a', 'c'\).*joints="):
        tasks.add_motors(tasks.read_spec(urdf(tmp_path / "r.urdf", link("a"), link("b"), link("c"), told)))


def test_a_urdf_is_driven_beside_a_model_that_has_actuators_but_not_by_its_planar_base(tmp_path):
    arm = tasks.read_spec(urdf(tmp_path / "r.urdf", *GRIPPER, link("ground", kind="planar")))
    scene = chain("", "", more='<actuator><motor joint="b"/></actuator>')
    scene.attach(arm, prefix="arm/", site="b")
    assert names(tasks.add_motors(scene, 3)) == ["b", "arm/left"]


def test_a_servo_on_a_tendon_spans_what_its_joints_allow():
    spec = chain("", 'range="0 90"', 'type="slide" range="-.1 .2"', more=SPLIT)
    model = tasks.add_servos(spec, 10, 1, joints=["t"]).compile()
    assert model.actuator_ctrlrange[0] == pytest.approx([-0.2, np.pi / 4 + 0.1])


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"joints": "a"}, "takes a list"),
        ({"joints": []}, "takes a list"),
        ({"joints": [0]}, "takes a list"),
        ({"joints": ["a", "a"]}, "twice"),
        ({"joints": ["aa"]}, "unknown joint"),
        ({"joints": ["b"]}, "ball or a free joint"),
        ({"max_force": 0}, "above 0"),
        ({"max_force": ["a"]}, r"one number.*joints=\["),
        ({"stiffness": -1}, "from 0"),
        ({"damping": np.nan}, "from 0"),
    ],
)
def test_bad_arguments_are_refused_and_leave_the_spec_alone(given, words):
    spec = chain("", 'type="ball"', more='<actuator><motor name="m" joint="a"/></actuator>')
    with pytest.raises(jaxrl.ConfigError, match=words):
        tasks.add_servos(spec, **{"stiffness": 1, "damping": 1} | given)
    assert names(spec) == ["m"]


def test_max_force_takes_the_place_of_a_weak_actuators_strength():
    spec = chain("", more='<actuator><motor joint="a" ctrlrange="-1 1"/></actuator>')
    assert torques(tasks.add_motors(spec, max_force=50), 1) == [50]


def test_a_sensor_on_an_actuator_that_joints_drops_is_named():
    more = '<actuator><motor name="m" joint="b"/></actuator><sensor><actuatorfrc actuator="m"/></sensor>'
    with pytest.raises(jaxrl.ConfigError, match=r"actuator 'm'.*add 'b' to `joints`"):
        tasks.add_motors(chain("", "", more=more), 1, joints=["a"])


@pytest.mark.parametrize(("max_force", "greatest"), [(20, [20, 5]), (2, [2, 2])])
def test_a_control_spans_its_joints_own_limit(tmp_path, max_force, greatest):
    path = urdf(tmp_path / "r.urdf", link("a", effort=0), link("b"))
    for share in (0.25, 0.5, 1, -1):
        assert torques(tasks.add_motors(tasks.read_spec(path), max_force), share) == [share * one for one in greatest]
    assert torques(tasks.add_servos(tasks.read_spec(path), 1000, 0, max_force), 1) == greatest
    with pytest.raises(jaxrl.ConfigError, match=r"'a' no limit.*max_force"):
        tasks.add_motors(tasks.read_spec(path))


@pytest.mark.parametrize(
    ("joint", "actuators"),
    [
        ('actuatorfrcrange="-3 3"', '<motor joint="a" gear="50" ctrlrange="-1 1"/>'),
        ('actuatorfrcrange="-2 8"', '<motor joint="a" gear="50" ctrlrange="-1 1"/>'),
        ("", '<motor joint="a" gear="-4" ctrlrange="-1 2"/>'),
        ("", '<motor joint="a" gear="2" ctrlrange="-1 1" forcerange="-9 9"/>'),
        ("", '<motor joint="a" ctrlrange="-1 1"/><motor joint="a" ctrlrange="-2 2"/>'),
        ("", '<position joint="a" kp="99" ctrlrange="-1 1" forcerange="-7 7"/>'),
    ],
)
def test_a_new_motor_is_as_strong_as_the_files_own(joint, actuators):
    def robot():
        return chain(joint, more=f"<actuator>{actuators}</actuator>")

    least, greatest = sorted(torques(robot(), end)[0] for end in (-1, 1))
    assert [torques(tasks.add_motors(robot()), share)[0] for share in (-0.5, 0.5)] == [least / 2, greatest / 2]


def tetrahedron(path, size):
    path.parent.mkdir(parents=True, exist_ok=True)
    corners = "".join(f"v {x} {y} {z}\n" for x, y, z in size * np.array([[0, 0, 0], *np.eye(3)]))
    path.write_text(f"{corners}f 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n")


def shaped(*files, kind="collision"):
    return link("a", body="".join(f'<{kind}><geometry><mesh filename="{one}"/></geometry></{kind}>' for one in files))


def sizes(model):
    """Returns the length of each tetrahedron's short edges."""
    corners = model.mesh_vert.reshape(-1, 4, 3)[model.geom_dataid]
    return np.sort(np.linalg.norm(corners[:, :, None] - corners[:, None], axis=-1).reshape(-1, 16))[:, 4].tolist()


@pytest.mark.parametrize(
    ("model", "name", "mesh", "manifest"),
    [
        ("arm/urdf/r.urdf", "package://arm/meshes/sub/m.obj", "arm/meshes/sub/m.obj", ""),
        ("arm-main/a/b/c/d/e/r.urdf", "package://arm/meshes/m.obj", "arm-main/meshes/m.obj", "arm-main"),
        ("renamed/urdf/r.urdf", "package://arm/meshes/m.obj", "renamed/meshes/m.obj", ""),
        ("cell/urdf/r.xml", "package://arm/m.obj", "arm/m.obj", ""),
        ("src/cell/urdf/r.urdf", "package://arm/m.obj", "src/repo/other/m.obj", "src/repo/other"),
        ("install/cell/share/cell/r.urdf", "package://arm/m.obj", "install/arm/share/arm/m.obj", ""),
        ("r/r.urdf", "package://arm/m.obj", "opt/ros/x/y/m.obj", "opt/ros/x/y"),
        ("r/r.urdf", "package://arm/m.obj", "opt/ament/share/arm/m.obj", ""),
        ("r/r.urdf", "package://arm/meshes/m.obj", "r/m.obj", ""),
        ("r/r.urdf", "package:///m.obj", "r/m.obj", ""),
        ("arm/r.urdf", "model://arm/m.obj", "arm/m.obj", ""),
        ("arm/urdf/r.urdf", "file://$(find arm)/m.obj", "arm/m.obj", ""),
        ("r/r.urdf", "file://HERE/my%20meshes/m.obj", "my meshes/m.obj", ""),
        ("arm/urdf/r.urdf", "meshes\\m.obj", "arm/meshes/m.obj", ""),
    ],
)
def test_meshes_are_found_as_ros_names_them(tmp_path, monkeypatch, model, name, mesh, manifest):
    monkeypatch.setenv("ROS_PACKAGE_PATH", str(tmp_path / "opt/ros"))
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path / "opt/ament"))
    path = urdf(tmp_path / model, shaped(name.replace("HERE", tmp_path.as_posix())))
    tetrahedron(tmp_path / mesh, 0.3)
    if manifest:
        (tmp_path / manifest / "package.xml").write_text("<package><name>arm</name></package>")
    monkeypatch.chdir(path.parent)
    for loaded in (models.compiled(path), tasks.read_spec(path.name).compile()):
        assert sizes(loaded) == pytest.approx([0.3])


@pytest.mark.parametrize("compiler", ["", '<mujoco><compiler strippath="true"/></mujoco>'])
def test_meshes_of_one_name_keep_their_own_shapes(tmp_path, compiler):
    files = ["arm/left/m.obj", "arm/right/m.obj", "hand/left/m.obj"]
    for size, file in enumerate(files, 1):
        tetrahedron(tmp_path / file, size)
    path = urdf(tmp_path / "arm/r.urdf", shaped(*(f"package://{file}" for file in files)), compiler)
    assert sizes(models.compiled(path)) == pytest.approx([1, 2, 3])


def test_a_missing_package_does_not_get_anothers_mesh(tmp_path):
    for file in ("arm/meshes/base.obj", "arm/meshes/tool.obj"):
        tetrahedron(tmp_path / file, 1)
    path = urdf(tmp_path / "arm/urdf/r.urdf", shaped("package://arm/meshes/base.obj", "package://hand/meshes/tool.obj"))
    for source in (path, tasks.read_spec(path)):
        with pytest.raises(jaxrl.ConfigError, match=r"//hand/meshes/tool.obj' was not found.*ROS_PACKAGE_PATH"):
            models.compiled(source)


def test_a_visual_mesh_that_mujoco_cannot_read_is_left_out(tmp_path):
    tetrahedron(tmp_path / "arm/m.obj", 1)
    (tmp_path / "arm/v.dae").write_text("<COLLADA/>")
    seen = shaped("package://arm/m.obj", "package://arm/v.dae", kind="visual")
    path = urdf(tmp_path / "arm/r.urdf", seen, '<mujoco><compiler discardvisual="false"/></mujoco>')
    assert sizes(tasks.read_spec(path).compile()) == pytest.approx([1])


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_a_file_in_another_encoding_is_refused_by_name(tmp_path, encoding):
    text = '<mujoco>\n<worldbody><body name="Fuß"><joint/><geom size="1"/></body></worldbody></mujoco>'
    (path := tmp_path / "leg.xml").write_text(text, encoding)
    (scene := tmp_path / "scene.xml").write_text('<mujoco><include file="leg.xml"/></mujoco>')
    for read in (models.compiled, tasks.read_spec):
        for file in (path, scene):
            with pytest.raises(jaxrl.ConfigError, match=r"leg\.xml': its encoding is not UTF-8"):
                read(file)
    path.write_bytes(text.encode("utf-8-sig") + "<!-- 90° -->".encode("latin-1"))
    assert models.compiled(path).body(1).name == tasks.read_spec(path).bodies[1].name == "Fuß"


@pytest.mark.parametrize("name", ["ARM.XML", "arm.mjcf"])
def test_a_files_name_may_end_in_anything(tmp_path, name):
    tetrahedron(tmp_path / "m.obj", 2)
    (tmp_path / "part.xml").write_text('<mujoco><asset><mesh file="m.obj"/></asset></mujoco>')
    text = '<mujoco><include file="part.xml"/><worldbody><geom type="mesh" mesh="m"/></worldbody></mujoco>'
    (path := tmp_path / name).write_text(text)
    assert sizes(tasks.read_spec(path).compile()) == pytest.approx([2])
    path.write_text(text.replace("geom", "gem"))
    with pytest.raises(jaxrl.ConfigError, match="gem"):
        models.compiled(path)


def test_a_sensor_of_a_replaced_actuator_reads_the_new_one():
    more = '<actuator><motor name="m" joint="b"/></actuator><sensor><actuatorfrc actuator="m"/></sensor>'
    data = mujoco.MjData(model := tasks.add_servos(chain("", "", more=more), 10, 0).compile())
    data.ctrl = 0.3
    mujoco.mj_forward(model, data)
    assert data.sensordata == pytest.approx([3])


def test_threads_keep_mujoco_quiet_without_waiting_for_each_other():
    def enter():
        with models.quietly():
            pass

    before, other = mujoco.get_mju_user_warning(), threading.Thread(target=enter, daemon=True)
    with models.quietly():
        other.start()
        other.join(10)
        assert not other.is_alive() and mujoco.get_mju_user_warning() is not before
    assert mujoco.get_mju_user_warning() is before
