"""A retired segment's file is written over only if nobody can read it, and is not kept for long."""

import itertools
import json
import os
import random
from pathlib import Path

import pytest

from spillcache import Cache, CacheFull
from spillcache.local.engine import recycling
from spillcache.tiers.files.file_factory import FileFactory
from spillcache.tools.cli.main import main
from tests.cache.local.engine.test_limits import file_bytes
from tests.kills.processes import Child, die
from tests.power.disk import MUTATIONS
from tests.power.support import assert_sound, contents, drop, hooked, repeatable, scratch, tick
from tests.systems import needs_linux

pytestmark = needs_linux

SETTINGS = {"flash_limit": "32MiB", "durability": "never"}
SEGMENT = 1 << 20
VALUE = 100_000
KEYS = range(40)  # ten to a segment


@pytest.fixture
def path():
    """A directory on a filesystem that recycles. Maintenance happens only through `tick`."""
    with scratch() as root, repeatable(0):
        yield Path(root) / "cache"


@pytest.fixture
def cache(path):
    with Cache(path, **SETTINGS) as cache:
        yield cache


def values(version, keys=KEYS):
    return {key: random.Random(f"{key} {version}").randbytes(VALUE) for key in keys}


def write(cache, version, keys=KEYS):
    for key, value in values(version, keys).items():
        cache[key] = value


def overwrite_and_retire(cache, version):
    write(cache, version)
    tick(cache)


def waiting(path):
    return list(path.glob("*.recycle"))


def assert_accounted(cache):
    padding = cache.stats().flash_used - file_bytes(cache.directory)[0]
    assert 0 <= padding < 4096  # a record is counted up to a multiple of 8 bytes
    assert_sound(cache)


def test_overwrites_go_on_in_the_same_files(cache, path):
    for version in range(3):
        overwrite_and_retire(cache, version)
    created = []
    with hooked(lambda action, name: action == "create" and created.append(name)):
        for version in range(3, 8):
            write(cache, version, KEYS[:20])
            tick(cache)
            assert_accounted(cache)
    assert not [name for name in created if name.endswith(".flash")]
    assert contents(cache) == values(2) | values(7, KEYS[:20])


def hold_view(cache, start_peer):
    view = cache.get_view(0)
    assert isinstance(view, memoryview)
    return lambda: bytes(view)


def hold_view_in_peer(cache, start_peer):
    peer = start_peer().open(cache.directory)
    peer("view = cache.get_view(0); cache.close()")
    return lambda: peer("bytes(view)")


def hold_stream(cache, start_peer):
    stream = cache.open_stream(0)

    def read():
        with stream:
            return stream.read()

    return read


def hold_link(cache, start_peer):
    link = Path(cache.directory).with_name("link")
    os.link(min(Path(cache.directory).glob("*.flash")), link)
    offset = link.read_bytes().index(cache[0])
    return lambda: link.read_bytes()[offset : offset + len(values(0, [0])[0])]


@pytest.mark.parametrize("hold", [hold_view, hold_view_in_peer, hold_stream, hold_link])
def test_a_file_that_can_still_be_read_is_left_as_it_is(cache, start_peer, hold):
    write(cache, 0)
    read = hold(cache, start_peer)
    for version in range(1, 5):
        overwrite_and_retire(cache, version)
        assert_accounted(cache)
    assert read() == values(0)[0]
    assert contents(cache) == values(4)


def test_a_backup_keeps_what_is_retired_while_it_copies(cache, path):
    def overwrite_once(action, name):
        if action == "create" and name.endswith(".flash") and "copy" in name and next(first):
            for version in range(1, 4):
                overwrite_and_retire(cache, version)

    first = itertools.chain([True], itertools.repeat(False))
    write(cache, 0)
    with hooked(overwrite_once):
        cache.backup(path.with_name("copy"))
    assert contents(cache) == values(3)
    with Cache(path.with_name("copy"), on_damage="raise") as copy:
        assert contents(copy) == values(0)


@pytest.mark.parametrize("cause", ["idleness", "clear", "compact", "close", "kill"])
def test_files_that_are_not_used_go(cache, path, monkeypatch, cause):
    for version in range(2):
        overwrite_and_retire(cache, version)
    assert waiting(path)
    if cause == "idleness":
        monkeypatch.setattr(recycling, "RECENT_MS", 0)
        tick(cache)
    elif cause == "kill":
        drop(cache)
        assert waiting(path)
        assert contents(cache) == values(1)
    else:
        getattr(cache, cause)()
    assert not waiting(path)
    assert_accounted(cache)


@pytest.mark.parametrize("reopens", [False, True])
def test_compact_leaves_no_deleted_value_in_a_recycled_file(cache, path, reopens):
    for version in range(2):
        overwrite_and_retire(cache, version)
    cache["last"] = bytes(VALUE)
    cache.delete_many(KEYS)
    if reopens:
        drop(cache)
    assert max(path.glob("*.flash")).stat().st_size > SEGMENT // 2
    cache.compact()
    assert file_bytes(path)[0] < 2 * VALUE
    assert contents(cache) == {"last": bytes(VALUE)}


@pytest.mark.parametrize("cause", ["idleness", "compact", "close"])
def test_deleted_values_do_not_stay_in_the_ends_of_recycled_files(cache, path, monkeypatch, cause):
    def holds_secret():
        return any(b"secretsecret" in file.read_bytes() for file in path.glob("*.flash"))

    for key in range(1000):
        cache[key] = b"secret" * 500
    write(cache, 0)
    cache.delete_many(range(len(KEYS), 1000))
    write(cache, 1)
    cache.sync()
    tick(cache)
    for key in range(100, 110):
        cache[key] = bytes(300_000)
    assert holds_secret()
    if cause == "idleness":
        monkeypatch.setattr(recycling, "RECENT_MS", 0)
        tick(cache)
    else:
        getattr(cache, cause)()
    assert not holds_secret()
    assert_accounted(cache)


def test_a_lowered_limit_evicts_nothing_to_keep_the_end_of_a_recycled_file(cache):
    for version in range(2):
        overwrite_and_retire(cache, version)
    cache["last"] = bytes(VALUE)
    cache.configure(flash_limit=cache.stats().flash_live + 3 * SEGMENT // 4)
    assert len(cache) == len(KEYS) + 1


def test_the_command_lists_the_files_that_wait(cache, path, capsys):
    for version in range(2):
        overwrite_and_retire(cache, version)
    assert main(["segments", str(path), "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert {it["file"] for it in rows if it["state"] == "for reuse"} == {
        file.name for file in waiting(path)
    }
    assert sum(it["bytes"] for it in rows) == cache.stats().flash_used


@pytest.mark.parametrize("size", [VALUE, 600_000])
def test_kept_files_give_way_to_live_values(path, size):
    def fill(recycles):
        with Cache(path.with_name(str(recycles)), eviction="none", **SETTINGS) as cache:
            for version in range(2):
                overwrite_and_retire(cache, version)
            cache["last"] = bytes(VALUE)
            assert waiting(Path(cache.directory))
            if not recycles:
                cache.compact()
            with pytest.raises(CacheFull):
                for key in itertools.count(len(KEYS)):
                    cache[key] = bytes(size)
            assert_accounted(cache)
            return len(cache)

    assert fill(recycles=True) >= fill(recycles=False) - 1


def test_a_death_at_any_step_loses_nothing_and_leaks_no_file(cache, path):
    def work(version, steps):
        def count_down(action, name):
            if action in MUTATIONS and name.endswith((".recycle", str(path))) and not next(left):
                die()

        def die_after(factory, *numbers, recycle=FileFactory.recycle_segment):
            is_recycled = recycle(factory, *numbers)
            count_down("rename", ".recycle")
            return is_recycled

        left = itertools.count(steps, -1)
        FileFactory.recycle_segment = die_after
        with hooked(count_down):
            overwrite_and_retire(cache, version)

    for version in range(2):
        overwrite_and_retire(cache, version)
    for steps in itertools.count():
        before, version = contents(cache), 2 * steps + 2
        cache._backend.connection.engine().storage.drop_stale()
        was_killed = Child(work, version, steps).wait()
        found, written = contents(cache), values(version)
        done = sum(found[key] == written[key] for key in KEYS)
        assert found == before | values(version, KEYS[:done])
        overwrite_and_retire(cache, version + 1)
        assert_accounted(cache)
        if not was_killed:
            break
    assert steps > 6
