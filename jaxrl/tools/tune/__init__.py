"""Defines `tune`, which searches for good settings within a time, and tests the winner against the starting preset.

`request` reads the settings, and `space` settles the ranges. `programs` trains trials side by side, `halving` decides
which of them go on, and `finals` picks the winner and tests it. `study` keeps the trials in Optuna, `outcome` makes the
summary, `fixed` lists what was not searched, and `search` puts these together. Importing this package imports neither
JAX nor Optuna.
"""

import dataclasses
import os
import time
from collections.abc import Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class Tuning:
    """What a search found."""

    summary: dict[str, Any]
    """The same contents as the search's summary.json."""
    best: dict[str, Any] | None
    """All that `Trainer(env, algo, **best)` needs to train the winner: the settings that were searched, those that were
    held fixed, and `total_steps`. It is None if all trials diverged."""


def tune(
    env: Any = None,
    algo: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    space: Mapping[str, str] | None = None,
    **settings: Any,
) -> Tuning:
    """Searches the algorithm's settings, and trains the winner again on new seeds beside the starting preset.

    Args:
        env: Any env that `Trainer` takes.
        algo: Any algorithm that `Trainer` takes. The settings that an object was given are fixed.
        out: A folder for the study, the summary, the tables and best.yaml. Without one, nothing is written.
        config: A YAML file of settings, which the other arguments override.
        space: Ranges that replace or add to the algorithm's own, such as `{"algo.lr": "log(1e-5,1e-2)"}`.
        **settings: `budget` (such as "10m", or seconds), and any other setting of `jaxrl tune`. A range searches a
            setting, and a plain value fixes it.

    Raises:
        ConfigError: A setting cannot work, or the budget is too small.
        OSError: The folder cannot be written, as on a full disk. The search can be resumed from what it holds.
    """
    started = time.perf_counter()
    from jaxrl.config.registry import ALGORITHMS, ENVS
    from jaxrl.tools.tune.request import SearchRequest
    from jaxrl.trainer.combinations import UserObjects
    from jaxrl.trainer.trainer import describe

    (given_env, env_values), (given_algo, algo_values) = describe(ENVS, env), describe(ALGORITHMS, algo)
    ranges = {} if space is None else {"space": space}
    request = SearchRequest.read({**env_values, **algo_values, **settings, **ranges}, config, out)

    from jaxrl.tools.tune.search import Search

    search = Search(request, UserObjects(given_env, given_algo), started)
    summary = search.run()
    return Tuning(summary, search.winning_settings(summary))
