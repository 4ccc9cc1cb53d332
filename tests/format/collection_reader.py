"""The second reader's collections, written from docs/format-collections.md."""

import struct

from tests.format.reader import Cursor, key_of, number, value_of, xxh3


def read_element(cursor):
    first = cursor.number(1)
    if first < 0x80:
        return 1 - first // 0x40, cursor.read(first % 0x40)
    if first < 0xF0:
        return 2 + (first - 0x80) // 16, cursor.read(first % 16)
    assert first == 0xF0
    return cursor.number(1), cursor.read(cursor.number(3))


def read_intset(data):
    width = {0xF2: 2, 0xF4: 4, 0xF8: 8}[data[0]]
    members = [number(data[at : at + width], signed=True) for at in range(1, len(data), width)]
    assert members == sorted(members)
    return members


class Collection:
    """`content` is a dict, a set or a list, and `deadlines` are those of a hash's fields."""

    def __init__(self, directory, key):
        self._directory, self._parts, self.deadlines = directory, set(), {}
        kind, value = directory.payload(key)
        if kind == 33:
            self.content = set(read_intset(value))
        elif kind == 36:
            self.content = self._items(value)
        elif kind < 64:
            self.content = self._records(value, is_paired=kind != 34)
        else:
            self._anchor = b"\xff" + value[:8]
            self.content = self._chain(value) if kind == 68 else self._table(kind, value)
            anchor_kind, anchor = directory.payload(self._anchor)
            assert (anchor_kind, number(anchor[:4]), anchor[16:]) == (
                63,
                len(self._parts),
                b"\0" + key,
            )
            assert max(self._parts) < number(anchor[4:8])
        if kind in (34, 66):
            self.content = set(self.content)

    def _part(self, part):
        self._parts.add(part)
        return self._directory.payload(self._anchor + struct.pack("<I", part))

    def _value(self, kind, payload):
        return value_of(*self._part(number(payload)) if kind == 62 else (kind, payload))

    def _items(self, listpack):
        cursor, items = Cursor(listpack), []
        while cursor.peek() is not None:
            items.append(self._value(*read_element(cursor)))
        return items

    def _records(self, listpack, is_paired, belongs=lambda name: True):
        cursor, records = Cursor(listpack), {}
        while cursor.peek() is not None:
            deadline = number(cursor.read(7)[1:]) if cursor.peek() == 0xF1 else None
            kind, name = read_element(cursor)
            if name[:1] == b"\xfe":
                digest, (_, name) = number(name[1:9]), self._part(number(name[9:]))
                assert digest == xxh3(name, self._seed)
            assert kind == 1 and belongs(name)
            records[key_of(name)] = self._value(*read_element(cursor)) if is_paired else None
            if deadline:
                self.deadlines[key_of(name)] = deadline
        return records

    def _table(self, kind, root):
        count, buckets, self._seed = struct.unpack_from("<QII", root, 13)
        mask, records = (1 << (buckets - 1).bit_length()) - 1, {}

        def bucket_of(name):
            digest = xxh3(name, self._seed)
            return digest & mask if digest & mask < buckets else digest & mask >> 1

        for bucket in range(buckets):
            _, data = self._part(2 * bucket)
            if data[:1] in (b"\xf2", b"\xf4", b"\xf8"):
                records |= dict.fromkeys(read_intset(data))
            else:
                records |= self._records(data, kind != 66, lambda it, n=bucket: bucket_of(it) == n)
        assert len(records) == count
        if kind in (65, 67):
            rows, top, levels = struct.unpack_from("<QIB", root, 29)
            scored = self._tree(top, levels, lambda leaf: [*self._records(leaf, True).items()])
            expected = records if kind == 67 else self.deadlines
            assert (
                scored == sorted(expected.items(), key=lambda row: row[1]) and len(scored) == rows
            )
        return records

    def _tree(self, node, levels, read_leaf):
        _, data = self._part(node)
        if not levels:
            return read_leaf(data)
        cursor, rows = Cursor(data), []
        while cursor.peek() is not None:
            count, child = cursor.number(6), cursor.number(4)
            cursor.read(cursor.number(2))
            rows += (below := self._tree(child, levels - 1, read_leaf))
            assert len(below) == count
        return rows

    def _chain(self, root):
        count, top, levels, in_head, in_tail = struct.unpack_from("<QIBHH", root, 13)
        head, tail = self._items(self._part(0)[1]), self._items(self._part(2)[1])
        middle = self._tree(top, levels, self._items) if top else []
        assert (len(head), len(middle), len(tail)) == (in_head, count, in_tail)
        return head + middle + tail
