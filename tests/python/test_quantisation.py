"""`quantize` and `quantize_mx`, and their inverses."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import spool

pytestmark = pytest.mark.usefixtures("device")


def test_the_worked_examples_of_integers():
    assert spool.quantize(np.float32([0.25, 0.75, -1.25, 100]), 2).tolist() == [0, 2, -2, 127]
    assert spool.quantize(np.float32([0.25, 0.75, -1.25, 200]), 2, 3).tolist() == [4, 4, 0, 255]
    assert spool.dequantize(np.int8([4, 0, 127]), 0.5, 3).tolist() == [0.5, -1.5, 62]


def test_the_product_is_rounded_before_the_zero_point_is_added():
    x = np.float32([1 + 2**-12]) * 2**23  # Exactly, its product has another half.
    assert spool.quantize(x, 1 + 2**-12, 1 - 2**23 - 2**12).tolist() == [1]


@pytest.mark.parametrize(
    ("form", "rounding", "scale", "codes", "numbers"),
    [
        ("e4m3", "down", 121, "7e f2 68 64 58 d0 7a 00", [7, -2.5, 1, 0.75, 0.25, -0.125, 5, 0]),
        ("e4m3", "up", 122, "77 ea 60 5c 50 c8 72 00", [7.5, -2.5, 1, 0.75, 0.25, -0.125, 5, 0]),
        ("e2m1", "down", 127, "c7 22 80 06", [6, -2, 1, 1, 0, -0.0, 4, 0]),
        ("e2m1", "up", 128, "a6 11 80 04", [8, -2, 1, 1, 0, -0.0, 4, 0]),
    ],
)
def test_the_worked_examples_of_microscaling(form, rounding, scale, codes, numbers):
    x = np.float32([7.5, -2.5, 1.0625, 0.75, 0.25, -0.125, 5] + [0] * 25)
    encoded = spool.quantize_mx(x, form, rounding)
    assert encoded.scales.tolist() == [scale]
    assert encoded.codes.numpy().tobytes().hex(" ").startswith(codes)
    assert (
        spool.dequantize_mx(*encoded, form).numpy()[:8].tobytes() == np.float32(numbers).tobytes()
    )


def test_the_least_scale_is_not_zero_and_the_greatest_is_nan():
    ones = np.uint8([[0x38], [0x38]])
    assert_array_equal(spool.dequantize_mx(ones, np.uint8([[0], [255]])), [[2.0**-127], [np.nan]])


def test_what_is_under_the_least_subnormal_is_rounded():
    x = np.float32([256, 0.75 * 2**-9, 0.5 * 2**-9])
    assert spool.quantize_mx(x).codes.tolist() == [0x78, 1, 0]


def test_scales_meet_by_name():
    x = spool.tensor(np.ones((2, 4, 3), np.float32), axes=("b", "d", "h"), name="x")
    scale = spool.tensor(np.float32([[1, 2], [3, 4], [5, 6]]), axes=("h", "b"), name="scale")
    q = spool.quantize(x, scale, axis="d")
    assert (q.axes, q[:, 0].tolist()) == (x.axes, [[1, 3, 5], [2, 4, 6]])
    codes, scales = spool.quantize_mx(x, axis="d")
    assert_array_equal(spool.dequantize_mx(codes, scales.transpose(), axis="d"), x)
    with pytest.raises(spool.Error, match=r"quantize: axis 'b' of .* \(size 3\) .* 2 as in 'x'"):
        spool.quantize(x, scale.rename(h="b", b="h"), axis="d")
    with pytest.raises(spool.Error, match=r"dequantize_mx: axis 'd' .* \(size 4\) must be 1"):
        spool.dequantize_mx(codes, codes, axis="d")
