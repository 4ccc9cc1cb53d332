from libc.stdint cimport uint64_t

from spillcache.encodings.disk.entry cimport Locator
from spillcache.tiers.flash.segment_files cimport SegmentFiles
from spillcache.tiers.journal.writer cimport Writer
from spillcache.tiers.os.file cimport File
from spillcache.tiers.ram.region cimport Header, Region, Segment


cdef class SegmentCreator:
    cpdef create_segment(self, uint64_t number)
    cpdef bint recycle_segment(self, uint64_t retired, uint64_t number) except -1


cdef class SegmentTable:
    cdef Writer writer
    cdef Region region
    cdef Header* header
    cdef SegmentCreator creator
    cdef SegmentFiles files

    cpdef File file(self, uint64_t number)
    cdef uint64_t add_segment(self, uint64_t size, uint64_t ceiling, double timeout) except 0
    cdef bint accepts(self, const Locator* locator) noexcept


cdef void note_reservation(SegmentTable table, Segment* segment) noexcept
cdef void release(SegmentTable table, uint64_t number) noexcept
