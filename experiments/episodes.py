"""Trains a task with its `fast` preset, and plays the policy on C MuJoCo to see what it has learned."""

import argparse
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from trials import RESULTS, Record, Trial

import jaxrl

RUNS = Path(__file__).parents[1] / "runs" / "robots"
COUNT = 100

Watch = Callable[[Any, jaxrl.TimeStep], dict[str, jax.Array]]


def folder_of(trial: Trial) -> Path:
    return RUNS / f"{trial.env.removeprefix('playground/')}-{trial.seed}"


def train(trial: Trial) -> Record:
    """Returns what the run cost. One that was stopped goes on, and one that is finished is not trained again."""
    trainer = jaxrl.Trainer(trial.env, seed=trial.seed, eval_episodes=0, resume="auto")
    summary = trainer.run(folder_of(trial)).summary
    times = {"seconds": summary["train_seconds"], "compile_seconds": summary["compile_seconds"]}
    return {"steps": summary["steps"], **times, "physics": summary["physics"]}


def on_c_mujoco(folder: Path) -> Any:
    """Returns the run's env, with its noise, pushes and randomisation."""
    return jaxrl.Trainer(config=folder / "config.yaml", physics="mujoco").env


def play(
    env: Any, policy: Callable[[Any], jax.Array], steps: int, watch: Watch, count: int = COUNT
) -> dict[str, np.ndarray]:
    """Plays `count` deterministic episodes of at most `steps` steps.

    Returns arrays [steps, episodes, ...]: whether the episode was still `playing`, its `reward`, whether it was
    `terminated`, and what `watch` finds in the states and time steps.
    """
    has_memory = isinstance(policy, jaxrl.Policy)

    def step(carry: Any, keys: jax.Array) -> Any:
        state, obs, playing, memory = carry
        action, memory = policy.step(obs, memory) if has_memory else (policy(obs), None)
        state, timestep = jax.vmap(env.step)(keys, state, action)
        blown_up = ~jnp.isfinite(timestep.reward)  # That ends an episode as a failure, and earns nothing.
        timestep = timestep.replace(
            reward=jnp.where(blown_up, 0, timestep.reward), terminated=timestep.terminated | blown_up
        )
        going = playing & ~timestep.terminated & ~timestep.truncated
        # An episode that has ended stays where it was, since a fallen robot is slow to simulate.
        kept = jax.vmap(lambda go, *both: jax.tree.map(lambda new, old: jnp.where(go, new, old), *both))
        row = {"playing": playing, "reward": jnp.where(playing, timestep.reward, 0), "terminated": timestep.terminated}
        return (*kept(going, (state, timestep.obs), carry[:2]), going, memory), row | watch(state, timestep)

    @jax.jit
    def episodes(keys: jax.Array) -> Any:
        memory = policy.first_memory(count) if has_memory else None
        return jax.lax.scan(step, (*jax.vmap(env.reset)(keys[0]), jnp.ones(count, bool), memory), keys[1:])[1]

    return jax.tree.map(np.asarray, episodes(jax.random.split(jax.random.key(10_000), (1 + steps, count))))


def returns(steps: dict[str, np.ndarray]) -> Record:
    """The mean return, and the half-width of its 95% interval."""
    each = steps["reward"].sum(axis=0)
    return {"score": float(each.mean()), "margin": float(1.96 * each.std(ddof=1) / np.sqrt(len(each)))}


def command_line(
    about: str | None, tasks: Collection[str], results: str
) -> tuple[argparse.ArgumentParser, argparse.Namespace]:
    """Reads the arguments of a script that trains some of these tasks, and keeps their scores in the file `results`."""
    parser = parser_of(about, tasks, results)
    return parser, parsed(parser, tasks)


def parser_of(about: str | None, tasks: Collection[str], results: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=about, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="ENV", help=", ".join(tasks))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="the seeds to train")
    parser.add_argument("--report", action="store_true", help="train nothing")
    parser.add_argument("--score", type=Path, metavar="DIR", help="score this run, and record nothing")
    parser.add_argument("--results", type=Path, default=RESULTS / results)
    return parser


def parsed(parser: argparse.ArgumentParser, tasks: Collection[str]) -> argparse.Namespace:
    args = parser.parse_args()
    if strays := set(args.tasks) - set(tasks):
        parser.error(f"no such task as {strays.pop()!r}: choose from {', '.join(tasks)}")
    return args
