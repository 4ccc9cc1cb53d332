"""What the web frameworks and the diskcache interface store in a sample, and must find there.

Django's settings belong to a process, so the check has one of its own:

    python -m tests.format.frameworks FOLDER
"""

import sys
from pathlib import Path
from unittest import mock

import flask
from django.conf import settings
from django.core.cache import caches
from markupsafe import Markup

import spillcache.compat.diskcache as diskcache
from spillcache.web.django.sessions import SessionStore, delete_for_user
from spillcache.web.flask import SpillCache, SpillSessionInterface

WRITTEN_AT = 1_700_000_000
DJANGO_ID, FLASK_ID = "d" * 40, "f" * 40
DJANGO_SESSION = {"_auth_user_id": "7", "cart": [1, {"a": None}]}
FLASK_SESSION = {"user_id": 8, "cart": (1, 2), "note": Markup("<b>")}
DISKCACHE_ITEMS = [("z", 1), (True, range(2)), (frozenset({1}), b"x"), ("a", None)]


def set_up(folder, now):
    """Django, a Flask client, and the backend of Flask-Caching and Flask-Session."""
    site, options = folder / "site", {"ram_limit": "1MiB", "clock": lambda: now}
    backend = {"BACKEND": "spillcache.web.django.SpillCache", "KEY_PREFIX": "shop"}
    settings.configure(
        SECRET_KEY="sample",
        CACHES={"default": backend | {"LOCATION": site, "OPTIONS": options}},
        SESSION_SPILLCACHE_LOCATION=site,
        SESSION_SPILLCACHE_OPTIONS=options,
    )
    app = flask.Flask(__name__)
    app.session_interface = SpillSessionInterface(site, **options)
    app.add_url_rule("/write", "write", lambda: flask.session.update(FLASK_SESSION) or "")
    app.add_url_rule("/read", "read", lambda: repr(sorted(flask.session.items())))
    return app.test_client(), SpillCache(site, **options)


def write(folder):
    """Returns the handles, which are still open."""
    client, backend = set_up(folder, WRITTEN_AT)
    with mock.patch("secrets.token_hex", side_effect=[DJANGO_ID, FLASK_ID]):
        session = SessionStore()
        session.update(DJANGO_SESSION)
        session.save()
        client.get("/write")
    caches["default"].set_many({"plain": [1], "pickled": range(3)})
    backend.set_many({"view": Markup("<p>"), "session:abc": b"data"})
    cache = diskcache.Cache(folder / "diskcache", ram_limit="1MiB")
    for key, value in DISKCACHE_ITEMS:
        cache.set(key, value, tag="tag")
    queue = diskcache.Cache(folder / "queue", ram_limit="1MiB")
    queue.push("second", prefix="jobs")
    queue.push("first", prefix="jobs", side="front")
    return client, backend, cache, queue


def check(folder):
    client, backend = set_up(folder, WRITTEN_AT + 100)
    assert dict(SessionStore(DJANGO_ID).items()) == DJANGO_SESSION
    assert delete_for_user(7) == 1
    client.set_cookie("session", FLASK_ID)
    assert client.get("/read").text == repr(sorted(FLASK_SESSION.items()))
    assert client.application.session_interface.delete_for_user(8) == 1
    assert caches["default"].get_many(["plain", "pickled"]) == {"plain": [1], "pickled": range(3)}
    assert repr(backend.get_many("view", "session:abc")) == repr([Markup("<p>"), b"data"])
    cache, queue = diskcache.Cache(folder / "diskcache"), diskcache.Cache(folder / "queue")
    assert repr([(key, cache[key]) for key in cache]) == repr(DISKCACHE_ITEMS)
    assert cache.evict("tag") == len(DISKCACHE_ITEMS)
    assert [queue.pull("jobs")[1] for _ in range(3)] == ["first", "second", None]


if __name__ == "__main__":
    check(Path(sys.argv[1]))
