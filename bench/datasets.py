"""Real data to train on, since on a few batches the gradients would fade into subnormal numbers."""

import gzip
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench import models
from bench.networks import CHARACTERS

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
LICENCES = Path("/usr/share/common-licenses")
EXAMPLES = 16_000

Batch = tuple[NDArray[Any], NDArray[np.int64]]


def batches(inputs: NDArray[Any], labels: NDArray[np.int64], size: int) -> list[Batch]:
    starts = range(0, len(labels) - size + 1, size)
    return [(inputs[at : at + size], labels[at : at + size]) for at in starts]


def fashion_mnist(model: models.Model, size: int) -> list[Batch]:
    """For a model of 3 × 32 × 32 images, the first ones get a margin and three equal channels."""

    def read(name: str, header_bytes: int) -> NDArray[np.uint8]:
        contents = gzip.decompress((FASHION_MNIST / name).read_bytes())
        return np.frombuffer(contents, np.uint8, offset=header_bytes)

    pixels = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)
    if model.example_shape == models.SMALL:
        pixels = np.pad(pixels[:EXAMPLES], [(0, 0), (0, 0), (2, 2), (2, 2)]).repeat(3, axis=1)
    images = np.divide(pixels, 255, dtype=np.float32).reshape(-1, *model.example_shape)
    labels = read("train-labels-idx1-ubyte.gz", 8).astype(np.int64)
    return batches(images, labels[: len(images)], size)


def licences(model: models.Model, size: int) -> list[Batch]:
    """Random passages, in which each character is labelled with the next."""
    text = b"".join(path.read_bytes() for path in sorted(LICENCES.iterdir()))
    codes = np.frombuffer(text, np.uint8).astype(np.int64) - (ord(" ") - 1)
    codes[(codes < 0) | (codes >= CHARACTERS)] = 0
    [length] = model.example_shape
    starts = np.random.default_rng(0).integers(len(codes) - length, size=(EXAMPLES, 1))
    places = starts + np.arange(length)
    return batches(codes[places], codes[places + 1], size)
