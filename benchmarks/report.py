"""How long `jaxrl report` takes on 100 members with 1,000 log points each, and how large its page is.

python benchmarks/report.py [FOLDER]

The runs are synthetic, with the metrics of PPO on Hopper. With FOLDER, they and their pages are kept there.
"""

import functools
import json
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np

from jaxrl.storage.folder import RunFolder

POINTS, STEPS = 1_000, 2_048
MOST_SECONDS, MOST_MB = 10, 10
TRAIN = "episode_length approx_kl clip_fraction entropy episodes explained_variance lr policy_loss updates value_loss"
METRICS = [f"train/{name}" for name in TRAIN.split()] + [
    f"env/reward_{name}" for name in ("ctrl", "forward", "survive")
]


def write(folder: RunFolder, settings: int, seeds: int) -> None:
    """The metrics are noisy, which is the worst case for the page's size."""
    rng, rates = np.random.default_rng(0), [float(f"{rate:.3g}") for rate in np.geomspace(1e-5, 1e-2, settings)]
    chosen = [(rate, seed) for rate in rates for seed in range(seeds)]
    peaks = np.array([3500 * np.exp(-(np.log10(rate / 5e-4) ** 2) / 2) * rng.uniform(0.7, 1) for rate, _ in chosen])
    config = {"env": "hopper", "algo": "ppo", "seed": 0, "num_seeds": seeds, "total_steps": POINTS * STEPS}
    folder.write_config(config | {"sweep": {"algo.lr": rates}})
    with (folder.path / "metrics.jsonl").open("w") as file:
        for point in range(1, POINTS + 1):
            for member, peak in enumerate(peaks * np.tanh(3 * point / POINTS)):
                row = {"member": member, "step": point * STEPS, "wall_seconds": 10 + point / 2, "env/nonfinite": 0}
                row |= dict(zip(METRICS, rng.normal(size=len(METRICS)).tolist(), strict=True))
                row |= {"train/return": peak * rng.normal(1, 0.1), "eval/return": peak}
                file.write(json.dumps(row) + "\n")
    setup = {"device_kind": "cpu", "physics": "simd", "physics_note": None, "total_steps": POINTS * STEPS}
    members = [
        {"seed": seed, "overrides": {"algo.lr": rate}, "eval_return": peak, "status": "ok"}
        for (rate, seed), peak in zip(chosen, peaks.tolist(), strict=True)
    ]
    times = {"compile_seconds": 10, "train_seconds": 500, "wall_seconds": 510, "steps_per_second": 409_600}
    populations = [setup | {"members": list(range(len(members)))}]
    folder.write_summary({"members": members, "populations": populations, "interrupted": False, **times})


def main(home: Path) -> bool:
    print("| settings | seeds | seconds | MB |\n|---|---|---|---|")
    within = True
    for settings, seeds in ((1, 100), (100, 1), (50, 2), (10, 10)):
        folder, out = home / f"{settings}x{seeds}", home / f"{settings}x{seeds}.html"
        write(RunFolder(folder), settings, seeds)
        command = [sys.executable, "-m", "jaxrl", "report", folder, f"out={out}"]
        run = functools.partial(subprocess.run, command, stdout=subprocess.DEVNULL, check=True)
        seconds, size = statistics.median(timeit.repeat(run, number=1, repeat=3)), out.stat().st_size / 1e6
        print(f"| {settings} | {seeds} | {seconds:.1f} | {size:.2f} |", flush=True)
        within &= seconds <= MOST_SECONDS and size <= MOST_MB
    return within


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if not main(Path(sys.argv[1] if sys.argv[1:] else scratch)):
            sys.exit(f"a report took over {MOST_SECONDS} s, or is over {MOST_MB} MB")
