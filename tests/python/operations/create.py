"""Tensors from nothing."""

from functools import partial

import numpy as np

from operations.case import Case

X = np.ones((2, 3), np.float16)
LABELS = np.array([[0, 4], [2, 2]])


def gives(name, expected, *args, **kwargs):
    return Case(name, args, kwargs, lambda *_: expected)


def steps(start, step, count, offset=0):
    return (start + (offset + np.arange(count)) * step).astype(np.float32)


CASES = [
    gives("full", np.full((2, 3), -np.inf, np.float32), (2, 3), -np.inf),
    gives("full", np.full(4, 2**53 + 1), (np.array(4),), 2**53 + 1),
    gives("full", np.zeros((0, 2), np.float32), (0, 2)),
    gives("full", np.full((), True), (), True),
    gives("full", np.full(3, 7, np.uint8), {"n": 3}, 7, "u8"),
    gives("full", np.full((2, 3), 1, np.float16), (2, 3), X[0]),
    gives("zeros", np.zeros((2, 3), np.float32), (2, 3)),
    gives("ones", np.ones(3, bool), (3,), "bool"),
    gives("full_like", X * 2.5, X, 2.5),
    gives("zeros_like", np.zeros((2, 3), np.int32), X, "i32"),
    gives("ones_like", X, X),
    gives("iota", np.indices((2, 3))[1], {"row": 2, "column": 3}, "column"),
    *(
        Case("arange", bounds, {}, np.arange)
        for numbers in [(5,), (0,), (-3,), (2, 9), (2, 9, 3), (9, -2, -4), (9, 2), (2, 9, -1)]
        for bounds in (numbers, tuple(map(np.array, numbers)))
    ),
    gives("arange", np.arange(2**60, 2**60 + 3), 2**60, 2**60 + 3),
    gives("arange", steps(0.5, 0.1, 5), 0.5, 1, 0.1),
    gives("arange", steps(1, -0.25, 6), np.array(1, np.float32), -0.4, np.array(-0.25, np.float32)),
    gives("arange", steps(0, 0.5, 6), 0, np.array(3), 0.5),
    gives("arange", steps(0.1, 0.3, 33, 2**25), 0.1, step=0.3, count=33, offset=np.array(2**25)),
    gives("arange", np.array([16, 19], np.int32), 1, step=3, count=2, offset=5, dtype="i32"),
    gives("arange", steps(0, 1, 4), 4, dtype="f32"),
    *(
        gives("linspace", np.linspace(-1, 0.3, count, dtype=np.float32), -1, 0.3, count)
        for count in (0, 1, 2, np.array(33))
    ),
    gives("linspace", np.linspace(-5, 5, 4, dtype=np.int32), -5, 5, 4, "i32"),
    gives("eye", np.eye(3, dtype=np.float32), 3),
    gives("eye", np.eye(3, 5, -1, bool), 3, np.array(5), np.array(-1), "bool"),
    gives("one_hot", np.eye(5, dtype=np.int64)[LABELS], LABELS, 5),
    gives("one_hot", np.eye(300, dtype=np.float32)[LABELS], LABELS.astype(np.uint8), 300, "f32"),
    gives("one_hot", np.zeros((0, 3), np.int64), np.zeros(0, np.int32), 3),
    gives("to_value", np.array(7), 7),
    gives("to_value", np.array(-7, np.float32), np.array(-7), "f32"),
    gives("to_size", np.array(-3), np.array([-3], np.int8)),
    *(
        Case("meshgrid", vectors, {"indexing": order}, partial(np.meshgrid, indexing=order))
        for order in ("xy", "ij")
        for vectors in [(LABELS[0],), (LABELS, steps(0, 1, 3), LABELS[1]), (X[0], X[0, :0])]
    ),
]
