from libc.stdint cimport uint64_t

from spillcache.encodings.values cimport Codec
from spillcache.tiers.region cimport Region


cdef class Caller:
    cdef readonly double timeout
    cdef readonly bint is_impatient  # on an event loop, where nothing may wait
    cdef readonly bint readonly
    cdef readonly bint raises_damage
    cdef readonly Codec codec
    cdef readonly object clock
    cdef Caller timekeeper           # whose two words below count; None for its own
    cdef uint64_t latest_ms
    cdef uint64_t offset_ms

    cpdef may_block(self)
    cpdef uint64_t now(self, Region region) except? 0
