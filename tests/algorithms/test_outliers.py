"""Whole runs on an env that now and then gives a huge reward or observation."""

import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from tests.toys import assert_same

TARGETS = np.float32([[-0.8, 0.3], [0.8, 0.3]])


class Spiking(jaxrl.Env):
    """One step, which pays for an action near the observation's first number. The second never changes."""

    in_reward: float = 0.0
    in_obs: float = 0.0
    discrete: bool = False

    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    @property
    def action_space(self):
        return spaces.Discrete(3) if self.discrete else spaces.Box(-1, 1, (1,))

    def reset(self, key):
        target, is_spike = jax.random.uniform(key, minval=-1), jax.random.uniform(jax.random.fold_in(key, 1)) < 1e-3
        return (target, is_spike), jnp.array([target + is_spike * self.in_obs, 0.3])

    def step(self, key, state, action):
        error = (action - 1.0 if self.discrete else action[0]) - state[0]
        return state, jaxrl.TimeStep(jnp.array([state[0], 0.3]), state[1] * self.in_reward - abs(error), True, False)


OFF_POLICY = {"hidden": (32,), "gradient_steps": 1, "batch_size": 64, "learning_starts": 500, "lr": 0.01}
SETTINGS = {
    "ppo": {"hidden": (16,), "rollout_steps": 16, "batch_size": 64, "lr": 0.01},
    "a2c": {"hidden": (16,), "lr": 0.01},
    "pqn": {"hidden": (32,), "rollout_steps": 8, "lr": 0.01},
    "dqn": OFF_POLICY,
    "sac": OFF_POLICY,
    "td3": OFF_POLICY,
}


def trainer(name, env=None, **settings):
    env = Spiking(discrete=name.endswith("qn"), **(env or {}))
    settings = {"num_envs": 16, "total_steps": 32_000, "eval_episodes": 0} | settings
    return jaxrl.Trainer(env, {"name": name, **SETTINGS[name]}, **settings)


@pytest.mark.headline
@pytest.mark.optimised
@pytest.mark.parametrize(
    "name", [name if name in ("a2c", "dqn") else pytest.param(name, marks=pytest.mark.slow) for name in SETTINGS]
)
def test_spikes_are_capped_and_counted_and_the_task_is_learned(name):
    for spike in (0, 1e6, -1e9):
        result = trainer(name, {"in_reward": spike, "in_obs": spike}).run()
        for obs in (TARGETS, TARGETS + np.float32([0, 0.001])):
            wanted = [0, 2] if name.endswith("qn") else TARGETS[:, 0]
            np.testing.assert_allclose(result.policy()(obs).ravel(), wanted, atol=0.2)
        counts = [result.metrics[f"train/capped_{kind}"].sum() for kind in ("obs", "rewards")]
        assert counts[0] == counts[1] and (15 < counts[0] < 50 if spike else counts[0] == 0)


@pytest.mark.parametrize(("name", "preset"), [("ppo", "parity"), ("sac", "sb3"), ("pqn", "sb3")])
def test_sb3s_presets_keep_its_formulas(name, preset):
    assert not jaxrl.Trainer("pendulum" if name == "sac" else "cartpole", name, preset=preset).algo.cap_outliers


@pytest.mark.parametrize("cap", [True, False])
def test_a_variants_normalisers_follow_the_setting_and_a_teacher_does_not(cap):
    class Keeping(jaxrl.A2C):
        def init(self, key, spec):
            teacher = jaxrl.A2C(hidden=()).init(key, spec).policy
            own = jaxrl.parts.Moments.create(()), jaxrl.parts.RewardScaler.create(spec.num_envs), teacher
            return super().init(key, spec).replace(variant=own)

    made = jaxrl.Trainer(Spiking(), Keeping(hidden=(), cap_outliers=cap))
    moments, scaler, teacher = jax.eval_shape(made.init, jax.random.key(0)).agent.variant
    assert [one is not None for one in (moments.fence, scaler.cap, teacher.obs_moments.fence)] == [cap, cap, True]


@pytest.mark.parametrize("normalize", [True, False])
def test_a_policy_caps_alike_when_it_is_stored_and_exported(normalize, tmp_path):
    algo, obs = jaxrl.A2C(hidden=(), normalize_obs=normalize), np.float32([[0.5, 0.3], [0.5, 0.4], [1e3, 0], [1e4, 0]])
    policy = jaxrl.Trainer(Spiking(), algo, num_envs=2, total_steps=64, eval_episodes=0).run(tmp_path / "run").policy()
    actions = policy(obs)
    assert actions[2] == actions[3] and abs(actions[2]) < 1 and (actions[0] == actions[1]) == normalize
    assert_same(jaxrl.load(tmp_path / "run")(obs), actions)
    model = pytest.importorskip("onnxruntime").InferenceSession(
        jaxrl.export(tmp_path / "run", tmp_path / "p.onnx").path
    )
    np.testing.assert_allclose(model.run(None, {"obs": obs})[0], actions, atol=1e-5)


def test_an_older_run_resumes_without_caps_and_is_a_start_for_a_run_with_them(tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "stored" / "format-2-sweep", tmp_path / "run")
    assert not jaxrl.Trainer(resume=run, num_devices=1).algo.cap_outliers
    settings = {"init_from": run, "member": 0, "num_envs": 2, "total_steps": 2, "eval_episodes": 0}
    stored = jaxrl.load(run, member=0)
    started = jaxrl.Trainer("hopper", jaxrl.A2C(hidden=stored.network.hidden, lr=0, rollout_steps=1), **settings).run()
    assert started.policy().obs_moments.fence is not None
    assert started.policy().obs_moments.batches == stored.obs_moments.batches + 1
    assert_same(started.policy().params, stored.params)
