"""Changes to the live maps of runs. A map is an ordinary entry, so they are journaled like any.

An absent map means that none of its records is live. So whatever is lost, no cold key comes back.
"""

from libc.stdint cimport UINT64_MAX
from libc.string cimport memcmp, memcpy, memset

from spillcache.encodings.disk.entry cimport PART_KEY_SIZE, View, has_expired, measure
from spillcache.encodings.disk.runs cimport (
    MAP_GROUPS, MAP_SIZE, get_mask, lay_out_map_key, set_mask
)
from spillcache.encodings.kinds cimport LIVE_MAP
from spillcache.local.engine.change cimport REVISION, put_entry, remove_entry
from spillcache.tiers.cold.maps cimport all_live, find_map
from spillcache.tiers.cold.run cimport WAITS, Group, next_record
from spillcache.tiers.os.machine cimport crash_point, fetch_add
from spillcache.tiers.ram cimport defrag, heap, table
from spillcache.tiers.ram.region cimport (
    NO_EVICTION, SEGMENT_SLOTS, VOLATILE_LRU, EvictionState, SharedCounter, begin,
    segment_of,
)
from spillcache.tiers.ram.table cimport Found

from functools import partial

from spillcache.encodings.errors import Damaged
from spillcache.local.engine import disk_space
from spillcache.messages import report_cold_damage
from spillcache.tiers.os.file import file_name


cdef enum:
    MAPS_AT_ONCE = 16  # removed in one change: few enough for the smallest undo log

cdef uint8_t NO_BITS[MAP_SIZE]
memset(NO_BITS, 0, MAP_SIZE)


cdef int write_map(Engine engine, MaskPlace place, const uint8_t* bits) except -1:
    """Store a map's bits, within a change. Returns a `table.Outcome`; only a new map can fail."""
    cdef uint8_t key[PART_KEY_SIZE]
    cdef Found found
    find_map(engine.region, place, NULL, &found)
    if not memcmp(bits, found.view.value if found.present else NO_BITS, MAP_SIZE):
        return table.DONE
    if not memcmp(bits, NO_BITS, MAP_SIZE):
        remove_entry(engine, &found)
        return table.DONE
    lay_out_map_key(key, place)
    cdef View map = View(0, LIVE_MAP, PART_KEY_SIZE, MAP_SIZE, 0, 0, 0, &key[0], bits, NULL)
    measure(&map)
    return put_entry(engine, &found, &map, REVISION)


cdef int change_mask(Engine engine, MaskPlace place, uint64_t cleared, uint64_t added) except -1:
    """As `write_map`, for some bits of one group."""
    cdef uint8_t bits[MAP_SIZE]
    cdef Found found
    find_map(engine.region, place, NULL, &found)
    memcpy(bits, found.view.value if found.present else NO_BITS, MAP_SIZE)
    set_mask(bits, place.group, get_mask(bits, place.group) & ~cleared | added)
    return write_map(engine, place, bits)


cdef bint make_room_for_map(Engine engine, int outcome) except -1:
    """Undo a change in which `write_map` failed. True if it is worth another try."""
    engine.writer.abort()
    if outcome == table.HEAP_FULL:
        return defrag.gather(engine.region, 2 * heap.block_size(engine.region, 2 * MAP_SIZE))
    return outcome == table.CROWDED and defrag.spread_index(engine.region)


cdef void note_handover(Segment* segment, Run run) noexcept:
    """Note that records of a run are coming to life. Any of them may be the first to expire."""
    segment.handovers += 1
    segment.earliest_ms = run.footer.earliest_ms


cdef uint64_t clear_records(Engine engine, uint64_t run, uint32_t group, uint64_t mask) except? 0:
    """End the life of some records, in a change of its own. Returns how many were live."""
    cdef uint64_t before = engine.header.accounting.cold_keys
    begin(engine.region)
    change_mask(engine, MaskPlace(run, group, False), mask, 0)
    change_mask(engine, MaskPlace(run, group, True), mask, 0)
    crash_point("cold-cleared")
    engine.writer.seal(False)
    return before - engine.header.accounting.cold_keys


cdef void count_removals(Engine engine, SharedCounter cause, uint64_t keys) noexcept:
    if keys and cause != SharedCounter.EXPIRATIONS:
        engine.header.eviction.limits_reached |= 1 << <int>cause
    fetch_add(&engine.header.counters[<int>cause], keys)


cdef bint evict_oldest(Engine engine) except -1:
    """Evict one key of the oldest run for `max_entries`, under the writer lock. False if none can.

    It reads no file, so it cannot tell which key that is.
    """
    cdef EvictionState* state = &engine.header.eviction
    cdef Run run = oldest_evictable(engine)
    cdef uint64_t live, _group
    for _group in range(0 if run is None else run.footer.groups):
        state.cold_hand %= run.footer.groups
        live = all_live(engine.region, run.number, state.cold_hand)
        if live:
            clear_records(engine, run.number, state.cold_hand, live & -live)
            count_removals(engine, SharedCounter.ENTRY_EVICTIONS, 1)
            return True
        state.cold_hand += 1
    return False


cdef Run oldest_evictable(Engine engine):
    """The oldest run that this process knows and that the policy may evict from, or None."""
    cdef uint32_t policy = engine.header.config.policy
    cdef Segment* segment
    cdef Run run, oldest = None
    for run in engine.cold.known_runs if policy != NO_EVICTION else ():
        segment = segment_of(engine.region, run.number)
        if segment == NULL or not segment.live or run.is_lost:
            continue
        if policy == VOLATILE_LRU and run.footer.latest_ms == UINT64_MAX:
            continue
        if oldest is None or run.footer.age_rank < oldest.footer.age_rank:
            oldest = run
    return oldest


cdef bint has_due_runs(Engine engine, uint64_t now_ms) noexcept:
    """Whether some cold key may have expired."""
    cdef const Segment* segment
    cdef int slot
    for slot in range(SEGMENT_SLOTS if engine.header.accounting.cold_keys else 0):
        segment = &engine.header.segments[slot]
        if segment.number and segment.records and segment.live and segment.earliest_ms <= now_ms:
            return True
    return False


def drop_run(Engine engine not None, CallContext context not None, uint64_t number, cause):
    """Remove all keys of a run, count them under `cause` if one is given, and return how many."""
    cdef uint64_t dropped = 0, first_map = 0
    cdef Segment* segment = segment_of(engine.region, number)
    # A group has at least one record, which bounds the maps even if the file is lost.
    cdef uint64_t maps = segment.records // MAP_GROUPS + 1 if segment != NULL else 0
    while first_map < maps and engine.flash.freeze(number, context.timeout):
        step = partial(drop_maps, engine, context, number, first_map)
        keys = disk_space.with_relief(engine.storage, context, step)
        if cause is not None:
            count_removals(engine, cause, keys)
        dropped += keys
        first_map += MAPS_AT_ONCE
    engine.log_first_evictions()
    return dropped


def drop_maps(Engine engine not None, CallContext context not None, uint64_t run, uint64_t first):
    cdef uint64_t keys, number
    cdef int is_namespaced
    with engine.writer.locked_for_change(context.timeout):
        keys = engine.header.accounting.cold_keys
        begin(engine.region)
        for number in range(first, first + MAPS_AT_ONCE):
            for is_namespaced in range(2):
                write_map(engine, MaskPlace(run, number * MAP_GROUPS, is_namespaced), NO_BITS)
        crash_point("run-dropped")
        engine.writer.seal(False)
        keys -= engine.header.accounting.cold_keys
    return keys


def clear_group(
    Engine engine not None, CallContext context not None, uint64_t run, uint32_t group,
    uint64_t mask,
):
    with engine.writer.locked_for_change(context.timeout):
        return clear_records(engine, run, group, mask)


cdef int drop_damaged(Engine engine, CallContext context, Run run, group) except -1:
    """Give up the keys of a group that cannot be read, or with None those of the whole run.

    That must come before a write of any key that may be among them. The damage could pass, and the
    old value would then be back.
    """
    cdef Segment* segment
    cdef bint is_live = False
    context.raise_if_nonblocking()
    engine.storage.require_attached()
    with engine.writer.locked(context.timeout):  # its file may be gone since its keys have moved
        segment = segment_of(engine.region, run.number)
        is_live = segment != NULL and (
            segment.live if group is None else all_live(engine.region, run.number, group)
        )
    if not is_live:
        return 0
    path = f"{engine.writer.folder.path}/{file_name('flash', run.number)}"
    message = report_cold_damage(path, context.raises_damage)
    if context.raises_damage:
        raise Damaged(message)
    fetch_add(&engine.header.counters[<int>SharedCounter.DAMAGED], 1)
    if context.readonly:
        return 0
    if group is None:
        drop_run(engine, context, run.number, None)
    else:
        step = partial(clear_group, engine, context, run.number, group, UINT64_MAX)
        disk_space.with_relief(engine.storage, context, step)
    return 0


def sweep_run(Engine engine not None, CallContext context not None, Run run not None):
    """Remove the keys of a run that have expired or are damaged. It yields after each map."""
    cdef uint64_t now_ms = context.now(engine.region), earliest_ms = UINT64_MAX, expired
    cdef uint64_t masks[MAP_GROUPS]
    cdef Segment* segment = segment_of(engine.region, run.number)
    cdef uint32_t handovers = segment.handovers if segment != NULL else 0
    cdef uint32_t first, offset
    cdef Group group
    cdef View record
    if run.is_lost:
        drop_damaged(engine, context, run, None)
        return
    if run.footer.latest_ms <= now_ms:
        drop_run(engine, context, run.number, SharedCounter.EXPIRATIONS)
        return
    for first in range(0, run.footer.groups, MAP_GROUPS):
        with engine.writer.locked(context.timeout):
            for offset in range(MAP_GROUPS):
                masks[offset] = all_live(engine.region, run.number, first + offset)
        for offset in range(min(<uint64_t>MAP_GROUPS, run.footer.groups - first)):
            if not masks[offset]:
                continue
            group, expired = run.group(first + offset, WAITS), 0
            if group is None:
                drop_damaged(engine, context, run, first + offset)
                continue
            while next_record(group, &record):
                if has_expired(&record, now_ms):
                    expired |= <uint64_t>1 << group.position
                elif record.expires_ms:
                    earliest_ms = min(earliest_ms, record.expires_ms)
            if expired & masks[offset]:
                step = partial(clear_group, engine, context, run.number, first + offset, expired)
                keys = disk_space.with_relief(engine.storage, context, step)
                count_removals(engine, SharedCounter.EXPIRATIONS, keys)
        yield
    with engine.writer.locked(context.timeout):
        segment = segment_of(engine.region, run.number)
        if segment != NULL and segment.handovers == handovers:  # else it has unseen keys
            segment.earliest_ms = earliest_ms
