"""Keeps the programs that XLA compiles for us on disk, in JAX's persistent cache.

An entry's key is the traced program itself, so an edited env or loss is never served an old one. JAX has one such cache
for the whole process. The command line turns it on for good, and the library only while it compiles.
"""

import contextlib
import functools
import hashlib
import math
import os
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from jaxrl.compiler import Target, cache

_FOLDER, _LEAST_SECONDS = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"
_FAILURE = r"Error (reading|writing) persistent compilation cache entry for '(\w+)"
_LOCK = threading.Lock()
_UNDO = contextlib.ExitStack()
_users = 0
"""The threads that are within `enabled`. The first turns the cache on, and the last turns it off."""


def enable() -> contextlib.ExitStack:
    """Turns the cache on. Closing the result puts everything back."""
    cache.trim()
    # Machines that share a home folder must not share machine code.
    folder = cache.root() / "xla" / hashlib.sha256(repr(Target.host()).encode()).hexdigest()[:16]
    undo, show_other, is_writable = contextlib.ExitStack(), warnings.showwarning, cache.is_writable()
    if not (is_writable or os.access(folder, os.R_OK)):
        return undo

    def show(message: Warning | str, *details: Any, **named: Any) -> None:
        """Removes an entry that JAX could not read. JAX would warn and compile each time, and never replace it.

        Only the warning names the entry. If JAX rewords it, it is shown as any other is, and the result is the same.
        """
        failure = re.match(_FAILURE, str(message))
        if not failure:
            show_other(message, *details, **named)
        elif failure[1] == "reading":
            with contextlib.suppress(OSError):
                for entry in folder.glob(f"{failure[2]}-*"):
                    entry.unlink()

    undo.callback(reset_cache)
    undo.callback(setattr, warnings, "showwarning", show_other)
    warnings.showwarning = show
    warnings.filterwarnings("always", _FAILURE)  # Also where the user has made warnings errors.
    undo.callback(_remove_filter, warnings.filters[0])
    for option, value in {_FOLDER: str(folder), _LEAST_SECONDS: 0 if is_writable else math.inf}.items():
        undo.callback(jax.config.update, option, jax.config.values[option])
        jax.config.update(option, value)
    reset_cache()  # JAX looks at its options only once.
    return undo


def _remove_filter(added: Any) -> None:
    filters: Any = warnings.filters
    filters[:] = [one for one in filters if one is not added]


@contextlib.contextmanager
def enabled() -> Iterator[None]:
    """Caches what is compiled meanwhile. A cache that the user's program has set up is used as it is."""
    global _users
    with _LOCK:
        if not _users and not jax.config.values[_FOLDER]:
            _UNDO.push(enable())
        _users += 1
    try:
        yield
    finally:
        with _LOCK:
            _users -= 1
            if not _users:
                _UNDO.close()


def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Returns `jax.jit` of a function whose arguments keep their types, so that only its first call compiles."""
    jitted, is_compiled = jax.jit(function, **options), False

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal is_compiled
        if is_compiled:
            return jitted(*arguments)
        is_compiled = True
        with enabled():
            return jitted(*arguments)

    return call
