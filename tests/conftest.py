import gc
import os
import signal

import jax
import pytest

# Two devices to shard over, here and in subprocesses. More would add threads, and with them other roundings.
os.environ["JAX_NUM_CPU_DEVICES"] = "2"
jax.config.update("jax_num_cpu_devices", 2)


if jax.__version_info__ < (0, 11):
    # With its older code generator, XLA compiles a quarter faster.
    os.environ["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
gc.set_threshold(100_000)  # Tracing makes many objects that live long.


def pytest_addoption(parser):
    parser.addoption("--headline", action="store_true", help="also run the tests that are marked headline")
    parser.addoption("--slow", action="store_true", help="run every test")


def pytest_collection_modifyitems(config, items):
    """The longest files go first, so that the workers end together."""
    longest = ("test_cli", "test_algorithms", "test_hosts", "test_resume", "test_trainer", "test_sweeps")
    items.sort(key=lambda item: item.path.stem not in longest)
    for item in items:
        for mark in ("slow", "headline"):
            if item.get_closest_marker(mark) and not (config.getoption("--slow") or config.getoption(f"--{mark}")):
                item.add_marker(pytest.mark.skip(reason=f"needs --{mark}"))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Most tests spend their time compiling, so LLVM skips its optimisations unless they are marked `optimised`."""
    quick = not item.get_closest_marker("optimised")
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(quick)
    if quick != jax.config.read("jax_disable_most_optimizations"):
        jax.config.update("jax_disable_most_optimizations", quick)
        jax.clear_caches()


@pytest.fixture(scope="session", autouse=True)
def cache_dir(tmp_path_factory):
    """One empty cache for the whole session, its workers and their subprocesses. The user's own is never touched."""
    home = tmp_path_factory.getbasetemp()
    home = home.parent if "PYTEST_XDIST_WORKER" in os.environ else home
    folder = home / "cache"
    jax.config.update("jax_compilation_cache_dir", str(home / "xla"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXRL_CACHE_DIR", str(folder))
        yield folder


@pytest.fixture(autouse=True)
def no_drawing(request, monkeypatch):
    """Drawing curves.png takes longer than most runs here. Each stand-in differs, so a rewrite still shows."""
    if not request.node.get_closest_marker("draws"):
        monkeypatch.setattr("jaxrl.storage.curves.draw", lambda *_: os.urandom(8))


@pytest.fixture
def ctrl_c():
    """A background job starts with SIGINT ignored, and so would its children."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)
