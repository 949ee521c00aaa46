"""Packs a model with its meshes and textures into one zip file, which MuJoCo reads as it does any model."""

import tempfile
from pathlib import Path

import mujoco

from jaxrl.physics import models


def of(spec: mujoco.MjSpec) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        spec, file = spec.copy(), Path(folder, "model.mjz")
        spec.encode(str(file), models.compiled(spec))
        return file.read_bytes()
