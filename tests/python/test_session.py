import gc
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import spool
from support import assert_close, identity, mlp, model, normal, onnx_runtime

X = normal(5, 20)


@pytest.fixture(scope="module")
def session():
    return spool.Session(mlp())


@pytest.mark.parametrize("device", spool.devices())
@pytest.mark.parametrize("batch", [1, 7])
def test_agrees_with_onnx_runtime(device, batch):
    inputs = {"x": normal(batch, 20)}
    actual = spool.Session(mlp(), device=device).run(None, inputs)
    assert_close(actual, onnx_runtime(mlp()).run(None, inputs))


def test_every_form_of_a_model_gives_the_same_tape(folder):
    onnx.save(mlp(), "m.onnx")
    spool.compile(mlp()).save("first.tape")
    tape = (folder / "first.tape").read_bytes()
    for source in ["m.onnx", folder / "m.onnx", mlp().SerializeToString(), "first.tape", tape]:
        spool.compile(source).save("again.tape")
        assert (folder / "again.tape").read_bytes() == tape


def test_a_saved_tape_runs_alike(session, folder):
    session.tape.save("m.tape")
    tape = spool.Tape.load("m.tape")
    tape.verify()
    assert [function.name for function in tape.functions()] == ["predict"]
    assert_close(spool.Session(tape).run(None, {"x": X}), session.run(None, {"x": X}), 0)


def test_describes_ports_as_onnx_runtime_does(session):
    def describe(any_session):
        ports = any_session.get_inputs() + any_session.get_outputs()
        return [(port.name, port.type, port.shape) for port in ports]

    assert describe(session) == describe(onnx_runtime(mlp()))


def test_a_name_that_is_not_utf_8_can_be_read():
    text = r"""tape 1
    function 'f\xff'(x 'x\xff': f32['n\xff']) -> (y: f32[?m])
        return x"""
    [function] = spool.Tape.assemble(text).functions()
    [port] = function.inputs
    assert (function.name, port.name, port.shape) == ("f\ufffd", "x\ufffd", ["n\ufffd"])


def test_dims_fix_a_size():
    assert spool.compile(mlp(), dims={"batch": 4}).function().inputs[0].shape == [4, 20]


def test_chooses_outputs_by_name(session):
    logits, hidden = session.run(None, {"x": X})
    assert_close(session.run(["h", "logits"], {"x": X}), [hidden, logits], 0)
    assert_close(session.run(output_names=[], input_feed={"x": X}), [logits, hidden], 0)


def test_calls_by_name_or_position(session):
    expected = session.run(None, types.MappingProxyType({"x": X}))
    assert_close(session.call("predict", x=X), expected, 0)
    assert_close(session.call("predict", X), expected, 0)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


def in_records(x):
    records = np.zeros(x.shape, [("tag", np.uint8), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "big-endian": lambda x: x.astype(">f4"),
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "unaligned": unaligned,
    "field of records": in_records,
    "list": lambda x: x.tolist(),
    "memoryview": memoryview,
    "dlpack": OnlyDLPack,
    "strided dlpack": lambda x: OnlyDLPack(np.asfortranarray(x)),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_reads_any_form_of_array(session, form):
    assert_close(session.run(None, {"x": form(X)}), session.run(None, {"x": X}), 0)


NARROW = [
    getattr(ml_dtypes, name)
    for name in [
        *("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"),
        *("float8_e8m0fnu", "float4_e2m1fn", "int4", "uint4", "int2", "uint2"),
    ]
]


@pytest.mark.parametrize("dtype", [*"?bBhHiIlLefd", *NARROW])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_every_element_type_goes_in_and_out(dtype, shape):
    x = np.arange(1, 1 + np.prod(shape)).reshape(shape).astype(dtype)
    [y] = spool.Session(identity(dtype, len(shape))).run(None, {"x": x})
    assert_array_equal(y, x, strict=True)


@pytest.mark.parametrize("dtype", NARROW)
def test_a_narrow_type_means_what_it_does_in_ml_dtypes(dtype):
    x = np.array([-2, -1, 1, 2, 4]).astype(dtype)[::-1]
    proto = identity(dtype, 1)
    proto.graph.node[0].CopyFrom(onnx.helper.make_node("Cast", ["x"], ["y"], to=1))
    proto.graph.output[0].type.tensor_type.elem_type = 1
    session = spool.Session(proto)
    assert_array_equal(session.run(None, {"x": x})[0], x.astype(np.float32))
    element = onnx.TensorProto.DataType.Name(proto.graph.input[0].type.tensor_type.elem_type)
    assert session.get_inputs()[0].type == f"tensor({element.lower()})"


def test_results_belong_to_the_caller():
    session = spool.Session(
        model(
            "m (float[3] x) => (float[3] y, float[3] z) { y = Identity(x) z = Identity(w) }",
            w=np.ones(3, np.float32),
        )
    )
    x = np.ones(3, np.float32)
    first = session.run(None, {"x": x})
    for result in first:
        result[:] = 7
    second = session.run(None, {"x": x})
    del session
    gc.collect()
    assert_array_equal([x, *second], 1)
    assert_array_equal(first, 7)


def test_keeps_no_reference_to_an_input(session):
    x = X.copy()
    before = sys.getrefcount(x)
    session.run(None, {"x": x})
    assert sys.getrefcount(x) == before


def test_many_threads_share_a_session(session):
    inputs = [{"x": normal(1 + seed % 9, 20, seed=seed)} for seed in range(200)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feed: session.run(None, feed), inputs))
    for feed, actual in zip(inputs, results, strict=True):
        assert_close(actual, session.run(None, feed), 0)


def test_a_call_releases_the_gil(session):
    go, ran = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: go.wait() and ran.set())
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e6)  # The other thread runs only if this one lets go.
    try:
        other.start()
        go.set()
        assert any(session.run(None, {"x": X}) and ran.is_set() for _ in range(100_000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.parametrize(
    ("outputs", "inputs", "words"),
    [
        (None, {}, ["'x'"]),
        (None, {"y": X}, ["'y'", "'x'"]),
        (None, {"x": X.astype(np.float64)}, ["'x'", "f64", "f32"]),
        (None, {"x": X[:, :19]}, ["'x'", "axis 1", "19", "20"]),
        (None, {"x": X[0]}, ["'x'", "[20]"]),
        (None, {"x": X.astype(np.complex64)}, ["'x'", "complex64"]),
        (None, {"x": [[1.0], [1.0, 2.0]]}, ["'x'", "cannot be read"]),
        (None, {"x": "text"}, ["'x'", "not supported"]),
        (None, {"x": None}, ["'x'", "missing"]),
        (None, {"x": np.zeros([1] * 13, np.float32)}, ["'x'", "13 axes", "max_rank"]),
        (None, {0: X}, ["0 is not a name"]),
        (None, {"x\0y": X}, ["is not a name"]),
        (None, [X], ["'list'"]),
        (["nope"], {"x": X}, ["'nope'", "'logits'"]),
        ("logits", {"x": X}, ["list of names"]),
    ],
)
def test_refuses_a_bad_call_and_stays_usable(session, outputs, inputs, words):
    with pytest.raises(spool.Error) as refusal:
        session.run(outputs, inputs)
    for word in words:
        assert word in str(refusal.value)
    assert session.run(None, {"x": X})[0].shape == (5, 3)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: spool.Session("absent.onnx"), "'absent.onnx'"),
        (lambda: spool.Session(b"not a model"), "ONNX"),
        (lambda: spool.Session(42), "not int"),
        (lambda: spool.Session(mlp(), device="abacus"), "'abacus'"),
        (lambda: spool.Session(mlp(), threads=-1), "threads"),
        (lambda: spool.Session(mlp(), threads=None), "threads"),
        (lambda: spool.Session(mlp(), device=0), "device"),
        (lambda: spool.Trainer(mlp(), threads=1.5), "threads"),
        (lambda: spool.Session(mlp()).call("decode"), "'decode'.*'predict'"),
        (lambda: spool.compile(mlp(), dims={"length": 1}), "'length'"),
        (lambda: spool.compile(mlp()).save("absent/m.tape"), "'absent/m.tape'"),
    ],
)
@pytest.mark.usefixtures("folder")
def test_refuses_a_bad_request(attempt, message):
    with pytest.raises(spool.Error, match=message):
        attempt()
