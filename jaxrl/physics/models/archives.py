"""Packs a model with its meshes and textures into one zip file, which MuJoCo reads as it does any model."""

import io
import zipfile
from pathlib import Path

import mujoco

from jaxrl.physics import models


def of(spec: mujoco.MjSpec) -> bytes:
    """The files get plain names, since their own may be absolute paths or lead out of the model's folder."""
    spec, files = spec.copy(), dict(spec.assets)
    folders = Path(spec.modelfiledir, spec.meshdir), Path(spec.modelfiledir, spec.texturedir)
    contents = {}
    for number, part in enumerate([*spec.meshes, *spec.hfields, *spec.skins, *spec.textures]):
        if part.file:
            path = folders[isinstance(part, mujoco.MjsTexture)] / part.file
            data = files[part.file] if part.file in files else path.read_bytes()
            part.name, part.file = part.name or path.stem, f"{number}{path.suffix}"
            contents[part.file] = data
    spec.meshdir, spec.texturedir, spec.modelfiledir, spec.assets = "", "", "", contents
    models.compiled(spec)
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in {"model.xml": spec.to_xml(), **contents}.items():
            archive.writestr(name, data)
    return packed.getvalue()
