"""Compiles models to tapes, and runs and trains them."""

import importlib as _importlib
import typing as _typing

from spool import _ops, nn
from spool._compile import compile
from spool._control import cond, host_call, scan, while_loop
from spool._core import (
    SGD,
    Adam,
    AdamW,
    Cancelled,
    Dataset,
    Epoch,
    Error,
    Evaluation,
    LimitExceeded,
    Location,
    ModelPort,
    Port,
    RunOptions,
    Signature,
    Size,
    Stop,
    Tape,
    Tensor,
    __version__,
    devices,
    gpu_counters,
    limits,
    set_limit,
)
from spool._jit import jit
from spool._onnx_runtime import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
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
    "Cancelled",
    "CrossEntropy",
    "Dataset",
    "Dim",
    "Epoch",
    "Error",
    "Evaluation",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "LimitExceeded",
    "Location",
    "Lora",
    "ModelMetadata",
    "ModelPort",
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
    "limits",
    "map_tensors",
    "nn",
    "on_device",
    "scan",
    "set_default_logger_severity",
    "set_limit",
    "tensor",
    "value_and_grad",
    "while_loop",
]
__all__ += _ops.__all__

if _typing.TYPE_CHECKING:  # To a checker, `__getattr__` would make every misspelling a module.
    from spool import backend as backend
else:

    def __getattr__(name: str) -> object:
        if name == "backend":  # It imports onnx, which nothing else needs.
            return _importlib.import_module("spool.backend")
        raise AttributeError(f"module 'spool' has no attribute {name!r}")
