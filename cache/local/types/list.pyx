"""A list as it is stored: one listpack, or a chain of them.

The chain's two ends are parts of their own, so a push or a pop touches one end and the root. The
listpacks between them are the leaves of a counted tree, which finds an item by its index.
"""

cimport cython
from libc.stdint cimport uint8_t

from spillcache.backend.values cimport decode_all
from spillcache.encodings cimport kinds
from spillcache.encodings.collections.listpack cimport pack_elements, refuse, spliced, unpack_onto
from spillcache.encodings.collections.nodes cimport ITEMS, Extent, count_rows, span
from spillcache.encodings.disk.entry cimport Entry
from spillcache.encodings.unsigned cimport get_uint, put_uint
from spillcache.encodings.values.codec cimport Codec
from spillcache.local.engine.transaction cimport ReadTransaction
from spillcache.local.types cimport tree
from spillcache.local.types.parts cimport clamp_range, clamped
from spillcache.local.types.tree cimport TOP_SIZE, by_rank, halves, position_of

from spillcache.encodings.kinds import kinds_of
from spillcache.missing import MISSING


cdef enum:
    # The numbers of the ends' parts.
    HEAD = 0
    TAIL = 2
    # The root: the tree, the items of the head:2 and of the tail:2, `size_bytes`:8 and `apart`:8.
    ROOT_SIZE = TOP_SIZE + 20


cdef frozenset OWN_KINDS = kinds_of("list")


@cython.final
@cython.nonecheck(True)
cdef class StoredList(Parts):
    """Items by index. A compact list is a chain that has only a head."""

    TYPE = "list"
    KINDS = OWN_KINDS

    cdef bint is_own(self, uint8_t kind) except -1:
        return kind in OWN_KINDS

    cdef int attach(self, ReadTransaction transaction, bytes key, Entry entry) except -1:
        cdef const uint8_t* fields
        Parts.attach(self, transaction, key, entry)
        self.middle.width = ITEMS
        if self.pack is not None:
            self.counts[HEAD], self.size_bytes = count_rows(self.pack, ITEMS), len(self.pack)
            return 0
        fields = self.root_fields(0, ROOT_SIZE)
        tree.read_top(self, fields, &self.middle)
        fields += TOP_SIZE
        self.counts[HEAD], self.counts[TAIL] = get_uint(fields, 2), get_uint(fields + 2, 2)
        self.size_bytes, self.apart = self.root_number(fields + 4), self.root_number(fields + 12)
        return 0

    cpdef int64_t size(self) except -1:
        """The number of items."""
        if self.counts[HEAD] < 0 or self.middle.count < 0 or self.counts[TAIL] < 0:
            refuse("a root's counts do not match its parts")
        return self.counts[HEAD] + self.middle.count + self.counts[TAIL]

    cdef bint fits(self, int64_t count, int64_t size_bytes) except -1:
        """Whether a list of this many items and bytes may be one listpack."""
        cdef int64_t limit = self.thresholds().list_size
        return self.is_small(size_bytes) and (
            count <= limit if limit > 0 else size_bytes <= 2048 << -limit
        )

    cdef Position position(self, int64_t index):
        """The listpack that has an item, with the number of items before it."""
        cdef int64_t head = self.counts[HEAD]
        if index < head:
            return position_of(self.load(HEAD), HEAD, 0)
        if index >= head + self.middle.count:
            return position_of(self.load(TAIL), TAIL, head + self.middle.count)
        cdef Position position = by_rank(self, &self.middle, index - head)
        position.before += head
        return position

    cdef int rewrite(self, Position position, bytes node, int64_t added) except -1:
        self.size_bytes += len(node) - len(position.leaf)
        if position.number != HEAD and position.number != TAIL:
            return tree.rewrite(self, &self.middle, position, node, added)
        self.counts[position.number] += added
        return self.store_end(position.number, node)

    cdef int store_end(self, uint32_t end, bytes node) except -1:
        """Store the head or the tail, moving into the tree what it has too much of."""
        if self.pack is not None or not tree.is_oversized(node):
            return self.replace(end, node)
        cdef list pieces = halves(node, ITEMS)
        if len(pieces) == 1:
            return self.replace(end, node)
        self.replace(end, pieces.pop(0 if end == HEAD else len(pieces) - 1))
        cdef bytes surplus = b"".join(pieces)
        cdef int64_t moved = count_rows(surplus, ITEMS)
        self.counts[end] -= moved
        cdef Position position = self.leaf_next_to(end)
        leaf = surplus + position.leaf if end == HEAD else position.leaf + surplus
        return tree.rewrite(self, &self.middle, position, leaf, moved)

    cdef Position leaf_next_to(self, uint32_t end):
        return by_rank(self, &self.middle, 0 if end == HEAD else max(self.middle.count - 1, 0))

    cdef int refill(self, uint32_t end) except -1:
        """Move a leaf into an empty end, so that the next pops leave the tree alone."""
        cdef Position position = self.leaf_next_to(end)
        self.counts[end] = count_rows(position.leaf, ITEMS)
        tree.rewrite(self, &self.middle, position, b"", -self.counts[end])
        return self.replace(end, position.leaf)

    cdef bytes elements(self, list items, bint are_added):
        """Items as a listpack holds them, once the list has an encoding with room for them."""
        if self.pack is not None:
            for _, payload in items:
                if len(<bytes?>payload) > self.transaction.engine.header.config.inline_limit:
                    break
            else:
                packed = pack_elements(items)
                count = self.size() + are_added * len(items)
                if self.fits(count, self.size_bytes + are_added * len(packed)):
                    return packed
            self.expand()
        return self.held(items)

    cdef bytes held(self, list items):
        cdef list elements = items
        cdef Py_ssize_t index
        cdef uint8_t kind
        for index in range(len(items)):
            kind, payload = items[index]
            payload = self.hold(&kind, payload)
            if kind == kinds.PART:
                self.apart += 1
                elements = items[:] if elements is items else elements
                elements[index] = kind, payload
        return pack_elements(elements)

    cdef int release_between(self, bytes node, Py_ssize_t start, Py_ssize_t end) except -1:
        """Drop the parts that the elements between two offsets point to."""
        cdef list elements
        if self.apart:
            elements = []
            unpack_onto(elements, node, start, end)
            for kind, payload in elements:
                self.release(kind, payload)
                self.apart = max(self.apart - (<int>kind == kinds.PART), 0)
        return 0

    cdef int expand(self) except -1:
        cdef list items = []
        unpack_onto(items, self.pack, 0, len(self.pack))
        self.begin_parts()
        cdef bytes listpack = self.held(items)
        self.size_bytes = len(listpack)
        self.create(TAIL, b"")
        self.create(HEAD, b"")
        return self.store_end(HEAD, listpack)

    cpdef int64_t push(self, list items, bint left) except -1:
        """Add items at one end, one after the other. Returns the new size."""
        cdef bytes elements = self.elements(items[::-1] if left else items, are_added=True)
        cdef uint32_t end = HEAD if left or self.pack is not None else TAIL
        cdef bytes node = self.load(end)
        self.size_bytes += len(elements)
        self.counts[end] += len(items)
        self.store_end(end, elements + node if left else node + elements)
        return self.size()

    def push_if_present(self, list items not None, bint left):
        return self.push(items, left) if self.size() else 0

    def take(self, count, Codec codec not None, bint left):
        """Remove and decode up to `count` items, from one end inwards. See `ListBackend.pop`."""
        cdef int64_t size = self.size(), taken = min(clamped(count), size)
        cdef int64_t start = 0 if left else size - taken
        if not size:
            return None
        cdef list values = decode_all(codec, self.key, self.items(start, start + taken))
        if values is None:
            return MISSING
        self.cut(start, start + taken)
        if not left:
            values.reverse()
        return values

    def splice(self, int64_t index, tuple item not None, bint replaces):
        """Put an item before the one at `index`, or in its place."""
        cdef bytes element = self.elements([item], are_added=not replaces)
        cdef Position position = self.position(index)
        cdef Extent old
        span(position.leaf, ITEMS, index - position.before, 1, &old)
        if replaces:
            self.release_between(position.leaf, old.start, old.end)
        node = spliced(position.leaf, old.start, old.end if replaces else old.start, element)
        self.rewrite(position, node, not replaces)

    cpdef cut(self, int64_t start, int64_t stop):
        """Remove the items from one index up to another."""
        cdef Position position
        cdef Extent rows
        if start == 0 and 0 < stop == self.size():
            self.counts[HEAD] = self.counts[TAIL] = self.middle.count = 0
            self.changed = True
            return
        while start < stop:
            if self.middle.count and start == 0 and not self.counts[HEAD]:
                self.refill(HEAD)
            elif self.middle.count and stop == self.size() and not self.counts[TAIL]:
                self.refill(TAIL)
            position = self.position(start)
            span(position.leaf, ITEMS, start - position.before, stop - start, &rows)
            self.release_between(position.leaf, rows.start, rows.end)
            self.rewrite(position, spliced(position.leaf, rows.start, rows.end, b""), -rows.rows)
            stop -= rows.rows

    def cut_each(self, list indexes not None):
        """Remove the items at some indexes, which are in rising order, a listpack at a time."""
        cdef Py_ssize_t left = len(indexes), before
        cdef Position position
        cdef Extent row
        if left == self.size():
            return self.cut(0, left)
        while left:
            position, before = self.position(indexes[left - 1]), left
            node = position.leaf
            while left and indexes[left - 1] >= position.before:
                left -= 1
                span(node, ITEMS, indexes[left] - position.before, 1, &row)
                self.release_between(node, row.start, row.end)
                node = spliced(node, row.start, row.end, b"")
            self.rewrite(position, node, left - before)
            if left == before:
                refuse("a listpack has fewer items than its list counts")

    cpdef trim(self, first, last):
        """Keep only a `range`."""
        start, stop = clamp_range(first, last, self.size())
        if start == stop:
            start = stop = 0
        self.cut(stop, self.size())
        self.cut(0, start)

    cpdef list items(self, int64_t start, int64_t stop):
        """The items from one index up to another."""
        cdef list found = []
        cdef Position position
        cdef Extent rows
        while start < stop:
            position = self.position(start)
            span(position.leaf, ITEMS, start - position.before, stop - start, &rows)
            unpack_onto(found, position.leaf, rows.start, rows.end)
            start += rows.rows
        return [self.resolve(kind, payload) for kind, payload in found] if self.apart else found

    cpdef list range(self, first, last):
        """The items between two indexes, both included. A negative one counts from the right."""
        start, stop = clamp_range(first, last, self.size())
        return self.items(start, stop)

    def walk(self, bint backwards):
        """Each item with its index, reading no further than the caller does."""
        cdef int64_t size = self.size(), index = size - 1 if backwards else 0
        cdef Position position
        while 0 <= index < size:
            position, elements = self.position(index), []
            unpack_onto(elements, position.leaf, 0, len(position.leaf))
            if index - position.before >= len(elements):
                refuse("a listpack has fewer items than its list counts")
            while 0 <= index - position.before < len(elements):
                kind, payload = elements[index - position.before]
                yield index, self.resolve(kind, payload)
                index += -1 if backwards else 1

    def revise_values(self, kind, revise):
        """Replace the payload of each item of one kind."""
        for index, payload in [(at, item[1]) for at, item in self.walk(False) if item[0] == kind]:
            self.splice(index, (kind, revise(payload)), replaces=True)

    cpdef save(self):
        """Put the root, in the encoding that now fits."""
        cdef int64_t count = self.size()
        cdef uint8_t root[ROOT_SIZE]
        if not count:
            return self.store_root(kinds.LIST_LISTPACK, b"", 0)
        if self.size_bytes < 0:
            refuse("a root's counts do not match its parts")
        if self.pack is not None:
            if self.fits(count, self.size_bytes):
                return self.store_root(kinds.LIST_LISTPACK, self.pack, self.expires_ms)
            self.expand()
        elif not self.apart and self.fits(2 * count, 2 * self.size_bytes):
            listpack = pack_elements(self.items(0, count))
            return self.store_root(kinds.LIST_LISTPACK, listpack, self.expires_ms)
        if <uint32_t>(self.counts[HEAD] | self.counts[TAIL]) >> 16:
            refuse("a root's counts do not match its parts")
        tree.write_top(root, &self.middle)
        put_uint(root + TOP_SIZE, self.counts[HEAD], 2)
        put_uint(root + TOP_SIZE + 2, self.counts[TAIL], 2)
        put_uint(root + TOP_SIZE + 4, self.size_bytes, 8)
        put_uint(root + TOP_SIZE + 12, self.apart, 8)
        return self.store_root(kinds.LIST_CHAIN, root[:ROOT_SIZE], self.expires_ms)
