"""Names the metrics of a Gymnasium env's `info`, which leave the compiled step as tables."""

from collections.abc import Mapping

import numpy as np

from jaxrl.envs.adapters.gymnasium.infos import Columns
from jaxrl.loop.rollout import INFO_MEANS, INFO_SUMS, episode_sum
from jaxrl.storage.metrics import GIVEN


def named(metrics: Mapping[str, np.ndarray], columns: Columns) -> dict[str, np.ndarray]:
    """Returns a chunk's metrics, with those of each key in place of the tables."""
    found = {name: values for name, values in metrics.items() if name not in (INFO_MEANS, INFO_SUMS)}
    for table, name_of in ((INFO_MEANS, _step_mean), (INFO_SUMS, episode_sum)):
        for key, values, given in columns.named(metrics[table]):
            found |= {name_of(key): values} | ({} if given is None else {GIVEN + name_of(key): given})
    return found


def _step_mean(name: str) -> str:
    return "env/own_nonfinite" if name == "nonfinite" else f"env/{name}"
