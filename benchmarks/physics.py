"""The robots' physics against C MuJoCo: env steps per second on one thread, and the error after one env step.

    python benchmarks/physics.py

It pins itself to one core, so it needs Linux. Hopper is also run on the other back ends, on the states of a trained
policy, and on a CPU with AVX-512 compiled for AVX2 alone.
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
from jaxrl.compiler import Target
from jaxrl.config.registry import ENVS
from jaxrl.physics.base import Physics, PhysicsState
from jaxrl.physics.models import quietly
from jaxrl.physics.simd_backend import SimdPhysics

ROBOTS = ("hopper", "halfcheetah", "walker2d", "ant", "humanoid")

Play = tuple[PhysicsState, np.ndarray, np.ndarray]


def play(name: str, centred_axes: int, policy: Callable[[np.ndarray], np.ndarray], count: int) -> Play:
    """States and controls from Gymnasium's env, with its next (qpos, qvel). x and y count from the state's own."""
    with quietly():
        env, rows = gymnasium.make(name), []
    data, (obs, _) = env.unwrapped.data, env.reset(seed=0)
    for _ in range(count):
        action, origin = policy(obs), np.where(np.arange(len(data.qpos)) < centred_axes, data.qpos, 0)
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
        sims.qpos, sims.qvel, sims.act, sims.qacc_warmstart, sims.ctrl = *states[0][:4], states[1]
        started = time.perf_counter()
        sims.step(nstep=physics.substeps)
        return time.perf_counter() - started, np.concatenate([sims.qpos, sims.qvel], axis=1)

    return step


def our_stepper(physics: Physics, states: Play) -> Callable[[], tuple[float, np.ndarray]]:
    compiled, arguments = jax.jit(jax.vmap(physics.step)), jax.device_put(states[:2])

    def step() -> tuple[float, np.ndarray]:
        started = time.perf_counter()
        result, _ = jax.block_until_ready(compiled(*arguments))
        return time.perf_counter() - started, np.concatenate([result.qpos, result.qvel], axis=1)

    step()
    return step


def compare(name: str, count: int, rounds: int) -> None:
    entry, host = ENVS.entries[name], Target.host()
    task, rng = ENVS.load(name)(backend="simd"), np.random.default_rng(0)
    contenders: dict[str, Physics] = {f"`simd`, {host.width} lanes": task.physics}
    policies = {"random": lambda _: rng.uniform(task.action_space.low, task.action_space.high)}
    if name == "hopper":
        if host.width == 16:
            avx2 = Target(host.triple, host.cpu, "+avx2,+fma,-avx512f", 8)
            contenders["`simd`, 8 lanes, AVX2 only"] = SimdPhysics(task.model, task.substeps, task.reads, avx2)
        contenders |= {f"`{backend}`": task.choose_physics(backend).physics for backend in ("mujoco", "mjx")}
        policies["trained"] = jaxrl.Trainer(name, device="cpu").run().policy()
    for source, policy in policies.items():
        states = play(entry.gymnasium_id, task.centred_axes, policy, count)
        steppers = {"C MuJoCo": c_stepper(task.physics, states)}
        steppers |= {label: our_stepper(physics, states) for label, physics in contenders.items()}
        results = [{label: step() for label, step in steppers.items()} for _ in range(rounds)]
        seconds = {label: np.median([result[label][0] for result in results]) for label in steppers}
        for label in contenders:
            errors = np.quantile(np.abs(results[0][label][1] - states[2]).max(axis=1), [0.5, 0.99, 1])
            rates = [f"{count / seconds[side]:,.0f}" for side in ("C MuJoCo", label)]
            ratios = [result["C MuJoCo"][0] / result[label][0] for result in results]
            ratio = f"{min(ratios):.3g}–{max(ratios):.3g}"
            cells = [name, source, label, *rates, ratio, *(f"{error:.0e}" for error in errors)]
            print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--robots", nargs="+", choices=ROBOTS, default=ROBOTS)
    parser.add_argument("--states", type=int, default=4096)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print(f"{Target.host().cpu}, JAX {jax.__version__}\n")
    print("| robot | play | back end | C, steps/s | ours | ratio | error: median | p99 | largest |\n|" + "---|" * 9)
    for name in args.robots:
        compare(name, args.states, args.rounds)


if __name__ == "__main__":
    main()
