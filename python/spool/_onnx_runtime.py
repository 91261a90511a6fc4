"""The names by which a program written for ONNX Runtime makes its session.

Spool has no counterpart for most of the settings, and none of those bears on the results, so they
are accepted and ignored.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from spool import _core
from spool._compile import Model, compile
from spool._session import PROVIDERS, Session

Providers = Sequence[str | tuple[str, object]]


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class SessionOptions:
    """Only `intra_op_num_threads` and the free dimensions are heeded."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: object = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: object = ExecutionMode.ORT_SEQUENTIAL
    execution_order: object = None
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = ""
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _dims: dict[str, int] = field(default_factory=dict, init=False)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._dims[name] = size

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Ignored."""


class InferenceSession(Session):
    """A `Session` that is constructed as ONNX Runtime's is.

    Args:
        path_or_bytes: What `Session` takes.
        sess_options: Spool's or ONNX Runtime's.
        providers: The first that is available is used, on the adapter that its `device_id`
            gives. By default, the CPU.
        provider_options: Ignored.
        **options: Those of `Session`'s that ONNX Runtime lacks, such as `state` and the limits.
            Others are ignored.
    """

    def __init__(
        self,
        path_or_bytes: Model | _core.Tape,
        sess_options: object = None,
        providers: Providers | None = None,
        provider_options: object = None,
        **options: Any,
    ) -> None:
        dims = getattr(sess_options, "_dims", None)
        if dims and not isinstance(path_or_bytes, _core.Tape):
            path_or_bytes = compile(path_or_bytes, dims=dims)
        threads = getattr(sess_options, "intra_op_num_threads", 0)
        known = {"state", "imports", "max_memory", "max_call_depth", "max_steps", "trap_nan"}
        own = {name: value for name, value in options.items() if name in known}
        super().__init__(path_or_bytes, device=device_for(providers), threads=threads, **own)
        self._options = sess_options or SessionOptions()

    def get_session_options(self) -> object:
        return self._options

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: {} for name in self.get_providers()}

    def set_providers(
        self, providers: Providers | None = None, provider_options: object = None
    ) -> None:
        if device_for(providers) != self._device:
            raise _core.Error("a session stays on its device; make another with these providers")

    def disable_fallback(self) -> None:
        """Spool never falls back to another device."""


def device_for(providers: Providers | None) -> str:
    devices = {provider: device for device, provider in PROVIDERS.items()}
    absent = []
    for entry in providers or [PROVIDERS["cpu"]]:
        name, options = (entry, None) if isinstance(entry, str) else entry
        if name not in devices:
            absent.append(f"{name}: Spool has no such provider")
            continue
        adapter = int(options.get("device_id", 0)) if isinstance(options, Mapping) else 0
        device = f"{devices[name]}:{adapter}" if adapter else devices[name]
        try:
            _core.check_device(device)
        except _core.Error as error:
            absent.append(f"{name}: {error}")
        else:
            return device
    raise _core.Error("\n  ".join(["none of the providers is available:", *absent]))


def get_available_providers() -> list[str]:
    """`devices()`, by the names that `InferenceSession` takes."""
    return [PROVIDERS[device] for device in _core.devices()]


def get_all_providers() -> list[str]:
    return list(PROVIDERS.values())


def get_device() -> str:
    return "GPU" if "cuda" in _core.devices() else "CPU"


def set_default_logger_severity(level: int) -> None:
    """Spool logs nothing."""
