"""Shows a run's progress: a bar on a terminal, and plain lines anywhere else."""

import contextlib
import datetime
import sys
from collections.abc import Callable, Iterator

from jaxrl.runs.result import Progress

_PLAIN_LINES = 20


@contextlib.contextmanager
def display() -> Iterator[Callable[[Progress], None]]:
    """Yields a callback for `Trainer.run`."""
    latest_return = "-"

    def figures(progress: Progress) -> str:
        nonlocal latest_return
        if progress.metrics.get("train/return") is not None:
            latest_return = f"{progress.metrics['train/return']:,.1f}"
        left = datetime.timedelta(seconds=round((progress.total_steps - progress.step) / progress.steps_per_second))
        return f"return {latest_return}  {progress.steps_per_second:,.0f} steps/s  {left} left"

    with (_bar if sys.stdout.isatty() else _lines)() as show:
        yield lambda progress: show(progress, figures(progress))


@contextlib.contextmanager
def _bar() -> Iterator[Callable[[Progress, str], None]]:
    import rich.progress

    columns = (rich.progress.BarColumn(bar_width=24), rich.progress.TaskProgressColumn(), "{task.description}")
    with rich.progress.Progress(*columns, refresh_per_second=4) as bar:
        task = bar.add_task("compiling", total=None)
        yield lambda now, text: bar.update(task, completed=now.step, total=now.total_steps, description=text)


@contextlib.contextmanager
def _lines() -> Iterator[Callable[[Progress, str], None]]:
    shown = 0

    def show(progress: Progress, text: str) -> None:
        nonlocal shown
        if (due := _PLAIN_LINES * progress.step // progress.total_steps) > shown:
            shown = due
            print(f"{progress.step / progress.total_steps:4.0%}  step {progress.step:,}  {text}", flush=True)

    yield show
