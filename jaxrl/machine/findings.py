"""The platform check: what on a machine makes training slow, and the fix for each."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from jaxrl import compiler
from jaxrl.machine.description import Machine

JAX_VERSIONS = ">=0.10.1,!=0.11.1"
"""The versions of jax and jaxlib that pyproject.toml allows. A later `pip install` of JAX ignores that file."""

_CUDA = {13: (580, 7.5), 12: (525, 5.2)}
"""The lowest driver version and compute capability for each generation of CUDA, the newest first."""


class Finding(NamedTuple):
    id: str
    message: str
    fix: str
    severity: str = "warning"
    """It is `error` where nothing can run."""

    def __str__(self) -> str:
        return f"{self.message}. Fix: {self.fix}"


def check(machine: Machine, device: str = "auto") -> list[Finding]:
    """Returns the findings for a machine. With `device=cpu`, those about a GPU are left out."""
    found = list(_system(machine))
    if device == "cpu":
        return found
    if "metal" in " ".join([machine.backend, *machine.plugins]):
        message = "Apple's GPU plug-in is installed. It does not keep up with JAX, and is often slower than the CPU"
        found += [Finding("apple-gpu", message, "pip uninstall jax-metal, or use device=cpu")]
    elif not machine.backend:
        found += [why_no_gpu(machine)._replace(severity="error")]
    elif machine.backend == "cpu" and machine.cards:
        cause = why_no_gpu(machine)
        message = f"training would use the CPU and not {machine.cards[0].name}: {cause.message}"
        found += [cause._replace(message=message)]
    elif machine.backend == "gpu":
        found += itertools.islice(_mismatched_plugins(machine, list(_CUDA)), 1)  # It may start, and fail in mid-run.
    return found


def check_kernels() -> list[Finding]:
    """Compiles and links a small kernel. A run needs no such check, because it reports the kernel that fails."""
    try:
        compiler.compile_kernel(jnp.exp, [jax.ShapeDtypeStruct((), jnp.float32)])
    except compiler.Unsupported as error:
        message = f"physics and networks on the CPU run without their kernels, which do not support {error}"
        return [Finding("kernels", message, "install jaxrl with pip in a new virtual environment")]
    return []


def check_warp(machine: Machine) -> list[Finding]:
    """Returns what keeps MuJoCo Warp from the machine's NVIDIA card. It needs `describe(for_warp=True)`."""
    if not machine.cards or not (machine.warp_version or machine.backend == "gpu"):
        return []
    # PyPI has only the build for CUDA 13. NVIDIA's own wheels for CUDA 12 say so in their version.
    card, generation = machine.cards[0], 12 if machine.warp_version.endswith("+cu12") else 13
    driver, capability = _CUDA[generation]
    # With NVIDIA's compatibility libraries, an older driver runs a newer CUDA. JAX's plug-in then shows that it does.
    proven = machine.backend == "gpu" and machine.plugins == (f"xla_cuda{generation}",)
    needs = f"MuJoCo Warp cannot use {card.name}: its build for CUDA {generation} needs"
    others = ["install a +cu12 wheel of Warp from NVIDIA's releases on GitHub"] if generation == 13 else []
    if (card.capability or capability) < capability:
        message = f"{needs} compute capability {capability}, and the card has {card.capability}"
        return [Finding("warp-old-card", message, others[0] if others else "use physics=auto")]
    if (card.driver or driver) < driver and not proven:
        message = f"{needs} driver {driver}, and the driver is {card.driver}"
        return [Finding("warp-old-driver", message, ", or ".join(["update the driver", *others]))]
    if not machine.warp_version:
        message = f"MuJoCo Warp is not installed, so MuJoCo tasks cannot use it on {card.name}"
        return [Finding("warp-missing", message, 'pip install ".[warp]" in a checkout of jaxrl')]
    return []


def install_jax(extra: str = "", upgrade: bool = False) -> str:
    """Returns the command that installs JAX, with one of its extras, in a version that jaxrl runs on."""
    command = "pip install --upgrade" if upgrade else "pip install"
    if extra:
        return f'{command} "jax[{extra}]{JAX_VERSIONS}"'
    return f'{command} "jax{JAX_VERSIONS}" "jaxlib{JAX_VERSIONS}"'


def why_no_gpu(machine: Machine) -> Finding:
    """Returns the first thing that keeps JAX from a GPU."""
    return next(_obstacles(machine))


def _wsl(machine: Machine) -> int:
    """Returns WSL's version, or 0. Some cloud kernels are named "microsoft" too, and a custom WSL2 kernel is not."""
    if machine.system != "Linux":
        return 0
    if machine.kernel.startswith("4.4.") and machine.kernel.endswith("-Microsoft"):
        return 1
    signs = {"/run/WSL", "/dev/dxg", "WSL_DISTRO_NAME"} & {*machine.paths, *machine.variables}
    return 2 if signs or "-microsoft-standard" in machine.kernel.lower() else 0


def _system(machine: Machine) -> Iterator[Finding]:
    if _wsl(machine) == 1:
        message = "this is WSL1, which gives JAX no GPU and makes threads and files slow"
        yield Finding("wsl1", message, "use native Linux, or WSL2: wsl --set-version DISTRO 2")
    if _wsl(machine) == 2:
        message = "this is WSL2, where JAX's GPU support is experimental and many small GPU calls can be slow"
        yield Finding("wsl2", message, "use native Linux for a GPU, or compare: jaxrl bench env=ENV device=cpu,gpu")
    if machine.quota is not None and machine.quota < machine.threads > 1:
        message = (
            f"XLA's {machine.threads} threads share a quota of {machine.quota:g} cores, so Linux may pause the run"
        )
        count = max(int(machine.quota), 1)
        fix = f"raise the quota, or run on {count} of the cores: taskset -c 0-{count - 1}, or Docker's --cpuset-cpus"
        yield Finding("cpu-quota", message, fix)
    if not SpecifierSet(JAX_VERSIONS).contains(machine.jaxlib_version, prereleases=True):
        message = f"jaxlib {machine.jaxlib_version} is installed, on which jaxrl may fail or be slow"
        extras = [plugin.removeprefix("xla_") for plugin in machine.plugins if plugin.startswith("xla_cuda")]
        yield Finding("jax-version", message, install_jax(extras[0] if extras else ""))
    if machine.x64:
        message = "JAX's 64-bit mode is on. jaxrl trains in 32 bits anyway, but your own JAX code may be much slower"
        yield Finding("x64", message, "unset JAX_ENABLE_X64, and leave jax_enable_x64 off")


def _obstacles(machine: Machine) -> Iterator[Finding]:
    variables, error = machine.variables, machine.backend_error
    for name, value in {"JAX_PLATFORMS": machine.jax_platforms, "JAX_PLATFORM_NAME": ""}.items():
        value = value or variables.get(name, "")
        if value and not {"cuda", "gpu", "rocm"} & set(value.split(",")):
            message = f"{name}={value} leaves JAX no GPU" if machine.backend else f"{name}={value} fails: {error}"
            yield Finding("jax-platforms", message, f"unset {name}")
    if machine.system == "Windows":
        yield Finding("windows-gpu", "JAX has no GPU support on native Windows", "use Linux, or WSL2")
    if machine.system == "Darwin":
        yield Finding("no-gpu", "JAX has no working GPU support on a Mac", "use device=cpu")
    if not machine.cards:
        if error and not any("cuda" in plugin for plugin in machine.plugins):
            yield Finding("gpu-load-failed", f"JAX's plug-in failed to load: {error}", "reinstall or remove it")
        unset = "unset JAX_PLATFORMS and " if machine.jax_platforms else ""
        message = f"no NVIDIA card was found, and JAX reports: {error}" if error else "no NVIDIA card was found"
        yield Finding("no-gpu", message, f"{unset}use device=cpu; in Docker, pass the card in with --gpus all")
    first = (visible := variables.get("CUDA_VISIBLE_DEVICES", "0")).split(",")[0].strip()
    if not (first.startswith(("GPU-", "MIG-")) or first in map(str, range(len(machine.cards)))):
        fix = "unset CUDA_VISIBLE_DEVICES; on a cluster, ask for a GPU with the job"
        yield Finding("cuda-visible-devices", f"CUDA_VISIBLE_DEVICES={visible!r} hides every card", fix)
    yield from _installation(machine)


def _uninstall(generation: int) -> str:
    return f"pip uninstall jax-cuda{generation}-plugin jax-cuda{generation}-pjrt"


def _mismatched_plugins(machine: Machine, usable: list[int]) -> Iterator[Finding]:
    """Colab comes with a plug-in, which stays as it is when pip installs another JAX or another plug-in."""
    stale = {
        name: version
        for name, version in machine.plugin_versions.items()
        if Version(version).release != Version(machine.jaxlib_version).release
    }
    installed = [generation for generation in _CUDA if f"xla_cuda{generation}" in machine.plugins]
    ranked = sorted(installed, key=lambda one: (one not in usable, f"jax-cuda{one}-plugin" in stale))
    if len(ranked) > 1:
        message = "JAX's plug-ins for CUDA 12 and for CUDA 13 are both installed, and only one can load"
        fix = f"{_uninstall(ranked[1])}, then {install_jax(f'cuda{ranked[0]}', upgrade=True)}"
        yield Finding("gpu-two-plugins", message, fix)
    if ranked and stale:
        packages = " and ".join(f"{name} is {version}" for name, version in stale.items())
        message = f"{packages}, but jaxlib is {machine.jaxlib_version}, and a plug-in must have jaxlib's version"
        fix = f"{install_jax(f'cuda{ranked[0]}', upgrade=True)}; in a notebook, then restart the kernel"
        yield Finding("gpu-plugin-version", message, fix)


def _installation(machine: Machine) -> Iterator[Finding]:
    card = machine.cards[0]
    if card.driver is None and "/dev/nvidiactl" not in machine.paths:
        fix = "install NVIDIA's driver, until nvidia-smi lists the card; in Docker, add --gpus all"
        yield Finding("gpu-no-driver", "no NVIDIA driver answers", fix)
    new_driver = [version for version, (driver, _) in _CUDA.items() if (card.driver or driver) >= driver]
    new_card = [version for version, (_, capability) in _CUDA.items() if (card.capability or capability) >= capability]
    installed = [version for version in _CUDA if f"xla_cuda{version}" in machine.plugins]
    usable = [version for version in new_driver if version in new_card]
    install, swap = [install_jax(f"cuda{version}") for version in usable], list(map(_uninstall, installed))
    if set(usable) & set(installed):
        yield from _mismatched_plugins(machine, usable)
    wanted, instead = (installed or [min(_CUDA)])[0], ", then ".join([*swap, *install[:1]])
    if wanted not in new_card:
        message = f"its compute capability is {card.capability}, and CUDA {wanted} needs {_CUDA[wanted][1]}"
        yield Finding("gpu-old-card", message, instead if install else "use device=cpu")
    if wanted not in new_driver:
        message = f"the NVIDIA driver is {card.driver}, and CUDA {wanted} needs {_CUDA[wanted][0]}"
        fix = f"update the driver, or {instead}" if install else "update the driver"
        yield Finding("gpu-old-driver", message, fix)
    if not installed:
        yield Finding("gpu-no-plugin", "JAX's CUDA plug-in is not installed", install[0])
    cause = machine.backend_error or 'see why with python -c "import jax; jax.devices()"'
    fix = install_jax(f"cuda{wanted}", upgrade=True)
    if machine.variables.get("LD_LIBRARY_PATH"):
        fix = f"unset LD_LIBRARY_PATH, whose CUDA libraries come before JAX's own, or else {fix}"
    yield Finding("gpu-load-failed", f"JAX's CUDA plug-in failed to load: {cause}", fix)
