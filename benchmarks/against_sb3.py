"""PPO on Hopper against Stable-Baselines3: steps per second on the same work, and the default command from cold.

    pip install ".[peers]" && python benchmarks/against_sb3.py

Each measurement has a process of its own, and they take turns, so that a slow minute on the machine hits both sides.
Peak memory is read as Linux reports it.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path

ENVS, ROLLOUT_STEPS, BATCH_SIZE, EPOCHS, RATE = 16, 128, 64, 10, 1e-4
"""The SBX setting. All else is SB3's default, on both sides."""
STEPS = 49 * ENVS * ROLLOUT_STEPS
"""100,000, rounded up to whole iterations."""


def sb3_seconds(threads: int) -> float:
    """Training alone: imports, set-up and a first iteration are left out."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(threads)
    env = make_vec_env("Hopper-v5", ENVS, seed=0)
    model = PPO("MlpPolicy", env, RATE, ROLLOUT_STEPS, BATCH_SIZE, EPOCHS, seed=0, device="cpu").learn(1)
    started = time.perf_counter()
    model.learn(STEPS)
    return time.perf_counter() - started


def our_seconds() -> float:
    """From the end of compiling to the end of the run, with logging and evaluation."""
    import jaxrl

    algo = jaxrl.PPO(lr=RATE, rollout_steps=ROLLOUT_STEPS, batch_size=BATCH_SIZE, epochs=EPOCHS)
    summary = jaxrl.Trainer("hopper", algo, preset="sb3", num_envs=ENVS, total_steps=STEPS, device="cpu").run().summary
    return summary["wall_seconds"] - summary["compile_seconds"]


def in_new_process(*arguments: str) -> float:
    return float(subprocess.check_output([sys.executable, __file__, *arguments]))


def default_command(folder: Path, name: str) -> dict[str, float]:
    """The whole process, from launch to exit, with its caches in `folder`."""
    command = [sys.executable, "-m", "jaxrl.train", "env=hopper", f"out={folder / name}"]
    started = time.perf_counter()
    process = subprocess.Popen(command, env=os.environ | {"JAXRL_CACHE_DIR": str(folder)}, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if status:
        sys.exit(f"{' '.join(command)} failed")
    summary = json.loads((folder / name / "summary.json").read_text())
    parts = {"compiling": summary["compile_seconds"], "training": summary["train_seconds"]}
    return {f"{name}, s": seconds, f"{name}, peak GB": usage.ru_maxrss * 1024 / 1e9} | {
        f"{name}, {part} s": value for part, value in parts.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", help="time one side and print its seconds: `jaxrl`, or SB3's number of threads")
    args = parser.parse_args()
    if args.only:
        print(our_seconds() if args.only == "jaxrl" else sb3_seconds(int(args.only)))
        return

    cores = len(os.sched_getaffinity(0))
    print(f"{cores} cores;", *(f"{name} {metadata.version(name)}" for name in ("jax", "stable-baselines3", "torch")))
    sides = {f"SB3, {threads} threads": str(threads) for threads in sorted({1, 2, cores})} | {"jaxrl": "jaxrl"}
    rounds = []
    for _ in range(args.rounds):
        figures = {f"{name}, steps/s": STEPS / in_new_process("--only", side) for name, side in sides.items()}
        with tempfile.TemporaryDirectory() as folder:
            figures |= default_command(Path(folder), "cold") | default_command(Path(folder), "warm")
        rounds.append(figures)

    medians = {name: statistics.median(figures[name] for figures in rounds) for name in rounds[0]}
    print("\n| measurement | median | each round |\n|---|---|---|")
    for name, median in medians.items():
        print(f"| {name} | {median:,.2f} | {'; '.join(f'{figures[name]:,.2f}' for figures in rounds)} |")
    best_sb3 = max(rate for name, rate in medians.items() if name.startswith("SB3"))
    print(f"\nSame work: {medians['jaxrl, steps/s'] / best_sb3:.1f}× SB3's steps/s (target: at least 20)")
    yardstick = 100_000 / best_sb3
    print(
        f"From cold: {medians['cold, s'] / yardstick:.2f}× SB3's {yardstick:.1f} s for 100k steps (target: at most 1)"
    )


if __name__ == "__main__":
    main()
