"""Indices and orders on the GPU: the CPU's refusals, and the CPU's bits."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import spool
from support import GPUS, model, normal

pytestmark = pytest.mark.parametrize("gpu", GPUS)
TABLE = normal(5, 8)


def on(device, operation):
    with spool.on_device(device):
        return operation().numpy()


def indices(shape, *bad, dtype=np.int64):
    """Valid ones, but for pairs of a position and an index."""
    result = np.ones(shape, dtype)
    for position, index in bad:
        result[position] = index
    return result


REFUSED = {
    "past the end": lambda: spool.take(TABLE, indices((2, 3), ((1, 0), 5), ((1, 2), 9)), 0),
    "before the start": lambda: spool.take(TABLE, indices(3, (2, -6), dtype=np.int32), 0),
    "high half": lambda: spool.take(TABLE, indices(3, (1, 2**32 + 1)), 0),
    "negative high half": lambda: spool.take(TABLE, indices(3, (1, 1 - 2**32)), 0),
    "first of many": lambda: spool.take(TABLE[0], indices(200_000, (slice(150_001, None), 8)), 0),
    "nothing gathered": lambda: spool.take(TABLE[:, :0], indices(3, (1, 7)), 0),
    "empty table": lambda: spool.take(TABLE[:0], indices(3), 0),
    "never negative": lambda: spool.paged_gather(TABLE, [1, -1], [0, 1], 2),
    "by element": lambda: spool.scatter(TABLE, indices((2, 8), ((0, 7), 5), ((1, 0), 6)), 0, 0),
    "sorted updates": lambda: spool.index_add(TABLE, indices(3000, (2999, -9)), normal(3000, 8)),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_index_is_refused_as_on_the_cpu(gpu, case):
    messages = []
    for device in ("cpu", gpu):
        with pytest.raises(spool.Error, match="out of range") as refusal:
            on(device, REFUSED[case])
        messages.append(str(refusal.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_a_refused_update_changes_no_state(gpu, reduction):
    cache = model(
        f"""cache (float[4, 2] past, int64[n, 1] slots, float[n, 2] rows) => (float[4, 2] present)
            {{ present = ScatterND<reduction = "{reduction}">(past, slots, rows) }}"""
    )
    session = spool.Session(cache, device=gpu, state={"present": "past"})

    def write(*slots):
        feeds = {"slots": np.array(slots)[:, None], "rows": np.ones((len(slots), 2), np.float32)}
        return session.run(["present"], feeds)[0][:, 0]

    write(0, 0)
    with pytest.raises(spool.Error, match="index 4 "):
        write(1, 4)
    assert_array_equal(write(3, 3), np.array([1, 0, 0, 1]) * (2 if reduction == "add" else 1))


def test_updates_are_summed_in_their_order(gpu):
    tokens = np.random.default_rng(0).integers(0, 65, 1024)
    table, rows = normal(65, 128), normal(1024, 128)
    summed = on(gpu, lambda: spool.index_add(table, tokens, rows))
    np.add.at(table, tokens, rows)
    assert_array_equal(summed, table)


def test_gathering_keeps_every_bit(gpu):
    bits = np.uint16([0x7C01, 0xFFFF, 0x8000, 1])
    taken = on(gpu, lambda: spool.take(bits.view(np.float16), [3, 2, 1, 0]))
    assert_array_equal(taken.view(np.uint16), bits[::-1])


@pytest.mark.parametrize("descending", [False, True])
def test_zeros_tie_and_so_do_nans(gpu, descending):
    x = np.float32([0.0, np.nan, -0.0, np.inf, -np.nan, 1e-45, 0.0, -np.inf, -1e-45, np.nan])

    def order():
        return spool.argsort(x, descending=descending)

    assert_array_equal(on(gpu, order), on("cpu", order))
