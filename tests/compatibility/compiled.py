"""Recipes of tapes that the compiler makes from ONNX models. ONNX Runtime is their oracle."""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import numpy_helper, parser

import spool
from tests.compatibility.recipes import Made, generator, normal, recipe


def model(text, **weights):
    """A weight is an array, or the shape of a random one."""
    proto = parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1]> {text}'
    )
    for name, weight in weights.items():
        array = normal(name, *weight) / 2 if isinstance(weight, tuple) else weight
        proto.graph.initializer.append(numpy_helper.from_array(array, name))
    return proto.SerializeToString()


def predict(source, **inputs):
    session = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_outputs()]
    return "predict", inputs, dict(zip(names, session.run(None, inputs), strict=True))


def made(source, *inputs, tolerance=1e-4, **options):
    calls = [predict(source, **each) for each in inputs]
    return Made(spool.compile(source, **options), "ONNX Runtime", calls, tolerance)


@recipe
def image_model():
    source = model(
        """images (float[batch, 3, height, width] image) => (float[batch, 5] chances) {
            c1 = Conv<pads = [1, 1, 1, 1]>(image, k1, b1)
            n1 = BatchNormalization(c1, scale, shift, mean, variance)
            r1 = Relu(n1)
            p1 = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(r1)
            c2 = Conv<pads = [1, 1, 1, 1], group = 4>(p1, k2)
            joined = Add(c2, p1)
            p2 = AveragePool<kernel_shape = [2, 2]>(joined)
            pooled = GlobalAveragePool(p2)
            flat = Flatten(pooled)
            logits = Gemm<transB = 1, alpha = 0.25>(flat, w, b)
            chances = Softmax(logits)
        }""",
        k1=(4, 3, 3, 3),
        k2=(4, 1, 3, 3),
        w=(5, 4),
        b=(5,),
        variance=np.float32([1, 2, 3, 4]),
        **dict.fromkeys(["b1", "scale", "shift", "mean"], (4,)),
    )
    return made(source, {"image": normal("a", 2, 3, 8, 8)}, {"image": normal("b", 1, 3, 5, 7)})


@recipe
def text_model():
    source = model(
        """encoder (int64[batch, length] tokens) => (float[batch, length, 8] features) {
            x = Gather(table, tokens)
            q = MatMul(x, wq)
            k = MatMul(x, wk)
            v = MatMul(x, wv)
            attended = Attention<q_num_heads = 2, kv_num_heads = 2>(q, k, v)
            sum = Add(x, attended)
            normal = LayerNormalization(sum, scale, shift)
            wide = MatMul(normal, up)
            bent = Gelu(wide)
            features = MatMul(bent, down)
        }""",
        table=(11, 8),
        up=(8, 20),
        down=(20, 8),
        **dict.fromkeys(["wq", "wk", "wv"], (8, 8)),
        **dict.fromkeys(["scale", "shift"], (8,)),
    )
    tokens = generator("tokens").integers(0, 11, (2, 5))
    return made(source, {"tokens": tokens}, {"tokens": tokens[:1, :3]})


@recipe
def control_flow():
    source = model(
        """flow (float[3] x, int64 turns) => (float[3] last, float[n, 3] all, float[m] pieces) {
            yes = Constant<value = bool {1}>()
            none = SequenceEmpty()
            last, kept, all = Loop(turns, yes, x, none) <body = turn (
                int64 i, bool going, float[3] y, seq(float) so_far
            ) => (bool goes_on, float[3] next, seq(float) longer, float[3] row) {
                goes_on = Identity(going)
                total = ReduceSum<keepdims = 0>(y)
                is_large = Greater(total, one)
                next = If(is_large) <
                    then_branch = shrink () => (float[3] small) { small = Sin(y) },
                    else_branch = grow () => (float[3] large) { large = Exp(y) }
                >
                longer = SequenceInsert(so_far, y)
                row = Mul(next, total)
            }>
            pieces = ConcatFromSequence<axis = 0>(kept)
        }""",
        one=np.array(1, np.float32),
    )
    x = np.float32([0.25, -1, 0.5])
    return made(source, {"x": x, "turns": np.array(5)}, {"x": x + 1, "turns": np.array(1)})


@recipe
def quantised_model():
    random = generator("quantised")
    source = model(
        """quantised (float[batch, 64] x, uint8[batch, 2, 4, 4] image)
             => (float[batch, 18] by_nibbles, int32[batch, 3, 4, 4] maps, int32[batch, 5] sums) {
            by_nibbles = com.microsoft.MatMulNBits<K = 64, N = 18, bits = 4, block_size = 32>(
                x, nibbles, scales
            )
            maps = ConvInteger<pads = [1, 1, 1, 1]>(image, kernel, zero_point)
            flat = Flatten(image)
            sums = MatMulInteger(flat, matrix, zero_point)
        }""",
        nibbles=random.integers(0, 256, (18, 2, 16), np.uint8),
        scales=(36,),
        kernel=random.integers(0, 256, (3, 2, 3, 3), np.uint8),
        matrix=random.integers(-64, 64, (32, 5), np.int8),  # The oracle's sums must not saturate.
        zero_point=np.array(120, np.uint8),
    )
    image = random.integers(0, 256, (2, 2, 4, 4), np.uint8)
    return made(source, {"x": normal("x", 2, 64), "image": image}, tolerance=2e-4)


def with_small_weights(weights, bound):
    """The matrix has just the values that the format holds, so the oracle needs no rounding."""
    numbers = generator(weights).integers(-bound, bound, (64, 20))
    numbers[::32] = -bound
    source = model(
        "dense (float[batch, 64] x) => (float[batch, 20] y) { y = MatMul(x, w) }",
        w=np.float32(numbers / bound),
    )
    return made(source, {"x": normal("x", 3, 64)}, tolerance=2e-4, weights=weights)


@recipe
def int8_weights():
    return with_small_weights("int8", 128)


@recipe
def int4_weights():
    return with_small_weights("int4", 8)


@recipe
def decoder():
    """Each call's caches are those that the call before it gave."""
    source = model(
        """decoder (int64[1, n] tokens, float[1, 1, p, 4] past_key, float[1, 1, p, 4] past_value)
             => (float[1, n, 8] y, float[1, 1, t, 4] present_key, float[1, 1, t, 4] present_value) {
            x = Gather(table, tokens)
            q = MatMul(x, wq)
            k = MatMul(x, wk)
            v = MatMul(x, wv)
            y, present_key, present_value = Attention<
                q_num_heads = 2, kv_num_heads = 1, is_causal = 1
            >(q, k, v, , past_key, past_value)
        }""",
        table=(11, 8),
        wq=(8, 8),
        wk=(8, 4),
        wv=(8, 4),
    )
    calls, key = [], np.zeros((1, 1, 0, 4), np.float32)
    value = key
    for tokens in [3, 1, 4], [10], [5, 9]:
        calls.append(predict(source, tokens=np.int64([tokens]), past_key=key, past_value=value))
        _, key, value = calls[-1][2].values()
    tape = spool.compile(source)
    files = {"decoder.txt": tape.disassemble(full=True).encode()}
    return Made(tape, "ONNX Runtime", calls, files=files)


@recipe
def checkpoint():
    """A run that the command began, saved after 5 of its 9 updates. Each epoch has 3."""
    source = model(
        """noisy (float[batch, 6] x) => (float[batch, 3] logits) {
            z = Gemm<transB = 1>(x, w1)
            n, mean1, var1 = BatchNormalization<training_mode = 1>(z, scale, shift, mean, var)
            h = Tanh(n)
            ratio = Constant<value = float {0.25}>()
            yes = Constant<value = bool {1}>()
            kept = Dropout(h, ratio, yes)
            logits = Gemm<transB = 1>(kept, w2, b2)
        }""",
        w1=(8, 6),
        w2=(3, 8),
        b2=(3,),
        **dict.fromkeys(["scale", "var"], np.ones(8, np.float32)),
        **dict.fromkeys(["shift", "mean"], (8,)),
    )
    x = normal("examples", 32, 6)
    data = {"x": x, "y": x[:, :3].argmax(1)}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("model.onnx").write_bytes(source)
        np.savez("data.npz", **data)
        command = "train model.onnx --data data.npz -o run.tape --epochs 0 --seed 7 --quiet"
        settings = "--optimizer adamw --lr 0.05 --schedule cosine --warmup 2 --clip-norm 1"
        subprocess.run(
            [sys.executable, "-m", "spool", *f"{command} {settings}".split()], check=True
        )
        trainer, losses = spool.Trainer.load("run.tape"), []

        def note(loss):
            losses.append(loss)
            if trainer.steps == 6:  # The file is still that of the update before.
                Path("run.tape").rename("stopped.tape")

        run = {"epochs": 3, "batch_size": 10, "validation": 0.25, "checkpoint": "run.tape"}
        epochs = trainer.fit("data.npz", **run, checkpoint_steps=5, on_step=note, progress=False)
        stopped = spool.Trainer.load("stopped.tape")
        assert stopped.steps == 5
        stopped.export("stopped.onnx")
        calls = [predict("stopped.onnx", x=x[:4])]
        session = spool.Session("stopped.tape", device="reference")
        tape = spool.Tape.load("stopped.tape")

    batch = {"x": x[:8], "target": data["y"][:8]}
    for function in "evaluate", "gradients", "step", "step", "weights":
        inputs = {} if function == "weights" else batch
        names = [port.name for port in tape.function(function).outputs]
        calls.append(
            (function, inputs, dict(zip(names, session.call(function, **inputs), strict=True)))
        )
    later = {
        "losses": np.float64(losses[5:]),
        "epoch_losses": np.float64([epoch.loss for epoch in epochs]),
        "validation_losses": np.float64([epoch.validation.loss for epoch in epochs]),
    }
    files = {
        "checkpoint.onnx": source,
        "checkpoint.data.npz": data,
        "checkpoint.later_losses.npz": later,
        "checkpoint.last_weights.npz": trainer.parameters(),
    }
    return Made(tape, "ONNX Runtime for predict, and Spool for the rest", calls, files=files)
