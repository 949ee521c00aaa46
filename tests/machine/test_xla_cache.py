"""The library's use of the disk cache. `jax.clear_caches` stands for a new process."""

import os
import threading
import warnings

import jax
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache

import jaxrl
from jaxrl.machine import xla_cache
from tests.toys import Steady, assert_same, small_trainer

FOLDER = "jax_compilation_cache_dir"


class Paid(Steady):
    wage = 1.0
    """A constant that a user edits in the source."""

    def step(self, key, state, action):
        state, timestep = super().step(key, state, action)
        return state, timestep.replace(reward=self.wage)


@pytest.fixture
def entries(tmp_path, monkeypatch):
    """Gives the test an empty cache, and JAX none of its own. Returns a function that lists the stored programs."""
    monkeypatch.setenv("JAXRL_CACHE_DIR", str(tmp_path))
    before = jax.config.values[FOLDER]
    jax.config.update(FOLDER, None)
    reset_cache()
    jax.clear_caches()
    yield lambda: sorted(tmp_path.glob("xla/*/*-cache"))
    jax.config.update(FOLDER, before)
    reset_cache()


@pytest.fixture
def hits():
    events = []

    def listen(event, **_):
        if event == "/jax/compilation_cache/cache_hits":
            events.append(event)

    jax.monitoring.register_event_listener(listen)
    yield events
    jax.monitoring.unregister_event_listener(listen)


def use_every_interface():
    jax.clear_caches()
    result = small_trainer(Paid(), total_steps=512).run()
    envs = jaxrl.make_vec(Paid(), 2)
    envs.reset(seed=0)
    rewards = [result.summary["members"][0]["eval_return"] / 5, jaxrl.evaluate(result.policy(), Paid()).mean / 5]
    return result.policy().params, [*rewards, *envs.step(envs.action_space.sample())[1]]


def test_a_second_script_compiles_nothing_and_an_edited_env_is_never_served_the_old_program(entries, hits, monkeypatch):
    first, stored = use_every_interface(), entries()
    names = [path.name.partition("-")[0] for path in stored]
    assert {"jit__start", "jit_chunk", "jit__score", "jit__step"} <= set(names) and names.count("jit__score") == 2
    hits.clear()
    assert_same(use_every_interface(), first)
    assert entries() == stored and len(hits) >= len(stored)
    monkeypatch.setattr(Paid, "wage", 2.0)
    assert (first[1], use_every_interface()[1]) == ([1] * 4, [2] * 4)


def test_the_users_own_programs_and_settings_are_left_alone(entries):
    settings, show, seen = dict(jax.config.values), warnings.showwarning, []

    def own_program(_):
        seen.append(jax.config.values[FOLDER])
        jax.jit(lambda x: x + len(seen))(1)

    small_trainer(Paid(), total_steps=512).run(callback=own_program)
    own_program(None)
    assert (jax.config.values, warnings.showwarning, set(seen)) == (settings, show, {None})
    assert entries() and not [path for path in entries() if "lambda" in path.name]


def compile_one():
    jax.clear_caches()
    with xla_cache.enabled():
        assert jax.jit(lambda x: 3 * x)(2) == 6


def test_a_cache_of_the_users_is_used_in_place_of_ours(entries, tmp_path):
    jax.config.update(FOLDER, str(tmp_path / "theirs"))
    compile_one()
    assert jax.config.values[FOLDER] == str(tmp_path / "theirs") and not entries()


@pytest.mark.parametrize("action", ["always", "error"])
def test_a_damaged_entry_is_replaced_in_silence(entries, hits, recwarn, action):
    warnings.simplefilter(action)
    filters = list(warnings.filters)
    compile_one()
    for path in entries():
        path.write_bytes(b"damaged")
    compile_one()
    assert not hits
    compile_one()
    assert hits and not recwarn and warnings.filters == filters


@pytest.mark.filterwarnings("error")
def test_a_folder_that_cannot_exist_does_no_harm(entries, monkeypatch):
    monkeypatch.setenv("JAXRL_CACHE_DIR", os.devnull)
    compile_one()


def test_the_cache_stays_on_until_the_last_thread_is_done(entries):
    inside, may_leave = threading.Event(), threading.Event()

    def other():
        with xla_cache.enabled():
            inside.set()
            may_leave.wait()

    with xla_cache.enabled():
        (thread := threading.Thread(target=other)).start()
        inside.wait()
    is_on = jax.config.values[FOLDER]
    may_leave.set()
    thread.join()
    assert is_on and jax.config.values[FOLDER] is None
