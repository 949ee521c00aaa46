"""The settings of a run that belong to neither its env nor its algorithm."""

import dataclasses

from jaxrl.config.fields import setting

PRESETS = {
    "fast": "the best return per second on this kind of device; may be retuned between releases",
    "sb3": "Stable-Baselines3's defaults; never changes",
    "parity": "the ten published comparisons with Stable-Baselines3; never changes",
}
CHECKPOINTS = ("last", "best")
EVALUATION_KEYS = ("eval_episodes", "seed", "device", "physics")
PHYSICS = {
    "simd": "MJX compiled to vector code; `auto` takes it on a CPU, where the model is supported",
    "mujoco": "C MuJoCo, called from the compiled step; `auto` takes it for any other model",
    "mjx": "MJX through XLA; `auto` takes it on a GPU or TPU",
}


@dataclasses.dataclass(frozen=True)
class RunSettings:
    preset: str = setting("fast", "the values to start from", choices=tuple(PRESETS))
    seed: int = setting(0, "fixes every random number in the run", minimum=0)
    total_steps: int = setting(
        1_000_000, "env steps to train for, rounded up to whole iterations", minimum=1, maximum=10**15
    )
    num_envs: int = setting(1, "envs stepped side by side", minimum=1, maximum=2**20)
    device: str = setting("auto", "where to train", choices=("auto", "cpu", "gpu", "tpu"))
    physics: str = setting("auto", "the back end of a MuJoCo task", choices=("auto", *PHYSICS))
    eval_episodes: int = setting(30, "deterministic episodes that score a policy", minimum=0, maximum=2**20)
    eval_every: int = setting(0, "env steps between evaluations; with 0, only at the end", minimum=0, maximum=10**15)
