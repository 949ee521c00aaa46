"""Wraps a flax module that has a `train` argument, dropout or state, so that it is applied as a plain one is."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

import flax.errors
import jax

from jaxrl.config.errors import ConfigError
from jaxrl.networks import training


@dataclasses.dataclass(frozen=True)
class ManagedNetwork:
    """Stands in for a flax module, and sees to its `train` argument, its random keys and its state.

    `gradient_step` marks the variables that it gives to its loss. On those, `apply` passes `train=True` and new keys,
    and the step keeps the new state. On any others, it passes `train=False` and changes nothing. A policy's network
    and a critic are managed already, so this is for a further network of your own.

    >>> import flax.linen as nn
    >>> class Centred(nn.Module):
    ...     @nn.compact
    ...     def __call__(self, x, train):
    ...         return nn.BatchNorm(use_running_average=not train, momentum=0.5)(x)
    >>> network, x, sgd = parts.ManagedNetwork(Centred()), jnp.array([[2.0], [6.0]]), optax.sgd(0.1)
    >>> params = network.init(key, x)
    >>> def loss(params):
    ...     return network.apply(params, x).sum(), {}
    >>> params = parts.gradient_step(loss, sgd, params, sgd.init(params))[0]
    >>> params["batch_stats"]["BatchNorm_0"]["mean"].tolist()
    [2.0]
    """

    module: Any

    def __getattr__(self, name: str) -> Any:
        if name == "module" or name.startswith("__"):  # Copying and unpickling ask before there is a module.
            raise AttributeError(name)
        return getattr(self.module, name)

    def init(self, key: jax.Array, *inputs: Any) -> Any:
        """Returns new variables: the weights under `params`, and any state beside them.

        Under `vmap` it makes them for one member at a time, for the reason that `kernels/orthogonal.py` gives.
        """
        mode = self._train_keyword(False, inputs)
        return jax.custom_batching.sequential_vmap(lambda *given: self.module.init(*given, **mode))(key, *inputs)

    def apply(self, variables: Mapping[str, Any], *inputs: Any, **options: Any) -> Any:
        """Returns the module's outputs. `options` go to flax's `apply`, and `train`, `rngs` or `mutable` there wins."""
        (variables, mode), method = training.without_mode(variables), options.get("method")
        name, collections = type(self.module).__name__, list(training.state_of(variables))
        if not has_modes(self.module, variables, method):
            return self._run(variables, *inputs, **options)
        if mode is None:
            keyword = self._train_keyword(False, inputs, method)
            # A caller can choose either mode for a network without state, but only the step can keep new state.
            is_chosen = options.get("train") is False if collections else "train" in options or not keyword
            training.ask_for_mode(name, variables, is_needed=not is_chosen)
            return self._run(variables, *inputs, **keyword | options)
        variables = mode.current(variables)
        options = {"rngs": mode.rngs()} | self._train_keyword(True, inputs, method) | options
        if not collections or "mutable" in options or options.get("train") is False:
            return self._run(variables, *inputs, **options)
        outputs, state = self._run(variables, *inputs, **options, mutable=collections)
        mode.keep(state, name)
        return outputs

    def _train_keyword(self, train: bool, inputs: tuple[Any, ...], method: Any = None) -> dict[str, bool]:
        """Returns the keyword for the mode, unless the module takes none or the inputs reach to it."""
        arguments = _arguments(self.module, method)
        is_given = "train" in list(arguments)[: len(inputs)] and arguments["train"] != inspect.Parameter.KEYWORD_ONLY
        return {"train": train} if "train" in arguments and not is_given else {}

    def _run(self, variables: Mapping[str, Any], *inputs: Any, **options: Any) -> Any:
        name = type(self.module).__name__
        try:
            return self._call(variables, *inputs, **options)
        except flax.errors.InvalidRngError as error:
            if options.get("train"):
                raise ConfigError(f"{name} draws random numbers in training: give gradient_step a key=") from error
            raise ConfigError(
                f"{name} draws random numbers outside training: give its __call__ an argument `train`, and use it as in"
                " nn.Dropout(rate, deterministic=not train)"
            ) from error
        except flax.errors.ModifyScopeVariableError as error:
            raise ConfigError(
                f"{name} changes its state, such as batch_stats, outside training: give its __call__ an argument"
                " `train`, and use it as in nn.BatchNorm(use_running_average=not train)"
            ) from error

    def _call(self, variables: Mapping[str, Any], *inputs: Any, **options: Any) -> Any:
        return self.module.apply(variables, *inputs, **options)


def unwrapped(network: Any) -> Any:
    """Returns the flax module that a network stands in for, or the network itself if it stands in for none."""
    return network.module if isinstance(network, ManagedNetwork) else network


def takes_train(module: Any, method: Any = None) -> bool:
    """Returns whether the module's `__call__`, or another method as flax's `apply` names one, has a `train`."""
    return "train" in _arguments(module, method)


def has_modes(module: Any, variables: Mapping[str, Any], method: Any = None) -> bool:
    """Returns whether the module does anything else in training than outside it."""
    return bool(training.state_of(variables)) or takes_train(module, method)


def _arguments(module: Any, method: Any) -> dict[str, Any]:
    """Returns the kind of each argument of a method, after the module itself."""
    function = method if callable(method) else getattr(type(module), method or "__call__", None)
    if function is None:  # Flax reports a method that is missing.
        return {}
    arguments = list(inspect.signature(getattr(function, "__func__", function)).parameters.values())
    return {argument.name: argument.kind for argument in arguments[1:]}
