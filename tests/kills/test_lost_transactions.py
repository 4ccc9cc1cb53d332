"""A transaction whose region is taken from under it changes nothing."""

import threading

import pytest

from spillcache import StorageError
from tests.kills.processes import Child


def close_and_use(cache):
    cache.close()
    cache.set("other", 1)


def in_a_thread(function):
    def run(cache):
        thread = threading.Thread(target=function, args=(cache,))
        thread.start()
        thread.join()

    return run


@pytest.mark.parametrize(
    "disturb",
    [lambda cache: cache.close(), in_a_thread(close_and_use)],
    ids=["closed-here", "reopened-by-another-thread"],
)
@pytest.mark.parametrize("form", ["transact", "update_value"])
def test_no_later_write_escapes_the_transaction(open_cache, disturb, form):
    def body(_=None):
        cache.set("first", 1)
        disturb(cache)
        cache.set("second", 1)

    cache = open_cache()
    with pytest.raises(StorageError, match="changed nothing"):
        if form == "update_value":
            cache.update_value("third", body)
        else:
            with cache.transact():
                body()
    assert cache.get_many(["first", "second", "third"]) == {}
    cache.set("afterwards", 1)


def test_a_child_forked_in_a_transaction_may_open_the_cache_for_itself(open_cache):
    def read():
        assert open_cache().get("key") == "committed"

    cache = open_cache()
    cache.set("key", "committed")
    with cache.transact():
        cache.set("key", "pending")
        assert not Child(read).wait()
