"""Real servers and clusters on loopback, which a test may stop, restart and reshard."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid

import valkey

from tests.left_out import leave_out
from tests.waiting import eventually

HOST = "127.0.0.1"
PROGRAM = shutil.which("valkey-server") or shutil.which("redis-server")


def require_program():
    return PROGRAM or leave_out(
        "server", "all that uses a real server, which needs valkey-server or redis-server on PATH"
    )


def free_ports(count):
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.socket()) for _ in range(count)]
        for probe in probes:
            probe.bind((HOST, 0))
        return [probe.getsockname()[1] for probe in probes]


def with_own_prefix(url, in_one_slot=False):
    """A URL for an empty cache on a server that other tests use."""
    name = f"t{uuid.uuid4().hex[:12]}"
    return url + ("&" if "?" in url else "?") + "prefix=" + (f"{{{name}}}" if in_one_slot else name)


class Server:
    """One process. `client` is a plain client of it, through a Unix socket."""

    def __init__(self, directory, *options, password=None):
        require_program()
        directory.mkdir(parents=True, exist_ok=True)
        self.directory, self.options = directory, options
        self.port, self.spare_port = free_ports(2)
        self.url = f"valkey://{HOST}:{self.port}"
        # Not in `directory`, since the path of a Unix socket has only about 100 bytes.
        self._socket_folder = tempfile.TemporaryDirectory(dir="/tmp")
        self.socket_path = f"{self._socket_folder.name}/socket"
        self.client = valkey.Valkey(unix_socket_path=self.socket_path, password=password)
        if password:
            self.options += ("--requirepass", password)
        self.process = None

    def start(self):
        """Start, or start again on the same port. "{spare}" in an option is a second free port."""
        options = [str(each).replace("{spare}", str(self.spare_port)) for each in self.options]
        command = [PROGRAM, "--bind", HOST, "--port", str(self.port), "--save", ""]
        with (self.directory / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [*command, "--unixsocket", self.socket_path, *options],
                cwd=self.directory,
                env=os.environ | {"LD_PRELOAD": ""},  # its allocator refuses imitated large pages
                stdout=log,
                stderr=log,
            )
        eventually(self._answers, 20)
        return self

    def _answers(self):
        assert self.process.poll() is None, (self.directory / "log").read_text()
        try:
            return self.client.ping()
        except valkey.ConnectionError:
            return False

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    @contextlib.contextmanager
    def stopped(self):
        """Connections stay open, and nothing is answered."""
        os.kill(self.process.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.process.pid, signal.SIGCONT)

    def kill_connections(self):
        for kind in ("normal", "pubsub"):
            self.client.client_kill_filter(_type=kind, skipme=True)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        self.client.close()
        self._socket_folder.cleanup()


class Cluster:
    """Three primaries, each with a third of the slots."""

    OPTIONS = ("--cluster-enabled", "yes", "--cluster-port", "{spare}", "--hz", "100")

    def __init__(self, directory, *options):
        self._arguments = directory, options
        self._stack = contextlib.ExitStack()
        self.nodes = []

    def __enter__(self):
        directory, options = self._arguments
        with contextlib.ExitStack() as stack:
            for index in range(3):
                node = stack.enter_context(Server(directory / str(index), *self.OPTIONS, *options))
                first, last = 16384 * index // 3, 16384 * (index + 1) // 3 - 1
                node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", first, last)
                node.client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
                for other in self.nodes:
                    node.client.execute_command(
                        "CLUSTER", "MEET", HOST, other.port, other.spare_port
                    )
                self.nodes.append(node)
            eventually(self.is_whole, 30)
            self._stack = stack.pop_all()
        self.url = self.nodes[0].url
        return self

    def __exit__(self, *_):
        self._stack.close()

    def is_whole(self):
        states = (node.client.execute_command("CLUSTER", "INFO") for node in self.nodes)
        return all(b"cluster_state:ok" in state for state in states)

    def kill_connections(self):
        for node in self.nodes:
            node.kill_connections()

    def owner(self, slot):
        for first, last, (_, port, *_), *_ in self.nodes[0].client.execute_command(
            "CLUSTER", "SLOTS"
        ):
            if first <= slot <= last:
                return next(node for node in self.nodes if node.port == port)
        raise AssertionError(f"nobody serves slot {slot}")

    @contextlib.contextmanager
    def migrating(self, slot):
        """Move a slot to the next node. Yields a function that moves some keys; the rest follow."""
        source = self.owner(slot)
        target = self.nodes[(self.nodes.index(source) + 1) % 3]
        source_id, target_id = (
            node.client.execute_command("CLUSTER", "MYID") for node in (source, target)
        )

        def move(count):
            keys = source.client.execute_command("CLUSTER", "GETKEYSINSLOT", slot, count)
            if keys:
                source.client.execute_command(
                    "MIGRATE", HOST, target.port, "", 0, 10_000, "KEYS", *keys
                )
            return len(keys)

        target.client.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
        source.client.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        try:
            yield move
        finally:
            while move(100):
                pass
            for node in dict.fromkeys([target, source, *self.nodes]):
                node.client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target_id)
