"""The processes that step Gymnasium envs: how they start, wait, fail and end."""

import os
import subprocess
import sys
import time
import types

import numpy as np
import psutil
import pytest

from jaxrl.config.errors import ConfigError
from jaxrl.envs.adapters.gymnasium import workers


def faulty_instances():
    def refuse(*_):
        raise ConfigError("the reward is no number")

    def hang(*_):
        while True:
            time.sleep(0.01)

    return types.SimpleNamespace(reset=refuse, step=hang, close=lambda: None)


def test_a_worker_passes_on_a_refusal_idles_without_a_core_and_ends_after_its_trainer_even_if_it_hangs(monkeypatch):
    with subprocess.Popen([sys.executable, "-S", "-c", "input()"], stdin=subprocess.PIPE) as trainer:
        with monkeypatch.context() as patch:
            patch.setattr(os, "getpid", lambda: trainer.pid)
            worker = workers.Worker(faulty_instances())
        process = psutil.Process(worker._process.pid)
        try:
            worker.send(("reset", [0], np.zeros(1)))
            with pytest.raises(ConfigError, match=r"^the reward is no number$"):
                worker.receive()
            before = sum(process.cpu_times()[:2])
            time.sleep(1)
            assert sum(process.cpu_times()[:2]) - before < 0.1
            worker.send(("step", [0], np.zeros(1)))
            assert worker._process.poll() is None
            trainer.kill()
            assert worker._process.wait(30) == 1
        finally:
            worker._process.kill()
            worker.close()


@pytest.mark.parametrize(
    ("system", "options"), [("win32", {"creationflags": 0x200}), ("darwin", {"start_new_session": True})]
)
def test_a_worker_is_kept_from_ctrl_c_in_each_systems_way(system, options, monkeypatch):
    monkeypatch.setattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0x200, raising=False)
    monkeypatch.setattr(sys, "platform", system)
    assert workers._apart_from_the_terminal() == options
