"""Passes over all keys, a few buckets at a time, together with the runs if there are any."""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcmp

from spillcache.call_context cimport CallContext
from spillcache.encodings.disk.entry cimport TAGGED, Entry, View, copy_entry, has_expired, is_part
from spillcache.encodings.disk.runs cimport HAS_NAMESPACES, HAS_TAGS
from spillcache.encodings.prefixes cimport is_bare, is_protected
from spillcache.local.engine cimport live_bits
from spillcache.local.engine.core cimport Engine, now_if_needed
from spillcache.local.engine.sighting cimport patience_of
from spillcache.tiers.cold.ranges cimport Range, read_range
from spillcache.tiers.os.machine cimport load
from spillcache.tiers.ram cimport index
from spillcache.tiers.ram.index cimport SCAN_END
from spillcache.tiers.ram.region cimport Accounting, Region, stripe_of, unchanged


cdef enum:
    BUCKETS_COUNTED_AT_ONCE = 64
    KEYS_COUNTED_AT_ONCE = 4096
    KEYS_FOR_A_BUCKET = 32  # more than it has, since each step reads part of every run


def scan(
    Engine engine not None, CallContext context not None, uint64_t cursor, uint64_t buckets,
    bytes prefix not None=b"", bytes tag=None,
):
    """The next cursor, 0 at the end, and (key, entry) for the entries of the next buckets.

    Only keys that start with `prefix`, and have `tag` if that is given. Parts and expired keys are
    included. A key that is present throughout is given exactly once.
    """
    cdef Region region = engine.region
    cdef list found = []
    cdef uint64_t following, start = cursor, generation = load(&engine.header.run_generation)
    if generation and has_runs(engine, context):
        return scan_with_runs(engine, context, cursor, buckets * KEYS_FOR_A_BUCKET, prefix, tag)
    cdef uint64_t all_buckets = buckets
    while buckets and cursor < SCAN_END:
        buckets -= 1
        following = try_scan(region, cursor, prefix, tag, found)
        if not following:
            with engine.writer.locked(context.timeout):
                following = try_scan(region, cursor, prefix, tag, found)
        cursor = following
    if load(&engine.header.run_generation) != generation:  # keys may have left RAM meanwhile
        return scan(engine, context, start, all_buckets, prefix, tag)
    return cursor % SCAN_END, found


cdef bint has_runs(Engine engine, CallContext context) except -1:
    if engine.cold.generation != engine.header.run_generation:
        context.raise_if_nonblocking()  # opening a run reads its file
    return bool(engine.cold.largest_first())


cdef Range next_range(
    Engine engine, CallContext context, uint64_t cursor, uint64_t keys, bytes prefix, bytes tag
):
    """A range of about so many keys, less the runs that can have none with `prefix` and `tag`."""
    cdef uint64_t flags = HAS_TAGS * (tag is not None)
    if prefix and not is_bare(prefix, len(prefix)):
        flags |= HAS_NAMESPACES
    cdef Range range_ = read_range(
        engine.cold, cursor, min(keys, SCAN_END // 2), flags, patience_of(context), context.timeout
    )
    for run, group in range_.damaged():
        live_bits.drop_damaged(engine, context, run, group)
    return range_


cdef tuple scan_with_runs(
    Engine engine, CallContext context, uint64_t cursor, uint64_t keys, bytes prefix, bytes tag
):
    if cursor >= SCAN_END:
        return 0, []
    cdef Range range_ = next_range(engine, context, cursor, keys, prefix, tag)
    cdef Entry entry
    cdef View record
    found = [
        (key, entry) for key, entry in range_.in_ram
        if key.startswith(prefix) and (tag is None or entry.tag == tag)
    ]
    while range_.next_cold(&record):
        if is_wanted(&record, prefix, tag):
            entry = copy_entry(&record)
            entry.is_cold = True
            found.append((record.key[:record.key_size], entry))
    return range_.end % SCAN_END, found


cdef inline bint is_wanted(const View* view, bytes prefix, bytes tag) except -1:
    return starts_with(view, prefix) and (
        tag is None or (view.flags & TAGGED and view.tag[:view.tag_size] == tag)
    )


cdef uint64_t try_scan(
    Region region, uint64_t cursor, bytes prefix, bytes tag, list found
) except? 0:
    """Add one bucket's entries to `found` and return the next cursor, or add none and return 0."""
    cdef const uint64_t* stripe = stripe_of(region, index.scan_order(<uint32_t>cursor))
    cdef uint64_t version = load(stripe)
    cdef Py_ssize_t before = len(found)
    cdef index.Chain chain
    cdef View view
    cdef uint32_t cell
    cursor = index.scan_step(region, cursor, &chain)
    for cell in range(chain.count):
        index.view_at(region, chain.cells[cell].reference, &view)
        if version & 1 or not unchanged(stripe, version):
            break
        if is_wanted(&view, prefix, tag):
            found.append((view.key[:view.key_size], copy_entry(&view)))
    if version & 1 or not unchanged(stripe, version):
        del found[before:]
        return 0
    return cursor


def count_keys(Engine engine not None, CallContext context not None, bytes prefix=None):
    """The unexpired keys of the namespace that `prefix` stands for, or of all if it is None.

    The accounting has the answer, unless a namespace is asked for or some key may have expired.
    """
    cdef Region region = engine.region
    cdef const Accounting* totals = &engine.header.accounting
    cdef uint64_t now_ms = now_if_needed(engine, context), cursor = 0, keys = 0
    cdef bint may_have_expired
    cdef index.Chain chain
    cdef View view
    cdef uint32_t cell, _bucket
    while cursor < SCAN_END:
        with engine.writer.locked(context.timeout):
            may_have_expired = totals.expiring and engine.header.earliest_ms <= now_ms
            if not (cursor or prefix or may_have_expired or live_bits.has_due_runs(engine, now_ms)):
                return stored_keys(totals) - (0 if prefix is None else namespaced_keys(totals))
            if totals.cold_keys:
                break
            for _bucket in range(BUCKETS_COUNTED_AT_ONCE):
                if cursor == SCAN_END:
                    break
                cursor = index.scan_step(region, cursor, &chain)
                for cell in range(chain.count):
                    if index.view_at(region, chain.cells[cell].reference, &view):
                        keys += belongs(&view, prefix) and not has_expired(&view, now_ms)
    return keys + count_with_runs(engine, context, cursor, prefix, now_ms)


cdef uint64_t count_with_runs(
    Engine engine, CallContext context, uint64_t cursor, bytes prefix, uint64_t now_ms
) except? 0:
    cdef uint64_t keys = 0
    cdef Range range_
    cdef Entry entry
    cdef View view
    while cursor < SCAN_END:
        range_ = next_range(engine, context, cursor, KEYS_COUNTED_AT_ONCE, prefix, None)
        for key, entry in range_.in_ram:
            entry.describe(key, &view)
            keys += belongs(&view, prefix) and not has_expired(&view, now_ms)
        while range_.next_cold(&view):
            keys += belongs(&view, prefix) and not has_expired(&view, now_ms)
        cursor = range_.end
        PyErr_CheckSignals()
    return keys


cdef inline int64_t stored_keys(const Accounting* totals) noexcept:
    return totals.keys + totals.cold_keys - totals.protected


cdef inline int64_t namespaced_keys(const Accounting* totals) noexcept:
    return totals.namespaced + totals.cold_namespaced


def count_stored(Engine engine not None):
    """The number of keys, with expired ones that are not yet removed. It takes no lock."""
    return max(stored_keys(&engine.header.accounting), 0)


def estimate_keys(Engine engine not None):
    """The number of keys outside namespaces, and of keys with an expiry, without a pass or a lock.

    Keys that have expired but are not yet removed are included.
    """
    cdef const Accounting* totals = &engine.header.accounting
    # A writer may be between two of these counts, so their difference can be negative.
    keys = max(stored_keys(totals) - namespaced_keys(totals), 0)
    return keys, min(totals.expiring, keys)


cdef inline bint belongs(const View* view, bytes prefix) noexcept:
    if prefix is None:
        return not (is_part(view.key, view.key_size) or is_protected(view.key, view.key_size))
    cdef size_t size = len(prefix)
    return starts_with(view, prefix) and is_bare(view.key + size, view.key_size - size)


cdef inline bint starts_with(const View* view, bytes prefix) noexcept:
    return view.key_size >= len(prefix) and not memcmp(view.key, <char*>prefix, len(prefix))
