import numpy as np

import spool
from operations.case import Case

rng = np.random.default_rng(9)


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def indices(size, *shape, dtype=np.int64):
    return rng.integers(-size if np.dtype(dtype).kind == "i" else 0, size, shape).astype(dtype)


def scattered(fold):
    def expected(x, idx, src, axis, *_):
        out = x.copy()
        for at in np.ndindex(idx.shape):
            place = (*at[:axis], idx[at], *at[axis + 1 :])
            out[place] = fold(out[place], src[at] if np.ndim(src) else src)
        return out

    return expected


def added(x, key, values):
    out = x.copy()
    np.add.at(out, key, values)
    return out


def assigned(x, key, values):
    out = x.copy()
    out[key] = values
    return out


def paged(cache, tokens, table, block):
    table = np.broadcast_to(table, (*tokens.shape[:-1], table.shape[-1]))
    return cache[np.take_along_axis(table, tokens // block, -1) * block + tokens % block]


def updated(cache, slots, src):
    rows = cache.reshape(-1, src.size // slots.size)
    used = slots.ravel() >= 0
    return assigned(rows, slots.ravel()[used], src.reshape(slots.size, -1)[used]).reshape(
        cache.shape
    )


def updated_in_strips(cache, slots, src, _):
    blocks, block, strip = *cache.shape[:2], 32 // cache.itemsize
    rows = cache.reshape(blocks, -1, block, strip).swapaxes(1, 2)
    return updated(rows, slots, src).swapaxes(1, 2).reshape(cache.shape)


FOLDS = {
    "replace": lambda _, new: new,
    "add": np.add,
    "multiply": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}
TABLE = floats(5, 7, 3)
SLOTS = np.array([[5, -1, 0], [11, 5, -7]])

CASES = [
    *(
        Case("take", (floats(5, 7, 3), indices(3, 2, 4, dtype=dtype), axis), expected=np.take)
        for axis, dtype in [(0, np.int64), (1, np.int32), (-1, np.uint8), (None, np.uint64)]
    ),
    Case(
        "gather",
        (spool.tensor(TABLE, axes=("a", "b", "c")), {"a": indices(5, 4), "b": indices(7, 2, 1)}),
        expected=lambda _, at: TABLE[at["a"], at["b"]],
    ),
    Case("take", (floats(5, 3), indices(5, 0), 0), expected=np.take),
    Case("take", (floats(33) > 0, indices(33, 9, dtype=np.int16)), expected=np.take),
    *(
        Case(
            "take_along_axis",
            (floats(4, 4, 4).astype(dtype), indices(4, *shape), axis),
            expected=np.take_along_axis,
        )
        for dtype, shape, axis in [
            (np.float32, (9, 4, 4), 0),
            (np.float16, (4, 1, 4), 1),
            (np.int64, (4, 4, 33), -1),
            (np.int8, (4, 4, 0), 2),
        ]
    ),
    Case(
        "take_along_axis", (floats(5, 6), indices(6, 1, 8), 1), expected=lambda x, i, _: x[:1, i[0]]
    ),
    *(
        Case("scatter", (x, indices(4, 3, 9, 2), src, 1, name), expected=scattered(fold))
        for name, fold in FOLDS.items()
        for x, src in [
            (floats(3, 4, 5), floats(4, 9, 3)),
            (indices(99, 3, 4, 5, dtype=np.int32), 3),
        ]
    ),
    Case("scatter", (floats(4), indices(4, 0), floats(0), 0), expected=scattered(np.add)),
    Case(
        "index_put",
        (floats(4, 5, 3), (indices(4, 9), indices(5, 9)), floats(9, 3)),
        expected=assigned,
    ),
    Case("index_put", (floats(4, 5), (indices(4, 9),), 2.5), expected=assigned),
    Case(
        "index_put",
        (floats(3, 2, 3), (indices(3, 31), indices(2, 31)), floats(31, 3)),
        {"accumulate": True},
        added,
    ),
    Case(
        "index_add",
        (floats(3, 4, 20), indices(4, 9), floats(3, 9, 20)),
        {"axis": 1, "alpha": 2},
        lambda x, i, src: added(x, np.s_[:, i], 2 * src),
    ),
    Case("index_add", (indices(9, 4), indices(4, 33), indices(9, 33)), expected=added),
    Case(
        "paged_gather",
        (floats(12, 5), np.array([0, 7, 3, 4]), np.array([2, 0, -1]), 4),
        expected=paged,
    ),
    Case(
        "paged_gather",
        (floats(12, 2, 3), indices(6, 2, 5, dtype=np.uint8), np.array([[3, 1], [0, 2]]), 3),
        expected=paged,
    ),
    Case(
        "paged_gather",
        (floats(12, 2), indices(6, 2, 5, dtype=np.uint8), np.array([3, 1]), 3),
        expected=paged,
    ),
    Case("paged_update", (floats(12, 5), SLOTS, floats(6, 5)), expected=updated),
    Case("paged_update", (floats(3, 4, 2, 5), SLOTS, floats(2, 3, 2, 5)), expected=updated),
    Case(
        "paged_update",
        (floats(3, 4, 1, 16), SLOTS, floats(6, 16), "pa_nz"),
        expected=updated_in_strips,
    ),
    Case(
        "paged_update",
        (floats(3, 4, 2, 8), SLOTS, floats(2, 3, 2, 8), "pa_nz"),
        expected=updated_in_strips,
    ),
    Case("nonzero", (indices(2, 3, 4, 5),), expected=np.nonzero),
    Case("nonzero", (np.array([0, np.nan, -0.0, 1e-45], np.float32),), expected=np.nonzero),
    Case("nonzero", (np.zeros((0, 3)),), expected=np.nonzero),
    Case("get_item", (floats(4, 5, 6), np.s_[-1, None, 4:0:-2]), expected=lambda x, key: x[key]),
    Case(
        "get_item",
        (floats(4, 5, 6), np.s_[indices(4, 2, 3), 1:, indices(6, 3)]),
        expected=lambda x, key: x[key],
    ),
    Case(
        "get_item", (floats(4, 5, 6), np.s_[..., floats(5, 6) > 0]), expected=lambda x, key: x[key]
    ),
    Case("set_item", (floats(4, 5, 6), np.s_[1:3, ..., ::-2], floats(5, 1)), expected=assigned),
    Case("set_item", (floats(4, 5), floats(4, 5) > 0, 0), expected=assigned),
    Case("bincount", (indices(9, 4, 10, dtype=np.uint8).ravel(),), expected=np.bincount),
    Case("bincount", (floats(9) > 0,), expected=np.bincount),
    *(Case("bincount", (np.arange(n), None, 3), expected=np.bincount) for n in (0, 2, 5)),
    Case("bincount", (np.int32([3, 0, 3]), np.array([0.5, 1, 2])), expected=np.bincount),
]
