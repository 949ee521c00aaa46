"""`jaxrl play`."""

import os
import re
import shutil
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import av
import gymnasium
import mujoco
import numpy as np
import pytest
from PIL import Image, ImageColor

import jaxrl
from jaxrl.algorithms.policy import Policy
from jaxrl.cli import quiet
from jaxrl.cli.main import main
from jaxrl.config.errors import ConfigError
from jaxrl.envs.batched import AutoReset
from jaxrl.envs.tasks.classic import Pendulum
from jaxrl.machine import xla_cache
from jaxrl.tools.evaluate import Scorer
from jaxrl.tools.play import camera, classic, encoding, episodes, opengl
from jaxrl.tools.play.clip import record_clip
from tests.toys import Steady, contents, needs_osmesa

PENDULUM, HOPPERS = (Path(__file__).parents[1] / "stored" / name for name in ("format-2", "format-2-sweep"))
TINY = ("width=64", "height=48")
BALL = """<mujoco><worldbody><geom type="plane" size="1 1 1" rgba="0 1 0 1"/>
<body pos="0 0 .1"><joint type="slide" axis="1 0 0"/><geom size=".1" rgba="1 0 0 1"/></body></worldbody></mujoco>"""


class Blind(gymnasium.Env):
    """Has the pendulum's spaces. Each step earns 1, and the fifth blows up."""

    observation_space, action_space = gymnasium.spaces.Box(-8, 8, (3,)), gymnasium.spaces.Box(-2, 2, (1,))

    def reset(self, seed=None, options=None):
        self.time = 0
        return np.zeros(3, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.full(3, np.nan if self.time == 5 else 0, np.float32), 1.0, False, False, {}


class Lamp(Blind):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def render(self):
        return np.full((3, 4, 3), 40 * self.time, np.uint8) if self.render_mode == "rgb_array" else None


@pytest.fixture
def play(capsys, monkeypatch, tmp_path):
    """Runs the command in this process, without its changes to global state."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)
    for module, name in ((xla_cache, "enable"), (quiet, "orbax"), (signal, "signal")):
        monkeypatch.setattr(module, name, lambda *_: None)
    return lambda *words: (main(["play", *map(str, words)]), "".join(capsys.readouterr()))


def printed_return(text):
    return float(re.search(r"return (\S+)", text)[1].replace(",", ""))


def frames_of(file):
    with av.open(file) as container:
        return np.array([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)], int)


def test_the_clip_is_an_evaluations_first_episode_in_real_time(play):
    before = contents(PENDULUM)
    status, text = play(PENDULUM, "seed=3", *TINY)
    assert status == 0, text
    assert printed_return(text) == pytest.approx(jaxrl.evaluate(PENDULUM, seed=3, eval_episodes=2).returns[0], abs=0.2)
    with av.open("clip.mp4") as container:
        stream = container.streams.video[0]
        assert (stream.name, stream.pix_fmt, stream.width, stream.height) == ("h264", "yuv420p", 64, 48)
        assert (stream.frames, stream.average_rate) == (201, 20)
    assert contents(PENDULUM) == before

    short = play(PENDULUM, "seed=3", "seconds=1", "out=new/short.mp4", *TINY)[1]
    assert "the first 1.0 s" in short
    assert printed_return(short) == printed_return(text)
    assert len(frames_of("new/short.mp4")) == 20


def test_a_clip_tells_of_an_episode_that_it_cuts(monkeypatch):
    monkeypatch.setattr("jaxrl.loop.evaluation.MAX_EPISODE_STEPS", 2)
    player = Scorer(Lamp, {}).player(jaxrl.load(PENDULUM))
    with pytest.warns(UserWarning, match="had not ended after 2 steps"):
        made = record_clip(player, ".gif", (64, 48), seconds=1)
    assert (made.steps, made.ended, made.total_reward) == (2, False, 2)


def test_a_gif_keeps_time_and_its_colours(tmp_path):
    frames = (Image.new("RGB", (4, 4), (25 * count, 0, 255 - 25 * count)) for count in range(10))
    (tmp_path / "a.gif").write_bytes(encoding.gif(frames, 0.032))
    with Image.open(tmp_path / "a.gif") as gif:
        assert sum(gif.seek(index) or gif.info["duration"] for index in range(10)) == 320
        assert gif.convert("RGB").getpixel((0, 0)) == pytest.approx((225, 0, 30), abs=4)


@pytest.mark.parametrize(
    ("task", "obs", "point"),
    [
        ("CartPole-v1", [1, 0, 0.5, 0], 1 + 0.9 * np.sin(0.5) + (0.06 + 0.9 * np.cos(0.5)) * 1j),
        ("Pendulum-v1", [np.cos(1), np.sin(1), 0], -np.sin(1) + np.cos(1) * 1j),
        (
            "Acrobot-v1",
            [np.cos(1), np.sin(1), np.cos(1.5), np.sin(1.5), 0, 0],
            np.sin(1) + np.sin(2.5) - (np.cos(1) + np.cos(2.5)) * 1j,
        ),
        ("MountainCar-v0", [0, 0], -0.044 + 0.583j),  # Just off the slope, which is 1.35 at a height of 0.55.
    ],
)
def test_drawings_put_things_where_gymnasium_does(task, obs, point):
    drawing = classic.DRAWINGS[task]
    low, high = drawing.corners
    image = drawing(np.array(obs), (round(100 * (high - low).real), round(100 * (high - low).imag)))
    assert image.getpixel((int(100 * (point - low).real), int(100 * (high - point).imag))) == ImageColor.getrgb(
        classic.BODY
    )


def test_a_recurrent_policy_keeps_its_memory():
    class Counter(Policy):
        def first_memory(self, count):
            return np.zeros((count, 1), np.float32)

        def step(self, obs, memory=None):
            memory = np.zeros(1) if memory is None else memory
            return memory / 4, memory + 1

    policy = Counter(None, None, None, None, None)
    ours, theirs = episodes.in_jax(policy, AutoReset(Pendulum(), 1), 0), gymnasium.make("Pendulum-v1")
    torques = [float(moment.state.last_u) for moment, _ in zip(ours, range(4), strict=False)]
    assert torques[1:] == [0, 0.25, 0.5]
    list(zip(range(4), episodes.in_gymnasium(policy, theirs, 0), strict=False))
    assert theirs.unwrapped.last_u == 0.5


def test_a_gymnasium_env_draws_itself_until_it_blows_up(play):
    status, text = play(PENDULUM, f"env={__name__}:Lamp", "out=a.gif", *TINY)
    assert status == 0, text
    assert "return 4.0 in 5 steps" in text
    assert "10 frames/s" in text
    assert frames_of("a.gif")[:, 24, 32, 0] == pytest.approx(40 * np.arange(6), abs=4)


@needs_osmesa
def test_the_camera_and_the_floor_keep_up_with_a_bare_model(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    model, poses = mujoco.MjModel.from_xml_string(BALL), [{"qpos": np.array([x])} for x in np.linspace(0, 300, 5)]
    frames = np.array(list(opengl.render(model, poses, camera.follow(model, poses, 1), (32, 32))), int)
    assert len(frames) == 5
    assert (frames[:, 16, 16, 0] > frames[:, 16, 16, 1] + 50).all()
    assert (frames[:, -1, 0, 1] > frames[:, -1, 0, 0] + 50).all()


def test_the_camera_stands_still_for_a_robot_that_stays_put():
    views = camera.follow(mujoco.MjModel.from_xml_string(BALL), [{"qpos": np.array([x])} for x in (0, 0.1)], 1)
    np.testing.assert_allclose([view["lookat"] for view in views], [[0.05, 0, 0.1]] * 2)


@pytest.mark.parametrize("env", ["physics=mujoco", "env=gymnasium/Hopper-v5"])
def test_a_robot_is_rendered_where_it_is_in_the_world(play, monkeypatch, env):
    seen = []

    def render(model, poses, views, size):
        seen.extend(pose["qpos"] for pose in poses)
        return (Image.new("RGB", size) for _ in poses)

    monkeypatch.setattr(opengl, "render", render)
    only_speed = ("env.healthy_reward=0", "env.ctrl_cost_weight=0", "env.forward_reward_weight=1000")
    status, text = play(HOPPERS, env, "member=1", "env.max_episode_steps=13", *only_speed, *TINY)
    assert status == 0, text
    assert "Member 1: algo.lr=0.01" in text
    assert len(seen) == 5
    assert 1000 * (seen[-1][0] - seen[0][0]) / 0.008 == pytest.approx(printed_return(text), rel=0.25)


def test_back_ends_are_tried_in_turn_and_a_crash_is_one_line(monkeypatch, tmp_path):
    script = tmp_path / "renderer.py"
    script.write_text(
        "import os\nif os.environ['MUJOCO_GL'] != os.environ['WORKS']: os.kill(os.getpid(), 9)\nprint('ab')"
    )
    monkeypatch.setattr(opengl, "_SCRIPT", script)
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    monkeypatch.setenv("WORKS", "osmesa")
    assert [frame.tobytes() for frame in opengl.render(None, [0], [0], (1, 1))] == [b"ab\n"]
    monkeypatch.setenv("MUJOCO_GL", "egl")
    with pytest.raises(ConfigError, match=r"render: install EGL .*libegl1.*unset MUJOCO_GL"):
        list(opengl.render(None, [0], [0], (1, 1)))
    monkeypatch.delenv("MUJOCO_GL")
    monkeypatch.setenv("WORKS", "none")
    with pytest.raises(ConfigError, match=r"libosmesa6.*status -9"):
        list(opengl.render(None, [0], [0], (1, 1)))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([PENDULUM.parent], "holds no run"),
        ([PENDULUM, "out=clip.avi"], "ends in .mp4 or .gif"),
        ([PENDULUM, f"out={__file__}/clip.gif"], "cannot write"),
        ([PENDULUM, "width=33"], "even width"),
        ([PENDULUM, "seconds=0"], "above 0"),
        ([PENDULUM, "member=4"], "no member 4"),
        ([PENDULUM, f"env={__name__}:{Steady.__name__}"], "spaces that it was trained in"),
        ([PENDULUM, f"env={__name__}:Blind"], "has no picture.*rgb_array"),
    ],
)
def test_bad_input_is_one_line(play, words, message):
    status, text = play(*words)
    assert status == 2
    assert re.fullmatch(f"error: .*{message}.*\n", text)
    assert not list(Path().iterdir())


def test_a_run_cannot_bring_its_own_code(play):
    run = shutil.copytree(PENDULUM, Path("run"))
    (run / "trap.py").write_text("raise SystemExit")
    (run / "config.yaml").write_text((run / "config.yaml").read_text().replace("pendulum", "run.trap:Env"))
    assert "never runs code that it brings" in play(run)[1]


def test_refusals_come_before_jax_is_imported(tmp_path):
    code = "import sys; from jaxrl.cli.main import main"
    code += "; print(main([*sys.argv[1:], 'secnds=1']), main(), 'jax' in sys.modules)"
    command, env = [sys.executable, "-c", code, "play", PENDULUM], os.environ | {"MUJOCO_GL": "nope"}
    done = subprocess.run(command, capture_output=True, text=True, env=env, cwd=tmp_path, check=False)
    assert done.stdout == "2 2 False\n"
    assert re.fullmatch("error: .*did you mean `seconds`.*\nerror: .*unset MUJOCO_GL.*\n", done.stderr)
