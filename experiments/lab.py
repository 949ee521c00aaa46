"""Trains Isaac Lab's simpler tasks with this machine's preset, and compares each policy with zero and random actions.

    python experiments/lab.py                  # every task
    python experiments/lab.py humanoid-run     # only these
    python experiments/lab.py --report         # the table and the curves of what is finished

Finished runs are kept in the results file, and are not run again. Their folders stay in runs/robots, for `jaxrl play`.
"""

import argparse
import functools
from pathlib import Path
from typing import Any

import episodes
import jax
import jax.numpy as jnp
import numpy as np
import trials
from matplotlib.figure import Figure
from trials import Record, Trial

import jaxrl

TASKS = ("cartpole-force", "cartpole-camera", "humanoid-run")
"""G1 has walks.py, and the hand has hand.py."""
PLAYERS = ("trained", "still", "random")
COMPARED, COMPARED_EPISODES = ("simd", "mujoco"), 100


def scores(env: Any, policy: jaxrl.Policy) -> dict[str, list[float]]:
    """The mean return and length of each player's episodes. They all start from the same states."""

    @jax.jit
    @functools.partial(jax.vmap, in_axes=(0, 0, 0, None))
    def step(key: jax.Array, state: Any, obs: Any, player: int) -> Any:
        action_key, env_key = jax.random.split(key)
        chosen = policy(obs)
        actions = jnp.array([chosen, 0 * chosen, jax.random.uniform(action_key, chosen.shape, minval=-1, maxval=1)])
        return env.step(env_key, state, actions[player])

    def play(player: int) -> list[float]:
        keys = jax.random.split(jax.random.key(10_000), (1 + env.max_episode_steps, trials.EPISODES))
        (state, obs), playing, totals = jax.jit(jax.vmap(env.reset))(keys[0]), np.ones(trials.EPISODES, bool), 0
        for key in keys[1:]:
            state, timestep = step(key, state, obs, player)
            totals += np.array([np.where(playing, timestep.reward, 0), playing]).mean(axis=1)
            obs, playing = timestep.obs, playing & ~np.asarray(timestep.terminated | timestep.truncated)
            if not playing.any():
                break
        return [round(float(total), 2) for total in totals]

    return {name: play(player) for player, name in enumerate(PLAYERS)}


def on_each_physics(folder: Path) -> dict[str, list[float]]:
    """The IQM of the policy's returns and the ends of its interval, on our physics and on C MuJoCo."""
    found = {name: jaxrl.evaluate(folder, physics=name, eval_episodes=COMPARED_EPISODES) for name in COMPARED}
    return {name: [round(value, 2) for value in (score.iqm, *score.ci)] for name, score in found.items()}


def curves(metrics: dict[str, np.ndarray]) -> dict[str, list[float | None]]:
    """Each episode counts once. Where most reach the time limit together, the few in between would weigh more."""
    rows = np.repeat(np.arange(metrics["step"].shape[1]), metrics["train/episodes"][0].astype(int))
    steps, names = metrics["step"][0], ("return", "episode_length")
    return {name: trials.curve(steps[rows], metrics[f"train/{name}"][0, rows], steps[-1]) for name in names}


def run(trial: Trial) -> Record:
    trainer = jaxrl.Trainer(trial.env, seed=trial.seed, eval_episodes=0, resume="auto")
    result = trainer.run(folder := episodes.folder_of(trial))
    summary, metrics, found = result.summary, result.metrics, scores(trainer.env, result.policy())
    return {
        "score": found["trained"][0],
        **found,
        **on_each_physics(folder),
        "steps": summary["steps"],
        "seconds": summary["train_seconds"],
        "physics": summary["physics"],
        "nonfinite": int(np.nansum(metrics["env/nonfinite"])),
        **curves(metrics),
    }


def table(records: dict[Trial, Record]) -> str:
    rows = [
        [task, trials.steps([run]), *("{:.1f} ({:.0f})".format(*run[name]) for name in PLAYERS)]
        for task in TASKS
        for run in trials.of_cell(records, "jaxrl", "ppo", task)
    ]
    return trials.table(["task", "steps", "trained", "zero actions", "random actions"], rows)


def physics_table(records: dict[Trial, Record]) -> str:
    rows = [
        [trial.env, trial.seed, *("{:.1f} [{:.1f}, {:.1f}]".format(*record[name]) for name in COMPARED)]
        for trial, record in records.items()
        if all(name in record for name in COMPARED)
    ]
    return trials.table(["task", "seed", *(f"on `{name}`" for name in COMPARED)], rows)


def plot(records: dict[Trial, Record], path: Path) -> None:
    figure = Figure(figsize=(9, 5), layout="constrained")
    for column, task in zip(figure.subplots(2, len(TASKS), sharex="col").T, TASKS, strict=True):
        column[0].set(title=task)
        column[1].set(xlabel="million steps")
        for record in trials.of_cell(records, "jaxrl", "ppo", task):
            steps = (np.arange(trials.CURVE_POINTS) + 0.5) / trials.CURVE_POINTS * record["steps"] / 1e6
            for index, (axes, name) in enumerate(zip(column, ("return", "episode_length"), strict=True)):
                values = np.array(record[name], float)
                axes.plot(steps[np.isfinite(values)], values[np.isfinite(values)], "C0", label="exploring")
                axes.plot(record["steps"] / 1e6, record["trained"][index], "C0o", label="trained")
                axes.axhline(record["still"][index], color="C1", linestyle="--", label="zero actions")
                axes.axhline(record["random"][index], color="0.5", linestyle=":", label="random")
                axes.set(ylabel=name.replace("_", " ") * (task == TASKS[0]))
    legend = {line.get_label(): line for axes in figure.axes for line in axes.get_lines()}
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=4)
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="ENV", help=", ".join(TASKS))
    parser.add_argument("--report", action="store_true", help="train nothing")
    parser.add_argument("--seeds", type=int, default=1, help="seeds 0 to this, less one")
    parser.add_argument("--results", type=Path, default=trials.RESULTS / "lab.jsonl")
    args = parser.parse_args()
    if strays := set(args.tasks) - set(TASKS):
        parser.error(f"no such task as {strays.pop()!r}: choose from {', '.join(TASKS)}")
    wanted = [Trial("jaxrl", "ppo", task, seed) for task in args.tasks or TASKS for seed in range(args.seeds)]
    trials.complete(args.results, [] if args.report else wanted, run)
    records = trials.read(args.results)
    print(table(records), physics_table(records), sep="\n\n")
    plot(records, args.results.with_suffix(".png"))


if __name__ == "__main__":
    main()
