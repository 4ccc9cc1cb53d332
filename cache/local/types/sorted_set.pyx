"""A sorted set as it is stored: a listpack in order, or a tree beside a hashtable of scores."""

cimport cython
from libc.math cimport NAN, isnan
from libc.stdint cimport uint8_t, uint32_t

from spillcache.encodings cimport kinds
from spillcache.encodings.collections cimport nodes
from spillcache.encodings.collections.hashtable cimport Shape
from spillcache.encodings.collections.listpack cimport ListpackRecordView, parse_record, refuse
from spillcache.encodings.collections.nodes cimport SCORED, Probe
from spillcache.encodings.disk.entry cimport Entry
from spillcache.encodings.keys cimport decode_key
from spillcache.local.engine.transaction cimport ReadTransaction
from spillcache.local.types cimport order
from spillcache.local.types.buckets cimport MEMBER_LOAD, name_size
from spillcache.local.types.parts cimport PACK, Parts, clamp_range, clamped
from spillcache.local.types.tree cimport (
    NO_NODE, TOP_SIZE, by_rank, cut, read_top, rewrite, write_top
)

from functools import cmp_to_key
from operator import itemgetter

from spillcache.backend.sorted_sets import ByRank, undefined_score
from spillcache.encodings.collections.nodes import compare_names
from spillcache.encodings.kinds import kinds_of


cdef frozenset OWN_KINDS = kinds_of("zset")
cdef object by_name = cmp_to_key(compare_names)


cdef enum:
    FEWEST_TO_FILL = 16  # fewer rows are quicker to add one by one


def in_order(rows):
    """Names with their scores, sorted as a sorted set holds them."""
    cdef list ordered = sorted(rows, key=itemgetter(1))
    cdef Py_ssize_t start = 0, stop
    for stop in range(1, len(ordered) + 1):
        if stop == len(ordered) or ordered[stop][1] != ordered[start][1]:
            if stop - start > 1:
                ordered[start:stop] = sorted(ordered[start:stop], key=lambda row: by_name(row[0]))
            start = stop
    return ordered


@cython.final
@cython.nonecheck(True)
cdef class StoredSortedSet(Named):
    """Members with scores. No score is NaN, so compiled code has that stand for none."""

    TYPE = "zset"
    KINDS = OWN_KINDS

    def __cinit__(self):
        self.tree = Tree(-1, PACK, 0, SCORED)

    cdef bint is_own(self, uint8_t kind) except -1:
        return kind in OWN_KINDS

    cdef int attach(self, ReadTransaction transaction, bytes key, Entry entry) except -1:
        Parts.attach(self, transaction, key, entry)
        self.read_shape(paired=True, split_load=MEMBER_LOAD)
        if self.pack is None:
            read_top(self, self.root_fields(sizeof(Shape), TOP_SIZE), &self.tree)
        return 0

    cdef Tree* counted_tree(self) except NULL:
        if self.tree.count < 0 and self.pack is not None:
            self.tree.count = nodes.count_rows(self.pack, SCORED)
        return &self.tree

    cpdef int64_t size(self) except -1:
        return max(self.counted_tree().count, 0)

    cdef double score_or_nan(self, bytes member) except? -1:
        cdef bytes bucket = self.load(self.home_of(member))
        cdef ListpackRecordView record
        return nodes.score_of(&record.value) if self.locate(bucket, member, &record) else NAN

    def score(self, bytes member not None):
        """A member's score, or None."""
        cdef double score = self.score_or_nan(member)
        return None if isnan(score) else score

    def scores(self, list members not None):
        return [self.score(member) for member in members]

    def rank(self, score, bytes member, bint after):
        """The members that sort before a score and a member, and with `after` those equal to them.

        None equals any score, or any member.
        """
        cdef double wanted = NAN if score is None else score
        return order.rank(self, self.counted_tree(), wanted, member, after)

    def ranks(self, selection):
        """The rank at which a selection starts, and the one before which it stops, from below."""
        cdef int64_t size = self.size(), low, high, offset, count, remaining, taken
        if type(selection) is ByRank:
            first, last, desc = selection
            low, high = clamp_range(first, last, size)
            return (size - high, size - low) if desc else (low, high)
        lower, upper, desc, window = selection
        low = self.rank(lower.score, lower.member, not lower.is_inclusive)
        high = max(self.rank(*upper), low)
        if window is None:
            return low, high
        offset, count = clamped(window[0]), clamped(window[1])
        remaining = max(high - low - offset, 0) if offset >= 0 else 0
        taken = remaining if count < 0 else min(count, remaining)
        low = low + remaining - taken if desc else high - remaining
        return low, low + taken

    cpdef list rows(self, int64_t start, int64_t stop):
        """The names and scores from one rank up to another."""
        return order.rows(self, self.counted_tree(), start, stop)

    def select(self, selection, bint with_scores):
        """A selection's decoded members, from the lowest, alone or each with its score."""
        start, stop = self.ranks(selection)
        if with_scores:
            return [(decode_key(name), score) for name, score in self.rows(start, stop)]
        return [decode_key(name) for name, _ in self.rows(start, stop)]

    def add_all(self, list rows not None, options):
        """Give members scores, in the order of `rows`.

        A member is left as it is if `xx` and it is new, if `nx` and it is not, or if it is not new
        and its score would not rise under `gt` or fall under `lt`. With `incr` the one score is
        added to the member's, and the result is the sum, or None if the member was left. Otherwise
        the result counts the new members, and with `ch` those whose score changed too.
        """
        cdef bint nx, xx, ch, incr, gt, lt, is_new
        cdef double score, old, last_score = NAN
        cdef Py_ssize_t counted = 0
        cdef bytes member
        nx, xx, ch, incr, gt, lt = <tuple>options
        if len(rows) >= FEWEST_TO_FILL and not (xx or self.size()) and len(dict(rows)) == len(rows):
            return self.fill(in_order(rows))
        for member, score in rows:
            old = self.score_or_nan(member)
            is_new = isnan(old)
            if (xx and is_new) or (nx and not is_new):
                continue
            if incr:
                score += 0 if is_new else old
                if isnan(score):
                    raise undefined_score(member)
            if not is_new and ((gt and score <= old) or (lt and score >= old)):
                continue
            last_score = score
            if score != old:
                self.move(member, score, old)
                counted += is_new or ch
        if incr:
            return None if isnan(last_score) else last_score
        return counted

    cdef int move(self, bytes member, double score, double old_score) except -1:
        """Add a member, or move one that has `old_score`."""
        cdef uint8_t kind = 0
        cdef bytes stored_name = member
        if self.pack is not None and isnan(old_score):
            if not self.has_room(self.size() + 1, name_size(member), len(self.pack) + len(member)):
                self.grow_tree()
        if self.pack is None:
            payload = nodes.pack_score(score, &kind)
            self.put(member, kind, payload, 0)
            stored_name = self.stored_name(member)  # the tree shares a long member's part
        if not isnan(old_score):
            order.remove(self, self.counted_tree(), old_score, member)
        return order.insert(self, self.counted_tree(), score, member, stored_name)

    def fill(self, list rows not None):
        """Give an empty set all its rows, which are in order. Returns how many."""
        if rows:
            self.replace(PACK, b"".join([order.scored_row(name, score) for name, score in rows]))
            self.tree.count = len(rows)
            longest = max([name_size(name) for name, _ in rows])
            if not self.has_room(len(rows), longest, len(self.pack)):
                self.grow_tree()
        return len(rows)

    cdef bint has_room(self, int64_t count, Py_ssize_t longest, Py_ssize_t size) except -1:
        """Whether a listpack may have so many members, one so long, and so many bytes."""
        limits = self.thresholds()
        return count <= limits.zset_entries and longest <= limits.zset_value and self.is_small(size)

    cdef int grow_tree(self) except -1:
        cdef list rows = self.rows(0, self.size())
        self.expand()
        self.tree = Tree(0, NO_NODE, 0, SCORED)
        if not rows:
            return 0
        leaf = b"".join([
            order.scored_row(self.stored_name(name) if self.is_held_apart(name) else name, score)
            for name, score in rows
        ])
        return rewrite(self, &self.tree, by_rank(self, &self.tree, 0), leaf, len(rows))

    cpdef bint delete(self, bytes name) except -1:
        cdef double score = self.score_or_nan(name)
        if isnan(score):
            return False
        order.remove(self, self.counted_tree(), score, name)
        return self.pack is not None or Named.delete(self, name)

    cpdef int64_t delete_ranks(self, int64_t start, int64_t stop) except -1:
        """Remove the members from one rank up to another. Returns how many."""
        if start >= stop:
            return 0
        if start == 0 and stop == self.size():
            self.changed, self.tree.count = True, 0
            return stop
        if self.pack is None and stop - start > 2 * <int64_t>self.shape.buckets:
            self.sweep_buckets(start, stop)
        elif self.pack is None:
            names = [name for name, _ in self.rows(start, stop)]
            self.prefetch(names)
            for name in names:
                Named.delete(self, name)
        cut(self, self.counted_tree(), start, stop)
        return stop - start

    cdef int sweep_buckets(self, int64_t start, int64_t stop) except -1:
        """Take a range of ranks out of the hashtable, in one pass over all of it."""
        [(first, first_score)] = self.rows(start, start + 1)
        [(last, last_score)] = self.rows(stop - 1, stop)
        cdef Probe lower = order.probe_for(self, first_score, first, after=False)
        cdef Probe upper = order.probe_for(self, last_score, last, after=True)
        cdef const uint8_t* row
        cdef const uint8_t* following
        cdef const uint8_t* end
        cdef ListpackRecordView record
        cdef int64_t removed = 0
        cdef uint32_t index
        for index in range(self.shape.buckets):
            bucket, kept = self.load(2 * index), []
            row = bucket
            end = row + len(bucket)
            while row < end:
                following = parse_record(row, end, True, &record)
                if nodes.follows(&upper, row, end) and not nodes.follows(&lower, row, end):
                    self.release_record(&record)
                    removed += 1
                else:
                    kept.append(row[:following - row])
                row = following
            if len(remains := b"".join(kept)) < len(bucket):
                self.replace(2 * index, remains)
        if removed != stop - start or <int64_t>self.shape.count < removed:
            refuse("a hashtable lacks rows that its tree has")
        self.shape.count -= removed
        self.removed += removed
        return self.shrink()

    cpdef save(self):
        """Put the root, in the encoding that now fits."""
        cdef uint8_t top[TOP_SIZE]
        if not self.counted_tree().count:
            return self.store_root(kinds.ZSET_LISTPACK, b"", 0)
        if self.pack is not None:
            return self.store_root(kinds.ZSET_LISTPACK, self.pack, self.expires_ms)
        if self.removed:
            if self.has_shrunk_to(self.thresholds().zset_entries) and (
                self.short_records(self.thresholds().zset_value, False)
            ):
                rows = self.rows(0, self.size())
                listpack = b"".join([order.scored_row(name, score) for name, score in rows])
                return self.store_root(kinds.ZSET_LISTPACK, listpack, self.expires_ms)
        write_top(top, &self.tree)
        body = self.packed_shape() + top[:TOP_SIZE]
        return self.store_root(kinds.ZSET_TREE, body, self.expires_ms)
