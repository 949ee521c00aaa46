"""Runs that releases have written. Never write them again: every later version must open and resume these."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxrl
from tests.toys import rows_of

STORED = Path(__file__).parents[1] / "stored"
ACTIONS = json.loads((STORED / "format-2-actions.json").read_text())


def test_format_1_opens_and_is_a_start():
    run, expected = STORED / "format-1", json.loads((STORED / "format-1-actions.json").read_text())
    for checkpoint in ("last", "best"):
        np.testing.assert_allclose(jaxrl.load(run, checkpoint)(np.eye(11)), expected, atol=1e-6)
    trainer = jaxrl.Trainer(config=run / "config.yaml", init_from=run)
    assert trainer.algo.hidden == (8,)
    arrays = trainer._inheritance.arrays(trainer._first)
    np.testing.assert_array_equal(arrays["agent.policy.obs_moments.mean"], jaxrl.load(run).obs_moments.mean)


@pytest.mark.parametrize(("name", "obs_size", "steps"), [("format-2", 3, 400), ("format-2-sweep", 11, 640)])
def test_format_2_opens_and_resumes(name, obs_size, steps, tmp_path):
    """The first is SAC, written on four devices. The second is PPO with two rates. Both were stopped at 80%."""
    run, obs = shutil.copytree(STORED / name, tmp_path / name), np.eye(obs_size)
    for member, expected in enumerate(ACTIONS[name]):
        np.testing.assert_allclose(jaxrl.load(run, member=member)(obs), expected, atol=1e-6)
    before = rows_of(run)
    result = jaxrl.Trainer(resume=run, num_devices=1).run()
    assert rows_of(run)[: len(before)] == before and len(rows_of(run)) == len(before) * 5 // 4
    assert (result.summary["steps"], result.summary["interrupted"], result.diverged) == (steps, False, False)
    for member, stored in enumerate(ACTIONS[name]):  # The last, small steps of an annealed rate.
        assert 0 < np.abs(result.policy(member=member)(obs) - stored).max() < 0.2 * np.abs(stored).max()
