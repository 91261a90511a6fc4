"""Compiles models to tapes, and runs and trains them."""

from importlib import import_module
from types import ModuleType

from spool._compile import compile
from spool._core import SGD, Adam, AdamW, Epoch, Error, Port, Signature, Tape, __version__, devices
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
from spool._session import ModelMetadata, Session
from spool._trainer import Trainer

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Epoch",
    "Error",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "Port",
    "RunOptions",
    "Session",
    "SessionOptions",
    "Signature",
    "Tape",
    "Trainer",
    "__version__",
    "compile",
    "devices",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]


def __getattr__(name: str) -> ModuleType:
    if name == "backend":  # It imports onnx, which nothing else needs.
        return import_module("spool.backend")
    raise AttributeError(f"module 'spool' has no attribute {name!r}")
