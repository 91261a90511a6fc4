"""Sizes that are free, computed, or known only from the data."""

import re

import numpy as np
import pytest

import spool
from support import assert_close, model, normal, onnx_runtime

FREE_SIZES = {
    "slice from the end": "y = Slice(x, minus_three, endless, two)",
    "slice backward": "y = Slice(x, minus_two, minus_endless, two, minus_two)",
    "slice to a computed end": """s = Shape(x) w = Gather(s, three) half = Div(w, two)
        end = Sub(half, two) y = Slice(x, one, end, two)""",
    "reshape": "s = Shape<end = 1>(x) t = Concat<axis = 0>(s, minus_one, two) y = Reshape(x, t)",
    "expand": """s = Shape(x) ones = ConstantOfShape<value = int64[1] {1}>(four)
        unknown = Mul(ones, minus_one) free = Equal(s, unknown) t = Where(free, ones, s)
        m = ReduceMax<axes = [2]>(x) y = Expand(m, t)""",
    "range": """s = Shape(x) w = Gather(s, last) r = Range(first, w, step) f = Cast<to = 1>(r)
        y = Mul(x, f)""",
    "pool rounding up": """y = AveragePool<kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1,
        pads = [1, 1, 1, 1]>(x)""",
    "pool the same": """y = MaxPool<kernel_shape = [3, 2], strides = [2, 3],
        auto_pad = "SAME_LOWER">(x)""",
}
NUMBERS = {"one": [1], "two": [2], "three": [3], "four": [4], "endless": [2**63 - 1]}
NUMBERS |= {f"minus_{name}": [-value] for name, [value] in NUMBERS.items()}
NUMBERS |= {"first": 0, "step": 1, "last": -1}


@pytest.mark.parametrize("body", FREE_SIZES.values(), ids=FREE_SIZES.keys())
def test_one_tape_serves_every_size(body):
    proto = model(
        f"free (float[n, 2, h, w] x) => (float y) {{ {body} }}",
        **{
            name: np.array(value)
            for name, value in NUMBERS.items()
            if name in re.split(r"\W", body)
        },
    )
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    ours, theirs = spool.Session(proto), onnx_runtime(proto)
    for shape in [(1, 2, 4, 2), (3, 2, 5, 9), (2, 2, 8, 12)]:
        inputs = {"x": normal(*shape)}
        assert_close(ours.run(None, inputs), theirs.run(None, inputs), 1e-6)


INTEGERS = {
    "a product that wraps": "big = Mul(endless, three) y = Add(x, big)",
    "a bound that wraps": """end = Cast<to = 6>(endless) start = Cast<to = 6>(one)
        y = Slice(x, start, end)""",
    "a range in huge steps": """end = Constant<value_int = 4000000000000000>()
        step = Constant<value_int = 1000000000000000>() y = Range(step, end, step)""",
    "a mean beyond f32": "y = ReduceMean(x)",
}


@pytest.mark.parametrize("body", INTEGERS.values(), ids=INTEGERS.keys())
def test_integers_stay_integers(body):
    numbers = {name: np.array(NUMBERS[name]) for name in ("one", "three", "endless")}
    proto = model(f"m (int64[3] x) => (int64[n] y) {{ {body} }}", **numbers)
    inputs = {"x": np.full(3, 123456789)}
    expected = onnx_runtime(proto).run(None, inputs)
    np.testing.assert_array_equal(spool.Session(proto).run(None, inputs), expected, strict=True)


def test_the_mean_of_nothing_is_zero_as_in_onnx_runtime():
    proto = model("m (float[n, 2] x) => (y) { y = ReduceMean<axes = [0]>(x) }")
    assert spool.Session(proto).run(None, {"x": normal(0, 2)})[0].tolist() == [[0, 0]]


def test_split_drops_nothing_of_a_free_size():
    proto = model("m (float[n] x) => (float[1] a) { a, b = Split(x, s) }", s=np.array([1, 1]))
    with pytest.raises(spool.Error, match=r"do not add up to the axis \(2 is not 5\)"):
        spool.Session(proto).run(None, {"x": normal(5)})


@pytest.mark.parametrize(("producer", "names"), [("pytorch", ["a", "b"]), ("other", ["a"])])
def test_weights_that_pytorch_merged_train_apart(producer, names):
    text = "m (float[2] x) => (float[2] y) { b = Identity(a) h = Mul(x, a) y = Mul(h, b) }"
    proto = model(text, a=normal(2))
    proto.producer_name = producer
    assert list(spool.Trainer(proto, loss="mse").parameters()) == names


def test_an_unknown_attribute_is_refused_not_ignored():
    with pytest.raises(spool.Error, match="Relu 'y': attribute 'leak' is not supported"):
        spool.compile(model("m (float[2] x) => (float[2] y) { y = Relu<leak = 0.5>(x) }"))


def test_a_model_cut_or_changed_at_any_byte_is_refused_or_runs():
    whole = model(
        """m (float[n, 2, 4, 4] x) => (float[n, 3] y) {
            c = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, k)
            p = MaxPool<kernel_shape = [2, 2]>(c)
            s = Slice(p, zero, three, one)
            y = Flatten(s)
        }""",
        k=normal(3, 2, 3, 3),
        **{name: np.array([value]) for name, value in {"zero": 0, "one": 1, "three": 3}.items()},
    ).SerializeToString()
    refused = 0
    for at in range(len(whole)):
        with pytest.raises(spool.Error):
            spool.compile(whole[:at])
        for bit in (1, 4, 128):
            try:
                changed = whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :]
                spool.Session(changed).run(None, {"x": normal(1, 2, 4, 4)})
            except spool.Error:
                refused += 1
    assert len(whole) < refused < 3 * len(whole)


# x is float[n, m], and k is int64[2].
FROM_DATA = {
    "reshape": ("y = Reshape(x, k)", [[3, 8], [-1, 2], [0, -1], [24, 1]]),
    "reshape in part": (
        "a = Slice(k, zero, one) s = Concat<axis = 0>(a, minus_one, two) y = Reshape(x, s)",
        [[3, 0], [0, 0], [12, 0]],
    ),
    "slice": (
        "a, b = Split(k) y = Slice(x, a, b, one)",
        [[1, 4], [-2, 2**63 - 1], [-(2**63), -1], [5, 2]],
    ),
    "slice backward": (
        "a, b = Split(k) y = Slice(x, a, b, one, minus_two)",
        [[5, 0], [-1, -(2**63)], [1, 4], [100, -3]],
    ),
    "pad": ("p = Concat<axis = 0>(k, k) y = Pad(x, p)", [[1, 2], [0, -1], [-1, 3]]),
    "pad by reflection": (
        'p = Concat<axis = 0>(k, k) y = Pad<mode = "reflect">(x, p)',
        [[1, 2], [3, 0]],
    ),
    "tile": ("y = Tile(x, k)", [[1, 1], [2, 3], [0, 2]]),
    "expand": ("m = ReduceMax<axes = [1]>(x) y = Expand(m, k)", [[1, 1], [4, 3], [1, 0]]),
    "top k": ("a, b = Split(k) y, i = TopK(x, a)", [[1, 0], [6, 0], [0, 0]]),
    "range": (
        "a = Gather(k, first) b = Gather(k, step) r = Range(a, first, b) y = Cast<to = 1>(r)",
        [[-7, 2], [7, -3], [3, 1]],
    ),
    "through floats": (
        """s = Shape(x) f = Cast<to = 1>(s) r = Sqrt(f) t = Cast<to = 7>(r) u = Add(t, k)
        y = Slice(x, zeros, u)""",
        [[0, 0], [1, 2]],
    ),
    "the elements above a bound": (
        """b = Cast<to = 1>(k) c = ReduceMax(b) m = Greater(x, c) i = NonZero(m) j = Transpose(i)
        v = GatherND(x, j) s = Shape(v) f = Cast<to = 1>(s) y = Mul(v, f)""",
        [[0, 0], [1, 0], [100, 0]],
    ),
}


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("case", FROM_DATA)
def test_one_tape_serves_sizes_that_are_data(case, optimize):
    body, settings = FROM_DATA[case]
    numbers = NUMBERS | {"zero": [0], "zeros": [0, 0]}
    used = {name: np.array(numbers[name]) for name in numbers.keys() & re.split(r"\W", body)}
    proto = model(f"m (float[n, m] x, int64[2] k) => (float y) {{ {body} }}", **used)
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    ours, theirs = spool.Session(spool.compile(proto, optimize=optimize)), onnx_runtime(proto)
    for k in settings:
        inputs = {"x": normal(4, 6), "k": np.array(k)}
        [actual], [expected] = ours.run(None, inputs), theirs.run(None, inputs)
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    ("body", "k"),
    [
        ("y = Reshape(x, k)", [5, 5]),
        ("y = Reshape(x, k)", [-1, -1]),
        ("y = Reshape(x, k)", [-4, -6]),
        ("y = Reshape(x, k)", [2**62, 2**62]),
        ("y = Expand(x, k)", [3, 6]),
        ("y = Tile(x, k)", [-1, 1]),
        ("y = Tile(x, k)", [2**40, 2**40]),
        ("y = ConstantOfShape(k)", [-3, 2]),
    ],
)
def test_a_bad_size_in_the_data_names_its_node(body, k):
    session = spool.Session(model(f"m (float[n, m] x, int64[2] k) => (float[a, b] y) {{ {body} }}"))
    with pytest.raises(spool.Error, match="'y'"):
        session.run(None, {"x": normal(4, 6), "k": np.array(k)})
    assert session.run(None, {"x": normal(4, 6), "k": np.array([4, 6])})[0].size > 0
