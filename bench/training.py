"""A training step at batch 64, beside eager PyTorch with its fused AdamW."""

import gzip
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

import spool
from bench import models
from bench.suite import Case, MismatchError, Suite
from bench.timing import THREADS, Rivals

DATA = Path("/usr/share/datasets/fashion-mnist")
BATCH_SIZE = 64
CHECKED_STEPS = 20
TOLERANCE = 1e-2
"""As a share of each loss. AdamW magnifies rounding: even a tiny gradient takes a full step."""

Batch = tuple[NDArray[np.float32], NDArray[np.int64]]
Step = Callable[[], float]
"""Trains on the next batch, and gives the loss."""


def fashion_mnist(model: models.Model) -> list[Batch]:
    """Real data, since on a few batches the gradients would fade into slow subnormal numbers."""

    def read(name: str, header_bytes: int) -> NDArray[np.uint8]:
        contents = gzip.decompress((DATA / name).read_bytes())
        return np.frombuffer(contents, np.uint8, offset=header_bytes)

    pixels = read("train-images-idx3-ubyte.gz", 16).reshape(-1, *model.example_shape)
    images = np.divide(pixels, 255, dtype=np.float32)
    labels = read("train-labels-idx1-ubyte.gz", 8).astype(np.int64)
    starts = range(0, len(labels) - BATCH_SIZE + 1, BATCH_SIZE)
    return [(images[at : at + BATCH_SIZE], labels[at : at + BATCH_SIZE]) for at in starts]


def spool_step(model: models.Model, batches: list[Batch]) -> Step:
    trainer = spool.Trainer(model.onnx(training=True), optimizer=spool.AdamW(), threads=THREADS)
    stream = itertools.cycle([({"image": images}, labels) for images, labels in batches])
    return lambda: trainer.step(*next(stream))


def pytorch_step(model: models.Model, batches: list[Batch]) -> Step:
    torch.set_num_threads(THREADS)
    module = model.module(training=True)
    optimizer = torch.optim.AdamW(module.parameters(), fused=True)
    stream = itertools.cycle([(torch.from_numpy(x), torch.from_numpy(y)) for x, y in batches])

    def step() -> float:
        images, labels = next(stream)
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(module(images), labels)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def check(ours: Sequence[float], theirs: Sequence[float]) -> None:
    for number, (actual, expected) in enumerate(zip(ours, theirs, strict=True), 1):
        if not abs(actual - expected) <= TOLERANCE * expected:
            raise MismatchError(f"the loss of step {number} is {actual}, not {expected}")


def prepare(model: models.Model) -> Rivals:
    batches = fashion_mnist(model)
    ours, peer, twin = (make(model, batches) for make in (spool_step, pytorch_step, pytorch_step))
    actual, expected, _ = ([step() for _ in range(CHECKED_STEPS)] for step in (ours, peer, twin))
    check(actual, expected)
    return Rivals(ours, peer, twin)


SUITE = Suite(
    f"Training step, batch {BATCH_SIZE}",
    f"PyTorch {torch.__version__}",
    [
        Case("MLP 784-256-128-10", partial(prepare, models.MLP)),
        Case("CNN", partial(prepare, models.CNN)),
    ],
)
