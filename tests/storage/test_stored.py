"""Runs that releases have written. Never write them again: every later version must open and resume these."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxrl
from jaxrl.envs.tasks.isaac_lab.cartpole import CartpoleForce
from jaxrl.storage import trust
from jaxrl.trainer.inheritance import Inheritance
from tests.toys import rows_of, small_trainer

STORED = Path(__file__).parents[1] / "stored"
ACTIONS = json.loads((STORED / "format-2-actions.json").read_text())


def test_format_1_opens_and_is_a_start():
    run, expected = STORED / "format-1", json.loads((STORED / "format-1-actions.json").read_text())
    for checkpoint in ("last", "best"):
        np.testing.assert_allclose(jaxrl.load(run, checkpoint)(np.eye(11)), expected, atol=1e-6)
    trainer = jaxrl.Trainer(config=run / "config.yaml", init_from=run)
    assert trainer.algo.hidden == (8,)
    arrays = Inheritance(trainer._plan.request).arrays(trainer._first)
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


def test_format_3_opens_and_resumes_with_each_members_settings(tmp_path):
    """It is PBT over three rates, stopped at 80%."""
    run = shutil.copytree(STORED / "format-3-pbt", tmp_path / "run")
    for member, expected in enumerate(json.loads((STORED / "format-3-actions.json").read_text())):
        np.testing.assert_allclose(jaxrl.load(run, member=member)(np.eye(3)), expected, atol=1e-6)
    before = json.loads((run / "summary.json").read_text())["members"]
    assert any(len(member["schedule"]) > 1 for member in before)
    result = jaxrl.Trainer(resume=run, num_devices=1).run()
    assert [member["schedule"] for member in result.summary["members"]] == [member["schedule"] for member in before]
    np.testing.assert_allclose(result.state.algo.lr, [member["settings"]["algo.lr"] for member in before], rtol=1e-6)
    assert (result.summary["steps"], result.summary["interrupted"]) == (640, False)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", ["format-4-ppo", "format-4-sac"])
def test_format_4_opens_and_resumes_with_its_caps_and_its_fingerprint(name, tmp_path):
    """Both are finished runs on Hopper."""
    run = shutil.copytree(STORED / name, tmp_path / name)
    expected = json.loads((STORED / "format-4-actions.json").read_text())[name]
    np.testing.assert_allclose(jaxrl.load(run)(np.eye(11)), expected, atol=1e-6)
    before, result = rows_of(run), jaxrl.Trainer(resume=run, total_steps=512).run()
    assert rows_of(run)[: len(before)] == before and "train/capped_rewards" in rows_of(run)[-1]
    assert (result.summary["steps"], result.summary["interrupted"], result.diverged) == (512, False, False)


def test_a_command_or_a_stored_run_may_name_a_module_by_the_path_that_it_had(tmp_path):
    old = "jaxrl.envs.lab.cartpole:CartpoleForce"
    assert jaxrl.Trainer(old)._first.config() == jaxrl.Trainer("cartpole-force")._first.config()
    score = small_trainer(old, total_steps=256).run(tmp_path).summary["members"][0]["eval_return"]
    config = tmp_path / "config.yaml"
    config.write_text(config.read_text().replace("name: cartpole-force", f"name: {old}"))
    assert old in config.read_text()
    assert jaxrl.evaluate(tmp_path, eval_episodes=4).mean == pytest.approx(score, rel=1e-4)
    assert type(jaxrl.Trainer(resume=tmp_path).env) is CartpoleForce
    assert small_trainer(old, total_steps=512, resume="auto").run(tmp_path).summary["steps"] == 512


def test_the_guard_follows_a_module_that_has_moved(tmp_path):
    config = tmp_path / "config.yaml"
    holder = "format: 2\nenv: {{name: 'tests.storage.test_stored_settings:Holder', inner: \"{}\"}}"
    config.write_text(holder.format("py(make('jaxrl.envs.lab.cartpole:CartpoleForce'))"))
    (tmp_path / "metrics.jsonl").touch()
    assert type(jaxrl.Trainer(resume=tmp_path)._first.unplaced_env.inner) is CartpoleForce
    config.write_text(holder.format("py(named('jaxrl.envs.lab.cartpole:setting'))"))
    with pytest.raises(trust.Untrusted, match="give trust=jaxrl"):
        jaxrl.Trainer(resume=tmp_path)


def test_a_resume_does_not_take_from_todays_preset_what_its_run_never_had(tmp_path):
    (tmp_path / "config.yaml").write_text("format: 2\nenv: {name: hopper}\nalgo: {name: sac}\npreset: fast\n")
    (tmp_path / "metrics.jsonl").touch()
    newer = ("layer_norm", "precondition", "kernel_decay", "replay_reward_scale")
    for algo, same in ((jaxrl.Trainer(resume=tmp_path).algo, True), (jaxrl.Trainer("hopper", "sac").algo, False)):
        assert [getattr(algo, name) == getattr(jaxrl.SAC(), name) for name in newer] == [same] * 4
