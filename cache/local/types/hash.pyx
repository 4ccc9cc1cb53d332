"""A hash as it is stored: a listpack, a hashtable, or a hashtable with a tree of deadlines."""

cimport cython

from spillcache.backend.values cimport decode_or
from spillcache.encodings cimport kinds
from spillcache.encodings.collections.hashtable cimport Shape
from spillcache.encodings.collections.listpack cimport (
    ListpackRecordView, pack_records, parse_record
)
from spillcache.encodings.collections.nodes cimport SCORED
from spillcache.encodings.disk.entry cimport Entry
from spillcache.encodings.keys cimport decode_key, decode_key_at
from spillcache.encodings.unsigned cimport put_uint
from spillcache.encodings.values.codec cimport Codec
from spillcache.local.engine.transaction cimport ReadTransaction
from spillcache.local.types cimport order
from spillcache.local.types.buckets cimport FIELD_LOAD, name_size
from spillcache.local.types.parts cimport Parts
from spillcache.local.types.tree cimport TOP_SIZE, read_top, write_top

from spillcache.encodings.errors import Unreadable
from spillcache.encodings.kinds import kinds_of


cdef enum:
    # After the hashtable's shape: the tree of deadlines, and the expiry of the key itself.
    DEADLINES_SIZE = TOP_SIZE + 8
    PURGED_BY_A_WRITE = 8


cdef frozenset OWN_KINDS = kinds_of("hash")


@cython.final
@cython.nonecheck(True)
cdef class StoredHash(Named):
    """Fields and their values.

    When every field has a deadline, the entry expires with the last one, so that the key is gone
    for every caller. `expires_ms` is the expiry that the key itself was given.
    """

    TYPE = "hash"
    KINDS = OWN_KINDS

    cdef bint is_own(self, uint8_t kind) except -1:
        return kind in OWN_KINDS

    cdef int attach(self, ReadTransaction transaction, bytes key, Entry entry) except -1:
        cdef const uint8_t* fields
        Parts.attach(self, transaction, key, entry)
        self.deadlines.width = SCORED
        self.read_shape(paired=True, split_load=FIELD_LOAD)
        if entry is not None and entry.kind == kinds.HASH_EXPIRING:
            fields = self.root_fields(sizeof(Shape), DEADLINES_SIZE)
            read_top(self, fields, &self.deadlines)
            self.has_deadlines, self.expires_ms = True, self.root_number(fields + TOP_SIZE)
            self.now()
        return 0

    def now(self):
        """The one instant at which this call sees the fields."""
        if not self.now_ms:
            self.now_ms = self.transaction.context.now(self.transaction.engine.region)
        return self.now_ms

    cdef int64_t expired_count(self) except -1:
        if not self.has_deadlines:
            return 0
        return order.rank(self, &self.deadlines, self.now_ms, None, after=True)

    cpdef int64_t size(self) except -1:
        return max(self.count() - self.expired_count(), 0)

    cpdef list live(self, list records):
        if not self.has_deadlines:
            return records
        return [record for record in records if not 0 < record[3] <= self.now_ms]

    cpdef tuple lookup(self, bytes field):
        """A live field's record, as it is stored."""
        record = self.find(field)
        return None if record is None or 0 < record[3] <= self.now_ms else record

    cpdef tuple get(self, bytes field):
        """The kind and payload of a live field's value, or None."""
        cdef bytes bucket = self.load(self.home_of(field))
        cdef ListpackRecordView record
        if not self.locate(bucket, field, &record) or 0 < record.deadline_ms <= self.now_ms:
            return None
        return self.resolve(record.value.kind, record.value.payload[:record.value.size])

    cpdef list items(self):
        """Every live record, whole."""
        if self.pack is not None:
            return self.unpack(self.pack)
        return list(map(self.whole, self.stored_records()))

    def fields(self):
        """Each field, decoded, with its packed value."""
        if self.pack is None:
            return [(decode_key(name), (kind, payload)) for name, kind, payload, _ in self.items()]
        cdef const uint8_t* here = self.pack
        cdef const uint8_t* end = here + len(self.pack)
        cdef ListpackRecordView record
        cdef list fields = []
        while here < end:
            here = parse_record(here, end, True, &record)
            name = decode_key_at(record.name.payload, record.name.size)
            fields.append((name, (record.value.kind, record.value.payload[:record.value.size])))
        return fields

    def set_all(self, list fields not None):
        """Store each (field, kind, payload). Returns how many are new."""
        cdef Py_ssize_t added = 0
        for field, kind, payload in fields:
            added += self.set(field, kind, payload)
        return added

    def increment(self, bytes field not None, add, Codec codec not None):
        """Store and return `add(value)`, where an absent value is 0. The deadline stays."""
        cdef tuple packed = self.get(field)
        cdef uint8_t kind = 0
        total = add(0 if packed is None else decode_or(codec, self.key, packed[0], packed[1], 0))
        cdef bytes payload = codec.encode(total, self.key, &kind)
        self.set(field, kind, payload, True)
        return total

    cpdef bint set(
        self, bytes field, uint8_t kind, bytes payload, bint keeps_deadline=False
    ) except -1:
        """Store a value. True if the field is new."""
        if self.pack is not None:
            longest = max(name_size(field), len(payload))
            if longest > self.thresholds().hash_value or not self.is_small(longest):
                self.expand()
            else:
                is_new = self.put(field, kind, payload, 0)
                most = self.thresholds().hash_entries
                if self.has_more_than(most) or not self.is_small(len(self.pack)):
                    self.expand()
                return is_new
        if not self.has_deadlines or (old := self.find(field)) is None or not old[3]:
            return self.put(field, kind, payload, 0)
        has_expired = old[3] <= self.now_ms
        deadline_ms = old[3] if keeps_deadline and not has_expired else 0
        if not deadline_ms:
            order.remove(self, &self.deadlines, old[3], field)
        self.put(field, kind, payload, deadline_ms)
        return has_expired

    def set_deadline(self, field, deadline_ms):
        """Give a live field a deadline in the future, or with 0 take it away."""
        if self.pack is not None:
            self.expand()
        self.has_deadlines = True
        if (record := self.find(field)) is None:
            raise Unreadable("a field is not in its bucket")
        stored_name, kind, payload, old_deadline_ms = record
        if old_deadline_ms:
            order.remove(self, &self.deadlines, old_deadline_ms, field)
        if deadline_ms:
            order.insert(self, &self.deadlines, deadline_ms, field, stored_name)
        self.put(field, kind, payload, deadline_ms)

    def expire_at(self, expires_ms):
        """Set the expiry of the key itself."""
        self.expires_ms, self.changed = expires_ms, True

    cpdef bint delete(self, bytes name) except -1:
        cdef uint64_t deadline_ms = 0
        if self.has_deadlines and (record := self.find(name)) and record[3]:
            deadline_ms = record[3]
            order.remove(self, &self.deadlines, deadline_ms, name)
        return Named.delete(self, name) and not 0 < deadline_ms <= self.now_ms

    def revise_values(self, kind, revise):
        """Replace the payload of each value of one kind."""
        for name, found, payload, _ in list(self.stored_records()):
            if found in (kind, kinds.PART) and (value := self.resolve(found, payload))[0] == kind:
                self.set(self.resolve_name(name), kind, revise(value[1]), keeps_deadline=True)

    cpdef save(self):
        """Put the root, in the encoding that now fits."""
        if self.pack is not None:
            return self.store_root(kinds.HASH_LISTPACK, self.pack, self.expires_ms)
        if not self.size():
            return self.store_root(kinds.HASH_LISTPACK, b"", 0)
        if self.has_deadlines:
            purged = min(self.expired_count(), <int64_t>PURGED_BY_A_WRITE)
            for field, _ in order.rows(self, &self.deadlines, 0, purged):
                self.delete(field)
            if self.deadlines.count:
                return self.save_with_deadlines()
            self.removed += self.count() + 16  # so that `has_shrunk_to` tries at once
        if self.removed:
            if self.has_shrunk_to(self.thresholds().hash_entries) and (
                records := self.short_records(self.thresholds().hash_value, True)
            ):
                listpack = pack_records(records, True)
                return self.store_root(kinds.HASH_LISTPACK, listpack, self.expires_ms)
        return self.store_root(kinds.HASH_TABLE, self.packed_shape(), self.expires_ms)

    cdef object save_with_deadlines(self):
        cdef int64_t expires_ms = self.expires_ms, count = self.deadlines.count, last_ms
        cdef uint8_t fields[DEADLINES_SIZE]
        write_top(fields, &self.deadlines)
        put_uint(fields + TOP_SIZE, max(expires_ms, 0), 8)
        if count == self.count():
            last_score = order.rows(self, &self.deadlines, count - 1, count)[0][1]
            last_ms = int(min(max(last_score, 1), 2**48 - 1))
            expires_ms = min(expires_ms or last_ms, last_ms)
        body = self.packed_shape() + fields[:DEADLINES_SIZE]
        return self.store_root(kinds.HASH_EXPIRING, body, expires_ms)
