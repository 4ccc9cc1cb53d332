"""Bad content under valid checksums gives a miss or a typed error, in bounded time and memory."""

import shutil

import pytest

from spillcache.encodings.disk.headers import SEGMENT_LIMIT
from spillcache.tiers.os.file import file_name
from tests.fuzz import large_values
from tests.fuzz.mutations import ANCHOR, LISTPACK, TABLE, TARGETS
from tests.fuzz.trial import first_failure, first_failure_of
from tests.power.support import contents


@pytest.mark.parametrize("target", TARGETS)
def test_random_forgeries(target):
    assert first_failure(TARGETS[target], range(30)) is None


def test_damaged_large_values():
    assert first_failure_of(large_values.try_seed, range(30)) is None
    assert 0 < sum(map(large_values.try_seed, range(10))) < 10 * 2 * large_values.CASES


def _replace(forgery, kind, change):
    forgery.entries = [change(entry) if entry.kind == kind else entry for entry in forgery.entries]


def _anchors_with(offset, data):
    def change(entry):
        return entry._replace(value=entry.value[:offset] + data + entry.value[offset + len(data) :])

    return lambda forgery, rng: _replace(forgery, ANCHOR, change)


def _without(kind):
    def mutate(forgery, rng):
        forgery.entries = [entry for entry in forgery.entries if entry.kind != kind]

    return mutate


def _endless_dead_collection(forgery, rng):
    _anchors_with(0, b"\xff" * 8)(forgery, rng)
    _without(TABLE)(forgery, rng)


def _journal_that_looks_like_frames_from_every_offset(forgery, rng):
    name = forgery.names["journal"]
    forgery.files[name] = forgery.files[name][:1024] + b"\0\0\x40\0\0\0\0\0" * (1 << 20)
    forgery.record["watermark"] += 1 << 20


def _setting_of_another_release(forgery, rng):
    forgery.record["settings"]["waiting"]["unknown"] = "x" * 600


def _bad_tag(forgery, rng):
    _replace(forgery, LISTPACK, lambda entry: entry._replace(flags=2, tag=b"\xfe"))


def _bad_field_name(forgery, rng):
    _replace(forgery, LISTPACK, lambda entry: entry._replace(value=b"\x01\xfe\x01v"))


KNOWN = {
    "no anchor": _without(ANCHOR),
    "too few parts": _anchors_with(0, bytes(4)),
    "endless extent": _anchors_with(4, b"\xff" * 4),
    "endless dead collection": _endless_dead_collection,
    "quadratic search": _journal_that_looks_like_frames_from_every_offset,
    "unknown setting": _setting_of_another_release,
    "bad tag": _bad_tag,
    "bad field name": _bad_field_name,
}


@pytest.mark.parametrize("name", KNOWN)
def test_forgeries_that_chance_seldom_finds(name):
    assert first_failure(KNOWN[name], range(1)) is None


@pytest.mark.parametrize("loses_catalog", [False, True])
def test_a_stray_segment_with_the_highest_number_does_not_use_the_numbers_up(
    open_cache, tmp_path, loses_catalog
):
    with open_cache(flash_limit="1MiB") as cache:
        cache["first"] = bytes(1000)
    [segment] = (tmp_path / "cache").glob("*.flash")
    shutil.copy(segment, segment.with_name(file_name("flash", SEGMENT_LIMIT - 1)))
    if loses_catalog:
        (tmp_path / "cache/spillcache.catalog").unlink()
        open_cache().close()
    for version in range(4):
        values = dict.fromkeys(range(10), bytes([version]) * 20_000)
        with open_cache(on_damage="raise") as cache:
            cache.set_many(values)
        with open_cache(on_damage="raise") as cache:
            assert contents(cache) == values | {"first": bytes(1000)}
            cache.compact()


def test_removing_a_field_that_the_root_does_not_count_drops_the_hash(open_cache):
    def count_none(transaction):
        root = transaction.get(b"hash")
        value = root.value[:13] + bytes(8) + root.value[21:]
        transaction.put(b"hash", root.with_value(root.kind, value))

    cache = open_cache()
    cache.hset("hash", mapping=dict.fromkeys("ab", "x" * 100))
    cache._backend.connection.write(count_none)
    assert (cache.hdel("hash", "a"), "hash" in cache, cache.stats().damaged) == (0, False, 1)
