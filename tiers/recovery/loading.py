"""Fills a new region from the snapshot and the journal. It reads the files and changes none."""

import os

from spillcache.encodings.disk.headers import HEADER_SIZE
from spillcache.tiers.files import snapshot
from spillcache.tiers.files.chunks import SCAN_END
from spillcache.tiers.files.directory import CATALOG
from spillcache.tiers.files.listing import Listing, read_header
from spillcache.tiers.files.storage import Storage
from spillcache.tiers.os.file import File, file_name
from spillcache.tiers.recovery.findings import Finding
from spillcache.tiers.recovery.references import ReferenceCheck
from spillcache.tiers.recovery.replay import Replay

FIRST_POSITION = (1 << 16) + HEADER_SIZE

_UNKNOWN = (1 << 64) - 1  # the watermark when the catalog is lost
_HOLES_REPORTED = 100


class Load:
    """One load of a region. The constructor does the work, and the attributes say what it found."""

    def __init__(self, storage: Storage, listing: Listing) -> None:
        self._storage = storage
        self._directory = storage.directory
        self._replay = Replay(storage.flash)
        # Past the watermark, a bad flash record ends the journal. With no catalog that rule must
        # never apply, since the record's segment may simply have been retired.
        self._watermark = (
            listing.record.watermark if listing.has_catalog or listing.is_new else _UNKNOWN
        )
        self.journals = self._directory.ids("journal")
        self.damage: list[Finding] = []
        self.snapshot_start = FIRST_POSITION
        self.snapshot_bytes = 0
        self.position = FIRST_POSITION
        """Where the journal ends."""
        self.chain: list[int] = []
        """The journal files that were replayed. The last holds `position`, if any does."""
        self.ends_in_file = False
        """Whether `position` lies within a journal file that exists."""
        self.ends_cleanly = False
        """Whether the file that holds `position` is whole, with nothing but zeros after that."""
        self._snapshot_end = 0
        self._journal: tuple[int, bytes | None] = (0, None)
        self._sizes: dict[int, object] = {}
        if self._watermark == _UNKNOWN:
            problem = "the catalog is lost or damaged, so the settings come from the other files"
            self.damage.append(Finding(problem, CATALOG))
        self._load_snapshot()
        self._replay_journal()
        self._journal = (0, None)
        ReferenceCheck(storage, self._replay, self.damage).run()
        self._replay.finish()
        self.headless = [
            segment.number
            for segment in storage.flash.segments()
            if (segment.live or segment.is_open) and not self._has_header(segment.number)
        ]
        """The segments in use whose header is bad. Their records do not depend on it."""

    @property
    def watermark(self) -> int:
        """The position before which all is known to be synced."""
        return 0 if self._watermark == _UNKNOWN else min(self._watermark, self.position)

    @property
    def unsynced_records(self) -> dict[int, int]:
        """For each segment with records past the watermark, the offset of the first."""
        return self._replay.unsynced

    @property
    def dropped_for_room(self) -> int:
        """How many entries did not fit the region."""
        return self._replay.dropped_for_room

    def _check_header(self, file: File, file_id: int, is_synced: bool) -> dict[str, object] | None:
        header = read_header(self._directory, file)
        if header and (header.identity, header.file_id) == (self._storage.identity, file_id):
            return header.details
        if is_synced:
            problem = f"the header of {file.path} is damaged"
            self.damage.append(Finding(problem, os.path.basename(file.path), 0))
        return None

    def _has_header(self, segment: int) -> bool:
        file = self._directory.open(file_name("flash", segment))
        return file is None or self._check_header(file, segment, is_synced=False) is not None

    def _load_snapshot(self) -> None:
        start = max(self._directory.ids("snapshot"), default=0)
        file = self._directory.open(file_name("snapshot", start))
        if file is None:
            return
        self.position = self.snapshot_start = start
        self.snapshot_bytes = file.size()
        entries = (self._check_header(file, start, is_synced=True) or {}).get("entries")
        if not isinstance(entries, int) or not 0 < entries <= self.snapshot_bytes // 4:
            entries = self.snapshot_bytes // 64  # a guess: buckets can take 40 times their share
        self._replay.expect(entries)
        ends, positions, intact = [], [], 0
        sound_until = HEADER_SIZE
        for chunk in snapshot.read_chunks(file, self._storage.identity.seed, start):
            self._replay.load_chunk(chunk.entries)
            ends += [chunk.start, chunk.end]  # the first closes a lost range, if there is one
            positions += [0, chunk.position]
            intact += chunk.end - chunk.start
            if intact == chunk.end:
                sound_until = chunk.next_offset
        self._replay.skip_before(ends, positions)
        self._snapshot_end = max([start, *positions])
        self._watermark = max(self._watermark, self._snapshot_end)
        if intact < SCAN_END:
            lost = 1 - intact / SCAN_END
            problem = f"{file.path} is damaged; {lost:.2%} of its keys are lost"
            self.damage.append(Finding(problem, file_name("snapshot", start), sound_until))

    def _replay_journal(self) -> None:
        """Replay the journal to its end, and leave that in `position`.

        At or past the watermark, the first bad frame is the end: it was never synced. Before the
        watermark it is a hole. A hole may hide a delete, so all that was loaded is dropped, and
        replay goes on at the next intact frame.
        """
        holes = 0
        while True:
            self._follow_chain()
            if self.position >= self._watermark:
                self.ends_cleanly = self._is_clean_end()
                return
            resumed = self._next_intact_position()
            is_unknown = self._watermark == _UNKNOWN
            if resumed is None and is_unknown and self._is_clean_end():
                return  # with no watermark, only this shows that no delete was cut off
            holes += 1
            if holes <= _HOLES_REPORTED:
                self._report_hole()
            self._replay.forget()
            if resumed is None:
                self.position = max(
                    self.position, self._snapshot_end if is_unknown else self._watermark
                )
                self.ends_in_file = False
                return
            self.position = resumed

    def _report_hole(self) -> None:
        problem = (
            f"the journal of {self._directory.path} has a hole at position {self.position:#x}; "
            "it may hide a delete, so all that was written before it is dropped"
        )
        base = self._base_of_position()
        place = (file_name("journal", base), self.position - base) if base else (None, None)
        self.damage.append(Finding(problem, *place))

    def _base_of_position(self) -> int:
        return max((base for base in self.journals if base < self.position), default=0)

    def _read_journal(self, base: int) -> bytes | None:
        """A journal file's bytes. The last file read is cached, since each hole needs it again."""
        if self._journal[0] != base:
            self._journal = (0, None)
            file = self._directory.open(file_name("journal", base))
            self._journal = (base, file.read(0, file.size()) if file else None)
        return self._journal[1]

    def _follow_chain(self) -> None:
        """Replay from `position`, from file to file, until a frame is missing."""
        while True:
            base = self._base_of_position()
            data = self._read_journal(base)
            self.ends_in_file = data is not None and self.position <= base + len(data)
            if data is None or not self.ends_in_file:
                return
            if base not in self._sizes and (
                file := self._directory.open(file_name("journal", base))
            ):
                self.chain.append(base)
                details = self._check_header(file, base, base + HEADER_SIZE < self._watermark)
                self._sizes[base] = details and details.get("size")
            offset, following = self._replay.run(data, base, self.position - base, self._watermark)
            self.position = following or base + offset
            if not following:
                return

    def _is_clean_end(self) -> bool:
        """Whether `position` is in a file of its full size, with nothing but zeros after it."""
        base = self._base_of_position()
        data = self._read_journal(base)
        return (
            data is not None
            and self.ends_in_file
            and self.position >= max(self._snapshot_end, base + HEADER_SIZE)
            and self._sizes.get(base) == len(data)
            and data.endswith(bytes(base + len(data) - self.position))
        )

    def _next_intact_position(self) -> int | None:
        for base in self.journals:
            if base >= self._base_of_position() and (data := self._read_journal(base)):
                first = max(self.position + 1 - base, HEADER_SIZE)
                offset = self._replay.find_frame(data, base, first)
                if offset is not None:
                    return base + offset
        return None
