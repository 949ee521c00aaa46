"""Writes and reads the run folder, in today's format: `jaxrl.upgrades` brings each file up to that as it is read.

The folder:
    `folder` checks and locks it, and has its config.yaml and JSON files. `writers` keeps it to one writer, `files`
    writes a file whole and never through a link, and `outputs` checks the path of any other file that a command writes.
The log:
    `metrics` sums iterations into rows, `log` keeps the rows, and `lines` has their text in metrics.jsonl. `loggers`
    copies them to TensorBoard or W&B, `curves` makes curves.png, and `tables` the CSV files.
Checkpoints:
    `checkpoints` keeps a group's last few, and `saver` writes them in the background. `checkpoint_files` has the
    contents of one: the `policies`, the `records` of its members, and the training state. `orbax_io` makes every call
    to Orbax, with paths from `aliases`.
Opening a run:
    `stored` has `load` and `StoredRun`, `members` picks a member's policy, and `trust` limits the code that it names.
"""
