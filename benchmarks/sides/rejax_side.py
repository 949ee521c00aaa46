"""rejax's side of peers.py, which runs this in rejax's own environment. It prints the steps per second.

    python rejax_side.py SEEDS STEPS WAY

WAY is `vmap`, as rejax's own examples run seeds, `options` to add the compiler options that jaxrl uses, or `cores` to
add those and one JAX device for each core.
"""

import os
import sys
import time

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec


def main(seeds: int, steps: int, way: str) -> None:
    jax.config.update(
        "jax_num_cpu_devices", np.gcd(seeds, len(os.sched_getaffinity(0))).item() if way == "cores" else 1
    )
    from rejax import PPO

    sizes = {"num_envs": 16, "num_steps": 128, "num_minibatches": 32, "num_epochs": 10}
    rates = {"learning_rate": 1e-4, "ent_coef": 0.0, "max_grad_norm": 0.5}
    length = {"total_timesteps": steps, "eval_freq": steps, "skip_initial_evaluation": True}
    algo = PPO.create(env="CartPole-v1", agent_kwargs={"activation": "tanh"}, **sizes, **rates, **length)
    algo = algo.replace(eval_callback=lambda *_: ())
    train, keys = algo.train, jax.random.PRNGKey(0)
    if seeds > 1:
        train, keys = jax.vmap(train), jax.random.split(keys, seeds)
    if way == "cores":
        mesh, each = Mesh(jax.devices(), ("seeds",)), PartitionSpec("seeds")
        train = jax.shard_map(train, mesh=mesh, in_specs=each, out_specs=each, check_vma=False)
    options = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED", "xla_cpu_prefer_vector_width": 512}
    program = jax.jit(train, compiler_options=None if way == "vmap" else options).lower(keys).compile()
    started = time.perf_counter()
    jax.block_until_ready(program(keys))
    print(seeds * steps / (time.perf_counter() - started))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
