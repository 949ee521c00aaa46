"""Upgrades the settings in a run's config.yaml and in a search's search.yaml, which are flat `{dotted.key: text}`."""

import ast
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxrl.config import expressions, paths
from jaxrl.config.errors import ConfigError
from jaxrl.config.fields import literal
from jaxrl.config.registry import ENVS, already_imported
from jaxrl.upgrades import import_paths

if TYPE_CHECKING:
    from jaxrl.config.request import Request

ACTUATORS = "env.former_actuators"
"""Whether `add_motors` and `add_servos` work as they did up to format 3. With `auto`, it need not make a difference."""
ACTUATORS_HINT = f"A policy of format 3 or before may need {ACTUATORS}=true"
MASKING = "algo.use_action_mask"

_ADDED_AFTER: dict[int, dict[str, Any]] = {
    1: {"algo.scale_actions": False},
    2: {
        MASKING: False,
        "algo.network": "",
        "algo.critic": "",
        "algo.optimizer": "",
        "algo.actor_obs": [],
        "algo.critic_obs": [],
        "algo.activation": "tanh",
        "algo.layer_norm": False,
        "algo.center_images": False,
        "algo.precondition": False,
        "algo.clip_value": False,
        "algo.adapt_lr": False,
        "algo.kl_target": 0.01,
        "algo.action_penalty": 0.0,
        "algo.symmetry": "auto",  # That leaves weights alone which were learned without a mirror.
        "algo.num_critics": 2,
        "algo.replay_reward_scale": 1.0,
    },
    3: {
        ACTUATORS: "auto",
        "algo.actor_interval": 1,
        "algo.decay_last_layer": True,
        "algo.cap_outliers": False,
        "algo.target_kl": None,
    },
    5: {"stagger": False, "algo.zero_first_values": False, "algo.kernel_decay": 0.0},
    6: {"algo.memory_size": 0, "algo.sequence_steps": 16, "algo.min_advantage_std": 0.0},
}
"""The settings that a run of each format, or of an earlier one, may lack, with the values that it trained with."""


def implied(values: Mapping[str, Any], format_: int) -> dict[str, Any]:
    """Returns the values that a run of this format had for the settings which it could not store.

    They lie under its stored settings and over today's preset. An algorithm gets those of them that it declares.
    """
    found = {key: value for last, added in _ADDED_AFTER.items() if format_ <= last for key, value in added.items()}
    if MASKING in found and str(values.get("env")) in ENVS.entries:
        found[MASKING] = True  # Our tasks have no mask, so their old runs are like new ones.
    return found


def upgraded(values: Mapping[str, Any], format_: int, of_a_run: bool) -> dict[str, Any]:
    """Returns the file's contents as this release would have written them, but for the `implied` settings."""
    found = import_paths.upgraded(values)
    if format_ <= 4:
        found = _from_kwargs(found, of_a_run) | found
    if format_ <= 2 and values.get("env") in ("g1-flat", "g1-rough"):
        found = {"env.air_time_weight": "0.25", "env.air_time_limit": "0.4"} | found
    if format_ <= 6:
        found = _with_either_sign(found)
    if of_a_run and format_ <= 2:
        found = {"auto.settings": _automatic(found)} | found
    return found


def _with_either_sign(values: Mapping[str, Any]) -> dict[str, Any]:
    """The hand showed its quaternions with either sign. A sweep over envs has its settings in a pinned section."""

    def own(section: Any) -> Any:
        is_hand = isinstance(section, Mapping) and section.get("env") == "shadow-cube"
        return {"env.either_sign": "true", **section} if is_hand else section

    pinned = {"pinned": list(map(own, values["pinned"]))} if isinstance(values.get("pinned"), list) else {}
    return {**own(values), **pinned}


def _from_kwargs(values: Mapping[str, Any], of_a_run: bool) -> dict[str, list[str]]:
    """An env's `**kwargs` got a stack or a repeat unasked. So each that is not among `wrappers` is the env's own.

    A search does not list its wrappers, but it wrote a Gymnasium env's own settings before `env.workers`.
    """
    if of_a_run:
        keys = {key.removeprefix("sweep.") for section in _sections(values) for key in section}
        keys = {key for key in keys if key not in (values.get("wrappers") or ())}
    else:
        keys = set(itertools.takewhile(lambda key: key != "env.workers", values)) if "env.workers" in values else set()
    own = [name for name in ("frame_stack", "action_repeat") if f"env.{name}" in keys]
    env = str(values.get("env", ":"))  # A swept env has no one name.
    return {"env.from_kwargs": own} if own and (":" in env or env.startswith("gymnasium/")) else {}


def _automatic(values: Mapping[str, Any]) -> list[str]:
    """A setting counts as `auto` if it has the value that `auto` gave. But `device: cpu` works on any machine."""
    device, physics = str(values.get("device")), [section.get("physics") for section in _sections(values)]
    is_fastest = ("simd" if device == "cpu" else "mjx") in physics and "sweep.physics" not in values
    return [key for key, was_auto in {"device": device in ("gpu", "tpu"), "physics": is_fastest}.items() if was_auto]


def _sections(values: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Returns the settings, and those that a sweep has pinned or listed. The file has not been checked yet."""
    lists = [values[key] for key in ("pinned", "sweep.listed") if isinstance(values.get(key), list)]
    return [values, *(section for sections in lists for section in sections if isinstance(section, Mapping))]


def for_another_env(run: "Request") -> dict[str, str]:
    """Returns the settings that any env needs to fit the policy of this stored run."""
    sections = run.implied, run.values, *run.values.get("pinned", ())
    return {ACTUATORS: "auto"} if any(ACTUATORS in section for section in sections) else {}


def may_describe(stored: Any, value: Any, format_: int) -> bool:
    """Returns whether `stored` may be what this format wrote for a value whose text is now `value`.

    In place of `py(...)`, format 2 wrote data such as a tuple plainly, and any other object as its description, which
    cannot be compared. Up to format 4, a reference could have a longer path, and had `...` for all but literals.
    """
    from jaxrl.config import spelling  # It imports NumPy, which reading a config file does without.

    if format_ >= 5:
        return False
    if stored == "functools:partial":  # Format 2 wrote this for any partial function.
        return True
    if expressions.is_reference(stored) and expressions.is_reference(value):
        (path, before), (other, now) = expressions.split(stored), expressions.split(value)
        is_one = path == other or already_imported(path) is already_imported(other) is not None
        if not (is_one and before and now) or before.args or now.args:
            return False
        old, new = ({one.arg: ast.unparse(one.value) for one in call.keywords} for call in (before, now))
        return old.keys() == new.keys() and all(old[name] in ("...", new[name]) for name in old)
    if stored is None or expressions.is_expression(stored) or not expressions.is_expression(value):
        return False
    return expressions.is_expression(data := spelling.plain(value)) or literal(data) == literal(stored)


def check_resumable(run: Path, format_: int) -> None:
    if format_ == 1:
        raise ConfigError(
            f"{str(run)!r} has format 1, which stores policies and no training state: start a new run from its policy"
            f" with {paths.word('config', run / 'config.yaml')} {paths.word('init_from', run)}"
        )
