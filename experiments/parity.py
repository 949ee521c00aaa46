"""Trains the `parity` cells with jaxrl and with Stable-Baselines3, scores them in Gymnasium, and compares the two.

    python experiments/parity.py                   # every cell
    python experiments/parity.py sac:pendulum      # only these
    python experiments/parity.py --sb3             # Stable-Baselines3's side
    python experiments/parity.py --report          # the table and the curves of what is finished

Finished seeds are kept in the results file, and are not run again. Give a new `--results` to start afresh.
"""

import argparse
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import trials
from matplotlib.figure import Figure
from trials import Record, Trial

from jaxrl.scores import statistics

Estimate = tuple[float, float, float]


class Cell(NamedTuple):
    """The IQM and 95% interval that rlox published for itself and for SB3. Its MuJoCo tasks were the v4 ones."""

    rlox: Estimate
    sb3: Estimate | None
    seeds: int = 30
    sb3_seeds: int = 30


CELLS = {
    "ppo:cartpole": Cell((451, 441, 454), (438, 390, 500)),
    "ppo:acrobot": Cell((-86, -90, -83), (-84, -97, -77)),
    "ppo:hopper": Cell((933, 706, 2190), (1173, 719, 1579), sb3_seeds=10),
    "ppo:halfcheetah": Cell((1855, 1381, 2599), (1569, 1517, 3094), sb3_seeds=10),
    "a2c:cartpole": Cell((418, 83, 500), (492, 168, 500)),
    "dqn:cartpole": Cell((500, 196, 500), (500, 218, 500)),
    "sac:pendulum": Cell((-152, -174, -130), None),
    "td3:pendulum": Cell((-149, -172, -134), None),
    "sac:halfcheetah": Cell((10872, 10295, 11293), (10796, 10500, 11542), seeds=1, sb3_seeds=0),
    "td3:halfcheetah": Cell((10880, 7584, 11299), None, seeds=1, sb3_seeds=0),
}
MARGIN = 0.1
"""The largest difference that counts as on a par, as a share of SB3's IQM."""


def run(trial: Trial) -> Record:
    if trial.trainer == "jaxrl":
        return trials.train(trial, "parity")
    import sb3_trials

    return sb3_trials.train(trial)


def verdict(cell: Cell, ours: list[float], sb3: list[float]) -> str:
    """There is none until both sides have all of their seeds, since stopping at a good moment would bias it."""
    if len(ours) < cell.seeds or len(sb3) < cell.sb3_seeds:
        return "unfinished"
    if not sb3:
        return "undecided"
    _, low, high = statistics.difference(ours, sb3)
    if max(-low, high) <= MARGIN * abs(statistics.iqm(sb3)):
        return "on a par"
    if low > 0:
        return "ahead"
    return "behind" if high < 0 else "undecided"


def difference(ours: list[float], sb3: list[float]) -> str:
    if min(len(ours), len(sb3)) < trials.SEEDS:
        return ""
    return "{:+.0f} [{:+.0f}, {:+.0f}]".format(*statistics.difference(ours, sb3))


def started(records: dict[Trial, Record]) -> dict[str, Cell]:
    names = {f"{trial.algo}:{trial.env}" for trial in records}
    return {name: cell for name, cell in CELLS.items() if name in names}


def table(records: dict[Trial, Record]) -> str:
    rows = []
    for name, cell in started(records).items():
        sides = [trials.of_cell(records, side, *name.split(":")) for side in ("jaxrl", "sb3")]
        ours, sb3 = map(trials.scores, sides)
        rows.append([name, *map(trials.describe, sides), difference(ours, sb3), verdict(cell, ours, sb3)])
    return trials.table(["pair", "jaxrl", "SB3", "difference", "verdict"], rows)


def plot(records: dict[Trial, Record], path: Path) -> None:
    figure, cells = Figure(figsize=(13, 5), layout="constrained"), started(records)
    for index, (name, cell) in enumerate(cells.items(), 1):
        axes = figure.add_subplot(2, math.ceil(len(cells) / 2), index)
        sides = {side: trials.of_cell(records, side, *name.split(":")) for side in ("jaxrl", "sb3")}
        axes.axhspan(*(cell.sb3 or cell.rlox)[1:], color="0.88", label="published final score")
        for colour, (side, runs) in zip(("C0", "C1"), sides.items(), strict=True):
            for record in runs:
                steps = (np.arange(trials.CURVE_POINTS) + 0.5) / trials.CURVE_POINTS * record["steps"] / 1e3
                axes.plot(
                    steps,
                    np.array(record["curve"], float),
                    colour,
                    linewidth=0.5,
                    alpha=0.6,
                    label=f"{side}, exploring",
                )
                axes.plot(record["steps"] / 1e3, record["score"], f"{colour}.", label=f"{side}, final score")
        axes.set(title=name, xlabel="thousand steps")
    legend = {line.get_label(): line for axes in figure.axes for line in axes.get_legend_handles_labels()[0]}
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=len(legend))
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cells", nargs="*", metavar="ALGO:ENV", help=", ".join(CELLS))
    parser.add_argument("--sb3", action="store_true", help="train Stable-Baselines3 in place of jaxrl")
    parser.add_argument("--report", action="store_true", help="train nothing")
    parser.add_argument("--seeds", type=int, help="seeds 0 to this, less one; by default all that a verdict needs")
    parser.add_argument("--results", type=Path, default=trials.RESULTS / "parity.jsonl")
    args = parser.parse_args()
    if strays := set(args.cells) - set(CELLS):
        parser.error(f"no such cell as {strays.pop()!r}: choose from {', '.join(CELLS)}")
    wanted = [
        Trial("sb3" if args.sb3 else "jaxrl", *name.split(":"), seed)
        for name in args.cells or CELLS
        for seed in range(args.seeds or (CELLS[name].sb3_seeds if args.sb3 else CELLS[name].seeds))
    ]
    trials.complete(args.results, [] if args.report else wanted, run)
    records = trials.read(args.results)
    print(table(records))
    if records:
        plot(records, args.results.with_suffix(".png"))


if __name__ == "__main__":
    main()
