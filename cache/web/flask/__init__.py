"""Sessions for Flask, and a backend for Flask-Caching and Flask-Session."""

from typing import TYPE_CHECKING, Any

from spillcache.web.flask.sessions import SpillSession, SpillSessionInterface

if TYPE_CHECKING:
    from spillcache.web.flask.backend import SpillCache

__all__ = ["SpillCache", "SpillSession", "SpillSessionInterface"]


def __getattr__(name: str) -> Any:
    if name != "SpillCache":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Only this class needs cachelib.
    from spillcache.web.flask.backend import SpillCache

    return SpillCache
