"""SAC on HalfCheetah against Stable-Baselines3, both at its defaults, and the cost of a large replay buffer.

    pip install ".[peers]" && python benchmarks/off_policy.py

Each measurement has a process of its own, and they take turns. Peak memory is read as Linux reports it.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import time

STEPS, WARM_UP = 1500, 100
BUFFER_SIZES, MEMBERS = (10_000, 1_000_000), (1, 4)


def sb3_rate(threads: int) -> dict[str, float]:
    import torch
    from stable_baselines3 import SAC

    torch.set_num_threads(threads)
    model = SAC("MlpPolicy", "HalfCheetah-v5", seed=0, device="cpu").learn(2 * WARM_UP)
    started = time.perf_counter()
    model.learn(STEPS, reset_num_timesteps=False)
    return {f"SB3, {threads} threads, steps/s": STEPS / (time.perf_counter() - started)}


def our_rate() -> dict[str, float]:
    """The warm-up is timed but not counted. The buffer's million slots are all in memory from the start."""
    import jaxrl

    trainer = jaxrl.Trainer("halfcheetah", "sac", preset="sb3", total_steps=WARM_UP + STEPS, device="cpu")
    rate = STEPS / trainer.run().summary["train_seconds"]
    return {"jaxrl, steps/s": rate, "jaxrl, peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9}


def buffer_rate(size: int, members: int, steps: int = 20_000) -> float:
    """DQN on CartPole in a user's own loop. Its update is so small that a copy of the buffer would dwarf it."""
    import jax

    import jaxrl

    trainer = jaxrl.Trainer("cartpole", jaxrl.DQN(buffer_size=size), preset="sb3", device="cpu")

    def train(state: object) -> object:
        return jax.lax.fori_loop(0, steps // trainer.algo.rollout_steps, lambda _, s: trainer.step(s)[0], state)

    keys = jax.random.split(jax.random.key(0), members)
    state = jax.vmap(trainer.init)(keys) if members > 1 else trainer.init(keys[0])
    compiled = jax.jit(jax.vmap(train) if members > 1 else train, donate_argnums=0)
    state = jax.block_until_ready(compiled(state))
    started = time.perf_counter()
    jax.block_until_ready(compiled(state))
    return members * steps / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", help="time one side and print JSON: `jaxrl`, or SB3's number of threads")
    args = parser.parse_args()
    if args.only:
        print(json.dumps(our_rate() if args.only == "jaxrl" else sb3_rate(int(args.only))))
        return

    figures: dict[str, list[float]] = {}
    for side in [*map(str, sorted({1, 2, len(os.sched_getaffinity(0))})), "jaxrl"] * args.rounds:
        output = subprocess.check_output([sys.executable, __file__, "--only", side])
        for name, value in json.loads(output.splitlines()[-1]).items():
            figures.setdefault(name, []).append(value)
    medians = {name: statistics.median(values) for name, values in figures.items()}
    print("| measurement | median | each round |\n|---|---|---|")
    for name, values in figures.items():
        print(f"| {name} | {medians[name]:,.2f} | {'; '.join(f'{value:,.2f}' for value in values)} |")
    best_sb3 = max(rate for name, rate in medians.items() if name.startswith("SB3"))
    print(f"\nSame work: {medians['jaxrl, steps/s'] / best_sb3:.2f}× SB3's steps/s (target: at least 2.5)\n")
    print("| members | " + " | ".join(f"steps/s with {size:,} slots" for size in BUFFER_SIZES) + " |\n|---|---|---|")
    for members in MEMBERS:
        print(f"| {members} | " + " | ".join(f"{buffer_rate(size, members):,.0f}" for size in BUFFER_SIZES) + " |")


if __name__ == "__main__":
    main()
