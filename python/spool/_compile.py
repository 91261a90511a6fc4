import os
from collections.abc import Mapping
from typing import Protocol, runtime_checkable

from spool import _core


@runtime_checkable
class ModelProto(Protocol):
    """An `onnx.ModelProto`, without the need to import onnx."""

    def SerializeToString(self) -> bytes: ...  # noqa: N802


Model = str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto


def source_of(model: Model) -> str | os.PathLike[str] | bytes:
    """The model's path or its bytes."""
    if isinstance(model, str | os.PathLike):
        return model
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if isinstance(model, ModelProto):
        return model.SerializeToString()
    raise _core.Error(f"a model is a path, bytes or an onnx.ModelProto, not {type(model).__name__}")


def compile(
    model: Model, *, dims: Mapping[str, int] | None = None, optimize: bool = True
) -> _core.Tape:
    """Compiles an ONNX model to a tape. A model that is a tape already is loaded.

    Args:
        model: A path, bytes or an `onnx.ModelProto`.
        dims: Fixes free sizes by name, as in `{"batch": 1}`.
        optimize: Without it, only the passes that every tape needs are run.
    """
    return _core.open_model(source_of(model), dict(dims or {}), optimize)


def tape_of(model: Model | _core.Tape) -> _core.Tape:
    return model if isinstance(model, _core.Tape) else compile(model)
