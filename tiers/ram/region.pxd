from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from spillcache.encodings.checksum cimport xxh3
from spillcache.tiers.os.machine cimport load, read_fence, store, write_fence
from spillcache.tiers.os.memory cimport Memory


cdef enum:
    STRIPES = 64             # seqlocks, each a bit of `held_stripes`; also the fewest buckets
    SEGMENT_SLOTS = 256      # the flash log has 64 segments' worth, each at least half full
    HOLE_CLASSES = 256       # the heap's free lists, by size
    COUNTER_LINES = 32       # cache lines over which the hit and miss counts are spread
    SETTINGS_SIZE = 2048
    SIGNALS = 1024           # futex words, each shared by the keys that hash to it
    QUEUES = 26              # of waiters: for the writer lock, each maintenance task, and some keys
    WAKE_PIPES = 64          # processes that can be woken at once where there is no futex
    FAILED_GROUPS = 16       # commit groups whose failure is remembered
    HEAP_START = 64          # keeps reference 0 free to mean "none"
    LEAST_UNDO_SIZE = 16384  # enough for `clear`: 64 buckets, the hole lists and every segment

# The region is a header and then these areas. Each takes RAM only for its resident part.
cdef enum:
    UNDO             # the undo log of the change in progress
    BUCKETS          # the index
    OVERFLOW         # the buckets that full ones are chained to
    CLOCKS           # LRU and LFU: a 16-bit word for each slot of BUCKETS
    OVERFLOW_CLOCKS  # the same for OVERFLOW
    GHOSTS           # S3-FIFO: one-byte fingerprints of keys that were evicted from probation
    PROBATION        # S3-FIFO: the small queue, a ring of new keys' hashes
    EXPIRY_MAP       # volatile-lru: where the keys that expire are; see expiring.pyx
    HEAP             # the entries
    AREAS

# How far a change has come, which tells the next writer what to do if this one dies.
cdef enum:
    IDLE      # no change is in progress
    CHANGING  # undo the change
    SEALING   # its frame is being written: keep the change if that is whole, else undo it

# Where the undo log is. What outgrows the UNDO area moves to a file, which any process can read.
cdef enum:
    UNDO_IN_AREA
    UNDO_IN_FILE     # its older part
    UNDO_IN_PRIVATE  # the file took no more, so the newest part is in the writer's own memory

# The state of the commit group: see journal/group.pyx.
cdef enum:
    CLOSED  # every commit so far is synced or undone
    OPEN    # some commits wait for a sync, and more may join them
    KEPT    # as OPEN, but a member has had to sync by itself, so the group may not be undone
    FAILED  # a sync has failed, and the group is to be undone

# Eviction policies.
cdef enum:
    S3_FIFO
    LRU
    LFU
    VOLATILE_LRU
    NO_EVICTION


# Words that any process reads and updates atomically. They are no part of a change, so they need
# no lock and are never undone. Some are kept in the catalog, under their names in lower case.
cpdef enum SharedCounter:
    SYNCED                # the journal position before which everything is on the device
    PUBLISHED             # the watermark in the catalog: SYNCED as of the last checkpoint
    SYNC_FAILURES
    SYNC_FAILURES_MENDED  # SYNC_FAILURES when the files were last written again and synced
    SNAPSHOT_START        # the journal position at which the current snapshot began
    SNAPSHOT_BYTES        # the size of its file
    SNAPSHOT_WANTED       # a position that the next snapshot should start at or after
    NEXT_JOURNAL          # the next unused id of a journal file,
    NEXT_SEGMENT          # of a flash segment,
    NEXT_COLLECTION       # and of a collection in parts
    RESERVE_SPENT         # 1 while the disk reserve is short, which refuses writes that add data
    FILES_CREATED
    FILES_SYNCED          # FILES_CREATED when the directory was last synced
    LATEST_MS             # the cache's time never falls below this
    CLOCK_OFFSET_MS       # the most that any process adds to its wall clock: see ram/clock.pyx
    BASE_OFFSET_MS        # the least: CLOCK_OFFSET_MS as it was when this boot was first seen
    BOOT_ORIGIN           # 14 bits that name a boot, over 48 with the cache's time at its start
    SINCE_MS              # when the statistics began
    HITS                  # from before this region was built; later ones are in `lookup_counts`
    MISSES                # likewise
    RAM_EVICTIONS         # to meet ram_limit
    FLASH_EVICTIONS       # to meet flash_limit
    ENTRY_EVICTIONS       # to meet max_entries
    DISK_EVICTIONS        # to meet min_free_disk
    EXPIRATIONS
    DAMAGED
    PARTS_DISCARDED       # parts of removed collections that flash garbage collection dropped
    BYTES_WRITTEN         # to all files, except the frames counted in `journal_written`
    WRITER_WAIT_US        # the time that calls have slept for the writer lock or a transaction
    SYNCS                 # of journal files and flash segments
    SYNC_US               # the time that they took
    REFUSED_CACHE_FULL    # writes that raised CacheFull,
    REFUSED_DISK_FULL     # DiskFull,
    REFUSED_TIMEOUT       # Timeout,
    REFUSED_VALUE_TOO_LARGE
    REFUSED_STORAGE_ERROR
    DISK_BUDGET           # what all the files may take: see files/disk_budget.py
    DISK_BUDGET_US        # when that was last confirmed or changed
    DISK_FLASH_LIMIT      # the flash log's share of it
    DISK_FLASH_CEILING    # how far writers may take `flash_used` before they measure again
    HAS_HAD_RUNS          # 1 once a run is written, and 2 when the catalog says so
    DEMOTION_CURSOR       # the scan order at which the next demotion starts
    DEMOTION_FAILED_AT    # the journal position at which the last one found no way, or 0
    SNAPSHOT_LAG          # the journal bytes that were written during the last snapshot
    SHARED_COUNTERS


cdef struct Area:
    uint64_t offset    # from the start of the region
    uint64_t capacity  # bytes of address space
    uint64_t resident  # bytes at its start that may be touched, and count towards ram_limit

# One cache line of the processor.
cdef struct Line:
    uint64_t words[8]

# The settings that compiled code reads.
cdef struct Config:
    uint64_t version       # its low bit picks the current copy of `Header.settings`
    uint64_t ram_limit
    uint64_t flash_limit
    uint64_t segment_size
    uint64_t max_entries
    uint32_t inline_limit
    uint32_t samples       # eviction_samples
    uint32_t policy
    uint16_t syncs_always  # durability="always"
    uint8_t compresses
    uint8_t demotes        # spill_keys, if the flash log is large enough for it

# The totals and positions that most changes touch. `begin` copies the whole struct, which is
# cheaper than putting each field in the undo log.
cdef struct Accounting:
    uint64_t tail             # the journal position of the next frame
    uint64_t journal_base     # the position of the current journal file's first byte: its id
    uint64_t journal_end      # the position after its last byte
    uint64_t keys             # in RAM, as are all the totals but the two that are cold
    uint64_t namespaced       # keys that are in a namespace
    uint64_t cold_keys        # the set bits of the live maps
    uint64_t cold_namespaced
    uint64_t protected        # keys that are never evicted: locks and the like
    uint64_t entries          # keys, and the parts and anchors of collections
    uint64_t expiring         # entries with an expiry
    uint64_t live_bytes       # heap that entries take
    uint64_t top              # the heap offset from which on all is free
    uint64_t gap_start        # the free range of heap that defragmentation carries along
    uint64_t gap_end
    uint64_t overflows        # overflow buckets in use
    uint64_t dead_collection  # the first id in the list of collections to clear away, or 0

# A segment's state.
cdef enum:
    SEALED  # the normal state, also of the open segment
    FROZEN  # accepts no more commits: it is being retired or rewritten

# One file of the flash log.
cdef struct Segment:
    uint64_t number        # 0: the slot is free
    uint64_t size          # bytes handed out to writers, and so the offset of the next record
    uint64_t filled        # the file's size
    uint64_t stale         # bytes at the end of a recycled file that still hold its old records
    uint64_t live          # bytes of the records that an entry points to; in a run, live records
    uint64_t committed_at  # the journal position of the last frame that points here
    uint64_t age_rank      # eviction takes the segment with the lowest
    uint64_t pending       # the sum of unfinished reservations' tickets: see segment_table.pyx
    uint64_t reserved_ms   # when room was last reserved
    uint64_t reserver      # the token of the process that did so
    uint8_t state
    uint8_t dedicated      # holds one large value, or a run
    uint8_t recyclable     # it is retired, and its file waits to become that of a new segment
    # The rest is for runs.
    uint32_t records       # 0 unless it is a registered run
    uint32_t unspent       # its last groups, which await handover
    uint32_t coldness      # how cold a key must be for that
    uint32_t handovers     # counts the changes that brought records to life
    uint64_t earliest_ms   # no live record expires before this

# The state of eviction and of the expiry sweep. Any value here is safe, so it is not undone.
cdef struct EvictionState:
    uint64_t hand_bucket        # S3-FIFO: where the hand that looks for an unused key stands
    uint64_t hand_cell
    uint64_t probation_head     # S3-FIFO: the ring in PROBATION, counted in hashes
    uint64_t probation_count
    uint64_t probation_capacity
    uint64_t ghost_cells        # S3-FIFO: the bytes of GHOSTS in use
    uint64_t inserts            # LRU and LFU: new keys since `Header.clock` last advanced
    uint64_t random             # the state of the generator that picks samples
    uint64_t expiring_bits      # volatile-lru: the size of EXPIRY_MAP, or 0 if it must be built
    uint64_t expiring_hand      # volatile-lru: the bit at which the search for a victim goes on
    uint64_t sweep_cursor       # where the sweep for expired keys goes on
    uint64_t sweep_earliest_ms  # the earliest expiry met in this pass: the next `earliest_ms`
    uint64_t cold_hand          # the group of the oldest run that `max_entries` evicts from
    double first_hit_share      # of the recent cold hits on the keys that promotion samples
    uint64_t journal_filled     # the position up to which the journal file is zero-filled
    uint32_t limits_reached     # bit n: the limit of eviction counter n has been reached
    uint32_t limits_logged      # bit n: that has been logged

# The commits that share the next sync under durability="always".
cdef struct Group:
    uint64_t state      # the group's number, shifted left by 2, and CLOSED, OPEN, KEPT or FAILED
    uint64_t members
    uint64_t expected   # the members that it waits for, judging by the last group
    uint64_t joined_us  # when its latest member joined
    uint64_t sync_us    # how long a sync has lately taken
    uint64_t stripes    # a bit for each stripe that its changes hold
    uint64_t error      # when FAILED, the errno
    uint64_t synced_end  # the journal position up to which groups have been synced
    uint64_t undone_end  # the position up to which the frames of a failed group reached
    uint64_t failures
    uint64_t failed[FAILED_GROUPS][2]  # the number and errno of each, by `failures`
    Accounting before   # `Header.accounting` as it was when the group began

# Waiters in their order of arrival: see waiting/queues.pxd.
cdef struct Queue:
    uint64_t topic        # what they wait for
    uint64_t next_ticket
    uint64_t front        # the ticket whose turn it is; `next_ticket` if nobody waits
    uint64_t turn_us      # when that turn began
    uint64_t active_us    # when the front was last heard from
    uint64_t patience_us  # how soon after that it should be heard from again
    uint64_t passed_over  # silent tickets in a row that have been passed over
    uint64_t given_up     # bit n: the next ticket that is n modulo 64 has left

# What lets waiters sleep until they are woken. All of it is advice, and zeros are a valid state.
cdef struct Waiting:
    Queue queues[QUEUES]
    uint32_t signals[SIGNALS]
    uint64_t pipe_owners[WAKE_PIPES]  # tokens, or 0

cdef struct Header:
    # The first 32 bytes keep their meaning in every layout version.
    uint64_t magic
    uint64_t layout     # LAYOUT_VERSION
    uint64_t nonce      # random: tells this region from any other under the same address
    uint64_t abandoned  # 1: unusable for good, so processes leave it and build a new one
    # The cache's identity, and the region's geometry.
    uint64_t seed        # of every hash and checksum
    uint8_t uuid[16]
    uint64_t unit_shift  # a heap reference, shifted left by this, is an offset in bytes
    uint64_t granule     # the step in bytes by which areas grow and shrink
    uint64_t capacity    # the largest ram_limit that this region can serve
    # Read by every call, changed seldom.
    uint64_t buckets      # in use, not counting overflow buckets
    uint64_t clock        # the logical time of LRU and LFU, which new keys advance
    uint64_t earliest_ms  # no key expires before this
    uint64_t keys_awaited  # 1 once any call has waited for a key, so commits must wake waiters
    uint64_t run_generation  # counts the runs that have been registered
    uint64_t largest_run     # its size in bytes
    Config config
    Area areas[AREAS]
    Line apart            # padding: keeps the writes below off the cache lines above
    # Updated atomically, without the writer lock.
    uint64_t counters[<int>SHARED_COUNTERS]
    uint64_t maintenance_leases[8][2]  # by task: the holder, and when it last showed progress
    # The two locks (see journal/lock.pyx), and what is changed under the writer lock.
    uint64_t lock                 # the writer lock: its holder's token, or 0
    uint64_t transaction_lock     # likewise
    uint64_t contended            # a writer has spun for the lock, so a snapshot should pause
    uint64_t phase                # IDLE, CHANGING or SEALING
    uint64_t undo_size            # bytes in the undo log, wherever they are
    uint64_t undo_base            # those of them that belong to earlier changes of the group
    uint64_t undo_place           # UNDO_IN_AREA, UNDO_IN_FILE or UNDO_IN_PRIVATE
    uint64_t undo_filed           # the bytes in the file; the UNDO area holds those that follow
    uint64_t frame_size           # of the frame being written, so another process can check it
    uint64_t journal_written      # bytes of frames since this region was built
    uint64_t heap_limit           # how far the heap may reach: see `Region.plan`
    uint64_t open_segment         # the flash segment that takes new records, or 0
    uint64_t flash_used           # the sum of the segments' `filled`
    Accounting accounting
    Accounting before             # `accounting` as it was when the change began
    Group group
    EvictionState eviction
    uint64_t hole_bits[4]         # a bit for each size class that has a hole
    uint32_t holes[HOLE_CLASSES]  # the first hole of each size class, or 0
    Line apart_too                # padding
    # A seqlock for each stripe of keys. The line's first word is a version, which is odd while a
    # writer is in the stripe. A reader takes no lock: it notes an even version, copies what it
    # needs, and keeps the copy only if the version is then unchanged.
    Line stripes[STRIPES]
    Line lookup_counts[COUNTER_LINES]   # hits in word 0, misses in word 1
    Waiting waiting
    Segment segments[SEGMENT_SLOTS]     # indexed by number % SEGMENT_SLOTS
    uint8_t settings[2][SETTINGS_SIZE]  # size:8 and a msgpack record; the spare copy is for updates


# Growable memory that is private to one process.
cdef struct Buffer:
    uint8_t* data
    size_t size
    size_t capacity


cdef class Region:
    cdef readonly Memory memory
    cdef Header* header
    cdef uint8_t* areas[AREAS]  # each area's address in this process
    cdef readonly uint64_t seed
    cdef int shift              # `header.unit_shift`
    cdef uint64_t clock_offset_ms  # what this process adds to its wall clock,
    cdef bint has_clock_offset     # once it has first needed the time
    # The state of this process's change in progress.
    cdef public bint recovering  # nobody else is attached yet, so no undo log is kept
    cdef bint passes_limit       # it may: it works towards a limit that was lowered
    cdef bint leaves_slack       # a part that outgrows its block may get a hole to grow into
    cdef uint64_t held_stripes   # a bit for each stripe whose version this change made odd
    cdef Buffer private_undo     # the end of the undo log, under UNDO_IN_PRIVATE
    cdef int directory_fd        # of the directory that has the undo file, or -1
    cdef bint writes_undo_file
    cdef int undo_fd             # while this change writes to that file; else -1
    cdef Buffer freed            # reference:4 units:4 for each block to free when the change ends
    cdef bint out_of_memory      # one of the two buffers could not grow
    cdef int commit_error        # the errno of the last `Memory.commit`, or 0

    cdef bint grow(self, int area, uint64_t size) noexcept nogil
    cdef void shrink(self, int area, uint64_t size) noexcept nogil
    cdef uint64_t resident(self) noexcept nogil
    cdef void plan(self) noexcept nogil
    cdef uint8_t* extend(self, Buffer* buffer, size_t size) noexcept nogil
    cdef void save_slowly(self, const void* address, size_t size) noexcept nogil
    cdef void undo_to(self, uint64_t base, const Accounting* before) noexcept nogil
    cdef void roll_back(self) noexcept nogil
    cdef void finish(self) noexcept nogil


cdef inline uint32_t hash_key(Region region, const uint8_t* key, size_t size) noexcept nogil:
    return <uint32_t>xxh3(key, size, region.seed)


cdef inline uint8_t* block_at(Region region, uint32_t reference) noexcept nogil:
    return region.areas[HEAP] + (<uint64_t>reference << region.shift)


cdef inline uint64_t segment_size_for(uint64_t limit) noexcept nogil:
    """Retiring a segment costs several syncs, so a small flash log has fewer and larger ones."""
    return max(limit // 64, min(limit // 16, <uint64_t>1 << 20)) & ~<uint64_t>4095


cdef inline Segment* segment_of(Region region, uint64_t number) noexcept nogil:
    """A segment's row in the table, or NULL if there is no such segment."""
    cdef Segment* segment = &region.header.segments[number % SEGMENT_SLOTS]
    return segment if number and segment.number == number else NULL


cdef inline uint64_t* stripe_of(Region region, uint32_t hash) noexcept nogil:
    """The seqlock for a key's hash or for a bucket's number, whose low bits are the same."""
    return region.header.stripes[hash % STRIPES].words


cdef inline bint unchanged(const uint64_t* stripe, uint64_t version) noexcept nogil:
    """End a seqlock read: whether no writer came since the stripe showed the even `version`."""
    read_fence()
    return load(stripe) == version


cdef inline void enter_stripe(Region region, uint32_t hash) noexcept nogil:
    """Take the write side of a stripe's seqlock. Its readers retry until `Region.finish`."""
    cdef uint64_t bit = <uint64_t>1 << (hash % STRIPES)
    if not region.held_stripes & bit:
        region.held_stripes |= bit
        store(stripe_of(region, hash), stripe_of(region, hash)[0] | 1)
        write_fence()


cdef inline int group_state(const Header* header) noexcept nogil:
    return load(&header.group.state) & 3


cdef inline void begin(Region region) noexcept nogil:
    """Start a change, under the writer lock.

    End it with `Region.finish`, after `Region.roll_back` if it is to be undone.
    """
    region.header.before = region.header.accounting
    region.header.undo_base = region.header.undo_size
    store(&region.header.phase, CHANGING)
    write_fence()


cdef inline size_t undo_record_size(size_t size) noexcept nogil:
    return ((size + 7) & ~<size_t>7) + 8


cdef inline void lay_out_undo_record(
    uint8_t* target, const Header* header, const void* address, size_t size
) noexcept nogil:
    """A record is the old bytes, padded to 8, and then a word with their size in its low 3 bytes
    and their offset in the region in the other 5. That word is last as the log is read backwards.
    """
    memcpy(target, address, size)
    (<uint64_t*>(target + undo_record_size(size)))[-1] = (
        <uint64_t>(<const uint8_t*>address - <const uint8_t*>header) << 24 | size
    )


cdef inline void save(Region region, const void* address, size_t size) noexcept nogil:
    """Copy bytes of the region to the undo log. Call it before overwriting them.

    If there is no room anywhere, `out_of_memory` is set, and the change can then neither be
    committed nor undone.
    """
    cdef Header* header = region.header
    cdef uint64_t end = header.undo_size + undo_record_size(size)
    if region.recovering:
        return
    if header.undo_place != UNDO_IN_AREA or end > header.areas[UNDO].resident:
        region.save_slowly(address, size)
    else:
        lay_out_undo_record(region.areas[UNDO] + header.undo_size, header, address, size)
        store(&header.undo_size, end)
    write_fence()


cdef inline void set_word(Region region, uint64_t* word, uint64_t value) noexcept nogil:
    """Change a word of the region in a way that can be undone."""
    save(region, word, 8)
    word[0] = value


cdef inline void adjust(Region region, uint64_t* word, int64_t delta) noexcept nogil:
    set_word(region, word, word[0] + delta)
