"""The operations of networks, spelled out in NumPy. Every tensor is laid out as in PyTorch."""

import itertools
import math

import numpy as np


def softmax(x, axis=-1):
    top = x.max(axis, keepdims=True)
    powers = np.exp(x - np.where(np.isfinite(top), top, 0))
    return powers / np.maximum(powers.sum(axis, keepdims=True), np.finfo(x.dtype).tiny)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x):
    return x * (1 + np.vectorize(math.erf, [x.dtype])(x / math.sqrt(2))) / 2


def standardized(x, axes=-1, epsilon=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def rms_norm(x, axes=-1, epsilon=2**-23):
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + epsilon)


def windows(x, kernel, stride=1, padding=0, dilation=1, fill=0):
    """[batch, channel, space..., tap...]."""
    rank = len(kernel)
    x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * rank, constant_values=fill)
    spans = [(size - 1) * dilation + 1 for size in kernel]
    every = np.lib.stride_tricks.sliding_window_view(x, spans, range(2, 2 + rank))
    return every[..., *[slice(None, None, stride)] * rank, *[slice(None, None, dilation)] * rank]


def per_channel(vector, x):
    return vector.reshape(-1, *[1] * (x.ndim - 2))


def conv(x, weights, bias=None, groups=1, **window):
    space, taps = "xyz"[: x.ndim - 2], "ijk"[: x.ndim - 2]
    seen = np.split(windows(x, weights.shape[2:], **window), groups, 1)
    equation = f"bc{space}{taps},oc{taps}->bo{space}"
    y = np.concatenate(
        [np.einsum(equation, *pair) for pair in zip(seen, np.split(weights, groups), strict=True)],
        1,
    )
    return y if bias is None else y + per_channel(bias, y)


def conv_transpose(x, weights, bias, stride, padding):
    space, kernel = np.array(x.shape[2:]), weights.shape[2:]
    y = np.zeros((len(x), weights.shape[1], *((space - 1) * stride + kernel)), x.dtype)
    for tap in itertools.product(*map(range, kernel)):
        places = [slice(at, at + n * stride, stride) for at, n in zip(tap, space, strict=True)]
        y[..., *places] += np.einsum("bc...,co->bo...", x, weights[..., *tap])
    return y[..., *[slice(padding, -padding or None)] * len(kernel)] + per_channel(bias, y)


def rotary(x, positions, base=10000.0, interleaved=False):
    pairs = x.shape[-1] // 2
    turns = np.exp(1j * np.asarray(positions)[..., None] / base ** (np.arange(pairs) / pairs))
    real, imaginary = (np.s_[::2], np.s_[1::2]) if interleaved else (np.s_[:pairs], np.s_[pairs:])
    turned = (x[..., real] + 1j * x[..., imaginary]) * turns
    y = np.empty_like(x)
    y[..., real], y[..., imaginary] = turned.real, turned.imag
    return y


def attention(q, k, v, mask=None, causal=False, scale=None):
    if q.ndim > 2:
        k, v = (np.repeat(each, q.shape[-3] // k.shape[-3], -3) for each in (k, v))
    scores = q @ k.swapaxes(-1, -2) * (scale or q.shape[-1] ** -0.5)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal:
        queries, keys = scores.shape[-2:]
        scores = np.where(np.tri(queries, keys, keys - queries, bool), scores, -np.inf)
    return softmax(scores) @ v


def lstm(x, w_ih, w_hh, h=None, c=None, b_ih=0, b_hh=0):
    zero = np.zeros((*x.shape[1:-1], w_hh.shape[1]), x.dtype)
    h, c, steps = zero if h is None else h, zero if c is None else c, []
    for row in x:
        i, f, g, o = np.split(row @ w_ih.T + b_ih + h @ w_hh.T + b_hh, 4, -1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        steps.append(h := sigmoid(o) * np.tanh(c))
    return np.stack(steps), h, c


def gru(x, w_ih, w_hh, h=None, b_ih=0, b_hh=0):
    h, steps = np.zeros((*x.shape[1:-1], w_hh.shape[1]), x.dtype) if h is None else h, []
    for row in x:
        fed, recurred = np.split(row @ w_ih.T + b_ih, 3, -1), np.split(h @ w_hh.T + b_hh, 3, -1)
        r, z = sigmoid(fed[0] + recurred[0]), sigmoid(fed[1] + recurred[1])
        steps.append(h := (1 - z) * np.tanh(fed[2] + r * recurred[2]) + z * h)
    return np.stack(steps), h


def cross_entropy(logits, labels):
    return -np.log(np.take_along_axis(softmax(logits), labels[..., None], -1)).mean()
