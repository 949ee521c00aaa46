"""A run with more threads than cores. Each is a process, since XLA sizes its pool as it starts."""

import json
import os
import subprocess
import sys

import pytest

PROGRAM = """
import hashlib, json, signal, sys
import gymnasium, jax, numpy as np
import jaxrl
from jaxrl.compiler import crew
from jaxrl.machine import cores

threads, folder = int(sys.argv[1]), sys.argv[2]
cores.share_out = lambda devices=1: crew.limit(threads)
signal.signal(signal.SIGINT, signal.default_int_handler)
algo = {"name": "ppo", "rollout_steps": 8, "batch_size": 1024, "epochs": 1, "precondition": True}
settings = {"algo": algo, "num_envs": 256, "total_steps": 300 * 2048, "eval_episodes": 0}


def ctrl_c(progress):
    signal.raise_signal(signal.SIGINT)


class Breaks(gymnasium.Wrapper):
    steps = 0

    def step(self, action):
        Breaks.steps += 1
        if Breaks.steps > 3 * 2048:
            raise ValueError("the motor burnt out")
        return self.env.step(action)


def breaking():
    return Breaks(gymnasium.make("Pendulum-v1"))


found = {}
if threads > 1:
    try:
        jaxrl.Trainer(breaking, **settings).run(folder + "/broken")
    except ValueError as error:
        found["error"] = str(error)
    try:
        jaxrl.Trainer("hopper", **settings).run(folder + "/run", ctrl_c)
    except KeyboardInterrupt:
        found["stopped_at"] = json.load(open(folder + "/run/summary.json"))["steps"]
result = jaxrl.Trainer("hopper", resume="auto", **settings).run(folder + "/run")
weights = b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(result.state.agent.policy.params))
print(json.dumps(found | {"weights": hashlib.sha256(weights).hexdigest()}))
"""


@pytest.mark.headline
def test_sixteen_threads_give_the_weights_of_one_through_a_failed_env_and_a_ctrl_c(tmp_path):
    def run(threads):
        command = [sys.executable, "-c", PROGRAM, str(threads), str(tmp_path / str(threads))]
        variables = os.environ | {"NPROC": "16", "PJRT_NPROC": "16"}
        return json.loads(subprocess.check_output(command, env=variables, timeout=300))

    many, one = run(16), run(1)
    assert many["weights"] == one["weights"]
    assert "the motor burnt out" in many["error"] and 0 < many["stopped_at"] < 300 * 2048
    assert any((tmp_path / "16/broken/checkpoints").iterdir())
