"""The vector colliders against C MuJoCo's contacts, in every pose."""

import jax
import mujoco
import numpy as np
import pytest

from jaxrl.physics import support
from jaxrl.physics.check import reference
from jaxrl.physics.models import pairs
from jaxrl.physics.simd import kernels
from jaxrl.physics.simd.collision.colliders import supports
from tests.physics import meetings, poses

SIZES = {
    "plane": ("1 1 1", None),
    "sphere": (".08", ".11"),
    "capsule": (".05 .2", ".07 .1"),
    "ellipsoid": (".1 .06 .08", ".05 .1 .15"),
    "cylinder": (".06 .1", ".12 .07"),
    "box": (".2 .15 .05", ".05 .1 .15"),
}
ON_GROUND = {
    "sphere": 'type="sphere" size=".025"',
    "large sphere": 'type="sphere" size=".12"',
    "capsule": 'type="capsule" size=".02 .08"',
    "box": 'type="box" size=".09 .04 .015"',
}
GROUND = 'type="hfield" hfield="ground" pos=".1 .2 -.3" euler="3 0 20"'
PEBBLE = 'builtin="supersphere" params="9 .6 1.3" scale=".05 .08 .11"'
MESH = 'type="mesh" mesh="mesh"'
LENGTHS = [100, pytest.param(2000, marks=pytest.mark.slow)]


def two_geoms(shapes, margin=0.0, turn="20 25 0", **more):
    first, second = (
        MESH if shape == "mesh" else f'type="{shape}" size="{SIZES[shape][side]}"' for side, shape in enumerate(shapes)
    )
    return poses.model(f'{first} euler="{turn}"', second, margin, mesh=PEBBLE, **more)


def compare(model, number, kinds=(poses.by_chance, poses.nearly_flush, poses.settling), **more):
    rng = np.random.default_rng(0)
    states = np.concatenate([kind(model, number, rng) for kind in kinds])
    outcome = meetings.compare(model, pairs.may_touch(model)[0].shapes, states, **more)
    assert not outcome.wrong.any(), states[outcome.wrong]
    assert 0.2 < np.mean(outcome.counts > 0) < 1 or kinds == [poses.lined_up]
    return outcome


@pytest.mark.parametrize("number", LENGTHS)
@pytest.mark.parametrize(("margin", "double"), [(0, False), (0.01, True)])
@pytest.mark.parametrize(("shapes", "most"), [(("box", "box"), 5), (("capsule", "box"), 2)])
def test_boxes(shapes, most, margin, double, number):
    outcome = compare(two_geoms(shapes, margin, "0 0 25"), 3 * number, double=double)
    assert outcome.counts.max() >= most
    assert outcome.left_to_c.mean() < 0.03
    assert outcome.excused.mean() < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("shapes", support.EXACT_PAIRS, ids=" ".join)
def test_the_pairs_that_mjx_shares(shapes):
    outcome = compare(two_geoms(shapes, 0.01), 500)
    assert not outcome.left_to_c.any()
    assert outcome.excused.mean() < 0.01


@pytest.mark.parametrize("shapes", [("box", "box"), ("capsule", "box"), ("capsule", "capsule")], ids=" ".join)
def test_geoms_that_are_exactly_lined_up(shapes):
    """C jumps here at the least turn, which would excuse anything. But models start so, and sliders keep them so."""
    sizes = {"box": ".05 .1 .15", "capsule": ".05 .12"}
    model = poses.model(*(f'type="{shape}" size="{sizes[shape]}"' for shape in shapes))
    outcome = compare(model, 200, [poses.lined_up])
    assert not outcome.excused.any()
    assert outcome.counts[~outcome.left_to_c].max() == (4 if shapes[0] == "box" else 2)


@pytest.mark.parametrize("number", LENGTHS)
@pytest.mark.parametrize(
    ("shape", "ground", "margin"),
    [
        *(
            ("sphere", "steps", 0),
            ("large sphere", "noise", 0.004),
            ("capsule", "steps", 0),
            ("capsule", "dunes", 0.004),
        ),
        *(("box", ground, 0) for ground in poses.GROUNDS),
    ],
)
def test_height_fields(shape, ground, margin, number):
    outcome = compare(poses.model(GROUND, ON_GROUND[shape], margin, ground), number)
    assert outcome.counts[~outcome.left_to_c].max() >= 2
    assert outcome.left_to_c.mean() < 0.15
    assert outcome.excused.mean() < 0.01


@pytest.mark.parametrize("shape", ["sphere", "box"])
def test_a_geom_that_is_level_on_flat_ground_and_over_the_points_of_its_grid(shape):
    model, rng = poses.model('type="hfield" hfield="ground"', ON_GROUND[shape], 0, "steps"), np.random.default_rng(0)
    model.hfield_data = 0
    places = np.concatenate([rng.uniform(-0.5, 0.5, (50, 2)), rng.integers(-8, 8, (50, 2)) * [0.06, 0.05]])
    heights = model.geom_aabb[1, 5] - rng.uniform(1e-4, 2e-3, 100)
    states = np.float32(np.column_stack([places, heights, np.tile([1, 0, 0, 0], (100, 1))])).astype(float)
    outcome = meetings.compare(model, ("hfield", shape), states)
    assert outcome.counts.all()
    assert not (outcome.wrong | outcome.excused).any()
    assert outcome.left_to_c.mean() < 0.15


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["sphere", "capsule", "box"])
def test_no_lane_depends_on_its_neighbours_even_if_those_are_not_finite(shape):
    model, rng = poses.model(GROUND, ON_GROUND[shape], 0, "steps"), np.random.default_rng(0)
    data, both = mujoco.MjData(model), []
    for data.qpos in poses.nearly_flush(model, 400, rng):
        mujoco.mj_kinematics(model, data)
        both.append(np.column_stack([data.geom_xpos, data.geom_xmat]))
    both = np.float32(both)
    both[::7, 1, 0], both[::11, 1, 1] = np.nan, 1e30
    collide, order = meetings.kernel(model, ("hfield", shape), [(0, 1)]), rng.permutation(400)
    (left, lengths, rows), shuffled = (
        jax.device_get(collide(np.zeros(400, np.float32), x)) for x in (both, both[order])
    )
    used = np.arange(meetings.ROOM) < lengths[order, None]
    assert used.sum() > 200
    np.testing.assert_array_equal((left[order], lengths[order]), shuffled[:2])
    np.testing.assert_array_equal(rows[order][used], shuffled[2][used])


def test_geoms_on_sliders_whose_turn_is_known_when_compiling():
    sliders = "".join(f'<joint type="slide" axis="{axis}"/>' for axis in ("1 0 0", "0 1 0", "0 0 1"))
    model = mujoco.MjModel.from_xml_string(f"""
        <mujoco>
          <asset><hfield name="ground" nrow="10" ncol="14" size=".5 .5 .02 .2" elevation="{"0 1 4 2 2 " * 28}"/></asset>
          <worldbody>
            <geom type="hfield" hfield="ground"/>
            <body>{sliders}<geom type="box" size=".06 .04 .03"/></body>
            <body>{sliders}<geom type="box" size=".05 .04 .02"/></body>
            <body>{sliders}<geom type="capsule" size=".02 .04" euler="0 70 0"/></body>
          </worldbody>
        </mujoco>""")
    low, high = (
        [-0.05, -0.05, 0.04, -0.05, -0.05, 0.08, -0.05, -0.05, 0.12],
        [0.05, 0.05, 0.05] + [0.05, 0.05, 0.14] * 2,
    )
    qpos = np.random.default_rng(0).uniform(low, high, (64, 9)).astype(np.float32)
    states = {"qpos": qpos, "qvel": 0 * qpos, "qacc_warmstart": 0 * qpos, "act": qpos[:, :0], "ctrl": qpos[:, :0]}
    expected = reference.Reference(reference.converged(model), 1, ()).step(states)
    assert (expected["qvel"][:, 2::3] > 0).any(axis=0).all()
    np.testing.assert_allclose(jax.vmap(kernels.build(model, (), (), 1))(states)["qvel"], expected["qvel"], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("ground", ["steps", "noise"])
def test_a_box_whose_sides_are_parallel_to_the_walls_of_the_prisms(ground):
    model, rng = poses.model('type="hfield" hfield="ground"', ON_GROUND["box"], 0, ground), np.random.default_rng(0)
    turns = poses.Rotation.create_group("O")[rng.integers(24, size=2000)]
    states = poses.touching(model, turns, 10 ** rng.uniform(-4, -2.5, 2000), rng)
    outcome = meetings.compare(model, ("hfield", "box"), states)
    assert not (outcome.wrong | outcome.excused).any()
    assert outcome.left_to_c.mean() < 0.5


def test_more_contacts_with_a_height_field_than_c_has_room_for_are_left_to_c():
    model = poses.model('type="hfield" hfield="ground"', 'type="cylinder" size=".25 .05"', 0, "steps")
    model.hfield_data = 0
    qpos = np.float32([[0.01, 0.02, 0.049, 1, 0, 0, 0], [0.01, 0.02, 0.249, 0.7, 0.7, 0, 0]])
    data = mujoco.MjData(model)
    flat, on_its_side = (len(meetings.contacts_in_c(model, data, pose, [(0, 1)])[0]) for pose in qpos)
    assert 0 < on_its_side < flat == mujoco.mjMAXCONPAIR
    still, none = np.zeros((2, 6), np.float32), qpos[:, :0]
    states = {"qpos": qpos, "qvel": still, "qacc_warmstart": still, "act": none, "ctrl": none}
    qvel = jax.vmap(kernels.build(model, (), (), 1))(states)["qvel"]
    np.testing.assert_allclose(qvel, reference.Reference(reference.converged(model), 1).step(states)["qvel"], atol=1e-4)


def test_a_box_on_a_height_field_has_one_contact_for_each_prism_without_multiccd():
    option = '<option><flag multiccd="disable"/></option>'
    outcome = compare(
        poses.model(GROUND, ON_GROUND["box"], 0, "noise", option=option), 100, [poses.nearly_flush, poses.by_chance]
    )
    assert outcome.left_to_c.mean() < 0.15


@pytest.mark.parametrize(
    ("second", "margin", "option"),
    [
        (MESH, 0.004, ""),
        (ON_GROUND["box"], 0.004, ""),
        (ON_GROUND["sphere"], 0, '<option><flag nativeccd="disable"/></option>'),
    ],
    ids=["mesh", "box with a margin", "libccd"],
)
def test_what_has_no_closed_form_on_a_height_field_goes_to_c_unless_it_is_clear(second, margin, option):
    model, rng = poses.model(GROUND, second, margin, "dunes", PEBBLE, option), np.random.default_rng(0)
    states = poses.by_chance(model, 100, rng)
    states = np.concatenate([states, states + np.eye(7)[2] * model.geom_rbound[1]])
    outcome = meetings.compare(model, pairs.may_touch(model)[0].shapes, states)
    assert outcome.counts[:100].any()
    assert outcome.left_to_c[outcome.counts > 0].all()
    assert outcome.left_to_c[100:].mean() < 0.1


def test_geoms_at_the_rims_and_undersides_of_two_height_fields():
    model = mujoco.MjModel.from_xml_string(f"""
        <mujoco>
          <asset>
            <hfield name="unused" nrow="2" ncol="2" size="1 1 1 1"/>
            <hfield name="a" nrow="9" ncol="12" size=".4 .3 .05 .04" elevation="{"1 3 2 0 " * 27}"/>
            <hfield name="b" nrow="10" ncol="7" size=".3 .4 .08 .2" elevation="{"0 1 4 2 2 " * 14}"/>
          </asset>
          <worldbody>
            <geom type="hfield" hfield="a"/><geom type="hfield" hfield="b" pos=".1 0 0" euler="0 10 40"/>
            <body><freejoint/><geom type="box" size=".03 .02 .04"/></body>
          </worldbody>
        </mujoco>""")
    rng = np.random.default_rng(0)
    places, turns = rng.uniform([-0.5, -0.5, -0.1], [0.5, 0.5, 0.15], (1000, 3)), rng.normal(size=(1000, 4))
    outcome = meetings.compare(model, ("hfield", "box"), np.float32(np.hstack([places, turns])).astype(float))
    assert not outcome.wrong.any()
    for lanes in (outcome.left_to_c, ~outcome.left_to_c):
        assert (lanes & (outcome.counts > 0)).reshape(-1, 2).sum(axis=0).min() > 10


@pytest.mark.parametrize("number", LENGTHS)
@pytest.mark.parametrize(
    "shapes",
    [
        ("plane", "mesh"),
        ("sphere", "ellipsoid"),
        ("capsule", "cylinder"),
        ("cylinder", "box"),
        ("box", "mesh"),
        ("mesh", "mesh"),
    ],
    ids=" ".join,
)
def test_c_gets_every_pair_that_touches_and_few_that_are_apart(shapes, number):
    model, rng = two_geoms(shapes, 0.002), np.random.default_rng(0)
    turns = poses.Rotation.random(2 * number, rng=rng)
    states = poses.touching(model, turns, np.repeat([1e-5, -0.02], number), rng)
    outcome = meetings.compare(model, shapes, states)
    assert outcome.counts[:number].mean() > 0.9
    assert outcome.left_to_c[outcome.counts > 0].all()
    assert outcome.left_to_c[number:].mean() < 0.1


def test_a_table_of_extremes_bounds_its_mesh_at_every_place_in_each_cell():
    rng, cells = np.random.default_rng(0), supports._CELLS
    vertices = np.float32(rng.normal(size=(30, 3)))
    table = supports._extremes(vertices).reshape(3, 2, cells, cells, 4)
    across = (np.moveaxis(np.mgrid[:cells, :cells], 0, -1) + rng.uniform(size=(cells, cells, 2))) * 2 / cells - 1
    directions = np.concatenate([across, -np.ones((cells, cells, 1))], axis=-1)
    reach, inner = (directions @ vertices.T).max(axis=-1), (directions * table[2, 1, ..., :3]).sum(axis=-1)
    assert (reach > inner + 1e-3).any()
    assert (reach <= inner + table[2, 1, ..., 3] + 1e-5).all()
