"""Demotion: when RAM is short, its least used entries move to flash rather than leave.

Maintenance copies them into a run in advance. They stay in RAM until a writer needs the room, and
hands over a few groups. A writer that finds no open run writes one itself.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import NamedTuple

from spillcache.call_context import CallContext
from spillcache.encodings.errors import CacheFull, DiskFull, Timeout
from spillcache.local.engine import disk_space, merging
from spillcache.local.engine import maintenance_steps as steps
from spillcache.local.engine.collector import Collector, sample
from spillcache.local.engine.core import Engine
from spillcache.local.engine.disk_eviction import DiskEviction
from spillcache.local.engine.handover import free_ram, hand_over, open_runs
from spillcache.tiers.cold.run import Run
from spillcache.tiers.files import disk_budget
from spillcache.tiers.files.chunks import SCAN_END
from spillcache.tiers.files.maintenance_leases import MaintenanceTask
from spillcache.tiers.files.run_file import RunFile
from spillcache.tiers.ram.region import SharedCounter
from spillcache.tiers.retries import FlashShortage, RoomLost, WouldWait

MOST_RUNS = 48
"""At this many, a writer must merge before it writes another."""

_SHARE = 1 / 3  # of the entries that may be demoted, the least that a run takes
_S3_FIFO_SHARE = 1 / 8  # it tells only four degrees of use apart, and a run takes all of a degree
_LEAST_RUN = 8192
_HEADROOM_DIVISOR = 64  # maintenance keeps this fraction of RAM free
_LEAST_WORTHWHILE_SHARE = 1 / 64  # with fewer such entries, evicting beats walking the index
_MOST_SLICE = 1 << 16  # what a writer frees beyond its need, so that the next ones need not
_GROUPS_AT_ONCE = 64
_MAP_BYTES_A_GROUP = 8
_LEASE_SECONDS_IN_TRANSACTION = 0.5
_MOST_FRUITLESS_RUNS = 3


class _Plan(NamedTuple):
    coldness: int
    size: int
    segments: list[int]
    """Those whose values are copied into the run."""


class Demoter:
    """Frees RAM for one caller. `pinned` names the keys that it is writing, which stay."""

    def __init__(self, engine: Engine, context: CallContext, pinned: object = None) -> None:
        self._engine = engine
        self._storage = engine.storage
        self._context = context
        self._pinned = pinned

    def make_room(self, size: int) -> bool:
        """Move entries out until `size` more bytes fit. False if the caller must evict instead."""
        free, limit = free_ram(self._engine)
        needed = max(size - free, 1)
        wanted, freed, fruitless = needed + min(limit // 128, _MOST_SLICE), 0, 0
        while freed < needed and fruitless < _MOST_FRUITLESS_RUNS:
            if not (open_runs(self._engine) or self._provide_run()):
                break
            step = self.hand_over(wanted - freed, takes_used=fruitless > 0)
            if step is None:
                break
            freed += step
            if free_ram(self._engine)[0] >= max(size, free + 1):  # others may have helped
                return True
            fruitless = 0 if step > 0 else fruitless + 1
        if freed < needed:
            self._note_failure()
        return freed >= needed

    def _note_failure(self) -> None:
        tail = self._storage.writer.tail_hint
        self._storage.region.set_counter(SharedCounter.DEMOTION_FAILED_AT, tail)

    def hand_over(self, size: int, takes_used: bool = False) -> int | None:
        """Free about `size` bytes from the open runs. Returns how many, or None if stuck."""
        freed = 0
        while freed < size and (runs := open_runs(self._engine)):
            step = partial(
                hand_over,
                *(self._engine, self._context, runs[0][0]),
                size=size - freed,
                groups=_GROUPS_AT_ONCE,
                pinned=self._pinned,
                takes_used=takes_used,
            )
            if (more := disk_space.with_relief(self._storage, self._context, step)) is None:
                return None
            freed += more
            if size > _MOST_SLICE * 2:  # more than a writer waits for
                self._storage.checkpoint_if_due(self._context.timeout)
        return freed

    def _provide_run(self) -> bool:
        """Write a run, or wait for the one that is being written. False if there can be none."""
        free, limit = free_ram(self._engine)
        if self._context.is_on_loop and free < limit // _HEADROOM_DIVISOR:
            if self._storage.region.counter(SharedCounter.DEMOTION_FAILED_AT):
                return False
            raise WouldWait(f"RAM is full until maintenance has written to {self._path()}")
        with self._lease(
            MaintenanceTask.DEMOTION, lambda: not open_runs(self._engine)
        ) as is_needed:
            return not is_needed or self.write_run()

    def _path(self) -> str:
        return self._storage.directory.path

    @contextmanager
    def _lease(self, task: MaintenanceTask, is_needed: Callable[[], bool]) -> Iterator[bool]:
        """The lease's holder may be waiting for our transaction, so that goes on without it."""
        timeout = self._context.timeout
        if in_transaction := self._storage.writer.holds_transaction_lock():
            timeout = min(timeout, _LEASE_SECONDS_IN_TRANSACTION)
        with ExitStack() as lease:
            with suppress(*([Timeout] if in_transaction else [])):
                lease.enter_context(self._storage.maintenance.claim(task, timeout, is_needed))
            yield is_needed()

    def write_run_for_reader(self) -> None:
        """Write a run, if that takes no wait, no merge and no eviction."""
        engine = self._engine
        if engine.may_demote(is_for_writer=False) and len(engine.cold.runs()) < MOST_RUNS:
            with self._storage.maintenance.attempt(MaintenanceTask.DEMOTION) as claimed:
                if claimed:
                    self.write_run(evicts=False)

    def write_run(self, share: float | None = None, evicts: bool = True) -> bool:
        """Copy the least used `share` of RAM into an open run. False if there is no room or entry.

        Without `evicts` it uses only the flash that is free.
        """
        if share is None:
            share = _S3_FIFO_SHARE if self._storage.setting("eviction") == "s3-fifo" else _SHARE
        try:
            plan = self._plan(share)
            if plan is None or not self._limit_runs(evicts):
                return False
            with self._reserve(plan.size, evicts) as file:
                if not (self._collect(file, plan) or self._collect(file, plan)):
                    return False
                file.register(plan.coldness)
        except (CacheFull, DiskFull, FlashShortage, RoomLost):
            return False
        self._storage.region.set_counter(SharedCounter.DEMOTION_FAILED_AT, 0)
        return True

    def _plan(self, share: float) -> _Plan | None:
        largest = merging.largest_run(self._engine)
        total, found = sample(self._engine, self._context, largest // 8)
        in_ram = [it for it in found if not it[2]]
        # Copying values out of the flash log costs writes, so only if their keys crowd RAM.
        if 2 * sum(size for _, size, _ in in_ram) >= sum(size for _, size, _ in found):
            found = in_ram
        least = (
            total * _LEAST_WORTHWHILE_SHARE if self._storage.setting("eviction") != "none" else 0
        )
        if largest < _LEAST_RUN or sum(size for _, size, _ in found) <= least:
            return None
        found.sort(reverse=True)
        coldness = found[min(int(len(found) * share), len(found) - 1)][0]
        taken = [it for it in found if it[0] >= coldness]
        size = self._storage.region.live_bytes * sum(it[1] for it in taken) // total
        segments: list[int] = []
        for segment in sorted(self._engine.flash.segments(), key=lambda it: it.age_rank):
            if any(it[2] == segment.number for it in taken) and (size < largest or not segments):
                segments.append(segment.number)
                size += segment.live
                self._engine.flash.fetch_soon(segment.number)
        return _Plan(coldness, min(size * 5 // 4 + _LEAST_RUN, largest), segments)

    def _reserve(self, size: int, evicts: bool) -> RunFile:
        """Room for a run, or for a smaller one where the policy cannot free that much."""
        flash, timeout = self._engine.flash, self._context.timeout
        disk_budget.measure(self._storage, flash_growth=size)
        for _ in range(disk_space.MOST_ATTEMPTS):
            with suppress(FlashShortage):
                return RunFile(self._storage, size, flash.writers_ceiling, timeout)
            try:
                if not evicts:
                    raise CacheFull("the flash log is full")
                DiskEviction(self._engine, self._context, self._pinned).make_room(flash_growth=size)
            except (CacheFull, DiskFull):
                if (size := size // 2) < _LEAST_RUN:
                    raise
        raise RoomLost

    def _collect(self, file: RunFile, plan: _Plan) -> bool:
        """Fill a run, from where the last one ended to the index's end. False if it is empty."""
        region = self._storage.region
        collector = Collector(
            *(self._engine, self._context, file.builder),
            cursor=region.counter(SharedCounter.DEMOTION_CURSOR),
            coldness=plan.coldness,
            largest=file.builder.room // 4,
            segments=plan.segments,
        )
        largest = merging.largest_run(self._engine)
        while collector.step() or (
            collector.cursor < SCAN_END and file.builder.wanted < largest and file.grow()
        ):
            file.flush()
            self._storage.checkpoint_if_due(self._context.timeout)
        region.set_counter(SharedCounter.DEMOTION_CURSOR, collector.cursor % SCAN_END)
        return file.builder.records > 0

    def _limit_runs(self, evicts: bool) -> bool:
        """See that there is room for one more run in the table, and for its maps in RAM."""
        engine = self._engine
        with self._lease(
            MaintenanceTask.MERGE, lambda: len(engine.cold.runs()) >= MOST_RUNS
        ) as must:
            if must:
                disk_space.free_unused_flash(self._storage, self._context.timeout)
                self.merge()
        while len(runs := engine.cold.runs()) >= MOST_RUNS or self._maps_crowd_ram(runs):
            if not (evicts and self._drop_oldest(runs)):
                return len(runs) < MOST_RUNS
        return True

    def _maps_crowd_ram(self, runs: tuple[Run, ...], share: float = 1 / 4) -> bool:
        # Not a share of the heap, which has next to nothing until a lowered limit's index shrinks.
        limit: int = self._storage.setting("ram_limit")
        return sum(run.groups for run in runs) * _MAP_BYTES_A_GROUP > limit * share

    def _drop_oldest(self, runs: tuple[Run, ...]) -> bool:
        evictable = merging.evictable(self._engine, runs)
        if evictable:
            merging.evict(self._engine, self._context, evictable[0], SharedCounter.RAM_EVICTIONS)
            self._storage.retire_segments(evictable[:1], self._context.timeout)
        return bool(evictable)

    def merge(self, meanwhile: Callable[[], object] | None = None) -> bool:
        """Make one merge, if some runs fit together and there is room. The caller has the lease."""
        flash = self._engine.flash
        if not (sources := merging.choose(self._engine)):
            return False
        lacking = flash.used + merging.live_size(sources) - flash.writers_ceiling - flash.spare
        if lacking > 0:
            with suppress(CacheFull, DiskFull):
                eviction = DiskEviction(self._engine, self._context, self._pinned)
                eviction.make_room(flash_growth=merging.live_size(sources))
            if not (sources := merging.choose(self._engine)):
                return False
        ceiling = flash.writers_ceiling + flash.spare
        return merging.merge(self._engine, self._context, sources, ceiling, meanwhile)

    def work_ahead(self, is_retry: bool = False) -> None:
        """For maintenance: have an open run ready, and a little RAM free, before writers need them.

        With `is_retry`, try even if the last demotion has failed.
        """
        engine = self._engine
        free, limit = free_ram(engine)
        if free > limit // 4 or not engine.may_demote(is_for_writer=is_retry):
            return
        runs, headroom = open_runs(engine), limit // _HEADROOM_DIVISOR
        is_half_spent = len(runs) == 1 and runs[0][1] < runs[0][0].groups // 2
        if not runs or (engine.cold.keys and is_half_spent):
            evicts = engine.cold.keys > 0 or free < headroom
            with self._storage.maintenance.attempt(MaintenanceTask.DEMOTION) as claimed:
                if claimed and not self.write_run(evicts=evicts) and evicts and not runs:
                    self._note_failure()
        if engine.cold.keys:
            self.hand_over(headroom - free_ram(engine)[0])

    def fit_maps(self) -> None:
        """Drop the oldest runs, if `ram_limit` has been lowered until their maps crowd it.

        No other eviction takes a map. They may take more than usual, as a restart must not evict.
        """
        runs = self._engine.cold.runs
        while self._maps_crowd_ram(runs(), share=1 / 3) and self._drop_oldest(runs()):
            pass

    def fit_limit(self) -> None:
        """Move entries out until the rest fit a `ram_limit` that may have been lowered."""
        if self._engine.may_demote(is_for_writer=True):
            self._shrink(lambda: free_ram(self._engine)[0] >= 0, lambda: 1 / 2, evicts=True)

    def shrink_to(self, entries: int) -> None:
        """Move out all but about so many entries, as far as free flash allows."""
        region = self._storage.region
        self._shrink(
            lambda: region.entries <= entries * 5 // 4,
            lambda: 1 - entries / region.entries,
            evicts=False,
        )

    def _shrink(
        self, is_done: Callable[[], bool], share: Callable[[], float], evicts: bool
    ) -> None:
        """Whole runs are handed over, since keys that leave in scan order unbalance the index."""
        for _ in range(MOST_RUNS):
            if is_done() or not (open_runs(self._engine) or self.write_run(share(), evicts)):
                return
            self.hand_over(1 << 62, takes_used=True)
            while steps.run(self._engine, self._context, steps.tidy, steps.STEPS_AT_ONCE):
                pass
