"""The reserve: disk blocks held back so that deletes and snapshots work when the disk is full."""

from contextlib import suppress

from spillcache.encodings.disk.headers import POSITION_LIMIT
from spillcache.encodings.errors import DiskFull, StorageError
from spillcache.tiers.files.directory import RESERVE, Directory
from spillcache.tiers.files.maintenance_leases import MaintenanceTask
from spillcache.tiers.files.storage import Storage
from spillcache.tiers.os.file import File
from spillcache.tiers.os.system import PAGE_SIZE
from spillcache.tiers.ram.region import SharedCounter

DISK_BLOCK = 4096
"""The unit in which the reserve and journal files take disk space."""

_FOR_REMOVALS = 1 << 16
_FOR_FILES = 1 << 19
_FOR_FILES_IN_PLACE = min(16 * PAGE_SIZE, _FOR_FILES)  # a new catalog takes ten pages

MOST_BEYOND_ENTRIES = _FOR_REMOVALS + _FOR_FILES
"""The most that the reserve holds beyond the size of the entries."""

_BLOCK_BITS = DISK_BLOCK.bit_length() - 1


def snapshot_size(storage: Storage) -> int:
    """An upper bound on the size of a snapshot taken now."""
    return storage.region.live_bytes * 65 // 64 + 4096


def for_snapshot(storage: Storage) -> int:
    """The free space that a snapshot needs: its own size, and room to make the new files.

    XFS, for one, makes none unless a few hundred KiB are free.
    """
    ram_limit: int = storage.setting("ram_limit")
    for_files = _FOR_FILES_IN_PLACE if storage.directory.maps_writes else _FOR_FILES
    return snapshot_size(storage) + min(ram_limit // 16, for_files)


def affords_snapshot(storage: Storage) -> bool:
    """Whether a snapshot could fit. Each one that fails leaves less room for deletes."""
    space = storage.directory.space()
    if space is None or not storage.region.counter(SharedCounter.RESERVE_SPENT):
        return True
    return space.free + storage.directory.size_of(RESERVE) >= snapshot_size(storage)


def refill(storage: Storage, growth: int) -> None:
    """Hold back enough for a snapshot, after `growth` more bytes of entries."""
    if storage.maintenance.is_taken(MaintenanceTask.SNAPSHOT):
        return  # a snapshot is using the reserve's blocks, and refills it when it is done
    put_back(storage, growth)


def _most_for_snapshot(storage: Storage) -> int:
    ram_limit: int = storage.setting("ram_limit")
    return ram_limit * 15 // 16


def _wanted(storage: Storage, growth: int) -> int:
    ram_limit: int = storage.setting("ram_limit")
    for_removals = min(ram_limit // 16, _FOR_REMOVALS)
    return min(for_snapshot(storage) + growth, _most_for_snapshot(storage)) + for_removals


def allocate_snapshot(storage: Storage, file: File) -> None:
    """Give a new snapshot the blocks that the reserve has just freed, before others take them."""
    with suppress(DiskFull):  # the size is an upper bound, so the snapshot may fit all the same
        _resize(storage, file, min(snapshot_size(storage), _most_for_snapshot(storage)))


def put_back(storage: Storage, growth: int) -> None:
    """As `refill`, but also during a snapshot: for the process that is writing it."""
    _resize(storage, storage.directory.open_or_create(RESERVE), _wanted(storage, growth))
    storage.region.set_counter(SharedCounter.RESERVE_SPENT, False)


def put_back_what_fits(storage: Storage, growth: int) -> None:
    """As `put_back`, but on a full disk take what is free before another program does.

    The reserve then counts as spent, so the cache may not grow until it is whole again.
    """
    try:
        put_back(storage, growth)
    except StorageError:
        storage.region.set_counter(SharedCounter.RESERVE_SPENT, True)
        with suppress(StorageError):
            file, wanted = storage.directory.open_or_create(RESERVE), _wanted(storage, growth)
            for bits in range(wanted.bit_length(), _BLOCK_BITS - 1, -1):
                with suppress(DiskFull):
                    _resize(storage, file, min(file.size() + (1 << bits), wanted))


def _resize(storage: Storage, file: File, wanted: int) -> None:
    size = file.size()
    if size > wanted:
        file.truncate(wanted)
    elif size < wanted:
        try:
            storage.directory.system.allocate(file, size, wanted)
        except StorageError:
            with suppress(StorageError):
                file.truncate(size)
            raise


def spend(directory: Directory, size: int = POSITION_LIMIT, keeping: int = 0) -> bool:
    """Give up to `size` bytes back to the disk, and say whether any were.

    Nothing is given if that would leave less than `keeping` bytes.
    """
    file = directory.open(RESERVE)
    held = file.size() if file else 0
    if file is None or not held or (keeping and held - size < keeping):
        return False
    file.truncate(max(held - size, 0))
    return True
