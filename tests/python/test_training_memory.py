"""What a training step keeps and computes, read from its listing and the size of its workspace."""

import json
import os
import re
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import spool
from hosting import HAS_ASAN
from support import assert_close, cli, execute, model, normal, onnx_runtime, random_weights

BATCH, TOKENS, WIDTH, WIDE = 32, 32, 32, 128
NARROW_BYTES = 4 * BATCH * TOKENS * WIDTH
WIDE_BYTES = 4 * BATCH * TOKENS * WIDE


def transformer(layers):
    """Attention, a feed-forward part and a norm after each, as an exporter spells them."""
    body, shapes = "", {}
    for i in range(layers):
        body += f"""
            q{i} = MatMul(x{i}, wq{i})  k{i} = MatMul(x{i}, wk{i})  v{i} = MatMul(x{i}, wv{i})
            qh{i} = Unsqueeze(q{i}, one)  kh{i} = Unsqueeze(k{i}, one)  vh{i} = Unsqueeze(v{i}, one)
            kt{i} = Transpose<perm = [0, 1, 3, 2]>(kh{i})
            s{i} = MatMul(qh{i}, kt{i})  p{i} = Softmax(s{i})  ah{i} = MatMul(p{i}, vh{i})
            a{i} = Squeeze(ah{i}, one)  r{i} = Add(a{i}, x{i})
            n{i} = LayerNormalization(r{i}, scale{i}, shift{i})
            u{i} = MatMul(n{i}, up{i})  h{i} = Add(bias{i}, u{i})  g{i} = Sin(h{i})
            d{i} = MatMul(g{i}, down{i})  t{i} = Add(d{i}, n{i})
            x{i + 1} = LayerNormalization(t{i}, gain{i}, offset{i})"""
        shapes |= {f"{name}{i}": (WIDTH, WIDTH) for name in ("wq", "wk", "wv")}
        shapes |= {f"{name}{i}": (WIDTH,) for name in ("scale", "shift", "gain", "offset")}
        shapes |= {f"up{i}": (WIDTH, WIDE), f"bias{i}": (WIDE,), f"down{i}": (WIDE, WIDTH)}
    sizes = f"float[batch, tokens, {WIDTH}]"
    text = f"m ({sizes} x0) => ({sizes} x{layers}) {{ {body} }}"
    return model(text, one=np.int64([1]), **random_weights(**shapes))


class Compiled:
    def __init__(self, source, folder, dims=(f"batch={BATCH}", f"tokens={TOKENS}"), **options):
        path = folder / "training.tape"
        spool.Trainer(source, **options).save(path)
        flags = [word for dim in dims for word in ("--dim", dim)]
        functions = json.loads(cli("info", path, "--json", *flags).stdout)["functions"]
        self.workspace = {each["name"]: each["workspace_bytes"] for each in functions}
        parts = re.split(r"^function '(\w+)'", cli("dis", path).stdout, flags=re.MULTILINE)
        self.listing = dict(zip(parts[1::2], parts[2::2], strict=True))

    def launches(self, function, primitive):
        return re.findall(rf"launch {primitive} .*", self.listing[function])


@pytest.mark.parametrize(
    ("function", "options"),
    [
        ("step", {}),
        ("step", {"optimizer": spool.SGD(momentum=0.9)}),
        ("step", {"clip_norm": 1}),
        ("gradients", {}),
        ("accumulate", {"accumulate": 2}),
    ],
)
def test_a_layer_keeps_only_what_is_dear_to_compute(function, options, tmp_path):
    few, many = (Compiled(transformer(n), tmp_path, loss="mse", **options) for n in (3, 7))
    kept = 5 * NARROW_BYTES + WIDE_BYTES  # q, k, v, and the inputs of the norms and of the sine.
    assert (many.workspace[function] - few.workspace[function]) / 4 < kept + NARROW_BYTES


def test_what_is_recomputed_is_from_the_weights_before_the_update():
    proto = transformer(4)
    x, y = normal(2, 5, WIDTH), normal(2, 5, WIDTH, seed=1)
    trainer = spool.Trainer(proto, loss="mse", optimizer=spool.SGD(1.0))
    before = trainer.parameters()
    trainer.step(x, y)
    slopes = {name: before[name] - after for name, after in trainer.parameters().items()}

    def loss(name, change):
        changed = onnx.ModelProto.FromString(proto.SerializeToString())
        (weight,) = (each for each in changed.graph.initializer if each.name == name)
        weight.CopyFrom(numpy_helper.from_array(before[name] + change, name))
        return np.mean((np.float64(onnx_runtime(changed).run(None, {"x0": x})[0]) - y) ** 2)

    for name in ("wq1", "wv2", "up0", "down0", "down1", "scale0", "gain1"):
        size = np.linalg.norm(slopes[name])
        change = slopes[name] / size / 100
        assert (loss(name, change) - loss(name, -change)) * 50 == pytest.approx(size, rel=0.01)


def test_frozen_layers_before_the_trained_ones_cost_what_they_do_in_inference(tmp_path):
    few, many = (
        Compiled(transformer(n), tmp_path, loss="mse", trainable=f"up{n - 1}") for n in (2, 6)
    )
    assert many.workspace["step"] == pytest.approx(few.workspace["step"], abs=NARROW_BYTES)
    added = {
        function: len(many.launches(function, r"\w+")) - len(few.launches(function, r"\w+"))
        for function in ("step", "predict")
    }
    assert added["step"] == added["predict"]


def test_the_way_back_through_frozen_layers_is_packed_and_keeps_less(tmp_path):
    few, many = (Compiled(transformer(n), tmp_path, loss="mse", trainable="wq0") for n in (3, 7))
    packed = [sum("packed=" in x for x in c.launches("step", "matmul")) for c in (few, many)]
    assert packed[1] - packed[0] == 4 * 5 * 2  # Layers, their weights, and directions.
    assert len(many.launches("step", "normalize")) == len(many.launches("predict", "normalize"))


@pytest.mark.pytorch
def test_resnet_with_only_its_head_trained_runs_as_in_inference(tmp_path):
    resnet = pytest.importorskip("bench.models").RESNET18.onnx(training=False)
    compiled = Compiled(resnet, tmp_path, ["batch=2"], trainable="fc.*")
    convolutions = compiled.launches("step", "conv")
    assert len(convolutions) == 20
    assert all("packed=" in line and "epilogue=" in line for line in convolutions)
    assert re.findall(r"launch (\w+)_grad", compiled.listing["step"]) == ["cross_entropy"]
    assert compiled.workspace["step"] < 1.01 * compiled.workspace["predict"]


@pytest.mark.parametrize(
    "settings", [{}, {"label_smoothing": 0.1}, {"weight": [2.0] * 1001, "label_smoothing": 0.1}]
)
def test_the_gradient_of_cross_entropy_takes_the_place_of_the_logits(settings, tmp_path):
    head = model(
        "m (float[batch, tokens, 8] x) => (float[batch, tokens, 1001] y) { y = MatMul(x, w) }",
        w=normal(8, 1001),
    )
    compiled = Compiled(head, tmp_path, loss=spool.CrossEntropy(**settings))
    assert compiled.workspace["step"] < 1.1 * 4 * BATCH * TOKENS * 1001


RESIDENT = """
import re, sys, numpy as np, spool
def resident():
    return int(re.findall(r"VmRSS:\\s*(\\d+)", open("/proc/self/status").read())[0]) * 1024
idle = resident()
trainer = spool.Trainer(sys.argv[1], trainable=sys.argv[2], optimizer=spool.SGD(), threads=1)
x, y = np.ones((2, 4096), "f"), np.int64([0, 1])
losses = [trainer.step(x, y) for _ in range(2)]
trainer.predict(x)
print(resident() - idle, *losses)
"""


@pytest.mark.skipif(HAS_ASAN, reason="AddressSanitizer holds on to what is freed")
@pytest.mark.parametrize("trainable", ["head", "*"])
def test_a_weight_is_resident_once(trainable, tmp_path):
    weights = random_weights(**{f"w{i}": (4096, 1024)[:: (-1) ** i] for i in range(8)})
    chain = " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(8))
    text = f"m (float[n, 4096] x0) => (float[n, 2] y) {{ {chain} y = MatMul(x8, head) }}"
    onnx.save(model(text, head=normal(4096, 2) / 64, **weights), path := tmp_path / "wide.onnx")

    def run(folder):
        environment = os.environ | {"TMPDIR": str(folder), "PYTHONPATH": os.pathsep.join(sys.path)}
        done = execute(sys.executable, "-c", RESIDENT, path, trainable, env=environment)
        return np.float64(done.stdout.split())

    mapped = run(tmp_path)
    assert mapped[0] < 1.4 * path.stat().st_size
    assert list(tmp_path.iterdir()) == [path]
    assert_close([run(tmp_path / "absent")[1:]], [mapped[1:]], 0)
