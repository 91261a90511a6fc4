"""The naming rules and refusals of the operations of networks."""

import itertools
import re

import numpy as np
import pytest

import formulas as f
import spool
from support import assert_close, normal

SIZES = {"b": 2, "c": 4, "o": 6, "y": 5, "x": 7, "q": 3, "k": 5, "d": 8, "e": 3, "g": 3, "head": 4}


def named(axes, seed=0, **sizes):
    return spool.tensor(
        normal(*((SIZES | sizes)[n] for n in axes.split()), seed=seed), axes.split()
    )


def shuffled(x, seed):
    return x.transpose([str(name) for name in np.random.default_rng(seed).permutation(x.axes)])


W, BIAS, SCALE = named("o c y x", y=3, x=2), named("o"), named("c")
IH, HH = spool.tensor(normal(12, 4), (None, "c")), spool.tensor(normal(12, 3), (None, "e"))
LABELS = spool.tensor(np.arange(10).reshape(2, 5) % 4, ("b", "y"))
FEW = named("b head k d", head=2), named("b head k e", head=2)

# The operation, its operands, the axes of its result and NumPy's result. Operands are shuffled.
RULES = {
    "softmax": (
        lambda x: spool.softmax(x, "c"),
        [named("b c y")],
        "b c y",
        lambda x: f.softmax(x, 1),
    ),
    "linear": (
        spool.linear,
        [named("b y c"), named("o e y c"), named("o e")],
        "b o e",
        lambda x, w, b: np.einsum("byc,oeyc->boe", x, w) + b,
    ),
    "layer_norm": (
        spool.layer_norm,
        [named("b c y"), named("c y"), named("c y", 1)],
        "b c y",
        lambda x, w, b: f.standardized(x, (1, 2)) * w + b,
    ),
    "rms_norm": (spool.rms_norm, [named("b y c"), SCALE], "b y c", lambda x, w: f.rms_norm(x) * w),
    "batch_norm": (
        lambda x, w: spool.batch_norm(x, w, w, w, w, training=True),
        [named("b y c"), SCALE],
        "b y c",
        lambda x, w: f.standardized(x, (0, 1)) * w + w,
    ),
    "batch_norm_of_one": (
        lambda x, w: spool.batch_norm(x, w, w * w, w, w, eps=0),
        [named("c", 1), SCALE],
        "c",
        lambda x, w: (x - w) * np.sign(w) + w,
    ),
    "conv": (
        lambda x: spool.conv(x, W, padding=1, bias=BIAS),
        [named("b c y x")],
        "b o y x",
        lambda x: f.conv(x, W.numpy(), BIAS.numpy(), padding=1),
    ),
    "conv_two_batches": (
        lambda x: spool.conv(x, W),
        [named("b g c y x")],
        "b g o y x",
        lambda x: np.stack([f.conv(each, W.numpy()) for each in x]),
    ),
    "conv_transpose": (
        lambda x: spool.conv_transpose(x, W, stride=2, bias=SCALE),
        [named("b o y x")],
        "b c y x",
        lambda x: f.conv_transpose(x, W.numpy(), SCALE.numpy(), 2, 0),
    ),
    "max_pool": (
        lambda x: spool.max_pool(x, (2, 3), 1, axes=("y", "x")),
        [named("b c y x")],
        "b c y x",
        lambda x: f.windows(x, (2, 3)).max((4, 5)),
    ),
    "rotary": (
        lambda x: spool.rotary(x, 2, axis="y", over="d"),
        [named("b y d")],
        "b y d",
        lambda x: f.rotary(x, np.arange(2, 7)),
    ),
    "rotary_at": (
        lambda x, n: spool.rotary(x, n, axis="y", over="d"),
        [named("c b y d"), named("b y")],
        "c b y d",
        f.rotary,
    ),
    "attention": (
        lambda *all: spool.attention(*all, over="d", causal=True),
        [named("b head q d"), *FEW, named("head q k")],
        "b head q e",
        lambda *all: f.attention(*all, causal=True),
    ),
    "self_attention": (
        lambda *all: spool.attention(*all, over="d", axis="k"),
        [named("b k d"), named("b k d", 1), named("b k d", 2), named("k") > 0],
        "b k d",
        f.attention,
    ),
    "one_query": (
        lambda *all: spool.attention(*all, over="d"),
        [named("b d"), named("b k d"), named("b k e")],
        "b e",
        lambda q, k, v: f.attention(q[:, None], k, v)[:, 0],
    ),
    "shared_keys": (
        lambda *all: spool.attention(*all, over="d", query="q"),
        [named("g head q d"), named("k d"), named("k e"), named("g k")],
        "g head q e",
        lambda q, k, v, m: f.attention(q, k[None], v[None], m[:, None, None]),
    ),
    "lstm": (
        lambda x, h: spool.lstm(x, IH, HH, h, axis="y").output,
        [named("y b c"), named("b e")],
        "y b e",
        lambda x, h: f.lstm(x, IH.numpy(), HH.numpy(), h)[0],
    ),
    "lstm_state": (
        lambda x: spool.lstm(x, IH, HH, axis="y").cell,
        [named("y b c")],
        "b e",
        lambda x: f.lstm(x, IH.numpy(), HH.numpy())[2],
    ),
    "cross_entropy": (spool.cross_entropy, [named("b y c"), LABELS], "", f.cross_entropy),
    "mse": (spool.mse, [named("b y k"), named("b y k", 1)], "", lambda a, b: ((a - b) ** 2).mean()),
}


@pytest.mark.parametrize("rule", RULES)
def test_axes_are_found_by_name_in_any_order(rule, device):
    operation, operands, axes, formula = RULES[rule]
    expected = formula(*(x.numpy() for x in operands))
    for seed, run in itertools.product(range(3), (operation, spool.jit(operation))):
        result = run(*(shuffled(x, [seed, i]) for i, x in enumerate(operands)))
        assert_close([result.transpose(axes.split()).numpy()], [expected], 2e-5)


@pytest.mark.parametrize("rule", RULES)
def test_gradients_keep_the_names_and_match_differences(rule):
    operation, (x, *others), _, _ = RULES[rule]

    def loss(x):
        return spool.sin(operation(x, *others)).sum()

    x = shuffled(x, 1)
    slope = spool.grad(loss)(x)
    step = slope * (1e-3 / float(abs(slope).max()))
    assert slope.axes == x.axes
    change = float(loss(x + step) - loss(x - step)) / 2
    assert change == pytest.approx(float((slope * step).sum()), rel=0.03)


def test_partly_named_tensors_go_by_position():
    x = spool.tensor(normal(2, 4, 3, 8), ("batch", None, "time", None))
    assert spool.attention(x, x, x).axes == x.axes
    assert spool.linear(x, normal(5, 8), normal(5)).axes == x.axes
    assert spool.conv(x, normal(5, 4, 1, 1)).axes == x.axes
    assert spool.layer_norm(x, normal(8)).axes == x.axes
    labels = spool.tensor(np.zeros((2, 4, 3), int), ("batch", None, "time"))
    assert float(spool.cross_entropy(x, labels)) == float(spool.cross_entropy(x, labels.numpy()))


def test_last_axes_without_names_stand_in_for_those_that_a_weight_names():
    x, w, b = normal(2, 3, 4, 4), named("o y c", y=4), named("y c", y=4)
    whole = spool.tensor(x, ("b", "g", "y", "c"))
    for axes in [None, ("b", None, None, None), (None, "g", "y", None)]:
        part = spool.tensor(x, axes)
        y = spool.linear(part, w, over=("y", "c"))
        assert y.axes == (*part.axes[:2], "o")
        assert_close([y.numpy()], [spool.linear(whole, w).numpy()])
        y = spool.layer_norm(part, w[0], b.T)
        assert y.axes == part.axes
        assert_close([y.numpy()], [spool.layer_norm(whole, w[0], b).numpy()])


def test_dropout_keeps_the_mean_and_draws_anew_without_a_key():
    x = spool.ones({"row": 100, "column": 100})
    y = spool.dropout(x, 0.25, key=3)
    assert y.axes == x.axes
    assert set(np.unique(y)) == {0, np.float32(4 / 3)}
    assert float(y.mean()) == pytest.approx(1, abs=0.03)
    assert (y == spool.dropout(x, 0.25, key=3)).all()
    assert (y != spool.dropout(x, 0.25, key=4)).any()
    assert (spool.grad(lambda x: spool.dropout(x, 0.25, key=3).sum())(x) == y).all()
    twice = spool.jit(lambda x: (spool.dropout(x), spool.dropout(x)))
    draws = [*twice(x), *twice(x), spool.dropout(x), spool.dropout(x)]
    assert len({draw.numpy().tobytes() for draw in draws}) == 6


Q, K = named("b q d"), named("b k d")

REFUSALS = [
    (
        lambda: spool.linear(named("b c"), named("o c", c=3)),
        "linear: axis 'c' of f32[b=2, c=4] (size 4) must equal axis 'c' of f32[o=6, c=3] (size 3)",
    ),
    (lambda: spool.linear(named("b y"), named("o c")), "has no axis 'c', nor one of size 4"),
    (lambda: spool.linear(named("o c"), named("o c"), over="c"), "has an axis 'o' already"),
    (
        lambda: spool.linear(normal(2, 4), normal(3, 4), normal(1)),
        "(size 3) must equal axis 0 of f32[1] (size 1)",
    ),
    (
        lambda: spool.rms_norm(named("b c"), named("c", c=1)),
        "rms_norm: axis 'c' of f32[b=2, c=4] (size 4) must equal",
    ),
    (lambda: spool.layer_norm(np.arange(3)), "layer_norm: it takes floats, not i64"),
    (lambda: spool.conv(named("b c y k"), W), "conv: f32[b=2, c=4, y=5, k=5] has no axis 'x'"),
    (
        lambda: spool.conv(named("b c y x", c=5), W),
        "conv: axis 'c' of f32[b=2, c=5, y=5, x=7] (size 5) must equal axis 'c' of",
    ),
    (
        lambda: spool.conv(normal(1, 2, 3, 3), normal(1, 2, 1, 1), padding=(1, 2, 3)),
        "it needs 2 pads on each side, not 3",
    ),
    (lambda: spool.max_pool(normal(3, 3), 2), "1 to 3 spatial axes"),
    (lambda: spool.dropout(normal(3), 1.5), "p must be from 0 to 1, not 1.5"),
    (lambda: spool.rotary(normal(3, 5)), "axis 1 of f32[3, 5] (size 5) must be even"),
    (lambda: spool.attention(K, K, K), "it needs `axis`"),
    (lambda: spool.attention(Q, K.T, K), "it needs `over`"),
    (
        lambda: spool.attention(named("b g q d"), K, K),
        "it needs `query`, to tell which of 'g', 'q'",
    ),
    (
        lambda: spool.attention(named("b q d", b=4), K, K),
        "attention: axis 'b' of f32[b=4, q=3, d=8] (size 4) must equal axis 'b' of",
    ),
    (
        lambda: spool.attention(named("b head q d", head=3), *FEW),
        "(size 3) must be a multiple of axis 'head'",
    ),
    (lambda: spool.attention(Q, K, K, normal(3, 5)), "every axis of the mask needs a name"),
    (lambda: spool.attention(Q, K, K.numpy()), "name every axis of q, k and v"),
    (
        lambda: spool.lstm(normal(2, 4), normal(12, 4), normal(12, 4)),
        "lstm: the weights must be [4 × hidden, in]",
    ),
    (
        lambda: spool.cross_entropy(named("b y c", y=3), LABELS),
        "cross_entropy: axis 'y' of f32[b=2, y=3, c=4] (size 3) must equal axis 'y' of",
    ),
    (
        lambda: spool.attention(Q, K, K, named("k").cast("i32")),
        "must hold bools or floats, not i32",
    ),
    (lambda: spool.rotary(normal(1, 3, 4), normal(5, 3)), "more positions than axis 0"),
    (lambda: spool.paged_append(normal(6, 2), normal(4, 2), [0, 1], 3, -1), "must not be negative"),
    (
        lambda: spool.paged_append(normal(6, 2, 3), normal(3, 1, 2), [0], 3, 0),
        "(size 2) must equal axis 0 of f32[3, 1, 2] (size 3)",
    ),
    (lambda: spool.mse(named("b c"), named("b y", y=4)), "has no axis 'c'"),
]


@pytest.mark.parametrize(("write", "message"), REFUSALS, ids=range(len(REFUSALS)))
def test_refusals(write, message):
    with pytest.raises(spool.Error, match=re.escape(message)):
        write()
