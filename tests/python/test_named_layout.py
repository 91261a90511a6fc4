"""The naming rules of what moves, reduces and multiplies elements."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import spool
from support import normal


def named(text, seed=0):
    """A tensor from "batch=2 dim=3 4", whose last axis has no name."""
    axes = [item.rpartition("=") for item in text.split()]
    elements = normal(*(int(size) for *_, size in axes), seed=seed)
    return spool.tensor(elements, [name or None for name, *_ in axes])


def described(x):
    return " ".join(
        f"{name}={n}" if name else str(n) for name, n in zip(x.axes, x.shape, strict=True)
    )


ABC = "a=2 b=3 c=4"
RULES = [
    # ZML's examples.
    (["h=2 q=3 d=4", "h=2 k=5 d=4"], lambda q, k: q.dot(k, over="d"), "h=2 q=3 k=5"),
    ([ABC], lambda x: x.transpose("c", "a", "b"), "c=4 a=2 b=3"),
    ([ABC, "b=1 a=1 c=1"], lambda x, like: x.transpose(like.axes), "b=3 a=2 c=4"),
    ([ABC], lambda x: x.transpose([]), "c=4 b=3 a=2"),
    (["s=3 d=12"], lambda x: x.split("d", h=4, hd=-1), "s=3 h=4 hd=3"),
    (["s=3 h=4 hd=3"], lambda x: x.merge(("h", "hd"), "d"), "s=3 d=12"),
    (["s=3 d=4"], lambda x: x.rename(s="q"), "q=3 d=4"),
    (["a=10 b=1"], lambda x: x.broadcast_to({"b": 5, "a": 10}), "b=5 a=10"),
    (["b=3"], lambda x: x.broadcast_to({"b": 3, "a": 3}), "b=3 a=3"),
    # The rest.
    ([ABC], lambda x: x.rename(a="b", b="a"), "b=2 a=3 c=4"),
    ([ABC], lambda x: x.with_axes("x", None, "a"), "x=2 3 a=4"),
    ([ABC], lambda x: x.merge(("c", "a")), "8 b=3"),
    ([ABC], lambda x: x.reshape(2, 3, 4), "2 3 4"),
    ([ABC], lambda x: x.reshape({"x": -1, "c": 4}), "x=6 c=4"),
    ([ABC], lambda x: x.flatten("b"), "a=2 12"),
    ([ABC], lambda x: x.moveaxis("a", "c"), "b=3 c=4 a=2"),
    ([ABC], lambda x: x.expand_dims(("x", -1)), "x=1 a=2 b=3 c=4 1"),
    (["a=1 b=3 1"], lambda x: x.squeeze(), "b=3"),
    (["a=1 b=3"], lambda x: x.broadcast_to((4, 2, 3)), "4 a=2 b=3"),
    ([ABC], lambda x: x.diagonal(0, "c", "a"), "b=3 2"),
    ([ABC], lambda x: spool.stack([x, x.T], "x"), "x=2 a=2 b=3 c=4"),
    ([ABC], lambda x: x.tile((2, 1, 1, 1)), "2 a=2 b=3 c=4"),
    ([ABC], lambda x: x.sum("b", keepdims=True), "a=2 b=1 c=4"),
    ([ABC], lambda x: x.argmax(keepdims=True), "a=1 b=1 c=1"),
    ([ABC], lambda x: x.cumsum(), "24"),
    ([ABC], lambda x: x.roll(1).triu(), ABC),
    ([ABC], lambda x: spool.zeros_like(x), ABC),
    ([ABC], lambda x: spool.one_hot(x.argmax("c"), 4, axis="x"), "a=2 b=3 x=4"),
    ([], lambda: spool.arange(3, axis="x"), "x=3"),
    (["a=2 3", "3 a=2"], lambda x, y: spool.concatenate([x, y], 1), "a=2 6"),
    (["batch=2 3", "3 4"], spool.matmul, "batch=2 4"),
    (["b=2 h=3 q=4 d=5", "h=3 b=2 d=5 k=6"], spool.matmul, "b=2 h=3 q=4 k=6"),
    (["b=2 h=3 4 5", "b=2 5 6"], spool.matmul, "b=2 h=3 4 6"),
    (["d=5", "b=2 d=5 k=6"], spool.matmul, "b=2 k=6"),
    (["2 3 d=4", "o=5 d=4"], lambda x, w: x.dot(w, "d"), "2 3 o=5"),
    (["a=2", "b=3"], spool.outer, "a=2 b=3"),
    (["q=2 d=3", "k=4 3"], lambda *xs: spool.einsum("id,jd->jid", *xs), "k=4 q=2 d=3"),
    (["s=2 d=3"], lambda x: spool.einsum("id,jd->ij", x, x), "2 2"),
    ([ABC, "d=5 b=3"], lambda x, y: x.tensordot(y, ("b", "b")), "a=2 c=4 d=5"),
    ([ABC, "4 5"], lambda x, y: x.tensordot(y, 1), "a=2 b=3 5"),
    ([ABC], lambda x: x.median("b"), "a=2 c=4"),
    ([ABC], lambda x: x.matrix_trace(0, "a", "c"), "b=3"),
    (["a=2"], spool.diag, "2 2"),
    (["x=2", "y=3"], lambda *xs: spool.meshgrid(*xs)[1], "y=3 x=2"),
    (["c=3", "c=3 r=2"], lambda x, y: spool.vstack([x, y.T]), "r=3 c=3"),
    (["r=2 c=3", "c=1 r=2"], lambda *xs: spool.hstack(xs), "r=2 c=4"),
    (["n=5", ABC], lambda x, v: x.sort().values.searchsorted(v), ABC),
    ([ABC], lambda x: x.unique(), "24"),
    ([ABC], lambda x: x.unique("b"), ABC),
    ([ABC], lambda x: x.unique_all().inverse_indices, ABC),
    ([ABC], lambda x: x.unique_all("b").inverse_indices, "b=3"),
    ([ABC], spool.nan_to_num, ABC),
    ([ABC], lambda x: x.cast("i8") < 0.5, ABC),
]


@pytest.mark.parametrize(("operands", "compute", "expected"), RULES)
def test_the_axes_of_the_result(operands, compute, expected):
    assert described(compute(*map(named, operands))) == expected


def test_whole_tensors_are_compared_by_name():
    x = named("a=3 b=3")
    assert x.array_equal(x.T)
    assert x.allclose(x.T)
    assert not x.array_equal(x.T.with_axes("a", "b"))


def einsum(equation):
    return lambda *arrays: np.einsum(equation, *arrays)


# Each operand's axes; the operation; the same by position; the result's axes.
BY_NAME = [
    ("abc", lambda x: x.merge(("c", "a"), "m"), lambda x: x.transpose(2, 0, 1).reshape(8, 3), "mb"),
    ("abc", lambda x: x.split("c", m=2, n=-1), lambda x: x.reshape(2, 3, 2, 2), "abmn"),
    ("ac", lambda x: x.broadcast_to({"c": 4, "b": 1, "a": 2}), lambda x: x[:, None], "abc"),
    ("abc", lambda x: x.reverse(("c", "a")), lambda x: x[::-1, :, ::-1], "abc"),
    ("abc", lambda x: x.slice("c", 1, None, 2), lambda x: x[..., 1::2], "abc"),
    ("abc", lambda x: x.view({"c": 3}, {"c": 2, "a": 1}), lambda x: x[:1, :, 3:], "abc"),
    ("abc", lambda x: x.pad({"b": 1}, {}), lambda x: np.pad(x, [(0, 0), (1, 0), (0, 0)]), "abc"),
    ("abc", lambda x: x.fill_pad({"c": 1}), lambda x: x * [1, 0, 0, 0], "abc"),
    (
        "abc ac",
        lambda x, y: x.assemble(y, {"b": 2}),
        lambda x, y: np.hstack([x[:, :2], y[:, None]]),
        "abc",
    ),
    ("abc abc", lambda *xs: spool.concatenate(xs, "b"), lambda *xs: np.hstack(xs), "abc"),
    ("abc abc", lambda *xs: spool.stack(xs, "m"), lambda *xs: np.stack(xs), "mabc"),
    ("abc", lambda x: x.unstack("b")[2], lambda x: x[:, 2], "ac"),
    ("abc", lambda x: x.array_split(2, "b")[0], lambda x: x[:, :2], "abc"),
    ("abc", lambda x: x.tile({"b": 2}), lambda x: np.tile(x, (2, 1)), "abc"),
    ("abc", lambda x: x.repeat(2, "b"), lambda x: x.repeat(2, 1), "abc"),
    ("abc", lambda x: x.roll(1, "c"), lambda x: np.roll(x, 1, 2), "abc"),
    ("abc", lambda x: x.var(("c", "a")), lambda x: x.var((0, 2)), "b"),
    ("abc", lambda x: x.amax("b"), lambda x: x.max(1), "ac"),
    ("abc", lambda x: x.argmin("b"), lambda x: x.argmin(1), "ac"),
    ("abc", lambda x: x.cumsum("b"), lambda x: x.cumsum(1), "abc"),
    ("abc", lambda x: x.diff(axis="c"), np.diff, "abc"),
    ("abc abc", lambda x, y: spool.argmax_merge(x, x, y, y).indices, np.maximum, "abc"),
    ("abc acd", lambda x, y: x.dot(y, "c"), einsum("abc,acd->abd"), "abd"),
    ("abcd bcde", lambda x, y: x.dot(y, ("d", "b")), einsum("abcd,bcde->cae"), "cae"),
    ("abc cde", lambda x, y: x.dot(y, "c"), einsum("abc,cde->abde"), "abde"),
    ("abc abc", lambda x, y: x.dot(y, "b"), einsum("abc,abc->ac"), "ac"),
    ("ab bc", lambda x, y: x.dot(y, ()), einsum("ab,bc->bac"), "bac"),
]
SIZES = {"a": 2, "b": 3, "c": 4, "d": 3, "e": 2}


@pytest.mark.parametrize(("operands", "by_name", "by_position", "result"), BY_NAME)
def test_the_stored_order_of_axes_does_not_matter(operands, by_name, by_position, result, device):
    random = np.random.default_rng(0)
    names = [list(axes) for axes in operands.split()]
    arrays = [normal(*map(SIZES.get, axes), seed=seed) for seed, axes in enumerate(names)]
    for compute in [by_name, spool.jit(by_name)] * 3:
        shuffled = []
        for array, axes in zip(arrays, names, strict=True):
            order = random.permutation(array.ndim)
            shuffled.append(spool.tensor(array.transpose(order), [axes[i] for i in order]))
        assert_allclose(compute(*shuffled).transpose(*result), by_position(*arrays), atol=1e-5)


def test_a_gradient_has_the_names_of_its_argument():
    x, w = named("batch=2 d=3"), named("d=3 out=4")
    gradient = spool.grad(lambda w: spool.dot(w, x, "d").sum())(w.T)
    assert gradient.axes == ("out", "d")
    assert_array_equal(gradient, np.tile(x.numpy().sum(0), (4, 1)))


ANOTHER_NAME = "axis 'a' .* would meet axis 'b' .* use `without_axes`"
REFUSALS = [
    ([ABC], lambda x: x.with_axes("a", "a", "c"), "with_axes: two axes would be called 'a'"),
    ([ABC], lambda x: x.with_axes("a"), "with_axes: 1 names cannot be those of"),
    ([ABC], lambda x: x.rename(a="b"), "rename: two axes would be called 'b'"),
    ([ABC], lambda x: x.split("c", a=2, d=2), "split: two axes would be called 'a'"),
    ([ABC], lambda x: spool.stack([x, x], "a"), "stack: .*two axes would be called 'a'"),
    ([ABC], lambda x: x.matmul(x.mT), "matmul: two axes would be called 'b'"),
    ([ABC], lambda x: x.sum(("a", 0)), "sum: axis 'a' .* is listed twice"),
    ([ABC], lambda x: x.mean("z"), "mean: .* has no axis 'z'; it has 'a', 'b', 'c'"),
    ([ABC], lambda x: x.rename(z="y"), "rename: .* has no axis 'z'"),
    ([ABC], lambda x: x.pad({"z": 1}, {}), "pad: .* has no axis 'z'"),
    ([ABC, "2 3"], lambda x, y: x.dot(y, "a"), "dot: .* has no axis 'a'; its axes have no names"),
    ([ABC], lambda x: x.transpose("a", "b"), "transpose: it lists 2 axes"),
    ([ABC], lambda x: x.broadcast_to({"a": 2, "b": 3}), "broadcast_to: axis 'c' .* has no place"),
    ([ABC], lambda x: x.dot(x), "dot: `over` must say"),
    (["3"], lambda x: x.broadcast_to({"a": 3, "b": 3}), "broadcast_to: it is ambiguous"),
    (["2 d=3", "2 d=3"], lambda x, y: x.dot(y, "d"), "dot: it is ambiguous"),
    (["a=2 b=2", "2 2"], lambda *xs: spool.concatenate(xs), "concatenate: it is ambiguous"),
    (["a=2 b=2", "a=2 c=2"], spool.matmul, "matmul: axis 'b' .* would be summed with axis 'a'"),
    (["a=2 2", "a=2 c=2"], spool.matmul, "matmul: axis 'a' .* would be summed with axis 1"),
    (["a=2 b=2", "b=2 a=2"], lambda x, y: x.dot(y, 0), "dot: axis 'a' .* summed with axis 'b'"),
    (["a=10 b=1"], lambda x: x.broadcast_to({"b": 10, "a": 5}), r"'a' .*10\) cannot stretch to 5"),
    ([ABC], lambda x: x.split("c", h=3, d=-1), r"split: axis 'c' .*4\) cannot be split"),
    ([ABC, "c=5"], lambda x, y: x.dot(y, "c"), r"dot: axis 'c' .*4\) must equal axis 'c' .*5\)"),
    ([ABC, "c=4 a=1"], lambda x, y: x.dot(y, "c"), r"dot: axis 'a' .*2\) must equal .*1\)"),
    ([ABC, "c=5 b=3 a=2"], lambda *xs: spool.concatenate(xs, "a"), r"'c' .*4\) must equal .*5\)"),
    ([ABC, "b=3 a=2"], lambda *xs: spool.stack(xs), "stack: .* has 3 axes, and .* has 2"),
    ([ABC, "c=5"], lambda *xs: spool.einsum("ijk,k", *xs), r"einsum: axis 'c' .*4\) must equal"),
    (["a=2 b=2", "b=2 a=2"], lambda *xs: spool.einsum("ij,ij->ij", *xs), ANOTHER_NAME),
    (["a=2", "b=2"], lambda *xs: spool.einsum("i,i", *xs), ANOTHER_NAME),
    (["a=2", "b=2"], lambda *xs: spool.einsum("...,...", *xs), ANOTHER_NAME),
    (["a=2 b=2"], lambda x: spool.einsum("ii", x), ANOTHER_NAME),
    (["a=2", "b=2"], lambda x, y: x.tensordot(y, 1), ANOTHER_NAME),
    (["2", "3"], lambda x, y: x.tensordot(y, 1), r"tensordot: .*2\) must equal .*3\)"),
    (["2", "2"], spool.tensordot, "tensordot: they do not both have 2 axes"),
    (["2 2", "2 2"], lambda x, y: x.tensordot(y, (0, [0, 1])), "1 axes of one and 2 of the other"),
    (["2 6"], lambda x: spool.split(x, 3, axis=1), "split: .*use `array_split`"),
    (["2 6"], lambda x: spool.split(x, 3, 1), "split: .*use `array_split`"),
    ([ABC], spool.diag, "diag: .* must be a vector or a matrix"),
    ([ABC], lambda x: x.searchsorted(0), "searchsorted: .* must have one axis"),
    (["3"], spool.bincount, "bincount: .* must hold integers"),
    (["3"], lambda w: spool.bincount([0, 1], w), r"bincount: .*2\) must equal .*3\)"),
    ([], lambda: spool.bincount([3, -1]), "-1"),
    ([], lambda: spool.vstack([]), "vstack: it needs at least one tensor"),
]


@pytest.mark.parametrize(("operands", "compute", "message"), REFUSALS)
def test_refusals(operands, compute, message):
    with pytest.raises(spool.Error, match=message):
        compute(*map(named, operands))
