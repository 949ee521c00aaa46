"""Calls machine code from JAX."""

import ctypes
import hashlib
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.compiler import crew, handler, target, transposing
from jaxrl.compiler import redo as redoing

_LOCK = threading.Lock()


class Import(NamedTuple):
    """Data of this process that a kernel may refer to by a symbol."""

    identity: str
    """What the data stands for. It must be the same in every process, as the address is not."""
    address: Callable[[], int]


Imports = dict[str, Import]


class Kernel:
    """A compiled function of one instance, for use inside `jit` on a CPU. `vmap`, at any depth, fills its lanes."""

    def __init__(
        self,
        code: bytes,
        arguments: Sequence[Any],
        result: Any,
        imports: Imports | None = None,
        redo: redoing.Redo | None = None,
    ) -> None:
        """Links `code`. `arguments` and `result` are pytrees with the shapes and dtypes that it was compiled for."""
        self.code = code
        self._arguments, self._result, self._redoes = tuple(arguments), result, redo is not None
        # The name is all that enters XLA's program. As a hash of the code, it keeps XLA's own disk cache valid.
        used = {symbol: found for symbol, found in (imports or {}).items() if symbol.encode() in code}
        if redo:
            used[redoing.SYMBOL] = Import(redo.identity, lambda: redoing.address(self._name, redo, arguments, result))
        digest = hashlib.sha256(code + "".join(found.identity for found in used.values()).encode())
        self._name = f"jaxrl_simd_{digest.hexdigest()[:32]}"
        with _LOCK:
            addresses = {symbol: used[symbol].address() for symbol in used} | transposing.addresses(code)
            address = target.link(self._name, code, handler.SYMBOL, addresses | {crew.SYMBOL: crew.address()})
            jax.ffi.register_ffi_target(self._name, jax.ffi.pycapsule(ctypes.CFUNCTYPE(None)(address)), platform="cpu")

    def __call__(self, *arguments: Any) -> Any:
        leaves = [jnp.asarray(leaf) for leaf in jax.tree.leaves(arguments)]
        # Machine code would read past a smaller buffer.
        given, expected = _describe(leaves), _describe(jax.tree.leaves(self._arguments))
        if given != expected:
            raise TypeError(f"this kernel takes ({expected}), not ({given}); batch it with vmap")
        types, structure = jax.tree.flatten(self._result)
        buffers = [jax.ShapeDtypeStruct(type_.shape, _stored(type_.dtype)) for type_ in types if type_.size]
        call = jax.ffi.ffi_call(self._name, buffers, vmap_method="broadcast_all")
        results = iter(call(*(leaf.astype(_stored(leaf.dtype)) for leaf in leaves if leaf.size)))
        leaves = [
            next(results).astype(type_.dtype) if type_.size else jnp.zeros(type_.shape, type_.dtype) for type_ in types
        ]
        result = jax.tree.unflatten(structure, leaves)
        return result[0] if self._redoes else result


def defaults_to_cpu() -> bool:
    """Returns whether code that is traced now is meant for a CPU, where kernels can run."""
    device = jax.config.jax_default_device or jax.default_backend()  # type: ignore[attr-defined]
    return bool(getattr(device, "platform", device) == "cpu")


def _stored(dtype: Any) -> Any:
    return jnp.int32 if dtype == jnp.bool_ else dtype


def _describe(leaves: Sequence[Any]) -> str:
    return ", ".join(f"{leaf.dtype}{list(leaf.shape)}" for leaf in leaves)
