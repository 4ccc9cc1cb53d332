"""`RemoteCache`."""

from spillcache.remote.hashes import RemoteHashes
from spillcache.remote.leases import RemoteLeases
from spillcache.remote.lists import RemoteLists
from spillcache.remote.moving import RemoteMoving
from spillcache.remote.near.calls import NearCalls
from spillcache.remote.sets import RemoteSets
from spillcache.remote.sorted_sets import RemoteSortedSets
from spillcache.remote.upkeep import RemoteUpkeep
from spillcache.remote.values import RemoteValues


class RemoteCache(
    NearCalls,
    RemoteValues,
    RemoteHashes,
    RemoteSets,
    RemoteSortedSets,
    RemoteLists,
    RemoteMoving,
    RemoteLeases,
    RemoteUpkeep,
):
    """A cache on the Valkey or Redis server, or cluster, at `url`. It connects at its first call.

    It has the calls of `Cache`. docs/scaling.md says what changes in their guarantees.
    """
