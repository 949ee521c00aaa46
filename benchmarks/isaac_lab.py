"""`jaxrl bench` for Isaac Lab's tasks, beside the figures that it publishes.

    python benchmarks/isaac_lab.py                 # every task
    python benchmarks/isaac_lab.py g1-rough        # only these

Each has the `fast` preset for this machine. On a CPU, cartpole-force is also timed with Isaac Lab's env counts and PPO
settings. On a GPU, benchmarks/gpu.py times all the tasks with those.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

PUBLISHED = {
    "cartpole-force": "1,100,000 / 910,000 / 510,000; 3.3 GB",
    "cartpole-camera": "50,000 / 45,000 / 32,000; 16.7 GB",
    "humanoid-run": "– / – / 326,000",  # 65.5M steps in 201 s.
    "g1-flat": "",
    "g1-rough": "94,000 / 88,000 / 82,000; 6.1 GB",
    "shadow-cube": "200,000 / 190,000 / 170,000; 6.4 GB",
}
RATES = ("env_fps", "env_inference_fps", "train_fps")


def bench(*settings: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "jaxrl", "bench", *settings, "repeats=3", f"out={folder}/kpi.json"]
        if subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode:
            sys.exit(f"jaxrl bench {' '.join(settings)} failed")
        return json.loads(Path(folder, "kpi.json").read_bytes())


def row(label: str, found: dict[str, Any], published: str) -> None:
    memory = (found["peak_device_bytes"] or found["peak_host_bytes"]) / 1e9
    cells = [label, f"`{found['physics']}`", found["num_envs"], *(f"{found[rate]:,.0f}" for rate in RATES)]
    print("|", " | ".join(map(str, [*cells, f"{memory:.1f}", found["bottleneck"], published])), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="ENV", help=", ".join(PUBLISHED))
    tasks = parser.parse_args().tasks or list(PUBLISHED)
    if strays := set(tasks) - set(PUBLISHED):
        parser.error(f"no such task as {strays.pop()!r}: choose from {', '.join(PUBLISHED)}")
    heads = ["task", "physics", "envs", *(f"`{rate}`" for rate in RATES), "GB", "bottleneck", "Isaac Lab, RTX 4090"]
    print("|", " | ".join(heads), "|\n|" + "---|" * len(heads))
    for task in tasks:
        found = bench(f"env={task}")
        row(task, found, PUBLISHED[task])
        if task == "cartpole-force" and found["device"] == "cpu":
            row("with `preset=isaaclab`", bench(f"env={task}", "preset=isaaclab"), "the same")
    print(f"\nOn {found['device_kind']}: {json.dumps(found['hardware'])}")


if __name__ == "__main__":
    main()
