"""A state dict of PyTorch's gives its values and gradients."""

import numpy as np
import pytest

import spool
from spool import nn
from support import assert_close, normal

torch = pytest.importorskip("torch", reason="needs PyTorch; `make test-all` runs it")

pytestmark = pytest.mark.pytorch


def same(name, *arguments, **keywords):
    """A layer that both libraries make from the same words."""
    return [getattr(library, name)(*arguments, **keywords) for library in (nn, torch.nn)]


class SelfAttention(torch.nn.MultiheadAttention):
    def forward(self, x):
        return super().forward(x, x, x, attn_mask=torch.ones(5, 5).triu(1).bool())[0]


LAYERS = {
    "linear": ((2, 5, 8), lambda: same("Linear", 8, 3)),
    "embedding": (None, lambda: same("Embedding", 7, 3)),
    "conv1d": ((2, 4, 9), lambda: same("Conv1d", 4, 6, 3, padding=2, dilation=2, groups=2)),
    "conv2d": ((2, 4, 7, 6), lambda: same("Conv2d", 4, 5, (3, 2), (2, 1), (1, 0), bias=False)),
    "conv_same": ((2, 4, 7, 6), lambda: same("Conv2d", 4, 5, (3, 5), 1, "same", dilation=2)),
    "conv3d": ((1, 2, 4, 4, 4), lambda: same("Conv3d", 2, 3, 2)),
    "conv_transpose": ((2, 4, 3, 5), lambda: same("ConvTranspose2d", 4, 6, 3, 2, 1, groups=2)),
    "max_pool": ((2, 3, 7, 6), lambda: same("MaxPool2d", 3, 2, 1)),
    "max_pool_unbatched": ((3, 4, 6), lambda: same("MaxPool2d", 2)),
    "avg_pool": ((2, 3, 9), lambda: same("AvgPool1d", 2, padding=1)),
    "batch_norm": ((4, 3, 5, 2), lambda: same("BatchNorm2d", 3, momentum=0.3)),
    "batch_norm_frozen": ((4, 3), lambda: [each.eval() for each in same("BatchNorm1d", 3)]),
    "batch_norm_bare": ((4, 3), lambda: same("BatchNorm1d", 3, 0.01, 0.3, False)),
    "layer_norm": ((2, 5, 8), lambda: same("LayerNorm", (5, 8))),
    "rms_norm": ((2, 5, 8), lambda: same("RMSNorm", 8)),
    "lstm": ((2, 5, 8), lambda: same("LSTM", 8, 3, 2, batch_first=True, bidirectional=True)),
    "gru": ((5, 2, 8), lambda: same("GRU", 8, 3, 2)),
    "gru_unbatched": ((5, 8), lambda: same("GRU", 8, 3, bias=False)),
    "attention": (
        (2, 5, 8),
        lambda: (nn.Attention(8, 2, causal=True), SelfAttention(8, 2, batch_first=True)),
    ),
    "block": (
        (2, 5, 8),
        lambda: (
            nn.TransformerBlock(8, 2, 12),
            torch.nn.TransformerEncoderLayer(
                8, 2, 12, 0, "gelu", batch_first=True, norm_first=True
            ),
        ),
    ),
    "sequential": (
        (2, 8),
        lambda: (
            nn.Sequential(nn.Linear(8, 4), spool.tanh, nn.Linear(4, 2)),
            torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2)),
        ),
    ),
}


def flat(result):
    return [y for part in result for y in flat(part)] if isinstance(result, tuple) else [result]


def arrays(tensors):
    return [np.asarray(x.detach() if isinstance(x, torch.Tensor) else x) for x in tensors]


@pytest.mark.parametrize("row", LAYERS)
def test_values_gradients_and_statistics(row, device):
    shape, make = LAYERS[row]
    ours, theirs = make()
    for seed, weight in enumerate(theirs.parameters()):
        weight.data = torch.from_numpy(normal(*weight.shape, seed=seed) / 2)
    ours.load_state_dict(theirs.state_dict())
    x = normal(*shape) if shape else np.array([[1, 6, 1], [0, 2, 1]])
    given = torch.tensor(x, requires_grad=bool(shape))

    results = flat(theirs(given))
    sum((y + 1).sin().sum() for y in results).backward()

    def loss(layer, x):
        return sum(spool.sin(y + 1).sum() for y in flat(layer(x)))

    slopes, slope = spool.grad(lambda both: loss(*both))((ours, x))
    assert_close(arrays(slopes.parameters()), arrays(w.grad for w in theirs.parameters()))
    if shape:
        assert_close(arrays([slope]), arrays([given.grad]))
    assert_close(arrays(flat(ours(x))), arrays(results))
    state = ours.state_dict()
    assert_close(arrays(state.values()), arrays(theirs.state_dict()[path] for path in state))


IMAGE, VECTOR = normal(2, 4, 7, 6), normal(4, seed=1)
FUNCTIONS = [
    (spool.conv, "conv2d", (IMAGE, normal(4, 4, 3, 2), VECTOR, 2, 1, 3)),
    (spool.conv_transpose, "conv_transpose2d", (IMAGE, normal(4, 4, 3, 2), VECTOR, 2, 1)),
    (spool.max_pool, "max_pool2d", (IMAGE, 2)),
    (spool.max_pool, "max_pool2d", (IMAGE, 3, 2, 1, 2)),
    (spool.avg_pool, "avg_pool2d", (IMAGE, (3, 2))),
    (spool.batch_norm, "batch_norm", (IMAGE, VECTOR, VECTOR**2)),
    (spool.batch_norm, "batch_norm", (IMAGE, VECTOR, VECTOR**2, -VECTOR, None, False, 0.1, 0.5)),
]


@pytest.mark.parametrize(("ours", "theirs", "arguments"), FUNCTIONS)
def test_operations_take_the_same_arguments(ours, theirs, arguments):
    given = [torch.tensor(each) if isinstance(each, np.ndarray) else each for each in arguments]
    expected = getattr(torch.nn.functional, theirs)(*given)
    assert_close(arrays([ours(*arguments)]), arrays([expected]), 2e-5)
