"""Rounding and saturation, against exact arithmetic on every value of the target type."""

import math
from bisect import bisect_left
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import spool

pytestmark = pytest.mark.usefixtures("device")

MODES = ["rint", "round", "floor", "ceil", "trunc", "odd"]
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
FLOATS = [
    np.float16,
    ml_dtypes.bfloat16,
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float4_e2m1fn,
]


def cast(x, *args, **kwargs):
    return np.asarray(spool.cast(x, *args, **kwargs))


def goes_up(x, below, above, below_is_odd, mode):
    """Whether x, which lies strictly between the two, is rounded to `above`."""
    lead = (Fraction(x) - Fraction(below)) - (Fraction(above) - Fraction(x))
    return {
        "rint": lead > 0 or (lead == 0 and below_is_odd),
        "round": lead > 0 or (lead == 0 and x > 0),
        "floor": False,
        "ceil": True,
        "trunc": x < 0,
        "odd": not below_is_odd,
    }[mode]


def magnitudes(dtype):
    """The finite values from 0 up, each at the position that its bits give."""
    codes = np.arange(2 ** (ml_dtypes.finfo(dtype).bits - 1), dtype=f"u{np.dtype(dtype).itemsize}")
    with np.errstate(invalid="ignore"):
        values = codes.view(dtype).astype(float)
    return values[np.isfinite(values)].tolist()


def rounded(x, values, mode, overflows):
    """`x` among the values and their negatives, after which may come infinity."""
    if not math.isfinite(x):
        return x if overflows or math.isnan(x) else math.copysign(values[-1], x)
    beyond = 2 * values[-1] - values[-2]
    size = min(abs(x), math.nextafter(beyond, 0) if overflows else values[-1])
    at = bisect_left(values, size)
    outer = values[at] if at < len(values) else beyond
    if outer != size:
        inner = values[at - 1]
        if x < 0:
            outer = inner if goes_up(-size, -outer, -inner, at % 2, mode) else outer
        else:
            outer = outer if goes_up(size, inner, outer, (at - 1) % 2, mode) else inner
    return math.copysign(math.inf if outer == beyond else outer, x)


@pytest.mark.parametrize(
    ("number", "to_integer", "to_half"),
    [
        (0, [2, 3, -2, 0], [2048, 2052, -2048]),
        (1, [2, 4, -2, -1], [2048, 2052, -2048]),
        (2, [3, 4, -3, -1], [2050, 2052, -2050]),
        (3, [2, 3, -3, -1], [2048, 2050, -2050]),
        (4, [3, 4, -2, 0], [2050, 2052, -2048]),
        (5, [2, 3, -2, 0], [2048, 2050, -2048]),
        (6, [3, 3, -3, -1], [2050, 2050, -2050]),
    ],
)
def test_the_table_of_modes(number, to_integer, to_half):
    assert_array_equal(cast(np.float32([2.5, 3.5, -2.5, -0.75]), "i32", number), to_integer)
    assert_array_equal(cast(np.float32([2049, 2051, -2049]), "f16", number), to_half)
    # No mode rounds to a whole number on the way to a float.
    for dtype in ("f16", "f32", "f64"):
        assert_array_equal(cast(np.float32([2.5, -0.75]), dtype, number), [2.5, -0.75])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", FLOATS)
def test_to_narrow_floats(dtype, mode):
    values = magnitudes(dtype)
    at = np.unique(np.r_[0:6, np.linspace(0, len(values) - 2, 20).astype(int)])
    low, high = np.array(values)[at], np.array(values)[at + 1]
    between = low + (high - low) * np.array([0, 0.001, 0.5, 0.999, 1, 1.25, 1.5, 1.75])[:, None]
    x = np.append(between, [1e-42, 3.4e38, np.inf, *([np.nan] if len(values) > 8 else [])])
    whole = np.append(np.unique(between[between < 2**62].astype(np.int64)), 2**63 - 1)
    has_infinity = np.isinf(np.array(np.inf).astype(dtype).astype(float))
    for source in (np.r_[x, -x].astype(np.float32), np.r_[x, -x], np.r_[whole, -whole]):
        for saturate in (False, True):
            overflows = has_infinity and not saturate
            expected = [rounded(value, values, mode, overflows) for value in source.tolist()]
            assert_array_equal(cast(source, dtype, mode, saturate).astype(float), expected)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("source", [np.int32, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize(("dtype", "digits"), [(np.float32, 24), (np.float64, 53)])
def test_from_large_integers(source, dtype, digits, mode):
    def expected(x):
        unit = 2 ** max(abs(x).bit_length() - digits, 0)
        below = x // unit * unit
        is_up = below != x and goes_up(x, below, below + unit, below // unit % 2, mode)
        return float(below + unit * is_up)

    ends = np.iinfo(source)
    x = [ends.max - step for step in (0, 1, 63, 127, 191, 511, 1023, 2 ** (ends.bits - 25) - 1)]
    x += [0, 2**24 + 1, 2**24 + 3]
    x += [ends.min, *(-value for value in x)] if ends.min else []
    assert cast(np.array(x, source), dtype, mode).tolist() == [expected(value) for value in x]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", INTEGERS)
def test_floats_to_integers(dtype, mode):
    ends = np.iinfo(dtype)

    def expected(x, saturate):
        if not math.isfinite(x):
            return 0 if math.isnan(x) else (ends.max if x > 0 else ends.min)
        below = math.floor(x)
        whole = below + (below != x and goes_up(x, below, below + 1, below % 2, mode))
        wrapped = (whole - ends.min) % 2**ends.bits + ends.min
        return min(max(whole, ends.min), ends.max) if saturate else wrapped

    x = np.float32(
        [1e-45, 0.49999997, 0.5, 1.5, 2, 127.5, 255.5, 300, 2**23 + 1, 2**31, 2**63, 1e30]
    )
    x = np.r_[x, -x, np.float32([np.inf, -np.inf, np.nan])]
    for saturate in (False, True):
        assert cast(x, dtype, mode, saturate).tolist() == [
            expected(v, saturate) for v in x.tolist()
        ]


@pytest.mark.parametrize("source", INTEGERS)
def test_integers_saturate_at_the_very_ends(source):
    x = np.array([np.iinfo(source).min, 0, 100, np.iinfo(source).max], source)
    for dtype in INTEGERS:
        ends = np.iinfo(dtype)
        expected = [min(max(value, ends.min), ends.max) for value in x.tolist()]
        assert cast(x, dtype, saturate=True).tolist() == expected


def test_out_of_range():
    x = np.int32([300, -300])
    assert_array_equal(cast(x, "i8", saturate=True), [127, -128])
    assert_array_equal(cast(x, "i8"), [44, -44])
    assert_array_equal(cast(np.float32([np.nan, 0, -0.0]), "bool"), [True, False, False])
    large = np.float32([449, -1e6, np.inf])
    assert_array_equal(cast(large, "f8e4m3fn").astype(float), [448, -448, 448])
    assert_array_equal(cast(large, "f8e5m2").astype(float), [448, -np.inf, np.inf])


def test_small_formats_round_at_their_ends():
    least = 2.0**-9
    x = np.float32([0.75, 0.5, -0.51]) * least
    assert_array_equal(cast(x, "f8e4m3fn").astype(float), [least, 0, -least])
    scales = spool.bitcast(np.uint8([0, 127, 255]), "f8e8m0")
    assert_array_equal(cast(scales, "f32"), [2.0**-127, 1, np.nan])
    assert_array_equal(cast(np.float32([3, 5]), "f8e8m0", "floor").astype(float), [2, 4])
    assert_array_equal(spool.bitcast(spool.cast(np.float32([0.5, -6]), "f4e2m1"), "u8"), [0xF1])


def test_bitcast_keeps_names():
    x = spool.tensor(np.ones((2, 4), np.float32), axes=("row", "word"))
    narrow = spool.bitcast(x, "u8")
    assert (narrow.axes, narrow.shape) == (("row", "word"), (2, 16))
    assert_array_equal(spool.bitcast(narrow, "f32"), x)
