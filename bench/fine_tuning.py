"""Peak memory and time of fine-tuning steps, beside eager PyTorch, each in a fresh process."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import nn
from transformers import BertModel, GPT2LMHeadModel

import spool
from bench import models
from bench.process import fresh, mebibytes, restart_peak
from bench.suite import plain
from bench.timing import THREADS, Timing, wait_until_idle
from bench.training import Step, check

TITLE = "Fine-tuning step"
STEPS = 9
"""The first is not timed."""
RATE = 2e-5
RANK = 8

Batch = tuple[dict[str, NDArray[Any]], NDArray[Any]]


@dataclass(frozen=True)
class Job:
    name: str
    onnx: Callable[[], Path]
    module: Callable[[], nn.Module]
    """With the same weights, and those that do not train frozen."""
    batch: Callable[[np.random.Generator], Batch]
    loss: str = "cross_entropy"
    options: dict[str, Any] = field(default_factory=dict)


class FirstOutput(nn.Module):  # type: ignore[misc]
    """A model of `transformers`, without dropout, as an exported one is."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.eval()

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        names = ["input_ids", "attention_mask", "token_type_ids"]
        return self.model(**dict(zip(names, inputs, strict=False)), use_cache=False)[0]


class Adapted(nn.Module):  # type: ignore[misc]
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        inputs, outputs = layer.weight.shape
        self.layer = layer
        self.down = nn.Linear(inputs, RANK, bias=False)
        self.up = nn.Linear(RANK, outputs, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layer(x) + self.up(self.down(x) * 2)


def minilm() -> nn.Module:
    repository = "sentence-transformers/all-MiniLM-L6-v2"
    return FirstOutput(BertModel.from_pretrained(repository, add_pooling_layer=False))


def sentences(random: np.random.Generator) -> Batch:
    ids = random.integers(30522, size=(16, 128))
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    return inputs, random.standard_normal((*ids.shape, 384), np.float32)


def distilgpt2(**options: Any) -> nn.Module:
    return FirstOutput(GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", **options))


def distilgpt2_onnx() -> Path:
    path = models.CACHE / "distilgpt2-without-cache.onnx"
    if not path.exists():
        models.CACHE.mkdir(parents=True, exist_ok=True)
        axes = {0: "batch", 1: "tokens"}
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                distilgpt2(attn_implementation="eager"),
                tuple(torch.ones(2, 2, 3, dtype=torch.int64)),
                str(path.with_suffix(".part")),
                input_names=["input_ids", "attention_mask"],
                output_names=["logits"],
                dynamic_axes={"input_ids": axes, "attention_mask": axes, "logits": axes},
                opset_version=17,
                dynamo=False,
            )
        path.with_suffix(".part").replace(path)
    return path


def distilgpt2_adapted() -> nn.Module:
    module = distilgpt2().requires_grad_(False)
    for owner in list(module.modules()):
        for name in {"c_attn", "c_proj", "c_fc"} & dict(owner.named_children()).keys():
            setattr(owner, name, Adapted(getattr(owner, name)))
    return module


def text(random: np.random.Generator) -> Batch:
    ids = random.integers(50257, size=(8, 129))
    read, predicted = ids[:, :-1].copy(), ids[:, 1:].copy()
    return {"input_ids": read, "attention_mask": read * 0 + 1}, predicted


def classifier(name: str, model: models.Model, count: int, side: int, *, head: str = "") -> Job:
    """Trains it all, on the batch's statistics; or only `head`, on the running ones."""
    shape = (3, side, side)

    def construct() -> nn.Module:
        module = model.construct()
        for layer in module.modules():
            if isinstance(layer, nn.Dropout):
                layer.p = 0
        for key, weight in module.named_parameters():
            weight.requires_grad_(key.startswith(head))
        return module

    def images(random: np.random.Generator) -> Batch:
        inputs = {"image": random.standard_normal((count, *shape), np.float32)}
        return inputs, random.integers(1000, size=count)

    sized = replace(model, name=f"{model.name}-{side}", example_shape=shape, construct=construct)
    return Job(
        f"{name}, {count} x {side} x {side}",
        partial(sized.onnx, training=not head),
        partial(sized.module, training=not head),
        images,
        options={"trainable": f"{head}*"} if head else {},
    )


JOBS = [
    Job("MiniLM-L6, 16 x 128 tokens", models.minilm, minilm, sentences, "mse"),
    Job(
        "distilgpt2 with LoRA, 8 x 128 tokens",
        distilgpt2_onnx,
        distilgpt2_adapted,
        text,
        options={"lora": spool.Lora(RANK, targets=["*.c_attn.*", "*.c_proj.*", "*.c_fc.*"])},
    ),
    classifier("ResNet-18", models.RESNET18, 64, 64),
    classifier("ResNet-18", models.RESNET18, 16, 224),
    classifier("ResNet-18's head", models.RESNET18, 16, 224, head="fc."),
    classifier("MobileNetV2", models.MOBILENET_V2, 16, 224),
]


def spool_step(job: Job, path: Path, threads: int = THREADS) -> Step:
    optimizer = spool.AdamW(RATE)
    trainer = spool.Trainer(
        path, loss=job.loss, optimizer=optimizer, threads=threads, **job.options
    )
    random = np.random.default_rng(0)
    return lambda: trainer.step(*job.batch(random))


def pytorch_step(job: Job, threads: int = THREADS) -> Step:
    torch.set_num_threads(threads)
    module = job.module()
    trained = [weight for weight in module.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, RATE, fused=True)
    random = np.random.default_rng(0)

    def loss_of(output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        if job.loss == "mse":
            return nn.functional.mse_loss(output, target)
        return nn.functional.cross_entropy(output.flatten(0, -2), target.flatten())

    def step() -> float:
        inputs, target = job.batch(random)
        optimizer.zero_grad()
        loss = loss_of(module(*map(torch.from_numpy, inputs.values())), torch.from_numpy(target))
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


class Rival:
    """The state of a process that runs one side of one job."""

    idle: float
    step: Step

    @classmethod
    def load(cls, job: int, path: Path | None) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        torch.optim.AdamW([torch.zeros(1)])  # The first one imports more.
        cls.idle = restart_peak()
        cls.step = spool_step(JOBS[job], path) if path else pytorch_step(JOBS[job])

    @classmethod
    def take_turn(cls) -> tuple[float, float, float]:
        """The loss and the seconds of a step, and the peak so far."""
        start = time.perf_counter()
        loss = cls.step()
        seconds = time.perf_counter() - start
        wait_until_idle()
        return loss, seconds, mebibytes("VmHWM") - cls.idle


def measure(job: Job, _rounds: int) -> list[str]:
    with fresh() as ours, fresh() as peer:
        ours.submit(Rival.load, JOBS.index(job), job.onnx()).result()
        peer.submit(Rival.load, JOBS.index(job), None).result()
        turns = [[p.submit(Rival.take_turn).result() for p in (ours, peer)] for _ in range(STEPS)]
    losses, seconds, peaks = np.transpose(turns)
    check(*losses)
    our_peak, peer_peak = peaks[:, -1]
    our_time, peer_time = (Timing.of(list(each[1:])).median for each in seconds)
    memory = [f"{our_peak:.0f}", f"{peer_peak:.0f}", f"{our_peak / peer_peak:.2f}"]
    return [*memory, f"{our_time:.0f}", f"{peer_time:.0f}", f"{our_time / peer_time:.2f}"]


TABLE = plain(
    TITLE,
    ["Spool, MiB", "PyTorch, MiB", "Memory ratio", "Spool, ms", "PyTorch, ms", "Time ratio"],
    {job.name: partial(measure, job) for job in JOBS},
)
