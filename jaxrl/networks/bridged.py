"""Presents a Flax NNX module as the linen module that the algorithms take, through Flax's own bridge."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
from flax import nnx
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxrl.config import equality, spelling
from jaxrl.config.errors import ConfigError

_SWITCHES = ("deterministic", "use_running_average")
"""A layer with one of these attributes behaves differently in training."""


@spelling.HasText.register
class Bridged(nn.Module):
    """Each NNX module gets a subclass of this, under its own name, so that errors and stored runs name it."""

    template: ClassVar[nnx.Module]
    """An instance, of which each call takes a copy and fills that with the variables."""
    make: ClassVar[Callable[..., nnx.Module] | None]
    """Makes an instance with new weights from `rngs`. Without it, the first weights are the template's."""
    text: ClassVar[str]
    has_own_weights: ClassVar[bool]

    def __call__(self, *inputs: Any) -> Any:
        return self._bridge(inputs, train=False)

    @nn.compact
    def _bridge(self, inputs: tuple[Any, ...], train: bool) -> Any:
        cls, is_new = type(self), self.is_initializing()
        # Flax's bridge would give every stream but those that it is told of one constant key.
        rngs = nnx.Rngs(self.make_rng("params")) if self.has_rng("params") else None

        def instance() -> nnx.Module:
            module = cls.make(rngs=rngs) if is_new and cls.make else nnx.clone(cls.template)
            for _, node in nnx.iter_graph(module):
                if isinstance(node, nnx.RngStream) and rngs:
                    node.key[...] = jax.random.split(rngs(), node.key.shape)
                if type(node) in _WITH_KERNELS:
                    object.__setattr__(node, "__class__", _WITH_KERNELS[type(node)])
            module.train() if train else module.eval()
            return module

        bridge = nnx.bridge.ToLinen(instance, skip_rng=True, metadata_fn=None, parent=None)
        keywords: dict[str, Any] = {
            name: one for name, one in {"train": train, "rngs": rngs}.items() if name in _arguments(cls.template)
        }
        if is_new:
            outputs, changed = bridge.init_with_output({}, *inputs, **keywords)
        else:
            mutable = list(filter(self.is_mutable_collection, self.variables))
            paths = {tuple(map(str, path)): path for path, _ in nnx.to_flat_state(nnx.state(cls.template))}
            flat = flatten_dict(self.variables).items()
            variables = unflatten_dict({(at[0], *paths[at[1:]]): one for at, one in flat if at[1:] in paths})
            outputs, changed = bridge.apply(variables, *inputs, mutable=mutable, **keywords)
        stored = {(_collection(at[0]), *map(str, at[1:])): one for at, one in flatten_dict(changed).items()}
        for collection, tree in unflatten_dict(stored).items():  # A checkpoint has only text for keys.
            for name, value in tree.items():
                self.put_variable(collection, name, value)
        return outputs


class _WithModes(Bridged):
    def __call__(self, *inputs: Any, train: bool) -> Any:  # type: ignore[override]
        return self._bridge(inputs, train)


def bridged(given: Any, keywords: Mapping[str, Any], key: str) -> nn.Module | None:
    """Returns an NNX module, or its class with these arguments, as a linen module. Anything else gives None."""
    arguments: tuple[Any, ...] = ()
    if isinstance(given, nnx.bridge.ToLinen):
        given, arguments, keywords = given.nnx_class, tuple(given.args), dict(given.kwargs)
    elif isinstance(given, functools.partial):
        given, arguments, keywords = given.func, given.args, given.keywords | dict(keywords)
    if isinstance(given, nnx.Module):
        return _linen(nnx.clone(given), None, f"{spelling.reference(type(given))}(...)")
    if not (isinstance(given, type) and issubclass(given, nnx.Module)):
        return None
    if "rngs" in keywords:
        raise ConfigError(f"{key} gets its `rngs` from the run's seed: leave that argument out")
    try:
        named = inspect.signature(given.__init__).bind_partial(None, *arguments).arguments
        return _of_class(equality.hashable((given, (*list(named.items())[1:], *keywords.items()))))
    except TypeError as error:
        raise ConfigError(
            f"cannot make {key}={spelling.reference(given)}: {error}. An NNX module must take `rngs`, and be given its"
            " other arguments, as in module:Net(inputs=4) or functools.partial(Net, inputs=4)"
        ) from None


@functools.lru_cache(maxsize=64)  # Equal settings give an equal module, and so share their compiled programs.
def _of_class(settings: Any) -> nn.Module:
    cls, keywords = settings
    make = functools.partial(cls, **dict(keywords))
    with jax.core.eval_context():
        return _linen(make(rngs=nnx.Rngs(0)), make, spelling.reference(make))


def _linen(template: nnx.Module, make: Any, text: str) -> nn.Module:
    nodes = [node for _, node in nnx.iter_graph(template)]
    switches = any(isinstance(node, nnx.Module) and hasattr(node, name) for node in nodes for name in _SWITCHES)
    draws = any(isinstance(node, nnx.RngStream) for node in nodes)
    base = _WithModes if switches or draws or {"train", "rngs"} & set(_arguments(template)) else Bridged
    cls: Any = type(type(template).__name__, (base,), {"__module__": type(template).__module__})
    cls.template, cls.make, cls.text = template, make, text
    cls.memory_size, cls.has_own_weights = getattr(template, "memory_size", 0), make is None
    return cls()


def _arguments(module: Any) -> Mapping[str, Any]:
    return inspect.signature(module).parameters


def _collection(name: str) -> str:
    """Flax's bridge gives each subclass of `Param`, such as LoRA's, a collection of its own. Only `params` learns."""
    return "params" if issubclass(nnx.variable_type_from_name(name), nnx.Param) else name


def _as_linen(layer: Any, twin: Any, shared: tuple[str, ...]) -> type:
    """Returns a subclass of an NNX layer that runs as its linen twin, whose calls become kernels.

    The twin gets the `shared` options. If any other differs from its default, the layer runs as it is.
    """
    defaults = {name: one.default for name, one in inspect.signature(layer.__init__).parameters.items()}
    fields = {field.name for field in dataclasses.fields(twin)}
    others = [
        name for name in defaults if name not in (*shared, "self") and defaults[name] is not inspect.Parameter.empty
    ]

    def call(self: Any, x: jax.Array, *arguments: Any, **keywords: Any) -> Any:
        is_usual = all(equality.same(getattr(self, name, defaults[name]), defaults[name]) for name in others)
        if arguments or keywords or not is_usual or x.shape[-1] != getattr(self, "in_features", x.shape[-1]):
            return layer.__call__(self, x, *arguments, **keywords)
        options = {name: getattr(self, name) for name in shared}
        options |= {"features": self.out_features} if "features" in fields else {}
        weights = {name: one[...] for name, one in vars(self).items() if isinstance(one, nnx.Variable)}
        return twin(**options, parent=None).apply({"params": weights}, x)

    return type(layer.__name__, (layer,), {"__call__": call})


_WITH_KERNELS: dict[Any, type] = {
    nnx.Linear: _as_linen(nnx.Linear, nn.Dense, ("use_bias",)),
    nnx.Conv: _as_linen(nnx.Conv, nn.Conv, ("use_bias", "kernel_size", "strides", "padding")),
    nnx.LayerNorm: _as_linen(nnx.LayerNorm, nn.LayerNorm, ("use_bias", "use_scale", "epsilon", "use_fast_variance")),
}
