"""What the tests of files share."""

import importlib
import logging
import multiprocessing
import os
import random
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

from spillcache import integrity
from spillcache.local import maintenance
from spillcache.local.engine import recycling
from spillcache.tiers.files.maintenance_leases import MaintenanceLeases
from spillcache.tiers.os import file, system

INNER = "inner"
"""The workload's namespace, and the start of each key in it."""

_tick = maintenance.tick


def scratch():
    """A temporary directory, in memory where there is such a place: real syncs add nothing."""
    place = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    return tempfile.TemporaryDirectory(prefix="spillcache-test-", dir=place)


@contextmanager
def repeatable(seed):
    """Take chance and time out of the engine. Maintenance then happens only through `tick`."""
    with ExitStack() as stack:
        stack.enter_context(mock.patch("os.urandom", random.Random(seed).randbytes))
        stack.enter_context(mock.patch.object(recycling, "RECENT_MS", 1 << 40))
        stack.enter_context(mock.patch.object(maintenance, "tick", lambda *arguments: False))
        stack.enter_context(
            mock.patch.object(MaintenanceLeases, "is_my_turn", lambda *arguments: False)
        )
        yield


def ignoring_open_files():
    """Have files recycled although a modelled disk holds them open."""
    return mock.patch.object(system.Linux, "is_unshared", lambda *arguments: True)


def tick(cache):
    """One round of maintenance, with every periodic task due."""
    with mock.patch.object(MaintenanceLeases, "is_my_turn", lambda *arguments: True):
        _tick(cache._backend.connection.engine(), cache._backend.context, 1)


@contextmanager
def hooked(hook, write_watcher=None):
    file.set_hook(hook)
    file.set_write_watcher(write_watcher)
    try:
        yield
    finally:
        file.set_hook(None)
        file.set_write_watcher(None)


@contextmanager
def logged():
    """Collect the error messages of spillcache's log, and print nothing."""
    messages = []
    handler = logging.Handler(logging.ERROR)
    handler.emit = lambda record: messages.append(record.getMessage())
    logger = logging.getLogger("spillcache")
    logger.addHandler(handler)
    try:
        yield messages
    finally:
        logger.removeHandler(handler)


def drop(cache):
    """Leave the files as a killed process would: nothing is synced, sealed or tidied."""
    if (run := cache._backend.connection.attachment.thread) is not None:
        run.engine.storage.leave()
    cache.close()


def abandon(cache):
    """Have a region in a RAM file given up, as after a death that cannot be repaired."""
    with (Path(cache.directory) / "spillcache.ram").open("r+b") as file:
        file.seek(24)  # `Header.abandoned`, which has this place in every layout
        file.write(b"\1")


def contents(cache):
    return dict(cache.items()) | dict(cache.namespace(INNER).items())


def files_in(directory):
    return {path.name: path.read_bytes() for path in sorted(Path(directory).iterdir())}


def lay_out(directory, files):
    directory = Path(directory)
    directory.mkdir(0o700)
    for name, data in files.items():
        (directory / name).write_bytes(data)
    return directory


def assert_sound(cache):
    findings = integrity.check(cache)
    assert not findings, findings


def in_child(function, *arguments, **identity):
    with child(function, *arguments, **identity):
        pass


@contextmanager
def child(function, *arguments, user=None, groups=()):
    """Call `function` in a forked process, which must neither fail nor die of a signal."""

    def run():
        if user is not None:
            for module in ("lmdb.verify", "shutil", "logging"):  # Python may be for root alone
                importlib.import_module(module)
            os.setgroups(groups)
            os.setgid(user)
            os.setuid(user)
        function(*arguments)

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    try:
        yield
    finally:
        process.join(200)
        process.kill()
    assert process.exitcode == 0, f"the child ended with {process.exitcode}; see its standard error"
