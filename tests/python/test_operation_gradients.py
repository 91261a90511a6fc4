"""The gradient of every operation, on the rows of operations/, against finite differences of each
row's oracle."""

import re
from collections import defaultdict

import numpy as np
import pytest

import spool
from differences import apart, assert_slopes, for_gpus, small_step
from formulas import softmax
from operations.case import Case
from support import GPUS, NO_F64, normal
from test_operations import CASES, DECLARED, arrays_in, describe, with_arrays

NOT_DIFFERENTIABLE = {
    "it gives integers or bools": """all allclose any argmax argmin argsort array_equal bitwise_and
        bitwise_not bitwise_or bitwise_xor compare count_nonzero equal gcd greater greater_equal
        isclose isfinite isinf isnan left_shift less less_equal logical_and logical_not logical_or
        logical_xor nonzero not_equal quantize_mx random_bits random_categorical right_shift
        searchsorted signbit to_size""",
    "it is constant between jumps": "bitcast ceil floor floor_divide sign trunc trunc_divide",
    "it reads no floats": """dequantize_mx eye iota linspace one_hot ones ones_like random_normal
        random_uniform to_value zeros zeros_like""",
    "that is its job": "stop_gradient",
    "test_quantize has its straight-through gradient": "quantize",
}
EXCUSED = {name for names in NOT_DIFFERENTIABLE.values() for name in names.split()}
ROWS = defaultdict(list)
for row in CASES:
    ROWS[row.operation].append(row)

X, POSITIVE, LABELS = normal(3, 8), abs(normal(3, 8)) + 1.5, np.arange(24).reshape(3, 8)


def instead(operation, *args, expected=None, **kwargs):
    """For an operation whose rows have no floats, lie at jumps, or expect a fixed result."""
    ROWS[operation] = [Case(operation, args, kwargs, expected or getattr(np, operation))]


instead("acosh", POSITIVE, expected=np.arccosh)
instead(
    "arange", np.array(X[0, 0]), step=0.5, count=4, expected=lambda x: x + np.float32(range(4)) / 2
)
instead("cast", X, np.float64, expected=np.astype)
instead("fmod", X * 5, POSITIVE)
instead("full", (3, 8), X[0])
instead("full_like", X, np.array(X[0, 0]))
instead("gather", X, {"a": LABELS % 3}, expected=lambda x, at: x[at["a"]])
instead("remainder", X * 5, POSITIVE)
instead("rsqrt", POSITIVE, expected=lambda x: x**-0.5)
instead("softmax", X, expected=softmax)
instead("sqrt", POSITIVE)
instead("tan", np.tanh(X))
instead("unique", X)
instead("unique_all", X)
OPERATIONS = {name: getattr(spool, name) for name in ROWS}
OPERATIONS["gather"] = lambda x, at: spool.gather(spool.with_axes(x, ("a", "b")), at)
ON_RECORDS = {"merge_pairs", "sort_blocks", "unpack_pairs"}
# Of several updates of one place, each gets the gradient of the one that stays, as in PyTorch.
REPLACING = {"index_put", "paged_update", "scatter"}


def as_list(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def check(case, staged):
    """Gives what `assert_slopes` does."""
    arrays, rng = arrays_in(case.args), np.random.default_rng(2)
    at = {
        i: apart(np.where(abs(x) < 1e4, x, rng.random(x.shape, x.dtype)), rng)
        for i, x in enumerate(arrays)
        if x.dtype in ("f4", "f8") and x.size
    }

    def args(changed):
        return with_arrays(case.args, (changed.get(i, x) for i, x in enumerate(arrays)))

    def expected(changed):
        return [np.asarray(y) for y in as_list(case.expected(*args(changed)))]

    factors = {
        i: np.asarray(rng.standard_normal(y.shape), y.dtype)
        for i, y in enumerate(expected(at))
        if y.dtype in ("f4", "f8") and not np.isnan(y).any()
        if i == 0 or case.operation != "batch_norm_with_statistics"
    }
    if not at or not factors:
        return False
    middle = expected(at)

    def theirs(changed):
        ys = expected(changed)
        rises = [np.where(np.isinf(ys[i]), 0, np.float64(ys[i]) - middle[i]) for i in factors]
        size = sum(np.linalg.norm(np.nan_to_num(middle[i], posinf=0, neginf=0)) for i in factors)
        return size + sum(np.sum(y * f) for y, f in zip(rises, factors.values(), strict=True))

    def ours(*xs):
        changed = dict(zip(at, xs, strict=True))
        ys = as_list(OPERATIONS[case.operation](*args(changed), **case.kwargs))
        return sum(
            (spool.without_axes(ys[i]) * f).sum().astype(np.float32) for i, f in factors.items()
        )

    slopes = staged(spool.grad(ours, tuple(range(len(at)))))(*at.values())
    slopes = dict(zip(at, map(np.asarray, slopes), strict=True))
    if case.operation in REPLACING and (stays := np.isin(at[max(at)], middle[0])).any():
        slopes[max(at)] = slopes[max(at)] * (stays if len(at) > 1 else 1)
    return assert_slopes(theirs, at, slopes, small_step)


CHECKED = sorted(ROWS.keys() - EXCUSED - ON_RECORDS)
FORMULAS = [each.name for each in DECLARED if each.is_inline and each.name in CHECKED]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("operation", CHECKED)
def test_operation(operation):
    proofs = [
        check(case, staged) for case in ROWS[operation] for staged in (spool.jit, lambda f: f)
    ]
    assert any(proofs), "it needs a row with floats, or a place in NOT_DIFFERENTIABLE"


@pytest.mark.parametrize("operation", FORMULAS)
def test_formula_on_the_reference_device(operation):
    with spool.on_device("reference"):
        proofs = [check(case, spool.jit) for case in ROWS[operation]]
    assert any(proofs)


@pytest.mark.parametrize("operation", for_gpus(CHECKED, " ".join(["cumprod topk", *FORMULAS])))
@pytest.mark.parametrize("gpu", GPUS)
def test_operation_on_a_gpu(operation, gpu):
    narrow = [c for c in ROWS[operation] if not re.search("f64|float64", describe(c))]
    with spool.on_device(gpu):
        try:
            any(check(case, spool.jit) for case in narrow)
        except spool.Error as error:  # A range whose start is data is computed in f64.
            if operation != "arange" or NO_F64 not in str(error):
                raise


def test_the_keys_of_records(device):
    def best(x):
        runs = [spool.sort_blocks(part, descending=True) for part in (x[:, :5], x[:, 5:])]
        return (
            spool.unpack_pairs(spool.merge_pairs(runs), 3, "keys") * np.float32([3, 2, 1])
        ).sum()

    ranks = np.argsort(np.argsort(-X))
    np.testing.assert_array_equal(spool.grad(best)(X), np.maximum(3 - ranks, 0))


def test_quantize(device):
    def there_and_back(x):
        return (spool.dequantize(spool.quantize(x, 100.0), 0.01) * POSITIVE).sum()

    expected = POSITIVE * (abs(X * 100 + 0.5) < 128)
    np.testing.assert_allclose(spool.grad(there_and_back)(X), expected, 1e-6)


@pytest.mark.parametrize("dtype", ["f8e4m3fn", "f8e5m2", "f4e2m1"])
def test_a_small_gradient_survives_a_coarse_float(dtype, device):
    slope = spool.grad(lambda x: x.astype(dtype)[::-1].astype("f32").sum() * 1e-9)(np.tanh(X))
    np.testing.assert_allclose(slope, 1e-9, 1e-6)


def test_no_operation_is_left_out():
    """test_operations.py holds that each has a row."""
    assert ROWS.keys() >= EXCUSED | ON_RECORDS
