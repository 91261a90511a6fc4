"""Small modules, through both of PyTorch's exporters, give PyTorch's results and gradients."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
import pytest

import spool
from differences import as_one_row
from support import assert_close, normal

torch = pytest.importorskip("torch", reason="needs PyTorch; `make test-all` runs it")
vision = pytest.importorskip("torchvision.ops")
exporters = pytest.importorskip("bench.zoo.exporters")
nn, functional = torch.nn, torch.nn.functional

pytestmark = pytest.mark.pytorch

BOTH, TORCHSCRIPT, DYNAMO = ("torchscript", "dynamo"), ("torchscript",), ("dynamo",)

# The free sizes. A module is exported at the first, and run at both.
SIZES = [{"b": 2, "n": 7, "m": 5, "h": 12, "w": 10}, {"b": 3, "n": 11, "m": 9, "h": 9, "w": 17}]


@dataclass(frozen=True)
class Row:
    name: str
    function: Callable
    """Of normally distributed tensors. It may be a module."""
    shapes: str
    """Such as "b,n,8 m,8": one word for each input."""
    exporters: tuple[str, ...] = BOTH
    """A row names only one if the other cannot export it with these sizes free."""
    opset: int = 20
    scripted: bool = False

    def axes(self):
        return [shape.split(",") for shape in self.shapes.split()]

    def inputs(self, sizes):
        return {
            f"x{index}": normal(*(sizes.get(axis) or int(axis) for axis in axes), seed=index)
            for index, axes in enumerate(self.axes())
        }


def using(module, call):
    """A module whose forward pass is `call(module, *inputs)`."""
    return exporters.Forward(lambda *inputs: call(module, *inputs), module)


def scrambled(module):
    """A norm starts with scales of 1 and shifts of 0, which would hide mistakes."""
    for weight in module.parameters():
        nn.init.normal_(weight)
    return module


def resize(**options):
    return lambda x: functional.interpolate(x, **options)


def sample(**options):
    return lambda x, grid: functional.grid_sample(x, grid, **options)


def attend(**options):
    return lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, **options)


def indices(x, count):
    return (x.abs() * 100).long() % count


def boxes(x):
    corner = x[:, :2].abs() * 2
    return torch.cat([corner, corner + 2 + x[:, 2:].abs() * 2], dim=1)


def regions(x):
    return torch.cat([indices(x[:, :1], 2).float(), boxes(x)], dim=1)


def packed(lstm, x):
    lengths = indices(x[:, 0, 0], 6) + 1
    sequences = nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False)
    return nn.utils.rnn.pad_packed_sequence(lstm(sequences)[0], True)[0][:, 0]


def assign_slices(x):
    y = x.clone()
    y[:, 1:4] = x[:, :3] * 2
    y[0, ::2] += 1
    return y


def assign_masked(x):
    y = x.clone()
    y[x > 0.5] = -1.0
    return y


def spectrum(x):
    window = torch.sin(torch.arange(16) * (np.pi / 16))
    return torch.stft(x, 16, 4, window=window, return_complex=False)


def branch(x):
    if x[0, 0] > 0:  # noqa: SIM108
        y = x.relu() + 1
    else:
        y = torch.cat([x, -x])
    return y


def running_rows(x):
    rows, state = [], torch.zeros_like(x[0])
    for index in range(x.size(0)):
        state = torch.tanh(state + x[index])
        rows.append(state)
    return torch.stack(rows)


def kept_rows(x):
    rows = [x[0]]
    for index in range(x.size(0)):
        if x[index].sum() > 0:
            rows.append(x[index] * 2)
    return torch.cat(rows)


def halve_until_small(x):
    steps = torch.zeros(1)
    while x.abs().sum() > 1:
        x, steps = x / 2, steps + 1
    return x, steps


def nested_loops(x):
    total = torch.zeros_like(x[0, 0])
    for row in range(x.size(0)):
        for column in range(row + 1):
            total = total * 0.5 + x[row, column]
    return total


def growing(x):
    y = x[:1]
    for index in range(x.size(0)):
        y = torch.cat([y, y[-1:] + x[index]])
    return y


def cond(x):
    return torch.cond(x[0, 0] > 0, lambda x: x.sin(), lambda x: x.cos() * 2, (x,))


torch.manual_seed(0)
IMAGE, HEADS = "b,4,h,w", "b,4,n,8 b,4,m,8 b,4,m,8"
ROWS = [
    # Recurrent layers. Dynamo mostly cannot leave their length free.
    Row("lstm", nn.LSTM(6, 8, 2, batch_first=True, bidirectional=True), "b,n,6"),
    Row(
        "lstm_with_state",
        using(nn.LSTM(6, 8), lambda m, x, h, c: m(x, (h, c))),
        "7,b,6 1,b,8 1,b,8",
    ),
    Row("lstm_packed", using(nn.LSTM(6, 8, batch_first=True), packed), "b,n,6", TORCHSCRIPT),
    Row("gru", nn.GRU(6, 8, 2, bidirectional=True), "7,b,6"),
    Row("gru_any_length", nn.GRU(6, 8), "n,b,6", TORCHSCRIPT),
    Row("rnn", nn.RNN(6, 8, nonlinearity="relu"), "7,b,6"),
    # Resampling.
    Row("nearest", resize(scale_factor=2.0), IMAGE),
    Row("linear", resize(scale_factor=3.0, mode="linear"), "b,4,n"),
    Row("bilinear", resize(size=(7, 20), mode="bilinear"), IMAGE),
    Row("bilinear_corners", resize(scale_factor=2.0, mode="bilinear", align_corners=True), IMAGE),
    Row("bicubic", resize(size=(15, 8), mode="bicubic"), IMAGE),
    Row("trilinear", resize(scale_factor=2.0, mode="trilinear"), "b,2,m,h,w"),
    Row("antialias", resize(size=(4, 5), mode="bilinear", antialias=True), IMAGE, DYNAMO),
    Row("resize_like", lambda x, y: functional.interpolate(x, y.shape), f"{IMAGE} n,m"),
    Row("grid_sample", sample(align_corners=False), f"{IMAGE} b,n,m,2"),
    Row(
        "grid_sample_border",
        sample(mode="nearest", padding_mode="border", align_corners=True),
        f"{IMAGE} b,n,m,2",
    ),
    Row(
        "grid_sample_bicubic",
        sample(mode="bicubic", padding_mode="reflection", align_corners=False),
        f"{IMAGE} b,n,m,2",
    ),
    Row("affine_grid", lambda x: functional.affine_grid(x, [2, 1, 4, 5], False), "2,2,3"),
    Row("pixel_shuffle", nn.PixelShuffle(2), IMAGE),
    Row("pixel_unshuffle", nn.PixelUnshuffle(2), "b,3,8,6"),
    Row("reflection_pad", nn.ReflectionPad2d((1, 2, 3, 0)), IMAGE),
    Row("replication_pad", nn.ReplicationPad1d((2, 3)), "b,4,n"),
    Row("circular_pad", nn.CircularPad2d(2), IMAGE),
    # Convolutions and pools.
    Row("conv1d", nn.Conv1d(4, 6, 3, padding=2, dilation=2, groups=2), "b,4,n"),
    Row("conv3d", nn.Conv3d(2, 3, 3, stride=(1, 2, 1), padding=1), "b,2,m,h,w"),
    Row("conv_transpose1d", nn.ConvTranspose1d(4, 3, 8, stride=4, padding=2), "b,4,n"),
    Row("conv_transpose2d", nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=1, groups=2), IMAGE),
    Row("max_pool_indices", nn.MaxPool2d(3, 2, 1, return_indices=True), IMAGE),
    Row("average_pool", nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False), IMAGE),
    Row("adaptive_pool", nn.AdaptiveAvgPool2d(1), IMAGE),
    Row("unfold", nn.Unfold(3, padding=1, stride=2), IMAGE),
    Row("fold", nn.Fold((4, 5), 2), "b,8,12"),
    # Norms and activations.
    Row("group_norm", scrambled(nn.GroupNorm(2, 4)), IMAGE),
    Row("instance_norm", scrambled(nn.InstanceNorm2d(4, affine=True)), IMAGE),
    Row("rms_norm", scrambled(nn.RMSNorm(8)), "b,n,8", DYNAMO, opset=23),
    Row("local_response_norm", nn.LocalResponseNorm(3, alpha=0.5), "2,4,6,5"),
    Row("normalize", lambda x: (functional.normalize(x), x.std(1), x.logsumexp(1)), "b,n"),
    Row(
        "activations", nn.Sequential(nn.PReLU(4), nn.ELU(), nn.Mish(), nn.SELU(), nn.GLU(1)), IMAGE
    ),
    # Products and attention.
    Row("einsum", lambda x, y: torch.einsum("bnd,bmd->bnm", x, y), "b,n,8 b,m,8"),
    Row("einsum_three", lambda x, y, z: torch.einsum("...i,ij,kj->...k", x, y, z), "b,n,4 4,6 m,6"),
    Row("einsum_diagonal", lambda x: torch.einsum("bii->bi", x), "b,5,5"),
    Row("attention", attend(), HEADS),
    Row("attention_causal", attend(is_causal=True, scale=0.5), "b,4,n,8 b,4,n,8 b,4,n,8"),
    Row("attention_operator", attend(enable_gqa=True), "b,4,n,8 b,2,m,8 b,2,m,8", DYNAMO, opset=23),
    Row("multihead", using(nn.MultiheadAttention(8, 2), lambda m, x: m(x, x, x)), "7,b,8"),
    Row("transformer", nn.TransformerEncoderLayer(8, 2, 16), "n,b,8", DYNAMO),
    # Indexing.
    Row("embedding", using(nn.Embedding(9, 4), lambda m, x: m(indices(x, 9))), "b,n"),
    Row("index_two_axes", lambda x, i: x[:, indices(i, 4), :, indices(-i + 1, 9)], f"{IMAGE} n"),
    Row("gather", lambda x, i: x.gather(1, indices(i, 6)), "b,6 b,n"),
    Row("scatter_add", lambda x, y: x.scatter_add(1, indices(y, 6), y), "b,6 b,n"),
    Row("scatter_max", lambda x, y: x.scatter_reduce(1, indices(y, 6), y, "amax"), "b,6 b,n"),
    Row("index_put", lambda x, y: x.index_put((torch.tensor([3, 0]),), y), "n,4 2,4"),
    Row(
        "index_put_sums",
        lambda x, y: x.index_put((indices(y[:, 0], 6),), y, True),
        "n,4 m,4",
        DYNAMO,
    ),
    Row("assign_slices", assign_slices, "b,n"),
    Row("assign_masked", assign_masked, "b,n"),
    Row("one_hot", lambda x: functional.one_hot(indices(x, 5), 5), "b,n"),
    Row("rearrange", lambda x: (x.flip(1), x.roll(2, 1), x.tril(1), x.repeat(2, 3)), "m,n"),
    Row("repeat_interleave", lambda x: x.repeat_interleave(3, dim=1), "b,n"),
    Row("cumsum", lambda x: (x.cumsum(1), (x > 0).long().cumsum(0)), "b,n"),
    Row(
        "divisions",
        lambda x: (
            x % 0.7,
            x.fmod(0.7),
            (indices(x, 9) - 4).div(3, rounding_mode="floor"),
            x.round(),
        ),
        "b,n",
    ),
    # Order, and shapes that depend on the data.
    Row("topk", lambda x: x.topk(3), "b,n"),
    Row("sort", lambda x: x.sort(0, descending=True), "n,m"),
    Row("extremes", lambda x: (x.max(1), x.argmin(0), x.argmax()), "b,n"),
    Row("masked_select", lambda x: x.masked_select(x > 0), "b,n", TORCHSCRIPT),
    Row("masked_rows", lambda x: x[x[:, 0] > 0].softmax(1), "n,4"),
    Row("masked_scatter", lambda x: x.masked_scatter(x > 0, x.flip(0)), "b,n"),
    Row("nonzero", lambda x: (x > 0).nonzero(), "b,n,3"),
    Row("nonzero_empty", lambda x: (x > 100).nonzero(), "b,n"),
    Row("unique", lambda x: indices(x, 9).unique(return_inverse=True, return_counts=True), "n"),
    # Signals and detection.
    Row("stft", spectrum, "b,64"),
    Row("rfft", lambda x: torch.view_as_real(torch.fft.rfft(x)), "b,12", DYNAMO),
    Row("nms", lambda x, scores: vision.nms(boxes(x), scores.sigmoid(), 0.3), "n,4 n"),
    Row("roi_align", lambda x, y: vision.roi_align(x, regions(y), 3, 1.0, 2, True), f"{IMAGE} n,4"),
    # Control flow.
    Row("if", branch, "b,n", TORCHSCRIPT, scripted=True),
    Row("loop_append", running_rows, "n,4", TORCHSCRIPT, scripted=True),
    Row("loop_append_if", kept_rows, "n,4", TORCHSCRIPT, scripted=True),
    Row("while", halve_until_small, "b,n", TORCHSCRIPT, scripted=True),
    Row("nested_loops", nested_loops, "m,n,3", TORCHSCRIPT, scripted=True),
    Row("loop_growing", growing, "n,4", TORCHSCRIPT, scripted=True),
    Row("cond", cond, "b,n", DYNAMO),
]


def flatten(result):
    if isinstance(result, torch.Tensor):
        return [result]
    return [tensor for part in result for tensor in flatten(part)]


def with_shifts(proto, inputs):
    """Adds a weight of zeros to each input. It has the input's gradient, and fixes no size."""
    for port in proto.graph.input:
        name, port.name = port.name, f"{port.name}.given"
        shift = onnx.numpy_helper.from_array(0 * inputs[name].ravel(), f"{name}.shift")
        proto.graph.initializer.append(shift)
        proto.graph.node.extend([
            onnx.helper.make_node("Shape", [port.name], [f"{name}.shape"]),
            onnx.helper.make_node("Reshape", [shift.name, f"{name}.shape"], [f"{name}.zeros"]),
            onnx.helper.make_node("Add", [port.name, f"{name}.zeros"], [name]),
        ])  # fmt: skip
    return as_one_row(proto, [port.name for port in proto.graph.output])


def check_gradients(row, path):
    inputs = row.inputs(SIZES[1])
    tensors = {name: torch.tensor(x, requires_grad=True) for name, x in inputs.items()}
    y = torch.cat([part.float().flatten() for part in flatten(row.function(*tensors.values()))])
    target = normal(1, len(y))
    if y.requires_grad:
        functional.mse_loss(y[None], torch.from_numpy(target)).backward()
    expected = {
        f"{n}.shift": x.grad.numpy().ravel() for n, x in tensors.items() if x.grad is not None
    }
    if not expected:
        return
    trainer = spool.Trainer(with_shifts(onnx.load(path), inputs), loss="mse", trainable=[*expected])
    actual = trainer.gradients({f"{name}.given": x for name, x in inputs.items()}, target)
    assert_close([actual[name] for name in expected], list(expected.values()), 1e-3)


def export(row, exporter, path):
    function = torch.jit.script(row.function) if row.scripted else row.function
    examples = {
        name: (
            torch.from_numpy(array),
            {at: axis for at, axis in enumerate(axes) if axis.isalpha()},
        )
        for (name, array), axes in zip(row.inputs(SIZES[0]).items(), row.axes(), strict=True)
    }
    getattr(exporters, exporter)(exporters.Forward(function), examples, None, path, row.opset)


@pytest.mark.parametrize(
    ("row", "exporter"),
    [pytest.param(row, name, id=f"{row.name}-{name}") for row in ROWS for name in row.exporters],
)
def test_agrees_with_pytorch(row, exporter, tmp_path):
    export(row, exporter, tmp_path / "model.onnx")
    session = spool.Session(tmp_path / "model.onnx")
    for sizes in SIZES:
        for sign in (1, -1):  # Takes both sides of a branch.
            inputs = {name: sign * array for name, array in row.inputs(sizes).items()}
            expected = flatten(row.function(*map(torch.from_numpy, inputs.values())))
            for ours, theirs in zip(session.run(None, inputs), expected, strict=True):
                np.testing.assert_allclose(ours, theirs.detach().numpy(), 1e-4, 1e-4, strict=True)
    check_gradients(row, tmp_path / "model.onnx")
