"""Which initialisers of a model train. In each row, weights start with "w", constants with "c"."""

import re

import numpy as np
import pytest

import spool
from support import model, normal

ANGLES = np.arange(4)[:, None] * 100.0 ** -np.linspace(0, 1, 3)
LOWER = np.tri(4)
POSITIVE = 1 + normal(6) ** 2
INTEGERS = {
    "last": np.array([-1]),
    "start": np.array([0]),
    "end": np.array([4]),
    "pads": np.array([0, 0, 1, 0, 0, 1]),
    "rows": np.arange(4),
    "codes": np.arange(36, dtype=np.int8).reshape(6, 6),
    "yes": np.array(True),
}
SCORES = "t = Transpose<perm = [0, 2, 1]>(h) s = MatMul(h, t) "
ATTEND = " p = Softmax(m) y = MatMul(p, h)"
MEAN_SQUARE = "q = Mul(h, h) v = ReduceMean<axes = [-1]>(q) "

# From h, which is [n, 4, 6] and has been through a layer, to y.
ROWS = {
    "epsilon": (MEAN_SQUARE + "e = Add(v, c) r = Sqrt(e) y = Div(h, r)", {"c": [1e-5]}),
    "epsilon of a divisor": (MEAN_SQUARE + "r = Sqrt(v) e = Add(r, c) y = Div(h, e)", {"c": [0.1]}),
    "exponent": ("y = Pow(h, c)", {"c": [2]}),
    "scale": ("y = Mul(h, c)", {"c": [0.125]}),
    "no axes": ("y = Add(h, c)", {"c": 1}),
    "gelu": (
        "a = Div(h, c1) e = Erf(a) g = Add(e, c2) b = Mul(h, g) y = Mul(b, c3)",
        {"c1": [2**0.5], "c2": [1], "c3": [0.5]},
    ),
    "additive mask": (SCORES + "m = Add(s, c)" + ATTEND, {"c": np.where(LOWER, 0, -np.inf)}),
    "mild mask": (SCORES + "m = Add(s, c)" + ATTEND, {"c": (LOWER - 1) * 100}),
    "padding mask": (SCORES + "m = Add(s, c)" + ATTEND, {"c": [0, 0, 0, -1e4]}),
    "sliced mask": (
        SCORES + "k = Slice(c, start, end, last) m = Add(s, k)" + ATTEND,
        {"c": (np.tri(4, 9) - 1) * 1e9},
    ),
    "multiplicative mask": (
        SCORES + "a = Mul(s, c) b = Sub(c1, c) d = Mul(b, c2) m = Sub(a, d)" + ATTEND,
        {"c": LOWER, "c1": [1], "c2": [1e4]},
    ),
    "compared mask": (
        SCORES + "k = Less(c, c1) m = Where(k, c2, s)" + ATTEND,
        {"c": normal(4, 4), "c1": [-1], "c2": [-1e4]},
    ),
    "mask cast to bool": (
        SCORES + "k = Cast<to = 9>(c) m = Where(k, s, c1)" + ATTEND,
        {"c": LOWER * 3, "c1": -1e4},
    ),
    "batch norm": (
        "y = BatchNormalization(h, w1, w2, c1, c2)",
        {"w1": np.ones(4), "w2": np.zeros(4), "c1": np.zeros(4), "c2": np.ones(4)},
    ),
    "spelled-out batch norm": (
        "a = Sub(h, c1) e = Add(c2, c3) r = Sqrt(e) b = Div(a, r) g = Mul(b, w1) y = Add(g, w2)",
        {"c1": normal(6), "c2": POSITIVE, "c3": [1e-5], "w1": np.ones(6), "w2": np.zeros(6)},
    ),
    "frozen batch norm": (
        """e = Add(c2, c3) r = Sqrt(e) k = Div(w1, r) m = Mul(c1, k) b = Sub(w2, m)
           g = Mul(h, k) y = Add(g, b)""",
        {"c1": normal(6), "c2": POSITIVE, "c3": 1e-5, "w1": np.ones(6), "w2": np.zeros(6)},
    ),
    "statistics by name": ("y = Sub(h, c_running_mean)", {"c_running_mean": normal(6)}),
    "sinusoids": (
        "y = Add(h, c)",
        {"c": np.stack([np.sin(ANGLES), np.cos(ANGLES)], -1).reshape(1, 4, 6)},
    ),
    "sinusoids looked up": (
        "p = Gather(c, rows) y = Add(h, p)",
        {"c": np.hstack([np.sin(ANGLES), np.cos(ANGLES)]) * [[1], [0], [1], [1]]},
    ),
    "rotary tables": (
        "r = Neg(h) a = Mul(h, c1) b = Mul(r, c2) y = Add(a, b)",
        {"c1": np.tile(np.cos(ANGLES), 2), "c2": np.tile(np.sin(ANGLES), 2)},
    ),
    "frequencies": (
        """i = Cast<to = 1>(rows) p = Unsqueeze(i, last) a = Mul(p, c) b = Concat<axis = 1>(a, a)
           u = Cos(b) v = Sin(b) g = Mul(h, u) y = Add(g, v)""",
        {"c": ANGLES[1]},
    ),
    "nearest resizing": ("y = Resize(h, , c)", {"c": [1, 1, 2]}),
    "linear resizing": ('y = Resize<mode = "linear">(h, , c)', {"c": [1, 1.5, 1.7]}),
    "bounds": ("y = Clip(h, c1, c2)", {"c1": [-1], "c2": [1]}),
    "padding": ("y = Pad(h, pads, c)", {"c": [0.5]}),
    "dropout": ("y = Dropout(h, c, yes)", {"c": [0.5]}),
    "quantised matrix": ("m = DequantizeLinear(codes, c) y = MatMul(h, m)", {"c": POSITIVE}),
    "quantised values": (
        "q = QuantizeLinear<axis = 2>(h, c1) d = DequantizeLinear<axis = 2>(q, c2) y = Add(d, h)",
        {"c1": POSITIVE, "c2": POSITIVE},
    ),
    "integer product": (
        """q, s, z = DynamicQuantizeLinear(h) i = MatMulInteger(q, codes, z) f = Cast<to = 1>(i)
           k = Mul(s, c) g = Mul(f, k) y = Add(g, w)""",
        {"c": POSITIVE, "w": normal(6)},
    ),
    "mask in a branch": (
        """m = ReduceMax<keepdims = 0>(h) k = Cast<to = 9>(m)
           y = If(k) <then_branch = a () => (float u) { u = Mul(h, c) },
                      else_branch = b () => (float v) { v = Mul(h, w) }>""",
        {"c": [1, 1, 0, 0, 1, 0], "w": np.ones(6)},
    ),
    "fresh norm": ("y = LayerNormalization(h, w1, w2)", {"w1": np.ones(6), "w2": np.zeros(6)}),
    "identity matrix": ("y = MatMul(h, w)", {"w": np.eye(6)}),
    "one slope": ("y = PRelu(h, w)", {"w": [0.25]}),
    "one output": ("m = MatMul(h, w1) y = Add(m, w2)", {"w1": normal(6, 1), "w2": [0]}),
    "one channel": ("y = Conv(h, w1, w2)", {"w1": normal(1, 4, 3), "w2": [0.5]}),
    "one channel, transposed": (
        "y = ConvTranspose<strides = [2]>(h, w1, w2)",
        {"w1": normal(4, 1, 3), "w2": [0.5]},
    ),
    "bias of zeros and ones": ("y = Add(h, w)", {"w": [0, 0, 1, 1, 0, 0]}),
    "forget gate's bias": (
        "y = LSTM<hidden_size = 2>(h, w1, w2, w3)",
        {"w1": normal(1, 8, 6), "w2": normal(1, 8, 2), "w3": [np.arange(16) // 2 == 2]},
    ),
    "shut gate": ("r = Relu(h) g = Mul(r, w) y = Add(h, g)", {"w": [0]}),
    "mixture": (
        "u, v = Split(w) r = Relu(h) a = Mul(r, u) b = Mul(h, v) y = Add(a, b)",
        {"w": [0.5, 0.5]},
    ),
    "layer scale": ("y = Mul(w, h)", {"w": np.full(6, 1e-5)}),
    "learnt positions": ("y = Add(h, w)", {"w": normal(1, 4, 6)}),
    "position bias": (SCORES + "m = Add(s, w)" + ATTEND, {"w": normal(4, 4)}),
    "class token": (
        "s = Shape(h) t = Expand(w, s) y = Concat<axis = 1>(t, h)",
        {"w": np.zeros((1, 1, 6))},
    ),
    "weight norm": (
        "n = ReduceL2<axes = [0]>(w1) u = Div(w1, n) m = Mul(u, w2) y = MatMul(h, m)",
        {"w1": normal(6, 6), "w2": np.ones((1, 6))},
    ),
    "sine as activation": ("m = MatMul(h, w) y = Sin(m)", {"w": normal(6, 6)}),
}

# From the input x to h.
PREPARATIONS = {
    "mean and deviation": ("a = Sub(x, c1) h = Div(a, c2)", {"c1": normal(6), "c2": POSITIVE}),
    "inverse deviation": ("a = Sub(x, c1) h = Mul(a, c2)", {"c1": normal(6), "c2": POSITIVE}),
    "mean": ("h = Sub(x, c)", {"c": normal(4, 1)}),
    "positions of an input": ("h = Add(x, w)", {"w": normal(4, 6)}),
}


def layered(before, after, given):
    text = f"m (float[n, 4, 6] x) => (float y) {{ {before} {after} }}"
    arrays = {name: np.float32(value) for name, value in ({"w0": normal(6, 6)} | given).items()}
    return model(text, **arrays, **INTEGERS)


def trained(proto, **options):
    return set(spool.Trainer(proto, loss="mse", **options).parameters())


def row(name):
    if name in ROWS:
        return layered("h = MatMul(x, w0)", *ROWS[name])
    return layered(PREPARATIONS[name][0], "y = MatMul(h, w0)", PREPARATIONS[name][1])


@pytest.mark.parametrize("name", ROWS | PREPARATIONS)
def test_weights_train_and_constants_do_not(name):
    proto = row(name)
    weights = {each.name for each in proto.graph.initializer if each.name.startswith("w")}
    assert trained(proto) == weights
    assert trained(proto, trainable="*") == weights


@pytest.mark.parametrize("name", ["scale", "no axes", "sinusoids", "mean"])
def test_its_very_name_trains_a_constant(name):
    assert trained(row(name), trainable="c") == {"c"}
    with pytest.raises(spool.Error, match=r"'c\*' matches only such as 'c', which seems to be"):
        trained(row(name), trainable="c*")


def test_a_name_matches_itself_whatever_its_characters():
    name = r"w[0]\*"
    proto = row("layer scale")
    proto.graph.initializer[1].name = proto.graph.node[1].input[0] = name
    assert trained(proto, trainable=name) == {name}


def test_a_pattern_finds_the_node_that_reads_a_weight_transposed():
    proto = layered("h = MatMul(x, w0)", "t = Transpose(w) y = MatMul(h, t)", {"w": normal(6, 6)})
    proto.graph.node[2].name = "/head/MatMul"
    assert trained(proto, trainable="/head/*") == {"w"}


def test_a_pattern_that_matches_nothing_gets_the_nearest_names():
    names = [f"{part}.{i}.weight" for part in ("encoder", "decoder") for i in range(6)]
    steps = " ".join(f'h{i + 1} = MatMul(h{i}, "{name}")' for i, name in enumerate(names))
    proto = model(
        f"m (float[n, 6] h0) => (float h12) {{ {steps} }}", **dict.fromkeys(names, normal(6, 6))
    )
    with pytest.raises(spool.Error, match=re.escape("the nearest are 'encoder.3.weight', ")):
        trained(proto, trainable="encodr.3.*")


def test_a_model_of_constants_is_refused_with_the_way_out():
    proto = model("m (float[n, 6] x) => (float y) { y = Mul(x, c) }", c=np.float32([2]))
    with pytest.raises(spool.Error, match=r"no float weights to train.*'c'.*its very name"):
        trained(proto)
