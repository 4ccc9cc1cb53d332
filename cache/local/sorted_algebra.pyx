"""The union, intersection and difference of sorted sets. A plain set's scores are all 1."""

cimport cython
from libc.math cimport isnan

from spillcache.encodings.keys cimport decode_key

from spillcache.local.types.access import opened, using
from spillcache.local.types.set import StoredSet
from spillcache.local.types.sorted_set import StoredSortedSet, in_order


@cython.nonecheck(True)
cdef class Source:
    """One of the collections that are combined."""

    cdef readonly object stored

    def __init__(self, stored):
        self.stored = stored

    def all_scores(self):
        cdef dict scores
        if type(self.stored) is StoredSet:
            scores = dict.fromkeys(self.stored.names(), 1.0)
        else:
            scores = dict(self.stored.rows(0, self.stored.size()))
        for name in scores:
            decode_key(name)  # now, while a malformed name can be traced to its key
        return scores

    def score(self, name):
        if type(self.stored) is StoredSet:
            return 1.0 if self.stored.has(name) else None
        return self.stored.score(name)


cdef dict all_scores(source):
    return using(source.stored, lambda _: source.all_scores())


cdef dict some_scores(source, names):
    return using(
        source.stored,
        lambda _: {name: score for name in names if (score := source.score(name)) is not None},
    )


cdef inline double defined(double score) noexcept:
    """As in Valkey, infinity less infinity, or times zero, is 0."""
    return 0 if isnan(score) else score


cdef int add_scores(dict totals, dict scores, double weight, str aggregate) except -1:
    cdef bint is_sum = aggregate == "SUM", is_min = aggregate == "MIN"
    cdef double score, total
    for name, score in scores.items():
        score = defined(score * weight)
        if (before := totals.get(name)) is not None:
            total = before
            if is_sum:
                score = defined(total + score)
            else:
                score = min(total, score) if is_min else max(total, score)
        totals[name] = score
    return 0


def evaluate(transaction, query):
    """The result, ordered by score and then by member."""
    return combine(open_sources(transaction, query.keys), query)


def open_sources(transaction, keys):
    """The sets and sorted sets under some keys, at one instant."""
    return [
        Source(
            opened(StoredSet, transaction, key, entry)
            if entry and entry.kind in StoredSet.KINDS
            else opened(StoredSortedSet, transaction, key, entry)
        )
        for key, entry in zip(keys, transaction.get_together(keys), strict=True)
    ]


def combine(sources, query):
    """As `evaluate`, for sources that are open."""
    operation, _, weights, aggregate = query
    cdef dict totals = {}
    if operation == "union":
        found = [all_scores(source) for source in sources]
    else:
        sizes = [using(source.stored, lambda it: it.size()) for source in sources]
        leader = sources[sizes.index(min(sizes)) if operation == "inter" else 0]
        candidates = all_scores(leader)
        found = [candidates if it is leader else some_scores(it, candidates) for it in sources]
        select = set.intersection if operation == "inter" else set.difference
        names = select(set(found[0]), *found[1:])
        found = [{name: each[name] for name in names if name in each} for each in found]
    for scores, weight in zip(found, weights, strict=True):
        add_scores(totals, scores, weight, aggregate)
    return in_order(totals.items())
