"""Trains the Shadow hand with the `fast` preset, and counts the goals that it reaches on C MuJoCo.

    python experiments/hand.py --seeds 0       # one seed
    python experiments/hand.py --report        # the table of what is finished
    python experiments/hand.py --score DIR     # only score a run that exists

Finished runs are kept in the results file, and are not run again. Their folders stay in runs/robots, for `jaxrl play`.
"""

from pathlib import Path

import episodes
import jax.numpy as jnp
import trials
from trials import Record, Trial

import jaxrl

HAND = "shadow-cube"


def score(folder: Path) -> Record:
    """The hand also holds still, with actions of zero, from the same starts."""
    env, policy, found = episodes.on_c_mujoco(folder), jaxrl.load(folder), {}
    for name, player in {"": policy, "still_": lambda obs: jnp.zeros_like(policy(obs))}.items():
        steps = episodes.play(env, player, env.max_episode_steps, lambda _, timestep: timestep.metrics)
        goals = int((steps["reward_goal"] > 0)[steps["playing"]].sum())
        found |= {name + key: value for key, value in (episodes.returns(steps) | {"goals": goals}).items()}
    return found


def table(records: dict[Trial, Record]) -> str:
    rows = []
    for run in trials.of_cell(records, "jaxrl", "ppo", HAND):
        for name, key, cost in (
            ("trained", "", [trials.steps([run]), trials.seconds([run])]),
            ("still", "still_", ["", ""]),
        ):
            score = f"{run[key + 'score']:.0f}±{run[key + 'margin']:.0f}"
            rows.append([name, *cost, score, f"{run[key + 'goals'] / episodes.COUNT:.2f}"])
    return trials.table(["the hand", "steps", "training, s", "return", "goals an episode"], rows)


def main() -> None:
    _, args = episodes.command_line(__doc__, [HAND], "hand.jsonl")
    if args.score:
        print(score(args.score))
        return
    wanted = [] if args.report else [Trial("jaxrl", "ppo", HAND, seed) for seed in args.seeds]
    trials.complete(args.results, wanted, lambda trial: episodes.train(trial) | score(episodes.folder_of(trial)))
    print(table(trials.read(args.results)))


if __name__ == "__main__":
    main()
