"""A peer that is stopped while it holds something costs a Timeout, and never a hang."""

import os
import signal
import threading
from contextlib import contextmanager

import pytest

from spillcache import Cache, Timeout
from spillcache.integrity import check
from spillcache.tiers.os.file import set_hook
from spillcache.tiers.ram.region import SharedCounter
from tests.kills.processes import Child, stop, wait_until


def stop_at(wanted, suffix):
    def hook(action, path):
        if action == wanted and path.endswith(suffix):
            set_hook(None)
            reached.set()
            stop()

    reached = threading.Event()
    set_hook(hook)
    return reached


def hold_lock(cache):
    cache.configure(durability="always")
    cache.sync()
    stop_at("sync", ".journal")
    cache.set("key", "theirs")


def hold_transaction(cache):
    with cache.transact():
        cache.set("key", "theirs")
        stop()


def hold_directory(cache):
    cache.set("key", "theirs")
    reached = stop_at("commit", ".catalog")
    cache.sync()
    while not reached.is_set():  # another process's checkpoint left nothing to do
        cache.set("key", "theirs")
        cache.sync()


def hold_lease(cache):
    cache.set("key", "theirs")
    stop_at("sync", ".partial")
    cache.compact()


each_hold = pytest.mark.parametrize(
    ("held", "hold", "call"),
    [
        ("the writer lock", hold_lock, lambda cache: cache.set("other", 1)),
        ("the writer lock", hold_lock, lambda cache: cache.get("key")),
        ("a transaction", hold_transaction, lambda cache: cache.set("other", 1)),
        ("the directory lock", hold_directory, Cache.compact),
        ("snapshot upkeep", hold_lease, Cache.compact),
    ],
    ids=["lock-write", "lock-read", "transaction", "directory", "lease"],
)


@contextmanager
def stopped_peer(cache, hold):
    cache.set("key", "ours")
    with Child(lambda: hold(Cache(cache.directory))) as peer:
        peer.wait_for_stop()
        yield peer


@each_hold
@pytest.mark.parametrize("then", [signal.SIGCONT, signal.SIGKILL], ids=["resumed", "killed"])
def test_a_stopped_peer_gives_timeout_and_then_all_goes_on(open_cache, held, hold, call, then):
    cache = open_cache()
    with stopped_peer(cache, hold) as peer:
        with pytest.raises(Timeout, match=f"waited 0.05 s for {held}"):
            call(open_cache(timeout=0.05))
        peer.send(then)
        call(cache)
        peer.wait()
    is_undone = then == signal.SIGKILL and hold is hold_transaction
    assert cache.get("key") == ("ours" if is_undone else "theirs")
    assert check(cache) == []


@each_hold
def test_ctrl_c_ends_a_wait_and_other_threads_run_meanwhile(open_cache, held, hold, call):
    def wait():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        patient = Cache(cache.directory, timeout=1000)
        stop()
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            call(patient)
        stop()
        call(patient)

    cache = open_cache()
    with Child(wait) as waiter:
        waiter.wait_for_stop()
        with stopped_peer(cache, hold):
            waiter.send(signal.SIGCONT)
            waiter.wait_for_stop()
        waiter.send(signal.SIGCONT)
        assert not waiter.wait()
    assert check(cache) == []


def test_reads_pass_a_stopped_transaction(open_cache):
    cache = open_cache(timeout=5)
    cache.hset("hash", mapping=dict.fromkeys(range(600), 1))
    with stopped_peer(cache, hold_transaction):
        assert cache.get_many(["key"]) == {"key": "ours"}
        assert (len(cache), len(cache.hgetall("hash"))) == (2, 600)


def test_opening_and_closing_time_out_behind_a_stopped_peer(open_cache):
    def try_to_open():
        with pytest.raises(Timeout, match="the directory lock"):
            Cache(cache.directory, timeout=0.05)

    cache = open_cache(timeout=0.3)
    with stopped_peer(cache, hold_directory):
        assert not Child(try_to_open).wait()
        with pytest.raises(Timeout, match="the directory lock"):
            cache.close()
    assert cache.get("key") == "theirs"


def test_writes_are_still_synced_while_a_stopped_peer_has_the_directory_lock(open_cache):
    cache = open_cache(timeout=1000, ram_limit="1MiB")
    storage = cache._backend.connection.engine().storage
    with stopped_peer(cache, hold_directory):
        cache.set_many(dict.fromkeys(range(10), 0))
        storage.region.set_counter(SharedCounter.SNAPSHOT_WANTED, storage.writer.tail_hint)
        for number in range(2):
            cache.set("meanwhile", number)
            wait_until(
                lambda: storage.region.counter(SharedCounter.SYNCED) >= storage.writer.tail_hint
            )
