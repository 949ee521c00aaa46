"""Times `python -m jaxrl.train env=hopper` as a whole process, beside one iteration of Stable-Baselines3.

    python benchmarks/first_run.py     # needs the extra `peers`

SB3's iteration is a rollout of 2048 steps and its update, at its defaults, with the faster of one and two threads.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

import torch
from stable_baselines3 import PPO

ROUNDS = 5


def command_seconds(cache: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        words, started = [sys.executable, "-m", "jaxrl.train", "env=hopper", f"out={folder}"], time.perf_counter()
        subprocess.run(words, env=os.environ | {"JAXRL_CACHE_DIR": cache}, capture_output=True, check=True)
        return time.perf_counter() - started


def iteration_seconds(model: PPO, threads: int) -> float:
    torch.set_num_threads(threads)
    started = time.perf_counter()
    model.learn(2048, reset_num_timesteps=False)
    return time.perf_counter() - started


def main() -> None:
    model = PPO("MlpPolicy", "Hopper-v5", device="cpu").learn(2048)
    with tempfile.TemporaryDirectory() as cache:
        print(f"From empty caches: {command_seconds(cache):.1f} s")
        rounds = [(command_seconds(cache), min(iteration_seconds(model, n) for n in (1, 2))) for _ in range(ROUNDS)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    ratios = [first / second for first, second in rounds]
    print(f"With warm caches: {ours:.1f} s, and SB3 {theirs:.2f} s. Ratio: {min(ratios):.1f} to {max(ratios):.1f}")


if __name__ == "__main__":
    main()
