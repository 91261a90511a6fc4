"""Small ONNX models, the built programs, and comparisons with ONNX Runtime."""

import os
import subprocess
import zlib
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper, parser

import spool

ROOT = Path(__file__).parents[2]
BUILD = Path(spool.__file__).parents[2]
PROGRAMS = BUILD / "bin"
GPUS = [device for device in spool.devices() if device not in ("cpu", "reference")]
NO_F64 = "WebGPU has no f64"


def is_loose(device):
    """Whether it uses WebGPU's leave to take subnormals for zero, and to divide less exactly."""
    with spool.on_device(device):
        return spool.mul(np.float32([1e-40]), 2).item() == 0


def is_subnormal(x):
    return (x != 0) & (abs(x) < 2.0**-126)


def model(text, **weights):
    """A ModelProto from ONNX's text form."""
    proto = parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17]> {text}')
    proto.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return proto


def identity(dtype, rank, name="x"):
    """Gives its input, all of whose sizes are free, as "y"."""
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    sizes = [f"n{axis}" for axis in range(rank)]
    proto = model("identity (float x) => (float y) { y = Identity(x) }")
    proto.graph.input[0].CopyFrom(helper.make_tensor_value_info(name, element, sizes))
    proto.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", element, sizes))
    proto.graph.node[0].input[0] = name
    return proto


def uses_f64(proto):
    """Whether any tensor, port or attribute in a part of a model names the type."""
    if getattr(proto, "name", "") in ("to", "dtype", "output_datatype", "softmax_precision"):
        return getattr(proto, "i", 0) == TensorProto.DOUBLE
    for field, value in proto.ListFields():
        if field.name in ("elem_type", "data_type") and value == TensorProto.DOUBLE:
            return True
        parts = [value] if hasattr(value, "ListFields") else value
        if field.message_type and any(map(uses_f64, parts)):
            return True
    return False


def devices_for(proto, sampled=False):
    """Those here that have the model's types. Compiling for a GPU is slow, so those take only one
    in four of the `sampled` models, unless $SPOOL_TEST_ALL_ON_GPUS is set."""
    if isinstance(proto, Path):
        return spool.devices()
    is_spared = sampled and zlib.crc32(proto.SerializeToString()) % 4 != 0
    lacking = ["webgpu"] if uses_f64(proto) else []
    left_out = GPUS if is_spared and not os.getenv("SPOOL_TEST_ALL_ON_GPUS") else lacking
    return [device for device in spool.devices() if device not in left_out]


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def random_weights(**shapes):
    """Scaled so that each layer keeps the size of its input."""
    return {
        name: normal(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[1:]) * 2))
        for seed, (name, shape) in enumerate(shapes.items())
    }


def mlp(inputs=20, hidden=32):
    return model(
        f"""mlp (float[batch, {inputs}] x) => (float[batch, 3] logits, float[batch, {hidden}] h) {{
            z = Gemm<transB = 1>(x, w1, b1)
            h = Relu(z)
            logits = Gemm<transB = 1>(h, w2, b2)
        }}""",
        **random_weights(w1=(hidden, inputs), b1=(hidden,), w2=(3, hidden), b2=(3,)),
    )


def cnn():
    return model(
        """cnn (float[batch, 3, 28, 28] x) => (float[batch, 3] logits) {
            c1 = Conv<pads = [1, 1, 1, 1]>(x, k1)
            n1, mean1, var1 = BatchNormalization<training_mode = 1>(c1, scale, shift, mean, var)
            r1 = Relu(n1)
            p1 = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r1)
            c2 = Conv<pads = [1, 1, 1, 1]>(p1, k2)
            r2 = Relu(c2)
            flat = Flatten(r2)
            logits = Gemm<transB = 1>(flat, w, b)
        }""",
        **random_weights(k1=(32, 3, 3, 3), k2=(48, 32, 3, 3), w=(3, 48 * 14 * 14), b=(3,)),
        **{name: np.ones(32, np.float32) for name in ("scale", "var")},
        **{name: np.zeros(32, np.float32) for name in ("shift", "mean")},
    )


def noisy_net(hidden=32):
    """Has all the state that a run can: running statistics, and dropout's random numbers."""
    return model(
        """noisy (float[batch, 20] x) => (float[batch, 3] logits) {
            z = Gemm<transB = 1>(x, w1)
            n, mean1, var1 = BatchNormalization<training_mode = 1>(z, scale, shift, mean, var)
            h = Relu(n)
            ratio = Constant<value = float {0.2}>()
            yes = Constant<value = bool {1}>()
            kept = Dropout(h, ratio, yes)
            logits = Gemm<transB = 1>(kept, w2, b2)
        }""",
        **random_weights(w1=(hidden, 20), w2=(3, hidden), b2=(3,)),
        **{name: np.ones(hidden, np.float32) for name in ("scale", "var")},
        **{name: np.zeros(hidden, np.float32) for name in ("shift", "mean")},
    )


def examples(count, *shape):
    """Inputs, and labels of three classes that can be learnt from them."""
    x = normal(count, *shape)
    return x, x.reshape(count, -1)[:, :3].argmax(axis=1)


def onnx_runtime(source):
    source = source if isinstance(source, Path) else source.SerializeToString()
    return onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])


def assert_close(actual, expected, tolerance=1e-4):
    """Lists of arrays agree to a share of each one's largest element."""
    for ours, theirs in zip(actual, expected, strict=True):
        bound = tolerance * np.abs(theirs).max()
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound, strict=True)


def trained(source, inputs, target, /, lr=0.05, **options):
    """A trainer whose predictions three steps have changed."""
    trainer = spool.Trainer(source, optimizer=spool.Adam(lr=lr, eps=1e-4), **options)
    before = trainer.predict(inputs)[0]
    for _ in range(3):
        trainer.step(inputs, target)
    assert abs(trainer.predict(inputs)[0] - before).max() > 1e-3 * abs(before).max()
    return trainer


def check_export(trainer, inputs, tolerance=1e-5):
    """Writes out.onnx and out.tape, which must predict as the trainer does. Gives the first."""
    expected = trainer.predict(inputs)
    trainer.export("out.onnx")
    onnx.checker.check_model("out.onnx", full_check=True)
    assert_close(onnx_runtime(Path("out.onnx")).run(None, inputs), expected, tolerance)
    trainer.export("out.tape")
    assert_close(spool.Session("out.tape").run(None, inputs), expected, tolerance)
    return onnx.load("out.onnx")


def execute(*command, status=0, **options):
    """Runs a program, which must end with `status`."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def cli(*arguments, **options):
    return execute(PROGRAMS / "spool", *arguments, **options)


def raw_arguments(folder, arrays):
    """Writes the arrays for the C examples, and gives a file and a shape for each."""
    arguments = []
    for index, array in enumerate(arrays):
        array.tofile(folder / f"in{index}.bin")
        arguments += [folder / f"in{index}.bin", "x".join(map(str, array.shape))]
    return arguments


def check_front_ends(tape, inputs, expected, folder):
    """Python, the command line and the C example each get `expected` from the tape."""
    session = spool.Session(tape)
    assert_close(session.run(None, inputs), expected)

    np.savez(folder / "in.npz", **inputs)
    cli("run", tape, "--inputs", folder / "in.npz", "-o", folder / "out.npz")
    with np.load(folder / "out.npz") as outputs:
        assert_close([outputs[port.name] for port in session.get_outputs()], expected)

    ordered = [inputs[port.name] for port in session.get_inputs()]
    files = [folder / f"out{index}.bin" for index in range(len(expected))]
    execute(PROGRAMS / "run_tape", tape, *raw_arguments(folder, ordered), *files)
    for file, array in zip(files, expected, strict=True):
        assert_close([np.fromfile(file, array.dtype)], [array.ravel()])
