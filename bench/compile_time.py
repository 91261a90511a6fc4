"""From an ONNX file to a first result, for graphs of one size and of ten times that."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, numpy_helper

import spool
from bench.process import fresh
from bench.suite import MismatchError, plain
from bench.timing import THREADS

NODES = 5_000
WIDTH = 16
HEADS = 2


class Writer:
    """A model from `x`, f32[batch, tokens, WIDTH], to `y`."""

    def __init__(self) -> None:
        self.count = 0
        """Of the nodes, with those in bodies."""
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.generator = np.random.default_rng(0)

    def __call__(self, operator: str, *inputs: str, **attributes: Any) -> str:
        self.count += 1
        name = f"/{operator}_{self.count}"
        self.nodes.append(helper.make_node(operator, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def constant(self, value: ArrayLike) -> str:
        return self("Constant", value=numpy_helper.from_array(np.asarray(value)))

    def weight(self, *shape: int) -> str:
        values = self.generator.standard_normal(shape, np.float32) / WIDTH
        self.weights.append(numpy_helper.from_array(values, f"weight_{len(self.weights)}"))
        return self.weights[-1].name

    def linear(self, x: str) -> str:
        return self("Add", self("MatMul", x, self.weight(WIDTH, WIDTH)), self.weight(WIDTH))

    def body(self, operator: str, *inputs: str) -> onnx.GraphProto:
        result = helper.make_tensor_value_info(self(operator, *inputs), TensorProto.FLOAT, None)
        return helper.make_graph([self.nodes.pop()], "body", [], [result])

    def model(self, y: str) -> onnx.ModelProto:
        self.nodes.append(helper.make_node("Identity", [y], ["y"]))
        ports = [
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", "tokens", WIDTH])]
            for name in "xy"
        ]
        graph = helper.make_graph(self.nodes, "graph", ports[0], ports[1], self.weights)
        return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])


def repeated(block: Callable[[Writer, str], str]) -> Callable[[int], onnx.ModelProto]:
    def build(nodes: int) -> onnx.ModelProto:
        op, x = Writer(), "x"
        while op.count < nodes:
            x = block(op, x)
        return op.model(x)

    return build


@repeated
def layers(op: Writer, x: str) -> str:
    return op("Tanh", op.linear(x))


@repeated
def arithmetic(op: Writer, x: str) -> str:
    return op("Sub", op("Mul", op("Tanh", op("Add", x, "x")), op("Sigmoid", x)), "x")


@repeated
def decisions(op: Writer, x: str) -> str:
    is_positive = op("Greater", op("ReduceSum", x, keepdims=0), op.constant(np.float32(0)))
    return op("If", is_positive, then_branch=op.body("Sin", x), else_branch=op.body("Cos", x))


@repeated
def transformer(op: Writer, x: str) -> str:
    """As PyTorch exports it, with the sizes read from a tensor and the layer norm spelt out."""

    def reshaped(value: str, *last: int) -> str:
        sizes = [op("Gather", op("Shape", value), op.constant(axis)) for axis in (0, 1)]
        leading = [op("Unsqueeze", size, op.constant([0])) for size in sizes]
        return op("Reshape", value, op("Concat", *leading, op.constant(last), axis=0))

    def heads(*order: int) -> str:
        return op("Transpose", reshaped(op.linear(x), HEADS, WIDTH // HEADS), perm=order)

    def normalised(value: str) -> str:
        centred = op("Sub", value, op("ReduceMean", value, axes=[-1]))
        variance = op("ReduceMean", op("Pow", centred, op.constant(np.float32(2))), axes=[-1])
        unit = op("Div", centred, op("Sqrt", op("Add", variance, op.constant(np.float32(1)))))
        return op("Add", op("Mul", unit, op.weight(WIDTH)), op.weight(WIDTH))

    scores = op("MatMul", heads(0, 2, 1, 3), heads(0, 2, 3, 1))
    weights = op("Softmax", op("Div", scores, op.constant(np.float32(3))))
    mixed = op("Transpose", op("MatMul", weights, heads(0, 2, 1, 3)), perm=[0, 2, 1, 3])
    x = normalised(op("Add", x, op.linear(reshaped(mixed, WIDTH))))
    return normalised(op("Add", x, op.linear(op("Relu", op.linear(x)))))


def branches(nodes: int) -> onnx.ModelProto:
    """Every branch reads the input, and one node reads them all."""
    op = Writer()
    axes = op.constant([0])
    ends = [op("Unsqueeze", op("Tanh", op.linear("x")), axes) for _ in range(nodes // 4)]
    return op.model(op("ReduceMean", op("Concat", *ends, axis=0), axes=[0], keepdims=0))


@dataclass(frozen=True)
class Shape:
    name: str
    build: Callable[[int], onnx.ModelProto]
    trains: bool = False


SHAPES = [
    Shape("Chain of layers", layers),
    Shape("Parallel branches", branches),
    Shape("Transformer blocks", transformer),
    Shape("Elementwise chain", arithmetic),
    Shape("Chain of Ifs", decisions),
    Shape("Transformer blocks, training", transformer, trains=True),
]


def example() -> NDArray[np.float32]:
    return np.random.default_rng(1).standard_normal((2, 3, WIDTH), np.float32)


def journey(model: Path, trains: bool) -> tuple[list[float], ArrayLike]:
    """The seconds to compile, to load and to call; and the output, or in training its loss."""
    x, path = example(), model.with_suffix(".tape")
    began = time.perf_counter()
    tape = spool.Trainer(model, loss="mse").tape if trains else spool.compile(model)
    compiling = time.perf_counter() - began
    tape.save(path)
    call: Callable[[], ArrayLike]
    began = time.perf_counter()
    if trains:
        call = partial(spool.Trainer.load(path, threads=THREADS).step, x, np.zeros_like(x))
    else:
        call = partial(spool.Session(path, threads=THREADS).run, None, {"x": x})
    loaded = time.perf_counter()
    result = call()
    return [compiling, loaded - began, time.perf_counter() - loaded], result


def check(result: ArrayLike, model: Path, trains: bool) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    [output] = onnxruntime.InferenceSession(model, options).run(None, {"x": example()})
    expected = np.mean(output**2) if trains else output
    error = np.abs(result - expected).max() / np.abs(expected).max()
    if not error <= 1e-4:
        raise MismatchError(f"the result is off by {error:.1e} of its largest element")


def least_seconds(shape: Shape, nodes: int, runs: int) -> NDArray[np.float64]:
    """Of each stage, in runs that each have a new process."""
    times = []
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.onnx")
        onnx.save(shape.build(nodes), model)
        for _ in range(runs):
            with fresh() as process:
                seconds, result = process.submit(journey, model, shape.trains).result()
            times.append(seconds)
        if nodes <= NODES:  # ONNX Runtime is too slow to open the others.
            check(result, model, shape.trains)
    return np.asarray(np.min(times, axis=0))


def cells(shape: Shape, rounds: int) -> list[str]:
    runs = 1 + rounds // 8
    few, many = (1000 * least_seconds(shape, nodes, runs) for nodes in (NODES, 10 * NODES))
    stages = zip(few, many, strict=True)
    return [cell for a, b in stages for cell in (f"{a:.1f}, {b:.0f}", f"{b / a:.1f}")]


TABLE = plain(
    f"{NODES:,} and {10 * NODES:,} nodes",
    [cell for stage in ("Compile", "Load", "First call") for cell in (f"{stage}, ms", "Ratio")],
    {shape.name: partial(cells, shape) for shape in SHAPES},
)
