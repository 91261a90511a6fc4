import numpy as np

from operations.case import Case

rng = np.random.default_rng(12)

# The magnitudes, in the order of their codes.
GRIDS = {
    "e4m3": np.array(
        [(code % 8 + 8 * (code >= 8)) * 2.0 ** (max(code // 8, 1) - 10) for code in range(127)]
    ),
    "e2m1": np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6]),
}


def quantized(x, scale, zero=None, axis=-1):
    y = x * np.expand_dims(scale, axis) + (0 if zero is None else np.expand_dims(zero, axis))
    info = np.iinfo(np.int8 if zero is None else np.uint8)
    return np.clip(np.rint(np.nan_to_num(y)), info.min, info.max).astype(info.dtype)


def encoded_block(block, grid, rounding):
    largest, top = np.abs(block).max(), grid[-1]
    if np.isnan(largest):
        return np.full(len(block), 0x7F if top == 448 else 7), 255
    if rounding == "down":
        e = max(0, int(np.float32(largest).view(np.uint32) >> 23) - int(np.log2(top)))
    else:
        e = next((e for e in range(255) if largest <= top * 2.0 ** (e - 127)), 254)
    gaps = np.abs(np.minimum(np.abs(block) * 2.0 ** (127 - e), top)[:, None] - grid)
    codes = np.argmin((gaps > gaps.min(1, keepdims=True)) * 2 + np.arange(len(grid)) % 2, 1)
    return codes + np.signbit(block) * (0x80 if top == 448 else 8), e


def encoded(x, form="e4m3", rounding="down", axis=-1):
    rows = [
        [encoded_block(row[at : at + 32], GRIDS[form], rounding) for at in range(0, len(row), 32)]
        for row in np.moveaxis(x, axis, -1).astype(np.float64)
    ]
    codes = np.moveaxis([np.concatenate([codes for codes, _ in row]) for row in rows], -1, axis)
    scales = np.moveaxis([[e for _, e in row] for row in rows], -1, axis)
    if form == "e2m1":
        codes = np.pad(codes, [(0, 0), (0, codes.shape[1] % 2)])
        codes = codes[:, ::2] + 16 * codes[:, 1::2]
    return codes.astype(np.uint8), scales.astype(np.uint8)


def decoded(codes, scales, form, axis):
    grid = np.append(GRIDS[form], [np.nan] if form == "e4m3" else [])
    if form == "e2m1":
        codes = np.stack([codes % 16, codes // 16], -1).reshape(len(codes), -1)
    factors = np.repeat(np.where(scales == 255, np.nan, 2.0 ** (scales - 127.0)), 32, axis)
    numbers = np.concatenate([grid, -grid])[codes[:, : factors.shape[1]]]
    return (numbers * factors[: len(numbers), : numbers.shape[1]]).astype(np.float32)


def octets(*shape):
    return rng.integers(0, 256, shape, np.uint8)


# Rows of every magnitude, with ties between codes; then blocks that hold something special.
WIDE = (rng.integers(-512, 513, (37, 71)) * 2.0 ** rng.integers(-149, 118, (37, 1))).astype(
    np.float32
)
WIDE[:3, 3] = np.nan, np.inf, -np.finfo(np.float32).max
WIDE[3] = -0.0
HALVES = (
    np.append(rng.integers(-600, 600, 96) / 4, [np.nan, np.inf, -np.inf])
    .astype(np.float32)
    .reshape(3, 33)
)
PER_ROW, PER_COLUMN = np.float32([2, 0.3, -1]), rng.random(33, np.float32)

CASES = [
    Case("quantize", (HALVES, PER_ROW), expected=quantized),
    Case("quantize", (HALVES, PER_COLUMN, PER_COLUMN * 99, 0), expected=quantized),
    Case(
        "dequantize",
        (octets(3, 33), PER_ROW, PER_ROW + 7),
        expected=lambda q, s, z: (q - z[:, None]) * s[:, None],
    ),
    Case("dequantize", (octets(3, 66).view(np.int16), PER_COLUMN), {"axis": 0}, lambda q, s: q * s),
    *(
        Case("quantize_mx", (WIDE, form, rounding, axis), expected=encoded)
        for form in GRIDS
        for rounding in ("down", "up")
        for axis in (0, -1)
    ),
    Case("quantize_mx", (HALVES.astype(np.float16),), expected=encoded),
    Case(
        "dequantize_mx", (octets(5, 70), np.uint8([[0, 127, 255]] * 5), "e4m3", 1), expected=decoded
    ),
    Case("dequantize_mx", (octets(5, 35), octets(5, 3), "e2m1", 1), expected=decoded),
    Case("dequantize_mx", (octets(40, 3), octets(2, 5), "e2m1", 0), expected=decoded),
]
