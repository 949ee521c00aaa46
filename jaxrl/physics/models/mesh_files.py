"""Finds the meshes that a model names as ROS does, such as `package://arm_description/meshes/base.stl`."""

import collections
import os
import re
import urllib.parse
from collections.abc import Collection, Iterator
from pathlib import Path

_IN_PACKAGE = re.compile(r"(?:(?:package|model):/+|(?:file:/+)?\$\(find\s+)([^/)]+)\)?/*(.*)")
_LEVELS = 3
"""A model file lies at most this many folders below its package's, unless a package.xml says otherwise."""


def is_address(name: str) -> bool:
    """Returns whether a mesh's name is more than a path."""
    return name.startswith("file:") or bool(_IN_PACKAGE.fullmatch(name))


def locate(names: Collection[str], model: Path, mesh_folder: Path) -> dict[str, Path]:
    """Returns the file of each name that has one. `mesh_folder` is where MuJoCo looks for this model's meshes.

    A name is first taken at its word. Only then is it sought where a copied or renamed folder would have it, and two
    names are never given one file in that way: one of them would get the wrong shape.
    """
    folders = list(dict.fromkeys([*Path(os.path.abspath(model)).parents, *model.resolve().parents]))  # noqa: PTH100
    parts = {name: _parts(name) for name in names}
    packages = {package: list(_named(package, folders)) for package, _ in set(parts.values()) if package}
    nearby = folders[: next((i for i, one in enumerate(folders) if _package_name(one)), _LEVELS) + 1]
    found, guessed = {}, {}
    for name, (package, path) in parts.items():
        if file := _first([root / path for root in packages[package]] if package else [mesh_folder / path]):
            found[name] = file
            continue
        of_others = {root for other, roots in packages.items() if package and other != package for root in roots}
        moved = [folder / path for folder in nearby if folder not in of_others]
        if file := _first([*moved, mesh_folder / Path(package, path).name]):
            guessed[name] = file
    claims = collections.defaultdict(set)
    for name, file in (found | guessed).items():
        claims[file].add(parts[name])
    return found | {name: file for name, file in guessed.items() if len(claims[file]) == 1}


def _parts(name: str) -> tuple[str, str]:
    """Returns the package, which is empty for a plain path, and the path within it."""
    name = name.strip().replace("\\", "/")
    if match := _IN_PACKAGE.fullmatch(name):
        return match[1].strip(), urllib.parse.unquote(match[2])
    if name.startswith("file:"):  # On Windows a drive follows the slashes.
        return "", urllib.parse.unquote(re.sub(r"^file:(//(localhost)?)?(/(?=\w:))?", "", name))
    return "", name


def _named(package: str, folders: list[Path]) -> Iterator[Path]:
    """Yields the folders that are this package: those around the model first, and then those that ROS would search."""
    yield from (folder for folder in folders if _package_name(folder) == package)
    searched = [Path(one) for one in os.environ.get("ROS_PACKAGE_PATH", "").split(os.pathsep) if one]
    prefixes = [Path(one) for one in os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep) if one]
    for folder in [*folders, *searched, *prefixes]:
        places = (folder / package, folder / "share" / package, folder / package / "share" / package)
        yield from filter(os.path.isdir, places)
        # In a workspace, a package may have any folder's name, and may lie within a repository of several.
        depths = range(4) if folder.name == "src" or folder in searched else [1] if folder in folders[:_LEVELS] else []
        for depth in depths:
            manifests = sorted(folder.glob("*/" * depth + "package.xml"))
            yield from (manifest.parent for manifest in manifests if _package_name(manifest.parent) == package)


def _package_name(folder: Path) -> str | None:
    try:
        name = re.search(r"<name>\s*([^<\s]+)", (folder / "package.xml").read_text("utf-8", "replace"))
    except OSError:
        return None
    return name[1] if name else None


def _first(files: list[Path]) -> Path | None:
    return next((file.resolve() for file in files if os.path.isfile(file)), None)  # noqa: PTH113  # It never raises.
