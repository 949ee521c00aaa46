"""The `simd` physics against C MuJoCo on one thread: its speed, its error, and what it takes to compile.

    python benchmarks/physics.py --folder runs/states

Each scene runs in a process of its own, with an empty cache, pinned to one core. That needs Linux. Each side takes one
env step from the same shuffled states, in turns, and its rate is that of its fastest round. C is timed on the model as
it is written, and the error is from C with its solver run to convergence.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

if "--measure" in sys.argv:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # Before any library starts its threads.

import jax
import numpy as np
import scenes
from mujoco import batch

from jaxrl.compiler import Target
from jaxrl.physics import backends, models
from jaxrl.physics.base import Physics, PhysicsState
from jaxrl.physics.check import reference
from jaxrl.physics.simd.backend import SimdPhysics

COLUMNS = "scene | play | back end | C, steps/s | ours | ratio | error: median | largest | excused | compiling, s | GB"


def c_timer(scene: scenes.Scene) -> Callable[[], float]:
    """C MuJoCo at its best: one call for the whole batch, with the copying left out of the time."""
    sims = batch.Batch(scene.model, len(scene.states["qpos"]), nthread=1)

    def seconds() -> float:
        for name, values in scene.states.items():
            sims.bind(name)[:] = values
        started = time.perf_counter()
        with models.quietly():
            sims.step(nstep=scene.substeps)
        return time.perf_counter() - started

    return seconds


def our_timer(physics: Physics, scene: scenes.Scene) -> tuple[Callable[[], float], reference.Fields]:
    """Returns a function that times one step of all the states, and the results of that step."""
    compiled = jax.jit(jax.vmap(physics.step))
    arguments = jax.device_put((PhysicsState(*(scene.states[name] for name in scenes.STATE)), scene.states["ctrl"]))

    def seconds() -> float:
        started = time.perf_counter()
        jax.block_until_ready(compiled(*arguments))
        return time.perf_counter() - started

    state, derived = jax.device_get(compiled(*arguments))
    return seconds, {name: getattr(state, name) for name in reference.MOTION} | derived


def peak_gigabytes() -> float:
    """Returns this process's own peak. `getrusage` would count that of the process that started it."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e6


def measure(name: str, args: argparse.Namespace) -> None:
    """Prints a scene's rows. The time to compile includes the check against C, and the memory is the process's peak."""
    scene, host = scenes.load(name, args.states, args.folder, not args.random), Target.host()
    started = time.perf_counter()
    physics = backends.load(scene.model, scene.substeps, "simd", reads=scene.reads).physics
    cost = [f"{time.perf_counter() - started:.1f}", f"{peak_gigabytes():.1f}"]
    precision = ", float64" if physics.double else ""
    contenders = {f"`simd`, {physics.lanes} lanes{precision}": physics}
    if host.width == 16:
        avx2 = Target(host.triple, host.cpu, "+avx2,+fma,-avx512f", 8)
        contenders["`simd`, AVX2 only"] = SimdPhysics(
            scene.model, scene.substeps, scene.reads, avx2, double=physics.double
        )
    for backend in args.also:
        contenders[f"`{backend}`"] = backends.load(scene.model, scene.substeps, backend, reads=scene.reads).physics
    in_c, theirs = reference.Reference(reference.converged(scene.model), scene.substeps, scene.reads), c_timer(scene)
    expected = in_c.step(scene.states)
    for label, contender in contenders.items():
        ours, results = our_timer(contender, scene)
        c_seconds, our_seconds = np.min([(theirs(), ours()) for _ in range(args.rounds)], axis=0)
        speeds = [f"{args.states / seconds:,.0f}" for seconds in (c_seconds, our_seconds)]
        median = np.median(np.max(list(in_c.errors(scene.states, results, expected).values()), axis=0))
        comparison = in_c.compare(scene.states, results)
        errors = [f"{median:.0e}", f"{comparison.error:.0e}", str(len(comparison.excused))]
        cells = [name, scenes.play_of(name, not args.random), label, *speeds, f"{c_seconds / our_seconds:.1f}", *errors]
        print("|", " | ".join(cells + (cost if contender is physics else ["", ""])), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    names = (*scenes.ROBOTS, *scenes.CHAINS)
    parser.add_argument("--scenes", "--robots", nargs="+", choices=names, default=names, metavar="NAME")
    parser.add_argument("--states", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--folder", type=Path, help="keeps the states, so that each policy is trained only once")
    parser.add_argument("--random", action="store_true", help="plays at random in every scene, and trains nothing")
    parser.add_argument("--also", nargs="+", choices=("mujoco", "mjx"), default=(), help="more back ends to time")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        return measure(args.measure, args)
    print(f"{Target.host().cpu}, JAX {jax.__version__}\n")
    print(f"| {COLUMNS} |\n|" + "---|" * len(COLUMNS.split("|")), flush=True)
    failed = []
    for name in args.scenes:
        with tempfile.TemporaryDirectory() as scratch:
            folder = args.folder or Path(scratch)
            scenes.load(name, args.states, folder, not args.random)  # Here, training has all the cores.
            command = [sys.executable, __file__, *sys.argv[1:], "--folder", str(folder), "--measure", name]
            if subprocess.run(command, env=os.environ | {"JAXRL_CACHE_DIR": scratch}, check=False).returncode:
                failed.append(name)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
