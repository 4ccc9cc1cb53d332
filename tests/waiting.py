"""Waiting for what another thread or process does."""

import time
from concurrent.futures import ThreadPoolExecutor


def eventually(condition, seconds=60):
    """Wait until `condition()` holds. The limit is only there to end a test that has failed."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.005)


def in_threads(function, count):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: function(), range(count)))
