"""Prints the milliseconds to import spillcache, then to open a directory and get one key.

Run as a script. It imports only built-in modules first, so that spillcache pays for all its own.
"""

import sys
import time


def main(directory: str, key: str) -> None:
    started = time.perf_counter()
    from spillcache import Cache

    imported = time.perf_counter()
    with Cache(directory) as cache:
        hit = cache.get(key) is not None
        opened = time.perf_counter()
    print(1e3 * (imported - started), 1e3 * (opened - imported), hit)


if __name__ == "__main__":
    main(*sys.argv[1:])
