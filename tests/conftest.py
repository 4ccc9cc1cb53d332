import os
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from spillcache import Cache
from tests.clock import Clock
from tests.peers import Peer
from tests.systems import IS_FREE_THREADED, needs_shared_memory

pytest_plugins = ["tests.left_out", "tests.cache.remote.fixtures"]
pytest.register_assert_rewrite("tests.cache.local.machine")

# A free-threaded Python warns when an import switches the GIL on, and tests expect silence of the
# interpreters that they start. tests/tiers/os/test_supported.py tests that switch itself.
if IS_FREE_THREADED:
    os.environ["PYTHON_GIL"] = "1"

# The same examples on every run, and no verdict that depends on how busy the machine is.
settings.register_profile(
    "spillcache", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
# For `pytest --hypothesis-profile=long --timeout=0`: many more examples, and new ones each time.
settings.register_profile(
    "long", settings.get_profile("spillcache"), derandomize=False, max_examples=2000
)
settings.load_profile("spillcache")


def pytest_collection_modifyitems(items):
    for item in items:
        given = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if any(type(it) is str and it == "shm" for it in given):
            item.add_marker(needs_shared_memory)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def open_cache(tmp_path):
    """Opens handles, on one directory unless given another name, and closes them afterwards."""
    handles = []

    def open_cache(name="cache", **named):
        handles.append(Cache(tmp_path / name, **named))
        return handles[-1]

    yield open_cache
    for handle in handles:
        handle.close()


@pytest.fixture
def start_peer():
    """Starts other interpreters, and kills them afterwards."""
    with ExitStack() as stack:
        yield lambda *launcher: stack.enter_context(Peer(*launcher))
