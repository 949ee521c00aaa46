"""Defines the error that bad input raises, and helps to word its messages."""

import difflib
from collections.abc import Iterable

from jaxrl.config import sb3_names

_LONGEST_MESSAGE = 4000


class ConfigError(ValueError):
    """Raised for bad input. The message is one line that names the cause and the fix."""

    def __str__(self) -> str:
        """Returns the message, without its middle if it quotes an enormous value."""
        message = super().__str__()
        return message if len(message) <= _LONGEST_MESSAGE else f"{message[:500]} ... {message[-500:]}"


def unknown(kind: str, name: str, valid: Iterable[str]) -> ConfigError:
    """Returns the error for a name that is not among `valid`. It suggests the nearest, or lists all if none is near."""
    by_lower = {option.lower(): option for option in valid}
    if kind == "setting" and (ours := sb3_names.hint(name, set(by_lower))):
        return ConfigError(f"unknown setting {name!r}: jaxrl calls it `{ours}`")
    # Within a section, compare what follows the dot or slash: the shared prefix would make every key look near.
    mark = "/" if "/" in name else "."
    section, _, leaf = name.lower().rpartition(mark)
    leaves = {
        key.rpartition(mark)[2]: key for key in sorted(by_lower, key=lambda key: key.rpartition(mark)[0] == section)
    }
    near = difflib.get_close_matches(leaf, leaves, n=1, cutoff=0.55)
    if near:
        return ConfigError(f"unknown {kind} {name!r}: did you mean `{by_lower[leaves[near[0]]]}`?")
    if not by_lower:
        return ConfigError(f"unknown {kind} {name!r}: there are none to choose from")
    siblings = [option for key, option in by_lower.items() if key.rpartition(mark)[0] == section] or by_lower.values()
    return ConfigError(f"unknown {kind} {name!r}: choose from {', '.join(siblings)}")


def counted(number: int, noun: str) -> str:
    """Returns a count for a message, such as "1 env" or "2,048 envs"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
