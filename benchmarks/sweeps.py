"""What populations and checkpoints cost: against rejax, against one seed, at ten times the size, and in time lost.

    python -m venv rejax && rejax/bin/pip install rejax==0.1.3 gymnax==0.0.9 jax==0.10.2
    python benchmarks/sweeps.py --rejax rejax/bin/python
    python benchmarks/sweeps.py seeds scaling checkpoints        # the parts that need no peer

Each measurement has a process of its own, and the sides take turns. Peak memory is read as Linux reports it.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

SBX_SETTING = "preset=sb3 num_envs=16 algo.rollout_steps=128 algo.batch_size=64 algo.epochs=10 algo.lr=1e-4"
REJAX_WAYS = {1: ("vmap", "options"), 8: ("vmap", "options", "cores")}


def train(settings: str) -> dict[str, Any]:
    """The summary of the command line's run, with the seconds after compiling and the peak memory in GB."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "jaxrl.train", *settings.split(), "eval_episodes=0", f"out={folder}"]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            sys.exit(f"{' '.join(command)} failed")
        summary = json.loads(Path(folder, "summary.json").read_bytes())
    return summary | {
        "seconds": summary["wall_seconds"] - summary["compile_seconds"],
        "peak": usage.ru_maxrss * 1.024e-6,
    }


def against_rejax(args: argparse.Namespace) -> None:
    print("| seeds | jaxrl, steps/s | rejax, run as | steps/s | ratio |\n|---|---|---|---|---|")
    for seeds, ways in REJAX_WAYS.items():
        steps, rates = 2048 * (100 if seeds == 1 else 25), {way: [] for way in ("jaxrl", *ways)}
        for _ in range(args.rounds):
            seconds = train(f"env=cartpole {SBX_SETTING} num_seeds={seeds} total_steps={steps}")["seconds"]
            rates["jaxrl"].append(seeds * steps / seconds)
            for way in ways:
                command = [args.rejax, Path(__file__).with_name("rejax_side.py"), str(seeds), str(steps), way]
                rates[way].append(float(subprocess.check_output(command)))
        ours, *theirs = map(statistics.median, rates.values())
        for way, rate in zip(ways, theirs, strict=True):
            print(f"| {seeds} | {ours:,.0f} | {way} | {rate:,.0f} | {ours / rate:.2f} |", flush=True)


def hopper_seeds(args: argparse.Namespace) -> None:
    lines = [f"env=hopper total_steps=3e5 num_seeds={seeds}" for seeds in (1, 8)]
    rounds = [[train(line)["seconds"] for line in lines] for _ in range(args.rounds)]
    one, eight = map(statistics.median, zip(*rounds, strict=True))
    print(f"One Hopper seed takes {one:.1f} s and eight take {eight:.1f} s: {eight / one:.1f}× (target: at most 5)")


def scaling(_: argparse.Namespace) -> None:
    """Each is run once before, so that the peak is that of training and not of compiling."""
    base = "env=cartpole num_seeds=4 num_envs=16 algo.rollout_steps=64 algo.batch_size=256 total_steps=204800"
    larger = {
        "members": "num_seeds=40",
        "envs, for as many iterations": "num_envs=160 total_steps=2048000",
        "steps": "total_steps=2048000",
    }
    figures = {}
    for name, change in {"": "", **larger}.items():
        train(f"{base} {change} total_steps=1")
        figures[name] = train(f"{base} {change}")
    first = figures.pop("")
    print(f"From {first['seconds']:.1f} s and {first['peak']:.2f} GB:\n| 10× the | time | peak memory |\n|---|---|---|")
    for name, one in figures.items():
        print(f"| {name} | {one['seconds'] / first['seconds']:.1f}× | {one['peak'] / first['peak']:.2f}× |")


def checkpoints(_: argparse.Namespace) -> None:
    """Two runs of five minutes differ by more than a checkpoint takes, so this writes many, and divides."""
    print("| run | s, with none | s, with 10 | s for each | share of the default 5 minutes |\n|---|---|---|---|---|")
    for line, steps in {"env=hopper": 400_000, "env=halfcheetah algo=sac preset=sb3": 1_100}.items():
        none, many = (train(f"{line} total_steps={steps} checkpoint_every={every}") for every in (0, steps // 11 + 1))
        each = (many["seconds"] - none["seconds"]) / 10
        print(f"| `{line}` | {none['seconds']:.1f} | {many['seconds']:.1f} | {each:.2f} | {each / 300:.2%} |")


PARTS = {"rejax": against_rejax, "seeds": hopper_seeds, "scaling": scaling, "checkpoints": checkpoints}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--rejax", help="the Python of an environment that has rejax")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if strays := set(args.parts) - set(PARTS):
        parser.error(f"no such part as {strays.pop()!r}: choose from {', '.join(PARTS)}")
    if "rejax" in args.parts and not args.rejax:
        parser.error("give --rejax PYTHON, or name the other parts")
    for part in args.parts:
        PARTS[part](args)
        print(flush=True)


if __name__ == "__main__":
    main()
