import signal

import jax
import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Most tests spend their time compiling, so LLVM skips its optimisations unless they are marked `optimised`."""
    quick = not item.get_closest_marker("optimised")
    if quick != jax.config.read("jax_disable_most_optimizations"):
        jax.config.update("jax_disable_most_optimizations", quick)
        jax.clear_caches()


@pytest.fixture(scope="session", autouse=True)
def cache_dir(tmp_path_factory):
    """One empty cache for the whole session, which subprocesses inherit. The user's own is never touched."""
    folder = tmp_path_factory.mktemp("cache")
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("xla")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXRL_CACHE_DIR", str(folder))
        yield folder


@pytest.fixture
def ctrl_c():
    """A background job starts with SIGINT ignored, and so would its children."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)
