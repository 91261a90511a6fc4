"""A training step, beside PyTorch with its fused AdamW: eager, and under torch.compile."""

import itertools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch

import spool
from bench import models
from bench.datasets import Batch, fashion_mnist, licences
from bench.races import Case, Rivals, races
from bench.suite import MismatchError
from bench.timing import THREADS, Call
from bench.work import Invocation

TITLE = "Training step"
BATCH_SIZE = 64
CHECKED_STEPS = 20
RATE = 1e-3
GENTLE_RATE = 2e-4
"""For deeper models. At `RATE`, PyTorch's 20th loss on the ViT is 5% from its own in f64."""
TOLERANCE = 1e-2
"""As a share of each loss. AdamW magnifies rounding: even a tiny gradient takes a full step."""

Step = Callable[[], float]
"""Trains on the next batch, and gives the loss."""


@dataclass(frozen=True)
class Task:
    name: str
    model: models.Model
    data: Callable[[models.Model, int], list[Batch]]
    batch_size: int
    rate: float = RATE

    def batches(self) -> list[Batch]:
        return self.data(self.model, self.batch_size)


def spool_step(
    model: models.Model, batches: list[Batch], rate: float = RATE
) -> tuple[Step, Invocation]:
    trainer = spool.Trainer(model.onnx(training=True), optimizer=spool.AdamW(rate), threads=THREADS)
    stream = itertools.cycle([({model.input: inputs}, labels) for inputs, labels in batches])
    names = [port.name for port in trainer.tape.function("step").inputs]
    invocation = Invocation(trainer.tape, dict(zip(names, batches[0], strict=True)), "step")
    return lambda: trainer.step(*next(stream)), invocation


def pytorch_step(model: models.Model, batches: list[Batch], rate: float, *, compiled: bool) -> Step:
    torch.set_num_threads(THREADS)
    module = model.module(training=True)
    optimizer = torch.optim.AdamW(module.parameters(), rate, fused=True)
    stream = itertools.cycle([(torch.from_numpy(x), torch.from_numpy(y)) for x, y in batches])

    def forward(inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(module(inputs).flatten(0, -2), labels.flatten())

    loss_of = compile_afresh(forward) if compiled else forward

    def step() -> float:
        optimizer.zero_grad()
        loss = loss_of(*next(stream))
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def compile_afresh(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(models.CACHE.parents[1] / "inductor")
    # A function that has been compiled for eight models would silently run eagerly from then on.
    torch.compiler.reset()
    options = {"compile_threads": 1}  # No pool of workers stays behind.
    return torch.compile(function, dynamic=False, options=options)  # type: ignore[no-any-return]


def first_losses(step: Step) -> list[float]:
    return [step() for _ in range(CHECKED_STEPS)]


def check(ours: Sequence[float], theirs: Sequence[float], what: str = "the loss") -> None:
    for number, (actual, expected) in enumerate(zip(ours, theirs, strict=True), 1):
        if not abs(actual - expected) <= TOLERANCE * expected:
            raise MismatchError(f"{what} of step {number} is {actual}, not {expected}")


def prepare(task: Task) -> Rivals:
    batches = task.batches()
    ours, invocation = spool_step(task.model, batches, task.rate)
    eager, compiled = (
        pytorch_step(task.model, batches, task.rate, compiled=c) for c in (False, True)
    )
    expected = first_losses(eager)
    check(first_losses(ours), expected)
    check([compiled(), compiled()], expected[:2], "torch.compile's loss")
    peers: dict[str, Call] = {"PyTorch eager": eager, "torch.compile": compiled}
    return Rivals(ours, peers, invocation)


MLP = Task(f"MLP 784-256-128-10, batch {BATCH_SIZE}", models.MLP, fashion_mnist, BATCH_SIZE)
CNN = Task(f"CNN, batch {BATCH_SIZE}", models.CNN, fashion_mnist, BATCH_SIZE)
GPT = Task(f"GPT, 16 x {models.CONTEXT} tokens", models.GPT, licences, 16)
NAMED = [MLP, CNN, GPT]
WIDER = [
    Task("ResNet-14, batch 32", models.RESNET14, fashion_mnist, 32, GENTLE_RATE),
    Task("Small MobileNet, batch 32", models.SMALL_MOBILENET, fashion_mnist, 32, GENTLE_RATE),
    Task(f"LSTM, 16 x {models.CONTEXT} tokens", models.CHARACTER_LSTM, licences, 16),
    Task("Small ViT, batch 32", models.SMALL_VIT, fashion_mnist, 32, GENTLE_RATE),
]

TABLE = races(TITLE, [Case(t.name, partial(prepare, t)) for t in NAMED], turns_a_round=2)
WIDER_TABLE = races(f"{TITLE}, wider set", [Case(t.name, partial(prepare, t)) for t in WIDER])
