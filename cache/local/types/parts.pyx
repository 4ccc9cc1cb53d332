"""What all collections share: one entry while they are compact, and then a root with parts."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.string cimport memcpy

from spillcache.encodings.collections.listpack cimport REFERENCE_SIZE, is_reference
from spillcache.encodings.disk.entry cimport new_entry
from spillcache.encodings.kinds cimport FIRST_COLLECTION, FIRST_PARTED, PART, Kind
from spillcache.encodings.unsigned cimport get_uint
from spillcache.local.engine.core cimport thresholds_of

from spillcache.tiers.retries import Broken


cdef enum:
    MOST_LOADS_ON_LOOP = 256  # about a millisecond's work


@cython.nonecheck(True)
cdef class Parts:
    """The collection under one key, as one transaction sees it.

    Changes reach the transaction at once for parts, and with `store_root` for the key itself.
    """

    TYPE = ""            # each subclass gives its name, as `info` has it,
    KINDS = frozenset()  # and the kinds of its entries

    def __cinit__(self):
        self.pack = b""  # empty until `attach`, which is safe to read

    def __init__(self, ReadTransaction transaction not None, bytes key not None, Entry entry):
        self.attach(transaction, key, entry)

    cdef bint is_own(self, uint8_t kind) except -1:
        """Whether `kind` is in KINDS, without the cost of looking that up."""
        return False

    cdef int attach(self, ReadTransaction transaction, bytes key, Entry entry) except -1:
        self.transaction = transaction
        self.key = key
        self.entry = entry
        if entry is None:
            return 0
        self.expires_ms = entry.expires_ms
        if entry.kind < FIRST_PARTED:
            self.pack = entry.value
        elif len(entry.value) < sizeof(RootHead):
            raise Broken(key)
        else:
            self.pack = None
            memcpy(&self.head, <char*>entry.value, sizeof(RootHead))
        return 0

    @property
    def may_hold_signed(self):
        return self.pack is not None or self.head.holds_signed != 0

    cdef const uint8_t* root_fields(self, Py_ssize_t offset, Py_ssize_t size) except NULL:
        """The root's last `size` bytes, which must start `offset` bytes after its head."""
        if len(self.entry.value) != sizeof(RootHead) + offset + size:
            raise Broken(self.key)
        return <const uint8_t*>self.entry.value + sizeof(RootHead) + offset

    cdef uint64_t root_number(self, const uint8_t* field) except? 0:
        """A field of 8 bytes. Each is under 2**48, so sums of them cannot overflow."""
        if get_uint(field, 8) >> 48:
            raise Broken(self.key)
        return get_uint(field, 8)

    cdef Transaction writing(self):
        return <Transaction?>self.transaction

    cdef const Thresholds* thresholds(self) except NULL:
        return thresholds_of(self.transaction.engine)

    cdef bytes load(self, uint32_t number):
        """A bucket or a node. Raises Broken, and in non-blocking mode Timeout after many."""
        if self.pack is not None:
            return self.pack
        if self.latest is not None and self.latest_number == number:
            return self.latest.value
        if self.earlier is not None and self.earlier_number == number:
            return self.earlier.value
        self.loads += 1
        if self.loads == MOST_LOADS_ON_LOOP:
            self.transaction.context.raise_if_nonblocking()
        part = self.transaction.part(self.key, self.head.id, number)
        if part.kind != PART:
            raise Broken(self.key)
        return self.keep(number, part).value

    cdef Entry keep(self, uint32_t number, Entry part):
        """Make `part` the latest, in place of any older copy of it."""
        if self.latest_number != number:
            self.earlier, self.earlier_number = self.latest, self.latest_number
        self.latest, self.latest_number = part, number
        return part

    cdef int replace(self, uint32_t number, bytes node) except -1:
        """Give new content to a bucket or a node that has been loaded."""
        self.changed = True
        if self.pack is not None:
            self.pack = node
        else:
            self.keep(number, new_entry(PART, node, 0, None)).revises = True
            self.writing().put_part(self.head.id, number, self.latest)
        return 0

    cdef int create(self, uint32_t number, bytes node) except -1:
        self.changed = True
        self.keep(number, new_entry(PART, node, 0, None))
        self.writing().put_part(self.head.id, number, self.latest)
        return 0

    cdef uint32_t add(self, bytes node) except 0:
        """Create a node under a number that is free, and return that."""
        cdef uint32_t number = self.writing().free_part_number(self.head.id)
        self.create(number, node)
        return number

    cdef int drop(self, uint32_t number) except -1:
        self.latest = self.earlier = None
        self.writing().put_part(self.head.id, number, None)
        return 0

    cdef bint is_held_apart(self, bytes payload) noexcept:
        if self.pack is not None:
            return False
        cdef uint32_t limit = self.transaction.engine.header.config.inline_limit
        return len(payload) > min(limit, <uint32_t>LARGEST_HELD)

    cdef bytes put_apart(self, uint8_t kind, bytes payload):
        """Make a part of a value, which spills like any other. Returns its number, packed."""
        cdef uint32_t number = self.writing().free_part_number(self.head.id)
        self.writing().put_part(self.head.id, number, new_entry(kind, payload, 0, None))
        return (<char*>&number)[:4]

    cdef bytes hold(self, uint8_t* kind, bytes payload):
        """The element for a value: the value, or as a PART the number of a part made for it."""
        self.head.holds_signed |= kind[0] == Kind.SIGNED_PICKLE
        if self.is_held_apart(payload):
            payload, kind[0] = self.put_apart(kind[0], payload), PART
        return payload

    cpdef tuple resolve(self, uint8_t kind, bytes payload):
        """The value that an element holds or points to."""
        cdef uint32_t number
        if kind < FIRST_COLLECTION:
            return kind, payload
        if kind == PART and len(payload) == 4:
            number = <uint32_t>get_uint(payload, 4)
            kind = self.transaction.part(self.key, self.head.id, number).kind
            if kind < FIRST_COLLECTION:
                return kind, self.transaction.part_value(self.key, self.head.id, number)
        raise Broken(self.key)

    cdef int release(self, uint8_t kind, bytes payload) except -1:
        """Drop the part that an element points to, if any."""
        if kind == PART and len(payload) == 4 and self.pack is None:
            self.drop(<uint32_t>get_uint(payload, 4))
        return 0

    cpdef bytes resolve_name(self, bytes name):
        """The name itself, where a record has only a reference to it."""
        if not is_reference(name, len(name)):
            return name
        return self.resolve(PART, name[REFERENCE_SIZE - 4:])[1]

    cdef bint is_small(self, uint64_t size) except -1:
        """Whether one entry may hold `size` bytes, whatever the thresholds say."""
        return size <= largest_pack(self.transaction.engine.header.config.ram_limit)

    cdef int begin_parts(self) except -1:
        """Leave the compact form. The caller stores the content anew."""
        self.head = RootHead(self.writing().new_collection(self.key), False, 0)
        self.pack = self.latest = self.earlier = None
        self.changed = True
        return 0

    cpdef save(self):
        """Put the root, in the encoding that now fits. Each type defines this."""
        raise NotImplementedError

    cdef object store_root(self, uint8_t kind, bytes body, int64_t expires_ms):
        """Store the compact form, or what follows a root's head. Nothing removes the key.

        Parts that the new value does not lead to are removed later, a few at a time.
        """
        if not body or expires_ms < 0:
            self.entry = None
        else:
            if kind >= FIRST_PARTED:
                self.head.revision += 1
                body = root_value(&self.head, body)
            if self.entry is None:
                self.entry = new_entry(kind, body, expires_ms, None)
            else:
                self.entry = self.entry.with_value(kind, body)
                if self.entry.expires_ms != expires_ms:
                    self.entry = self.entry.with_expiry(expires_ms)
        self.writing().buffer(self.key, self.entry)


cdef inline bytes root_value(const RootHead* head, bytes body):
    cdef bytes value = PyBytes_FromStringAndSize(NULL, sizeof(RootHead) + len(body))
    memcpy(<char*>value, head, sizeof(RootHead))
    memcpy(<char*>value + sizeof(RootHead), <char*>body, len(body))
    return value


cdef int64_t clamped(number) except? -1:
    """An index or a count. One that no collection can reach becomes a smaller one of that kind."""
    cdef int overflow = 0
    cdef int64_t narrow = PyLong_AsLongLongAndOverflow(number, &overflow), most = 1LL << 60
    return overflow * most if overflow else max(-most, min(narrow, most))


cdef (int64_t, int64_t) clamp_range(first, last, int64_t size) except *:
    """Inclusive indexes, negative ones from the end, as a start and a stop within `size`."""
    cdef int64_t start = clamped(first), end = clamped(last)
    start = min(max(start + size if start < 0 else start, 0), size)
    return start, max(min((end + size if end < 0 else end) + 1, size), start)
