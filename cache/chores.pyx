"""Bounded pieces of upkeep, for `Store.maintain` to run under the writer lock."""

from libc.stdint cimport uint32_t, uint64_t

from spillcache cimport eviction, room
from spillcache.tiers cimport compactor, table
from spillcache.tiers.region cimport Header, begin
from spillcache.tiers.writer cimport Writer

from spillcache.encodings.errors import CacheFull


def expire(Writer writer not None, uint64_t buckets, uint64_t now_ms):
    """Remove the expired keys of the next buckets. Returns how many, or None if none can be due."""
    if not writer.header.books.expiring or writer.header.earliest_ms > now_ms:
        return None
    return room.sweep(writer, now_ms, buckets, None)


def tidy(Writer writer not None, uint64_t steps, uint64_t now_ms):
    """Free dead collections, resize the index and compact the heap. True if more is due."""
    cdef bint more = room.reap(writer, steps // 16 + 1) | compactor.tidy(writer.region, steps)
    eviction.fit_hints(writer.region)
    if not more:
        compactor.trim(writer.region)
    return more


def fit_limits(Writer writer not None, uint64_t steps, uint64_t now_ms):
    """Evict and compact towards limits that were lowered. True if more is due."""
    cdef Header* header = writer.header
    cdef uint32_t _step
    try:
        for _step in range(steps):
            if not room.is_short(writer, 1, 0) and header.books.keys <= header.config.max_entries:
                break
            if not header.books.entries:
                break
            room.free_some(writer, 1, now_ms, None)
            compactor.shrink_index(writer.region, 1)
        else:
            return True
    except CacheFull:
        pass  # the policy keeps what is there; writes are refused until there is room
    if tidy(writer, steps, now_ms):
        return True
    if writer.region.resident() > header.config.ram_limit:
        compactor.squeeze(writer.region)
    return False


def clear(Writer writer not None, uint64_t amount, uint64_t now_ms):
    """Remove every key, in a time that does not depend on how many there are."""
    begin(writer.region)
    writer.frame.clear()
    table.clear(writer.region)
    writer.commit(True)
    eviction.fit_hints(writer.region)
    compactor.trim(writer.region)


def is_untidy(Writer writer not None):
    """A guess, without the lock, at whether `tidy` has work."""
    return writer.header.books.dead_collection != 0 or compactor.is_due(writer.region)
