"""Builds a region from the files, and leaves the files ready for appending."""

import time
from contextlib import suppress

from spillcache.encodings.disk.headers import HAS_RUNS, HEADER_SIZE
from spillcache.encodings.disk.records import end_frame
from spillcache.encodings.errors import Damaged, DiskFull
from spillcache.tiers.files import reserve, rotation
from spillcache.tiers.files.directory import RECYCLABLE
from spillcache.tiers.files.listing import Listing, read_header
from spillcache.tiers.files.storage import PERSISTED_COUNTERS, Storage
from spillcache.tiers.logger import logger
from spillcache.tiers.os.file import file_name
from spillcache.tiers.os.side_files import UNDO_FILE
from spillcache.tiers.ram.region import SharedCounter
from spillcache.tiers.recovery.loading import Load
from spillcache.tiers.recovery.references import HIGHEST_CREDIBLE_SEGMENT

_ALONE = 0.0  # the timeout for a lock that nobody else can hold
_MOST_SINCE_CATALOG = 1 << 32  # segment numbers; the catalog is written before any is retired
_MOST_TO_REWRITE = 256 << 20  # durability="never" can leave gigabytes, and others wait to open


def load(storage: Storage, listing: Listing, raises_damage: bool, resumes_flash: bool) -> Load:
    """Fill the new region. No file is changed."""
    region, directory = storage.region, storage.directory
    for counter in PERSISTED_COUNTERS:
        region.set_counter(counter, listing.record.marks.get(counter.name.lower(), 0))
    if not region.counter(SharedCounter.SINCE_MS):
        region.set_counter(SharedCounter.SINCE_MS, int(time.time() * 1000))
    if listing.record.features & HAS_RUNS:
        region.set_counter(SharedCounter.HAS_HAD_RUNS, 1)
    highest = HIGHEST_CREDIBLE_SEGMENT
    if listing.has_catalog:
        highest = region.counter(SharedCounter.NEXT_SEGMENT) + _MOST_SINCE_CATALOG
    segments = [number for number in directory.ids("flash") if number <= highest]
    for number in segments:
        size = directory.size_of(file_name("flash", number))
        is_open = resumes_flash and number == segments[-1] and size >= HEADER_SIZE
        storage.flash.adopt(number, size, is_open)
    region.raise_counter(SharedCounter.NEXT_SEGMENT, max(segments, default=0) + 1)
    region.recovering = True
    loaded = Load(storage, listing)
    damage = [*map(str, loaded.damage), *_damaged_flash_headers(storage, loaded)]
    if damage and raises_damage:
        raise Damaged(
            f"{'; '.join(damage)}. No file has been changed yet. If this is a copy, make it again; "
            "otherwise open it with on_damage='recover' to accept the loss"
        )
    for problem in damage:
        logger().error("%s", problem)
    region.add_to_counter(SharedCounter.DAMAGED, len(damage))
    region.add_to_counter(SharedCounter.RAM_EVICTIONS, loaded.dropped_for_room)
    for counter in (SharedCounter.SYNCED, SharedCounter.PUBLISHED):
        region.set_counter(counter, loaded.watermark)
    storage.writer.start_journal(max(loaded.chain, default=0), 0, loaded.position)
    region.set_counter(SharedCounter.SNAPSHOT_START, loaded.snapshot_start)
    region.set_counter(SharedCounter.SNAPSHOT_BYTES, loaded.snapshot_bytes)
    return loaded


def _damaged_flash_headers(storage: Storage, loaded: Load) -> list[str]:
    """The bad segment headers that count as damage: a power loss can take an unsynced one."""
    return [
        f"the header of {storage.directory.path}/{file_name('flash', segment.number)} is damaged"
        for segment in storage.flash.segments()
        if segment.live
        and segment.number in loaded.headless
        and segment.number not in loaded.unsynced_records
    ]


def prepare_files(storage: Storage, listing: Listing, loaded: Load) -> None:
    """Bring the files into line with the loaded region, so that it can take writes.

    After a crash at any step, the next recovery loads the same entries.
    """
    directory, region = storage.directory, storage.region
    if listing.is_new:
        storage.write_catalog()
    for kind in ("partial", RECYCLABLE):
        for file_id in directory.ids(kind):
            directory.remove(file_name(kind, file_id))
    directory.remove(UNDO_FILE)
    # Have the next sync include the directory: a killed process may have left new names unsynced.
    region.add_to_counter(SharedCounter.FILES_CREATED, 1)
    ends = [base + directory.size_of(file_name("journal", base)) for base in loaded.journals]
    region.raise_counter(SharedCounter.NEXT_JOURNAL, max([loaded.position, *ends]))
    for number in loaded.headless:
        if file := directory.open(file_name("flash", number)):
            file.write(0, storage.files.header(number))
            file.sync()
    # Only a sparse copy of the directory needs new blocks for this, and no sync has failed on a
    # copy.
    with suppress(DiskFull):
        _rewrite_unsynced(storage, loaded)
    if loaded.damage or loaded.dropped_for_room:
        _start_afresh(storage)
    else:
        _remove_superseded(storage, loaded)
        _resume_journal(storage, loaded)
    adopted = {segment.number for segment in storage.flash.segments()}
    for number in set(directory.ids("flash")) - adopted:  # a stray, or back after a power loss
        directory.remove(file_name("flash", number))
    reserve.put_back_what_fits(storage, rotation.least_size(storage))


def _rewrite_unsynced(storage: Storage, loaded: Load) -> None:
    """Write everything past the watermark again, so that the next sync covers it.

    A sync may have failed, after which the kernel marks the pages as clean. The count of such
    failures was lost with the last region.
    """
    directory, ranges = storage.directory, []
    for base in loaded.chain:
        start = loaded.watermark - base if loaded.watermark > base + HEADER_SIZE else 0
        if loaded.position > loaded.watermark:
            ranges.append((file_name("journal", base), start, loaded.position - base))
    for segment in storage.flash.segments():
        name = file_name("flash", segment.number)
        if segment.number in loaded.unsynced_records:
            ranges.append((name, loaded.unsynced_records[segment.number], segment.size))
        if segment.number in loaded.unsynced_records or segment.is_open:
            ranges.append((name, 0, HEADER_SIZE))
    allowance = _MOST_TO_REWRITE
    for name, start, end in ranges:
        end = min(end, directory.size_of(name), start + allowance)
        if start < end and (file := directory.open(name)):
            storage.rewrite(file, start, end, _ALONE)
            allowance -= end - start


def _start_afresh(storage: Storage) -> None:
    """Replace journal and snapshot with a new snapshot, so that what was lost stays lost."""
    size = rotation.least_size(storage)
    reserve.spend(storage.directory)
    base = rotation.create_journal(storage, size)
    start = base + HEADER_SIZE
    storage.writer.start_journal(base, size, start)
    storage.region.set_counter(SharedCounter.SYNCED, 0)
    written = rotation.write_partial(storage, start, _ALONE)
    storage.sync(_ALONE)
    rotation.publish(storage, base, start, written)


def _remove_superseded(storage: Storage, loaded: Load) -> None:
    """Remove the older snapshots, and the journal files that replay did not use."""
    directory = storage.directory
    names = [file_name("journal", base) for base in loaded.journals if base not in loaded.chain]
    names += [
        file_name("snapshot", start)
        for start in directory.ids("snapshot")
        if start < loaded.snapshot_start
    ]
    if names:
        directory.handle.sync()  # the new snapshot's name must be durable before these go
        for name in names:
            directory.remove(name)
        directory.handle.sync()


def _resume_journal(storage: Storage, loaded: Load) -> None:
    """Choose where the next frame goes: in the last file if it ended cleanly, else a new one."""
    directory, position = storage.directory, loaded.position
    size = rotation.least_size(storage)
    base = loaded.chain[-1] if loaded.ends_in_file else position - HEADER_SIZE
    file = directory.open(file_name("journal", base))
    if file is None:
        storage.region.raise_counter(SharedCounter.NEXT_JOURNAL, base + size)
        storage.files.create("journal", base, size)
        return storage.writer.start_journal(base, size, position)
    end = end_frame(storage.identity.seed, position, 0)
    if loaded.ends_cleanly and position + len(end) <= base + file.size():
        with suppress(DiskFull):
            # A copy of the directory may have holes where the zeros were.
            directory.system.allocate(file, position - base, file.size())
            return storage.writer.start_journal(base, file.size(), position)
    # Stale frames may lie past the journal's end, and a new frame could end just where one starts,
    # which would bring it back. So end this file here, and never use those positions again.
    storage.region.raise_counter(SharedCounter.NEXT_JOURNAL, position + len(end))
    following = rotation.create_journal_for_removals(storage, size, 0)
    end = end_frame(storage.identity.seed, position, following + HEADER_SIZE)
    if read_header(directory, file) is None:  # it was never synced
        file.write(0, storage.files.header(base))
    file.write(position - base, end)
    file.truncate(position - base + len(end))
    file.sync()
    return storage.writer.start_journal(following, size, following + HEADER_SIZE)
