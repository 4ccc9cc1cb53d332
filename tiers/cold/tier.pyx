"""The table of runs, and the search for a key among them.

A key has at most one home: an entry in RAM, or one set bit in a live map. Finding a cold key takes
two steps, since no I/O may happen under the writer lock or while a reader relies on a seqlock.

1. `sight` probes the runs, and reads the records that seem to be live, until one is the key's. What
   it learns stays true, because runs never change.
2. `locate` looks at the bits, at the same instant as the caller looks in RAM. It does no I/O. Both
   steps run again if a run has been added since, a record that was not read has come to life, or
   the one that was found has died.
"""

cimport cython
from libc.string cimport memcmp

from spillcache.encodings.checksum cimport xxh3
from spillcache.encodings.disk.entry cimport View, copy_entry
from spillcache.encodings.disk.runs cimport (
    GROUP_KEYS, HAS_NAMESPACES, Slot, drop_locator, fingerprint_of, parse_cold
)
from spillcache.encodings.prefixes cimport is_bare
from spillcache.tiers.cold.maps cimport live_mask
from spillcache.tiers.cold.run cimport (
    WAITS, Group, matching, may_hold, prefetch_fences, prefetch_group, prefetch_slot
)
from spillcache.tiers.os.machine cimport crash_point, fetch_add, load32, read_fence, write_fence
from spillcache.tiers.ram.index cimport scan_order
from spillcache.tiers.ram.region cimport (
    FROZEN, SEGMENT_SLOTS, Segment, adjust, begin, save, segment_of
)


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Match:
    """Records of one group whose fingerprint is a key's."""


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Sighting:
    """Where a key may be, among the runs of one generation."""


@cython.final
cdef class ColdTier:
    """One process's access to the runs. Those are the segment table's rows that have records."""

    def __cinit__(self, FlashLog flash not None):
        self.flash = flash
        self.region = flash.region
        self.header = flash.header
        self.known_runs = ()

    cpdef tuple runs(self):
        """As `largest_first`, but oldest first."""
        return tuple(sorted(self.largest_first(), key=age_of))

    cdef tuple largest_first(self):
        """All runs, in the order of a search. This opens those that are new to the process.

        Other threads may run meanwhile, so note the generation before the call and not after it.
        """
        cdef uint64_t generation = load(&self.header.run_generation)
        cdef const Segment* segment
        cdef uint64_t number, size
        cdef int slot
        if generation == self.generation:
            return self.known_runs
        known, runs = {run.number: run for run in self.known_runs if not run.is_lost}, []
        for slot in range(SEGMENT_SLOTS):
            segment = &self.header.segments[slot]
            number = load(&segment.number)
            if number and load32(&segment.records):  # which is set after the size
                size = load(&segment.size)
                if load(&segment.number) == number:
                    runs.append(known.get(number) or Run(self.flash, number, size))
        ordered = tuple(sorted(runs, key=records_of, reverse=True))
        self.generation, self.known_runs = generation, ordered
        return ordered

    cdef Sighting sight(self, const uint8_t* key, size_t key_size, Patience patience):
        cdef uint64_t generation = load(&self.header.run_generation)
        cdef tuple runs = self.largest_first()
        cdef Sighting sighting = Sighting.__new__(Sighting)
        cdef uint64_t hash = xxh3(key, key_size, self.region.seed), live
        cdef uint32_t order = scan_order(<uint32_t>hash), group
        cdef uint32_t groups[SEGMENT_SLOTS]
        cdef bint is_namespaced = not is_bare(key, key_size)
        cdef Py_ssize_t place
        cdef Match match
        cdef Run run
        sighting.generation = generation
        for place in range(len(runs)):  # three passes, so that the runs' cache misses overlap
            prefetch_fences(<Run>runs[place], order)
        for place in range(len(runs)):
            groups[place] = (<Run>runs[place]).first_group(order)
            prefetch_slot(<Run>runs[place], groups[place])
        for place in range(len(runs)):
            run, group = <Run>runs[place], groups[place]
            if run.is_lost:
                sighting.lost_runs = [*(sighting.lost_runs or ()), run]
            elif is_namespaced and not run.footer.flags & HAS_NAMESPACES:
                continue
            while may_hold(run, group, order):  # a second group only if an order straddles the two
                match = probe(run, MaskPlace(run.number, group, is_namespaced), hash, patience)
                group += 1
                if match is None:
                    continue
                live = 0 if match.is_damaged else live_mask(self.region, match.place, NULL)
                if match.mask & live and not read_match(run, match, key, key_size, patience):
                    continue
                if sighting.matches is None:
                    sighting.matches = []
                sighting.matches.append(match)
                # The live bit may have been that of another key with this fingerprint.
                if match.entry is not None and match.mask & live:
                    sighting.is_partial = True
                    return sighting
        return sighting

    cdef Home locate(self, Sighting sighting, Instant* instant) noexcept:
        """For a key that is not in RAM. `instant` is NULL under the writer lock."""
        cdef Home home = NOWHERE
        cdef Segment* segment
        cdef Match match
        sighting.home = None
        if sighting.matches is not None:
            for match in sighting.matches:
                if match.mask & live_mask(self.region, match.place, instant):
                    if match.entry is not None:
                        sighting.home = match
                        return IN_RUN
                    home = DAMAGED if match.is_damaged and home != OUTDATED else OUTDATED
        read_fence()
        if sighting.is_partial or load(&self.header.run_generation) != sighting.generation:
            return OUTDATED
        if sighting.lost_runs is not None and home == NOWHERE:
            for run in sighting.lost_runs:
                segment = segment_of(self.region, (<Run>run).number)
                if segment != NULL and segment.live:
                    return DAMAGED
        return home

    def register(self, Run run not None, uint64_t size, uint32_t coldness, bint is_open, timeout):
        """Make a reserved segment, whose file is synced, a run. False if it was taken meanwhile.

        An open run awaits the handover of entries that are at least as cold as `coldness`.
        """
        cdef Segment* segment
        with self.flash.writer.locked(timeout):
            segment = segment_of(self.region, run.number)
            if segment == NULL or segment.state == FROZEN:
                return False
            begin(self.region)
            save(self.region, segment, sizeof(Segment))
            adjust(self.region, &self.header.flash_used, size - segment.filled)
            segment.size = segment.filled = size
            segment.unspent, segment.coldness = run.footer.groups * is_open, coldness
            enter_run(self, segment, run)
            crash_point("run-registered")
            self.region.finish()
        return True

    def adopt(self, uint64_t number):
        """Take a segment for a run, since recovery has found maps of it. None if it is no run."""
        cdef Segment* segment = segment_of(self.region, number)
        cdef Run run = Run(self.flash, number, segment.size) if segment != NULL else None
        if run is None or run.is_lost:
            return None
        if self.header.open_segment == number:
            self.header.open_segment = 0
        segment.dedicated = True
        enter_run(self, segment, run)
        self.generation, self.known_runs = 0, (*self.known_runs, run)
        return run

    def drop_stale(self, bint forgets_residency):
        """Let go of retired runs, which frees their disk space. It opens no new ones."""
        cdef Run run
        kept = []
        for run in self.known_runs:
            if segment_of(self.region, run.number) != NULL:
                kept.append(run)
            elif run.mapping is not None:
                run.mapping.is_retired = True
            if forgets_residency and run.mapping is not None:
                run.mapping.forget_residency()
        if len(kept) < len(self.known_runs):
            self.generation, self.known_runs = 0, tuple(kept)

    @property
    def keys(self):
        """How many keys are in runs, expired or not."""
        return self.header.accounting.cold_keys


def age_of(Run run not None):
    return run.footer.age_rank, run.number


def records_of(Run run not None):
    return run.footer.records


cdef void enter_run(ColdTier tier, Segment* segment, Run run) noexcept:
    segment.age_rank, segment.earliest_ms = run.footer.age_rank, run.footer.earliest_ms
    write_fence()
    segment.records = run.footer.records
    tier.header.largest_run = max(tier.header.largest_run, segment.filled)
    write_fence()
    fetch_add(&tier.header.run_generation, 1)


cdef inline Match probe(Run run, MaskPlace place, uint64_t hash, Patience patience):
    """The records of a group that may be a key's, or None. All may be, if the slot is damaged."""
    cdef Slot spare
    cdef const Slot* slot = run.slot(place.group, &spare, patience)
    cdef uint64_t mask = (<uint64_t>1 << GROUP_KEYS) - 1
    if slot != NULL:
        mask = matching(slot, fingerprint_of(hash))
    if not mask:
        return None
    if slot != NULL:
        prefetch_group(run, slot)  # it arrives while the caller looks at the live bits
    cdef Match match = Match.__new__(Match)
    match.run, match.place, match.mask, match.is_damaged = run, place, mask, slot == NULL
    return match


cdef bint read_match(
    Run run, Match match, const uint8_t* key, size_t key_size, Patience patience
) except -1:
    """Read the records of a match. False if they are all other keys'."""
    cdef Group group = run.unparsed_group(match.place.group, patience)
    cdef const uint8_t* next = <const uint8_t*>NULL if group is None else group.start
    cdef uint64_t bit = 1
    cdef View record
    while group is not None:
        if bit > match.mask or next == group.end:
            return False
        if not parse_cold(next, group.end - next, &record):
            break
        if match.mask & bit and record.key_size == key_size:
            if not memcmp(record.key, key, key_size):
                drop_locator(&record)
                match.mask, match.entry = bit, copy_entry(&record)
                match.entry.is_cold = True
                return True
        next += record.size
        bit <<= 1
    match.is_damaged = True
    return True


cdef bint may_list(Run run, uint64_t hash, uint32_t from_group) except -1:
    """Whether a run seems to have a record of a key, in `from_group` or later."""
    cdef uint32_t order = scan_order(<uint32_t>hash), group = run.first_group(order)
    cdef Slot spare
    cdef const Slot* slot
    if group < from_group or not may_hold(run, group, order):
        return False
    slot = run.slot(group, &spare, WAITS)
    return slot != NULL and matching(slot, fingerprint_of(hash)) != 0
