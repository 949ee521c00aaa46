"""Distils `go1-rough` into a student that has a memory and no height scan, and scores both on C MuJoCo.

    python experiments/student.py             # seeds 0 to 2
    python experiments/student.py --report    # the table of what is finished

Finished runs are kept in the results file, and are not run again. Their folders stay in runs/robots.
"""

import episodes
import trials
import walks
from trials import Record, Trial

import jaxrl

ENV, STEPS = "go1-rough", 2_000_000


def run(trial: Trial) -> Record:
    teacher, folder = episodes.folder_of(trial), episodes.RUNS / f"student-{trial.seed}"
    of_teacher = episodes.train(trial) | walks.score(teacher)
    algo = jaxrl.Distill(teacher=str(teacher), memory_size=32, actor_obs=("policy",))
    trainer = jaxrl.Trainer(ENV, algo, total_steps=STEPS, seed=trial.seed, eval_episodes=0, resume="auto")
    seconds = trainer.run(folder).summary["train_seconds"]
    return {"seconds": seconds, **walks.score(folder)} | {f"teacher_{key}": one for key, one in of_teacher.items()}


def table(records: dict[Trial, Record]) -> str:
    rows = []
    for name, prefix in (("teacher", "teacher_"), ("student", "")):
        runs, keys = trials.of_cell(records, "jaxrl", "distill", ENV), ("seconds", "lasting_percent", "error_mm_per_s")
        rows.append([name, *(", ".join(f"{run[prefix + key]:.0f}" for run in runs) for key in keys)])
    return trials.table(["policy", "training, s", "no fall, %", "velocity error, mm/s"], rows)


def main() -> None:
    _, args = episodes.command_line(__doc__, [ENV], "student.jsonl")
    if args.score:
        print(walks.score(args.score))
        return
    trials.complete(
        args.results, [] if args.report else [Trial("jaxrl", "distill", ENV, one) for one in args.seeds], run
    )
    print(table(trials.read(args.results)))


if __name__ == "__main__":
    main()
