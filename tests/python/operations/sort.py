import numpy as np

from operations.case import Case

rng = np.random.default_rng(14)
SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, -1e-45, 1, 1]


def floats(*shape, dtype=np.float32):
    """With ties, and all that is hard to compare."""
    x = rng.standard_normal(shape)
    return np.where(rng.random(shape) < 0.3, rng.choice(SPECIAL, shape), x).astype(dtype)


def integers(dtype, *shape):
    info = np.iinfo(dtype)
    x = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
    return np.where(
        rng.random(shape) < 0.3, rng.choice(np.array([info.min, info.max, 0], dtype), shape), x
    )


def order(x, axis=-1, descending=False):
    if not descending:
        return np.argsort(x, axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(order(np.flip(x, axis), axis), axis)


def first(x, k, axis=-1, descending=True):
    positions = np.take(order(x, axis, descending), np.arange(k), axis)
    return np.take_along_axis(x, positions, axis), positions


def ordered(x, axis=-1, descending=False):
    return first(x, x.shape[axis], axis, descending)


def records(keys, indices):
    words = np.stack([keys.astype(np.float32).view(np.uint32), indices.astype(np.uint32)], -1)
    return words.reshape(*keys.shape[:-1], -1).view(np.float32)


def blocks(x, axis, descending, base):
    x = np.moveaxis(x if descending else -x, axis, -1)
    x = np.pad(x, [(0, 0), (0, -x.shape[-1] % 32)], constant_values=-np.inf)
    keys, positions = ordered(x.reshape(len(x), -1, 32), -1, True)
    positions += base + np.arange(0, x.shape[-1], 32)[:, None]
    return np.moveaxis(records(keys.reshape(x.shape), positions.reshape(x.shape)), -1, axis)


KEYS = floats(3, 20)
TIES = rng.integers(-1, 2, (40, 3))
HOLES = np.where(TIES == 0, np.nan, TIES)
RUNS = [
    records(keys, at + base) for base in (10, 0) for keys, at in [first(KEYS[:, base:][:, :10], 10)]
]

CASES = [
    *(
        Case("sort", (floats(3, size), -1, descending), expected=ordered)
        for size in (0, 1, 9, 33, 300)
        for descending in (False, True)
    ),
    *(
        Case("sort", (floats(40, 3, dtype=dtype), 0), expected=ordered)
        for dtype in (np.float16, np.float64)
    ),
    *(
        Case("argsort", (integers(dtype, 2, 70), 1, descending), expected=order)
        for dtype in (np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64)
        for descending in (False, True)
    ),
    Case("argsort", (floats(40) > 0,), expected=order),
    *(
        Case("topk", (floats(500, 2), k, 0, largest), expected=first)
        for k in (1, 2, 33, 500)
        for largest in (False, True)
    ),
    Case("topk", (np.arange(300) // 2, 7), expected=first),
    Case("sort_blocks", (floats(3, 70), 1, True, 1 << 25), expected=blocks),
    Case("sort_blocks", (floats(32, 2), 0, False, 0), expected=blocks),
    Case("merge_pairs", (RUNS,), expected=lambda _: records(*first(KEYS, 20))),
    Case("merge_pairs", (RUNS, 7), expected=lambda *_: records(*first(KEYS, 7))),
    Case(
        "unpack_pairs", (RUNS[1], 4, "keys", True), expected=lambda *_: -first(KEYS[:, :10], 4)[0]
    ),
    Case("unpack_pairs", (RUNS[1], 4, "indices"), expected=lambda *_: first(KEYS[:, :10], 4)[1]),
    *(
        Case("searchsorted", (np.sort(a), v, side), expected=np.searchsorted)
        for side in ("left", "right")
        for a, v in [
            *((floats(size), floats(4, 20)) for size in (0, 1, 2, 7, 64, 300)),
            (floats(9), floats(0)),
            (floats(9), 1),
            (integers(np.uint64, 50), integers(np.uint64, 50)),
            (np.arange(5), 1.5),
            (np.arange(5, dtype=np.uint8), np.array(256)),
        ]
    ),
    *(Case("unique", (x,), expected=np.unique) for x in (TIES, TIES > 0, TIES[:0], HOLES)),
    *(Case("unique", (TIES, a), expected=lambda x, a: np.unique(x, axis=a)) for a in (0, -1)),
    *(Case("unique_all", (x,), expected=np.unique_all) for x in (TIES, HOLES)),
    Case("unique_all", (TIES, 0), expected=lambda x, a: np.unique(x, True, True, True, a)),
]
