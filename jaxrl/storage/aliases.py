"""Gives Orbax a plain name for a folder whose path it would misread.

Orbax takes parts of a path for a pattern (`[64,64]`, `**`), a bucket (`logs:/`, `/gs/...`), a separator (`\\`) or its
own marks (`.__lock`). So it is never shown a path with anything unusual in it, but a temporary link to that.
"""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from jaxrl.config.errors import ConfigError

_PLAIN_NAME = re.compile(r"[\w .,=+@~()'&-]+")
_RESERVED = re.compile(r"^/(gs|s3|az|hf)/|\.__lock|\.orbax-checkpoint")


@contextlib.contextmanager
def plain(folder: Path) -> Iterator[Path]:
    """Yields an absolute path that leads to `folder`, which need not exist yet."""
    folder = folder.resolve()
    if _is_plain(folder):
        yield folder
        return
    with contextlib.ExitStack() as stack:
        try:
            alias = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="jaxrl-")), "checkpoints")
            alias.symlink_to(folder, target_is_directory=True)
        except OSError as error:  # Windows lets only some users make links.
            raise _refusal(folder, error.strerror) from None
        if not _is_plain(alias):
            raise _refusal(folder, "the path of the folder for temporary files is unusual too")
        yield alias


def _is_plain(path: Path) -> bool:
    return all(map(_PLAIN_NAME.fullmatch, path.parts[1:])) and not _RESERVED.search(path.as_posix())


def _refusal(folder: Path, cause: str | None) -> ConfigError:
    return ConfigError(
        f"Orbax, which stores the checkpoints, may misread the path {str(folder)!r}, and a link with a plain name"
        f" cannot be made ({cause}): use a folder with only letters, digits, spaces and . , = + - _ in its path"
    )
