"""Runs the renderer on an OpenGL back end that works.

It gets a process of its own: MuJoCo picks the back end once, on import, and a driver that fails may abort.
"""

import importlib
import os
import pickle
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from jaxrl.config.errors import ConfigError

_SCRIPT = Path(__file__).with_name("renderer.py")
_FIXES = {
    "osmesa": "install OSMesa (apt install libosmesa6, or dnf install mesa-libOSMesa)",
    "egl": "install EGL (apt install libegl1 libopengl0) and your GPU driver's library for it",
}


def check_choice() -> None:
    """Refuses a MUJOCO_GL that is unknown or lacks its library, because MuJoCo cannot even be imported with one."""
    if chosen := os.environ.get("MUJOCO_GL"):
        try:
            importlib.import_module("mujoco")
        except (AttributeError, OSError, RuntimeError) as error:
            raise _failure({chosen: str(error)}) from None


def render(model: Any, poses: Sequence[Any], views: Sequence[Any], size: tuple[int, int]) -> Iterator[Image.Image]:
    """Yields a frame for each pose. On Linux it tries EGL first, which uses a GPU, and elsewhere MuJoCo's default."""
    chosen, length, causes = os.environ.get("MUJOCO_GL"), 3 * size[0] * size[1], {}
    backends = [chosen] if chosen else ["egl", "osmesa"] if sys.platform == "linux" else ["enable"]
    done = 0
    for backend in backends:
        with tempfile.TemporaryDirectory() as folder:  # MuJoCo leaves a log where it runs.
            job, log = Path(folder, "job"), Path(folder, "log")
            job.write_bytes(pickle.dumps((model, poses[done:], views[done:], size)))
            command, env = [sys.executable, "-P", str(_SCRIPT)], os.environ | {"MUJOCO_GL": backend}
            with (
                job.open("rb") as source,
                log.open("wb") as errors,
                subprocess.Popen(
                    command, stdin=source, stdout=subprocess.PIPE, stderr=errors, cwd=folder, env=env
                ) as process,
            ):
                while process.stdout and len(pixels := process.stdout.read(length)) == length:
                    done += 1
                    yield Image.frombytes("RGB", size, pixels)
            if done == len(poses):
                return
            causes[backend] = _cause(log.read_text(errors="replace")) or f"it ended with status {process.returncode}"
    raise _failure(causes)


def _cause(log: str) -> str:
    """Returns the line of the first exception in the renderer's log, since its clean-up may raise more."""
    lines = [line for line in log.splitlines() if line[:1].strip() and not line.startswith("Traceback")]
    return next((line for line in lines if "error" in line.lower()), lines[-1] if lines else "")


def _failure(causes: dict[str, str]) -> ConfigError:
    fixes = [fix for backend, fix in _FIXES.items() if backend in map(str.lower, causes) and sys.platform == "linux"]
    if os.environ.get("MUJOCO_GL"):
        fixes.append("unset MUJOCO_GL")
    tried = "; ".join(f"MUJOCO_GL={backend} gave {textwrap.shorten(cause, 120)}" for backend, cause in causes.items())
    return ConfigError(f"MuJoCo cannot render: {', or '.join(fixes) or 'try MUJOCO_GL=glfw on a desktop'}. ({tried})")
