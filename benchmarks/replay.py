"""Whether the size of a replay buffer affects the speed, with and without `vmap`.

python benchmarks/replay.py
"""

import time

import jax

import jaxrl

BUFFER_SIZES, MEMBERS = (10_000, 1_000_000), (1, 4)


def buffer_rate(size: int, members: int, steps: int = 20_000) -> float:
    """DQN on CartPole in a user's own loop. Its update is so small that a copy of the buffer would dwarf it."""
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
    print("| members | " + " | ".join(f"steps/s with {size:,} slots" for size in BUFFER_SIZES) + " |\n|---|---|---|")
    for members in MEMBERS:
        print(f"| {members} | " + " | ".join(f"{buffer_rate(size, members):,.0f}" for size in BUFFER_SIZES) + " |")


if __name__ == "__main__":
    main()
