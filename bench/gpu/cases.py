"""The benchmark's models on random data, so that nothing has to be downloaded."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from bench import inference, models, training
from bench.gpu import bert

Array = NDArray[Any]
Batch = dict[str, Array]
"""The model's inputs in order, and then the labels if it is trained."""


@dataclass(frozen=True)
class Case:
    name: str
    module: Callable[[], nn.Module]
    onnx: Callable[[], Path | bytes]
    draw: Callable[[np.random.Generator], Batch]
    is_training: bool = False

    def batches(self) -> list[Batch]:
        """The same each time. All are checked, and timed calls go round them."""
        random = np.random.default_rng(0)
        return [self.draw(random) for _ in range(training.CHECKED_STEPS if self.is_training else 5)]

    def check(self, actual: list[Any], expected: list[Any]) -> None:
        """Raises `MismatchError` unless the results of the batches agree."""
        if self.is_training:
            training.check(actual, expected)
        else:
            inference.check(actual, expected)


def of_model(
    name: str, model: models.Model, draw: Callable[[np.random.Generator], Batch], *, training: bool
) -> Case:
    module, onnx = (partial(make, training=training) for make in (model.module, model.onnx))
    return Case(name, module, onnx, draw, training)


def classify(name: str, model: models.Model) -> Case:
    def draw(random: np.random.Generator) -> Batch:
        return {"image": random.standard_normal((1, *model.example_shape), np.float32)}

    return of_model(name, model, draw, training=False)


def embed(tokens: int) -> Case:
    def draw(random: np.random.Generator) -> Batch:
        ids = random.integers(1000, 30000, (1, tokens))
        return dict(zip(bert.INPUTS, (ids, np.ones_like(ids), np.zeros_like(ids)), strict=True))

    return Case(f"MiniLM-L6, {tokens} tokens", bert.module, bert.onnx, draw)


def train(name: str, model: models.Model) -> Case:
    def draw(random: np.random.Generator) -> Batch:
        images = random.random((training.BATCH_SIZE, *model.example_shape), np.float32)
        return {"image": images, "labels": random.integers(0, 10, training.BATCH_SIZE)}

    return of_model(name, model, draw, training=True)


SUITES = {
    inference.TITLE: [
        classify("MLP 784-256-128-10", models.MLP),
        classify("ResNet-18", models.RESNET18),
        classify("ResNet-50", models.RESNET50),
        classify("MobileNetV2", models.MOBILENET_V2),
        embed(128),
        embed(16),
    ],
    f"{training.TITLE}, batch {training.BATCH_SIZE}": [
        train("MLP 784-256-128-10", models.MLP),
        train("CNN", models.CNN),
    ],
}
