"""A model in PyTorch, and its ONNX file, which is kept until its own definition changes."""

import hashlib
import importlib.metadata
import inspect
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import torch
from torch import nn

CACHE = Path(__file__).parents[1] / ".cache" / "models" / f"torch-{torch.__version__}"


@dataclass(frozen=True)
class Model:
    name: str
    example_shape: tuple[int, ...]
    construct: Callable[[], nn.Module]
    input: str = "image"
    dtype: torch.dtype = torch.float32

    def module(self, *, training: bool) -> nn.Module:
        """With the same weights each time."""
        torch.manual_seed(0)
        return self.construct().train(training)

    def resized(self, *example_shape: int) -> Self:
        name = f"{self.name}-{'x'.join(map(str, example_shape))}"
        return replace(self, name=name, example_shape=example_shape)

    def onnx(self, *, training: bool) -> Path:
        path = CACHE / f"{self.name}-{'training' if training else 'inference'}.onnx"
        stamp, wanted = path.with_suffix(".digest"), digest(self)
        if not (path.exists() and stamp.exists() and stamp.read_text() == wanted):
            print(f"  exporting {path.name}", file=sys.stderr)
            CACHE.mkdir(parents=True, exist_ok=True)
            stamp.unlink(missing_ok=True)
            export(self, path, training=training)
            stamp.write_text(wanted)  # Last, so that an interrupted export is made again.
        return path


def export(model: Model, path: Path, *, training: bool) -> None:
    """Writes the model's input -> "logits", with a free batch size."""
    modes = torch.onnx.TrainingMode
    with warnings.catch_warnings(action="ignore"):  # The TorchScript exporter is deprecated.
        torch.onnx.export(
            model.module(training=training),
            (torch.zeros(2, *model.example_shape, dtype=model.dtype),),
            str(path),
            input_names=[model.input],
            output_names=["logits"],
            dynamic_axes={model.input: {0: "batch"}, "logits": {0: "batch"}},
            training=modes.TRAINING if training else modes.EVAL,
            do_constant_folding=not training,
            opset_version=17,
            dynamo=False,
        )


def digest(model: Model) -> str:
    versions = map(importlib.metadata.version, ["torchvision", "timm"])
    parts = [*versions, inspect.getsource(export), *definition(model, set())]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


def definition(thing: object, seen: set[object]) -> Iterator[str]:
    """The text of a value: for code of this package, its source and that of what it mentions."""
    parts: list[object] = []
    if isinstance(thing, int | float | str | tuple | torch.dtype):
        yield repr(thing)
    elif isinstance(thing, Model):
        parts = list(vars(thing).values())
    elif isinstance(thing, partial):
        parts = [thing.func, *thing.args, *thing.keywords.items()]
    elif inspect.isfunction(thing) or inspect.isclass(thing):
        yield thing.__qualname__
        if thing in seen or not thing.__module__.startswith(f"{__package__}."):
            return
        seen.add(thing)
        yield (source := inspect.getsource(thing))
        scope = vars(sys.modules[thing.__module__])
        parts = [scope[word] for word in re.findall(r"\b[A-Za-z]\w*", source) if word in scope]
        parts += [cell.cell_contents for cell in getattr(thing, "__closure__", None) or ()]
    for part in parts:
        yield from definition(part, seen)
