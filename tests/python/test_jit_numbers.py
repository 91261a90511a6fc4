"""Python's numbers under `jit`: they give what a plain call gives, and seldom need a new trace."""

import math

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import spool
from support import normal
from test_jit import counted

BETAS = [0.99999999, 0.5, 0.999, 0.25]
X = spool.tensor([1.0, 2.0, 3.0])


def decay(x, b):
    return spool.scan(lambda carry, row: (carry * (1 - b) + row, None), 0.0, x)[0]


def guarded(x, b):
    try:
        return x * (1 / (b - 0.5))
    except ZeroDivisionError:
        return x


# The function, and how often the four BETAS trace it.
ROWS = {
    "a difference": (lambda x, b: x / (1 - b), 1),
    "a size": (lambda x, b: x / (1 - b ** x.shape[0]) / x.shape[0] ** 0.5, 1),
    "one number twice": (lambda x, b: x * (b * b - b) + abs(-b), 1),
    "two types": (lambda x, b: (x.astype("f16") * b).astype("f64") + x.astype("f64") * b, 1),
    "bf16": (lambda x, b: b - x.astype(ml_dtypes.bfloat16), 1),
    "no tensor": (lambda x, b: spool.where(x > 1, b, 0.0) + spool.exp(b) + spool.tensor(b), 1),
    "a mask": (lambda x, b: (x > 1) * b, 1),
    "a type that is asked for": (lambda x, b: spool.full(2, 1 - b, "f64"), 1),
    "a loop": (decay, 1),
    "a branch": (lambda x, b: spool.cond(x[0] > 0, lambda: x[0] * (1 - b), lambda: b), 1),
    "a gradient": (lambda x, b: spool.grad(lambda v: (x * v * v).sum())(1 - b), 1),
    "isinstance": (lambda x, b: x * isinstance(b, float), 1),
    "a comparison": (lambda x, b: x if b > 0.9 else -x * b, 2),
    "an integer": (lambda x, b: x[: int(b * x.shape[0])], 3),
    "a complex number": (lambda x, b: x * abs((b - 0.4) ** 0.5), 2),
    "an exception": (guarded, 2),
    "a key": (lambda x, b: x * {0.5: 5}.get(b, 1), 4),
    "a text": (lambda x, b: x * len(f"{b}"), 4),
    "a method": (lambda x, b: x * (b * 4).is_integer(), 4),
    "math": (lambda x, b: x * math.log(b), 4),
    "NumPy": (lambda x, b: x + np.ones(3, np.float32) * b + np.sqrt(1 - b), 4),
    "a list": (lambda x, b: x + spool.tensor([b, 1 - b, 2]), 4),
    "a range": (lambda x, b: spool.arange(0, 1, b), 4),
    "the host": (lambda x, b: spool.host_call(lambda x, b: x / (1 - b), "f32[3]", x, b), 4),
}


@pytest.mark.parametrize("name", ROWS)
def test_a_float_gives_what_a_plain_call_gives(name):
    f, expected = ROWS[name]
    fast, traces = counted(f)
    for b in BETAS * 2:
        assert_array_equal(fast(X, b).numpy(), f(X, b).numpy(), strict=True)
    assert len(traces) == expected


def test_floats_made_of_steps_and_sizes_do_not_trace_again(device):
    def f(x, step):
        return x * (0.9**step / (1 - 0.999**step)) / x.shape[0] ** 0.5 * (1 / x.size)

    fast, traces = counted(f)
    for step in range(1, 9):
        x = spool.tensor(normal(step))
        np.testing.assert_allclose(fast(x, step), f(x, step), rtol=1e-6)
    assert len(traces) == 1
    assert "double" not in [port.type[7:-1] for port in fast.tape(x, 1).function().inputs]
    with pytest.raises(ZeroDivisionError):
        fast(x, 0)


def test_numbers_come_back_as_they_are():
    def f(n, b):
        return [b, 1 - b, n / 3, n + 1, n % 2, n > 1, (n > 1) & (n != 4), (n > 1) + 1, b > 0]

    fast, traces = counted(f)
    for n, b in [(3, 0.1), (4, 0.99999999), (1, 0.3)]:
        assert repr(fast(n, b)) == repr(f(n, b))
    assert len(traces) == 1
    assert spool.jit(lambda n: spool.tensor(n > 1))(2).dtype == bool


def test_a_float_cannot_escape():
    with pytest.raises(spool.Error, match="a float has escaped"):
        spool.jit(lambda x, b: spool.host_call(lambda x: x * b, x, x))(X, 0.5)
    kept = []
    spool.jit(lambda x, b: kept.extend([b, spool.tensor(b)]))(X, 0.5)
    for each in kept:
        with pytest.raises(spool.Error, match=r"escaped|trace that has ended"):
            X * each
