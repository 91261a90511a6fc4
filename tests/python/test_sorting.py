"""Sorting, top-k, and the staged operations on records."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import spool
from operations.sort import first, floats, integers, order

rng = np.random.default_rng(2)
X = np.float32([2, 7, 2, -1, 7])


def unpacked(pairs):
    words = pairs.numpy()
    return list(zip(words[::2].tolist(), words[1::2].view(np.uint32).tolist(), strict=True))


@pytest.mark.parametrize(
    "x",
    [
        floats(200_000),
        floats(100_000, dtype=np.float64),
        integers(np.int64, 100_000),
        rng.integers(0, 3000, 100_000),
        np.float32(2.0 ** -rng.integers(0, 149, 100_000)),
        np.arange(100_000, dtype=np.int32),
        np.zeros(100_000, np.float32),
    ],
)
def test_long_rows(x):
    for descending in (False, True):
        assert_array_equal(spool.argsort(x, descending=descending), order(x, -1, descending))
        for k in (1, 100, 40_000):
            assert_array_equal(
                spool.topk(x, k, largest=descending).indices, first(x, k, -1, descending)[1]
            )


def test_the_worked_example(device):
    down = spool.sort_blocks(X, descending=True, index_base=10)
    padding = [(-np.inf, index) for index in range(15, 42)]
    assert unpacked(down) == [(7, 11), (7, 14), (2, 10), (2, 12), (-1, 13), *padding]
    best = spool.merge_pairs([down], 2).numpy()
    assert best.view(np.uint32).tolist() == [0x40E00000, 0xB, 0x40E00000, 0xE]

    up = spool.sort_blocks(X, descending=False, index_base=10)
    assert unpacked(up)[:5] == [(1, 13), (-2, 10), (-2, 12), (-7, 11), (-7, 14)]
    assert spool.unpack_pairs(up, 2, "keys", negate=True).tolist() == [-1, 2]
    assert spool.unpack_pairs(up, 2, "indices").tolist() == [13, 10]


@pytest.mark.parametrize("base", [2**24 + 1, 0x7F800001])
def test_an_index_is_bits_and_not_a_float(base, device):
    merged = spool.merge_pairs([spool.sort_blocks(X, descending=True, index_base=base)])
    assert (spool.unpack_pairs(merged, 5, "indices") - base).tolist() == [1, 4, 0, 2, 3]


def test_the_stages_equal_topk_at_every_tile_size(device):
    x = rng.choice(np.float32([-np.inf, -np.inf, 0, 1, 2]), (2, 36))
    k = 30

    @spool.jit
    def best_of(tile, base):
        blocks = spool.sort_blocks(tile, descending=True, index_base=base)
        # Without the tile's padding, whose indices run on into the next tile.
        return spool.merge_pairs([spool.merge_pairs([blocks], tile.shape[1])], k)

    for size in range(1, 37):
        runs = [best_of(x[:, at : at + size], at) for at in range(0, 36, size)]
        while len(runs) > 1:
            runs = [spool.merge_pairs(runs[at : at + 4], k) for at in range(0, len(runs), 4)]
        for field, expected in enumerate(spool.topk(x, k)):
            assert_array_equal(spool.unpack_pairs(runs[0], k, field), expected)


def test_ascending_stages_put_nan_first(device):
    x = np.float32([1, np.nan, 0])
    assert spool.unpack_pairs(spool.sort_blocks(x), 3, "indices").tolist() == [1, 2, 0]
    assert spool.argsort(x).tolist() == [2, 0, 1]


def test_the_axis_keeps_its_name():
    x = spool.tensor(floats(4, 3), axes=("n", None))
    pairs = spool.merge_pairs([spool.sort_blocks(x, "n")], 2, "n")
    for result in (*spool.sort(x, "n"), spool.argsort(x), *spool.topk(x, 2, "n"), pairs):
        assert result.axes == ("n", None)
    assert pairs.shape == (4, 3)


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda: spool.topk(X, 0), "topk: k is 0"),
        (lambda: spool.topk(X, 6), r"topk: k is 6.*\(size 5\)"),
        (lambda: spool.merge_pairs([X, X]), "merge_pairs: the last record has no index"),
        (lambda: spool.unpack_pairs(X[:4], 3, "keys"), "does not hold 3 records"),
        (lambda: spool.unpack_pairs(np.zeros(2), 1, "keys"), "must hold f32"),
    ],
)
def test_refusals(operation, message):
    with pytest.raises(spool.Error, match=message):
        operation()
