"""The interface of `onnx.backend`, as `onnx.backend.test.BackendTest` takes it. Needs onnx."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from spool import _core
from spool._compile import Model
from spool._session import Session

__all__ = ["BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class BackendRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, session: Session) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a mapping, a list in the order of the model's inputs, or a lone array.

        The results go by position or by name.
        """
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            ports = self.session.get_inputs() + self.session.get_overridable_initializers()
            if len(values) > len(ports):
                raise _core.Error(f"the model takes {len(ports)} inputs, not {len(values)}")
            inputs = {port.name: value for port, value in zip(ports, values, strict=False)}
        names = [port.name for port in self.session.get_outputs()]
        return base.namedtupledict("Outputs", names)(*self.session.run(None, inputs))


def supports_device(device: str) -> bool:
    """ONNX's "CPU" or "CUDA:0", or one of `spool.devices()`."""
    try:
        _core.check_device(_device(device))
    except _core.Error:
        return False
    return True


def is_compatible(model: Model, device: str = "CPU", **kwargs: Any) -> bool:
    """Whether the device is there. What a model lacks is for `prepare` to list."""
    return supports_device(device)


def prepare(model: Model, device: str = "CPU", *, threads: int = 0, **kwargs: Any) -> BackendRep:
    return BackendRep(Session(model, device=_device(device), threads=threads))


def run_model(model: Model, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any] | Mapping[str, Any],
    device: str = "CPU",
    outputs_info: object = None,
    *,
    opset_version: int | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Runs one node. A list has an array for each input that the node does not leave out."""
    if not isinstance(inputs, Mapping):
        names = [name for name in node.input if name]
        if len(inputs) != len(names):
            raise _core.Error(f"the node takes {len(names)} inputs, not {len(inputs)}")
        inputs = dict(zip(names, inputs, strict=True))
    arrays = {name: np.asarray(value) for name, value in inputs.items()}
    make = onnx.helper
    graph = make.make_graph(
        [node],
        node.op_type,
        [
            make.make_tensor_value_info(name, make.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ],
        [make.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    opsets = {node.domain: 1, "": opset_version or onnx.defs.onnx_opset_version()}
    model = make.make_model(graph, opset_imports=[make.make_opsetid(*o) for o in opsets.items()])
    return run_model(model, arrays, device, **kwargs)


def _device(name: str) -> str:
    return name.lower().removesuffix(":0")
