"""Reductions and scans."""

import numpy as np

from operations.case import Case

RANDOM = np.random.default_rng(7)
X = RANDOM.standard_normal((3, 33, 7), np.float32)
INTS = RANDOM.integers(-128, 128, (9, 31), np.int8)
TIES = RANDOM.integers(0, 3, (9, 31)).astype(np.float32)
HOLES = np.where(RANDOM.random(TIES.shape) < 0.05, np.nan, TIES)
BOOLS = INTS > 110
EMPTY = np.zeros((2, 0), np.float32)
AXES = [{}, {"axis": 1}, {"axis": (0, -1), "keepdims": True}, {"axis": ()}]


def like_numpy(name, x, tolerance=0, oracle=None, **kwargs):
    return Case(name, (x,), kwargs, lambda x: (oracle or getattr(np, name))(x, **kwargs), tolerance)


def gives(name, expected, *args, **kwargs):
    return Case(name, args, kwargs, lambda *_: expected)


def wrapping(fold):
    return lambda x, **kwargs: fold(x, dtype=x.dtype, **kwargs)


def norm(x, **kwargs):
    return np.sqrt(np.sum(x * x, **kwargs))


def logsumexp(x, **kwargs):
    return np.log(np.sum(np.exp(x.astype(np.float64)), **kwargs)).astype(x.dtype)


def with_index(extreme, position):
    return lambda x, **kwargs: (extreme(x, **kwargs), position(x, **kwargs))


def merged(is_ahead):
    def oracle(v1, i1, v2, i2):
        first = is_ahead(v1, v2) | np.isnan(v1)
        return np.where(first, v1, v2), np.where(first, i1, i2)

    return oracle


PAIRS = (HOLES[:4], np.full((4, 31), 9), HOLES[4:8], np.arange(31))

CASES = [
    *(
        like_numpy(name, X, 1e-5, **axes)
        for name in ("sum", "prod", "mean", "amax", "amin", "var")
        for axes in AXES
    ),
    *(like_numpy("stddev", X, 1e-5, np.std, **axes) for axes in AXES),
    *(like_numpy("norm", X, 1e-5, norm, **axes) for axes in AXES),
    *(like_numpy("logsumexp", X * 100, 1e-5, logsumexp, **axes) for axes in AXES),
    like_numpy(
        "logsumexp", np.float32([[-np.inf] * 2, [np.inf, 0], [np.nan, 0]]), 0, logsumexp, axis=1
    ),
    like_numpy("var", X, 1e-5, axis=1, ddof=1),
    like_numpy("sum", INTS, 0, wrapping(np.sum), axis=1),
    like_numpy("prod", INTS | 1, 0, wrapping(np.prod), axis=0),
    *(like_numpy(name, BOOLS, axis=1) for name in ("sum", "prod", "amax", "amin")),
    *(like_numpy(name, HOLES, axis=1) for name in ("amax", "amin")),
    *(like_numpy(name, EMPTY, axis=1) for name in ("sum", "prod", "all", "any")),
    gives("mean", np.full(2, np.nan, np.float32), EMPTY, 1),
    gives("amax", np.full(2, -np.inf, np.float32), EMPTY, 1),
    gives("amin", np.full(2, np.inf, np.float32), EMPTY, 1),
    gives("amax", np.array(-(2**63)), EMPTY.astype(np.int64)),
    gives("amin", np.array(255, np.uint8), EMPTY.astype(np.uint8)),
    gives("sum", np.float16(4096), np.ones(4096, np.float16)),  # In f16 it would stop at 2048.
    gives("mean", np.float16(60000), np.full(4, 60000, np.float16)),
    gives("norm", np.float16(500), np.float16([300, 400])),
    gives("mean", np.float32(127), np.full(4, 127, np.int8)),
    *(
        like_numpy(name, x, **axes)
        for name in ("all", "any", "count_nonzero")
        for x, axes in [(HOLES[:, :2], {"axis": 1}), (BOOLS, {"axis": 0}), (INTS, {})]
    ),
    *(
        like_numpy(name, x, 0, oracle, **axes)
        for name, oracle in [
            ("argmax", None),
            ("argmin", None),
            ("max_with_index", with_index(np.max, np.argmax)),
            ("min_with_index", with_index(np.min, np.argmin)),
        ]
        for x, axes in [
            (X, {"axis": 1}),
            (TIES, {"keepdims": True}),
            (HOLES, {"axis": -1, "keepdims": True}),
            (INTS, {"axis": 0}),
            (BOOLS, {"axis": 1}),
            (EMPTY, {"axis": 0}),
        ]
    ),
    Case("argmax_merge", PAIRS, {}, merged(np.greater_equal)),
    Case("argmin_merge", PAIRS, {}, merged(np.less_equal)),
    *(
        like_numpy(name, x, tolerance, **axes)
        for name in ("cumsum", "cumprod")
        for x, tolerance, axes in [
            (X, 1e-5, {"axis": 1}),
            (INTS, 0, {"axis": -1}),
            (INTS.view(np.uint8), 0, {"axis": 0}),
            (BOOLS, 0, {}),
            (EMPTY, 0, {"axis": 1}),
        ]
    ),
    gives("cumsum", np.arange(1, 4097).astype(np.float16), np.ones(4096, np.float16)),
    *(like_numpy("diff", X, n=n, axis=axis) for n, axis in [(0, 0), (1, -1), (2, 1), (5, 0)]),
    like_numpy("diff", BOOLS),
    *(like_numpy("median", X, 1e-7, **axes) for axes in AXES),
    *(like_numpy("median", x, axis=1) for x in (HOLES, TIES[:, 1:], np.float16(TIES))),
    gives("median", np.float32(np.median(INTS, 0)), INTS, 0),
    gives("median", np.full(2, np.nan, np.float32), EMPTY, 1),
]
