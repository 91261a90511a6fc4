"""Tiles and valid shapes, and the gradients of what moves, reduces and multiplies elements."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import spool
from support import normal

pytestmark = pytest.mark.usefixtures("device")

NAN = np.nan


def floats(*numbers):
    return np.array(numbers, np.float32)


WORKED_EXAMPLES = [
    (lambda: spool.argmax(floats(2, 7, 2, -1, 7), 0), 1),
    (lambda: spool.argmin(floats(2, 7, 2, -1, 7), 0), 3),
    (lambda: spool.argmax(floats(1, NAN, 9, NAN), 0), 1),
    (lambda: spool.argmin(floats(1, NAN, 9, NAN), 0), 1),
    (lambda: spool.cumsum(floats(1, 2, 3), 0), [1, 3, 6]),
    (lambda: spool.cumprod(floats(2, 3, 4), 0), [2, 6, 24]),
    (lambda: spool.permute(np.zeros((2, 3, 4)), (2, 0, 1)).shape, (4, 2, 3)),
    (lambda: spool.slice(np.arange(8), -1, 1, None, 4), [1, 5]),
    (lambda: spool.fill_pad(floats([1, 2, NAN], [NAN] * 3), (1, 2), 9), [[1, 2, 9], [9, 9, 9]]),
    (lambda: spool.add(floats(1, 2, 3), spool.pad(floats(10, 20), (0,), (1,), -0.0)), [11, 22, 3]),
    (lambda: [len(spool.view(np.arange(10), (o,), (4,))) for o in (0, 4, 8, 12)], [4, 4, 2, 0]),
]


@pytest.mark.parametrize(("compute", "expected"), WORKED_EXAMPLES)
def test_worked_examples(compute, expected):
    assert_array_equal(np.asarray(compute()), expected)


@pytest.mark.parametrize(
    ("merge", "identity"),
    [("add", -0.0), ("mul", 1), ("maximum", -np.inf), ("minimum", np.inf)],
)
def test_a_pair_merge_copies_what_does_not_overlap(merge, identity):
    a, b = floats([1, 5, -0.0], [7, -8, 9]), floats([4, 2])
    result = getattr(spool, merge)(a, spool.pad(b, (0, 0), (1, 1), identity)).numpy()
    a[:1, :2] = getattr(np, {"mul": "multiply"}.get(merge, merge))(a[:1, :2], b)
    assert result.tobytes() == a.tobytes()


@pytest.mark.parametrize("reduction", ["sum", "prod", "amax", "amin"])
def test_what_lies_outside_the_valid_shape_reaches_no_result(reduction):
    buffer = np.full((4, 16), NAN, np.float32)
    buffer[:3, :10] = x = normal(3, 10)
    fold = getattr(spool, reduction)

    @spool.jit
    def tiled(buffer, rows, columns):
        valid = spool.view(buffer, (0, 0), (4, 16), (rows, columns))
        tiles = [spool.view(valid, (0, offset), (4, 4)) for offset in (0, 4, 8, 12)]
        return fold(spool.stack([fold(tile, 1) for tile in tiles]), 0)

    assert_allclose(tiled(buffer, 3, 10), getattr(np, reduction)(x, 1), rtol=1e-5)


def test_fill_pad_keeps_the_data_above_rank_two():
    x = np.full((2, 3, 4, 5), NAN, np.float32)
    x[:, :2, :3, :4] = normal(2, 2, 3, 4)
    assert_array_equal(spool.fill_pad(x, (2, 2, 3, 4), -np.inf), np.where(np.isnan(x), -np.inf, x))


@pytest.mark.parametrize("upper", [True, False])
def test_tiles_of_a_triangle_make_the_whole(upper, capfd):
    @spool.jit
    def with_tile(result, x, row, column, diagonal):
        tile = spool.trilu(
            spool.view(x, (0, row, column), (2, 4, 3)), diagonal + row - column, upper
        )
        return spool.assemble(result, tile, (0, row, column))

    x = normal(2, 9, 7)
    for diagonal in (-3, 0, 2):
        result = np.full_like(x, NAN)
        for row, column in itertools.product((0, 4, 8), (0, 3, 6)):
            result = with_tile(result, x, row, column, diagonal)
        assert_array_equal(result, (np.triu if upper else np.tril)(x, diagonal))
    assert capfd.readouterr() == ("", "")


def test_tiles_of_a_range_continue_it():
    tile = spool.jit(lambda offset: spool.arange(0.1, step=0.3, count=8, offset=offset))
    tiles = np.concatenate([tile(offset) for offset in range(0, 40, 8)])
    assert_array_equal(tiles, (0.1 + np.arange(40) * 0.3).astype(np.float32))


def test_a_transposed_tile_moves_out_into_a_window():
    x, tile = normal(5, 6), normal(3, 2)
    move_out = spool.jit(lambda x, t, r, c: spool.assemble(x, spool.swapaxes(t, 0, 1), (r, c)))
    expected = x.copy()
    expected[2:4, 1:4] = tile.T
    assert_array_equal(move_out(x, tile, 2, 1), expected)


@pytest.mark.parametrize("which", ["max", "min"])
@pytest.mark.parametrize("x", [floats(2, 7, 2, -1, 7, -1, 0), floats(1, NAN, 9, -9, NAN, 3, 9)])
def test_tiling_does_not_change_which_element_wins(which, x):
    for width in range(1, len(x)):
        best = None
        for offset in range(0, len(x), width):
            value, index = getattr(spool, f"{which}_with_index")(x[offset : offset + width], 0)
            pair = value, index + offset
            best = getattr(spool, f"arg{which}_merge")(*best, *pair) if best else pair
        assert_array_equal(best.values, getattr(np, which)(x))
        assert_array_equal(best.indices, getattr(np, f"arg{which}")(x))


def test_a_loop_fills_a_cache():
    @spool.jit
    def fill(cache, rows):
        def step(position, cache):
            row = spool.view(rows, (0, position, 0), (2, 1, 3), (2, 1, 3))
            return position + 1, spool.assemble(cache, row, (0, position, 0))

        start = spool.tensor(0), cache
        return spool.while_loop(lambda s: s[0] < 4, lambda s: step(*s), start)[1]

    cache, rows = normal(2, 6, 3), normal(2, 4, 3)
    assert_array_equal(fill(cache, rows), np.concatenate([rows, cache[:, 4:]], 1))


X = normal(3, 4)
BAD_NUMBERS = [
    (lambda x, n: spool.view(x, (n, 0), (2, 2)), -1, "the offset .* is negative"),
    (lambda x, n: spool.view(x, (2, 0), (2, 2), (n, 2)), 2, "the valid size .* must be from 0 to"),
    (lambda x, n: spool.assemble(x, x[:2], (n, 0)), 2, "do not fit on axis 0"),
    (lambda x, n: spool.assemble(x, x[:2], (n, 0)), -1, "do not fit on axis 0"),
    (lambda x, n: spool.fill_pad(x, (3, n)), 5, "the valid size .* must be from 0 to"),
    (lambda x, n: spool.pad(x, (0, 0), (0, n)), -1, "pad"),
    (lambda x, n: spool.repeat(x, n, 0), -1, "-1"),
    (lambda x, n: spool.arange(0, 5, n), 0, "the step is 0"),
    (lambda x, n: spool.arange(0.5, 5, n), 0, "the step is 0"),
    (lambda x, n: spool.argmax(x[:n], 0), 0, "is empty"),
    (lambda x, n: spool.one_hot(spool.to_value(n), 4), 4, "index 4"),
    (lambda x, n: spool.one_hot(spool.to_value(n), 4), -1, "index -1"),
    (lambda x, n: spool.split(x, 1, (n, -1)), 3, "cannot be split|number of elements"),
    (lambda x, n: spool.dot(x[:n, :2], x[:2, :n], (0, 1)), 3, "must equal"),
]


@pytest.mark.parametrize(("compute", "number", "message"), BAD_NUMBERS)
def test_a_bad_number_is_refused_whenever_it_is_known(compute, number, message):
    for function in (compute, spool.jit(compute)):
        with pytest.raises(spool.Error, match=message):
            function(spool.tensor(X), number)


DIFFERENTIABLE = {
    "split and merge": lambda x: x.split(1, (2, -1)).merge((2, 0)),
    "broadcast_to": lambda x: spool.broadcast_to(spool.expand_dims(x, 1), (3, 2, 4)),
    "reverse": spool.reverse,
    "slice": lambda x: spool.slice(x, 1, -1, None, -2),
    "empty slice": lambda x: spool.concatenate([x, spool.slice(x, 0, 7)]),
    "view": lambda x: spool.view(x, (1, 2), (4, 4)),
    "assemble": lambda x: spool.assemble(x, x[:2, :2] * x[1:, 2:], (1, 1)),
    "fill_pad": lambda x: spool.fill_pad(x, (2, 3), x[2, 3]),
    "pad": lambda x: spool.pad(x, (1, 0), (0, 2), x[0, 1]),
    "stack": lambda x: spool.stack(spool.unstack(x, 1)[::-1]),
    "array_split": lambda x: spool.array_split(x, 3, 1)[1],
    "tile": lambda x: spool.tile(x, (2, 2)),
    "repeat": lambda x: spool.repeat(x, 2, 1),
    "roll": lambda x: spool.roll(x, 5),
    "trilu": lambda x: spool.trilu(x, 1),
    "diagonal": lambda x: spool.diagonal(x, 1),
    "full": lambda x: spool.full((2, 4), x[1]),
    "arange": lambda x: spool.arange(x[0, 0], step=x[0, 1], count=5, dtype="f64"),
    **{
        name: lambda x, name=name: getattr(spool, name)(x, 1)
        for name in [
            "sum",
            "prod",
            "mean",
            "amax",
            "amin",
            "logsumexp",
            "norm",
            "var",
            "stddev",
            "cumsum",
            "cumprod",
            "diff",
        ]
    },
    "cumprod of zeros": lambda x: spool.cumprod(x - np.minimum(X, 0, dtype=float), 1),
    "max_with_index": lambda x: spool.max_with_index(x, 0).values,
    "argmin_merge": lambda x: spool.argmin_merge(x[0], np.array(0), x[1], np.array(1)).values,
    "dot": lambda x: spool.dot(x.with_axes("a", "d"), x.T.with_axes("d", "b"), "d").without_axes(),
    "tensordot": lambda x: spool.tensordot(x, x, (0, 0)),
    "median": lambda x: spool.median(x, 1),
    "diag": lambda x: spool.diag(x[0], 1),
    "unique": spool.unique,
    "bincount": lambda x: spool.bincount([2, 0, 2, 1], x[0]),
    "searchsorted": lambda x: x * spool.searchsorted(x[0].sort().values, x + 0.01).cast("f64"),
    "outer": lambda x: spool.outer(x[0], x[1]),
    "einsum": lambda x: spool.einsum("ii,ij->j", x[:, 1:], x),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_match_finite_differences(name):
    x = X.astype(np.float64)
    weights = normal(*DIFFERENTIABLE[name](spool.tensor(x)).shape).astype(np.float64)
    loss = spool.jit(lambda x: spool.sum(DIFFERENTIABLE[name](x) * weights))
    steps = np.eye(x.size).reshape(-1, *x.shape) * 1e-6
    slopes = [(float(loss(x + step)) - float(loss(x - step))) / 2e-6 for step in steps]
    assert_allclose(spool.grad(loss)(x), np.reshape(slopes, x.shape), atol=1e-6)


@pytest.mark.parametrize("reduction", [spool.norm, spool.stddev])
def test_a_root_has_no_slope_at_zero(reduction):
    assert_array_equal(spool.grad(reduction)(floats(0, 0)), [0, 0])
