"""Checks and times jaxrl on a GPU in under ten minutes, and writes one JSON file. It then runs the longer tests.

    python benchmarks/gpu.py                  # needs the extras `cuda13` and `test`
    python benchmarks/gpu.py --tiny           # a few small jobs, which show on any machine that the script works

It runs the tests that use a GPU, and `jaxrl bench` for each back end on five robots, for Isaac Lab's tasks and for a
sweep of 64 seeds. Compiling would take most of the time, so as many jobs as there are cores compile together. Then they
are timed one by one, while all others wait. A job that fails or does not fit in the time is listed with the reason.
The longer tests of Warp and MJX come last, with a limit of their own, and their result is added to the file.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from isaac_lab import PUBLISHED

from jaxrl.physics.variables import ALLOW_INEXACT, WARP_DETERMINISTIC

ROOT = Path(__file__).parents[1]
ROBOTS = ("hopper", "ant", "humanoid", "go1-flat", "g1-flat")
TIMING_SECONDS = 8
"""The time that is kept back for each job that waits to be timed."""
TESTS = ("--headline", "-m", "accelerator")
SLOW_TESTS = ("--slow", "-m", "slow", "-k", "warp or mjx or accelerator", "tests/physics", "tests/envs/test_hooks.py")


class Job(NamedTuple):
    section: str
    name: str
    settings: dict[str, Any]
    variables: tuple[str, ...] = ()
    """The environment variables to set to 1."""


def jobs(device: str) -> list[Job]:
    """Returns the jobs, with those first that matter most if the time runs out."""

    def on(physics: str, envs: int) -> dict[str, Any]:
        return {"physics": physics, "device": "cpu" if physics in ("simd", "mujoco") else device, "num_envs": envs}

    warp = {"device": device, "physics": "warp"}
    inexact = (ALLOW_INEXACT,)  # These are timed even if Warp fails the check, which `physics_note` then says.
    return [
        *(Job("physics", f"{robot} warp", {"env": robot, **on("warp", 8192)}) for robot in ROBOTS),
        *(Job("isaac_lab", task, {"env": task, "preset": "isaaclab", **warp}, inexact) for task in PUBLISHED),
        Job("sweep", "64 seeds", {"env": "cartpole", "num_seeds": 64, "device": device}),
        Job("playground", "Go1", {"env": "playground/Go1JoystickFlatTerrain", **warp}, inexact),
        Job("physics", "go1-flat deterministic warp", {"env": "go1-flat", **on("warp", 8192)}, (WARP_DETERMINISTIC,)),
        *(
            Job("physics", f"{robot} {physics}", {"env": robot, **on(physics, envs)})
            for physics, envs in {"simd": 1024, "mjx": 8192, "mujoco": 256}.items()
            for robot in ROBOTS
        ),
    ]


def tiny_jobs(device: str) -> list[Job]:
    small = {"num_envs": 4, "algo.rollout_steps": 4, "algo.batch_size": 16, "algo.hidden": "[4]", "preset": "sb3"}
    return [
        Job("isaac_lab", "cartpole-force", {"env": "cartpole-force", "physics": "simd", "device": "cpu", **small}),
        Job("sweep", "2 seeds", {"env": "cartpole", "num_seeds": 2, "device": device, **small}),
        Job("physics", "hopper tpu", {"env": "hopper", "device": "tpu"}),  # This shows how a failure is listed.
    ]


class Process:
    """A child with a folder of its own, through whose files it says how far it has got."""

    def __init__(self, folder: Path, *arguments: str, variables: tuple[str, ...] = ()) -> None:
        self.folder = folder
        folder.mkdir()
        with (folder / "output").open("wb") as output:
            self._child = subprocess.Popen(
                [sys.executable, *arguments],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=os.environ | dict.fromkeys(variables, "1"),
                cwd=ROOT,
            )

    @property
    def is_busy(self) -> bool:
        return self._child.poll() is None and not (self.folder / "compiled").exists()

    def finish(self, deadline: float) -> dict[str, Any]:
        """Lets it go on, and returns its result, its last words, or that it ran out of time."""
        try:
            self._child.communicate(b"\n", timeout=max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            self._child.kill()
            self._child.wait()
            return {"error": "it did not end in the time that was left"}
        if (result := self.folder / "result").exists():
            return json.loads(result.read_bytes())
        lines = (self.folder / "output").read_text(encoding="utf-8", errors="replace").splitlines()
        return {"error": "\n".join(lines[-20:])} if self._child.returncode else {"passed": lines[-1]}


def started_tests(folder: Path, arguments: Sequence[str]) -> Process:
    return Process(folder, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments)


def run_all(wanted: list[Job], tests: list[str], seconds: float, folder: Path) -> dict[str, Any]:
    deadline, width = time.monotonic() + seconds, max(psutil.cpu_count(), 4)
    found: dict[str, Any] = {job.section: {} for job in wanted}
    testing = started_tests(folder / "tests", tests)
    for first in range(0, len(wanted), width):
        wave = wanted[first : first + width]
        folders = [folder / str(first + index) for index in range(len(wave))]
        running = [
            Process(own, __file__, "--job", json.dumps(job.settings), str(own), variables=job.variables)
            for job, own in zip(wave, folders, strict=True)
        ]
        latest = deadline - min(TIMING_SECONDS * len(wave), (deadline - time.monotonic()) / 2)
        while any(one.is_busy for one in (testing, *running)) and time.monotonic() < latest:
            time.sleep(0.1)
        # What is still busy is ended first, so that it disturbs no timing.
        found["tests"] = found.get("tests") or testing.finish(0 if testing.is_busy else deadline)
        for job, process in sorted(zip(wave, running, strict=True), key=lambda pair: not pair[1].is_busy):
            result = found[job.section][job.name] = process.finish(0 if process.is_busy else deadline)
            print(job.section, job.name, line(result), sep=": ", flush=True)
    return found


def line(result: dict[str, Any]) -> str:
    if "error" in result:
        return f"failed: {result['error'].splitlines()[-1:]}"
    rates = " / ".join(f"{result[f'{stage}_fps']:,.0f}" for stage in ("env", "env_inference", "train"))
    return f"{rates} steps/s; {(result['peak_device_bytes'] or result['peak_host_bytes']) / 1e9:.1f} GB"


def work(settings: str, folder: Path) -> None:
    """Is one job's process. It waits for a line from its parent between compiling and timing."""
    from jaxrl.config.request import Request
    from jaxrl.machine import xla_cache
    from jaxrl.tools import bench

    def wait() -> None:
        (folder / "compiled").touch()
        sys.stdin.readline()

    xla_cache.enable()
    result = bench.measure(Request.read(json.loads(settings) | {"eval_episodes": 0}), repeats=2, compiled=wait)
    (folder / "result").write_text(json.dumps(result), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=ROOT / "benchmarks" / "results" / "gpu.json")
    parser.add_argument("--seconds", type=float, default=570, help="the most time for all jobs together")
    parser.add_argument("--slow-seconds", type=float, default=3600, help="the most for the longer tests; 0 skips them")
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--job", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        return work(args.job[0], Path(args.job[1]))
    started = time.monotonic()
    from jaxrl.machine import backend, description, findings, hardware

    backend.share_gpu_memory()  # The command line does the same, and the children inherit it.
    machine = description.describe()
    if machine.backend != "gpu" and not args.tiny:
        sys.exit(f"JAX has no GPU: {findings.why_no_gpu(machine)}. To try this script without one, add --tiny")
    wanted = tiny_jobs(machine.backend) if args.tiny else jobs("gpu")
    tests = ["tests/physics/test_backends.py", "-k", "highest_precision"] if args.tiny else list(TESTS)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        found = run_all(wanted, tests, args.seconds - (time.monotonic() - started), Path(folder))
    about = {"hardware": hardware.hardware(), "versions": hardware.versions() | description.installed(["warp-lang"])}
    document = {"format": 1, "device": machine.backend, "seconds": time.monotonic() - started, **about, **found}
    args.out.write_text(json.dumps(document, indent=1), encoding="utf-8")
    print(f"tests: {found['tests']}\nSaved in {args.out}", flush=True)
    if args.slow_seconds:
        with tempfile.TemporaryDirectory() as folder:
            testing = started_tests(Path(folder, "tests"), ["--slow", *tests] if args.tiny else SLOW_TESTS)
            document["slow_tests"] = testing.finish(time.monotonic() + args.slow_seconds)
        args.out.write_text(json.dumps(document, indent=1), encoding="utf-8")
        print(f"slow tests: {document['slow_tests']}")


if __name__ == "__main__":
    main()
