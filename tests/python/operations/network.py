from functools import partial

import numpy as np

import formulas as f
from operations.case import Case

rng = np.random.default_rng(0)
close = partial(Case, tolerance=2e-5)
LABELS, SHARES = np.array([2, 7, 0, 2]), np.float32([0.5, 1, 3])


def r(*shape):
    return rng.standard_normal(shape, np.float32)


def batch_norm(x, mean, variance, scale, bias):
    return (x - mean[:, None]) / np.sqrt(variance[:, None] + 1e-5) * scale[:, None] + bias[:, None]


def batch_training(x, mean, variance, scale, bias):
    return (
        f.standardized(x, (0, 2)) * scale[:, None] + bias[:, None],
        0.9 * mean + 0.1 * x.mean((0, 2)),
        0.9 * variance + 0.1 * x.var((0, 2), ddof=1),
    )


def weighted_cross_entropy(logits, labels, weight):
    losses = -np.log(f.softmax(logits))[np.arange(len(labels)), labels]
    return np.average(losses, weights=weight[labels])


def paged_append(cache, src, table, block_size, start):
    tokens = np.arange(start + src.shape[-2])
    slots = table[..., tokens // block_size] * block_size + tokens % block_size
    cache = cache.copy()
    cache[slots[..., start:]] = src.swapaxes(-2, -3)
    return cache, cache[slots].swapaxes(-2, -3)


def backward_gru(x, w_ih, w_hh):
    output, hidden = f.gru(x.swapaxes(0, 1)[::-1], w_ih, w_hh)
    return output[::-1].swapaxes(0, 1), hidden


IMAGE = r(2, 4, 7, 6)
NORM = r(5, 3, 4), r(3), abs(r(3)), r(3), r(3)
Q, K, V = r(2, 4, 3, 8), r(2, 2, 5, 8), r(2, 2, 5, 6)
SEEN = np.tri(3, 5, -1, bool)  # The first query sees nothing.
B1, B2 = r(12), r(12)

CASES = [
    close("softmax", (r(3, 5) * 30,), {"axis": 0}, lambda x: f.softmax(x, 0)),
    close("softmax", (r(0, 5),), {}, lambda x: x),
    close("log_softmax", (r(3, 5),), {}, lambda x: np.log(f.softmax(x))),
    close("linear", (r(2, 3, 5), r(4, 5), r(4)), {}, lambda x, w, b: x @ w.T + b),
    close("linear", (r(5), r(4, 5)), {}, lambda x, w: w @ x),
    close("linear", (r(0, 5), r(4, 5), r(4)), {}, lambda x, w, b: x @ w.T + b),
    close("layer_norm", (r(3, 7),), {}, f.standardized),
    close(
        "layer_norm",
        (r(2, 3, 4), r(3, 4), r(3, 4)),
        {},
        lambda x, w, b: f.standardized(x, (1, 2)) * w + b,
    ),
    close(
        "layer_norm", (r(5, 3), r(5)), {"axis": 0}, lambda x, w: f.standardized(x, 0) * w[:, None]
    ),
    close("rms_norm", (r(3, 7), r(7)), {}, lambda x, w: f.rms_norm(x) * w),
    Case(
        "rms_norm",
        (np.float16(r(3, 7) * 999),),
        {},
        lambda x: np.float16(f.rms_norm(np.float32(x))),
        2e-3,
    ),
    close("rms_norm", (r(3, 7) / 1e4,), {}, f.rms_norm),
    close("rms_norm", (np.float64(r(3, 7)) / 1e8,), {}, partial(f.rms_norm, epsilon=2**-52)),
    close("rms_norm", (r(3, 7),), {"eps": 0.5}, partial(f.rms_norm, epsilon=0.5)),
    close("batch_norm", NORM, {}, batch_norm),
    close("batch_norm", NORM[:3], {}, lambda *all: batch_norm(*all, *np.float32([[1], [0]]))),
    close("batch_norm_with_statistics", NORM, {"training": True}, batch_training),
    close("batch_norm_with_statistics", NORM, {}, lambda *all: (batch_norm(*all), *all[1:3])),
    Case("dropout", (r(3, 4), 0.0), {}, lambda x, p: x),
    close("dropout", (r(3, 4), 1.0), {"key": 7}, lambda x, p: 0 * x),
    close(
        "conv",
        (IMAGE, r(5, 4, 3, 2)),
        {"stride": 2, "padding": 1},
        partial(f.conv, stride=2, padding=1),
    ),
    close(
        "conv",
        (IMAGE, r(12, 2, 2, 2)),
        {"dilation": 2, "groups": 2, "bias": B1},
        partial(f.conv, bias=B1, groups=2, dilation=2),
    ),
    close("conv", (r(3, 9), r(2, 3, 4)), {}, lambda x, w: f.conv(x[None], w)[0]),
    close(
        "conv_transpose",
        (IMAGE, r(4, 12, 3, 3)),
        {"stride": 2, "padding": 1, "bias": B1},
        partial(f.conv_transpose, bias=B1, stride=2, padding=1),
    ),
    Case(
        "max_pool",
        (IMAGE, 3),
        {"stride": 2, "padding": 1},
        lambda x, _: f.windows(x, (3, 3), 2, 1, fill=-np.inf).max((4, 5)),
    ),
    Case("max_pool", (r(9), 2), {"axes": 0}, lambda x, _: np.maximum(x[1::2], x[:-1:2])),
    close(
        "avg_pool",
        (IMAGE, (3, 2)),
        {"stride": 1, "padding": 1},
        lambda x, k: f.windows(x, k, 1, 1).mean((4, 5)),
    ),
    close("avg_pool", (IMAGE, 2), {}, lambda x, _: f.windows(x, (2, 2), 2).mean((4, 5))),
    close("rotary", (Q,), {}, lambda x: f.rotary(x, np.arange(3))),
    close(
        "rotary",
        (Q, np.array(9)),
        {"interleaved": True, "base": 50.0},
        lambda x, n: f.rotary(x, n + np.arange(3), 50, True),
    ),
    close("rotary", (Q, np.array([5, 0, 2, 7])), {"axis": 1}, lambda x, n: f.rotary(x, n[:, None])),
    close("rotary", (Q, rng.integers(0, 9, (2, 1, 3))), {}, f.rotary),
    close("attention", (Q, K, V), {}, f.attention),
    close(
        "attention",
        (Q, K, V, r(4, 1, 5)),
        {"causal": True, "scale": 0.5},
        partial(f.attention, causal=True, scale=0.5),
    ),
    close("attention", (Q, K, V, SEEN), {}, f.attention),
    close(
        "attention",
        (r(5, 4), r(3, 4), r(3, 2)),
        {"causal": True},
        partial(f.attention, causal=True),
    ),
    close(
        "attention",
        (r(2, 3, 2, 4, 4), r(2, 3, 1, 5, 4), r(2, 3, 1, 5, 2), r(3, 1, 1, 5)),
        {},
        f.attention,
    ),
    Case("paged_append", (r(12, 2, 3), r(2, 4, 3), np.array([3, 0, 2]), 3, 2), {}, paged_append),
    Case(
        "paged_append",
        (r(12, 2, 3), r(2, 2, 2, 3), np.array([[3, 0], [1, 2]]), 3, 3),
        {},
        paged_append,
    ),
    Case("paged_append", (r(12, 2, 3), r(1, 2, 2, 3), np.array([[3, 0]]), 3, 3), {}, paged_append),
    close(
        "lstm",
        (r(5, 2, 4), r(12, 4), r(12, 3), r(2, 3), r(2, 3)),
        {"bias_ih": B1, "bias_hh": B2},
        partial(f.lstm, b_ih=B1, b_hh=B2),
    ),
    close("lstm", (r(5, 4), r(12, 4), r(12, 3)), {}, f.lstm),
    close(
        "gru",
        (r(5, 2, 3), r(12, 3), r(12, 4), r(2, 4)),
        {"bias_ih": B1, "bias_hh": B2},
        partial(f.gru, b_ih=B1, b_hh=B2),
    ),
    close("gru", (r(2, 5, 3), r(12, 3), r(12, 4)), {"axis": 1, "reverse": True}, backward_gru),
    close("cross_entropy", (r(2, 3, 5), rng.integers(0, 5, (2, 3), np.uint8)), {}, f.cross_entropy),
    close("cross_entropy", (r(4, 3), LABELS % 3, SHARES), {}, weighted_cross_entropy),
    close(
        "cross_entropy",
        (r(4, 3), LABELS),
        {"ignore_index": 7},
        lambda x, labels: f.cross_entropy(x[labels != 7], labels[labels != 7]),
    ),
    close(
        "cross_entropy",
        (r(4, 3), LABELS % 3),
        {"label_smoothing": 0.25},
        lambda x, labels: 0.75 * f.cross_entropy(x, labels) - 0.25 * np.log(f.softmax(x)).mean(),
    ),
    close(
        "cross_entropy",
        (r(4, 3), f.softmax(r(4, 3))),
        {},
        lambda x, chances: -(np.log(f.softmax(x)) * chances).sum(-1).mean(),
    ),
    close(
        "bce",
        (r(3, 4) * 30, rng.random((3, 4), np.float32)),
        {},
        lambda x, target: (np.logaddexp(0, x) - x * target).mean(),
    ),
    close("mse", (r(3, 4), r(3, 4)), {}, lambda a, b: ((a - b) ** 2).mean()),
    close("l1", (r(3, 4), r(3, 4)), {}, lambda a, b: abs(a - b).mean()),
]
