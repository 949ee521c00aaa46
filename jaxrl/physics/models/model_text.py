"""Reads from the text of an MJCF or URDF file what MuJoCo does not tell."""

import re
from pathlib import Path

from jaxrl.config.errors import ConfigError

_NOT_TEXT = (".mjb", ".mjz", ".zip", ".usd", ".usda", ".usdc", ".usdz")
_INCLUDED = re.compile(r"""<(?:include|model)\s[^>]*?file\s*=\s*["']([^"'\0]+)""")


def is_xml(path: Path) -> bool:
    return path.suffix.lower() not in _NOT_TEXT


def is_urdf(path: Path) -> bool:
    """Returns whether a model file is a URDF, whatever its name ends in."""
    root = re.search(r"<(\w+)", of(path)) if is_xml(path) else None
    return root is not None and root[1] == "robot"


def root_links(path: Path) -> set[str]:
    """Returns the links of a URDF that are no joint's child."""
    links, children = (
        set(re.findall(rf"""<{tag}\s[^>]*?{name}\s*=\s*["']([^"']*)""", of(path)))
        for tag, name in (("link", "name"), ("child", "link"))
    )
    return links - children


def of(path: Path) -> str:
    """Returns a file's text, with only the line breaks of its comments. MuJoCo itself takes any bytes for UTF-8."""
    data = re.sub(rb"<!--.*?-->", lambda comment: b"\n" * comment[0].count(b"\n"), path.read_bytes(), flags=re.DOTALL)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            f"cannot load the model {str(path)!r}: its encoding is not UTF-8 (line {line} has the byte"
            f" {error.object[error.start]:#x}): save it as UTF-8, in place of Latin-1, UTF-16 or the like"
        ) from None


def included(path: Path) -> dict[str, Path]:
    """Returns the XML files that a model includes, by its names for them. It refuses any that is not UTF-8."""
    found, files = {}, [path] if is_xml(path) else []
    for file in files:
        for name in _INCLUDED.findall(of(file)):
            places = [(one.parent / name).resolve() for one in (path, file)]
            if place := next((one for one in places if one.is_file() and is_xml(one) and one not in files), None):
                found[name] = place
                files.append(place)
    return found
