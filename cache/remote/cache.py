"""`RemoteCache`."""

from spillcache.remote.near.calls import NearCalls
from spillcache.remote.values import RemoteValues


class RemoteCache(NearCalls, RemoteValues):
    """A cache on the Valkey or Redis server, or cluster, at `url`. It connects at its first call.

    It has the calls of `Cache`. docs/scaling.md says what changes in their guarantees.
    """
