import dataclasses
import errno
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxrl.simd import Target, cache, cached_kernel, compiler

X = jax.ShapeDtypeStruct((2,), np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXRL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def was_built(identity=b"double", **options):
    builds = []
    kernel = cached_kernel(identity, lambda: builds.append(1) or (lambda x: 2 * x), [X], X, **options)
    np.testing.assert_array_equal(kernel(np.float32([1, 2])), [2, 4])
    return bool(builds)


def test_a_kernel_is_built_once():
    assert [was_built(), was_built()] == [True, False]


def test_the_key_covers_the_function_the_cpu_and_the_libraries(monkeypatch):
    host = Target.host()
    assert was_built()
    assert was_built(b"another")
    assert was_built(fast_math=True)
    assert was_built(target=dataclasses.replace(host, width=host.width * 2))
    assert was_built(target=dataclasses.replace(host, features=""))
    monkeypatch.setattr(compiler.metadata, "version", lambda _: "99")
    assert was_built()


def test_the_fingerprint_follows_the_code(tmp_path):
    prints = set()
    for text in ("a = 1", "a = 2"):
        (tmp_path / "module.py").write_text(text)
        prints.add(compiler.fingerprint(tmp_path, []))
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


def test_processes_writing_at_once_never_show_half_an_entry(folder):
    code = b"x" * 3_000_000
    cache.write("key", code)
    script = "from jaxrl.simd import cache\nfor _ in range(150): cache.write('key', b'x' * 3_000_000)"
    writers = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(2)]
    while any(writer.poll() is None for writer in writers):
        assert cache.read("key") == code
    assert [writer.returncode for writer in writers] == [0, 0]
    assert [path.name for path in (folder / "kernels").iterdir()] == ["key.kernel"]


def test_a_wrong_result_shape_is_refused():
    with pytest.raises(TypeError, match="returns"):
        cached_kernel(b"sum", lambda: lambda x: x.sum(), [X], X)
