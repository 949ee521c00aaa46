"""What populations and checkpoints cost: against one seed, at ten times the size, and in time lost.

    python benchmarks/sweeps.py [seeds] [scaling] [checkpoints]

Each measurement has a process of its own.
"""

import argparse
import statistics

import measure


def train(settings: str) -> dict[str, float]:
    """The seconds after compiling, and the peak memory in GB."""
    run = measure.ours(f"{settings} eval_episodes=0")
    return {"seconds": run.summary["wall_seconds"] - run.summary["compile_seconds"], "peak": run.peak_gb}


def hopper_seeds(args: argparse.Namespace) -> None:
    lines = [f"env=hopper total_steps=3e5 num_seeds={seeds}" for seeds in (1, 8)]
    rounds = [[train(line)["seconds"] for line in lines] for _ in range(args.rounds)]
    one, eight = map(statistics.median, zip(*rounds, strict=True))
    print(f"One Hopper seed takes {one:.1f} s and eight take {eight:.1f} s: {eight / one:.1f}×")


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


PARTS = {"seeds": hopper_seeds, "scaling": scaling, "checkpoints": checkpoints}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if strays := set(args.parts) - set(PARTS):
        parser.error(f"no such part as {strays.pop()!r}: choose from {', '.join(PARTS)}")
    for part in args.parts:
        PARTS[part](args)
        print(flush=True)


if __name__ == "__main__":
    main()
