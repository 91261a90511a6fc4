"""The error of every function of real numbers, over the whole range of f32.

SPOOL_ACCURACY_STRIDE is the distance between the bit patterns that are tried. With `-s` each test
prints the greatest error that it has found.
"""

import math
import os

import numpy as np
import pytest

import spool
from support import GPUS, is_loose, is_subnormal

STRIDE = int(os.environ.get("SPOOL_ACCURACY_STRIDE", "100003"))
BOUND = 4
LOOSE_ERROR = 4  # What a loose division and square root may add.

erf = np.vectorize(math.erf, otypes=[float])
erfc = np.vectorize(math.erfc, otypes=[float])


@pytest.fixture(params=["cpu", "reference", *GPUS])
def device(request):
    with spool.on_device(request.param):
        yield request.param


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def from_numpy(names):
    return {name: getattr(np, name) for name in names.split()}


UNARY = {
    **from_numpy("square reciprocal sqrt exp exp2 expm1 log log2 log10 log1p"),
    **from_numpy("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": erf,
    "erfc": erfc,
    "sigmoid": sigmoid,
    "silu": lambda x: np.maximum(x, -1e300) * sigmoid(x),
    "softplus": lambda x: np.logaddexp(x, 0),
    "gelu": lambda x: x / 2 * erfc(-x / math.sqrt(2)),
    "gelu_tanh": lambda x: x * sigmoid((x + 0.044715 * x**3) * math.sqrt(8 / math.pi)),
}
BINARY = {
    **from_numpy("pow atan2 hypot logaddexp floor_divide"),
    "exp_diff": lambda a, b: np.exp(a - b),
}
EXACT_UNARY = from_numpy("negative abs ceil floor trunc rint")
EXACT_BINARY = from_numpy("add subtract multiply divide fmod copysign")

# Where terms cancel, the unit is the last place of these if that is larger than the result's.
TERMS = {"gelu": lambda x: x, "gelu_tanh": lambda x: x, "logaddexp": np.maximum}


def around(values):
    """The values and their neighbours, with either sign."""
    bits = np.array(values, np.float32).view(np.int32)[:, None] + np.arange(-2, 3, dtype=np.int32)
    near = np.maximum(bits, 0).view(np.float32).ravel()
    return np.concatenate([near, -near])


# The ends of the range, and where results overflow, vanish, or change their formula.
ENDS = [0, 2**-126, 0.5, 1, 2, 3, 2**24, 2**64, 2**-75, np.inf]
SEAMS = [4, 10, 20, 40, 87.33655, 88.72284, 89.41599, 103.97208, 128, 149, 150, 1e9, 2**22]
# Among them are the f32 that come nearest to a multiple of π/2.
ANGLES = [*(np.arange(1, 200) * np.pi / 2), 16367173 * 2.0**72, 10741887 * 2.0**11, 52516.434]


def sweep():
    """Bit patterns from all over, then the range in which most functions bend, then the edges."""
    patterns = np.arange(0, 2**32, STRIDE).astype(np.uint32).view(np.float32)
    count = len(patterns) // 4
    bends = [np.linspace(-end, end, count, dtype=np.float32) for end in (1.5, 11, 110)]
    return np.concatenate([patterns, *bends, around(ENDS + SEAMS + ANGLES)])


def pairs():
    """Any with any, with one like itself, and with a small one; then every pair of edges."""
    rng = np.random.default_rng(0)
    a = sweep()[::3]
    with np.errstate(all="ignore"):
        alike = a * rng.uniform(-4, 4, len(a))
        # To this power, a is anywhere within the range.
        exponents = rng.uniform(-150, 128, len(a)) / np.log2(abs(a))
        partners = [rng.permutation(a), alike, exponents, rng.integers(-9, 9, len(a))]
        left, right = np.meshgrid(around(ENDS), around(ENDS))
        b = np.concatenate([*partners, right.ravel()]).astype(np.float32)
    return np.concatenate([*[a] * len(partners), left.ravel()]), b


def check(name, oracle, operands, bound, device):
    with np.errstate(all="ignore"):
        wide = [x.astype(np.float64) for x in operands]
        if is_loose(device):
            # Near the subnormals, a step on the way may be one.
            kept = ~np.any([is_subnormal(x * 2.0**-26) for x in (*wide, oracle(*wide))], axis=0)
            operands, wide = ([x[kept] for x in xs] for xs in (operands, wide))
            bound += LOOSE_ERROR * (bound > 0)
        exact = oracle(*wide)
        rounded = exact.astype(np.float32)
        result = np.asarray(getattr(spool, name)(*operands))
        # Infinity counts as the number after the largest.
        got, wanted = (np.clip(x, -(2.0**128), 2.0**128) for x in (result.astype(float), exact))
        size = np.fmax(abs(wanted), abs(TERMS[name](*wide)) if name in TERMS else 0)
        unit = np.exp2(np.clip(np.floor(np.log2(size)), -126, 127) - 23)
        errors = np.nan_to_num(abs(got - wanted) / unit)

    def first(wrong):
        return [float(x[wrong][0]) for x in (*operands, result, exact)] if wrong.any() else None

    assert first(np.isnan(result) != np.isnan(exact)) is None
    assert first(np.isinf(exact) & (result != exact)) is None
    assert first((rounded == 0) & (np.signbit(result) != np.signbit(rounded))) is None
    assert first((exact == 0) & (result != 0) & (name not in TERMS)) is None
    print(f"\n{name} on {device}: {errors.max():.2f} at {first(errors == errors.max())[:-2]}")
    assert first(errors > bound) is None


@pytest.mark.parametrize("name", UNARY)
def test_one_operand(name, device):
    check(name, UNARY[name], [sweep()], BOUND, device)


@pytest.mark.parametrize("name", BINARY)
def test_two_operands(name, device):
    check(name, BINARY[name], pairs(), 5 if name == "logaddexp" else BOUND, device)


@pytest.mark.parametrize("name", EXACT_UNARY)
def test_what_is_exact(name, device):
    check(name, EXACT_UNARY[name], [sweep()], 0, device)


@pytest.mark.parametrize("name", EXACT_BINARY)
def test_what_is_rounded_correctly(name, device):
    check(name, EXACT_BINARY[name], pairs(), 0.5, device)


def test_powers_of_the_base_are_exact(device):
    least = -126 if is_loose(device) else -149
    twos, tens = np.arange(least, 128, dtype=np.float32), np.arange(-37, 39, dtype=np.float32)
    powers = np.exp2(twos.astype(float)).astype(np.float32)
    np.testing.assert_array_equal(spool.exp2(twos), powers)
    np.testing.assert_array_equal(spool.log2(powers), twos)
    np.testing.assert_array_equal(spool.log10((10 ** tens.astype(float)).astype(np.float32)), tens)


@pytest.mark.parametrize("name", ["tan", "asin", "acos", "sinh", "cosh", "asinh", "acosh", "atanh"])
@pytest.mark.parametrize("device", ["cpu", "reference"], indirect=True)
def test_formulas_hold_in_f64(name, device):
    x = np.concatenate([np.geomspace(1e-300, 1e300, 999), np.linspace(-45, 45, 999), [710.4]])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(getattr(spool, name)(x), UNARY[name](x), rtol=1e-15)


@pytest.mark.parametrize("name", UNARY)
def test_every_f16_is_computed_in_f32_and_rounded_once(name, device):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    function = getattr(spool, name)
    with np.errstate(all="ignore"):
        expected = np.asarray(function(x.astype(np.float32))).astype(np.float16)
        # The reference rounds an operator straight from f64, which differs in a few near ties.
        differs = ~np.isclose(function(x), expected, rtol=0, atol=0, equal_nan=True)
    assert differs.sum() <= (16 if device == "reference" else 0)
