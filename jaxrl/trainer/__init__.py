"""The host's side of a run. Importing it imports no JAX, because the command line needs `signals` first.

Ways in:
    `trainer` has `Trainer`, the Python interface. It and the command line hand a request to `launcher`, which takes it
    through all the steps below to a run that is ready to train. Start with `launcher`.
What will be trained:
    `combinations` lists the combinations of a sweep. `plan` builds their envs and algorithms, and sorts the members
    into populations, each of which shares one compiled program. `presets`, `rates` and `warm_up` settle settings that
    depend on others, and `idle` and `own_classes` find those that would have no effect. `pools` refuses what
    a vector env cannot do.
Where it runs:
    `placement` chooses devices and physics by rule. Where no rule can tell, `device_race` times the candidates with
    `stopwatch`. `fitting` splits a population into groups that fit in memory.
Going on from a stored run:
    `stored_config` writes config.yaml, `resuming` checks a resume against it, `edits` finds changes to the MuJoCo
    model, and `inheritance` carries out `init_from`.
Training:
    `run` trains the groups in turn, and `group` drives one of them chunk by chunk. Between chunks, `recorder` logs,
    evaluates and saves, `pbt` evolves the population and `signals` answers Ctrl-C.
What comes out:
    `result` has `Progress` and `Result`, `progress` shows the bar, `summary` makes summary.json, and `info_metrics`
    names a Gymnasium env's own metrics.
"""
