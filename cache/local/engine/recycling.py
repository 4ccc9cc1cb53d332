"""Which files of retired flash segments are kept for new segments to write over.

A new file needs new pages and disk blocks. In a virtual machine that hands its free memory back to
the host, those pages cost several times as much as the write itself.
"""

from spillcache.local.engine import disk_space
from spillcache.tiers.files.storage import Storage
from spillcache.tiers.flash.segment_table import SegmentInfo

RECENT_MS = 10_000
"""Writers are expected to need as many files as they have filled in this time."""


def retire(storage: Storage, empty: list[SegmentInfo], has_room: bool, timeout: float) -> None:
    """Retire `empty` segments. Of their files and those kept before, keep what is wanted."""
    flash = storage.flash
    wanted = _files_wanted(storage) if has_room and storage.directory.can_recycle else 0
    disk_space.remove_recyclable_files(storage, timeout, keeping=wanted)
    suitable = [
        segment.number
        for segment in empty
        if not segment.dedicated and flash.segment_size // 2 < segment.filled <= flash.segment_size
    ]
    lacking = max(wanted - len(flash.recyclable_files()), 0)
    storage.retire_segments([it.number for it in empty], timeout, recycling=suitable[:lacking])


def _files_wanted(storage: Storage) -> int:
    """Only segments with live values count, so deleting them all gives the disk its space back."""
    return sum(
        bool(segment.live) and segment.idle_ms < RECENT_MS
        for segment in storage.flash.segments()
        if not (segment.dedicated or segment.is_open)
    )
