"""The long form of the fuzzer: python -m tests.fuzz"""

import argparse
import random
import sys
import time
from functools import partial

from tests.fuzz import large_values, payloads
from tests.fuzz.mutations import TARGETS
from tests.fuzz.trial import first_failure, first_failure_of

_BATCH = 50
_TRIALS = {name: partial(first_failure, mutate) for name, mutate in TARGETS.items()}
_TRIALS["payloads"] = partial(first_failure_of, payloads.try_seed)
_TRIALS["large-values"] = partial(first_failure_of, large_values.try_seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--target", choices=_TRIALS, help="only this parser")
    parser.add_argument("--seed", type=int, help="replay this one seed")
    arguments = parser.parse_args()
    deadline = time.monotonic() + arguments.seconds
    first, cases, failures = random.randrange(1 << 40), 0, 0
    while not cases or (arguments.seed is None and time.monotonic() < deadline):
        seeds = range(first, first + _BATCH) if arguments.seed is None else [arguments.seed]
        for target in [arguments.target] if arguments.target else _TRIALS:
            if failure := _TRIALS[target](seeds):
                seed, status = failure
                print(f"status {status}: python -m tests.fuzz --target {target} --seed {seed}")
                failures += 1
            cases += seeds.index(failure[0]) + 1 if failure else len(seeds)
        first += _BATCH
    print(f"{cases:,} seeds, {failures} failures")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
