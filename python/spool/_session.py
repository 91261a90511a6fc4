from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count

from spool import _core
from spool._compile import Model, entries, source_of
from spool._tracing import Function

PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    "reference": "ReferenceExecutionProvider",
    "webgpu": "WebGpuExecutionProvider",
    "cuda": "CUDAExecutionProvider",
}
"""The name of each device, in ONNX Runtime's manner."""


@dataclass(frozen=True)
class ModelMetadata:
    """What an ONNX model says about itself. Its tape carries this too."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class Breakpoints:
    """A session's callbacks. The extension only borrows this, so that Python can collect a callback
    that refers to its own session."""

    def __init__(self) -> None:
        self._keys = count()
        self._set: dict[int, tuple[str, Callable[[_core.Stop], object]]] = {}

    def __call__(self, key: int, stop: _core.Stop) -> None:
        if entry := self._set.get(key):
            entry[1](stop)

    def add(self, where: str, callback: Callable[[_core.Stop], object]) -> int:
        key = next(self._keys)
        self._set[key] = where, callback
        return key

    def keys(self, where: str | None) -> list[int]:
        return [key for key, entry in self._set.copy().items() if where in (None, entry[0])]

    def remove(self, keys: list[int]) -> None:
        for key in keys:
            self._set.pop(key, None)


class Session(_core.Session):
    """A model on a device, with the methods of ONNX Runtime's `InferenceSession`.

    Inputs are anything that NumPy or DLPack reads. Results are NumPy arrays that the caller owns.
    Calls release the GIL, and many threads may call one session.

    Args:
        model: A `Tape`, or what `compile` takes. An ONNX model that needs `constants`, `dims` or
            `inputs` to compile takes them from each call.
        device: One of `devices()`.
        threads: 0 means one for each core that the process may use.
        state: The outputs to feed back, and the inputs of the next call that take them, as in
            `{"present.*": "past_key_values.*"}`.
        imports: What `bind` takes, by name.
        max_memory: The most bytes that one call may hold. 0, here and in the next two, means the
            process's limit, as `limits()` gives it.
        max_call_depth: How deep the tape's functions may call each other.
        max_steps: The most work in one call, which ends an endless loop: a step for each
            instruction, and one more for each 2^20 operations of a launch.
        trap_nan: Fails a call at the first operation that makes a NaN, and names its node. Slow.
        optimize: As `compile` takes it. It has no bearing on a tape.
    """

    def __init__(
        self,
        model: Model | _core.Tape,
        *,
        device: str = "cpu",
        threads: int = 0,
        state: Mapping[str, str] | None = None,
        imports: Mapping[str, Function] | None = None,
        max_memory: int = 0,
        max_call_depth: int = 0,
        max_steps: int = 0,
        trap_nan: bool = False,
        optimize: bool = True,
    ) -> None:
        source = model if isinstance(model, _core.Tape) else source_of(model)
        links = entries(state, "state")
        limits = max_memory, max_call_depth, max_steps
        super().__init__(source, device, threads, links, *limits, bool(trap_nan), bool(optimize))
        self._device = device
        self._breakpoints = Breakpoints()
        self._bound: list[Function] = []  # The extension only borrows them.
        for name, function in entries(imports, "imports").items():
            self.bind(name, function)

    def bind(self, name: str, function: Function) -> None:
        """Supplies an import. It takes arrays, and gives one, a tuple of them or None."""
        self._bound.append(function)
        self._bind(name, function)

    def break_at(self, where: str, callback: Callable[[_core.Stop], object]) -> None:
        """Has every call stop at a place, and wait while `callback` looks at it.

        Args:
            where: A node or a value of the model, or a pattern of those in which `*` stands for
                any text: the call stops once that is computed. Or a function or "function:offset":
                it stops before that instruction.
            callback: Takes a `Stop`. What it raises ends the call, and comes through as itself. It
                cannot use this session.
        """
        if not callable(callback):
            raise _core.Error(f"the callback must be a function, not {type(callback).__name__}")
        key = self._breakpoints.add(where, callback)
        try:
            self._break_at(where, self._breakpoints, key)
        except BaseException:
            self._breakpoints.remove([key])
            raise

    def unbreak(self, where: str | None = None) -> None:
        """Removes the breakpoints that were set with this text; by default, all."""
        if where == "":
            raise _core.Error("no breakpoint was set at ''")
        keys = self._breakpoints.keys(where)
        self._unbreak("" if where is None else where)
        self._breakpoints.remove(keys)

    def get_providers(self) -> list[str]:
        return [PROVIDERS[self._device.partition(":")[0]]]

    def get_modelmeta(self) -> ModelMetadata:
        rest = self.metadata
        rest.pop("onnx.producer_version", None)
        return ModelMetadata(
            producer_name=rest.pop("onnx.producer_name", ""),
            graph_name=rest.pop("onnx.graph_name", ""),
            domain=rest.pop("onnx.domain", ""),
            description=rest.pop("onnx.description", ""),
            graph_description=rest.pop("onnx.graph_description", ""),
            version=int(rest.pop("onnx.version", "0")),
            custom_metadata_map=rest,
        )
