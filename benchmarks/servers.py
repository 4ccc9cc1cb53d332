"""Real Valkey and memcached servers, started on loopback and stopped afterwards."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.findings import Note

VALKEY = "valkey-server"
MEMCACHED = "memcached"
HOST = "127.0.0.1"
START_TIMEOUT_S = 10


@dataclass(frozen=True)
class Server:
    pid: int
    port: int


def installed(program: str) -> bool:
    return shutil.which(program) is not None


def left_out() -> Iterator[Note]:
    for program in (VALKEY, MEMCACHED):
        if not installed(program):
            yield Note(f"Left out: {program} is not on PATH.")


def version(program: str) -> str | None:
    if not installed(program):
        return None
    return subprocess.check_output([program, "--version"], text=True).strip()


def valkey(directory: Path) -> AbstractContextManager[Server]:
    """Valkey at its fastest and smallest: with no persistence."""
    port = _free_port()
    command = [VALKEY, "--bind", HOST, "--port", str(port), "--save", "", "--appendonly", "no"]
    return _running(command, port, directory)


def persistent_valkey(directory: Path) -> AbstractContextManager[Server]:
    """Valkey with an append-only file that is synced every second."""
    port = _free_port()
    command = [VALKEY, "--bind", HOST, "--port", str(port), "--save", "", "--appendonly", "yes"]
    return _running([*command, "--appendfsync", "everysec"], port, directory)


def spillcache(directory: Path, workers: int) -> AbstractContextManager[Server]:
    """`spillcache serve`, on a cache with the default settings."""
    port = _free_port()
    command = [sys.executable, "-m", "spillcache", "serve", "cache", "--port", str(port)]
    # If it were killed, its workers would still be writing when the directory is removed.
    return _running([*command, "--workers", str(workers)], port, directory, signal.SIGTERM)


def memcached(directory: Path, *tuning: str) -> AbstractContextManager[Server]:
    """memcached with extstore. Unless `tuning` says otherwise, it has RAM for every value."""
    port = _free_port()
    extended = ",".join(["ext_path=extstore:2G", *tuning])
    command = [MEMCACHED, "-l", HOST, "-p", str(port), "-m", "2048", "-t", "1", "-o", extended]
    if os.geteuid() == 0:  # It refuses to start as root unless that user is named.
        command += ["-u", pwd.getpwuid(0).pw_name]
    return _running(command, port, directory)


@contextmanager
def _running(
    command: list[str], port: int, directory: Path, stop: int = signal.SIGKILL
) -> Iterator[Server]:
    directory.mkdir(parents=True, exist_ok=True)
    log_path = directory / "server.log"
    with (
        log_path.open("wb") as log,
        subprocess.Popen(command, cwd=directory, stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + START_TIMEOUT_S
            while not _listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{log_path.read_text()}")
                time.sleep(0.02)
            yield Server(process.pid, port)
        finally:
            process.send_signal(stop)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
