"""Times `jaxrl bench` as it is, and with a reset computed for every env in every step.

python benchmarks/resets.py            # Craftax-Classic; needs `pip install craftax`
python benchmarks/resets.py hopper     # any other env
"""

import sys
from typing import Any
from unittest import mock

import jax
import numpy as np

from jaxrl.config.request import Request
from jaxrl.tools import bench

WORK: dict[str, dict[str, Any]] = {
    "64 envs": {"env": "resets:craftax"},
    "4 seeds of 16 envs": {"env": "resets:craftax", "num_seeds": 4, "num_envs": 16},
}


def craftax() -> Any:
    """Its reset generates a world."""
    from craftax.craftax_env import make_craftax_env_from_name

    return make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", auto_reset=False)


def rates(settings: dict[str, Any]) -> np.ndarray:
    jax.clear_caches()
    found = bench.measure(Request.read(settings), repeats=3)
    return np.array([found["env_fps"], found["train_fps"]])


def main() -> None:
    print("| env | `env_fps` | ratio | `train_fps` | ratio |\n|---|---|---|---|---|")
    for name, settings in ({name: {"env": name} for name in sys.argv[1:]} or WORK).items():
        ours = rates(settings)
        with mock.patch("jaxrl.envs.resets.at_once", return_value=0):
            ratios = ours / rates(settings)
        print(f"| {name} | {ours[0]:,.0f} | {ratios[0]:.2f} | {ours[1]:,.0f} | {ratios[1]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
