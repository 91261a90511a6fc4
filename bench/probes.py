"""Measurements that each need a new process. This module leaves PyTorch out, to start quickly."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import spool
from bench.peers import Feeds, onnx_runtime
from bench.process import mebibytes, private_mebibytes, restart_peak
from bench.timing import THREADS

HEADS, HEAD_WIDTH = 4, 64

sessions: list[Any] = []
"""They live until the process ends."""


@dataclass(frozen=True)
class Start:
    milliseconds: float
    private_mebibytes: float
    mapped_mebibytes: float
    outputs: list[Any]


def start(path: Path, inputs: Feeds) -> Start:
    """Opens a tape in Spool or an ONNX file in ONNX Runtime, and calls it once."""
    private, resident, began = private_mebibytes(), mebibytes("VmRSS"), time.perf_counter()
    session = spool.Session(path, threads=THREADS) if path.suffix == ".tape" else onnx_runtime(path)
    outputs = session.run(None, inputs)
    seconds = time.perf_counter() - began
    sessions.append(session)
    private, resident = private_mebibytes() - private, mebibytes("VmRSS") - resident
    return Start(1000 * seconds, private, resident - private, outputs)


def proportional_mebibytes() -> float:
    """Resident memory, with each page divided among the processes that have it."""
    return mebibytes("Pss", "smaps_rollup")


def idle(path: Path, inputs: Feeds) -> list[float]:
    """The milliseconds of CPU that other threads use in each of the two seconds after a call."""

    def spent() -> float:
        return 1000 * (time.process_time() - time.thread_time())

    start(path, inputs)
    time.sleep(0.5)  # NumPy's own workers spin after the import.
    sessions[-1].run(None, inputs)
    marks = [spent()]
    for _ in range(2):
        time.sleep(1)
        marks.append(spent())
    return list(np.diff(marks).clip(0))


def unmasked(q: Any, k: Any, v: Any) -> Any:
    return spool.attention(q, k, v)


def causal(q: Any, k: Any, v: Any) -> Any:
    return spool.attention(q, k, v, causal=True)


def written_out(q: Any, k: Any, v: Any) -> Any:
    scores = q @ spool.transpose(k, (0, 1, 3, 2)) * HEAD_WIDTH**-0.5
    return spool.softmax(scores, axis=-1) @ v


def gradients(q: Any, k: Any, v: Any) -> Any:
    return spool.grad(lambda qkv: spool.sum(spool.square(causal(*qkv))))((q, k, v))


def attention_inputs(length: int) -> Feeds:
    shape = 3, 1, HEADS, length, HEAD_WIDTH
    return dict(
        zip("qkv", np.random.default_rng(0).standard_normal(shape, np.float32), strict=True)
    )


def attention_tape(function: Callable[..., Any]) -> spool.Tape:
    q, kv = (f"f32[1, {HEADS}, {length}, {HEAD_WIDTH}]" for length in ("queries", "keys"))
    return spool.compile(function, inputs={"q": q, "k": kv, "v": kv})


def attention_peak(function: Callable[..., Any], length: int) -> float:
    """The most mebibytes that a call adds, its results included."""
    session = spool.Session(attention_tape(function), threads=THREADS)
    session.run(None, attention_inputs(32))  # Brings in the code and the threads.
    inputs = attention_inputs(length)
    before = restart_peak()
    session.run(None, inputs)
    return mebibytes("VmHWM") - before
