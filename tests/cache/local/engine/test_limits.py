"""The limits hold whatever is written, and the room within them is put to use."""

import mmap
import os
import random
from contextlib import suppress
from pathlib import Path

import pytest

from spillcache import CacheFull, ValueTooLarge
from spillcache.tiers.os.file import set_hook
from tests.systems import needs_shared_memory

KIB, MIB = 1 << 10, 1 << 20
POLICIES = ("s3-fifo", "lru", "lfu", "volatile-lru", "none")
BACKINGS = ("auto", "file")
# A ram_limit of under 64 pages is counted in steps of 4 KiB. A larger page may then be partly used
# at either end of each of the region's nine areas.
PAGE_ROUNDING = 2 * 9 * (mmap.PAGESIZE - 4 * KIB)
# The catalog has ten of LMDB's pages, which are as large as the system's, up to 32 KiB.
CATALOG_GROWTH = 10 * (min(mmap.PAGESIZE, 32 * KIB) - 4 * KIB)


def can_free_shared_pages():
    """False under QEMU, which accepts MADV_REMOVE and does nothing."""
    with mmap.mmap(-1, mmap.PAGESIZE) as page:
        page[0] = 1
        page.madvise(mmap.MADV_REMOVE)
        return page[0] == 0


def kernel_bytes(cache):
    """The region's size by the kernel's count, where that is exact: for Linux's shared memory.

    A RAM file is page cache, which the kernel fills ahead and takes back as it likes. It counts
    towards the directory's size.
    """
    memory = cache._backend.connection.engine().region.memory
    if memory.file is not None or not can_free_shared_pages():
        return cache.stats().ram_used
    names, *rows = (line.split() for line in Path("/proc/sysvipc/shm").read_text().splitlines())
    row = next(dict(zip(names, row, strict=True)) for row in rows if int(row[1]) == memory.shm_id)
    return int(row["rss"]) + int(row["swap"])


def listing(directory):
    sizes = {}
    for entry in os.scandir(directory):
        with suppress(FileNotFoundError):
            sizes[entry.name] = entry.stat().st_size
    return sizes


def file_bytes(directory):
    """The sizes of the flash log and of the whole directory, at one instant.

    While maintenance runs, one listing can count a file and also the one that replaced it.
    """
    sizes = listing(directory)
    while sizes != (again := listing(directory)):
        sizes = again
    flash = sum(size for name, size in sizes.items() if name.endswith((".flash", ".recycle")))
    return flash, sum(sizes.values())


def assert_within_limits(cache, files=None):
    limits, stats = cache.settings, cache.stats()
    flash, whole = files or file_bytes(cache.directory)
    is_rounded = limits.ram_limit < 64 * mmap.PAGESIZE
    assert stats.ram_used <= limits.ram_limit
    assert kernel_bytes(cache) <= limits.ram_limit + is_rounded * PAGE_ROUNDING
    assert stats.flash_live <= stats.flash_used <= limits.flash_limit
    assert flash <= limits.flash_limit
    assert whole <= limits.flash_limit + 4 * limits.ram_limit + is_rounded * CATALOG_GROWTH


@pytest.fixture
def sampled_files(tmp_path):
    """The files' sizes before each removal, which is when they peak, from every thread."""
    samples = []

    def sample(action, path):
        if action in ("remove", "rename") and path.startswith(str(tmp_path)):
            samples.append(file_bytes(tmp_path / "cache"))

    set_hook(sample)
    yield samples
    set_hook(None)


def flood(cache, phases, phase_bytes):
    """Write `phase_bytes` for each range of sizes, and yield what is held after each.

    Where the policy refuses, random keys are deleted, as an application would have to.
    """
    source, number, written = random.Random(1), 0, {}
    for low, high in phases:
        total = sampled = 0
        while total < phase_bytes:
            value = source.randbytes(source.randint(low, high))
            number += 1
            try:
                cache.set(number, value, expire=3600)
            except CacheFull:
                assert cache.settings.eviction == "none"
                assert len(cache) == len(written)
                for key in source.sample(list(written), len(written) // 8 + 1):
                    assert cache.pop(key) == written.pop(key)
                continue
            written[number] = value
            total += len(value) + 16
            if total > sampled + phase_bytes // 20:
                sampled = total
                assert_within_limits(cache)
        held = dict(cache.items())
        assert number in held
        assert all(value == written[key] for key, value in held.items())
        if cache.settings.eviction == "none":
            assert held == written
        written = held
        yield held


@pytest.mark.parametrize("backing", BACKINGS)
@pytest.mark.parametrize("policy", POLICIES)
def test_ten_times_ram_limit_in_shifting_sizes(open_cache, sampled_files, policy, backing):
    limit = 512 * KIB
    cache = open_cache(
        ram_limit=limit,
        flash_limit="64KiB",
        inline_limit="4KiB",
        eviction=policy,
        ram_backing=backing,
        durability="never",
    )
    phases = [(8, 40), (200, 250), (2000, 4000), (0, 30), (1, 1000)]
    for held in flood(cache, phases, 2 * limit):
        # An entry has 10 bytes of header and expiry, a key of about 4, and 7 of index.
        assert sum(len(value) + 21 for value in held.values()) > 0.6 * limit
    assert len(sampled_files) > 5
    for files in list(sampled_files):
        assert_within_limits(cache, files)
    assert (cache.stats().evictions_by_cause["ram_limit"] > 0) == (policy != "none")


@pytest.mark.parametrize("backing", BACKINGS)
@pytest.mark.parametrize("policy", POLICIES)
def test_ten_times_flash_limit_in_shifting_sizes(open_cache, sampled_files, policy, backing):
    limit = MIB
    cache = open_cache(
        ram_limit="512KiB",
        flash_limit=limit,
        eviction=policy,
        ram_backing=backing,
        durability="never",
    )
    phases = [(300, 600), (4000, 9000), (40_000, 120_000), (257, 2000), (300, 40_000)]
    for held in flood(cache, phases, 2 * limit):
        assert sum(map(len, held.values())) > 0.55 * limit
    assert len(sampled_files) > 50
    for files in list(sampled_files):
        assert_within_limits(cache, files)
    assert (cache.stats().evictions_by_cause["flash_limit"] > 0) == (policy != "none")


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("start", [1, 4, 1 / 2])
def test_64_of_the_systems_pages_hold_exactly(open_cache, policy, start):
    limit = 64 * mmap.PAGESIZE
    cache = open_cache(
        ram_limit=max(int(start * limit), 256 * KIB),
        flash_limit="64KiB",
        eviction=policy,
        durability="never",
    )
    cache.set_many(dict.fromkeys(range(-500, 0), 0), expire=3600)
    cache.configure(ram_limit=limit)
    if cache._backend.connection.engine().region.memory.file is not None:
        cache.close()  # a file that may be mapped cannot be cut short
    cache.delete_many(range(-500, 0))
    for held in flood(cache, [(100, 250), (20, 60)], 3 * limit // 2):
        assert sum(len(value) + 21 for value in held.values()) > 0.3 * limit


@pytest.mark.parametrize("policy", POLICIES[:-1])
def test_ten_times_max_entries(open_cache, policy):
    cache = open_cache(max_entries=200, eviction=policy)
    for number in range(2000):
        cache.set(number, bytes(number % 500), expire=3600)
        assert len(cache) == min(number + 1, 200)
    assert cache.stats().evictions_by_cause == {
        "ram_limit": 0,
        "flash_limit": 0,
        "max_entries": 1800,
    }


@pytest.mark.parametrize("backing", BACKINGS)
def test_hashes_far_past_both_limits_are_evicted_whole(open_cache, backing):
    cache = open_cache(
        ram_limit="256KiB", flash_limit="1MiB", ram_backing=backing, durability="never"
    )
    shapes = [(5, 10), (600, 8), (40, 200), (5, 10_000)]
    mappings = [dict.fromkeys(range(count), bytes(size)) for count, size in shapes]
    for number in range(500):
        cache.hset(number, mapping=mappings[number // 7 % 4])
        if number % 50 == 0:
            assert_within_limits(cache)
    held = dict(cache.items())
    assert len(held) > 10
    assert all(value == mappings[key // 7 % 4] for key, value in held.items())


def test_overwrites_in_a_half_full_log_evict_nothing(open_cache):
    cache = open_cache(flash_limit="1MiB", durability="never")
    source, latest = random.Random(2), {}
    for _ in range(2000):
        key = source.randrange(250)
        cache[key] = latest[key] = source.randbytes(2000)
    assert dict(cache.items()) == latest
    assert cache.stats().evictions == 0
    assert cache.stats().bytes_written < 2.5 * 2000 * 2000


@pytest.mark.parametrize("backing", BACKINGS)
@needs_shared_memory
def test_lowered_limits_evict_at_once(open_cache, backing):
    cache = open_cache(ram_limit="4MiB", flash_limit="4MiB", ram_backing=backing)
    for number in range(20_000):
        cache[number] = bytes(100 if number % 20 else 3000)
    cache.configure(ram_limit="512KiB", flash_limit="512KiB")
    assert cache.stats().ram_used <= 512 * KIB
    if backing == "file":
        cache.close()  # a file that may be mapped cannot be cut short
    assert_within_limits(cache)
    assert len(cache) > 2000
    assert cache.stats().flash_live > 256 * KIB
    cache.configure(max_entries=10)
    assert len(cache) == 10
    assert cache.stats().evictions == 19_990


@pytest.mark.parametrize("backing", BACKINGS)
def test_limits_lowered_by_an_open_hold_when_it_returns(open_cache, backing):
    with open_cache(ram_limit="4MiB", flash_limit="4MiB", ram_backing=backing) as cache:
        for number in range(20_000):
            cache[number] = bytes(100 if number % 20 else 3000)
    cache = open_cache(ram_limit="512KiB", flash_limit="512KiB")
    assert_within_limits(cache)
    assert len(cache) == 20_000 - cache.stats().evictions > 2000


@pytest.mark.parametrize("backing", BACKINGS)
def test_compact_gives_back_what_deletes_freed(open_cache, backing):
    cache = open_cache(ram_limit="16MiB", flash_limit="8MiB", ram_backing=backing)
    for number in range(30_000):
        cache[number] = bytes(100 if number % 21 else 3000)
    ram, (flash, _) = kernel_bytes(cache), file_bytes(cache.directory)
    assert cache.delete_many(number for number in range(30_000) if number % 10) == 27_000
    cache.compact()
    assert kernel_bytes(cache) < ram / 4
    assert file_bytes(cache.directory)[0] < flash / 4
    assert sorted(cache) == list(range(0, 30_000, 10))


@pytest.mark.parametrize("policy", ["s3-fifo", "none"])
def test_padding_is_not_taken_for_garbage(open_cache, policy):
    """Each of these values leaves most of a page unused, which no compaction can win back."""
    cache = open_cache(flash_limit="256KiB", eviction=policy, durability="never")
    for number in range(60):
        cache[number] = bytes(7700)
        if policy == "none" and number >= 15:
            del cache[number - 15]
    assert len(cache) >= 15
    assert cache.stats().bytes_written < 1.2 * 60 * 7700


@pytest.mark.parametrize("policy", ["none", "volatile-lru"])
@pytest.mark.parametrize("seed", range(3))
def test_deletes_make_room_in_a_log_that_was_filled_to_the_brim(open_cache, policy, seed):
    # So small a journal often runs out in the middle of a move.
    cache = open_cache(
        ram_limit="256KiB",
        ram_backing="file",
        flash_limit="512KiB",
        eviction=policy,
        durability="never",
    )
    source, number = random.Random(seed), 0
    for deleted in (1, 1, 2, 3, 5, 8, 20, 60, 60, 60, 200, 0):
        with pytest.raises(CacheFull):
            while True:
                cache[number := number + 1] = bytes(source.randint(300, 1500))
        assert cache.stats().flash_live > 400 * KIB
        assert cache.stats().flash_used < 500 * KIB
        cache.delete_many(source.sample(sorted(cache), deleted))


def test_a_lowered_flash_limit_leaves_no_segment_too_large_to_clean(open_cache):
    cache = open_cache(flash_limit="1MiB", eviction="none", durability="never")
    cache.set_many(dict.fromkeys(range(170), bytes(1500)))
    cache.delete_many(range(0, 170, 5))
    cache.configure(flash_limit="256KiB")
    cache.delete_many(range(1, 170, 2))
    cache.set_many(dict.fromkeys(range(200, 250), bytes(1500)))
    assert len(cache) == 68 + 50


def test_values_larger_than_a_segment_are_stored_evicted_and_reopened(open_cache):
    cache = open_cache(flash_limit="4MiB", durability="never")
    segment = cache._backend.connection.engine().flash.segment_size
    source, written = random.Random(3), {}
    sizes = [segment // 2 - 24, segment // 2, segment - 1, segment, segment + 1, 300, MIB]
    assert max(sizes) > 3 * segment
    for number, size in enumerate(sizes * 5):
        cache[number] = written[number] = source.randbytes(size)
        assert cache[number] == written[number]
        assert_within_limits(cache)
    held = dict(cache.items())
    assert held.items() <= written.items()
    assert sum(map(len, held.values())) > 2 * MIB
    cache.close()
    assert dict(open_cache().items()) == held


@pytest.mark.parametrize("limit", [64 * KIB, 100_000, MIB])
def test_a_quarter_of_flash_limit_fits_again_and_again_and_a_byte_more_never(open_cache, limit):
    cache = open_cache(flash_limit=limit, eviction="none", durability="never")
    for number in range(10):
        cache["key"] = value = bytes([number]) * (limit // 4)
    with pytest.raises(ValueTooLarge, match="quarter of flash_limit"):
        cache["key"] = value + b"!"
    assert cache["key"] == value
