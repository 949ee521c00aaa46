"""`jaxrl eval` scores one member of a saved run, or scores and ranks them all."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from jaxrl.cli import parsing, words
from jaxrl.config.errors import counted
from jaxrl.config.registry import ENVS
from jaxrl.config.sweeps import label

if TYPE_CHECKING:
    from jaxrl.storage.stored import StoredRun
    from jaxrl.tools.evaluate import Score, Scorer

HELP = """\
usage: jaxrl eval DIR [key=value ...]

Scores a run's policy over deterministic episodes.

  env=NAME          another env with the same spaces, such as gymnasium/Hopper-v5; by default the run's own
  env.KEY=VALUE     a setting of the env
  member=all        one member of a sweep, by its number; by default each is scored, and the settings are ranked
  checkpoint=last   the `last` policy, or the `best` of those evaluated during training
  eval_episodes=30  how many episodes
  seed=N            decides the episodes; by default the member's, which repeats those of its own evaluation
  device=auto       auto, cpu, gpu, tpu
  physics=auto      auto, simd, mujoco, mjx, warp"""


def main(arguments: Sequence[str]) -> int:
    folder, settings = parsing.folder_and_settings(arguments, "jaxrl eval DIR [env=OTHER]")
    if "env" in settings:
        ENVS.canonical(settings["env"])  # An unknown name is refused here, before JAX is imported.

    from jaxrl.cli import quiet, xla_cache
    from jaxrl.storage.stored import StoredRun
    from jaxrl.tools.evaluate import Scorer

    xla_cache.enable()
    quiet.orbax()
    checkpoint, member = settings.pop("checkpoint", "last"), settings.pop("member", "all")
    scorer, run = Scorer(settings.pop("env", None), settings), StoredRun(folder, checkpoint)
    if member == "all" and len(run.members.records) > 1:
        _score_all(scorer, run)
        return 0
    record = run.members.records[run.members.choose(None if member == "all" else member)]
    score = scorer.score_member(run, record.member)
    print(_heading(score))
    if member != "all" or record.overrides:
        print(f"Member {record.member}: {record.label}")
    spread = f"lowest {score.returns.min():,.1f}, highest {score.returns.max():,.1f}"
    print(f"Mean return: {score.mean:,.1f} ({spread}){words.cut_note(score.cut)}")
    if score.ci:
        print(f"IQM: {score.iqm:,.1f}, 95% interval over episodes [{score.ci[0]:,.1f}, {score.ci[1]:,.1f}]")
    return 0


def _score_all(scorer: "Scorer", run: "StoredRun") -> None:
    from jaxrl.storage import ranking

    records = run.members.records
    # Where no member has such a policy, the first one says why.
    scores = {member: scorer.score_member(run, member) for member in list(filter(run.has_policy, records)) or [0]}
    print(*dict.fromkeys(map(_heading, scores.values())), sep="\n")
    rows, members = [["member", "seed", "mean return", "setting"]], []
    for number, record in records.items():
        mean, cut = (scores[number].mean, scores[number].cut) if number in scores else (None, 0)
        members.append({**record.summary(), "member": number, "eval_return": mean, "eval_cut": cut})
        shown = f"{mean:,.1f}" if mean is not None else "diverged" if record.diverged else "no policy"
        rows.append([str(number), str(record.seed), shown, (label(record.overrides) or "-") + words.cut_note(cut)])
    print(*words.table(rows), *words.rankings(ranking.rankings(members), members), sep="\n")


def _heading(score: "Score") -> str:
    episodes = counted(len(score.returns), "deterministic episode")
    return f"{score.env}: device {score.device}, physics {score.physics or 'built into the env'}, {episodes}"
