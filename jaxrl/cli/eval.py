"""`jaxrl eval` scores one member of a saved run, or scores and ranks them all."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from jaxrl.cli import devices, parsing, words
from jaxrl.config.errors import counted
from jaxrl.config.registry import ENVS
from jaxrl.config.settings import trusted_packages
from jaxrl.config.sweeps import label

if TYPE_CHECKING:
    from jaxrl.storage.stored import StoredRun
    from jaxrl.tools.evaluate import Score, Scorer

HELP = """\
usage: jaxrl eval DIR [key=value ...]

Scores a run's policy over deterministic episodes, and gives their lengths, their endings and the env's metrics.

  env=NAME          another env with the same spaces, such as gymnasium/Hopper-v5; by default the run's own
  env.KEY=VALUE     a setting of the env
  member=all        one member of a sweep, by its number; by default each is scored, and the settings are ranked
  checkpoint=last   the `last` policy, or the `best` of those evaluated during training
  eval_episodes=30  how many episodes
  seed=N            decides the episodes; by default the member's, which repeats those of its own evaluation
  device=NAME       auto, cpu, gpu, tpu; by default the run's
  physics=NAME      auto, simd, mujoco, mjx, warp; by default the run's
  trust=PACKAGE     installed packages whose functions the run may call, with commas between them"""


def main(arguments: Sequence[str]) -> int:
    folder, settings = parsing.folder_and_settings(arguments, "jaxrl eval DIR [env=OTHER]")
    trust = trusted_packages(settings.pop("trust", None))
    if "env" in settings:
        ENVS.canonical(settings["env"])  # An unknown name is refused here, before JAX is imported.

    from jaxrl.storage.stored import StoredRun
    from jaxrl.tools.evaluate import Scorer

    devices.prepare()
    checkpoint, member = settings.pop("checkpoint", "last"), settings.pop("member", "all")
    scorer, run = Scorer(settings.pop("env", None), settings), StoredRun(folder, checkpoint, trust)
    if member == "all" and len(run.members.records) > 1:
        _score_all(scorer, run)
        return 0
    record = run.members.records[run.members.choose(None if member == "all" else member)]
    score = scorer.score_member(run, record.member)
    print(_heading(score))
    if member != "all" or record.overrides:
        print(f"Member {record.member}: {record.label}")
    print(*_figures(score), sep="\n")
    return 0


def _figures(score: "Score") -> Iterator[str]:
    spread = f" (lowest {score.returns.min():,.1f}, highest {score.returns.max():,.1f})" * math.isfinite(score.mean)
    yield f"Mean return: {words.score(score.mean)}{spread}{words.fault_notes(score.cut, score.nonfinite)}"
    if score.ci:
        yield f"IQM: {score.iqm:,.1f}, 95% interval over episodes [{score.ci[0]:,.1f}, {score.ci[1]:,.1f}]"
    lengths = score.lengths
    yield f"Mean length: {lengths.mean():,.1f} steps (shortest {lengths.min():,}, longest {lengths.max():,})"
    yield f"Terminated: {score.terminated.sum():,} of {counted(len(lengths), 'episode')} ({_share(score)})"
    if score.metrics:
        rows = [[_mean(score.metrics[name]), _mean(score.final_metrics[name]), name] for name in score.metrics]
        yield from words.table([["mean over steps", "final step", "metric"], *rows])


def _score_all(scorer: "Scorer", run: "StoredRun") -> None:
    from jaxrl.scores import ranking

    records = run.members.records
    # Where no member has such a policy, the first one says why.
    scores = {member: scorer.score_member(run, member) for member in list(filter(run.has_policy, records)) or [0]}
    print(*dict.fromkeys(map(_heading, scores.values())), sep="\n")
    rows, members = [["member", "seed", "mean return", "setting"]], []
    for number, record in records.items():
        entry = {**record.summary(), "member": number, "eval_return": None, "eval_cut": 0, "eval_nonfinite": 0}
        shown = "diverged" if record.diverged else "no policy"
        if score := scores.get(number):
            mean = score.mean if math.isfinite(score.mean) else None
            entry |= {"eval_return": mean, "eval_cut": score.cut, "eval_nonfinite": score.nonfinite}
            shown = words.score(mean)
        notes = words.fault_notes(score.cut, score.nonfinite) if score else ""
        members.append(entry)
        rows.append([str(number), str(record.seed), shown, (label(record.overrides) or "-") + notes])
    print(*words.table(rows), *_episodes_of_all(scores), sep="\n")
    print(*words.rankings(ranking.rankings(members), members), sep="\n")


def _episodes_of_all(scores: Mapping[int, "Score"]) -> Iterator[str]:
    """Yields a table of each member's lengths and endings, and one of its metrics."""
    rows = [[str(number), f"{score.lengths.mean():,.1f}", _share(score)] for number, score in scores.items()]
    yield from ("", *words.table([["member", "mean length", "terminated"], *rows]))
    names = dict.fromkeys(name for score in scores.values() for name in score.metrics)
    rows = [
        [str(number), _mean(score.metrics[name]), _mean(score.final_metrics[name]), name]
        for name in names
        for number, score in scores.items()
        if name in score.metrics
    ]
    if rows:
        yield from ("", *words.table([["member", "mean over steps", "final step", "metric"], *rows]))


def _heading(score: "Score") -> str:
    episodes = counted(len(score.returns), "deterministic episode")
    env = f"{score.env}, whose model was edited after the run" if score.edits else score.env
    return f"{env}: device {score.device}, physics {score.physics or 'built into the env'}, {episodes}"


def _share(score: "Score") -> str:
    return f"{100 * score.terminated.mean():.4g}%"


def _mean(values: Iterable[float]) -> str:
    """Averages a metric over the episodes that gave it."""
    given = [value for value in values if not math.isnan(value)]
    return f"{sum(given) / len(given):.4g}" if given else "-"
