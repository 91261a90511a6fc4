"""Inference, beside ONNX Runtime and OpenVINO."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import spool
from bench import models, peers
from bench.peers import ONNX_RUNTIME, OPENVINO, Feeds
from bench.races import Case, Rivals, races
from bench.suite import MismatchError
from bench.timing import THREADS, Call
from bench.work import Invocation

TITLE = "Inference, batch 1"
TOLERANCE = 1e-4
"""As a share of the largest output, like the two below."""
PEER_TOLERANCE = 1e-3
"""Tells whether OpenVINO computes the same thing, and in fp32."""
INT8_TOLERANCE = 0.1
"""An activation that rounds the other way moves by a whole step. ONNX Runtime differs from itself
by up to 0.07 when its optimiser is turned off."""


@dataclass(frozen=True)
class Workload:
    name: str
    onnx: Callable[[], Path]
    inputs: Callable[[], Feeds]


def examples(name: str, model: models.Model, batch: int = 1) -> Workload:
    def inputs() -> Feeds:
        shape = batch, *model.example_shape
        return {model.input: np.random.default_rng(0).standard_normal(shape, np.float32)}

    return Workload(name, partial(model.onnx, training=False), inputs)


def sentences(tokens: int, batch: int = 1, file: str = "model") -> Workload:
    def inputs() -> Feeds:
        ids = np.random.default_rng(0).integers(1000, 30000, (batch, tokens))
        mask, segments = np.ones_like(ids), np.zeros_like(ids)
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": segments}

    size = f"{batch} x {tokens}" if batch > 1 else tokens
    return Workload(f"MiniLM-L6, {size} tokens", partial(models.minilm, file), inputs)


def check(
    ours: Sequence[NDArray[Any]],
    theirs: Sequence[NDArray[Any]],
    tolerance: float = TOLERANCE,
    what: str = "an output",
) -> None:
    for actual, expected in zip(ours, theirs, strict=True):
        if actual.shape != expected.shape:
            raise MismatchError(f"{what} has shape {actual.shape}, not {expected.shape}")
        error = np.abs(actual - expected).max() / np.abs(expected).max()
        if not error <= tolerance:
            raise MismatchError(f"{what} is off by {error:.1e} of its largest element")


def prepare(workload: Workload, *, int8: bool = False) -> Rivals:
    path, inputs = workload.onnx(), workload.inputs()
    ours = partial(spool.Session(path, threads=THREADS).run, None, inputs)
    oracle = partial(peers.onnx_runtime(path).run, None, inputs)
    check(ours(), oracle(), INT8_TOLERANCE if int8 else TOLERANCE)
    theirs: dict[str, Call] = {ONNX_RUNTIME: oracle}
    if not int8:
        theirs[OPENVINO] = second = peers.openvino(path, inputs)
        check(second(), oracle(), PEER_TOLERANCE, "an output of OpenVINO")
    return Rivals(ours, theirs, Invocation(path, inputs))


def cases(workloads: list[Workload], *, int8: bool = False) -> list[Case]:
    # The MLP mostly measures the cost of a call.
    return [Case(w.name, partial(prepare, w, int8=int8), w is not MLP) for w in workloads]


MLP = examples("MLP 784-256-128-10", models.MLP)
NAMED = [
    MLP,
    examples("ResNet-18", models.RESNET18),
    examples("ResNet-50", models.RESNET50),
    examples("MobileNetV2", models.MOBILENET_V2),
    sentences(128),
    sentences(16),
]
WIDER = [
    examples("EfficientNet-B0", models.EFFICIENTNET),
    examples("MobileNetV3-Large", models.MOBILENET_V3),
    examples("ResNeXt-50", models.RESNEXT50),
    examples("ShuffleNetV2", models.SHUFFLENET),
    examples("ConvNeXt-Femto", models.CONVNEXT),
    examples("DenseNet-121", models.DENSENET),
    examples("SqueezeNet 1.1", models.SQUEEZENET),
    examples("DeiT-Tiny", models.DEIT),
    examples("U-Net, transposed, 160 x 160", models.UNET),
    examples("U-Net, bilinear, 112 x 176", models.BILINEAR_UNET),
    examples("LSTM, 2 x 256 units, 100 steps", models.LSTM),
    examples("GRU, 192 units, 8 x 50 steps", models.GRU, batch=8),
    examples("ResNet-18, batch 8", models.RESNET18, batch=8),
    sentences(48, batch=8),
    examples("MobileNetV2, 199 x 257", models.MOBILENET_V2.resized(3, 199, 257)),
]
QUANTISED = [sentences(*size, "model_quantized") for size in [(128, 1), (16, 1), (48, 8)]]

TABLE = races(TITLE, cases(NAMED), turns_a_round=2)
WIDER_TABLE = races("Inference, wider set", cases(WIDER))
INT8_TABLE = races("Inference, int8", cases(QUANTISED, int8=True))
