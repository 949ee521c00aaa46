"""Turns on XLA's persistent compilation cache. It is a global option, so only the command line does."""

import contextlib
import hashlib
import re
import warnings
from typing import Any

import jax

from jaxrl.compiler import Target, cache


def enable() -> None:
    cache.trim()
    # Machines that share a home folder must not share machine code.
    folder = cache.root() / "xla" / hashlib.sha256(repr(Target.host()).encode()).hexdigest()[:16]
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    show_other = warnings.showwarning

    def show(message: Warning | str, *details: Any, **named: Any) -> None:
        """Removes an entry that JAX could not read. JAX would warn and compile each time, and never replace it.

        Only the warning names the entry. If JAX rewords it, it is shown as any other is, and the result is the same.
        """
        failure = re.match(r"Error (reading|writing) persistent compilation cache entry for '(\w+)", str(message))
        if not failure:
            show_other(message, *details, **named)
        elif failure[1] == "reading":
            with contextlib.suppress(OSError):
                for entry in folder.glob(f"{failure[2]}-*"):
                    entry.unlink()

    warnings.showwarning = show
