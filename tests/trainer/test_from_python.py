"""The progress bar, a callback that ends a run, and sampled actions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rich

import jaxrl
from tests.toys import assert_same, small_trainer


def test_progress_is_shown_only_if_asked_for_and_beside_a_callback(capsys):
    small_trainer("cartpole").run()
    assert capsys.readouterr().out == ""
    result = small_trainer("cartpole").run(callback=lambda now: now.step < 2560, progress=True)
    assert result.summary["interrupted"] and " 50%  step 2,560  return" in capsys.readouterr().out


def test_in_a_notebook_the_bar_is_one_output_that_is_rewritten(monkeypatch):
    shell = pytest.importorskip("IPython.core.interactiveshell").InteractiveShell
    published = []
    monkeypatch.setattr(shell.instance().display_pub, "publish", lambda **given: published.append(given))
    monkeypatch.setattr(rich.get_console(), "is_jupyter", True)
    try:
        small_trainer("cartpole").run(progress=True)
    finally:
        shell.clear_instance()
    assert len({one["transient"]["display_id"] for one in published}) == 1 and published[-1]["update"]
    assert published[-1]["data"]["text/plain"].startswith("█" * 24 + " 100% return")


@pytest.mark.parametrize("no", [False, np.False_, jnp.array(False)], ids=["python", "numpy", "jax"])
def test_a_callback_that_returns_false_ends_the_run_which_resumes_to_the_same_weights(no, tmp_path):
    stopped = small_trainer("cartpole").run(tmp_path, lambda now: no if now.step >= 1024 else None)
    assert stopped.summary["interrupted"] and 1024 <= stopped.summary["steps"] < 5120
    assert_same(jaxrl.load(tmp_path).params, stopped.policy().params)
    assert_same(jaxrl.Trainer(resume=tmp_path).run().policy().params, small_trainer("cartpole").run().policy().params)


def test_it_ends_a_whole_sweep_and_other_empty_values_end_nothing():
    seen = set()
    sweep = {"algo.hidden": [[16], [8]]}
    small_trainer("cartpole", sweep=sweep).run(callback=lambda now: seen.add(now.members) or False)
    assert seen == {range(1)}
    assert not small_trainer("cartpole").run(callback=lambda _: 0).summary["interrupted"]


def test_with_a_key_a_policy_samples_its_distribution_within_the_envs_bounds():
    key, obs = jax.random.key(0), np.full((20_000, 4), 0.05, np.float32)
    policy = small_trainer("cartpole").run().policy()
    share = np.exp(policy.forward(obs[:1])[0].log_prob(jnp.ones(1, int)))[0]
    assert policy(obs, key=key).mean() == pytest.approx(share, abs=0.015) and np.ptp(policy(obs)) == 0
    assert_same(policy(obs, key=key), policy(obs, key=key))
    for algo, varies in (("ppo", True), ("sac", True), ("td3", False)):
        trainer = jaxrl.Trainer("pendulum", algo)
        actions = trainer.algo.init(key, trainer._first.spec).policy(obs[:, :3], key=key)
        assert (actions.std() > 0.3) == varies and abs(actions).max() <= 2
