"""jaxrl against Stable-Baselines3 (SB3), SBX and rejax, in turn and on the same work.

    python benchmarks/peers.py                 # every part, on the CPU and then on a GPU if there is one
    python benchmarks/peers.py sac --rounds 1

The first run installs each peer in an environment of its own, under build/peers. The tables are printed and written to
benchmarks/results, with the plot of return against wall-clock time.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import measure
import numpy as np
from matplotlib.figure import Figure
from measure import SBX_SETTING, Run

from jaxrl.config.errors import counted

ROOT = Path(__file__).parents[1]
PACKAGES = {
    "sb3": ["torch==2.13.0", "stable-baselines3==2.9.2", "gymnasium[mujoco]"],
    "sbx": ["torch==2.13.0", "sbx-rl==0.28.0", "gymnasium[mujoco]"],
    "rejax": ["rejax==0.1.3", "gymnax==0.0.9", "jax==0.10.2"],
}
PPO_STEPS, SAC_STEPS, ITERATION = 100_352, 1_600, 2048
REJAX_WAYS = {1: ("vmap", "options"), 8: ("vmap", "options", "cores")}

Row = tuple[str, float, str, float, str]
"""What is measured, our figure, the peer, its figure, and the target for their ratio."""


class Bench:
    def __init__(self, args: argparse.Namespace, device: str, cores: int) -> None:
        self._args, self._device, self._cores = args, device, cores

    def python(self, peer: str) -> Path:
        home = self._args.home / peer
        packages = list(PACKAGES[peer])
        if peer != "sb3" and self._args.gpu:
            packages.append("jax[cuda13]")
        if not (home / "installed").exists() or (home / "installed").read_text() != repr(packages):
            subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
            subprocess.run([home / "bin/pip", "install", "--quiet", *packages], check=True)
            (home / "installed").write_text(repr(packages))
        return home / "bin/python"

    def ours(self, settings: str, **variables: str) -> Run:
        return measure.ours(f"{settings} device={self._device}", **variables)

    def others(self, algo: str, steps: int) -> dict[str, Run]:
        """SB3 gets the number of threads that is fastest on a sixth of the work."""

        def sb3(steps: int, threads: int) -> Run:
            return measure.sb3(self.python("sb3"), "stable_baselines3", algo, steps, threads, self._device)

        threads = max(sorted({1, 2, self._cores}), key=lambda threads: sb3(steps // 6, threads).rate())
        sbx = measure.sb3(self.python("sbx"), "sbx", algo, steps, 1, self._device)
        return {"SB3": sb3(steps, threads), "SBX": sbx}

    def ppo(self) -> Iterator[Row]:
        peers = self.others("ppo", PPO_STEPS)
        with tempfile.TemporaryDirectory() as cache:
            same = self.ours(f"env=hopper {SBX_SETTING} total_steps={PPO_STEPS}", JAXRL_CACHE_DIR=cache)
            whole = self.ours(f"env=hopper {SBX_SETTING} total_steps=1e6", JAXRL_CACHE_DIR=cache)
            start = self.ours(f"env=hopper {SBX_SETTING} total_steps={ITERATION}", JAXRL_CACHE_DIR=cache)
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = (self.ours("env=hopper", JAXRL_CACHE_DIR=cache) for _ in range(2))
        self._plot({"jaxrl, default settings": warm, "jaxrl, same settings": whole, **peers})
        for (name, run), target in zip(peers.items(), ("≥ 35", "≥ 20"), strict=True):
            yield "PPO Hopper, steps/s", same.rate(), name, run.rate(), target
        sb3 = peers["SB3"]
        yield "launch to first update, warm caches, s", start.marks[0].seconds, "SB3", sb3.marks[0].seconds, "≤ 1"
        yield "default Hopper run: peak memory, empty caches, GB", cold.peak_gb, "", np.nan, ""
        yield "its return", warm.summary["members"][0]["eval_return"], "", np.nan, ""

    def sac(self) -> Iterator[Row]:
        peers = self.others("sac", SAC_STEPS)
        with tempfile.TemporaryDirectory() as cache:
            same = self.ours(f"env=halfcheetah algo=sac preset=sb3 total_steps={SAC_STEPS}", JAXRL_CACHE_DIR=cache)
        for (name, run), target in zip(peers.items(), ("≥ 3", "≥ 1.6"), strict=True):
            yield "SAC HalfCheetah, steps/s", same.rate(), name, run.rate(), target
        yield "its peak memory, empty caches, GB", same.peak_gb, "", np.nan, ""

    def rejax(self) -> Iterator[Row]:
        for seeds, ways in REJAX_WAYS.items():
            steps = ITERATION * (100 if seeds == 1 else 25)
            rate = seeds * self.ours(f"env=cartpole {SBX_SETTING} num_seeds={seeds} total_steps={steps}").rate()
            for way in ways if self._device == "cpu" else ways[:1]:
                theirs = measure.side(self.python("rejax"), "rejax_side.py", seeds, steps, way, device=self._device)
                what = f"PPO CartPole, {counted(seeds, 'seed')}, steps/s"
                yield what, rate, f"rejax, `{way}`", theirs, "≥ 1.2" if seeds == 1 else "≥ 2"

    def _plot(self, runs: dict[str, Run]) -> None:
        figure = Figure(figsize=(7, 3.6), layout="constrained")
        axes = figure.subplots(subplot_kw={"xlabel": "seconds since launch", "ylabel": "return while exploring"})
        for name, run in runs.items():
            known = [mark for mark in run.marks if mark.mean_return is not None]
            label = f"{name} ({run.marks[-1].steps / 1e6:.1f}M steps)"
            axes.plot([mark.seconds for mark in known], [mark.mean_return for mark in known], label=label)
        gpu = " and a GPU" if self._device == "gpu" else ""
        axes.set(title=f"PPO on Hopper, {self._cores} CPU cores{gpu}", xlim=0)
        axes.grid(alpha=0.3)
        axes.legend()
        figure.savefig(self._args.results / f"hopper-{self._device}.png", dpi=100)


def table(part: Callable[[], Iterator[Row]], rounds: int) -> Iterator[str]:
    def number(value: float) -> str:
        return "" if np.isnan(value) else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    yield "| what | jaxrl | peer | its figure | ratio, lowest to highest | target |\n|---|---|---|---|---|---|"
    for rows in zip(*(list(part()) for _ in range(rounds)), strict=True):
        ours, theirs = (statistics.median(row[column] for row in rows) for column in (1, 3))
        what, _, peer, _, target = rows[0]
        ratios = [row[1] / row[3] for row in rows]
        spread = f"{number(min(ratios))}–{number(max(ratios))}" if peer else ""
        yield "| " + " | ".join([what, number(ours), peer, number(theirs), spread, target]) + " |"


def doctor() -> Any:
    return json.loads(subprocess.check_output([sys.executable, "-m", "jaxrl", "doctor", "--json"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = ("ppo", "sac", "rejax")
    parser.add_argument("parts", nargs="*", metavar="PART", default=parts, help=", ".join(parts))
    parser.add_argument("--rounds", type=int, default=3, help="a figure is their median, and a ratio their range")
    parser.add_argument("--home", type=Path, default=ROOT / "build/peers", help="for the peers' environments")
    parser.add_argument("--results", type=Path, default=ROOT / "benchmarks/results")
    args = parser.parse_args()
    if strays := set(args.parts) - set(parts):
        parser.error(f"no such part as {strays.pop()!r}: choose from {', '.join(parts)}")
    machine = doctor()
    kinds = {device["platform"]: device["kind"] for device in machine["devices"]}
    args.gpu = "gpu" in kinds
    args.results.mkdir(parents=True, exist_ok=True)
    hardware = "{cpu}, {cores} cores".format(**machine["hardware"])
    for device in ("cpu", "gpu")[: 1 + args.gpu]:
        bench = Bench(args, device, machine["hardware"]["cores"])
        for part in args.parts:
            used = f"{hardware}, {kinds[device]}" if device == "gpu" else hardware
            heading = f"{used}, {time.strftime('%Y-%m-%d')}\n"
            text = "\n".join([heading, *table(getattr(bench, part), args.rounds), ""])
            (args.results / f"{part}-{device}.md").write_text(text, encoding="utf-8")
            print(text, flush=True)


if __name__ == "__main__":
    main()
