"""`env=track`: the files that it reads, the reference that it makes of them, and its episodes."""

import io
import zipfile
from pathlib import Path

import jax
import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from jaxrl import ConfigError, TimeStep, tasks
from jaxrl.envs import sharing
from jaxrl.envs.batched import AutoReset
from jaxrl.envs.tasks.legged import reference
from jaxrl.tools.play import pictures
from tests import robots

PLAIN = dict.fromkeys(("obs_noise_scale", "bias_scale", "servo_spread", "push_every", "push_speed"), 0)
PLAIN |= {"mass_scale": (1,), "friction_scale": (1,), "reset_noise_scale": 0, "max_latency_ms": 0, "backend": "mujoco"}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return str(robots.written(tmp_path_factory.mktemp("robot"), 4, 12.0, 2))


@pytest.fixture(scope="module")
def known(file):
    return tasks.Walk(robot=file).anatomy


@pytest.fixture(scope="module")
def qpos(known):
    return robots.sway(known, fps=30)


@pytest.fixture
def track(file, tmp_path):
    def with_clip(content, name="clip.csv", **settings):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tasks.Track(robot=file, motion=str(tmp_path / name), **settings)

    return with_clip


def as_csv(qpos, separator=",", order=(0, 1, 2, 4, 5, 6, 3)):
    return "".join(separator.join(f"{x:.7f}" for x in row) + "\n" for row in np.c_[qpos[:, order], qpos[:, 7:]])


def as_npz(**arrays):
    np.savez(content := io.BytesIO(), **arrays)
    return content.getvalue()


def bodies_of(model, qpos):
    data, found = mujoco.MjData(model), []
    for data.qpos in qpos:
        mujoco.mj_kinematics(model, data)
        found.append(np.c_[data.xpos, data.xquat])
    return np.array(found)


def as_mjlab(known, qpos, order=slice(None)):
    bodies = bodies_of(known.scene.model, qpos)[:, 1:]
    return as_npz(fps=[30], joint_pos=qpos[:, 7:][:, order], body_pos_w=bodies[..., :3], body_quat_w=bodies[..., 3:])


def reversed_joints(qpos):
    return np.c_[qpos[:, :7], qpos[:, :6:-1]]


def header(names):
    return ",".join(["x", "y", "z", "qx", "qy", "qz", "qw", *names]) + "\n"


SAME_CLIPS = {
    "crlf-bom.csv": lambda _, qpos: "\ufeff" + as_csv(qpos).replace("\n", "\r\n") + "\r\n",
    "tabs.CSV": lambda _, qpos: as_csv(qpos, "\t"),
    "spaces.csv": lambda _, qpos: "# made by hand\n" + as_csv(qpos, "  "),
    "german.csv": lambda _, qpos: as_csv(qpos, ";").replace(".", ","),
    "trailing.csv": lambda _, qpos: as_csv(qpos, ", ").replace("\n", ",\n"),
    "quoted.csv": lambda _, qpos: '"' + as_csv(qpos, '","').replace("\n", '"\n"')[:-1],
    "header.csv": lambda _, qpos: header(f"dof{number}" for number in range(12)) + as_csv(qpos),
    "title.csv": lambda _, qpos: "Take 2, 29.97 fps\n" + as_csv(qpos),
    "pandas.csv": lambda _, qpos: ",".join(map(str, range(19))) + "\n" + as_csv(qpos),
    "named.csv": lambda known, qpos: header(known.settings.joints[::-1]) + as_csv(reversed_joints(qpos)),
    "shouted.csv": lambda known, qpos: (
        header(known.settings.joints[::-1]).upper().replace("_JOINT", "") + as_csv(reversed_joints(qpos))
    ),
    "qpos.npz": lambda _, qpos: as_npz(qpos=qpos.astype(np.float32), times=np.arange(31) / 30, notes=np.array([{}])),
    "mjlab.npz": as_mjlab,
    "holosoma.npz": lambda known, qpos: as_npz(
        fps=[30], joint_pos=reversed_joints(qpos), joint_names=known.settings.joints[::-1], body_names=["world"]
    ),
}


@pytest.mark.parametrize("name", SAME_CLIPS)
def test_each_form_of_a_clip_gives_the_same_reference(track, known, qpos, name):
    found = track(SAME_CLIPS[name](known, qpos), name).reference.qpos
    np.testing.assert_allclose(found, track(as_csv(qpos)).reference.qpos, atol=2e-6)


def test_a_clip_may_have_the_whole_scenes_qpos(file, track, qpos, tmp_path):
    ball = '<body pos="5 5 1"><freejoint/><geom size=".1"/></body><body name="trunk"'
    (tmp_path / "scene.xml").write_text(Path(file).read_text().replace('<body name="trunk"', ball))
    np.savez(tmp_path / "whole", qpos=np.c_[np.ones((len(qpos), 7)), qpos], fps=30)
    found = tasks.Track(robot=str(tmp_path / "scene.xml"), motion=str(tmp_path / "whole.npz")).reference.qpos
    np.testing.assert_allclose(found[:, 7:], track(as_csv(qpos)).reference.qpos, atol=2e-6)


def test_a_clip_is_resampled_to_the_tasks_rate(track, known, qpos):
    found, exact = track(as_csv(qpos)).reference, robots.sway(known, fps=50)
    np.testing.assert_allclose(found.qpos, exact, atol=3e-3)
    assert len(track(as_csv(qpos), fps=60).reference.qpos) == 26
    speeds = np.zeros(known.scene.model.nv)
    mujoco.mj_differentiatePos(known.scene.model, speeds, 0.04, exact[19], exact[21])
    own = np.r_[found.poses.velocity[20], found.poses.spin[20], found.poses.rates[20]]
    np.testing.assert_allclose(own, speeds, atol=0.03)


def raised(qpos, by):
    return qpos + np.outer(by * np.ones(len(qpos)), np.eye(19)[2])


BAD_CLIPS = {
    "columns.csv": (lambda _, qpos: as_csv(qpos[:, :-1]), "18 columns.*needs 19"),
    "ragged.csv": (lambda _, qpos: as_csv(qpos) + "1,2,3\n", "3 columns in line 32"),
    "word.csv": (lambda _, qpos: as_csv(qpos) + "1,two\n", "line 32 that is no number"),
    "first.csv": (lambda _, qpos: "about " + as_csv(qpos), "line 1 that is no number"),
    "sheet.csv": (lambda _, qpos: as_csv(qpos) + "#REF!" + as_csv(qpos), "line 32 that is no number"),
    "minus.csv": (lambda _, qpos: as_csv(-qpos).replace("-", "\N{MINUS SIGN}"), "line 1 that is no number"),
    "nan.csv": (lambda _, qpos: as_csv(qpos) + "nan," * 19, "not finite in frame 32"),
    "empty.csv": (lambda *_: "\n", "is empty"),
    "frame.csv": (lambda _, qpos: as_csv(qpos[:1]), "less than two frames"),
    "wide.csv": (lambda _, qpos: as_csv(qpos).encode("utf-16"), "UTF-8"),
    "degrees.csv": (lambda _, qpos: as_csv(np.c_[qpos[:, :7], np.degrees(qpos[:, 7:])]), "degrees"),
    "wxyz.csv": (lambda _, qpos: as_csv(qpos, order=range(7)), "other order"),
    "xyzw.npz": (lambda _, qpos: as_npz(qpos=qpos[:, [0, 1, 2, 4, 5, 6, 3, *range(7, 19)]], fps=30), "other order"),
    "euler.csv": (lambda _, qpos: as_csv(qpos * np.r_[1, 1, 1, 0, np.ones(15)]), "no unit quaternion"),
    "high.csv": (lambda _, qpos: as_csv(raised(qpos, 0.3)), "0.30 m above the floor"),
    "low.csv": (lambda _, qpos: as_csv(raised(qpos, -0.3)), "0.30 m below the floor"),
    "stairs.csv": (lambda _, qpos: as_csv(np.r_[qpos, raised(qpos, 0.2), raised(qpos, 0.4)]), "far from the floor"),
    "rate.npz": (lambda _, qpos: as_npz(qpos=qpos), "add env.fps"),
    "uneven.npz": (lambda _, qpos: as_npz(qpos=qpos, times=np.arange(31) ** 2), "no steady rate"),
    "long.npz": (lambda _, qpos: as_npz(qpos=qpos, fps=1e-3), "at most 4,000 s"),
    "pickled.npz": (lambda _, qpos: as_npz(qpos=np.array([{}]), fps=30), "pickled"),
    "keys.npz": (lambda _, qpos: as_npz(poses=qpos), "neither `qpos`"),
    "cut.npz": (lambda _, qpos: as_npz(qpos=qpos)[:500], "no npz file"),
    "names.npz": (lambda _, qpos: as_npz(qpos=qpos, fps=30, joint_names=list("abcdefghijkl")), "such as 'a'"),
    "order.npz": (lambda known, qpos: as_mjlab(known, qpos, [3, 1, 2, 0, *range(4, 12)][::-1]), "order"),
    "clip.pkl": (lambda *_: b"", "has no clip"),
}


@pytest.mark.parametrize("name", BAD_CLIPS)
def test_a_bad_clip_is_refused_with_its_cause(track, known, qpos, name):
    with pytest.raises(ConfigError, match=f"{name}.*{BAD_CLIPS[name][1]}"):
        track(BAD_CLIPS[name][0](known, qpos), name)


@pytest.mark.parametrize("heading", [0, 1.5, np.pi, -2])
def test_the_order_of_quaternions_is_told_at_any_heading(track, known, heading):
    qpos = robots.sway(known, fps=30, heading=heading)
    assert len(track(as_csv(qpos)).reference.qpos) == 51
    with pytest.raises(ConfigError, match="other order"):
        track(as_csv(qpos, order=range(7)), "other.csv")


def test_settings_that_cannot_work_are_named(track, file, qpos):
    with pytest.raises(ConfigError, match=r"add env\.motion"):
        tasks.Track(robot=file)
    with pytest.raises(ConfigError, match="No such file"):
        tasks.Track(robot=file, motion="nowhere.csv")
    with pytest.raises(ConfigError, match=r"env\.fps=60 is for clips that do not state"):
        track(as_npz(qpos=qpos, fps=30), "clip.npz", fps=60)
    with pytest.raises(ConfigError, match="trunk"):
        track(as_csv(qpos), bodies=["trunc"])


def test_body_error_is_the_distance_to_the_reference_at_the_robots_place_and_heading(track, qpos):
    task = track(as_csv(qpos), **PLAIN)._for_scoring()
    state, step = task.reset(jax.random.key(0))[0], jax.jit(task.step)
    np.testing.assert_allclose(state.data.qpos[2:], task.reference.qpos[0, 2:], atol=1e-3)
    for action in np.random.default_rng(0).normal(size=(12, 12)).astype(np.float32):
        state, timestep = step(jax.random.key(0), state, action)
    tracked = [task.model.body(name).id for name in task.bodies]
    own, wanted = bodies_of(task.model, [state.data.qpos, task.reference.qpos[12]])[:, tracked]
    turn = (
        Rotation.from_quat(own[0, 3:], scalar_first=True) * Rotation.from_quat(wanted[0, 3:], scalar_first=True).inv()
    )
    moved = Rotation.from_euler("z", turn.as_euler("ZYX")[0]).apply(wanted[:, :3] - wanted[0, :3] * [1, 1, 0])
    expected = np.linalg.norm(own[:, :3] - own[0, :3] * [1, 1, 0] - moved, axis=1).mean()
    assert expected > 0.02
    assert timestep.metrics["body_error"] == pytest.approx(expected, abs=1e-3)


@pytest.fixture
def two_clips(file, known, tmp_path):
    (tmp_path / "a.csv").write_text(as_csv(robots.sway(known, 0.4, 30)))
    (tmp_path / "b.npz").write_bytes(as_npz(qpos=robots.sway(known, 3.0, 50, 0.5), fps=50))
    (tmp_path / "README.md").write_text("Two clips")
    (tmp_path / "._a.csv").write_bytes(b"\0\5")
    return tasks.Track(robot=file, motion=str(tmp_path), max_episode_steps=50, **PLAIN)


def test_an_evaluation_plays_each_clip_from_its_first_frame_to_its_last(two_clips):
    assert two_clips.reference.starts.tolist() == [0, 21, 172]
    assert zipfile.ZipFile(io.BytesIO(two_clips.reference.packed())).namelist() == ["a.csv", "b.npz"]
    envs, frames, ends = AutoReset(two_clips._for_scoring(), 2), [], []
    state, step = envs.reset(jax.random.key(0)), jax.jit(envs.step)
    for _ in range(150):
        state, timestep, _ = step(jax.random.key(0), state, np.zeros((2, 12), np.float32))
        frames.append(timestep.metrics["frame"].tolist())
        ends.append(timestep.metrics["finished"].tolist())
    np.testing.assert_array_equal(np.transpose(frames), [[*range(1, 21), *range(22, 152)], range(22, 172)])
    assert np.argwhere(ends).tolist() == [[19, 0], [149, 1]]


def test_in_training_some_episodes_go_on_from_a_clips_last_frame(two_clips):
    """Otherwise the critic would bootstrap from states that it is never trained on."""
    state = two_clips.reset(jax.random.key(0))[0]
    state = state.replace(data=state.data.replace(notes=state.data.notes | {"skipped": np.float32(19)}))
    keys = jax.random.split(jax.random.key(0), 64)
    timestep = jax.vmap(two_clips.step, (0, None, None))(keys, state, np.zeros(12, np.float32))[1]
    assert (timestep.metrics["frame"] == 20).all()
    assert 0.1 < timestep.truncated.mean() < 0.5


def test_episodes_start_along_the_clips_and_more_often_before_failures(two_clips):
    def starts(shared):
        task, keys = sharing.given(two_clips, shared), jax.random.split(jax.random.key(0), 8000)
        return np.array(jax.vmap(lambda key: task.first_notes(key, None)["skipped"])(keys), int)

    even = starts(first := sharing.first(two_clips))
    assert set(even) == set(range(172)) - {20, 171}
    failed = np.ones((10, 10), bool)
    after = sharing.following(two_clips, first, TimeStep(None, 0, failed, ~failed, {"frame": 130.0 * failed}))
    shares = [np.mean((one >= 100) & (one < 125)) for one in (even, starts(after))]
    np.testing.assert_allclose(shares, 0.8 * np.array([25 / 172, 0.5 + 0.5 * 25 / 172]), atol=0.02)
    np.testing.assert_allclose(np.bincount(even)[[0, 21]] / len(even), 0.1 + 0.8 / 172, atol=0.02)


def test_a_part_that_reaches_the_floor_in_the_clip_collides(track, known, qpos):
    lying = np.tile(known.qpos, (5, 1))
    lying[:, 3:7], lying[:, 2] = (0, 1, 0, 0), known.scene.model.geom_size[1, 2]
    models = [track(as_npz(qpos=one, fps=30), f"{len(one)}.npz").model for one in (qpos, np.r_[qpos, lying])]
    assert ["trunk" in {one.body(one.geom_bodyid[geom]).name for geom in one.pair_geom2} for one in models] == [
        False,
        True,
    ]


def test_parts_that_meet_in_the_clip_collide_as_in_the_file(known, qpos, tmp_path):
    (file := tmp_path / "solid.xml").write_text(robots.legged(4, 12.0, 2).xml.replace('conaffinity="0"', ""))
    own, rng = mujoco.MjModel.from_xml_path(str(file)), np.random.default_rng(0)

    def depths(model, pose):
        data = mujoco.MjData(model)
        data.qpos = pose
        mujoco.mj_forward(model, data)
        return sorted(one.dist for one in data.contact if model.geom_bodyid[one.geom].min() > 1)  # Of two legs.

    poses = (np.r_[qpos[-1, :7], rng.uniform(*own.jnt_range[1:].T)] for _ in range(500))
    crossed = next(pose for pose in poses if depths(own, pose))
    np.savez(tmp_path / "clip", qpos=np.r_[qpos, [crossed]], fps=50)
    task = tasks.Track(robot=str(file), motion=str(tmp_path / "clip.npz"))
    assert "meet as capsules" in task.describe()
    np.testing.assert_allclose(depths(task.model, crossed), depths(own, crossed), atol=1e-5)


def test_the_tracked_bodies_show_each_bend(known):
    model = known.scene.model
    knees = {model.body(name).name for name in known.settings.feet}
    thighs = {model.body(model.body(name).parentid[0]).name for name in knees}
    assert set(reference.usual_bodies(known)) == {"trunk"} | knees | thighs


def test_pictures_show_the_reference_as_a_ghost_at_the_robots_place(track, qpos):
    task = track(as_csv(qpos), **PLAIN)._for_scoring()
    state, shown = task.reset(jax.random.key(0))[0], pictures.poses_of(task)
    state = state.replace(data=state.data.replace(notes=state.data.notes | {"frame": np.float32(30)}))
    robot, ghost = shown.pose(state)["qpos"].reshape(2, 19)
    np.testing.assert_allclose(
        ghost[[0, 1, 2, *range(7, 19)]], np.r_[robot[:2], task.reference.qpos[30, [2, *range(7, 19)]]]
    )
    assert (shown.model.geom_rgba[:, 3] < 1).sum() == task.model.ngeom - 1
