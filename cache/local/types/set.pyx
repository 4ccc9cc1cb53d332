"""A set as it is stored: an intset, a listpack, or a hashtable with buckets of either form."""

cimport cython
from libc.stdint cimport uint8_t

from spillcache.encodings cimport kinds
from spillcache.encodings.collections cimport intset
from spillcache.encodings.collections.intset cimport is_intset, pack_intset
from spillcache.encodings.collections.listpack cimport pack_records
from spillcache.encodings.disk.entry cimport Entry
from spillcache.local.engine.transaction cimport ReadTransaction
from spillcache.local.types.buckets cimport MEMBER_LOAD, name_size
from spillcache.local.types.parts cimport PACK, Parts

from spillcache.encodings.kinds import kinds_of


cdef enum:
    LONGEST_INTEGER = 9  # as a name


cdef frozenset OWN_KINDS = kinds_of("set")


@cython.final
@cython.nonecheck(True)
cdef class StoredSet(Named):
    """Members with no values."""

    TYPE = "set"
    KINDS = OWN_KINDS

    cdef bint is_own(self, uint8_t kind) except -1:
        return kind in OWN_KINDS

    cdef int attach(self, ReadTransaction transaction, bytes key, Entry entry) except -1:
        Parts.attach(self, transaction, key, entry)
        return self.read_shape(paired=False, split_load=MEMBER_LOAD)

    def has_each(self, list members not None):
        return [self.has(member) for member in members]

    cpdef bint insert(self, bytes member) except -1:
        """Add a member. True if it is new."""
        cdef bint was_intset = self.pack is not None and is_intset(self.pack)
        if not self.put(member, 0, b"", 0):
            return False
        if self.pack is not None:
            self.fit_pack(None if was_intset else [member])
        return True

    def insert_all(self, list members not None):
        """Returns how many are new."""
        cdef Py_ssize_t added = 0
        if len(members) > 1 and self.pack is not None and not self.pack:
            distinct = list(dict.fromkeys(members))
            self.replace(PACK, self.packed([(member, 0, b"", 0) for member in distinct]))
            self.is_counted = False
            self.fit_pack(distinct)
            return len(distinct)
        for member in members:
            added += self.insert(member)
        return added

    def take_all(self):
        """Remove and return every member."""
        names = self.names()
        if self.pack is not None and names:
            self.replace(PACK, b"")
        self.changed |= len(names) > 0
        self.removed, self.shape.count = self.removed + len(names), 0
        return names

    cdef int fit_pack(self, list unchecked) except -1:
        """Change the encoding if need be. Only `unchecked`, or if None any, may be too long."""
        limits = self.thresholds()
        if not self.is_small(len(self.pack)):
            return self.expand()
        if is_intset(self.pack):
            if self.count() <= limits.intset_entries:
                return 0
            unchecked = None
        if self.has_more_than(limits.set_entries):
            return self.expand()
        for member in self.names() if unchecked is None else unchecked:
            if name_size(member) > limits.set_value:
                return self.expand()
        if is_intset(self.pack):
            self.replace(PACK, pack_records(intset.unpack(self.pack), False))
        return 0

    cpdef save(self):
        """Put the root, in the encoding that now fits."""
        cdef bytes pack = self.pack
        if pack is None and self.removed:
            pack = self.contracted() if self.count() else b""
        if pack is None:
            return self.store_root(kinds.SET_TABLE, self.packed_shape(), self.expires_ms)
        kind = kinds.SET_INTSET if is_intset(pack) else kinds.SET_LISTPACK
        return self.store_root(kind, pack, self.expires_ms)

    cdef bytes contracted(self):
        limits = self.thresholds()
        if (
            self.has_shrunk_to(limits.intset_entries)
            and (records := self.short_records(LONGEST_INTEGER, False))
            and (integers := pack_intset(records))
        ):
            return integers
        if self.has_shrunk_to(limits.set_entries) and (
            records := self.short_records(limits.set_value, False)
        ):
            return pack_records(records, False)
        return None
