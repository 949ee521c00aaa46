"""Makes the lines and tables that say what a run is and how it came out."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from jaxrl.config.errors import counted
from jaxrl.config.sweeps import label
from jaxrl.trainer.progress import duration, members

if TYPE_CHECKING:
    from jaxrl.trainer.device_race import Pace

_MOST_ROWS = 30


def where(setup: Mapping[str, Any], num_devices: int) -> str:
    """Says what a population runs where."""
    device, physics = setup["device"], setup["physics"] or "built into the env"
    if setup["device_kind"] != device:
        device += f" ({setup['device_kind']})"
    if num_devices > 1:
        device += f" x {num_devices}"
    return f"{setup['env']} with {setup['algo']}: device {device}, physics {physics}, {setup['num_envs']:,} envs"


def heading(setup: Mapping[str, Any], num_devices: int, sweeping: bool) -> str:
    line = f"{where(setup, num_devices)}, {setup['total_steps']:,} steps"
    return f"{line}, {members(setup['members'])}" if sweeping else line


def device_choice(doubt: str, paces: Sequence["Pace"], passed_over: Sequence[str], remembered: bool) -> str:
    """Says what `auto` timed and why, how fast each was, and what it takes. The fastest comes first in `paces`."""
    timed = "; ".join(
        f"{one.device}{f' with {one.physics}' if one.physics else ''} {one.steps_per_second:,.0f} steps/s,"
        f" {duration(one.seconds)} in all"
        for one in paces
    )
    sentences = [f"The accelerator may be slower than the CPU, as {doubt}"] if doubt else []
    sentences.append(f"{'Timed in an earlier run' if remembered else 'Timed'}: {timed}")
    sentences += [f"Passed over: {reason}" for reason in passed_over]
    physics = f" physics={paces[0].physics}" if paces[0].physics else ""
    return ". ".join([*sentences, f"Taking device={paces[0].device}{physics}"])


def cut_note(episodes: int) -> str:
    """Returns the note that follows a score if some of its `episodes` were cut short, and otherwise no text."""
    if not episodes:
        return ""
    from jaxrl.loop import evaluation

    subject = "1 episode was" if episodes == 1 else f"{episodes:,} episodes were"
    return f" ({subject} cut at {evaluation.MAX_EPISODE_STEPS:,} steps)"


def score(value: float | None) -> str:
    """Returns a score as text. Episodes that blew up may have left none, as None or as −∞."""
    return "none" if value is None or not math.isfinite(value) else f"{value:,.1f}"


def fault_notes(cut: int, nonfinite: int) -> str:
    """Returns the notes that follow a score, for its episodes that were cut short and for those that blew up."""
    return cut_note(cut) + (f" ({counted(nonfinite, 'episode')} blew up)" if nonfinite else "")


def target(scored: Sequence[Mapping[str, Any]]) -> str:
    """Says whether and when a summary's `members` reached `target_return`."""
    times = sorted(member["seconds_to_target"] for member in scored if member["seconds_to_target"] is not None)
    if not times:
        return "No evaluation reached target_return"
    who = "Reached" if len(scored) == 1 else f"{len(times):,} of {len(scored):,} members reached"
    when = " to ".join(dict.fromkeys(f"{seconds:.1f}" for seconds in (times[0], times[-1])))
    return f"{who} target_return after {when} s, with compiling"


def describe_hardware(hardware: Mapping[str, Any]) -> str:
    cores, memory = counted(hardware["cores"], "core"), hardware["memory_bytes"] / 1e9
    return f"{hardware['cpu']}, {cores}, {hardware['vector_width']} vector lanes, {memory:.0f} GB"


def rankings(found: Sequence[Mapping[str, Any]], scored: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """Yields a table and a verdict for each of a summary's `rankings`. `scored` are the summary's `members`."""
    from jaxrl.scores.ranking import failures, swept_values, verdict

    numbers: dict[str, list[int]] = {}
    for number, member in enumerate(scored):
        numbers.setdefault(label(dict(sorted(swept_values(member).items()))), []).append(member.get("member", number))
    for ranking in found:
        task, settings = ranking["task"], ranking["settings"]
        yield ""
        if task is None:
            yield "Over all tasks, with each task's returns scaled from 0 (its worst member) to 1 (its best):"
        elif task:
            yield f"{label(task)}:"
        digits = 2 if task is None else 1
        rows = [["rank", "IQM", "95% interval", "scored", "members", "setting"]]
        for rank, setting in enumerate(settings[:_MOST_ROWS], 1):
            own = None if task is None else numbers[label(dict(sorted((task | setting["overrides"]).items())))]
            iqm = "-" if setting["iqm"] is None else f"{setting['iqm']:,.{digits}f}"
            interval = "[{:,.{d}f}, {:,.{d}f}]".format(*setting["ci"], d=digits) if setting["ci"] else "-"
            count = str(setting["scored"])
            if failed := ", ".join(f"{seeds} {how}" for how, seeds in failures(setting).items()):
                count += f" ({failed})"
            which = members(own).split()[1] if own else "-"
            rows.append([str(rank), iqm, interval, count, which, label(setting["overrides"]) or "-"])
        yield from table(rows)
        if len(settings) > _MOST_ROWS:
            yield f"... and {len(settings) - _MOST_ROWS:,} more"
        if len(settings) > 1:
            yield verdict(ranking, label(settings[0]["overrides"]), f"the next, {label(settings[1]['overrides'])}")
    if cut := sum(member.get("eval_cut", 0) for member in scored):
        yield f"Some of these returns are of episodes that had not ended{cut_note(cut)}."
    if nonfinite := sum(member.get("eval_nonfinite", 0) for member in scored):
        yield f"{counted(nonfinite, 'evaluation episode')} blew up: none counts for more than the worst whole one."


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Returns the lines of a table. Every column is aligned to the right but the last, which is not padded."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in rows)
