"""ONNX's own test data, for every case whose operators Spool supports."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import spool
from support import ROOT, assert_close, model, normal, onnx_runtime

DATA = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"
DOCUMENTED = (ROOT / "docs" / "onnx.md").read_text().split("## Operators")[1].split("\n## ")[0]
OPERATORS = set(re.findall(r"`([A-Z]\w+)`", DOCUMENTED))

# The inputs that decide a shape, from this position on. Spool needs their values when it compiles.
DECIDING = {"ConstantOfShape": 0, "Range": 0} | {
    name: 1
    for name in OPERATORS
    if re.match("Dropout|Expand|Pad|Reduce|Reshape|Slice|Split|Squeeze|Unsqueeze", name)
}

# The cases that are refused, and what the refusal says.
REFUSED = {
    r".*(FLOAT8|FLOAT4|INT4|INT2|e8m0|float8|float4|int4|int2)": "element type",
    r".*(string|STRING)": "strings",
    r"identity_(opt|sequence)": "not a tensor",
    r"(edge|reflect|wrap)_pad": "the mode",
    r"center_crop_pad": "depends on the model's data",
    r"mod_mixed_sign_float": "remainder of floats",
    r"maxpool_with_argmax": "indices",
    r"training_dropout(?!_zero)": "training mode",
}


def read(folder, pattern):
    return [numpy_helper.to_array(onnx.load_tensor(path)) for path in sorted(folder.glob(pattern))]


def cases():
    for folder in sorted(DATA.iterdir()):
        nodes = onnx.load(folder / "model.onnx").graph.node
        if all(node.op_type in OPERATORS and not node.domain for node in nodes):
            yield folder.name.removeprefix("test_")


def load(case):
    """The model, with its deciding inputs made initialisers, and the other inputs."""
    proto = onnx.load(DATA / f"test_{case}" / "model.onnx")
    if not all(port.type.HasField("tensor_type") for port in proto.graph.input):
        return proto, {}
    arrays = read(DATA / f"test_{case}" / "test_data_set_0", "input_*.pb")
    inputs = dict(zip((port.name for port in proto.graph.input), arrays, strict=True))
    for node in proto.graph.node:
        for name in node.input[DECIDING.get(node.op_type, len(node.input)) :]:
            if name in inputs:
                proto.graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))
    return proto, inputs


@pytest.mark.parametrize("case", list(cases()))
def test_node_case(case):
    proto, inputs = load(case)
    for pattern, why in REFUSED.items():
        if re.match(pattern, case):
            with pytest.raises(spool.Error, match=why):
                spool.compile(proto)
            return
    expected = read(DATA / f"test_{case}" / "test_data_set_0", "output_*.pb")
    for device in spool.devices():
        actual = spool.Session(proto, device=device).run(None, inputs)
        for ours, theirs in zip(actual, expected, strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            if theirs.dtype.kind in "biu":
                np.testing.assert_array_equal(ours, theirs)
            else:
                tolerance = 1e-3 if theirs.itemsize > 2 else 1e-2
                np.testing.assert_allclose(ours.astype("d"), theirs.astype("d"), tolerance, 1e-6)


def test_the_documented_operators_are_the_supported_ones():
    names = sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})
    proto = model("all (float x) => (float x) {}")
    proto.graph.node.extend(onnx.helper.make_node(name, [], [name]) for name in names)
    with pytest.raises(spool.Error) as refusal:
        spool.compile(proto)
    assert set(names) - set(re.findall(r"\n  (\w+), in", str(refusal.value))) == OPERATORS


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
    "a mean beyond f32": "y = ReduceMean(x)",
}


@pytest.mark.parametrize("body", INTEGERS.values(), ids=INTEGERS.keys())
def test_integers_stay_integers(body):
    numbers = {name: np.array(NUMBERS[name]) for name in ("one", "three", "endless")}
    proto = model(f"m (int64[3] x) => (int64[n] y) {{ {body} }}", **numbers)
    inputs = {"x": np.full(3, 123456789)}
    expected = onnx_runtime(proto).run(None, inputs)
    np.testing.assert_array_equal(spool.Session(proto).run(None, inputs), expected, strict=True)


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
