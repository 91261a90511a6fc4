"""Gathering and scattering: square brackets, names, gradients, paged caches and bad indices."""

import random
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import spool

pytestmark = pytest.mark.usefixtures("device")
rng = np.random.default_rng(1)


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def named(array, axes, name=""):
    return spool.tensor(array, axes=[None if a == "_" else a for a in axes.split()], name=name)


def random_key(draw, shape):
    """A valid key, with every kind of item."""
    key, axis = [], 0
    count = draw.randint(1, 3)
    has_mask = has_ellipsis = False
    while axis < len(shape) and draw.random() < 0.9:
        size = shape[axis]
        kind = draw.choice(["number", "slice", "whole", "tensor", "tensor", "mask", "new", "..."])
        if kind == "number":
            key.append(draw.randrange(-size, size))
        elif kind == "slice":
            bounds = [draw.choice([None, draw.randint(-6, 6)]) for _ in range(2)]
            key.append(slice(*bounds, draw.choice([1, 2, -1, -3])))
        elif kind == "tensor":
            key.append(rng.integers(-size, size, draw.choice([(), (count,), (2, 1)])))
        elif kind == "mask" and not has_mask:
            mask = np.zeros(shape[axis:][: draw.randint(0, 2)], bool)
            mask.flat[draw.sample(range(mask.size), min(count, mask.size))] = True
            key.append(mask)
            axis, has_mask = axis + mask.ndim - 1, True
        elif kind == "..." and not has_ellipsis:
            key.append(...)
            skipped = draw.randint(0, len(shape) - axis)
            rest = random_key(draw, shape[axis + skipped :])
            if any(item is ... or np.asarray(item).dtype == bool for item in rest):
                rest = ()
            missing = len(shape) - axis - skipped - sum(item is not None for item in rest)
            return (*key, *rest, *[slice(None)] * missing)
        elif kind == "new":
            key.append(None)
            continue
        else:
            key.append(slice(None))
        axis += 1
    return tuple(key)


def test_square_brackets_follow_numpy():
    x, draw = counting(3, 4, 5, 3), random.Random(0)
    checked = 0
    while checked < 200:
        key = random_key(draw, x.shape)
        try:
            expected = x[key]
        except IndexError:  # The index tensors do not broadcast.
            continue
        checked += 1
        assert_array_equal(spool.get_item(x, key).numpy(), expected, str(key), strict=True)
        values, written = -1 - counting(*expected.shape), x.copy()
        written[key] = values
        assert_array_equal(spool.set_item(x, key, values).numpy(), written, str(key), strict=True)


def test_subscripts_may_be_known_only_at_run_time():
    def move(x, i):
        x[i + 1, 1:] = x[-1, : x.shape[1] - 1] + x[i, i]
        return x

    jitted = spool.jit(move)
    for shape, i in [((3, 4), 1), ((5, 2), 0), ((4, 4), -3)]:
        assert_array_equal(jitted(counting(*shape), i), move(counting(*shape), i))


def test_the_worked_examples_of_scattering():
    x, idx, src = np.float32([1, 2, 3]), np.array([2, 0, 2]), np.float32([10, 20, 30])
    for reduce, expected in enumerate([[20, 2, 30], [21, 2, 43], [20, 2, 900]]):
        assert spool.scatter(x, idx, src, 0, reduce).tolist() == expected
    assert spool.index_add(x, idx, src, 0, alpha=2).tolist() == [41, 2, 83]


def test_the_worked_example_of_a_paged_gather():
    rows = spool.paged_gather(counting(8, 1), np.array([[0, 3, 4, 1]]), np.array([[2, 0, 3]]), 2)
    assert rows.tolist() == [[4], [1], [6], [5]]


def test_the_worked_example_of_strips():
    row = np.arange(1, 33, dtype=np.float16)[None]
    cache = spool.paged_update(np.zeros((2, 4, 1, 32), np.float16), np.array([[5]]), row, "pa_nz")
    expected = np.zeros(256)
    expected[144:160], expected[208:224] = row.reshape(2, 16)
    assert_array_equal(cache.numpy().ravel(), expected)


def test_a_negative_slot_does_not_drop_the_later_rows():
    cache = spool.paged_update(counting(3, 1), np.array([[-1, 0]]), np.float32([[7], [8]]))
    assert cache.tolist() == [[8], [1], [2]]


@pytest.mark.parametrize("layout", ["flat", "blocked", "pa_nz"])
def test_a_loop_updates_its_cache_in_place(layout, device):
    if device == "reference":
        pytest.skip("it writes nothing in place")

    @spool.jit
    def fill(cache, steps):
        def step(state):
            t, cache = state
            row = spool.ones((1, 1, 1, 64)) * t.astype("f32")
            return t + 1, spool.paged_update(
                cache, t.reshape((1, 1)), row[0, 0] if flat else row, layout
            )

        return spool.while_loop(lambda state: state[0] < steps, step, (spool.tensor(0), cache))[1]

    def seconds(steps):
        start = time.process_time()
        assert fill(cache, np.array(steps)).numpy().max() == steps - 1
        return time.process_time() - start

    flat = layout == "flat"
    cache = spool.zeros((65536, 64) if flat else (4096, 16, 1, 64))
    assert min(seconds(500) for _ in range(3)) < 10 * min(seconds(1) for _ in range(3))


X = counting(2, 5, 3)
BS = rng.integers(-5, 5, (2, 4))
PER_ROW = np.take_along_axis(X, BS[:, :, None], 1)


def tensor(axes="b voc d"):
    return named(X, axes, "x")


@pytest.mark.parametrize(
    ("operation", "axes", "expected"),
    [
        (lambda: spool.gather(tensor(), voc=named(BS, "n s")), "b n s d", X[:, BS]),
        (lambda: spool.gather(tensor(), voc=named(BS, "b s")), "b s d", PER_ROW),
        (lambda: spool.gather(tensor(), voc=named(BS.T, "s b")), "b s d", PER_ROW),
        (lambda: spool.take(tensor().transpose(), named(BS, "b s"), "voc"), "d s b", PER_ROW.T),
        (lambda: spool.take(tensor("_ voc _"), BS, "voc"), "_ _ _ _", X[:, BS]),
        (lambda: spool.take(tensor(), named(BS[0], "voc"), 1), "b voc d", X[:, BS[0]]),
        (lambda: spool.take(tensor(), named(BS, "b s")), "b s", X.ravel()[BS]),
        (
            lambda: spool.gather(tensor(), d=named([2, 0], "j"), b=named([1, 1, 0], "i")),
            "i j voc",
            X[[[1], [1], [0]], :, [2, 0]],
        ),
        (
            lambda: spool.take_along_axis(tensor()[..., 0], named(BS.T, "k b"), "voc"),
            "b k",
            PER_ROW[..., 0],
        ),
        (lambda: tensor()[{"d": -1, "voc": slice(1, 4)}], "b voc", X[:, 1:4, -1]),
        (lambda: tensor()[None, 0, named(BS, "n s")], "_ n s d", X[None, 0, BS]),
        (lambda: tensor()[named(X[..., 0].T > 9, "voc b")], "_ d", X[X[..., 0] > 9]),
        (
            lambda: spool.set_item(tensor(), {"b": 0}, named(X[1].T, "d voc")),
            "b voc d",
            X[[1, 1]],
        ),
        (
            lambda: spool.scatter(
                tensor()[0], named([[4]] * 3, "d k"), named(X[1].T, "d k"), "voc"
            ),
            "voc d",
            np.vstack([X[0, :4], X[1, 0]]),
        ),
        (
            lambda: spool.index_add(tensor(), [1], named(X[:1].T, "d voc n"), "b"),
            "b voc d",
            np.stack([X[0], X[0] + X[1]]),
        ),
        (
            lambda: spool.paged_gather(
                tensor()[0], named([[3, 0]], "b s"), named([[1], [0]], "n b"), 2
            ),
            "b s d",
            X[0][None, [1, 2]],
        ),
        (
            lambda: spool.paged_update(tensor(), named([0], "s"), named(X[1:].T, "d voc s")),
            "b voc d",
            X[[1, 1]],
        ),
    ],
)
def test_names(operation, axes, expected):
    result = operation()
    assert " ".join(axis or "_" for axis in result.axes) == axes
    assert_array_equal(result.numpy(), expected, strict=True)


CACHE, TABLE = counting(7, 2), np.array([3, -1, 9])


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda: spool.take(X, [[0, 1], [5, 0]], 1), r"index 5 .* size 5, at position \[1, 0\]"),
        (lambda: spool.take(X, np.uint64([2**64 - 1])), "out of range"),
        (lambda: spool.take(X, X), "take: .* must hold integers"),
        (lambda: spool.take_along_axis(X[0], [[-4]]), "index -4 "),
        (lambda: spool.scatter(X[0], [[5]], 0), "index 5 "),
        (lambda: spool.index_put(X, ([0], [5]), 0), "index 5 .* size 5"),
        (lambda: tensor()[2], r"get_item: index 2 .* axis 'b' of 'x' \(size 2\)"),
        (lambda: spool.jit(lambda x: x[:, -6])(X), "index -6 "),
        (lambda: spool.jit(lambda x, i: x[i, i])(X, 2), "index 2 "),
        (lambda: tensor()[0, 0, 0, 0], "'x' has 3 axes, and 4 are indexed"),
        (lambda: tensor()[..., 0, ...], "only one ellipsis"),
        (lambda: tensor()[{"row": 0}], "no axis 'row'; it has 'b', 'voc', 'd'"),
        (lambda: tensor()[named([True], "b", "m")], r"'m' \(size 1\) must equal .* 'x' \(size 2\)"),
        (lambda: spool.gather(tensor(), voc=named(BS, "n d")), r"gather: axis 'd' .*4.* 'x' .*3"),
        (lambda: spool.set_item(tensor(), 0, named(X[0, 0], "voc", "v")), "'v' .*3.* or 5 .* 'x'"),
        (lambda: spool.set_item(X, 0, BS), "set_item: .* must hold f32"),
        (lambda: spool.scatter(tensor()[0], BS, 0), "scatter: it is ambiguous"),
        (lambda: spool.scatter(X[0], BS, 0), r"axis 1 .*4.* must not be longer .*3"),
        (lambda: spool.index_add(X, [0], X), r"index_add: axis 0 .*2.* must equal .*1"),
        (lambda: spool.paged_gather(CACHE, [6], TABLE, 2), "token.*index 6 "),
        (lambda: spool.paged_gather(CACHE, [-1], TABLE, 2), "token.*index -1 "),
        (lambda: spool.paged_gather(CACHE, [2], TABLE, 2), "block.*index -1 "),
        (lambda: spool.paged_gather(CACHE, [4], TABLE, 2), "block.*index 9 "),
        (lambda: spool.paged_gather(CACHE, [1], TABLE, 2), "row.*index 7 "),
        (lambda: spool.paged_gather(CACHE, [1], TABLE, 0), "block_size must be positive"),
        (lambda: spool.paged_update(CACHE, [7], CACHE[:1]), "slot.*index 7 "),
        (lambda: spool.paged_update(counting(2, 3, 8), [6], counting(1, 8), "pa_nz"), "index 6 "),
        (lambda: spool.paged_update(X, [0], counting(1, 3), "pa_nz"), "whole strips"),
        (lambda: spool.paged_update(CACHE, [[0, 1]], CACHE), "paged_update: .*7.* 2 slots"),
    ],
)
def test_refusals(operation, message):
    with pytest.raises(spool.Error, match=message):
        operation()


AT = np.array([[0, 2, 2], [1, 1, 1]])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x[AT, 1:] * y[1, 1:],
        lambda x, y: spool.set_item(x, np.s_[::-2], y),
        lambda x, y: spool.set_item(x, x > 0.25, y[0, 0]),
        lambda x, y: spool.take_along_axis(x, AT, 0) * y,
        lambda x, y: spool.scatter(x, AT, y, 1, "multiply"),
        lambda x, y: spool.index_add(x, AT[1, :2], y, alpha=x[0, 0]),
        lambda x, y: spool.paged_gather(spool.paged_update(x, [-1, 1], y), [1, 2], [0, 1], 2),
        lambda x, y: spool.cumprod(x, 1) + spool.cumprod(y, 1)[1],
        lambda x, y: (
            spool.sort(x * np.float64([1, 3, 7]) + np.float64([0, 0.1, 0.3])).values * y[0]
        ),
    ],
)
def test_gradients_match_differences_even_at_zeros(function):
    operands = [
        np.float64([[0, 1, -2], [3, 0.5, 2], [2, 0, 0]]),
        np.float64([[2, 0, 0], [0, 4, -1]]),
    ]
    weights = rng.standard_normal(function(*map(spool.tensor, operands)).shape)
    loss = spool.jit(lambda both: (function(*both) * weights).sum())
    for operand, gradient in zip(operands, spool.grad(loss)(operands), strict=True):
        for at in np.ndindex(operand.shape):
            before = loss(operands).item()
            operand[at] += 2**-20
            slope = (loss(operands).item() - before) * 2**20
            operand[at] -= 2**-20
            assert_allclose(np.asarray(gradient)[at], slope, atol=1e-4)


@pytest.mark.parametrize(("reduce", "sign"), [("max", 1), ("min", -1)])
def test_ties_for_an_extreme_share_its_gradient(reduce, sign):
    def total(both):
        return spool.scatter(both[0], [0, 0, 1, 1, 1], both[1], reduce=reduce).sum()

    dx, dsrc = spool.grad(total)([sign * np.float32([4, 0, 9]), sign * np.float32([4, 1, 3, 3, 2])])
    assert (dx.tolist(), dsrc.tolist()) == ([0.5, 0, 1], [0.5, 0, 0.5, 0.5, 0])
