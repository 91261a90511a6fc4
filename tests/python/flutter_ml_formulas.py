"""What each of flutter_ml's opcodes computes, in NumPy's f64, and an engine made of that.

A formula takes its operands in the tape's order and changes the tensors among them in place. The
name of a parameter gives its type, in `CODES`; any other is a tensor.
"""

import inspect
import math
import struct
from io import BytesIO

import numpy as np

from bench.flutter_ml_client import Op

INTEGERS = """row step start end axis split top bottom left right cin cout kh kw stride_h stride_w
    size stride seed order states histories batch heads length dim"""
CODES = {
    **dict.fromkeys(INTEGERS.split(), "<i"),
    **dict.fromkeys(["value", "s", "p", "lo", "hi", "alpha", "keep", "limit", "rate"], "<f"),
    **dict.fromkeys(["lr", "b1", "b2", "eps", "decay", "momentum"], "<f"),
    **dict.fromkeys(["trans_a", "trans_b", "tensor_cores", "training", "plus_one"], "?"),
}
FLOOR = 1e-7


def put(tensor, values):
    tensor.flat = np.broadcast_to(np.ravel(values), tensor.size).copy()


def add(tensor, values):
    if tensor is not None:
        put(tensor, tensor.ravel() + np.ravel(values))


def row_mean(x):
    return x.mean(-1, keepdims=True)


def phi(x):
    return (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def gelu_slope(x):
    return phi(x) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def log_softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def one_hot(ids, count):
    """An id out of range gives a row of zeros."""
    return np.trunc(ids).reshape(-1, 1) == np.arange(count)


def piece(tensor, row, size):
    return tensor.ravel()[row * size : (row + 1) * size]


def divide_backward(a, b, dy, da, db):
    add(da, dy / b)
    add(db, -dy * a / b**2)


def bce(pred, target, loss):
    q = pred.clip(1e-9, 0.999999)
    put(loss, -np.mean(target * np.log(q) + (1 - target) * np.log(1 - q)))


def bce_backward(dloss, pred, target, dpred):
    q = pred.clip(1e-9, 0.999999)
    add(dpred, dloss * (q - target) / (q * (1 - q)))


def mse_backward(dloss, pred, target, dpred):
    if dloss.ndim > 0 and dpred.ndim == 0:
        dloss, dpred = dpred, dloss
    add(dpred, dloss.item() * 2 * (pred.ravel() - target.ravel()) / pred.size)


def adam(w, g, m, v, lr, b1, b2, eps, step, decay):
    put(m, b1 * m + (1 - b1) * g)
    put(v, b2 * v + (1 - b2) * g * g)
    add(w, -lr * m / (1 - b1**step) / (np.sqrt(v / (1 - b2**step)) + eps))
    add(w, -lr * decay * w)


def matmul(a, b, c, trans_a, trans_b, alpha, keep, tensor_cores):
    a, b = a.reshape(len(a), -1), b.reshape(len(b), -1)
    product = (a.T if trans_a else a) @ (b.T if trans_b else b)
    put(c, alpha * product.ravel() + (keep * c.ravel() if keep else 0))


def broadcast_add(a, b, c):
    by_column = b.size == 1 or np.atleast_2d(b).shape == (1, c.shape[1])
    put(c, a.reshape(c.shape) + b.reshape((1, -1) if by_column else (-1, 1)))


def dense_relu(x, w, bias, y, pre):
    put(pre, x @ w + bias)
    put(y, np.maximum(pre, 0))


def unstack(dy, pieces, axis):
    ends = np.cumsum([tensor.size for tensor in pieces])
    for tensor, values in zip(pieces, np.split(dy.copy(), ends[:-1]), strict=True):
        put(tensor, values)


def concatenate_backward(dy, da, db, axis, split):
    first, second = np.hsplit(dy, [da.shape[1]]) if axis else np.split(dy.ravel(), [da.size])
    add(da, first)
    add(db, second)


def windows(x, out, kh, kw, top=0, left=0, stride_h=1, stride_w=1):
    """Flat positions in x, or -1 outside it: [channel, u, v] down and the output's cells across."""
    channels, height, width = (1, 1, *x.shape)[-3:]
    rows, columns = (1, *out)[-2:]
    c, u, v, i, j = np.ogrid[:channels, :kh, :kw, :rows, :columns]
    i, j = i * stride_h + u - top, j * stride_w + v - left
    inside = (i >= 0) & (i < height) & (j >= 0) & (j < width)
    return np.where(inside, (c * height + i) * width + j, -1).reshape(-1, rows * columns)


def gather(x, at, outside=0):
    return np.append(x, outside)[at]


def scatter(dx, at, values):
    at, values = np.broadcast_arrays(at.astype(int), values)
    add(dx, np.bincount(at[at >= 0], values[at >= 0], dx.size))


def unpadded(x, kh, kw):
    return windows(x, (x.shape[-2] - kh + 1, x.shape[-1] - kw + 1), kh, kw)


def pooled(x, y, size, stride):
    return windows(x, y.shape, size if x.ndim == 2 else 1, size, 0, 0, stride, stride)


def conv(x, w, bias, y, cin, cout, kh, kw, top, left, stride_h, stride_w):
    at = windows(x, y.shape, kh, kw, top, left, stride_h, stride_w)
    put(y, w.reshape(cout, -1) @ gather(x, at) + bias.reshape(-1, 1))


def conv_input(dy, w, dx, cin, cout, kh, kw, top, left, stride_h, stride_w):
    at = windows(dx, dy.shape, kh, kw, top, left, stride_h, stride_w)
    scatter(dx, at, w.reshape(cout, -1).T @ dy.reshape(cout, -1))


def conv_weight(x, dy, dw, dbias, cin, cout, kh, kw, top, left, stride_h, stride_w):
    at = windows(x, dy.shape, kh, kw, top, left, stride_h, stride_w)
    add(dw, dy.reshape(cout, -1) @ gather(x, at).T)
    add(dbias, dy.reshape(cout, -1).sum(1))


def max_pool(x, y, idx, size, stride):
    at = pooled(x, y, size, stride)
    cells = np.fmax(gather(x, at, -np.inf), -np.inf)
    put(y, cells.max(0))
    put(idx, np.where(cells.max(0) > -np.inf, at[cells.argmax(0), np.arange(y.size)], -1))


def normalize(x, gamma, beta, y, mean, rstd, centre, variance, eps):
    """Has a statistic for each row of x."""
    put(mean, centre)
    put(rstd, 1 / np.sqrt(variance + eps))
    put(y, standardized(x, mean, rstd) * gamma + beta)


def standardized(x, mean, rstd):
    return (x.reshape(mean.size, -1) - mean.reshape(-1, 1)) * rstd.reshape(-1, 1)


def batch_norm(x, gamma, beta, run_mean, run_var, y, mean, rstd, momentum, eps, training):
    rows, used = x.reshape(len(x), -1), (run_mean, run_var)
    if training:
        own = rows.mean(1), rows.var(1)
        for running, current in zip(used, own, strict=True):
            put(running, momentum * running + (1 - momentum) * current)
        used = own if x.ndim == 3 else used
    normalize(x, gamma[:, None], beta[:, None], y, mean, rstd, *used, eps)


def batch_norm_backward(dy, x, gamma, mean, rstd, dx, dgamma, dbeta):
    dy = dy.reshape(mean.size, -1)
    add(dx, dy * (gamma * rstd)[:, None])
    add(dgamma, (dy * standardized(x, mean, rstd)).sum(1))
    add(dbeta, dy.sum(1))


def layer_norm(x, gamma, beta, y, mean, rstd, eps):
    normalize(x, gamma, beta, y, mean, rstd, x.mean(1), x.var(1), eps)


def layer_norm_backward(dy, x, gamma, mean, rstd, dx, dgamma, dbeta):
    h, z = dy * gamma, standardized(x, mean, rstd)
    add(dx, rstd[:, None] * (h - row_mean(h) - z * row_mean(h * z)))
    add(dgamma, (dy * z).sum(0))
    add(dbeta, dy.sum(0))


def rms_norm(x, w, y, rstd, eps, plus_one):
    put(rstd, 1 / np.sqrt(row_mean(x * x) + eps))
    put(y, x * rstd.reshape(-1, 1) * (1 if w is None else w + plus_one))


def rms_norm_backward(dy, x, w, rstd, dx, dw, plus_one):
    h, z = dy * (1 if w is None else w + plus_one), x * rstd.reshape(-1, 1)
    add(dx, rstd.reshape(-1, 1) * (h - z * row_mean(h * z)))
    add(dw, (dy * z).sum(0))


def dropout(x, y, mask, rate, seed):
    h = np.arange(x.size, dtype=np.uint32) * np.uint32(0x853C49E6) + np.uint32(seed % 2**32)
    h = (h ^ h >> 13) * np.uint32(0x00815451)
    kept = ((h ^ h >> 11) % 2**24) / 2**24 >= rate
    put(y, np.where(kept, x / (1 - rate), 0))
    put(mask, kept / (1 - rate))


def history(states):
    return states.astype(int) @ 2 ** np.arange(states.shape[-1])[::-1]


def markov_count(seq, counts, order, states):
    for i in range(seq.size - order):
        counts[history(seq[i : i + order]) * states + int(seq[i + order])] += 1


def markov_normalize(counts, probs, histories, states):
    rows = counts[: histories * states].reshape(histories, states)
    sums = rows.sum(1, keepdims=True)
    put(probs[: rows.size], np.where(sums > 0, rows / sums, 1 / states))


def causal(x, length, masked):
    return np.where(np.tri(length), x.reshape(-1, length, length), masked)


def rope(write, sign):
    def formula(x, cos, sin, y, batch, length, heads, dim):
        half, shape = dim // 2, (batch, length, heads, dim)
        a, b, _ = np.split(x.reshape(shape), [half, 2 * half], -1)
        c, s = cos[:length, None, :half], sign * sin[:length, None, :half]
        write(y.reshape(shape)[..., : 2 * half], np.concatenate([a * c - b * s, b * c + a * s], -1))

    return formula


def cross_entropy_backward(dloss, logits, labels, dlogits):
    slope = np.exp(log_softmax(logits)) - one_hot(labels, logits.shape[1])
    add(dlogits, dloss.reshape(-1, 1) * slope)


# These take their tensors flat.
FLAT = {
    Op.COPY: lambda x, y: put(y, x),
    Op.FILL: lambda y, value: put(y, value),
    Op.ZERO_GRAD: lambda y: put(y, 0),
    Op.ADD: lambda a, b, c: put(c, a + b),
    Op.ADD_INTO: lambda src, dst: add(dst, src),
    Op.ADD_SCALAR: lambda x, y, s: put(y, x + s),
    Op.SUBTRACT: lambda a, b, c: put(c, a - b),
    Op.SUBTRACT_INTO: lambda src, dst: add(dst, -src),
    Op.MULTIPLY: lambda a, b, c: put(c, a * b),
    Op.MULTIPLY_BACKWARD: lambda dy, other, dx: add(dx, dy * other),
    Op.DIVIDE: lambda a, b, c: put(c, a / b),
    Op.DIVIDE_BACKWARD: divide_backward,
    Op.EXP_ELEMENTWISE: lambda x, y: put(y, np.exp(x)),
    Op.EXP_BACKWARD: lambda dy, y, dx: add(dx, dy * y),
    Op.LOG_ELEMENTWISE: lambda x, y: put(y, np.log(np.maximum(x, FLOOR))),
    Op.LOG_BACKWARD: lambda dy, x, dx: add(dx, dy / np.maximum(x, FLOOR)),
    Op.ABS_ELEMENTWISE: lambda x, y: put(y, abs(x)),
    Op.ABS_BACKWARD: lambda dy, x, dx: add(dx, dy * np.sign(x)),
    Op.SQRT_ELEMENTWISE: lambda x, y: put(y, np.sqrt(np.maximum(x, FLOOR))),
    Op.SQRT_BACKWARD: lambda dy, y, dx: add(dx, dy / (2 * np.maximum(y, FLOOR))),
    Op.POW_ELEMENTWISE: lambda x, y, p: put(y, x**p),
    Op.POW_BACKWARD: lambda dy, x, dx, p: add(dx, dy * p * x ** (p - 1)),
    Op.CLAMP_ELEMENTWISE: lambda x, y, lo, hi: put(y, np.minimum(hi, np.maximum(lo, x))),
    Op.CLAMP_BACKWARD: lambda dy, x, dx, lo, hi: add(dx, dy * ((lo <= x) & (x <= hi))),
    Op.SCALE_MATRIX: lambda x, y, s: put(y, x * s),
    Op.SCALE_MATRIX_BACKWARD: lambda dy, dx, s: add(dx, dy * s),
    Op.RELU: lambda x, y: put(y, np.maximum(x, 0)),
    Op.RELU_BACKWARD: lambda x, dy, dx: add(dx, np.where(x > 0, dy, 0)),
    Op.SIGMOID: lambda x, y: put(y, 1 / (1 + np.exp(-x))),
    Op.SIGMOID_BACKWARD: lambda y, dy, dx: add(dx, dy * y * (1 - y)),
    Op.TANH: lambda x, y: put(y, np.tanh(x)),
    Op.TANH_BACKWARD: lambda y, dy, dx: add(dx, dy * (1 - y * y)),
    Op.GELU_FORWARD: lambda x, y: put(y, x * phi(x)),
    Op.GELU_BACKWARD: lambda x, dy, dx: add(dx, dy * gelu_slope(x)),
    Op.MSE_LOSS_FORWARD: lambda pred, target, loss: put(loss, np.mean((pred - target) ** 2)),
    Op.BCE_LOSS_FORWARD: bce,
    Op.BCE_LOSS_BACKWARD: bce_backward,
    Op.SGD_UPDATE: lambda w, g, lr: add(w, -lr * g),
    Op.ADAM_UPDATE: adam,
    Op.CLIP_GRAD_VALUE: lambda g, limit: put(g, g.clip(-abs(limit), abs(limit))),
    Op.SUM_REDUCE: lambda x, y: put(y, x.sum()),
    Op.SUM_REDUCE_BACKWARD: lambda dy, dx: add(dx, dy[0]),
    **dict.fromkeys(
        [Op.LOAD_SAMPLE, Op.SLICE_ROW], lambda x, y, row: put(y, piece(x, row, y.size))
    ),
    **dict.fromkeys(
        [Op.STORE_SAMPLE, Op.SLICE_ROW_BACKWARD],
        lambda dy, dx, row: add(piece(dx, row, dy.size), dy),
    ),
    Op.STACK_ROWS: lambda pieces, y, axis: put(y, np.concatenate(pieces, None)),
    Op.STACK_ROWS_BACKWARD: unstack,
    **dict.fromkeys(
        [Op.MAX_POOL_1D_BACKWARD, Op.MAX_POOL_2D_BACKWARD], lambda dy, idx, dx: scatter(dx, idx, dy)
    ),
    Op.DROPOUT_FORWARD: dropout,
    Op.DROPOUT_BACKWARD: lambda dy, mask, dx: add(dx, dy * mask),
    Op.MARKOV_COUNT: markov_count,
    Op.MARKOV_NORMALIZE: markov_normalize,
    Op.MARKOV_PREDICT: lambda hist, probs, y, order, states: put(
        y, probs.reshape(-1, states)[history(hist.reshape(-1, order))]
    ),
    Op.CAUSAL_MASK_FORWARD: lambda x, y, batch, heads, length: put(y, causal(x, length, -10000)),
    Op.CAUSAL_MASK_BACKWARD: lambda dy, dx, batch, heads, length: add(dx, causal(dy, length, 0)),
}
FORMULAS = FLAT | {
    Op.MATMUL: matmul,
    Op.TRANSPOSE: lambda x, y: put(y, x.T),
    Op.BROADCAST_ADD: broadcast_add,
    Op.MATMUL_BIAS_RELU_FORWARD: dense_relu,
    Op.SOFTMAX_FORWARD: lambda x, y: put(y, np.exp(log_softmax(x))),
    Op.SOFTMAX_BACKWARD: lambda dy, y, dx: add(dx, y * (dy - (dy * y).sum(-1, keepdims=True))),
    Op.MSE_LOSS_BACKWARD: mse_backward,
    Op.SUM_REDUCE_COLUMNS: lambda x, y: put(y, x.sum(0)),
    Op.SUM_REDUCE_ROWS: lambda x, y: add(y.ravel()[: len(x)], x.sum(1)[: y.size]),
    Op.EMBEDDING_FORWARD: lambda ids, table, y: put(y, one_hot(ids, len(table)) @ table),
    Op.EMBEDDING_BACKWARD: lambda dy, ids, dtable: add(
        dtable, one_hot(ids, len(dtable)).T @ dy.reshape(ids.size, -1)
    ),
    Op.SLICE_COLUMN: lambda x, y, start, end: put(y, x[:, start:end]),
    Op.SLICE_COLUMN_BACKWARD: lambda dy, dx, start, end: add(dx[:, start:end], dy),
    Op.CONCATENATE: lambda a, b, y, axis: put(y, np.concatenate([a, b], 1 if axis else None)),
    Op.CONCATENATE_BACKWARD: concatenate_backward,
    Op.PAD2D: lambda x, y, top, bottom, left, right: put(
        y, gather(x, windows(x, y.shape, 1, 1, top, left))
    ),
    Op.PAD2D_BACKWARD: lambda dy, dx, top, bottom, left, right: scatter(
        dx, windows(dx, dy.shape, 1, 1, top, left), dy.ravel()
    ),
    Op.CONV2D_FORWARD: lambda x, k, y: put(y, k.ravel() @ gather(x, unpadded(x, *k.shape))),
    Op.CONV2D_BACKWARD_INPUT: lambda dy, k, dx: scatter(
        dx, unpadded(dx, *k.shape), np.outer(k, dy)
    ),
    Op.CONV2D_BACKWARD_KERNEL: lambda x, dy, dk: add(
        dk, gather(x, unpadded(x, *dk.shape)) @ dy.ravel()
    ),
    Op.CONV2D_MULTI_FORWARD: conv,
    Op.CONV2D_MULTI_BACKWARD_INPUT: conv_input,
    Op.CONV2D_MULTI_BACKWARD_WEIGHT: conv_weight,
    Op.IM2COL: lambda x, y, kh, kw: put(y, gather(x, unpadded(x, kh, kw))),
    Op.COL2IM: lambda dy, dx, kh, kw: scatter(dx, unpadded(dx, kh, kw), dy),
    Op.MAX_POOL_1D_FORWARD: max_pool,
    Op.MAX_POOL_2D_FORWARD: max_pool,
    Op.AVG_POOL_2D_FORWARD: lambda x, y, size, stride: put(
        y, gather(x, pooled(x, y, size, stride)).mean(0)
    ),
    Op.AVG_POOL_2D_BACKWARD: lambda dy, dx, size, stride: scatter(
        dx, pooled(dx, dy, size, stride), dy.ravel() / size**2
    ),
    Op.GLOBAL_AVG_POOL_FORWARD: lambda x, y: put(y, x.mean(0)),
    Op.GLOBAL_AVG_POOL_BACKWARD: lambda dy, dx: add(dx, np.tile(dy.ravel() / len(dx), len(dx))),
    Op.BATCH_NORM_1D_FORWARD: batch_norm,
    Op.BATCH_NORM_1D_BACKWARD: batch_norm_backward,
    Op.BATCH_NORM_2D_FORWARD: batch_norm,
    Op.BATCH_NORM_2D_BACKWARD: batch_norm_backward,
    Op.LAYER_NORM_FORWARD: layer_norm,
    Op.LAYER_NORM_BACKWARD: layer_norm_backward,
    Op.RMS_NORM_FORWARD: rms_norm,
    Op.RMS_NORM_BACKWARD: rms_norm_backward,
    Op.ROPE_FORWARD: rope(put, 1),
    Op.ROPE_BACKWARD: rope(add, -1),
    Op.CROSS_ENTROPY_FORWARD: lambda logits, labels, loss: put(
        loss, -log_softmax(logits)[one_hot(labels, logits.shape[1])]
    ),
    Op.CROSS_ENTROPY_BACKWARD: cross_entropy_backward,
    Op.ARGMAX_FORWARD: lambda x, y: put(y, x.argmax(1)),
}
LABELS = {op: list(inspect.signature(formula).parameters) for op, formula in FORMULAS.items()}


def decode(tape):
    """Each instruction's offset, opcode, and operands by label."""
    stream = BytesIO(tape)

    def number(code):
        return struct.unpack(code, stream.read(struct.calcsize(code)))[0]

    def operand(label):
        if label == "pieces":
            return [operand("piece") for _ in range(number("<i"))]
        return number(CODES[label]) if label in CODES else stream.read(number("<H")).decode()

    while (offset := stream.tell()) < len(tape):
        op = Op(number("<i"))
        yield offset, op, {label: operand(label) for label in LABELS[op]}


class Formulas:
    """Has the methods of `Engine`. It checks nothing, and discards writes to absent tensors."""

    def __init__(self):
        self.tensors = {}

    def load(self, name, data):
        self.tensors[name] = np.array(data, np.float32).astype(np.float64, order="C")

    def retrieve(self, name):
        return self.tensors[name].astype(np.float32)

    def free(self, name):
        self.tensors.pop(name, None)

    def names(self):
        return sorted(self.tensors, key=str.encode)

    def init_random(self, name, scale, seed):
        h = np.arange(self.tensors[name].size, dtype=np.uint32) ^ np.uint32(seed % 2**32)
        h = (h ^ h >> 16) * np.uint32(0x7FEB352D)
        h = (h ^ h >> 15) * np.uint32(0x846CA68B)
        put(self.tensors[name], (2.0 * (h ^ h >> 16) / (2**32 - 1) - 1) * scale)

    def run(self, tape):
        for _, op, operands in decode(tape):
            with np.errstate(all="ignore"):
                FORMULAS[op](*(self.find(operand, op in FLAT) for operand in operands.values()))

    def find(self, operand, flat):
        if isinstance(operand, list):
            return [self.find(name, flat) for name in operand]
        if not isinstance(operand, str):
            return operand
        tensor = self.tensors.get(operand)
        return tensor.ravel() if flat and tensor is not None else tensor
