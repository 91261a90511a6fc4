"""Naming axes and moving elements."""

import numpy as np

from operations.case import Case


def counting(*shape, dtype=np.float32):
    return np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape).astype(dtype)


def like_numpy(name, *args, **kwargs):
    return Case(name, args, kwargs, lambda *args: getattr(np, name)(*args, **kwargs))


def sliced(x, axis, start=None, stop=None, step=1):
    return x[(slice(None),) * (axis % x.ndim) + (slice(start, stop, step),)]


def window(offsets, sizes):
    return tuple(slice(int(o), int(o) + int(n)) for o, n in zip(offsets, sizes, strict=True))


def assembled(x, tile, offsets):
    result = x.copy()
    result[window(offsets, tile.shape)] = tile
    return result


def filled(x, valid, value=0):
    return assembled(np.full_like(x, value), x[window([0] * x.ndim, valid)], [0] * x.ndim)


def padded(x, before, after, value=0):
    return assembled(np.full(np.add(x.shape, before) + after, value, x.dtype), x, before)


def triangle(x, diagonal=0, upper=True):
    return (np.triu if upper else np.tril)(x, int(diagonal))


def at(*numbers):
    """Numbers that a jitted function learns only when it runs."""
    return tuple(np.array(number) for number in numbers)


X = counting(2, 3, 4)
M = counting(5, 7)
EMPTY = counting(3, 0)
BIG = 2**53 + 1
EACH_TYPE = [
    counting(3, 33, dtype=dtype) if dtype is not bool else counting(3, 33) % 3 == 0
    for dtype in (bool, np.int8, np.uint16, np.int64, np.float16, np.float64)
]
BOUNDS = [
    (None, None, 1),
    (1, None, 1),
    (None, -1, 2),
    (-3, 100, 1),
    (5, 2, 1),
    (9, None, 3),
    (-100, -50, 1),
    (None, None, -1),
    (5, 0, -2),
    (100, -100, -3),
    (-100, None, -1),
    (-(2**63), 2**63 - 1, 2**63 - 1),
    (2**63 - 1, -(2**63), -(2**63)),
]

CASES = [
    Case("with_axes", (X, ("a", None, "c")), {}, lambda x, _: x),
    Case("without_axes", (X,), {}, lambda x: x),
    Case("rename", (X, {}), {}, lambda x, _: x),
    Case("split", (X, 2, {"head": 2, "dim": -1}), {}, lambda x, *_: x.reshape(2, 3, 2, 2)),
    Case("merge", (X, (2, 0)), {}, lambda x, _: x.transpose(2, 0, 1).reshape(8, 3)),
    like_numpy("reshape", X, (4, -1)),
    like_numpy("reshape", EMPTY, (0, 5)),
    like_numpy("reshape", counting(1, 1), ()),
    Case("flatten", (X,), {}, np.ravel),
    Case("flatten", (counting(),), {}, np.ravel),
    Case("flatten", (X, -2), {}, lambda x, _: x.reshape(2, 12)),
    like_numpy("transpose", X),
    like_numpy("transpose", X, (1, -1, 0)),
    Case("permute", (X, (2, 0, 1)), {}, np.transpose),
    like_numpy("swapaxes", X, 0, -1),
    like_numpy("swapaxes", EMPTY, 0, 1),
    like_numpy("moveaxis", X, 0, -1),
    like_numpy("moveaxis", X, 2, 1),
    like_numpy("expand_dims", X, (0, -2)),
    like_numpy("squeeze", counting(1, 3, 1)),
    like_numpy("squeeze", counting(1, 3, 1), -1),
    like_numpy("broadcast_to", counting(3, 1), (2, 3, 9)),
    like_numpy("broadcast_to", counting(3, 1), (3, 0)),
    Case("reverse", (X,), {}, np.flip),
    Case("reverse", (X, (0, -1)), {}, np.flip),
    Case("reverse", (EMPTY,), {}, np.flip),
    *(Case("slice", (M, -1, *bounds), {}, sliced) for bounds in BOUNDS),
    *(
        Case("slice", (M, 1, *at(a, b), step), {}, sliced)
        for a, b, step in BOUNDS[3:5] + BOUNDS[8:10]
    ),
    Case("slice", (counting(2, 2**16), 0, 2**63 - 1), {}, sliced),
    Case("slice", (EMPTY, 1, None, None, -1), {}, sliced),
    *(
        Case("view", (M, offsets, (2, 4)), {}, lambda x, o, n: x[window(o, n)])
        for offsets in [(0, 0), (4, 5), (5, 9), at(1, 2), at(4, 6), at(8, 0)]
    ),
    Case("view", (M, at(1, 2), (4, 4), (2, 3)), {}, lambda x, o, _, n: x[window(o, n)]),
    Case("view", (M, (1, 2), (2, 2)), {"dtype": "u32"}, lambda x, *_: x[1:3, 2:4].view(np.uint32)),
    *(
        Case("assemble", (X, -counting(*shape), offsets), {}, assembled)
        for shape, offsets in [
            ((2, 3, 4), (0, 0, 0)),
            ((2, 1, 4), at(0, 2, 0)),
            ((1, 3, 2), at(1, 0, 1)),
            ((1, 2, 3), (1, 1, 1)),
            ((2, 0, 4), (0, 3, 0)),
        ]
    ),
    Case("fill_pad", (X, (1, 2, 3), -np.inf), {}, filled),
    Case("fill_pad", (X, at(2, 0, 4), np.array(9, np.float32)), {}, filled),
    Case("fill_pad", (X, (2, 3, 4)), {}, filled),
    Case("pad", (X, (0, 1, 2), (1, 0, 3), np.inf), {}, padded),
    Case("pad", (M, at(1, 0), at(0, 2), np.array(-0.0, np.float32)), {}, padded),
    Case("pad", (EMPTY, (1, 1), (0, 1), np.nan), {}, padded),
    Case("pad", (counting(3, dtype=np.int64), (1,), (2,), -BIG), {}, padded),
    Case("pad", (counting(3, dtype=np.uint64), (1,), (2,), 2**64 - 1), {}, padded),
    like_numpy("concatenate", [X, X[:, :1], X[:, :0]], 1),
    like_numpy("concatenate", [X]),
    like_numpy("stack", [M, -M, M], -1),
    like_numpy("stack", [counting(), counting()]),
    Case("unstack", (X, 1), {}, lambda x, _: tuple(x.swapaxes(0, 1))),
    like_numpy("array_split", M, 3, 1),
    like_numpy("array_split", M, 7),
    like_numpy("tile", M, (2, 3)),
    like_numpy("tile", M, (0,)),
    like_numpy("tile", M, (2, 1, 2)),
    like_numpy("repeat", M, 2),
    like_numpy("repeat", X, np.array(3), 1),
    like_numpy("roll", M, 9),
    like_numpy("roll", X, np.array(-4), 1),
    like_numpy("roll", EMPTY, 2, 1),
    *(
        Case("trilu", (np.where(X % 5 == 0, np.nan, X), diagonal, upper), {}, triangle)
        for diagonal in (0, -1, np.array(2), 99, -99)
        for upper in (True, False)
    ),
    like_numpy("triu", M, 1),
    like_numpy("tril", M, -2),
    *(like_numpy("diagonal", M, offset) for offset in (0, 3, np.array(-2), 9, -9)),
    like_numpy("diagonal", X, 1, -1, 0),
    *(like_numpy("diag", x, k) for x in (M, M[0], M[0, :0]) for k in (0, 2, np.array(-3))),
    like_numpy("diag", M[0] > 3),
    Case("matrix_trace", (M,), {}, np.trace),
    Case("matrix_trace", (X, 1, -1, 0), {}, np.trace),
    *(like_numpy("vstack", parts) for parts in ([M[0], M], [M[0], M[1]], [X, X], [M[0, 0, ...]])),
    *(like_numpy("hstack", parts) for parts in ([M, M[:, :2]], [M[0, 0, ...], M[0]], [X, X])),
]
for x in EACH_TYPE:
    CASES += [
        like_numpy("swapaxes", x, 0, 1),
        Case("pad", (x, (1, 0), (0, 2), 1), {}, padded),
        Case("fill_pad", (x, (2, 31), 1), {}, filled),
        Case("assemble", (x, x[:2, 9:18], (1, 3)), {}, assembled),
        Case("trilu", (x,), {}, triangle),
    ]
