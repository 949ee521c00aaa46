"""Trains Stable-Baselines3 on a `parity` cell."""

import time
from importlib import metadata
from typing import Any

import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize
from trials import Record, Trial, curve, score

from jaxrl.config import preset
from jaxrl.config.registry import ENVS
from jaxrl.physics.models import quietly

_SMALL_PPO = {"batch_size": 256, "n_epochs": 4, "learning_rate": 2.5e-4, "ent_coef": 0.01}
SETTINGS: dict[tuple[str, str], dict[str, Any]] = {
    ("ppo", "cartpole"): _SMALL_PPO | {"n_steps": 128},
    ("ppo", "acrobot"): _SMALL_PPO | {"n_steps": 256},
    ("ppo", "hopper"): {},
    ("ppo", "halfcheetah"): {},
    ("a2c", "cartpole"): {"ent_coef": 0.01},
    ("dqn", "cartpole"): {
        "learning_rate": 2.3e-3,
        "batch_size": 64,
        "buffer_size": 100_000,
        "learning_starts": 1_000,
        "target_update_interval": 10,
        "train_freq": 256,
        "gradient_steps": 128,
        "exploration_final_eps": 0.04,
        "exploration_fraction": 0.16,
    },
    ("sac", "pendulum"): {"learning_starts": 1_000},
    ("td3", "pendulum"): {"learning_starts": 1_000},
    ("sac", "halfcheetah"): {"learning_starts": 10_000},
    ("td3", "halfcheetah"): {"learning_starts": 10_000},
}
"""What differs from SB3's defaults. It is not derived from our preset, so that a fault there shows as a difference."""
NORMALISED = {("ppo", "hopper"), ("ppo", "halfcheetah")}


def arguments(trial: Trial, action_shape: tuple[int, ...]) -> dict[str, Any]:
    policy: dict[str, Any] = {}
    settings = SETTINGS[trial.algo, trial.env] | {"policy_kwargs": policy}
    if trial.algo == "dqn":
        policy["net_arch"] = [256, 256]
    if trial.algo == "td3":
        settings["action_noise"] = NormalActionNoise(np.zeros(action_shape), np.full(action_shape, 0.1))
    if trial.algo != "a2c":
        # The fused Adam is the same rule in less time. PPO sets its own epsilon only where it is given no options.
        policy["optimizer_kwargs"] = {"fused": True, "eps": 1e-5 if trial.algo == "ppo" else 1e-8}
    return settings


def train(trial: Trial) -> Record:
    torch.set_num_threads(1)  # Its fastest, for networks this small.
    torch.distributions.Distribution.set_default_validate_args(False)
    cell = preset.read("parity", trial.algo, trial.env, "cpu")
    seed = 100 * trial.seed  # Env i is seeded with the seed plus i, so neighbouring seeds would share starts.
    with quietly():
        monitored = make_vec_env(ENVS.entries[trial.env].gymnasium_id, int(cell["num_envs"]), seed=seed)
    normalised = (trial.algo, trial.env) in NORMALISED
    env = VecNormalize(monitored) if normalised else monitored
    algorithm = getattr(stable_baselines3, trial.algo.upper())
    model = algorithm("MlpPolicy", env, seed=seed, device="cpu", **arguments(trial, env.action_space.shape))
    started = time.process_time()
    model.learn(int(cell["total_steps"]))
    seconds = time.process_time() - started

    def policy(obs: np.ndarray) -> np.ndarray:
        return model.predict(env.normalize_obs(obs) if normalised else obs, deterministic=True)[0]

    ends = np.concatenate([np.cumsum(one.get_episode_lengths()) * env.num_envs for one in monitored.envs])
    returns = np.concatenate([one.get_episode_rewards() for one in monitored.envs])
    return {
        "score": score(trial.env, policy),
        "steps": model.num_timesteps,
        "seconds": seconds,
        "version": f"stable-baselines3 {metadata.version('stable-baselines3')}",
        "curve": curve(ends, returns, model.num_timesteps),
    }
