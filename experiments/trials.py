"""What the experiments share: a run scored in Gymnasium, the results file that lets them resume, and their tables."""

import json
import shutil
from collections.abc import Callable, Iterable
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

import jaxrl
from jaxrl.compiler import Target
from jaxrl.config.registry import ENVS
from jaxrl.machine.cores import usable
from jaxrl.physics.models import quietly
from jaxrl.scores import statistics

RESULTS = Path(__file__).parent / "results"
UNFINISHED = Path(__file__).parents[1] / "runs" / "unfinished-trials"
SEEDS, EPISODES, CURVE_POINTS = 5, 30, 25

Record = dict[str, Any]


class Trial(NamedTuple):
    trainer: str
    algo: str
    env: str
    seed: int


def score(env: str, policy: Callable[[np.ndarray], np.ndarray]) -> float:
    """The mean return in Gymnasium's own env over deterministic episodes, each with its own seed."""
    with quietly():
        envs = [gymnasium.make(ENVS.entries[env].gymnasium_id) for _ in range(EPISODES)]
    obs = np.array([one.reset(seed=10_000 + index)[0] for index, one in enumerate(envs)])
    playing, total = dict(enumerate(envs)), 0.0
    while playing:
        actions = policy(obs)
        for index, one in list(playing.items()):
            obs[index], reward, terminated, truncated, _ = one.step(actions[index])
            total += float(reward)
            if terminated or truncated:
                del playing[index]
    return total / EPISODES


def curve(steps: np.ndarray, returns: np.ndarray, total_steps: int) -> list[float | None]:
    """The mean return while exploring, in each of equal parts of the run."""
    part = np.ceil(steps / total_steps * CURVE_POINTS) - 1
    parts = [returns[(part == index) & np.isfinite(returns)] for index in range(CURVE_POINTS)]
    return [round(float(values.mean()), 1) if len(values) else None for values in parts]


def train(trial: Trial, preset: str) -> Record:
    """A trial that was stopped goes on from its last checkpoint."""
    folder = UNFINISHED / f"{preset}-{trial.algo}-{trial.env}-{trial.seed}"
    result = jaxrl.Trainer(trial.env, trial.algo, preset=preset, seed=trial.seed, resume="auto").run(folder)
    summary, metrics = result.summary, result.metrics
    record = {
        "score": score(trial.env, result.policy()),
        "own_score": summary["members"][0]["eval_return"],
        "steps": summary["steps"],
        "seconds": summary["train_seconds"],
        "compile_seconds": summary["compile_seconds"],
        "device": summary["device_kind"],
        "version": f"jax {metadata.version('jax')}",
        "curve": curve(metrics["step"][0], metrics["train/return"][0], summary["steps"]),
    }
    shutil.rmtree(folder)
    return record


def read(path: Path) -> dict[Trial, Record]:
    records = map(json.loads, path.read_text(encoding="utf-8").splitlines()) if path.exists() else ()
    return {Trial(*map(record.get, Trial._fields)): record for record in records}


def complete(path: Path, trials: Iterable[Trial], run: Callable[[Trial], Record]) -> None:
    """Runs each trial that the file lacks, and adds its line. Processes with different trials may share the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    machine = {"cpu": Target.host().cpu, "cores": usable()}
    for trial in trials:
        if trial not in read(path):
            record = {key: round(value, 1) if isinstance(value, float) else value for key, value in run(trial).items()}
            with path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(trial._asdict() | machine | record) + "\n")
            print(*trial, f"scored {record['score']} after {record['seconds']} s", flush=True)


def of_cell(records: dict[Trial, Record], trainer: str, algo: str, env: str) -> list[Record]:
    return [record for trial, record in sorted(records.items()) if trial[:3] == (trainer, algo, env)]


def scores(records: list[Record]) -> list[float]:
    return [record["score"] for record in records]


def estimate(records: list[Record]) -> tuple[float, float, float]:
    """The IQM over seeds, and the ends of its 95% interval. For one seed all three are its score."""
    middle = float(statistics.iqm(scores(records)))
    return middle, *(statistics.interval([scores(records)]) or (middle, middle))


def describe(records: list[Record]) -> str:
    """The IQM and its interval. Too few seeds give no interval to trust, so their scores are listed instead."""
    if not records:
        return "not run"
    if len(records) < SEEDS:
        return ", ".join(f"{score:.0f}" for score in scores(records))
    return "{:.0f} [{:.0f}, {:.0f}]".format(*estimate(records))


def extremes(records: list[Record]) -> str:
    """The scores of the worst and the best seed, which the IQM leaves out. Empty where `describe` gives every score."""
    if len(records) < SEEDS:
        return ""
    return f"{min(scores(records)):.0f}, {max(scores(records)):.0f}"


def span(values: Iterable[float], form: str = ".0f") -> str:
    """The least and the greatest value, or one of them if they read the same."""
    ordered = sorted(values)
    return "–".join(dict.fromkeys(format(value, form) for value in (ordered[0], ordered[-1])))


def steps(records: list[Record]) -> str:
    """The length of these runs, to two digits."""
    count = float(f"{records[0]['steps']:.2g}")
    return f"{count / 1e6:g}M" if count >= 1e6 else f"{count / 1e3:g}k"


def cores(records: list[Record]) -> str:
    """What follows a time in a table. The manual's times are for one core unless they say otherwise."""
    return f" ({records[0]['cores']} cores)" if records[0]["cores"] > 1 else ""


def seconds(records: list[Record]) -> str:
    """The range of these runs' training times."""
    times = [record["seconds"] for record in records]
    return span(times, ".1f" if min(times) < 10 else ".0f") + cores(records)


def seeds_table(heading: str, cells: dict[str, list[Record]]) -> str:
    """A row for each cell that has runs, with their median time and their scores."""
    rows = []
    for name, runs in cells.items():
        if runs:
            seconds = f"{np.median([run['seconds'] for run in runs]):.0f}{cores(runs)}"
            rows.append([name, steps(runs), seconds, len(runs), describe(runs), extremes(runs)])
    return table([heading, "steps", "training, s", "seeds", "score", "worst, best"], rows)


def table(headings: list[str], rows: list[list[Any]]) -> str:
    """In Markdown."""
    first, *rest = (f"| {' | '.join(map(str, cells))} |" for cells in (headings, *rows))
    return "\n".join([first, "|" + "---|" * len(headings), *rest])
