from libc.stdint cimport uint8_t, uint32_t

from spillcache.core.caller cimport Caller
from spillcache.encodings.entry cimport Entry
from spillcache.core.store cimport Store
from spillcache.tiers.machine cimport fetch_add
from spillcache.tiers.region cimport Region


cdef enum Outcome:
    FOUND
    ABSENT
    EXPIRED
    UNSURE  # a writer was in the way, or the value is not at hand: `read` settles it

cdef struct Glance:
    Outcome outcome
    uint8_t kind


cdef bytes glance(Store store, Caller caller, const uint8_t* key, size_t key_size, Glance* seen)
cdef Entry read(Store store, Caller caller, bytes key, bint is_use)
cdef list read_many(Store store, Caller caller, list keys)
cdef list read_many_values(Store store, Caller caller, list keys)
cdef void prefetch_entry(Region region, uint32_t hash) noexcept
cdef bytes value_of(Store store, bytes key, Entry entry)


cdef inline void count(Store store, bint hit) noexcept:
    # An atomic add would keep the processor from starting on the next call's cache misses.
    if store.owns_counters:
        store.counters[not hit] += 1
    else:
        fetch_add(store.counters + (not hit), 1)


cdef inline bint is_live(Store store, Caller caller, Entry entry) except -1:
    return entry is not None and (
        not entry.expires_ms or entry.expires_ms > caller.now(store.region)
    )
