"""The scripts in experiments/examples run, and learn. tests/algorithms/test_recurrent.py has the one with a GRU."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "experiments" / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


@pytest.mark.parametrize(
    ("name", "least"), [("own_env", -6), ("own_model", -15), ("own_network", 200), ("auxiliary_loss", 200)]
)
def test_it_learns(name, least):
    result = run(name)["result"]
    assert result.metrics["train/return"][0, 0] < least < result.summary["members"][0]["eval_return"]
    if name == "auxiliary_loss":
        errors = result.metrics["train/prediction_error"][0]
        assert errors[-1] < errors[0] / 10


def test_the_sweep_is_plotted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    groups = run("sweep")["groups"]
    assert groups[-1]["iqm"] > groups[0]["iqm"] and (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")
