# A listpack is elements end to end, with no header. An element is a kind and a payload, and its
# first byte says how they are written:
#
#   00-3F  STR, of that many bytes        80-EF  kind 2 + (byte - 80) / 16, of byte % 16 bytes
#   40-7F  BYTES, of byte - 40 bytes      F0     kind:1 size:3 follow
#
# F1 to FF are kept free. A hash is pairs: the encoded field as a STR, then its value.
from libc.stdint cimport uint8_t, uint32_t


cdef struct Element:
    uint8_t kind
    uint32_t size
    const uint8_t* payload


# The outcome of looking for a field: its pair's extent, or else the end of the listpack.
cdef struct Pair:
    uint32_t start
    uint32_t end
    uint32_t rank  # pairs before it
    Element value


cdef bint find_pair(bytes listpack, bytes field, Pair* pair) except -1
cdef bytes with_pair(bytes listpack, const Pair* pair, bytes field, uint8_t kind, bytes value)
cdef bytes without_pair(bytes listpack, const Pair* pair)
cpdef Py_ssize_t count_elements(bytes listpack) except -1
cpdef list unpack_pairs(bytes listpack)
cpdef bytes pack_pairs(list pairs)
