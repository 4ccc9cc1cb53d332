"""After a power loss the cache holds a prefix of its writes, with all that was synced."""

import errno
import itertools
import random
import threading
from contextlib import contextmanager

import pytest

from spillcache import Cache, StorageError
from spillcache.tiers.files import rotation
from tests.power.disk import MUTATIONS, Disk, Image
from tests.power.simulation import Simulation
from tests.power.support import (
    assert_sound,
    contents,
    drop,
    files_in,
    hooked,
    ignoring_open_files,
    repeatable,
    tick,
)
from tests.systems import needs_linux

SMALL = {"ram_limit": "256KiB", "flash_limit": "2MiB"}


@pytest.mark.parametrize("seed", range(30))
def test_a_prefix_with_all_that_was_synced_outlives_any_crash(seed):
    assert Simulation(seed).run()["power loss"] >= 10


def test_a_seed_replays_and_reaches_every_kind_of_file():
    counts = Simulation(4).run()
    assert counts == Simulation(4).run()
    for call in ("remove flash", "remove journal", "rename partial", "truncate journal"):
        assert counts[call], call


class Machine:
    """One directory on a modelled disk, for crashes at chosen moments."""

    def __init__(self, root):
        self._paths = (f"{root}/{number}" for number in itertools.count())
        self._rng = random.Random(0)
        self.disk = Disk(next(self._paths), self._rng)
        self.on_sync = lambda path: None

    def hook(self, action, path):
        if action == "sync":
            self.on_sync(path)
        if action in MUTATIONS:
            self.disk.before(action, path)

    @contextmanager
    def running(self, **settings):
        """A process that is killed at the end of the block."""
        with repeatable(0), hooked(self.hook, self.disk.written):
            cache = Cache(self.disk.path, **SMALL, **settings)
            try:
                yield cache
            finally:
                self.on_sync = lambda path: None
                drop(cache)

    def go_on_from(self, image):
        self.disk.close()
        self.disk = Disk(next(self._paths), self._rng, image)

    def fail_syncs_of(self, suffix):
        def fail(path):
            if path.endswith(suffix):
                self.disk.sync_failed(path)
                raise OSError(errno.EIO, "injected")

        self.on_sync = fail

    def assert_holds_after_power_loss(self, *expected, tries=12):
        for _ in range(tries):
            disk = Disk(next(self._paths), self._rng, self.disk.after_power_loss())
            disk.close()
            with Cache(disk.path, on_damage="raise") as cache:
                assert contents(cache) in expected
                assert_sound(cache)


@pytest.fixture
def machine(root):
    machine = Machine(root)
    yield machine
    machine.disk.close()


@pytest.mark.parametrize("kind", [".journal", ".flash"])
@pytest.mark.parametrize("restarts", [False, True])
def test_pages_that_a_failed_sync_forgot_are_written_again(machine, kind, restarts):
    values = {f"key{number}": bytes([number]) * (200 + 100 * (number % 2)) for number in range(60)}
    with machine.running() as cache:
        for key, value in values.items():
            cache.set(key, value)
        machine.fail_syncs_of(kind)
        with pytest.raises(StorageError, match="cannot sync"):
            cache.sync()
        if not restarts:
            machine.on_sync = lambda path: None
            cache.sync()
    if restarts:
        with machine.running() as cache:
            cache.sync()
    machine.assert_holds_after_power_loss(values)


def test_always_keeps_a_value_whose_first_sync_found_the_disk_full(machine):
    def fail_once(path):
        if path.endswith(".flash"):
            machine.on_sync = lambda path: None
            machine.disk.sync_failed(path)
            raise OSError(errno.ENOSPC, "injected")

    values = {"small": 1, "large": b"large" * 4000}
    with machine.running(durability="always") as cache:
        cache.set("small", 1)
        cache.set("garbage", bytes(100_000))  # whose removal makes the write worth another try
        cache.delete("garbage")
        cache.sync()
        machine.on_sync = fail_once
        cache.set("large", values["large"])
    machine.assert_holds_after_power_loss(values)


def test_always_keeps_a_write_that_follows_a_kill_between_journal_files(machine):
    images = []
    with machine.running(durability="always") as cache:
        cache.set("before", 1)
        machine.on_sync = lambda path: images.append(machine.disk.after_kill())
        rotation.rotate(cache._backend.connection.engine().storage, 10)
    machine.go_on_from(images[-1])
    with machine.running() as cache:
        cache.set("after", 2)
    machine.assert_holds_after_power_loss({"before": 1, "after": 2})


@needs_linux
def test_a_power_loss_at_any_step_of_recycling_keeps_what_was_synced(machine):
    def crash_here(action, path):
        if action in MUTATIONS and path.endswith((".flash", ".recycle", machine.disk.path)):
            steps.append((action, path.rpartition(".")[2]))
            crashes.extend((machine.disk.after_power_loss(), synced, len(states)) for _ in range(2))
        machine.hook(action, path)

    states, synced, steps, crashes = [{}], 0, [], []
    with ignoring_open_files(), machine.running() as cache, hooked(crash_here):
        for number in range(20):  # two to a segment
            key, value = number % 6, random.Random(number).randbytes(50_000)
            states.append(states[-1] | {key: value})
            cache.set(key, value)
            if number % 2:
                tick(cache)
                synced = len(states) - 1
    assert steps.count(("rename", "recycle")) > 3
    for image, first, end in crashes:
        machine.go_on_from(image)
        with Cache(machine.disk.path, on_damage="raise") as cache:
            assert contents(cache) in states[first:end]
            assert_sound(cache)


def lose_power_keeping_the_old(machine, suffix, old):
    """Go on from a power loss that took what was written to the files of one kind since `old`."""
    kept = {name: data for name, data in old.items() if name.endswith(suffix)}
    machine.go_on_from(Image.settled(files_in(machine.disk.path) | kept))


def test_a_frame_that_was_cut_off_is_not_revived_by_a_new_flash_record_in_its_place(machine):
    first = {"first": bytes(1000)}
    with machine.running() as cache:
        cache.set_many(first)
        cache.sync()
    synced = files_in(machine.disk.path)
    with machine.running() as cache:
        cache.set("key", b"a" * 1000)
        cache.set("rolled back", 1)
    lose_power_keeping_the_old(machine, ".flash", synced)
    with machine.running() as cache:
        assert contents(cache) == first
        cache.set("key", b"b" * 1000)
    machine.assert_holds_after_power_loss(first, first | {"key": b"b" * 1000}, tries=50)


def test_a_journal_file_that_was_cut_off_does_not_return_in_place_of_a_new_one(machine):
    with machine.running() as cache:
        cache.sync()
        synced = files_in(machine.disk.path)
        rotation.rotate(cache._backend.connection.engine().storage, 10)
        cache.set("rolled back", 1)
    lose_power_keeping_the_old(machine, ".journal", synced)
    with machine.running() as cache:
        assert contents(cache) == {}
    with machine.running() as cache:
        rotation.rotate(cache._backend.connection.engine().storage, 10)
    machine.assert_holds_after_power_loss({}, tries=50)


def test_a_backup_is_durable_when_the_call_returns(machine, root):
    values = {"small": 1, "large": bytes(5000)}
    with Cache(root / "source", **SMALL) as cache:
        cache.set_many(values)
        with hooked(machine.hook):
            cache.backup(machine.disk.path)
    machine.assert_holds_after_power_loss(values)


def test_everysec_syncs_with_no_call_from_the_user(root):
    committed = threading.Event()
    with Cache(root / "cache") as cache:
        with hooked(lambda action, path: action == "commit" and committed.set()):
            cache.set("key", 1)
            assert committed.wait(60)
        assert_sound(cache)
