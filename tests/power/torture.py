"""The long form of the power-loss simulation: python -m tests.power.torture"""

import argparse
import errno
import itertools
import time
from collections import Counter

from tests.power.failures import fail_every_call
from tests.power.simulation import BACKINGS, DURABILITIES, Simulation


def fail_calls():
    faults = itertools.product((errno.EIO, errno.ENOSPC), (False, True))
    failed = 0
    for (number, lasts), durability, backing in itertools.product(faults, DURABILITIES, BACKINGS):
        failed += fail_every_call({"durability": durability, "ram_backing": backing}, number, lasts)
    print(f"{failed:,} calls were failed in turn: nothing was lost")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--losses", type=int, default=5000, help="how many, at least")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--seed", type=int, help="replay this one seed")
    parser.add_argument("--io-errors", action="store_true", help="fail every I/O call instead")
    arguments = parser.parse_args()
    if arguments.io_errors:
        return fail_calls()
    seeds = itertools.count(arguments.first_seed) if arguments.seed is None else [arguments.seed]
    counts, started = Counter(), time.monotonic()
    for seed in seeds:
        counts += Simulation(seed).run()
        if counts["power loss"] >= arguments.losses:
            break
    print(
        f"{counts['power loss']:,} power losses and {counts['kill']:,} kills in "
        f"{counts['start']:,} seeds, {time.monotonic() - started:.0f} s: nothing was lost"
    )
    return None


if __name__ == "__main__":
    main()
