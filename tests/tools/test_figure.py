"""The report's figure over all tasks. rliable is the reference for its numbers."""

import csv
from pathlib import Path

import numpy as np
import pytest

from jaxrl.cli.main import main
from jaxrl.scores import aggregates
from tests.tools.test_report import HOSTILE, Page, elsewhere, write  # noqa: F401

SCORES = np.random.default_rng(0).normal([0.6, 1.1, 0.3, 0.7], 0.4, (7, 4))
"""As rliable takes them: [runs, tasks]."""


def rliable(name):
    return pytest.importorskip(f"rliable.{name}")


def table(*arguments):
    assert main(["report", *arguments, "out=table.csv"]) == 0
    with Path("table.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def folders():
    write("a", [100, 200, 300, 0, 100, 200], swept=("algo.lr", [0.1, 0.2]))
    write("b", [-10, -8, -6, -20, -16, -12], {"env.name": "ant"}, swept=("algo.lr", [0.1, 0.2]))
    Path("scores.yaml").write_bytes(
        "\ufeffhopper: [0, 400]\r\nant: [-20, 0]  # random, best\r\nother: [0, 1]\r\n".encode()
    )
    return "a", "b"


@pytest.mark.filterwarnings("ignore")
def test_final_scores_and_their_intervals_are_rliables():
    metrics = [getattr(rliable("metrics"), f"aggregate_{name}") for name in ("median", "iqm", "mean", "optimality_gap")]
    np.random.seed(0)  # noqa: NPY002  # rliable draws from NumPy's global generator.
    points, ends = rliable("library").get_interval_estimates(
        {"": SCORES}, lambda scores: np.array([metric(scores) for metric in metrics]), reps=4000
    )
    ours = np.array(list(aggregates.finals(list(SCORES.T)).values()))
    np.testing.assert_allclose(ours[:, 0], points[""], atol=1e-12)
    np.testing.assert_allclose(ours[:, 1:].T, ends[""], atol=0.015)


@pytest.mark.filterwarnings("ignore")
def test_the_profile_and_the_curve_are_rliables():
    library, thresholds, curves = rliable("library"), np.linspace(0, 1.5, 7), SCORES[..., None] * [0.2, 0.5, 1]
    np.random.seed(0)  # noqa: NPY002
    shares, ends = library.create_performance_profile({"": SCORES}, thresholds, reps=2000)
    ours = aggregates.profile(list(SCORES.T), thresholds)
    np.testing.assert_allclose(ours[0], shares[""], atol=1e-12)
    np.testing.assert_allclose(ours[1:], ends[""], atol=1.01 / SCORES.size)
    iqm = rliable("metrics").aggregate_iqm
    points, ends = library.get_interval_estimates(
        {"": curves}, lambda scores: np.array([iqm(scores[..., step]) for step in range(3)]), reps=2000
    )
    ours = aggregates.curve([task.T for task in curves.swapaxes(0, 1)])
    np.testing.assert_allclose(ours[0], points[""], atol=1e-12)
    np.testing.assert_allclose(ours[1:], ends[""], atol=0.02)


def test_the_csv_has_the_overall_rows_on_the_references_scale(folders):
    rows = [row for row in table(*folders, "table=ranking", "reference=scores.yaml") if row["env"] == "(all)"]
    # The first setting has 0.25, 0.5, 0.75 and 0.5, 0.6, 0.7, and the second 0, 0.25, 0.5 and 0, 0.2, 0.4.
    assert [(row["algo.lr"], row["rank"], row["scored"]) for row in rows] == [("0.1", "1", "6"), ("0.2", "2", "6")]
    assert [float(row["iqm"]) for row in rows] == pytest.approx([0.575, 0.2125])
    found = table(*folders, "table=overall", "reference=scores.yaml")
    first = {(row["measure"], row["x"]): float(row["value"]) for row in found if row["algo.lr"] == "0.1"}
    assert [first[name, ""] for name in ("median", "mean", "optimality_gap")] == pytest.approx([0.55, 0.55, 0.45])
    assert first["iqm_at_step", "400.0"] == pytest.approx(0.575) and first["share_above", "0.5"] == 0.5


def test_the_page_draws_it_and_ranks_on_the_same_scale(folders):
    assert main(["report", *folders, "reference=scores.yaml"]) == 0
    page = Page(Path("report.html").read_text())
    captions = [one.text for one in page.sections["Over all tasks"].iter("figcaption")]
    assert len(captions) == 6 and captions[2:] == ["Median", "IQM", "Mean", "Optimality gap"]
    assert page.ranked("Over all tasks")[1] == ("algo.lr=0.2", "0.21", "6")


def test_the_figure_is_a_pdf_also_with_odd_names_a_failed_seed_and_other_lengths():
    for env in ("hopper", "ant"):
        folder = write(env, [1, 2, float("nan"), 3], {"env.name": env}, swept=("algo.note", [HOSTILE, r"$\frac$"]))
    log = folder.path / "metrics.jsonl"
    log.write_text(log.read_text().replace('00, "wall', '000, "wall'))
    assert main(["report", "hopper", "ant", "out=figure.pdf"]) == 0
    assert Path("figure.pdf").read_bytes().startswith(b"%PDF")
    rows = table("hopper", "ant", "table=overall")
    assert max(float(row["x"]) for row in rows if row["measure"] == "iqm_at_percent") == 100


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hopper: [0, 1]\nAnt: [0, 1]", "no line for ant"),
        ("hopper: [0, 1]\nant: 5", "not two numbers"),
        ("hopper: [0, 1]\nant: [1, 1]", "the lower comes first"),
        ("hopper: [0, 1]\nant: [0, nan]", "must be finite"),
        ("env,low,high\nhopper,0,1\nant,0,1", "must be YAML or JSON"),
        ("hopper: [0, 1", "line"),
    ],
)
def test_a_faulty_reference_gets_one_line(folders, text, message, capsys):
    Path("scores.yaml").write_text(text)
    assert main(["report", *folders, "reference=scores.yaml", "out=figure.pdf"]) == 2
    assert message in capsys.readouterr().err and not Path("figure.pdf").exists()


def test_a_task_with_fewer_seeds_is_named_and_an_idle_reference_is_refused(folders, capsys):
    write("c", [1, 2], {"env.name": "walker2d"}, swept=("algo.lr", [0.1, 0.2]))
    assert main(["report", *folders, "c", "out=figure.pdf"]) == 2
    assert "has 1 seed with env=walker2d and 3 with env=hopper" in capsys.readouterr().err
    assert main(["report", *folders, "reference=scores.yaml", "out=members.csv"]) == 2
