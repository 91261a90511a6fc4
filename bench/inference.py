"""Inference at batch 1, beside ONNX Runtime."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

import spool
from bench import models
from bench.suite import Case, MismatchError, Suite
from bench.timing import THREADS, Rivals

TOLERANCE = 1e-4
"""As a share of the largest output."""


def onnx_runtime(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def check(ours: Sequence[NDArray[Any]], theirs: Sequence[NDArray[Any]]) -> None:
    for actual, expected in zip(ours, theirs, strict=True):
        if actual.shape != expected.shape:
            raise MismatchError(f"an output has shape {actual.shape}, not {expected.shape}")
        error = np.abs(actual - expected).max() / np.abs(expected).max()
        if not error <= TOLERANCE:
            raise MismatchError(f"an output is off by {error:.1e} of its largest element")


def prepare(path: Path, inputs: dict[str, NDArray[Any]]) -> Rivals:
    ours, peer, twin = spool.Session(path, threads=THREADS), onnx_runtime(path), onnx_runtime(path)
    check(ours.run(None, inputs), peer.run(None, inputs))
    return Rivals(*(partial(session.run, None, inputs) for session in (ours, peer, twin)))


def classify(model: models.Model) -> Rivals:
    image = np.random.default_rng(0).standard_normal((1, *model.example_shape), np.float32)
    return prepare(model.onnx(training=False), {"image": image})


def embed(tokens: int) -> Rivals:
    ids = np.random.default_rng(0).integers(1000, 30000, (1, tokens))
    mask, segments = np.ones_like(ids), np.zeros_like(ids)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": segments}
    return prepare(models.minilm(), inputs)


SUITE = Suite(
    "Inference, batch 1",
    f"ONNX Runtime {onnxruntime.__version__}",
    [
        # It mostly measures the cost of a call.
        Case("MLP 784-256-128-10", partial(classify, models.MLP), in_mean=False),
        Case("ResNet-18", partial(classify, models.RESNET18)),
        Case("ResNet-50", partial(classify, models.RESNET50)),
        Case("MobileNetV2", partial(classify, models.MOBILENET_V2)),
        Case("MiniLM-L6, 128 tokens", partial(embed, 128)),
        Case("MiniLM-L6, 16 tokens", partial(embed, 16)),
    ],
)
