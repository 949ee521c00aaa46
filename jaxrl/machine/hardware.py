"""Reports the hardware and the library versions that a figure was measured with, and the memory that it took."""

import platform
import re
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

import jaxrl
from jaxrl.compiler import Target
from jaxrl.machine import cores


def versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("jax", "jaxlib", "flax", "optax", "mujoco-mjx", "gymnasium")}
    return {"jaxrl": jaxrl.__version__, "python": platform.python_version(), **libraries}


def hardware() -> dict[str, Any]:
    target, info = Target.host(), Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text() if info.exists() else "")
    return {
        "system": platform.platform(),
        "cpu": f"{model[1]} ({target.cpu})" if model else target.cpu,
        "cores": len(cores.allowed()),
        "vector_width": target.width,
        "memory_bytes": psutil.virtual_memory().total,
    }


def peak_host_bytes() -> int:
    """Returns the most memory that this process has held since it began."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def peak_device_bytes(device: Any) -> int | None:
    """Returns the most memory that the device has held, or None for a CPU, whose memory is the host's."""
    return (device.memory_stats() or {}).get("peak_bytes_in_use")
