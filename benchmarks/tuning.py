"""Compares `jaxrl tune` with random search and with Optuna over Stable-Baselines3, and measures its memory.

python benchmarks/tuning.py random    # whose winner scores more on fresh seeds, in the same time
python benchmarks/tuning.py sb3       # trials per minute; needs the extra `peers`
python benchmarks/tuning.py memory    # peak memory of a short search and of a long one
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import measure
import numpy as np

import jaxrl
from jaxrl.config.ranges import Range
from jaxrl.machine import cores, hardware
from jaxrl.scores import statistics

ENVS = ("brax/reacher", "brax/inverted_double_pendulum", "gymnax/MountainCarContinuous-v0")
"""None has a preset of its own."""
SEARCHES, FRESH_SEEDS, STEPS = range(9, 12), 8, 200_000
SB3_ENV, SB3_STEPS = ("cartpole", "CartPole-v1"), 100_000


def drawn(space: dict[str, str], generator: np.random.Generator) -> dict[str, float]:
    def one(key: str, text: str) -> float:
        searched = Range.read(key, text)
        values = list(map(float, searched.items))
        if searched.kind == "choice":
            return float(generator.choice(values))
        return math.exp(generator.uniform(*np.log(values))) if searched.kind == "log" else generator.uniform(*values)

    return {key: one(key, text) for key, text in space.items()}


def scores(env: jaxrl.Env, entries: list[dict[str, Any]]) -> list[float]:
    """Trains as many at a time as `tune` does, so that both use one compiled program. A diverged run has −∞."""
    found, width = [], max(jax.device_count(), 2)
    for first in range(0, len(entries), width):
        members = jaxrl.Trainer(env, total_steps=STEPS, sweep=entries[first : first + width]).run().summary["members"]
        found += [-math.inf if member["eval_return"] is None else member["eval_return"] for member in members]
    return found


def random_search(env: jaxrl.Env, space: dict[str, str], seconds: float, seed: int) -> tuple[dict[str, float], int]:
    """Spends all of the time on whole trials, and none on a final test. Returns the best, and how many there were."""
    generator, tried, started = np.random.default_rng(seed), [], time.perf_counter()
    while time.perf_counter() - started < seconds:
        batch = [drawn(space, generator) for _ in range(max(jax.device_count(), 2))]
        seeded = [one | {"seed": int(generator.integers(1000, 2**20))} for one in batch]
        tried += zip(scores(env, seeded), batch, strict=True)
    return max(tried, key=lambda pair: pair[0])[1], len(tried)


def against_random(seconds: float) -> None:
    print("| env | search | trials | random's | IQM on fresh seeds | random's | difference [95% interval] |")
    print("|---" * 7 + "|")
    for name in ENVS:
        # Neither side pays for compiling. An adapter's env that was made anew for each trial would be compiled anew.
        env = jaxrl.Trainer(name).env
        scores(env, [{"algo.lr": 1e-3, "seed": seed} for seed in range(max(jax.device_count(), 2))])
        for search in SEARCHES:
            summary = jaxrl.tune(env, total_steps=STEPS, budget=seconds, seed=search).summary
            theirs, count = random_search(env, summary["space"], seconds, search)
            winners = summary["best"]["settings"], theirs
            fresh = [scores(env, [one | {"seed": seed} for seed in range(FRESH_SEEDS)]) for one in winners]
            figures = [len(summary["trials"]), count, *(f"{statistics.iqm(one):.4g}" for one in fresh)]
            gap = "{:+.3g} [{:+.3g}, {:+.3g}]".format(*statistics.difference(*fresh))
            print(f"| {name} | {search} | {' | '.join(map(str, figures))} | {gap} |", flush=True)


def command(*settings: str) -> tuple[dict[str, Any], float]:
    """Runs the command as a user does. Returns its summary, and its peak memory in GB."""
    with tempfile.TemporaryDirectory() as folder:
        words = [sys.executable, "-m", "jaxrl", "tune", *settings, f"out={folder}"]
        _, status, usage = os.wait4(subprocess.Popen(words, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            sys.exit(f"{' '.join(words)} failed")
        return json.loads(Path(folder, "summary.json").read_bytes()), usage.ru_maxrss * 1.024e-6


def ended(summary: dict[str, Any]) -> int:
    return sum(trial["status"] != "unfinished" for trial in summary["trials"])


def against_sb3(seconds: float) -> None:
    summary, _ = command(f"env={SB3_ENV[0]}", f"total_steps={SB3_STEPS}", f"budget={seconds}")
    side = [
        sys.executable,
        Path(__file__).parent / "sides" / "optuna_side.py",
        SB3_ENV[1],
        str(SB3_STEPS),
        str(seconds),
    ]
    with tempfile.TemporaryDirectory() as folder:  # It gets a process on each core, which share one study.
        arguments = [*side, json.dumps(summary["space"]), Path(folder, "study.log")]
        variables = os.environ | measure.torch_variables()
        started = time.perf_counter()
        workers = [subprocess.Popen(arguments, stdout=subprocess.PIPE, env=variables) for _ in range(cores.usable())]
        theirs = sum(int(worker.communicate()[0]) for worker in workers) * 60 / (time.perf_counter() - started)
    ours = ended(summary) * 60 / summary["wall_seconds"]
    print(f"Trials per minute: jaxrl {ours:.1f}, Optuna over SB3 {theirs:.1f}, ratio {ours / theirs:.1f}")


def memory(seconds: float) -> None:
    for budget in (seconds / 3, 2 * seconds):
        summary, peak = command("env=cartpole", "total_steps=5e4", f"budget={budget}")
        print(f"{ended(summary)} trials in {summary['wall_seconds']:.1f} s of {budget:.0f}: {peak:.2f} GB", flush=True)


def main() -> None:
    parts = {"random": against_random, "sb3": against_sb3, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seconds", type=float, default=60, help="the budget of each search")
    args = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", cores.usable())
    parts[args.part](args.seconds)
    print("\nOn {cpu}, {cores} cores".format(**hardware.hardware()))


if __name__ == "__main__":
    main()
