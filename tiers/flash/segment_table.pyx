"""The table of the flash log's segments: adding, reserving and retiring them. It is in the region.

A `ceiling` is the most that `flash_used` may grow to in a call. Beyond it the call raises
FlashShortage.
"""

from libc.math cimport ceil
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from spillcache.encodings.disk.entry cimport record_size
from spillcache.encodings.disk.records cimport FILE_HEADER_SIZE
from spillcache.encodings.disk.runs cimport GROUP_KEYS
from spillcache.tiers.flash.limits cimport (
    segment_size_of, spare_room, withhold_from_writers, writers_ceiling
)
from spillcache.tiers.os.file cimport FILL_SIZE, file_name
from spillcache.tiers.os.machine cimport crash_point, fetch_add, raise_to, round_up, wall_ms
from spillcache.tiers.ram.region cimport (
    FROZEN, SEALED, SEGMENT_SLOTS, SharedCounter, adjust, begin, save, segment_of, set_word
)
from spillcache.tiers.waiting.signals cimport SEGMENT_SETTLED, notify

from collections import namedtuple

from spillcache.encodings.errors import Uninitialized
from spillcache.tiers.retries import FlashShortage


cdef enum:
    PENDING_COUNT = 0xFFFFFF  # the bits of `pending` that count reservations
    PENDING_MS = 60000        # how long a live process's reservation holds off garbage collection

# A copy of a Segment (see ram/region.pxd). `is_reserved`: it has unfinished reservations. `in_use`:
# they are recent and all belong to one live process, so garbage collection should leave it alone.
# `idle_ms` is the time since room was last reserved in it.
# A run's `live` is in bytes too: an estimate, which includes the groups that await handover.
SegmentInfo = namedtuple(
    "SegmentInfo",
    "number size filled stale live committed_at age_rank dedicated is_open in_use is_reserved "
    "idle_ms records unspent earliest_ms",
)


cdef class SegmentCreator:
    """The interface through which the flash log gets a new segment's file, with its header."""

    cpdef create_segment(self, uint64_t number):
        raise NotImplementedError

    cpdef bint recycle_segment(self, uint64_t retired, uint64_t number) except -1:
        """Give a retired segment's file to a new one. If it cannot, remove it and return False."""
        raise NotImplementedError


cdef class SegmentTable:
    """One process's access to the segments, whatever they hold."""

    def __cinit__(self, Writer writer not None, SegmentCreator creator not None):
        self.creator = creator
        self.writer = writer
        self.region = writer.region
        self.header = writer.header
        self.files = SegmentFiles(writer.region, writer.folder)

    cpdef File file(self, uint64_t number):
        """A segment's file, or None if it is gone."""
        require_region(self)
        return self.files.file(number)

    cdef uint64_t add_segment(self, uint64_t size, uint64_t ceiling, double timeout) except 0:
        """Create a segment, and return its number.

        With a `size`, it is dedicated to one record of that size, and stays reserved for the
        caller. With 0, it becomes the open segment, unless another process has opened one
        meanwhile. The slot is claimed under the writer lock, and the file created outside it.
        The open segment gets a recycled file, if there is one.
        """
        cdef uint64_t filled = FILE_HEADER_SIZE + size, number, replaced, _attempt
        cdef uint64_t retired = 0, stale = 0
        cdef Segment* segment
        cdef Segment* donor
        with self.writer.locked(timeout):
            replaced = self.header.open_segment
            number = self.header.counters[<int>SharedCounter.NEXT_SEGMENT]
            for _attempt in range(SEGMENT_SLOTS):
                segment = &self.header.segments[number % SEGMENT_SLOTS]
                if not segment.number:
                    break
                number += 1
            if segment.number or self.header.flash_used + filled > ceiling:
                raise FlashShortage(filled)
            raise_to(&self.header.counters[<int>SharedCounter.NEXT_SEGMENT], number + 1)
            donor = NULL if size else oldest_recyclable(self.header, ceiling)
            if donor != NULL:  # both rows count the file until it has been renamed
                retired, stale, donor.recyclable = donor.number, donor.filled - filled, False
            begin(self.region)
            save(self.region, segment, sizeof(Segment))
            segment[0] = new_segment(number, filled, is_dedicated=size != 0)
            filled += stale
            segment.filled, segment.stale = filled, stale
            note_reservation(self, segment)
            adjust(self.region, &self.header.flash_used, filled)
            self.region.finish()
        crash_point("segment-claimed")
        try:
            if retired:
                self.files.drop_stale(False)  # a file that is open anywhere is not recycled
            is_recycled = retired and self.creator.recycle_segment(retired, number)
            if not is_recycled:
                self.creator.create_segment(number)
            if retired:
                self.forget(retired, timeout)
            with self.writer.locked(timeout):
                # Garbage collection may have retired it while this process was stopped.
                is_retired = segment.number != number or segment.state == FROZEN
                if not (is_retired or size):
                    if stale and not is_recycled:
                        discount_stale(self.region, segment)
                    if self.header.open_segment in (replaced, 0):
                        self.header.open_segment = number
                    release(self, number)
        except BaseException:
            release(self, number)
            raise
        if is_retired:
            self.writer.folder.remove(file_name("flash", number))
        return number

    cdef bint accepts(self, const Locator* locator) noexcept:
        """Whether an entry that points to `locator` may still be committed. Under the lock."""
        cdef Segment* segment = segment_of(self.region, locator.segment)
        return segment != NULL and segment.state != FROZEN

    def enlarge(self, uint64_t number, uint64_t size, uint64_t ceiling, double timeout):
        """Add `size` bytes to a reserved segment. False if it has been frozen or retired."""
        require_region(self)
        cdef Segment* segment
        with self.writer.locked(timeout):
            segment = segment_of(self.region, number)
            if segment == NULL or segment.state == FROZEN:
                return False
            if self.header.flash_used + size > ceiling:
                raise FlashShortage(size)
            begin(self.region)
            adjust(self.region, &self.header.flash_used, size)
            adjust(self.region, &segment.filled, size)
            adjust(self.region, &segment.size, size)
            self.region.finish()
            segment.reserved_ms = wall_ms()
            return True

    def release(self, uint64_t number):
        require_region(self)
        release(self, number)

    def adopt(self, uint64_t number, uint64_t size, bint is_open):
        """Add a segment that recovery found to the table, replacing any other in its slot."""
        require_region(self)
        cdef Segment* segment = &self.header.segments[number % SEGMENT_SLOTS]
        cdef uint64_t padded = max(round_up(size, 8), <uint64_t>FILE_HEADER_SIZE)
        cdef uint64_t usual = self.header.config.segment_size
        cdef bint dedicated = size > usual + FILL_SIZE or (
            size > usual and first_record_size(self, number) == padded - FILE_HEADER_SIZE
        )
        self.header.flash_used += padded - (segment.filled if segment.number else 0)
        segment[0] = new_segment(number, padded, dedicated)
        if is_open and first_record_size(self, number) > record_size(0, 0):
            self.header.open_segment = number

    def segments(self):
        """The segments' rows. They are read without the lock, so each may be a moment old."""
        require_region(self)
        cdef Segment segment
        rows = []
        for slot in range(SEGMENT_SLOTS):
            segment = self.header.segments[slot]
            if segment.number and not segment.recyclable:
                idle_ms = abs(<int64_t>(wall_ms() - segment.reserved_ms))
                in_use = (
                    is_reserved_by_one(&segment)
                    and idle_ms < PENDING_MS
                    and self.writer.is_alive(segment.reserver)
                )
                rows.append(SegmentInfo(
                    segment.number, segment.size, segment.filled, segment.stale,
                    live_bytes(&segment), segment.committed_at, segment.age_rank,
                    segment.dedicated != 0, segment.number == self.header.open_segment, in_use,
                    segment.pending != 0, idle_ms, segment.records, segment.unspent,
                    segment.earliest_ms,
                ))
        return rows

    def recyclable_files(self):
        """The sizes of the files that wait to be recycled, by the number of their last segment.

        Each takes a slot and counts towards `used`, until it is recycled or forgotten.
        """
        require_region(self)
        cdef Segment segment
        sizes = {}
        for slot in range(SEGMENT_SLOTS):
            segment = self.header.segments[slot]
            if segment.number and segment.recyclable:
                sizes[segment.number] = segment.filled
        return sizes

    def offer_file(self, uint64_t number, double timeout):
        """Let a new segment take the file of a retired one."""
        require_region(self)
        cdef Segment* segment
        with self.writer.locked(timeout):
            segment = segment_of(self.region, number)
            if segment != NULL:
                segment.recyclable = True
        self.drop_stale(False)

    def trim(self, uint64_t number, double timeout):
        """Cut the stale bytes off a recycled file. False if it has none.

        No record, view or reservation reaches them.
        """
        require_region(self)
        cdef Segment* segment
        with self.writer.locked(timeout):
            segment = segment_of(self.region, number)
            if segment != NULL and segment.stale and (file := self.files.file(number)):
                file.truncate(segment.filled - segment.stale)
                withhold_from_writers(self.header, segment.stale)
                discount_stale(self.region, segment)
                return True
        return False

    def freeze(self, uint64_t number, double timeout):
        """Stop commits to a segment. Returns how much of it is live, which can now only fall."""
        require_region(self)
        cdef Segment* segment
        cdef uint64_t live
        with self.writer.locked(timeout):
            segment = segment_of(self.region, number)
            live = segment.live if segment != NULL else 0
            if self.header.open_segment == number:
                self.header.open_segment = 0
            if segment != NULL:
                segment.state, segment.unspent = FROZEN, 0
        return live

    def renew(self, uint64_t number):
        """Make a segment the youngest in the order of eviction, as if it had just been written."""
        require_region(self)
        cdef Segment* segment = segment_of(self.region, number)
        if segment != NULL:
            segment.age_rank = fetch_add(&self.header.counters[<int>SharedCounter.NEXT_SEGMENT], 1)

    def forget(self, uint64_t number, double timeout):
        """Free the slot of a segment whose file has been removed."""
        require_region(self)
        cdef Segment* segment
        with self.writer.locked(timeout):
            segment = segment_of(self.region, number)
            if segment != NULL:
                begin(self.region)
                adjust(self.region, &self.header.flash_used, -segment.filled)
                crash_point("segment-forgotten")
                set_word(self.region, &segment.number, 0)
                save(self.region, &segment.records, sizeof(segment.records))
                segment.records = 0  # or a reader could take the slot's next segment for a run
                self.region.finish()
                withhold_from_writers(self.header, segment.filled)
                self.header.largest_run = largest_run(self.header)
        self.drop_stale(False)

    def protect_reservations(self):
        """Keep the next open from appending where a thread may still be writing a value.

        For the last process to close, after which nothing more is reserved. An open appends at the
        end of the newest file, unless that has no first record yet, as with a stream in progress.
        """
        require_region(self)
        cdef Segment* segment = segment_of(self.region, self.header.open_segment)
        if segment != NULL and segment.pending and (file := self.file(segment.number)):
            if file.size() < segment.filled:
                file.truncate(segment.filled)

    def drop_stale(self, bint forgets_residency):
        """Let go of retired segments and an ended journal file, which frees their disk space.

        With `forgets_residency`, also forget which pages of the other segments were in memory.
        """
        require_region(self)
        self.files.drop_stale(forgets_residency)
        if not self.writer.locking_thread:
            self.writer.journal.drop_stale()

    @property
    def used(self):
        require_region(self)
        return self.header.flash_used

    @property
    def segment_size(self):
        require_region(self)
        return segment_size_of(self.header)

    @property
    def largest_segment_size(self):
        """What `segment_size` is on a disk that has room for all of `flash_limit`."""
        require_region(self)
        return self.header.config.segment_size

    @property
    def spare(self):
        """The room that writers leave free for garbage collection."""
        require_region(self)
        return spare_room(self.header)

    @property
    def writers_ceiling(self):
        require_region(self)
        return writers_ceiling(self.header)


cdef inline int require_region(SegmentTable table) except -1:
    """A subclass's finalizer runs even if `__cinit__` has refused its arguments."""
    if table.files is None:
        raise Uninitialized("this table has no region, because its constructor has raised")
    return 0


cdef inline Segment new_segment(uint64_t number, uint64_t size, bint is_dedicated) noexcept:
    cdef Segment segment
    memset(&segment, 0, sizeof(Segment))
    segment.number = segment.age_rank = number
    segment.size = segment.filled = size
    segment.state, segment.dedicated = SEALED, is_dedicated
    return segment


cdef Segment* oldest_recyclable(Header* header, uint64_t ceiling) noexcept:
    """The row whose file other processes have had the longest to let go of, or NULL."""
    cdef uint64_t largest = min(segment_size_of(header), ceiling - header.flash_used)
    cdef Segment* oldest = NULL
    cdef Segment* segment
    cdef int slot
    for slot in range(SEGMENT_SLOTS):
        segment = &header.segments[slot]
        if segment.number and segment.recyclable and segment.filled <= largest:
            if oldest == NULL or segment.number < oldest.number:
                oldest = segment
    return oldest


cdef void discount_stale(Region region, Segment* segment) noexcept:
    """Correct the row of a segment whose file has no stale bytes after all."""
    begin(region)
    adjust(region, &region.header.flash_used, -segment.stale)
    adjust(region, &segment.filled, -segment.stale)
    set_word(region, &segment.stale, 0)
    region.finish()


cdef uint64_t live_bytes(const Segment* segment) noexcept:
    if not segment.records:
        return segment.live
    cdef double records = segment.live + <uint64_t>segment.unspent * GROUP_KEYS
    return <uint64_t>ceil(min(records / segment.records, 1) * (segment.size - FILE_HEADER_SIZE))


cdef uint64_t largest_run(const Header* header) noexcept:
    cdef uint64_t largest = 0
    cdef int slot
    for slot in range(SEGMENT_SLOTS):
        if header.segments[slot].number and header.segments[slot].records:
            largest = max(largest, header.segments[slot].filled)
    return largest


cdef uint64_t first_record_size(SegmentTable table, uint64_t number) except? 0:
    cdef File file = table.writer.folder.open(file_name("flash", number))
    cdef uint64_t sizes = 0
    if file is not None:
        file.read_into(FILE_HEADER_SIZE, <uint8_t*>&sizes, 8)
    return record_size(sizes & 0xFFFFFF, sizes >> 24)


cdef inline uint64_t ticket(uint64_t token) noexcept:
    """What a reservation adds to `Segment.pending`: 1 to the count, and its token above that.

    A token's low 16 bits are zero, so shifted by 8 it stays clear of the 24 bits of the count.
    """
    return token << 8 | 1


cdef inline bint is_reserved_by_one(const Segment* segment) noexcept:
    """Whether a segment has reservations, and all belong to the process that made the last.

    A dead process never ends its reservations, and they must not be taken for a live one's. So
    where several processes have some, garbage collection may take the segment. Their commits are
    then refused, and they write their values again.
    """
    cdef uint64_t count = segment.pending & PENDING_COUNT
    return count and segment.pending == count * ticket(segment.reserver)


cdef void note_reservation(SegmentTable table, Segment* segment) noexcept:
    segment.reserved_ms = wall_ms()
    segment.reserver = table.writer.token
    fetch_add(&segment.pending, ticket(table.writer.token))


cdef void release(SegmentTable table, uint64_t number) noexcept:
    cdef Segment* segment = segment_of(table.region, number)
    cdef uint64_t own = ticket(table.writer.token)
    if segment != NULL and fetch_add(&segment.pending, -own) == own:
        notify(table.writer.signals, SEGMENT_SETTLED)
