"""A hash's fields in either encoding, and the passage from one to the other.

Fields and values are in their stored form here: an encoded key, and a kind with a payload.
"""

cimport cython
from libc.string cimport memcpy

from spillcache.encodings cimport listpack as packs
from spillcache.encodings.entry cimport (
    FIRST_COLLECTION, HASH_LISTPACK, HASH_TABLE, MAX_INLINE_SIZE, PART, new_entry
)
from spillcache.encodings.hashtable cimport (
    FILL_LOAD, LARGEST_HELD_VALUE, MERGE_LOAD, SPLIT_LOAD, bucket_of, parent_of
)
from spillcache.encodings.unsigned cimport get_uint

from spillcache.encodings.errors import Unreadable
from spillcache.messages import wrong_type
from spillcache.tiers.interruptions import Broken


cdef enum:
    BYTES_KEY_PREFIX = 0xF5


@cython.final
@cython.freelist(4)
cdef class Fields:
    """The hash under one key, as a reading or a transaction sees it."""

    def __cinit__(self, Reading reading not None, bytes key not None):
        self.reading = reading
        self.key = key
        self.entry = reading.get(key)
        if self.entry is not None and self.entry.kind != HASH_LISTPACK:
            if self.entry.kind != HASH_TABLE:
                raise wrong_type(key, self.entry.kind, "hash")
            if len(self.entry.value) == sizeof(Root):
                memcpy(&self.root, <char*>self.entry.value, sizeof(Root))
            if not self.root.buckets:
                raise Broken(key)
            self.is_table = True

    cdef Transaction writing(self):
        return <Transaction?>self.reading

    cdef Entry bucket(self, uint32_t number):
        cdef Entry part = self.reading.part(self.key, self.root.id, 2 * number)
        if part.kind != PART:
            raise Broken(self.key)
        return part

    cdef Entry holder_of(self, bytes field):
        return self.bucket(bucket_of(&self.root, field)) if self.is_table else self.entry

    cdef bint find(self, bytes listpack, bytes field, Pair* pair) except -1:
        try:
            return packs.find_pair(listpack, field, pair)
        except Unreadable:
            raise Broken(self.key) from None

    cdef list pairs_of(self, bytes listpack):
        try:
            return packs.unpack_pairs(listpack)
        except Unreadable:
            raise Broken(self.key) from None

    cdef tuple resolved(self, uint8_t kind, bytes payload):
        """The value itself, where the bucket holds only the number of its part."""
        cdef uint32_t number
        if kind < FIRST_COLLECTION:
            return kind, payload
        if kind != PART or len(payload) != 4 or not self.is_table:
            raise Broken(self.key)
        number = <uint32_t>get_uint(payload, 4)
        return (
            self.reading.part(self.key, self.root.id, number).kind,
            self.reading.part_value(self.key, self.root.id, number),
        )

    cpdef tuple get(self, bytes field):
        """The field's kind and payload, or None."""
        cdef Pair pair
        cdef Entry holder = self.holder_of(field)
        if holder is None or not self.find(holder.value, field, &pair):
            return None
        return self.resolved(pair.value.kind, pair.value.payload[:pair.value.size])

    cpdef bint has(self, bytes field) except -1:
        cdef Pair pair
        cdef Entry holder = self.holder_of(field)
        return holder is not None and self.find(holder.value, field, &pair)

    cpdef list items(self):
        """(field, kind, payload) for every field."""
        if not self.is_table:
            return [] if self.entry is None else self.pairs_of(self.entry.value)
        return [
            (field, *self.resolved(kind, payload))
            for number in range(self.root.buckets)
            for field, kind, payload in self.pairs_of(self.bucket(number).value)
        ]

    cpdef uint64_t count(self) except? 0:
        if self.is_table or self.entry is None:
            return self.root.count
        try:
            return packs.count_elements(self.entry.value) // 2
        except Unreadable:
            raise Broken(self.key) from None

    def create(self, uint64_t expires_ms):
        """Begin a hash where the key is absent. It is stored with its first field."""
        self.entry = new_entry(HASH_LISTPACK, b"", expires_ms, None)

    cpdef bint put(self, bytes field, uint8_t kind, bytes payload) except -1:
        """Set a field of a hash that exists. True if the field is new."""
        cdef Transaction transaction = self.writing()
        cdef uint32_t number
        cdef Entry bucket
        cdef Pair pair
        cdef bint present
        cdef bytes changed
        if not self.is_table:
            settings = transaction.store.settings()
            present = self.find(self.entry.value, field, &pair)
            if fits(field, payload, settings.hash_max_listpack_value) and (
                present or pair.rank < settings.hash_max_listpack_entries
            ) and is_small(transaction, len(self.entry.value) + len(field) + len(payload)):
                changed = packs.with_pair(self.entry.value, &pair, field, kind, payload)
                self.entry = self.entry.with_value(HASH_LISTPACK, changed)
                transaction.put(self.key, self.entry)
                return not present
            self.expand(self.pairs_of(self.entry.value))
        number = bucket_of(&self.root, field)
        bucket = self.bucket(number)
        present = self.find(bucket.value, field, &pair)
        if present:
            self.release(&pair)
        kind, payload = self.held(kind, payload)
        changed = packs.with_pair(bucket.value, &pair, field, kind, payload)
        transaction.put_part(self.root.id, 2 * number, bucket.with_value(PART, changed))
        self.root.count += not present
        if self.root.count > <uint64_t>self.root.buckets * SPLIT_LOAD:
            self.split()
        self.save_root()
        return not present

    cpdef bint remove(self, bytes field) except -1:
        """Remove a field, and the key with its last one. True if the field was there."""
        cdef Transaction transaction = self.writing()
        cdef uint32_t number = bucket_of(&self.root, field) if self.is_table else 0
        cdef Entry holder = self.bucket(number) if self.is_table else self.entry
        cdef Pair pair
        cdef bytes changed
        cdef uint64_t count
        if holder is None or not self.find(holder.value, field, &pair):
            return False
        changed = packs.without_pair(holder.value, &pair)
        if self.root.count == 1 or not (changed or self.is_table):
            self.entry = None
            self.is_table = False
            self.root.count = 0
            transaction.put(self.key, None)
        elif not self.is_table:
            self.entry = holder.with_value(HASH_LISTPACK, changed)
            transaction.put(self.key, self.entry)
        else:
            self.release(&pair)
            transaction.put_part(self.root.id, 2 * number, holder.with_value(PART, changed))
            count = self.root.count = self.root.count - 1
            if self.root.buckets > 1 and count < <uint64_t>self.root.buckets * MERGE_LOAD:
                self.merge()
            self.save_root()
            # At half the threshold, so that a hash that hovers near it does not flap. Tried again
            # only now and then, since one long value is enough to refuse and all must be read.
            half = transaction.store.settings().hash_max_listpack_entries // 2
            if count == half or (count < half and (count < 16 or count % 16 == 0)):
                self.contract()
        return True

    cdef tuple held(self, uint8_t kind, bytes payload):
        """What a bucket holds for a value: the value, or the number of a part made for it."""
        cdef Transaction transaction = self.writing()
        cdef uint32_t number
        if len(payload) <= min(transaction.store.header.config.inline_limit, LARGEST_HELD_VALUE):
            return kind, payload
        number = transaction.free_part_number(self.root.id)
        transaction.put_part(self.root.id, number, new_entry(kind, payload, 0, None))
        return PART, (<char*>&number)[:4]

    cdef int release(self, const Pair* pair) except -1:
        if pair.value.kind == PART and pair.value.size == 4:
            self.writing().put_part(self.root.id, <uint32_t>get_uint(pair.value.payload, 4), None)
        return 0

    cdef int save_root(self) except -1:
        self.root.revision += 1
        self.entry = self.entry.with_value(HASH_TABLE, (<char*>&self.root)[:sizeof(Root)])
        self.writing().put(self.key, self.entry)
        return 0

    cdef int expand(self, list pairs) except -1:
        """Turn the listpack into a hashtable."""
        cdef Transaction transaction = self.writing()
        cdef uint64_t id = transaction.new_collection(self.key)
        cdef uint32_t number
        cdef uint32_t seed = id ^ transaction.store.region.seed
        self.root = Root(id, seed, len(pairs) // FILL_LOAD + 1, 0, len(pairs))
        self.is_table = True
        buckets = [[] for _number in range(self.root.buckets)]
        for field, kind, payload in pairs:
            buckets[bucket_of(&self.root, field)].append((field, *self.held(kind, payload)))
        for number in range(self.root.buckets):
            transaction.put_part(id, 2 * number, new_bucket(buckets[number]))
        return 0

    cdef int contract(self) except -1:
        """Turn the hashtable into a listpack, if every field and value is short enough."""
        cdef Transaction transaction = self.writing()
        cdef uint32_t limit = transaction.store.settings().hash_max_listpack_value
        cdef bytes listpack
        pairs = []
        for number in range(self.root.buckets):
            for field, kind, payload in self.pairs_of(self.bucket(number).value):
                if kind == PART and limit <= transaction.store.header.config.inline_limit:
                    return 0
                kind, payload = self.resolved(kind, payload)
                if not fits(field, payload, limit):
                    return 0
                pairs.append((field, kind, payload))
        listpack = packs.pack_pairs(pairs)
        if is_small(transaction, len(listpack)):
            self.entry = self.entry.with_value(HASH_LISTPACK, listpack)
            self.is_table = False
            self.root.count = 0
            transaction.put(self.key, self.entry)
        return 0

    cdef int split(self) except -1:
        cdef uint32_t added = self.root.buckets
        cdef list pairs = self.pairs_of(self.bucket(parent_of(added)).value)
        cdef list staying = [], leaving = []
        self.root.buckets += 1
        for pair in pairs:
            (leaving if bucket_of(&self.root, pair[0]) == added else staying).append(pair)
        self.writing().put_part(self.root.id, 2 * parent_of(added), new_bucket(staying))
        self.writing().put_part(self.root.id, 2 * added, new_bucket(leaving))
        return 0

    cdef int merge(self) except -1:
        cdef uint32_t removed = self.root.buckets - 1
        cdef Entry parent = self.bucket(parent_of(removed))
        cdef Entry merged = parent.with_value(PART, parent.value + self.bucket(removed).value)
        self.root.buckets = removed
        self.writing().put_part(self.root.id, 2 * parent_of(removed), merged)
        self.writing().put_part(self.root.id, 2 * removed, None)
        return 0


cdef inline Entry new_bucket(list pairs):
    return new_entry(PART, packs.pack_pairs(pairs), 0, None)


cdef inline bint fits(bytes field, bytes payload, Py_ssize_t limit) noexcept:
    cdef bint prefixed = len(field) > 0 and <uint8_t>field[0] == BYTES_KEY_PREFIX
    return len(field) - prefixed <= limit and len(payload) <= limit


cdef inline bint is_small(Transaction transaction, uint64_t size) noexcept:
    """Whether one entry may hold a listpack of `size` bytes, whatever the thresholds say."""
    return size <= min(transaction.store.header.config.ram_limit // 16, <uint64_t>MAX_INLINE_SIZE)


def set_fields(Transaction transaction, bytes key, list items, expires_ms):
    """Put (field, kind, payload) items. Returns how many fields are new."""
    cdef Fields fields = Fields.__new__(Fields, transaction, key)
    cdef Py_ssize_t added = 0
    if fields.entry is None:
        if expires_ms < 0:
            return len({item[0] for item in items})
        fields.create(expires_ms)
    for field, kind, payload in items:
        added += fields.put(field, kind, payload)
    return added


def get_field(Reading reading, bytes key, bytes field):
    return (<Fields>Fields.__new__(Fields, reading, key)).get(field)
