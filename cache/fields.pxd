from libc.stdint cimport uint8_t, uint32_t, uint64_t

from spillcache.encodings.entry cimport Entry
from spillcache.encodings.hashtable cimport Root
from spillcache.encodings.listpack cimport Pair
from spillcache.transaction cimport Reading, Transaction


cdef class Fields:
    cdef Reading reading
    cdef bytes key
    cdef readonly Entry entry  # None while the key is absent
    cdef Root root
    cdef bint is_table

    cdef Transaction writing(self)
    cdef Entry bucket(self, uint32_t number)
    cdef Entry holder_of(self, bytes field)
    cdef bint find(self, bytes listpack, bytes field, Pair* pair) except -1
    cdef list pairs_of(self, bytes listpack)
    cdef tuple resolved(self, uint8_t kind, bytes payload)
    cpdef tuple get(self, bytes field)
    cpdef bint has(self, bytes field) except -1
    cpdef list items(self)
    cpdef uint64_t count(self) except? 0
    cpdef bint put(self, bytes field, uint8_t kind, bytes payload) except -1
    cpdef bint remove(self, bytes field) except -1
    cdef tuple held(self, uint8_t kind, bytes payload)
    cdef int release(self, const Pair* pair) except -1
    cdef int save_root(self) except -1
    cdef int expand(self, list pairs) except -1
    cdef int contract(self) except -1
    cdef int split(self) except -1
    cdef int merge(self) except -1
