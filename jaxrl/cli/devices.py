"""Sets JAX up for a command, and starts its devices: one for each core of a CPU, or those of several hosts."""

import contextlib
import ctypes
import os
import re
import signal
import sys
import traceback
from collections.abc import Iterator
from typing import Any, NoReturn

from jaxrl.config.errors import ConfigError
from jaxrl.config.settings import LaunchSettings

_SLURM_VARIABLES = ("SLURM_JOB_ID", "SLURM_STEP_NODELIST", "SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID")
_LOOPBACK = re.compile(r"(localhost|127\.[\d.]+|\[::1\]):\d+")
_MOST_CPU_DEVICES = 64
_ONE_HOST = LaunchSettings()
_LOST = (
    "lost contact with another process of this run, which was killed, failed or never started. The checkpoints so far"
    " are whole: start every process again, with resume=auto beside out=DIR"
)


def check(launch: LaunchSettings) -> None:
    """Refuses settings for several hosts that cannot work. It imports no JAX, so the answer comes at once."""
    given = launch.num_processes > 0, launch.process_id >= 0
    if launch.coordinator and sys.platform == "win32":
        raise ConfigError(
            "a run on several hosts needs Linux or macOS, since JAX cannot join processes on Windows: use WSL2, or"
            " remove coordinator="
        )
    if launch.coordinator.lower() == "slurm":
        if missing := [name for name in _SLURM_VARIABLES if name not in os.environ]:
            raise ConfigError(f"coordinator=slurm needs {missing[0]}, which is not set: start the line with srun")
    elif launch.coordinator or any(given):
        address = re.fullmatch(r"[\w.:\[\]-]+:(\d{1,5})", launch.coordinator)
        if not (all(given) and address and 0 < int(address[1]) < 2**16):
            raise ConfigError(
                "a run on several hosts needs coordinator=HOST:PORT, num_processes=N and process_id=I,"
                " or coordinator=slurm"
            )
        if launch.process_id >= launch.num_processes:
            raise ConfigError(f"process_id counts from 0, so it must be below num_processes={launch.num_processes}")


def prepare() -> None:
    """Sets the options of the whole process, which must come before JAX starts."""
    from jaxrl.cli import quiet
    from jaxrl.machine import backend, xla_cache

    xla_cache.enable()
    quiet.orbax()
    backend.share_gpu_memory()


@contextlib.contextmanager
def started(launch: LaunchSettings = _ONE_HOST, least_cpu_devices: int = 0) -> Iterator[bool]:
    """Starts the devices, and yields whether this process reports. The others' standard output goes nowhere."""
    import jax

    from jaxrl.machine import backend, cores

    prepare()
    backend.silence()
    if not launch.coordinator:
        in_flags = "host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
        if not in_flags and jax.config.values["jax_num_cpu_devices"] <= 0:
            count = max(cores.usable(), min(least_cpu_devices, _MOST_CPU_DEVICES))
            with contextlib.suppress(RuntimeError):  # The devices exist already if a program has called this.
                jax.config.update("jax_num_cpu_devices", count)
        yield True
        return
    try:
        _connect(launch)
        if jax.process_index():
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        yield jax.process_index() == 0
    except Exception as error:
        if isinstance(error, ConfigError | OSError):
            _leave(str(error), 2 if isinstance(error, ConfigError) else 1)
        # JAX has no class for a failed collective. This only picks the message: the process leaves either way.
        if re.search(r"Gloo|NCCL|DEADLINE_EXCEEDED|UNAVAILABLE", str(error)):
            _leave(f"{_LOST}. The cause was: {' '.join(str(error).split())}")
        traceback.print_exc()
        _leave("this process failed, and the others will stop")


def _connect(launch: LaunchSettings) -> None:
    import jax

    jax.config.update("jax_enable_preemption_service", False)  # It would take SIGTERM for itself.
    slurm = launch.coordinator.lower() == "slurm"
    options: dict[str, Any] = {
        "coordinator_address": None if slurm else launch.coordinator,
        "num_processes": launch.num_processes or None,
        "process_id": launch.process_id if launch.process_id >= 0 else None,
        "cluster_detection_method": "slurm" if slurm else "deactivate",
        # JAX listens on every interface. Processes that meet on one machine need not.
        "coordinator_bind_address": launch.coordinator if _LOOPBACK.fullmatch(launch.coordinator) else None,
    }
    ctypes.CDLL(None).signal(signal.SIGABRT, _aborted)
    jax.distributed.initialize(**options)


@ctypes.CFUNCTYPE(None, ctypes.c_int)
def _aborted(_: int) -> None:
    """Explains the abort that JAX raises in its own thread when process 0 is lost. Python's handlers never see it."""
    _leave(f"JAX stopped this process, for the reason above. Most likely it {_LOST}")


def _leave(message: str, status: int = 1) -> NoReturn:
    """Prints an error and exits at once, because on a normal exit JAX would wait five minutes for the others."""
    sys.stdout.flush()
    print(f"error: {message}", file=sys.stderr, flush=True)
    os._exit(status)
