"""Opening and closing: directories, stored settings, backings, and what a handle leaves behind."""

import gc
import logging
import os
import pickle
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from spillcache import Cache, SettingError, Settings, StorageError
from spillcache.encodings.values import compression
from spillcache.tiers.os import system
from spillcache.tiers.recovery import rebuild
from tests.systems import LARGE_PAGE_ALLOWANCE, needs_linux, needs_proc, needs_shared_memory
from tests.waiting import eventually

CONTENT = {"small": 1, "large": bytes(5000)}


def in_another_process(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def resources():
    """This process's descriptors, threads, and mappings of regions and of caches' files."""
    gc.collect()
    maps = Path("/proc/self/maps").read_text().splitlines()
    return {
        "descriptors": len(os.listdir("/proc/self/fd")),
        "threads": len(os.listdir("/proc/self/task")),
        "mappings": sum(
            "SYSV" in line or line.endswith(("flash", "journal", ".ram")) for line in maps
        ),
    }


def shared_memory_ids():
    return {int(line.split()[1]) for line in Path("/proc/sysvipc/shm").read_text().splitlines()[1:]}


def test_a_directory_is_expanded_and_made_with_its_parents(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    with Cache("~/a/b") as cache, Cache(b"a/b") as relative:
        monkeypatch.chdir("/")
        cache["key"] = 1
        relative.close()
        assert relative["key"] == 1
        assert cache.directory == relative.directory == str(tmp_path / "a/b")


@pytest.mark.parametrize("directory", [None, "", 5, "a\0b", "redis://user:hidden@localhost"])
def test_what_is_no_path_is_refused(directory):
    with pytest.raises(SettingError, match="directory cannot be") as refusal:
        Cache(directory)
    assert "hidden" not in str(refusal.value)


def test_a_list_of_urls_is_refused_without_their_passwords():
    with pytest.raises(SettingError, match="cannot be a list") as refusal:
        Cache(["redis://:hidden@127.0.0.1:1"])
    assert "hidden" not in str(refusal.value)


def test_an_address_without_its_scheme_makes_no_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SettingError, match="valkey://"):
        Cache("shop:2030")
    assert not list(tmp_path.iterdir())
    Cache("./shop:2030").close()
    assert (tmp_path / "shop:2030").is_dir()


def test_a_refused_open_creates_nothing(tmp_path):
    with pytest.raises(SettingError, match="did you mean flash_limit"):
        Cache(tmp_path / "cache", flashlimit=1)
    with pytest.raises((SettingError, StorageError), match=str(tmp_path / "cache")):
        Cache(tmp_path / "cache", readonly=True)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(("named", "mode"), [({}, 0o700), ({"mode": 0o750}, 0o750)])
@needs_linux
def test_the_directory_and_its_files_have_the_mode(open_cache, named, mode):
    cache = open_cache(**named)
    cache.set_many(CONTENT)
    directory = Path(cache.directory)
    assert stat.S_IMODE(directory.stat().st_mode) == mode
    assert {stat.S_IMODE(file.stat().st_mode) for file in directory.iterdir()} == {mode & 0o666}


def test_handles_on_one_directory_share_it_and_close_apart(open_cache, tmp_path):
    first = open_cache()
    (tmp_path / "link").symlink_to("cache")
    second = open_cache("link")
    first.set_many(CONTENT)
    with second.transact():
        first["joined"] = 1
    first.close()
    first.close()
    assert dict(second.items()) == CONTENT | {"joined": 1}


def test_a_directory_that_is_removed_gives_way_to_a_new_cache(open_cache, tmp_path):
    cache = open_cache(max_entries=7)
    cache["old"] = 1
    os.rename(tmp_path / "cache", tmp_path / "gone")
    eventually(lambda: "old" not in cache)
    cache["new"] = 1
    cache.close()
    assert (list(open_cache()), cache.settings.max_entries) == (["new"], 7)


def test_settings_start_at_their_defaults_and_are_stored(open_cache):
    with open_cache() as cache:
        assert cache.settings == Settings()
        cache.configure(inline_limit="1KiB")
    open_cache(eviction="lfu").close()
    assert open_cache().settings == Settings(inline_limit=1024, eviction="lfu")


@pytest.mark.parametrize("stays_open", [True, False])
def test_an_open_changes_only_what_it_names_anew(open_cache, caplog, stays_open):
    def opened(**named):
        cache = open_cache(**named)
        shown = cache.settings.flash_limit, cache.settings.max_entries
        if not stays_open:
            cache.close()
        return shown

    caplog.set_level(logging.INFO)
    assert opened(flash_limit="1MB", max_entries=10) == (1_000_000, 10)
    with open_cache() as cache:
        cache.configure(flash_limit="2MB", max_entries=20)
    caplog.clear()
    assert opened(flash_limit=1_000_000, max_entries=10) == (2_000_000, 20)
    assert not caplog.records
    assert opened(flash_limit="1MB", max_entries=30) == (2_000_000, 30)
    assert "max_entries changed from 20 to 30" in caplog.text
    assert opened(readonly=True, max_entries=40) == (2_000_000, 30)


def test_configure_reaches_other_processes_at_once(open_cache):
    cache = open_cache()
    code = "import spillcache, sys; spillcache.Cache(sys.argv[1]).configure(inline_limit=0)"
    in_another_process(code, cache.directory)
    cache["key"] = b"x"
    assert (cache.settings.inline_limit, cache.info("key").tier) == (0, "flash")


def test_a_refused_configure_changes_nothing(open_cache):
    cache = open_cache()
    with pytest.raises(SettingError, match=r"eviction cannot be 'fifo'.*'s3-fifo'"):
        cache.configure(max_entries=5, eviction="fifo")
    assert cache.settings == Settings()


@pytest.mark.parametrize(
    ("name", "value"), [("ram_backing", "file"), ("mode", 0o750), ("ram_limit", 1 << 30)]
)
def test_what_cannot_change_live_waits_with_a_warning(open_cache, caplog, name, value):
    first, second = open_cache(ram_limit="1MiB"), open_cache()
    first.set_many(CONTENT)
    first.configure(**{name: value})
    assert f"{name}=" in caplog.text and "once every process has closed" in caplog.text
    first.close()
    assert first.settings[name] != value
    first.close()
    second.close()
    cache = open_cache(ram_limit="1MiB")
    assert (cache.settings[name], dict(cache.items())) == (value, CONTENT)


def test_without_zstandard_compression_cannot_be_named_but_stays_stored(open_cache, monkeypatch):
    monkeypatch.setattr(compression, "library", object)
    open_cache(compression="zstd").close()
    monkeypatch.setattr(compression, "library", lambda: None)
    with pytest.raises(SettingError, match=r"spillcache\[zstd\]"):
        open_cache(compression="zstd")
    assert open_cache(max_entries=5).settings.compression == "zstd"


def test_a_handles_own_settings_are_not_shared(open_cache):
    open_cache(default_expire=5)
    other = open_cache()
    other["key"] = 1
    assert other.ttl("key") == float("inf")


@pytest.mark.parametrize(("backing", "has_file"), [("auto", False), ("shm", False), ("file", True)])
@needs_shared_memory
def test_each_backing_is_shared_with_other_processes(open_cache, backing, has_file):
    cache = open_cache(ram_backing=backing)
    cache["key"] = 1
    code = "import spillcache, sys; print(spillcache.Cache(sys.argv[1]).incr('key'))"
    assert in_another_process(code, cache.directory) == "2"
    assert cache["key"] == 2
    assert Path(cache.directory, "spillcache.ram").exists() == has_file


def test_the_ram_file_is_reused_after_a_clean_close_and_only_then(open_cache, monkeypatch):
    loads, load = [], rebuild.load
    monkeypatch.setattr(rebuild, "load", lambda *a, **k: loads.append(1) or load(*a, **k))
    with open_cache(ram_backing="file") as cache:
        cache.set_many(CONTENT)
    for number in range(3):
        with open_cache(ram_backing="file") as cache:
            assert cache.incr("opens") == number + 1
            assert cache.get_many(CONTENT) == CONTENT
    assert len(loads) == 1
    code = "import os, spillcache, sys; spillcache.Cache(sys.argv[1]).incr('opens'); os._exit(0)"
    in_another_process(code, cache.directory)
    assert open_cache()["opens"] == 4
    assert len(loads) == 2


def test_the_posix_form_works_without_shared_memory(open_cache, monkeypatch):
    monkeypatch.setattr(system, "current", system.Posix())
    cache = open_cache(ram_limit="512KiB", flash_limit="256KiB")
    for number in range(5000):
        cache[number] = bytes(100 if number % 10 else 2000)
    cache.set_many(CONTENT)
    code = (
        "import sys, spillcache; from spillcache.tiers.os import system;"
        "system.current = system.Posix(); print(spillcache.Cache(sys.argv[1]).incr('small'))"
    )
    assert in_another_process(code, cache.directory) == "2"
    assert cache["small"] == 2
    cache.compact()
    held = dict(cache.items())
    cache.close()
    assert dict(cache.items()) == held
    assert Path(cache.directory, "spillcache.ram").exists()
    assert len(list(Path(cache.directory).glob("*peer*"))) == 1
    with pytest.raises(StorageError, match="ram_backing='file'"):
        open_cache("other", ram_backing="shm")


def test_checksums_through_python_agree_with_the_c_function(open_cache):
    code = """
import sys, xxhash
xxhash._xxhash.__file__ = "no such library"
calls, digest = [], xxhash.xxh3_64_intdigest
xxhash.xxh3_64_intdigest = lambda *arguments: calls.append(1) or digest(*arguments)
import spillcache
with spillcache.Cache(sys.argv[1], on_damage="raise") as cache:
    cache["copy"] = cache["large"] * 500
    cache.compact()
    cache.incr("small")
print(len(calls))
"""
    with open_cache() as cache:
        cache.set_many(CONTENT)
    assert int(in_another_process(code, cache.directory)) > 5
    expected = CONTENT | {"small": 2, "copy": bytes(2_500_000)}
    assert dict(open_cache(on_damage="raise").items()) == expected


def test_a_pickled_handle_keeps_its_own_settings_and_undoes_no_configure(open_cache):
    cache = open_cache(max_entries=5, default_expire=60)
    pickled = pickle.dumps(cache)
    open_cache(max_entries=9).close()
    cache.close()
    code = "import pickle, sys; pickle.loads(bytes.fromhex(sys.argv[1]))['key'] = 1"
    in_another_process(code, pickled.hex())
    assert 0 < cache.ttl("key") <= 60
    assert cache.settings.max_entries == 9


def test_a_temporary_cache_is_removed_by_its_maker_only():
    with Cache.temporary(max_entries=5) as cache:
        code = "import pickle, sys; pickle.loads(bytes.fromhex(sys.argv[1]))['key'] = 1"
        in_another_process(code, pickle.dumps(cache).hex())
        assert (cache["key"], cache.settings.max_entries) == (1, 5)
    assert not os.path.exists(cache.directory)
    with pytest.raises(StorageError, match=r"temporary cache .* has been closed"):
        cache.get("key")
    assert not os.path.exists(cache.directory)


def test_a_temporary_cache_is_removed_without_a_close():
    collected = Cache.temporary().directory
    eventually(lambda: not os.path.exists(collected))
    code = "import spillcache; cache = spillcache.Cache.temporary(); print(cache.directory)"
    assert not os.path.exists(in_another_process(code))


@needs_proc
@pytest.mark.parametrize("closes", [True, False])
@needs_shared_memory
def test_hundreds_of_caches_leave_nothing_behind(tmp_path, closes):
    before, ids = resources(), set()
    for number in range(120):
        named = {"ram_backing": "file" if number % 4 == 0 else "shm", "durability": "never"}
        cache = Cache.temporary(**named) if number % 3 else Cache(tmp_path / str(number), **named)
        cache.set_many(CONTENT)
        ids.add(cache._backend.connection.engine().region.memory.shm_id)
        if closes:
            cache.close()
    del cache
    eventually(lambda: all(count <= before[name] for name, count in resources().items()))
    assert not ids & shared_memory_ids()


@needs_proc
def test_a_close_frees_the_region_and_the_files_without_the_garbage_collector(open_cache):
    before = resources()["descriptors"]
    gc.disable()
    try:
        cache = open_cache()
        cache.set_many(CONTENT)
        shm_id = cache._backend.connection.engine().region.memory.shm_id
        cache.close()
        eventually(lambda: shm_id not in shared_memory_ids(), 10)
        eventually(lambda: len(os.listdir("/proc/self/fd")) <= before, 10)
    finally:
        gc.enable()


@needs_shared_memory
def test_an_almost_empty_cache_takes_little_room(open_cache):
    cache = open_cache()
    cache.set_many(CONTENT)
    assert cache.stats().ram_used < 1 << 20
    on_disk = sum(file.stat().st_size for file in Path(cache.directory).iterdir())
    assert on_disk < (1 << 19) + LARGE_PAGE_ALLOWANCE


def test_near_with_a_directory_is_told_to_need_a_url(tmp_path):
    with pytest.raises(SettingError, match="near is for opening a server's URL"):
        Cache(tmp_path / "cache", near=tmp_path / "near")


def test_reopening_a_full_log_with_a_value_just_over_a_segment_moves_and_evicts_nothing(open_cache):
    with open_cache(flash_limit="1MiB", eviction="volatile-lru") as cache:
        cache.set("large", bytes(70_000))
        for number in range(2000):
            cache.set(number, bytes(1500), expire=3600)
        keys = set(cache)
    files = set(Path(cache.directory).glob("*.flash"))
    assert set(open_cache()) == keys
    assert set(Path(cache.directory).glob("*.flash")) == files
