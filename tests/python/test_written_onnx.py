"""Models that are written in Python, exported as ONNX, and run by ONNX Runtime."""

import re
import runpy

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import spool
from spool import nn
from spool._tracing import Spec
from support import ROOT, cli, normal
from test_operations import CASES, arrays_in, with_arrays


def onnx_runtime(trainer, path):
    trainer.export(path)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options)


def assert_same(results, expected, tolerance):
    for result, wanted in zip(results, expected, strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(result, wanted)
        else:
            np.testing.assert_allclose(result, wanted, rtol=tolerance, atol=tolerance)


class Around(nn.Module):
    """A function of a module and x."""

    def __init__(self, inner, function):
        self.inner, self.function = inner, function

    def forward(self, x):
        return self.function(self.inner, x)


class Scaled(nn.Module):
    """Its weights start as numbers that a pass would gladly fold."""

    def __init__(self):
        self.scale, self.slope = spool.ones([]), spool.zeros([1])

    def forward(self, x):
        return spool.prelu(x * self.scale, self.slope)


def cnn():
    def stage(before, after):
        conv = nn.Conv2d(before, after, 3, padding=1)
        return [conv, nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)]

    head = [nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Dropout(), nn.Linear(128, 10)]
    return nn.Sequential(*stage(1, 32), *stage(32, 64), *head)


def char_transformer():
    model = runpy.run_path(ROOT / "examples" / "char_transformer.py")["Transformer"]()
    return Around(model, lambda model, x: model(x))


def branch(linear, x):
    return spool.cond(x.shape[0] > 2, linear, lambda x: spool.tanh(linear(x))[:1], x)


def halve_until_small(linear, x):
    def step(state):
        return state[0] * 0.5, spool.concatenate([state[1], state[0][:1]])

    y = linear(x)
    return y, *spool.while_loop(lambda state: abs(state[0]).max() > 0.01, step, (y, y[:1]))


def branch_in_loop(linear, x):
    def step(total, row):
        total = spool.cond(row.sum() > 0, linear, spool.neg, total + row)
        return total, total * x.shape[0]

    return spool.scan(step, spool.zeros([4]), x)


def positives(linear, x):
    y = linear(x)
    return y, y[y > 0], spool.nonzero(x > 0.5)


def masked(attention, x):
    """The first query sees nothing."""
    return attention(x, spool.tril(spool.ones([x.shape[1], x.shape[1]], dtype="bool"), -1))


def wide_padding(conv, x):
    """Wider than the window, or known only at run time."""
    y = conv(x)
    return (
        spool.conv(x, conv.weight, padding=x.shape[0]),
        spool.max_pool(y, 2, padding=2).clip(-9),  # Runtimes differ on the greatest of nothing.
        spool.avg_pool(y, 2, padding=2),
        spool.avg_pool(y, 7, padding=x.shape[0], count_include_pad=False),
    )


def slope(linear, x):
    gradient = spool.grad(lambda x: (spool.layer_norm(x)[::2, ::-3] ** 3).sum())(x)
    return linear(gradient)


def no_steps(gru, x):
    return gru(x)[0], *gru(x[: x.shape[0] - 1])


def after(conv, *layers):
    return lambda: nn.Sequential(conv(2, 4, 1), *layers)


LINE, IMAGE, TEXT = "f32[n=n, 2, 11]", "f32[n=n, 2, h=h, w=w]", "f32[n=n, t=t, 8]"
ROWS = "f32[n=n, 4]"
MODELS = {
    "Linear": (lambda: nn.Linear(4, 3), ROWS),
    "Linear without bias": (lambda: nn.Linear(8, 3, bias=False), TEXT),
    "Linear by name": (lambda: nn.Linear(a=2, b=3, to={"c": 2, "d": 2}), "f32[b=3, n, a=2]"),
    "Embedding": (lambda: nn.Embedding(9, 4), "i64[n, t]"),
    "LayerNorm": (lambda: nn.LayerNorm([2, 11]), LINE),
    "RMSNorm": (lambda: nn.RMSNorm(8), TEXT),
    "GELU": (lambda: nn.Sequential(nn.Linear(4, 4), nn.GELU()), ROWS),
    "BatchNorm1d": (lambda: nn.BatchNorm1d(4), ROWS),
    "BatchNorm by name": (lambda: nn.BatchNorm(c=3), "f32[n, h, c=3]"),
    "Conv1d": (lambda: nn.Conv1d(2, 3, 4, padding="same", dilation=2), LINE),
    "Conv2d": (lambda: nn.Conv2d(2, 4, (3, 2), 2, 1, groups=2, bias=False), IMAGE),
    "Conv2d by name": (
        lambda: nn.Conv2d(c=3, to={"f": 4}, kernel_size={"h": 3, "w": 3}),
        "f32[n, h, w, c=3]",
    ),
    "Conv3d": (lambda: nn.Conv3d(2, 3, 2), "f32[n, 2, 3, 4, 5]"),
    "ConvTranspose1d": (lambda: nn.ConvTranspose1d(2, 3, 3, 3, 1, dilation=2), LINE),
    "ConvTranspose2d": (lambda: nn.ConvTranspose2d(2, 4, 4, 2, 1, groups=2), IMAGE),
    "MaxPool1d": (after(nn.Conv1d, nn.MaxPool1d(3, 2, 1)), LINE),
    "AvgPool1d": (after(nn.Conv1d, nn.AvgPool1d(3, 2, 1)), LINE),
    "AvgPool2d": (after(nn.Conv2d, nn.AvgPool2d(2), nn.Flatten()), IMAGE),
    "wide padding": (lambda: Around(nn.Conv1d(2, 3, 2), wide_padding), LINE),
    "Attention": (lambda: nn.Attention(8, 2), TEXT),
    "Attention, masked": (lambda: Around(nn.Attention(8, 2), masked), TEXT),
    "Attention, grouped": (lambda: nn.Attention(8, 4, kv_heads=2, causal=True, rotary=True), TEXT),
    "TransformerBlock": (lambda: nn.TransformerBlock(8, 2, dropout=0.1, causal=True), TEXT),
    "LSTM": (lambda: nn.LSTM(8, 5, 2, batch_first=True, bidirectional=True), TEXT),
    "GRU": (lambda: nn.GRU(8, 5), TEXT),
    "GRU without steps": (lambda: Around(nn.GRU(8, 5), no_steps), TEXT),
    "CNN": (cnn, "f32[n, 1, 28, 28]"),
    "char_transformer": (char_transformer, "u8[batch, time]"),
    "single numbers": (Scaled, ROWS),
    "tied": (lambda: Around(nn.Linear(4, 4), lambda f, x: f(f(x) @ f.weight)), ROWS),
    "outputs twice": (lambda: Around(nn.Linear(4, 4), lambda f, x: [*[f(x)] * 2, x, f.bias]), ROWS),
    "gradient": (lambda: Around(nn.Linear(4, 4), slope), ROWS),
    "branch": (lambda: Around(nn.Linear(4, 4), branch), ROWS),
    "while": (lambda: Around(nn.Linear(4, 4), halve_until_small), ROWS),
    "branch in a loop": (lambda: Around(nn.Linear(4, 4), branch_in_loop), ROWS),
    "sizes from data": (lambda: Around(nn.Linear(4, 4), positives), ROWS),
}


def example(declared, batch):
    """Other free sizes differ from the batch, and from each other."""
    dtype, axes = re.fullmatch(r"(\w+)\[(.*)]", declared).groups()
    free = iter(range(batch + 3, batch + 9))
    sizes = [axis.split("=")[-1] for axis in axes.split(", ")]
    shape = [int(s) if s.isdigit() else batch if s in ("n", "batch") else next(free) for s in sizes]
    x = normal(*shape)
    return x if dtype == "f32" else (abs(x * 99) % 9).astype({"u8": "u1", "i64": "i8"}[dtype])


def trained(name):
    """After a step, so that every weight and statistic has left its first value."""
    build, declared = MODELS[name]
    nn.manual_seed(0)
    trainer = spool.Trainer(build(), inputs={"x": declared}, loss="mse", optimizer=spool.SGD(0.1))
    x = example(declared, 3)
    trainer.step(x, normal(*trainer.predict(x)[0].shape))
    return trainer, declared


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_the_same_in_onnx_runtime_and_as_a_tape(name, tmp_path):
    trainer, declared = trained(name)
    trainer.export(tmp_path / "m.tape")
    for session in onnx_runtime(trainer, tmp_path / "m.onnx"), spool.Session(tmp_path / "m.tape"):
        for batch in 1, 2, 5:
            x = example(declared, batch)
            assert_same(session.run(None, {"x": x}), trainer.predict(x), 2e-5)


def test_a_cnn_reads_like_any_other(tmp_path):
    trainer, _ = trained("CNN")
    trainer.export(tmp_path / "m.onnx")
    graph = onnx.load(tmp_path / "m.onnx").graph
    stage = ["Conv", "BatchNormalization", "Relu", "MaxPool"]
    assert [node.op_type for node in graph.node] == [*stage * 2, "Reshape", "Gemm", "Relu", "Gemm"]
    assert [axis.dim_param for axis in graph.output[0].type.tensor_type.shape.dim] == ["n", ""]
    shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    assert shapes.items() >= {(name, w.shape) for name, w in trainer.parameters().items()}


@pytest.mark.parametrize("name", ["CNN", "char_transformer", "TransformerBlock", "GRU"])
def test_an_exported_tape_has_the_kernels_of_the_module(name, tmp_path):
    trainer, declared = trained(name)
    trainer.export(tmp_path / "exported.tape")
    spool.compile(trainer.module(), inputs={"x": declared}).save(tmp_path / "compiled.tape")
    exported, compiled = (
        re.findall(r"launch (\w+)", cli("dis", tmp_path / f"{tape}.tape").stdout)
        for tape in ("exported", "compiled")
    )
    assert exported == compiled != []


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda f, x: f(spool.host_call(np.negative, "f32[4]", x[0]) + x), "host_call"),
        (lambda f, x: f(x + spool.random_normal([4], 7)), "philox"),
        (lambda f, x: f(x.cast("f8e5m2").cast("f32")), "cannot compute with f8e5m2"),
        (lambda f, x: {"x": f(x)}, "two inputs, outputs or weights called 'x'"),
    ],
)
def test_a_model_that_onnx_cannot_express_is_refused_by_name(function, cause, tmp_path):
    trainer = spool.Trainer(Around(nn.Linear(4, 4), function), inputs={"x": ROWS})
    with pytest.raises(spool.Error, match=cause):
        trainer.export(tmp_path / "m.onnx")
    assert list(tmp_path.iterdir()) == []


# By the words of the refusal, the operations of which some row is refused.
REFUSED = {
    "gcd": "gcd",
    "philox": "random_bits random_categorical random_normal random_uniform",
    "bitcast": "bitcast merge_pairs quantize_mx sort_blocks unpack_pairs view",
    "opset 20 cannot compute": "bitcast cast dequantize_mx",
}
# ONNX leaves the order and the sign of NaN to the runtime, and ONNX Runtime's PRelu multiplies an
# infinity by 0.
WITHOUT_SPECIALS = (
    "amax amin argmax argmin max_with_index median min_with_index prelu signbit sort topk unique "
    "unique_all"
)


class Row(nn.Module):
    """ONNX Runtime's Python takes and gives no bf16, so that is f32 outside the model."""

    def __init__(self, case):
        self.scale = spool.ones([1])
        self.given = lambda: case  # Not an attribute, whose arrays would be weights.

    def forward(self, x, arrays=()):
        case = self.given()
        given = case.args, case.kwargs
        arrays = [a.cast(old.dtype) for a, old in zip(arrays, arrays_in(given), strict=True)]
        args, kwargs = with_arrays(given, iter(arrays))
        results = getattr(spool, case.operation)(*args, **kwargs)
        if getattr(results, "dtype", None) == ml_dtypes.bfloat16:
            results = results.cast("f32")
        return x * self.scale, results


def arguments_of(case):
    arrays = arrays_in((case.args, case.kwargs))
    arrays = [np.float32(a) if a.dtype == ml_dtypes.bfloat16 else a for a in arrays]
    if case.operation in WITHOUT_SPECIALS.split():
        return [np.where(np.isfinite(a), a, a.dtype.type(1)) for a in arrays]
    if case.operation == "pow" and all(a.dtype.kind in "iu" for a in arrays):
        return [a % 4 for a in arrays]  # A power that overflows is left to the runtime too.
    return arrays


def declared_as(array, case):
    """With free sizes, where the operation takes them."""
    if case.operation in ("squeeze", "unstack"):
        return array
    return Spec.of(array)._replace(shape=tuple(n if n == 1 else f"n{n}" for n in array.shape))


@pytest.mark.parametrize("operation", sorted({case.operation for case in CASES}))
def test_an_operation_gives_the_same_in_onnx_runtime(operation, tmp_path):
    causes = set()
    for case in (case for case in CASES if case.operation == operation):
        arrays = arguments_of(case)
        inputs = {"x": "f32[1]", "arrays": [declared_as(a, case) for a in arrays]}
        trainer = spool.Trainer(Row(case), inputs=inputs, loss="mse")
        try:
            session = onnx_runtime(trainer, tmp_path / "m.onnx")
        except spool.Error as error:
            causes.add(next((cause for cause in REFUSED if cause in str(error)), str(error)))
            continue
        feed = {"x": np.float32([1])} | {f"arrays.{i}": a for i, a in enumerate(arrays)}
        assert_same(session.run(None, feed), trainer.predict(feed), max(case.tolerance, 2e-6))
    assert causes == {cause for cause, names in REFUSED.items() if operation in names.split()}
