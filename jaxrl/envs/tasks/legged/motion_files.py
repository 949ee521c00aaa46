"""Reads motion clips: a retargeted CSV, and three kinds of npz. Nothing is unpickled."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxrl.config.errors import ConfigError

SUFFIXES, CSV_FPS = (".csv", ".npz"), 30
_MOST_BYTES = 2**30
_ROOT = 7
_NUMBER = re.compile(r"\b\d+[.,]\d")
_ARRAYS = ("qpos", "joint_pos", "joint_names", "body_pos_w", "body_quat_w", "fps", "dt", "times", "time")


class Clip(NamedTuple):
    """A file's numbers as they are, before any check against the robot. Each array has the frames first."""

    fps: float | None
    """The rate, if the file states it."""
    root: np.ndarray
    """The base's position, and its quaternion as wxyz."""
    angles: np.ndarray
    joints: Sequence[str] = ()
    """The names of the columns of `angles`, if the file has them."""
    bodies: np.ndarray | None = None
    """The positions of all the robot's bodies, by which joints without names can be checked."""


def contents(path: Path) -> dict[str, bytes]:
    """Returns each clip's bytes by its name: of a clip, of a folder of clips, or of a zip file of them."""
    try:
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                _check_size(sum(one.file_size for one in archive.infolist()))
                found = {name: archive.read(name) for name in sorted(archive.namelist()) if _is_clip(Path(name))}
        else:
            files = sorted(filter(_is_clip, path.iterdir())) if path.is_dir() else [path]
            _check_size(sum(file.stat().st_size for file in files))
            found = {file.name: file.read_bytes() for file in files if file.suffix.lower() in SUFFIXES}
    except (OSError, zipfile.BadZipFile, zlib.error) as error:
        raise ConfigError(f"cannot read env.motion={str(path)!r}: {getattr(error, 'strerror', error)}") from None
    if not found:
        raise ConfigError(f"env.motion={str(path)!r} has no clip: give a .csv or an .npz file, or a folder of them")
    return found


def parse(name: str, content: bytes) -> Clip:
    """Raises ConfigError with words that follow the clip's name."""
    clip = _of_csv(content) if name.lower().endswith(".csv") else _of_arrays(_arrays(content))
    if len(clip.root) < 2:
        raise ConfigError("has less than two frames")
    if not (is_finite := np.isfinite(np.c_[clip.root, clip.angles]).all(axis=1)).all():
        raise ConfigError(f"has a number that is not finite in frame {is_finite.argmin() + 1}: mend or cut that frame")
    return clip


def _is_clip(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES and not file.name.startswith(".")


def _check_size(count: int) -> None:
    if count > _MOST_BYTES:
        raise ConfigError(f"env.motion has more than {_MOST_BYTES // 2**30} GiB: give fewer or shorter clips")


def _of_csv(content: bytes) -> Clip:
    try:
        lines = content.decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise ConfigError("is not text in UTF-8: save it as that") from None
    numbered = {number: line.strip() for number, line in enumerate(lines, 1) if line.strip(" \t,;")}
    if not numbered:
        raise ConfigError("is empty")
    middle = list(numbered.values())[len(numbered) // 2]
    separator = next((one for one in ";\t|," if one in middle), " ")
    header: list[str] = []
    rows: list[list[float]] = []
    for number, line in numbered.items():
        try:
            cells = next(csv.reader([line.rstrip(separator)], delimiter=separator, skipinitialspace=True))
            row = [float(cell.replace(",", ".")) for cell in cells]  # A comma that separates nothing is a decimal one.
        except (ValueError, csv.Error) as error:
            is_a_frame = len(_NUMBER.findall(line)) >= _ROOT
            if is_a_frame or (rows and not line.startswith("#")):
                raise ConfigError(f"has a cell in line {number} that is no number ({str(error)[:80]})") from None
            header = header if rows else [name.strip(" \"'") for name in line.lstrip("# ").split(separator)]
            continue
        if rows and len(row) != len(rows[0]):
            raise ConfigError(f"has {len(row)} columns in line {number}, and {len(rows[0])} before it")
        if not (number == min(numbered) and row == list(range(len(row)))):  # Pandas numbers columns without names.
            rows.append(row)
    if not rows:
        raise ConfigError("has no row of numbers")
    root, angles = _split(np.array(rows))
    names = list(filter(None, header))[_ROOT:]
    return Clip(None, root[:, [0, 1, 2, 6, 3, 4, 5]], angles, names if len(names) == angles.shape[1] else ())


def _arrays(content: bytes) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _check_size(sum(one.file_size for one in archive.infolist()))
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            return {name: arrays[name] for name in _ARRAYS if name in arrays}
    except ConfigError:
        raise
    except (ValueError, OSError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error):
            raise ConfigError("has pickled objects, which could run code: save arrays of numbers and text") from None
        raise ConfigError(f"is no npz file that can be read ({error}): write it with numpy.savez") from None


def _of_arrays(arrays: Mapping[str, np.ndarray]) -> Clip:
    def numbers(name: str, *shape: int | None) -> np.ndarray:
        array, wanted = arrays[name], ", ".join(str(size or "any") for size in shape)
        fits = array.ndim == len(shape) and all(size in (None, own) for size, own in zip(shape, array.shape))  # noqa: B905
        if array.dtype.kind not in "fiu" or not fits or not array.size:
            raise ConfigError(f"has {name} of {array.dtype}{list(array.shape)}, where numbers [{wanted}] belong")
        return array.astype(float)

    fps = _rate(arrays)
    names = np.char.strip(np.ravel(arrays["joint_names"]).astype(str)).tolist() if "joint_names" in arrays else []
    if "qpos" in arrays:
        clip = Clip(fps, *_split(numbers("qpos", None, None)), names)
    elif "joint_pos" in arrays and names and numbers("joint_pos", None, None).shape[1] == _ROOT + len(names):
        clip = Clip(fps, *_split(numbers("joint_pos", None, None)), names)
    elif {"joint_pos", "body_pos_w", "body_quat_w"} <= arrays.keys():
        angles = numbers("joint_pos", None, None)
        places, turns = numbers("body_pos_w", len(angles), None, 3), numbers("body_quat_w", len(angles), None, 4)
        clip = Clip(fps, np.c_[places[:, 0], turns[:, 0]], angles, names, places)
    else:
        raise ConfigError("has neither `qpos`, nor `joint_pos` with `body_pos_w` and `body_quat_w`")
    if len(names) == clip.angles.shape[1] + 1:  # The first is the free joint's.
        return clip._replace(joints=names[1:])
    if names and len(names) != clip.angles.shape[1]:
        raise ConfigError(f"has {len(names)} joint_names for {clip.angles.shape[1]} joints")
    return clip


def _rate(arrays: Mapping[str, np.ndarray]) -> float | None:
    name = next((name for name in ("fps", "dt", "times", "time") if name in arrays), None)
    if name is None:
        return None
    values = np.ravel(arrays[name]).astype(float) if arrays[name].dtype.kind in "fiu" else np.zeros(0)
    values = values if name in ("fps", "dt") else np.diff(values)
    if not (len(values) and np.isfinite(values).all() and values.min() > 0 and np.ptp(values) < 0.1 * values.min()):
        raise ConfigError(f"has no steady rate in its `{name}`: mend that, or remove it and give env.fps")
    return float(values.mean() if name == "fps" else 1 / values.mean())


def _split(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if table.shape[1] <= _ROOT:
        raise ConfigError(f"has {table.shape[1]} columns, which is too few: {_ROOT} are the base's, and joints follow")
    return table[:, :_ROOT], table[:, _ROOT:]
