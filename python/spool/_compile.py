import os
from collections.abc import Mapping
from typing import Protocol, TypeVar, runtime_checkable

from numpy.typing import ArrayLike

from spool import _core

T = TypeVar("T")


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
    if not isinstance(model, ModelProto):
        raise _core.Error(
            f"a model is a path, bytes or an onnx.ModelProto, not {type(model).__name__}"
        )
    try:
        return model.SerializeToString()
    except Exception as error:  # Each implementation of protobuf has its own.
        raise _core.Error(
            f"cannot serialise the model: {error}. If it is over 2 GB, write it with "
            "onnx.save(model, path, save_as_external_data=True) and pass the path"
        ) from error


def entries(mapping: Mapping[str, T] | None, argument: str) -> dict[str, T]:
    if not isinstance(mapping, Mapping | None):
        raise _core.Error(f"{argument} must be a mapping, not {type(mapping).__name__}")
    return dict(mapping or {})


def compile(
    model: Model,
    *,
    dims: Mapping[str, int] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    inputs: Mapping[str, str] | None = None,
    optimize: bool = True,
) -> _core.Tape:
    """Compiles an ONNX model to a tape. A model that is a tape already is loaded.

    Args:
        model: A path, bytes or an `onnx.ModelProto`. External data needs a path.
        dims: Fixes free sizes by name, as in `{"batch": 1}`.
        constants: Fixes inputs, or replaces initialisers. The tape does not take them.
        inputs: Declares inputs, as in `{"x": "f32[batch, 3]"}`. That gives a rank to one without,
            and makes the tape take an optional input or an overridable initialiser.
        optimize: Without it, only the passes that every tape needs are run.
    """
    return _core.open_model(
        source_of(model),
        entries(dims, "dims"),
        optimize,
        entries(constants, "constants"),
        entries(inputs, "inputs"),
    )


def tape_of(model: Model | _core.Tape) -> _core.Tape:
    return model if isinstance(model, _core.Tape) else compile(model)
