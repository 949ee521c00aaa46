"""Defines the base class of envs and algorithms, which is a dataclass of settings and also a JAX pytree."""

from jaxrl.configurable.base import Configurable, build, given_settings, settings, stored_settings, unchosen

__all__ = ["Configurable", "build", "given_settings", "settings", "stored_settings", "unchosen"]
