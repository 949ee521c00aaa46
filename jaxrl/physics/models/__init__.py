"""Loads MuJoCo models, and keeps C MuJoCo quiet.

| file | job |
|---|---|
| `model_text`, `mesh_files` | Read a model file's includes, and find the meshes that it names as ROS does. |
| `fingerprint` | Describes a model for a run to store, and says how another differs from that. |
| `archives` | Packs a model with its meshes, for a run to keep. |
| `pairs` | Lists the pairs of geoms that may touch. |
| `c_model` | Lets a compiled model's fields differ between envs. |
"""

import contextlib
import functools
import hashlib
import importlib.util
import os
import re
import threading
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np

from jaxrl.config import extras
from jaxrl.config.errors import ConfigError
from jaxrl.physics.models import mesh_files, model_text

_LOCK = threading.Lock()
_HANDLERS: list[Any] = []
"""For each block that is within `quietly`, the handler that MuJoCo had before the first of them."""


class Revision(NamedTuple):
    """A model's file as it is at one time. Any change to it, or to a file that it includes, makes another."""

    path: Path
    stamps: tuple[tuple[int, ...] | None, ...]


_FILES: dict[Path, tuple[list[str], Revision]] = {}
"""For each model that was seen, the files that it was made of and their revision."""


def load(path: Path) -> mujoco.MjModel:
    """Returns the model that an MJCF, URDF or MJB file has now. All callers share it, so copy it before a change."""
    return at(revision(path))


def compiled(source: object) -> mujoco.MjModel:
    """Returns the model that a user gives as an MjModel, an MjSpec or a path. Copy it before a change."""
    if isinstance(source, mujoco.MjModel):
        return source
    if isinstance(source, mujoco.MjSpec):
        return _compiled(source, "cannot compile the MjSpec")
    if not isinstance(source, str | os.PathLike):
        raise ConfigError(f"a model is an MjModel, an MjSpec or the path of a file, not a {type(source).__name__}")
    text = os.fsdecode(source)
    if text.lstrip().startswith("<"):
        raise ConfigError("this is a model's text, not its path: pass mujoco.MjModel.from_xml_string(text)")
    try:
        path = Path(text).expanduser().resolve()
        problem = None if path.is_file() else "it is a folder" if path.is_dir() else "there is no such file"
    except (OSError, RuntimeError, ValueError) as error:
        problem = getattr(error, "strerror", None) or str(error)
    if problem:
        raise ConfigError(f"cannot load the model {text!r}: {problem}")
    return load(path)


def revision(path: Path) -> Revision:
    files, known = _FILES.get(path, ([], None))
    if known is None or known.stamps != tuple(map(_stamp, files)):
        files = [str(path)]
        with contextlib.suppress(ValueError, mujoco.FatalError), quietly():  # Loading it says what is wrong.
            files += mujoco.mju_getXMLDependencies(str(path))
        _FILES[path] = files, Revision(path, tuple(map(_stamp, files)))
    return _FILES[path][1]


@functools.cache
def at(revision: Revision) -> mujoco.MjModel:
    """Returns the model of a revision. It is read on the first call, and stays as it was if its files change later."""
    path = revision.path
    with _reading(path):
        if path.suffix.lower() == ".mjb":
            return mujoco.MjModel.from_binary_path(str(path))
        model_text.included(path)
        with contextlib.suppress(ValueError):  # The spec finds more meshes, or says what is wrong.
            return mujoco.MjModel.from_xml_path(str(path))
    return _compiled(spec_of(path), f"cannot load the model {str(path)!r}")


def spec_of(path: Path) -> mujoco.MjSpec:
    """Reads an MJCF or URDF file. A mesh that is named as ROS does gets the path of its file, if that is found."""

    def from_text(text: str) -> mujoco.MjSpec:
        spec = mujoco.MjSpec.from_string(text, include={name: file.read_bytes() for name, file in included.items()})
        spec.modelfiledir = f"{path.parent}{os.sep}"
        return spec

    with _reading(path):
        if path.suffix == ".zip":
            return mujoco.MjSpec.from_zip(str(path))
        included, urdf = model_text.included(path), model_text.is_urdf(path)
        is_misnamed = model_text.is_xml(path) and path.suffix not in (".xml", ".urdf")  # MuJoCo goes by the name.
        spec = from_text(model_text.of(path)) if is_misnamed else mujoco.MjSpec.from_file(str(path))
        if urdf and spec.strippath and lacking_meshes(spec):
            # With only their last names, meshes in sub-folders are lost, and those of one name are taken for one.
            spec = from_text(re.sub(r"""strippath\s*=\s*["']true["']""", "", model_text.of(path)))
    if sought := [mesh for mesh in lacking_meshes(spec) if urdf or mesh_files.is_address(mesh.file)]:
        files = mesh_files.locate({mesh.file for mesh in spec.meshes if mesh.file}, path, path.parent / spec.meshdir)
        for mesh in sought:
            mesh.file = str(files.get(mesh.file, mesh.file))
    return spec


def lacking_meshes(spec: mujoco.MjSpec) -> list[Any]:
    """Returns the meshes whose files are not where MuJoCo looks for them."""
    folder, held = Path(spec.modelfiledir, spec.meshdir), {"", *(Path(name).name for name in spec.assets)}
    unheld = [mesh for mesh in spec.meshes if Path(mesh.file).name not in held]
    return [mesh for mesh in unheld if not os.path.isfile(folder / mesh.file)]  # noqa: PTH113


def _compiled(spec: mujoco.MjSpec, failure: str) -> mujoco.MjModel:
    try:
        with quietly():
            return spec.compile()
    except ValueError as error:
        problem = " ".join(str(error).split())
    if lost := [mesh.file for mesh in lacking_meshes(spec) if mesh_files.is_address(mesh.file)]:
        problem += (
            f". The mesh {lost[0]!r} was not found: keep the model in or beside its package's folder, or add the folder"
            " that holds the package to ROS_PACKAGE_PATH. An MjSpec finds it only if tasks.read_spec has read it"
        )
    raise ConfigError(f"{failure}: {problem}")


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with quietly():
            yield
    except ConfigError:
        raise
    except (ValueError, OSError, zipfile.BadZipFile, zlib.error) as error:
        problem = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise ConfigError(f"cannot load the model {str(path)!r}: {problem}") from None


def _stamp(file: str) -> tuple[int, ...] | None:
    try:
        status = Path(file).stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def digest(model: mujoco.MjModel) -> str:
    """Returns a hash of all that a compiled model holds."""
    compiled = np.zeros(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, compiled)
    return hashlib.sha256(compiled.data).hexdigest()


def robot_model(module: str, path: str) -> Path:
    """Returns the path of a model that a package of the extra `robots` ships. Importing one could start a download."""
    extras.require("robots", "this env", module)
    spec: Any = importlib.util.find_spec(module)
    return Path(spec.origin).parent / path


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Keeps MuJoCo from printing its warnings and appending them to MUJOCO_LOG.TXT in the current folder.

    The handler that does so is global, so the last block to end, on any thread, puts the old one back.
    """
    with _LOCK:
        _HANDLERS.append(_HANDLERS[0] if _HANDLERS else mujoco.get_mju_user_warning())
        if len(_HANDLERS) == 1:
            mujoco.set_mju_user_warning(lambda _: None)
    try:
        yield
    finally:
        with _LOCK:
            previous = _HANDLERS.pop()
            if not _HANDLERS:
                mujoco.set_mju_user_warning(previous)
