"""Gives our names for the settings that Stable-Baselines3 and other trainers name differently, for error messages."""

from typing import Any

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
    "n_critics": "algo.num_critics",
    "normalize": "algo.normalize_obs",
    "norm_obs": "algo.normalize_obs",
    "norm_reward": "algo.normalize_reward",
    "eval_freq": "eval_every",
    "n_eval_episodes": "eval_episodes",
    "save_freq": "checkpoint_every",
    "tensorboard_log": "log",
}
_OF_THE_ALGORITHM = (
    *("lr", "gamma", "batch_size", "buffer_size", "learning_starts", "gae_lambda", "clip_range", "tau"),
    *("max_grad_norm", "gradient_steps", "exploration_fraction", "normalize_advantage", "policy_delay"),
    *("target_noise_clip", "target_kl"),
)
_OF_THE_ZOO = {
    "normalize": "algo.normalize_obs and algo.normalize_reward",
    "policy_kwargs": "algo.hidden, algo.activation and algo.log_std_init",
    "ent_coef": "algo.entropy_coef (SAC: algo.temperature)",
    "noise_std": "algo.exploration_noise",
    "env_kwargs": "env.KEY",
}


def of_flag(flag: str) -> str:
    """Returns our key for another trainer's `--flag`."""
    name = flag.lstrip("-").replace("-", "_")
    return OURS.get(name, f"algo.{name}" if name in _OF_THE_ALGORITHM else name)


def hint(key: str, valid: set[str]) -> str | None:
    """Returns what to write in place of an unknown key, if it is another trainer's name for a `valid` setting."""
    name = key.removeprefix("algo.").partition(".")[0]
    ours = "algo.temperature" if name == "ent_coef" and valid & {"algo.temperature", "temperature"} else OURS.get(name)
    if not ours or (ours.startswith("algo.") and not valid & {ours, ours.removeprefix("algo.")}):
        return None
    if name == "n_steps" and "algo.n_steps" in valid:
        return "algo.n_steps"
    return ours if ours in valid else ours.removeprefix("algo.")


def zoo_advice(document: Any) -> str | None:
    """Returns a line with our names for its keys, if a YAML document holds hyperparameters for RL Baselines3 Zoo."""
    names = dict.fromkeys(name for section in _zoo_sections(document) for name in section if name != "policy")
    if not names:
        return None
    ours = {name: _OF_THE_ZOO.get(name) or of_flag(name) for name in names}
    renamed = "; ".join(f"{name} is {key}" for name, key in ours.items() if key != name)
    advice = (
        "this is a file of hyperparameters for RL Baselines3 Zoo (rl-baselines3-zoo), which jaxrl does not read. Write"
        f" one env's values beside `env: gymnasium/ID` and `preset: sb3`, under our names: {renamed}"
    )
    if lacking := [name for name, key in ours.items() if key == name]:
        advice += f". We have no {', '.join(lacking)}"
    return advice


def _zoo_sections(document: Any) -> list[dict[str, Any]]:
    """Finds the Zoo's sections: its files have one for each env, people paste one alone, and its runs store pairs."""
    if isinstance(document, list) and len(document) == 1 and isinstance(document[0], list):
        pairs = [pair for pair in document[0] if isinstance(pair, list) and len(pair) == 2]
        document = {str(name): value for name, value in pairs}
    if not isinstance(document, dict):
        return []
    if "n_timesteps" in document and "policy" in document:
        return [document]
    sections = {name: section for name, section in document.items() if isinstance(section, dict)}
    if document.keys() & {"env", "env.name", "algo", "sweep"}:
        return []
    marked = any(section.keys() & {"n_timesteps", "policy", "n_envs", "learning_rate"} for section in sections.values())
    return list(sections.values()) if marked else []
