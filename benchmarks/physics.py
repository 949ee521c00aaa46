"""Hopper's physics against C MuJoCo: env steps per second on one thread, and the error after one env step.

    python benchmarks/physics.py

It pins itself to one core, so it needs Linux. On a CPU with AVX-512 it also compiles the kernel for AVX2 alone.
"""

import argparse
import os
import time
from collections.abc import Callable

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # Before any library starts its threads.

import gymnasium
import jax
import numpy as np
from mujoco import batch

import jaxrl
from jaxrl.envs.hopper import Hopper
from jaxrl.physics.base import Physics, PhysicsState
from jaxrl.physics.simd_backend import SimdPhysics
from jaxrl.simd import Target

Play = tuple[PhysicsState, np.ndarray, np.ndarray]


def play(policy: Callable[[np.ndarray], np.ndarray], count: int) -> Play:
    """States and controls from Gymnasium's Hopper-v5, with its next (qpos, qvel). x counts from the state's own."""
    env, rows = gymnasium.make("Hopper-v5"), []
    data, (obs, _) = env.unwrapped.data, env.reset(seed=0)
    for _ in range(count):
        action, origin = policy(obs), np.eye(6)[0] * data.qpos[0]
        before = [data.qpos - origin, data.qvel.copy(), data.act.copy(), data.qacc_warmstart.copy(), action]
        obs, _, terminated, truncated, _ = env.step(action)
        rows.append([*map(np.float32, before), np.concatenate([data.qpos - origin, data.qvel])])
        if terminated or truncated:
            obs, _ = env.reset()
    # Neighbours in time would share their contacts, which flatters lanes that step together.
    order = np.random.default_rng(0).permutation(count)
    *state, ctrl, after = (np.array(column)[order] for column in zip(*rows, strict=True))
    return PhysicsState(*state), ctrl, after


def c_stepper(physics: Physics, states: Play) -> Callable[[], tuple[float, np.ndarray]]:
    """C MuJoCo at its best: one call for the whole batch, with the copying left out of the time."""
    sims = batch.Batch(physics.model, len(states[1]), nthread=1)

    def step() -> tuple[float, np.ndarray]:
        for name, value in {**states[0]._asdict(), "ctrl": states[1]}.items():
            sims.bind(name)[:] = value
        started = time.perf_counter()
        sims.step(nstep=physics.substeps)
        return time.perf_counter() - started, np.concatenate([sims.qpos, sims.qvel], axis=1)

    return step


def our_stepper(physics: Physics, states: Play) -> Callable[[], tuple[float, np.ndarray]]:
    compiled, arguments = jax.jit(jax.vmap(physics.step)), jax.device_put(states[:2])

    def step() -> tuple[float, np.ndarray]:
        started = time.perf_counter()
        result = jax.block_until_ready(compiled(*arguments))
        return time.perf_counter() - started, np.concatenate([result.qpos, result.qvel], axis=1)

    step()
    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--states", type=int, default=4096)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()

    task, host = Hopper(backend="simd"), Target.host()
    contenders: dict[str, Physics] = {f"`simd`, {host.width} lanes": task.physics}
    if host.width == 16:
        avx2 = Target(host.triple, host.cpu, "+avx2,+fma,-avx512f", 8)
        contenders["`simd`, 8 lanes, AVX2 only"] = SimdPhysics(task.physics.model, task.substeps, avx2)
    contenders |= {f"`{name}`": Hopper(backend=name).physics for name in ("mujoco", "mjx")}
    trained, rng = jaxrl.Trainer("hopper").run(), np.random.default_rng(0)
    print(f"{host.cpu}, JAX {jax.__version__}; the trained policy scores {trained.summary['groups'][0]['iqm']:.0f}\n")
    print("| states | back end | env steps/s | × C MuJoCo | error: median | p99 | largest |\n|" + "---|" * 7)
    for source, policy in {"random play": lambda _: rng.uniform(-1, 1, 3), "trained policy": trained.policy()}.items():
        states = play(policy, args.states)
        steppers = {"C MuJoCo": c_stepper(task.physics, states)}
        steppers |= {name: our_stepper(physics, states) for name, physics in contenders.items()}
        rounds = [{name: step() for name, step in steppers.items()} for _ in range(args.rounds)]
        seconds = {name: np.median([results[name][0] for results in rounds]) for name in steppers}
        for name in steppers:
            errors = np.quantile(np.abs(rounds[0][name][1] - states[2]).max(axis=1), [0.5, 0.99, 1])
            figures = [f"{args.states / seconds[name]:,.0f}", f"{seconds['C MuJoCo'] / seconds[name]:.1f}"]
            print("|", " | ".join([source, name, *figures, *(f"{error:.0e}" for error in errors)]), "|")


if __name__ == "__main__":
    main()
