"""The side of Stable-Baselines3, or of SBX, which has its interface. peers.py runs this in the peer's own environment.

    python sb3_side.py MODULE ALGO STEPS THREADS DEVICE

It prints a JSON list with the time, the steps so far and the mean return after each iteration's update.
"""

import importlib
import json
import sys
import time

import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

LEARNING_STARTS = 100


class Marks(BaseCallback):
    def __init__(self) -> None:
        super().__init__()
        self.marks: list[tuple[float, int, float | None]] = []

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps > LEARNING_STARTS:
            returns = [episode["r"] for episode in self.model.ep_info_buffer]
            self.marks.append((time.time(), self.model.num_timesteps, sum(returns) / len(returns) if returns else None))

    _on_training_end = _on_rollout_start

    def _on_step(self) -> bool:
        return True


def main(module: str, algo: str, steps: str, threads: str, device: str) -> None:
    torch.set_num_threads(int(threads))
    torch.distributions.Distribution.set_default_validate_args(False)
    library, common = importlib.import_module(module), {"seed": 0, "device": {"gpu": "cuda"}.get(device, device)}
    if module == "stable_baselines3":
        # The fused Adam is the same rule in less time. PPO sets its own epsilon only where it is given no options.
        common["policy_kwargs"] = {"optimizer_kwargs": {"fused": True, "eps": 1e-5 if algo == "ppo" else 1e-8}}
    if algo == "ppo":
        sizes = {"n_steps": 128, "batch_size": 64, "n_epochs": 10}
        model = library.PPO("MlpPolicy", make_vec_env("Hopper-v5", 16, seed=0), learning_rate=1e-4, **sizes, **common)
    else:
        model = library.SAC("MlpPolicy", "HalfCheetah-v5", learning_starts=LEARNING_STARTS, **common)
    model.learn(int(steps), callback := Marks())
    print(json.dumps(callback.marks))


if __name__ == "__main__":
    main(*sys.argv[1:])
