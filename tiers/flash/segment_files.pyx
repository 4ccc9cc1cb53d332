"""One process's descriptors and mappings of flash segments.

A hot read needs only a mapping, so few descriptors are kept: opening a file again costs little
beside the I/O that it is opened for. A segment with one large value gets neither.
"""

cimport cython

from spillcache.tiers.flash.limits cimport segment_size_of
from spillcache.tiers.os.file cimport FILL_SIZE, file_name
from spillcache.tiers.os.machine cimport round_up
from spillcache.tiers.os.mapping cimport map_file
from spillcache.tiers.ram.region cimport Segment, segment_of


@cython.final
cdef class SegmentFiles:
    def __cinit__(self, Region region not None, Folder folder not None):
        self.region = region
        self.folder = folder
        self.files = [None] * MOST_OPEN
        self.mappings = [None] * SEGMENT_SLOTS

    cdef File file(self, uint64_t number):
        """A segment's file, or None if it is gone. It displaces the one least recently used."""
        cdef Segment* segment = unretired(self.region, number)
        cdef int place, oldest = 0
        cdef File file
        if segment == NULL:
            return None
        self.uses += 1
        for place in range(MOST_OPEN):
            if self.file_numbers[place] == number:
                self.last_uses[place] = self.uses
                return <File>self.files[place]
        file = self.folder.open(file_name("flash", number))
        if file is not None and not segment.dedicated:
            for place in range(MOST_OPEN):
                if self.last_uses[place] < self.last_uses[oldest]:
                    oldest = place
            self.file_numbers[oldest], self.last_uses[oldest] = number, self.uses
            self.files[oldest] = file
        return file

    cdef Mapping mapping(self, uint64_t number, bint drops_stale):
        """A segment's mapping, or None if it has none and can get none.

        With `drops_stale`, which is not for use under the writer lock, a new mapping first makes
        the old ones go. A busy reader thus gives a tight disk its space back before the next tick.
        """
        cdef Segment* segment = unretired(self.region, number)
        cdef Mapping mapping = None
        cdef File file
        if segment == NULL or segment.dedicated:
            return None
        if self.mapping_numbers[number % SEGMENT_SLOTS] == number:
            return <Mapping>self.mappings[number % SEGMENT_SLOTS]
        if drops_stale:
            self.drop_stale(False)
        file = self.file(number)
        if file is not None and segment.number == number:  # the open may have taken long
            mapping = map_file(file, size_to_map(self.region, segment), self.folder.maps_writes)
            self.mapping_numbers[number % SEGMENT_SLOTS] = number
            self.mappings[number % SEGMENT_SLOTS] = mapping
        return mapping

    cdef Mapping present_mapping(self, uint64_t number):
        """As `mapping`, but None where that would do I/O."""
        if self.mapping_numbers[number % SEGMENT_SLOTS] != number:
            return None
        return <Mapping>self.mappings[number % SEGMENT_SLOTS]

    cdef int drop_stale(self, bint forgets_residency) except -1:
        """Let go of retired segments, which frees their space on the disk, and of idle mappings.

        With `forgets_residency`, also forget which pages were in memory, and have mappings that
        were refused, or that their segments have outgrown, tried again.
        """
        cdef Segment* segment
        cdef Mapping mapping
        cdef uint64_t number
        cdef bint is_stale
        cdef int place
        for place in range(MOST_OPEN):
            if self.file_numbers[place] and not unretired(self.region, self.file_numbers[place]):
                (<File>self.files[place]).is_retired = True
                self.file_numbers[place] = self.last_uses[place] = 0
                self.files[place] = None
        for place in range(SEGMENT_SLOTS):
            number = self.mapping_numbers[place]
            if not number:
                continue
            segment, mapping = unretired(self.region, number), <Mapping>self.mappings[place]
            if mapping is None:
                is_stale = forgets_residency
            elif segment == NULL:
                is_stale = mapping.is_retired = True
            else:
                is_stale = number != self.region.header.open_segment and mapping.is_idle()
                if forgets_residency:
                    is_stale |= segment.size > mapping.size
                    mapping.forget_residency()
            if is_stale:
                self.mapping_numbers[place] = 0
                self.mappings[place] = None
            mapping = None  # unmapping may let other threads run, so do it between two slots
        return 0


cdef inline Segment* unretired(Region region, uint64_t number) noexcept:
    cdef Segment* segment = segment_of(region, number)
    return NULL if segment == NULL or segment.recyclable else segment


cdef inline uint64_t size_to_map(Region region, const Segment* segment) noexcept:
    return round_up(max(segment.filled, segment_size_of(region.header)), FILL_SIZE)
