"""Which files of retired flash segments are kept for new segments to write over.

A new file needs new pages and disk blocks. In a virtual machine that hands its free memory back to
the host, those pages cost several times as much as the write itself.
"""

from spillcache.tiers.files.storage import Storage
from spillcache.tiers.flash.segment_table import SegmentInfo

RECENT_MS = 10_000
"""Writers are expected to need as many files as they have filled in this time."""


def retire(storage: Storage, empty: list[SegmentInfo], has_room: bool, timeout: float) -> None:
    """Retire `empty` segments. Of their files and those kept before, keep what is wanted."""
    flash = storage.flash
    wanted = _files_wanted(storage) if has_room and storage.directory.can_recycle else 0
    release(storage, timeout, files_kept=wanted, least_idle_ms=RECENT_MS if has_room else 0)
    suitable = [
        segment.number
        for segment in empty
        if not segment.dedicated and flash.segment_size // 2 < segment.filled <= flash.segment_size
    ]
    lacking = max(wanted - len(flash.recyclable_files()), 0)
    storage.retire_segments([it.number for it in empty], timeout, recycling=suitable[:lacking])


def release(storage: Storage, timeout: float, files_kept: int = 0, least_idle_ms: int = 0) -> bool:
    """Give the disk the files that wait, and the stale ends of recycled ones. True if any."""
    flash = storage.flash
    surplus = sorted(flash.recyclable_files())[files_kept:]
    storage.remove_segments(surplus, timeout)
    untrimmed = [it for it in flash.segments() if it.stale and it.idle_ms >= least_idle_ms]
    trimmed = [segment for segment in untrimmed if flash.trim(segment.number, timeout)]
    return bool(surplus or trimmed)


def _files_wanted(storage: Storage) -> int:
    """Only segments with live values count, so deleting them all gives the disk its space back."""
    return sum(
        bool(segment.live) and segment.idle_ms < RECENT_MS
        for segment in storage.flash.segments()
        if not (segment.dedicated or segment.is_open)
    )
