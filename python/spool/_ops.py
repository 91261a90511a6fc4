"""The operations. The build writes this file from include/spool/ops."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from spool._arguments import (
    AxesLike,
    AxisLike,
    DTypeLike,
    NamesLike,
    ShapeLike,
    SizeLike,
    TensorLike,
    gathered,
)
from spool._core import Size, Tensor, operate

__all__ = [
    "Appended",
    "Distinct",
    "Found",
    "GruResult",
    "LstmResult",
    "Microscaled",
    "Normalized",
    "abs",
    "absolute",
    "acos",
    "acosh",
    "add",
    "add_n",
    "all",
    "allclose",
    "amax",
    "amin",
    "any",
    "arange",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "argmax",
    "argmax_merge",
    "argmin",
    "argmin_merge",
    "argsort",
    "array_equal",
    "array_split",
    "asin",
    "asinh",
    "assemble",
    "astype",
    "atan",
    "atan2",
    "atanh",
    "attention",
    "avg_pool",
    "batch_norm",
    "batch_norm_with_statistics",
    "bce",
    "bincount",
    "bitcast",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "broadcast_to",
    "cast",
    "ceil",
    "clip",
    "compare",
    "concat",
    "concatenate",
    "conv",
    "conv_transpose",
    "copysign",
    "cos",
    "cosh",
    "count_nonzero",
    "cross_entropy",
    "cumprod",
    "cumsum",
    "dequantize",
    "dequantize_mx",
    "diag",
    "diagonal",
    "diff",
    "div",
    "divide",
    "dot",
    "dropout",
    "einsum",
    "elu",
    "equal",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "exp_diff",
    "expand_dims",
    "expm1",
    "eye",
    "fill_pad",
    "flatten",
    "flip",
    "floor",
    "floor_divide",
    "fmod",
    "full",
    "full_like",
    "gather",
    "gcd",
    "gelu",
    "gelu_tanh",
    "get_item",
    "greater",
    "greater_equal",
    "gru",
    "hstack",
    "hypot",
    "index_add",
    "index_put",
    "invert",
    "iota",
    "isclose",
    "isfinite",
    "isinf",
    "isnan",
    "l1",
    "layer_norm",
    "leaky_relu",
    "left_shift",
    "less",
    "less_equal",
    "linear",
    "linspace",
    "log",
    "log1p",
    "log2",
    "log10",
    "log_softmax",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logsumexp",
    "lstm",
    "matmul",
    "matrix_trace",
    "max",
    "max_pool",
    "max_with_index",
    "maximum",
    "mean",
    "median",
    "merge",
    "merge_pairs",
    "meshgrid",
    "min",
    "min_with_index",
    "minimum",
    "mod",
    "moveaxis",
    "mse",
    "mul",
    "multiply",
    "nan_to_num",
    "neg",
    "negative",
    "nonzero",
    "norm",
    "not_equal",
    "one_hot",
    "ones",
    "ones_like",
    "outer",
    "pad",
    "paged_append",
    "paged_gather",
    "paged_update",
    "permute",
    "pow",
    "power",
    "prelu",
    "prod",
    "quantize",
    "quantize_mx",
    "random_bits",
    "random_categorical",
    "random_normal",
    "random_uniform",
    "ravel",
    "reciprocal",
    "relu",
    "remainder",
    "rename",
    "repeat",
    "reshape",
    "reverse",
    "right_shift",
    "rint",
    "rms_norm",
    "roll",
    "rotary",
    "round",
    "rsqrt",
    "scatter",
    "searchsorted",
    "set_item",
    "sigmoid",
    "sign",
    "signbit",
    "silu",
    "sin",
    "sinh",
    "slice",
    "softmax",
    "softplus",
    "sort",
    "sort_blocks",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "stddev",
    "stop_gradient",
    "sub",
    "subtract",
    "sum",
    "swapaxes",
    "take",
    "take_along_axis",
    "tan",
    "tanh",
    "tensordot",
    "tile",
    "to_size",
    "to_value",
    "topk",
    "transpose",
    "tril",
    "trilu",
    "triu",
    "trunc",
    "trunc_divide",
    "unique",
    "unique_all",
    "unpack_pairs",
    "unstack",
    "var",
    "view",
    "vstack",
    "where",
    "with_axes",
    "without_axes",
    "zeros",
    "zeros_like",
]

Rounding: TypeAlias = int | Literal["default", "rint", "round", "floor", "ceil", "trunc", "odd"]
Comparison: TypeAlias = int | Literal["eq", "ne", "lt", "le", "gt", "ge"]
GridOrder: TypeAlias = int | Literal["xy", "ij"]
Combine: TypeAlias = int | Literal["replace", "add", "multiply", "max", "min"]
CacheLayout: TypeAlias = int | Literal["flat", "blocked", "pa_nz"]
MxFormat: TypeAlias = int | Literal["e4m3", "e2m1"]
ScaleRounding: TypeAlias = int | Literal["up", "down"]
Side: TypeAlias = int | Literal["left", "right"]
Field: TypeAlias = int | Literal["keys", "indices"]


class Appended(NamedTuple):
    """A cache, and all the positions that it holds of some sequences."""

    cache: Tensor
    all: Tensor


class Distinct(NamedTuple):
    """What differs, where each first occurs, which of them each of the original is, and how
    often each occurs.
    """

    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class Found(NamedTuple):
    """Elements, and their positions."""

    values: Tensor
    indices: Tensor


class GruResult(NamedTuple):
    """The hidden state at every step, and after the last."""

    output: Tensor
    hidden: Tensor


class LstmResult(NamedTuple):
    """The hidden state at every step, and the states after the last."""

    output: Tensor
    hidden: Tensor
    cell: Tensor


class Microscaled(NamedTuple):
    """Both are u8. A scale e stands for 2 to the power e - 127, and 255 for NaN."""

    codes: Tensor
    scales: Tensor


class Normalized(NamedTuple):
    """A batch norm's result, and what its running statistics become."""

    output: Tensor
    running_mean: Tensor
    running_var: Tensor


def add(a: TensorLike, b: TensorLike) -> Tensor:
    """a + b."""
    result: Tensor = operate("add", a, b)
    return result


def sub(a: TensorLike, b: TensorLike) -> Tensor:
    """a - b. Also called `subtract`."""
    result: Tensor = operate("sub", a, b)
    return result


def mul(a: TensorLike, b: TensorLike) -> Tensor:
    """a × b. Also called `multiply`."""
    result: Tensor = operate("mul", a, b)
    return result


def div(a: TensorLike, b: TensorLike) -> Tensor:
    """True division: integers give f32. Also called `divide`."""
    result: Tensor = operate("div", a, b)
    return result


def floor_divide(a: TensorLike, b: TensorLike) -> Tensor:
    """The floor of the exact quotient, as in Python. An integer divided by 0 gives 0."""
    result: Tensor = operate("floor_divide", a, b)
    return result


def trunc_divide(a: TensorLike, b: TensorLike) -> Tensor:
    """The quotient rounded toward zero, as in C. An integer divided by 0 gives 0."""
    result: Tensor = operate("trunc_divide", a, b)
    return result


def remainder(a: TensorLike, b: TensorLike) -> Tensor:
    """What `floor_divide` leaves, with the sign of b. Also called `mod`."""
    result: Tensor = operate("remainder", a, b)
    return result


def fmod(a: TensorLike, b: TensorLike) -> Tensor:
    """What `trunc_divide` leaves, with the sign of a."""
    result: Tensor = operate("fmod", a, b)
    return result


def pow(a: TensorLike, b: TensorLike) -> Tensor:
    """a to the power b, as in C. A negative power of an integer is rounded toward zero. Alone
    among these it takes mixed types, and gives the wider float. Also called `power`.
    """
    result: Tensor = operate("pow", a, b)
    return result


def maximum(a: TensorLike, b: TensorLike) -> Tensor:
    """The larger; NaN if either is."""
    result: Tensor = operate("maximum", a, b)
    return result


def minimum(a: TensorLike, b: TensorLike) -> Tensor:
    """The smaller; NaN if either is."""
    result: Tensor = operate("minimum", a, b)
    return result


def clip(x: TensorLike, low: TensorLike | None = None, high: TensorLike | None = None) -> Tensor:
    """x, kept from `low` up to `high`. Either may be left out."""
    result: Tensor = operate("clip", x, low, high)
    return result


def atan2(y: TensorLike, x: TensorLike) -> Tensor:
    """The angle of the point (x, y), from -π to π, with C's rules for signed zeros. Also called
    `arctan2`.
    """
    result: Tensor = operate("atan2", y, x)
    return result


def hypot(a: TensorLike, b: TensorLike) -> Tensor:
    """sqrt(a² + b²), with no overflow on the way; infinite if either is, even beside NaN."""
    result: Tensor = operate("hypot", a, b)
    return result


def copysign(a: TensorLike, b: TensorLike) -> Tensor:
    """The magnitude of a with the sign bit of b."""
    result: Tensor = operate("copysign", a, b)
    return result


def gcd(a: TensorLike, b: TensorLike) -> Tensor:
    """The greatest common divisor of the magnitudes of two integers."""
    result: Tensor = operate("gcd", a, b)
    return result


def exp_diff(a: TensorLike, b: TensorLike) -> Tensor:
    """exp(a - b), the numerator of a softmax."""
    result: Tensor = operate("exp_diff", a, b)
    return result


def logaddexp(a: TensorLike, b: TensorLike) -> Tensor:
    """log(exp(a) + exp(b)), without overflow."""
    result: Tensor = operate("logaddexp", a, b)
    return result


def prelu(x: TensorLike, w: TensorLike, axis: AxisLike = 1) -> Tensor:
    """x where it is not negative, and w × x elsewhere. w has one element for each position on
    `axis`, or just one. If w's axis has a name, that picks the axis of x.
    """
    result: Tensor = operate("prelu", x, w, axis)
    return result


def leaky_relu(x: TensorLike, slope: TensorLike = 0.01) -> Tensor:
    """x where it is not negative, and slope × x elsewhere."""
    result: Tensor = operate("leaky_relu", x, slope)
    return result


def add_n(*operands: TensorLike) -> Tensor:
    """The sum of one or more tensors of one shape, from left to right."""
    result: Tensor = operate("add_n", operands)
    return result


def bitwise_and(a: TensorLike, b: TensorLike) -> Tensor:
    """Of integers, bit by bit, or of bools."""
    result: Tensor = operate("bitwise_and", a, b)
    return result


def bitwise_or(a: TensorLike, b: TensorLike) -> Tensor:
    """Of integers, bit by bit, or of bools."""
    result: Tensor = operate("bitwise_or", a, b)
    return result


def bitwise_xor(a: TensorLike, b: TensorLike) -> Tensor:
    """Of integers, bit by bit, or of bools."""
    result: Tensor = operate("bitwise_xor", a, b)
    return result


def left_shift(a: TensorLike, n: TensorLike) -> Tensor:
    """Zeros come in. A count that is negative or past the width shifts every bit out."""
    result: Tensor = operate("left_shift", a, n)
    return result


def right_shift(a: TensorLike, n: TensorLike) -> Tensor:
    """A signed integer keeps its sign. A count that is negative or past the width shifts every
    bit out.
    """
    result: Tensor = operate("right_shift", a, n)
    return result


def cast(
    x: TensorLike,
    dtype: DTypeLike,
    rounding: Rounding = "default",
    saturate: bool = False,
) -> Tensor:
    """x in another type. An integer that is out of range keeps its low bits or, with
    `saturate`, becomes the nearest end; NaN gives 0, and an infinity always the nearest end. A
    float overflows as IEEE 754 says for the rounding, unless it is to saturate or its type has
    no infinity. Also called `astype`.

    `rounding` = `"default"` (0): Toward 0 from a float to an integer, and otherwise as `rint`.
    `rounding` = `"rint"` (1): The nearest, ties to even.
    `rounding` = `"round"` (2): The nearest, ties away from 0.
    `rounding` = `"floor"` (3): Toward -∞.
    `rounding` = `"ceil"` (4): Toward +∞.
    `rounding` = `"trunc"` (5): Toward 0.
    `rounding` = `"odd"` (6): The one whose last bit is 1.
    """
    result: Tensor = operate("cast", x, dtype, rounding, saturate)
    return result


def bitcast(x: TensorLike, dtype: DTypeLike) -> Tensor:
    """The same bits as another type. If its width differs, so does the size of the last axis."""
    result: Tensor = operate("bitcast", x, dtype)
    return result


def compare(a: TensorLike, b: TensorLike, op: Comparison, packed: bool = False) -> Tensor:
    """Any of the six comparisons, as bools or as a packed mask.

    `op` is one of `"eq"` (0), `"ne"` (1), `"lt"` (2), `"le"` (3), `"gt"` (4), `"ge"` (5).
    """
    result: Tensor = operate("compare", a, b, op, packed)
    return result


def equal(a: TensorLike, b: TensorLike) -> Tensor:
    """a = b."""
    result: Tensor = operate("equal", a, b)
    return result


def not_equal(a: TensorLike, b: TensorLike) -> Tensor:
    """a ≠ b."""
    result: Tensor = operate("not_equal", a, b)
    return result


def less(a: TensorLike, b: TensorLike) -> Tensor:
    """a < b."""
    result: Tensor = operate("less", a, b)
    return result


def less_equal(a: TensorLike, b: TensorLike) -> Tensor:
    """a ≤ b."""
    result: Tensor = operate("less_equal", a, b)
    return result


def greater(a: TensorLike, b: TensorLike) -> Tensor:
    """a > b."""
    result: Tensor = operate("greater", a, b)
    return result


def greater_equal(a: TensorLike, b: TensorLike) -> Tensor:
    """a ≥ b."""
    result: Tensor = operate("greater_equal", a, b)
    return result


def isclose(a: TensorLike, b: TensorLike, rtol: float = 1e-5, atol: float = 1e-8) -> Tensor:
    """Whether a and b are equal, or within atol + rtol × |b| of each other."""
    result: Tensor = operate("isclose", a, b, rtol, atol)
    return result


def allclose(a: TensorLike, b: TensorLike, rtol: float = 1e-5, atol: float = 1e-8) -> Tensor:
    """Whether `isclose` holds everywhere."""
    result: Tensor = operate("allclose", a, b, rtol, atol)
    return result


def array_equal(a: TensorLike, b: TensorLike) -> Tensor:
    """Whether the sizes and all the elements are equal. Axes meet by name, and none stretches."""
    result: Tensor = operate("array_equal", a, b)
    return result


def logical_and(a: TensorLike, b: TensorLike) -> Tensor:
    """Whether neither is zero. Their types may differ."""
    result: Tensor = operate("logical_and", a, b)
    return result


def logical_or(a: TensorLike, b: TensorLike) -> Tensor:
    """Whether either is not zero. Their types may differ."""
    result: Tensor = operate("logical_or", a, b)
    return result


def logical_xor(a: TensorLike, b: TensorLike) -> Tensor:
    """Whether just one is zero. Their types may differ."""
    result: Tensor = operate("logical_xor", a, b)
    return result


def logical_not(x: TensorLike) -> Tensor:
    """Whether x is zero."""
    result: Tensor = operate("logical_not", x)
    return result


def where(cond: TensorLike, a: TensorLike, b: TensorLike, packed: bool = False) -> Tensor:
    """a where the condition holds, and b elsewhere. NaN on the other side has no effect. The
    condition is bools, or a packed mask.
    """
    result: Tensor = operate("where", cond, a, b, packed)
    return result


def full(shape: ShapeLike, value: TensorLike = 0.0, dtype: DTypeLike | None = None) -> Tensor:
    """Every element is `value`. By default the type is f32 for a float, i64 for an integer, or
    the value's own.
    """
    result: Tensor = operate("full", shape, value, dtype)
    return result


def zeros(shape: ShapeLike, dtype: DTypeLike = "f32") -> Tensor:
    """Every element is 0."""
    result: Tensor = operate("zeros", shape, dtype)
    return result


def ones(shape: ShapeLike, dtype: DTypeLike = "f32") -> Tensor:
    """Every element is 1."""
    result: Tensor = operate("ones", shape, dtype)
    return result


def full_like(x: TensorLike, value: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
    """`full`, with the axes of x and by default its type."""
    result: Tensor = operate("full_like", x, value, dtype)
    return result


def zeros_like(x: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
    """`zeros`, with the axes of x and by default its type."""
    result: Tensor = operate("zeros_like", x, dtype)
    return result


def ones_like(x: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
    """`ones`, with the axes of x and by default its type."""
    result: Tensor = operate("ones_like", x, dtype)
    return result


def iota(shape: ShapeLike, axis: AxisLike = 0, dtype: DTypeLike = "i64") -> Tensor:
    """Each element's position along `axis`."""
    result: Tensor = operate("iota", shape, axis, dtype)
    return result


def arange(
    start: TensorLike = 0,
    stop: TensorLike | None = None,
    step: TensorLike = 1,
    count: SizeLike | None = None,
    offset: SizeLike = 0,
    dtype: DTypeLike | None = None,
    axis: str | None = None,
) -> Tensor:
    """Element i is start + (offset + i) × step, and there are ⌈(stop - start) / step⌉. Alone,
    `start` is the stop, as in NumPy. Floats are computed in f64 and rounded once.

    `count`: How many elements, in the place of `stop`.
    `offset`: How many to skip, so that a tile can continue the sequence.
    `dtype`: By default i64, or f32 if any of the numbers is a float.
    `axis`: The name of the result's axis.
    """
    result: Tensor = operate("arange", start, stop, step, count, offset, dtype, axis)
    return result


def linspace(
    start: float,
    stop: float,
    num: SizeLike = 50,
    dtype: DTypeLike = "f32",
    axis: str = "",
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`, on an axis called `axis`. They are
    computed in f64.
    """
    result: Tensor = operate("linspace", start, stop, num, dtype, axis)
    return result


def eye(
    n: SizeLike,
    m: SizeLike | None = None,
    k: SizeLike = 0,
    dtype: DTypeLike = "f32",
) -> Tensor:
    """A matrix of n rows and m columns, by default n, with ones on diagonal k."""
    result: Tensor = operate("eye", n, m, k, dtype)
    return result


def one_hot(
    idx: TensorLike,
    num_classes: SizeLike,
    dtype: DTypeLike = "i64",
    axis: str = "",
) -> Tensor:
    """Appends an axis called `axis`, which is 1 at idx and 0 elsewhere. An index must be from 0
    up to `num_classes`.
    """
    result: Tensor = operate("one_hot", idx, num_classes, dtype, axis)
    return result


def meshgrid(*operands: TensorLike, indexing: GridOrder = "xy") -> list[Tensor]:
    """Each vector, stretched over a grid to which each gives one axis and that axis's name.

    `indexing` = `"xy"` (0): The first vector runs along axis 1, and the second along axis 0.
    `indexing` = `"ij"` (1): Vector i runs along axis i.
    """
    result: list[Tensor] = operate("meshgrid", operands, indexing)
    return result


def to_value(size: SizeLike, dtype: DTypeLike = "i64") -> Tensor:
    """A size as a tensor of rank 0."""
    result: Tensor = operate("to_value", size, dtype)
    return result


def to_size(x: TensorLike) -> int | Size:
    """The one element of an integer or bool tensor as a size, which is read at run time."""
    result: int | Size = operate("to_size", x)
    return result


def elu(x: TensorLike, alpha: TensorLike = 1.0) -> Tensor:
    """x where it is positive, and alpha × (exp(x) - 1) elsewhere."""
    result: Tensor = operate("elu", x, alpha)
    return result


def gelu_tanh(x: TensorLike) -> Tensor:
    """The approximation of `gelu` by a hyperbolic tangent."""
    result: Tensor = operate("gelu_tanh", x)
    return result


def take(x: TensorLike, idx: TensorLike, axis: AxisLike | None = None) -> Tensor:
    """Whole slices: the axes of idx replace `axis`, or all the axes if none is given. A name
    that idx shares with another axis of x is a batch axis, on which the two go together.
    """
    result: Tensor = operate("take", x, idx, axis)
    return result


def gather(
    x: TensorLike,
    /,
    indices: Mapping[str, TensorLike] | None = None,
    **named: TensorLike,
) -> Tensor:
    """`take` along several named axes at once. The indices meet each other by name, and their
    axes replace the first that is indexed.
    """
    result: Tensor = operate("gather", x, gathered(indices, (), named))
    return result


def take_along_axis(x: TensorLike, idx: TensorLike, axis: AxisLike = -1) -> Tensor:
    """Single elements: out[p, j, r] = x[p, idx[p, j, r], r]. The result has the shape of idx,
    which may be shorter than x on the other axes and does not broadcast.
    """
    result: Tensor = operate("take_along_axis", x, idx, axis)
    return result


def scatter(
    x: TensorLike,
    idx: TensorLike,
    src: TensorLike,
    axis: AxisLike = 0,
    reduce: Combine = "replace",
) -> Tensor:
    """Updates out[p, idx[p, j, r], r] with src[p, j, r], or with one number. idx is no larger
    than src.

    `reduce` is one of `"replace"` (0), `"add"` (1), `"multiply"` (2), `"max"` (3), `"min"` (4).
    """
    result: Tensor = operate("scatter", x, idx, src, axis, reduce)
    return result


def index_put(
    x: TensorLike,
    indices: Sequence[TensorLike],
    values: TensorLike,
    accumulate: bool = False,
) -> Tensor:
    """Replaces or increases x[i0[t], i1[t], ...] by values[t], where the indices address the
    first axes.
    """
    result: Tensor = operate("index_put", x, indices, values, accumulate)
    return result


def index_add(
    x: TensorLike,
    idx: TensorLike,
    src: TensorLike,
    axis: AxisLike = 0,
    alpha: TensorLike = 1,
) -> Tensor:
    """Adds alpha × slice t of src to slice idx[t] of x."""
    result: Tensor = operate("index_add", x, idx, src, axis, alpha)
    return result


def paged_gather(
    cache: TensorLike,
    tokens: TensorLike,
    block_table: TensorLike,
    block_size: SizeLike,
) -> Tensor:
    """For each token t, row block_table[t / block_size] × block_size + t % block_size of the
    cache, which is its first axis. The last axis of the tokens replaces that one. `tokens` and
    `block_table` are of one sequence, [k] or [1, k], or have a row for each of a batch.
    """
    result: Tensor = operate("paged_gather", cache, tokens, block_table, block_size)
    return result


def paged_update(
    cache: TensorLike,
    slots: TensorLike,
    src: TensorLike,
    layout: CacheLayout | None = None,
) -> Tensor:
    """Writes rows into a cache, at the physical rows `slots`. A negative slot is skipped. By
    default the layout is `blocked` for a cache of four axes, and otherwise `flat`.

    `layout` = `"flat"` (0): The cache is [rows, ...], and src has a row for each slot.
    `layout` = `"blocked"` (1): The cache is [blocks, block size, heads, D], and src [b, s, heads,
        D].
    `layout` = `"pa_nz"` (2): As `blocked` or [blocks, block size, D], but a block holds strips of
        32 bytes.
    """
    result: Tensor = operate("paged_update", cache, slots, src, layout)
    return result


def nonzero(x: TensorLike) -> list[Tensor]:
    """The positions of the elements that are not zero: a vector for each axis."""
    result: list[Tensor] = operate("nonzero", x)
    return result


def bincount(x: TensorLike, weights: TensorLike | None = None, minlength: SizeLike = 0) -> Tensor:
    """How often each of 0, 1, ..., amax(x) occurs in a vector, or the sum of its `weights`. The
    result has no name, and at least `minlength` elements. A negative element is an error.
    """
    result: Tensor = operate("bincount", x, weights, minlength)
    return result


def get_item(x: TensorLike, key: object) -> Tensor:
    """`x[key]`, by NumPy's rules for integers, slices, new axes, index tensors and masks; or by
    name, as in `x[{"row": 2, "column": slice(1, 4)}]`.
    """
    result: Tensor = operate("get_item", x, key)
    return result


def set_item(x: TensorLike, key: object, value: TensorLike) -> Tensor:
    """x after `x[key] = value`."""
    result: Tensor = operate("set_item", x, key, value)
    return result


def reshape(
    x: TensorLike,
    shape: ShapeLike | None = None,
    *more: SizeLike,
    **named: SizeLike,
) -> Tensor:
    """The same elements in the same order, with just the names that `shape` gives. One size may
    be -1, for the rest.
    """
    result: Tensor = operate("reshape", x, gathered(shape, more, named))
    return result


def flatten(x: TensorLike, start: AxisLike = 0) -> Tensor:
    """Merges the axes from `start` on into one, without a name. Also called `ravel`."""
    result: Tensor = operate("flatten", x, start)
    return result


def transpose(x: TensorLike, axes: AxesLike | None = None, *more: AxisLike) -> Tensor:
    """Lists all the axes in their new order. By default it reverses them."""
    result: Tensor = operate("transpose", x, gathered(axes, more))
    return result


def permute(x: TensorLike, perm: AxesLike, *more: AxisLike) -> Tensor:
    """Axis i of the result is axis `perm[i]` of x."""
    result: Tensor = operate("permute", x, gathered(perm, more))
    return result


def swapaxes(x: TensorLike, a: AxisLike, b: AxisLike) -> Tensor:
    """Exchanges two axes."""
    result: Tensor = operate("swapaxes", x, a, b)
    return result


def moveaxis(x: TensorLike, source: AxisLike, destination: AxisLike) -> Tensor:
    """Moves an axis to the position that `destination` has now."""
    result: Tensor = operate("moveaxis", x, source, destination)
    return result


def expand_dims(x: TensorLike, axis: AxesLike, *more: AxisLike) -> Tensor:
    """Adds axes of size 1: at these positions of the result, or in front and with these names."""
    result: Tensor = operate("expand_dims", x, gathered(axis, more))
    return result


def squeeze(x: TensorLike, axis: AxesLike | None = None, *more: AxisLike) -> Tensor:
    """Drops axes of size 1; by default all that have that size, for which the sizes must be
    known.
    """
    result: Tensor = operate("squeeze", x, gathered(axis, more))
    return result


def broadcast_to(
    x: TensorLike,
    shape: ShapeLike | None = None,
    *more: SizeLike,
    **named: SizeLike,
) -> Tensor:
    """Stretches axes of size 1, and adds those that x lacks. Named axes are matched by name,
    and put in the order of `shape`, unless that has no names.
    """
    result: Tensor = operate("broadcast_to", x, gathered(shape, more, named))
    return result


def reverse(x: TensorLike, axis: AxesLike | None = None, *more: AxisLike) -> Tensor:
    """Reverses the order of the elements along these axes; by default along all. Also called
    `flip`.
    """
    result: Tensor = operate("reverse", x, gathered(axis, more))
    return result


def slice(
    x: TensorLike,
    axis: AxisLike,
    start: SizeLike | None = None,
    stop: SizeLike | None = None,
    step: int = 1,
) -> Tensor:
    """Python's `start:stop:step` along one axis: a negative bound counts from the end, and one
    that is out of range is moved in.
    """
    result: Tensor = operate("slice", x, axis, start, stop, step)
    return result


def view(
    x: TensorLike,
    offsets: ShapeLike,
    shape: ShapeLike,
    valid_shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The valid part of a window whose capacity is `shape`, at offsets that may be known only
    at run time. On an axis of size v, a window of n at offset o has clamp(v - o, 0, n) valid
    elements, unless `valid_shape` says how many, which must then exist. With a `dtype`, the
    result is `bitcast`.
    """
    result: Tensor = operate("view", x, offsets, shape, valid_shape, dtype)
    return result


def assemble(
    x: TensorLike,
    tile: TensorLike,
    /,
    offsets: ShapeLike | None = None,
    *more: SizeLike,
    **named: SizeLike,
) -> Tensor:
    """x with `tile` written into it at these offsets. It must fit."""
    result: Tensor = operate("assemble", x, tile, gathered(offsets, more, named))
    return result


def fill_pad(x: TensorLike, valid_shape: ShapeLike, value: TensorLike = 0) -> Tensor:
    """Keeps the first `valid_shape` elements along each axis, and sets the rest to `value`."""
    result: Tensor = operate("fill_pad", x, valid_shape, value)
    return result


def pad(x: TensorLike, before: ShapeLike, after: ShapeLike, value: TensorLike = 0) -> Tensor:
    """Adds a border of `value`, by an amount that is not negative before and after each axis."""
    result: Tensor = operate("pad", x, before, after, value)
    return result


def concatenate(parts: Sequence[TensorLike], axis: AxisLike = 0) -> Tensor:
    """Joins tensors along an axis that they have. The others meet by name, and must be equal in
    size. Also called `concat`.
    """
    result: Tensor = operate("concatenate", parts, axis)
    return result


def stack(parts: Sequence[TensorLike], axis: AxisLike = 0) -> Tensor:
    """Joins tensors of one shape along a new axis: at this position, or in front and with this
    name.
    """
    result: Tensor = operate("stack", parts, axis)
    return result


def vstack(parts: Sequence[TensorLike]) -> Tensor:
    """`concatenate` along axis 0, where a vector is a row."""
    result: Tensor = operate("vstack", parts)
    return result


def hstack(parts: Sequence[TensorLike]) -> Tensor:
    """`concatenate` along axis 1, or of vectors along their only one."""
    result: Tensor = operate("hstack", parts)
    return result


def unstack(x: TensorLike, axis: AxisLike = 0) -> list[Tensor]:
    """The slices of x along an axis, without that axis."""
    result: list[Tensor] = operate("unstack", x, axis)
    return result


def array_split(x: TensorLike, sections: int, axis: AxisLike = 0) -> list[Tensor]:
    """Cuts an axis into this many parts. If it does not divide, the first ones are longer by 1."""
    result: list[Tensor] = operate("array_split", x, sections, axis)
    return result


def tile(
    x: TensorLike,
    /,
    reps: ShapeLike | None = None,
    *more: SizeLike,
    **named: SizeLike,
) -> Tensor:
    """Repeats the whole of x, `reps` times along each axis."""
    result: Tensor = operate("tile", x, gathered(reps, more, named))
    return result


def repeat(x: TensorLike, repeats: SizeLike, axis: AxisLike | None = None) -> Tensor:
    """Repeats each element along an axis; without one, those of x flattened."""
    result: Tensor = operate("repeat", x, repeats, axis)
    return result


def roll(x: TensorLike, shift: SizeLike, axis: AxisLike | None = None) -> Tensor:
    """Moves the elements along an axis, and those that fall off its end to its start; without
    an axis, in row-major order.
    """
    result: Tensor = operate("roll", x, shift, axis)
    return result


def trilu(x: TensorLike, diagonal: SizeLike = 0, upper: bool = True) -> Tensor:
    """Of the last two axes, keeps row i and column j where j - i ≥ `diagonal` if `upper`, and
    where j - i ≤ `diagonal` if not. The other elements become 0.
    """
    result: Tensor = operate("trilu", x, diagonal, upper)
    return result


def triu(x: TensorLike, k: SizeLike = 0) -> Tensor:
    """The upper triangle, from diagonal k up."""
    result: Tensor = operate("triu", x, k)
    return result


def tril(x: TensorLike, k: SizeLike = 0) -> Tensor:
    """The lower triangle, from diagonal k down."""
    result: Tensor = operate("tril", x, k)
    return result


def diagonal(
    x: TensorLike,
    offset: SizeLike = 0,
    axis1: AxisLike = 0,
    axis2: AxisLike = 1,
) -> Tensor:
    """A diagonal of two axes, as a last axis without a name."""
    result: Tensor = operate("diagonal", x, offset, axis1, axis2)
    return result


def diag(x: TensorLike, k: SizeLike = 0) -> Tensor:
    """Diagonal k of a matrix, or the square matrix that has a vector there and is 0 elsewhere.
    The result has no names.
    """
    result: Tensor = operate("diag", x, k)
    return result


def matrix_trace(
    x: TensorLike,
    offset: SizeLike = 0,
    axis1: AxisLike = 0,
    axis2: AxisLike = 1,
) -> Tensor:
    """The sum of `diagonal`, which is NumPy's `trace`. The other axes keep their names."""
    result: Tensor = operate("matrix_trace", x, offset, axis1, axis2)
    return result


def with_axes(x: TensorLike, axes: NamesLike, *more: str | None) -> Tensor:
    """x with these names for its axes, in their order. An empty one leaves its axis without."""
    result: Tensor = operate("with_axes", x, gathered(axes, more))
    return result


def without_axes(x: TensorLike) -> Tensor:
    """x without names, for arithmetic by position."""
    result: Tensor = operate("without_axes", x)
    return result


def rename(x: TensorLike, /, names: Mapping[str, str] | None = None, **named: str) -> Tensor:
    """x with new names for some of its axes. All change at once, so two may be swapped."""
    result: Tensor = operate("rename", x, gathered(names, (), named))
    return result


def split(
    x: TensorLike,
    axis: AxisLike,
    /,
    into: ShapeLike | None = None,
    *more: SizeLike,
    **named: SizeLike,
) -> Tensor:
    """One axis as several, the last varying fastest. One size may be -1, for the rest. To cut x
    into parts, as NumPy's `split` does, use `array_split`.
    """
    result: Tensor = operate("split", x, axis, gathered(into, more, named))
    return result


def merge(x: TensorLike, axes: AxesLike, into: str = "") -> Tensor:
    """Several axes as one that is called `into`, the last varying fastest. They are first
    brought together, at the place of the earliest; if they were apart or in another order, that
    is a copy.
    """
    result: Tensor = operate("merge", x, axes, into)
    return result


def softmax(x: TensorLike, axis: AxisLike = -1) -> Tensor:
    """Exponentials that are scaled to sum to 1 along an axis."""
    result: Tensor = operate("softmax", x, axis)
    return result


def log_softmax(x: TensorLike, axis: AxisLike = -1) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    result: Tensor = operate("log_softmax", x, axis)
    return result


def linear(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    over: AxesLike | None = None,
    *more: AxisLike,
) -> Tensor:
    """x Wᵀ + b. A weight without names is [out, in], and sums over the last axis of x. One with
    names sums `over` these, by default all that it shares with x, and its other axes end the
    result.
    """
    result: Tensor = operate("linear", x, weight, bias, gathered(over, more))
    return result


def layer_norm(
    x: TensorLike,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    eps: float = 1e-5,
    axis: AxesLike | None = None,
    *more: AxisLike,
) -> Tensor:
    """(x - mean) / sqrt(variance + eps) × weight + bias. By default it is over the axes that
    `weight` names, or else over as many of the last as `weight` has, or else over the last.
    """
    result: Tensor = operate("layer_norm", x, weight, bias, eps, gathered(axis, more))
    return result


def rms_norm(
    x: TensorLike,
    weight: TensorLike | None = None,
    eps: float | None = None,
    axis: AxesLike | None = None,
    *more: AxisLike,
) -> Tensor:
    """x / sqrt(mean(x²) + eps) × weight, over the axes of `layer_norm`. By default `eps` is
    2^-23, or 2^-52 for f64.
    """
    result: Tensor = operate("rms_norm", x, weight, eps, gathered(axis, more))
    return result


def batch_norm(
    x: TensorLike,
    running_mean: TensorLike,
    running_var: TensorLike,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    unbiased: bool = True,
) -> Tensor:
    """Normalises each channel over all the other axes. The four vectors have an element for
    each channel, which is the axis of x that they name, or else axis 1. An x of more than two
    axes must have that name.

    `training`: Use the batch's statistics. A training tape then also updates the running ones at
        each step, and its "predict" uses those.
    `momentum`: The batch's share of the new running statistics.
    `unbiased`: Whether the running variance has Bessel's correction.
    """
    result: Tensor = operate(
        "batch_norm",
        x,
        running_mean,
        running_var,
        weight,
        bias,
        training,
        momentum,
        eps,
        unbiased,
    )
    return result


def batch_norm_with_statistics(
    x: TensorLike,
    running_mean: TensorLike,
    running_var: TensorLike,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    unbiased: bool = True,
) -> Normalized:
    """`batch_norm`, for a caller who keeps the running statistics.

    `training`: Use the batch's statistics. A training tape then also updates the running ones at
        each step, and its "predict" uses those.
    `momentum`: The batch's share of the new running statistics.
    `unbiased`: Whether the running variance has Bessel's correction.
    """
    result = operate(
        "batch_norm_with_statistics",
        x,
        running_mean,
        running_var,
        weight,
        bias,
        training,
        momentum,
        eps,
        unbiased,
    )
    return Normalized(*result)


def dropout(x: TensorLike, p: float = 0.5, key: TensorLike | None = None) -> Tensor:
    """Sets each element to 0 with chance p, and divides the others by 1 - p. Without a key,
    each call draws anew. In the "predict" of a training tape it is x.
    """
    result: Tensor = operate("dropout", x, p, key)
    return result


def conv(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: int | Sequence[int] | None = None,
    padding: SizeLike | Sequence[SizeLike] | None = None,
    dilation: int | Sequence[int] | None = None,
    axes: AxesLike | None = None,
    pad_before: SizeLike | Sequence[SizeLike] | None = None,
    pad_after: SizeLike | Sequence[SizeLike] | None = None,
    groups: int = 1,
) -> Tensor:
    """`weight` is [out, channel / groups, space...]. Where its channel or spatial axes have
    names, those of x are found by them, in any order. The result has the axes of x, and its
    channels take the name of `out` if that has one.

    `stride`: By default 1 for a convolution, and the kernel's size for a pooling.
    `padding`: On both sides.
    `dilation`: By default 1.
    `axes`: The 1 to 3 spatial axes. By default x is [batch, channel, space...].
    `pad_before`: In addition to `padding`.
    `pad_after`: In addition to `padding`.
    """
    result: Tensor = operate(
        "conv",
        x,
        weight,
        bias,
        stride,
        padding,
        dilation,
        axes,
        pad_before,
        pad_after,
        groups,
    )
    return result


def conv_transpose(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: int | Sequence[int] | None = None,
    padding: SizeLike | Sequence[SizeLike] | None = None,
    dilation: int | Sequence[int] | None = None,
    axes: AxesLike | None = None,
    pad_before: SizeLike | Sequence[SizeLike] | None = None,
    pad_after: SizeLike | Sequence[SizeLike] | None = None,
    groups: int = 1,
) -> Tensor:
    """What takes the gradient of a `conv`'s result to that of its image, with the same rule for
    names. `weight` is [channel, out / groups, space...]. The padding is cut off the result, and
    a negative `pad_after` makes it longer.

    `stride`: By default 1 for a convolution, and the kernel's size for a pooling.
    `padding`: On both sides.
    `dilation`: By default 1.
    `axes`: The 1 to 3 spatial axes. By default x is [batch, channel, space...].
    `pad_before`: In addition to `padding`.
    `pad_after`: In addition to `padding`.
    """
    result: Tensor = operate(
        "conv_transpose",
        x,
        weight,
        bias,
        stride,
        padding,
        dilation,
        axes,
        pad_before,
        pad_after,
        groups,
    )
    return result


def max_pool(
    x: TensorLike,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: SizeLike | Sequence[SizeLike] | None = None,
    dilation: int | Sequence[int] | None = None,
    axes: AxesLike | None = None,
    pad_before: SizeLike | Sequence[SizeLike] | None = None,
    pad_after: SizeLike | Sequence[SizeLike] | None = None,
) -> Tensor:
    """The greatest element of each window, which is never padding. The result has the axes of
    x.

    `stride`: By default 1 for a convolution, and the kernel's size for a pooling.
    `padding`: On both sides.
    `dilation`: By default 1.
    `axes`: The 1 to 3 spatial axes. By default x is [batch, channel, space...].
    `pad_before`: In addition to `padding`.
    `pad_after`: In addition to `padding`.
    """
    result: Tensor = operate(
        "max_pool",
        x,
        kernel_size,
        stride,
        padding,
        dilation,
        axes,
        pad_before,
        pad_after,
    )
    return result


def avg_pool(
    x: TensorLike,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: SizeLike | Sequence[SizeLike] | None = None,
    dilation: int | Sequence[int] | None = None,
    axes: AxesLike | None = None,
    pad_before: SizeLike | Sequence[SizeLike] | None = None,
    pad_after: SizeLike | Sequence[SizeLike] | None = None,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window. The result has the axes of x.

    `stride`: By default 1 for a convolution, and the kernel's size for a pooling.
    `padding`: On both sides.
    `dilation`: By default 1.
    `axes`: The 1 to 3 spatial axes. By default x is [batch, channel, space...].
    `pad_before`: In addition to `padding`.
    `pad_after`: In addition to `padding`.
    """
    result: Tensor = operate(
        "avg_pool",
        x,
        kernel_size,
        stride,
        padding,
        dilation,
        axes,
        pad_before,
        pad_after,
        count_include_pad,
    )
    return result


def rotary(
    x: TensorLike,
    positions: TensorLike = 0,
    axis: AxisLike = -2,
    over: AxisLike = -1,
    base: float = 10000.0,
    interleaved: bool = False,
) -> Tensor:
    """The rotary embedding: turns pairs of features by angles that grow with the position.
    `positions` is the first one, which may be known only at run time; or a vector of them all;
    or a tensor that meets the other axes of x.

    `axis`: The positions.
    `over`: The features, of which there must be an even number.
    `base`: Of n pairs, number i turns by position / base^(i / n).
    `interleaved`: Whether a pair is two neighbours, or one feature from each half.
    """
    result: Tensor = operate("rotary", x, positions, axis, over, base, interleaved)
    return result


def attention(
    q: TensorLike,
    k: TensorLike,
    v: TensorLike,
    mask: TensorLike | None = None,
    causal: bool = False,
    scale: float | None = None,
    over: str | None = None,
    axis: str | None = None,
    query: str | None = None,
    head: str = "head",
) -> Tensor:
    """softmax(q kᵀ × scale + mask) v, as one kernel. A mask of bools is true where a query may
    see a key, and a query that sees none gives zeros. k and v may have fewer heads than q; each
    then serves a run of q's. If an axis has no name, all three are [..., head, position,
    feature], and the mask broadcasts to [..., head, query, key]. If all have names, their order
    is free: the result has that of q, with the features of v, and `axis` means the keys in the
    mask.

    `causal`: The queries are the last positions of the keys, and each sees none that comes after
        it.
    `scale`: By default 1 / sqrt(features).
    `over`: The features. By default q and k both end with them.
    `axis`: The keys. By default it is the one axis of k that q lacks.
    `query`: The queries: `axis` if q has it, or else one that k lacks.
    `head`: The heads, if there is an axis of this name.
    """
    result: Tensor = operate("attention", q, k, v, mask, causal, scale, over, axis, query, head)
    return result


def paged_append(
    cache: TensorLike,
    src: TensorLike,
    block_table: TensorLike,
    block_size: SizeLike,
    start: SizeLike,
    axis: AxisLike = -2,
) -> Appended:
    """`paged_update` with the positions of src from `start` on, and then `paged_gather` of all
    up to their last. Besides `axis`, src has a batch axis or none, and then those of a row of
    the cache. `all` has the axes of src.
    """
    result = operate("paged_append", cache, src, block_table, block_size, start, axis)
    return Appended(*result)


def lstm(
    x: TensorLike,
    weight_ih: TensorLike,
    weight_hh: TensorLike,
    hidden: TensorLike | None = None,
    cell: TensorLike | None = None,
    bias_ih: TensorLike | None = None,
    bias_hh: TensorLike | None = None,
    axis: AxisLike = 0,
    reverse: bool = False,
) -> LstmResult:
    """One layer of PyTorch's LSTM, whose gates are input, forget, candidate and output.
    `weight_ih` is [4 × hidden, in], and reads the axis of x that it names, or else the last. In
    the output, the second axis of `weight_hh` takes that one's place. A state has the output's
    axes but the steps, and starts at 0 unless it is given.

    `axis`: The steps.
    `reverse`: Whether it starts at the last step.
    """
    result = operate("lstm", x, weight_ih, weight_hh, hidden, cell, bias_ih, bias_hh, axis, reverse)
    return LstmResult(*result)


def gru(
    x: TensorLike,
    weight_ih: TensorLike,
    weight_hh: TensorLike,
    hidden: TensorLike | None = None,
    bias_ih: TensorLike | None = None,
    bias_hh: TensorLike | None = None,
    axis: AxisLike = 0,
    reverse: bool = False,
) -> GruResult:
    """One layer of PyTorch's GRU, whose gates are reset, update and candidate, with the axes of
    `lstm`.

    `axis`: The steps.
    `reverse`: Whether it starts at the last step.
    """
    result = operate("gru", x, weight_ih, weight_hh, hidden, bias_ih, bias_hh, axis, reverse)
    return GruResult(*result)


def cross_entropy(
    logits: TensorLike,
    labels: TensorLike,
    weight: TensorLike | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0,
) -> Tensor:
    """The mean over examples of -log_softmax(logits) at their labels. The classes are the axis
    that the labels lack; if those have no names, it is the last. As in PyTorch, `weight` has a
    number for each class, and a label that equals `ignore_index` does not count; if none
    counts, the loss is 0. Float labels with the axes of the logits are probabilities of the
    classes, which are last.
    """
    result: Tensor = operate("cross_entropy", logits, labels, weight, ignore_index, label_smoothing)
    return result


def bce(logits: TensorLike, target: TensorLike) -> Tensor:
    """The mean binary cross-entropy of `sigmoid(logits)`, for a target from 0 to 1. The axes
    meet as in `mse`.
    """
    result: Tensor = operate("bce", logits, target)
    return result


def mse(prediction: TensorLike, target: TensorLike) -> Tensor:
    """The mean of the squared differences. Nothing broadcasts. If either has no names, the axes
    meet by position.
    """
    result: Tensor = operate("mse", prediction, target)
    return result


def l1(prediction: TensorLike, target: TensorLike) -> Tensor:
    """The mean of the absolute differences. The axes meet as in `mse`."""
    result: Tensor = operate("l1", prediction, target)
    return result


def dot(a: TensorLike, b: TensorLike, over: AxesLike | None = None, *more: AxisLike) -> Tensor:
    """Sums the products over the axes that are named. Any other name that both have is a batch
    axis, which does not stretch from size 1. The result has the batch axes, then the rest of
    a's, then the rest of b's. Without `over`, it is NumPy's `dot` of tensors that have no
    names. Beside names, only one of the two may have further axes without.
    """
    result: Tensor = operate("dot", a, b, gathered(over, more))
    return result


def matmul(a: TensorLike, b: TensorLike) -> Tensor:
    """NumPy's, on the last two axes. The two that are summed over may not have different names.
    The axes before the matrices meet as those of `add` do.
    """
    result: Tensor = operate("matmul", a, b)
    return result


def tensordot(a: TensorLike, b: TensorLike, axes: int | Sequence[AxesLike] = 2) -> Tensor:
    """Sums the products over pairs of axes: the last n of a and the first n of b, or those of
    two lists. The result has the rest of a's axes, then the rest of b's. Names are as in
    `einsum`.
    """
    result: Tensor = operate("tensordot", a, b, axes)
    return result


def outer(a: TensorLike, b: TensorLike) -> Tensor:
    """Each element of a times each of b, both flattened. Vectors keep their names."""
    result: Tensor = operate("outer", a, b)
    return result


def einsum(equation: str, *operands: TensorLike) -> Tensor:
    """NumPy's, by position. Up to 64 operands are contracted from left to right. A letter may
    not stand for two different names. An axis of the result keeps the name of its letter,
    unless another would have it too.
    """
    result: Tensor = operate("einsum", equation, operands)
    return result


def quantize(
    x: TensorLike,
    scale: TensorLike,
    zero_point: TensorLike | None = None,
    axis: AxisLike = -1,
) -> Tensor:
    """x × scale in i8, or x × scale + zero_point in u8: rounded with ties to even, and
    saturated. NaN gives 0.
    """
    result: Tensor = operate("quantize", x, scale, zero_point, axis)
    return result


def dequantize(
    q: TensorLike,
    scale: TensorLike,
    zero_point: TensorLike | None = None,
    axis: AxisLike = -1,
) -> Tensor:
    """(q - zero_point) × scale, in f32."""
    result: Tensor = operate("dequantize", q, scale, zero_point, axis)
    return result


def quantize_mx(
    x: TensorLike,
    format: MxFormat = "e4m3",
    scale_rounding: ScaleRounding = "down",
    axis: AxisLike = -1,
) -> Microscaled:
    """Cuts an axis into blocks of 32, of which the last may be short. Each block gets a power
    of two as its scale, and each element a small float.

    `format` = `"e4m3"` (0): Eight bits, up to 448.
    `format` = `"e2m1"` (1): Four bits, up to 6. Two share a byte along the last axis, the first in
        its low half.
    `scale_rounding` = `"up"` (0): The least scale at which nothing finite clips.
    `scale_rounding` = `"down"` (1): The rule of OCP MX 1.0, by which the largest elements may clip.
    """
    result = operate("quantize_mx", x, format, scale_rounding, axis)
    return Microscaled(*result)


def dequantize_mx(
    codes: TensorLike,
    scales: TensorLike,
    format: MxFormat = "e4m3",
    axis: AxisLike = -1,
) -> Tensor:
    """The numbers, in f32, that `quantize_mx` has encoded. With `e2m1` the last axis has an
    even length, as a byte does not say whether its second half is used.

    `format` = `"e4m3"` (0): Eight bits, up to 448.
    `format` = `"e2m1"` (1): Four bits, up to 6. Two share a byte along the last axis, the first in
        its low half.
    """
    result: Tensor = operate("dequantize_mx", codes, scales, format, axis)
    return result


def random_uniform(
    shape: ShapeLike,
    key: TensorLike,
    counter_lo: TensorLike = 0,
    counter_hi: TensorLike = 0,
    rounds: int = 10,
    dtype: DTypeLike = "f32",
) -> Tensor:
    """From 0 up to 1: the low bits of the word, as many as the type's mantissa has, so f64 has
    only 32 random bits. `rounds` is 7 or 10.
    """
    result: Tensor = operate("random_uniform", shape, key, counter_lo, counter_hi, rounds, dtype)
    return result


def random_normal(
    shape: ShapeLike,
    key: TensorLike,
    counter_lo: TensorLike = 0,
    counter_hi: TensorLike = 0,
    dtype: DTypeLike = "f32",
) -> Tensor:
    """Of mean 0 and variance 1, by Box and Muller's method."""
    result: Tensor = operate("random_normal", shape, key, counter_lo, counter_hi, dtype)
    return result


def random_bits(
    shape: ShapeLike,
    key: TensorLike,
    counter_lo: TensorLike = 0,
    counter_hi: TensorLike = 0,
    rounds: int = 10,
) -> Tensor:
    """The words themselves, as u32."""
    result: Tensor = operate("random_bits", shape, key, counter_lo, counter_hi, rounds)
    return result


def random_categorical(
    logits: TensorLike,
    key: TensorLike,
    counter_lo: TensorLike = 0,
    counter_hi: TensorLike = 0,
    axis: AxisLike = -1,
) -> Tensor:
    """A position along `axis`, drawn with the chances softmax(logits). The axis goes."""
    result: Tensor = operate("random_categorical", logits, key, counter_lo, counter_hi, axis)
    return result


def sum(x: TensorLike, axis: AxesLike | None = None, keepdims: bool = False) -> Tensor:
    """The sum, in the type of x; bools are counted in i64. Of nothing it is 0."""
    result: Tensor = operate("sum", x, axis, keepdims)
    return result


def prod(x: TensorLike, axis: AxesLike | None = None, keepdims: bool = False) -> Tensor:
    """The product. Of nothing it is 1."""
    result: Tensor = operate("prod", x, axis, keepdims)
    return result


def mean(x: TensorLike, axis: AxesLike | None = None, keepdims: bool = False) -> Tensor:
    """The mean; f32 for integers."""
    result: Tensor = operate("mean", x, axis, keepdims)
    return result


def median(x: TensorLike, axis: AxesLike | None = None, keepdims: bool = False) -> Tensor:
    """The middle element in sorted order, or the mean of the two; f32 for integers. NaN if
    there is one, and of nothing.
    """
    result: Tensor = operate("median", x, axis, keepdims)
    return result


def amax(x: TensorLike, axis: AxesLike | None = None, keepdims: bool = False) -> Tensor:
    """The greatest, or NaN if there is one. Of nothing it is the least value of the type. Also
    called `max`.
    """
    result: Tensor = operate("amax", x, axis, keepdims)
    return result


def amin(x: TensorLike, axis: AxesLike | None = None, keepdims: bool = False) -> Tensor:
    """The least, or NaN if there is one. Of nothing it is the greatest value of the type. Also
    called `min`.
    """
    result: Tensor = operate("amin", x, axis, keepdims)
    return result


def all(x: TensorLike, axis: AxesLike | None = None, keepdims: bool = False) -> Tensor:
    """Whether no element is zero."""
    result: Tensor = operate("all", x, axis, keepdims)
    return result


def any(x: TensorLike, axis: AxesLike | None = None, keepdims: bool = False) -> Tensor:
    """Whether some element is not zero."""
    result: Tensor = operate("any", x, axis, keepdims)
    return result


def count_nonzero(x: TensorLike, axis: AxesLike | None = None, keepdims: bool = False) -> Tensor:
    """How many elements are not zero."""
    result: Tensor = operate("count_nonzero", x, axis, keepdims)
    return result


def logsumexp(x: TensorLike, axis: AxesLike | None = None, keepdims: bool = False) -> Tensor:
    """log(sum(exp(x))), without overflow."""
    result: Tensor = operate("logsumexp", x, axis, keepdims)
    return result


def norm(x: TensorLike, axis: AxesLike | None = None, keepdims: bool = False) -> Tensor:
    """The square root of the sum of the squares."""
    result: Tensor = operate("norm", x, axis, keepdims)
    return result


def var(
    x: TensorLike,
    axis: AxesLike | None = None,
    keepdims: bool = False,
    ddof: int = 0,
) -> Tensor:
    """The squared distances from the mean, summed and divided by their number less `ddof`."""
    result: Tensor = operate("var", x, axis, keepdims, ddof)
    return result


def stddev(
    x: TensorLike,
    axis: AxesLike | None = None,
    keepdims: bool = False,
    ddof: int = 0,
) -> Tensor:
    """The square root of `var`. Also called `std`."""
    result: Tensor = operate("stddev", x, axis, keepdims, ddof)
    return result


def argmax(x: TensorLike, axis: AxisLike | None = None, keepdims: bool = False) -> Tensor:
    """The position of the first greatest element, or of the first NaN. An empty axis is refused."""
    result: Tensor = operate("argmax", x, axis, keepdims)
    return result


def argmin(x: TensorLike, axis: AxisLike | None = None, keepdims: bool = False) -> Tensor:
    """The position of the first least element, or of the first NaN. An empty axis is refused."""
    result: Tensor = operate("argmin", x, axis, keepdims)
    return result


def max_with_index(x: TensorLike, axis: AxisLike | None = None, keepdims: bool = False) -> Found:
    """`amax` and `argmax`."""
    result = operate("max_with_index", x, axis, keepdims)
    return Found(*result)


def min_with_index(x: TensorLike, axis: AxisLike | None = None, keepdims: bool = False) -> Found:
    """`amin` and `argmin`."""
    result = operate("min_with_index", x, axis, keepdims)
    return Found(*result)


def argmax_merge(v1: TensorLike, i1: TensorLike, v2: TensorLike, i2: TensorLike) -> Found:
    """Element by element, (v1, i1) if v1 ≥ v2 or v1 is NaN, and otherwise (v2, i2). To merge
    the results of two tiles, pass the earlier first.
    """
    result = operate("argmax_merge", v1, i1, v2, i2)
    return Found(*result)


def argmin_merge(v1: TensorLike, i1: TensorLike, v2: TensorLike, i2: TensorLike) -> Found:
    """As `argmax_merge`, with v1 ≤ v2."""
    result = operate("argmin_merge", v1, i1, v2, i2)
    return Found(*result)


def cumsum(x: TensorLike, axis: AxisLike | None = None) -> Tensor:
    """The running sum, each element included. Bools and narrow integers give 64 bits."""
    result: Tensor = operate("cumsum", x, axis)
    return result


def cumprod(x: TensorLike, axis: AxisLike | None = None) -> Tensor:
    """The running product, in the types of `cumsum`."""
    result: Tensor = operate("cumprod", x, axis)
    return result


def diff(x: TensorLike, n: int = 1, axis: AxisLike = -1) -> Tensor:
    """The differences between neighbours, taken n times."""
    result: Tensor = operate("diff", x, n, axis)
    return result


def sort(x: TensorLike, axis: AxisLike = -1, descending: bool = False) -> Found:
    """The elements in order, and where each came from."""
    result = operate("sort", x, axis, descending)
    return Found(*result)


def argsort(x: TensorLike, axis: AxisLike = -1, descending: bool = False) -> Tensor:
    """The positions that `sort` gives."""
    result: Tensor = operate("argsort", x, axis, descending)
    return result


def topk(x: TensorLike, k: SizeLike, axis: AxisLike = -1, largest: bool = True) -> Found:
    """The first k of `sort`, descending if `largest`. k is from 1 to the size of the axis."""
    result = operate("topk", x, k, axis, largest)
    return Found(*result)


def searchsorted(a: TensorLike, v: TensorLike, side: Side = "left") -> Tensor:
    """For each element of v, where it would go in the ascending vector a: on this side of any
    that equal it. The result has the axes of v.

    `side` is one of `"left"` (0), `"right"` (1).
    """
    result: Tensor = operate("searchsorted", a, v, side)
    return result


def unique(x: TensorLike, axis: AxisLike | None = None) -> Tensor:
    """The different elements in ascending order, with at most one NaN, as a vector without a
    name; or the different slices along an axis.
    """
    result: Tensor = operate("unique", x, axis)
    return result


def unique_all(x: TensorLike, axis: AxisLike | None = None) -> Distinct:
    """As `unique`, but every NaN differs. `inverse_indices` has the axes of x, or the one that
    is given.
    """
    result = operate("unique_all", x, axis)
    return Distinct(*result)


def sort_blocks(
    x: TensorLike,
    axis: AxisLike = -1,
    descending: bool = False,
    index_base: SizeLike = 0,
) -> Tensor:
    """Makes a record of each element, with the index `index_base` + its position; pads to a
    multiple of 32 with the key -∞; and sorts each 32 on its own. The indices of the padding run
    on, into those of the next tile.
    """
    result: Tensor = operate("sort_blocks", x, axis, descending, index_base)
    return result


def merge_pairs(
    inputs: Sequence[TensorLike],
    k: SizeLike | None = None,
    axis: AxisLike = -1,
) -> Tensor:
    """Joins sorted runs of records into one, and keeps the first k; by default all. A shortfall
    is padded with the key -∞.
    """
    result: Tensor = operate("merge_pairs", inputs, k, axis)
    return result


def unpack_pairs(p: TensorLike, k: SizeLike, field: Field, negate: bool = False) -> Tensor:
    """The keys or the indices, as i64, of the first k records on the last axis. `negate` undoes
    the negation of an ascending sort's keys.

    `field` is one of `"keys"` (0), `"indices"` (1).
    """
    result: Tensor = operate("unpack_pairs", p, k, field, negate)
    return result


def neg(x: TensorLike) -> Tensor:
    """-x. Also called `negative`."""
    result: Tensor = operate("neg", x)
    return result


def abs(x: TensorLike) -> Tensor:
    """The magnitude. The least integer stays as it is. Also called `absolute`."""
    result: Tensor = operate("abs", x)
    return result


def sign(x: TensorLike) -> Tensor:
    """-1, 0 or 1. NaN gives 0."""
    result: Tensor = operate("sign", x)
    return result


def signbit(x: TensorLike) -> Tensor:
    """Whether the sign bit is set, as it is in -0."""
    result: Tensor = operate("signbit", x)
    return result


def isfinite(x: TensorLike) -> Tensor:
    """False for NaN and the infinities."""
    result: Tensor = operate("isfinite", x)
    return result


def isnan(x: TensorLike) -> Tensor:
    """Whether x is NaN."""
    result: Tensor = operate("isnan", x)
    return result


def isinf(x: TensorLike) -> Tensor:
    """Whether x is infinite."""
    result: Tensor = operate("isinf", x)
    return result


def nan_to_num(
    x: TensorLike,
    nan: TensorLike = 0,
    posinf: TensorLike | None = None,
    neginf: TensorLike | None = None,
) -> Tensor:
    """x with numbers in the place of NaN and the infinities: for those, by default, the finite
    ends of its type.
    """
    result: Tensor = operate("nan_to_num", x, nan, posinf, neginf)
    return result


def bitwise_not(x: TensorLike) -> Tensor:
    """Flips every bit of an integer, or a bool. Also called `invert`."""
    result: Tensor = operate("bitwise_not", x)
    return result


def square(x: TensorLike) -> Tensor:
    """x²."""
    result: Tensor = operate("square", x)
    return result


def reciprocal(x: TensorLike) -> Tensor:
    """1 / x."""
    result: Tensor = operate("reciprocal", x)
    return result


def sqrt(x: TensorLike) -> Tensor:
    """The square root. -0 stays -0."""
    result: Tensor = operate("sqrt", x)
    return result


def rsqrt(x: TensorLike) -> Tensor:
    """1 / sqrt(x)."""
    result: Tensor = operate("rsqrt", x)
    return result


def exp(x: TensorLike) -> Tensor:
    """e to the power x."""
    result: Tensor = operate("exp", x)
    return result


def exp2(x: TensorLike) -> Tensor:
    """2 to the power x."""
    result: Tensor = operate("exp2", x)
    return result


def expm1(x: TensorLike) -> Tensor:
    """exp(x) - 1, accurate near 0."""
    result: Tensor = operate("expm1", x)
    return result


def log(x: TensorLike) -> Tensor:
    """The natural logarithm."""
    result: Tensor = operate("log", x)
    return result


def log2(x: TensorLike) -> Tensor:
    """The logarithm to base 2."""
    result: Tensor = operate("log2", x)
    return result


def log10(x: TensorLike) -> Tensor:
    """The logarithm to base 10."""
    result: Tensor = operate("log10", x)
    return result


def log1p(x: TensorLike) -> Tensor:
    """log(1 + x), accurate near 0."""
    result: Tensor = operate("log1p", x)
    return result


def sin(x: TensorLike) -> Tensor:
    """The sine, of radians."""
    result: Tensor = operate("sin", x)
    return result


def cos(x: TensorLike) -> Tensor:
    """The cosine, of radians."""
    result: Tensor = operate("cos", x)
    return result


def tan(x: TensorLike) -> Tensor:
    """The tangent, of radians."""
    result: Tensor = operate("tan", x)
    return result


def asin(x: TensorLike) -> Tensor:
    """The inverse sine, from -π/2 to π/2. Also called `arcsin`."""
    result: Tensor = operate("asin", x)
    return result


def acos(x: TensorLike) -> Tensor:
    """The inverse cosine, from 0 to π. Also called `arccos`."""
    result: Tensor = operate("acos", x)
    return result


def atan(x: TensorLike) -> Tensor:
    """The inverse tangent, from -π/2 to π/2. Also called `arctan`."""
    result: Tensor = operate("atan", x)
    return result


def sinh(x: TensorLike) -> Tensor:
    """The hyperbolic sine."""
    result: Tensor = operate("sinh", x)
    return result


def cosh(x: TensorLike) -> Tensor:
    """The hyperbolic cosine."""
    result: Tensor = operate("cosh", x)
    return result


def tanh(x: TensorLike) -> Tensor:
    """The hyperbolic tangent."""
    result: Tensor = operate("tanh", x)
    return result


def asinh(x: TensorLike) -> Tensor:
    """The inverse hyperbolic sine. Also called `arcsinh`."""
    result: Tensor = operate("asinh", x)
    return result


def acosh(x: TensorLike) -> Tensor:
    """The inverse hyperbolic cosine. Also called `arccosh`."""
    result: Tensor = operate("acosh", x)
    return result


def atanh(x: TensorLike) -> Tensor:
    """The inverse hyperbolic tangent. Also called `arctanh`."""
    result: Tensor = operate("atanh", x)
    return result


def erf(x: TensorLike) -> Tensor:
    """The error function."""
    result: Tensor = operate("erf", x)
    return result


def erfc(x: TensorLike) -> Tensor:
    """1 - erf(x), accurate in the tail."""
    result: Tensor = operate("erfc", x)
    return result


def ceil(x: TensorLike) -> Tensor:
    """Rounds toward +∞."""
    result: Tensor = operate("ceil", x)
    return result


def floor(x: TensorLike) -> Tensor:
    """Rounds toward -∞."""
    result: Tensor = operate("floor", x)
    return result


def trunc(x: TensorLike) -> Tensor:
    """Rounds toward 0."""
    result: Tensor = operate("trunc", x)
    return result


def round(x: TensorLike, decimals: int = 0) -> Tensor:
    """Rounds to a multiple of 10 to the power `-decimals`, ties to even. Also called `rint`."""
    result: Tensor = operate("round", x, decimals)
    return result


def relu(x: TensorLike) -> Tensor:
    """maximum(x, 0)."""
    result: Tensor = operate("relu", x)
    return result


def sigmoid(x: TensorLike) -> Tensor:
    """1 / (1 + exp(-x))."""
    result: Tensor = operate("sigmoid", x)
    return result


def silu(x: TensorLike) -> Tensor:
    """x × sigmoid(x)."""
    result: Tensor = operate("silu", x)
    return result


def softplus(x: TensorLike) -> Tensor:
    """log(1 + exp(x)), without overflow."""
    result: Tensor = operate("softplus", x)
    return result


def gelu(x: TensorLike) -> Tensor:
    """The exact form, x Φ(x)."""
    result: Tensor = operate("gelu", x)
    return result


def stop_gradient(x: TensorLike) -> Tensor:
    """x, through which no gradient flows."""
    result: Tensor = operate("stop_gradient", x)
    return result


absolute = abs
arccos = acos
arccosh = acosh
arcsin = asin
arcsinh = asinh
arctan = atan
arctan2 = atan2
arctanh = atanh
astype = cast
concat = concatenate
divide = div
flip = reverse
invert = bitwise_not
max = amax
min = amin
mod = remainder
multiply = mul
negative = neg
power = pow
ravel = flatten
rint = round
std = stddev
subtract = sub


class Methods:
    """The operations that are also methods of a tensor."""

    abs = abs
    absolute = absolute
    acos = acos
    acosh = acosh
    add = add
    all = all
    allclose = allclose
    amax = amax
    amin = amin
    any = any
    arccos = arccos
    arccosh = arccosh
    arcsin = arcsin
    arcsinh = arcsinh
    arctan = arctan
    arctanh = arctanh
    argmax = argmax
    argmin = argmin
    argsort = argsort
    array_equal = array_equal
    array_split = array_split
    asin = asin
    asinh = asinh
    assemble = assemble
    astype = astype
    atan = atan
    atanh = atanh
    avg_pool = avg_pool
    batch_norm = batch_norm
    batch_norm_with_statistics = batch_norm_with_statistics
    bincount = bincount
    bitcast = bitcast
    bitwise_and = bitwise_and
    bitwise_not = bitwise_not
    bitwise_or = bitwise_or
    bitwise_xor = bitwise_xor
    broadcast_to = broadcast_to
    cast = cast
    ceil = ceil
    clip = clip
    compare = compare
    conv = conv
    conv_transpose = conv_transpose
    copysign = copysign
    cos = cos
    cosh = cosh
    count_nonzero = count_nonzero
    cumprod = cumprod
    cumsum = cumsum
    diag = diag
    diagonal = diagonal
    diff = diff
    div = div
    divide = divide
    dot = dot
    dropout = dropout
    elu = elu
    equal = equal
    erf = erf
    erfc = erfc
    exp = exp
    exp2 = exp2
    exp_diff = exp_diff
    expand_dims = expand_dims
    expm1 = expm1
    fill_pad = fill_pad
    flatten = flatten
    flip = flip
    floor = floor
    floor_divide = floor_divide
    fmod = fmod
    full_like = full_like
    gather = gather
    gcd = gcd
    gelu = gelu
    gelu_tanh = gelu_tanh
    get_item = get_item
    greater = greater
    greater_equal = greater_equal
    gru = gru
    hypot = hypot
    index_add = index_add
    index_put = index_put
    invert = invert
    isclose = isclose
    isfinite = isfinite
    isinf = isinf
    isnan = isnan
    layer_norm = layer_norm
    leaky_relu = leaky_relu
    left_shift = left_shift
    less = less
    less_equal = less_equal
    linear = linear
    log = log
    log10 = log10
    log1p = log1p
    log2 = log2
    log_softmax = log_softmax
    logaddexp = logaddexp
    logical_and = logical_and
    logical_not = logical_not
    logical_or = logical_or
    logical_xor = logical_xor
    logsumexp = logsumexp
    lstm = lstm
    matmul = matmul
    matrix_trace = matrix_trace
    max = max
    max_pool = max_pool
    max_with_index = max_with_index
    maximum = maximum
    mean = mean
    median = median
    merge = merge
    min = min
    min_with_index = min_with_index
    minimum = minimum
    mod = mod
    moveaxis = moveaxis
    mul = mul
    multiply = multiply
    nan_to_num = nan_to_num
    neg = neg
    negative = negative
    nonzero = nonzero
    norm = norm
    not_equal = not_equal
    ones_like = ones_like
    outer = outer
    pad = pad
    permute = permute
    pow = pow
    power = power
    prelu = prelu
    prod = prod
    quantize = quantize
    quantize_mx = quantize_mx
    ravel = ravel
    reciprocal = reciprocal
    relu = relu
    remainder = remainder
    rename = rename
    repeat = repeat
    reshape = reshape
    reverse = reverse
    right_shift = right_shift
    rint = rint
    rms_norm = rms_norm
    roll = roll
    rotary = rotary
    round = round
    rsqrt = rsqrt
    scatter = scatter
    searchsorted = searchsorted
    set_item = set_item
    sigmoid = sigmoid
    sign = sign
    signbit = signbit
    silu = silu
    sin = sin
    sinh = sinh
    slice = slice
    softmax = softmax
    softplus = softplus
    sort = sort
    sort_blocks = sort_blocks
    split = split
    sqrt = sqrt
    square = square
    squeeze = squeeze
    std = std
    stddev = stddev
    stop_gradient = stop_gradient
    sub = sub
    subtract = subtract
    sum = sum
    swapaxes = swapaxes
    take = take
    take_along_axis = take_along_axis
    tan = tan
    tanh = tanh
    tensordot = tensordot
    tile = tile
    to_size = to_size
    topk = topk
    transpose = transpose
    tril = tril
    trilu = trilu
    triu = triu
    trunc = trunc
    trunc_divide = trunc_divide
    unique = unique
    unique_all = unique_all
    unstack = unstack
    var = var
    view = view
    with_axes = with_axes
    without_axes = without_axes
    zeros_like = zeros_like
