"""The shell examples of each page run, in order, on a cache that has what they ask for."""

import grp
import os
import pty
import pwd
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from spillcache import Cache
from spillcache.tools.cli.main import main
from spillcache.web.sessions.ids import stored_key
from tests.cache.compat.conftest import distribution, real
from tests.cache.remote.servers import with_own_prefix
from tests.release.artifacts import EXTRAS
from tests.test_docs import ALL_PAGES, ROOT, blocks, moved_under
from tests.tools.cli.support import fill
from tests.waiting import eventually

__all__ = ["distribution", "real"]

PAGES = [page for page in ALL_PAGES if blocks(page, "sh")]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


class Terminal(ExitStack):
    """Runs lines in a folder that stands in for /var and /mnt, with servers of its own."""

    def __init__(self, folder, server):
        super().__init__()
        self.folder, self.server, self.port = folder, server, None

    def start(self, line):
        keyboard, terminal = pty.openpty()
        self.callback(os.close, keyboard)
        self.callback(os.close, terminal)
        os.write(keyboard, b"y\n")
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        process = subprocess.Popen(
            ["bash", "-c", f"exec {moved_under(self.folder, line)}"],
            cwd=self.folder,
            env=os.environ | {"PATH": path},
            stdin=terminal,
            stdout=subprocess.PIPE,
            # A shell's background job ignores Ctrl-C, and would pass that on.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.enter_context(process)
        self.callback(process.terminate)
        return process

    def finish(self, line):
        process = self.start(line)
        process.communicate()
        assert process.returncode == 0, line

    def type(self, line):
        assert not re.search(r"--bind|--host| -h ", line), f"{line} may reach another host"
        line = re.sub(r"\w+://\S+", lambda _: shlex.quote(with_own_prefix(self.server.url)), line)
        match line.partition(" #")[0].split():
            case ["spillcache", "serve", *_]:
                self.port = free_port()
                self.start(re.sub(r" --port \d+|(?= #)|$", f" --port {self.port}", line, count=1))
                eventually(lambda: is_listening(self.port))
            case ["spillcache", "watch", *_]:
                process = self.start(line)
                assert process.stdout.readline()
                process.send_signal(signal.SIGINT)
                assert process.wait() in (0, 130)
            case ["spillcache", command, *rest] if command != "clear" and not {*rest} & {*"<>|"}:
                # In this process, which is ten times as quick.
                words = shlex.split(moved_under(self.folder, line), comments=True)
                assert main(words[1:]) == 0, line
            case ["spillcache" | "chmod", *_]:
                self.finish(line)
            case ["valkey-cli", *_]:
                client = shutil.which("valkey-cli") or "redis-cli"
                self.finish(line.replace("valkey-cli", f"{client} -p {self.port:d}"))
            case ["install", *_]:
                user, group = pwd.getpwuid(os.getuid()).pw_name, grp.getgrgid(os.getgid()).gr_name
                line = re.sub(r"-o \S+", f"-o {user}", line)
                self.finish(re.sub(r"-g \S+", f"-g {group}", line))
            case ["pip", "install", wanted]:  # which `make dist-check` does
                assert set(",".join(re.findall(r"\[(.*)\]", wanted)).split(",")) <= {"", *EXTRAS}
            case ["make", target, *_]:  # which would run these tests, or take minutes
                assert f"\n{target}:" in (ROOT / "Makefile").read_text()
            case [_, *_]:
                pytest.fail(f"this test does not know how to run {line!r}")


@pytest.fixture
def terminal(tmp_path, real, monkeypatch, shared_server):
    monkeypatch.chdir(tmp_path)
    with Cache(tmp_path / "var/cache/shop") as cache:
        fill(cache)
        cache.set_many({"logo": b"\x89PNG", ("page", 7): "<p>"})
        cache.namespace("sessions").hset(stored_key("COOKIE_VALUE"), None, [0.0, 60.0, None])
        cache.backup(tmp_path / "prices")
    (tmp_path / "shop-cache").symlink_to("var/cache/shop")
    with real.Cache(tmp_path / "var/cache/diskcache") as old:
        old["key"] = "value"
    with Terminal(tmp_path, shared_server) as terminal:
        yield terminal


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_shell_examples_run(page, terminal):
    for line in "".join(blocks(page, "sh")).splitlines():
        terminal.type(line)


def test_the_example_of_an_export_imports(terminal):
    (lines,) = blocks(ROOT / "docs/command.md", "json")
    (terminal.folder / "lines").write_text(lines)
    terminal.type("spillcache import new lines")
    with Cache(terminal.folder / "new") as cache:
        assert cache["greeting"] == "hello" and cache.namespace("shop")["page", 7] == b"<html>"
