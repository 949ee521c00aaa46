"""One writer to a folder, also where the file system has no locks."""

import concurrent.futures
import contextlib
import errno
import os
import subprocess
import sys
import threading

import pytest

from jaxrl.config.errors import ConfigError
from jaxrl.storage.folder import RunFolder

pytest.importorskip("fcntl")

HOLDER = """
import errno, fcntl, socket, sys
from jaxrl.storage.folder import RunFolder

def flock(*_):
    raise OSError(errno.ENOLCK, "no locks")

fcntl.flock, host = flock, sys.argv[2] or socket.gethostname()
socket.gethostname = lambda: host
with RunFolder(sys.argv[1]).locked():
    print("in", flush=True)
    input()
"""


def without_locks(monkeypatch, number=errno.ENOLCK):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", flock)


@contextlib.contextmanager
def killed_afterwards(folder, host=""):
    command = [sys.executable, "-c", HOLDER, str(folder), host]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        try:
            assert holder.stdout.readline() == "in\n"
            yield holder
        finally:
            holder.kill()


def enter(folder):
    with RunFolder(folder).locked():
        pass


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_writer_that_has_ended_leaves_nothing(tmp_path, monkeypatch, number):
    without_locks(monkeypatch, number)
    enter(tmp_path)
    with pytest.raises(ZeroDivisionError), RunFolder(tmp_path).locked():
        _ = 1 / 0
    assert {path.name for path in tmp_path.iterdir()} <= {".lock"}


def test_a_second_writer_is_refused_until_the_first_is_killed(tmp_path, monkeypatch):
    with killed_afterwards(tmp_path) as holder:
        with pytest.raises(ConfigError, match="another process is writing"):  # This one has locks, and the holder none.
            enter(tmp_path)
        without_locks(monkeypatch)
        with pytest.raises(ConfigError, match=f"another process is writing.*process {holder.pid} "):
            enter(tmp_path)
    enter(tmp_path)
    assert not list(tmp_path.glob(".writer-*"))


def test_a_writer_on_another_host_is_never_taken_for_dead(tmp_path, monkeypatch):
    without_locks(monkeypatch)
    with killed_afterwards(tmp_path, "node-7"):
        pass
    with pytest.raises(ConfigError, match="on node-7 is not that writer any more, remove ") as refusal:
        enter(tmp_path)
    os.unlink(str(refusal.value).partition("remove ")[2])  # noqa: PTH108
    enter(tmp_path)


def test_of_writers_that_start_together_at_most_one_gets_in(tmp_path, monkeypatch):
    without_locks(monkeypatch)
    start, end = threading.Barrier(4), threading.Barrier(4)

    def gets_in(_):
        start.wait()
        with contextlib.suppress(ConfigError), RunFolder(tmp_path).locked():
            end.wait()
            return True
        end.wait()
        return False

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(gets_in, range(4))) <= 1
