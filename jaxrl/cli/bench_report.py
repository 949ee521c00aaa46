"""Makes the text, the table and the plot for what `jaxrl bench` measured."""

import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxrl.cli import words
from jaxrl.config.sweeps import label

_RATES = {"env_fps": "the env alone", "env_inference_fps": "with the policy", "train_fps": "with the update too"}

Figures = Mapping[str, Any]


def details(figures: Figures) -> Iterator[str]:
    where = words.where(figures, figures["num_devices"])
    yield f"{where}, {figures['members']} members" if figures["members"] > 1 else where
    yield words.describe_hardware(figures["hardware"])
    yield ""
    for name, about in _RATES.items():
        spread = figures["spread"][name]
        yield f"{name:18}{figures[name]:>12,.0f}  ({spread['min']:,.0f} to {spread['max']:,.0f})  {about}"
    yield ""
    times = ", ".join(f"{part} {figures[f'{part}_seconds'] * 1e3:,.2f} ms" for part in ("rollout", "update"))
    yield f"An iteration: {times} ({', '.join(f'{name} {share:.0%}' for name, share in figures['shares'].items())})"
    if alone := figures["one_core_train_fps"]:
        yield (
            f"One core trains at {alone:,.0f} steps/s, and {figures['cores']} at {figures['train_fps'] / alone:.2f}"
            f" times that: about {figures['serial_share']:.0%} of the work is serial"
        )
    if figures["left_to_xla"]:
        yield f"Some of the env's code runs in XLA, and not as vector code: {', '.join(figures['left_to_xla'])}"
    yield f"Start-up {figures['startup_seconds']:.1f} s, compiling {figures['compile_seconds']:.1f} s"
    host, device = figures["peak_host_bytes"], figures["peak_device_bytes"]
    on_device = f", {_gigabytes(device)} GB on the device" if device else ""
    yield f"Peak memory: {_gigabytes(host)} GB on the host{on_device}"
    yield f"The bottleneck is the {figures['bottleneck']}: {figures['advice']}"


def table(timed: Sequence[Figures]) -> Iterator[str]:
    rows = [[*_RATES, "spread", "compiling, s", "host, GB", "device, GB", "bottleneck", "setting"]]
    for one in timed:
        rates, extremes = [f"{one[name]:,.0f}" for name in _RATES], one["spread"]["train_fps"]
        spread = f"{(extremes['max'] - extremes['min']) / one['train_fps']:.0%}"
        peaks = [_gigabytes(one[f"peak_{side}_bytes"]) for side in ("host", "device")]
        rows.append([*rates, spread, f"{one['compile_seconds']:.1f}", *peaks, one["bottleneck"], label(one["setting"])])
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
        reach = [[abs(one[name] - one["spread"][name][end]) for one in timed] for end in ("min", "max")]
        axes.errorbar(range(len(timed)), [one[name] for one in timed], reach, marker="o", capsize=3, label=name)
    names = [label(figures["setting"]).replace(" ", "\n") for figures in timed]
    axes.set_xticks(range(len(timed)), names, parse_math=False, rotation=90 if len(timed) > 5 else 0)
    axes.set(yscale="log", ylabel="env steps per second", xlim=(-0.5, len(timed) - 0.5))
    pairs = dict.fromkeys(f"{figures['env']} with {figures['algo']}" for figures in timed)
    axes.set_title(f"{', '.join(pairs)}\n{words.describe_hardware(timed[0]['hardware'])}", parse_math=False, size=10)
    axes.grid(alpha=0.3, which="both")
    axes.legend()
    figure.savefig(picture := io.BytesIO(), format="png", dpi=100)
    return picture.getvalue()


def _gigabytes(count: int | None) -> str:
    return "-" if count is None else f"{count / 1e9:.2f}"
