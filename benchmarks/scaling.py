"""How one run's rate grows with the cores: measured on 1, 2, 4… of this machine's, and modelled for more.

    python benchmarks/scaling.py                           # every work
    python benchmarks/scaling.py go1 --rounds 9
    python benchmarks/scaling.py --against PYTHON          # beside another installed jaxrl, in whole commands

It needs Linux. The counts of cores take turns within one process, so that a busy moment hits them alike.

The model times every call of a kernel on one core. On N cores, a call takes as long as the blocks of its busiest
thread, plus a hand-over for each helper, which is timed between two cores. All else stays serial. It leaves out that
data moves between the cores' caches, so it is an upper bound: compare its figure for two cores with the measured one.
"""

import argparse
import ctypes
import json
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
from measure import SBX_SETTING

from jaxrl.compiler import Kernel, Target, crew, handler, stack, target
from jaxrl.config.request import Request
from jaxrl.envs import loading
from jaxrl.machine import cores
from jaxrl.trainer import fitting
from jaxrl.trainer.combinations import UserObjects
from jaxrl.trainer.launcher import Launcher
from jaxrl.trainer.stopwatch import Stopwatch

WORKS = {
    "hopper": "env=hopper",
    "ant": "env=ant algo.rollout_steps=32 algo.batch_size=1024",
    "go1": "env=go1-flat",
    "go1-large": "env=go1-flat num_envs=1024 algo.batch_size=4096 algo.rollout_steps=24 algo.hidden=[128,128]"
    " algo.epochs=3 algo.precondition=false",
    "hopper-sbx": f"env=hopper {SBX_SETTING}",
    "sac-walker2d": "env=walker2d algo=sac",
}
COMMANDS = {
    "hopper": "env=hopper",
    "hopper-sbx": f"env=hopper {SBX_SETTING} total_steps=5e5",
    "go1": "env=go1-flat",
}
MODELLED = (2, 4, 8, 16)
MOST_CALLS = 2**20

_LOGGER = f"""
declare void @shared(ptr, ptr, i64, i64, i64, i64)
declare i32 @clock_gettime(i32, ptr)
@calls = external global i64
@log = external global [0 x [6 x i64]]

define void @logged(ptr %block, ptr %frame, i64 %blocks, i64 %rows, i64 %cost, i64 %depth) {{
  %count = atomicrmw add ptr @calls, i64 1 monotonic
  %number = urem i64 %count, {MOST_CALLS}
  %entry = getelementptr [6 x i64], ptr @log, i64 %number
  %cost.at = getelementptr i64, ptr %entry, i64 1
  %start = getelementptr i64, ptr %entry, i64 2
  %end = getelementptr i64, ptr %entry, i64 4
  store i64 %blocks, ptr %entry
  store i64 %cost, ptr %cost.at
  call i32 @clock_gettime(i32 1, ptr %start)
  call void @shared(ptr %block, ptr %frame, i64 %blocks, i64 %rows, i64 %cost, i64 %depth)
  call i32 @clock_gettime(i32 1, ptr %end)
  ret void
}}"""


class Calls:
    """Logs the calls of all the kernels that are linked from now on."""

    def __init__(self) -> None:
        self.count, self._log = ctypes.c_int64(), np.zeros((MOST_CALLS, 6), np.int64)
        imports = {"shared": crew.address(), "calls": ctypes.addressof(self.count), "log": self._log.ctypes.data}
        logged = target.link("logger", Target.host().machine_code(_LOGGER), "logged", imports)
        crew.address = lambda: logged

    def _read(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns each call's blocks, the operations in one of those, and its seconds."""
        blocks, cost, *clock = self._log[: min(self.count.value, MOST_CALLS)].T
        return blocks, cost, clock[2] - clock[0] + (clock[3] - clock[1]) * 1e-9

    def physics_seconds(self) -> float:
        """Returns the time in the costliest kernel, which among an env's is its physics."""
        _, cost, each = self._read()
        return each[cost == cost.max()].sum()

    def speedups(self, seconds: float, hand_over: float) -> list[float]:
        """Returns the model's gain for each of `MODELLED`, from the calls that one core made in these `seconds`."""
        blocks, cost, each = self._read()

        def on(count: int) -> float:
            threads = np.clip(np.minimum(blocks, blocks * cost // crew.OPERATIONS_PER_THREAD), 1, count)
            return seconds - each.sum() + (each * np.ceil(blocks / threads) / blocks + hand_over * (threads - 1)).sum()

        return [seconds / on(count) for count in MODELLED]


def hand_over_seconds() -> float:
    """Returns what it adds to a kernel's call that two threads share its blocks, each of which takes a microsecond."""
    pauses = "call void @pause()\n" * 50
    block = f"define internal void @block(ptr %frame, i64 %index, i64 %rows) {{ {pauses} ret void }}"
    module, scalar = [block, stack.fixed_size(0), handler.emit_entry(1, 2, 10**9)], jax.ShapeDtypeStruct((), "float32")
    kernel, calls = Kernel(Target.host().machine_code("\n".join(module)), [scalar], scalar), 20_000
    loop, seconds = jax.jit(lambda x: jax.lax.fori_loop(0, calls, lambda _, x: kernel(x), x)), []
    for threads in (1, 2):
        crew.limit(threads)
        seconds.append(min(timeit.repeat(lambda: loop(np.float32(0)).block_until_ready(), number=1, repeat=9)) / calls)
    return max(seconds[1] - seconds[0] / 2, 0)


def one_run(settings: str, rounds: int, counts: list[int], calls: Calls, hand_over: float) -> list[str]:
    given = dict(word.split("=", 1) for word in settings.split())
    population = Launcher(Request.read(given | {"eval_episodes": 0}, None), UserObjects(), None).plan.populations[0]
    programs, rates, models, shares = fitting.first_group(population)[0], [], [], []
    with loading.session(population.env):
        watch = Stopwatch(programs, ("env", "train"))
        watch.seconds("train")
        for _ in range(rounds):
            rates.append([])
            for count in counts:
                with cores.confined(count):
                    calls.count.value, started = 0, time.perf_counter()
                    rates[-1].append(population.iteration_steps / watch.seconds("train"))
                    if count == 1:
                        models.append(calls.speedups(time.perf_counter() - started, hand_over))
        for _ in range(rounds):
            calls.count.value, started = 0, time.perf_counter()
            watch.seconds("env")
            shares.append(calls.physics_seconds() / (time.perf_counter() - started))
    gains = (np.array(rates) / np.array(rates)[:, :1]).T[1:]
    measured = [f"{np.median(gain):.2f} ({gain.min():.2f}–{gain.max():.2f})" for gain in gains]
    modelled = [f"{gain:.1f}" for gain in np.median(models, 0)]
    return [f"{np.median(rates, 0)[0]:,.0f}", *measured, *modelled, f"{np.median(shares):.0%}"]


def command(python: str, settings: str, cache: str, prefix: str = "") -> tuple[float, float]:
    """Returns a whole command's steps per second of training, and its seconds outside training."""
    with tempfile.TemporaryDirectory() as folder:
        words = ["env", f"JAXRL_CACHE_DIR={cache}", *prefix.split(), *shlex.split(python), "-m", "jaxrl.train"]
        started = time.perf_counter()
        subprocess.run([*words, *settings.split(), "out=run"], stdout=subprocess.DEVNULL, check=True, cwd=folder)
        seconds, summary = time.perf_counter() - started, json.loads(Path(folder, "run", "summary.json").read_bytes())
    return summary["steps_per_second"], seconds - summary["train_seconds"]


def against(other: str, names: list[str], rounds: int) -> None:
    """Prints ours and the other's figures. The last is the rate of two runs at once, over that of one on one core."""
    first, second = cores.allowed()[:2]
    print("| work | jaxrl | steps/s | outside training: cold, s | warm, s | two at once |\n" + "|---" * 6 + "|")
    for name in names:
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
            sides = {
                "ours": (sys.executable, COMMANDS[name], f"{folder}/a"),
                "other": (other, COMMANDS[name], f"{folder}/b"),
            }
            cold = {side: command(*arguments)[1] for side, arguments in sides.items()}
            warm = [{side: command(*arguments) for side, arguments in sides.items()} for _ in range(rounds)]
            for side, arguments in sides.items():
                rate, outside = (statistics.median(one[side][part] for one in warm) for part in (0, 1))
                pinned = [pool.submit(command, *arguments, f"taskset -c {core}") for core in (first, second)]
                alone = statistics.mean(job.result()[0] for job in pinned)
                pair = [pool.submit(command, *arguments, f"taskset -c {first},{second}") for _ in range(2)]
                share = statistics.mean(job.result()[0] for job in pair) / alone
                print(f"| {name} | {side} | {rate:,.0f} | {cold[side]:.1f} | {outside:.1f} | {share:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("works", nargs="*", metavar="WORK", help=", ".join(WORKS))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--against", metavar="PYTHON", help=f"its works are {', '.join(COMMANDS)}")
    options = parser.parse_args()
    known, most = COMMANDS if options.against else WORKS, cores.usable()
    if most < 2 or not cores.CAN_CONFINE or not set(options.works) <= set(known):
        parser.error(f"this needs Linux and two cores, and knows these works: {', '.join(known)}")
    if options.against:
        against(options.against, options.works or list(known), options.rounds)
        return
    counts, hand_over = sorted({most, *(2**power for power in range(most.bit_length()))}), hand_over_seconds()
    heads = ["work", "one core, steps/s", *(f"{n} cores" for n in counts[1:]), *(f"model, {n}" for n in MODELLED)]
    heads.append("`env_fps` over the physics' alone")
    print(f"A hand-over takes {hand_over * 1e6:.2f} µs.\n\n| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    calls = Calls()
    for name in options.works or known:
        print(f"| {name} | {' | '.join(one_run(WORKS[name], options.rounds, counts, calls, hand_over))} |", flush=True)


if __name__ == "__main__":
    main()
