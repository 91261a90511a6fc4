"""ONNX's own test data: every case that uses numeric tensors and the default domain."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import spool
from support import NO_F64, uses_f64

DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"
SUITES = ["node", "simple", "pytorch-converted", "pytorch-operator"]
LEFT_OUT = {"ImageDecoder", "TfIdfVectorizer", "Bernoulli", "RandomUniformLike"}

NUMPY_MASK = "the expected mask comes from NumPy's generator, which the operator does not prescribe"
ROUNDED_ZERO = "it expects NumPy's rounding error, above the tolerance, where the answer is zero"
FRACTIONAL_LENGTH = "it aligns to a fractional length, unlike the text, ONNX Runtime and PyTorch"
EXCEPTIONS = {
    "dft_inverse": ROUNDED_ZERO,
    "dft_inverse_opset19": ROUNDED_ZERO,
    "maxunpool_export_with_output_shape": "its indices are not those that MaxPool would give",
    "resize_downsample_scales_cubic_align_corners": FRACTIONAL_LENGTH,
    "resize_downsample_scales_linear_align_corners": FRACTIONAL_LENGTH,
    "training_dropout": NUMPY_MASK,
    "training_dropout_default": NUMPY_MASK,
    "training_dropout_default_mask": NUMPY_MASK,
    "training_dropout_mask": NUMPY_MASK,
}
WIDE_POWER = "an integer to a fractional power is computed in f64, which holds it exactly"
WEBGPU_EXCEPTIONS = {"pow_types_int32_float32": WIDE_POWER, "pow_types_int64_float32": WIDE_POWER}


def is_in_scope(graph):
    types = [port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]]
    return not {onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING} & set(types) and all(
        not node.domain and node.op_type not in LEFT_OUT for node in graph.node
    )


CASES = [
    path.parent
    for suite in SUITES
    for path in sorted((DATA / suite).glob("*/model.onnx"))
    if is_in_scope(onnx.load(path).graph)
]


def name_of(folder):
    return folder.name.removeprefix("test_")


def as_parameter(folder):
    name = name_of(folder)
    marks = [pytest.mark.xfail(reason=EXCEPTIONS[name], strict=True)] if name in EXCEPTIONS else []
    return pytest.param(folder, id=name, marks=marks)


def read(folder, kind):
    paths = sorted(folder.glob(f"{kind}_*.pb"), key=lambda path: int(path.stem.split("_")[1]))
    return [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def assert_matches(actual, expected):
    """With the tolerances of ONNX's own runner."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
    else:
        relative = 2**-6 if expected.dtype.name == "bfloat16" else 1e-3
        np.testing.assert_allclose(actual.astype("d"), expected.astype("d"), relative, 1e-7)


def as_given(proto, inputs):
    return inputs


def with_free_sizes(proto, inputs):
    for port in proto.graph.input:
        for axis, size in enumerate(port.type.tensor_type.shape.dim if port.name in inputs else []):
            size.dim_param = f"{port.name}_{axis}"
    return inputs


def with_constant_inputs(proto, inputs):
    proto.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in inputs.items())
    return {}


WAYS = {device: (as_given, device) for device in spool.devices()}
WAYS |= {"free": (with_free_sizes, "cpu"), "constant": (with_constant_inputs, "cpu")}


@pytest.mark.parametrize(("prepare", "device"), WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("folder", [as_parameter(folder) for folder in CASES])
def test_case(folder, prepare, device):
    for data in sorted(folder.glob("test_data_set_*")):
        proto = onnx.load(folder / "model.onnx")
        weights = {tensor.name for tensor in proto.graph.initializer}
        names = [port.name for port in proto.graph.input if port.name not in weights]
        inputs = prepare(proto, dict(zip(names, read(data, "input"), strict=True)))
        try:
            outputs = spool.Session(proto, device=device).run(None, inputs)
        except spool.Error as error:
            if NO_F64 in str(error) and (uses_f64(proto) or name_of(folder) in WEBGPU_EXCEPTIONS):
                return
            raise
        for actual, expected in zip(outputs, read(data, "output"), strict=True):
            assert_matches(actual, expected)


def test_no_case_is_lost():
    assert len(CASES) == 1798
    assert len(EXCEPTIONS) <= 0.02 * len(CASES)


def test_webgpu_is_excused_from_few_cases():
    passing = [folder for folder in CASES if name_of(folder) not in EXCEPTIONS]
    narrow = {name_of(case) for case in passing if not uses_f64(onnx.load(case / "model.onnx"))}
    assert WEBGPU_EXCEPTIONS.keys() <= narrow
    assert len(WEBGPU_EXCEPTIONS) <= 0.05 * len(narrow)
