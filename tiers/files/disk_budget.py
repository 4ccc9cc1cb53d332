"""How much of its disk a cache may take under `min_free_disk`, and how its files share that.

The *budget* is what the cache's files take now, plus the free space, less `min_free_disk`. So it
falls when another program writes. The journal gets an eighth of it. The entries in RAM may take a
third, and need that twice: for the snapshot and for the reserve. The flash log gets what is left.

A disk that has room for all that `ram_limit` and `flash_limit` allow needs no budget. Each
measurement is stored in the region's DISK_ counters, where 0 stands for no budget.
"""

import errno
from typing import NamedTuple

from spillcache.encodings.disk.headers import HEADER_SIZE
from spillcache.encodings.errors import DiskFull
from spillcache.tiers.files import backing, reserve
from spillcache.tiers.files.directory import RESERVE
from spillcache.tiers.files.storage import Storage
from spillcache.tiers.os import boot_clock, system
from spillcache.tiers.os.file import DiskSpace, file_name, perform
from spillcache.tiers.ram.region import SharedCounter

UNLIMITED = 1 << 62

SETTLE_SECONDS = 0.3
"""How long a lower reading must last before the budget follows it.

A removed file stays on the disk until each process has let go of it, at its next tick. Evicting
more meanwhile would not help, and would in the end evict everything.
"""

_MOST_LEFT_BY_DEFAULT = 1 << 30
_LEAST_BUDGET = 3 << 20  # shrinking a cache further would help nobody


class Reading(NamedTuple):
    """One measurement, in bytes."""

    free: int
    """What the disk has left."""
    room: int
    """By how much the files may grow now. It is negative if they should shrink."""
    expected_room: int
    """The same by the budget, which is more while space may be about to come back."""
    needs_snapshot: bool
    """Whether the journal, snapshot and reserve take more than their shares."""


def measure(storage: Storage, flash_growth: int = 0, entry_growth: int = 0) -> Reading:
    """Bring the budget up to date, for a write that adds so much to flash and to the journal."""
    region = storage.region
    space = storage.directory.space()
    if space is None or _is_ample(storage, space):
        region.set_counter(SharedCounter.DISK_BUDGET, 0)
        region.set_counter(SharedCounter.DISK_FLASH_LIMIT, 0)
        region.set_counter(SharedCounter.DISK_FLASH_CEILING, UNLIMITED)
        return Reading(UNLIMITED, UNLIMITED, UNLIMITED, needs_snapshot=False)
    on_flash, unwritten = _flash_bytes(storage)
    for_entries, lent = _entry_file_bytes(storage)
    # Read again, or a file that was removed meanwhile could count both as ours and as free.
    free = min(space.free, (storage.directory.space() or space).free)
    reachable = on_flash - unwritten + for_entries - lent + free - _coming_ram_file(storage)
    measured = max(reachable - _left_free(storage, space.total, reachable), _LEAST_BUDGET)
    budget = _settle(storage, measured)
    planned = (
        2 * (reserve.snapshot_size(storage) + entry_growth)
        + min(journal_share(storage), storage.setting("ram_limit")) * 9 // 8
        + reserve.MOST_BEYOND_ENTRIES
    )
    for_flash = max(budget - planned, budget // 8)
    region.set_counter(SharedCounter.DISK_FLASH_LIMIT, for_flash)
    room = measured - on_flash - for_entries
    # Writers get the room a part at a time, since other caches on this disk see the same room.
    step = max(room // 4, flash_growth + HEADER_SIZE + storage.flash.segment_size)
    ceiling = max(region.counter(SharedCounter.DISK_FLASH_CEILING), on_flash + step)
    ceiling = min(ceiling, on_flash + room, for_flash - storage.flash.segment_size)
    region.set_counter(SharedCounter.DISK_FLASH_CEILING, max(ceiling, 0))
    return Reading(free, room, room + budget - measured, needs_snapshot=for_entries > planned)


def forget(storage: Storage) -> None:
    """Have the next measurement count at once, as it should after a change of settings."""
    storage.region.set_counter(SharedCounter.DISK_BUDGET, 0)


def flash_share(storage: Storage) -> int:
    """The most that the flash log may take."""
    return storage.region.counter(SharedCounter.DISK_FLASH_LIMIT) or UNLIMITED


def entry_share(storage: Storage) -> int:
    """The most bytes of entries that the cache should hold."""
    return (_budget(storage) - reserve.MOST_BEYOND_ENTRIES) // 3


def journal_share(storage: Storage) -> int:
    """The most that the journal files should take.

    It is more where entries that cannot be evicted exceed their share, or else every few writes
    would cost a snapshot of them all.
    """
    return max(_budget(storage) // 8, reserve.snapshot_size(storage) // 3)


def may_keep_all(storage: Storage) -> bool:
    """Whether the eviction policy may be unable to meet a budget."""
    return storage.setting("eviction") in ("none", "volatile-lru")


def require_shares(storage: Storage, flash_bytes: int, entry_bytes: int) -> None:
    """Raise DiskFull for a write that no eviction could make room for."""
    flash_room = flash_share(storage) - storage.flash.segment_size - HEADER_SIZE
    if flash_bytes > flash_room or entry_bytes > entry_share(storage):
        raise _no_room(
            storage,
            "even if every key were evicted; write less at once, free some space, or lower "
            "min_free_disk",
        )


def refusal(storage: Storage) -> DiskFull:
    """The error for a write that the budget has no room for, beside the keys that must stay."""
    return _no_room(
        storage,
        "and the eviction policy cannot make enough; free some space, delete keys, lower "
        "min_free_disk, or change eviction",
    )


def _no_room(storage: Storage, explanation: str) -> DiskFull:
    space, setting = storage.directory.space(), storage.setting("min_free_disk")
    free = space.free if space else 0
    shown = repr(setting) if setting == "auto" else f"{setting:,} bytes"
    return DiskFull(
        errno.ENOSPC,
        f"the disk has {free:,} bytes free, min_free_disk ({shown}) leaves no room for this call, "
        + explanation,
        storage.directory.path,
    )


def _budget(storage: Storage) -> int:
    return storage.region.counter(SharedCounter.DISK_BUDGET) or UNLIMITED


def _coming_ram_file(storage: Storage) -> int:
    """The size of the RAM file that a newcomer waits for, so that all processes make way for it.

    It is 0 where that could have writes refused, for a move that might then not take place.
    """
    return 0 if may_keep_all(storage) else backing.disk_for_move(storage.directory, storage.region)


def _left_free(storage: Storage, total: int, reachable: int) -> int:
    """`min_free_disk` in bytes. `reachable` is what would be free without the cache."""
    setting: int | str = storage.setting("min_free_disk")
    if isinstance(setting, int):
        return setting
    # Where others have nearly filled the disk, the cache goes on with half of what they have left.
    return min(total // 10, _MOST_LEFT_BY_DEFAULT, reachable // 2)


def _is_ample(storage: Storage, space: DiskSpace) -> bool:
    left_free = _left_free(storage, space.total, UNLIMITED)
    growth: int = max(storage.setting("flash_limit") - storage.flash.used, 0)
    growth += 4 * storage.setting("ram_limit")
    return not left_free or space.free - growth >= left_free


def _settle(storage: Storage, measured: int) -> int:
    """The budget: it rises to what was `measured` at once, and falls to it after a while."""
    region, now_us = storage.region, boot_clock.now_us()
    budget = region.counter(SharedCounter.DISK_BUDGET)
    age_us = abs(now_us - region.counter(SharedCounter.DISK_BUDGET_US))
    if measured < budget and age_us < SETTLE_SECONDS * 1e6:
        return budget
    region.set_counter(SharedCounter.DISK_BUDGET, measured)
    region.set_counter(SharedCounter.DISK_BUDGET_US, now_us)
    return measured


def _flash_bytes(storage: Storage) -> tuple[int, int]:
    """The size of the flash log, and how much of that is reserved and has yet to be written."""
    segments, size_of = storage.flash.segments(), storage.directory.size_of
    recyclable = sum(storage.flash.recyclable_files().values())
    return recyclable + sum(it.filled for it in segments), sum(
        max(it.filled - size_of(file_name("flash", it.number)), 0)
        for it in segments
        if it.is_reserved
    )


def _entry_file_bytes(storage: Storage) -> tuple[int, int]:
    """The size of the journal, snapshots and reserve, and how much of that is free for now.

    That is what the reserve has given up for a snapshot that is still being written. A RAM file
    never shrinks while it is in use, so it counts as another program's.
    """
    directory = storage.directory
    sizes = dict.fromkeys(("journal", "snapshot", "partial"), 0)
    for name in perform("list", directory.path, system.list_directory, directory):
        if name.startswith("spillcache-") and (kind := name.rpartition(".")[2]) in sizes:
            sizes[kind] += directory.size_of(name)
    reserved = directory.size_of(RESERVE)
    needed = reserve.snapshot_size(storage)
    lent = max(needed - reserved - sizes["partial"], 0)
    if reserved < needed and (starts := directory.ids("partial")):
        # What is written meanwhile may be in the new snapshot too, and its journal files stay.
        later = (it for it in directory.ids("journal") if it + HEADER_SIZE >= starts[0])
        lent += min(sum(directory.size_of(file_name("journal", it)) for it in later), needed)
    return sum(sizes.values()) + reserved + lent, lent
