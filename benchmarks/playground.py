"""Training steps/s on Playground's tasks: `env=playground/NAME` beside Playground's own MJX env, under one trainer.

    python benchmarks/playground.py                    # CheetahRun and Go1JoystickFlatTerrain
    python benchmarks/playground.py WalkerWalk num_envs=512

Both sides have the task's `fast` preset and its domain randomisation. Playground's side is as in its own training: it
has the model's few solver iterations, and each env goes back to one stored start, so it never pays for a reset.
"""

import argparse
import copy
import time
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp

import jaxrl
from jaxrl.envs.adapters.playground import meshes

TASKS = ("CheetahRun", "Go1JoystickFlatTerrain")


def load(name: str) -> tuple[Any, Any]:
    """Returns Playground's env and its randomiser. The meshes are those that jaxrl finds, and nothing is cloned."""
    from mujoco_playground import registry
    from mujoco_playground._src import mjx_env

    with (
        mock.patch.object(mjx_env, "ensure_menagerie_exists", lambda: None),
        mock.patch.object(mjx_env, "MENAGERIE_PATH", meshes.Menagerie(Path(mjx_env.MENAGERIE_PATH))),
    ):
        return registry.load(name, config_overrides={"impl": "jax"}), registry.get_domain_randomizer(name)


def in_mjx(name: str, ours: jaxrl.Env) -> jaxrl.Env:
    env, randomize = load(name)

    def with_model(own: dict[str, jax.Array]) -> Any:
        changed = copy.copy(env)
        changed._mjx_model = env.mjx_model.tree_replace(own)
        return changed

    class InMjx(jaxrl.Env):
        observation_space, action_space = ours.observation_space, ours.action_space

        def reset(self, key: jax.Array) -> tuple[Any, Any]:
            own = {}
            if randomize:
                model, axes = randomize(env.mjx_model, jax.random.key_data(key)[None])
                own = {path[0].name: getattr(model, path[0].name)[0] for path, _ in jax.tree.leaves_with_path(axes)}
            first = with_model(own).reset(jax.random.key_data(key))
            return (first, first, own, jnp.int32(0)), first.obs

        def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, jaxrl.TimeStep]:
            before, first, own, steps = state
            after = with_model(own).step(jax.tree.map(lambda leaf: leaf, before), action)  # It writes into `info`.
            timestep = jaxrl.TimeStep(after.obs, after.reward, after.done > 0, steps + 1 >= 1000, after.metrics)
            return (after, first, own, steps + 1), timestep

        def next_episode(self, key: jax.Array, state: Any) -> tuple[Any, Any]:
            _, first, own, _ = state
            return (first, first, own, jnp.int32(0)), first.obs

    return InMjx()


class Timed(Exception):
    """Ends a run that has been timed for long enough."""


def rate(trainer: jaxrl.Trainer, seconds: float, clock: Any) -> float:
    """Returns the steps per second of training. The clock starts after the first chunk, so compiling is left out."""
    marks: list[tuple[float, int]] = []

    def note(progress: Any) -> None:
        if progress.step:
            marks.append((clock(), progress.step))
        if len(marks) > 2 and marks[-1][0] - marks[0][0] > seconds:
            raise Timed

    try:
        trainer.run(callback=note)
    except Timed:
        return (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0])
    raise SystemExit("the run ended before it was timed: raise total_steps")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="NAME or KEY=VALUE", help="tasks, and settings for both sides")
    parser.add_argument("--seconds", type=float, default=10, help="how long to time each side")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU seconds, for one core of a busy machine")
    options = parser.parse_intermixed_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    given = dict(word.split("=", 1) for word in options.words if "=" in word)
    print("| task | physics | envs | ours | Playground's MJX env | ratio |\n|---|---|---|---|---|---|")
    for name in [word for word in options.words if "=" not in word] or TASKS:
        settings = jaxrl.Trainer(f"playground/{name}")._first.preset_values
        settings |= {"total_steps": 2_000_000_000, **given}
        trainer = jaxrl.Trainer(f"playground/{name}", **settings)
        ours = rate(trainer, options.seconds, clock)
        settings.pop("physics", None)
        theirs = rate(jaxrl.Trainer(in_mjx(name, trainer.env), **settings), options.seconds, clock)
        cells = [name, f"`{trainer.env.backend}`", settings["num_envs"], f"{ours:,.0f}", f"{theirs:,.0f}"]
        print("|", " | ".join(map(str, cells)), f"| {ours / theirs:.1f}× |", flush=True)


if __name__ == "__main__":
    main()
