"""The models, in PyTorch and as ONNX files. Each is the same on every run."""

import hashlib
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import torchvision
from huggingface_hub import hf_hub_download
from torch import nn

# An exported file holds for one version of PyTorch and of the definitions below.
DIGEST = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]
CACHE = Path(__file__).parents[1] / ".cache" / "models" / f"{torch.__version__}-{DIGEST}"


def export(module: nn.Module, example_shape: tuple[int, ...], path: Path) -> None:
    """Writes "image" -> "logits" with a free batch size, in the module's present mode."""
    modes = torch.onnx.TrainingMode
    with warnings.catch_warnings(action="ignore"):  # The TorchScript exporter is deprecated.
        torch.onnx.export(
            module,
            (torch.zeros(2, *example_shape),),
            str(path),
            input_names=["image"],
            output_names=["logits"],
            dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
            training=modes.TRAINING if module.training else modes.EVAL,
            do_constant_folding=not module.training,
            opset_version=17,
            dynamo=False,
        )


@dataclass(frozen=True)
class Model:
    name: str
    example_shape: tuple[int, ...]
    construct: Callable[[], nn.Module]

    def module(self, *, training: bool) -> nn.Module:
        torch.manual_seed(0)
        return self.construct().train(training)

    def onnx(self, *, training: bool) -> Path:
        path = CACHE / f"{self.name}-{'training' if training else 'inference'}.onnx"
        if not path.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(".part")
            export(self.module(training=training), self.example_shape, draft)
            draft.replace(path)
        return path


def mlp() -> nn.Module:
    return nn.Sequential(
        nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
    )


def cnn() -> nn.Module:
    def stage(before: int, after: int) -> list[nn.Module]:
        conv = nn.Conv2d(before, after, 3, padding=1)
        return [conv, nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)]

    head = [nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)]
    return nn.Sequential(*stage(1, 32), *stage(32, 64), *head)


def vision(name: str) -> Model:
    """A torchvision model with random weights, whose batch norms fit their inputs.

    With the initial statistics the signal would explode or die out on its way through, and
    agreement on the output would say little about the layers.
    """
    shape = (3, 224, 224)

    def construct() -> nn.Module:
        module = torchvision.models.get_model(name).train()
        for layer in module.modules():
            if isinstance(layer, nn.BatchNorm2d):
                nn.init.uniform_(layer.weight, 0.5, 1.0)
                nn.init.normal_(layer.bias, 0.2, 0.2)
                layer.momentum = 1.0
        with torch.no_grad():
            module(torch.randn(4, *shape))
        return module

    return Model(name, shape, construct)


def minilm() -> Path:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


MLP = Model("mlp", (784,), mlp)
CNN = Model("cnn", (1, 28, 28), cnn)
RESNET18 = vision("resnet18")
RESNET50 = vision("resnet50")
MOBILENET_V2 = vision("mobilenet_v2")
