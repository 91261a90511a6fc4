from collections.abc import Mapping
from dataclasses import dataclass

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
        max_memory: The most bytes in one tensor, or in a call's workspace. 0 means all of RAM.
        max_steps: The most instructions in one call, which ends an endless loop. 0 means any.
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
        max_steps: int = 0,
    ) -> None:
        if not all(isinstance(most, int) and 0 <= most < 2**63 for most in (max_memory, max_steps)):
            raise _core.Error(f"a limit must be a count: {max_memory!r}, {max_steps!r}")
        if not isinstance(device, str) or not hasattr(threads, "__index__"):
            raise _core.Error(f"device must be a name and threads a count: {device!r}, {threads!r}")
        source = model if isinstance(model, _core.Tape) else source_of(model)
        super().__init__(source, device, threads, entries(state, "state"), max_memory, max_steps)
        self._device = device
        self._bound: list[Function] = []  # The extension only borrows them.
        for name, function in entries(imports, "imports").items():
            self.bind(name, function)

    def bind(self, name: str, function: Function) -> None:
        """Supplies an import. It takes arrays, and gives one, a tuple of them or None."""
        self._bound.append(function)
        self._bind(name, function)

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
