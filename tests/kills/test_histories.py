"""Readers in other processes see no torn, outdated or half-committed value.

A writer stamps all that one call writes with the next version of its subject. It publishes the
version in shared memory as begun before the call, and as done after it. A reader records the
version that was done before its read, what it saw, and the version that was begun after it. In a
right history, what it saw is one whole version between those two.
"""

import random
import time

import pytest

from spillcache import Cache
from spillcache.integrity import check
from tests.kills.processes import Child, shared_words, wait_until

SIZES = (0, 20, 250, 250, 250, 900, 6000)
VERSIONS = 1500  # of each subject
OVERWRITES = 15_000


def stamped(version, size):
    """A value in which every part names the version, so that a mixture shows."""
    return b"%08d" % version * (1 + size // 8)


def version_of(value):
    return int(value[:8])


class Value:
    """One key, whose value moves between RAM and flash."""

    def content(self, version):
        return stamped(version, SIZES[version % len(SIZES)])

    def write(self, cache, version):
        cache.set("value", self.content(version))

    def read(self, cache):
        return cache.get("value")

    def version(self, seen):
        return version_of(seen)


class Overwritten(Value):
    """A long value that is overwritten where it lies, which is the easiest to tear."""

    def content(self, version):
        return stamped(version, 8000)


class Group:
    """Keys that are written in one transaction, and read in one call."""

    def content(self, version):
        sizes = (SIZES[(version + member) % len(SIZES)] for member in range(8))
        return {("group", member): stamped(version, size) for member, size in enumerate(sizes)}

    def write(self, cache, version):
        with cache.transact():
            for key, value in self.content(version).items():
                cache.set(key, value)

    def read(self, cache):
        return cache.get_many(("group", member) for member in range(8)) or None

    def version(self, seen):
        return max(map(version_of, seen.values()))


class Hash(Group):
    """A hash that passes between its encodings, and at times has a field on flash."""

    def content(self, version):
        fields = dict.fromkeys(range((3, 6, 70, 70, 40, 2)[version % 6]), stamped(version, 20))
        return fields | {0: stamped(version, 900 if version % 6 == 3 else 0)}

    def write(self, cache, version):
        content = self.content(version)
        with cache.transact():
            cache.hset("hash", mapping=content)
            cache.hdel("hash", *range(len(content), 70))

    def read(self, cache):
        return cache.hgetall("hash") or None


class History:
    def __init__(self, subject, evicts):
        self.subject = subject
        self.evicts = evicts
        self.words = shared_words(3)  # begun, done, and reads that overlapped a write

    def write(self, cache):
        version = self.words[0] = self.words[0] + 1
        self.subject.write(cache, version)
        self.words[1] = version

    def record(self, cache):
        return self.words[1], self.subject.read(cache), self.words[0]

    def judge(self, records):
        latest = 0
        for done, seen, begun in records:
            if seen is None:
                assert self.evicts or not done, f"version {done} is missing"
                continue
            version = self.subject.version(seen)
            whole = self.subject.content(version)
            if self.evicts and type(self.subject) is Group:  # whose keys are evicted one by one
                whole = {key: whole[key] for key in seen}
            assert seen == whole, f"torn or half committed: {seen!r:.600}"
            assert max(done, latest) <= version <= begun, f"outdated: {done, latest, version}"
            latest = version
            self.words[2] += done != begun


def churn(cache, seed):
    """Keep the index growing and shrinking, and the heap and the flash log moving."""
    rng = random.Random(seed)
    while True:
        for key in range(3000):
            cache.set(key, bytes(rng.choice((10, 100, 240, 240, 1000))))
            if key % 10 == 0:
                yield
        for key in range(3000):
            cache.delete(key)
            if key % 10 == 0:
                yield
        cache.compact()


def run(cache, histories, write):
    """Run `write` and two readers, each in its own process, until reads and writes have met."""
    over = shared_words(1)

    def read():
        while not over[0]:
            for history in histories:
                history.judge([history.record(cache) for _ in range(50)])
            assert cache.get("steady") == "never written again" or histories[0].evicts

    def has_failed():
        return any(reader.has_ended() for reader in readers)

    def write_until_met():
        write()
        while not all(history.words[2] for history in histories):
            write()

    cache.set("steady", "never written again")
    with Child(read) as first, Child(read) as second, Child(write_until_met) as writer:
        readers = (first, second)
        wait_until(lambda: time.sleep(0.01) or writer.has_ended() or has_failed())
        over[0] = True
        assert not any(child.wait() for child in (*readers, writer))
    assert check(cache) == []


@pytest.mark.parametrize("evicts", [False, True], ids=["roomy", "evicting"])
def test_reads_are_whole_and_current_while_the_cache_is_rearranged(tmp_path, evicts):
    limits = {"ram_limit": "256KiB", "flash_limit": "1MiB"} if evicts else {"ram_limit": "8MiB"}
    histories = [History(subject(), evicts) for subject in (Value, Group, Hash)]

    def write():
        rearranging = churn(cache, 1)
        for _ in range(VERSIONS):
            next(rearranging)
            for history in histories:
                history.write(cache)

    with Cache(tmp_path, hash_max_listpack_entries=8, timeout=30, **limits) as cache:
        run(cache, histories, write)
        assert bool(cache.stats().evictions) == evicts


def test_a_value_that_is_overwritten_in_place_is_never_seen_torn(tmp_path):
    history = History(Overwritten(), evicts=False)

    def write():
        for _ in range(OVERWRITES):
            history.write(cache)

    with Cache(tmp_path, inline_limit=10_000, durability="never", timeout=30) as cache:
        run(cache, [history], write)
