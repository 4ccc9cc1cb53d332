"""One process's hold on a cache's files and region, and the order in which files become durable."""

import errno
from collections.abc import Callable, Container, Iterable
from contextlib import ExitStack, suppress
from typing import Any

from spillcache.encodings.disk.headers import HAS_RUNS, SEGMENT_LIMIT, Identity, unpack_map
from spillcache.encodings.errors import DiskFull, StorageError, Timeout
from spillcache.tiers.backoff import PeerWait
from spillcache.tiers.cold.tier import ColdTier
from spillcache.tiers.files import catalog
from spillcache.tiers.files.directory import RECYCLABLE, REGION_ADDRESS, Directory
from spillcache.tiers.files.file_factory import FileFactory
from spillcache.tiers.files.maintenance_leases import MaintenanceLeases, MaintenanceTask
from spillcache.tiers.flash.log import FlashLog
from spillcache.tiers.journal.writer import Writer
from spillcache.tiers.os.file import File, file_name, perform
from spillcache.tiers.os.forking import LockFile
from spillcache.tiers.ram.region import Region, SharedCounter

PERSISTED_COUNTERS = (
    SharedCounter.NEXT_JOURNAL,
    SharedCounter.NEXT_SEGMENT,
    SharedCounter.LATEST_MS,
    SharedCounter.CLOCK_OFFSET_MS,
    SharedCounter.BASE_OFFSET_MS,
    SharedCounter.BOOT_ORIGIN,
    SharedCounter.SINCE_MS,
    SharedCounter.HITS,
    SharedCounter.MISSES,
    SharedCounter.RAM_EVICTIONS,
    SharedCounter.FLASH_EVICTIONS,
    SharedCounter.ENTRY_EVICTIONS,
    SharedCounter.DISK_EVICTIONS,
    SharedCounter.EXPIRATIONS,
    SharedCounter.DAMAGED,
    SharedCounter.BYTES_WRITTEN,
    SharedCounter.WRITER_WAIT_US,
    SharedCounter.SYNCS,
    SharedCounter.SYNC_US,
    SharedCounter.REFUSED_CACHE_FULL,
    SharedCounter.REFUSED_DISK_FULL,
    SharedCounter.REFUSED_TIMEOUT,
    SharedCounter.REFUSED_VALUE_TOO_LARGE,
    SharedCounter.REFUSED_STORAGE_ERROR,
)

_SYNC_INTERVAL_MS = 700  # with the maintenance tick and the sync itself, about a second
_SHARED_SYNC_SECONDS = 0.25  # how long to wait for another's sync, whose process may be stopped
_LEAVE_WITHIN_SECONDS = 60
_ANNOUNCED = 2  # a value of HAS_HAD_RUNS
_REWRITE_STEP = 1 << 18


class Storage:
    """A region together with the files that it was built from."""

    def __init__(
        self, directory: Directory, identity: Identity, region: Region, token: int
    ) -> None:
        self.directory = directory
        self.identity = identity
        self.region = region
        self.writer = Writer(region, directory, token, directory.system)
        self.files = FileFactory(directory, identity, self.writer)
        self.flash = FlashLog(self.writer, self.files)
        self.cold = ColdTier(self.flash)
        self.maintenance = MaintenanceLeases(self.writer)
        self.membership: LockFile | None = None
        """The lock that shows other processes that this one lives. None for a private region."""
        self.replaced_address = b""
        """For a private region, the address of the shared one as it was when this was loaded."""
        self.next_segment_at_disk_full = SEGMENT_LIMIT
        """The number that the next segment would have had when a write last met a full disk."""
        self._settings: tuple[int, dict[str, Any]] = (0, {})

    def join(self) -> None:
        """Become one of the processes that share the region."""
        directory, token = self.directory, self.writer.token
        self.membership = perform("lock", directory.path, directory.system.join, directory, token)
        directory.joined_through = (REGION_ADDRESS, *directory.system.files_of(token))

    def leave(self) -> None:
        """Stop using the region and the files, and let the other processes know."""
        self.writer.close()
        # Once the membership ends, others take us for dead, and would take a lock that we hold.
        wait = PeerWait(_LEAVE_WITHIN_SECONDS)
        while self.writer.busy and wait.sleep():
            pass
        self.writer.relay.close()
        if self.membership is not None:
            self.membership.close()

    def settings_record(self) -> tuple[int, dict[str, Any]]:
        """The version of the settings, and their record."""
        if self._settings[0] != self.region.settings_version:
            version, packed = self.region.settings_record()
            self._settings = (version, unpack_map(packed) or {})
        return self._settings

    def setting(self, name: str) -> Any:
        """A setting as it is in effect."""
        return self.settings_record()[1]["current"][name]

    def require_attached(self) -> None:
        """Raise Detached if the files may have passed to another region."""
        self.files.require_attached()

    def sync(self, timeout: float) -> None:
        """Put every commit so far on the device."""
        self._share(SharedCounter.SYNCED, self._sync_files, timeout)

    def _share(
        self, progress: SharedCounter, work: Callable[[float], None], timeout: float
    ) -> None:
        """Bring `progress` up to the journal's tail with `work`, unless another caller does so.

        Of callers that come together one works, and the others wait to see whether that has covered
        their commits. If it takes long, they work for themselves.
        """
        _, tail = self.writer.journal_extent(timeout)
        counter = self.region.counter

        def is_needed() -> bool:
            failures = counter(SharedCounter.SYNC_FAILURES)
            return counter(progress) < tail or failures != counter(
                SharedCounter.SYNC_FAILURES_MENDED
            )

        if not is_needed():
            return
        claim = self.maintenance.claim(
            MaintenanceTask.SYNC, min(timeout, _SHARED_SYNC_SECONDS), is_needed
        )
        with ExitStack() as lease:
            with suppress(Timeout):
                lease.enter_context(claim)
            if is_needed():
                work(timeout)

    def _sync_files(self, timeout: float) -> None:
        """Sync the flash records of all commits so far, and then the journal."""
        region = self.region
        failures = region.counter(SharedCounter.SYNC_FAILURES)
        mending = failures != region.counter(SharedCounter.SYNC_FAILURES_MENDED)
        synced = region.counter(SharedCounter.SYNCED)
        base, tail = self.writer.journal_extent(timeout)
        if tail <= synced and not mending:
            return
        if mending:
            self.writer.erase_undone(timeout)
        for segment in self.flash.segments():
            # A failed sync also takes the pages of records that are not yet committed.
            is_due = segment.committed_at >= synced or (
                mending and (segment.is_open or segment.is_reserved)
            )
            if is_due and (file := self.flash.file(segment.number)):
                if mending:
                    self.flash.freeze(segment.number, timeout)
                    self.rewrite(file, 0, segment.filled, timeout)
                self.writer.sync_file(file)
        for journal in [base] if synced > base else self.journals_between(synced, tail):
            if file := self.directory.open(file_name("journal", journal)):
                if mending:
                    self.rewrite(file, 0, min(tail - journal, file.size()), timeout)
                self.writer.sync_file(file)
        self.writer.sync_directory()
        if region.counter(SharedCounter.SYNC_FAILURES) != failures:
            raise StorageError(errno.EIO, "another process's sync failed", self.directory.path)
        if mending:
            # The kernel may have dropped pages before they were written again; RAM has it all.
            region.raise_counter(SharedCounter.SNAPSHOT_WANTED, tail)
            region.raise_counter(SharedCounter.SYNC_FAILURES_MENDED, failures)
        region.raise_counter(SharedCounter.SYNCED, tail)

    def rewrite(self, file: File, start: int, end: int, timeout: float) -> None:
        """Make a range dirty again: after a failed sync the kernel takes its pages for clean."""
        for offset in range(start, end, _REWRITE_STEP):
            self.writer.rewrite(file, offset, min(_REWRITE_STEP, end - offset), timeout)

    def journals_between(self, start: int, end: int) -> list[int]:
        """The ids of the journal files that hold the positions from `start` to `end`."""
        ids = [journal for journal in self.directory.ids("journal") if journal < end]
        first = max((journal for journal in ids if journal < start), default=0)
        return [journal for journal in ids if journal >= first]

    def checkpoint(self, timeout: float) -> None:
        """Sync, and move the catalog's watermark up to there."""
        self._share(SharedCounter.PUBLISHED, self._sync_and_publish, timeout)

    def _sync_and_publish(self, timeout: float) -> None:
        self._sync_files(timeout)
        if self.region.counter(SharedCounter.PUBLISHED) < self.region.counter(SharedCounter.SYNCED):
            with self.directory.locked(timeout):
                self.require_attached()
                self.write_catalog()

    def checkpoint_if_due(self, timeout: float) -> None:
        """Checkpoint as often as `durability` promises, and renew this thread's maintenance leases.

        Maintenance calls this at each tick, and so must any long loop that could keep it waiting.
        """
        self.maintenance.show_progress()
        if (
            self.writer.tail_hint > self.region.counter(SharedCounter.PUBLISHED)
            and self.setting("durability") != "never"
            and self.maintenance.is_my_turn(MaintenanceTask.CHECKPOINT, _SYNC_INTERVAL_MS)
        ):
            self.checkpoint(timeout)

    def catalog_record(self) -> catalog.CatalogRecord:
        """The catalog as it should be now."""
        marks = {it.name.lower(): self.region.counter(it) for it in PERSISTED_COUNTERS}
        marks["hits"], marks["misses"] = self.region.lookups()
        marks["bytes_written"] += self.writer.journal_written
        return catalog.CatalogRecord(
            self.identity,
            self.settings_record()[1],
            self.region.counter(SharedCounter.SYNCED),
            marks,
            features=HAS_RUNS if self.region.counter(SharedCounter.HAS_HAD_RUNS) else 0,
        )

    def write_catalog(self, ram_file: dict[str, Any] | None = None) -> None:
        """Write the catalog. Under the directory lock."""
        while True:
            record = self.catalog_record()._replace(ram_file=ram_file)
            try:
                catalog.write(self.directory, record)
            except DiskFull:
                if ram_file is not None or not self.directory.make_room_to_overwrite():
                    raise
                self.region.set_counter(SharedCounter.RESERVE_SPENT, True)
                continue
            if (
                self.region.counter(SharedCounter.PUBLISHED) <= record.watermark
            ):  # else a signal handler wrote a later one
                self.region.raise_counter(SharedCounter.PUBLISHED, record.watermark)
                return

    def announce_runs(self, timeout: float) -> None:
        """Before the first run holds a key, have releases that know no runs refuse the cache."""
        if self.region.counter(SharedCounter.HAS_HAD_RUNS) < _ANNOUNCED:
            self.region.raise_counter(SharedCounter.HAS_HAD_RUNS, 1)
            with self.directory.locked(timeout):
                self.require_attached()
                self.write_catalog()
            self.region.raise_counter(SharedCounter.HAS_HAD_RUNS, _ANNOUNCED)

    def drop_stale(self, forgets_residency: bool = False) -> None:
        """Let go of the files that have been removed, which frees their disk space."""
        self.flash.drop_stale(forgets_residency)
        self.cold.drop_stale(forgets_residency)

    def retire_segments(
        self, numbers: list[int], timeout: float, recycling: Container[int] = ()
    ) -> None:
        """Remove segments that hold no live value, once no recovery can ask for them.

        The files of those in `recycling` are kept, for new segments to write over.
        """
        empty = [number for number in numbers if not self.flash.freeze(number, timeout)]
        if empty:
            self.checkpoint(timeout)
        kept = [number for number in empty if number in recycling and self.files.set_aside(number)]
        self.remove_segments([number for number in empty if number not in kept], timeout)
        if kept:
            self.writer.sync_directory()
        for number in kept:
            self.flash.offer_file(number, timeout)

    def remove_segments(self, numbers: Iterable[int], timeout: float) -> None:
        """Remove the files of retired segments, and free their slots."""
        for number in numbers:
            # In this order, since another process may be renaming the one to the other.
            self.directory.remove(file_name("flash", number))
            self.directory.remove(file_name(RECYCLABLE, number))
            self.flash.forget(number, timeout)
            self.cold.drop_stale(False)
            self.maintenance.wake_waiters(MaintenanceTask.FLASH)
