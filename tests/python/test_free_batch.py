"""Models that were exported with a fixed batch. ONNX Runtime runs the original, batch by batch."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import spool
from support import assert_close, check_export, model, normal, onnx_runtime, trained

WHY = "spool.training.why_fixed_batch"


def ints(*numbers):
    return np.array(numbers, np.int64)


def built(n, body, output="N, 3"):
    """Takes `n` examples of 4 by 6. N in the text stands for that number."""
    operands = {
        "w": normal(24, 3) / 4,
        "v": normal(6, 3),
        "one": normal(24, 1),
        "tokens": normal(1, 1, 6).repeat(n, 0),
        "token": normal(1, 1, 6),
        "queries": np.tile(normal(2, 4, 3), (n, 1, 1)),
        "own": normal(n, 1, 6),
        "equal": np.ones((n, 1, 6), np.float32),
        "state": np.full((1, n, 3), 0.5, np.float32),
        "lstm_w": normal(1, 12, 6),
        "lstm_r": normal(1, 12, 3),
        "gru_w": normal(1, 9, 6),
        "gru_r": normal(1, 9, 3),
        "nothing": np.zeros((24, 3), np.float32),
        "lengths": np.full(n, 4, np.int32),
        "zero": ints(0),
        "first": ints(1),
        "flat": ints(n, 24),
        "rest": ints(n, -1),
        "three": ints(n, 3),
        "same": ints(n, 4, 6),
        "row": ints(n, 1, 6),
        "heads": ints(4, n * 2, 3),
        "steps": ints(4 * n, 6),
        "back": ints(4, n, 6),
        "behind": ints(4, 6 * n),
        "inside": ints(1, n, 24),
        "pairs": np.stack(np.indices((n, 4)), -1),
        "larger": ints(n, 8, 6),
    }
    text = f"m (float[N, 4, 6] x) => (float[{output}] y) {{ {body} }}".replace("N,", f"{n},")
    words = "".join(c if c.isalnum() or c == "_" else " " for c in body).split()
    return model(text.replace("[N]", f"[{n}]"), **{k: v for k, v in operands.items() if k in words})


DENSE = "f = Flatten(h) y = MatMul(f, w)"
POOLED = "m = ReduceMean<axes = [1], keepdims = 0>(h) y = MatMul(m, v)"
STEPS = "t = Transpose<perm = [1, 0, 2]>(x)"
BACK = f"b = Reshape(r, back) h = Transpose<perm = [1, 0, 2]>(b) {DENSE}"
FREED = {
    "nothing to mend": f"h = Relu(x) {DENSE}",
    "view": "f = Reshape(x, flat) y = MatMul(f, w)",
    "view with -1": "f = Reshape(x, rest) y = MatMul(f, w)",
    "batch * heads": f"{STEPS} s = Reshape(t, heads) r = Softmax<axis = 0>(s) {BACK}",
    "tokens * batch": f"{STEPS} s = Reshape(t, steps) r = Softmax(s) {BACK}",
    "batch * features": f"{STEPS} s = Reshape(t, behind) r = Softmax<axis = 0>(s) {BACK}",
    "the second of two ones": "i = Reshape(x, inside) f = Squeeze(i, zero) y = MatMul(f, w)",
    "a token": f"e = Expand(token, row) h = Concat<axis = 1>(e, x) {POOLED}",
    "a folded token": f"h = Concat<axis = 1>(tokens, x) {POOLED}",
    "zeros": f"z = ConstantOfShape(row) h = Concat<axis = 1>(x, z) {POOLED}",
    "queries for each head": f"""{STEPS} s = Reshape(t, heads) k = Transpose<perm = [1, 0, 2]>(s)
        q = Tanh(queries) p = Mul(q, k) r = Transpose<perm = [1, 0, 2]>(p) {BACK}""",
    "expanded": f"a = ReduceMean<axes = [1]>(x) h = Expand(a, same) {DENSE}",
    "indexed": f"h = GatherND(x, pairs) {DENSE}",
    "resized": f'h = Resize<mode = "nearest">(x, , , larger) {POOLED}',
    "lstm": f"""{STEPS} all, h = LSTM<hidden_size = 3>(t, lstm_w, lstm_r, , lengths, state, state)
        y = Reshape(h, three)""",
    "gru": f"""{STEPS} all, h = GRU<hidden_size = 3>(t, gru_w, gru_r, , , state)
        y = Squeeze(h, zero)""",
}


def apart(original, inputs, n):
    session = onnx_runtime(original)
    starts = range(0, len(next(iter(inputs.values()))), n)
    parts = [session.run(None, {k: v[i : i + n] for k, v in inputs.items()})[0] for i in starts]
    return np.concatenate([np.atleast_1d(part) for part in parts])


def check_freed(original, inputs, n):
    expected = apart(original, inputs, n)
    trainer = spool.Trainer(original, loss="mse")
    assert trainer.tape.metadata.get(WHY) is None
    assert_close(trainer.predict(inputs)[:1], [expected])
    trainer = trained(original, inputs, normal(*expected.shape), lr=0.01, loss="mse")
    for count in (1, len(expected)):
        exported = check_export(trainer, {k: v[:count] for k, v in inputs.items()}, 1e-4)
    assert exported.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "batch"


@pytest.mark.parametrize("n", [1, 3])
@pytest.mark.parametrize("name", FREED)
def test_the_batch_is_freed(name, n, folder):
    check_freed(built(n, FREED[name]), {"x": normal(6, 4, 6)}, n)


def test_a_squeeze_keeps_the_batch(folder):
    body = "f = Flatten(x) p = MatMul(f, one) y = Squeeze(p)"
    check_freed(built(1, body, ""), {"x": normal(5, 4, 6)}, 1)


def test_other_sizes_may_be_free(folder):
    original = model(
        """m (float[1, time, 6] x) => (float[1, 3] y) {
            s = Reshape(x, halves) m = ReduceMax<axes = [1], keepdims = 0>(s) y = MatMul(m, w)
        }""",
        halves=ints(1, -1, 3),
        w=normal(3, 3),
    )
    check_freed(original, {"x": normal(5, 7, 6)}, 1)


KEPT = {
    "a mean": (1, f"a = ReduceMean<axes = [0]>(x) h = Sub(x, a) {DENSE}", "ReduceMean 'a'"),
    "a softmax": (2, f"h = Softmax<axis = 0>(x) {DENSE}", "Softmax 'h'"),
    "behind zeros": (
        1,
        "h = Softmax<axis = 0>(x) f = Flatten(h) y = MatMul(f, nothing)",
        "Softmax 'h'",
    ),
    "the size as a number": (
        1,
        f"s = Size(x) c = Cast<to = 1>(s) h = Div(x, c) {DENSE}",
        "other numbers",
    ),
    "one example": (1, f"h = Slice(x, zero, first, zero) {DENSE}", "Slice 'h'"),
    "indexed backwards": (1, f"p = Neg(pairs) h = GatherND(x, p) {DENSE}", "GatherND 'h'"),
    "steps": (1, "all, h = GRU<hidden_size = 3>(x, gru_w, gru_r) y = ReduceMax<axes = [1], "
              "keepdims = 0>(h)", "GRU 'all'"),
    "rows that differ": (2, f"h = Concat<axis = 1>(own, x) {POOLED}", "Concat 'h'"),
    "rows that would differ": (2, f"h = Mul(x, equal) {DENSE}", "Mul 'h'"),
}  # fmt: skip


@pytest.mark.parametrize("name", KEPT)
def test_a_model_that_needs_its_batch_keeps_it(name, folder):
    n, body, reason = KEPT[name]
    original, inputs = built(n, body), {"x": normal(n, 4, 6)}
    trainer = spool.Trainer(original, loss="mse")
    assert reason in trainer.tape.metadata[WHY]
    assert_close(trainer.predict(inputs), [apart(original, inputs, n)])
    exported = check_export(trainer, inputs)
    assert exported.graph.input == original.graph.input
    assert exported.graph.node == original.graph.node


@pytest.mark.parametrize("target", ["f32[1, 3]", "f32[batch, 3]"])
def test_a_loss_that_needs_the_fixed_batch_gets_it(target):
    def loss(output, wanted):
        return spool.mse(spool.stack(spool.unstack(output)), wanted)  # It must count the rows.

    trainer = spool.Trainer(built(1, FREED["view"]), loss=loss, target=target)
    assert WHY in trainer.tape.metadata
    trainer.step(normal(1, 4, 6), normal(1, 3))


def test_a_declared_input_is_left_alone():
    trainer = spool.Trainer(built(1, FREED["view"]), inputs={"x": "f32[1, 4, 6]"})
    assert WHY not in trainer.tape.metadata
    with pytest.raises(spool.Error):
        trainer.predict(normal(2, 4, 6))


def test_with_a_new_head(folder):
    body = "f = Flatten(x) p = MatMul(f, w) y = Reshape(p, three)"
    inputs = {"x": normal(5, 4, 6)}
    trainer = trained(built(1, body), inputs, np.arange(5), new_head=7)
    check_export(trainer, inputs)
    assert trainer.parameters()["head.bias"].shape == (7,)


def from_pytorch(name):
    import timm
    import torch
    import torchvision
    from torch import nn

    class Wrapped(nn.Module):
        def __init__(self, forward, *layers):
            super().__init__()
            self.layers, self.apply_layers = nn.ModuleList(layers), forward

        def forward(self, x):
            return self.apply_layers(x, *self.layers)

    torch.manual_seed(0)
    image, tokens = (3, 32, 32), (5, 8)
    return {
        "flatten": lambda: (nn.Sequential(nn.Flatten(), nn.Linear(40, 3)), tokens),
        "view": lambda: (Wrapped(lambda x, f: f(x.view(x.size(0), -1)), nn.Linear(40, 3)), tokens),
        "squeeze": lambda: (Wrapped(lambda x, f: f(x).squeeze(), nn.Linear(8, 1)), (8,)),
        "lstm": lambda: (
            Wrapped(lambda x, f: f(x)[0][:, -1], nn.LSTM(8, 4, 2, batch_first=True)),
            tokens,
        ),
        "encoder": lambda: (
            Wrapped(lambda x, f: f(x), nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)),
            tokens,
        ),
        "resnet": lambda: (torchvision.models.resnet18(), image),
        "mobilenet": lambda: (torchvision.models.mobilenet_v2(), image),
        "vit": lambda: (timm.create_model("vit_tiny_patch16_224", img_size=32, depth=2), image),
    }[name]()


@pytest.mark.pytorch
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize(
    "name", ["flatten", "view", "squeeze", "lstm", "encoder", "resnet", "mobilenet", "vit"]
)
def test_pytorchs_default_exports(name, dynamo, folder):
    import torch

    module, shape = from_pytorch(name)
    x = normal(3, *shape)
    # With the first statistics of its batch norms, next to nothing gets through a MobileNet.
    torch.optim.swa_utils.update_bn([torch.from_numpy(normal(16, *shape, seed=1))], module)
    torch.onnx.export(module.eval(), (torch.from_numpy(x[:1]),), "in.onnx", dynamo=dynamo)
    check_freed(Path("in.onnx"), {onnx.load("in.onnx").graph.input[0].name: x}, 1)
