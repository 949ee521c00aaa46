"""Trains Playground's tasks and the Shadow hand with the `fast` preset, and scores each policy on C MuJoCo.

    python experiments/skills.py                                 # every task, seeds 0 to 2
    python experiments/skills.py playground/CheetahRun --seeds 0 # other tasks and seeds
    python experiments/skills.py --report                        # the table of what is finished
    python experiments/skills.py ENV --score DIR                 # only score a run that exists

Finished runs are kept in the results file, and are not run again. Their folders stay in runs/robots, for `jaxrl play`.
"""

from pathlib import Path
from typing import Any

import episodes
import jax.numpy as jnp
import numpy as np
import trials
from trials import Record, Trial

import jaxrl

CONTROL_SUITE = ("CheetahRun", "WalkerWalk", "FingerSpin", "ReacherHard")
PANDA, HAND = "playground/PandaPickCube", "shadow-cube"
TASKS = (*(f"playground/{name}" for name in CONTROL_SUITE), PANDA, HAND)
AT_THE_TARGET = 0.05
"""How near to its target, in metres, the Panda's cube must end. The target is 0.2 to 0.4 m above where it starts."""
_CUBE_TO_TARGET = slice(49, 52)
"""Where the Panda's observation has the vector from the cube to its target."""


def returns(steps: dict[str, np.ndarray]) -> Record:
    """The mean return, and the half-width of its 95% interval."""
    each = steps["reward"].sum(axis=0)
    return {"score": float(each.mean()), "margin": float(1.96 * each.std(ddof=1) / np.sqrt(len(each)))}


def score(task: str, folder: Path) -> Record:
    env, policy = episodes.on_c_mujoco(folder), jaxrl.load(folder)
    if task == HAND:
        return score_hand(env, policy)
    steps = episodes.play(env, policy, env.episode_length, lambda _, timestep: {"obs": timestep.obs})
    if task != PANDA:
        return returns(steps)
    there = steps["playing"][-1] & (np.linalg.norm(steps["obs"][-1, :, _CUBE_TO_TARGET], axis=1) < AT_THE_TARGET)
    return returns(steps) | {"at_target_percent": round(100 * float(there.mean()))}


def score_hand(env: Any, policy: jaxrl.Policy) -> Record:
    """The hand holds still with actions of zero, from the same starts."""
    found = {}
    for name, player in {"": policy, "still_": lambda obs: jnp.zeros_like(policy(obs))}.items():
        steps = episodes.play(env, player, env.max_episode_steps, lambda _, timestep: timestep.metrics)
        goals = int((steps["reward_goal"] > 0)[steps["playing"]].sum())
        found |= {name + key: value for key, value in (returns(steps) | {"goals": goals}).items()}
    return found


def successes(env: str, record: Record) -> str:
    """In how many episodes the Panda's cube ends at its target, or how many goals the hand reaches in all of them."""
    if env == PANDA:
        return f"{record['at_target_percent']}%"
    return f"{record['goals']} goals" if env == HAND else ""


def table(records: dict[Trial, Record]) -> str:
    rows = []
    for task in TASKS:
        if runs := trials.of_cell(records, "jaxrl", "ppo", task):
            seconds = trials.span(run["seconds"] for run in runs) + trials.cores(runs)
            scores = ", ".join(f"{run['score']:.0f}±{run['margin']:.0f}" for run in runs)
            reached = ", ".join(filter(None, (successes(task, run) for run in runs)))
            rows.append([task.removeprefix("playground/"), trials.steps(runs), seconds, scores, reached])
    return trials.table(["task", "steps", "training, s", "each seed's return", "success"], rows)


def run(trial: Trial) -> Record:
    return episodes.train(trial) | score(trial.env, episodes.folder_of(trial))


def main() -> None:
    parser, args = episodes.command_line(__doc__, TASKS, "skills.jsonl")
    if args.score:
        if len(args.tasks) != 1:
            parser.error("--score needs the run's task: give one ENV")
        print(score(args.tasks[0], args.score))
        return
    wanted = [Trial("jaxrl", "ppo", task, seed) for task in args.tasks or TASKS for seed in args.seeds]
    trials.complete(args.results, [] if args.report else wanted, run)
    print(table(trials.read(args.results)))


if __name__ == "__main__":
    main()
