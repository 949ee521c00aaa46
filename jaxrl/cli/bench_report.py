"""The words, the table and the plot for what `jaxrl bench` measured."""

import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxrl.cli import words
from jaxrl.config.sweeps import label

_RATES = {"env_fps": "the env alone", "env_inference_fps": "with the policy", "train_fps": "with the update too"}

Run = Mapping[str, Any]


def details(run: Run) -> Iterator[str]:
    yield words.where(run, run["num_devices"]) + f", {run['members']} members" * (run["members"] > 1)
    yield words.describe_hardware(run["hardware"])
    yield ""
    for name, about in _RATES.items():
        yield "{:18}{:>12,.0f}  ({min:,.0f} to {max:,.0f})  {}".format(name, run[name], about, **run["spread"][name])
    yield ""
    times = ", ".join(f"{part} {run[f'{part}_seconds'] * 1e3:,.2f} ms" for part in ("rollout", "update"))
    yield f"An iteration: {times} ({', '.join(f'{name} {share:.0%}' for name, share in run['shares'].items())})"
    yield f"Start-up {run['startup_seconds']:.1f} s, compiling {run['compile_seconds']:.1f} s"
    on_device = f", {_gigabytes(run['peak_device_bytes'])} GB on the device" * bool(run["peak_device_bytes"])
    yield f"Peak memory: {_gigabytes(run['peak_host_bytes'])} GB on the host{on_device}"
    yield f"The bottleneck is the {run['bottleneck']}: {run['advice']}"


def table(runs: Sequence[Run]) -> Iterator[str]:
    rows = [[*_RATES, "spread", "compiling, s", "host, GB", "device, GB", "bottleneck", "setting"]]
    for run in runs:
        spread = (run["spread"]["train_fps"]["max"] - run["spread"]["train_fps"]["min"]) / run["train_fps"]
        costs = [
            f"{run['compile_seconds']:.1f}",
            *(_gigabytes(run[f"peak_{side}_bytes"]) for side in ("host", "device")),
        ]
        rates = [f"{run[name]:,.0f}" for name in _RATES]
        rows.append([*rates, f"{spread:.0%}", *costs, run["bottleneck"], label(run["setting"])])
    yield from words.table(rows)
    best = max(runs, key=lambda run: run["train_fps"])
    yield ""
    yield words.describe_hardware(best["hardware"])
    yield f"The fastest is {label(best['setting'])}. Its bottleneck is the {best['bottleneck']}: {best['advice']}"


def plot(runs: Sequence[Run]) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(max(7, 0.6 * len(runs)), 4.5), layout="constrained")
    axes = figure.subplots()
    for name in _RATES:
        reach = [[abs(run[name] - run["spread"][name][end]) for run in runs] for end in ("min", "max")]
        axes.errorbar(range(len(runs)), [run[name] for run in runs], reach, marker="o", capsize=3, label=name)
    names = [label(run["setting"]).replace(" ", "\n") for run in runs]
    axes.set_xticks(range(len(runs)), names, parse_math=False, rotation=90 * (len(runs) > 5))
    axes.set(yscale="log", ylabel="env steps per second", xlim=(-0.5, len(runs) - 0.5))
    pairs = dict.fromkeys(f"{run['env']} with {run['algo']}" for run in runs)
    axes.set_title(f"{', '.join(pairs)}\n{words.describe_hardware(runs[0]['hardware'])}", parse_math=False, size=10)
    axes.grid(alpha=0.3, which="both")
    axes.legend()
    figure.savefig(picture := io.BytesIO(), format="png", dpi=100)
    return picture.getvalue()


def _gigabytes(count: int | None) -> str:
    return "-" if count is None else f"{count / 1e9:.2f}"
