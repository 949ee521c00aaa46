"""The manual's examples run. Its links, and the files and pages that it and the source name, exist."""

import importlib.util
import itertools
import json
import re
import shlex
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

import jaxrl
from jaxrl.cli import quiet
from jaxrl.config import sources
from jaxrl.machine import xla_cache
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
        if command == "train" and not re.search("DIR|config=|env.robot=", " ".join(words)):
            settings = sources.from_arguments(word for word in words if not word.startswith("out="))
            assert jaxrl.Trainer(**settings)._plan.members


def test_the_config_example_is_read(tmp_path):
    (tmp_path / "c.yaml").write_text(*blocks("docs/command-line.md", "yaml"))
    assert jaxrl.Trainer(config=tmp_path / "c.yaml").algo.hidden == (128, 128)


def test_the_sweep_example_is_read(tmp_path):
    for text, sizes in zip(blocks("docs/sweeps.md", "yaml"), ([2, 2], [6, 3]), strict=True):
        (tmp_path / "c.yaml").write_text(text)
        assert [len(one.members) for one in jaxrl.Trainer(config=tmp_path / "c.yaml")._plan.populations] == sizes


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings. It numbers those that repeat."""
    found = []
    for before, token in itertools.pairwise(tokens(page)):
        if before.type == "heading_open":
            title = "".join(part.content for part in token.children if part.type in ("text", "code_inline"))
            found.append(re.sub(r"[^\w -]", "", title).lower().replace(" ", "-"))
    return {f"{name}-{count}" if (count := found[:index].count(name)) else name for index, name in enumerate(found)}


def links(page):
    parts = (part for token in tokens(page) for part in token.children or ())
    return [part.attrGet("href") or part.attrGet("src") for part in parts if part.type in ("link_open", "image")]


def leads_somewhere(link, page):
    """Whether a link that stands in this page names a file that exists, and one of its headings."""
    url = urlsplit(link)
    target = page.parent / unquote(url.path) if url.path else page
    return bool(url.scheme) or (target.exists() and (not url.fragment or url.fragment in anchors(target)))


def test_a_link_needs_its_file_and_its_heading(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `b`, [c](#a-b-c)\n## Twice\n## Twice\n```sh\n# Comment\n```\n"
        "[good](page.md#twice-1) [bad](#twice-2) [bad](page.md#comment) ![bad](gone.png) [bad][name]\n\n"
        "| a table |\n|---|\n| [bad](gone.md#twice) |\n\n[name]: #gone\n"
    )
    broken = [link for link in links(page) if not leads_somewhere(link, page)]
    assert broken == ["#twice-2", "page.md#comment", "gone.png", "#gone", "gone.md#twice"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    assert [link for link in links(page) if not leads_somewhere(link, page)] == []


def test_the_readme_links_to_every_page():
    assert {page.relative_to(ROOT).as_posix() for page in PAGES[1:]} <= set(links(ROOT / "README.md"))


FOLDERS = ("jaxrl", "tests", "benchmarks", "experiments", ".ci")
FILES = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*") if "__pycache__" not in path.parts]
SOURCES = [ROOT / "pyproject.toml", *(path for path in FILES if path.suffix in (".py", ".yaml", ".sh", ".ipynb"))]


def named(pattern, files):
    """Each match in these files, beside its file's name."""
    return {(file.name, name) for file in files for name in re.findall(pattern, file.read_text(encoding="utf-8"))}


def missing(names):
    """A name may leave out the first folders of its path, as `trainer/run.py` does."""
    paths = [path.as_posix() for path in FILES if path.is_file()]
    paths += [f"{Path(path).parent.as_posix()}{end}" for path in paths for end in ("", "/")]
    return {(file, name) for file, name in names if not any(path.endswith(f"/{name}") for path in paths)}


def test_the_pages_that_the_source_names_exist():
    pages = named(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", SOURCES)
    assert pages and {(file, link) for file, link in pages if not leads_somewhere(link, ROOT / "README.md")} == set()


def test_the_source_files_that_the_manual_and_the_source_name_exist():
    """A user's own file has no folder in its name. The changelog may name files that are gone."""
    readers = [page for page in PAGES if page.name != "CHANGELOG.md"]
    readers += [file for file in SOURCES if not file.is_relative_to(ROOT / "tests")]
    scripts = named(r"(?<![\w./-])\w+(?:/[\w-]+)+\.(?:py|sh|ipynb)\b", readers)
    folders = named(rf"`((?:{'|'.join(FOLDERS)})/[\w/]*)`", readers)
    layout = named(r"`([\w/]+(?:\.py|\.yaml|/))`", [ROOT / "docs" / "architecture.md"])
    assert scripts and folders and layout
    assert missing(scripts | folders | layout) == set()
