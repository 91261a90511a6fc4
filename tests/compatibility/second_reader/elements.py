"""The second reader's element types and scalar expressions, from docs/tape.md and primitives.md.

A tensor holds wide elements, which are values of its type: doubles for floats, and otherwise
Python's integers.
"""

import math
import operator
import struct
from collections import namedtuple
from functools import cache

import numpy as np

Tensor = namedtuple("Tensor", "dtype wide")

NUMPY_FLOATS = {"f16": "<f2", "f32": "<f4", "f64": "<f8"}
# The bits of the exponent and of the fraction, and the bias.
SMALL_FLOATS = {
    "bf16": (8, 7, 127),
    "f8e5m2": (5, 2, 15),
    "f8e4m3fn": (4, 3, 7),
    "f8e4m3fnuz": (4, 3, 8),
    "f8e5m2fnuz": (5, 2, 16),
    "f4e2m1": (2, 1, 1),
}
INTEGERS = [f"{sign}{bits}" for sign in "iu" for bits in (2, 4, 8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, *NUMPY_FLOATS, *SMALL_FLOATS, "f8e8m0"]


def is_float(dtype):
    return "f" in dtype


def width(dtype):
    if dtype in SMALL_FLOATS:
        return 1 + sum(SMALL_FLOATS[dtype][:2])
    return 8 if dtype in ("bool", "f8e8m0") else int(dtype[1:])


def real_of_bits(bits):
    return struct.unpack("<d", struct.pack("<q", bits))[0]


def each(function, *arrays):
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def wrap(number, dtype):
    if dtype == "bool":
        return int(number != 0)
    least = -(2 ** (width(dtype) - 1)) if dtype[0] == "i" else 0
    return (int(number) - least) % 2 ** width(dtype) + least


@cache
def values_of(dtype):
    """What each pattern of bits stands for."""
    codes = np.arange(2 ** width(dtype))
    if dtype == "f8e8m0":
        return np.where(codes == 255, np.nan, 2.0 ** (codes - 127))
    exponent_bits, fraction_bits, bias = SMALL_FLOATS[dtype]
    rest, f = np.divmod(codes, 2**fraction_bits)
    sign, e = np.divmod(rest, 2**exponent_bits)
    values = ((e > 0) + f / 2**fraction_bits) * 2.0 ** (np.maximum(e, 1) - bias)
    is_top = e == e.max()
    if dtype in ("bf16", "f8e5m2"):
        values[is_top] = np.where(f[is_top] == 0, np.inf, np.nan)
    if dtype == "f8e4m3fn":
        values[is_top & (f == f.max())] = np.nan
    if dtype.endswith("uz"):
        values[len(codes) // 2] = np.nan
    return np.where(sign, -values, values)


def from_bits(bits, dtype):
    if dtype in NUMPY_FLOATS:
        wide = np.asarray(bits, f"<u{width(dtype) // 8}").view(NUMPY_FLOATS[dtype])
    elif is_float(dtype):
        wide = values_of(dtype)[np.asarray(bits, int) % 2 ** width(dtype)]
    else:
        wide = bits
    return cast(wide, dtype)


def to_bits(x):
    """Of a NaN, those of any."""
    if x.dtype in NUMPY_FLOATS:
        return x.wide.astype(NUMPY_FLOATS[x.dtype]).view(f"<u{width(x.dtype) // 8}")
    if not is_float(x.dtype):
        return each(lambda number: number % 2 ** width(x.dtype), x.wide)
    codes = {value.hex(): code for code, value in enumerate(values_of(x.dtype).tolist())}
    return each(lambda value: codes[value.hex()], x.wide)


def load(weights, stored):
    shape = [] if stored.splat else stored.shape
    bits = np.frombuffer(weights, f"<u{(width(stored.dtype) + 7) // 8}", math.prod(shape))
    return Tensor(
        stored.dtype,
        np.broadcast_to(from_bits(bits.reshape(shape), stored.dtype).wide, stored.shape),
    )


def from_numpy(array):
    array = np.asarray(array)
    return cast(array, "bool" if array.dtype == bool else f"{array.dtype.kind}{8 * array.itemsize}")


def to_numpy(x):
    return x.wide.astype(bool if x.dtype == "bool" else f"{x.dtype[0]}{width(x.dtype) // 8}")


def cast(numbers, dtype):
    """The tensor of this type that is nearest to an array of any numbers."""
    if not is_float(dtype):
        return Tensor(dtype, each(lambda number: wrap(whole(number, dtype), dtype), numbers))
    wide = np.asarray(numbers, float)
    if dtype in NUMPY_FLOATS:
        return Tensor(dtype, wide.astype(NUMPY_FLOATS[dtype]).astype(float))
    return Tensor(dtype, np.asarray(nearest_small_float(wide, dtype)))


def whole(number, dtype):
    if dtype == "bool" or math.isfinite(number):
        return number
    if math.isnan(number):
        return 0
    least = -(2 ** (width(dtype) - 1)) if dtype[0] == "i" else 0
    return least if number < 0 else least - 1  # That wraps to the greatest.


def nearest_small_float(x, dtype):
    values = values_of(dtype)
    greatest = values[np.isfinite(values)].max()
    half_to_one, exponent = np.frexp(x)
    if dtype == "f8e8m0":
        power = np.maximum(2.0 ** (exponent - (half_to_one < 0.75)), values[0])
        return np.where((x > 0) & (x < np.inf) & (power <= greatest), power, np.nan)
    _, fraction_bits, bias = SMALL_FLOATS[dtype]
    unit = 2.0 ** (np.maximum(exponent - 1, 1 - bias) - fraction_bits)
    rounded = np.rint(x / unit) * unit
    if dtype == "f4e2m1":
        return np.where(np.isnan(x), -0.0, rounded.clip(-6, 6))
    beyond = np.copysign(np.inf, x) if np.inf in values else np.nan
    return np.where(abs(rounded) > greatest, beyond, rounded + 0 if "uz" in dtype else rounded)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def erfc(x):
    return each(math.erfc, x).astype(float)


NAMED_ALIKE = (
    "abs floor sqrt exp log tanh sin cos expm1 log1p exp2 log2 log10 copysign equal less less_equal"
)
ON_FLOATS = {name: getattr(np, name) for name in NAMED_ALIKE.split()} | {
    "neg": np.negative,
    "relu": lambda x: np.where(x < 0, 0, x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": lambda x: each(math.erf, x),
    "erfc": erfc,
    "sigmoid": sigmoid,
    "silu": lambda x: np.where(x == -np.inf, -0.0, x * sigmoid(x)),
    "gelu": lambda x: x / 2 * erfc(-x / math.sqrt(2)),
    "round": np.rint,
    "atan": np.arctan,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rem": np.fmod,
    "pow": np.power,
    "max": np.maximum,
    "min": np.minimum,
}


def quotient(a, b):
    return b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


ON_INTEGERS = {
    "neg": operator.neg,
    "abs": abs,
    "relu": lambda a: max(a, 0),
    "floor": int,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": quotient,
    "rem": lambda a, b: b and a - quotient(a, b) * b,
    "pow": lambda a, b: pow(a, abs(b), 2**64) if b >= 0 or abs(a) == 1 else 0,
    "max": max,
    "min": min,
    "equal": operator.eq,
    "less": operator.lt,
    "less_equal": operator.le,
    "not": operator.invert,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift_left": lambda a, b: a << (b if 0 <= b < 64 else 64),
    "shift_right": lambda a, b: a >> (b if 0 <= b < 64 else 64),
    "gcd": math.gcd,
}
OPERATORS = {"input", "constant", "index", "argument", "cast", "select", *ON_FLOATS, *ON_INTEGERS}


def apply(op, dtype, *operands):
    wide = [operand.wide for operand in operands]
    if op == "cast":
        return cast(wide[0], dtype)
    if op == "select":
        return cast(np.where(wide[0] != 0, wide[1], wide[2]), dtype)
    if op == "not" and dtype == "bool":
        return cast(wide[0] == 0, dtype)
    if is_float(operands[0].dtype):
        return cast(ON_FLOATS[op](*wide), dtype)
    return cast(each(ON_INTEGERS[op], *wide), dtype)


def evaluate(expression, inputs, domain, arguments=()):
    values = []
    for step in expression.steps:
        match step.op:
            case "input":
                value = inputs[step.immediate]
            case "constant" if is_float(step.dtype):
                value = cast(real_of_bits(step.immediate), step.dtype)
            case "constant":
                value = cast(step.immediate, step.dtype)
            case "index":
                value = cast(np.indices(domain, sparse=True)[step.immediate], "i64")
            case "argument":
                value = cast(arguments[step.immediate], "i64")
            case _:
                value = apply(step.op, step.dtype, *[values[i] for i in step.operands])
        values.append(value)
    results = [values[i] for i in expression.results]
    return [Tensor(dtype, np.broadcast_to(wide, domain)) for dtype, wide in results]
