"""A relay on loopback, between a handle and a test's own server, that can lose replies."""

import contextlib
import select
import socket
import threading

from tests.remote.servers import HOST


class Proxy:
    def __init__(self, port):
        self._port = port
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"valkey://{HOST}:{self.port}"
        self._marks = []

    def lose_reply_to(self, mark):
        """Let the next request with `mark` through, and close its connection when that replies."""
        self._marks.append(mark)

    @property
    def has_lost_all(self):
        return not self._marks

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._relay, args=(client,), daemon=True).start()

    def _relay(self, client):
        is_doomed = False
        with contextlib.suppress(OSError), client:
            server = socket.create_connection((HOST, self._port))
            with server:
                while True:
                    source = select.select([client, server], [], [])[0][0]
                    data = source.recv(1 << 16)
                    if not data or (is_doomed and source is server):
                        return
                    if source is client and self._marks and self._marks[0] in data:
                        is_doomed = bool(self._marks.pop(0))
                    (server if source is client else client).sendall(data)
