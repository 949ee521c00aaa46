"""Trains the ten `parity` cells, scores them in Gymnasium, and sets them beside the published figures.

    python experiments/parity.py                   # every cell
    python experiments/parity.py sac:pendulum      # only these
    python experiments/parity.py --sb3             # Stable-Baselines3 itself, on the PPO cells
    python experiments/parity.py --report          # the table and the curves of what is finished

Finished seeds are kept in the results file, and are not run again. Give a new `--results` to start afresh.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import trials
from matplotlib.figure import Figure
from trials import Record, Trial

Estimate = tuple[float, float, float]


class Cell(NamedTuple):
    """The IQM and 95% interval that rlox published for itself and for SB3. Its MuJoCo tasks were the v4 ones."""

    rlox: Estimate
    sb3: Estimate | None
    seeds: int = trials.SEEDS


CELLS = {
    "ppo:cartpole": Cell((451, 441, 454), (438, 390, 500)),
    "ppo:acrobot": Cell((-86, -90, -83), (-84, -97, -77)),
    "ppo:hopper": Cell((933, 706, 2190), (1173, 719, 1579)),
    "ppo:halfcheetah": Cell((1855, 1381, 2599), (1569, 1517, 3094)),
    "a2c:cartpole": Cell((418, 83, 500), (492, 168, 500)),
    "dqn:cartpole": Cell((500, 196, 500), (500, 218, 500)),
    "sac:pendulum": Cell((-152, -174, -130), None),
    "td3:pendulum": Cell((-149, -172, -134), None),
    "sac:halfcheetah": Cell((10872, 10295, 11293), (10796, 10500, 11542), seeds=1),
    "td3:halfcheetah": Cell((10880, 7584, 11299), None, seeds=1),
}
MARGIN = 0.1
"""The largest shortfall that counts as on a par, as a share of the reference's IQM."""
VERDICTS = ("behind", "undecided", "on a par", "ahead")


def run(trial: Trial) -> Record:
    if trial.trainer == "jaxrl":
        return trials.train(trial, "parity")
    import sb3_trials

    return sb3_trials.train(trial)


def compare(scores: list[float], reference: Estimate) -> str:
    """One of `VERDICTS`, from the whole range of our seeds against the reference's range.

    The range of five seeds holds their true median 15 times in 16, whatever the distribution. Ranges that merely
    overlap decide nothing. Fewer seeds can show a shortfall, but never earn a claim.
    """
    middle, low, high = reference
    if max(scores) < low:
        return "behind"
    if len(scores) < trials.SEEDS:
        return "undecided"
    if min(scores) > high:
        return "ahead"
    if min(scores) >= high - MARGIN * abs(middle):
        return "on a par"
    return "undecided"


def verdict(cell: Cell, ours: list[Record], sb3: list[Record]) -> str:
    """The least favourable of the comparisons with each published interval, and with SB3's seeds where it was run."""
    if len(ours) < cell.seeds:
        return "unfinished"
    references = [figures for figures in (cell.rlox, cell.sb3) if figures]
    if len(sb3) >= trials.SEEDS:
        references.append((trials.estimate(sb3)[0], min(trials.scores(sb3)), max(trials.scores(sb3))))
    return min((compare(trials.scores(ours), reference) for reference in references), key=VERDICTS.index)


def table(records: dict[Trial, Record]) -> str:
    rows = []
    for name, cell in CELLS.items():
        ours, sb3 = (trials.of_cell(records, side, *name.split(":")) for side in ("jaxrl", "sb3"))
        here = [trials.describe(ours), trials.extremes(ours), trials.describe(sb3) if sb3 else "", trials.extremes(sb3)]
        published = ["{} [{}, {}]".format(*figures) if figures else "" for figures in (cell.sb3, cell.rlox)]
        rows.append([name, *here, *published, verdict(cell, ours, sb3)])
    measured = ["jaxrl", "worst, best", "SB3, run here", "worst, best"]
    return trials.table(["cell", *measured, "SB3, published", "rlox, published", "verdict"], rows)


def plot(records: dict[Trial, Record], path: Path) -> None:
    figure = Figure(figsize=(13, 5), layout="constrained")
    for axes, (name, cell) in zip(figure.subplots(2, 5).flat, CELLS.items(), strict=True):
        sides = {side: trials.of_cell(records, side, *name.split(":")) for side in ("jaxrl", "sb3")}
        axes.axhspan(*(cell.sb3 or cell.rlox)[1:], color="0.88", label="published final score")
        for colour, (side, runs) in zip(("C0", "C1"), sides.items(), strict=True):
            for record in runs:
                steps = (np.arange(trials.CURVE_POINTS) + 0.5) / trials.CURVE_POINTS * record["steps"] / 1e3
                axes.plot(steps, np.array(record["curve"], float), colour, linewidth=0.8, label=f"{side}, exploring")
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
    parser.add_argument("--seeds", type=int, help="seeds 0 to this, less one; by default five, or one for long cells")
    parser.add_argument("--results", type=Path, default=trials.RESULTS / "parity.jsonl")
    args = parser.parse_args()
    known = [name for name in CELLS if name.startswith("ppo:") or not args.sb3]
    if strays := set(args.cells) - set(known):
        parser.error(f"no such cell as {strays.pop()!r}: choose from {', '.join(known)}")
    wanted = [
        Trial("sb3" if args.sb3 else "jaxrl", *name.split(":"), seed)
        for name in args.cells or known
        for seed in range(args.seeds or CELLS[name].seeds)
    ]
    trials.complete(args.results, [] if args.report else wanted, run)
    records = trials.read(args.results)
    print(table(records))
    plot(records, args.results.with_suffix(".png"))


if __name__ == "__main__":
    main()
