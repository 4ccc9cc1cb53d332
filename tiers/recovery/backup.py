"""Copies a live cache to another directory.

Committed bytes never change and a removed file stays readable while it is open, so writers wait
only while the files are opened.
"""

from spillcache.encodings.errors import SettingError
from spillcache.tiers.files import catalog
from spillcache.tiers.files.directory import CATALOG, KINDS, Directory
from spillcache.tiers.files.storage import Storage
from spillcache.tiers.os.file import File
from spillcache.tiers.recovery.pinned import open_files

_STEP = 1 << 22


def back_up(storage: Storage, path: str, timeout: float) -> None:
    """Make `path` a cache that holds what this one does now."""
    target = Directory(path, readonly=False, mode=storage.directory.mode)
    with target.locked(timeout, reentrant=False):
        if target.open(CATALOG) or any(target.ids(kind) for kind in KINDS):
            raise SettingError(f"{path} already holds a cache; name another directory")
        record, files = open_files(storage, timeout)
        try:
            # Write the catalog first: its watermark makes an interrupted copy show as damaged.
            catalog.write(target, record)
            for name, (file, size) in files.items():
                _copy(file, target.create(name), size)
            target.handle.sync()
        except BaseException:
            for name in (*files, CATALOG):
                target.remove(name)
            raise


def _copy(source: File, target: File, size: int) -> None:
    for offset in range(0, size, _STEP):
        target.write(offset, source.read(offset, min(_STEP, size - offset)))
    # Only a journal's frames were copied. Pad it to the size that its header gives.
    if source.path.endswith(".journal"):
        target.truncate(source.size())
    target.sync()
