"""The notebook and the benchmark that are meant for a GPU run here in small, on whatever device JAX has."""

import importlib
import json
import re
import shlex
import subprocess
import sys
import tomllib
import types

import PIL.Image
import pytest
from packaging.requirements import Requirement

import jaxrl
from jaxrl.cli import quiet
from jaxrl.config import preset
from jaxrl.config.request import Request
from jaxrl.config.robots import Robot
from jaxrl.machine import findings, xla_cache
from tests.manual import ROOT

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["optional-dependencies"]


def test_each_cuda_extra_keeps_our_bounds_on_jax_and_only_that_for_cuda_13_brings_warp():
    for extra, more in {"cuda12": [], "cuda13": ["jaxrl[warp]"]}.items():
        *others, jax = map(Requirement, EXTRAS[extra])
        assert (list(map(str, others)), jax.extras, jax.specifier) == (more, {extra}, findings.JAX_VERSIONS)


def test_the_notebook_goes_to_a_clip(tmp_path, monkeypatch):
    """Its commands run in this process, and Pillow stands in for IPython's display."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(xla_cache, "enable", lambda: None)
    monkeypatch.setattr(quiet, "orbax", lambda: None)
    shown = []
    display = types.SimpleNamespace(Image=lambda name: shown.append(PIL.Image.open(name).n_frames))
    monkeypatch.setitem(sys.modules, "IPython.display", display)
    cells = json.loads((ROOT / "experiments" / "first-run.ipynb").read_bytes())["cells"]
    install, *commands, last = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    assert re.search(r"\[(\w+)\]", install)[1] in EXTRAS
    small = {"train": ["total_steps=1", "eval_episodes=0"], "play": ["width=64", "height=48"]}
    for _, command, *words in map(shlex.split, commands):
        assert importlib.import_module(f"jaxrl.cli.{command}").main([*words, *small.get(command, [])]) == 0
    exec(last, {})
    assert shown[0] > 1


@pytest.mark.slow
def test_the_benchmark_writes_its_figures_and_its_failures(tmp_path):
    subprocess.run([sys.executable, ROOT / "benchmarks/gpu.py", "--tiny", "--out", tmp_path / "gpu.json"], check=True)
    found = json.loads((tmp_path / "gpu.json").read_bytes())
    assert all(found[name]["passed"].startswith("1 passed") for name in ("tests", "slow_tests"))
    for result in (found["isaac_lab"]["cartpole-force"], found["sweep"]["2 seeds"]):
        assert min(result[name] for name in ("env_fps", "env_inference_fps", "train_fps", "peak_host_bytes")) > 0
    assert found["sweep"]["2 seeds"]["members"] == 2 and "finds no TPU" in found["physics"]["hopper tpu"]["error"]


def test_the_benchmarks_full_jobs_have_valid_settings(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    for job in importlib.import_module("gpu").jobs("gpu"):
        request = Request.read(job.settings)
        values = preset.read(request.get("preset"), "ppo", request.env, job.settings["device"], Robot(50, 12, 0.02))
        settings, algo = request.resolve(jaxrl.PPO, values)
        assert algo["batch_size"] <= settings.num_envs * algo["rollout_steps"], job
