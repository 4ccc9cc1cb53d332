"""Which directories are refused, and who may read what the cache makes."""

import os
import pickle
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from spillcache import Cache, ReadOnly, SettingError, StorageError
from spillcache.tiers.files.mount_claim import CLAIM_FILE
from spillcache.tiers.os import system
from tests.left_out import leave_out
from tests.power.support import assert_sound, child, contents, drop, files_in, in_child, logged
from tests.systems import needs_linux

ALICE, BOB, MALLORY, TEAM = 61001, 61002, 61003, 61010
IS_ROOT = os.geteuid() == 0
UNPRIVILEGED = ALICE if IS_ROOT else None
SMALL = {"ram_limit": "256KiB", "flash_limit": "256KiB"}

as_root = pytest.mark.usefixtures("root")
both_backings = pytest.mark.parametrize("ram_backing", ["shm", "file"])


@pytest.fixture
def root():
    if not IS_ROOT:
        leave_out("privileges", "access by other users is left untested: only root can act as them")


@pytest.fixture
def public():
    """A directory that every user can pass through."""
    with tempfile.TemporaryDirectory(prefix="spillcache-test-") as path:
        os.chmod(path, 0o755)
        yield Path(path)


def churn(cache, name):
    """Make new files of every kind."""
    for number in range(40):
        cache.set(f"{name}{number}", bytes(1500))
    cache.compact()
    cache.set(name, bytes(1500))


def access(cache):
    """The mode, owner and group of every file, and of the shared memory."""
    statuses = map(os.stat, Path(cache.directory).iterdir())
    found = {(stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) for status in statuses}
    shm_id = cache._backend.connection.engine().storage.region.memory.shm_id
    if shm_id >= 0:
        rows = map(str.split, Path("/proc/sysvipc/shm").read_text().splitlines())
        row = next(row for row in rows if row[1] == str(shm_id))
        found.add((int(row[2], 8) & 0o777, int(row[7]), int(row[8])))
    return found


@both_backings
@pytest.mark.parametrize("umask", [0, 0o077])
@pytest.mark.parametrize("named", [{}, {"mode": 0o750}])
@needs_linux
def test_files_and_memory_follow_mode_whatever_the_umask(public, ram_backing, umask, named):
    mode, previous = named.get("mode", 0o700), os.umask(umask)
    try:
        with Cache(public / "cache", ram_backing=ram_backing, **named, **SMALL) as cache:
            churn(cache, "key")
            cache.backup(public / "copy")
            assert access(cache) == {(mode & 0o666, os.geteuid(), os.getegid())}
    finally:
        os.umask(previous)
    for path in (public / "cache", public / "copy"):
        assert stat.S_IMODE(path.stat().st_mode) == mode
        assert {stat.S_IMODE(file.stat().st_mode) for file in path.iterdir()} == {mode & 0o666}


@both_backings
@needs_linux
def test_a_narrowed_mode_reaches_the_files_that_exist(public, ram_backing):
    with Cache(public / "cache", mode=0o755, ram_backing=ram_backing, **SMALL) as cache:
        churn(cache, "key")
    with Cache(public / "cache", mode=0o700) as cache:
        assert access(cache) == {(0o600, os.geteuid(), os.getegid())}
    assert stat.S_IMODE((public / "cache").stat().st_mode) == 0o700


@as_root
@both_backings
@needs_linux
def test_a_stranger_can_read_nothing_in_a_directory_that_lets_them_in(public, ram_backing):
    def pry():
        for file in public.iterdir():
            with pytest.raises(PermissionError):
                file.read_bytes()
        with pytest.raises(StorageError, match="Permission denied; give this user access"):
            Cache(public, readonly=True)

    with Cache(public, ram_backing=ram_backing, **SMALL) as cache:
        churn(cache, "key")
        in_child(pry, user=MALLORY)
    in_child(pry, user=MALLORY)


@as_root
def test_a_user_who_is_shut_out_learns_whose_directory_it_is(public):
    def knock():
        with pytest.raises(StorageError, match=f"owner {ALICE}, group {TEAM} and mode 700.*chown"):
            Cache(public / "cache")

    Cache(public / "cache", **SMALL).close()
    os.chown(public / "cache", ALICE, TEAM)
    in_child(knock, user=BOB)


def _takes_a_turn(path, name, expected):
    with Cache(path, on_damage="raise") as cache:
        assert all(cache.get(key) == bytes(1500) for key in expected)
        churn(cache, name)
        assert_sound(cache)


@as_root
@both_backings
@needs_linux
def test_root_makes_files_and_memory_for_the_owner_of_the_directory(public, ram_backing):
    os.chown(public, ALICE, TEAM)
    with Cache(public, ram_backing=ram_backing, **SMALL) as cache:
        churn(cache, "root")
        assert access(cache) == {(0o600, ALICE, TEAM)}
        in_child(_takes_a_turn, public, "alice", ["root"], user=ALICE)
    in_child(_takes_a_turn, public, "again", ["root", "alice"], user=ALICE)


@as_root
@both_backings
def test_two_users_of_one_group_share_a_cache(public, ram_backing):
    def alice():
        cache = Cache(public, mode=0o770, ram_backing=ram_backing, **SMALL)
        churn(cache, "alice")
        os.write(ready[1], b".")
        os.read(done[0], 1)
        assert cache.get("bob") == bytes(1500)
        churn(cache, "later")
        drop(cache)

    def bob():
        try:
            os.read(ready[0], 1)
            _takes_a_turn(public, "bob", ["alice"])
        finally:
            os.write(done[1], b".")

    os.chown(public, ALICE, TEAM)
    ready, done = os.pipe(), os.pipe()
    with child(bob, user=BOB, groups=[TEAM]):
        try:
            in_child(alice, user=ALICE, groups=[TEAM])
        finally:
            os.write(ready[1], b".")
    for user, name in ((BOB, "bob again"), (ALICE, "alice again")):
        in_child(_takes_a_turn, public, name, ["later"], user=user, groups=[TEAM])
    for descriptor in (*ready, *done):
        os.close(descriptor)


@pytest.mark.parametrize("mode", [0o777, 0o1777, 0o703])
def test_a_directory_that_strangers_can_write_to_is_refused(public, mode):
    public.chmod(mode)
    with pytest.raises(SettingError, match="chmod o-w") as raised:
        Cache(public)
    assert str(public) in str(raised.value)
    assert not files_in(public)
    with Cache(public / "subdirectory") as cache:
        assert_sound(cache)


@pytest.mark.parametrize("name", ["catalog", "reserve", "region"])
def test_a_symbolic_link_in_place_of_a_file_is_never_followed(public, name):
    for directory in ("cache", "other"):
        with Cache(public / directory, **SMALL) as cache:
            cache.set("key", directory)
    link = public / "cache" / f"spillcache.{name}"
    link.unlink()
    link.symlink_to(public / "other" / link.name)
    before = files_in(public / "other")
    with logged(), suppress(StorageError), Cache(public / "cache") as cache:
        cache.set("more", bytes(200))
        assert cache.get("key") == "cache"
    assert files_in(public / "other") == before


@pytest.mark.parametrize("filesystem", ["nfs4", "cifs", "remote"])
def test_a_network_filesystem_is_refused_with_the_remedy(public, monkeypatch, filesystem):
    monkeypatch.setattr(type(system.current), "filesystem", lambda *_: filesystem)
    with pytest.raises(SettingError, match=f"is on a network filesystem .{filesystem}.*local disk"):
        Cache(public)
    assert not files_in(public)


@pytest.mark.parametrize("filesystem", ["fuse.glusterfs", "macfuse", "macfuse_sshfs", "osxfuse"])
def test_a_cache_on_fuse_is_claimed_for_one_mount(public, monkeypatch, filesystem):
    monkeypatch.setattr(type(system.current), "filesystem", lambda *_: filesystem)
    with Cache(public):
        assert (public / CLAIM_FILE).exists()


@both_backings
@pytest.mark.parametrize("stop", [Cache.close, drop])
def test_a_write_protected_copy_can_be_read(public, ram_backing, stop):
    values = {"small": 1, "large": bytes(3000)}

    def read():
        with pytest.raises(StorageError, match=r"Permission denied.*readonly=True") as raised:
            Cache(path)
        assert str(path) in str(raised.value)
        with Cache(path, readonly=True) as reader:
            assert contents(reader) == reader.get_many(values) == values
            with pytest.raises(ReadOnly):
                reader.set("small", 2)
            assert_sound(reader)

    path = public / "cache"
    cache = Cache(path, ram_backing=ram_backing, **SMALL)
    cache.set_many(values)
    stop(cache)
    for file in path.iterdir():
        file.chmod(0o444)
    path.chmod(0o555)
    before = files_in(path)
    in_child(read, user=UNPRIVILEGED)
    read_by_us = Cache(path, readonly=True)
    assert contents(read_by_us) == values
    read_by_us.close()
    assert files_in(path) == before


def test_an_unwritable_parent_or_a_file_is_named_with_the_cause(public):
    def refused(path, cause):
        with pytest.raises(StorageError, match=cause) as raised:
            Cache(path)
        assert str(path) in str(raised.value)

    (public / "file").write_text("kept")
    refused(public / "file", "is a file")
    refused(public / "file" / "below", "is a file")
    public.chmod(0o555)
    in_child(refused, public / "cache", "Permission denied", user=UNPRIVILEGED)
    assert files_in(public) == {"file": b"kept"}


class Tripwire:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_nothing_is_unpickled_by_a_handle_with_the_defaults(public):
    tripwire = Tripwire(str(public / "tripped"))
    with Cache(public / "cache", allow_pickle=True) as cache:
        cache.set_many({"small": tripwire, "large": [tripwire, bytes(1000)]})
        cache.hset("hash", "field", tripwire)
    with Cache(public / "cache") as cache:
        assert cache.get("small") is cache.get("large") is cache.hget("hash", "field") is None
        assert contents(cache) == {}
        cache.compact()
        assert_sound(cache)
        assert cache.pop("small") is None
    assert not (public / "tripped").exists()
    pickle.loads(pickle.dumps(tripwire))
    assert (public / "tripped").exists()
