"""The families binary, bitwise, unary, compare and cast."""

import math

import numpy as np
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2, uint4

from .case import Case

rng = np.random.default_rng(0)
X, Y = rng.standard_normal((2, 3, 33), np.float32) * 3
ROW, UNIT, POSITIVE = Y[0], np.tanh(X / 4), abs(X) + 1
EMPTY = X[:0]
SPECIAL = np.float32([0, -0.0, 1, -1, 0.1, 2.5, -7, 1e-40, 3e38, np.inf, -np.inf, np.nan])
ANY_FLOATS = (SPECIAL[:, None], SPECIAL)
MASK = X > 0
INTEGERS = [np.int8, np.uint8, np.int16, np.uint32, np.int32, np.int64, np.uint64]


def extremes(dtype):
    """Every pair of a few values, the type's ends among them."""
    ends = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, 12, ends.bits - 1, ends.bits, ends.max - 1, ends.max]
    values = np.array(values + ([-1, -3, -7, ends.min] if ends.min else []), dtype)
    return values[:, None], values


def exactly(function):
    """Works on Python's integers, and wraps the result."""

    def expected(*arrays):
        results = np.vectorize(function, otypes=[object])(*(x.astype(object) for x in arrays))
        return (results % 2**64).astype(np.uint64).astype(arrays[0].dtype)

    return expected


def in_f64(function):
    return lambda x, *rest: function(x.astype(float), *rest).astype(x.dtype)


def toward_zero(a, b):
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def power(a, b):
    return pow(a, abs(b), 2**64) if b >= 0 or abs(a) == 1 else 0


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def leaky(x, slope):
    return np.where(x >= 0, x, x * slope)


def packbits(mask):
    return np.packbits(mask, axis=-1, bitorder="little")


def like_numpy(names, *operands, tolerance=0):
    """`names` are ours, followed by "=" and NumPy's where that differs."""
    return [
        Case(name.split("=")[0], args, {}, getattr(np, name.split("=")[-1]), tolerance)
        for name in names.split()
        for args in operands
    ]


erf = np.vectorize(math.erf)
COMPARISONS = "equal not_equal less less_equal greater greater_equal"
ON_INTEGERS = {
    "floor_divide": lambda a, b: a // b if b else 0,
    "trunc_divide": toward_zero,
    "remainder": lambda a, b: a % b if b else 0,
    "fmod": lambda a, b: a - b * toward_zero(a, b) if b else 0,
    "pow": power,
    "gcd": math.gcd,
    "left_shift": lambda a, n: a << n if 0 <= n < 64 else 0,
    "right_shift": lambda a, n: a >> (n if 0 <= n < 64 else 64),
}
CURVES = {
    "rsqrt": lambda x: x**-0.5,
    "erf": erf,
    "erfc": lambda x: 1 - erf(x),
    "sigmoid": sigmoid,
    "silu": lambda x: x * sigmoid(x),
    "softplus": lambda x: np.logaddexp(x, 0),
    "gelu": lambda x: x / 2 * (1 + erf(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x * sigmoid((x + 0.044715 * x**3) * math.sqrt(8 / math.pi)),
}

# fmt: off
CASES = [
    *like_numpy("add sub=subtract mul=multiply div=divide copysign fmod " + COMPARISONS,
                ANY_FLOATS, (X, 2.5), (2.5, X), (EMPTY, ROW), (X.astype(np.float16), 0.1)),
    *like_numpy("add sub=subtract mul=multiply maximum minimum bitwise_and bitwise_or bitwise_xor "
                + COMPARISONS, *map(extremes, [np.int8, np.uint32, np.int64, np.uint64])),
    *like_numpy("bitwise_and bitwise_or bitwise_xor equal less", (MASK, ROW > 0), (MASK, True)),
    *like_numpy("logical_and logical_or logical_xor", ANY_FLOATS, (MASK, np.int8(ROW)), (2, MASK)),
    *like_numpy("maximum minimum", (SPECIAL[2:, None], SPECIAL), (0.5, X)),
    *like_numpy("floor_divide remainder", (X, ROW), (X, -0.3), (7, X), (X.astype(float), 0.1)),
    *like_numpy("floor_divide", ANY_FLOATS),
    *like_numpy("atan2 hypot logaddexp", (X, ROW), (1, X), (EMPTY, 1), tolerance=1e-6),
    *like_numpy("pow", (POSITIVE, UNIT), (X, 3), (2, X), (X, -2.0), tolerance=1e-6),
    *like_numpy("pow", (SPECIAL, 2), (SPECIAL, -1), (np.int8(X), 3), (np.float16(X), 2.0)),
    *like_numpy("isclose", ANY_FLOATS, (X, X + ROW * 1e-5), (np.int32(X), 1)),
    *(Case(name, extremes(dtype), {}, exactly(function))
      for name, function in ON_INTEGERS.items() for dtype in INTEGERS),
    Case("add", (np.uint64([1]), 2**63 + 1), {}, np.add),
    Case("mul", (X.astype(bfloat16), Y.astype(bfloat16)), {}, np.multiply),
    Case("div", (np.int32(X), np.int32(ROW)), {}, lambda a, b: np.float32(a) / np.float32(b)),
    Case("div", (np.uint8(POSITIVE), 0.5), {}, lambda a, b: np.float32(a) / b),
    Case("trunc_divide", (X, ROW), {}, in_f64(lambda a, b: np.trunc(a / b))),
    Case("pow", (np.int32(POSITIVE), 0.5), {}, lambda a, b: np.float32(a**b), 1e-6),
    Case("pow", (np.float16([-1, 2]), np.int32([2049, 3])), {}, lambda a, b: np.float16([-1, 8])),
    Case("pow", (np.float16([3]), np.array([2], bfloat16)), {}, lambda a, b: np.float32([9])),
    Case("pow", (np.int8([3]), np.int64([9])), {}, np.pow),
    Case("clip", (X, -1, POSITIVE[0]), {}, np.clip),
    Case("clip", (np.int16(X), None, 1), {}, np.clip),
    Case("exp_diff", (X, X.max(1, keepdims=True)), {}, lambda a, b: np.exp(a - b), 1e-6),
    Case("prelu", (X, ROW), {}, leaky),
    Case("prelu", (X, ROW[:3]), {"axis": 0}, lambda x, w: leaky(x, w[:, None])),
    Case("prelu", (SPECIAL, np.float32([-2])), {}, leaky),
    Case("leaky_relu", (SPECIAL,), {}, lambda x: leaky(x, 0.01)),
    Case("leaky_relu", (X, 0.2), {}, leaky),
    Case("add_n", ([X],), {}, sum),
    Case("add_n", ([X, Y * 1e7, -Y * 1e7],), {}, lambda parts: parts[0] + parts[1] + parts[2]),
    Case("add_n", ([np.float16([2048]), np.float16([1]), np.float16([1])],), {},
         lambda parts: np.float16([2050])),

    *like_numpy("neg=negative abs square signbit isfinite isnan isinf ceil floor trunc round "
                "logical_not stop_gradient=copy",
                (SPECIAL,), (-SPECIAL,), (X.astype(np.float16),), (EMPTY,), extremes(np.int8)[1:],
                extremes(np.uint64)[1:]),
    *like_numpy("bitwise_not", (MASK,), extremes(np.int16)[1:]),
    *like_numpy("reciprocal sqrt", (SPECIAL,)),
    *like_numpy("exp exp2 expm1 sin cos tan atan sinh cosh tanh asinh", (X,), tolerance=1e-6),
    *like_numpy("log log2 log10 log1p acosh", (POSITIVE,), (np.int16(POSITIVE),), tolerance=1e-6),
    *like_numpy("asin acos atanh", (UNIT,), (EMPTY,), tolerance=1e-6),
    *like_numpy("sign", extremes(np.int8)[1:], extremes(np.uint32)[1:], (X,)),
    *(Case(name, (X,), {}, in_f64(function), 1e-6) for name, function in CURVES.items()),
    Case("elu", (X**3, UNIT[0]), {}, lambda x, a: np.where(x > 0, x, a * np.expm1(x)), 1e-6),
    Case("relu", (np.append(X, [np.nan, -np.inf]),), {}, lambda x: np.maximum(x, 0)),
    Case("relu", (np.int8(X),), {}, lambda x: np.maximum(x, 0)),
    Case("round", (X, 2), {}, np.round),
    Case("round", (X * 100, -1), {}, np.round),
    Case("round", (SPECIAL, 400), {}, lambda x, decimals: x),
    Case("round", (X, -400), {}, lambda x, decimals: x * 0),
    *(Case("round", (np.append(extremes(dtype)[1], dtype([5, 15, 25, 50])),), {"decimals": n},
           exactly(lambda x, n=n: round(x, n)))
      for dtype in (np.int8, np.int64, np.uint64) for n in (1, -1, -2, -19, -20)),

    *(Case("compare", (*ANY_FLOATS, op), {}, lambda a, b, op, name=name: getattr(np, name)(a, b))
      for op, name in enumerate(COMPARISONS.split())),
    Case("compare", (X[:, :32], 0, "ge", True), {}, lambda x, *_: packbits(x >= 0)),
    Case("compare", (EMPTY[:, :8], 0, "lt", True), {}, lambda x, *_: packbits(x < 0)),
    *like_numpy("where", (MASK, X, ROW), (MASK, X, np.nan), (ROW > 0, -np.inf, X), (MASK, 1, 2),
                (MASK, True, False)),
    Case("where", (packbits(MASK[:, :32]), X[:, :32], ROW[:32]), {"packed": True},
         lambda mask, a, b: np.where(MASK[:, :32], a, b)),

    *(Case("cast", (x, dtype), {}, lambda x, dtype: x.astype(dtype)) for x, dtype in [
        (X, np.int32), (SPECIAL, np.float16), (SPECIAL, np.bool_), (SPECIAL, bfloat16),
        (SPECIAL, float8_e5m2), (X, float8_e4m3fn), (extremes(np.int64)[1], np.uint8),
        (extremes(np.uint64)[1], np.float32), (MASK, np.float64), (EMPTY, np.int8)]),
    Case("cast", (X, np.int8, "floor"), {}, lambda x, *_: np.int8(np.floor(x))),
    *(Case("bitcast", (x, dtype), {}, lambda x, dtype: x.view(dtype)) for x, dtype in [
        (X, np.int32), (X, np.uint8), (X, np.int16), (X[:, :32].copy(), np.uint64),
        (np.int8(X[:, :32]), np.int32), (EMPTY, np.uint8), (np.int64(X), np.uint8)]),
    Case("bitcast", (np.uint8([0x21, 0xF3]), uint4), {}, lambda *_: np.array([1, 2, 3, 15], uint4)),
    *like_numpy("allclose", (X, X * np.float32(1 + 1e-6)), (X, Y), (SPECIAL, SPECIAL), (EMPTY, 1),
                (MASK, MASK), (MASK, ~MASK)),
    *like_numpy("array_equal", (X, X), (X, Y), (X, X[:2]), (X[:1], X[[0, 0]]), (ROW, ROW[None]),
                (EMPTY, EMPTY), (EMPTY, EMPTY[:, 1:]), (SPECIAL, SPECIAL), (MASK, MASK)),
    *like_numpy("nan_to_num", (SPECIAL,), (np.float64(SPECIAL),), (np.float16(SPECIAL[-3:]),),
                (np.int8(X),)),
    Case("nan_to_num", (SPECIAL, 1, 2, 3), {}, lambda x, *rest: np.nan_to_num(x, True, *rest)),
]
# fmt: on
