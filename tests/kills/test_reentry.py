"""Signal handlers, finalizers, Ctrl-C and other threads may break into any call."""

import gc
import random
import signal
import sys
import threading

import pytest

from spillcache import Cache
from spillcache.integrity import check
from spillcache.tiers.os.file import set_hook
from tests.kills.crashes import verify
from tests.kills.processes import Child
from tests.kills.workload import PROFILES, Ledger, perform, steps
from tests.systems import IS_FREE_THREADED

STEPS = 600


class Intruder:
    """Reads and writes keys of its own, and knows what they must hold."""

    def __init__(self, cache):
        self.cache = cache
        self.calls = 0
        self.errors = []

    def __call__(self):
        cache = self.cache
        try:
            self.calls += 1
            value = b"%d" % self.calls * (1 if self.calls % 3 else 400)
            cache.set(("intruder", "value"), value)
            assert cache.get(("intruder", "value")) == value
            assert cache.incr(("intruder", "calls")) == self.calls
            cache.hset(("intruder", "hash"), self.calls % 20, value)
        except BaseException as error:
            self.errors.append(error)

    def finish(self):
        assert not self.errors, self.errors[:3]
        assert self.cache.get(("intruder", "calls")) == self.calls > 20


def plan_without_checks(ledger, seed):
    """`check` reads under the transaction lock, which lets its own thread's handlers in."""
    endless = steps(ledger.owner, seed, is_alone=False, has_streams=True)
    planned = zip(range(STEPS), endless, strict=False)
    ledger.follow([step for _, step in planned if step != [("check",)]])


@pytest.mark.parametrize("durability", ["everysec", "always"])
def test_a_signal_handler_may_use_the_cache_at_any_moment(tmp_path, durability):
    def write():
        cache = Cache(tmp_path, **PROFILES["roomy"], durability=durability)
        intruder, rng = Intruder(cache), random.Random(1)

        def handler(*_):
            intruder()
            signal.setitimer(signal.ITIMER_REAL, rng.uniform(0.0001, 0.003))

        signal.signal(signal.SIGALRM, handler)
        handler()
        ledger.write(cache)
        signal.signal(signal.SIGALRM, lambda *_: None)
        intruder.finish()

    ledger = Ledger("writer", "roomy")
    plan_without_checks(ledger, 1)
    assert not Child(write).wait()
    verify(tmp_path, ledger)


def at_every_collection(call, threshold):
    """Have a finalizer make `call`, with a collection after every `threshold` new objects."""

    class Garbage:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            call()
            Garbage()

    gc.freeze()
    # Unless the second is 0, a free-threaded Python waits for the heap to grow.
    gc.set_threshold(threshold, 0 if IS_FREE_THREADED else 1, 1)
    Garbage()


needs_frequent_collections = pytest.mark.skipif(
    IS_FREE_THREADED, reason="a free-threaded Python collects only after hundreds of new objects"
)


@needs_frequent_collections
def test_a_finalizer_may_use_the_cache_at_any_collection(tmp_path):
    def write():
        cache = Cache(tmp_path, **PROFILES["roomy"])
        intruder, thread = Intruder(cache), threading.get_ident()
        at_every_collection(lambda: threading.get_ident() == thread and intruder(), 5)
        ledger.write(cache)
        gc.disable()
        intruder.finish()

    ledger = Ledger("writer", "roomy")
    plan_without_checks(ledger, 2)
    assert not Child(write).wait()
    verify(tmp_path, ledger)


@needs_frequent_collections
def test_a_finalizer_on_the_maintenance_thread_may_use_the_cache(tmp_path):
    def write():
        cache = Cache(tmp_path, **PROFILES["roomy"])
        intruder, thread, is_intruding = Intruder(cache), threading.get_ident(), threading.Lock()

        def intrude():
            if threading.get_ident() != thread:
                with is_intruding:
                    intruder()

        at_every_collection(intrude, 1)
        while intruder.calls < 100 and not intruder.errors:
            cache.set("work", bytes(5000))
            threading.Event().wait(0.01)
        gc.disable()
        with is_intruding:  # a close would wait for that thread, and its call for the close
            pass
        cache.close()
        intruder.finish()

    assert not Child(write).wait()
    with Cache(tmp_path) as cache:
        assert check(cache) == []


def test_a_transaction_whose_exit_is_skipped_ends_and_changes_nothing(open_cache):
    cache = open_cache(timeout=1)
    block = cache.transact()
    block.__enter__()
    cache["undone"] = 1
    del block  # as Python 3.14 does, if Ctrl-C comes just after `__enter__`
    assert not Child(cache.set, "other", 1).wait()
    assert list(cache) == ["other"]


def test_a_collected_generator_leaves_its_transaction_itself(open_cache):
    def suspended(block, _cycle):
        with block:
            try:
                yield
            finally:
                cache["undone"] = 1

    cache, cycle = open_cache(), []
    cycle.append(suspended(cache.transact(), cycle))
    next(cycle[0])
    del cycle
    gc.collect()
    assert "undone" not in cache


@pytest.mark.parametrize("reopens", [False, True], ids=["calls", "opens-and-closes"])
def test_ctrl_c_at_any_moment_leaves_nothing_held(tmp_path, reopens):
    def interrupt(*_):
        if armed:
            armed.clear()
            raise KeyboardInterrupt

    def write():
        cache, rng = Cache(tmp_path, **PROFILES["roomy"] | {"timeout": 10}), random.Random(3)
        signal.signal(signal.SIGALRM, interrupt)
        planned, interruptions = steps("writer", 3, is_alone=True, has_streams=True), 0
        while interruptions < 400:
            step = next(planned)
            if step[0][0] == "lock_or_unlock":  # after Ctrl-C the caller cannot tell which is due
                continue
            try:
                armed.append(True)
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 0.004 if reopens else 5e-4))
                if reopens:
                    cache.close()
                perform(cache, step, {})
                armed.clear()
            except KeyboardInterrupt:
                interruptions += 1
            finally:  # or Ctrl-C could interrupt the report of another error
                armed.clear()
        cache.set("after", "all")
        assert not Child(lambda: Cache(tmp_path, timeout=10).compact()).wait()
        assert check(cache) == []
        cache.close()
        assert not Child(lambda: Cache(tmp_path, timeout=10).compact()).wait()

    armed = []
    assert not Child(write).wait()
    with Cache(tmp_path) as cache:
        assert cache.get("after") == "all"
        assert sum(cache.get_many(("bank", number) for number in range(4)).values()) == 0


def test_threads_may_close_the_handle_that_others_are_using(open_cache):
    cache = open_cache(ram_limit="1MiB", timeout=30)
    errors = []

    def count(name):
        try:
            for number in range(400):
                cache.set(name, b"%d" % number * 200)
                assert cache.get(name) == b"%d" % number * 200
                cache.incr("total")
                if number % 40 == 0:
                    cache.close()
        except BaseException as error:
            errors.append(error)

    threads = [threading.Thread(target=count, args=(name,)) for name in "abc"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not errors
    assert cache.get("total") == 1200
    assert check(cache) == []


def test_a_cache_works_where_no_thread_can_be_started(tmp_path, caplog):
    def write():
        threading.stack_size(1 << 60)
        with Cache(tmp_path, timeout=1000) as cache:
            cache.set("key", "value")
        assert "has no upkeep" in caplog.text

    assert not Child(write).wait()
    with Cache(tmp_path) as cache:
        assert cache.get("key") == "value"


@pytest.fixture
def paused_under_lock(open_cache):
    """A cache in which another thread holds the writer lock and has let go of the GIL."""
    cache = open_cache(timeout=30)
    cache.close()
    arrived, resume = threading.Event(), threading.Event()

    def pause(action, path):
        if threading.current_thread() is thread and action == "open" and path.endswith(".journal"):
            set_hook(None)
            arrived.set()
            resume.wait()

    thread = threading.Thread(target=cache.set, args=("key", "value"))
    cache.get("key")
    set_hook(pause)
    thread.start()
    try:
        assert arrived.wait(60)
        yield cache, resume
    finally:
        set_hook(None)
        resume.set()
        thread.join()


def test_a_process_does_not_leave_while_one_of_its_threads_has_the_lock(paused_under_lock):
    cache, resume = paused_under_lock
    engine = cache._backend.connection.engine()
    writer = engine.storage.writer
    leaving = threading.Thread(target=engine.storage.leave)
    leaving.start()
    leaving.join(0.1)
    assert writer.is_alive(writer.token), "other processes would take the lock from under it"
    resume.set()
    leaving.join()
    assert cache.get("key") == "value"


def test_a_child_forked_during_another_threads_write_collects_garbage(paused_under_lock):
    def in_child():
        assert gc.isenabled()

    assert not Child(in_child).wait()


def test_a_long_call_finishes_though_every_collection_runs_a_finalizer_that_writes(tmp_path):
    def write():
        cache, thread = Cache(tmp_path), threading.get_ident()
        at_every_collection(lambda: threading.get_ident() == thread and cache.incr("finalized"), 5)
        assert cache.hset("hash", mapping=dict.fromkeys(range(3000), 0)) == 3000
        gc.disable()
        # From Python 3.12 on, compiled code is not interrupted by collections.
        assert cache["finalized"] > (2 if sys.version_info < (3, 12) else 0)

    assert not Child(write).wait()


def test_configure_runs_no_python_code_under_the_writer_lock(tmp_path):
    """Or a signal handler could run there."""
    with Cache(tmp_path, durability="never") as cache:  # so that maintenance takes no lock
        writer, under_lock = cache._backend.connection.engine().writer, []

        def profile(frame, event, argument):
            if event == "call" and frame.f_back.f_code.co_name == "configure" and writer.busy:
                under_lock.append(frame.f_code.co_name)

        sys.setprofile(profile)
        try:
            cache.configure(inline_limit=100)
        finally:
            sys.setprofile(None)
    assert not under_lock


@pytest.mark.parametrize("call", [len, Cache.clear, Cache.sync])
def test_a_call_at_the_recursion_limit_leaves_no_lock_held(open_cache, call):
    cache = open_cache(timeout=1)

    def call_at_every_depth():
        try:
            call_at_every_depth()
        except RecursionError:
            call(cache)

    call_at_every_depth()
    assert cache.set("key", 1) and gc.isenabled()
