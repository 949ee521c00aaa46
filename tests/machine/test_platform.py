"""The platform check, on described machines and on a real JAX with a broken plug-in."""

import dataclasses
import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import jaxrl
from jaxrl.cli import devices, quiet
from jaxrl.machine import cgroups, description, findings, xla_cache
from jaxrl.machine.description import Card, Machine

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
REQUIRED = {one.name: one for one in map(Requirement, PROJECT["dependencies"])}
BOTH = ("xla_cuda12", "xla_cuda13")
CARD = Card("NVIDIA GeForce RTX 4090", 580, 8.9)
UNUSED = Machine(cards=(CARD,), plugins=("xla_cuda13",), paths=("/dev/nvidiactl",))


def unused(**changes):
    return dataclasses.replace(UNUSED, **changes)


@pytest.mark.parametrize(
    ("described", "id_", "words"),
    [
        (Machine(kernel="4.4.0-18362-Microsoft", variables={"WSL_DISTRO_NAME": "Ubuntu"}), "wsl1", "--set-version"),
        (Machine(kernel="4.19.104-microsoft-standard"), "wsl2", "native Linux"),
        (Machine(kernel="5.15.167.4-microsoft-standard-WSL2", backend="gpu"), "wsl2", "device=cpu,gpu"),
        (Machine(kernel="6.6.0-mine", paths=("/run/WSL",)), "wsl2", "WSL2"),
        (Machine(kernel="6.6.0-mine", paths=("/dev/dxg",)), "wsl2", "WSL2"),
        (Machine(kernel="6.6.0-mine", variables={"WSL_DISTRO_NAME": "Debian"}), "wsl2", "WSL2"),
        (Machine(system="Windows", cards=(CARD,)), "windows-gpu", "RTX 4090"),
        (Machine(system="Darwin", plugins=("metal_plugin",), backend="metal"), "apple-gpu", "uninstall jax-metal"),
        (unused(plugins=()), "gpu-no-plugin", "jax[cuda13]"),
        (unused(plugins=(), cards=(CARD._replace(driver=550),)), "gpu-no-plugin", "jax[cuda12]"),
        (unused(plugins=(), cards=(CARD._replace(capability=6.1),)), "gpu-no-plugin", "jax[cuda12]"),
        (unused(plugins=(), cards=(CARD._replace(driver=470),)), "gpu-old-driver", "CUDA 12 needs 525"),
        (unused(cards=(CARD._replace(driver=575),), backend_error="cuInit"), "gpu-old-driver", "jax[cuda12]"),
        (unused(cards=(CARD._replace(capability=7.0),)), "gpu-old-card", "jax[cuda12]"),
        (unused(cards=(CARD._replace(capability=3.7),)), "gpu-old-card", "device=cpu"),
        (unused(plugin_versions={"jax-cuda13-plugin": "0.7.2"}), "gpu-plugin-version", "jax-cuda13-plugin is 0.7.2"),
        (unused(backend="gpu", plugin_versions={"jax-cuda13-pjrt": "0.10.1"}), "gpu-plugin-version", "jax[cuda13]"),
        (unused(plugin_versions={"jax-cuda13-plugin": "0.10.2.post1"}), "gpu-load-failed", "jax.devices()"),
        (unused(plugins=BOTH), "gpu-two-plugins", "uninstall jax-cuda12-plugin"),
        (unused(plugins=BOTH, cards=(CARD._replace(driver=550),)), "gpu-two-plugins", "uninstall jax-cuda13-plugin"),
        (
            unused(backend="gpu", plugins=BOTH, plugin_versions={"jax-cuda13-plugin": "0.9.0"}),
            "gpu-two-plugins",
            "uninstall jax-cuda13-plugin",
        ),
        (unused(cards=(Card(),), paths=()), "gpu-no-driver", "--gpus all"),
        (unused(cards=(Card(),), plugins=()), "gpu-no-plugin", "jax[cuda13]"),
        (unused(backend_error="Unable to load cuSPARSE"), "gpu-load-failed", "cuSPARSE"),
        (unused(variables={"LD_LIBRARY_PATH": "/opt/cuda"}), "gpu-load-failed", "unset LD_LIBRARY_PATH"),
        (unused(variables={"CUDA_VISIBLE_DEVICES": "GPU-8932f937"}), "gpu-load-failed", "jax.devices()"),
        (unused(jax_platforms="cpu"), "jax-platforms", "unset JAX_PLATFORMS"),
        (unused(variables={"JAX_PLATFORM_NAME": "cpu"}), "jax-platforms", "unset JAX_PLATFORM_NAME"),
        *(
            (unused(variables={"CUDA_VISIBLE_DEVICES": value}, backend_error="cuInit"), "cuda-visible-devices", "unset")
            for value in ("", "-1", "1,0", "NoDevFiles")
        ),
        (Machine(threads=64, quota=2.5), "cpu-quota", "taskset -c 0-1"),
        (Machine(x64=True), "x64", "JAX_ENABLE_X64"),
        *((Machine(jaxlib_version=bad), "jax-version", '"jaxlib>=') for bad in ("0.10.0", "0.11.1")),
        (unused(backend="gpu", jaxlib_version="0.11.1"), "jax-version", "jax[cuda13]"),
    ],
)
def test_each_fault_is_one_finding_with_its_own_cause_and_fix(described, id_, words):
    (finding,) = findings.check(described)
    assert (finding.id, finding.severity) == (id_, "warning")
    assert words in str(finding) and finding.fix
    for command in re.findall(r"pip install.*", finding.fix):
        wanted = [Requirement(text) for text in re.findall(r'"(.*?)"', command)]
        assert wanted and all(one.specifier == REQUIRED[one.name].specifier for one in wanted)


@pytest.mark.parametrize(
    ("described", "device"),
    [
        (Machine(kernel="5.15.0-1057-azure"), "auto"),
        (Machine(kernel="5.15.153.1-microsoft-cbl-mariner"), "auto"),
        (Machine(kernel="6.2.0-Microsoft-cloud"), "auto"),
        (Machine(system="Windows", variables={"WSL_DISTRO_NAME": "Ubuntu"}), "auto"),
        (Machine(system="Darwin"), "auto"),
        (Machine(jax_platforms="cpu", variables={"CUDA_VISIBLE_DEVICES": ""}), "auto"),
        (Machine(plugins=("xla_cuda13",), backend_error="CUDA_ERROR_NO_DEVICE"), "auto"),
        (unused(backend="gpu", variables={"LD_LIBRARY_PATH": "/opt/cuda"}), "auto"),
        (unused(plugins=()), "cpu"),
        (Machine(jaxlib_version="0.11.2"), "auto"),
        (Machine(jaxlib_version="0.12.2"), "auto"),
        (Machine(threads=4, quota=4.0), "auto"),
        (Machine(threads=1, quota=0.5), "auto"),
    ],
)
def test_there_are_no_false_alarms(described, device):
    assert findings.check(described, device) == []


@pytest.mark.parametrize(
    ("package", "version"),
    [
        ("jax", "0.10.0"),
        ("jaxlib", "0.10.0"),
        ("jax", "0.11.1"),
        ("llvmlite", "0.51"),
        ("orbax-checkpoint", "0.12.4"),
        ("optax", "0.2.7"),
    ],
)
def test_versions_that_fail_or_that_we_cannot_know_are_not_installed(package, version):
    assert version not in REQUIRED[package].specifier


@pytest.mark.parametrize(
    ("card", "plugin", "warp", "found"),
    [
        (CARD, "xla_cuda13", "1.20.1", None),
        (CARD._replace(driver=550), "xla_cuda12", "1.20.1", ("warp-old-driver", "needs driver 580")),
        (CARD._replace(driver=550), "xla_cuda12", "", ("warp-old-driver", "+cu12")),
        (CARD._replace(driver=550), "xla_cuda12", "1.20.1+cu12", None),
        (CARD._replace(driver=550), "xla_cuda13", "1.20.1", None),
        (CARD._replace(capability=7.0), "xla_cuda12", "1.20.1", ("warp-old-card", "capability 7.5")),
        (CARD, "xla_cuda12", "", ("warp-missing", ".[warp]")),
    ],
)
def test_what_keeps_warp_from_a_gpu_is_named(card, plugin, warp, found):
    told = findings.check_warp(unused(backend="gpu", cards=(card,), plugins=(plugin,), warp_version=warp))
    assert [(one.id, found[1] in str(one)) for one in told] == ([(found[0], True)] if found else [])
    assert not findings.check_warp(Machine(warp_version=warp))


@pytest.mark.parametrize(
    ("given", "preallocates"),
    [({}, "false"), ({"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}, "true"), ({"XLA_CLIENT_MEM_FRACTION": ".9"}, None)],
)
def test_the_command_line_leaves_a_gpus_memory_to_warp_unless_the_user_has_chosen(monkeypatch, given, preallocates):
    monkeypatch.setattr(os, "environ", dict(given))
    monkeypatch.setattr(xla_cache, "enable", lambda: None)
    monkeypatch.setattr(quiet, "orbax", lambda: None)
    with devices.started():
        assert os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE") == preallocates


def test_a_jax_that_cannot_start_is_an_error():
    (finding,) = findings.check(unused(backend="", jax_platforms="cuda", plugins=()))
    assert (finding.id, finding.severity) == ("gpu-no-plugin", "error")


def test_a_run_warns_of_findings_and_stores_them(monkeypatch):
    monkeypatch.setattr(description, "describe", lambda: unused(plugins=()))
    with pytest.warns(UserWarning, match=r"would use the CPU and not NVIDIA GeForce RTX 4090.*jax\[cuda13\]"):
        result = jaxrl.Trainer("cartpole", "a2c", preset="sb3", total_steps=1, eval_episodes=0).run()
    assert [finding["id"] for finding in result.summary["findings"]] == ["gpu-no-plugin"]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")
        (folder / name).chmod(0o755)


def test_a_containers_limits_are_read_in_both_versions(tmp_path):
    new = {"job/step/memory.max": "max", "job/memory.max": "700", "job/step/cpu.max": "max 100", "cpu.max": "150 100"}
    old = {"memory/job/memory.limit_in_bytes": "900"}
    for group, quota in {"": "-1", "job": "400"}.items():
        old |= {f"cpu,cpuacct/{group}/cpu.cfs_quota_us": quota, f"cpu,cpuacct/{group}/cpu.cfs_period_us": "100"}
    write(tmp_path, {"own": "4:memory:/job\n1:cpu,cpuacct:/job\n0::/job/step", **new, **old})
    assert sorted(cgroups.memory_limits(tmp_path / "own", tmp_path)) == [700, 900]
    assert sorted(cgroups.cpu_quotas(tmp_path / "own", tmp_path)) == [1.5, 4]


def test_cards_come_from_the_driver_or_else_from_the_bus(tmp_path, monkeypatch):
    slots = {"card": ("0x10de", "0x030200"), "its-sound": ("0x10de", "0x040300"), "other": ("0x8086", "0x030000")}
    for slot, (vendor, kind) in slots.items():
        write(tmp_path / "bus" / slot, {"vendor": vendor, "class": kind})
    monkeypatch.setenv("PATH", str(tmp_path))
    for script, expected in {
        "echo 'NVIDIA H100, 580.65.06, 9.0'": Card("NVIDIA H100", 580, 9.0),
        "case $1 in *compute_cap) exit 2;; esac; echo 'Tesla K80, 470.256.02'": Card("Tesla K80", 470),
        "echo 'It could not communicate with the driver'; exit 9": Card(),
    }.items():
        write(tmp_path, {"nvidia-smi": f"#!/bin/sh\n{script}"})
        assert description.cards(tmp_path / "bus") == (expected,)


@pytest.fixture
def broken_cuda(tmp_path):
    """Runs the command line beside a card whose plug-in fails as the real one does with the wrong libraries."""
    plugin = "def initialize():\n    raise RuntimeError('Unable to load cuSPARSE. Is it installed?')"
    write(
        tmp_path, {"jax_plugins/xla_cuda13.py": plugin, "nvidia-smi": "#!/bin/sh\necho 'NVIDIA H100, 580.65.06, 9.0'"}
    )
    hiding = ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES")
    variables = {name: value for name, value in os.environ.items() if name not in hiding}
    for name in ("PYTHONPATH", "PATH"):
        variables[name] = os.pathsep.join([str(tmp_path), os.environ.get(name, os.curdir)])
    variables["LD_LIBRARY_PATH"] = "/opt/x"
    options = {"cwd": tmp_path, "env": variables, "text": True, "capture_output": True}
    if description.describe().backend != "cpu":
        pytest.skip("a working accelerator is here")
    return lambda *words: subprocess.run([sys.executable, "-m", "jaxrl", *words], check=False, **options)


def test_device_gpu_fails_with_the_reason_that_cuda_did_not_load(broken_cuda):
    done = broken_cuda("train", "env=cartpole", "device=gpu")
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and line.startswith("error: device=gpu is not available")
    assert "Unable to load cuSPARSE" in line and "unset LD_LIBRARY_PATH" in line


def test_doctor_gives_that_reason_as_json_and_times_the_cpu(broken_cuda):
    done = broken_cuda("doctor", "--json")
    assert (done.returncode, done.stderr) == (0, "")
    found = json.loads(done.stdout)
    (finding,) = (one for one in found["findings"] if one["id"] == "gpu-load-failed")
    assert finding.keys() == {"id", "severity", "message", "fix"} and "cuSPARSE" in finding["message"]
    assert found["timing"]["steps_per_second"]["cpu"] > 0 and found["cache"]["writable"]
    assert found["devices"] == [{"platform": "cpu", "kind": "cpu"}] * 2
