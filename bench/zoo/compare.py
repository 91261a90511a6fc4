"""Sets Spool's answers and times against ONNX Runtime's."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import spool
from bench.suite import MismatchError
from bench.timing import THREADS, Call, take_turn
from bench.zoo.model import Array, Model
from bench.zoo.peer import Peer

RACE_SECONDS = 2.0


def sessions(model: Model, path: Path) -> tuple[spool.Session, Peer]:
    ours = spool.Session(path, threads=THREADS, state=model.state)
    return ours, Peer(path, model.state, model.broken_passes)


def largest_gap(actual: Sequence[Array], expected: Sequence[Array]) -> float:
    """As a share of the output's largest element, and NaN if any is.

    Raises `MismatchError` if types, shapes or integers differ.
    """
    if len(actual) != len(expected):
        raise MismatchError(f"there are {len(actual)} outputs, not {len(expected)}")
    gaps = [0.0]
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            found, wanted = (f"{array.dtype}{list(array.shape)}" for array in (ours, theirs))
            raise MismatchError(f"output {index} is {found}, not {wanted}")
        if theirs.dtype.kind == "f":
            gaps.append(np.abs(ours.astype(np.float64) - theirs).max() / np.abs(theirs).max())
        elif not np.array_equal(ours, theirs):
            first = np.argwhere(ours != theirs)[0].tolist()
            raise MismatchError(f"the integers of output {index} differ, first at {first}")
    return float(np.max(gaps))


def median_times(ours: Call, theirs: Call) -> tuple[float, float]:
    """In milliseconds, from at least two turns each, taken alternately."""
    our_times: list[float] = []
    their_times: list[float] = []
    rounds, deadline = 0, time.perf_counter() + RACE_SECONDS
    while rounds < 2 or time.perf_counter() < deadline:
        our_times += take_turn(ours)
        their_times += take_turn(theirs)
        rounds += 1
    return 1000 * float(np.median(our_times)), 1000 * float(np.median(their_times))
