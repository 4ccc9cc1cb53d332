"""`min_free_disk`, on real filesystems that are far smaller than the cache's limits."""

import errno
import io
import itertools
import logging
import os
import random
import threading
from contextlib import contextmanager
from unittest import mock

import pytest

from spillcache import Cache, DiskFull
from spillcache.cache import local_backend_of
from spillcache.tiers.files.directory import Directory
from spillcache.tiers.files.maintenance_leases import MaintenanceTask
from spillcache.tiers.os.file import DiskSpace
from tests.kills.processes import Child, shared_words, wait_until
from tests.peers import PeerError, in_own_ipc_namespace
from tests.power.filesystems import filesystem, free_bytes, take_all_room, take_room
from tests.power.support import assert_sound, hooked, repeatable
from tests.systems import needs_shared_memory

pytestmark = needs_shared_memory

MIB, GIB = 1 << 20, 1 << 30
_SIZE = 30 * MIB
_PAGE = random.Random(0).randbytes(50_000)
_BOOKKEEPING = MIB // 2  # the filesystem's own blocks, which come on top of the files' sizes


@pytest.fixture(params=["tmpfs", "ext4", "xfs"])
def any_disk(request, tmp_path):
    with filesystem(request.param, _SIZE, tmp_path) as point:
        yield point


@pytest.fixture
def disk(tmp_path):
    with filesystem("tmpfs", _SIZE, tmp_path) as point:
        yield point


@contextmanager
def always_free(point, least):
    """Watch the disk throughout a block, from another process."""
    lowest = shared_words(1)
    lowest[0] = free_bytes(point)

    def watch():
        while not threading.Event().wait(0.001):
            lowest[0] = min(lowest[0], free_bytes(point))

    with Child(watch):
        yield
    assert min(lowest[0], free_bytes(point)) >= least - _BOOKKEEPING


def fill_disk(cache, point):
    """Take what is free, but none of the blocks that the cache frees or passes on meanwhile."""
    claim = local_backend_of(cache).connection.engine().storage.maintenance.claim
    with claim(MaintenanceTask.SNAPSHOT, 60), claim(MaintenanceTask.FLASH, 60):
        take_all_room(point)


def write_pages(cache, total, name="page"):
    for number in range(total // len(_PAGE)):
        cache.set((name, number), _PAGE)


def test_pages_evict_and_leave_room_for_others(any_disk, caplog):
    with Cache(any_disk / "cache", min_free_disk="8MiB") as cache:
        with always_free(any_disk, 8 * MIB), caplog.at_level(logging.WARNING):
            for number in range(2000):
                cache.set(number, _PAGE)
                assert cache.get(0) == _PAGE
        stats = cache.stats()
        assert cache[1999] == _PAGE
        assert stats.flash_live > 10 * MIB
        assert stats.evictions == stats.evictions_by_cause["min_free_disk"] == 2000 - stats.keys
        assert "has reached min_free_disk (8MiB) and is evicting keys" in caplog.text
        assert_sound(cache)


@pytest.mark.parametrize(
    ("size", "settings"),
    [
        (200, {}),
        (200, {"eviction": "lru", "ram_backing": "file"}),
        (50_000, {}),
        (50_000, {"durability": "always"}),
        (50_000, {"eviction": "volatile-lru", "default_expire": 1000}),
        (9 * MIB, {}),
        (None, {}),
    ],
    ids=["in RAM", "RAM file", "on flash", "always", "volatile", "large", "mixed"],
)
def test_the_default_leaves_a_tenth_of_a_small_disk(disk, size, settings):
    choices = random.Random(0)
    with Cache(disk / "cache", **settings) as cache, always_free(disk, _SIZE // 10):
        written = 0
        for key in itertools.count():
            value = bytes(size or choices.choices([200, 5000, MIB], [5000, 200, 1])[0])
            cache.set(key, value)
            if (written := written + len(value)) > (_SIZE * 2 // 3 if size == 200 else 2 * _SIZE):
                break
        assert cache[key] == value
        assert len(cache) > key // 12
        assert_sound(cache)


def test_streams_and_batches_evict_too(disk):
    with Cache(disk / "cache") as cache, always_free(disk, _SIZE // 10):
        for round in range(9):
            # Short entries can squeeze the flash log to an eighth of the budget, about 3 MiB.
            cache.set_stream(round, io.BytesIO(bytes(2 * MIB)))
            cache.set_many({(round, number): _PAGE for number in range(40)})
            cache.set_many({(round, number, 0): bytes(200) for number in range(10_000)})
        assert cache.get_many([(8, 0, 0), (8, 9999, 0)]) == dict.fromkeys(
            [(8, 0, 0), (8, 9999, 0)], bytes(200)
        )
        assert_sound(cache)


def test_overwriting_keeps_the_journal_small_and_evicts_nothing(disk):
    with Cache(disk / "cache") as cache, always_free(disk, _SIZE // 2):
        for number in range(200_000):
            cache.set(number % 1000, b"%200d" % number)
        assert (len(cache), cache.stats().evictions) == (1000, 0)


@pytest.mark.parametrize("size", [200, 50_000], ids=["in RAM", "on flash"])
def test_an_idle_cache_makes_way_for_another_program_and_grows_again(any_disk, size):
    def fill():
        for number in range(20 * MIB // (size + 200)):
            cache.set(number, bytes(size))
        return len(cache)

    with Cache(any_disk / "cache", min_free_disk="9MiB") as cache:
        before = fill()
        cache.compact()
        fill_disk(cache, any_disk)
        wait_until(lambda: free_bytes(any_disk) >= 9 * MIB - _BOOKKEEPING and len(cache) < before)
        assert len(cache)
        (any_disk / "ballast").unlink()
        wait_until(lambda: free_bytes(any_disk) >= 13 * MIB)
        wait_until(lambda: fill() > before * 0.8)  # XFS frees a removed file's blocks only later
        assert_sound(cache)


def test_writes_go_on_when_another_program_has_just_filled_the_disk(any_disk):
    with Cache(any_disk / "cache", min_free_disk="3MiB") as cache:
        write_pages(cache, 15 * MIB)
        for round in range(2):
            fill_disk(cache, any_disk)
            write_pages(cache, 10 * MIB, name=round)
            assert free_bytes(any_disk) >= 3 * MIB - _BOOKKEEPING
        assert_sound(cache)


def test_a_snapshot_ends_though_another_program_fills_the_disk_meanwhile(any_disk):
    writes = itertools.count()

    def fill_at_second_write(action, path):
        if action == "write" and path.endswith(".partial") and next(writes) == 1:
            take_all_room(any_disk)

    with repeatable(0), Cache(any_disk / "cache") as cache:
        for number in range(20_000):
            cache.set(number, bytes(200))
        with hooked(fill_at_second_write):
            cache.compact()
        assert (any_disk / "ballast").exists()
        assert (any_disk / "cache" / "spillcache.reserve").stat().st_size > 20_000 * 200
        for number in range(20_000):
            assert cache.delete(number)
        assert_sound(cache)


@pytest.mark.parametrize("pages", [0, 20 * MIB], ids=["in RAM", "on flash too"])
def test_a_move_to_the_ram_file_evicts_first(disk, start_peer, pages):
    outsider = start_peer(*in_own_ipc_namespace())
    with Cache(disk / "cache") as cache:
        for number in range(35_000 if pages else 50_000):
            cache.set(number, bytes(200))
        write_pages(cache, pages)
        keys = len(cache)
        with always_free(disk, _SIZE // 10):
            assert outsider.open(cache.directory, timeout=60)("len(cache)") > keys // 2
        assert (disk / "cache" / "spillcache.ram").exists()
        assert_sound(cache)


def test_a_ram_file_that_a_dead_mover_left_is_not_made_room_for_twice(disk, start_peer):
    outsider = start_peer(*in_own_ipc_namespace())
    with Cache(disk / "cache") as cache:
        for number in range(26_000):
            cache.set(number, bytes(200))
        cache.compact()
        take_room(disk / "cache" / "spillcache.ram-new", cache.stats().ram_used)
        assert outsider.open(cache.directory, timeout=60)("len(cache)") == 26_000
        cache.configure(min_free_disk="auto")  # which applies the budget at once
        assert cache.stats().evictions == 0


def test_without_eviction_a_move_that_does_not_fit_is_refused(disk, start_peer, caplog):
    outsider = start_peer(*in_own_ipc_namespace())
    outsider("from spillcache.local import move_request; move_request.LEAST_PATIENCE_SECONDS = 2")
    with Cache(disk / "cache", eviction="none") as cache:
        for number in range(20_000):
            cache.set(number, bytes(200))
        cache.compact()
        cache.configure(min_free_disk=free_bytes(disk) - 3 * MIB)
        with pytest.raises(PeerError, match="were asked to move"):
            outsider.open(cache.directory, timeout=1)
        assert "leaves no room" in caplog.text
        cache.set("more", 1)
        assert len(cache) == 20_001


def test_writers_and_a_reader_that_holds_removed_files_neither_fill_nor_empty_the_cache(disk):
    def read():
        while True:
            for key in list(cache)[::10]:
                cache.get(key)

    with Cache(disk / "cache") as cache, always_free(disk, _SIZE // 10), Child(read):
        for writer in [Child(write_pages, cache, _SIZE // 2, name) for name in range(3)]:
            writer.wait()
        assert cache.stats().flash_live > _SIZE // 4
        assert cache.stats().refused_writes == 0


def test_two_caches_share_one_disk(disk):
    with Cache(disk / "a") as first, Cache(disk / "b") as second, always_free(disk, _SIZE // 20):
        for writer in [Child(write_pages, cache, 2 * _SIZE) for cache in (first, second)]:
            writer.wait()
        assert min(len(first), len(second)) > 20


@pytest.mark.parametrize("size", [200, 50_000], ids=["in RAM", "on flash"])
def test_without_eviction_writes_are_refused_and_no_key_is_dropped(any_disk, size):
    with Cache(any_disk / "cache", eviction="none", min_free_disk="8MiB") as cache:
        with pytest.raises(DiskFull, match="min_free_disk") as raised:
            for count in itertools.count():
                cache.set(count, bytes(size))
        assert raised.value.errno == errno.ENOSPC
        wait_until(lambda: free_bytes(any_disk) >= 8 * MIB - _BOOKKEEPING)
        assert len(cache) == count > 7 * MIB // size
        assert cache.stats().refused_writes_by_cause["disk_full"] == 1
        cache.compact()
        fill_disk(cache, any_disk)
        cache.configure(min_free_disk="9MiB")
        for key in range(count // 2):
            assert cache.delete(key)
        before = free_bytes(any_disk)
        (any_disk / "ballast").unlink()
        wait_until(lambda: free_bytes(any_disk) > before + 7 * MIB)  # XFS frees in the background
        cache.set("again", bytes(size))
        assert (len(cache), cache.stats().evictions) == (count - count // 2 + 1, 0)
        assert_sound(cache)


def test_a_write_that_could_never_fit_evicts_nothing(disk):
    with Cache(disk / "cache") as cache:
        write_pages(cache, 5 * MIB)
        keys = len(cache)
        for values in (
            {"one": bytes(_SIZE)},
            dict.fromkeys(range(30), bytes(MIB)),
            dict.fromkeys(range(60_000), bytes(200)),
        ):
            with pytest.raises(DiskFull, match=r"min_free_disk.*write less at once"):
                cache.set_many(values)
        with pytest.raises(DiskFull, match=r"min_free_disk.*write less at once"):
            cache.set("one", bytes(_SIZE))
        assert cache.stats().evictions == 0
        assert len(cache) == keys


def test_raising_it_evicts_at_once(disk):
    with Cache(disk / "cache") as cache:
        write_pages(cache, 20 * MIB)
        cache.configure(min_free_disk="20MiB")
        assert free_bytes(disk) >= 20 * MIB
        assert len(cache) > 100


def test_zero_lets_the_disk_fill(disk):
    with Cache(disk / "cache", min_free_disk=0) as cache:
        with pytest.raises(DiskFull):
            write_pages(cache, _SIZE)
        assert free_bytes(disk) < MIB
        assert cache.stats().evictions == 0


def test_by_default_a_nearly_full_disk_is_shared_in_halves(tmp_path):
    with filesystem("tmpfs", 200 * MIB, tmp_path) as point:
        take_room(point / "ballast", 184 * MIB)
        with Cache(point / "cache") as cache, always_free(point, 8 * MIB):
            write_pages(cache, 20 * MIB)
            assert cache.stats().flash_live > 5 * MIB


@pytest.mark.parametrize(
    "space", [DiskSpace(free=2 * GIB, total=10**13), None], ids=["10 TB", "no size"]
)
def test_by_default_a_huge_disk_need_not_be_a_tenth_free(open_cache, space):
    with mock.patch.object(Directory, "space", lambda self: space):
        cache = open_cache()
        write_pages(cache, 10 * MIB)
        assert cache.stats().evictions == 0
        assert cache.stats().disk_free == (space and space.free)


def test_a_small_cache_keeps_its_keys_on_a_full_disk(disk):
    with Cache(disk / "cache") as cache:
        cache.set_many({number: os.urandom(1000) for number in range(200)})
        fill_disk(cache, disk)
        cache.configure(min_free_disk="1GiB")
        assert len(cache) == 200
        assert cache.delete(0)
        cache.sync()
