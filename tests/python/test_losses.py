"""The losses and their gradients, against PyTorch's."""

import numpy as np
import pytest

import spool
from support import normal

torch = pytest.importorskip("torch", reason="needs PyTorch; `make test-all` runs it")
functional = torch.nn.functional

pytestmark = pytest.mark.pytorch

THEIRS = {
    "cross_entropy": functional.cross_entropy,
    "bce": functional.binary_cross_entropy_with_logits,
    "mse": functional.mse_loss,
    "l1": functional.l1_loss,
}
X, LABELS = normal(6, 4), np.array([0, 3, 1, 1, 2, 3])
PADDED = np.array([0, -100, 1, -100, 2, 3])
CHANCES = np.random.default_rng(0).dirichlet(np.ones(4), 6).astype(np.float32)
SHARES = np.float32([0.5, 2, 0, 1])
BARRED = np.where(np.arange(4) == (LABELS[:, None] + 1) % 4, -np.inf, X).astype(np.float32)
SURE = np.float32([[0, 0, 30, -30], [1e4, -1e4, 1e4, -1e4]])

ROWS = {
    "labels": ("cross_entropy", X, LABELS, {}),
    "padding": ("cross_entropy", X, PADDED, {}),
    "an ignored class": ("cross_entropy", X, LABELS, {"ignore_index": 1}),
    "ignored bytes": (
        "cross_entropy",
        X,
        np.uint8([0, 255, 1, 255, 2, 3]),
        {"ignore_index": 255},
    ),
    "weights": ("cross_entropy", X, LABELS, {"weight": SHARES}),
    "smoothing": ("cross_entropy", X, LABELS, {"label_smoothing": 0.2}),
    "only smoothing": ("cross_entropy", X, LABELS, {"label_smoothing": 1.0}),
    "all three": ("cross_entropy", X, PADDED, {"weight": SHARES, "label_smoothing": 0.1}),
    "chances": ("cross_entropy", X, CHANCES, {}),
    "weighted chances": ("cross_entropy", X, CHANCES, {"weight": SHARES, "label_smoothing": 0.1}),
    "huge logits": ("cross_entropy", X * 1e4, LABELS, {}),
    "huge logits, smoothed": ("cross_entropy", X * 1e4, PADDED, {"label_smoothing": 0.1}),
    "huge logits and chances": ("cross_entropy", X * 1e4, CHANCES, {}),
    "barred classes": ("cross_entropy", BARRED, LABELS, {}),
    "bce": ("bce", X, CHANCES, {}),
    "bce of bools": ("bce", X, CHANCES > 0.3, {}),
    "bce at zero and far out": ("bce", SURE, np.float32([[0, 1, 1, 0], [1, 1, 0, 0]]), {}),
    "mse": ("mse", X, CHANCES, {}),
    "l1": ("l1", X, CHANCES, {}),
    "l1 where it is zero": ("l1", X, np.where(X > 0, X, 1), {}),
}


def in_pytorch(name, x, target, options):
    """The loss and its gradient, in f64."""

    def wide(array):
        if not isinstance(array, np.ndarray):
            return array
        return torch.tensor(array.astype(np.int64 if array.dtype.kind in "iu" else np.float64))

    x = wide(x).requires_grad_()
    loss = THEIRS[name](x, wide(target), **{key: wide(each) for key, each in options.items()})
    return loss.item(), torch.autograd.grad(loss, x)[0].numpy()


def in_spool(name, x, target, options):
    loss, slope = spool.value_and_grad(lambda x: getattr(spool, name)(x, target, **options))(x)
    return np.asarray(loss), slope


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float64, 1e-7), (np.float32, 1e-5), (np.float16, 2e-3)]
)
@pytest.mark.parametrize("row", ROWS)
def test_values_and_gradients(row, dtype, tolerance, device):
    name, x, target, options = ROWS[row]
    x, target = (each.astype(dtype) if each.dtype.kind == "f" else each for each in (x, target))
    loss, slope = in_spool(name, x, target, options)
    expected, expected_slope = in_pytorch(name, x, target, options)
    assert loss.dtype == dtype
    assert float(loss) == pytest.approx(expected, rel=tolerance)
    np.testing.assert_allclose(slope, expected_slope, atol=tolerance * abs(expected_slope).max())


@pytest.mark.parametrize("name", THEIRS)
def test_many_halves_do_not_overflow_their_sum(name):
    x = (normal(70_000, 2) + np.float32([4, -4])).astype(np.float16)
    target = np.ones(len(x), np.int64) if name == "cross_entropy" else np.zeros_like(x)
    expected, _ = in_pytorch(name, x, target, {})
    assert float(getattr(spool, name)(x, target)) == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("name", ["cross_entropy", "bce", "l1"])
def test_named_axes_meet_in_any_order(name):
    x = normal(2, 4, 3)
    if name == "cross_entropy":
        target, options = PADDED.reshape(2, 3), {"weight": SHARES, "label_smoothing": 0.1}
        axes = ("token", "batch")
    else:
        target, options, axes = CHANCES.reshape(x.shape), {}, ("token", "class", "batch")
    named = spool.tensor(x, axes=("batch", "class", "token"))
    loss, slope = in_spool(name, named, spool.tensor(target.T, axes=axes), options)
    expected, expected_slope = in_pytorch(name, x, target, options)
    assert float(loss) == pytest.approx(expected, rel=1e-5)
    assert slope.axes == named.axes
    np.testing.assert_allclose(slope, expected_slope, atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"weight": SHARES, "label_smoothing": 0.1}])
def test_no_label_that_counts_gives_zeros_where_pytorch_gives_nan(options):
    loss, slope = in_spool("cross_entropy", X, np.full(6, -100), options)
    assert loss == 0
    assert not np.asarray(slope).any()


@pytest.mark.parametrize(
    ("name", "arguments", "options", "message"),
    [
        ("cross_entropy", (X, LABELS + 1), {}, "4"),
        ("cross_entropy", (X, LABELS - 1), {}, "-1"),
        ("cross_entropy", (X, LABELS - 1, SHARES), {}, "-1"),
        ("cross_entropy", (X, LABELS, SHARES[:3]), {}, "there are 4 classes"),
        ("cross_entropy", (X, LABELS), {"label_smoothing": 1.5}, "must be from 0 to 1"),
        ("cross_entropy", (X, LABELS.astype(np.float32)), {}, "must be integers"),
        ("bce", (X, CHANCES[:, :1]), {}, "must equal"),
        ("bce", (LABELS, LABELS), {}, "floats"),
        ("l1", (X[:, :1], X[:, 0]), {}, "the prediction is"),
    ],
)
def test_refusals(name, arguments, options, message):
    with pytest.raises(spool.Error, match=message):
        getattr(spool, name)(*arguments, **options)
