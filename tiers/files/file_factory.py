"""Creates journal, flash and snapshot files, each with its header."""

from spillcache.encodings.disk.headers import HAS_RUNS, Header, Identity, Versions, unpack_map
from spillcache.tiers.files.directory import RECYCLABLE, Directory
from spillcache.tiers.flash.segment_table import SegmentCreator
from spillcache.tiers.journal.writer import Writer
from spillcache.tiers.os.file import File, file_name
from spillcache.tiers.ram.region import SharedCounter
from spillcache.tiers.retries import Detached


class FileFactory(SegmentCreator):
    """Creates files for one region, for as long as that region is the directory's."""

    def __init__(self, directory: Directory, identity: Identity, writer: Writer) -> None:
        self._directory = directory
        self._identity = identity
        self._writer = writer

    def header(self, file_id: int, **details: int) -> bytes:
        """A file's header. Each holds the settings, so that any can stand in for the catalog."""
        record = unpack_map(self._writer.region.settings_record()[1]) or {}
        settings = {"serial": record["serial"], "current": record["current"] | record["waiting"]}
        has_runs = self._writer.region.counter(SharedCounter.HAS_HAD_RUNS)
        versions = Versions(features=HAS_RUNS if has_runs else 0)
        try:
            return Header(
                self._identity, file_id, {"settings": settings, **details}, versions
            ).pack()
        except ValueError:  # settings from another release may make the header too long
            return Header(self._identity, file_id, details, versions).pack()

    def create(self, kind: str, file_id: int, size: int = 0) -> File:
        """A new file with its header, and disk blocks allocated for `size` bytes."""
        self.require_attached()
        name = file_name(kind, file_id)
        file = self._directory.create(name)
        try:
            if size:
                self._directory.system.allocate(file, 0, size)
            file.write(0, self.header(file_id, size=size) if size else self.header(file_id))
        except BaseException:
            self._directory.remove(name)
            raise
        self._writer.region.add_to_counter(SharedCounter.FILES_CREATED, 1)
        return file

    def create_segment(self, number: int) -> None:
        self.create("flash", number)

    def set_aside(self, number: int) -> bool:
        """Rename a retired segment's file for recycling. False if it cannot be.

        Sync the directory before it is written over, or a power loss could bring the old name back.
        """
        return self._rename(file_name("flash", number), file_name(RECYCLABLE, number))

    def recycle_segment(self, retired: int, number: int) -> bool:
        self.require_attached()
        name = file_name(RECYCLABLE, retired)
        if file := self._directory.open_unshared(name):
            file.write(0, self.header(number))
            if self._rename(name, file_name("flash", number)):
                return True
        self._directory.remove(name)
        return False

    def _rename(self, name: str, new_name: str) -> bool:
        """As `Directory.try_rename`, and have the next sync include the directory."""
        if is_renamed := self._directory.try_rename(name, new_name):
            self._writer.region.add_to_counter(SharedCounter.FILES_CREATED, 1)
        return is_renamed

    def detach_if_gone(self) -> None:
        """End this process's use of the region, if the directory was removed or replaced."""
        if not self._directory.is_at_path():
            self._writer.close()

    def require_attached(self) -> None:
        """Raise Detached if the files may have passed to another region."""
        self.detach_if_gone()
        if self._writer.closed or self._writer.region.abandoned:
            raise Detached(f"{self._directory.path} was closed or rebuilt during the call")
