"""`jaxrl list` prints the names that `env`, `algo`, `preset` and `physics` take."""

from collections.abc import Sequence

from jaxrl.config.errors import ConfigError
from jaxrl.config.registry import ADAPTERS, ALGORITHMS, ENVS
from jaxrl.config.settings import PHYSICS, PRESETS


def main(arguments: Sequence[str]) -> int:
    if not set(arguments) <= {"-h", "--help"}:
        raise ConfigError(f"`jaxrl list` takes no arguments, and was given {' '.join(arguments)!r}")
    sections = {
        registry.kind: {name: entry.about for name, entry in registry.entries.items()}
        for registry in (ENVS, ALGORITHMS)
    }
    sections["env"] |= ADAPTERS
    for key, entries in (sections | {"preset": PRESETS, "physics": PHYSICS}).items():
        print(f"{key}=")
        for name, about in entries.items():
            print(f"  {name:17}{about}")
    return 0
