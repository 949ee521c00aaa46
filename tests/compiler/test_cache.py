import dataclasses
import errno
import os
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
from jax._src.lru_cache import LRUCache

from jaxrl.compiler import Target, cache, cached_kernel, cached_program, pipeline
from jaxrl.config.errors import ConfigError
from jaxrl.machine import xla_cache

X = jax.ShapeDtypeStruct((2,), np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXRL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def was_built(identity=b"double", **options):
    builds = []
    kernel = cached_program(identity, lambda x: builds.append(1) or 2 * x, [X], X, **options)
    np.testing.assert_array_equal(kernel(np.float32([1, 2])), [2, 4])
    return bool(builds)


def test_a_kernel_is_built_once():
    assert [was_built(), was_built()] == [True, False]


def test_a_jax_function_whose_kernel_is_cached_is_not_traced():
    cached_kernel(b"triple", lambda x: 3 * x, [X], X)
    kernel = cached_kernel(b"triple", lambda x: pytest.fail("it was traced"), [X], X)
    np.testing.assert_array_equal(kernel(np.float32([1, 2])), [3, 6])


def test_the_key_covers_the_function_the_cpu_and_the_libraries(monkeypatch):
    host = Target.host()
    assert was_built()
    assert was_built(b"another")
    assert was_built(fast_math=True)
    assert was_built(target=dataclasses.replace(host, width=host.width * 2))
    assert was_built(target=dataclasses.replace(host, features=""))
    monkeypatch.setattr(pipeline.metadata, "version", lambda _: "99")
    monkeypatch.setattr(pipeline, "_own_fingerprint", pipeline._own_fingerprint.__wrapped__)  # As in a new process.
    assert was_built()


def test_the_fingerprint_follows_the_code(tmp_path):
    prints = set()
    for text in ("a = 1", "a = 2"):
        (tmp_path / "module.py").write_text(text)
        prints.add(pipeline.fingerprint(tmp_path, []))
    assert len(prints) == 2


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:99] + bytes([b[99] ^ 1]) + b[100:]])
def test_a_damaged_entry_is_rebuilt(folder, damage):
    was_built()
    (entry,) = folder.rglob("*.kernel")
    entry.write_bytes(damage(entry.read_bytes()))
    assert [was_built(), was_built()] == [True, False]


def test_a_read_only_cache_is_read_and_left_alone(folder, monkeypatch):
    def refuse(*_):  # Permission bits would not stop root.
        raise OSError(errno.EROFS, "Read-only file system")

    was_built()
    monkeypatch.setattr(Path, "write_bytes", refuse)
    assert [was_built(), was_built(b"new"), was_built(b"new")] == [False, True, True]
    assert len(list((folder / "kernels").iterdir())) == 1


def test_a_cache_folder_that_cannot_exist_does_no_harm(folder):
    folder.write_text("a file in the way")
    assert [was_built(), was_built()] == [True, True]


def test_writers_at_once_never_show_half_an_entry(folder):
    code = b"x" * 3_000_000
    cache.write("key", code)
    with ThreadPoolExecutor(2) as pool:  # They share no lock, and hold no GIL while they write, just as processes.
        writes = [pool.submit(cache.write, "key", code) for _ in range(60)]
        while not all(write.done() for write in writes):
            assert cache.read("key") == code
    assert [write.exception() for write in writes] == [None] * 60
    assert [path.name for path in (folder / "kernels").iterdir()] == ["key.kernel"]


def test_a_user_without_a_home_folder_gets_no_cache_and_no_stray_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXRL_CACHE_DIR", "~no-such-user/cache")
    monkeypatch.chdir(tmp_path)
    assert [was_built(), was_built()] == [True, True]
    assert not cache.is_writable() and not cache.entries() and not list(tmp_path.iterdir())


def test_a_url_does_not_become_a_local_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXRL_CACHE_DIR", "gs://bucket/cache")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match="JAXRL_CACHE_DIR=gs://bucket/cache is a URL"):
        was_built()
    assert not list(tmp_path.iterdir())


def plant(folder, name, days_unused):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.write_bytes(bytes(10_000))
    os.utime(path, (time.time() - 86_400 * days_unused,) * 2)


def test_a_full_cache_loses_what_has_gone_unused_for_longest_and_no_file_of_the_users(folder, monkeypatch):
    cache.write("used", bytes(10_000))
    kept = {"kernels/used.kernel": 9, "xla/cpu/jit_new-1-cache": 1, "notes.txt": 9, "kernels/mine.c": 9}
    lost = {"kernels/old.kernel": 3, f"kernels/draft.{32 * 'a'}": 2, "xla/another-cpu/jit_old-2-cache": 4}
    for name, days in (kept | lost | {"last-trimmed": 1}).items():
        plant(folder, name, days)
    assert cache.read("used")
    monkeypatch.setattr(cache, "MOST_BYTES", 35_000)
    cache.write("new", bytes(10_000))
    left = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    assert left == {*kept, "kernels/new.kernel", "last-trimmed"}


def test_warps_modules_count_and_go_whole(folder, monkeypatch):
    for module, days in {"wp_old_1": (9, 9), "wp_read_lately_2": (9, 1), "mine": (9, 9)}.items():
        for name, unused in zip(("code.cpp", "code.o"), days, strict=True):
            plant(folder, f"warp/1.20.1/{module}/{name}", unused)
    plant(folder, "warp/1.20.1/lto/old.lto", 5)
    assert [entry.size for entry in cache.entries()] == [20_000, 10_000, 20_000]
    monkeypatch.setattr(cache, "MOST_BYTES", 25_000)
    cache.trim()
    left = {path.name: len(list(path.iterdir())) for path in (folder / "warp/1.20.1").iterdir()}
    assert left == {"wp_read_lately_2": 2, "mine": 2, "lto": 0}


def test_a_launch_trims_the_programs_that_jax_stored_but_not_twice_in_an_hour(folder, monkeypatch):
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(cache, "MOST_BYTES", 0)
    for left in (0, 1):
        LRUCache(str(folder / "xla" / "cpu"), max_size=-1).put("jit_step-0", b"a program")
        xla_cache.enable()
        assert len(list(folder.glob("xla/cpu/*"))) == left


def test_a_wrong_result_shape_is_refused():
    with pytest.raises(TypeError, match="returns"):
        cached_kernel(b"sum", lambda x: x.sum(), [X], X)
