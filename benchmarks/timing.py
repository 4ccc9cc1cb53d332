"""Timing, and taking turns so that a change in the machine's load falls on everyone alike."""

import time
from collections.abc import Callable, Mapping
from statistics import median
from typing import ParamSpec

P = ParamSpec("P")


def seconds(work: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> float:
    started = time.perf_counter()
    work(*args, **kwargs)
    return time.perf_counter() - started


def in_turns(contenders: Mapping[str, Callable[[int], float]], rounds: int) -> dict[str, float]:
    """Each contender's median. They are called with the round's index and return a measurement.

    Every other round runs backwards, so that nobody always inherits the background work of the
    same neighbour.
    """
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for round_index in range(rounds):
        for name in reversed(samples) if round_index % 2 else samples:
            samples[name].append(contenders[name](round_index))
    return {name: median(values) for name, values in samples.items()}
