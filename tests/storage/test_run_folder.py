"""The run folder on the disk: odd paths, URLs, links, locks, and lines that users add to its log."""

import dataclasses
import errno
import json
import os
import shlex
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest

import jaxrl
from jaxrl.cli import quiet
from jaxrl.cli.main import main
from jaxrl.config import paths
from jaxrl.storage import aliases, checkpoint_files, checkpoints, lines
from jaxrl.storage.checkpoints import CheckpointFolder, WriteError
from jaxrl.storage.folder import RunFolder
from jaxrl.storage.log import SUPERSEDED, Log
from tests.toys import assert_same, contents

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs links, and names that Windows forbids")

STORED = Path(__file__).parents[1] / "stored" / "format-2"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)


@pytest.fixture(scope="module")
def checkpoint():
    """A real one, with a small part of its state."""
    whole = CheckpointFolder(STORED, None).latest(with_state=True)
    return dataclasses.replace(whole, state=dict(list(whole.state.items())[:3]))


@pytest.fixture
def run():
    return shutil.copytree(STORED, Path("run"))


@pytest.fixture
def outside():
    Path("outside").mkdir()
    Path("outside/file").write_text("mine")
    return Path("outside").absolute()


def at(checkpoint, step):
    members = [dataclasses.replace(checkpoint.record.members[0], steps=step)]
    return dataclasses.replace(checkpoint, record=dataclasses.replace(checkpoint.record, members=members))


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize(
    "name",
    [
        "hidden=[64,64]",
        "a**b?",
        "x/logs:",
        "back\\slash",
        "x.__lock",
        "a b,c=(d)+e@f~g'h&é日本",
        pytest.param(os.fsdecode(b"\xff"), marks=pytest.mark.skipif(sys.platform != "linux", reason="not UTF-8")),
    ],
)
def test_a_checkpoint_at_any_path_is_as_orbax_would_write_it_at_a_plain_one(name, checkpoint):
    CheckpointFolder(Path(name), None).write(checkpoint)
    assert Path(name, "checkpoints/320/state/manifest.ocdbt").exists()
    found = CheckpointFolder(Path(name), None).latest(with_state=True)
    assert_same((found.state, found.last), (checkpoint.state, checkpoint.last))


def test_orbax_is_never_shown_a_path_that_it_takes_for_a_bucket():
    for folder in map(Path, ("/gs/runs", "/s3/runs", "/hf/runs")):
        with aliases.plain(folder) as alias:
            assert alias.is_relative_to(tempfile.gettempdir()) and alias.readlink() == folder


def test_an_odd_path_is_refused_at_the_start_where_links_cannot_be_made(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EINVAL, "A required privilege is not held by the client")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    RunFolder("plain").check(new=True)
    with pytest.raises(jaxrl.ConfigError, match=r"may misread .*privilege.*only letters"):
        RunFolder("[64]").check(new=True)
    with pytest.raises(jaxrl.ConfigError, match=r"cannot write to .*too long"):
        RunFolder("new/" + "n" * 300).check(new=True)
    assert names_in(Path()) == []


def test_a_checkpoint_that_orbax_left_without_its_top_index_opens(run, checkpoint):
    """Release 0.1.0 wrote these wherever the path had brackets."""
    for item in ("policy", "best", "state"):
        (run / "checkpoints/320" / item / "manifest.ocdbt").unlink()
        shutil.rmtree(run / "checkpoints/320" / item / "d")
    found = CheckpointFolder(run, None).latest(with_state=True)
    assert_same((found.last, found.best), (checkpoint.last, checkpoint.best))
    assert found.state.keys() == found.shapes.keys()


@pytest.mark.filterwarnings(
    "error::pytest.PytestUnraisableExceptionWarning"
)  # No read may outlive the one that failed.
@pytest.mark.parametrize("free_memory", [10**12, 0])
def test_a_checkpoint_that_cannot_be_read_back_gets_no_name(run, checkpoint, monkeypatch, free_memory):
    def write_badly(path, *arguments):
        write(path, *arguments)
        for index in (path / "state").rglob("manifest.ocdbt"):
            index.unlink()

    monkeypatch.setattr(checkpoints.memory, "available_on_host", lambda: free_memory)
    CheckpointFolder(run, None).write(at(checkpoint, 330))
    write, before = checkpoint_files.write, contents(run)
    monkeypatch.setattr(checkpoint_files, "write", write_badly)
    with pytest.raises(WriteError, match=r"could not be read back.*earlier ones are whole"):
        CheckpointFolder(run, None).write(at(checkpoint, 330))
    assert contents(run) == before


def test_a_kill_while_a_checkpoint_is_replaced_leaves_the_old_one(run, checkpoint):
    (run / "checkpoints/320").rename(run / "checkpoints/320.replaced")
    (run / "checkpoints/320.partial").mkdir()
    (run / "checkpoints/320.partial-notes").mkdir()
    assert_same(CheckpointFolder(run, None).latest().last, checkpoint.last)
    CheckpointFolder(run, None).rewind(320)
    assert names_in(run / "checkpoints") == ["320", "320.partial-notes"]


def test_a_warning_of_orbax_is_shown_once_in_one_line(checkpoint, monkeypatch):
    import absl.logging

    monkeypatch.setattr(absl.logging.get_absl_logger(), "filters", [])
    monkeypatch.setattr(aliases, "_is_plain", lambda _: True)
    quiet.orbax()
    with pytest.warns(UserWarning, match="Orbax: .*Skipping merge"):
        checkpoint_files.write(Path("[64]/1"), checkpoint, member_axis=False)


@pytest.mark.parametrize(
    "words",
    [
        "train env=hopper out=gs://bucket/run",
        "train env=hopper out=s3://bucket/run resume=auto",
        "train env=hopper out=gs:/bucket/run",
        "train resume=gs://bucket/run",
        "train env=hopper init_from=hf://me/run",
        "eval gs://bucket/run",
        "eval file:///runs/a?version=2",
        "report gs://bucket/run",
        "report run out=gs://bucket/report.html",
        "play run out=s3://bucket/clip.gif",
        "export gs://bucket/run",
        "export run out=az://bucket/policy.onnx",
        "bench env=hopper out=simplecache::gs://bucket/kpi.json",
    ],
)
def test_a_url_is_refused_and_makes_no_folder(words, capsys):
    assert main(words.split()) == 2
    assert "is a URL" in capsys.readouterr().err and names_in(Path()) == []


def test_a_drive_or_a_colon_makes_no_url_and_a_path_in_a_command_stays_one_word():
    assert not any(map(paths.is_url, ["C:/runs", "C://runs", r"C:\runs", "runs/12:30/a", "./gs:/a", "out=gs://a"]))
    with pytest.raises(jaxrl.ConfigError, match="is a URL"):
        jaxrl.load(Path("gs://bucket/run"))
    assert shlex.split(paths.word("resume", "a b/[1] it's $x;")) == ["resume=a b/[1] it's $x;"]


@pytest.mark.parametrize("name", ["metrics.jsonl", SUPERSEDED, ".lock", "checkpoints", "checkpoints/members-0-1"])
@pytest.mark.parametrize("target", ["file", "missing", "."])
def test_a_link_where_a_run_would_write_is_refused(run, outside, name, target):
    if (run / name).exists():
        (run / name).rename(run / "moved")
    (run / name).symlink_to(outside / target)
    with pytest.raises(jaxrl.ConfigError, match=f"{name}' is a link"):
        jaxrl.Trainer(resume=run)
    assert contents(outside) == {outside / "file": b"mine"}


def test_a_new_run_does_not_follow_a_link_that_leads_nowhere_or_wait_on_a_pipe(run, outside):
    Path("new").mkdir()
    Path("new/metrics.jsonl").symlink_to(outside / "missing")
    with pytest.raises(jaxrl.ConfigError, match="already holds a run"):
        RunFolder("new").check(new=True)
    os.mkfifo(run / SUPERSEDED)
    with pytest.raises(jaxrl.ConfigError, match="is in the way"):
        RunFolder(run).check(new=False)


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_a_link_in_place_of_a_file_that_is_replaced_loses_only_itself(run, outside, link):
    for name in ("config.yaml", ".config.yaml.partial", "summary.json", ".summary.json.partial"):
        (run / name).unlink(missing_ok=True)
        link(run / name, outside / "file")
    RunFolder(run).write_config({"env": "hopper"})
    RunFolder(run).write_summary({"steps": 1})
    assert (outside / "file").read_text() == "mine" and RunFolder(run).summary() == {"steps": 1}


def test_a_file_with_a_second_name_is_not_changed_under_that_name(run, outside):
    (outside / "rows").hardlink_to(run / "metrics.jsonl")
    (run / ".lock").hardlink_to(outside / "file")
    before, log = contents(outside), Log()
    with RunFolder(run).locked():
        log.open(run)
        log.add([{"member": 0, "step": 999}])
    assert contents(outside) == before and (run / "metrics.jsonl").read_text().endswith('"step": 999}\n')


def test_writing_and_pruning_checkpoints_follows_no_link(run, outside, checkpoint):
    links = ["1", "2", "400", "1.partial-old", "400.partial", "400.partial.orbax-checkpoint-tmp", "400.replaced"]
    for name in links:
        (run / "checkpoints" / name).symlink_to(outside)
    (run / "checkpoints/3").mkdir()
    (run / "checkpoints/3/inner").symlink_to(outside)
    CheckpointFolder(run, None).write(at(checkpoint, 400))
    CheckpointFolder(run, None).write(at(checkpoint, 500))
    assert names_in(run / "checkpoints") == ["320", "400", "500"] and not (run / "checkpoints/400").is_symlink()
    assert names_in(outside) == ["file"] and (outside / "file").read_text() == "mine"


def test_a_deeply_nested_or_huge_file_gives_no_traceback(run, monkeypatch):
    (run / "summary.json").write_text("[" * 5000)
    assert RunFolder(run).summary() is None
    monkeypatch.setattr("jaxrl.storage.folder.MAX_SUMMARY_SIZE", 100)
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 100)
    monkeypatch.setattr(checkpoint_files, "MAX_DESCRIPTION_BYTES", 100)
    for reading in (RunFolder(run).summary, lambda: Log().open(run), CheckpointFolder(run, None).latest):
        with pytest.raises(jaxrl.ConfigError, match="more than 100 bytes"):
            reading()


USERS_LINES = [
    b'{"note": "lr looks high"}\n',
    b'{"member": 0, "step": 999, "my/score": 1.5}\n',
    b'{"member": 0, "step": 300, "wall_seconds": 1, "my/score": NaN, "tag": "best", "list": [1, 2]}\r\n',
    b'{"member": "all", "step": null}\n',
    b'{"member": 7, "step": 1e999, "wall_seconds": 1}\n',
    b"# caf\xe9\n",
    b"\n",
    b"[1, 2]\n",
    b"null\n",
    b"[" * 5000 + b"\n",
]


def test_users_lines_stay_as_and_where_they_are_and_the_report_passes_over_them(run, checkpoint):
    file, record = run / "metrics.jsonl", checkpoint.record.members[0]
    first, *own = file.read_bytes().splitlines(keepends=True)
    annotated = json.dumps(json.loads(first) | {"comment": "warm-up", "odd": float("nan")}).encode() + b"\n"
    later = json.dumps(json.loads(own[-1]) | {"step": 324}).encode() + b"\n"
    kept = [annotated, *USERS_LINES, *own]
    file.write_bytes(b"".join([*kept, later, b'{"member": 0, "st\n', b'{"open": "line"}']))
    assert main(["report", "run"]) == 0 and "train/critic_loss" in Path("report.html").read_text(encoding="utf-8")

    log = Log()
    log.open(run)
    log.add([json.loads(later)])
    with file.open("ab") as opened:  # As a callback might, while an earlier group of a sweep trains.
        opened.write(b'{"added": "since"}\n')
    log.rewind({0: record})
    assert file.read_bytes() == b"".join([*kept, b'{"open": "line"}\n', b'{"added": "since"}\n'])
    assert (run / SUPERSEDED).read_bytes() == later + b'{"member": 0, "st\n' + later
    arrays = log.as_arrays(1)
    assert arrays["step"][0].tolist() == [json.loads(line)["step"] for line in (first, *own)]
    assert all(np.issubdtype(column.dtype, np.number) for column in arrays.values())
