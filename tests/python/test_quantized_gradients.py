"""Gradients pass through quantised operators as if nothing were rounded."""

from itertools import product

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, save
from onnxruntime import quantization

import spool
from differences import check_model, for_gpus, initialisers
from graphs import FREE, Fed, Graph, Node, fed
from support import GPUS, assert_close, model, normal, random_weights
from test_quantized_operators import AGREE, U8, WEIGHTS, codes, microsoft, n_bits, scales, tensor


def is_ordinary(node):
    fed = [x.array for x in node.inputs if isinstance(x, Fed)]
    return all(x.any() and np.isfinite(x).all() and x.dtype != np.int32 for x in fed[:1])


NODES = [
    *filter(is_ordinary, AGREE),
    microsoft("QLinearGlobalAveragePool", *tensor(U8, 2, 9, 2, 3), np.float32(0.008), U8(60)),
    microsoft(
        "DynamicQuantizeLSTM",
        *(fed(4, 1, 4), codes(U8, 1, 4, 24), codes(U8, 1, 6, 24), *[None] * 5),
        *(scales(1) / 9, U8([120]), scales(1) / 2, U8([130])),
        hidden_size=6,
    ),
    Node("MatMulInteger", Fed(codes(U8, 2, 4, 21)), Fed(codes(U8, 2, 21, 19)), U8(99), U8(130)),
]
# Other operators move codes about, and quantised models have them between their layers.
CODES = Fed(codes(U8, 1, 4, 6, 6))
MOVES = [
    Node("MaxPool", CODES, kernel_shape=[2, 2], strides=[2, 2]),
    Node("Resize", CODES, None, np.float32([1, 1, 2, 2]), mode="linear"),
    Node("Resize", CODES, None, np.float32([1, 1, 2, 2])),
    Node("Transpose", CODES),
    Node("Pad", CODES, np.int64([0, 0, 1, 1] * 2), U8(7)),
    Node("Gather", CODES, np.int64([3, 0, 3]), axis=2),
    Node("Concat", CODES, CODES, axis=1),
    Node("Clip", CODES, U8(90)),
    Node("ReduceMax", CODES, np.int64([3])),
]


def with_weights(node):
    """The node on weights: floats that are rounded to its codes, or else its floats. They are far
    enough from the ends, and change by so much, that neither saturation nor rounding counts."""
    graph, weights, inputs = Graph(node.opset, FREE), {}, []
    for x in node.inputs:
        if not isinstance(x, Fed):
            inputs.append(x)
        elif x.array.dtype.itemsize == 1 and x.array.dtype != bool and x.array.ndim > 1:
            middle = x.array.dtype.type(128 if x.array.dtype == U8 else 0)
            name = graph.input(weight := np.float32((x.array - np.float32(middle)) / 128))
            inputs.append(graph("QuantizeLinear", name, np.float32(1 / 64), middle))
            weights[name] = weight
        else:
            inputs.append(graph.input(x.array))
            if x.array.dtype == np.float32 and not weights:
                weights[inputs[-1]] = x.array / 2
    outputs = graph.node(node.operator, *inputs, **node.attributes)
    if "DynamicQuantizeLinear" in node.operator:
        outputs = [graph("DequantizeLinear", *outputs)]
    proto = graph.model(outputs[:1])
    return proto, graph.feeds, weights or trained_scales(proto), outputs[:1]


def trained_scales(proto):
    return {name: x for name, x in initialisers(proto).items() if x.dtype == np.float32}


OPERATORS = sorted({node.operator for node in NODES})
ON_GPUS = for_gpus(OPERATORS, "QLinearMatMul com.microsoft.MatMulNBits")


@pytest.mark.parametrize(
    ("operator", "device"), [*product(OPERATORS, ["cpu"]), *product(ON_GPUS, GPUS)]
)
def test_follows_large_differences(operator, device):
    proofs = (
        check_model(*with_weights(node), device, lambda x: abs(x).max() / 8, 0.05)
        for node in NODES
        if node.operator == operator
    )
    assert any(list(proofs) if device == "cpu" else proofs)


@pytest.mark.parametrize("node", MOVES, ids=str)
def test_codes_move_as_floats_do(node, device):
    def slopes(as_codes):
        graph, one = Graph(), np.float32(1)
        x = graph.constant(np.float32(CODES.array))
        x = graph("QuantizeLinear", x, one) if as_codes else x
        inputs = [x if each is CODES else each for each in node.inputs]
        inputs = [np.float32(x) if isinstance(x, U8) and not as_codes else x for x in inputs]
        y = graph(node.operator, *inputs, **node.attributes)
        y = graph("DequantizeLinear", y, one) if as_codes else y
        return gradients(graph, y, device=device)[1]

    assert_close(slopes(True), slopes(False))


def gradients(graph, y, **options):
    """Of the sum of `normal` times y, for each float initialiser."""
    proto = graph.model([y])
    [result] = spool.Session(proto).run(None, {})
    weights = [name for name, x in trained_scales(proto).items() if x.ndim > 1]
    trainer = spool.Trainer(proto, loss="mse", trainable=weights, **options)
    factors = normal(*result.shape)
    slopes = trainer.gradients({}, result - factors * result.size / 2)
    return factors, [slopes[name] for name in weights]


@pytest.mark.parametrize(
    ("zero", "low", "high"),
    [
        (U8(0), -0.5, 255.5),
        (np.int8(100), -228.5, 27.5),
        (ml_dtypes.int4(0), -8.5, 7.5),
        (ml_dtypes.float8_e4m3fn(0), -448, 448),
    ],
)
def test_what_saturates_gets_no_gradient(zero, low, high, device):
    graph, scale = Graph(), np.float32(2**-20)
    steps = np.float32([[low - 0.1, low + 0.1, 0.3, 3.7, high - 0.1, high + 0.1]])
    q = graph("QuantizeLinear", steps * scale, scale, zero)
    y = graph("DequantizeLinear", graph("Identity", q), scale, zero)
    factors, slopes = gradients(graph, y, device=device)
    assert_close(slopes, [factors * np.float32([0, 1, 1, 1, 1, 0])], 1e-5)


def test_a_dynamic_range_adds_nothing(device):
    graph, x, unit = Graph(), normal(6, 20), np.float32(0.01)
    q, scale, zero = graph.node("DynamicQuantizeLinear", x, outputs=3)
    sums = graph("Cast", graph("MatMulInteger", q, WEIGHTS, zero, U8(120)), to=TensorProto.FLOAT)
    factors, slopes = gradients(graph, graph("Mul", sums, graph("Mul", scale, unit)), device=device)
    assert_close(slopes, [factors @ (np.float32(WEIGHTS) - 120).T * unit], 1e-5)


@pytest.mark.parametrize("node", [n_bits(72, 4, 16, float), n_bits(96, 2, 32), n_bits(64, 8, 32)])
def test_scales_and_zero_points_of_blocks(node):
    proto, feeds = node.build()
    assert check_model(proto, feeds, trained_scales(proto), [proto.graph.output[0].name])


def test_codes_pass_through_a_branch():
    text = """m (bool go) => (float[4] y) <float scale = {0.01}> {
        q = QuantizeLinear(w, scale)
        r = If(go) <
            then_branch = a () => (uint8[4] p) { p = Max(q, q) },
            else_branch = b () => (uint8[4] s) { v = Add(w, w)  s = QuantizeLinear(v, scale) }>
        y = DequantizeLinear(r, scale)
    }"""
    trainer = spool.Trainer(model(text, w=np.ones(4, np.float32)), loss="mse")
    for go, slope in (True, 0.5), (False, 2):
        slopes = trainer.gradients({"go": np.array(go)}, np.zeros(4, np.float32))
        np.testing.assert_allclose(slopes["w"], slope, 1e-5)


def test_packed_weights_stay_packed_in_a_training_tape(folder):
    graph, packed = Graph(), codes(U8, 512, 16, 16)
    sizes = {"K": 512, "N": 512, "bits": 4, "block_size": 32}
    x = graph.constant(normal(1, 512))
    y = graph("com.microsoft.MatMulNBits", x, packed, scales(512, 16), **sizes)
    spool.Trainer(graph.model([y]), loss="mse", trainable=[x]).save("run.tape")
    assert (folder / "run.tape").stat().st_size < 4 * packed.size


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.batches = iter([feeds])

    def get_next(self):
        return next(self.batches, None)


@pytest.mark.parametrize("form", ["QOperator", "QDQ", "dynamic"])
def test_a_quantised_model_has_nearly_the_gradient_of_its_original(form, folder):
    text = """cnn (float[n, 3, 8, 8] x) => (float[n, 5] y) {
        ["first"] lit = Mul(x, gain)
        c1 = Conv<pads = [1, 1, 1, 1]>(lit, k1, b1)
        r1 = Relu(c1)
        c2 = Conv<pads = [1, 1, 1, 1], group = 8>(r1, k2)
        s = Sigmoid(c2)
        both = Add(s, r1)
        p = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(both)
        flat = Flatten(p)
        y = MatMul(flat, w)
    }"""
    weights = random_weights(k1=(8, 3, 3, 3), b1=(8,), k2=(8, 1, 3, 3), w=(128, 5))
    save(model(text, gain=np.ones((3, 8, 8), np.float32), **weights), "float.onnx")
    feeds, target = {"x": normal(16, 3, 8, 8)}, normal(16, 5) * 10
    options = {"nodes_to_exclude": ["first"], "weight_type": quantization.QuantType.QUInt8}
    if form == "dynamic":
        quantization.quantize_dynamic("float.onnx", "codes.onnx", **options)
    else:
        options["activation_type"] = quantization.QuantType.QUInt8
        options["quant_format"] = quantization.QuantFormat[form]
        wider = Calibration({"x": feeds["x"] * 1.2})  # So that nothing saturates.
        quantization.quantize_static("float.onnx", "codes.onnx", wider, **options)
    exact, through = (
        spool.Trainer(path, loss="mse").gradients(feeds, target)["gain"]
        for path in ("float.onnx", "codes.onnx")
    )
    assert np.linalg.norm(through - exact) < 0.2 * np.linalg.norm(exact)
