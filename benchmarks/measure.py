"""Runs one trainer in a process of its own, and times it from its launch. Peak memory is read as Linux reports it."""

import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

SBX_SETTING = "preset=sb3 num_envs=16 algo.rollout_steps=128 algo.batch_size=64 algo.epochs=10 algo.lr=1e-4"
SIDES = Path(__file__).with_name("sides")
BUILD = Path(__file__).parents[1] / "build"


class Mark(NamedTuple):
    """After an update."""

    seconds: float
    steps: int
    mean_return: float | None


class Run(NamedTuple):
    marks: list[Mark]
    seconds: float
    peak_gb: float
    summary: dict[str, Any]

    def rate(self) -> float:
        """One member's steps per second, with logging.

        The first tenth is left out for a peer's compiling, and the last mark for our evaluation.
        """
        first, last = self.marks[len(self.marks) // 10], self.marks[-2]
        return (last.steps - first.steps) / (last.seconds - first.seconds)


def ours(settings: str, **variables: str) -> Run:
    """The command line, as a user runs it."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "jaxrl.train", *settings.split(), f"out={folder}"]
        log, launched = Path(folder, "metrics.jsonl"), time.time()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | variables)
        while not (log.exists() and log.stat().st_size):
            if process.poll() is not None:
                sys.exit(f"{' '.join(command)} failed")
            time.sleep(0.01)
        first_row = time.time() - launched
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.time() - launched
        if status:
            sys.exit(f"{' '.join(command)} failed")
        rows = [row for row in map(json.loads, log.read_bytes().splitlines()) if row["member"] == 0]
        summary = json.loads(Path(folder, "summary.json").read_bytes())
    offset = first_row - rows[0]["wall_seconds"]
    marks = [
        Mark(offset + row["wall_seconds"], row["step"], row["train/return"]) for row in rows if row["train/updates"]
    ]
    return Run(marks, seconds, usage.ru_maxrss * 1.024e-6, summary)


@functools.cache
def torch_variables() -> dict[str, str]:
    """The environment in which PyTorch uses all of this CPU. Without it, its products run at half speed on a Zen 5."""
    cpu = Path("/proc/cpuinfo").read_text(encoding="utf-8").split()
    if "AuthenticAMD" not in cpu or "avx512f" not in cpu:
        return {}
    if not shutil.which("cc"):
        sys.exit("On this CPU, PyTorch needs sides/wide_mkl.c to be at its best. Install a C compiler as `cc`.")
    BUILD.mkdir(exist_ok=True)
    library = BUILD / "wide_mkl.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, SIDES / "wide_mkl.c"], check=True)
    return {"LD_PRELOAD": str(library)}


def side(python: Path, script: str, *arguments: object, device: str, **variables: str) -> Any:
    """What a peer's side prints last, as JSON."""
    environment = os.environ | variables | ({"JAX_PLATFORMS": "cpu"} if device == "cpu" else {})
    output = subprocess.check_output([python, SIDES / script, *map(str, arguments)], env=environment)
    return json.loads(output.splitlines()[-1])


def sb3(python: Path, module: str, algo: str, steps: int, threads: int, device: str) -> Run:
    variables = torch_variables()
    launched = time.time()
    marks = side(python, "sb3_side.py", module, algo, steps, threads, device, device=device, **variables)
    return Run([Mark(when - launched, *rest) for when, *rest in marks], time.time() - launched, float("nan"), {})
