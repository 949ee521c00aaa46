"""Describes the machine. The platform check reads nothing else, so it can be tested on any machine's description."""

import contextlib
import dataclasses
import importlib.util
import os
import pkgutil
import platform
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import jax
import jaxlib

from jaxrl.machine import backend, cgroups, cores

_VARIABLES = ("CUDA_VISIBLE_DEVICES", "JAX_PLATFORM_NAME", "LD_LIBRARY_PATH", "WSL_DISTRO_NAME")
_PATHS = ("/run/WSL", "/dev/dxg", "/dev/nvidiactl")
_PLUGIN_PACKAGES = [f"jax-cuda{generation}-{part}" for generation in (12, 13) for part in ("plugin", "pjrt")]
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"


class Card(NamedTuple):
    """An NVIDIA GPU. Where no driver answers, only its presence is known."""

    name: str = "an NVIDIA card"
    driver: int | None = None
    capability: float | None = None


@dataclasses.dataclass(frozen=True)
class Machine:
    """The defaults are those of a Linux machine with no GPU, on which all is well."""

    system: str = "Linux"
    kernel: str = ""
    variables: Mapping[str, str] = dataclasses.field(default_factory=dict)
    paths: tuple[str, ...] = ()
    """The paths in `_PATHS` that exist here."""
    cards: tuple[Card, ...] = ()
    """The NVIDIA cards. Asking the driver takes time, so see `describe`."""
    plugins: tuple[str, ...] = ()
    """The modules in `jax_plugins`, such as `xla_cuda13`."""
    plugin_versions: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The installed packages of JAX's CUDA plug-ins, such as `jax-cuda13-plugin`."""
    backend: str = "cpu"
    """JAX's default platform. It is empty if JAX refused to start."""
    backend_error: str = ""
    jax_platforms: str = ""
    threads: int = 1
    quota: float | None = None
    """The CPU time that a container or a job allows, in cores."""
    x64: bool = False
    jaxlib_version: str = "0.10.2"
    warp_version: str = ""
    """It is empty if Warp is not installed."""


def describe(for_warp: bool = False) -> Machine:
    """Returns the description of this machine. This starts JAX's back ends.

    Only `for_warp` does it look for Warp, and for the cards of a machine on which JAX has an accelerator.
    """
    started, spec = backend.start(), importlib.util.find_spec("jax_plugins")
    folders = list(spec.submodule_search_locations or ()) if spec else []
    return Machine(
        system=platform.system(),
        kernel=platform.release(),
        variables={name: os.environ[name] for name in _VARIABLES if name in os.environ},
        paths=tuple(filter(os.path.exists, _PATHS)),
        cards=cards() if for_warp or started.platform in ("cpu", "") else (),
        plugins=tuple(module.name for module in pkgutil.iter_modules(folders)),
        plugin_versions=installed(_PLUGIN_PACKAGES) if folders else {},
        backend=started.platform,
        backend_error=started.error,
        jax_platforms=jax.config.values["jax_platforms"] or "",
        threads=len(cores.allowed()),
        quota=min(cgroups.cpu_quotas(), default=None),
        x64=jax.config.values["jax_enable_x64"],
        jaxlib_version=jaxlib.__version__,
        warp_version=installed(["warp-lang"] if for_warp else []).get("warp-lang", ""),
    )


def installed(packages: Iterable[str]) -> dict[str, str]:
    """Returns the versions of those of the packages that are installed."""
    return {name: found.version for name in packages for found in metadata.distributions(name=name)}


def cards(bus: Path = Path("/sys/bus/pci/devices")) -> tuple[Card, ...]:
    """Returns the cards that the driver lists, or else the PCI bus. CUDA_VISIBLE_DEVICES hides them from neither."""
    if tool := shutil.which("nvidia-smi") or shutil.which("nvidia-smi", path="/usr/lib/wsl/lib"):
        for fields in ("name,driver_version,compute_cap", "name,driver_version"):  # Old drivers lack the third.
            with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
                command = [tool, f"--query-gpu={fields}", "--format=csv,noheader"]
                lines = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL, timeout=5).splitlines()
                rows = [line.split(", ") for line in lines]
                return tuple(Card(name, int(driver.split(".")[0]), *map(float, rest)) for name, driver, *rest in rows)
    found = []
    for slot in bus.glob("*"):
        with contextlib.suppress(OSError):
            vendor, kind = ((slot / name).read_text().strip() for name in ("vendor", "class"))
            if vendor == _NVIDIA and kind.startswith(_DISPLAY_CLASS):
                found.append(Card())
    return tuple(found)
