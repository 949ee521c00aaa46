"""One worker of an Optuna search over Stable-Baselines3's PPO. tuning.py runs one on each core.

    python optuna_side.py ENV STEPS SECONDS SPACE JOURNAL

It does the work of `jaxrl tune` with PPO's general preset: the same sizes, ranges, stages and episodes. It stops bad
trials by successive halving too, and prints how many trials it ended.
"""

import json
import re
import sys

import optuna
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

NAMES = {"algo.lr": "learning_rate", "algo.entropy_coef": "ent_coef"}
EPISODES = 30


def suggested(trial: optuna.Trial, key: str, text: str) -> float:
    kind, *values = re.split(r"[(,]", text.removesuffix(")"))
    numbers = list(map(float, values))
    if kind == "choice":
        return trial.suggest_categorical(key, numbers)
    return trial.suggest_float(key, *numbers, log=kind == "log")


def main(name: str, steps: str, seconds: str, space: str, journal: str) -> None:
    def objective(trial: optuna.Trial) -> float:
        chosen = {NAMES.get(key, key[5:]): suggested(trial, key, text) for key, text in json.loads(space).items()}
        env = VecNormalize(make_vec_env(name, 64, seed=100 * trial.number), gamma=chosen["gamma"])
        fused = {"optimizer_kwargs": {"fused": True, "eps": 1e-5}}
        sizes = {"n_steps": 64, "batch_size": 512, "n_epochs": 4}
        model = PPO("MlpPolicy", env, policy_kwargs=fused, device="cpu", **sizes, **chosen)
        scoring = VecNormalize(make_vec_env(name, EPISODES), training=False, norm_reward=False)
        for ninths in (1, 3, 9):
            model.learn(int(steps) * ninths // 9 - model.num_timesteps, reset_num_timesteps=False)
            scoring.obs_rms = env.obs_rms
            trial.report(score := evaluate_policy(model, scoring, EPISODES)[0], ninths)
            if ninths < 9 and trial.should_prune():
                raise optuna.TrialPruned
        return score

    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(journal))
    pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3)
    study = optuna.create_study(
        storage=storage, pruner=pruner, study_name="sb3", direction="maximize", load_if_exists=True
    )
    ended = []
    study.optimize(objective, timeout=float(seconds), callbacks=[lambda _, trial: ended.append(trial)])
    print(len(ended))


if __name__ == "__main__":
    main(*sys.argv[1:])
