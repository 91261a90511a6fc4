"""libspool_flutter_ml, called as flutter_ml calls it: a training step, the cache, and compiling."""

import itertools
import struct
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from bench import datasets, models, training
from bench.flutter_ml_client import Engine, Op, Operand, encode
from bench.races import Case, Rivals, races
from bench.report import markdown
from bench.suite import MismatchError, whole
from bench.timing import THREADS
from bench.training import BATCH_SIZE, Step

CACHE_TITLE = "flutter_ml's cache"
COMPILING_TITLE = "Compiling a flutter_ml tape"
LR, BETAS, EPS = 1e-3, (0.9, 0.999), 1e-7
STEPS = 1000
LENGTHS = 1000, 10_000
TRIES = 5

Floats = NDArray[np.float32]
Batch = tuple[Floats, Floats]
Instruction = tuple[Op, *tuple[Operand, ...]]


def grad(name: str) -> str:
    return f"{name}_grad"


def product(a: str, b: str, c: str, transposed: str = "", beta: float = 0.0) -> Instruction:
    return Op.MATMUL, a, b, c, "a" in transposed, "b" in transposed, 1.0, beta, True


def product_gradients(x: str, w: str, y: str) -> list[Instruction]:
    return [product(grad(y), w, grad(x), "b", 1.0), product(x, grad(y), grad(w), "a", 1.0)]


def adam(w: str, m: str, v: str) -> Instruction:
    return Op.ADAM_UPDATE, w, grad(w), m, v, LR, *BETAS, EPS, 1, 0.0


def check_accepted(engine: Engine) -> None:
    if message := engine.error():
        raise MismatchError(message)


class Tape:
    """Is written once, and then patched in place."""

    def __init__(self, instructions: list[Instruction]) -> None:
        self.bytes = bytearray()
        self.counters: list[int] = []
        for instruction in instructions:
            self.bytes += encode(*instruction)
            if from_end := {Op.ADAM_UPDATE: 8, Op.DROPOUT_FORWARD: 4}.get(instruction[0]):
                self.counters.append(len(self.bytes) - from_end)

    def patch(self, step: int) -> None:
        """Sets Adam's step and dropout's seed."""
        for offset in self.counters:
            struct.pack_into("<i", self.bytes, offset, step)


class Client:
    """Trains the MLP with flutter_ml's calls. It gives every tensor a gradient, the input too."""

    def __init__(self, dropout: float = 0.0) -> None:
        self.engine = Engine(threads=THREADS)
        self.names = (f"t_gpu_{number}" for number in itertools.count())
        self.steps = self.sent = 0
        self.zero: list[Instruction] = []
        self.forward: list[Instruction] = []
        self.backward: list[Instruction] = []
        self.optimizer: list[Instruction] = []

        *hidden, last = models.MLP.module(training=True)[::2]
        self.input = x = self.variable(BATCH_SIZE, hidden[0].in_features)
        self.target = self.zeros(BATCH_SIZE, last.out_features)
        for layer in hidden:
            x = self.dense(x, layer, relu=True)
            x = self.dropout(x, dropout) if dropout else x
        x, self.loss = self.dense(x, last, relu=False), self.variable()
        self.forward.append((Op.MSE_LOSS_FORWARD, x, self.target, self.loss))
        self.backward[:0] = [
            (Op.FILL, grad(self.loss), 1.0),
            (Op.MSE_LOSS_BACKWARD, grad(self.loss), x, self.target, grad(x)),
        ]
        self.zero.append(self.zero.pop(0))  # The client clears the input's gradient last.
        self.tapes = list(map(Tape, [self.zero, self.forward, self.backward, self.optimizer]))

    def zeros(self, *shape: int) -> str:
        name = next(self.names)
        self.engine.load(name, np.zeros(shape))
        return name

    def variable(self, *shape: int) -> str:
        name = self.zeros(*shape)
        self.engine.load(grad(name), np.zeros(shape))
        self.zero.append((Op.ZERO_GRAD, grad(name)))
        return name

    def parameter(self, value: torch.Tensor) -> str:
        name = self.variable(*value.shape)
        self.engine.load(name, value.detach().numpy())
        self.optimizer.append(adam(name, self.zeros(*value.shape), self.zeros(*value.shape)))
        return name

    def dense(self, x: str, layer: torch.nn.Linear, *, relu: bool) -> str:
        w, bias = self.parameter(layer.weight.T), self.parameter(layer.bias)
        inner, y = (self.variable(BATCH_SIZE, layer.out_features) for _ in range(2))
        if relu:
            self.forward.append((Op.MATMUL_BIAS_RELU_FORWARD, x, w, bias, y, inner))
            self.backward[:0] = [
                (Op.RELU_BACKWARD, inner, grad(y), grad(inner)),
                *reversed(product_gradients(x, w, inner)),
                (Op.SUM_REDUCE_COLUMNS, grad(inner), grad(bias)),
            ]
        else:
            self.forward += [product(x, w, inner), (Op.BROADCAST_ADD, inner, bias, y)]
            self.backward[:0] = [
                (Op.ADD_INTO, grad(y), grad(inner)),
                (Op.SUM_REDUCE_COLUMNS, grad(y), grad(bias)),
                *product_gradients(x, w, inner),
            ]
        return y

    def dropout(self, x: str, rate: float) -> str:
        y, mask = self.variable(*self.engine.shapes[x]), self.zeros(*self.engine.shapes[x])
        self.forward.append((Op.DROPOUT_FORWARD, x, y, mask, rate, 0))
        self.backward.insert(0, (Op.DROPOUT_BACKWARD, grad(y), mask, grad(x)))
        return y

    def step(self, images: Floats, targets: Floats) -> float:
        self.steps += 1
        self.engine.load(self.input, images)
        self.engine.load(self.target, targets)
        for tape in self.tapes:
            tape.patch(self.steps)
            self.engine.run(tape.bytes)
            self.sent += 1
        return float(self.engine.retrieve(self.loss))


def one_hot_batches() -> list[Batch]:
    rows = np.eye(10, dtype=np.float32)
    batches = datasets.fashion_mnist(models.MLP, BATCH_SIZE)
    return [(images, rows[labels]) for images, labels in batches]


def pytorch_step(batches: list[Batch], input_gradient: bool) -> Step:
    torch.set_num_threads(THREADS)
    module = models.MLP.module(training=True)
    optimizer = torch.optim.Adam(module.parameters(), LR, BETAS, EPS, fused=True)
    stream = itertools.cycle([(torch.from_numpy(x), torch.from_numpy(y)) for x, y in batches])

    def step() -> float:
        images, targets = next(stream)
        if input_gradient:
            images = images.detach().requires_grad_()
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(module(images), targets)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def prepare(*, input_gradient: bool) -> Rivals:
    batches = one_hot_batches()
    client, stream = Client(), itertools.cycle(batches)
    steps: list[Step] = [lambda: client.step(*next(stream)), pytorch_step(batches, input_gradient)]
    actual, expected = map(training.first_losses, steps)
    check_accepted(client.engine)
    training.check(actual, expected)
    return Rivals(steps[0], {"PyTorch": steps[1]})


STEP = races(
    f"flutter_ml's step, batch {BATCH_SIZE}",
    [
        Case("MLP 784-256-128-10", partial(prepare, input_gradient=True)),
        Case(
            "The same; the peer skips the input's gradient",
            partial(prepare, input_gradient=False),
            in_mean=False,
        ),
    ],
)


def cache_table() -> str:
    client = Client(dropout=0.1)
    with client.engine as engine:
        batches = itertools.islice(itertools.cycle(one_hot_batches()), STEPS)
        losses = [client.step(*batch) for batch in batches]
        check_accepted(engine)
        counts = client.sent, len(client.tapes), engine.compilations()
    head = [CACHE_TITLE, "Tapes sent", "Distinct", "Compiled", "First loss", "Last loss"]
    cells = [*(f"{count:,}" for count in counts), f"{losses[0]:#.3g}", f"{losses[-1]:#.3g}"]
    return markdown([head, [f"{STEPS:,} Adam steps with dropout", *cells]])


def recurrent_forward() -> Iterator[Instruction]:
    for t in itertools.count():
        yield product(f"x{t}", "w", f"xw{t}")
        yield product(f"h{t}", "u", f"hu{t}")
        yield Op.ADD, f"xw{t}", f"hu{t}", f"sum{t}"
        yield Op.ADD, f"sum{t}", "bias", f"z{t}"
        yield Op.TANH, f"z{t}", f"h{t + 1}"


def recurrent_backward() -> Iterator[Instruction]:
    for t in itertools.count():  # Counted from the end of the sequence.
        yield Op.TANH_BACKWARD, f"h{t}", grad(f"h{t}"), grad(f"z{t}")
        yield Op.ADD_INTO, grad(f"z{t}"), grad("bias")
        yield from product_gradients(f"h{t + 1}", "u", f"z{t}")
        yield from product_gradients(f"x{t}", "w", f"z{t}")


def updates() -> Iterator[Instruction]:
    return (adam(f"w{i}", f"m{i}", f"v{i}") for i in itertools.count())


KINDS: dict[str, Callable[[], Iterator[Instruction]]] = {
    "Unrolled recurrent layer": recurrent_forward,
    "Its backward tape, into shared gradients": recurrent_backward,
    "Independent Adam updates": updates,
}


def seconds_to_compile(instructions: list[Instruction]) -> float:
    """A tape's first run in a new executor, less its second. Every tensor is 8 × 8."""
    tape = Tape(instructions).bytes
    names = dict.fromkeys(x for operands in instructions for x in operands if isinstance(x, str))
    with Engine(threads=THREADS) as engine:
        for name in names:
            engine.load(name, np.zeros((8, 8)))
        start = time.perf_counter()
        engine.run(tape)
        middle = time.perf_counter()
        engine.run(tape)
        end = time.perf_counter()
        check_accepted(engine)
    return (middle - start) - (end - middle)


def compiling_table() -> str:
    rows = [[COMPILING_TITLE, *(f"{n:,} instructions, ms" for n in LENGTHS), "Ratio"]]
    for name, kind in KINDS.items():
        print(f"{COMPILING_TITLE}: {name}", file=sys.stderr)
        tapes = [list(itertools.islice(kind(), length)) for length in LENGTHS]
        # The lengths take turns, since the machine's speed drifts.
        tries = [list(map(seconds_to_compile, tapes)) for _ in range(TRIES)]
        short, long = 1000 * np.min(tries, axis=0)
        rows.append([name, f"{short:.1f}", f"{long:.1f}", f"{long / short:.1f}"])
    return markdown(rows)


CACHE = whole(CACHE_TITLE, lambda _: cache_table())
COMPILING = whole(COMPILING_TITLE, lambda _: compiling_table())
