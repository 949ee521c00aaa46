"""Kills a run at random moments, resumes it each time, and compares the outcome with an unbroken run's.

    python experiments/kills.py                # PPO and SAC, 20 kills each
    python experiments/kills.py sac --kills 3

Every other kill waits for a checkpoint to be under way, and every fifth falls in the start-up.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxrl.storage.checkpoints import CheckpointFolder

RUNS = {
    "ppo": ("env=hopper", 20_000),
    "sac": ("env=pendulum algo=sac algo.buffer_size=5000", 2_000),
}
"""The settings, and the env steps for each kill."""


def wait_until(process: subprocess.Popen[bytes], condition: Callable[[], object], pause: float) -> None:
    while not condition():
        if process.poll() is not None:
            sys.exit(f"the run ended, with status {process.returncode}, before it could be killed")
        time.sleep(pause)


def rows(folder: Path) -> list[dict[str, Any]]:
    """Without their times, and without a line that is half written."""
    path = folder / "metrics.jsonl"
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [json.loads(line) | {"wall_seconds": None} for line in lines]


def kill(command: list[str], folder: Path, number: int, step: float, chance: random.Random) -> bool:
    """Returns whether the kill fell inside the writing of a checkpoint."""

    def partial() -> set[tuple[int, int]]:
        try:
            return {(path.stat().st_ino, path.stat().st_ctime_ns) for path in folder.glob("checkpoints/*.partial*")}
        except FileNotFoundError:
            return set()

    left_over = partial()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        if number % 5 == 4:
            time.sleep(chance.uniform(0, 4))
        else:
            wait_until(process, lambda: any(row["step"] > step for row in rows(folder)[-1:]), 0.05)
            if number % 2:
                wait_until(process, lambda: partial() - left_over, 0.005)
            time.sleep(chance.uniform(0, 0.02))
        process.kill()
    return bool(partial() - left_over)


def final_state(folder: Path) -> dict[str, bytes]:
    checkpoint = CheckpointFolder(folder, None).latest(with_state=True)
    assert checkpoint and checkpoint.state
    return {name: array.tobytes() for name, array in checkpoint.state.items()}


def trial(algo: str, kills: int, home: Path, chance: random.Random) -> bool:
    settings, stride = RUNS[algo]
    lengths = [f"total_steps={stride * (kills + 2)}", f"checkpoint_every={stride // 2}", f"eval_every={stride * 2}"]
    unbroken, broken = home / "unbroken", home / "broken"

    def command(folder: Path) -> list[str]:
        return [sys.executable, "-m", "jaxrl.train", *settings.split(), *lengths, f"out={folder}", "resume=auto"]

    subprocess.run(command(unbroken), stdout=subprocess.DEVNULL, check=True)
    steps = [stride * (number + chance.random()) for number in range(kills)]
    in_writes = sum(kill(command(broken), broken, number, step, chance) for number, step in enumerate(steps))
    subprocess.run(command(broken), stdout=subprocess.DEVNULL, check=True)
    same = [read(broken) == read(unbroken) for read in (final_state, rows)]
    print("|", " | ".join(map(str, [algo, kills, in_writes, *("yes" if one else "**no**" for one in same)])), "|")
    return all(same)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("algos", nargs="*", metavar="ALGO", help=" or ".join(RUNS))
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    args = parser.parse_args()
    if strays := set(args.algos) - set(RUNS):
        parser.error(f"no run for {strays.pop()!r}: choose from {', '.join(RUNS)}")
    print("| algorithm | kills | inside a write | the same final state | the same rows |\n|---|---|---|---|---|")
    passed = []
    for algo in args.algos or RUNS:
        with tempfile.TemporaryDirectory() as home:
            passed.append(trial(algo, args.kills, Path(home), random.Random(args.seed)))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
