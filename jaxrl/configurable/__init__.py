"""Defines the base class of envs and algorithms, which is a dataclass of settings and also a JAX pytree."""

from jaxrl.configurable.base import Configurable, build, given_settings, is_resolved, lacking, settings, stored_settings

__all__ = ["Configurable", "build", "given_settings", "is_resolved", "lacking", "settings", "stored_settings"]
