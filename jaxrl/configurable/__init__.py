"""The base class of envs and algorithms: a dataclass of settings that is also a JAX pytree."""

from jaxrl.configurable.base import Configurable, build, given_settings, lacking, stored_settings

__all__ = ["Configurable", "build", "given_settings", "lacking", "stored_settings"]
