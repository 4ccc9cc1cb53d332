"""Bounded pieces of upkeep, for `Store.maintain` to run under the writer lock."""

from libc.stdint cimport uint32_t, uint64_t

from spillcache.core cimport eviction, room
from spillcache.encodings.entry cimport Entry, View, copy_entry
from spillcache.encodings.prefixes cimport is_protected
from spillcache.tiers cimport compactor, heap, index, table
from spillcache.tiers.region cimport HEAP, HEAP_START, Header, Region, begin, save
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


def passes_limits(Writer writer not None, uint64_t amount, uint64_t now_ms):
    """Whether a limit calls for eviction. The writers' slack does not: it varies with a restart."""
    cdef Header* header = writer.header
    return (
        room.capped_keys(header) > header.config.max_entries
        or HEAP_START + header.books.live_bytes > header.heap_limit
        or writer.region.resident() > header.config.ram_limit
    )


def fit_limits(Writer writer not None, uint64_t steps, uint64_t now_ms):
    """Evict and compact towards limits that were lowered. True if more is due."""
    cdef Header* header = writer.header
    cdef uint32_t _step
    try:
        for _step in range(steps):
            # What the index and the hints give back is room that need not be evicted for.
            eviction.fit_hints(writer.region)
            compactor.trim(writer.region)
            is_over = room.capped_keys(header) > header.config.max_entries
            if not (is_over or room.is_short(writer, 1, 0)) or not header.books.entries:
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
    """Remove every key but the protected ones. Only finding those takes time."""
    cdef Region region = writer.region
    cdef list kept = protected_entries(region)
    cdef uint64_t end = HEAP_START
    cdef table.Found found
    cdef View view
    begin(region)
    writer.frame.clear()
    table.clear(region)
    # At once: the entries are in scan order, and would crowd an index that grew with them.
    while len(kept) > region.header.buckets * index.GROW_LOAD and index.split(region):
        pass
    for key, entry in kept:
        (<Entry>entry).describe(key, &view)
        save(region, region.areas[HEAP] + end, heap.block_size(region, view.size))
        end += heap.block_size(region, view.size)
        table.look_up(region, view.key, view.key_size, &found)
        if table.put(region, &found, &view, index.Cell(0, 0, 0, 0)) != table.DONE:
            raise CacheFull("ram_limit has no room for the locks that are held; raise it")
        writer.frame.put(&view)
    writer.frame.grows = False
    writer.commit(True)
    eviction.fit_hints(writer.region)
    compactor.trim(writer.region)


cdef list protected_entries(Region region):
    cdef uint64_t cursor = 0
    cdef index.Chain chain
    cdef View view
    cdef list entries = []
    while len(entries) < region.header.books.protected and cursor < index.SCAN_END:
        cursor = index.scan_step(region, cursor, &chain)
        for cell in range(chain.count):
            index.view_at(region, chain.cells[cell].reference, &view)
            if is_protected(view.key, view.key_size):
                entries.append((view.key[:view.key_size], copy_entry(&view)))
    return entries


def is_untidy(Writer writer not None):
    """A guess, without the lock, at whether `tidy` has work."""
    return writer.header.books.dead_collection != 0 or compactor.is_due(writer.region)
