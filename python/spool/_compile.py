import os
from collections.abc import Iterable, Mapping
from types import MethodType
from typing import Any, Protocol, TypeVar, runtime_checkable

from numpy.typing import ArrayLike

from spool import _core
from spool._tracing import Declared, Function, with_weights
from spool._trees import Container, map_tensors
from spool.nn import Module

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


def names(given: str | Iterable[str], argument: str) -> list[str]:
    if not isinstance(given, Iterable):
        kind = type(given).__name__
        raise _core.Error(f"{argument} must be a name or a list of names, not {kind}")
    return [given] if isinstance(given, str) else list(given)


def compile(
    model: Model | Function | Mapping[str, Function],
    *,
    dims: Mapping[str, int] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    inputs: Mapping[str, Any] | None = None,
    optimize: bool = True,
    keep: str | Iterable[str] = (),
    skip_passes: str | Iterable[str] = (),
    weights: str | None = None,
) -> _core.Tape:
    """Compiles a model or functions to a tape. A model that is a tape already is loaded.

    Args:
        model: A function or a module, which becomes "predict", or several by name. A module or
            its method is compiled as after `eval()`. Or ONNX: a path, bytes or an
            `onnx.ModelProto`. External data needs a path.
        dims: Fixes free sizes by name, as in `{"batch": 1}`.
        constants: Fixes an ONNX model's inputs, or replaces initialisers. The tape takes neither.
        inputs: Declares inputs, as in `{"x": "f32[batch, 3]"}`. For functions, these are their
            parameters: types or example tensors, which may be nested, for all of them or under the
            name of one. For ONNX, that gives a rank to an input without one, and makes the tape
            take an optional input or an overridable initialiser.
        optimize: Without it, only the passes that every tape needs are run.
        keep: Inner values that become further outputs: their names, in which `*` stands for any
            text. A function names a value with `tensor(value, name=...)`.
        skip_passes: Passes to leave out, by the names that `spool check` shows.
        weights: Stores the constant weights of products and convolutions, and tables of embeddings,
            as "f16", "bf16", "int8", "int4" or "mxfp4". By default they stay as they are.
    """
    if not isinstance(weights, str | None):
        raise _core.Error(
            f"weights must name a format such as 'int8', not {type(weights).__name__}"
        )
    optimize, weights = bool(optimize), weights or ""
    kept, skipped = names(keep, "keep"), names(skip_passes, "skip_passes")
    if callable(model) or isinstance(model, Mapping):
        functions = dict(model) if isinstance(model, Mapping) else {"predict": model}
        declared = Declared(entries(inputs, "inputs"), functions, entries(dims, "dims"))
        fixed = entries(constants, "constants")
        return compile_functions(functions, declared, fixed, optimize, kept, skipped, weights)
    return _core.open_model(
        source_of(model),
        entries(dims, "dims"),
        optimize,
        entries(constants, "constants"),
        entries(inputs, "inputs"),
        kept,
        skipped,
        weights,
    )


def compile_functions(
    functions: dict[str, Any],
    declared: Declared,
    constants: dict[str, Any],
    optimize: bool,
    keep: list[str],
    skipped: list[str],
    weights: str,
) -> _core.Tape:
    if not functions:
        raise _core.Error("there are no functions to compile")
    if constants:
        raise _core.Error("constants are for ONNX models; use functools.partial on a function")
    graphs = []
    for name, function in functions.items():
        if not isinstance(name, str) or not callable(function):
            raise _core.Error(f"functions must map names to functions: {name!r}, {function!r}")
        if isinstance(function, Container):
            function = for_inference(with_weights(function))
        elif isinstance(function, MethodType) and isinstance(function.__self__, Container):
            function = MethodType(function.__func__, for_inference(function.__self__))
        graphs.append((name, declared.trace(name, function, declared.arguments(name, function))[0]))
    declared.check_inputs_are_read()
    declared.check_dims_are_read()
    return _core.compile_graphs(graphs, {}, optimize, keep, skipped, weights)


def for_inference(module: Any) -> Any:
    """A copy that has left training mode."""
    return map_tensors(lambda x: x, module).eval() if isinstance(module, Module) else module


def tape_of(model: Model | _core.Tape) -> _core.Tape:
    return model if isinstance(model, _core.Tape) else compile(model)
