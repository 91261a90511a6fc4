"""Philox, against the known answers of Random123 and the numbers in PyPTO's manual."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import spool

pytestmark = pytest.mark.usefixtures("device")
ONES = 2**64 - 1
PI = (0x299F31D0_A4093822, 0x85A308D3_243F6A88, 0x03707344_13198A2E)


@pytest.mark.parametrize(
    ("stream", "rounds", "skipped", "words"),
    [
        ((0, 0, 0), 10, 0, "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ((0, 0, 0), 7, 0, "5f6fb709 0d893f64 4f121f81 4f730a48"),
        ((ONES, ONES, ONES), 10, 0, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        ((-1, -1, -1), 7, 0, "5207ddc2 45165e59 4d8ee751 8c52f662"),
        (PI, 10, 0, "d16cfe09 94fdcceb 5001e420 24126ea1"),
        (PI, 7, 0, "4dfccaba 190a87f0 c47362ba b6b5242a"),
        ((1234, 0, 1), 10, 0, "d115a128 52fc7c75 c7f33f17 0f1539db"),
        ((1234, 0, 1), 10, 4, "07129e5f 653d7a73 1d8331c1 86ff06af"),
        ((0, ONES, 0), 10, 4, "844515e1 f08d6eaa 0f19c053 83f875f0"),
    ],
)
def test_known_words(stream, rounds, skipped, words):
    for count in (8, 400):  # The ragged end, and whole vectors.
        drawn = spool.random_bits((count,), *stream, rounds).tolist()
        assert " ".join(f"{word:08x}" for word in drawn[skipped:][:4]) == words


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        ("f32", [0.16898060, 0.97254813, 0.90036285, 0.16582811, 0.14545810, 0.48029935]),
        ("f16", np.array([296, 117, 791, 475]) / 1024),
        ("bf16", np.array([40, 117, 23, 91]) / 128),
    ],
)
def test_known_fractions(dtype, expected):
    drawn = spool.random_uniform((len(expected),), 1234, 0, 1, dtype=dtype)
    assert_allclose(drawn.astype("f64"), expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("draw", [spool.random_uniform, spool.random_normal])
def test_a_tile_continues_the_stream_from_a_run_time_counter(draw):
    tile = spool.jit(lambda start, count: draw((count,), 7, start // 4))
    assert_array_equal(np.concatenate([tile(0, 40), tile(40, 23)]), draw((63,), 7))


def test_categories_have_their_chances():
    chances = np.float32([0.6, 0, 0.1, 0.3])
    logits = spool.log(spool.tensor(chances, axes=("voc",))).broadcast_to({"voc": 4, "n": 20_000})
    drawn = spool.random_categorical(logits, 5, axis="voc")
    assert drawn.axes == ("n",)
    assert_allclose(np.bincount(drawn) / 20_000, chances, rtol=0.05)


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda: spool.random_bits((2,), 0, rounds=8), "random_bits: .*7 or 10 rounds, not 8"),
        (lambda: spool.random_uniform((2,), 0.5), "cannot be a float"),
        (lambda: spool.random_uniform((2,), np.array([1, 2])), "one integer"),
        (lambda: spool.random_uniform((-1, -1), 0), "negative"),
        (lambda: spool.random_normal((2,), 0, dtype="i32"), "gives floats"),
    ],
)
def test_refusals(operation, message):
    with pytest.raises(spool.Error, match=message):
        operation()
