"""Launches that the compiler spares, read from the listing and checked in numbers."""

import re

import numpy as np
import pytest

import spool
from support import assert_close, model, normal, onnx_runtime, random_weights


def launches(tape):
    return re.findall(r"launch (\w+)", tape.disassemble())


def agreeing(proto, *shape):
    """The model's tape, once it has given what ONNX Runtime gives."""
    tape, inputs = spool.compile(proto), {"x": normal(*shape)}
    assert_close(spool.Session(tape).run(None, inputs), onnx_runtime(proto).run(None, inputs), 1e-5)
    return tape


def gradient(function, x, **others):
    """The tape of the gradient with respect to x, and what it gives."""
    inputs = {"x": x, **others}
    types = {name: f"f32{list(array.shape)}" for name, array in inputs.items()}
    tape = spool.compile(spool.grad(function), inputs=types)
    return tape, spool.Session(tape).run(None, inputs)[0]


@pytest.mark.parametrize(
    ("parts", "pads"),
    [
        ([(4, 9), (0, 1), (1, 4)], 0),
        ([(2, 4), (4, 7)], 1),
        ([(0, 3), (5, 9)], 2),
        ([(0, 5), (3, 6), (6, 9)], 2),
    ],
)
def test_the_gradients_of_neighbouring_slices_are_concatenated(parts, pads):
    x = normal(2, 9)
    tape, actual = gradient(lambda x: sum(spool.sin(x[:, a:b] * b).sum() for a, b in parts), x)
    expected = np.zeros_like(x)
    for a, b in parts:
        expected[:, a:b] += np.cos(x[:, a:b] * b) * b
    assert_close([actual], [expected], 1e-5)
    assert launches(tape).count("pad") == pads


def test_a_scale_that_comes_from_a_size_is_attentions_own():
    proto = model(
        """m (float[batch, 2, 5, 8] x) => (float[batch, 2, 5, 8] y) {
            sizes = Shape(x)  width = Gather(sizes, last)  real = Cast<to = 1>(width)
            root = Sqrt(real)  inverse = Reciprocal(root)  half = Sqrt(inverse)
            t = Transpose<perm = [0, 1, 3, 2]>(x)  q = Mul(x, half)  k = Mul(t, half)
            scores = MatMul(q, k)  weights = Softmax(scores)  y = MatMul(weights, x)
        }""",
        last=np.int64([3]),
    )
    assert "map" not in launches(agreeing(proto, 3, 2, 5, 8))


def test_dropout_with_a_ratio_of_zero_draws_nothing():
    proto = model(
        "m (float[n] x) => (float[n] y) { h = Exp(x)  y = Dropout(h, ratio, yes) }",
        ratio=np.float32(0),
        yes=np.bool_(True),
    )
    assert launches(agreeing(proto, 7)) == ["map"]


def test_dropout_decides_two_elements_by_each_word_independently():
    count = 200_001
    tape = spool.compile(lambda x: spool.dropout(x, 0.3, key=5), inputs={"x": "f32[n]"})
    (y,) = spool.Session(tape).run(None, {"x": np.ones(count, "f")})
    assert np.unique(y) == pytest.approx([0, 1 / 0.7])
    low, high = y[: count // 2] == 0, y[count // 2 + 1 :] == 0
    assert [low.mean(), high.mean(), (low & high).mean()] == pytest.approx(
        [0.3, 0.3, 0.09], abs=5e-3
    )
    fixed = spool.compile(lambda x: spool.dropout(x, 0.3), inputs={"x": f"f32[{count}]"})
    assert re.search(rf"philox .*\b{count // 2 + 1}\b", fixed.disassemble())


def test_x_times_its_sigmoid_is_silu_unless_the_sigmoid_is_needed():
    body = "{ s = Sigmoid(x)  y = Mul(s, x) }"
    alone = agreeing(model(f"m (float[n] x) => (float[n] y) {body}"), 50)
    shared = agreeing(model(f"m (float[n] x) => (float[n] y, float[n] s) {body}"), 50)
    assert ["silu(" in tape.disassemble() for tape in (alone, shared)] == [True, False]


@pytest.mark.parametrize("stride", [1, 2])
def test_relus_gradient_is_taken_on_the_pooled_tensor(stride):
    def total(x):
        y = spool.relu(spool.conv(x, np.ones((3, 1, 1, 1), "f"), groups=3))
        return spool.sin(spool.max_pool(y, 2, stride=stride)).sum()

    x = np.round(normal(2, 3, 6, 6) - 0.5)  # With ties, and windows that have nothing positive.
    x[0, 0, 2, 2] = np.nan
    tape, actual = gradient(total, x)
    assert "select" not in tape.disassemble().partition("pool_grad")[2]
    plain = spool.compile(
        spool.grad(total), inputs={"x": "f32[2, 3, 6, 6]"}, skip_passes="mask_before_unpooling"
    )
    np.testing.assert_array_equal(actual, spool.Session(plain).run(None, {"x": x})[0])


def normalized(x):
    return spool.batch_norm(x, np.zeros(3, "f"), np.ones(3, "f"), training=True)


def test_a_bias_before_a_batch_norm_gets_zero_without_a_pass_of_its_own():
    def total(x, rows):
        return spool.sin(normalized(rows + x)).sum()

    rows = normal(40, 3)
    rows[7, 2] = np.inf
    tape, slopes = gradient(total, normal(3), rows=rows)
    np.testing.assert_array_equal(slopes, [0, 0, np.nan])
    assert launches(tape).count("reduce") == 3  # A sample, the moments, and the gradient's sums.


@pytest.mark.parametrize("lead", [0, 1e4])
def test_batch_norm_is_accurate_far_from_zero_and_if_its_first_examples_are_outliers(lead):
    x = normal(64, 3, 5, 5) + 1000
    x[:4] += lead
    wide = np.float64(x)
    expected = (wide - wide.mean((0, 2, 3), keepdims=True)) / wide.std((0, 2, 3), keepdims=True)
    assert_close([np.asarray(normalized(x))], [np.float32(expected)], 5e-5)


def test_a_factor_for_each_channel_goes_into_the_weights_and_the_bias():
    proto = model(
        """m (float[n, 4, 6] x) => (float[n, 4, 5] y) {
            h = MatMul(x, w)  z = Add(b, h)  y = Mul(scale, z)
        }""",
        **random_weights(w=(6, 5), b=(5,), scale=(1, 1, 5)),
    )
    assert "mul(" not in agreeing(proto, 2, 4, 6).disassemble()


@pytest.mark.parametrize(
    ("split", "order", "merged"),
    [
        ([-1, 2, 6, 4, 4], [0, 2, 1, 3, 4], [-1, 12, 4, 4]),
        ([-1, 3, 2, 2, 4, 4], [0, 1, 4, 2, 5, 3], [-1, 3, 8, 8]),
    ],
    ids=["channels", "pixels"],
)
def test_a_shuffle_keeps_the_channels_last(split, order, merged):
    proto = model(
        f"""m (float[n, 3, 4, 4] x) => (y) {{
            a = Conv(x, first)  parts = Reshape(a, split)  moved = Transpose<perm = {order}>(parts)
            b = Reshape(moved, merged)  y = Conv(b, second)
        }}""",
        split=np.int64(split),
        merged=np.int64(merged),
        **random_weights(first=(12, 3, 1, 1), second=(2, merged[1], 1, 1)),
    )
    last = re.findall(r"launch conv (.*)", agreeing(proto, 2, 3, 4, 4).disassemble())[1]
    assert re.match(r"t\d+(<[^>]*, 1>)?,", last)  # The last stride of its image is 1.


def test_an_activation_is_not_computed_again_for_a_depthwise_convolution():
    def sines(groups):
        def total(w, x):
            for _ in range(12):
                x = spool.conv(spool.sin(x), w, padding=1, groups=groups)
            return x.sum()

        inputs = {"w": f"f32[8, {8 // groups}, 3, 3]", "x": "f32[2, 8, 16, 16]"}
        return spool.compile(spool.grad(total), inputs=inputs).disassemble().count("{sin(")

    assert sines(groups=8) == 12 < sines(groups=1)
