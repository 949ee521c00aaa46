import os
import sys
import threading
import types

import jax
import psutil
import pytest

from jaxrl.machine import cores


@pytest.fixture
def machine(monkeypatch):
    """Eight of sixteen cores, with a clock and loads that the test moves on."""
    it = types.SimpleNamespace(now=0.0, own=0.0, busy=[0.0] * 16, quota=float("inf"), limits=None)
    clocks = types.SimpleNamespace(monotonic=lambda: it.now, process_time=lambda: it.own)
    monkeypatch.setattr(cores, "time", clocks)
    monkeypatch.setattr(cores, "_latest", None)
    monkeypatch.setattr(cores, "_quota", lambda: it.quota)
    monkeypatch.setattr(cores, "allowed", lambda: list(range(8)))
    monkeypatch.setattr(psutil, "cpu_times", lambda percpu: [types.SimpleNamespace(user=x, system=0) for x in it.busy])
    monkeypatch.setattr(cores.crew, "limit", lambda *limits: setattr(it, "limits", limits))

    def after_a_second(own, others, devices=1):
        it.now, it.own = it.now + 1, it.own + own
        it.busy = [seconds + ((own + others) / 8 if core < 8 else 1) for core, seconds in enumerate(it.busy)]
        cores.share_out(devices)
        return it.limits

    it.after_a_second = after_a_second
    cores.share_out()
    return it


def test_the_threads_follow_the_load_of_others_on_our_own_cores(machine):
    assert machine.limits == (8, 1)
    loads = [(8, 0), (7.7, 0.3), (5, 3), (0.1, 7.9), (1, 0)]
    assert [machine.after_a_second(*load)[0] for load in loads] == [8, 8, 5, 1, 8]


@pytest.mark.parametrize(("quota", "threads"), [(0.2, 1), (1.5, 1), (2, 2), (2.9, 3), (32, 8)])
def test_a_quota_limits_the_threads(machine, quota, threads):
    machine.quota = quota
    assert machine.after_a_second(0, 0) == (threads, 1) and cores.usable() == threads


def test_devices_share_the_free_cores(machine):
    assert machine.after_a_second(2, 2, devices=3) == (2, 3)


@pytest.mark.skipif(not cores.CAN_CONFINE, reason="needs Linux")
def test_confining_moves_every_thread_and_is_undone_after_an_error():
    before = cores.allowed()

    def places():
        return {frozenset(os.sched_getaffinity(thread.id)) for thread in psutil.Process().threads()}

    with pytest.raises(KeyError), cores.confined(1):
        assert places() == {frozenset(before[:1])}
        raise KeyError
    assert places() == {frozenset(before)}


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_only_xlas_threads_take_turns_and_only_meanwhile():
    def waiting():
        return {one.id for one in psutil.Process().threads() if os.sched_getscheduler(one.id) == os.SCHED_BATCH}

    jax.jit(abs)(1.0).block_until_ready()
    before = waiting()
    with cores.taking_turns():
        assert waiting() - before and threading.get_native_id() not in waiting()
    assert waiting() == before
