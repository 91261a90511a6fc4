"""Small inputs on which other runtimes and compilers have given wrong results.

The answers are worked out from the text of ONNX's operators, since ONNX Runtime gets some wrong.
"""

import sys

import numpy as np
import onnx
import pytest

import spool
from graphs import Graph, assert_all_ways_give
from support import BUILD, execute, identity, model

INT64 = np.iinfo(np.int64)


def floats(values, *shape):
    return np.array(values, np.float32).reshape(shape or np.shape(values))


class Case(Graph):
    """A graph whose data are all constants, or all fed at run time."""

    def __init__(self, fed):
        super().__init__()
        self.data = self.input if fed else self.constant

    def gives(self, opset, expected, tolerance=1e-5):
        self.opset = opset
        assert_all_ways_give(self.model(expected), self.feeds, expected.values(), tolerance)


@pytest.fixture(params=["constant", "fed"])
def g(request):
    return Case(fed=request.param == "fed")


def test_zero_pad_is_not_the_padding_of_max_pool(g):
    padded = g("Pad", g.data(floats([-1, -2, -3, -4], 1, 1, 2, 2)), [0, 0, 1, 1, 0, 0, 1, 1])
    y = g("MaxPool", padded, kernel_shape=[2, 2], strides=[2, 2])
    g.gives(19, {y: floats([0, 0, 0, 0], 1, 1, 2, 2)})


def test_activation_leaves_a_second_reader_its_input(g):
    x = g.data(floats([-4, -3, 1, 2, -2, -1, 3, 4], 1, 1, 2, 4))
    pooled = g("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    g.gives(17, {g("Add", pooled, g("Relu", pooled)): floats([-1, 8], 1, 1, 1, 2)})


def average_rounding_up(g, side, stride):
    x = g.data(floats(range(1, side * side + 1), 1, 1, side, side))
    window = {"kernel_shape": [3, 3], "strides": [stride] * 2, "pads": [1] * 4}
    return g("AveragePool", x, ceil_mode=1, count_include_pad=1, **window)


@pytest.mark.parametrize("opset", [18, 22])
def test_ceil_mode_does_not_count_the_overhang(g, opset):
    rows = [[14 / 9, 10 / 3, 2], [19 / 3, 11, 6], [4.5, 7.5, 4]]
    g.gives(opset, {average_rounding_up(g, 4, 2): floats(rows, 1, 1, 3, 3)})


def test_ceil_mode_drops_a_window_that_starts_in_the_padding(g):
    g.gives(22, {average_rounding_up(g, 2, 3): floats(10 / 9, 1, 1, 1, 1)})


def test_nearest_resize_keeps_exact_ties(g):
    x = g.data(floats(range(20), 1, 1, 1, 20))
    y = g("Resize", x, None, None, g.data([1, 1, 1, 6]), nearest_mode="round_prefer_ceil")
    g.gives(13, {y: floats([1, 5, 8, 11, 15, 18], 1, 1, 1, 6)})


def test_nearest_resize_stays_inside(g):
    x = g.data(floats(range(4), 1, 1, 1, 4))
    y = g("Resize", x, None, g.data(floats([1, 1, 1, 2])), nearest_mode="floor")
    g.gives(13, {y: floats([0, 0, 0, 1, 1, 2, 2, 3], 1, 1, 1, 8)})


@pytest.mark.parametrize(
    ("start", "end", "step", "expected"),
    [(9, 0, -3, [9, 6, 3]), (-1, INT64.min, -1, range(9, -1, -1)), (-1, INT64.max, -1, [])],
)
def test_backward_slice(g, start, end, step, expected):
    y = g("Slice", g.data(floats(range(10))), g.data([start]), g.data([end]), [0], [step])
    g.gives(13, {y: floats(expected)})


@pytest.mark.parametrize(
    ("row", "expected"),
    [(range(40000, 40004), [-1.34164, -0.44721, 0.44721, 1.34164]), ([1234] * 256, [0] * 256)],
)
def test_variance_does_not_cancel(g, row, expected):
    x, ones, zeros = g.data(floats([row])), floats([1] * len(row)), floats([0] * len(row))
    whole = g("LayerNormalization", x, ones, zeros, epsilon=1e-5)
    centred = g("Sub", x, g("ReduceMean", x, axes=[-1]))
    variance = g("ReduceMean", g("Pow", centred, floats(2)), axes=[-1])
    normal = g("Div", centred, g("Sqrt", g("Add", variance, floats(1e-5))))
    spelled = g("Add", g("Mul", normal, ones), zeros)
    g.gives(17, dict.fromkeys([whole, spelled], floats([expected])))


def test_sum_of_squares_does_not_overflow_float16(g):
    ones = np.ones((1, 1024), np.float16)
    g.gives(23, {g("RMSNormalization", g.data(ones * 10000), ones[0]): ones}, tolerance=0)


def masked_attention(g):
    zeros, v = g.data(np.zeros((1, 1, 2, 2), np.float32)), g.data(floats([1, 2, 3, 4], 1, 1, 2, 2))
    return zeros, zeros, v, g.data([[True, True], [False, False]])


def test_fully_masked_query_gives_zeros(g):
    g.gives(23, {g("Attention", *masked_attention(g)): floats([2, 3, 0, 0], 1, 1, 2, 2)})


def test_fully_masked_softmax_stays_nan(g):
    q, k, v, mask = masked_attention(g)
    scores = g("Mul", g("MatMul", q, g("Transpose", k, perm=[0, 1, 3, 2])), floats(0.5))
    weights = g("Softmax", g("Add", scores, g("Where", mask, floats(0), floats(-np.inf))))
    g.gives(23, {g("MatMul", weights, v): floats([2, 3, np.nan, np.nan], 1, 1, 2, 2)})


@pytest.mark.parametrize("after_product", [False, True])
def test_tanh_saturates(g, after_product):
    def row(*values):
        x = g.data(floats([values]))
        return g("MatMul", x, np.eye(len(values), dtype=np.float32)) if after_product else x

    gelu = g("Gelu", row(-100, -13.24, 13.24, 100), approximate="tanh")
    tanh = g("Tanh", row(-1000, 1000))
    g.gives(20, {gelu: floats([[0, 0, 13.24, 100]]), tanh: floats([[-1, 1]])})


def test_integer_division_truncates(g):
    a, b = g.data([8, -8, 7, -7]), g.data([-3, 3, -2, 2])
    g.gives(14, {g("Div", a, b): [-2, -2, -3, -3], g("Mod", a, b): [-1, 1, -1, 1]})


def test_smallest_integer_over_minus_one(g):
    smallest = np.int32([-(2**31)])
    a, b = g.data(smallest), g.data(np.int32([-1]))
    g.gives(14, {g("Div", a, b): smallest, g("Mod", a, b): np.int32([0])})


@pytest.mark.parametrize(("fold", "expected"), [("Sum", 0), ("Prod", 1), ("Max", -np.inf)])
def test_reduction_over_an_empty_axis(g, fold, expected):
    y = g(f"Reduce{fold}", g.data(floats([[]])), [1], keepdims=0)
    g.gives(18, {y: floats([expected])})


TABLE = floats(range(1, 13), 3, 4)
LOOKUP = model("lookup (int64[n] at) => (float[n, 4] y) { y = Gather(table, at) }", table=TABLE)


def test_negative_gather_index(g):
    g.gives(13, {g("Gather", g.data(TABLE), g.data([0, -1])): TABLE[[0, 2]]})


@pytest.mark.parametrize("device", spool.devices())
def test_gradient_of_negative_gather_index(device):
    at = np.array([0, -1, 2])
    # The mean squared error from this target has the gradient of the sum.
    target = TABLE[at] - TABLE[at].size / 2
    gradients = spool.Trainer(LOOKUP, loss="mse", device=device).gradients({"at": at}, target)
    np.testing.assert_allclose(gradients["table"], [[1] * 4, [0] * 4, [2] * 4], rtol=1e-6)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("device", spool.devices())
def test_gather_index_out_of_range(g, device, optimize):
    proto = g.model([g("Gather", g.data(TABLE), g.data([3]))])
    with pytest.raises(spool.Error, match="index 3"):
        spool.Session(spool.compile(proto, optimize=optimize), device=device).run(None, g.feeds)


@pytest.mark.parametrize(("side", "depth", "expected"), [(1, 2, 64770), (16, 64, 2072640)])
@pytest.mark.parametrize("constant_weights", [False, True])
def test_integer_products_do_not_saturate(g, side, depth, expected, constant_weights):
    b = np.full((depth, side), 127, np.int8)
    a = g.data(np.full((side, depth), 255, np.uint8))
    y = g("MatMulInteger", a, b if constant_weights else g.data(b))
    g.gives(10, {y: np.full((side, side), expected, np.int32)})


def test_strides_of_inputs():
    x = floats(range(8), 1, 2, 2, 2)
    for view, expected in [
        (x.transpose(0, 2, 3, 1), [0, 4, 1, 5, 2, 6, 3, 7]),
        (np.asfortranarray(x), range(8)),
        (x[:, ::-1, ::-1, ::-1], range(7, -1, -1)),
        (np.broadcast_to(x[:, :1, :, :1], x.shape), [0, 0, 2, 2] * 2),
    ]:
        assert_all_ways_give(identity(np.float32, 4), {"x": view}, [floats(expected, *x.shape)])


FORKING_SERVER = """
import os, signal, sys
sys.path.insert(0, sys.argv[1])
import numpy as np, spool

def check():
    signal.alarm(30)
    ones = np.ones((256, 256), np.float32)
    assert (session.run(None, {"a": ones, "b": ones})[0] == 256).all()

session = spool.Session(sys.argv[2], threads=2)
check()
if os.fork() == 0:
    check()
    del session
    sys.exit()
assert os.wait()[1] == 0
check()
"""


def test_fork(folder):
    text = "square (float[256, 256] a, float[256, 256] b) => (float[256, 256] y) {y = MatMul(a, b)}"
    onnx.save(model(text), "square.onnx")
    execute(sys.executable, "-c", FORKING_SERVER, BUILD / "python", "square.onnx")


def save_with_external_data(folder, location="weights.bin"):
    """Writes model.onnx, whose weight is said to be at `location`, and weights.bin."""
    proto = model("add (float[2] x) => (float[2] y) { y = Add(x, w) }", w=floats([1, 2]))
    [weight] = proto.graph.initializer
    folder.mkdir(parents=True)
    (folder / "weights.bin").write_bytes(weight.raw_data)
    onnx.external_data_helper.set_external_data(weight, str(location))
    weight.ClearField("raw_data")
    (folder / "model.onnx").write_bytes(proto.SerializeToString())
    return folder / "model.onnx"


def assert_adds(path):
    assert_all_ways_give(path, {"x": floats([10, 20])}, [floats([11, 22])])


def test_external_data_in_the_hub_cache(folder):
    save_with_external_data(folder / "blobs")
    snapshot = folder / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    for name, blob in [("model.onnx", "0a1b"), ("weights.bin", "2c3d")]:
        (folder / "blobs" / name).rename(folder / "blobs" / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    assert_adds(snapshot / "model.onnx")


def test_external_data_in_a_folder_of_any_name(folder):
    assert_adds(save_with_external_data(folder / "modèle-模型"))


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_elsewhere_is_refused(folder, way):
    decoy = save_with_external_data(folder / "other").with_name("weights.bin")
    location = {"relative": "../other/weights.bin", "absolute": decoy, "link": "link.bin"}[way]
    path = save_with_external_data(folder / "model", location)
    path.with_name("link.bin").symlink_to(decoy)
    with pytest.raises(spool.Error, match="folder"):
        spool.compile(path)
