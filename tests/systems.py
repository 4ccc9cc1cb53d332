"""What the tests allow for on other systems than Linux with 4 KiB pages."""

import mmap
import sys
import sysconfig

import pytest

from spillcache.tiers.os import system

IS_LINUX = isinstance(system.current, system.Linux)
IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))

# How much more an empty cache may take where pages are larger than 4 KiB, in RAM or on disk.
LARGE_PAGE_ALLOWANCE = 16 * (mmap.PAGESIZE - 4096)

# For what spillcache does only on Linux. `make portable` skips these too.
needs_shared_memory = pytest.mark.skipif(not IS_LINUX, reason="only Linux has shared memory for it")
needs_linux = pytest.mark.skipif(not IS_LINUX, reason="they rely on Linux's locks, futex or /proc")

# For a test that only measures by Linux's means. `make portable` runs these.
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="they read /proc")
