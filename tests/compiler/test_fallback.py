"""On a machine where LLVM cannot be loaded, or cannot compile or link, everything runs without kernels and says why."""

import re
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.compiler import Target, Unsupported, cached_kernel, xla_abi
from jaxrl.kernels import layers, primitives
from jaxrl.machine import findings, hardware
from jaxrl.networks import fused
from jaxrl.networks.layers import MLP
from jaxrl.physics import backends, models

X = jax.ShapeDtypeStruct((2,), np.float32)
MODEL = "<mujoco><worldbody><body><joint type='slide'/><geom size='.137'/></body></worldbody></mujoco>"
"""Of a size that no other test has, since a process remembers the physics of each model."""


def no_library(monkeypatch):
    monkeypatch.setitem(sys.modules, "llvmlite.binding", None)
    return "LLVM cannot be loaded .*llvmlite.binding"


def other_dialect(monkeypatch):
    monkeypatch.setattr(Target, "_ways_to_wait", lambda _: "\nwords of another LLVM")
    return "LLVM cannot compile .*parsing error"


def missing_function(monkeypatch):
    ways = Target._ways_to_wait
    monkeypatch.setattr(Target, "_ways_to_wait", lambda self: ways(self).replace("sched_yield", "no_such_function"))
    return "LLVM cannot link .*Failed to materialize"


def no_header(monkeypatch):
    monkeypatch.setattr(jax.ffi, "include_dir", lambda: "nowhere")
    monkeypatch.setattr(xla_abi, "version", xla_abi.version.__wrapped__)
    return "jaxlib, which lacks the header .*c_api.h"


@pytest.fixture(params=[no_library, other_dialect, missing_function, no_header])
def reason(request, monkeypatch, tmp_path):
    """Breaks the machine, and gives a pattern for the reason."""
    monkeypatch.setenv("JAXRL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(primitives, "_warned", False)
    for name in ("forward", "backward"):  # They would remember kernels from before.
        monkeypatch.setattr(layers, name, getattr(layers, name).__wrapped__)
    return request.param(monkeypatch)


def test_a_kernel_is_refused_with_the_same_reason_each_time(reason):
    for _ in range(2):
        with pytest.raises(Unsupported, match=reason):
            cached_kernel(b"double", lambda x: 2 * x, [X], X)


def test_a_network_runs_in_plain_jax_with_one_warning(reason):
    network, x = MLP((4,), 1), np.ones((3, 2), "f")
    params = jax.tree.map(jnp.ones_like, jax.eval_shape(network.init, jax.random.key(0), x))
    with fused.use_kernels(), pytest.warns(UserWarning, match=f"networks in plain JAX.*{reason}") as told:
        warnings.simplefilter("always")
        value, gradient = jax.jit(jax.value_and_grad(lambda x: network.apply(params, x).sum()))(x)
    assert len(told) == 1 and value == 3 * (4 * 3 + 1)
    np.testing.assert_array_equal(gradient, np.full((3, 2), 4))


def test_doctor_names_the_reason_and_still_describes_the_machine(reason):
    (finding,) = findings.check_kernels()
    assert finding.id == "kernels" and re.search(reason, finding.message)
    assert hardware.hardware()["cpu"]


def test_doctor_finds_nothing_wrong_with_this_machines_kernels():
    assert findings.check_kernels() == []


@pytest.mark.parametrize("reason", [missing_function], indirect=True)
def test_physics_falls_back_with_the_reason(reason, tmp_path):
    (tmp_path / "ball.xml").write_text(MODEL)
    choice = backends.load(models.load(tmp_path / "ball.xml"), 1, "auto", "cpu")
    assert choice.physics.name == "mujoco" and re.search(reason, choice.note)
