"""Garbage collection of the flash log: which segments to empty, and when.

Space comes back a segment at a time: the emptiest first, by moving its live values. When all are
nearly full the oldest goes, and only values that were read since they were written move on.
A run is a segment too. It is rewritten when under half live, and evicted whole.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from spillcache.call_context import CallContext
from spillcache.encodings.disk.headers import HEADER_SIZE
from spillcache.encodings.errors import CacheFull, DiskFull
from spillcache.local.engine import disk_space, maintenance_steps, merging, recycling
from spillcache.local.engine.core import Engine
from spillcache.local.engine.segment_cleaner import SegmentCleaner, find_values, list_records
from spillcache.messages import report_damage
from spillcache.tiers.backoff import timed_out
from spillcache.tiers.files import disk_budget
from spillcache.tiers.files.maintenance_leases import MaintenanceTask
from spillcache.tiers.flash.log import largest_fill_step
from spillcache.tiers.flash.segment_table import SegmentInfo
from spillcache.tiers.ram.region import SharedCounter
from spillcache.tiers.retries import FlashShortage, Shortage
from spillcache.tiers.waiting.signals import Signal

# Moving the values of a fuller segment would write more than three bytes for each one freed.
_FULLEST_TO_COMPACT = 0.75
_FULLEST_TO_REWRITE = 0.5
# The room that maintenance frees in advance, so that writers need not wait while it works.
_SEGMENTS_AHEAD = 4
_WINDOW = 1 << 21
_RECORDS_AT_ONCE = 512
_BUCKETS_TO_EXPIRE = 4096
_SLOTS_IN_USE = 250  # of 256
_LONGEST_PAUSE = 0.1  # between looks at a reservation, which lapses if its writer has died


def _fullness(segment: SegmentInfo) -> float:
    """The live share of a segment's records. The file's padding is left out: any segment has it."""
    return segment.live / max(segment.size - HEADER_SIZE, 1)


def _dead_bytes(segment: SegmentInfo) -> int:
    is_one_value = segment.dedicated and not segment.records
    return 0 if is_one_value and segment.live else segment.size - HEADER_SIZE - segment.live


class FlashGC:
    """Frees flash for one caller. `pinned` names the keys that it is writing, which stay."""

    def __init__(self, engine: Engine, context: CallContext, pinned: object = None) -> None:
        storage = self._storage = engine.storage
        self._engine = engine
        self._context = context
        self._pinned = pinned
        self._flash = storage.flash
        self._flash_limit: int = storage.setting("flash_limit")
        self._limit = min(self._flash_limit, disk_budget.flash_share(storage))
        self._is_disk_bound = self._limit < self._flash_limit
        # Values move into the segment that writers leave free, or past a limit that was lowered.
        used = self._flash.used
        self._ceiling = self._flash_limit if used <= self._flash_limit else 2 * used
        # A value that was read is spared. Readers can read values again as fast as we spare them,
        # so there is a budget, after which all are evicted.
        self._bytes_to_spare = self._limit // 2

    def lacks(self, size: int) -> bool:
        """Whether a record of `size` bytes needs room to be made."""
        room = self._limit - self._flash.spare - self._flash.used
        slots = len(self._flash.segments()) + len(self._flash.recyclable_files())
        return size + HEADER_SIZE > room or slots >= _SLOTS_IN_USE

    @contextmanager
    def _lease(self, is_needed: Callable[[], bool] | None = None) -> Iterator[bool]:
        if self._storage.writer.holds_transaction_lock():
            yield True  # without the lease, whose holder would be waiting for us
        else:
            maintenance, timeout = self._storage.maintenance, self._context.timeout
            with maintenance.claim(MaintenanceTask.FLASH, timeout, is_needed) as is_claimed:
                yield is_claimed

    def make_room(self, size: int) -> None:
        """Free enough for a record of `size` bytes, or raise CacheFull or DiskFull.

        While another writer collects, this waits, and returns as soon as there is room.
        """
        with self._lease(lambda: self.lacks(size)) as is_claimed:
            if is_claimed and not self._make_room(size):
                raise self._refusal()

    def fit_limit(self) -> None:
        """Come down to a limit that may have been lowered, as far as the policy allows."""
        if self._flash.used > self._flash_limit or self._oversized():
            self._ceiling = max(self._limit, 2 * self._flash.used + self._flash.segment_size)
            with self._lease():
                self._make_room(0)
                for segment in self._oversized():
                    self._empty(segment, evicts=False)
                self._make_room(0)

    def fit_disk(self) -> None:
        """Come down to the log's share of the disk, as far as the policy allows."""
        with self._lease(lambda: self.lacks(0)) as is_claimed:
            if is_claimed:
                self._make_room(0, waits=False)  # the caller may have a reservation of its own

    def _refusal(self) -> CacheFull | DiskFull:
        if self._is_disk_bound:
            return disk_budget.refusal(self._storage)
        return CacheFull(
            f"flash_limit ({self._limit:,} bytes) is reached, and the eviction policy leaves "
            "nothing more to evict for this call; raise the limit, delete keys, or change eviction"
        )

    def _evicts_any(self) -> bool:
        return self._storage.setting("eviction") not in ("none", "volatile-lru")

    def _oversized(self) -> list[SegmentInfo]:
        """The segments that were made under a higher `flash_limit`, and now exceed the usual size.

        Where values cannot be evicted these must be split, as they would overflow the spare one.
        """
        return [
            segment
            for segment in ([] if self._evicts_any() else self._flash.segments())
            if segment.size > self._flash.largest_segment_size
            and not (segment.dedicated or segment.in_use)
        ]

    def _make_room(self, size: int, waits: bool = True) -> bool:
        """Collect until a record of `size` bytes fits. False if the policy does not allow that."""
        # Each segment may be compacted, then have its values spared, then lose them.
        visits = 3 * len(self._flash.segments()) + 2
        with self._storage.writer.waiter(self._context.timeout, _LONGEST_PAUSE) as waiter:
            while self.lacks(size):
                if visits and self._free_one(size):
                    visits -= 1
                elif not (visits and waits and self._others_are_writing()):
                    return False
                elif not waiter.sleep((Signal.SEGMENT_SETTLED,)):
                    awaited, path = "other writers' flash records", self._storage.directory.path
                    raise timed_out(self._context.timeout, awaited, path)
        return True

    def _others_are_writing(self) -> bool:
        is_batch = isinstance(self._pinned, dict)  # its own reservations would never end
        # A segment with one value, which may be the caller's own stream, is freed by eviction.
        return not is_batch and any(
            segment.in_use and (self._evicts_any() or not segment.dedicated)
            for segment in self._flash.segments()
        )

    def _free_one(self, size: int) -> bool:
        """Empty the most suitable segment. False if there is none."""
        if not self._engine.cold.keys:  # copies made in advance give way while all fits in RAM
            disk_space.close_open_runs(self._storage, self._context.timeout)
        if self._free_unused():
            return True
        if not isinstance(self._pinned, dict):  # a batch may be revising a key that has expired
            maintenance_steps.run(
                self._engine, self._context, maintenance_steps.expire, _BUCKETS_TO_EXPIRE
            )
        idle = [segment for segment in self._flash.segments() if not segment.in_use]
        of_values = [segment for segment in idle if not segment.records]
        closed = [segment for segment in of_values if not segment.is_open] or of_values
        emptiest = min(closed, key=_fullness, default=None)
        pays = emptiest and not emptiest.dedicated and _fullness(emptiest) <= _FULLEST_TO_COMPACT
        if emptiest and pays and self._empty(emptiest, evicts=False):
            return True
        run = min(merging.closed_runs(self._engine), key=_fullness, default=None)
        if run and _fullness(run) < _FULLEST_TO_REWRITE and self._empty(run, evicts=False):
            return True
        if evictable := self._evictable(idle):
            oldest = min(evictable, key=lambda it: (it.is_open or it.unspent > 0, it.age_rank))
            return self._empty(oldest, evicts=True)
        if merging.sweep_due(self._engine, self._context):
            return True
        lacking = self._flash.used + size + self._flash.spare - self._limit
        if idle and sum(map(_dead_bytes, idle)) >= max(lacking, 1):
            # After a death in mid-move, the segment to go on with need not be the deadest.
            by_waste = sorted(filter(_dead_bytes, idle), key=_dead_bytes, reverse=True)
            return any(self._empty(segment, evicts=False) for segment in by_waste)
        return False

    def _evictable(self, segments: list[SegmentInfo]) -> list[SegmentInfo]:
        policy = self._storage.setting("eviction")
        if policy == "volatile-lru":
            _, expiring = find_values(self._engine, self._context, 0)
            numbers = {*expiring, *merging.evictable(self._engine, self._engine.cold.runs())}
            return [segment for segment in segments if segment.number in numbers]
        return [] if policy == "none" else segments

    def _free_unused(self, even_open: bool = False) -> bool:
        return disk_space.free_unused_flash(self._storage, self._context.timeout, even_open)

    def work_ahead(self) -> bool:
        """Collect in advance, so that writers seldom have to. True if there may be more to do."""
        if self._retire_and_recycle(disk_space.empty_segments(self._storage)):
            return True
        segment_size = self._flash.segment_size
        # A small log is quick to clean on demand, and has no segments to keep free.
        is_large = self._limit >= 64 * segment_size
        live = sum(segment.live for segment in self._flash.segments())
        in_segments = self._flash.used - sum(self._flash.recyclable_files().values())
        is_sparse = in_segments > 3 * live + 2 * segment_size
        is_tight = is_large and self.lacks(_SEGMENTS_AHEAD * segment_size)
        if (is_sparse or is_tight) and self._compact_some():
            return True
        if is_large and self._evicts_any() and self.lacks(segment_size // 2):
            self._make_room(segment_size // 2)
        return False

    def _compact_some(self) -> bool:
        """Empty the few segments that cost least. They share the syncs that retiring takes."""
        closed = [it for it in self._flash.segments() if not (it.in_use or it.is_open)]
        drained: list[SegmentInfo] = []
        for segment in sorted(closed, key=_fullness)[:_SEGMENTS_AHEAD]:
            writers_wait = drained and self.lacks(self._flash.segment_size)
            if writers_wait or _fullness(segment) >= 0.5 or not self._drain(segment, evicts=False):
                break
            drained.append(segment)
        return bool(drained) and self._retire_and_recycle(drained)

    def _retire_and_recycle(self, empty: list[SegmentInfo]) -> bool:
        """Retire segments, and keep only the files that writers will soon use. True if any."""
        # Without room to spare, a removed file's pages go straight to the next segment anyway.
        has_room = not (
            self._is_disk_bound or self.lacks(_SEGMENTS_AHEAD * self._flash.segment_size)
        )
        recycling.retire(self._storage, empty, has_room, self._context.timeout)
        return bool(empty)

    def compact(self) -> None:
        """Give back the space of every segment that is more than a twentieth dead."""
        with self._lease():
            merging.sweep_due(self._engine, self._context)
            self._free_unused(even_open=True)
            for segment in sorted(self._flash.segments(), key=_fullness):
                if not segment.in_use and _dead_bytes(segment) > segment.size // 20:
                    self._empty(segment, evicts=False)

    def _ceiling_for(self, segment: SegmentInfo, evicts: bool) -> int:
        """How far the log may grow while a segment's values move."""
        if not self._is_disk_bound:
            return self._ceiling
        reading = disk_budget.measure(self._storage)
        # Moves may go below `min_free_disk` for a moment: a little to spare some values that are in
        # use, and far only if nothing else can free this segment.
        if not self._evicts_any() or (not evicts and reading.expected_room < segment.live):
            room = reading.free * 3 // 4
        else:
            room = max(reading.room, min(reading.free, self._flash.segment_size) // 4)
        return min(self._ceiling, self._flash.used + room)

    def _prepare_to_move(self, segment: SegmentInfo, ceiling: int) -> bool:
        """See to it that all of a segment's values can move. False if there is not the room.

        A move that stopped halfway would have used up the spare segment and freed none, and then
        no delete could make room again.
        """
        spare = ceiling - self._flash.used - HEADER_SIZE - segment.live
        segment_size = self._flash.segment_size
        step = largest_fill_step(segment_size)
        for head in self._flash.segments():
            if head.is_open and head.number != segment.number:
                most = head.filled + max(ceiling - self._flash.used, 0)
                if head.size + segment.live <= min(most, segment_size):
                    return True
                if 0 <= spare < min(step, segment_size - head.filled):  # what it may be padded by
                    self._flash.freeze(head.number, self._context.timeout)
        return spare >= 0

    def _empty(self, segment: SegmentInfo, evicts: bool) -> bool:
        """Drain a segment and retire it. False if its values have nowhere to go."""
        is_drained = self._drain(segment, evicts)
        if is_drained:
            self._storage.retire_segments([segment.number], self._context.timeout)
        return is_drained

    def _drain(self, segment: SegmentInfo, evicts: bool) -> bool:
        """Move or evict a segment's values. False if they have nowhere to go."""
        number, timeout = segment.number, self._context.timeout
        spares, ceiling = self._bytes_to_spare > 0, self._ceiling_for(segment, evicts)
        cause = (
            SharedCounter.DISK_EVICTIONS if self._is_disk_bound else SharedCounter.FLASH_EVICTIONS
        )
        if segment.records and not evicts:
            return merging.merge(self._engine, self._context, [segment], ceiling)
        if segment.records:
            merging.evict(self._engine, self._context, number, cause)
            return True
        cleaner = SegmentCleaner(
            self._engine,
            self._context,
            number,
            ceiling,
            evicts=evicts,
            spares=spares,
            pinned=self._pinned,
            cause=cause,
        )
        moves = not segment.dedicated
        may_move_all = not evicts or self._storage.setting("eviction") == "volatile-lru"
        fits = not (moves and may_move_all and segment.live) or self._prepare_to_move(
            segment, ceiling
        )
        if not (fits or evicts):
            return False
        try:
            self._flash.freeze(number, timeout)
            for records in self._records(segment):
                self._clean(cleaner, records, moves)
            if self._flash.freeze(number, timeout) > cleaner.spared_bytes:  # damage hid some
                self._clean(cleaner, find_values(self._engine, self._context, number)[0], moves)
        except FlashShortage:
            return False
        finally:
            for key in cleaner.damaged:
                report_damage(key, self._storage.directory.path, is_kept=False)
            self._engine.log_first_evictions()
        if evicts:
            self._bytes_to_spare -= cleaner.spared_bytes + cleaner.moved_bytes
        self._flash.renew(number)
        return True

    def _records(self, segment: SegmentInfo) -> Iterator[list[tuple[bytes, int]]]:
        """A segment's records in file order. Reading them also brings their values into memory."""
        file = self._flash.file(segment.number)
        offset: int | None = HEADER_SIZE
        while file is not None and offset is not None:
            records, offset = list_records(file.read(offset, _WINDOW), offset)
            yield records

    def _clean(
        self, cleaner: SegmentCleaner, records: list[tuple[bytes, int]], moves: bool
    ) -> None:
        done = 0
        while done < len(records):
            try:
                cleaner.clean(records[done : done + _RECORDS_AT_ONCE], moves)
                done += _RECORDS_AT_ONCE
            except FlashShortage:
                raise
            except Shortage as shortage:
                disk_space.relieve(self._storage, shortage, self._context.timeout)
            self._storage.checkpoint_if_due(self._context.timeout)
