"""Opens forged caches and uses them. Each call may give a miss or a typed error, and no more."""

import faulthandler
import logging
import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from spillcache import Cache, SpillcacheError, integrity
from tests.fuzz.forgery import HASHES, LISTS, SETS, SORTED_SETS, TYPES, VALUES, Forgery, original
from tests.power.support import assert_sound, drop, repeatable, scratch, tick

_MOST_CPU_SECONDS = 5  # processor time, which a busy machine does not stretch; 0.01 is usual
_MOST_GROWTH_KIB = 256 << 10


def _calls(cache, rng):
    """Reads of all that the original held, and then writes over it."""
    yield lambda: (len(cache), list(cache), cache.stats())
    yield integrity.check, cache
    keys = [*VALUES, "tagged", *HASHES]
    for key in keys:
        yield cache.info, key
        if key in HASHES:
            yield cache.hlen, key
            yield cache.hmget, key, list(HASHES[key])
        yield cache.hgetall if key in HASHES else cache.get, key
        yield cache.get_view, key
    yield cache.incr, rng.choice(keys)
    yield cache.hincrby, (key := rng.choice(list(HASHES))), rng.choice(list(HASHES[key]))
    yield lambda: cache.lock("lock").acquire(0)
    yield lambda: cache.rate_limiter("limiter", 5, 60).acquire(timeout=0)
    yield cache.zunionstore, "union", [*SETS, *SORTED_SETS]
    yield cache.zinter, list(SORTED_SETS)
    yield lambda: list(cache.items())
    for key, fields in HASHES.items():
        if rng.random() < 0.5:
            yield lambda key=key: cache.hset(key, mapping=dict.fromkeys(range(90, 130), bytes(300)))
        yield cache.hdel, key, *rng.sample(list(fields), rng.randrange(1, len(fields) + 1))
    yield from _collection_calls(cache, rng)
    for key in rng.sample([*keys, *SETS, *SORTED_SETS, *LISTS], 6):
        yield rng.choice((cache.delete, cache.touch, cache.pop)), key
    yield tick, cache
    yield cache.compact


def _collection_calls(cache, rng):
    for key, members in SETS.items():
        yield cache.smembers, key
        yield cache.srandmember, key, 3
        yield cache.sadd, key, "new", 5
        yield cache.srem, key, *rng.sample(members, len(members) // 2)
        yield cache.spop, key, rng.choice((None, None, 3, 999))
    for key, scores in SORTED_SETS.items():
        yield cache.zrange, key, rng.randrange(-99, 99), -1
        yield cache.zrangebyscore, key, 1, 5
        yield cache.zrank, key, rng.choice(list(scores))
        yield cache.zadd, key, {"new": 3, "m1": 7}
        yield cache.zremrangebyrank, key, 0, rng.randrange(150)
        yield cache.zpopmax, key
    for key in LISTS:
        yield cache.lrange, key, 0, -1
        yield cache.lindex, key, rng.randrange(-30, 30)
        yield cache.linsert, key, "before", 20, "new"
        yield cache.lpush, key, 1
        yield cache.lrem, key, 0, 20
        yield cache.ltrim, key, 1, -rng.randrange(1, 20)
        yield cache.rpop, key


def _use(path, rng):
    try:
        cache = Cache(path, types=TYPES, timeout=1)
    except SpillcacheError:
        return
    try:
        calls = list(_calls(cache, rng))
        if rng.random() < 0.5:  # a read may drop what a write would have tripped over
            rng.shuffle(calls)
        for call in calls:
            function, *arguments = call if isinstance(call, tuple) else (call,)
            with suppress(SpillcacheError):
                function(*arguments)
        drop(cache)
        cache.clear()  # after which nothing of the forgery may be left to trouble the cache
        cache.set("key", bytes(1000))
        assert cache.get("key") == bytes(1000)
        assert_sound(cache)
    finally:
        drop(cache)


def _use_forgery(root, mutate, parts, seed):
    """`parts` is filled with the original's at the first use."""
    parts[:] = parts or original(root)
    rng = random.Random(seed)
    forgery = Forgery(*parts)
    mutate(forgery, rng)
    forgery.write(root / "forged")
    with repeatable(seed):
        _use(root / "forged", rng)
    shutil.rmtree(root / "forged")


def _run(try_seed, seeds, current):
    logging.disable()
    faulthandler.enable(2)
    faulthandler.register(signal.SIGPROF, 2, chain=True)
    is_sanitized = "asan" in os.environ.get("LD_PRELOAD", "")  # whose own memory would count
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for seed in seeds:
        current.value = seed
        signal.setitimer(signal.ITIMER_PROF, _MOST_CPU_SECONDS * (5 if is_sanitized else 1))
        try_seed(seed)
        growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak
        assert is_sanitized or growth < _MOST_GROWTH_KIB * (1024 if sys.platform == "darwin" else 1)


def first_failure(mutate, seeds):
    """Try the seeds in a child. Returns None, or the first that fails and the child's status."""
    with scratch() as root:
        return first_failure_of(partial(_use_forgery, Path(root), mutate, []), seeds)


def first_failure_of(try_seed, seeds):
    """The same for any function of a seed."""
    context = multiprocessing.get_context("fork")
    current = context.RawValue("q", -1)
    child = context.Process(target=_run, args=(try_seed, seeds, current))
    child.start()
    child.join()
    return (current.value, child.exitcode) if child.exitcode else None
