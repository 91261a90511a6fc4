"""Operands of different element types: which take the other's, and which are refused."""

import operator

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import spool
from support import model

F = np.float32([1, 2.5, 3])
N = np.uint8([1, 2, 3])
MASK = F > 2


def ways(function):
    return [lambda *arrays: function(*map(spool.tensor, arrays)), spool.jit(function)]


@pytest.mark.parametrize(
    ("compute", "operands", "expected"),
    [
        (lambda t: (t > 2) * t, [F], np.float32([0, 2.5, 3])),
        (operator.sub, [N, MASK], np.uint8([1, 1, 2])),
        (operator.and_, [MASK, N], np.uint8([0, 0, 1])),
        (operator.mul, [MASK, np.array(2, np.float16)], np.float16([0, 2, 2])),
        (lambda m: 1 - m, [MASK], np.int64([1, 0, 0])),
        (lambda m: m * 0.5, [MASK], np.float32([0, 0.5, 0.5])),
        (lambda m: m ^ True, [MASK], ~MASK),
        (spool.tril, [MASK[None]], np.tril(MASK[None])),
        (spool.matmul, [MASK, F], np.float32(5.5)),
        (spool.dot, [F, MASK], np.float32(5.5)),
        (lambda *xs: spool.einsum("i,j->j", *xs), [MASK, F], 2 * F),
        (operator.add, [F, np.array(1.0)], F + 1),
        (operator.add, [np.array(1), np.float16(F)], np.float16(F + 1)),
        (operator.mul, [N, np.array(2)], N * 2),
        (lambda t: t / (t > 2).sum(), [F], F / 2),
        (operator.truediv, [N, np.array(0.5)], np.float32([2, 4, 6])),
        (spool.where, [MASK, F, np.array(7)], np.float32([7, 2.5, 3])),
        (lambda t, v: spool.set_item(t, 0, v), [F, np.array(7)], np.float32([7, 2.5, 3])),
    ],
)
def test_bools_and_rank_0_take_the_other_type(compute, operands, expected, device):
    for way in ways(compute):
        assert_array_equal(np.asarray(way(*operands)), expected, strict=True)


def test_a_gradient_has_the_type_of_its_own_operand():
    slope = spool.grad(lambda scale: spool.sum(scale * F))(np.array(2.0))
    assert_array_equal(np.asarray(slope), np.array(6.5), strict=True)


@pytest.mark.parametrize("other", [0.5, np.array(0.5, np.float32), F])
def test_a_float_does_not_become_an_integer(other):
    with pytest.raises(spool.Error, match=r"^mul: .*`cast`"):
        spool.arange(3) * other


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.uint64])
@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge"])
def test_integers_compare_exactly_with_any_number(name, dtype, device):
    relation, ends = getattr(operator, name), np.iinfo(dtype)
    x = np.array([ends.min, ends.min // 64, 0, 1, 2, ends.max], dtype)
    for number in (1.5, -0.5, -1.5, 2.0, 1 + 1e-12, -1, 300, 1e30, -np.inf, np.nan):
        for given in (number, spool.tensor(np.array(number))):
            assert relation(spool.tensor(x), given).tolist() == [
                relation(n, number) for n in x.tolist()
            ]
        assert spool.compare(number, x, name).tolist() == [relation(number, n) for n in x.tolist()]


@pytest.mark.parametrize(
    "inputs", ["float[3] a, double b", "float[3] a, bool[3] b", "int32[3] a, int64 b"]
)
@pytest.mark.parametrize("node", ["Add(a, b)", "Less(a, b)", "Max(b, a)", "PRelu(a, b)"])
def test_onnx_mixes_no_types(inputs, node):
    with pytest.raises(spool.Error, match="one element type"):
        spool.compile(model(f"mixed ({inputs}) => (float[3] y) {{ y = {node} }}"))
    assert (spool.tensor(F) * MASK).tolist() == [0, 2.5, 3]
