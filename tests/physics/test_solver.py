"""The vector engine's solver: its three linear solves, its laws, and what must hold between lanes."""

import functools

import jax
import mujoco
import numpy as np
import pytest

from jaxrl.compiler import Target
from jaxrl.physics.check import reference
from jaxrl.physics.simd import kernels
from jaxrl.physics.simd.solver import laws, ties

FIELDS = ("qpos", "qvel", "act", "qacc_warmstart", "ctrl")


def finger(index):
    x = 0.03 * index - 0.195
    return f"""<body pos="{x} 0 0"><joint axis="0 1 0" range="-60 60" frictionloss=".002" armature="1e-4"/>
      <geom type="capsule" size=".014" fromto="0 0 0 0 0 .1" condim="1"/></body>"""


@functools.cache
def comb():
    """A row of fingers that rub without friction, on a free base, and a cylinder that may fall on them."""
    return mujoco.MjModel.from_xml_string(f"""<mujoco><worldbody><geom type="plane" size="2 2 .1"/>
      <body pos="0 0 .02"><freejoint/><geom type="box" size=".22 .05 .02"/>{"".join(map(finger, range(14)))}</body>
      <body pos="0 0 .5"><freejoint/><geom type="cylinder" size=".03 .04" condim="4"/></body></worldbody></mujoco>""")


@functools.cache
def comb_states(count=96):
    """Returns states in which no fingers touch, or a few, or many, and some in which the cylinder lies on them."""
    model, rng, rows, kinds = comb(), np.random.default_rng(0), [], []
    data = mujoco.MjData(model)
    for index in range(count):
        mujoco.mj_resetData(model, data)
        data.qpos[2] -= rng.uniform(1e-4, 1e-3)
        data.qpos[7:21] = [rng.uniform(-2e-3, 2e-3, 14), rng.uniform(-0.03, 0.03, 14), np.linspace(0.2, -0.2, 14)][
            index % 3
        ]
        data.qpos[21:24] = [*rng.uniform(-0.01, 0.01, 2), 0.5 if index % 4 else 0.17]
        data.qpos[24:28], data.qvel = [1, *rng.uniform(-0.1, 0.1, 3)], rng.uniform(-0.1, 0.1, model.nv)
        rows.append([np.float32(getattr(data, name)) for name in FIELDS])
        mujoco.mj_forward(model, data)
        kinds.append((sum(data.contact.dim == 1), any(data.contact.dim == 4)))
    return dict(zip(FIELDS, map(np.array, zip(*rows, strict=True)), strict=True)), kinds


def stepped(model, states, substeps=2, **options):
    return jax.device_get(jax.jit(jax.vmap(kernels.build(model, (), (), substeps, **options)))(states))


def test_each_way_of_solving_agrees_with_c():
    states, kinds = comb_states()
    counts = {count for count, has_friction in kinds if not has_friction}
    assert 0 in counts and counts & {*range(2, ties.MOST)} and max(counts) > ties.MOST
    assert any(has_friction for _, has_friction in kinds)
    comparison = reference.Reference(reference.converged(comb()), 2).compare(states, stepped(comb(), states))
    assert comparison.error < 1e-4 and len(comparison.excused) <= 2


def test_no_lane_changes_a_bit_of_its_neighbours_results():
    """The large batch is shared among threads, which then also share the pool of C's colliders."""
    states, _ = comb_states()
    plain, order = stepped(comb(), states), np.random.default_rng(0).integers(96, size=1000)
    mixed = reference.rows(states, order)
    mixed["qpos"][::7, 23] = np.nan
    result, sound = stepped(comb(), mixed), np.arange(1000) % 7 != 0
    assert np.isnan(result["qvel"][~sound]).all()
    for name in ("qpos", "qvel", "qacc_warmstart"):
        np.testing.assert_array_equal(result[name][sound], plain[name][order][sound])


@pytest.mark.headline
@pytest.mark.parametrize(("width", "double"), [(4, False), (16, False), (16, True)])
def test_other_widths_agree_with_c(width, double):
    host, (states, _) = Target.host(), comb_states()
    ours = stepped(comb(), states, target=Target(host.triple, host.cpu, host.features, width), double=double)
    assert reference.Reference(reference.converged(comb()), 2).compare(states, ours).error < 1e-4


def test_a_listed_pair_within_one_link_has_no_effect():
    model = mujoco.MjModel.from_xml_string("""<mujoco><worldbody><body><joint axis="0 1 0"/><geom name="a" size=".1"/>
      <body pos=".1 0 0"><geom name="b" size=".1"/></body></body></worldbody>
      <contact><pair geom1="a" geom2="b"/></contact></mujoco>""")
    states = {name: np.float32([getattr(mujoco.MjData(model), name)]) for name in FIELDS}
    assert reference.Reference(model, 2).compare(states, stepped(model, states)).error < 1e-6


def test_the_code_grows_no_faster_than_a_chain():
    def size(joints):
        link = '<body pos=".1 0 0"><joint axis="{}" range="-1 1"/><geom type="capsule" size=".02 .04"/>'
        links = "".join(link.format("0 1 0" if index % 2 else "0 0 1") for index in range(joints))
        model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{links}{'</body>' * joints}</worldbody></mujoco>")
        return len(kernels.build(model, (), (), 1).code)

    assert size(16) < 4 * size(4)


@pytest.mark.parametrize(
    ("law", "size"),
    [
        *((laws.Bounded(3.0, *bounds), 1) for bounds in [(-np.inf, np.inf), (0.0, np.inf), (-2.0, 2.0)]),
        *((laws.Pyramid(3.0), condim) for condim in (1, 3, 4, 6)),
        *((laws.Cone(3.0, 0.7), condim) for condim in (3, 4, 6)),
    ],
)
def test_a_linearised_law_has_the_value_and_the_slope_of_its_force(law, size):
    rng = np.random.default_rng(0)
    for residual, far in rng.normal(size=(50, 2, size)) * [2, *[1] * (size - 1)]:
        hessian, bound = (np.float64(part) for part in law.linearised(residual))
        slopes = [(law.force(residual + nudge) - law.force(residual - nudge)) / 2e-6 for nudge in 1e-6 * np.eye(size)]
        np.testing.assert_allclose(hessian, -np.float64(slopes), atol=1e-6)
        np.testing.assert_allclose(bound - hessian @ residual, np.float64(law.force(residual)), atol=1e-12)
        error = abs(np.float64(law.force(far)) - (bound - hessian @ far)).max()
        assert law.misfit(residual, residual) < 1e-12 and error <= 10 * law.misfit(residual, far) + 1e-12
