"""The directory may be removed, emptied or replaced while the cache is in use."""

import os
import shutil
import signal

import pytest

from spillcache import Cache
from spillcache.integrity import check
from spillcache.tiers.os import system
from tests import cold
from tests.kills.processes import Child, shared_words, stop, wait_until


def remove(directory):
    os.rename(directory, directory + ".gone")
    shutil.rmtree(directory + ".gone", ignore_errors=True)


def empty(directory):
    for name in os.listdir(directory):
        os.unlink(os.path.join(directory, name))


def move_away(directory):
    os.rename(directory, directory + ".old")


@pytest.mark.parametrize("take_away", [remove, empty, move_away])
def test_every_process_starts_anew_when_the_directory_goes(open_cache, take_away):
    def peer():
        assert cache.get("old") == 1
        ready[0] = True
        wait_until(lambda: cache.get("new") == 2)
        assert cache.get("old") is None
        cache.set("reply", bytes(1000))

    cache = open_cache(durability="never")
    cache.set("old", 1)
    ready = shared_words(1)
    with Child(peer) as child:
        wait_until(lambda: ready[0])
        take_away(cache.directory)
        wait_until(lambda: cache.get("old") is None)
        cache.set("new", 2)
        assert not child.wait()
    cache.close()
    assert dict(cache.items()) == {"new": 2, "reply": bytes(1000)}
    assert check(cache) == []


def test_a_process_whose_peer_file_is_gone_joins_the_cache_made_meanwhile(open_cache, monkeypatch):
    def peer():
        assert cache.get("old") == 1
        stop()
        wait_until(lambda: cache.get("new") == 2)

    monkeypatch.setattr(system, "current", system.Posix())
    cache = open_cache(durability="never")
    cache.set("old", 1)
    with Child(peer) as child:
        child.wait_for_stop()
        empty(cache.directory)
        wait_until(lambda: cache.get("old") is None)
        cache.set("new", 2)
        child.send(signal.SIGCONT)
        assert not child.wait()


@pytest.mark.parametrize("take_away", [remove, empty])
@pytest.mark.parametrize(
    "call",
    [
        lambda cache: cache.set("flash", bytes(1000)),
        lambda cache: cache.set_many(dict.fromkeys(range(2000), bytes(200))),
        Cache.compact,
        Cache.sync,
        Cache.close,
    ],
    ids=["new-segment", "new-journal", "compact", "sync", "close"],
)
def test_a_call_just_after_the_directory_has_gone_succeeds(open_cache, take_away, call):
    cache = open_cache(durability="never")
    cache.set("old", 1)
    take_away(cache.directory)
    call(cache)
    wait_until(lambda: cache.get("old") is None)
    assert check(cache) == []
    assert cache.stats().damaged == 0


@pytest.mark.parametrize("is_cold", [False, True])
@pytest.mark.parametrize("readonly", [False, True])
def test_a_read_just_after_a_replacement_finds_no_damage(open_cache, tmp_path, readonly, is_cold):
    for name in ("cache", "next"):
        with open_cache(name) as built:
            built.set("key", name * (1 if is_cold else 500))
            if is_cold:
                cold.demote(built)
    cache = open_cache(readonly=readonly, on_damage="raise")
    remove(cache.directory)
    os.rename(tmp_path / "next", cache.directory)
    assert cache["key"].startswith(("cache", "next"))


def test_a_directory_that_is_replaced_is_taken_up_and_not_harmed(open_cache):
    cache, other = open_cache(), open_cache("other")
    cache.set("key", "old")
    other.set("key", "restored")
    other.close()
    move_away(cache.directory)
    os.rename(other.directory, cache.directory)
    wait_until(lambda: cache.get("key") != "old")
    assert cache.get("key") == "restored"
    assert check(cache) == []
    assert open_cache("cache.old").get("key") == "old"
