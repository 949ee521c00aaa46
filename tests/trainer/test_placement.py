"""The rule by which every command takes a device and a back end, and the memory of a GPU. The GPU is a stand-in."""

import types

import jax
import pytest

import jaxrl
from jaxrl.config.request import Request
from jaxrl.envs import loading
from jaxrl.loop import memory
from jaxrl.machine import description
from jaxrl.machine.description import Card, Machine
from jaxrl.physics import backends, variables
from jaxrl.physics.check import verification
from jaxrl.physics.check.verification import Verdict
from jaxrl.physics.mujoco.backend import MujocoPhysics
from jaxrl.trainer import device_race, fitting, placement
from jaxrl.trainer.combinations import UserObjects

GPU = types.SimpleNamespace(platform="gpu", device_kind="stand-in")
HOPPER = loading.make_env("hopper", {}, None)[0]
TINY = {"preset": "sb3", "num_envs": 2, "algo.hidden": "[4]", "algo.rollout_steps": 4, "algo.batch_size": 8}


@pytest.fixture
def errors(monkeypatch):
    """Has C MuJoCo stand for every back end. Returns the error that the check finds in each, by name and batch."""
    found = {}

    def build(model, job, platform, backend, double=False):
        stand_in = type("StandIn", (MujocoPhysics,), {"name": backend, "scratch_bytes": lambda _, envs: 1000 * envs})
        return stand_in(model, job.substeps, job.reads, job.given)

    def verdict(physics, ranges, platform, batches=()):
        return Verdict(found.get((physics.name, *batches), found.get(physics.name, 0)), "qvel")

    monkeypatch.setattr(backends, "_CHOSEN", {})
    monkeypatch.setattr(backends, "_build", build)
    monkeypatch.setattr(verification, "verdict", verdict)
    return found


@pytest.fixture
def driver(monkeypatch):
    """Gives the machine a GPU. Returns a function that sets the version of its driver."""

    def with_driver(version):
        card = Card("H100", version, 9.0)
        here = Machine(backend="gpu", plugins=("xla_cuda12",), cards=(card,), warp_version="1.20.1")
        monkeypatch.setattr(description, "describe", lambda **_: here)

    monkeypatch.setattr(backends, "_keeps_warp_from_gpu", backends._keeps_warp_from_gpu.__wrapped__)
    monkeypatch.setattr(placement, "find_device", lambda name: jax.devices("cpu")[0] if name == "cpu" else GPU)
    with_driver(580)
    return with_driver


def settled(**settings):
    _, device, where = placement.settle(HOPPER, Request.read({"env": "hopper", **settings}))
    return device.platform, where["physics"]


@pytest.mark.filterwarnings("ignore:using")
@pytest.mark.parametrize(
    ("wrong", "settings", "taken"),
    [
        ([], {}, ("gpu", "warp")),
        (["warp"], {}, ("gpu", "mjx")),
        (["warp", "mjx"], {}, ("cpu", "simd")),
        (["warp", "mjx"], {"device": "gpu"}, ("gpu", "mujoco")),
        (["warp", "mjx", "simd"], {}, ("gpu", "mujoco")),
        ([], {"physics": "simd"}, ("cpu", "simd")),
    ],
)
def test_a_command_takes_warp_then_mjx_then_simd_then_c(errors, driver, wrong, settings, taken):
    errors.update(dict.fromkeys(wrong, 1.0))
    assert settled(**settings) == taken


def test_auto_passes_over_a_warp_that_leaves_most_steps_to_c(errors, driver, monkeypatch):
    monkeypatch.setattr(verification, "verdict", lambda *_: Verdict(0, "qvel", redone=0.6))
    with pytest.warns(UserWarning, match="using `mjx` physics.*`warp` leaves 60% of this model's steps"):
        assert settled() == ("gpu", "mjx")


def test_a_warp_that_the_driver_cannot_run_is_not_tried(errors, driver):
    driver(550)
    assert settled() == ("gpu", "mjx")
    with pytest.raises(jaxrl.ConfigError, match=r"physics=warp cannot run here: .* needs driver 580"):
        settled(physics="warp")


@pytest.mark.parametrize(("wrong", "device"), [([], "auto"), (["warp", "mjx"], "cpu")])
def test_a_search_follows_the_same_rule_and_its_device_stays_open(errors, driver, monkeypatch, wrong, device):
    errors.update(dict.fromkeys(wrong, 1.0))
    belongs = placement.belongs_on_cpu
    monkeypatch.setattr(placement, "find_device", lambda _: jax.devices("cpu")[0])  # A plan computes on its device.
    monkeypatch.setattr(placement, "belongs_on_cpu", lambda env, physics, _: belongs(env, physics, GPU))
    request, plan = device_race.untimed_plan(Request.read({"env": "hopper"}), UserObjects())
    assert request.get("device") == plan.request.get("device") == device and "device" in plan.automatic


def test_a_named_back_end_that_fails_the_check_is_refused_unless_that_is_allowed(errors, monkeypatch):
    errors["mjx"] = 0.02
    with pytest.raises(jaxrl.ConfigError, match=rf"2.0e-02 in qvel.*use physics=mujoco.*{variables.ALLOW_INEXACT}=1"):
        settled(physics="mjx")
    monkeypatch.setenv(variables.ALLOW_INEXACT, "1")
    with pytest.warns(UserWarning, match="physics=mjx differs from C MuJoCo"):
        assert settled(physics="mjx") == ("cpu", "mjx")


def test_a_stored_run_goes_on_with_the_back_end_that_it_named(errors, tmp_path):
    jaxrl.Trainer("hopper", physics="mjx", total_steps=8, eval_episodes=0, **TINY).run(tmp_path / "run")
    errors["mjx"] = 0.02
    backends._CHOSEN.clear()
    with pytest.warns(UserWarning, match="physics=mjx differs from C MuJoCo"):
        summary = jaxrl.Trainer(resume=tmp_path / "run", physics="mjx", total_steps=16).run().summary
    assert (summary["physics"], summary["steps"]) == ("mjx", 16)


def test_warp_is_checked_with_the_envs_of_all_members_that_train_together(errors):
    population = jaxrl.Trainer("hopper", physics="warp", num_seeds=3, **TINY)._first
    programs = types.SimpleNamespace(width=3, num_devices=1, working_bytes=0)
    errors["warp", 2] = 1.0
    fitting.check(population, programs)
    errors["warp", 6] = 1.0
    with pytest.raises(jaxrl.ConfigError, match="physics=warp differs from C MuJoCo"):
        fitting.check(population, programs)
    assert fitting._outside_jax(population) == 2000


def card(preallocated):
    """Has 16 GB, of which JAX may take 12."""
    stats = {"bytes_limit": 12 * 10**9, "pool_bytes": 12 * 10**9 if preallocated else 10**6}
    return types.SimpleNamespace(platform="gpu", memory_stats=lambda: stats)


def test_what_warp_allocates_beside_jax_is_counted():
    state, gigabyte = jaxrl.Trainer("cartpole", **TINY)._first.shapes, 10**9
    fitting_members = [
        memory.members_that_fit(card(preallocated), state, gigabyte, outside)
        for preallocated, outside in [(True, 0), (True, gigabyte), (False, gigabyte)]
    ]
    assert fitting_members == [int(0.8 * 12), int(0.8 * 4), int(0.8 * 8)]
    memory.check(card(False), state, gigabyte, outside=5 * gigabyte)
    with pytest.raises(jaxrl.ConfigError, match=r"Warp needs 5.0 GB.*left it 4.0: set XLA_PYTHON_CLIENT_PREALLOCATE"):
        memory.check(card(True), state, gigabyte, outside=5 * gigabyte)
    with pytest.raises(jaxrl.ConfigError, match=r"needs 17.0 GB of memory, and 16.0 are free: num_envs=1 "):
        memory.check(card(False), state, gigabyte, outside=16 * gigabyte)
