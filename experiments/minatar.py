"""Trains PQN's `fast` preset on gymnax's MinAtar games, and scores the greedy policy in each.

    python experiments/minatar.py              # every game
    python experiments/minatar.py Breakout     # only these
    python experiments/minatar.py --report     # the table of what is finished

Finished seeds are kept in the results file, and are not run again. Give a new `--results` to start afresh.
"""

import argparse
from pathlib import Path

import trials
from trials import Record, Trial

import jaxrl

SEEDS = {"Breakout": 5, "Asterix": 1, "Freeway": 1, "SpaceInvaders": 1}


def train(trial: Trial) -> Record:
    result = jaxrl.Trainer(trial.env, trial.algo, seed=trial.seed, eval_episodes=trials.EPISODES).run()
    summary, metrics = result.summary, result.metrics
    return {
        "score": summary["members"][0]["eval_return"],
        "steps": summary["steps"],
        "seconds": summary["train_seconds"],
        "curve": trials.curve(metrics["step"][0], metrics["train/return"][0], summary["steps"]),
    }


def table(records: dict[Trial, Record]) -> str:
    cells = {game: trials.of_cell(records, "jaxrl", "pqn", f"gymnax/{game}-MinAtar") for game in SEEDS}
    return trials.seeds_table("game", cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("games", nargs="*", metavar="GAME", help=", ".join(SEEDS))
    parser.add_argument("--report", action="store_true", help="train nothing")
    parser.add_argument("--results", type=Path, default=trials.RESULTS / "minatar.jsonl")
    args = parser.parse_args()
    if strays := set(args.games) - set(SEEDS):
        parser.error(f"no such game as {strays.pop()!r}: choose from {', '.join(SEEDS)}")
    games = [] if args.report else args.games or SEEDS
    wanted = [Trial("jaxrl", "pqn", f"gymnax/{game}-MinAtar", seed) for game in games for seed in range(SEEDS[game])]
    trials.complete(args.results, wanted, train)
    print(table(trials.read(args.results)))


if __name__ == "__main__":
    main()
