"""Isaac Lab's three rates for one setting, and what they say about where its time goes."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from jaxrl.algorithms.base import Algorithm
from jaxrl.trainer.timing import STAGES


def rates(seconds: Mapping[str, Sequence[float]], iteration_steps: int) -> dict[str, Any]:
    """From each stage's timings of one iteration. A part that is too short to tell from the noise counts as 0."""
    env, rollout, train = (statistics.median(seconds[stage]) for stage in STAGES)
    rollout = min(rollout, train)
    shares = {
        "env": min(env, rollout) / train,
        "inference": max(rollout - env, 0) / train,
        "update": 1 - rollout / train,
    }
    each = {f"{stage}_fps": [iteration_steps / one for one in seconds[stage]] for stage in STAGES}
    return {
        **{f"{stage}_fps": iteration_steps / statistics.median(seconds[stage]) for stage in STAGES},
        "spread": {name: {"min": min(values), "max": max(values)} for name, values in each.items()},
        "rollout_seconds": rollout,
        "update_seconds": train - rollout,
        "shares": shares,
        "bottleneck": max(shares, key=shares.__getitem__),
    }


def advice(bottleneck: str, algo: Algorithm, setup: Mapping[str, Any], on_host: bool) -> str:
    """The setting that would help. `setup` has the `device`, the `physics` and `num_envs`."""
    envs, on_cpu = setup["num_envs"], setup["device"] == "cpu"
    more_envs = f"num_envs={max(16, 4 * envs)}"
    if bottleneck == "update":
        if hasattr(algo, "gradient_steps"):
            fewer = f"algo.gradient_steps={algo.gradient_steps // 2}" if algo.gradient_steps > 1 else more_envs
            return f"{fewer} makes fewer updates for each env step; a smaller algo.hidden makes each faster"
        size, epochs = getattr(algo, "batch_size", None), getattr(algo, "epochs", 1)
        if size and 4 * size <= min(envs * algo.rollout_steps, 1024 if on_cpu else 2**16):
            return f"algo.batch_size={4 * size} makes fewer and larger gradient steps"
        return f"algo.epochs={epochs // 2} or " * (epochs > 1) + "a smaller algo.hidden makes the update less work"
    if bottleneck == "inference":
        return f"{more_envs} spreads each call of the network over more steps; a smaller algo.hidden makes it less work"
    if on_host:
        return (
            "this env runs in Python: env.workers=N shares a slow one among N processes, and one in JAX is far faster"
        )
    if on_cpu and setup["physics"] == "mjx":
        return "physics=auto takes a back end that is many times faster on a CPU"
    if envs < (64 if on_cpu else 4096):
        return f"{more_envs} keeps more of the {'cores and vector lanes' if on_cpu else 'device'} busy"
    if on_cpu and setup["physics"] == "simd" and envs % 16:
        return f"num_envs={envs - envs % 16 + 16} wastes no vector lanes"
    return "the envs fill this device: only more cores, a GPU or a higher num_devices would step them faster"
