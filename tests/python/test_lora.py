"""Adapters act as W + alpha / rank · B A does. test_tuning_pytorch.py follows whole runs."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import spool
from support import assert_close, cli, model, normal, onnx_runtime, random_weights

RANK, SCALE = 2, 1.5


def same(matrix):
    return matrix


def reshaped(shape):
    return lambda matrix: matrix.reshape(shape)


# The nodes from x to y, the shape of x, the shapes of the weights, the targets, and for each weight
# with adapters their [out, in, ...] and the way from that to its own layout.
ROWS = {
    "MatMul": ("y = MatMul(x, w)", (3, 5, 6), {"w": (6, 4)}, [], {"w": ((4, 6), np.transpose)}),
    "Gemm": (
        "y = Gemm<transB = 1, alpha = 0.5>(x, w, b)",
        (3, 6),
        {"w": (4, 6), "b": (4,)},
        [],
        {"w": ((4, 6), same)},
    ),
    "on the left": ("y = MatMul(w, x)", (3, 6, 5), {"w": (4, 6)}, [], {"w": ((4, 6), same)}),
    "in heads": (
        'y = Einsum<equation = "bi,hif->bhf">(x, w)',
        (3, 6),
        {"w": (2, 6, 4)},
        [],
        {"w": ((8, 6), lambda matrix: matrix.reshape(2, 4, 6).transpose(0, 2, 1))},
    ),
    "used twice": (
        "h = MatMul(x, w) t = Tanh(h) y = Gemm(t, w)",
        (3, 6),
        {"w": (6, 6)},
        [],
        {"w": ((6, 6), np.transpose)},
    ),
    "also transposed": (
        "h = Gemm<transB = 1>(x, w) t = Tanh(h) y = Gemm(t, w)",
        (3, 6),
        {"w": (6, 6)},
        ["w"],
        {"w": ((6, 6), same)},
    ),
    "convolution": (
        """c = Conv<strides = [2, 1], pads = [1, 0, 2, 1], dilations = [1, 2]>(x, w, b)
           n = BatchNormalization(c, g, b, m, v) y = Relu(n)""",
        (2, 3, 7, 8),
        {"w": (4, 3, 3, 2), "b": (4,), "g": (4,), "m": (4,)},
        [],
        {"w": ((4, 3, 3, 2), same)},
    ),
    "groups": (
        "y = Conv<group = 2>(x, w)",
        (2, 4, 7),
        {"w": (6, 2, 3)},
        ["w"],
        {"w": ((6, 6), reshaped((6, 2, 3)))},
    ),
    "fused attention": (
        "y = com.microsoft.Attention<num_heads = 2>(x, w, b)",
        (2, 5, 4),
        {"w": (4, 12), "b": (12,)},
        [],
        {"w": ((12, 4), np.transpose)},
    ),
    "recurrence": (
        "y = LSTM<hidden_size = 3>(x, w, r)",
        (5, 2, 4),
        {"w": (1, 12, 4), "r": (1, 12, 3)},
        ["*"],
        {"w": ((12, 4), reshaped((1, 12, 4))), "r": ((12, 3), reshaped((1, 12, 3)))},
    ),
    "a tied table, spared": (
        "i = ArgMax<axis = 1, keepdims = 0>(x) e = Gather(t, i) h = Gemm(e, w) "
        "y = Gemm<transB = 1>(h, t)",
        (3, 7),
        {"t": (7, 4), "w": (4, 4)},
        [],
        {"w": ((4, 4), np.transpose)},
    ),
    "a tied table": (
        "i = ArgMax<axis = 1, keepdims = 0>(x) e = Gather(t, i) y = Gemm<transB = 1>(e, t)",
        (3, 7),
        {"t": (7, 4)},
        ["t"],
        {"t": ((7, 4), same)},
    ),
}


def build(nodes, shape, weights, dtype="float"):
    proto = model(
        f"m ({dtype}{list(shape)} x) => ({dtype} y) {{ {nodes} }}",
        **weights,
        v=np.ones(4, np.float32),
    )
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return proto


def tuner(proto, targets=(), **options):
    lora = spool.Lora(RANK, alpha=RANK * SCALE, targets=list(targets))
    return spool.Trainer(proto, loss="mse", lora=lora, optimizer=spool.SGD(lr=0.5), **options)


@pytest.mark.parametrize("row", ROWS)
def test_adapters_act_as_their_product_added_to_the_weight(row, folder):
    nodes, shape, shapes, targets, layouts = ROWS[row]
    x, weights = normal(*shape), random_weights(**shapes)
    proto = build(nodes, shape, weights)
    [before] = onnx_runtime(proto).run(None, {"x": x})
    target = normal(*before.shape, seed=1)
    trainer = tuner(proto, targets)
    assert_close(trainer.predict(x), [before])
    for _ in range(3):
        trainer.step(x, target)

    adapters, slopes = trainer.parameters(), trainer.gradients(x, target)
    assert adapters.keys() == {f"{name}.lora_{half}" for name in layouts for half in "ab"}
    factors = {}
    for name, (whole, laid_out) in layouts.items():
        a, b = adapters[f"{name}.lora_a"], adapters[f"{name}.lora_b"]
        assert a.shape == (RANK, *whole[1:])
        assert b.shape == (whole[0], RANK, *[1] * (len(whole) - 2))
        a, b = factors[name] = a.reshape(RANK, -1), b.reshape(-1, RANK)
        weights[name] = weights[name] + laid_out((SCALE * b @ a).reshape(whole))
    merged = build(nodes, shape, weights)
    [after] = onnx_runtime(merged).run(None, {"x": x})
    assert abs(after - before).max() > 2e-3 * abs(before).max()
    assert_close(trainer.predict(x), [after])
    trainer.export("tuned.onnx")
    assert_close(onnx_runtime(folder / "tuned.onnx").run(None, {"x": x}), [after])

    # By the chain rule, from the gradient of the whole weight.
    full = spool.Trainer(merged, loss="mse").gradients(x, target)
    for name, (whole, laid_out) in layouts.items():
        a, b = factors[name]
        slope = np.empty(np.prod(whole), np.float32)
        slope[laid_out(np.arange(slope.size).reshape(whole))] = SCALE * full[name]
        slope = slope.reshape(whole[0], -1)
        ours = [
            slopes[f"{name}.lora_a"].reshape(a.shape),
            slopes[f"{name}.lora_b"].reshape(b.shape),
        ]
        assert_close(ours, [b.T @ slope, slope @ a.T])


def two_layers(dtype="float", element=np.float32):
    weights = {name: w.astype(element) for name, w in random_weights(u=(64, 64), w=(64, 4)).items()}
    return build("h = MatMul(x, u) t = Tanh(h) y = MatMul(t, w)", (3, 64), weights, dtype)


def test_the_seed_and_the_name_decide_how_an_adapter_starts():
    first, other = (tuner(two_layers(), seed=seed).parameters() for seed in (1, 2))
    alone = tuner(two_layers(), ["w"], seed=1).parameters()
    assert alone.keys() == {"w.lora_a", "w.lora_b"}
    np.testing.assert_array_equal(alone["w.lora_a"], first["w.lora_a"])
    assert (first["w.lora_a"] != first["u.lora_a"]).all()
    assert (first["w.lora_a"] != other["w.lora_a"]).all()
    assert 0.9 / 8 < abs(first["w.lora_a"]).max() <= 1 / 8
    assert not first["w.lora_b"].any()


def test_half_weights_get_f32_adapters_and_are_exported_as_halves(folder):
    x, target = normal(3, 64).astype(np.float16), normal(3, 4).astype(np.float16)
    halves, floats = tuner(two_layers("float16", np.float16)), tuner(two_layers())
    for _ in range(3):
        halves.step(x, target)
        floats.step(x.astype(np.float32), target.astype(np.float32))
    assert_close(halves.parameters().values(), floats.parameters().values(), 1e-2)
    halves.export("tuned.onnx")
    exported = {t.name: numpy_helper.to_array(t) for t in onnx.load("tuned.onnx").graph.initializer}
    assert exported["w"].dtype == np.float16
    assert_close(onnx_runtime(folder / "tuned.onnx").run(None, {"x": x}), halves.predict(x), 1e-2)


def test_other_weights_train_beside_adapters_if_asked():
    nodes, shape, shapes, *_ = ROWS["Gemm"]
    trainer = tuner(build(nodes, shape, random_weights(**shapes)), trainable="b")
    assert trainer.parameters().keys() == {"b", "w.lora_a", "w.lora_b"}


def test_layers_with_named_axes():
    class Heads(spool.nn.Module):
        def __init__(self):
            self.split = spool.nn.Linear(embed=6, to={"head": 2, "dim": 4})
            self.merge = spool.nn.Linear(head=2, dim=4, to={"out": 3})

        def forward(self, x):
            return self.merge(spool.tanh(self.split(x)))

    module = Heads()
    x = spool.tensor(normal(6, 5), axes=("embed", "batch"))
    trainer = tuner(module)
    for _ in range(3):
        trainer.step(x, normal(5, 3))
    adapters = trainer.parameters()
    assert len(adapters) == 4

    def layer(name, x):
        each = getattr(module, name)
        change = adapters[f"{name}.weight.lora_b"] @ adapters[f"{name}.weight.lora_a"]
        weight = np.reshape(np.asarray(each.weight), change.shape) + SCALE * change
        return x @ weight.T + np.ravel(np.asarray(each.bias))

    expected = layer("merge", np.tanh(layer("split", np.asarray(x).T)))
    assert_close(trainer.predict(x), [expected])
    assert_close([np.asarray(trainer.module()(x))], [expected])


def test_frozen_matrices_stay_packed_and_patterns_are_still_recognised(folder):
    nodes = """
        m = ReduceMean<axes = [-1]>(x) c = Sub(x, m) c2 = Mul(c, c) u = ReduceMean<axes = [-1]>(c2)
        e = Add(u, eps) r = Sqrt(e) n = Div(c, r)
        q = MatMul(n, wq) k = MatMul(n, wk) vs = MatMul(n, wv) t = Transpose<perm = [0, 2, 1]>(k)
        s = MatMul(q, t) p = Softmax(s) a = MatMul(p, vs)
        h = MatMul(a, wo) d = Div(h, root) f = Erf(d) g = Add(f, one) hg = Mul(h, g)
        y = Mul(hg, half)"""
    numbers = {"eps": 1e-5, "root": 2**0.5, "one": 1, "half": 0.5}
    weights = random_weights(**dict.fromkeys(["wq", "wk", "wv", "wo"], (32, 32)))
    weights |= {name: np.float32([number]) for name, number in numbers.items()}
    tuner(build(nodes, (2, 5, 32), weights)).save("run.tape")
    functions = cli("dis", "run.tape").stdout.split("\nfunction ")
    [predict] = [text for text in functions if text.startswith("'predict'")]
    kinds = ["launch normalize", "launch attention", "gelu(", "packed=32"]
    assert [predict.count(kind) for kind in kinds] == [1, 1, 1, 4]


@pytest.mark.parametrize(
    ("nodes", "options", "message"),
    [
        ("y = MatMul(x, w)", {"rank": 0}, "rank of LoRA must be from 1 to 4096, not 0"),
        ("y = MatMul(x, w)", {"rank": 2**40}, "rank of LoRA must be from 1"),
        ("y = MatMul(x, w)", {"alpha": float("nan")}, "alpha of LoRA must be a positive number"),
        ("y = MatMul(x, w)", {"targets": ["w", "q*"]}, r"'q\*' matches no weight.* are 'w'"),
        ("y = Gemm(x, w, v)", {"targets": ["v"]}, "'v', which is not a matrix"),
        ("y = Mul(x, v)", {}, "nothing to adapt: the model has no matrix"),
        ("y = Add(x, w)", {}, "`targets` may name others, such as 'w'"),
        ("m = DequantizeLinear(q, v) y = MatMul(x, m)", {}, "matrices are quantised"),
    ],
)
def test_refusals(nodes, options, message):
    proto = build(nodes, (4, 4), {"w": normal(4, 4), "q": np.eye(4, dtype=np.int8)})
    with pytest.raises(spool.Error, match=message):
        spool.Trainer(proto, loss="mse", lora=spool.Lora(**{"rank": 2} | options))
