"""The second reader's primitives, from docs/primitives.md.

Each function takes a launch's tensors and integers, and then its kernel's attributes.
"""

import math

import numpy as np

from .elements import Tensor, apply, cast, evaluate, from_bits, to_bits

PRIMITIVES = {}
# The operator, the same in NumPy, and the fold of nothing.
FOLDS = {
    "sum": ("add", np.add, 0),
    "product": ("mul", np.multiply, 1),
    "max": ("max", np.maximum, -np.inf),
    "min": ("min", np.minimum, np.inf),
}


def primitive(function):
    PRIMITIVES[function.__name__.rstrip("_")] = function
    return function


def wide(tensors):
    return [tensor.wide for tensor in tensors]


def like(tensor, *arrays):
    return [cast(array, tensor.dtype) for array in arrays]


# Elementwise work and movement


@primitive
def map_(inputs, integers, body, rank):
    return evaluate(body, inputs, integers[:rank], integers[rank:])


@primitive
def reduce(inputs, integers, body, rank, fold):
    _, combine, nothing = FOLDS[fold]
    axes = tuple(axis for axis in range(rank) if integers[rank + axis] == 1)
    return [
        cast(combine.reduce(x, axes, keepdims=True, initial=cast(nothing, dtype).wide[()]), dtype)
        for dtype, x in evaluate(body, inputs, integers[:rank], integers[2 * rank :])
    ]


@primitive
def cumulate(inputs, _, axis, fold):
    return like(inputs[0], FOLDS[fold][1].accumulate(inputs[0].wide, axis))


@primitive
def copy(inputs, _, **attributes):
    return [from_bits(to_bits(inputs[0]), attributes["as"])] if attributes else inputs


@primitive
def concat(inputs, _, axis):
    return like(inputs[0], np.concatenate(wide(inputs), axis))


@primitive
def pad(inputs, integers, steps, value):
    [(dtype, x)] = inputs
    padded = cast(np.full(integers[x.ndim :], value), dtype).wide
    places = zip(integers[: x.ndim], x.shape, steps, strict=True)
    padded[np.ix_(*[before + np.arange(size) * step for before, size, step in places])] = x
    return [Tensor(dtype, padded)]


def gathered_places(table, indices, axis, elements=0, negative=None):
    """The row-major index in the table of each element that is gathered; -1 where it is skipped."""
    indices, size = indices.astype(int), table.shape[axis]
    assert np.all(indices < size)
    assert np.all(indices >= {None: -size, "refuse": 0, "skip": -np.inf}[negative])
    places = np.arange(table.size).reshape(table.shape)
    if negative == "skip":
        places, indices = np.insert(places, size, -1, axis), np.maximum(indices, -1)
    if not elements:
        return np.asarray(places.take(indices, axis))
    positions = list(np.indices(indices.shape))
    positions[axis] = indices
    return places[tuple(positions)]


@primitive
def gather(inputs, _, **attributes):
    table, indices = wide(inputs)
    return like(inputs[0], np.append(table, 0)[gathered_places(table, indices, **attributes)])


@primitive
def scatter(inputs, _, fold, **attributes):
    table, indices, updates = wide(inputs)
    dtype, flat = inputs[0].dtype, table.flatten()
    places = gathered_places(table, indices, **attributes)
    for place, update in zip(places.flat, updates.flat, strict=True):
        if place >= 0 and fold == "replace":
            flat[place] = update
        elif place >= 0:
            operands = cast(flat[place], dtype), cast(update, dtype)
            flat[place] = apply(FOLDS[fold][0], dtype, *operands).wide[()]
    return [Tensor(dtype, flat.reshape(table.shape))]


@primitive
def sort(inputs, integers, descending=0):
    def order(row):
        keys = [(1, 0) if x != x else (0, x) for x in row]
        return sorted(range(len(row)), key=keys.__getitem__, reverse=descending != 0)

    return [cast(np.apply_along_axis(order, -1, inputs[0].wide)[..., : integers[0]], "i64")]


# Products


def finish(product, dtype, further, epilogue):
    result = cast(product, dtype)
    return evaluate(epilogue, [result, *further], product.shape) if epilogue else [result]


def out_of_panels(panels, columns, panel_axis=0):
    """[panel, ..., 16] as [..., column]."""
    moved = np.moveaxis(panels, panel_axis, -2)
    return moved.reshape(*moved.shape[:-2], -1)[..., :columns]


def rows_of(a, depth_axes):
    return a.reshape(*a.shape[:-depth_axes], math.prod(a.shape[-depth_axes:]))


@primitive
def matmul(inputs, _, epilogue=None, packed=None):
    a, b = wide(inputs[:2])
    product = a @ (b if packed is None else out_of_panels(b, packed))
    return finish(product, inputs[0].dtype, inputs[2:], epilogue)


@primitive
def matmul_integer(inputs, integers, depth_axes=1, epilogue=None):
    a, b, zero_point = wide(inputs[:3])
    a = rows_of(a, depth_axes)
    b = out_of_panels(b.swapaxes(-1, -2).reshape(*b.shape[:-3], -1, 16), integers[0], -3)
    return finish((a - zero_point) @ b[..., : a.shape[-1], :], "i32", inputs[3:], epilogue)


@primitive
def matmul_blocks(inputs, integers, bits, e2m1=0, may_round=0, depth_axes=1, epilogue=None):
    a, panels = rows_of(inputs[0].wide, depth_axes), inputs[1].wide
    if bits < 16:
        scales, zero_points = np.broadcast_arrays(*wide(inputs[2:4]))
        words = panels.astype(int) @ 256 ** np.arange(4)
        numbers = words[..., None, :] >> np.arange(0, 32, bits)[:, None] & 2**bits - 1
        numbers = from_bits(numbers, "f4e2m1").wide if e2m1 else numbers
        weights = (numbers - zero_points[:, :, None, None]) * scales[:, :, None, None]
        panels = weights.reshape(len(panels), -1, 16)
    product = a @ out_of_panels(panels, integers[0])[: a.shape[-1]]
    return finish(product, inputs[0].dtype, inputs[4 if bits < 16 else 2 :], epilogue)


# Windows


def windows(image, padding, kernel, strides, dilations, outside):
    """[batch, position..., channel, tap], with the taps in row-major order."""
    rank = len(kernel)
    amounts = [(0, 0), *zip(padding[:rank], padding[rank:], strict=True), (0, 0)]
    padded = np.pad(image, amounts, constant_values=outside)
    reach = (np.array(kernel) - 1) * dilations + 1
    every = np.lib.stride_tricks.sliding_window_view(padded, reach, tuple(range(1, rank + 1)))
    chosen = every[tuple(slice(None, None, step) for step in [1, *strides, 1, *dilations])]
    return chosen.reshape(*chosen.shape[: rank + 2], math.prod(kernel))


@primitive
def conv(inputs, padding, strides, dilations, groups, epilogue=None, packed=None):
    image, weights = wide(inputs[:2])
    weights = weights if packed is None else out_of_panels(weights, packed)
    *kernel, depth, outputs = weights.shape
    taps = windows(image, padding, kernel, strides, dilations, 0)
    taps = taps.reshape(*taps.shape[:-2], groups, depth, -1)
    sums = np.einsum(
        "...gct,tcgo->...go", taps, weights.reshape(-1, depth, groups, outputs // groups)
    )
    return finish(rows_of(sums, 2), inputs[0].dtype, inputs[2:], epilogue)


@primitive
def conv_weight_grad(inputs, padding, kernel, strides, dilations, groups):
    image, dy = wide(inputs)
    depth, outputs = image.shape[-1] // groups, dy.shape[-1]
    taps = windows(image, padding, kernel, strides, dilations, 0)
    taps = taps.reshape(-1, groups, depth, math.prod(kernel))
    sums = np.einsum("pgct,pgo->tcgo", taps, dy.reshape(-1, groups, outputs // groups))
    return like(inputs[0], sums.reshape(*kernel, depth, outputs))


def pooled_places(image, padding, pooling, **window):
    """The row-major indices of the taps that count, with -1 for others, and what divides them."""
    places = windows(np.arange(image.size).reshape(image.shape), padding, **window, outside=-1)
    if pooling == "max":
        winners = np.append(image, -np.inf)[places].argmax(-1, keepdims=True)
        return np.take_along_axis(places, winners, -1), 1
    return places, places.shape[-1] if pooling == "average" else (places >= 0).sum(-1)


@primitive
def pool(inputs, padding, pooling, **window):
    [image] = wide(inputs)
    places, divisor = pooled_places(image, padding, pooling, **window)
    taps = np.append(image, -np.inf if pooling == "max" else 0)[places]
    return like(inputs[0], taps.sum(-1) / divisor)


@primitive
def pool_grad(inputs, padding, **attributes):
    image, dy = wide(inputs)
    places, divisor = pooled_places(image, padding, **attributes)
    sums = np.zeros(image.size + 1)
    np.add.at(sums, places, np.broadcast_to((dy / divisor)[..., None], places.shape))
    return like(inputs[0], sums[:-1].reshape(image.shape))


# Rows


def log_softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def mean(x):
    return x.mean(-1, keepdims=True)


@primitive
def softmax(inputs, _, log=0):
    logs = log_softmax(inputs[0].wide)
    return like(inputs[0], logs if log else np.exp(logs))


@primitive
def cross_entropy(inputs, _):
    logits, labels = wide(inputs)
    picked = np.take_along_axis(log_softmax(logits), labels.astype(int)[..., None], -1)
    return like(inputs[0], -picked[..., 0])


@primitive
def cross_entropy_grad(inputs, _):
    logits, labels, dy = wide(inputs)
    is_label = labels[..., None] == np.arange(logits.shape[-1])
    return like(inputs[0], (np.exp(log_softmax(logits)) - is_label) * dy[..., None])


@primitive
def normalize(inputs, _, epsilon):
    x, scale, *bias = wide(inputs)
    d = x - mean(x) if bias else x
    return like(inputs[0], d / np.sqrt(mean(d**2) + epsilon) * scale + sum(bias))


@primitive
def normalize_grad(inputs, _, epsilon):
    x, scale, dy, *residual = wide(inputs)
    deviation = np.sqrt(mean((x - mean(x)) ** 2) + epsilon)
    normal, slope, rows = (x - mean(x)) / deviation, dy * scale, tuple(range(x.ndim - 1))
    dx = (slope - mean(slope) - normal * mean(slope * normal)) / deviation
    return like(inputs[0], dx + sum(residual), (dy * normal).sum(rows), dy.sum(rows))


# Attention


def for_each_head(shared, q):
    return shared.repeat(q.shape[2] // shared.shape[2], axis=2)


def attention_weights(dtype, q, k, bias, scale, causal=0, zero_masked_rows=0, zero_nan_rows=0):
    queries, keys = q.shape[1], k.shape[1]
    if causal:
        bias = np.where(np.tri(queries, keys, keys - queries), bias, -np.inf)
    scores = cast(scale * np.einsum("bqhf,bkhf->bhqk", q, for_each_head(k, q)) + bias, dtype).wide
    weights = np.exp(log_softmax(scores))
    if zero_masked_rows:
        weights[(scores == -np.inf).all(-1)] = 0
    if zero_nan_rows:
        weights[np.isnan(weights).any(-1)] = 0
    return weights


@primitive
def attention(inputs, _, **attributes):
    q, k, v, *rest = wide(inputs)
    keys = max(rest[1].item(), 1) if len(rest) > 1 else None
    bias = np.atleast_1d(rest[0])[..., :keys] if rest else 0
    weights = attention_weights(inputs[0].dtype, q, k[:, :keys], bias, **attributes)
    return like(inputs[0], np.einsum("bhqk,bkhv->bqhv", weights, for_each_head(v[:, :keys], q)))


@primitive
def attention_grad(inputs, _, scale, **attributes):
    q, k, v, dy, *bias = wide(inputs)
    weights = attention_weights(inputs[0].dtype, q, k, sum(bias), scale, **attributes)
    slopes = np.einsum("bqhv,bkhv->bhqk", dy, for_each_head(v, q))
    slopes = scale * weights * (slopes - (weights * slopes).sum(-1, keepdims=True))
    dq = np.einsum("bhqk,bkhf->bqhf", slopes, for_each_head(k, q))
    dk, dv = np.einsum("bhqk,bqhf->bkhf", slopes, q), np.einsum("bhqk,bqhv->bkhv", weights, dy)
    return like(inputs[0], dq, *[d.reshape(*k.shape[:3], -1, d.shape[3]).sum(3) for d in (dk, dv)])


# The rest


@primitive
def adam(inputs, _, beta1, beta2, epsilon, decay):
    weight, first, square, gradient, rate, step = wide(inputs)
    if (t := step.item()) == 0:
        return inputs[:3]
    first = beta1 * first + (1 - beta1) * gradient
    square = beta2 * square + (1 - beta2) * gradient**2
    change = first / (1 - beta1**t) / (np.sqrt(square / (1 - beta2**t)) + epsilon)
    return like(inputs[0], weight * (1 - rate * decay) - rate * change, first, square)


@primitive
def philox(inputs, integers, rounds):
    key, low, high = (x.item() for x in wide(inputs))
    [count], words, base = integers, [], 2**32
    for block in range((count + 3) // 4):
        c = [((high << 64) + low + block >> shift) % base for shift in (0, 32, 64, 96)]
        k1, k0 = divmod(key, base)
        for _ in range(rounds):
            p, q = divmod(0xD2511F53 * c[0], base), divmod(0xCD9E8D57 * c[2], base)
            c = [q[0] ^ c[1] ^ k0, q[1], p[0] ^ c[3] ^ k1, p[1]]
            k0, k1 = (k0 + 0x9E3779B9) % base, (k1 + 0xBB67AE85) % base
        words += c
    return [cast(words[:count], "u32")]


@primitive
def suppress(inputs, integers):
    boxes, candidates, threshold = wide(inputs)

    def area(least, greatest):
        return np.maximum(greatest - least, 0).prod()

    def overlap(a, b):
        shared = area(np.maximum(a[:2], b[:2]), np.minimum(a[2:], b[2:]))
        union = area(a[:2], a[2:]) + area(b[:2], b[2:]) - shared
        return cast(shared and shared / union, inputs[0].dtype).wide

    kept = np.zeros(candidates.shape, bool)
    for place in np.ndindex(kept.shape):
        earlier = boxes[place[:-1]][kept[place[:-1]]]
        is_clear = not any(overlap(box, boxes[place]) > threshold for box in earlier)
        kept[place] = candidates[place] and len(earlier) < integers[0] and is_clear
    return [cast(kept, "bool")]
