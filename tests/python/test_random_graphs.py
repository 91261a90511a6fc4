"""Seeded random graphs give the same results with the passes on and off, on every device, and on
ONNX Runtime. For a longer search, set SPOOL_SEEDS to a range, such as 1000:6000."""

import os
import random
from dataclasses import dataclass

import numpy as np
import pytest
from onnx import TensorProto, printer

import spool
from graphs import Graph, assert_all_ways_give, by_onnx, by_onnx_runtime

SIZES = [0, *[1, 2, 3, 4, 5] * 4, 7, 8, 16, 17, 33]
F32, I64, BOOL = np.float32, np.int64, np.bool_

# On small multiples of 1/64, these round nothing if their results are such multiples too.
EXACT = """Abs Add Clip Concat CumSum Einsum Expand Flatten Gather GatherElements Gemm MatMul Max
    MaxPool Min Mul Neg Pad ReduceMax ReduceMin ReduceSum Relu Reshape ScatterElements Slice Split
    Squeeze Sub Tile Transpose Trilu Unsqueeze Where"""


@dataclass
class Value:
    name: str
    array: np.ndarray
    exact: bool  # Every runtime has these very numbers, so a comparison of them cannot flip.

    @property
    def shape(self):
        return self.array.shape

    @property
    def rank(self):
        return self.array.ndim


class DeadEndError(Exception):
    """The move does not fit the values that there are."""


class Generator(random.Random):
    """Adds nodes by random moves. ONNX's reference evaluates each at once, to find its shape."""

    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)
        self.graph = Graph(free=self.sample(SIZES, self.choice([0, 5, len(SIZES)])))
        self.values = []
        self.depth = 0
        self.root = self.graph
        self.has_empty = self.has_control = False

    def grow(self, moves):
        while moves:
            nodes, values = len(self.graph.nodes), len(self.values)
            try:
                self.choice(MOVES)(self)
                moves -= 1
            except DeadEndError:
                del self.graph.nodes[nodes:], self.values[values:]

    def need(self, condition):
        if not condition:
            raise DeadEndError

    def floats(self, *shape):
        return np.asarray(self.numbers.integers(-8, 9, shape) / 4, F32)

    def leaf(self, array):
        """A constant or an input. A list, such as a slice's starts, has a fixed length."""
        fed = self.random() < 0.5
        name = self.root.input(array, isinstance(array, list)) if fed else self.root.constant(array)
        return Value(name, np.asarray(array), exact=True)

    def pick(self, *ranks, dtype=F32, exact=False, filled=False):
        """One of the later values that fit, or else a new one."""
        fitting = [
            x
            for x in self.values
            if x.array.dtype == dtype and x.rank in (ranks or range(6)) and x.exact >= exact
            if x.array.size or not filled
        ]
        if fitting and self.random() < 0.95:
            return self.choice(fitting[-self.choice([1, 2, 8]) :])
        shape = [self.choice(SIZES[filled:]) for _ in range(self.choice(ranks or range(5)))]
        array = self.floats(*shape).astype(dtype)
        self.need(array.size < 5000)
        self.values.append(Value(self.root.input(array), array, exact=True))
        return self.values[-1]

    def partner(self, x, exact=False):
        """A value that broadcasts with x."""
        for y in self.sample(self.values, len(self.values)):
            pairs = zip(x.shape[::-1], y.shape[::-1], strict=False)
            fits = y.array.dtype == x.array.dtype and all(a == b or 1 in (a, b) for a, b in pairs)
            if fits and y.exact >= exact and self.random() < 0.5:
                return y
        shape = [self.choice([1, size, size]) for size in x.shape[self.randint(0, x.rank) :]]
        return self.leaf(self.floats(*shape).astype(x.array.dtype))

    def axis(self, x):
        self.need(x.rank)
        return self.randrange(-x.rank, x.rank)

    def add(self, operator, *inputs, outputs=1, **attributes):
        """Inputs that are not a `Value` become constants."""
        trial = Graph()
        given = [trial.input(x.array) if isinstance(x, Value) else x for x in inputs]
        model = trial.model(trial.node(operator, *given, outputs=outputs, **attributes))
        try:
            with np.errstate(all="raise", under="ignore"):
                arrays = [np.asarray(array) for array in by_onnx(model, trial.feeds)]
        except Exception as error:  # The reference fails in many ways on empty tensors.
            raise DeadEndError from error
        self.need(all(a.size < 20000 and a.ndim < 6 and (abs(a * 1.0) < 200).all() for a in arrays))

        self.has_empty |= any(a.size == 0 for a in [*arrays, *trial.feeds.values()])
        names = [x.name if isinstance(x, Value) else x for x in inputs]
        exact = operator in EXACT.split() and all(x.exact for x in inputs if isinstance(x, Value))
        results = self.graph.node(operator, *names, outputs=outputs, **attributes)
        for name, array in zip(results, arrays, strict=True):
            is_exact = array.dtype != F32 or (exact and bool((array * 64 % 1 == 0).all()))
            self.values.append(Value(name, array, is_exact))
        return self.values[-outputs]

    def body(self, like, carried=None):
        """A graph that gives a value of the same shape. With `carried`, it is that of a loop."""
        outer, values = self.graph, list(self.values)
        self.graph, self.depth = outer.body(), self.depth + 1
        try:
            outputs = []
            if carried:
                _, going = self.graph.input(I64(0)), self.graph.input(True)
                outputs.append(self.graph("Identity", going))
                self.values.append(
                    Value(self.graph.input(like.array, fixed=True), like.array, exact=False)
                )
                like = self.values[-1]
            self.grow(self.randint(0, 3))
            total = self.add("Add", like, self.partner(like))
            self.need(total.shape == like.shape)
            outputs.append(self.add("Tanh", total).name)
            return self.graph.proto(outputs + [total.name] * bool(carried))
        finally:
            self.graph, self.values, self.depth = outer, values, self.depth - 1


def unary(g):
    names = (
        "Abs Neg Relu Relu Relu Sigmoid Tanh Erf Gelu Softplus Softsign Elu LeakyRelu HardSwish Sin"
    )
    g.add(g.choice(names.split()), g.pick())


def binary(g):
    x = g.pick()
    g.add(
        g.choice(["Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"]), *g.sample([x, g.partner(x)], 2)
    )


def with_number(g):
    x, number = g.pick(), F32(g.choice([-1, 0, 0.5, 1, 2]))
    if g.random() < 0.3:
        g.add("Clip", x, number - 1, number)
    else:
        g.add(g.choice(["Add", "Sub", "Mul", "Div" if number else "Max"]), x, number)


def comparison(g):
    x = g.pick(exact=True)
    mask = g.add(g.choice(["Less", "Equal", "GreaterOrEqual"]), x, g.partner(x, exact=True))
    if g.random() < 0.3:
        mask = g.add(g.choice(["And", "Or", "Xor"]), mask, g.partner(mask))
    g.add("Where", mask, x, g.partner(x))


def integers(g):
    x = g.add("Cast", g.pick(exact=True), to=g.choice([TensorProto.INT32, TensorProto.INT64]))
    divisor = g.leaf(x.array.dtype.type(g.choice([-3, 2])))
    g.add("Cast", g.add(g.choice(["Add", "Mul", "Mod"]), x, divisor), to=TensorProto.FLOAT)


def search(g):
    x = g.pick(exact=True, filled=True)
    axis = g.axis(x)
    match g.randrange(4):
        case 0:
            g.add("GatherElements", x, g.add("ArgMax", x, axis=axis), axis=axis)
        case 1:
            g.add("TopK", x, g.leaf([g.randint(1, x.shape[axis])]), axis=axis, outputs=2)
        case 2:
            g.add("Cast", g.add("NonZero", x), to=TensorProto.FLOAT)
        case 3:
            g.add("Compress", x, g.leaf(g.floats(x.shape[axis]) > 0), axis=axis)


def transposition(g):
    x = g.pick(2, 3, 4, 5)
    g.add("Transpose", x, perm=g.sample(range(x.rank), x.rank))


def reshaping(g):
    x = g.pick(1, 2, 3, 4)
    match g.randrange(5):
        case 0:
            g.add("Flatten", x, axis=g.randint(0, x.rank))
        case 1:
            g.add("Unsqueeze", x, [g.randint(0, x.rank)])
        case 2:
            sizes = g.add("Gather", g.add("Shape", x), g.sample(range(x.rank), x.rank))
            g.add("Reshape", x, sizes, allowzero=1)
        case 3:
            g.add("Expand", g.partner(x), g.add("Shape", x))
        case 4:
            g.add("Tile", x, [g.randint(1, 2) for _ in x.shape])


def slicing(g):
    x = g.pick()
    axis, step = g.axis(x), g.choice([1, 1, 2, -1, -2])
    # NumPy and ONNX differ about a backward slice that starts before the first element.
    start = g.randint(-x.shape[axis], 2) if step > 0 else g.choice([-1, 2, 99])
    end = g.choice([-1, 3, 99] if step > 0 else [0, -99])
    g.add("Slice", x, g.leaf([start]), g.leaf([end]), [axis], [step])


def joining(g):
    x = g.pick()
    axis = g.axis(x)
    if g.random() < 0.3:
        cut = g.randint(0, x.shape[axis])
        g.add("Split", x, [cut, x.shape[axis] - cut], axis=axis, outputs=2)
    else:
        g.add(
            "Concat",
            *g.choices([x, g.add("Abs", x), g.leaf(g.floats(*x.shape))], k=g.randint(1, 3)),
            axis=axis,
        )


def padding(g):
    x = g.pick(1, 2, 3, 4)
    mode = g.choice(["constant", "constant", "edge", "reflect"])
    pads = [g.randint(0, 2 if mode == "constant" else size > 1) for size in x.shape * 2]
    g.add("Pad", x, g.leaf(pads), g.floats(), mode=mode)


def indexing(g):
    x = g.pick(filled=True)
    axis = g.axis(x)
    shape = g.choice([(), (3,), (2, 1), (0,), x.shape])
    indices = g.leaf(g.numbers.integers(-x.shape[axis], x.shape[axis], shape))
    if shape == x.shape:
        g.add("ScatterElements", x, indices, x, axis=axis, reduction=g.choice(["add", "max"]))
    else:
        # The reference gives every empty result the shape [0].
        g.add("Gather", x, indices, axis=axis).array = np.take(x.array, indices.array, axis)


def reduction(g):
    name = g.choice(["Sum", "Sum", "Mean", "Max", "Min", "L1", "LogSumExp"])
    x = g.pick(1, 2, 3, 4, 5, filled=name != "Sum")
    axes = g.sample(range(x.rank), g.randint(1, x.rank))
    g.add(f"Reduce{name}", x, axes, keepdims=g.randint(0, 1))


def along_axis(g):
    x = g.pick()
    axis = g.axis(x)
    match g.randrange(4):
        case 0:
            g.add(g.choice(["Softmax", "LogSoftmax"]), x, axis=axis)
        case 1:
            g.add("CumSum", x, I64(axis), reverse=g.randint(0, 1))
        case 2:
            scale, bias = (g.leaf(g.floats(*x.shape[axis:])) for _ in range(2))
            g.add("LayerNormalization", x, scale, bias, axis=axis, epsilon=0.1)
        case 3:
            g.add("RMSNormalization", x, g.floats(*x.shape[axis:]), axis=axis, epsilon=0.1)


def spelled_out(g):
    """Patterns that a pass recognises, and near misses. Later moves may read their parts."""
    x = g.pick(1, 2, 3, 4, filled=True)
    if g.random() < 0.4:
        erf = g.add("Erf", g.add("Div", x, F32(g.choice([2**0.5, 2**0.5, 2]))))
        g.add("Mul", g.add("Mul", x, g.add("Add", erf, F32(1))), F32(0.5))
        return
    first, second = ([g.choice([-1, -1, -1, 0])] for _ in range(2))
    centred = g.add("Sub", x, g.add("ReduceMean", x, first)) if g.random() < 0.7 else x
    variance = g.add("ReduceMean", g.add("Pow", centred, F32(2)), second)
    normal = g.add("Div", centred, g.add("Sqrt", g.add("Add", variance, F32(0.1))))
    g.add("Add", g.add("Mul", normal, g.partner(x)), g.partner(x))


def half_precision(g):
    """Exact results are the same whether or not a runtime rounds between steps."""
    x = g.pick(2, 3, exact=True, filled=True)
    g.need((abs(x.array) < 16).all())
    half = g.add("Cast", x, to=TensorProto.FLOAT16)
    y = g.add(g.choice(["Add", "Max"]), g.add("Transpose", half), np.float16(0.5))
    g.add("Cast", y, to=TensorProto.FLOAT)


def product(g):
    x = g.pick(1, 2, 3, 4)
    weights = g.leaf(g.floats(x.shape[-1], g.choice(SIZES)) / 2)
    if x.rank == 2 and g.random() < 0.3:
        g.add("Gemm", weights, x, g.floats(x.shape[0]), transA=1, transB=1, alpha=0.5)
    elif x.rank > 1 and g.random() < 0.3:
        g.add("Einsum", x, x, equation=g.choice(["...ij,...kj->...ik", "...ij,...ij->...j"]))
    else:
        y = g.add("MatMul", x, weights)
        g.need(y.rank)
        if g.random() < 0.5:
            g.add("Add", y, g.floats(y.shape[-1]))


def integer_product(g):
    x = g.pick(2, 3, exact=True, filled=True)
    codes = g.add("QuantizeLinear", x, F32(32), np.uint8(g.randint(0, 3)))
    weights = g.leaf(g.floats(x.shape[-1], g.choice(SIZES[1:])).astype(np.int8))
    g.add("DequantizeLinear", g.add("MatMulInteger", codes, weights, np.uint8(2)), F32(0.25))


def attention(g):
    q = g.pick(4, filled=True)
    batch, heads, queries, features = q.shape
    keys = g.choice(SIZES[1:])
    k, v = (g.leaf(g.floats(batch, heads, keys, features) / 4) for _ in range(2))
    mask = g.leaf(g.floats(queries, keys))
    if g.random() < 0.5:
        # ONNX Runtime lets a lone query see every key.
        g.add("Attention", q, k, v, mask, is_causal=g.randint(0, queries > 1))
    else:
        scores = g.add("MatMul", q, g.add("Transpose", k, perm=[0, 1, 3, 2]))
        weights = g.add("Softmax", g.add("Add", g.add("Mul", scores, F32(0.25)), mask))
        if g.random() < 0.5:
            weights = g.add("Where", g.add("IsNaN", weights), F32(0), weights)
        g.add("MatMul", weights, v)


def image(g):
    x = g.pick(3, 4, filled=True)
    g.need(x.array.size < 3000)
    channels, kernel = x.shape[1], [g.randint(1, min(size, 3)) for size in x.shape[2:]]
    window = {
        "kernel_shape": kernel,
        "strides": [g.randint(1, 2) for _ in kernel],
        "pads": [g.randint(0, min(kernel) // 2)] * len(kernel) * 2,
    }
    match g.randrange(7):
        case 0 | 1:
            groups = g.choice([1, channels])
            filters = groups * g.choice([1, 2]) if groups > 1 else g.choice(SIZES[1:])
            weights = g.leaf(g.floats(filters, channels // groups, *kernel) / 4)
            g.add("Conv", x, weights, g.floats(filters), group=groups, **window)
        case 2:
            g.add("ConvTranspose", x, g.floats(channels, 2, *kernel) / 4, **window)
        case 3:
            g.add(g.choice(["MaxPool", "AveragePool"]), x, **window)
        case 4:
            scale, shift, mean = (g.floats(channels) for _ in range(3))
            g.add("BatchNormalization", x, scale, shift, mean, abs(scale) + 1)
        case 5:
            g.add("GlobalAveragePool", x)
        case 6:
            scales = F32([1, 1, *(g.randint(1, 2) for _ in kernel)])
            g.add("Resize", x, None, scales, mode=g.choice(["nearest", "linear"]))


def recurrence(g):
    x = g.pick(3, filled=True)
    name, gates = g.choice([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    weights = g.floats(1, gates * 2, x.shape[2]) / 4, g.floats(1, gates * 2, 2) / 4
    g.add(name, x, *weights, hidden_size=2)


def control(g):
    """The reference does not run these. Their values are known only by their shapes."""
    g.need(g.depth < 2)
    g.has_control = True
    x = g.pick()
    if g.random() < 0.5:
        branches = {"then_branch": g.body(x), "else_branch": g.body(x)}
        [y] = g.graph.node("If", g.leaf(g.random() < 0.5).name, **branches)
    else:
        count, body = g.randint(1, 3), g.body(x, carried=True)
        y, steps = g.graph.node("Loop", g.leaf(count).name, True, x.name, body=body, outputs=2)
        g.values.append(Value(steps, np.stack([x.array] * count), exact=False))
    g.values.append(Value(y, np.tanh(x.array), exact=False))


MOVES = [
    *[unary, binary, binary, transposition, product, image] * 2,
    *(with_number, comparison, integers, search, reshaping, reshaping, slicing, joining, padding),
    *(spelled_out, half_precision),
    *(indexing, reduction, along_axis, integer_product, attention, recurrence, control),
]


def generate(seed):
    """A model, its inputs and its results."""
    g = Generator(seed)
    g.grow(g.randint(2, 14))
    read = {name for node in g.graph.nodes for name in node.input}
    results = [x for x in g.values if x.name not in g.graph.feeds]
    outputs = [x for x in results if x.name not in read or g.random() < 0.1]
    model, feeds = g.graph.model([x.name for x in outputs]), g.graph.feeds
    if not g.has_empty:  # On which ONNX Runtime may crash.
        return model, feeds, by_onnx_runtime(model, feeds)
    if not g.has_control:
        return model, feeds, [x.array for x in outputs]
    plain = spool.Session(spool.compile(model, optimize=False), device="reference")
    return model, feeds, plain.run(None, feeds)


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
@pytest.mark.parametrize("seed", range(*map(int, os.getenv("SPOOL_SEEDS", "0:150").split(":"))))
def test_random_graph(seed):
    model, feeds, expected = generate(seed)
    print(printer.to_text(model))
    assert_all_ways_give(model, feeds, expected, tolerance=1e-3, sampled=True)
