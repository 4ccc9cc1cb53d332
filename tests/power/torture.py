"""The long form of the power-loss simulation: python -m tests.power.torture"""

import argparse
import itertools
import time
from collections import Counter

from tests.power.simulation import Simulation


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--losses", type=int, default=5000, help="how many, at least")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--seed", type=int, help="replay this one seed")
    arguments = parser.parse_args()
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


if __name__ == "__main__":
    main()
