"""Power losses, kills and failed syncs at random I/O calls, over several lives of one cache."""

import errno
import os
import random
import shutil
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

from spillcache import Cache, StorageError
from spillcache.tiers.os import system
from tests.power.disk import MUTATIONS, Disk, Image
from tests.power.support import (
    assert_sound,
    contents,
    drop,
    hooked,
    ignoring_open_files,
    logged,
    repeatable,
    scratch,
)
from tests.power.workload import History, Workload, random_settings

DURABILITIES = ("always", "everysec", "never")
BACKINGS = ("auto", "file")

_LIVES = 4
_CALLS_A_LIFE = 70
_CRASHES_A_LIFE = 5


@dataclass
class Crash:
    """What a crash left, and the steps of `history` between which the cache must be found."""

    kind: str
    image: Image
    history: History
    first: int
    last: int
    earliest: int
    """As `first`, as long as the machine stays up: a kill loses at most the call in flight."""
    where: str


class Simulation:
    """All that happens follows from `seed`. A broken promise raises AssertionError."""

    def __init__(self, seed):
        self.counts = Counter()
        self._seed = seed
        self._rng = rng = random.Random(seed)
        self._settings = random_settings(rng, DURABILITIES[seed % 3], BACKINGS[seed // 3 % 2])
        self._filesystem = rng.choice(("ext4", "ext4", "btrfs"))  # mapped writes, or plain ones
        self._fails_syncs = rng.random() < 0.3

    def run(self):
        with (
            scratch() as self._root,
            repeatable(self._seed),
            ignoring_open_files(),
            logged() as self._errors,
            mock.patch.object(type(system.current), "filesystem", lambda *_: self._filesystem),
        ):
            crash = Crash("start", Image.settled({}), History({}), 0, 0, 0, "the start")
            for _ in range(_LIVES):
                crashes = _Life(self, crash).run(_CALLS_A_LIFE, _CRASHES_A_LIFE)
                for other in crashes[1:]:
                    self._recover(other)
                crash = crashes[0]
            self._recover(crash)
        return self.counts

    def _recover(self, crash):
        """Recover, crash again in that recovery or in the first calls after it, and so on."""
        while True:
            crashes = _Life(self, crash).run(self._rng.choice((0, 0, 3)), 1)
            if not crashes or (crash.kind != "kill" and self._rng.random() < 0.5):
                return
            crash = crashes[0]


class _Life:
    """One process: it opens what a crash left, makes some calls and closes."""

    def __init__(self, simulation, crash):
        self._simulation = simulation
        self._rng = simulation._rng
        self._crash = crash
        self._history = None
        self._crashes = []
        self._chances = 0
        self._is_watching = True
        self._failures = 0

    def run(self, calls, crashes):
        """Returns a fair sample of the crashes that could have ended this life."""
        simulation, crash = self._simulation, self._crash
        self._wanted = crashes
        self._disk = Disk(f"{simulation._root}/cache", self._rng, crash.image)
        simulation.counts[crash.kind] += 1
        try:
            with hooked(self._hook, self._disk.written):
                cache = Cache(self._disk.path, on_damage="recover", **simulation._settings)
                try:
                    self._live(cache, calls)
                finally:
                    self._is_watching = False
                    drop(cache)
        except Exception as error:
            error.add_note(f"after a {crash.kind} at {crash.where}")
            error.add_note(f"replay: python -m tests.power.torture --seed {simulation._seed}")
            raise
        finally:
            self._disk.close()
            shutil.rmtree(self._disk.path)
        self._rng.shuffle(self._crashes)
        return self._crashes

    def _live(self, cache, calls):
        crash = self._crash
        with self._unwatched():
            found = contents(cache)
            assert not self._simulation._errors, self._simulation._errors
            assert not cache.stats().damaged
            span = (found, crash.earliest, crash.last)
            assert crash.history.allows(*span), crash.history.describe(*span)
            assert_sound(cache)
        self._history = history = self._continued(found)
        workload = Workload(cache, self._rng, history)
        for _ in range(calls):
            failures = self._failures
            error = workload.step()
            if error and self._failures == failures:
                raise error
            self._chance("the end of a call", in_flight=False)
        try:
            cache.close()
            history.sync()
        except StorageError:
            assert self._failures
        self._chance("the end of close", in_flight=False)

    def _continued(self, found):
        """The history from here on. What a kill left unsynced may yet be lost."""
        crash, history = self._crash, History(found)
        if crash.kind == "kill":
            history.steps[:0] = crash.history.steps[crash.first : crash.last + 1]
        return history

    @contextmanager
    def _unwatched(self):
        self._is_watching = False
        yield
        self._is_watching = True

    def _hook(self, action, path):
        if not (self._is_watching and action in MUTATIONS):
            return
        name = os.path.basename(path)
        self._simulation.counts[f"{action} {name.partition('.')[2] or 'directory'}"] += 1
        self._chance(f"{action} {name}", in_flight=True)
        may_fail = self._simulation._fails_syncs and self._history is not None
        if action == "sync" and may_fail and self._rng.random() < 0.05:
            self._failures += 1
            self._disk.sync_failed(path)
            raise OSError(errno.EIO, "injected")
        self._disk.before(action, path)

    def _chance(self, where, in_flight):
        """Perhaps crash here, by reservoir sampling."""
        rng = self._rng
        self._chances += 1
        if rng.random() < 0.1:
            self._disk.note_versions()
        slot = rng.randrange(self._chances)
        if slot >= self._wanted:
            return
        if self._history is None:  # in recovery, which must leave the same choice of states
            history, first, last = self._crash.history, self._crash.first, self._crash.last
            earliest = self._crash.earliest
        else:
            history, first = self._history, self._history.synced
            earliest, last = history.latest, history.latest + in_flight
        is_kill = rng.random() < 0.25
        image = self._disk.after_kill() if is_kill else self._disk.after_power_loss()
        kind = "kill" if is_kill else "power loss"
        where += " in recovery" if self._history is None else ""
        crash = Crash(kind, image, history, first, last, earliest if is_kill else first, where)
        self._crashes.insert(slot, crash)
        if len(self._crashes) > self._wanted:
            del self._crashes[slot + 1]
