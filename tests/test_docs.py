"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

import jaxrl

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", ["docs/library.md", "docs/own-envs.md"])
def test_python_examples_run(page):
    assert blocks(page, "python")
    exec("\n".join(blocks(page, "python")), {"__name__": __name__})


def test_the_config_example_is_read(tmp_path):
    (tmp_path / "c.yaml").write_text(*blocks("docs/command-line.md", "yaml"))
    assert jaxrl.Trainer(config=tmp_path / "c.yaml").algo.hidden == (128, 128)


def test_the_sweep_example_is_read(tmp_path):
    (tmp_path / "c.yaml").write_text(*blocks("docs/sweeps.md", "yaml"))
    assert [len(one.members) for one in jaxrl.Trainer(config=tmp_path / "c.yaml")._plan.populations] == [2, 2]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target
