"""`weights=`: each format against NumPy and ONNX Runtime, and what it leaves alone."""

import re

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import spool
from support import assert_close, cli, cnn, mlp, model, normal, onnx_runtime
from test_quantized_gradients import Calibration

BITS = {"f16": 16, "bf16": 16, "int8": 8.5, "int4": 4.5, "mxfp4": 4.25}
# The RMS error of normal numbers, over their RMS.
ERRORS = {"f16": 2.2e-4, "bf16": 1.8e-3, "int8": 5.2e-3, "int4": 0.083, "mxfp4": 0.114}
BLOCKS = ["int8", "int4", "mxfp4"]
formats = pytest.mark.parametrize("weights", BITS)


def product(w):
    depth, width = w.shape
    return model(f"m (float[n, {depth}] x) => (float[n, {width}] y) {{ y = MatMul(x, w) }}", w=w)


def run(tape, *inputs, device="cpu"):
    session = spool.Session(tape, device=device)
    names = [port.name for port in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))


def stored(w, weights):
    """The matrix that takes the place of w. The reference device rounds no activations."""
    tape = spool.compile(product(w), weights=weights)
    return run(tape, np.eye(len(w), dtype=np.float32), device="reference")[0]


def size(tape, folder):
    tape.save(folder / "sized.tape")
    return (folder / "sized.tape").stat().st_size


def gap(ours, theirs):
    return np.linalg.norm(np.float64(ours) - theirs) / np.linalg.norm(np.float64(theirs))


def blocks_of(w):
    return w.reshape(-1, 32, w.shape[1])


def with_plain_scales(w, weights):
    """As llama.cpp's Q8_0 and Q4_0 round, and OCP MX 1.0."""
    blocks = blocks_of(w)
    peak = np.take_along_axis(blocks, abs(blocks).argmax(1, keepdims=True), 1)
    if weights == "mxfp4":
        scale = 2 ** (np.floor(np.log2(abs(peak))) - 2)
        numbers = np.float32(np.clip(blocks / scale, -6, 6).astype(ml_dtypes.float4_e2m1fn))
    else:
        top = 128 if weights == "int8" else 8
        scale = np.float32(np.float16(abs(peak) / 127 if weights == "int8" else peak / -8))
        numbers = np.clip(np.round(blocks / scale), -top, top - 1)
    return (numbers * scale).reshape(w.shape)


@pytest.mark.parametrize(("weights", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_halves_are_the_nearest(weights, dtype):
    w = normal(67, 35) * np.float32(10) ** normal(67, 35, seed=1)
    np.testing.assert_array_equal(stored(w, weights), np.float32(w.astype(dtype)))


@pytest.mark.parametrize("weights", BLOCKS)
def test_searched_scales_beat_plain_ones(weights):
    w = normal(128, 96)
    ours = gap(stored(w, weights), w)
    assert (
        ERRORS[weights] * 0.9 < ours < min(ERRORS[weights], gap(with_plain_scales(w, weights), w))
    )


def test_mxfp4_is_the_standard_format():
    w = stored(normal(64, 48), "mxfp4")
    np.testing.assert_array_equal(with_plain_scales(w, "mxfp4"), w)


@formats
@pytest.mark.parametrize("rows", [1, 2, 5, 13, 130])
def test_kernels_keep_to_the_stated_error(weights, rows):
    """Also where one activation dwarfs the rest of its block, as in language models."""
    w, x = normal(96, 53), normal(rows, 96)
    x[:, 5] *= 1000
    small = np.float64(stored(w, weights))
    [y] = run(spool.compile(product(w), weights=weights), x)
    steps = np.repeat(abs(x).reshape(rows, -1, 32).max(-1), 32, -1) / 32767 * (weights in BLOCKS)
    assert (
        abs(y - x @ small) <= (steps / 2 + 4e-6 * abs(x)) @ abs(small) + 1e-6 * abs(y).max()
    ).all()


@formats
def test_nan_and_infinity_spoil_only_their_rows(weights):
    x = normal(4, 64)
    x[0, 3], x[1, 40], x[2] = np.nan, np.inf, 0
    [y] = run(spool.compile(product(normal(64, 32)), weights=weights), x)
    assert np.isnan(y[0]).all()
    assert not np.isfinite(y[1]).any()
    assert not y[2].any()
    assert np.isfinite(y[3]).all()


@formats
@pytest.mark.parametrize("factor", [0, 1e-36, 1e-9, 1e-3, 1e7, 1e37])
def test_weights_of_any_magnitude(weights, factor):
    w = normal(64, 32) * np.float32(factor)
    assert np.linalg.norm(stored(w, weights) - np.float64(w)) <= 1.1 * ERRORS[weights] * factor * 46


@formats
def test_weights_that_are_not_finite_stay(weights):
    w, x = normal(64, 32), abs(normal(3, 64))
    w[1, 2] = -np.inf
    exact = run(spool.compile(product(w)), x)
    np.testing.assert_array_equal(run(spool.compile(product(w), weights=weights), x), exact)


def language_model(head):
    return model(
        """m (int64[b, t] ids) => (float[b, t, 500] y, float[b, t, 128] rows) {
            rows = Gather(table, ids)
            y = MatMul(rows, head)
        }""",
        table=normal(500, 128),
        head=np.ascontiguousarray(head),
    )


@formats
@pytest.mark.parametrize("is_tied", [True, False])
def test_embeddings(weights, is_tied, folder, device):
    table = normal(500, 128)
    proto = language_model(table.T if is_tied else normal(128, 500))
    tape, ids = spool.compile(proto, weights=weights), np.int64([[0, 499, 17], [-1, -500, 16]])
    y, rows = run(tape, ids, device=device)
    assert_close([rows], [stored(table.T.copy(), weights).T[ids]], 1e-6)
    assert gap(y, onnx_runtime(proto).run(["y"], {"ids": ids})[0]) < 2 * ERRORS[weights]
    expected = (512 if is_tied else 1012) * 128 * BITS[weights] / 8
    assert expected < size(tape, folder) < expected + 10_000
    with pytest.raises(spool.Error, match="500"):  # Its panel has room for it.
        run(tape, np.int64([[500]]), device=device)


def test_rotary_tables_stay():
    text = """m (int64[t] at, float[t, 32] x) => (float[t, 32] y) {
        c = Gather(cosines, at)
        y = Mul(x, c)
    }"""
    cosines, x = np.cos(normal(64, 32)), normal(2, 32)
    [y] = run(spool.compile(model(text, cosines=cosines), weights="int4"), np.int64([5, 9]), x)
    np.testing.assert_array_equal(y, x * cosines[[5, 9]])


def test_weights_that_meet_large_gains_are_kept_best():
    gain, w, x = np.ones(64, np.float32), normal(64, 64), normal(50, 64)
    gain[[7, 40]] = 30
    text = """m (float[n, 64] x) => (float[n, 64] y) {
        h = LayerNormalization(x, gain)
        y = MatMul(h, w)
    }"""
    proto = model(text, gain=gain, w=w)
    [exact] = onnx_runtime(proto).run(None, {"x": x})
    assert gap(run(spool.compile(proto, weights="int4"), x)[0], exact) < 0.7 * ERRORS["int4"]


CONVOLUTIONS = [
    ("n, 24, h, w", (40, 24, 3, 3), "pads = [1, 1, 1, 1]", (2, 24, 9, 7)),
    ("n, 24, h, w", (50, 24, 1, 1), "strides = [2, 2]", (1, 24, 5, 5)),
    ("n, 3, h, w", (20, 3, 7, 5), "strides = [2, 1], pads = [3, 0, 2, 1]", (1, 3, 20, 9)),
    ("n, 21, t", (20, 21, 3), "dilations = [2]", (3, 21, 11)),
    ("n, 8, d, h, w", (17, 8, 2, 2, 2), 'auto_pad = "SAME_UPPER"', (1, 8, 3, 4, 5)),
]


@formats
@pytest.mark.parametrize(("sizes", "kernel", "settings", "shape"), CONVOLUTIONS)
def test_convolutions(weights, sizes, kernel, settings, shape):
    def build(k):
        text = f"m (float[{sizes}] x) => (float[] y) {{ y = Conv<{settings}>(x, k, b) }}"
        return model(text, k=k, b=normal(kernel[0]))

    k, x = normal(*kernel), normal(*shape)
    last = np.moveaxis(k, [0, 1], [-1, -2])
    small = stored(last.reshape(-1, kernel[0]).copy(), weights).reshape(last.shape)
    expected = onnx_runtime(build(np.moveaxis(small, [-1, -2], [0, 1]).copy())).run(None, {"x": x})
    assert_close(run(spool.compile(build(k), weights=weights), x), expected, 5e-5)


def test_sizes_are_still_checked():
    text = "m (float[n, c, t] x) => (float[] y) { y = Conv(x, k) }"
    tape = spool.compile(model(text, k=normal(20, 21, 3)), weights="int8")
    for shape, message in ((1, 20, 5), "depth"), ((1, 21, 2), "less than the window"):
        with pytest.raises(spool.Error, match=message):
            run(tape, normal(*shape))


@pytest.mark.parametrize("optimize", [True, False])
def test_functions_loops_and_weights_on_the_left(optimize, folder):
    w, x = normal(128, 128) / 12, normal(128, 3)
    functions = {
        "predict": lambda x: spool.matmul(w, x),
        "twice": lambda x: spool.scan(lambda h, _: (spool.matmul(w, h), None), x, length=2)[0],
    }
    tape = spool.compile(functions, inputs={"x": x}, weights="int8", optimize=optimize)
    session = spool.Session(tape)
    assert 1e-3 < gap(session.run(None, {"x": x})[0], w @ x) < 0.01
    assert 1e-3 < gap(session.call("twice", x=x)[0], w @ w @ x) < 0.015
    assert size(tape, folder) < w.nbytes / 3


def test_a_model_in_f16_loses_nothing_in_f16(folder):
    w, x = np.float16(normal(128, 128)), np.float16(normal(3, 128))
    proto = model("m (float16[n, 128] x) => (float16[n, 128] y) { y = MatMul(x, w) }", w=w)
    tape = spool.compile(proto, weights="f16")
    assert_close(run(tape, x), [np.float16(np.float32(x) @ np.float32(w))], 1e-3)
    assert size(tape, folder) < 1.1 * w.nbytes


def test_the_command_reports_size_and_error(folder):
    onnx.save(proto := mlp(256, 256), "m.onnx")
    np.savez("in.npz", x=(x := normal(8, 256)))
    report = cli("compile", "m.onnx", "-o", "m.tape", "--weights", "int4", "--inputs", "in.npz")
    saved = float(re.search(r"saved .* \((.*)%\)", report.stdout)[1])
    assert saved == pytest.approx(100 - 100 * (256 * 256 * 4.5 / 32 + 1027) / (256 * 260 + 3), 0.01)
    small, exact = run("m.tape", x)[1], onnx_runtime(proto).run(["h"], {"x": x})[0]
    worst = abs(small - exact).max()
    figures = np.float64(re.search(r"^h +(.*)", report.stdout, re.MULTILINE)[1].split())
    np.testing.assert_allclose(figures, [worst, worst / exact.max(), gap(small, exact)], 0.01)
    spool.compile("m.onnx", weights="int4").save("python.tape")
    assert (folder / "python.tape").read_bytes() == (folder / "m.tape").read_bytes()


def test_refusals(folder):
    onnx.save(mlp(), "m.onnx")
    spool.compile("m.onnx").save("m.tape")
    for source, weights, message in [
        ("m.onnx", "int3", "no format of weights 'int3'; there are 'f16', 'bf16', 'int8'"),
        ("m.onnx", 8, "weights must name a format"),
        ("m.tape", "int8", "is a tape"),
    ]:
        with pytest.raises(spool.Error, match=message):
            spool.compile(source, weights=weights)
    command = "compile", "m.onnx", "-o", "out.tape"
    assert "for inference" in cli(*command, "--weights", "f16", "--train", status=1).stderr
    assert "int3" in cli(*command, "--weights", "int3", status=2).stderr
    assert "--weights" in cli(*command, "--inputs", "in.npz", status=2).stderr
    np.savez("in.npz", x=normal(2, 7))
    assert "'x'" in cli(*command, "--weights", "f16", "--inputs", "in.npz", status=1).stderr
    assert not (folder / "out.tape").exists()


@pytest.mark.parametrize("per_channel", [True, False])
@pytest.mark.parametrize("dtype", [quantization.QuantType.QInt8, quantization.QuantType.QUInt8])
def test_dequantised_operands_are_multiplied_as_integers(dtype, per_channel, folder):
    proto, x = cnn(), normal(2, 3, 28, 28)
    del proto.graph.node[1]  # A batch norm in training mode.
    proto.graph.node[1].input[0] = "c1"
    onnx.save(proto, "float.onnx")
    types = {"weight_type": dtype, "activation_type": dtype, "per_channel": per_channel}
    quantization.quantize_static("float.onnx", "qdq.onnx", Calibration({"x": x}), **types)
    tape = spool.compile("qdq.onnx")
    floats = spool.compile("qdq.onnx", skip_passes="recognize_integer_products")
    # A result may round the other way, by one step in 255.
    assert_close(run(tape, x), run(floats, x), 0.01)
    assert size(tape, folder) < size(floats, folder) / 3
    tape.save("qdq.tape")
    assert cli("dis", "qdq.tape").stdout.count("launch matmul_integer") == 3
