"""Times what a researcher brings from elsewhere, each beside the plain way to run it. The two sides take turns.

python benchmarks/library.py            # every part
python benchmarks/library.py craftax    # against PPO in plain JAX with optimistic resets; needs the package craftax
python benchmarks/library.py nnx        # against the same network in linen
python benchmarks/library.py envpool    # against EnvPool's own loop, with no policy; needs the package envpool
"""

import functools
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import networks
import numpy as np
import resets
from flax import nnx
from sides import plain_ppo

import jaxrl
from jaxrl.envs import loading
from jaxrl.trainer import fitting
from jaxrl.trainer.stopwatch import Stopwatch

ROUNDS = 5
Side = Callable[[], float]
"""Does some work, and returns its steps per second."""


def ours(trainer: jaxrl.Trainer, stage: str = "train") -> Side:
    watch = Stopwatch(fitting.first_group(trainer._first)[0], (stage,))
    return lambda: trainer._first.iteration_steps / watch.seconds(stage)


def repeated(work: Callable[[], object], steps: int) -> Side:
    def rate() -> float:
        started, count = time.perf_counter(), 0
        while (seconds := time.perf_counter() - started) < 1:
            work()
            count += 1
        return count * steps / seconds

    return rate


def craftax() -> Iterator[tuple[str, Side, Side]]:
    for envs, hidden, batch_size in ((64, (64, 64), 512), (256, (512, 512, 512), 2048)):
        state, iterate = plain_ppo.make(resets.craftax(), envs, hidden, 64, batch_size, epochs=4)

        def theirs(held: list[Any] = [state], iterate: Any = iterate) -> None:  # noqa: B006
            held[0] = jax.block_until_ready(iterate(held[0]))

        algo = jaxrl.PPO(hidden=hidden, rollout_steps=64, batch_size=batch_size, epochs=4, entropy_coef=0.01)
        trainer = jaxrl.Trainer(resets.craftax(), algo, preset="sb3", num_envs=envs, eval_episodes=0)
        name = f"Craftax-Classic, {envs} envs, {len(hidden)}×{hidden[0]}"
        yield name, ours(trainer), repeated(theirs, 64 * envs)


class ActorCritic(nnx.Module):
    """Is `networks.ActorCritic` in NNX."""

    def __init__(self, inputs: int, actions: int, *, rngs: nnx.Rngs) -> None:
        def head(outputs: int) -> nnx.Sequential:
            layers = [
                (nnx.Linear(size, 256, rngs=rngs), nnx.LayerNorm(256, rngs=rngs), nnx.tanh) for size in (inputs, 256)
            ]
            return nnx.Sequential(*layers[0], *layers[1], nnx.Linear(256, outputs, rngs=rngs))

        self.actor, self.critic, self.log_std = head(actions), head(1), nnx.Param(jax.numpy.zeros(actions))

    def __call__(self, obs: jax.Array) -> Any:
        return jaxrl.Gaussian(self.actor(obs), self.log_std[...]), self.critic(obs)[:, 0]


def in_nnx() -> Iterator[tuple[str, Side, Side]]:
    both = functools.partial(ActorCritic, inputs=17, actions=6), networks.ActorCritic()
    yield "NNX on HalfCheetah, 2×256", *(ours(jaxrl.Trainer("halfcheetah", jaxrl.PPO(network=one))) for one in both)


def envpool() -> Iterator[tuple[str, Side, Side]]:
    import envpool

    for name, count in (("Pong-v5", 8), ("Pong-v5", 64), ("CartPole-v1", 64), ("CartPole-v1", 1024)):
        own, trainer = (
            envpool.make_gymnasium(name, num_envs=count),
            jaxrl.Trainer(envpool.make_gymnasium(name, num_envs=count)),
        )
        own.reset()
        actions = np.random.default_rng(0).integers(own.single_action_space.n, size=(16, count), dtype=np.int32)
        with loading.session(trainer.env):
            theirs = repeated(lambda own=own, actions=actions: [own.step(row) for row in actions], actions.size)
            yield f"EnvPool's {name}, {count} envs", ours(trainer, "env"), theirs


def main() -> None:
    parts = {"craftax": craftax, "nnx": in_nnx, "envpool": envpool}
    if strays := set(sys.argv[1:]) - parts.keys():
        sys.exit(f"no such part as {strays.pop()!r}\n\n{__doc__}")
    warnings.filterwarnings("ignore", "EnvPool seeds")
    print("| work | steps/s | the plain way | ratio |\n|---|---|---|---|")
    for part in sys.argv[1:] or parts:
        for name, *sides in parts[part]():
            rounds = [[side() for side in sides] for _ in range(ROUNDS + 2)][2:]  # The first two compile.
            ratios, rates = [a / b for a, b in rounds], np.median(rounds, axis=0)
            spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f}–{max(ratios):.2f})"
            print(f"| {name} | {rates[0]:,.0f} | {rates[1]:,.0f} | {spread} |", flush=True)


if __name__ == "__main__":
    main()
