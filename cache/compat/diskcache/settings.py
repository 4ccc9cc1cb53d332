"""diskcache's settings: where they are kept, and the spillcache settings that follow from them.

They have a file of their own, because they are needed before the cache is opened, and must
outlast eviction and `clear()`.
"""

import json
import math
import os
from collections.abc import Mapping
from typing import Any

from spillcache import SettingError, StorageError
from spillcache.compat.diskcache.constants import DEFAULT_SETTINGS, EVICTION_POLICY
from spillcache.tiers.files.backing import modest_capacity
from spillcache.tiers.files.directory import CATALOG
from spillcache.tiers.os.file import File
from spillcache.tiers.os.permissions import inherit_permissions

FILE_NAME = "diskcache-settings.json"
LIMITS = ("ram_limit", "flash_limit")
PASSED_ON = (
    *LIMITS,
    "spill_keys",
    "inline_limit",
    "compression",
    "durability",
    "ram_backing",
    "mode",
)
"""spillcache's own settings, which are accepted too and passed on unchanged."""

_RAM_BYTES = (256 << 10, 256 << 20)
_FLASH_BYTES = (64 << 10, 2 << 40)
# Both tiers take memory and disk only as they fill.
_UNBOUNDED = {"eviction": "none", "ram_limit": 4 << 30, "flash_limit": 256 << 30}


def check(settings: Mapping[str, Any]) -> None:
    """Refuse a setting that cannot be honoured or stored."""
    for name, value in settings.items():
        if name in ("size_limit", "cull_limit"):
            is_valid, remedy = isinstance(value, int | float) and value >= 0, "a number, 0 or more"
        elif name == "eviction_policy":
            is_valid = isinstance(value, str) and isinstance(EVICTION_POLICY.get(value), str)
            remedy = "least-recently-stored, least-recently-used, least-frequently-used or none"
        elif name in DEFAULT_SETTINGS or name in PASSED_ON or name.startswith(("disk_", "sqlite_")):
            is_valid = value is None or isinstance(value, str | int | float)
            remedy = "a str, a number or None"
        else:
            raise SettingError(
                f"{name!r} is not a setting: use one of DEFAULT_SETTINGS, or {', '.join(PASSED_ON)}"
            )
        if not is_valid:
            raise SettingError(f"{name} cannot be {value!r}: give {remedy}")


def merged(stored: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The settings after `changes`. A new size_limit supersedes the limits given before it."""
    old = DEFAULT_SETTINGS | dict(stored)
    if changes.get("size_limit", old["size_limit"]) != old["size_limit"]:
        old = {name: value for name, value in old.items() if name not in LIMITS}
    return old | dict(changes)


def evicts(settings: Mapping[str, Any]) -> bool:
    return bool(settings["cull_limit"] and settings["eviction_policy"] != "none")


def native(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Translate diskcache's settings to keyword arguments for `spillcache.Cache`."""
    size = settings["size_limit"]
    flash_limit = _within(size, *_FLASH_BYTES)
    derived: dict[str, Any] = {
        "eviction": EVICTION_POLICY[settings["eviction_policy"]],
        "ram_limit": _within(size, *_RAM_BYTES),
        "flash_limit": flash_limit,
    }
    if not evicts(settings):
        derived = dict(_UNBOUNDED)
        derived["ram_limit"] = modest_capacity(derived["ram_limit"])
        derived["flash_limit"] = max(derived["flash_limit"], flash_limit)
    return derived | {name: settings[name] for name in PASSED_ON if name in settings}


def _within(size: float, low: int, high: int) -> int:
    return math.ceil(min(max(size, low), high))


def holds_cache(directory: str | os.PathLike[str]) -> bool:
    return os.path.exists(os.path.join(directory, CATALOG))


def load(directory: str) -> dict[str, Any]:
    """The stored settings, or none if this module has not opened the directory before."""
    path = os.path.join(directory, FILE_NAME)
    try:
        with open(path, "rb") as file:
            settings = DEFAULT_SETTINGS | json.load(file)
        check(settings)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (ValueError, TypeError) as error:
        raise StorageError(
            f"{path} is damaged ({error}); remove it, and name the settings at the next open"
        ) from None
    return dict(settings)


def save(directory: str, settings: Mapping[str, Any]) -> None:
    """Replace the stored settings, all or nothing. Call it inside a transaction."""
    path = os.path.join(directory, FILE_NAME)
    status = os.stat(directory)
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
    with open(os.open(f"{path}.new", flags, 0o600), "w") as file:
        inherit_permissions(file.fileno(), status)
        json.dump(settings, file, indent=2)
        file.flush()
        File(os.dup(file.fileno()), path).sync()
    os.replace(f"{path}.new", path)
