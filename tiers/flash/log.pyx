"""The flash log: append-only segments of checksummed records.

A writer reserves room under the writer lock, copies its value in without it, and commits the
locator under the lock again, provided the segment still `accepts` it. It then ends the reservation
with `settle` or `release`. Flash garbage collection avoids a segment that has a reservation.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from libc.string cimport memcpy

from spillcache.encodings.disk.entry cimport new_entry, record_size, value_size_of
from spillcache.encodings.disk.flash_records cimport CHECKSUM_BLOCK, checksum_of
from spillcache.encodings.disk.records cimport FILE_HEADER_SIZE
from spillcache.encodings.unsigned cimport get_uint, put_uint
from spillcache.tiers.flash.large_records cimport load_value, map_value, write_record
from spillcache.tiers.flash.limits cimport segment_size_of
from spillcache.tiers.flash.segment_table cimport note_reservation, release
from spillcache.tiers.journal.lock cimport JOINS_GROUP
from spillcache.tiers.os.file cimport BURST_FILL_SIZE, FILL_SIZE, File
from spillcache.tiers.os.machine cimport (
    ask_for_huge_pages, crash_point, fetch_add, round_up, wall_ms
)
from spillcache.tiers.ram.region cimport SEGMENT_SLOTS, Segment, SharedCounter, segment_of

from spillcache.tiers.retries import FlashShortage


cdef enum:
    MAPPED_LIMIT = 1 << 17    # larger values are copied without the GIL, and written by the kernel
    MAPPED_READ_LIMIT = 1 << 22  # beside a larger read, opening the file costs next to nothing
    LEAST_FOR_HUGE_PAGES = 4 << 20  # filling small pages takes three times as long as the read
    LEAST_IN_BURST = 1 << 13  # the size of a record that can make a burst
    LEAST_SEGMENT_FOR_BURSTS = 1 << 24


def locator_of(Entry entry not None):
    """The segment, offset and size of a value on flash."""
    return entry.locator.segment, entry.locator.offset, entry.locator.size


def entry_at(Entry like not None, locator):
    """An entry with the kind, expiry and tag of `like`, and the value written at `locator`."""
    cdef Entry entry = new_entry(like.kind, None, like.expires_ms, like.tag)
    entry.locator = Locator(locator[0], locator[1], locator[2])
    return entry


cdef inline uint64_t value_checksum(
    uint64_t seed, const uint8_t* key, size_t key_size, const uint8_t* value, const Locator* at
) noexcept:
    """As `checksum_of`, releasing the GIL for a large value."""
    if at.size <= CHECKSUM_BLOCK:
        return checksum_of(seed, key, key_size, value, at)
    with nogil:
        return checksum_of(seed, key, key_size, value, at)


@cython.final
cdef class FlashLog(SegmentTable):
    """Reads and appends the records in the segments."""

    cdef bytes read(self, const uint8_t* key, size_t key_size, const Locator* locator):
        """The value, or None if it fails its check: it was moved, or it is damaged."""
        cdef uint64_t start = locator.offset + 8 + key_size, size = locator.size, stored = 0
        cdef const uint8_t* source = NULL
        cdef uint8_t* target
        cdef Mapping mapping
        cdef File file
        cdef bytes value
        if start + 8 + size > self.header.segments[locator.segment % SEGMENT_SLOTS].filled:
            return None
        if size <= MAPPED_READ_LIMIT:
            mapping = self.files.mapping(locator.segment, not self.writer.locking_thread)
            if mapping is not None:
                source = mapping.in_memory(start, 8 + size)
        value = PyBytes_FromStringAndSize(NULL, size)
        target = <uint8_t*>value
        if source == NULL:
            if size >= LEAST_FOR_HUGE_PAGES:
                ask_for_huge_pages(target, size)
            file = self.files.file(locator.segment)
            if file is None or not file.read_with_prefix(start, &stored, target, size):
                return None
        elif size <= MAPPED_LIMIT:
            stored = get_uint(source, 8)
            memcpy(target, source + 8, size)
        else:
            with nogil:
                stored = get_uint(source, 8)
                memcpy(target, source + 8, size)
        if value_checksum(self.region.seed, key, key_size, target, locator) != stored:
            return None
        return value

    cdef Pages read_in_place(self, bytes key, const Locator* locator, bint is_shared):
        """As `read`, into memory that the value can keep; or as a mapping, if `is_shared`.

        A mapping is also None if the system refuses it.
        """
        if locator.size > self.header.segments[locator.segment % SEGMENT_SLOTS].filled:
            return None
        if is_shared:
            return map_value(self.writer.folder, self.region.seed, key, locator)
        cdef File file = self.files.file(locator.segment)
        return None if file is None else load_value(file, self.region.seed, key, locator)

    cdef bint is_warm(self, size_t key_size, const Locator* locator) noexcept:
        """Whether `read` would do no I/O."""
        cdef Mapping mapping = self.files.present_mapping(locator.segment)
        if mapping is None or locator.size > MAPPED_LIMIT:
            return False
        return mapping.in_memory(locator.offset + 8 + key_size, 8 + locator.size) != NULL

    cdef int append(self, bytes key, Entry entry, uint64_t ceiling, double timeout) except -1:
        """Write the entry's value and set its locator. The caller must `settle` it afterwards."""
        cdef uint64_t size = value_size_of(entry), total = record_size(PyBytes_GET_SIZE(key), size)
        cdef Mapping mapping = self.reserve(total, ceiling, timeout, &entry.locator)
        entry.locator.size = size
        crash_point("flash-reserved")
        try:
            self.write_value(key, entry, mapping)
        except BaseException:
            self.settle(entry)
            raise
        crash_point("flash-written")
        fetch_add(&self.header.counters[<int>SharedCounter.BYTES_WRITTEN], total)
        return 0

    cdef int write_value(self, bytes key, Entry entry, Mapping mapping) except -1:
        """Fill the room that was reserved for a record, through `mapping` if there is one."""
        cdef const Locator* at = &entry.locator
        cdef size_t key_size = PyBytes_GET_SIZE(key)
        cdef const uint8_t* value = <const uint8_t*>PyBytes_AS_STRING(entry.value)
        cdef bytes head = None
        cdef uint8_t* target
        cdef File file = None
        if mapping is not None and entry.large_value is None:
            target = mapping.start + at.offset
        elif (file := self.files.file(at.segment)) is None:
            return 0  # it was retired, and so `accepts` no commit
        elif entry.large_value is not None:
            return write_record(file, self.region.seed, key, entry.large_value, at)
        else:
            head = PyBytes_FromStringAndSize(NULL, 16 + key_size)
            target = <uint8_t*>head
        cdef uint64_t checksum = value_checksum(self.region.seed, key, key_size, value, at)
        put_uint(target, key_size | at.size << 24, 8)
        memcpy(target + 8, <char*>key, key_size)
        put_uint(target + 8 + key_size, checksum, 8)
        if file is None:
            memcpy(target + 16 + key_size, value, at.size)
            mapping.unmap_behind(at.offset)
            return 0
        file.write_from(at.offset, target, 16 + key_size, False)
        return file.write_from(at.offset + 16 + key_size, value, at.size, at.size > MAPPED_LIMIT)

    cdef Mapping reserve(self, uint64_t size, uint64_t ceiling, double timeout, Locator* locator):
        """Reserve `size` bytes, and set the segment and offset of `locator`.

        A record of over half a segment gets a segment of its own. Any other goes at the end of the
        open segment, and a new one is opened if it does not fit. Call it without the writer lock.
        Returns the mapping to write through, or None if the record needs plain writes.
        """
        cdef Mapping mapping
        locator.segment = 0
        while size <= segment_size_of(self.header) // 2:
            self.writer.acquire(timeout, JOINS_GROUP)  # not `with`, which would slow every set
            try:
                mapping = self.extend(size, ceiling, locator)
            finally:
                self.writer.release()
            if locator.segment:
                return mapping
            self.add_segment(0, ceiling, timeout)
        locator[0] = Locator(self.add_segment(size, ceiling, timeout), FILE_HEADER_SIZE, 0)
        return None

    cdef Mapping extend(self, uint64_t size, uint64_t ceiling, Locator* locator):
        """As `reserve`, in the open segment. It leaves `locator` alone if that has no room."""
        cdef Segment* segment = segment_of(self.region, self.header.open_segment)
        cdef uint64_t most = segment_size_of(self.header), end, ready, new_ready, others
        cdef Mapping mapping = None
        cdef File file = None
        if segment == NULL or segment.size + size > most:
            return None
        end = segment.size + size
        ready = segment.filled - segment.stale  # how much of the file may be written to
        others = self.header.flash_used - segment.filled
        # Check even if the file need not grow: garbage collection, whose ceiling is higher, may
        # have grown it into the room that writers must leave free.
        if others + max(end, segment.filled) > ceiling:
            raise FlashShortage(size)
        if size <= MAPPED_LIMIT and self.writer.folder.maps_writes:
            mapping = self.files.mapping(segment.number, drops_stale=False)
            if mapping is not None and not (mapping.is_writable and end <= mapping.size):
                mapping = None
        if mapping is None or end > ready:
            file = self.files.file(segment.number)
            if file is None:
                self.header.open_segment = 0
                return None
        if end > ready:
            new_ready = end
            if mapping is not None:
                # A plain write finds a full disk, where touching the mapping would be SIGBUS. In a
                # recycled file it saves reading old pages from the device.
                new_ready = round_up(end, fill_step(segment, size, most))
                new_ready = min(new_ready, most, ceiling - others)
                file.write_zeros(ready, new_ready - ready)
            # Not in a change, since an open commit group's undo must not take the growth back.
            segment.stale = segment.filled - min(new_ready, segment.filled)
            segment.filled = max(new_ready, segment.filled)
            self.header.flash_used = others + segment.filled
        locator[0] = Locator(segment.number, segment.size, 0)
        segment.size = end
        note_reservation(self, segment)
        return mapping

    cdef void settle(self, Entry entry) noexcept:
        """End the reservation behind an appended entry, committed or not."""
        if entry.locator.segment and entry.value is not None:
            release(self, entry.locator.segment)
            entry.locator.segment = 0

    cdef int make_durable(self, entries) except -1:
        """Under `durability="always"`, sync the segments that `entries` were appended to."""
        cdef File file
        if self.header.config.syncs_always:
            for number in {(<Entry>entry).locator.segment for entry in entries}:
                file = self.file(number)
                if file is not None:
                    self.writer.sync_file(file)
        return 0

    def reserve_record(self, uint64_t size, uint64_t ceiling, double timeout):
        """The segment and offset of `size` bytes for the caller to write, then `release`."""
        cdef Locator locator
        self.reserve(size, ceiling, timeout, &locator)
        return locator.segment, locator.offset

    def reserve_segment(self, uint64_t size, uint64_t ceiling, double timeout):
        """As `reserve_record`, in a segment of its own, which `enlarge` can add to."""
        return self.add_segment(size, ceiling, timeout), FILE_HEADER_SIZE

    def fetch_soon(self, uint64_t number):
        """Have the system start to read a segment into the page cache."""
        cdef Mapping mapping = self.files.mapping(number, True)
        if mapping is not None:
            mapping.fetch_soon(0, mapping.size)


cpdef uint64_t largest_fill_step(uint64_t segment_size) noexcept:
    """The most by which a segment's file grows beyond its records."""
    if segment_size >= LEAST_SEGMENT_FOR_BURSTS:
        return BURST_FILL_SIZE
    return FILL_SIZE if segment_size > FILL_SIZE else 4096


cdef inline uint64_t fill_step(const Segment* segment, uint64_t size, uint64_t most) noexcept:
    """The step by which the open segment's file grows, to take a record of `size` bytes."""
    if segment.size + size <= FILL_SIZE:
        return 4096
    # In a burst, the previous record came within a millisecond.
    cdef bint is_burst = size >= LEAST_IN_BURST and wall_ms() - segment.reserved_ms <= 1
    return largest_fill_step(most) if is_burst else FILL_SIZE
