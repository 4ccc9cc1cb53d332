"""A cache that is opened at import, under real uWSGI."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

import pytest

from spillcache import Cache, integrity
from spillcache.tiers.files.directory import Directory
from tests.waiting import eventually, in_threads

ROOT = Path(__file__).parents[2]
UWSGI = Path(sys.executable).with_name("uwsgi")
WITH_MASTER = "--master --processes 2"
OPTIONS = "--need-app --die-on-term --disable-logging"
OLD_FORK_HOOK = pytest.param(
    "--py-call-osafterfork",
    marks=pytest.mark.skipif(
        sys.version_info >= (3, 13),
        reason="--py-call-osafterfork crashes uWSGI from Python 3.13 on, even with no app",
    ),
)
MODES = ["", "--threads 3", "--lazy-apps", OLD_FORK_HOOK, "--py-call-uwsgi-fork-hooks"]


class Site:
    def __init__(self, master, port):
        self.master, self.port = master, port

    def get(self, path):
        """The worker that answered, and its result."""
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET", path)
            worker, result = connection.getresponse().read().decode().split()
        return int(worker), result

    def worker(self):
        return self.get("/count")[0]

    def await_workers(self, count, imports):
        """uWSGI loses a signal that it sends to a worker which is still starting."""
        workers = set()

        def have_all_answered():
            replies = in_threads(lambda: self.get("/imports"), 6)
            workers.update(worker for worker, seen in replies if seen == imports)
            return len(workers) >= count

        eventually(have_all_answered)

    def stop(self):
        self.master.terminate()
        assert self.master.wait(25) == 0  # a close that waits for a lock takes 30 s


@contextmanager
def serving(directory, mode, options=WITH_MASTER, **environment):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [UWSGI, *f"{OPTIONS} {options} {mode}".split(), "--virtualenv", sys.prefix]
        command += ["--http-socket", f"fd://{listener.fileno()}"]
        command += ["--module", "tests.integration.uwsgi_site"]
        with subprocess.Popen(
            command,
            cwd=ROOT,
            env=os.environ | {"CACHE_DIRECTORY": str(directory)} | environment,
            stdin=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        ) as master:
            try:
                yield Site(master, listener.getsockname()[1])
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(master.pid, signal.SIGKILL)


@pytest.mark.parametrize("mode", MODES)
def test_writers_go_on_after_a_worker_is_killed_in_a_transaction(tmp_path, mode):
    with serving(tmp_path, mode) as site:
        counts = in_threads(lambda: site.get("/count")[1], 10)
        with pytest.raises(ConnectionError):
            site.get("/die")
        counts += in_threads(lambda: site.get("/count")[1], 10)
        assert sorted(map(int, counts)) == list(range(1, 21))
        site.stop()
    with Cache(tmp_path) as cache:
        assert cache["count"] == 20
        assert not integrity.check(cache)


def test_workers_have_their_own_tokens_and_locks_and_sync_their_writes(tmp_path):
    with serving(tmp_path, "") as site, Cache(tmp_path) as cache:
        assert site.get("/sync")[1] == "True"
        holder, is_acquired = site.get("/lock")
        assert is_acquired == "True" and not cache.lock("name").acquire(timeout=0)
        os.kill(holder, signal.SIGKILL)
        assert cache.lock("name").acquire(timeout=30)


def test_a_reload_and_a_stop_close_the_cache_cleanly(tmp_path):
    with serving(tmp_path, "") as site:
        assert site.get("/count")[1] == "1"
        site.await_workers(2, imports="1")
        site.master.send_signal(signal.SIGHUP)
        site.await_workers(2, imports="2")
        assert site.get("/count")[1] == "2"
        site.stop()
    folder = Directory(str(tmp_path), True, 0o700)
    assert not folder.system.has_peers(folder)
    assert not integrity.check_files(tmp_path)


def test_workers_that_have_no_master_do_not_hang_at_their_start(tmp_path):
    with serving(tmp_path, "", options="--processes 3", BUSY_THREAD="1") as site:
        workers = set()
        eventually(lambda: workers.update(in_threads(site.worker, 6)) or len(workers) == 3)


def test_no_worker_hangs_though_the_masters_thread_is_always_at_work(tmp_path):
    with serving(tmp_path, "--max-requests 1 --min-worker-lifetime 0", BUSY_THREAD="1") as site:
        replies = [site.get("/count") for _ in range(6)]
    assert [count for _, count in replies] == list("123456")
    assert len({worker for worker, _ in replies}) > 2
