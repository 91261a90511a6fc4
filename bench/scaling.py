"""Time and attention's memory, at ten times the batch or the length."""

from collections.abc import Callable
from functools import partial
from typing import Any

import spool
from bench import models, probes, training
from bench.inference import Workload, examples, sentences
from bench.process import fresh
from bench.suite import plain
from bench.timing import THREADS, Call, race
from bench.work import Invocation, Work

FACTORS = 1, 10
LENGTH = 512

Sized = Callable[[int], tuple[Call, Invocation]]
"""Takes a factor."""


def session_call(invocation: Invocation) -> tuple[Call, Invocation]:
    session = spool.Session(invocation.model, threads=THREADS)
    return partial(session.run, None, dict(invocation.inputs)), invocation


def inferring(sized: Callable[[int], Workload], factor: int) -> tuple[Call, Invocation]:
    workload = sized(factor)
    return session_call(Invocation(workload.onnx(), workload.inputs()))


def attending(function: Callable[..., Any], factor: int) -> tuple[Call, Invocation]:
    inputs = probes.attention_inputs(factor * LENGTH)
    return session_call(Invocation(probes.attention_tape(function), inputs))


def stepping(task: training.Task, factor: int) -> tuple[Call, Invocation]:
    return training.spool_step(task.model, task.data(task.model, factor * task.batch_size))


def time_growth(sized: Sized, rounds: int) -> list[str]:
    calls, invocations = zip(*map(sized, FACTORS), strict=True)
    short, long = (timing.median for timing in race(calls, 1 + rounds // 2))
    little, much = (Work.of(invocation).flops for invocation in invocations)
    time, arithmetic = long / short, much / little
    growth = [f"{time:.1f}", f"{arithmetic:.1f}", f"{time / arithmetic:.2f}"]
    return [f"{short:.1f}", f"{long:.1f}", *growth]


def memory_growth(function: Callable[..., Any], _rounds: int) -> list[str]:
    peaks = []
    for factor in FACTORS:
        with fresh() as process:
            peaks.append(process.submit(probes.attention_peak, function, factor * LENGTH).result())
    little, much = peaks
    return [f"{little:.1f}", f"{much:.1f}", f"{much / little:.1f}" if little > 0 else ""]


def lstm(factor: int) -> Workload:
    steps, features = models.LSTM.example_shape
    return examples("", models.LSTM.resized(factor * steps, features))


GROWING: dict[str, Sized] = {
    "ResNet-18, batch 1": partial(inferring, partial(examples, "", models.RESNET18)),
    "MobileNetV2, batch 1": partial(inferring, partial(examples, "", models.MOBILENET_V2)),
    "MiniLM-L6, batch 1 of 128 tokens": partial(inferring, partial(sentences, 128)),
    "MiniLM-L6, length 48": partial(inferring, lambda factor: sentences(48 * factor)),
    "LSTM, length 100": partial(inferring, lstm),
    f"Attention, length {LENGTH}": partial(attending, probes.unmasked),
    f"Causal attention, length {LENGTH}": partial(attending, probes.causal),
    "A step of the CNN, batch 64": partial(stepping, training.CNN),
    "A step of the GPT, batch 16": partial(stepping, training.GPT),
}

TIME = plain(
    "Scaling of time",
    ["As named, ms", "At ten times, ms", "Time grows by", "Arithmetic grows by", "Ratio"],
    {name: partial(time_growth, sized) for name, sized in GROWING.items()},
)
MEMORY = plain(
    "Scaling of attention's memory",
    [*(f"Length {factor * LENGTH:,}, MiB" for factor in FACTORS), "Grows by"],
    {
        "Without a mask": partial(memory_growth, probes.unmasked),
        "Written as products and softmax": partial(memory_growth, probes.written_out),
        "Causal": partial(memory_growth, probes.causal),
        "Causal, with its gradients": partial(memory_growth, probes.gradients),
    },
)
