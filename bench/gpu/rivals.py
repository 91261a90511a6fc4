"""Each rival runs a case on a batch in the host's memory, and gives the result there."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import spool
from bench.gpu.cases import Batch, Case

Run = Callable[[Batch], Any]
"""Gives the model's output, or makes a training step and gives the loss."""
Load = Callable[[Case, Path | bytes], Run]
"""Is given the case's ONNX model too."""

EAGER_CALLS = 3
"""Before a graph is recorded: in them cuDNN picks its algorithms and AdamW makes its state."""


def with_spool(device: str, case: Case, onnx: Path | bytes) -> Run:
    if case.is_training:
        trainer = spool.Trainer(onnx, optimizer=spool.AdamW(), device=device)
        return lambda batch: trainer.step({"image": batch["image"]}, batch["labels"])
    session = spool.Session(onnx, device=device)
    return lambda batch: session.run(None, batch)[0]


def pytorch_function(device: str, case: Case, *, capturable: bool) -> Callable[..., Tensor]:
    """From tensors on the device to a tensor there."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    module = case.module().to(device)
    if not case.is_training:
        predict: Callable[..., Tensor] = torch.inference_mode()(module.__call__)
        return predict
    optimizer = torch.optim.AdamW(module.parameters(), fused=True, capturable=capturable)

    def step(images: Tensor, labels: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(module(images), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def eagerly(device: str, case: Case, _: Path | bytes) -> Run:
    function = pytorch_function(device, case, capturable=False)

    def run(batch: Batch) -> Any:
        inputs = (torch.from_numpy(array).to(device, non_blocking=True) for array in batch.values())
        return function(*inputs).cpu().numpy()

    return run


class Graphed:
    """The first calls are eager. The next records a CUDA graph, and all from then on replay it."""

    def __init__(self, case: Case, _: Path | bytes) -> None:
        self.stream = torch.cuda.Stream()  # The default stream cannot be recorded.
        torch.cuda.set_stream(self.stream)
        self.function = pytorch_function("cuda", case, capturable=True)
        self.inputs = [torch.from_numpy(array).cuda() for array in case.batches()[0].values()]
        self.graph = torch.cuda.CUDAGraph()
        self.calls = 0

    def __call__(self, batch: Batch) -> Any:
        for tensor, array in zip(self.inputs, batch.values(), strict=True):
            tensor.copy_(torch.from_numpy(array), non_blocking=True)
        self.calls += 1
        if self.calls <= EAGER_CALLS:
            return self.function(*self.inputs).cpu().numpy()
        if self.calls == EAGER_CALLS + 1:
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.output = self.function(*self.inputs)
        self.graph.replay()
        return self.output.cpu().numpy()
