"""Trains Stable-Baselines3's PPO with the settings of a `parity` cell."""

import time
from importlib import metadata

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from trials import Record, Trial, curve, score

import jaxrl
from jaxrl.config import preset
from jaxrl.config.registry import ENVS
from jaxrl.physics.models import quietly


def train(trial: Trial) -> Record:
    torch.set_num_threads(1)  # Its fastest, for networks this small.
    algo = jaxrl.Trainer(trial.env, "ppo", preset="parity").algo
    cell = preset.read("parity", "ppo", trial.env, "cpu")
    with quietly():
        # Env i is seeded with the seed plus i, so neighbouring seeds would share starts.
        monitored = make_vec_env(ENVS.entries[trial.env].gymnasium_id, int(cell["num_envs"]), seed=100 * trial.seed)
    env = VecNormalize(monitored, norm_obs=algo.normalize_obs, norm_reward=algo.normalize_reward)
    settings = (algo.lr, algo.rollout_steps, algo.batch_size, algo.epochs)
    model = PPO("MlpPolicy", env, *settings, ent_coef=algo.entropy_coef, seed=100 * trial.seed, device="cpu")
    started = time.perf_counter()
    model.learn(int(cell["total_steps"]))
    seconds = time.perf_counter() - started
    ends = np.concatenate([np.cumsum(one.get_episode_lengths()) * env.num_envs for one in monitored.envs])
    returns = np.concatenate([one.get_episode_rewards() for one in monitored.envs])
    return {
        "score": score(trial.env, lambda obs: model.predict(env.normalize_obs(obs), deterministic=True)[0]),
        "steps": model.num_timesteps,
        "seconds": seconds,
        "version": f"stable-baselines3 {metadata.version('stable-baselines3')}",
        "curve": curve(ends, returns, model.num_timesteps),
    }
