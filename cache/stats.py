"""A cache's counts and sizes."""

from typing import NamedTuple

from spillcache.core import lookup
from spillcache.core.caller import Caller
from spillcache.core.engine import EVICTION_CAUSES, Engine
from spillcache.tiers.region import Mark


class Stats(NamedTuple):
    """Counts cover all processes since `since`, a Unix time. Sizes are in bytes."""

    keys: int
    hits: int
    misses: int
    evictions: int
    evictions_by_cause: dict[str, int]
    """By the setting that forced them: "ram_limit", "flash_limit" and "max_entries"."""
    expirations: int
    damaged: int
    ram_used: int
    flash_used: int
    flash_live: int
    bytes_written: int
    """To the journal, the flash log and snapshots."""
    since: float


def collect_stats(engine: Engine, caller: Caller, keys: int | None = None) -> Stats:
    """The statistics as they are now. To count the `keys` may take a pass over the index."""
    storage = engine.storage
    region = storage.region
    hits, misses = region.lookups()
    by_cause = {name: region.mark(mark) for mark, name in EVICTION_CAUSES.items()}
    return Stats(
        keys=lookup.count_keys(engine.store, caller) if keys is None else keys,
        hits=hits,
        misses=misses,
        evictions=sum(by_cause.values()),
        evictions_by_cause=by_cause,
        expirations=region.mark(Mark.EXPIRATIONS),
        damaged=region.mark(Mark.DAMAGED),
        ram_used=region.ram_used,
        flash_used=storage.flash.used,
        flash_live=sum(segment.live for segment in storage.flash.segments()),
        bytes_written=region.mark(Mark.BYTES_WRITTEN) + storage.writer.journal_written,
        since=region.mark(Mark.SINCE_MS) / 1000,
    )
