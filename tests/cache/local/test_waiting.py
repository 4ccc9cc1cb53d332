"""Waiters sleep until they are woken, in turn, with a futex and in the portable form."""

import asyncio
import os
import signal
import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial

import pytest

from spillcache import AsyncCache, Cache
from spillcache.compat import diskcache
from spillcache.local import maintenance
from spillcache.local.engine.flash_gc import FlashGC
from spillcache.local.waits import LocalWait
from spillcache.tiers.files.maintenance_leases import MaintenanceTask
from spillcache.tiers.os import system
from spillcache.tiers.os.file import set_hook
from spillcache.tiers.ram.region import SharedCounter
from spillcache.tiers.waiting import relay, waiter
from tests.kills.processes import Child, die, run_script, stop
from tests.systems import needs_linux
from tests.waiting import eventually, waiters_in

FOR_EVER = 1000
PATIENCE = 30
FORMS = [pytest.param("futex", marks=needs_linux), "pipes"]


@pytest.fixture(params=FORMS)
def cache(request, open_cache, monkeypatch):
    monkeypatch.setattr(system.current, "has_futex", request.param == "futex")
    # The maintenance thread waits for locks too, and would be counted as a test's waiter.
    monkeypatch.setattr(maintenance, "tick", lambda *_: False)
    return open_cache(timeout=FOR_EVER)


@pytest.fixture
def only_wakeups(monkeypatch):
    """No sleep ends by itself, so a wait that ends was woken; and nobody is late for a turn."""
    monkeypatch.setattr(waiter, "FIRST_PAUSE", FOR_EVER)
    monkeypatch.setattr(waiter, "GRACE_US", FOR_EVER * 10**6)


def start_waiting(cache, call):
    """Make a call on a thread, and return its future once it sleeps."""
    future, before = Future(), waiters_in(cache)

    def run():
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    eventually(lambda: waiters_in(cache) > before or future.done())
    time.sleep(0.02)
    assert not future.done(), future.result()
    return future


# Each of these holds something in another process, and stops there.


def hold_writer_lock(cache):
    def stop_in_sync(action, path):
        if action == "sync" and path.endswith(".journal"):
            set_hook(None)
            stop()

    cache.configure(durability="always")
    cache.sync()
    set_hook(stop_in_sync)
    cache.set("held", 1)


def hold_transaction(cache):
    with cache.transact():
        stop()


def hold_lock(cache):
    with cache.lock("lock", FOR_EVER):
        stop()


def hold_computation(cache):
    cache.get_or_set("computed", lambda: stop() or "theirs")


def hold_item(cache):
    stop()
    cache.rpush("queue", "item")


def hold_member(cache):
    stop()
    cache.zadd("ranking", {"member": 1})


def hold_garbage_collection(cache):
    leases = cache._backend.connection.engine().storage.maintenance
    with leases.claim(MaintenanceTask.FLASH, FOR_EVER):
        stop()


WAITS = {
    "writer lock": (hold_writer_lock, lambda it: it.get("held"), 1),
    "transaction": (hold_transaction, lambda it: it.add("key", 1), True),
    "lock": (hold_lock, lambda it: it.lock("lock").acquire(), True),
    "single flight": (hold_computation, lambda it: it.get_or_set("computed", str), "theirs"),
    "pop": (hold_item, lambda it: it.blpop("queue"), ("queue", "item")),
    "pop of several": (hold_item, lambda it: it.blpop(["other", "queue"]), ("queue", "item")),
    "sorted pop": (hold_member, lambda it: it.bzpopmin("ranking"), ("ranking", "member", 1)),
    "flash": (hold_garbage_collection, lambda it: it.compact(), None),
}


@contextmanager
def holding(cache, hold):
    with Child(hold, cache) as holder:
        holder.wait_for_stop()
        yield holder


def on_a_loop(cache, call):
    async def main():
        async with AsyncCache(cache.directory, timeout=FOR_EVER) as handle:
            return await call(handle)

    return asyncio.run(main())


@pytest.mark.parametrize(
    "style", [lambda cache, call: call(cache), on_a_loop], ids=["thread", "loop"]
)
@pytest.mark.parametrize("awaited", WAITS)
def test_a_waiter_is_woken(cache, only_wakeups, awaited, style):
    hold, call, result = WAITS[awaited]
    with holding(cache, hold) as holder:
        future = start_waiting(cache, partial(style, cache, call))
        holder.send(signal.SIGCONT)
        assert future.result(PATIENCE) == result


def test_that_check_catches_a_broken_wakeup(cache, only_wakeups, monkeypatch):
    signals_in = LocalWait._signals_in
    monkeypatch.setattr(LocalWait, "_signals_in", lambda *given: (signals_in(*given)[0] + 1,))
    future = start_waiting(cache, partial(cache.blpop, "queue"))
    cache.rpush("queue", "item")
    with pytest.raises(TimeoutError):
        future.result(0.3)
    cache._backend.connection.engine().writer.signals.fire_all()
    assert future.result(PATIENCE) == ("queue", "item")


UNDER_GEVENT = """
    from gevent import monkey
    monkey.patch_all()
    import gevent, sys
    from spillcache import Cache
    from spillcache.tiers.os import system
    from spillcache.tiers.waiting import relay, waiter

    waiter.FIRST_PAUSE, system.current.has_futex = 1000, sys.argv[2] == "futex"
    cache = Cache(sys.argv[1], timeout=1000)
    with cache.lock("lock"):
        jobs = [gevent.spawn(cache.blpop, "queue"), gevent.spawn(cache.lock("lock").acquire)]
        gevent.sleep(0.05)
        with cache.transact():
            jobs.append(gevent.spawn(cache.add, "key", 1))
            gevent.sleep(0.05)
            assert not any(job.ready() for job in jobs)
            cache.rpush("queue", "item")
    assert [job.get(timeout=30) for job in jobs] == [("queue", "item"), True, True]
"""


@pytest.mark.parametrize("form", FORMS)
def test_greenlets_are_woken(tmp_path, form):
    run_script(UNDER_GEVENT, tmp_path, form)


def test_a_waiter_for_diskcaches_lock_is_woken(tmp_path, only_wakeups):
    with diskcache.Cache(tmp_path) as cache:
        lock = diskcache.Lock(cache, "lock")
        with lock:
            future = start_waiting(cache._store, lock.acquire)
        future.result(PATIENCE)
        assert lock.locked()


@pytest.mark.parametrize("awaited", ["writer lock", "transaction", "lock", "flash"])
def test_a_waiter_goes_on_when_the_holder_dies(cache, awaited):
    hold, call, result = WAITS[awaited]
    with holding(cache, hold):
        future = start_waiting(cache, partial(call, cache))
    assert future.result(PATIENCE) == result


@pytest.mark.parametrize("awaited", ["transaction", "lock", "pop", "pop of several"])
def test_ctrl_c_ends_a_wait(cache, only_wakeups, awaited):
    def interrupt():
        eventually(lambda: waiters_in(cache))
        time.sleep(0.02)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    def wait():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        len(cache)
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            call(cache)
        assert waiters_in(cache) == 0

    hold, call, _ = WAITS[awaited]
    with holding(cache, hold):
        assert not Child(wait).wait()


def test_a_waiter_follows_its_handle_through_a_close(cache, only_wakeups):
    future = start_waiting(cache, partial(cache.blpop, "queue"))
    cache.close()
    with Cache(cache.directory) as other:
        other.rpush("queue", "item")
        assert future.result(PATIENCE) == ("queue", "item")


def test_a_close_removes_the_pipe_that_a_finished_wait_has_left(tmp_path, monkeypatch):
    monkeypatch.setattr(system.current, "has_futex", False)
    monkeypatch.setattr(relay, "_IDLE_SECONDS", 30)
    with Cache(tmp_path) as cache:
        assert cache.blpop("absent", timeout=0.05) is None
        eventually(lambda: list(tmp_path.glob("spillcache-wake-*")))
    assert not list(tmp_path.glob("spillcache-wake-*"))


def test_writers_take_their_turns_in_order(cache, only_wakeups):
    # Not `incr`, which first tries without the transaction lock, and so may queue twice.
    count = partial(cache.update_value, "count", lambda it: it + 1, 0)
    with cache.transact():
        futures = [start_waiting(cache, count) for _ in range(5)]
    assert [future.result(PATIENCE) for future in futures] == [1, 2, 3, 4, 5]


def test_a_lock_goes_to_its_waiters_before_a_newcomer(cache, only_wakeups):
    def count_under_lock():
        with cache.lock("lock"):
            time.sleep(0.01)  # longer than the start of a turn, when a newcomer may go first
            return cache.incr("count")

    with cache.lock("lock"):
        futures = [start_waiting(cache, count_under_lock) for _ in range(4)]
    assert count_under_lock() == 5
    assert [future.result(PATIENCE) for future in futures] == [1, 2, 3, 4]


def test_items_go_to_their_waiters_in_order(cache, only_wakeups):
    futures = [start_waiting(cache, partial(cache.blpop, "queue")) for _ in range(5)]
    cache.rpush("queue", *range(5))
    assert [future.result(PATIENCE)[1] for future in futures] == [0, 1, 2, 3, 4]


def test_a_waiter_that_gives_up_does_not_hold_up_those_behind_it(cache, only_wakeups):
    first = start_waiting(cache, partial(cache.blpop, "queue"))
    impatient = start_waiting(cache, partial(cache.blpop, "queue", 1))
    last = start_waiting(cache, partial(cache.blpop, "queue"))
    assert impatient.result(PATIENCE) is None
    cache.rpush("queue", 0, 1)
    assert [first.result(PATIENCE)[1], last.result(PATIENCE)[1]] == [0, 1]


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "stopped"])
@pytest.mark.parametrize("awaited", ["transaction", "lock", "pop"])
def test_a_waiter_that_cannot_take_its_turn_is_passed_over(cache, awaited, fate):
    def wait_and_suffer():
        start_waiting(cache, partial(call, cache))
        os.kill(os.getpid(), fate)

    hold, call, result = WAITS[awaited]
    with holding(cache, hold) as holder, Child(wait_and_suffer) as ahead:
        ahead.wait() if fate == signal.SIGKILL else ahead.wait_for_stop()
        future = start_waiting(cache, partial(call, cache))
        holder.send(signal.SIGCONT)
        assert future.result(PATIENCE) == result


def test_writers_with_a_short_timeout_clear_the_queue_of_the_dead(cache):
    def wait_in_numbers():
        for _ in range(70):
            threading.Thread(target=cache.set, args=("key", 1), daemon=True).start()
        eventually(lambda: waiters_in(cache) == 70)
        die()

    def sets_without_sleeping():
        before = region.counter(SharedCounter.WRITER_WAIT_US)
        time.sleep(0.002)  # past the start of a turn
        hasty.set("key", 2)
        return region.counter(SharedCounter.WRITER_WAIT_US) == before

    with holding(cache, hold_transaction):
        assert Child(wait_in_numbers).wait()
    region = cache._backend.connection.engine().region
    with Cache(cache.directory) as hasty:
        hasty._backend.context.set_timeout(0.002)
        eventually(lambda: all(sets_without_sleeping() for _ in range(10)))


def test_a_reader_gets_the_lock_between_two_writes_that_hold_it_long(cache, only_wakeups):
    def write_twice(cache):
        hold_writer_lock(cache)
        set_hook(lambda action, path: action == "sync" and stop())
        cache.set("held", 2)

    with holding(cache, write_twice) as holder:
        future = start_waiting(cache, partial(cache.get, "held"))
        holder.send(signal.SIGCONT)
        assert future.result(PATIENCE) == 1


def test_room_on_flash_goes_to_those_who_wait_for_it_before_a_newcomer(open_cache, only_wakeups):
    def collect_a_little(cache):
        engine = cache._backend.connection.engine()
        with engine.storage.maintenance.claim(MaintenanceTask.FLASH, FOR_EVER):
            stop()
            FlashGC(engine, cache._backend.context).make_room(300_000)
            stop()

    cache = open_cache(flash_limit="1MiB", timeout=FOR_EVER)
    for key in range(95):
        cache.set(key, bytes(10_000))
    with holding(cache, collect_a_little) as collector:
        large = start_waiting(cache, partial(cache.set, "large", bytes(200_000)))
        newcomer = start_waiting(cache, partial(cache.set, "small", bytes(1000)))
        collector.send(signal.SIGCONT)
        assert large.result(PATIENCE) and newcomer.result(PATIENCE)  # while the lease is still held
