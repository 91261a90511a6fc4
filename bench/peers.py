"""The runtimes that inference is timed beside."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime
from numpy.typing import NDArray

from bench.timing import THREADS

Feeds = dict[str, NDArray[Any]]

ONNX_RUNTIME = "ONNX Runtime"
OPENVINO = "OpenVINO"


def onnx_runtime(model: Path | bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def openvino(path: Path, inputs: Feeds) -> Callable[[], list[NDArray[Any]]]:
    """Its fastest call: sizes are fixed, inputs are in place already, and results stay in place."""
    # Importing OpenVINO reports to Intel, unless this package cannot be imported.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    library = importlib.import_module("openvino")

    core = library.Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",  # Or else bf16, where the processor has it.
        "INFERENCE_NUM_THREADS": THREADS,
        "ENABLE_HYPER_THREADING": True,  # Or else one thread, if the two share a core.
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    for name, array in inputs.items():
        request.get_tensor(name).data[...] = array

    def call() -> list[NDArray[Any]]:
        return list(request.infer(share_outputs=True).values())

    return call
