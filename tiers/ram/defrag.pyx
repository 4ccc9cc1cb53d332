"""Defragments the heap, and sizes the index to its entries.

A hand moves up the heap with a gap of free space behind it: the hand is `accounting.gap_end`. A
hole at the hand joins the gap. An entry at the hand moves to a hole that fits, or else slides down
to the gap's start. When the hand reaches the top, the gap is given back. Each step is a change of
its own, so call these functions under the writer lock but outside any change.
"""

from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memmove

from spillcache.encodings.disk.entry cimport View
from spillcache.tiers.os.machine cimport crash_point
from spillcache.tiers.ram cimport heap, index
from spillcache.tiers.ram.region cimport (
    BUCKETS, CLOCKS, HEAP, HEAP_START, LEAST_UNDO_SIZE, OVERFLOW, OVERFLOW_CLOCKS, STRIPES, UNDO,
    Accounting, Header, begin, block_at, enter_stripe, save,
)
from spillcache.tiers.ram.table cimport Found, look_up


cdef enum:
    JUMPS = 4              # how often one `gather` may jump, before it settles for a whole pass
    LOOSE_SLACK = 1 << 17  # bytes of holes that are never worth defragmenting


cdef bint step(Region region) noexcept nogil:
    """Move the hand over one block. True if that ended a pass."""
    cdef Accounting* accounting = &region.header.accounting
    cdef uint32_t reference = accounting.gap_end >> region.shift
    cdef bint ended = accounting.gap_end == accounting.top
    begin(region)
    if ended:
        accounting.top = accounting.gap_start
        accounting.gap_start = accounting.gap_end = HEAP_START
    elif block_at(region, reference)[0] == heap.HOLE:
        accounting.gap_end += <uint64_t>heap.remove_hole(region, reference) << region.shift
    else:
        move_entry(region, reference)
    region.finish()
    if ended:
        region.shrink(HEAP, accounting.top)
    return ended


cdef void move_entry(Region region, uint32_t reference) noexcept nogil:
    """Move the entry at the hand into a hole that fits, or else to the start of the gap."""
    cdef Accounting* accounting = &region.header.accounting
    cdef uint8_t* source = block_at(region, reference)
    cdef View view = View(0, 0, 0, 0, 0, 0, 0, source, source, source)  # only to quiet gcc
    cdef Found found
    cdef uint64_t size
    cdef uint32_t target
    index.view_at(region, reference, &view)
    size = heap.block_size(region, view.size)
    target = heap.take_hole(region, size >> region.shift)
    if not target:
        target = accounting.gap_start >> region.shift
        if target != reference and accounting.gap_end - accounting.gap_start < size:
            save(region, source, view.size)
        accounting.gap_start += size
    accounting.gap_end += size
    if target != reference:
        look_up(region, view.key, view.key_size, &found)
        enter_stripe(region, found.hash)
        memmove(block_at(region, target), source, view.size)
        crash_point("move-entry")
        index.repoint(region, &found.place, target)


cdef void jump(Region region) noexcept nogil:
    """Skip a stretch without holes: turn the gap into a hole, and move the hand to a hole."""
    cdef Accounting* accounting = &region.header.accounting
    cdef uint32_t reference = heap.any_hole(region)
    cdef uint64_t units = (accounting.gap_end - accounting.gap_start) >> region.shift
    if reference and units < 1 << 24:
        begin(region)
        if units:
            heap.add_hole(region, accounting.gap_start >> region.shift, units)
        accounting.gap_start = accounting.gap_end = <uint64_t>reference << region.shift
        region.finish()


cdef bint gather(Region region, uint64_t size) noexcept nogil:
    """Defragment until `size` free bytes are contiguous, in the gap or at the top.

    False if the heap has not that many free, if two passes did not bring them together, or if the
    RAM file could not grow.
    """
    cdef Header* header = region.header
    cdef Accounting* accounting = &header.accounting
    cdef uint64_t gap, hand, fruitless = 0
    cdef int passes = 0, jumps = 0
    if HEAP_START + accounting.live_bytes + size > header.heap_limit:
        return False
    while accounting.gap_end - accounting.gap_start < size:
        if accounting.top + size <= header.heap_limit and region.grow(HEAP, accounting.top + size):
            break
        if passes == 2 or region.commit_error:
            return False
        gap = accounting.gap_end - accounting.gap_start
        hand = accounting.gap_end
        if step(region):
            passes += 1
        elif accounting.gap_end - accounting.gap_start > gap:
            fruitless = 0
        else:
            fruitless += accounting.gap_end - hand
        if fruitless > 64 * size + 16384 and jumps < JUMPS and not passes:
            jump(region)
            jumps += 1
            fruitless = 0
    return True


cdef void squeeze(Region region) noexcept nogil:
    """Leave no hole at all. This takes time in proportion to the heap."""
    while region.header.accounting.top > HEAP_START + region.header.accounting.live_bytes:
        step(region)
    trim(region)


cdef void grow_index(Region region, uint64_t entries) noexcept nogil:
    """Grow the index, as far as there is room, until it suits that many entries."""
    cdef bint grown = True
    while grown and entries > region.header.buckets * index.GROW_LOAD:
        begin(region)
        grown = index.split(region)
        region.finish()


cdef bint spread_index(Region region) noexcept nogil:
    """Split every bucket, to relieve a crowded one. False if there is room for no split at all."""
    cdef uint64_t buckets = region.header.buckets
    grow_index(region, 2 * buckets * index.GROW_LOAD)
    return region.header.buckets > buckets


cdef inline bint is_loose(const Header* header) noexcept nogil:
    """Whether defragmentation is due: the heap has many holes, or reaches past its limit."""
    cdef uint64_t top = header.accounting.top
    cdef uint64_t waste = top - HEAP_START - header.accounting.live_bytes
    return waste > top // 8 + LOOSE_SLACK or (
        waste and top > header.heap_limit + header.config.ram_limit // 128
    )


cdef inline bint is_sparse(const Header* header) noexcept nogil:
    cdef uint64_t entries = header.accounting.entries
    return header.buckets > STRIPES and entries < header.buckets * index.SHRINK_LOAD


cdef bint is_due(Region region) noexcept nogil:
    return is_loose(region.header) or is_sparse(region.header)


cdef bint shrink_index(Region region, uint64_t steps) noexcept nogil:
    """Take up to `steps` spare buckets away. True if there are more."""
    cdef Header* header = region.header
    cdef bint merged = True
    while merged and is_sparse(header):
        if not steps:
            return True
        steps -= 1
        begin(region)
        merged = index.merge(region)
        if not merged:
            region.roll_back()
        region.finish()
        if header.areas[BUCKETS].resident > header.buckets * 64 + 2 * header.granule:
            trim(region)
    return False


cdef bint tidy(Region region, uint64_t steps) noexcept nogil:
    """Resize the index and defragment, by at most `steps` each. True if work remains."""
    cdef Header* header = region.header
    # Never shrink during recovery. A snapshot fills the index from one end, so it only looks
    # sparse, and a merge that fails needs the undo log, which recovery does not keep.
    cdef bint more = not region.recovering and shrink_index(region, steps)
    if header.accounting.entries > header.buckets * index.GROW_LOAD:
        grow_index(
            region, min(header.accounting.entries, (header.buckets + steps) * index.GROW_LOAD)
        )
    while is_loose(header):
        if not steps:
            return True
        steps -= 1
        step(region)
    return more


cdef void trim(Region region) noexcept nogil:
    """Give back the pages beyond what the heap, the index and the undo log use."""
    cdef Header* header = region.header
    region.shrink(HEAP, header.accounting.top)
    region.shrink(BUCKETS, header.buckets * 64)
    region.shrink(CLOCKS, header.buckets * index.SLOTS * 2)
    region.shrink(OVERFLOW, header.accounting.overflows * 64)
    region.shrink(OVERFLOW_CLOCKS, header.accounting.overflows * index.SLOTS * 2)
    region.shrink(UNDO, LEAST_UNDO_SIZE)
