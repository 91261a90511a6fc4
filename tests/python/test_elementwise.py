"""Worked examples, names, refusals and gradients of the elementwise operations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import spool

pytestmark = pytest.mark.usefixtures("device")

INF, NAN = np.inf, np.nan


def named(*axes, **sizes):
    """Sizes that are given by position have no names."""
    shape = (*axes, *sizes.values())
    values = np.random.default_rng(shape).standard_normal(shape, np.float32)
    return spool.tensor(values, axes=(*[None] * len(axes), *sizes))


def gradients(function, *operands):
    def total(values):
        return spool.sum(function(*values))

    return [np.asarray(g) for g in spool.grad(total)([spool.tensor(x) for x in operands])]


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float16, np.float32])
def test_the_three_divisions(dtype):
    a, b = dtype([7, -7, 7, -7]), dtype([3, 3, -3, -3])
    assert_array_equal(spool.floor_divide(a, b), [2, -3, -3, 2])
    assert_array_equal(spool.remainder(a, b), [1, 2, -2, -1])
    assert_array_equal(spool.fmod(a, b), [1, -1, 1, -1])


def test_worked_examples():
    assert_array_equal(spool.floor_divide(np.float32(1), 0.1), 9)
    assert_array_equal(spool.right_shift(np.int16(-5), np.int16([1, 16])), [-3, -1])
    assert_array_equal(spool.left_shift(1, np.int16([15, -1])), [-32768, 0])
    assert_array_equal(spool.round(np.float32([2.35, 3.65]), 1), np.float32([2.4, 3.6]))
    assert_array_equal(spool.sign(np.float32([NAN, -INF])), [0, -1])
    assert_array_equal(spool.exp_diff(np.float32(-INF), -INF), NAN)
    assert_array_equal(spool.expm1(np.float32(1e-10)), np.float32(1e-10))
    assert_allclose(spool.erfc(np.float32(5)), 1.5375e-12, rtol=1e-4)
    padded = spool.pad(np.float32([10, 20]), (0,), (1,), -0.0)
    assert_array_equal(spool.add(np.float32([1, 2, 3]), padded), [11, 22, 3])


def test_packed_masks():
    x = np.int32([3, 0, 5, 5, 1, 9, 2, 7, 8, 8, 0, 0, 0, 0, 0, 6])
    mask = spool.compare(x, 4, "gt", packed=True)
    assert_array_equal(mask, [0xAC, 0x83])
    chosen = [-1, -1, 5, 5, -1, 9, -1, 7, 8, 8, -1, -1, -1, -1, -1, 6]
    assert_array_equal(spool.where(mask, x, -1, packed=True), chosen)


def test_unsigned_integers_are_not_taken_as_signed():
    x = np.uint32([0xFFFFFFFE])
    assert_array_equal(spool.greater(x, 1), [True])
    assert_array_equal(spool.floor_divide(x, 2), [0x7FFFFFFF])
    assert_array_equal(spool.right_shift(x, 31), [1])


def test_numbers_keep_their_value():
    assert_array_equal(spool.add(np.float32([1]), INF), [INF])
    assert_array_equal(spool.where(np.array([True, False]), 2**53 + 1, 0), [2**53 + 1, 0])
    assert_array_equal(spool.where(np.array([False]), np.float64([0]), 0.1), [0.1])
    assert_array_equal(spool.minimum(np.uint64([2**64 - 1]), 2**64 - 2), np.uint64([2**64 - 2]))


def test_prelu_finds_its_axis():
    x, w = -np.ones((2, 3, 3), np.float32), np.float32([1, 2, 3])
    assert_array_equal(spool.prelu(x, w), x * w[:, None])
    image = spool.tensor(x, axes=("batch", "width", "channel"))
    y = spool.prelu(image, spool.tensor(w, axes=("channel",)))
    assert y.axes == image.axes
    assert_array_equal(y, x * w)


MEETING = "sub div pow maximum atan2 hypot exp_diff floor_divide greater logical_xor isclose"


@pytest.mark.parametrize("name", MEETING.split())
def test_operands_meet_by_name(name):
    function, a, b = getattr(spool, name), named(row=2, column=3), named(column=3, row=2)
    y = function(a, b)
    assert y.axes == ("row", "column")
    assert_array_equal(y, function(a.numpy(), b.numpy().T))


def test_three_operands_meet_by_name():
    x, low, high = named(row=2, column=3), named(row=2), named(column=3)
    assert_array_equal(
        spool.clip(x, low, high), np.clip(x.numpy(), low.numpy()[:, None], high.numpy())
    )
    y = spool.where(low > 0, high, 0)
    assert y.axes == ("row", "column")
    assert_array_equal(y, np.where(low.numpy()[:, None] > 0, high.numpy(), 0))
    assert_array_equal(spool.add_n(x, x.transpose("column", "row")), x * 2)


def test_names_last():
    x = named(2, dim=8)
    mask = spool.compare(x, 0, "lt", packed=True)
    results = [mask, spool.where(mask, x, 0, packed=True), x.cast("f16", "odd"), x.round(1)]
    results += [x.tan(), x.signbit(), x.stop_gradient(), spool.logical_not(x), x.cast("f16").erfc()]
    assert {y.axes for y in results} == {(None, "dim")}


F, I = np.ones((2, 3), np.float32), np.ones((2, 3), np.int32)  # noqa: E741


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("add", (F, I), "not f32 and i32; `cast`"),
        ("div", (I, F), "not i32 and f32; `cast`"),
        ("where", (F > 0, F, I), "not f32 and i32; `cast`"),
        ("mul", (I, 0.5), "0.5 is not a value of i32; `cast`"),
        ("maximum", (np.uint8([1]), -1), "-1 is not a value of u8"),
        ("add", (np.int64([1]), 2**63), "9223372036854775808 is not a value of i64"),
        ("greater", (F, F.T), r"axis 0 .*\(size 2\) must equal axis 0 .*\(size 3\)"),
        ("hypot", (np.ones((4, 16), "f4"), np.ones((4, 8), "f4")), "size 16.*size 8"),
        ("maximum", (F > 0, F > 0), "it takes numbers, not bool"),
        ("gcd", (F, F), "it takes integers, not f32"),
        ("bitwise_and", (F, F), "it takes bools or integers, not f32"),
        ("clip", (I, 0.5), "not a value of i32"),
        ("where", (np.uint8([1]), 1, 2), "must be bool, not u8"),
        ("where", (F > 0, 1, 2, True), "must be u8, not bool"),
        ("compare", (F, 0, "lt", True), r"\(size 3\) must be a multiple of 8"),
        ("compare", (1, 0, "lt", True), "it needs an axis"),
        ("bitcast", (F, "f64"), "must be a multiple of 2"),
        ("bitcast", (np.float32(1), "u8"), "it needs an axis"),
        ("prelu", (F, F), "must be a vector"),
        ("prelu", (F, F[:, 0]), "size 3.*size 2"),
        ("add_n", (), "at least one"),
        ("add_n", ([F, F[:1]],), "differ in shape"),
    ],
)
def test_refusals_name_the_operation(name, args, message):
    with pytest.raises(spool.Error, match=f"^{name}: [^:]*{message}"):
        getattr(spool, name)(*args)


def test_a_free_size_is_checked_when_it_is_known():
    pack = spool.jit(lambda x: spool.compare(x, 0, "gt", packed=True))
    assert_array_equal(pack(np.ones(16, np.float32)), [255, 255])
    with pytest.raises(spool.Error, match="multiple of 8"):
        pack(np.ones(17, np.float32))


ANY = np.linspace(-2.93, 3.11, 12).reshape(3, 4)
OTHER = np.array([[0.7], [-1.3], [2.1]])
SMOOTH = "neg abs square reciprocal exp exp2 expm1 sin cos tan atan sinh cosh tanh asinh erf erfc"
SMOOTH += " relu sigmoid silu softplus gelu gelu_tanh sign ceil floor trunc round"
PAIRED = "add sub mul div floor_divide trunc_divide remainder fmod maximum minimum atan2 hypot"
PAIRED += " copysign exp_diff logaddexp leaky_relu"
DOMAINS = [
    *((name, [ANY]) for name in SMOOTH.split()),
    *((name, [ANY + 4]) for name in ("sqrt", "rsqrt", "acosh", "log", "log2", "log10", "log1p")),
    *((name, [ANY / 4]) for name in ("asin", "acos", "atanh")),
    *((name, [ANY, OTHER]) for name in PAIRED.split()),
    ("pow", [ANY + 4, OTHER]),
    ("prelu", [ANY, ANY[0]]),
    ("clip", [ANY, OTHER - 1, ANY[2] - 0.2]),
]


@pytest.mark.parametrize(("name", "operands"), DOMAINS, ids=[name for name, _ in DOMAINS])
def test_gradients_match_differences(name, operands):
    def weighted(*values):
        return getattr(spool, name)(*values) * np.cos(ANY)

    step = 1e-6
    for i, gradient in enumerate(gradients(weighted, *operands)):
        direction = np.random.default_rng(i).standard_normal(operands[i].shape)
        ahead, behind = (
            np.sum(np.asarray(weighted(*operands[:i], operands[i] + shift, *operands[i + 1 :])))
            for shift in (direction * step, direction * -step)
        )
        assert gradient.shape == operands[i].shape
        assert_allclose(np.sum(gradient * direction), (ahead - behind) / step / 2, 1e-6, 1e-8)


@pytest.mark.parametrize(
    ("name", "operands", "expected"),
    [
        ("abs", [[0]], [[0]]),
        ("relu", [[0, -INF]], [[0, 0]]),
        ("sinh", [[0]], [[1]]),
        ("cosh", [[0]], [[0]]),
        ("asinh", [[0, 1e30]], [[1, 1e-30]]),
        ("acosh", [[1, 1e30]], [[INF, 1e-30]]),
        ("atanh", [[0]], [[1]]),
        ("asin", [[0, 1]], [[1, INF]]),
        ("softplus", [[0, 200, -200]], [[0.5, 1, 0]]),
        ("silu", [[0, 200, -200]], [[0.5, 1, 0]]),
        ("hypot", [[0, 3e30], [0, 4e30]], [[0, 0.6], [0, 0.8]]),
        ("atan2", [[0, 0, 1], [0, -1, 0]], [[0, -1, 0], [0, 0, -1]]),
        ("pow", [[0, 0, 2], [0, 2, 0]], [[0, 0, 0], [0, 0, np.log(2)]]),
        ("maximum", [[1], [1]], [[0.5], [0.5]]),
        ("clip", [[1], [1], [2]], [[1], [0], [0]]),
        ("logaddexp", [[-INF, -INF, 1], [-INF, 0, 1]], [[0.5, 0, 0.5], [0.5, 1, 0.5]]),
        ("exp_diff", [[-INF], [0]], [[0], [0]]),
        ("leaky_relu", [[0, INF], [0.25, 0.25]], [[0.25, 1], [0, 0]]),
        ("floor_divide", [[1], [0]], [[0], [0]]),
    ],
)
def test_gradients_at_awkward_places(name, operands, expected):
    assert_allclose(gradients(getattr(spool, name), *np.float32(operands)), expected, rtol=1e-6)


def test_gradients_pass_casts_and_stop_where_told():
    x = np.float32([1.5, -2])
    assert_array_equal(gradients(lambda v: v * v.stop_gradient(), x), [x])
    assert_array_equal(gradients(lambda v: spool.where(v > 0, v * 3, NAN), x), [[3, 0]])
    assert_array_equal(gradients(lambda v: v.cast("bf16", "odd").cast("f32") * 3, x), [[3, 3]])


TYPES = "bool i8 u16 i64 u64 i4 u2 f16 f64 f8e4m3fn f8e5m2fnuz f8e8m0 f4e2m1"


@pytest.mark.parametrize("dtype", TYPES.split())
def test_every_type_is_taken(dtype):
    one = spool.cast(np.ones(32, np.float32), dtype)
    results = [
        spool.isfinite(one),
        spool.logical_not(spool.signbit(one)),
        spool.where(one == one, one, 1),
    ]
    results += [spool.cast(one, to, "odd", saturate=True) for to in TYPES.split()]
    results += [spool.bitcast(spool.bitcast(one, to), dtype) for to in ("u2", "i16", "u64")]
    if dtype != "bool":
        results += [spool.sign(one), spool.round(one), spool.ceil(one), spool.isclose(one, 1)]
        results += [spool.floor_divide(one, one), spool.pow(one, 1), spool.leaky_relu(one)]
    assert [spool.cast(y, "f32").tolist() for y in results] == [[1] * 32] * len(results)
