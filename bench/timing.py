"""Times rivals against each other on a machine whose speed drifts."""

import gc
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

THREADS = 2
WARM_UP_SECONDS = 0.02
TURN_SECONDS = 0.1

Call = Callable[[], object]
Turns = list[list[float]]
"""The seconds of each call in each of a rival's turns."""


@dataclass(frozen=True)
class Timing:
    """Of one call, in milliseconds."""

    p5: float
    median: float

    @classmethod
    def of(cls, seconds: list[float]) -> Self:
        return cls(*1000 * np.percentile(seconds, [5, 50]))

    @classmethod
    def over(cls, turns: Turns) -> Self:
        return cls.of([seconds for turn in turns for seconds in turn])


def wait_until_idle() -> None:
    """Lets the last rival's workers stop spinning, so that they take no core from the next."""
    pause = 0.01
    for _ in range(100):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 10:
            return


def repeat(call: Call, seconds: float, at_least: int) -> list[float]:
    """The seconds that each call took."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < at_least or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def take_turn(call: Call) -> list[float]:
    wait_until_idle()
    repeat(call, WARM_UP_SECONDS, at_least=1)  # Wakes the workers and refills the caches.
    return repeat(call, TURN_SECONDS, at_least=2)


def take_turns(calls: Sequence[Call], rounds: int) -> list[Turns]:
    """Gives each rival one short turn in each round, in a shuffled order."""
    turns: list[Turns] = [[] for _ in calls]
    shuffler = random.Random(0)
    gc.disable()
    try:
        for _ in range(rounds):
            for index in shuffler.sample(range(len(calls)), len(calls)):
                turns[index].append(take_turn(calls[index]))
    finally:
        gc.enable()
    return turns


def race(calls: Sequence[Call], rounds: int) -> list[Timing]:
    return [Timing.over(turns) for turns in take_turns(calls, rounds)]
