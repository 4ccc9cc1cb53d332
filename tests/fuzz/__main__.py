"""The long form of the fuzzer: python -m tests.fuzz"""

import argparse
import random
import sys
import time

from tests.fuzz.mutations import TARGETS
from tests.fuzz.trial import first_failure

_BATCH = 50


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--target", choices=TARGETS, help="only this parser")
    parser.add_argument("--seed", type=int, help="replay this one seed")
    arguments = parser.parse_args()
    deadline = time.monotonic() + arguments.seconds
    first, cases, failures = random.randrange(1 << 40), 0, 0
    while not cases or (arguments.seed is None and time.monotonic() < deadline):
        seeds = range(first, first + _BATCH) if arguments.seed is None else [arguments.seed]
        for target in [arguments.target] if arguments.target else TARGETS:
            if failure := first_failure(TARGETS[target], seeds):
                seed, status = failure
                print(f"status {status}: python -m tests.fuzz --target {target} --seed {seed}")
                failures += 1
            cases += seeds.index(failure[0]) + 1 if failure else len(seeds)
        first += _BATCH
    print(f"{cases:,} forged caches, {failures} failures")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
