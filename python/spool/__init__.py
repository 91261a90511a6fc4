"""Compiles models to tapes, and runs and trains them."""

from importlib import import_module
from types import ModuleType

from spool import _ops, nn
from spool._compile import compile
from spool._control import cond, host_call, scan, while_loop
from spool._core import (
    SGD,
    Adam,
    AdamW,
    Dataset,
    Epoch,
    Error,
    Evaluation,
    Location,
    Port,
    Signature,
    Size,
    Stop,
    Tape,
    Tensor,
    __version__,
    devices,
    gpu_counters,
)
from spool._jit import jit
from spool._onnx_runtime import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    RunOptions,
    SessionOptions,
    get_all_providers,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from spool._ops import *  # noqa: F403
from spool._session import ModelMetadata, Session
from spool._settings import CrossEntropy, Lora, Schedule
from spool._tensor import on_device, tensor
from spool._trainer import Trainer
from spool._transforms import grad, value_and_grad
from spool._trees import Dim, collect_dims, map_tensors

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "CrossEntropy",
    "Dataset",
    "Dim",
    "Epoch",
    "Error",
    "Evaluation",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "Location",
    "Lora",
    "ModelMetadata",
    "Port",
    "RunOptions",
    "Schedule",
    "Session",
    "SessionOptions",
    "Signature",
    "Size",
    "Stop",
    "Tape",
    "Tensor",
    "Trainer",
    "__version__",
    "collect_dims",
    "compile",
    "cond",
    "devices",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "gpu_counters",
    "grad",
    "host_call",
    "jit",
    "map_tensors",
    "nn",
    "on_device",
    "scan",
    "set_default_logger_severity",
    "tensor",
    "value_and_grad",
    "while_loop",
]
__all__ += _ops.__all__


def __getattr__(name: str) -> ModuleType:
    if name == "backend":  # It imports onnx, which nothing else needs.
        return import_module("spool.backend")
    raise AttributeError(f"module 'spool' has no attribute {name!r}")
