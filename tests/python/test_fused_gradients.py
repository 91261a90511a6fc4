"""The gradients that are one primitive each: attention, layer norm and cross-entropy."""

import json
import re

import numpy as np
import pytest

import spool
from spool import nn
from support import assert_close, check_export, cli, normal

INF = np.float32(np.inf)


def with_gradients(function, count):
    """Gives the result, and the gradients of the first `count` arguments for a dy that is last."""

    def both(*arguments):
        def total(*inputs):
            return spool.sum(function(*inputs) * arguments[-1])

        return function(*arguments[:-1]), *spool.grad(total, range(count))(*arguments[:-1])

    return both


def compiled(function, arrays):
    types = {np.float32: "f32", np.int64: "i64", np.float16: "f16", np.float64: "f64"}
    inputs = {f"x{i}": f"{types[x.dtype.type]}{list(x.shape)}" for i, x in enumerate(arrays)}
    return spool.compile(lambda **given: function(*given.values()), inputs=inputs)


def run(tape, arrays, **options):
    return spool.Session(tape, **options).run(None, {f"x{i}": x for i, x in enumerate(arrays)})


def launches(tape):
    return re.findall(r"launch (\w+)", tape.disassemble())


def softmax(x):
    terms = np.exp(x - x.max(-1, keepdims=True))
    return terms / terms.sum(-1, keepdims=True)


def causal_mask(queries, keys):
    return np.tri(queries, keys, keys - queries, dtype=bool)


def numpy_attention(q, k, v, bias, dy):
    """The result and three gradients. A query that sees no key gives zeros."""
    q, k, v, dy = (x.astype(np.float64) for x in (q, k, v, dy))
    runs = q.shape[1] // k.shape[1]
    k, v = k.repeat(runs, 1), v.repeat(runs, 1)
    scale = q.shape[-1] ** -0.5
    with np.errstate(all="ignore"):
        scores = (q @ k.mT * scale + bias).astype(np.float32).astype(np.float64)
        weights = np.where((scores == -np.inf).all(-1, keepdims=True), 0, softmax(scores))
        slopes = dy @ v.mT
        slopes = weights * (slopes - (weights * slopes).sum(-1, keepdims=True)) * scale
        shared = [slopes.mT @ q, weights.mT @ dy]
        shared = [x.reshape(len(x), -1, runs, *x.shape[2:]).sum(2) for x in shared]
        return [x.astype(np.float32) for x in (weights @ v, slopes @ k, *shared)]


def attention_inputs(queries, keys, features=8, outputs=8, heads=2, shared=2):
    q, k = normal(2, heads, queries, features), normal(2, shared, keys, features, seed=1)
    return (
        q,
        k,
        normal(2, shared, keys, outputs, seed=2),
        normal(2, heads, queries, outputs, seed=3),
    )


def hiding(shown, low=-INF):
    return np.where(shown, 0, low).astype(np.float32)


KEYS = np.arange(150)
WINDOW = causal_mask(150, 150) & ~np.tri(150, 150, -40, dtype=bool)
ATTENTIONS = {
    "ragged": (attention_inputs(65, 67, 19, 83), normal(1), False),
    "long": (attention_inputs(300, 900, heads=2, shared=1), normal(300, 900), False),
    "causal": (attention_inputs(150, 170, heads=4), normal(2, 1, 1, 170), True),
    "more queries than keys": (attention_inputs(90, 40), normal(1), True),
    "a few causal queries": (attention_inputs(3, 40), normal(1), True),
    "a window": (attention_inputs(150, 150), hiding(WINDOW), False),
    "padding": (attention_inputs(20, 150), hiding(KEYS < 70, -1e4), False),
    "padding first": (attention_inputs(150, 150), hiding(KEYS > 70), True),
    "nothing but padding": (attention_inputs(20, 150), hiding(KEYS < 0, -3e38), False),
}


@pytest.mark.parametrize("device", spool.devices())
@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention(name, device):
    (q, k, v, dy), bias, causal = ATTENTIONS[name]
    if name == "long" and device != "cpu":
        pytest.skip("only the CPU cuts its work at these sizes")
    arrays = q, k, v, bias, dy
    tape = compiled(with_gradients(lambda *x: spool.attention(*x, causal=causal), 3), arrays)
    assert "attention_grad" in launches(tape)
    assert "matmul" not in launches(tape)
    whole = np.where(causal_mask(q.shape[2], k.shape[2]), bias, -INF) if causal else bias
    results = run(tape, arrays, device=device, threads=1)
    assert_close(results, numpy_attention(q, k, v, whole, dy), 2e-5)
    for threads in (2, 5) if device == "cpu" else ():
        for ours, alone in zip(run(tape, arrays, threads=threads), results, strict=True):
            assert ours.tobytes() == alone.tobytes()


@pytest.mark.parametrize(
    ("operand", "position", "value", "low"),
    [
        (1, 140, np.nan, -INF),
        (2, 140, np.inf, -INF),
        (0, 3, np.nan, -INF),
        (3, 3, np.nan, -INF),
        (1, 140, 1e6, -1e4),
    ],
)
def test_hidden_keys_are_left_out_only_where_that_changes_nothing(operand, position, value, low):
    q, k, v, dy = arrays = attention_inputs(30, 150)
    arrays[operand][0, 0, position, 0] = value
    inputs = q, k, v, hiding(KEYS < 20, low), dy
    results = run(compiled(with_gradients(spool.attention, 3), inputs), inputs)
    for ours, theirs in zip(results[::3], numpy_attention(*inputs)[::3], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_bias_that_trains_has_its_gradient():
    q, k, v, dy = attention_inputs(9, 11)
    arrays = q, k, v, normal(9, 11), dy

    def spelled_out(q, k, v, bias):
        scores = q @ spool.transpose(k, (0, 1, 3, 2)) * 8**-0.5 + bias
        return spool.softmax(scores + hiding(causal_mask(9, 11))) @ v

    fused = with_gradients(lambda *x: spool.attention(*x, causal=True), 4)
    expected = run(compiled(with_gradients(spelled_out, 4), arrays), arrays)
    assert_close(run(compiled(fused, arrays), arrays), expected, 1e-5)


def positions(x):
    return spool.arange(x.shape[-2])


def ones(q, k):
    return spool.ones((q.shape[-2], k.shape[-2]), "bool")


def lead(q, k):
    return k.shape[-2] - q.shape[-2]


SPELLINGS = {
    "a lower triangle": (lambda q, k: spool.where(spool.tril(ones(q, k), lead(q, k)), 0, -INF), 1),
    "an upper triangle": (
        lambda q, k: spool.where(spool.triu(ones(q, k), lead(q, k) + 1), -INF, k[0, 0, :, 0]),
        1,
    ),
    "positions": (
        lambda q, k: spool.where(positions(q)[:, None] + lead(q, k) < positions(k), -INF, 0),
        1,
    ),
    "from the first key": (lambda q, k: spool.where(spool.tril(ones(q, k)), 0, -INF), 0),
    "one key more": (
        lambda q, k: spool.where(spool.tril(ones(q, k), lead(q, k) + 1), 0, -INF),
        0,
    ),
    "a finite bias": (lambda q, k: spool.where(spool.tril(ones(q, k), lead(q, k)), 0, -3.0), 0),
    "the other side": (lambda q, k: spool.where(spool.triu(ones(q, k), lead(q, k)), 0, -INF), 0),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_causal_mask_that_is_spelled_out_is_not_made(name):
    mask, count = SPELLINGS[name]

    def function(q, k):
        return spool.softmax(q @ spool.transpose(k, (0, 1, 3, 2)) + mask(q, k)) @ k

    inputs = {"q": "f32[2, 2, position=m, 8]", "k": "f32[2, 2, position=n, 8]"}
    tape, plain = (
        spool.compile(
            lambda q, k: function(q.without_axes(), k.without_axes()), inputs=inputs, optimize=fast
        )
        for fast in (True, False)
    )
    assert tape.disassemble().count("causal") == count
    feeds = dict(zip("qk", attention_inputs(9, 14), strict=False))
    assert_close(*(spool.Session(each).run(None, feeds) for each in (tape, plain)), 1e-5)


def test_the_memory_of_causal_attention_is_linear_in_the_length(folder):
    def function(q, k, v, mask, dy):
        return with_gradients(lambda *x: spool.attention(*x, causal=True), 3)(q, k, v, mask, dy)

    inputs = dict.fromkeys("qkv", "f32[1, 4, n, 16]") | {"mask": "f32[n]", "dy": "f32[1, 4, n, 16]"}
    spool.compile(function, inputs=inputs).save("a.tape")

    def workspace(length):
        report = json.loads(cli("info", "a.tape", "--json", "--dim", f"n={length}").stdout)
        return report["functions"][0]["workspace_bytes"]

    assert 0 < workspace(10_000) <= 11 * workspace(1_000)


def numpy_layer_norm(x, weight, bias, dy):
    x, dy = x.astype(np.float64), dy.astype(np.float64)
    deviation = np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    n, g = (x - x.mean(-1, keepdims=True)) / deviation, dy * weight
    dx = (g - g.mean(-1, keepdims=True) - n * (g * n).mean(-1, keepdims=True)) / deviation
    return [y.astype(np.float32) for y in (n * weight + bias, dx, (dy * n).sum(0), dy.sum(0))]


@pytest.mark.parametrize("device", spool.devices())
@pytest.mark.parametrize(("rows", "width", "mean"), [(999, 37, 0), (3, 5000, 0), (40, 96, 3e4)])
def test_layer_norm(rows, width, mean, device):
    arrays = normal(rows, width) + mean, normal(width), normal(width, seed=1)
    arrays += (normal(rows, width, seed=1),)
    tape = compiled(with_gradients(spool.layer_norm, 3), arrays)
    assert "reduce" not in launches(tape)
    assert_close(run(tape, arrays, device=device), numpy_layer_norm(*arrays), 1e-5)


def test_the_gradient_past_a_residual_connection_takes_no_launch():
    arrays = normal(50, 24), normal(24), normal(24, seed=1), normal(50, 24, seed=1)
    tape = compiled(with_gradients(lambda x, *rest: x + spool.layer_norm(x, *rest), 3), arrays)
    y, dx, *affine = numpy_layer_norm(*arrays)
    assert_close(run(tape, arrays), [y + arrays[0], dx + arrays[3], *affine], 1e-5)
    assert sorted(launches(tape)) == ["map", "normalize", "normalize_grad"]


@pytest.mark.parametrize("device", spool.devices())
@pytest.mark.parametrize(("rows", "classes"), [(130, 10), (3, 9001)])
def test_cross_entropy(rows, classes, device):
    logits, labels = normal(rows, classes) * 5, np.arange(rows) * 7 % classes
    logits[:, 1], labels[labels == 1] = -INF, -100
    tape = compiled(spool.grad(spool.cross_entropy), (logits, labels))
    assert "softmax" not in launches(tape)
    counts = (labels >= 0)[:, None]
    errors = softmax(logits.astype(np.float64)) - (np.arange(classes) == labels[:, None])
    expected = (errors * counts / counts.sum()).astype(np.float32)
    assert_close(run(tape, (logits, labels), device=device), [expected], 2e-6)


LOSSES = {
    "attention": lambda x: spool.sum(spool.sin(spool.attention(x, x * 2, -x, causal=True))),
    "layer norm": lambda x: spool.sum(spool.sin(x + spool.layer_norm(x, x[0, 0, 0], x[0, 1, 1]))),
    "cross-entropy": lambda x: spool.cross_entropy(x, np.arange(10).reshape(1, 2, 5) % 4) ** 2,
}


@pytest.mark.parametrize("name", LOSSES)
def test_second_derivatives(name):
    x, direction = (normal(1, 2, 5, 4, seed=seed).astype(np.float64) for seed in (0, 1))
    slope = spool.grad(LOSSES[name])
    curve = spool.grad(lambda x: spool.sum(slope(x) * direction))(x).numpy()
    rise = slope(x + 1e-6 * direction).numpy() - slope(x - 1e-6 * direction).numpy()
    assert_close([curve], [rise / 2e-6], 1e-6)


@pytest.mark.parametrize("name", LOSSES)
def test_gradients_in_f16_and_of_nothing(name):
    x = normal(1, 2, 5, 4).astype(np.float16)
    slope = spool.grad(LOSSES[name])
    assert_close([slope(x).numpy()], [slope(x.astype(np.float32)).numpy().astype(x.dtype)], 2e-2)


@pytest.mark.parametrize("device", spool.devices())
def test_sums_over_nothing_are_zero(device):
    q, k, v, dy = attention_inputs(0, 5)
    for function, arrays in [
        (spool.attention, (q, k, v, dy)),
        (spool.layer_norm, (normal(0, 5), normal(5), normal(5), normal(0, 5))),
    ]:
        results = run(compiled(with_gradients(function, 3), arrays), arrays, device=device)
        for ours, given in zip(results[1:], arrays, strict=False):
            np.testing.assert_array_equal(ours, np.zeros_like(given), strict=True)


@pytest.mark.parametrize("name", LOSSES)
def test_gradients_are_written_as_onnx(name, folder):
    class Slope(nn.Module):
        def __init__(self):
            self.out = nn.Linear(4, 3)

        def forward(self, x):
            return self.out(spool.grad(LOSSES[name])(x))

    trainer = spool.Trainer(Slope(), inputs={"x": "f32[1, 2, 5, 4]"})
    check_export(trainer, {"x": normal(1, 2, 5, 4)})


def test_a_nan_is_traced_through_results_of_several_shapes():
    def of_weight(x, weight, dy):
        return spool.grad(lambda w: spool.sum(spool.layer_norm(x, w) * spool.sqrt(dy)))(weight)

    def of_values(q, k, v, dy):
        return spool.grad(lambda v: spool.sum(spool.attention(q, k, v) * spool.sqrt(dy)))(v)

    q, k, v, dy = attention_inputs(3, 7, outputs=5, heads=4)
    for function, arrays, position in [
        (of_weight, (normal(4, 6), normal(6), abs(normal(4, 6))), (2, 5)),
        (of_values, (q, k, v, abs(dy)), (1, 3, 2, 4)),
    ]:
        arrays[-1][position] = -1
        with pytest.raises(spool.Error) as caught:
            run(compiled(function, arrays), arrays, trap_nan=True)
        assert "sqrt(-1" in str(caught.value)
        assert f"at {list(position)}" in str(caught.value)
