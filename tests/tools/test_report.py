"""`jaxrl report`, on stored runs and on folders written here, whose right answers are known."""

import json
import os
import re
import shutil
import subprocess
import sys
import warnings
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image, ImageColor

import jaxrl
from jaxrl.cli.main import main
from jaxrl.config import options
from jaxrl.scores import statistics
from jaxrl.storage.folder import RunFolder
from jaxrl.tools.report import bands, reading, scales, style

STORED = Path(__file__).parents[1] / "stored"
HOSTILE = "</title></style></svg><script>document.title='run'</script><img src=x>\"'&amp; $x$"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)


def write(name, scores, config=None, swept=(None, [None]), seed=0, **summary):
    """A finished run whose return climbs to each score, which go by setting and then by seed. NaN diverges halfway."""
    folder, (key, values) = RunFolder(name), swept
    seeds = len(scores) // len(values)
    named = {"env.name": "hopper", "algo.name": "ppo", "seed": seed, "num_seeds": seeds, "total_steps": 400}
    folder.write_config(options.nested(named | (config or {})) | ({"sweep": {key: values}} if key else {}))
    members, rows = [], []
    for number, score in enumerate(scores):
        diverged = score is not None and np.isnan(score)
        final, overrides = None if diverged else score, {key: values[number // seeds]} if key else {}
        status = "diverged" if diverged else "ok"
        members.append({"seed": seed + number % seeds, "overrides": overrides, "eval_return": final, "status": status})
        for point in range(1, 3 if diverged else 5):
            row = {
                "member": number,
                "step": 100 * point,
                "wall_seconds": point,
                "train/return": (final or 0) * point / 4,
            }
            rows.append(row | {"eval/return": final} if point == 4 and final else row)
    (folder.path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    stored = RunFolder(STORED / "format-2").summary()
    setup = stored["populations"][0] | {"members": list(range(len(scores)))}
    folder.write_summary(stored | {"members": members, "populations": [setup], "interrupted": False} | summary)
    return folder


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self._tree = ElementTree.TreeBuilder()
        self.handle_endtag, self.handle_data = self._tree.end, self._tree.data
        self.feed(html[html.index("<html") :].strip())
        self.root = self._tree.close()
        self.text = " ".join(self.root.find("body").itertext())
        self.sections = {section.findtext("h2"): section for section in self.root.iter("section")}

    def handle_starttag(self, tag, attrs):
        self._tree.start(tag, dict(attrs))
        if tag in ("meta", "input"):
            self._tree.end(tag)

    def tables(self, section):
        return [
            [["".join(cell.itertext()) for cell in row] for row in table.iter("tr")]
            for table in self.sections[section].iter("table")
        ]

    def ranked(self, section="hopper", task=0):
        """Each setting's name, IQM and seeds, the best first."""
        return [(name, iqm, scored) for _, iqm, _, scored, name in self.tables(section)[task][1:]]

    def charts(self, title):
        return [figure for figure in self.root.iter("figure") if figure.findtext("figcaption") == title]


def report(*folders):
    assert main(["report", *map(os.fspath, folders)]) == 0
    return Page(Path("report.html").read_text(encoding="utf-8"))


def drawn(figure, kind):
    """The points of each path of this kind, the best combination's first, as a reader gets them from the ticks."""
    ticks = {False: [], True: []}
    for rule, text in zip(figure.findall("svg/path"), figure.findall("svg/text"), strict=False):
        left = text.get("class") == "left"
        ticks[left].append((float(re.findall(r"[\d.]+", rule.get("d"))[left]), float(text.text)))
    plot = figure.find("svg/svg")
    fine = float(plot.get("viewbox").split()[2]) / float(plot.get("width"))
    x, y = (np.poly1d(np.polyfit(*np.transpose(ticks[left]), 1)) for left in ticks)
    for path in reversed(plot.findall(f"g/path[@class='{kind}']")):
        points = np.array(re.findall(r"-?\d+", path.get("d").removesuffix("h0")), float).reshape(-1, 2).cumsum(0) / fine
        yield np.array([x(points[:, 0]), y(points[:, 1])])


def test_a_sweep_is_ranked_and_drawn():
    write("a", [10, 20, 30, 1000, 80, 82, 84, 86], swept=("algo.gamma", [0.9, 0.99]))
    page = report("a")
    assert page.ranked() == [("algo.gamma=0.99", "83.0", "4"), ("algo.gamma=0.9", "25.0", "4")]
    assert page.tables("hopper")[0][1][2] == "[{:.1f}, {:.1f}]".format(*statistics.interval([[80, 82, 84, 86]]))
    assert "The first is not distinguishable from the second (p = 0." in page.text
    by_step, by_time = page.charts("train/return")
    for figure, x in ((by_step, [100, 200, 300, 400]), (by_time, [1, 2, 3, 4])):
        for line, final in zip(drawn(figure, "line"), (83, 25), strict=True):
            np.testing.assert_allclose(line[0], x, rtol=0.01)
            np.testing.assert_allclose(line[1], np.arange(1, 5) / 4 * final, atol=1)
    assert list(drawn(by_step, "band"))[1][1].max() == pytest.approx(1000, abs=1)
    dots = np.hstack(list(drawn(*page.charts("algo.gamma"), "dot")))
    np.testing.assert_allclose(dots, [[0.99, 0.9], [83, 25]], rtol=0.03)
    assert page.tables("Settings that differ")[0][1:] == [["0.9", "0-3", "a"], ["0.99", "0-3", "a"]]


def test_a_band_is_the_bootstrap_of_the_seeds_that_are_left():
    scores = np.random.default_rng(0).normal(100, 10, 12)
    members = reading.read(write("a", [*scores.tolist(), np.nan])).members
    band = bands.band(members, "train/return", "step", 100)
    assert band.middle[[1, 3]] == pytest.approx([statistics.iqm([*scores / 2, 0]), statistics.iqm(scores)])
    assert (band.low[-1], band.high[-1]) == pytest.approx(statistics.interval([scores]), abs=0.5)
    thinned = bands.band(members[:1], "train/return", "step", 2)
    np.testing.assert_allclose(thinned[:2], [[200, 400], scores[0] * np.array([3, 7]) / 8])


def test_an_outlier_does_not_flatten_a_metric():
    assert scales.of_metric(np.r_[np.linspace(-1, 1, 99), 1e30]).high < 2
    assert scales.of_metric(np.array([0.1, 1, 1e30])).share([0.1, 1]).round(2).tolist() == [0.04, 0.07]


@pytest.mark.parametrize(
    ("low", "high", "log", "labels"),
    [
        (-0.7, 0.3, False, "-0.6 -0.4 -0.2 0 0.2"),
        (0, 25_000, False, "0 5k 10k 15k 20k 25k"),
        (0, 3000, False, "0 500 1000 1500 2000 2500 3000"),
        (0.5, 2e4, True, "1 10 100 1k 10k"),
        (100, 100 + 1e-9, False, "96 98 100 102 104"),
        (0, 0, False, "-0.04 -0.02 0 0.02 0.04"),
    ],
)
def test_ticks_are_round_and_their_labels_differ(low, high, log, labels):
    assert " ".join(scales.spanning(low, high, log=log).ticks.values()) == labels


def test_seeds_are_pooled_and_repeats_are_not():
    write("a", [10, 20])
    write("b", [20, 60], {"checkpoint_every": "1h", "log": ["wandb"], "debug": False, "eval_every": 100}, seed=1)
    write("stopped", [None], interrupted=True)
    Path("link").symlink_to("a")
    page = report("stopped", "a", "b", "./a", "link", shutil.copytree("b", "copy"))
    assert page.ranked() == [("algo=ppo", "30.0", "3")]
    assert "same settings and seed: 1 member of stopped, 1 member of b, 2 members of copy" in page.text
    assert len(page.tables("Speed")[0]) == 1 + 4


@pytest.mark.parametrize("algo", ["ppo", "nowhere:Variant"])
def test_a_setting_that_an_older_run_lacks_has_the_value_that_it_trained_with(algo):
    write("old", [10], {"algo.name": algo, "format": 1})
    write("same", [20], {"algo.name": algo, "algo.scale_actions": False}, seed=1)
    write("other", [90], {"algo.name": algo, "algo.scale_actions": True}, seed=2)
    expected = [("algo.scale_actions=true", "90.0", "1"), ("algo.scale_actions=false", "15.0", "2")]
    assert report("old", "same", "other").ranked() == expected
    assert len(report("old", "other").ranked()) == 2


def test_an_older_run_capped_no_outliers():
    write("old", [10], {"format": 3})
    write("same", [20], {"algo.cap_outliers": False}, seed=1)
    write("other", [90], {"algo.cap_outliers": True}, seed=2)
    expected = [("algo.cap_outliers=true", "90.0", "1"), ("algo.cap_outliers=false", "15.0", "2")]
    assert report("old", "same", "other").ranked() == expected


def test_tasks_are_ranked_apart():
    write("a", [100, 300], swept=("algo.lr", [0.1, 0.2]))
    write("b", [-9, -1], {"env.name": "pendulum"}, swept=("algo.lr", [0.1, 0.2]))
    write("c", [5000], {"env.healthy_reward": 9.0, "algo.name": "sac"})
    page = report("a", "b")
    assert page.ranked("pendulum") == [("algo.lr=0.2", "-1.00", "1"), ("algo.lr=0.1", "-9.00", "1")]
    assert page.ranked("Over all tasks") == [("algo.lr=0.2", "1.00", "2"), ("algo.lr=0.1", "0.00", "2")]
    page = report("a", "b", "c")
    assert [[iqm for _, iqm, _ in page.ranked(task=task)] for task in (0, 1)] == [["300.0", "100.0"], ["5,000.0"]]
    assert "Over all tasks" not in page.sections


def test_pinned_settings_pool_with_a_lone_run():
    pinned = [{"algo": name, "algo.lr": rate} for name, rate in (("ppo", 0.1), ("sac", 0.2))]
    sweep = write("a", [10, 50], swept=("algo", ["ppo", "sac"]))
    sweep.write_config(
        {"env": "hopper", "seed": 0, "total_steps": 400, "sweep": {"algo": ["ppo", "sac"]}, "pinned": pinned}
    )
    write("b", [70], {"algo.name": "sac", "algo.lr": 0.2}, seed=1)
    assert report("a", "b").ranked() == [("algo=sac", "60.0", "2"), ("algo=ppo", "10.0", "1")]


def test_diverged_and_unscored_members():
    write("a", [900, np.nan, 5, None, np.nan, np.nan], swept=("algo.hidden", [[8], [8, 8], [16]]))
    page = report("a")
    assert page.ranked() == [
        ("algo.hidden=[8,8]", "5.0", "1 (1 unscored)"),
        ("algo.hidden=[8]", "900.0", "1 (1 diverged)"),
        ("algo.hidden=[16]", "-", "0 (2 diverged)"),
    ]
    assert "because fewer of its seeds diverged" in page.text and page.charts("algo.hidden")


@pytest.mark.parametrize("name", ["summary.json", "metrics.jsonl"])
def test_a_file_that_is_cut_off(name):
    file = write("a", [40, 80], swept=("algo.lr", [0.1, 0.2])).path / name
    file.write_bytes(file.read_bytes()[:-30])
    page = report("a")
    assert page.ranked() == [("algo.lr=0.2", "80.0", "1"), ("algo.lr=0.1", "40.0", "1")]
    assert len(next(drawn(page.charts("train/return")[0], "line"))[0]) == (3 if name == "metrics.jsonl" else 4)


def test_a_run_that_is_being_written():
    folder = write("a", [40, 80], swept=("algo.lr", [0.1, 0.2]))
    (folder.path / "summary.json").unlink()
    log = folder.path / "metrics.jsonl"
    log.write_bytes(log.read_bytes()[:-30])
    with folder.locked():
        page = report("a")
    assert page.ranked() == [("algo.lr=0.1", "40.0", "1"), ("algo.lr=0.2", "-", "0 (1 unscored)")]
    assert "Not finished, and shown as far as logged: a" in page.text
    log.write_text("")
    assert "No training episode has ended" in report("a").text


def test_members_without_a_summary_are_numbered_as_the_trainer_does():
    folder = write("a", [1])
    (folder.path / "summary.json").unlink()
    sweep = {"algo.lr": [1e-5, 1.0], "env.healthy_reward": [1.0, 2.0], "algo.epochs": [1, 2], "seed": [7, 3]}
    folder.write_config({"env": "hopper", "algo": "ppo", "total_steps": 400, "sweep": sweep})
    planned = jaxrl.Trainer(config=folder.path / "config.yaml")._plan.members
    for ours, theirs in zip(reading.read(folder).members, planned, strict=True):
        assert ours.seed == theirs.seed and theirs.overrides.items() <= ours.values.items()


def test_the_scores_of_a_run_that_is_being_extended_are_stale():
    config = write("a", [40]).path / "config.yaml"
    config.write_text(config.read_text().replace("400", "800"))
    page = report("a")
    assert page.ranked() == [("algo=ppo", "-", "0 (1 unscored)")]
    assert page.tables("Speed")[0][1][1].startswith("resumed")


def test_a_group_is_not_charged_for_the_time_of_the_others():
    folder = write("a", [1, 2, 3])
    (folder.path / "checkpoints" / "members-0-1").mkdir(parents=True)
    rows = [(0, 1, 5), (1, 1, 5), (2, 1, 12), (2, 2, 13), (0, 2, 15), (1, 2, 15)]
    lines = (json.dumps(dict(zip(("member", "step", "wall_seconds"), row, strict=True))) for row in rows)
    (folder.path / "metrics.jsonl").write_text("\n".join(lines))
    assert [member.columns["seconds"].tolist() for member in reading.read(folder).members] == [[5, 7], [5, 7], [7, 8]]


def test_stored_runs_of_every_format_are_read_and_left_alone():
    runs = [shutil.copytree(STORED / name, name) for name in ("format-1", "format-2", "format-2-sweep")]

    def files():
        return {file: file.stat().st_mtime_ns for run in runs for file in [Path(run), *Path(run).rglob("*")]}

    before, page = files(), report(*runs)
    assert files() == before
    assert [row[1:] for row in page.ranked()] == [("210.3", "1"), ("-", "0 (1 unscored)"), ("-", "0 (1 unscored)")]
    speeds = page.tables("Speed")[0]
    assert speeds[1][1:] == ["finished", "1", "6,144", "85,506", "36.8 s", "0.1 s", "36.9 s", "cpu, physics simd"]
    assert speeds[2][1] == "stopped" and "No check is recorded in 3 folders" in page.text
    for metric in ("train/entropy", "train/q_value", "train/episode_length", "eval/return", "env/reward_forward"):
        assert page.charts(metric)


def test_neither_jax_nor_a_run_s_code_is_imported():
    Path("theirs.py").write_text("raise SystemExit('imported')")
    write("a", [1], {"env.name": "theirs:Env", "algo.name": "theirs:Algo"})
    code = (
        "import sys, jaxrl.cli.main as cli; sys.exit(cli.main(['report', 'a', 'out=b/c.html']) or 'jax' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert "theirs:Env" in Path("b/c.html").read_text(encoding="utf-8")


def test_bad_input_gets_one_line(capsys):
    write("runs/a", [1])
    write("later", [1], {"format": 99})
    write("later-summary", [1], format=99)
    write("odd", [1], members=[{}])
    (write("rows", [1]).path / "metrics.jsonl").write_text('{"step": 1}\n')
    own = write("own", [1])
    own.write_config({"env": "my:Env", "algo": "ppo", "seed": 0, "sweep": {"env.g": [1.0, 2.0], "num_envs": [1, 2]}})
    (own.path / "summary.json").unlink()
    Path("folder.html").mkdir()
    for words, expected in {
        "": "no run folder is given",
        "missing": "'missing' is not a folder",
        "folder.html": "it has no config.yaml",
        "runs": "did you mean `jaxrl report runs/*/`?",
        "later": "upgrade jaxrl",
        "later-summary": "upgrade jaxrl",
        "odd": "'odd' is damaged",
        "rows": "'rows' is damaged",
        "own": "has no summary.json yet",
        "runs/a outt=a.html": "did you mean `out`?",
        "runs/a out=runs/a/summary.json": "ends in .html",
        "runs/a out=folder.html": "is a folder",
        "runs/a out=runs/a/config.yaml/a.html": "cannot write",
    }.items():
        assert main(["report", *words.split()]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert expected in line
    assert not Path("report.html").exists()
    assert main(["report", "--help"]) == 0 and "out=report.html" in capsys.readouterr().out


@pytest.fixture
def hostile():
    finding = {"id": "x", "severity": "warning", "message": HOSTILE, "fix": HOSTILE}
    name = os.fsdecode(b"<b>caf\xe9")
    folder = write(name, [80, 50], {"env.name": HOSTILE}, swept=("algo.note", [HOSTILE, "b"]), findings=[finding])
    log = folder.path / "metrics.jsonl"
    log.write_text(log.read_text().replace('"eval/return"', json.dumps(f"env/{HOSTILE}")))
    return report(name)


def test_names_stay_text(hostile):
    assert hostile.ranked(HOSTILE)[0][0] == f"algo.note={HOSTILE}" and hostile.charts(f"env/{HOSTILE}")
    assert hostile.tables("Platform findings")[0][1] == ["warning", HOSTILE, HOSTILE, r"<b>caf\udce9"]
    assert not {element.tag for element in hostile.root.iter()} & {"script", "img", "link", "b"}
    assert all(link.get("href").startswith("#") for link in hostile.root.findall(".//*[@href]"))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_chromium_shows_the_page_and_picks_out_a_ticked_setting(hostile, tmp_path):
    file = tmp_path / "report.html"
    file.write_bytes(file.read_bytes().replace(b'id="s1"', b'id="s1" checked=""'))
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --window-size=1240,900 --screenshot=page.png --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", file.as_uri()]
    shown = Page(subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode())
    assert shown.text.split() == hostile.text.split() and shown.root.findtext("head/title") != "run"
    pixels = np.asarray(Image.open("page.png").convert("RGB"), int)
    faded, picked = ((abs(pixels - ImageColor.getrgb(one)).max(-1) < 30).sum() for one in style.COLOURS[:2])
    assert picked > 4 * faded > 0
