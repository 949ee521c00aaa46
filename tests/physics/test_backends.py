import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from jaxrl import ConfigError
from jaxrl.physics import backends
from jaxrl.physics.base import rest
from jaxrl.physics.simd.backend import SimdPhysics
from tests.physics.play import built, errors, gymnasium_model, random_play

HOPPER = gymnasium_model("hopper")

PENDULUM = """
<mujoco>
  <option {option}/>
  <worldbody>
    <geom type="plane" size="5 5 .1"/>
    <body pos="0 0 .5"><joint name="hinge" axis="0 1 0"/><geom size=".05" pos=".3 0 0"/>{geom}</body>
  </worldbody>
  <actuator><motor joint="hinge"/></actuator>
  {extra}
</mujoco>
"""


def pendulum(**parts):
    return PENDULUM.format(**{"option": "", "geom": "", "extra": "", **parts})


@pytest.fixture(scope="module")
def play():
    return random_play(HOPPER, 4, 42)[:2]


@pytest.fixture(params=["simd", "mujoco"])
def physics(request):
    return backends.load(HOPPER, 4, request.param).physics


def test_one_env_and_nested_batches_agree_bit_for_bit(physics, play):
    flat, _ = jax.vmap(physics.step)(*play)
    nested, _ = jax.vmap(jax.vmap(physics.step))(*jax.tree.map(lambda x: x.reshape(6, 7, x.shape[-1]), play))
    np.testing.assert_array_equal(nested.qvel.reshape(42, 6), flat.qvel)
    np.testing.assert_array_equal(physics.step(*jax.tree.map(lambda x: x[20], play))[0].qvel, flat.qvel[20])


def test_a_broken_env_stays_broken_silently_and_alone(physics, play, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    state, ctrl = jax.tree.map(np.copy, play)
    state.qpos[1, 3], state.qvel[5, 2], ctrl[9, 0], state.qvel[17] = np.nan, np.inf, np.nan, 1e18
    broken = np.isin(np.arange(42), [1, 5, 9, 17])
    result, clean = (np.asarray(jax.vmap(physics.step)(*inputs)[0].qvel) for inputs in ((state, ctrl), play))
    assert not (np.abs(result[broken]) < 1e10).all(axis=1).any()
    np.testing.assert_array_equal(result[~broken], clean[~broken])
    assert (list(tmp_path.iterdir()), capfd.readouterr()) == ([], ("", ""))


def test_calls_from_several_threads_do_not_mix(physics, play):
    step = jax.jit(jax.vmap(physics.step))
    scales = np.linspace(-1, 1, 24, dtype=np.float32)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda scale: np.asarray(step(play[0], scale * play[1])[0].qvel), scales))
    np.testing.assert_array_equal(together, [step(play[0], scale * play[1])[0].qvel for scale in scales])


def test_a_gradient_is_refused_with_the_reason(physics):
    with pytest.raises(NotImplementedError, match=f"gradients through `{physics.name}` physics"):
        jax.grad(lambda ctrl: physics.step(rest(HOPPER), ctrl)[0].qpos[0])(jnp.zeros(3))


@pytest.mark.accelerator
def test_mjx_multiplies_at_highest_precision_whatever_the_default():
    physics = built(HOPPER, 4, "mjx")
    with jax.default_matmul_precision("tensorfloat32"):
        program = jax.jit(physics.step).lower(rest(HOPPER), jnp.zeros(3)).as_text()
    products = re.findall(r"stablehlo\.dot_general.*", program)
    assert len(products) > 20 and all("[HIGHEST, HIGHEST]" in product for product in products)


@pytest.mark.parametrize(("platform", "name"), [("cpu", "simd"), ("gpu", "mjx"), ("tpu", "mjx")])
def test_auto_follows_the_platform(platform, name):
    choice = backends.load(mujoco.MjModel.from_xml_string(pendulum()), 1, "auto", platform)
    assert (choice.physics.name, choice.note) == (name, None)


def test_simd_on_a_gpu_is_refused():
    with pytest.raises(ConfigError, match="runs on a CPU"):
        backends.load(HOPPER, 4, "simd", "gpu")


@pytest.mark.parametrize(
    ("parts", "named"),
    [
        ({"option": 'noslip_iterations="3"'}, "no-slip solver"),
        ({"option": 'integrator="implicit"'}, "mjINT_IMPLICIT"),
    ],
)
def test_an_unsupported_feature_is_named_and_auto_moves_on(parts, named):
    model = mujoco.MjModel.from_xml_string(pendulum(**parts))
    with pytest.raises(ConfigError, match=f"physics=simd does not support .*{named}.*use physics=mujoco"):
        backends.load(model, 1, "simd")
    choice = backends.load(model, 1, "auto", "cpu")
    assert choice.physics.name == "mujoco" and named in choice.note
    assert errors(choice.physics, *random_play(choice.physics.model, 1, 20)).max() < 1e-5


def test_mjxs_limits_on_contacts_drop_none_as_in_c():
    limit = '<custom><numeric name="max_contact_points" data="1"/></custom>'
    model = mujoco.MjModel.from_xml_string(pendulum(extra=limit, geom='<geom size=".52"/>').replace(".3 0 0", ".5 0 0"))
    choice = backends.load(model, 1, "auto", "cpu")
    assert (choice.physics.name, choice.note) == ("simd", None)
    assert errors(choice.physics, *random_play(model, 1, 300, episode_steps=300)).max() < 1e-4


def test_the_kernel_follows_the_model_and_the_substeps():
    for option, substeps in [("", 1), ("", 2), ('gravity="0 0 -3"', 1)]:
        model = mujoco.MjModel.from_xml_string(pendulum(option=option))
        assert errors(SimdPhysics(model, substeps), *random_play(model, substeps, 20)).max() < 1e-5


def test_a_second_process_takes_the_kernel_from_disk_without_mjx():
    backends.load(HOPPER, 4, "simd")
    script = "import sys, jaxrl; jaxrl.Trainer('hopper', physics='simd').env; assert 'mujoco.mjx' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
