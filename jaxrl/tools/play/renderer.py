"""A script that renders MuJoCo poses: it reads a pickled job from its input, and writes RGB frames to its output."""

import os
import pickle
import sys

import mujoco
import numpy as np

_EFFECTS = {"SHADOW": False, "REFLECTION": False, "SKYBOX": False, "FOG": True}
"""In software, shadows and reflections would take most of the time."""
_MOST_SMOOTHED_PIXELS = 400 * 300  # Multisampling is slow too, so only small frames, which need it most, get it.
_SKY = np.array([0.86, 0.9, 0.94, 1], np.float32)
_LARGE_TERRAIN = 500_000  # A height field with this many points is cropped.
_SIGHT = 4  # The camera sees this many times as far as it stands from the robot.


def main() -> None:
    frames = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a driver prints must not get among the frames.
    model, poses, views, (width, height) = pickle.load(sys.stdin.buffer)
    model.vis.global_.offwidth, model.vis.global_.offheight = width, height
    model.vis.quality.offsamples = 4 if width * height <= _MOST_SMOOTHED_PIXELS else 0
    _set_stage(model, views[0]["distance"], max(np.abs(view["lookat"]).max() for view in views))
    _crop_terrain(model, np.array([view["lookat"] for view in views]), 1.5 * views[0]["distance"])
    data, camera = mujoco.MjData(model), mujoco.MjvCamera()
    with frames, mujoco.Renderer(model, height, width) as renderer:
        for name, value in _EFFECTS.items():
            renderer.scene.flags[getattr(mujoco.mjtRndFlag, f"mjRND_{name}")] = value
        for pose, view in zip(poses, views, strict=True):
            for target, values in ((data, pose), (camera, view)):
                for name, value in values.items():
                    setattr(target, name, value)
            mujoco.mj_fwdKinematics(model, data)
            renderer.update_scene(data, camera)
            _add_sky(renderer.scene, _SIGHT * camera.distance)
            frames.write(renderer.render().tobytes())


def _set_stage(model: mujoco.MjModel, distance: float, travel: float) -> None:
    """Makes the floor as endless as it is to the physics, pales its pattern, and fades it into the sky."""
    model.stat.extent, model.vis.rgba.fog, ranges = distance, _SKY, model.vis.map
    ranges.znear, ranges.fogstart, ranges.fogend, ranges.zfar = 0.02, 1.2, 0.9 * _SIGHT, 1.1 * _SIGHT
    if not model.nlight:
        model.vis.headlight.active, model.vis.headlight.ambient[:] = 1, 0.4
    half = travel + 3 * _SIGHT * distance
    solid = (model.geom_contype | model.geom_conaffinity) != 0
    solid[model.pair_geom1] = solid[model.pair_geom2] = True
    for geom in np.flatnonzero(solid & (model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE)):
        size, material = model.geom_size[geom], model.geom_matid[geom]
        if material >= 0 and (texture := model.mat_texid[material, mujoco.mjtTextureRole.mjTEXROLE_RGB]) >= 0:
            count = model.tex_width[texture] * model.tex_height[texture] * model.tex_nchannel[texture]
            pixels = model.tex_data[model.tex_adr[texture] :][:count]
            pixels[:] = 160 + pixels // 4
            if not model.mat_texuniform[material]:  # The pattern keeps its scale.
                model.mat_texrepeat[material] /= np.where(size[:2] > 0, size[:2], 1)
                model.mat_texuniform[material] = True
        size[:] = half, half, half / 8


def _crop_terrain(model: mujoco.MjModel, path: np.ndarray, margin: float) -> None:
    """Keeps of a large, level height field only what is near the path. Software draws each triangle, seen or not."""
    for geom in np.flatnonzero((model.geom_type == mujoco.mjtGeom.mjGEOM_HFIELD) & (model.geom_bodyid == 0)):
        field = model.hfield(model.geom_dataid[geom])
        if field.data.size < _LARGE_TERRAIN or model.geom_quat[geom, 0] != 1:
            continue
        last = np.array(field.data.shape[::-1]) - 1
        cell, corner = 2 * field.size[:2] / last, model.geom_pos[geom, :2] - field.size[:2]
        low = np.clip((path[:, :2].min(axis=0) - margin - corner) // cell, 0, last - 1).astype(int)
        high = np.clip((path[:, :2].max(axis=0) + margin - corner) // cell, low + 1, last).astype(int)
        kept = field.data[low[1] : high[1] + 1, low[0] : high[0] + 1].copy()
        model.hfield_data[field.adr[0] :][: kept.size] = kept.ravel()
        (field.nrow[:], field.ncol[:]), field.size[:2] = kept.shape, (high - low) * cell / 2
        model.geom_pos[geom, :2], model.geom_sameframe[geom] = corner + (low + high) * cell / 2, 0


def _add_sky(scene: mujoco.MjvScene, depth: float) -> None:
    """Adds a wall that faces the camera from deep in the fog, because the background itself is always black."""
    eye = mujoco.mjv_averageCamera(*scene.camera)
    axes = np.column_stack([np.cross(eye.forward, eye.up), eye.up, -eye.forward])
    shape = mujoco.mjtGeom.mjGEOM_BOX, depth * np.array([100, 100, 0.01])
    mujoco.mjv_initGeom(scene.geoms[scene.ngeom], *shape, eye.pos + depth * eye.forward, axes.ravel(), _SKY)
    scene.ngeom += 1


if __name__ == "__main__":
    main()
