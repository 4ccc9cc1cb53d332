"""Django's session engines, each loading a logged-in session, changing it and saving it."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path

from benchmarks import servers
from benchmarks.checks import expect
from benchmarks.findings import Figure, Finding, Note, Table
from benchmarks.options import Options
from benchmarks.timing import in_turns, seconds

OURS, SQLITE, REDIS = "spillcache", "database, SQLite", "cache, Valkey"
ENGINES = {
    OURS: "spillcache.web.django.sessions",
    SQLITE: "django.contrib.sessions.backends.db",
    REDIS: "django.contrib.sessions.backends.cache",
}
TARGETS = {SQLITE: 10, REDIS: 3}
ROUNDS = 7


def set_up(directory: Path, valkey_port: int | None) -> None:
    """Django with its default settings for each engine."""
    import django
    from django.conf import settings
    from django.core.management import call_command

    redis = {
        "BACKEND": "django.core.cache.backends.redis.RedisCache",
        "LOCATION": f"redis://{servers.HOST}:{valkey_port}",
    }
    settings.configure(
        SECRET_KEY="only for this benchmark",
        INSTALLED_APPS=["django.contrib.sessions"],
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": directory / "db"}},
        SESSION_SPILLCACHE_LOCATION=directory / "sessions",
        **({"CACHES": {"default": redis}} if valkey_port else {}),
    )
    django.setup()
    call_command("migrate", verbosity=0)


class Contender:
    """One engine, with `count` sessions such as `django.contrib.auth.login` leaves."""

    def __init__(self, engine: str, count: int) -> None:
        self._store = import_module(engine).SessionStore
        self._keys = [self._log_in(user) for user in range(count)]

    def _log_in(self, user: int) -> str:
        session = self._store()
        session["_auth_user_id"] = str(user)
        session["_auth_user_backend"] = "django.contrib.auth.backends.ModelBackend"
        session["_auth_user_hash"] = os.urandom(32).hex()
        session["cart"] = [{"product": 1234, "count": 2}, {"product": 98, "count": 1}]
        session["visits"] = 0
        session.save()
        return str(session.session_key)

    def _visit(self, visits: int, saves: bool) -> None:
        for key in self._keys:
            session = self._store(key)
            expect("the count of visits", session["visits"], visits)
            if saves:
                session["visits"] = visits + 1
            if session.modified:  # As the middleware asks.
                session.save()

    def microseconds(self, round_index: int, saves: bool) -> float:
        """For one session. The rounds that save must all come first."""
        return 1e6 * seconds(self._visit, round_index if saves else ROUNDS, saves) / len(self._keys)


def run(options: Options) -> Iterator[Finding]:
    """Loading and saving a Django session"""
    count, engines = options.scale(400, quick=100), dict(ENGINES)
    with options.scratch() as scratch, ExitStack() as cleanup:
        port = None
        if servers.installed(servers.VALKEY):
            port = cleanup.enter_context(servers.valkey(scratch / "valkey")).port
        else:
            del engines[REDIS]
            yield Note(f"Left out: {servers.VALKEY} is not on PATH.")
        set_up(scratch, port)
        contenders = {name: Contender(engine, count) for name, engine in engines.items()}
        saving, loading = (
            in_turns(
                {name: partial(it.microseconds, saves=saves) for name, it in contenders.items()},
                ROUNDS,
            )
            for saves in (True, False)
        )
    rows = {name: {"load": loading[name], "load and save": saving[name]} for name in engines}
    yield Table(f"Microseconds a session, {count:,} logged-in sessions", rows)
    for name, target in TARGETS.items():
        if name in engines:
            speed = saving[name] / saving[OURS]
            yield Figure(
                f"session load and save: speed over {name}", speed, "x", "at least", target
            )
