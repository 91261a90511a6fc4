"""PyTorch's two ONNX exporters, called in the same way."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

Examples = Mapping[str, tuple[Any, Mapping[int, str]]]
"""For each input, in the order of the module's arguments: a tensor, and names for its free axes."""


class Forward(torch.nn.Module):  # type: ignore[misc]
    """A function of tensors as a module. `model` holds the weights that the function uses."""

    def __init__(self, function: Callable[..., Any], model: Any = None) -> None:
        super().__init__()
        self.function, self.model = function, model

    def forward(self, *tensors: Any) -> Any:
        return self.function(*tensors)


def torchscript(
    module: Any, inputs: Examples, outputs: Sequence[str] | None, path: Path, opset: int = 17
) -> None:
    """Writes one file. The module is traced, unless it has been scripted."""
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            module.eval(),
            tuple(tensor for tensor, _ in inputs.values()),
            str(path),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes={name: dict(axes) for name, (_, axes) in inputs.items()},
            opset_version=opset,
            dynamo=False,
        )


def dynamo(
    module: Forward,
    inputs: Examples,
    outputs: Sequence[str] | None,
    path: Path,
    opset: int | None = None,
) -> None:
    """Writes the graph, and beside it a file of weights. No example's free size may be 0 or 1."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    arguments = tuple(tensor for tensor, _ in inputs.values())
    free = tuple(dict(axes) for _, axes in inputs.values())
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            module.eval(),
            arguments,
            str(path),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=(free,),  # `Forward` takes them all as one argument.
            opset_version=opset,
            external_data=True,
            dynamo=True,
            verbose=False,
        )
