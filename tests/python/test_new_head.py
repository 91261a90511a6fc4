"""`new_head`, on the ways in which exporters end a model."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import helper, numpy_helper

import spool
from support import assert_close, check_export, mlp, model, normal, onnx_runtime, trained

ROWS, TOKENS, IMAGES = "batch, 6", "batch, time, 6", "batch, 6, 2, 2"
SIZES = {"batch": 4, "time": 2}
OPERANDS = {
    "w": normal(6, 4),
    "wt": normal(4, 6),
    "square": normal(6, 6),
    "single": normal(6, 1),
    "k": normal(4, 6, 1, 1),
    "k3": normal(4, 6, 3, 3),
    "kt": normal(6, 4, 1, 1),
    "b": normal(4),
    "b1": normal(1),
    "b6": normal(6),
    "row": normal(1, 4),
    "planes": normal(4, 1, 1),
    "codes": np.arange(24, dtype=np.int8).reshape(6, 4),
    "scale": np.float32(0.1),
    "zero": np.int8(0),
    "flat": np.int64([-1, 4]),
    "flat6": np.int64([-1, 6]),
    "batch4": np.int64([4, -1]),
    "four": np.int64([4]),
    "last": np.int64([-1]),
    "zoom": np.float32([1, 1, 2, 2]),
}


def ending(sizes, body, outputs="y"):
    """With the types of all its values declared, so that those which go stale are found."""
    words = set(body.translate(str.maketrans("(),", "   ")).split())
    proto = model(
        f"g (float[{sizes}] x) => (float y) {{ {body} }}",
        **{name: array for name, array in OPERANDS.items() if name in words},
    )
    del proto.graph.output[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.split())
    return onnx.shape_inference.infer_shapes(proto, data_prop=True)


def inputs_of(sizes):
    return normal(*(SIZES.get(size) or int(size) for size in sizes.split(", ")))


POOL = "p = GlobalAveragePool(c)"
BIAS = {"head.bias": (5,)}
APPENDED = {"head.weight": (5, 6)} | BIAS
# The input, the nodes, the weights of a head of 5, and the shape of its output.
ENDINGS = {
    "Gemm": (ROWS, "y = Gemm(x, w, b)", {"w": (6, 5), "b": (5,)}, (4, 5)),
    "transposed": (ROWS, "y = Gemm<transB = 1>(x, wt, row)", {"wt": (5, 6), "row": (1, 5)}, (4, 5)),
    "one class": (ROWS, "y = Gemm(x, single, b1)", {"single": (6, 5), "b1": (5,)}, (4, 5)),
    "MatMul": (TOKENS, "z = MatMul(x, w)  y = Add(b, z)", {"w": (6, 5), "b": (5,)}, (4, 2, 5)),
    "Transpose": (TOKENS, "t = Transpose(wt)  y = MatMul(x, t)", {"wt": (5, 6)} | BIAS, (4, 2, 5)),
    "Softmax": (
        ROWS,
        "z = MatMul(x, w)  t = Div(z, scale)  s = Softmax(t)  y = Identity(s)",
        {"w": (6, 5)} | BIAS,
        (4, 5),
    ),
    "tied": (
        ROWS,
        "h = Gemm(x, square, b6)  r = Relu(h)  y = Gemm<transB = 1>(r, square, b6)",
        {"head.weight": (5, 6), "head.bias": (5,)},
        (4, 5),
    ),
    "tied through Transpose": (
        ROWS,
        "h = MatMul(x, square)  t = Transpose(square)  y = MatMul(h, t)",
        {"head.weight": (5, 6)} | BIAS,
        (4, 5),
    ),
    "constant weight": (
        ROWS,
        "c = Constant<value = float[6, 1] {1, 2, 3, 4, 5, 6}>()  y = MatMul(x, c)",
        {"c": (6, 5)} | BIAS,
        (4, 5),
    ),
    "quantised": (
        ROWS,
        """d = DequantizeLinear(codes, scale, zero)  z = MatMul(x, d)
        q = QuantizeLinear(z, scale, zero)  y = DequantizeLinear(q, scale, zero)""",
        {"d": (6, 5)} | BIAS,
        (4, 5),
    ),
    "Conv": (
        IMAGES,
        f"c = Conv(x, k, b)  {POOL}  y = Reshape(p, flat)",
        {"k": (5, 6, 1, 1), "b": (5,)},
        (4, 5),
    ),
    "as many examples as classes": (
        "4, 6, 2, 2",
        f"z = Conv(x, k)  c = Add(z, planes)  {POOL}  y = Reshape(p, batch4)",
        {"k": (5, 6, 1, 1), "planes": (5, 1, 1)},
        (4, 5),
    ),
    "SqueezeNet": (
        IMAGES,
        f"z = Conv(x, k)  c = Relu(z)  {POOL}  f = Flatten(p)  y = Softmax(f)",
        {"k": (5, 6, 1, 1)} | BIAS,
        (4, 5),
    ),
    "segmentation": (
        IMAGES,
        "c = Conv<pads = [1, 1, 1, 1]>(x, k3)  y = Resize(c, , zoom)",
        {"k3": (5, 6, 3, 3)} | BIAS,
        (4, 5, 4, 4),
    ),
    "computed shape": (
        TOKENS,
        """f = Reshape(x, flat6)  z = Gemm(f, w)  front = Shape<end = 2>(x)
        s = Concat<axis = 0>(front, four)  y = Reshape(z, s)""",
        {"w": (6, 5)} | BIAS,
        (4, 2, 5),
    ),
    "features": (ROWS, "h = MatMul(x, square)  y = Relu(h)", APPENDED, (4, 5)),
    "tokens": (TOKENS, "y = LayerNormalization(x, b6)", APPENDED, (4, 2, 5)),
    "pooled": (IMAGES, "c = Relu(x)  y = GlobalAveragePool(c)", APPENDED, (4, 5)),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_a_new_head_trains_and_exports(name, folder):
    sizes, body, head, shape = ENDINGS[name]
    proto, x = ending(sizes, body), inputs_of(sizes)
    old = {tensor.name: numpy_helper.to_array(tensor) for tensor in proto.graph.initializer}
    fresh = spool.Trainer(proto, new_head=5).parameters()
    new = {n: w.shape for n, w in fresh.items() if not np.array_equal(w, old.get(n))}
    assert new == head

    trainer = trained(proto, x, abs(normal(*shape)), loss="mse", new_head=5)
    exported = check_export(trainer, {"x": x})
    read = {name for node in exported.graph.node for name in node.input}
    assert {tensor.name for tensor in exported.graph.initializer} <= read
    assert onnx_runtime(exported).get_outputs()[0].name == "y"
    assert 5 in onnx_runtime(exported).get_outputs()[0].shape


def test_a_head_of_four_bits_becomes_one_of_floats(folder):
    body = "y = com.microsoft.MatMulNBits<K = 16, N = 4, bits = 4, block_size = 16>(x, q, scales)"
    proto = model(
        f"g (float[batch, 16] x) => (float[batch, 4] y) {{ {body} }}",
        q=np.ones((4, 1, 8), np.uint8),
        scales=normal(4),
    )
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    x = normal(2, 16)
    exported = check_export(trained(proto, x, np.int64([4, 0]), new_head=5), {"x": x})
    assert [tensor.dims for tensor in exported.graph.initializer] == [[16, 5], [5]]


def test_other_outputs_follow_the_head_or_stay(folder):
    x = inputs_of(ROWS)
    proto = ending(ROWS, "h = Relu(x)  y = MatMul(h, w)  p = Softmax(y)", "y p h")
    exported = check_export(spool.Trainer(proto, new_head=5), {"x": x})
    assert [port.shape[1] for port in onnx_runtime(exported).get_outputs()] == [5, 5, 6]

    proto = ending(ROWS, "y = Relu(x)  n = Neg(y)", "y n")
    exported = check_export(spool.Trainer(proto, new_head=5), {"x": x})
    assert_close(onnx_runtime(exported).run(["n"], {"x": x}), [-np.maximum(x, 0)])


def test_it_begins_as_pytorch_has_it_and_as_the_seed_says():
    first, again, other = (
        spool.Trainer(mlp(hidden=64), new_head=400, seed=seed).parameters() for seed in (1, 1, 2)
    )
    for name in ("w2", "b2"):
        assert_array_equal(first[name], again[name])
        assert not np.array_equal(first[name], other[name])
        quantiles = np.quantile(first[name], [0, 0.25, 0.5, 0.75, 1])
        assert quantiles == pytest.approx(np.linspace(-1 / 8, 1 / 8, 5), abs=0.02)
        assert abs(first[name]).max() <= 1 / 8


def test_the_old_class_names_are_dropped(folder):
    proto = mlp()
    helper.set_model_props(proto, {"names": "{0: 'a', 1: 'b', 2: 'c'}", "licence": "MIT"})
    exported = check_export(spool.Trainer(proto, new_head=5), {"x": normal(2, 20)})
    assert {entry.key for entry in exported.metadata_props} & {"names", "licence"} == {"licence"}
    assert "names" not in spool.Tape.load("out.tape").metadata


@pytest.mark.parametrize(
    ("sizes", "body", "why"),
    [
        (IMAGES, "y = Relu(x)", r"is f32\[batch, 6, 2, 2\]; pool it"),
        ("batch, width", "y = Relu(x)", "features, width, is not fixed"),
        (ROWS, "z = MatMul(x, w)  y = ArgMax<axis = 1>(z)", "not scores or features"),
        (ROWS, "z = Tanh(x)  y = Softmax(z)", "scores come from Tanh 'z'"),
        (IMAGES, "y = ConvTranspose(x, kt)", "scores come from ConvTranspose"),
        (ROWS, "z = MatMul(x, single)  y = Squeeze(z, last)", "needs the old number"),
        (ROWS, "z = MatMul(x, w)  y = ReduceMean<axes = [1]>(z)", "not get an axis of 5"),
        (
            ROWS,
            """q, s, o = DynamicQuantizeLinear(x)  i = MatMulInteger(q, codes, o)
            f = Cast<to = 1>(i)  z = Mul(f, s)  y = Add(z, b)""",
            "scores come from MatMulInteger",
        ),
    ],
)
def test_what_has_no_head_to_replace_is_refused(sizes, body, why):
    with pytest.raises(spool.Error, match=f"cannot give the model a new head: .*{why}"):
        spool.Trainer(ending(sizes, body), new_head=5)


@pytest.mark.parametrize("count", [-1, 2**40, 2**62])
def test_an_impossible_size_is_refused(count):
    with pytest.raises(spool.Error, match="head"):
        spool.Trainer(mlp(), new_head=count)
