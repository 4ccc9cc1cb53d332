"""The last step of loading: drops the entries that point to something that is not there."""

from spillcache.encodings.disk.entry import PART_PREFIX, anchor_key
from spillcache.encodings.disk.headers import SEGMENT_LIMIT
from spillcache.tiers.files.storage import Storage
from spillcache.tiers.os.file import file_name
from spillcache.tiers.ram.region import SharedCounter
from spillcache.tiers.recovery.findings import Finding, user_keys
from spillcache.tiers.recovery.replay import Replay

HIGHEST_CREDIBLE_SEGMENT = SEGMENT_LIMIT // 2
"""No cache makes so many segments. Counting on from a higher number could use the numbers up."""

# An extent that is always accepted: a collection may date from the time of a higher ram_limit.
_ANY_EXTENT = 1 << 22


class ReferenceCheck:
    """Checks a replayed region. `damage` has what loading has found so far, and is added to."""

    def __init__(self, storage: Storage, replay: Replay, damage: list[Finding]) -> None:
        self._storage = storage
        self._replay = replay
        self._damage = damage

    def run(self) -> None:
        """Drop values whose segment is lost and unsound collections, and bury rootless ones."""
        replay = self._replay
        if replay.malformed:
            self._damage.append(Finding(f"{replay.malformed} malformed entries are dropped"))
        if replay.may_dangle and (keys := replay.keys(dangling=True)):
            self._report_dangling(keys)
            for key in keys:
                replay.delete(key)
        self._adopt_runs()
        self._drop_unsound_collections()
        for key in replay.anchors:
            collection = _collection_of(key)
            if replay.get(key) and self._root_of(collection) is None:
                replay.bury(collection)

    def _adopt_runs(self) -> None:
        """Register each run that has live maps, and drop the maps of one that is lost."""
        storage = self._storage
        for number, maps in list(self._replay.maps.items()):
            if not maps:
                continue
            if number <= HIGHEST_CREDIBLE_SEGMENT:  # no new segment may take it
                storage.region.raise_counter(SharedCounter.NEXT_SEGMENT, number + 1)
            storage.region.raise_counter(SharedCounter.HAS_HAD_RUNS, 1)
            run, before = storage.cold.adopt(number), storage.cold.keys
            for key, first_group in list(maps.items()):
                if run is None or first_group >= run.groups:
                    self._replay.delete(key)
            if lost := before - storage.cold.keys:
                name = file_name("flash", number)
                problem = f"{lost} cold keys are lost with the missing or damaged run {name}"
                self._damage.append(Finding(problem, name, storage.directory.size_of(name)))

    def _report_dangling(self, keys: list[bytes]) -> None:
        by_segment: dict[int, list[bytes]] = {}
        for key in keys:
            is_part = key[:1] == bytes([PART_PREFIX])
            owner = self._root_of(_collection_of(key)) if is_part else None
            by_segment.setdefault(self._replay.segment_of(key), []).append(owner or key)
        for number, owners in sorted(by_segment.items()):
            name = file_name("flash", number)
            problem = f"{len(owners)} values are lost with the missing or cut flash segment {name}"
            size = self._storage.directory.size_of(name)
            self._damage.append(Finding(problem, name, size, user_keys(owners)))

    def _root_of(self, collection: int) -> bytes | None:
        """The key of a collection's root, if the root and a live anchor point to each other."""
        if anchor := self._replay.get(anchor_key(collection)):
            _, _, dead, owner = anchor.as_anchor()
            root = self._replay.get(owner)
            if not dead and root and root.collection_id == collection:
                return owner
        return None

    def _is_sound(self, collection: int) -> bool:
        """Whether root, anchor and parts agree, which the engine takes on trust from here on.

        A part that is present is current, so a collection is whole if none is missing.
        """
        replay = self._replay
        anchor = replay.get(anchor_key(collection))
        if anchor is None:
            return False
        parts, extent, _, _ = anchor.as_anchor()
        # Removing a collection takes a step for each number, and a part takes over 16 bytes.
        if extent > max(self._storage.region.capacity // 4, _ANY_EXTENT):
            return False
        if collection not in replay.roots:  # it was being removed, if nothing was lost
            return not (self._damage or replay.dropped_for_room)
        return (
            replay.roots[collection] == 1
            and self._root_of(collection) is not None
            and replay.parts.get(collection, 0) == parts
            and replay.extents.get(collection, 0) <= extent
        )

    def _drop_unsound_collections(self) -> None:
        replay = self._replay
        anchored = {_collection_of(key) for key in replay.anchors if replay.get(key)}
        present = anchored | replay.roots.keys() | replay.parts.keys()
        unsound = {collection for collection in present if not self._is_sound(collection)}
        if not unsound:
            return
        keys = [
            key
            for key in replay.keys(dangling=False)
            if (entry := replay.get(key))
            and (entry.collection_id or _collection_of(key)) in unsound
        ]
        if not (self._damage or replay.dropped_for_room):
            problem = f"{len(unsound)} collections are dropped, since their parts do not agree"
            self._damage.append(Finding(problem, keys=user_keys(keys)))
        for key in keys:
            replay.delete(key)


def _collection_of(part: bytes) -> int:
    return int.from_bytes(part[1:9], "little")
