"""The reserve: disk blocks held back so that deletes and snapshots work when the disk is full."""

from contextlib import suppress

from spillcache.encodings.errors import StorageError
from spillcache.tiers.directory import RESERVE
from spillcache.tiers.duties import Duty
from spillcache.tiers.region import Mark
from spillcache.tiers.storage import Storage


def snapshot_size(storage: Storage) -> int:
    """An upper bound on the size of a snapshot taken now."""
    return storage.region.live_bytes * 65 // 64 + 4096


def refill(storage: Storage, growth: int) -> None:
    """Hold back enough for a snapshot, after `growth` more bytes of entries."""
    if storage.duties.is_taken(Duty.SNAPSHOT):
        return  # the snapshot has the blocks, and puts them back
    put_back(storage, growth)


def put_back(storage: Storage, growth: int) -> None:
    """As `refill`, for the one who spent the reserve on a snapshot."""
    ram_limit: int = storage.setting("ram_limit")
    wanted = min(snapshot_size(storage) + growth, ram_limit * 15 // 16) + min(
        ram_limit // 16, 1 << 16
    )
    file = storage.directory.open_or_create(RESERVE)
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
    storage.region.set_mark(Mark.RESERVE_SPENT, False)


def spend(storage: Storage, size: int, keeping: int = 0) -> bool:
    """Give up to `size` bytes back to the disk, if at least `keeping` would be left."""
    file = storage.directory.open(RESERVE)
    held = file.size() if file else 0
    if file is None or not held or (keeping and held - size < keeping):
        return False
    file.truncate(max(held - size, 0))
    return True
