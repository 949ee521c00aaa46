"""The updates' speed with the networks' kernels and without, and the share of this CPU's matmul peak that they reach.

    python benchmarks/networks.py                # every row
    python benchmarks/networks.py ppo-user       # only these
    python benchmarks/networks.py --sb3          # and two whole runs beside Stable-Baselines3's (the extra `peers`)

The rows take turns within each round. The peak is the best rate of XLA's and NumPy's large float32 products.
An update's work is that of its products as plain JAX would do them, so zeros that the kernels skip count as done.
"""

import argparse
import contextlib
import functools
import math
import statistics
import sys
import time
from pathlib import Path
from typing import Any
from unittest import mock

import flax.linen as nn
import jax
import jax.numpy as jnp
import measure
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

import jaxrl
from jaxrl.kernels import primitives
from jaxrl.loop.rollout import collect
from jaxrl.machine import hardware
from jaxrl.trainer import fitting
from jaxrl.trainer.stopwatch import Stopwatch


def normalized(x: jax.Array, outputs: int, activation: Any) -> jax.Array:
    for _ in range(2):
        x = activation(nn.LayerNorm()(nn.Dense(256)(x)))
    return nn.Dense(outputs)(x)


class ActorCritic(nn.Module):
    @nn.compact
    def __call__(self, obs: jax.Array) -> Any:
        log_std = self.param("log_std", nn.initializers.zeros, (6,))
        return jaxrl.Gaussian(normalized(obs, 6, nn.tanh), log_std), normalized(obs, 1, nn.tanh)[:, 0]


class Actor(nn.Module):
    @nn.compact
    def __call__(self, obs: jax.Array) -> Any:
        mean, log_std = jnp.split(normalized(obs, 12, nn.relu), 2, axis=1)
        return (jaxrl.SquashedGaussian(mean, jnp.clip(log_std, -20, 2)),)


class Critic(nn.Module):
    @nn.compact
    def __call__(self, obs: jax.Array, action: jax.Array) -> jax.Array:
        return normalized(jnp.concatenate([obs, action], axis=1), 1, nn.relu)[:, 0]


SB3, SBX = {"preset": "sb3"}, {"preset": "sb3", "num_envs": 16}
WORK: dict[str, tuple[str, Any, dict[str, Any]]] = {
    "ppo-own": ("halfcheetah", jaxrl.PPO(hidden=(256, 256)), {}),
    "ppo-user": ("halfcheetah", jaxrl.PPO(network=ActorCritic()), {}),
    "sac-own": ("halfcheetah", jaxrl.SAC(buffer_size=10_000), SB3),
    "sac-user": ("halfcheetah", jaxrl.SAC(buffer_size=10_000, network=Actor(), critic=Critic()), SB3),
    "camera": ("cartpole-camera", jaxrl.PPO(), {}),
    "ppo-sbx": ("hopper", jaxrl.PPO(rollout_steps=128, batch_size=64, epochs=10, lr=1e-4), SBX),
}


def without_kernels() -> Any:
    jax.clear_caches()
    return mock.patch.object(primitives, "serves", lambda _: False)


def operations(jaxpr: Any) -> int:
    """Counts two for each multiplication in a product. The one `while` loop with products in it runs once."""
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            terms = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
            total += 2 * terms * equation.outvars[0].aval.size
        inner = [getattr(one, "jaxpr", one) for one in equation.params.values()]
        total += equation.params.get("length", 1) * sum(operations(one) for one in inner if hasattr(one, "eqns"))
    return total


def update_operations(trainer: jaxrl.Trainer) -> int:
    key = jax.random.key(0)
    state = jax.eval_shape(trainer.init, key)
    rollout = jax.eval_shape(collect, state, key)[1]
    traced = jax.make_jaxpr(trainer.algo.update)(state.agent, rollout, key, 0.0).jaxpr
    return operations(dce_jaxpr(traced, [True] * len(traced.outvars))[0])


def peak() -> float:
    """Returns the best rate in operations per second."""
    best, product = 0.0, jax.jit(lambda x: x @ x)
    for size in (512, 1024, 2048):
        x = np.ones((size, size), np.float32)
        on_device = jnp.asarray(x)
        for multiply in (lambda x=x: x @ x, lambda x=on_device: product(x).block_until_ready()):
            for _ in range(5):
                started = time.perf_counter()
                multiply()
                best = max(best, 2 * size**3 / (time.perf_counter() - started))
    return best


def beside_sb3(rounds: int) -> None:
    """Does the work of benchmarks/peers.py, with the Stable-Baselines3 of this environment on its best threads."""
    print("\n| work | steps/s | SB3's | ratio in each round |\n" + "|---" * 4 + "|")
    for algo, steps, settings in (
        ("ppo", 40_960, f"env=hopper {measure.SBX_SETTING} total_steps=1e6"),
        ("sac", 1_600, "env=halfcheetah algo=sac preset=sb3 total_steps=1600"),
    ):
        sb3 = functools.partial(measure.sb3, Path(sys.executable), "stable_baselines3", algo, device="cpu")
        threads = max((1, 2), key=lambda threads, sb3=sb3, steps=steps: sb3(steps // 4, threads).rate())
        pairs = [(measure.ours(f"{settings} device=cpu").rate(), sb3(steps, threads).rate()) for _ in range(rounds)]
        rates = " | ".join(f"{statistics.median(side):,.0f}" for side in zip(*pairs, strict=True))
        print(f"| {algo} | {rates} | {', '.join(f'{ours / theirs:.1f}' for ours, theirs in pairs)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(WORK))
    parser.add_argument("--rounds", type=int, default=5, help="a figure is their median")
    parser.add_argument("--sb3", action="store_true", help="also run PPO and SAC twice beside Stable-Baselines3")
    args = parser.parse_args()
    if strays := set(args.rows) - set(WORK):
        parser.error(f"no such row as {strays.pop()!r}: choose from {', '.join(WORK)}")
    names, watches, work, steps = args.rows or list(WORK), {}, {}, {}
    for kernels in (True, False):
        with contextlib.nullcontext() if kernels else without_kernels():
            for name in names:
                env, algo, settings = WORK[name]
                trainer = jaxrl.Trainer(env, algo, device="cpu", eval_episodes=0, **settings)
                stages = ("env_inference", "train") if kernels else ("train",)
                watches[name, kernels] = Stopwatch(fitting.first_group(trainer._first)[0], stages)
                if not kernels:
                    work[name], steps[name] = update_operations(trainer), trainer._first.iteration_steps
    timed = [(name, *which) for name in names for which in ((True, "train"), (True, "env_inference"), (False, "train"))]
    rounds = [[watches[name, kernels].seconds(stage) for name, kernels, stage in timed] for _ in range(args.rounds)]
    medians, best = iter(map(statistics.median, zip(*rounds, strict=True))), peak()
    print("| row | steps/s | in plain XLA | ratio | the update's GFLOP/s | share of the peak |\n" + "|---" * 6 + "|")
    for name, train, rollout, plain in zip(names, medians, medians, medians, strict=True):
        rate = work[name] / (train - rollout)
        speeds = f"{steps[name] / train:,.0f} | {steps[name] / plain:,.0f} | {plain / train:.2f}"
        print(f"| `{name}` | {speeds} | {rate / 1e9:.0f} | {rate / best:.0%} |")
    print("\nOn {cpu}, {cores} cores".format(**hardware.hardware()) + f", whose peak is {best / 1e9:.0f} GFLOP/s")
    if args.sb3:
        beside_sb3(rounds=2)


if __name__ == "__main__":
    main()
