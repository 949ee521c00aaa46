"""Our spelling of the settings that Stable-Baselines3 and other trainers name differently."""

OURS = {
    "learning_rate": "algo.lr",
    "n_envs": "num_envs",
    "n_steps": "algo.rollout_steps",
    "num_steps": "algo.rollout_steps",
    "train_freq": "algo.rollout_steps",
    "n_epochs": "algo.epochs",
    "total_timesteps": "total_steps",
    "n_timesteps": "total_steps",
    "env_id": "env",
    "ent_coef": "algo.entropy_coef",
    "vf_coef": "algo.value_coef",
    "target_entropy": "algo.target_entropy_per_dim",
    "action_noise": "algo.exploration_noise",
    "target_policy_noise": "algo.target_noise",
    "target_update_interval": "algo.target_interval",
    "exploration_initial_eps": "algo.epsilon_start",
    "exploration_final_eps": "algo.epsilon_end",
    "activation_fn": "algo.activation",
    "net_arch": "algo.hidden",
    "policy_kwargs": "algo.hidden",
    "normalize": "algo.normalize_obs",
    "norm_obs": "algo.normalize_obs",
    "norm_reward": "algo.normalize_reward",
    "eval_freq": "eval_every",
    "n_eval_episodes": "eval_episodes",
    "save_freq": "checkpoint_every",
    "tensorboard_log": "log",
}
_OF_THE_ALGORITHM = ("lr", "gamma", "batch_size", "buffer_size", "learning_starts", "gae_lambda", "clip_range", "tau")


def of_flag(flag: str) -> str:
    """The key that `--flag` stands for."""
    name = flag.lstrip("-").replace("-", "_")
    return OURS.get(name, f"algo.{name}" if name in _OF_THE_ALGORITHM else name)


def hint(key: str, valid: set[str]) -> str | None:
    """What to write for a key that is not `valid`, if it is one of theirs."""
    name = key.removeprefix("algo.").partition(".")[0]
    ours = "algo.temperature" if name == "ent_coef" and valid & {"algo.temperature", "temperature"} else OURS.get(name)
    if not ours or (ours.startswith("algo.") and not valid & {ours, ours.removeprefix("algo.")}):
        return None
    if name == "n_steps" and "algo.n_steps" in valid:
        return "algo.n_steps"
    return ours if ours in valid else ours.removeprefix("algo.")
