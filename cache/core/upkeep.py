"""The work that nobody calls for: syncs, active expiry, snapshots and compaction."""

import time

from spillcache.core import chores
from spillcache.core.caller import Caller
from spillcache.core.engine import STEPS_AT_ONCE, Engine
from spillcache.core.flash_space import FlashSpace
from spillcache.tiers import rotation
from spillcache.tiers.duties import Duty

TICK_SECONDS = 0.1

_SNAPSHOT_PATIENCE = 10.0  # seconds for each lock, since giving up wastes all that is written
_SWEEP_SECONDS = 0.025  # of each tick, while there is much to remove
_BUCKETS_AT_ONCE = 32
_IDLE_SWEEP_BUCKETS = 2048  # a million keys are looked over in about five seconds
_RESIDENCY_TICKS = 20


def tick(engine: Engine, caller: Caller, number: int) -> bool:
    """Do what is due and that no other process is doing. True if more is due at once."""
    storage = engine.storage
    storage.flash.drop_stale(number % _RESIDENCY_TICKS == 0)
    if storage.directory.readonly:
        return False
    # The next sync must not wait for a stopped peer or a transaction, whatever `timeout` is.
    impatient = caller.with_timeout(TICK_SECONDS)
    storage.commit_if_due(5 * TICK_SECONDS)
    if rotation.is_snapshot_due(storage):
        with storage.directory.locked(TICK_SECONDS):
            pass  # no stopped peer has it
        with storage.duties.attempt(Duty.SNAPSHOT) as claimed:
            if claimed and rotation.is_snapshot_due(storage):
                rotation.take_snapshot(storage, _SNAPSHOT_PATIENCE)
    if storage.duties.is_my_turn(Duty.SWEEP, int(TICK_SECONDS * 900)):
        _sweep(engine, impatient)
        if storage.writer.passed_limits():  # whoever lowered one has died, or is still at work
            engine.fit_limits(impatient)
    if not storage.flash.used:
        return False
    with storage.duties.attempt(Duty.FLASH) as claimed:
        return claimed and FlashSpace(storage, engine.store, impatient).work_ahead()


def _sweep(engine: Engine, caller: Caller) -> None:
    store, region = engine.store, engine.storage.region
    deadline = time.monotonic() + _SWEEP_SECONDS
    fruitless = 0
    while (
        fruitless < _IDLE_SWEEP_BUCKETS
        and region.earliest_expiry_ms <= caller.now(region)
        and time.monotonic() < deadline
    ):
        removed = store.maintain(caller, chores.expire, _BUCKETS_AT_ONCE)
        fruitless += _BUCKETS_AT_ONCE - min(removed or 0, _BUCKETS_AT_ONCE)
    deadline = time.monotonic() + _SWEEP_SECONDS
    while chores.is_untidy(store.writer) and time.monotonic() < deadline:
        if not store.maintain(caller, chores.tidy, STEPS_AT_ONCE):
            break
