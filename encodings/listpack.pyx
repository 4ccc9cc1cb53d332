"""Listpacks. Their byte layout is in listpack.pxd. A malformed one raises Unreadable."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.string cimport memcmp, memcpy

from spillcache.encodings.unsigned cimport get_uint, put_uint
from spillcache.encodings.values cimport Kind

from spillcache.encodings.errors import Unreadable


cdef enum:
    SHORT_BYTES = 0x40
    SHORT_OTHER = 0x80
    LONG = 0xF0
    LONG_HEAD_SIZE = 5


cdef inline const uint8_t* parse(
    const uint8_t* start, const uint8_t* end, Element* element
) except NULL:
    """Read the element at `start`, and return where the next one starts."""
    cdef uint8_t head = start[0] if start < end else 0xFF
    element.payload = start + 1
    if head < SHORT_OTHER:
        element.kind = Kind.STR if head < SHORT_BYTES else Kind.BYTES
        element.size = head & 0x3F
    elif head < LONG:
        element.kind = 2 + (head - SHORT_OTHER) // 16
        element.size = head & 15
    elif head == LONG and end - start >= LONG_HEAD_SIZE:
        element.kind = start[1]
        element.size = <uint32_t>get_uint(start + 2, 3)
        element.payload = start + LONG_HEAD_SIZE
    else:
        raise Unreadable("a listpack has no element where one must be")
    if element.size > end - element.payload:
        raise Unreadable("a listpack ends inside an element")
    return element.payload + element.size


cdef inline uint8_t head_for(uint8_t kind, size_t size) noexcept:
    if kind <= Kind.STR:
        return (0 if kind == Kind.STR else SHORT_BYTES) + size if size < 64 else LONG
    return SHORT_OTHER + (kind - 2) * 16 + size if kind <= 8 and size < 16 else LONG


cdef inline size_t element_size(uint8_t kind, bytes payload) except 0:
    if len(payload) >> 24:
        raise OverflowError("a listpack element holds less than 16 MiB")
    return len(payload) + (LONG_HEAD_SIZE if head_for(kind, len(payload)) == LONG else 1)


cdef inline uint8_t* write(uint8_t* target, uint8_t kind, bytes payload) noexcept:
    cdef size_t size = len(payload)
    target[0] = head_for(kind, size)
    if target[0] == LONG:
        target[1] = kind
        put_uint(target + 2, size, 3)
        target += LONG_HEAD_SIZE - 1
    memcpy(target + 1, <char*>payload, size)
    return target + 1 + size


cdef bint find_pair(bytes listpack, bytes field, Pair* pair) except -1:
    cdef const uint8_t* start = listpack
    cdef const uint8_t* end = start + len(listpack)
    cdef const uint8_t* here = start
    cdef const uint8_t* following
    cdef const uint8_t* wanted = field
    cdef size_t size = len(field)
    cdef uint32_t rank = 0
    cdef Element name, value
    while here < end:
        following = parse(parse(here, end, &name), end, &value)
        # Fields tend to share their start, so the last byte tells most of them apart.
        if (
            name.size == size
            and (not size or name.payload[size - 1] == wanted[size - 1])
            and not memcmp(name.payload, wanted, size)
        ):
            pair[0] = Pair(here - start, following - start, rank, value)
            return True
        here = following
        rank += 1
    pair.start = pair.end = end - start
    pair.rank = rank
    return False


cdef bytes with_pair(bytes listpack, const Pair* pair, bytes field, uint8_t kind, bytes value):
    """A copy in which a field and value stand where `pair` says."""
    cdef size_t rest = len(listpack) - pair.end
    cdef bytes changed = PyBytes_FromStringAndSize(
        NULL, pair.start + element_size(Kind.STR, field) + element_size(kind, value) + rest
    )
    cdef uint8_t* target = changed
    memcpy(target, <char*>listpack, pair.start)
    target = write(write(target + pair.start, Kind.STR, field), kind, value)
    memcpy(target, <char*>listpack + pair.end, rest)
    return changed


cdef bytes without_pair(bytes listpack, const Pair* pair):
    return listpack[:pair.start] + listpack[pair.end:]


cpdef Py_ssize_t count_elements(bytes listpack) except -1:
    cdef const uint8_t* here = listpack
    cdef const uint8_t* end = here + len(listpack)
    cdef Py_ssize_t count = 0
    cdef Element element
    while here < end:
        here = parse(here, end, &element)
        count += 1
    return count


cpdef list unpack_pairs(bytes listpack):
    """(field, kind, payload) for each pair."""
    cdef const uint8_t* here = listpack
    cdef const uint8_t* end = here + len(listpack)
    cdef Element name, value
    cdef list pairs = []
    while here < end:
        here = parse(parse(here, end, &name), end, &value)
        pairs.append((name.payload[:name.size], value.kind, value.payload[:value.size]))
    return pairs


cpdef bytes pack_pairs(list pairs):
    cdef size_t size = 0
    cdef bytes listpack
    cdef uint8_t* target
    for field, kind, payload in pairs:
        size += element_size(Kind.STR, field) + element_size(kind, payload)
    listpack = PyBytes_FromStringAndSize(NULL, size)
    target = listpack
    for field, kind, payload in pairs:
        target = write(write(target, Kind.STR, field), kind, payload)
    return listpack
