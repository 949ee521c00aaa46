"""`jaxrl view`, used in Chromium as a person would."""

import contextlib
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

import jaxrl
from jaxrl.cli.main import main
from jaxrl.storage.stored import StoredRun
from jaxrl.tools.evaluate import Scorer
from jaxrl.tools.view.playing import Playing
from tests import robots

TINY = {"num_envs": 4, "eval_episodes": 0, "physics": "mujoco", "algo.hidden": [8], "num_devices": 1}
FLAGS = ["--no-sandbox", "--enable-unsafe-swiftshader", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    home = tmp_path_factory.mktemp("view")
    jaxrl.Trainer({"name": "walk", "robot": robots.written(home)}, total_steps=64, **TINY).run(home / "run")
    return home / "run"


@contextlib.contextmanager
def started(*words):
    with subprocess.Popen([sys.executable, "-m", "jaxrl", *words], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def test_the_command_and_a_push_reach_the_robot(run):
    playing = Playing(Scorer(None, {}).member_player(StoredRun(run), 0))
    playing.command = np.array([0.25, 0, -0.5])
    for _ in range(20):
        playing.step()
    assert playing._state.obs["policy"][0, -5:-2].tolist() == [0.25, 0, -0.5]
    assert {"velocity", "torque"} <= playing.rewards[-1].keys()
    playing.push(8.0)
    for _ in range(60):
        playing.step()
    assert playing.last_ending.startswith("the task ended it")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
@pytest.mark.usefixtures("ctrl_c")
def test_the_page_follows_a_run_that_is_training_and_obeys_its_controls(run, tmp_path):
    shutil.copytree(run, folder := tmp_path / "run")
    with (
        started("train", f"resume={folder}", "total_steps=1e8"),
        started("view", str(folder), "port=18730") as viewer,
        sync_playwright() as playwright,
    ):
        address = viewer.stdout.readline().split()[1]
        listening = [one.laddr.ip for one in psutil.Process(viewer.pid).net_connections() if one.status == "LISTEN"]
        assert listening == ["127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page = browser.new_page(viewport={"width": 800, "height": 800})
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        page.goto(address)
        policy, ending = (page.get_by_role("textbox").nth(number) for number in range(2))
        expect(policy).to_have_value(re.compile(r"after [\d,]+ steps"))
        expect(policy).not_to_have_value(policy.input_value())
        expect(page.locator(".uplot")).to_contain_text("velocity")
        assert page.get_by_role("slider").count() == 4
        page.get_by_role("checkbox").check()
        page.get_by_role("button", name="Reset", exact=True).click()
        expect(ending).to_have_value(re.compile("you reset it"))
        page.get_by_role("button", name="Reset", exact=True).click()
        expect(ending).to_have_value(re.compile("you reset it, after 0 steps"))
        viewer.send_signal(signal.SIGINT)
        assert viewer.wait(60) == 130
    assert not list(folder.glob(".checkpoint-wanted"))


def test_what_cannot_be_shown_is_refused(tmp_path, capsys):
    jaxrl.Trainer("cartpole", total_steps=64, eval_episodes=0).run(tmp_path / "run")
    for words, cause in (([], "no MuJoCo task"), (["port=80"], "at least 1024"), (["command=1"], "unknown setting")):
        assert main(["view", str(tmp_path / "run"), *words]) == 2
        assert cause in capsys.readouterr().err
