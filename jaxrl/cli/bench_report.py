"""The words, the table and the plot for what `jaxrl bench` measured."""

import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxrl.cli import words
from jaxrl.config.sweeps import label

_RATES = {"env_fps": "the env alone", "env_inference_fps": "with the policy", "train_fps": "with the update too"}

Figures = Mapping[str, Any]


def details(figures: Figures) -> Iterator[str]:
    yield words.where(figures, figures["num_devices"]) + f", {figures['members']} members" * (figures["members"] > 1)
    yield words.describe_hardware(figures["hardware"])
    yield ""
    for name, about in _RATES.items():
        yield "{:18}{:>12,.0f}  ({min:,.0f} to {max:,.0f})  {}".format(
            name, figures[name], about, **figures["spread"][name]
        )
    yield ""
    times = ", ".join(f"{part} {figures[f'{part}_seconds'] * 1e3:,.2f} ms" for part in ("rollout", "update"))
    yield f"An iteration: {times} ({', '.join(f'{name} {share:.0%}' for name, share in figures['shares'].items())})"
    yield f"Start-up {figures['startup_seconds']:.1f} s, compiling {figures['compile_seconds']:.1f} s"
    on_device = f", {_gigabytes(figures['peak_device_bytes'])} GB on the device" * bool(figures["peak_device_bytes"])
    yield f"Peak memory: {_gigabytes(figures['peak_host_bytes'])} GB on the host{on_device}"
    yield f"The bottleneck is the {figures['bottleneck']}: {figures['advice']}"


def table(timed: Sequence[Figures]) -> Iterator[str]:
    rows = [[*_RATES, "spread", "compiling, s", "host, GB", "device, GB", "bottleneck", "setting"]]
    for figures in timed:
        spread = (figures["spread"]["train_fps"]["max"] - figures["spread"]["train_fps"]["min"]) / figures["train_fps"]
        costs = [
            f"{figures['compile_seconds']:.1f}",
            *(_gigabytes(figures[f"peak_{side}_bytes"]) for side in ("host", "device")),
        ]
        rates = [f"{figures[name]:,.0f}" for name in _RATES]
        rows.append([*rates, f"{spread:.0%}", *costs, figures["bottleneck"], label(figures["setting"])])
    yield from words.table(rows)
    best = max(timed, key=lambda figures: figures["train_fps"])
    yield ""
    yield words.describe_hardware(best["hardware"])
    yield f"The fastest is {label(best['setting'])}. Its bottleneck is the {best['bottleneck']}: {best['advice']}"


def plot(timed: Sequence[Figures]) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(max(7, 0.6 * len(timed)), 4.5), layout="constrained")
    axes = figure.subplots()
    for name in _RATES:
        reach = [[abs(figures[name] - figures["spread"][name][end]) for figures in timed] for end in ("min", "max")]
        axes.errorbar(range(len(timed)), [figures[name] for figures in timed], reach, marker="o", capsize=3, label=name)
    names = [label(figures["setting"]).replace(" ", "\n") for figures in timed]
    axes.set_xticks(range(len(timed)), names, parse_math=False, rotation=90 * (len(timed) > 5))
    axes.set(yscale="log", ylabel="env steps per second", xlim=(-0.5, len(timed) - 0.5))
    pairs = dict.fromkeys(f"{figures['env']} with {figures['algo']}" for figures in timed)
    axes.set_title(f"{', '.join(pairs)}\n{words.describe_hardware(timed[0]['hardware'])}", parse_math=False, size=10)
    axes.grid(alpha=0.3, which="both")
    axes.legend()
    figure.savefig(picture := io.BytesIO(), format="png", dpi=100)
    return picture.getvalue()


def _gigabytes(count: int | None) -> str:
    return "-" if count is None else f"{count / 1e9:.2f}"
