"""Times training on a clip and on the same clip ten and a hundred times over, and measures what each takes in memory.

python benchmarks/clips.py ROBOT.xml CLIP
"""

import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import jax

import jaxrl
from jaxrl.trainer import fitting
from jaxrl.trainer.stopwatch import Stopwatch

COPIES, ROUNDS = (1, 10, 100), 7


def trainer_on(robot: str, clip: Path, copies: int, folder: Path) -> jaxrl.Trainer:
    folder.mkdir()
    for number in range(copies):
        shutil.copyfile(clip, folder / f"{number}{clip.suffix}")
    return jaxrl.Trainer({"name": "track", "robot": robot, "motion": folder}, eval_episodes=0)


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as home:
        trainers = [trainer_on(sys.argv[1], Path(sys.argv[2]), copies, Path(home, str(copies))) for copies in COPIES]
        watches = [Stopwatch(fitting.first_group(trainer._first)[0], ("train",)) for trainer in trainers]
    rounds = [[watch.seconds("train") for watch in watches] for _ in range(ROUNDS)]
    print("| frames | time for a step | tables, MB |\n|---|---|---|")
    for number, trainer in enumerate(trainers):
        known, ratios = trainer.env.reference, [one[number] / one[0] for one in rounds]
        size = sum(table.nbytes for table in jax.tree.leaves((known.qpos, known.poses, known.bodies)))
        spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f}–{max(ratios):.2f})"
        print(f"| {len(known.qpos):,} | {spread} | {size / 1e6:.1f} |")


if __name__ == "__main__":
    main()
