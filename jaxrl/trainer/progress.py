"""Shows a run's progress: a bar on a terminal or in a notebook, and plain lines anywhere else. It imports no JAX."""

from __future__ import annotations

import contextlib
import datetime
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jaxrl.trainer.result import Progress

_PLAIN_LINES, _BAR_WIDTH = 20, 24
_WORTH_TELLING = 10
"""A run says how long it will take only if at least this many seconds are left."""


@contextlib.contextmanager
def display(sweeping: bool) -> Iterator[Callable[[Progress], None]]:
    """Yields a callback for `Trainer.run`. In a sweep it shows each group in turn, with its members' mean return."""
    latest_returns: dict[range, str] = {}
    timed: set[range] = set()

    def figures(progress: Progress) -> str:
        if progress.metrics.get("train/return") is not None:
            latest_returns[progress.members] = f"{progress.metrics['train/return']:,.1f}"
        left = duration(_seconds_left(progress))
        who = f"{members(progress.members)}  " if sweeping else ""
        latest = latest_returns.get(progress.members, "-")
        return f"{who}return {latest}  {progress.steps_per_second:,.0f} steps/s  {left} left"

    def update(progress: Progress) -> None:
        if progress.learning_steps_per_second and progress.members not in timed:
            timed.add(progress.members)
            if (left := _seconds_left(progress)) >= _WORTH_TELLING:
                who = f" for {members(progress.members)}" if sweeping else ""
                speed = progress.learning_steps_per_second
                print(f"Measured {speed:,.0f} steps/s{who}: expect {duration(left)} more", flush=True)
        show(progress, figures(progress))

    import rich

    with (_notebook_bar if rich.get_console().is_jupyter else _bar if sys.stdout.isatty() else _lines)() as show:
        yield update


def members(numbers: Sequence[int]) -> str:
    if numbers[-1] - numbers[0] >= len(numbers):
        return f"members {','.join(map(str, numbers))}"
    return f"members {numbers[0]}-{numbers[-1]}" if len(numbers) > 1 else f"member {numbers[0]}"


def duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))


def _seconds_left(progress: Progress) -> float:
    speed = progress.learning_steps_per_second or progress.steps_per_second
    return (progress.total_steps - progress.step) * len(progress.members) / speed


@contextlib.contextmanager
def _bar() -> Iterator[Callable[[Progress, str], None]]:
    import rich.progress

    columns = (rich.progress.BarColumn(bar_width=_BAR_WIDTH), rich.progress.TaskProgressColumn(), "{task.description}")
    with rich.progress.Progress(*columns, refresh_per_second=4) as bar:
        bar.console.show_cursor()  # A second Ctrl-C exits at once, and would leave it hidden.
        task = bar.add_task("compiling", total=None)
        yield lambda now, text: bar.update(task, completed=now.step, total=now.total_steps, description=text)


@contextlib.contextmanager
def _notebook_bar() -> Iterator[Callable[[Progress, str], None]]:
    """Rewrites one output of the cell. Rich's own bar would need the package ipywidgets there."""
    from IPython.display import display

    output = display({"text/plain": "compiling"}, raw=True, display_id=True)

    def show(progress: Progress, text: str) -> None:
        share = progress.step / progress.total_steps
        output.update({"text/plain": f"{'█' * int(share * _BAR_WIDTH):░<{_BAR_WIDTH}} {share:4.0%} {text}"}, raw=True)

    yield show


@contextlib.contextmanager
def _lines() -> Iterator[Callable[[Progress, str], None]]:
    shown: dict[range, int] = {}

    def show(progress: Progress, text: str) -> None:
        if (due := _PLAIN_LINES * progress.step // progress.total_steps) > shown.get(progress.members, 0):
            shown[progress.members] = due
            print(f"{progress.step / progress.total_steps:4.0%}  step {progress.step:,}  {text}", flush=True)

    yield show
