"""The manual's examples run, and its links lead somewhere."""

import importlib.util
import json
import re
import shlex
from pathlib import Path

import pytest

import jaxrl
from jaxrl.cli import quiet, xla_cache
from jaxrl.config import sources
from jaxrl.tools.tune.request import SearchRequest
from jaxrl.tools.tune.search import Search
from jaxrl.trainer.combinations import UserObjects
from tests.manual import ROOT, blocks

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page",
    [
        "docs/library.md",
        "docs/own-envs.md",
        "docs/own-algorithms.md",
        "docs/simulator.md",
        "docs/symmetry.md",
        "docs/vector-envs.md",
    ],
)
def test_python_examples_run(page):
    assert blocks(page, "python")
    exec("\n".join(blocks(page, "python")), {"__name__": __name__})


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("jaxrl "))
    return [shlex.split(line, comments=True)[1:] for line in lines]


def test_the_readmes_tour_runs(tmp_path, monkeypatch):
    """In small. experiments/fresh_install.sh runs it as it stands, and tests/tools/test_bench.py has its last line."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(xla_cache, "enable", lambda: None)
    monkeypatch.setattr(quiet, "orbax", lambda: None)
    small = {
        "train env=pendulum": "total_steps=400 algo.hidden=[8] eval_episodes=2",
        "train env=cartpole": "total_steps=4096 num_devices=1 eval_episodes=2",
        "train resume=swing": "total_steps=800",
        "eval swing": "eval_episodes=2",
        "play swing": "seconds=0.5",
    }
    *tour, _ = commands("README.md")
    for words in tour:
        command = importlib.import_module(f"jaxrl.cli.{words[0]}")
        assert command.main([*words[1:], *small.get(" ".join(words[:2]), "").split()]) == 0
    assert json.loads(Path("swing/summary.json").read_text())["steps"] == 800
    assert all(Path(name).stat().st_size > 1000 for name in ("report.html", "clip.mp4", "policy.onnx"))


@pytest.mark.parametrize("page", PAGES[1:], ids=lambda page: page.name)
def test_commands_that_start_a_run_have_valid_settings(page):
    for command, *words in commands(page):
        assert importlib.util.find_spec(f"jaxrl.cli.{command}")
        if command == "tune" and "DIR" not in " ".join(words):
            assert Search(SearchRequest.read(sources.from_arguments(words), None, launching=True), UserObjects(), 0)
        if command == "train" and not re.search("DIR|config=", " ".join(words)):
            settings = sources.from_arguments(word for word in words if not word.startswith("out="))
            assert jaxrl.Trainer(**settings)._plan.members


def test_the_config_example_is_read(tmp_path):
    (tmp_path / "c.yaml").write_text(*blocks("docs/command-line.md", "yaml"))
    assert jaxrl.Trainer(config=tmp_path / "c.yaml").algo.hidden == (128, 128)


def test_the_sweep_example_is_read(tmp_path):
    for text, sizes in zip(blocks("docs/sweeps.md", "yaml"), ([2, 2], [6, 3]), strict=True):
        (tmp_path / "c.yaml").write_text(text)
        assert [len(one.members) for one in jaxrl.Trainer(config=tmp_path / "c.yaml")._plan.populations] == sizes


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    return {
        re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose(page))
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
