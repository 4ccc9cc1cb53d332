"""Keeps the journal within its share of the disk: new files, and snapshots to free the old."""

import errno
from collections.abc import Callable
from contextlib import suppress

from spillcache.encodings.disk.headers import HEADER_SIZE
from spillcache.encodings.errors import DiskFull, StorageError, ValueTooLarge
from spillcache.tiers.files import disk_budget, reserve, snapshot
from spillcache.tiers.files.directory import RESERVE
from spillcache.tiers.files.maintenance_leases import MaintenanceTask
from spillcache.tiers.files.reserve import DISK_BLOCK
from spillcache.tiers.files.storage import Storage
from spillcache.tiers.os.file import file_name
from spillcache.tiers.ram.region import SharedCounter
from spillcache.tiers.retries import SyncShortage

_LEAST_WORTH_A_SNAPSHOT = 32 << 20  # replaying this much takes under a tenth of a second
_LEAST_WORTH_ONE_AT_CLOSE = 1 << 18
_LEAST_MARGIN = 16 << 20
_SYNC_STEP = 32 << 20  # a snapshot is synced each time it has grown by this much


def journal_limit(storage: Storage) -> int:
    """The most disk space that the journal files may take.

    Besides the flash log, the directory may take four times `ram_limit`. One `ram_limit` is for the
    snapshot, and one for the next snapshot or the reserve. A RAM file takes about 1.6, since it has
    room for every mix of index and entries, and so leaves the journal only a third.
    """
    ram_limit: int = storage.setting("ram_limit")
    return ram_limit if storage.region.memory.file is None else ram_limit // 3


def _journal_share(storage: Storage) -> int:
    """As `journal_limit`, but less on a disk that is short of room."""
    return min(journal_limit(storage), disk_budget.journal_share(storage))


def least_size(storage: Storage) -> int:
    """The size of the first journal file after a snapshot."""
    return max(min(1 << 16, journal_limit(storage) // 16) // DISK_BLOCK, 2) * DISK_BLOCK


def size_for(storage: Storage, frame_size: int) -> int:
    """The size of the smallest journal file that takes a frame."""
    needed = frame_size * 8 // 7 + 2 * HEADER_SIZE
    return max(least_size(storage), -(-needed // DISK_BLOCK) * DISK_BLOCK)


def _on_disk(storage: Storage) -> int:
    directory = storage.directory
    return sum(directory.size_of(file_name("journal", base)) for base in directory.ids("journal"))


def _since_snapshot(storage: Storage) -> int:
    return storage.writer.tail_hint - storage.region.counter(SharedCounter.SNAPSHOT_START)


def is_snapshot_due(storage: Storage) -> bool:
    """Whether a snapshot should be taken now.

    It should if the journal has outgrown the last one or nears the end of its share, if the last
    one is far larger than the entries now are, or if one was asked for, as after a failed sync.
    """
    region = storage.region
    last = region.counter(SharedCounter.SNAPSHOT_BYTES)
    share, lag = _journal_share(storage), region.counter(SharedCounter.SNAPSHOT_LAG)
    # Writers go on during a snapshot, and must wait for it if they use up the share. A lag of 0
    # tells nothing of their pace: there was no snapshot yet, or the only writer took it itself.
    margin = min(max(share // 4, _LEAST_MARGIN, 3 * lag), share // 2) if lag else share // 2
    threshold = min(max(last, _LEAST_WORTH_A_SNAPSHOT), share - margin)
    return (
        _since_snapshot(storage) > threshold
        or last > 2 * region.live_bytes + _LEAST_WORTH_A_SNAPSHOT
        or region.counter(SharedCounter.SNAPSHOT_WANTED)
        > region.counter(SharedCounter.SNAPSHOT_START)
    )


def is_over_share(storage: Storage) -> bool:
    """Whether the files are too large for a `ram_limit` that was lowered."""
    ram_limit: int = storage.setting("ram_limit")
    largest = max(
        storage.region.counter(SharedCounter.SNAPSHOT_BYTES), storage.directory.size_of(RESERVE)
    )
    return _on_disk(storage) > journal_limit(storage) or largest > ram_limit


def pays_at_close(storage: Storage) -> bool:
    """Whether a snapshot now saves the next open more than it costs."""
    saving = _since_snapshot(storage) - storage.region.counter(SharedCounter.SNAPSHOT_BYTES) // 4
    return saving > _LEAST_WORTH_ONE_AT_CLOSE or is_snapshot_due(storage)


def frees_disk(storage: Storage) -> bool:
    """Whether a snapshot now would be well smaller than what it replaces."""
    files = storage.region.counter(SharedCounter.SNAPSHOT_BYTES) + _on_disk(storage)
    return files > reserve.snapshot_size(storage) * 9 // 8 + 2 * least_size(storage)


def ask_for_snapshot(storage: Storage) -> None:
    """Have maintenance take a snapshot soon, unless one is under way."""
    if not storage.maintenance.is_taken(MaintenanceTask.SNAPSHOT):
        storage.region.raise_counter(SharedCounter.SNAPSHOT_WANTED, storage.writer.tail_hint)


def create_journal(storage: Storage, size: int) -> int:
    """Make a journal file with an id beyond every position so far. Returns the id."""
    while True:
        base = storage.region.add_to_counter(SharedCounter.NEXT_JOURNAL, size)
        try:
            storage.files.create("journal", base, size)
        except StorageError as error:
            if error.errno != errno.EEXIST:  # else a process still on the old region took this id
                raise
        else:
            return base


def create_journal_for_removals(storage: Storage, size: int, keeping: int) -> int:
    """As `create_journal`, drawing on the reserve as long as it is left with `keeping` bytes."""
    while True:
        try:
            return create_journal(storage, size)
        except DiskFull:
            storage.region.set_counter(SharedCounter.RESERVE_SPENT, True)
            if not reserve.spend(storage.directory, size + DISK_BLOCK, keeping):
                raise


def _switch(storage: Storage, old_base: int, base: int, size: int, timeout: float) -> None:
    """Switch from journal file `old_base` to the new file `base`, or remove that if it fails."""
    switched = False
    try:
        if storage.setting("durability") == "always":
            storage.sync(timeout)  # repairs a failed sync, which would refuse the switch
        switched = storage.writer.switch_journal(old_base, base, size, timeout)
    except SyncShortage:
        raise StorageError(errno.EIO, "another sync has failed", storage.directory.path) from None
    finally:
        # Ask the region too: Ctrl-C can come after the switch and before `switched` is set.
        if not switched and storage.writer.journal_extent(timeout)[0] < base:
            storage.directory.remove(file_name("journal", base))


def rotate(storage: Storage, timeout: float) -> None:
    """Go on in a new, small journal file."""
    old_base, _ = storage.writer.journal_extent(timeout)
    size = least_size(storage)
    _switch(storage, old_base, create_journal_for_removals(storage, size, 0), size, timeout)


def extend_journal(storage: Storage, frame_size: int, removes: bool, timeout: float) -> None:
    """Take one step towards room for a frame. The caller retries its write, and may call again.

    The step is a new journal file, if the journal's share of the disk has room for one. Otherwise
    it is a snapshot, which frees the old files. A frame that only `removes` may draw on the reserve
    when the disk is full. Raises ValueTooLarge for a frame that can never fit.
    """
    limit = journal_limit(storage)
    if frame_size > limit // 2:
        raise ValueTooLarge(
            f"one call or transaction journals {frame_size:,} bytes, and may journal "
            f"{limit // 2:,} with this ram_limit; raise ram_limit or write less at once"
        )
    old_base, _ = storage.writer.journal_extent(timeout)
    least = size_for(storage, frame_size)
    affordable = disk_budget.measure(storage).room // 4  # the reserve and a RAM file grow too
    limit = min(limit, max(_journal_share(storage), 2 * least + 2 * least_size(storage)))
    with storage.maintenance.claim(MaintenanceTask.JOURNAL, timeout):
        if storage.writer.journal_extent(timeout)[0] != old_base:
            return None
        used = _on_disk(storage)
        # Keep room for one more small file, which the next snapshot will start.
        room = (limit - least_size(storage) - used) // DISK_BLOCK * DISK_BLOCK
        wanted = min(used if frame_size else 0, limit // 8, room, affordable)
        size = max(least, wanted // DISK_BLOCK * DISK_BLOCK)
        if size <= room:
            try:
                base, size = _create_next(storage, size, least, removes)
            except DiskFull:
                if not removes:
                    raise
            else:
                return _switch(storage, old_base, base, size, timeout)
    start = storage.region.counter(SharedCounter.SNAPSHOT_START)
    with storage.maintenance.claim(MaintenanceTask.SNAPSHOT, timeout):
        if storage.region.counter(SharedCounter.SNAPSHOT_START) == start:
            take_snapshot(storage, timeout)
    return None


def _create_next(storage: Storage, size: int, least: int, removes: bool) -> tuple[int, int]:
    """Create a journal file of `size`, or of `least` on a full disk. Returns its id and size."""
    with suppress(DiskFull):
        if not removes:
            reserve.refill(storage, size)
        return create_journal(storage, size), size
    if removes:
        return create_journal_for_removals(storage, least, reserve.for_snapshot(storage)), least
    reserve.refill(storage, least)
    return create_journal(storage, least), least


def take_snapshot(
    storage: Storage, timeout: float, meanwhile: Callable[[], object] | None = None
) -> None:
    """Write a snapshot and remove the files that it replaces. The caller has the SNAPSHOT lease.

    `meanwhile` is called now and then, for work that cannot wait as long as a snapshot takes.
    """

    def between_rounds() -> None:
        storage.checkpoint_if_due(timeout)
        if meanwhile is not None:
            meanwhile()

    directory = storage.directory
    with directory.locked(timeout):
        storage.require_attached()
        for stale in directory.ids("partial"):
            directory.remove(file_name("partial", stale))
    try:
        # The snapshot needs the reserve's blocks. Writers refill the reserve under the JOURNAL
        # lease, so hold that while emptying it.
        with storage.maintenance.claim(MaintenanceTask.JOURNAL, timeout):
            rotate(storage, timeout)
            base, start = storage.writer.journal_extent(timeout)
            reserve.spend(directory)
        try:
            size = write_partial(storage, start, timeout, between_rounds)
            storage.sync(timeout)  # a chunk may hold changes made since `start`
            with directory.locked(timeout):
                storage.require_attached()
                if start > storage.region.counter(SharedCounter.SNAPSHOT_START):
                    publish(storage, base, start, size)
            storage.region.set_counter(SharedCounter.SNAPSHOT_LAG, storage.writer.tail_hint - start)
        finally:
            directory.remove(file_name("partial", start))
    finally:
        reserve.put_back_what_fits(storage, least_size(storage))


def write_partial(
    storage: Storage, start: int, timeout: float, between_rounds: Callable[[], None] | None = None
) -> int:
    """Write and sync the snapshot that starts at journal position `start`. Returns its size."""
    file = storage.directory.create(file_name("partial", start))
    reserve.allocate_snapshot(storage, file)
    file.write(0, storage.files.header(start, entries=storage.region.entries))
    synced = 0

    def progress(written: int) -> None:
        nonlocal synced
        if between_rounds is not None:
            between_rounds()
        if written > synced + _SYNC_STEP:  # one large sync would hold up the journal's
            synced = written
            file.sync()

    size = snapshot.write_chunks(storage.writer, file, start, timeout, progress)
    file.truncate(size)
    file.sync()
    storage.region.add_to_counter(SharedCounter.BYTES_WRITTEN, size)
    return size


def publish(storage: Storage, base: int, start: int, size: int) -> None:
    """Make a synced partial snapshot the current one, and remove the files that it replaces.

    Call it under the directory lock. The new name is synced, and the catalog written, before
    anything is removed.
    """
    directory = storage.directory
    if not directory.size_of(file_name("partial", start)):
        return  # another process took over the lease, and removed our partial file
    directory.rename(file_name("partial", start), file_name("snapshot", start))
    directory.handle.sync()
    storage.write_catalog()
    storage.region.set_counter(SharedCounter.SNAPSHOT_BYTES, size)
    for kind, first in (("snapshot", start), ("journal", base)):
        for file_id in directory.ids(kind):
            if file_id < first:
                directory.remove(file_name(kind, file_id))
    storage.region.raise_counter(SharedCounter.SNAPSHOT_START, start)
    storage.drop_stale()
