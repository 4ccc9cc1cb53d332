"""Provides what a write lacks on disk: journal room, a sync, the reserve, or free blocks."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from spillcache.call_context import CallContext
from spillcache.encodings.disk.headers import HEADER_SIZE
from spillcache.encodings.errors import DiskFull, Timeout
from spillcache.local.engine import recycling
from spillcache.tiers import retries
from spillcache.tiers.files import reserve, rotation
from spillcache.tiers.files.maintenance_leases import MaintenanceTask
from spillcache.tiers.files.storage import Storage
from spillcache.tiers.flash.segment_table import SegmentInfo
from spillcache.tiers.ram.region import SharedCounter

Result = TypeVar("Result")

MOST_ATTEMPTS = 200  # each needs another writer to have taken the room that was just made


def check_may_retry(context: CallContext, attempt: int) -> None:
    """Raise Timeout unless a call whose `attempt` met a shortage may relieve it and go on."""
    context.raise_if_nonblocking()
    if attempt > MOST_ATTEMPTS:
        raise Timeout(
            f"other writers took the room made for this call {attempt - 1} times over; "
            "raise ram_limit and flash_limit, or write less at once"
        )


def with_relief(storage: Storage, context: CallContext, work: Callable[[], Result]) -> Result:
    """Return `work()`, which is repeated after each shortage on the disk has been relieved."""
    attempts = itertools.count(1)
    while True:
        try:
            return work()
        except (retries.Shortage, DiskFull) as shortage:
            check_may_retry(context, next(attempts))
            relieve(storage, shortage, context.timeout)


def relieve(storage: Storage, shortage: Exception, timeout: float) -> None:
    """Relieve DiskFull or any shortage but that of flash, or raise why that cannot be done."""
    storage.require_attached()
    if not isinstance(shortage, DiskFull):
        try:
            return _provide(storage, shortage, timeout)
        except DiskFull as error:
            shortage = error
    if not _free_disk(storage, timeout):
        raise shortage from None
    return None


def _provide(storage: Storage, shortage: Exception, timeout: float) -> None:
    if isinstance(shortage, retries.SyncShortage):
        storage.sync(timeout)
    elif isinstance(shortage, retries.ReserveShortage):
        with storage.maintenance.claim(MaintenanceTask.SNAPSHOT, timeout):
            reserve.put_back(storage, rotation.least_size(storage))
    else:
        removes = isinstance(shortage, retries.RemovalShortage)
        rotation.extend_journal(storage, shortage.args[0], removes, timeout)


def _free_disk(storage: Storage, timeout: float) -> bool:
    """Give the disk back what deletes have made garbage. True if there was any."""
    # Removing an empty segment that was made since the last try does not count. The refused write
    # made it, and would make it again for ever.
    first_ours = storage.next_segment_at_disk_full
    storage.next_segment_at_disk_full = storage.region.counter(SharedCounter.NEXT_SEGMENT)
    segments = storage.flash.segments
    others = {it.number for it in segments() if it.committed_at or it.number < first_ours}
    with suppress(DiskFull):
        if recycling.release(storage, timeout):
            return True
        free_unused_flash(storage, timeout, even_open=True)
        if others - {it.number for it in segments()}:
            return True
        if rotation.frees_disk(storage):
            snapshot(storage, timeout)
            return True
    return False


def free_unused_flash(storage: Storage, timeout: float, even_open: bool = False) -> bool:
    """Remove empty segments, and what is kept for recycling. True if there was any of either."""
    if even_open:
        close_open_runs(storage, timeout)
    empty = [segment.number for segment in empty_segments(storage, even_open)]
    had_recycled = recycling.release(storage, timeout)
    storage.retire_segments(empty, timeout)
    return had_recycled or bool(empty)


def empty_segments(storage: Storage, even_open: bool = False) -> list[SegmentInfo]:
    """The flash segments that hold nothing live, and that no writer is using."""
    return [
        segment
        for segment in storage.flash.segments()
        if not (segment.live or segment.in_use)
        and (not segment.is_open or (even_open and segment.size > HEADER_SIZE))
    ]


def close_open_runs(storage: Storage, timeout: float) -> None:
    """Give up the copies that await handover. Their keys are still in RAM."""
    for segment in storage.flash.segments():
        if segment.unspent:
            storage.flash.freeze(segment.number, timeout)


def snapshot(storage: Storage, timeout: float) -> None:
    """Replace the journal so far by a new snapshot."""
    with storage.maintenance.claim(MaintenanceTask.SNAPSHOT, timeout):
        rotation.take_snapshot(storage, timeout)
