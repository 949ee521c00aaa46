"""Our contact points against C MuJoCo's, in random poses and in the aligned ones that models start from."""

import copy

import jax
import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from jaxrl.physics import colliders, support
from jaxrl.physics.mjx.private import mjx, pair_groups
from jaxrl.physics.models import pairs
from tests.physics import zoo

SIZES = {
    "plane": ("1 1 1", None),
    "sphere": (".08", ".11"),
    "capsule": (".05 .2", ".07 .1"),
    "ellipsoid": (None, ".05 .1 .15"),
    "cylinder": (None, ".12 .07"),
    "box": (None, ".05 .1 .15"),
}


def contacts_in_c(shapes, places, turns):
    """For each pose of the second geom: both geoms, and C's contacts as rows of distance, place and frame."""
    first, second = (f'type="{shape}" size="{SIZES[shape][side]}"' for side, shape in enumerate(shapes))
    world = f'<geom {first} euler="20 30 0"/><body><freejoint/><geom {second}/></body>'
    model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{world}</worldbody></mujoco>")
    data, geoms, found = mujoco.MjData(model), [], []
    frame = Rotation.from_quat(model.geom_quat[0], scalar_first=True)
    for place, turn in zip(frame.apply(places), frame * turns, strict=True):
        data.qpos = [*place, *turn.as_quat(scalar_first=True)]
        mujoco.mj_fwdPosition(model, data)
        geoms.append(
            [(data.geom_xpos[i].copy(), data.geom_xmat[i].reshape(3, 3).copy(), model.geom_size[i]) for i in (0, 1)]
        )
        found.append(np.column_stack([data.contact.dist, data.contact.pos, data.contact.frame]))
    sides = [colliders.Geom(*map(np.float32, zip(*side, strict=True))) for side in zip(*geoms, strict=True)]
    return sides, found


def assert_same_contacts(collider, shapes, places, turns, in_order=True):
    """Returns how many contacts each pose has. Their order matters to contact sensors."""
    sides, expected = contacts_in_c(shapes, places, turns)
    contacts = jax.jit(jax.vmap(collider))(*sides)
    ours = np.stack([np.column_stack([one.dist, one.pos, one.frame.reshape(-1, 9)]) for one in contacts], axis=1)
    for place, found, theirs in zip(places, ours, expected, strict=True):
        found = found[found[:, 0] < 0]
        assert len(found) == len(theirs), place
        if not in_order:
            found, theirs = (rows[np.argsort(rows[:, 1:4] @ [1, np.e, np.pi])] for rows in (found, theirs))
        np.testing.assert_allclose(found, theirs, atol=2e-4, rtol=0, err_msg=str(place))
    return np.array([len(theirs) for theirs in expected])


@pytest.mark.parametrize("shapes", support.EXACT_PAIRS, ids=" ".join)
def test_random_poses(shapes):
    rng = np.random.default_rng(0)
    places, turns = rng.uniform(-0.2, 0.2, (400, 3)), Rotation.from_quat(rng.normal(size=(400, 4)))
    counts = assert_same_contacts(getattr(colliders, "_".join(shapes)), shapes, places, turns)
    assert 40 < np.count_nonzero(counts) < 400


@pytest.mark.parametrize(("shape", "most"), [("capsule", 2), ("cylinder", 3), ("box", 4)])
def test_a_shape_that_stands_or_lies_exactly_on_a_tilted_plane(shape, most):
    turns = Rotation.from_euler("xz", [[0, 0], [0, 30], [90, 0], [90, 30], [180, 10]], degrees=True)
    places = np.tile([0.1, 0.2, 0.043], (5, 1))
    # Rounding decides which rim of a lying cylinder comes first.
    counts = assert_same_contacts(
        getattr(colliders, f"plane_{shape}"), ("plane", shape), places, turns, shape != "cylinder"
    )
    assert counts.max() == most


@pytest.mark.parametrize(("angle", "most"), [(0, 2), (np.pi, 2), (5e-5, 2), (1e-2, 1), (1, 1)])
def test_capsules_side_by_side_and_end_to_end(angle, most):
    """The axes stay a centimetre apart: where they cross, the normal has no direction."""
    places = np.random.default_rng(0).uniform([0.03, 0.01, -0.45], [0.12, 0.1, 0.45], (300, 3))
    turns = Rotation.from_rotvec(np.tile([0, angle, 0], (300, 1)))
    counts = assert_same_contacts(colliders.capsules_side_by_side, ("capsule", "capsule"), places, turns)
    assert counts.max() == most


@pytest.mark.parametrize("name", zoo.IN_BOTH)
def test_the_pairs_that_we_vouch_for_are_those_that_are_stepped(name):
    model = copy.copy(zoo.model(name))
    model.opt.enableflags, model.opt.solver = 0, mujoco.mjtSolver.mjSOL_NEWTON  # MJX refuses the others.
    stepped = {
        (tuple(pair), key.condim) for key, geoms in pair_groups(mjx.put_model(model)).items() for pair in geoms.tolist()
    }
    assert {(pair.geoms, pair.condim) for pair in pairs.may_touch(model)} == stepped


def test_a_geom_whose_mask_is_edited_after_compiling_collides_only_once_its_body_is_too():
    model = mujoco.MjModel.from_xml_string("""<mujoco><worldbody><geom size=".1" contype="2" conaffinity="0"/>
      <body pos="0 0 .1"><freejoint/><geom size=".1"/></body></worldbody></mujoco>""")
    for masks, count in [(model.geom_conaffinity, 0), (model.body_conaffinity, 1)]:
        masks[1], data = 3, mujoco.MjData(model)
        mujoco.mj_forward(model, data)
        assert len(pairs.may_touch(model)) == data.ncon == count
