"""`serve`: opens the sockets and the cache, and starts the server's supervisor."""

import os
import socket
import sys
from argparse import Namespace
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from spillcache.cache import Cache
from spillcache.tiers.os.open_files import raise_open_file_limit
from spillcache.tools.cli import output
from spillcache.tools.cli.exit_status import FINE, Failure
from spillcache.tools.cli.settings_syntax import parse_settings
from spillcache.tools.server import listening
from spillcache.tools.server.commands.table import ROWS
from spillcache.tools.server.limits import UNAUTHENTICATED_BYTES, Limits
from spillcache.tools.server.peers import Inboxes
from spillcache.tools.server.session import Service
from spillcache.tools.server.shared_counts import SharedCounts
from spillcache.tools.server.supervisor import Supervisor
from spillcache.tools.server.worker import HAS_UVLOOP, work

_DEFAULT_PORT = 6379
_OWN_FILES = 512  # the flash log's segments, the journal and the loop's
_LONGEST_PASSWORD = UNAUTHENTICATED_BYTES // 4


def run(options: Namespace) -> int:
    """Serve a cache, which is created if need be, until SIGTERM or SIGINT."""
    password, settings = _password(options), parse_settings(options.set)
    limits = Limits(
        _clients_allowed(options.max_clients, _OWN_FILES + 2 * options.workers),
        options.max_request,
        options.max_reply,
        options.max_unsent,
        options.max_script_time,
        options.max_script_memory,
        options.timeout,
    )
    with ExitStack() as stack:
        listeners, port = [], 0
        if options.unix_socket is None or options.port is not None or options.bind:
            port = _DEFAULT_PORT if options.port is None else options.port
            hosts = options.bind or ["127.0.0.1"]
            listeners += stack.enter_context(listening.tcp(hosts, port, password is not None))
            port = listeners[0].getsockname()[1]
        if options.unix_socket is not None:
            path, mode = options.unix_socket, options.unix_socket_mode
            listeners.append(stack.enter_context(listening.unix(path, mode)))
        # The supervisor stays attached, so the RAM tier outlives the death of every worker.
        cache = stack.enter_context(Cache(options.directory, timeout=options.timeout, **settings))
        inboxes = stack.enter_context(closing(Inboxes(options.workers)))
        counts = SharedCounts(options.workers, len(ROWS))
        service = Service(limits, password, port, os.getpid(), counts, inboxes)
        supervisor = Supervisor(service.counts, partial(work, service, cache.directory, listeners))
        if not HAS_UVLOOP:
            output.complain("serving is slower without uvloop: pip install 'spillcache[server]'")
        supervisor.run(partial(_announce, options, service, cache.directory, listeners))
    return FINE


def _password(options: Namespace) -> bytes | None:
    password: bytes | None
    if options.password is not None and options.password_file is not None:
        raise Failure("give --password or --password-file, but not both")
    if options.password_file is not None:
        with Path(options.password_file).open("rb") as file:
            password = file.readline(_LONGEST_PASSWORD + 1).rstrip(b"\r\n")
    elif options.password is not None:
        password = os.fsencode(options.password)
    elif (password := os.environb.get(b"SPILLCACHE_PASSWORD")) is None:
        return None
    if not 0 < len(password) <= _LONGEST_PASSWORD:
        raise Failure(f"the password is empty or too long: give 1 to {_LONGEST_PASSWORD:,} bytes")
    return password


def _clients_allowed(clients: int, own_files: int) -> int:
    """Raise the limit on open files, and return how many clients that allows."""
    soft = raise_open_file_limit(clients + own_files)
    if soft < clients + own_files:
        clients = min(clients, max(soft - own_files, soft // 4))
        output.complain(f"only {clients:,} clients fit the limit on open files; raise `ulimit -n`")
    return clients


def _announce(
    options: Namespace, service: Service, directory: str, listeners: list[socket.socket]
) -> None:
    addresses = list(map(listening.shown, listeners))
    if options.json:
        port = service.port or None
        output.print_json({"addresses": addresses, "port": port, "pid": service.pid})
    else:
        workers = output.counted(options.workers, "worker")
        output.line(f"Serving {directory} on {' and '.join(addresses)}, with {workers}.")
    sys.stdout.flush()
