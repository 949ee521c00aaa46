"""The page in the browser: the scene, the controls and the plots. It needs no display or OpenGL on this machine."""

import contextlib
import io
import queue
from collections.abc import Callable
from typing import Any

import matplotlib
import mujoco
import numpy as np
import viser
from mjviser import ViserMujocoScene

from jaxrl.tools.view.playing import Playing

_AXES = ("forward, m/s", "left, m/s", "turn, rad/s")
_COLOURS = [matplotlib.colors.to_hex(colour) for colour in matplotlib.colormaps["tab20"](np.r_[0:20:2, 1:20:2])]


class _Server(viser.ViserServer):
    def request_share_url(self, *_: Any, **__: Any) -> None:
        """Does nothing. Viser's own lets any visitor open a public tunnel to this page."""


class Page:
    """Buttons act in viser's threads, so they only queue what `take_input` then does."""

    def __init__(self, playing: Playing, host: str, port: int) -> None:
        with contextlib.redirect_stdout(io.StringIO()):  # It prints a banner.
            self.server = server = _Server(host, port, label="jaxrl", verbose=False)
        self._playing, self._data, gui = playing, mujoco.MjData(playing.model), server.gui
        self._asked: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        gui.configure_theme(show_share_button=False, show_logo=False, control_width="large")
        self._scene = ViserMujocoScene(server, playing.model, 1)
        self._scene.camera_tracking_enabled = True
        self.show_scene()
        size = (
            1.5 * np.ptp(self._data.geom_xpos[playing.model.body_weldid[playing.model.geom_bodyid] > 0], axis=0).max()
            + 0.4
        )
        server.initial_camera.position, server.initial_camera.look_at = (
            (0.5 * size, -size, 0.35 * size),
            (0, 0, -0.05 * size),
        )
        # Unlike a label's, a field's text is never read as markup.
        self._policy: Any = gui.add_text("policy", "", disabled=True)
        self._ending: Any = gui.add_text("last episode", "", disabled=True, multiline=True)
        self._sliders: list[Any] = []
        if playing.command_ranges is not None:
            with gui.add_folder("Command"):
                for name, (low, high) in zip(_AXES, playing.command_ranges.round(2).tolist(), strict=True):
                    low, high = min(low, 0.0), max(high, 0.0)
                    self._sliders.append(gui.add_slider(name, low, high or 0.01, 0.01, 0.0, disabled=low == high))
                self._button("Stop", self._stop)
        self._paused = gui.add_checkbox("pause", False)
        self._button("Reset", playing.reset)
        if len(playing.pushed_dofs):
            speed = gui.add_slider("push, m/s", 0.1, 3.0, 0.1, 0.5)
            self._button("Push", lambda: playing.push(speed.value))
        self._plot: Any = None

    def take_input(self) -> bool:
        """Does what was asked for, and returns whether to take a step."""
        while not self._asked.empty():
            self._asked.get()()
        if self._sliders:
            self._playing.command = np.array([slider.value for slider in self._sliders])
        return not self._paused.value

    def show_scene(self) -> None:
        for name, value in self._playing.pose.items():
            getattr(self._data, name)[:] = value
        mujoco.mj_kinematics(self._playing.model, self._data)
        self._scene.update_from_mjdata(self._data)

    def show_figures(self, policy: str) -> None:
        self._policy.value, self._ending.value = policy, self._playing.last_ending
        if len(rewards := self._playing.rewards) < 2:
            return
        lines = (
            np.arange(1 - len(rewards), 1) * self._playing.dt,
            *np.array([list(one.values()) for one in rewards]).T,
        )
        if self._plot is None:
            series = [
                {"label": name, "stroke": _COLOURS[index % len(_COLOURS)]} for index, name in enumerate(rewards[0])
            ]
            options: Any = {"title": "The reward of a step", "scales": {"x": {"time": False}}, "aspect": 1.5}
            self._plot = self.server.gui.add_uplot(lines, ({"label": "s"}, *series), **options)  # type: ignore[arg-type]
        self._plot.data = lines

    def close(self) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            self.server.stop()

    def _button(self, label: str, action: Callable[[], None]) -> None:
        self.server.gui.add_button(label).on_click(lambda _: self._asked.put(action))

    def _stop(self) -> None:
        for slider in self._sliders:
            slider.value = 0.0
