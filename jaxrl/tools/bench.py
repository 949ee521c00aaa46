"""Measures Isaac Lab's three rates for `jaxrl bench`, and says where the time goes and which setting would help."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import psutil

from jaxrl.algorithms.base import Algorithm
from jaxrl.algorithms.parts.masks import random_actions
from jaxrl.compiler import fusion
from jaxrl.config.errors import ConfigError
from jaxrl.config.request import Request
from jaxrl.envs import loading, placing
from jaxrl.loop.programs import on
from jaxrl.loop.state import TrainState
from jaxrl.machine import cores, hardware
from jaxrl.trainer import fitting
from jaxrl.trainer.combinations import UserObjects
from jaxrl.trainer.launcher import Launcher
from jaxrl.trainer.plan import Population
from jaxrl.trainer.stopwatch import STAGES, Stopwatch


def measure(request: Request, repeats: int, compiled: Callable[[], None] = lambda: None) -> dict[str, Any]:
    """Returns the figures that `jaxrl bench` writes. The stages take turns, so that a busy moment hits them alike.

    `compiled` is called just before the timing begins.
    """
    launcher = Launcher(request, UserObjects(), None)
    if len(launcher.plan.populations) > 1:
        raise ConfigError("this sweep needs several programs: time one at a time, with a single value of env.KEY")
    startup_seconds, started = time.time() - psutil.Process().create_time(), time.perf_counter()
    launcher.choose_device()
    population, findings = launcher.plan.populations[0], [finding._asdict() for finding in launcher.plan.findings]
    programs, members = fitting.first_group(population)
    compile_seconds, setup = time.perf_counter() - started, population.setup()
    with loading.session(population.env):
        watch = Stopwatch(programs, STAGES)
        compiled()
        rounds, alone = [], []
        for _ in range(repeats):
            rounds.append([watch.seconds(stage) for stage in STAGES])
            if setup["device"] == "cpu" and cores.CAN_CONFINE and cores.usable() > 1:
                with cores.confined(1):
                    alone.append(watch.seconds("train"))
    found = rates(dict(zip(STAGES, zip(*rounds, strict=True), strict=True)), members * population.iteration_steps)
    return {
        **{key: value for key, value in setup.items() if key not in ("members", "total_steps")},
        "members": members,
        "num_devices": programs.num_devices,
        **found,
        **scaling(found["train_fps"], [members * population.iteration_steps / one for one in alone], cores.usable()),
        "left_to_xla": left_to_xla(population) if setup["device"] == "cpu" else [],
        "advice": advice(found["bottleneck"], population.algo, setup, loading.on_host(population.env)),
        "repeats": repeats,
        "compile_seconds": compile_seconds,
        "peak_host_bytes": hardware.peak_host_bytes(),
        "peak_device_bytes": hardware.peak_device_bytes(population.device),
        "startup_seconds": startup_seconds,
        "hardware": hardware.hardware(),
        "versions": hardware.versions(),
        "findings": findings,
    }


def rates(seconds: Mapping[str, Sequence[float]], iteration_steps: int) -> dict[str, Any]:
    """Turns each stage's timings of one iteration into rates and shares. A share that is lost in the noise is 0."""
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


def scaling(train_fps: float, one_core_rates: Sequence[float], count: int) -> dict[str, Any]:
    """Returns the rate on one core, and the share of its time that Amdahl's law finds `count` cores did not split."""
    if not one_core_rates:
        return {"cores": count, "one_core_train_fps": None, "serial_share": None}
    alone = statistics.median(one_core_rates)
    serial = (count * alone / train_fps - 1) / (count - 1)
    return {"cores": count, "one_core_train_fps": alone, "serial_share": min(max(serial, 0.0), 1.0)}


def left_to_xla(population: Population) -> list[str]:
    """Names what keeps a part of the env's own step out of the kernels."""
    state = population.shapes
    backends = {task.backend for task in placing.simulated_in(population.env)}
    if loading.on_host(population.env) or not backends <= {"simd"}:
        return []

    @fusion.rows(state.envs.num_envs)
    def step(state: TrainState) -> Any:
        keys, policy = jax.random.split(state.key, state.envs.num_envs), state.agent.policy
        with fusion.rows():
            actions = policy.to_env(random_actions(state.key, policy, len(keys)))
        return jax.vmap(state.envs.env.step)(keys, state.env_state.inner, actions)

    with on(population.device):
        return fusion.left_to_xla(step, state)


def advice(bottleneck: str, algo: Algorithm, setup: Mapping[str, Any], on_host: bool) -> str:
    """Returns the setting that would ease the bottleneck. `setup` has the `device`, `physics` and `num_envs`."""
    envs, on_cpu = setup["num_envs"], setup["device"] == "cpu"
    more_envs = f"num_envs={max(16, 4 * envs)}"
    if bottleneck == "update":
        sizes = algo.sizes_of_update()
        if sizes.gradient_steps:
            fewer = f"algo.gradient_steps={sizes.gradient_steps // 2}" if sizes.gradient_steps > 1 else more_envs
            return f"{fewer} makes fewer updates for each env step; a smaller algo.hidden makes each faster"
        if 0 < 4 * sizes.batch_size <= min(envs * algo.rollout_steps, 1024 if on_cpu else 2**16):
            return f"algo.batch_size={4 * sizes.batch_size} makes fewer and larger gradient steps"
        fewer = f"algo.epochs={sizes.epochs // 2} or " if sizes.epochs > 1 else ""
        return f"{fewer}a smaller algo.hidden makes the update less work"
    if bottleneck == "inference":
        return f"{more_envs} spreads each call of the network over more steps; a smaller algo.hidden makes it less work"
    if on_host:
        return (
            "this env runs in Python: env.workers=N shares a slow one among N processes, and one in JAX is far faster"
        )
    if on_cpu and setup["physics"] in ("mjx", "warp"):
        return "physics=auto takes a back end that is many times faster on a CPU"
    if envs < (64 if on_cpu else 4096):
        return f"{more_envs} keeps more of the {'cores and vector lanes' if on_cpu else 'device'} busy"
    if on_cpu and setup["physics"] == "simd" and envs % 16:
        return f"num_envs={envs - envs % 16 + 16} wastes no vector lanes"
    return "the envs fill this device: only more cores, a GPU or a higher num_devices would step them faster"
