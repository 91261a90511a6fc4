"""Products. The elements are small whole numbers, so that every sum is exact."""

import numpy as np

from operations.case import Case

RANDOM = np.random.default_rng(3)


def tensors(*shapes, dtype=np.float32):
    return tuple(np.array(RANDOM.integers(1, 9, shape), dtype) for shape in shapes)


def einsum(equation, *shapes):
    return Case("einsum", (equation, tensors(*shapes)), {}, lambda e, xs: np.einsum(e, *xs))


SHAPES = [(9, 9), (9, (9, 5)), ((7, 9), 9), ((2, 7, 9), (9, 33)), (9, (2, 9, 5)), ((3, 0), (0, 2))]

CASES = [
    *(Case("matmul", tensors(*shapes), {}, np.matmul) for shapes in SHAPES),
    Case("matmul", tensors((2, 1, 3, 4), (5, 4, 6), dtype=np.int32), {}, np.matmul),
    *(Case("dot", tensors(*shapes), {}, np.dot) for shapes in SHAPES),
    Case("dot", tensors((2, 3, 4), (5, 4, 6)), {}, np.dot),
    Case("dot", tensors((), (2, 3)), {}, np.dot),
    Case("dot", tensors((4, 3), (4, 5)), {"over": 0}, lambda a, b: a.T @ b),
    Case("outer", tensors((2, 3), 4), {}, np.outer),
    einsum("bqd,bkd->bqk", (2, 3, 4), (2, 5, 4)),
    einsum("...ij,jk", (2, 3, 4), (4, 5)),
    einsum("abc,cbd,d->a", (2, 3, 4), (4, 3, 5), 5),
    einsum("ij,ij->ji", (3, 4), (1, 4)),
    einsum("i,j", 3, 4),
    einsum("ii", (5, 5)),
    einsum("ijik->kji", (3, 2, 3, 4)),
    einsum("jiii->i", (2, 3, 3, 3)),
    Case("tensordot", tensors((2, 3, 4), (3, 4, 5)), {}, np.tensordot),
    *(
        Case("tensordot", (*tensors((2, 3, 4), (4, 5, 2)), axes), {}, np.tensordot)
        for axes in (0, 1, (0, -1), ([2, 0], [0, 2]))
    ),
]
