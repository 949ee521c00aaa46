"""`jaxrl bench` times one setting in this process, or several in a process each."""

import dataclasses
import json
import math
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxrl.cli import bench_report, devices, interrupts
from jaxrl.config import sources, sweeps
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import Rule, Setting
from jaxrl.config.request import Request
from jaxrl.storage import outputs
from jaxrl.storage.files import replace
from jaxrl.storage.folder import default_path

FORMAT = 1
"""The version of the JSON file."""
_MOST_SETTINGS = 100
_REPEATS = Setting(int, 5, Rule(minimum=1, maximum=1000))
HELP = """\
usage: jaxrl bench env=ENV [key=value ...] [out=FILE.json]

Times the env alone, the env with the policy, and the whole of training, and names the bottleneck.

  KEY=VALUE      any setting of `jaxrl train` that the training step has, or config=FILE.yaml
  KEY=A,B,C      a table and a plot over these values, such as num_envs=16,64,256, device=cpu,gpu or num_devices=1,2
  repeats=5      timings of each figure; the median counts
  trust=PACKAGE  installed packages whose functions a run's config.yaml may call, with commas between them
  out=FILE.json  writes the figures, and a table's plot as FILE.png; a table goes to runs/ by default"""


def main(arguments: Sequence[str]) -> int:
    given = sources.from_arguments(arguments)
    out, repeats = given.pop("out", None), _REPEATS.parse("repeats", given.pop("repeats", _REPEATS.default))
    if strays := given.keys() & {"resume", "init_from", "coordinator", "num_processes", "process_id"}:
        raise ConfigError(f"`jaxrl bench` times a new run in one process: remove {min(strays)}")
    if unused := [key for key, text in given.items() if _is_for_a_whole_run(key) and text not in ("0", "none")]:
        raise ConfigError(f"{unused[0]} has no effect on `jaxrl bench`, which only times the training step: remove it")
    varied = {key: _values(key, text) for key, text in given.items() if _is_varied(key, text)}
    if math.prod(len(one.values) for one in varied.values()) > _MOST_SETTINGS:
        raise ConfigError(f"`jaxrl bench` times at most {_MOST_SETTINGS} settings: list fewer values")
    settings = list(sweeps.combinations(varied))
    requests = [_request(given | setting) for setting in settings]
    if varied:
        default = default_path(f"bench-{requests[0].env}", requests[0].algo)
        return _compare(given | {"repeats": repeats}, settings, _writable(out or f"{default}.json"))
    path = _writable(out) if out else None

    from jaxrl.tools.bench import measure

    with devices.started(least_cpu_devices=requests[0].get("num_devices")):
        found = measure(requests[0], repeats)
    print(*bench_report.details(found), sep="\n")
    if path:
        _write(path, found)
        print(f"Saved in {path}")
    return 0


def _is_varied(key: str, text: str) -> bool:
    """Returns whether commas ask for a table. Seeds train side by side instead, and an env's text may hold commas."""
    return sweeps.has_commas(text) and key not in ("seed", "config", "trust") and not key.startswith("env.")


def _values(key: str, text: str) -> sweeps.Sweep:
    if "" in (values := sweeps.split(text)):
        raise ConfigError(f"{key} has an empty value: put commas only between values, and no spaces")
    return sweeps.distinct(key, values)


def _request(values: dict[str, Any]) -> Request:
    """Returns the request without what only a whole run has, which a run's config file may well hold."""
    config = values.pop("config", None)
    request = Request.read(values, config)
    kept = {key: value for key, value in request.values.items() if not _is_for_a_whole_run(key)}
    return dataclasses.replace(request, values=kept | {"eval_episodes": 0})


def _is_for_a_whole_run(key: str) -> bool:
    return key.partition(".")[0] in ("eval_episodes", "eval_every", "target_return", "pbt", "checkpoint_every", "log")


def _writable(text: str) -> Path:
    if os.path.isdir(text) or text.lower().endswith(".png"):  # noqa: PTH112  # Unlike Path's, it never raises.
        raise ConfigError(f"out={text!r} must name a JSON file, such as out=kpi.json")
    return outputs.checked(text)


def _write(path: Path, contents: dict[str, Any]) -> None:
    replace(path, json.dumps({"format": FORMAT, **contents}, indent=2, allow_nan=False) + "\n")


def _compare(given: dict[str, Any], settings: list[dict[str, Any]], path: Path) -> int:
    """Times each setting in its own process, so that it has its own start-up and peak memory. One may fail alone."""
    timed, worst = [], 0
    with tempfile.TemporaryDirectory() as folder:
        for index, setting in enumerate(settings):
            print(f"Timing {sweeps.label(setting)}", flush=True)
            words = [f"{key}={value}" for key, value in (given | setting | {"out": Path(folder, str(index))}).items()]
            command = [sys.executable, "-m", "jaxrl", "bench", *words]
            status = interrupts.call(command)
            if status:
                worst = max(worst, 2 if status == 2 else 1)
                continue
            timed.append({"setting": setting, **json.loads(Path(folder, str(index)).read_bytes())})
            _write(path, {"runs": timed})
    if timed:
        replace(path.with_suffix(".png"), bench_report.plot(timed))
        print("", *bench_report.table(timed), f"Saved in {path} and {path.with_suffix('.png')}", sep="\n")
    return worst
