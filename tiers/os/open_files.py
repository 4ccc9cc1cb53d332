"""The process's limit on open files."""

import resource
from contextlib import suppress

from spillcache.tiers.os.file import most_open_files

_USUAL_NEED = 256  # the default limit on macOS. Linux's is 1,024.


def raise_open_file_limit(wanted: int) -> int:
    """Raise the soft limit toward `wanted`, as far as is allowed, and return the limit in force."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    while soft != resource.RLIM_INFINITY and soft < allowed:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
            break
        allowed = allowed * 7 // 8  # macOS may refuse less than the hard limit
    return most_open_files()


def allow_more_files(count: int) -> None:
    """Make sure, as far as is allowed, that the limit has `count` files above the usual need."""
    raise_open_file_limit(_USUAL_NEED + count)
