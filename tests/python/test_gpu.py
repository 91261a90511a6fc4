"""Choosing a GPU, what it refuses, and what stays on it."""

import json
import sys
from contextlib import contextmanager

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import spool
from support import (
    BUILD,
    GPUS,
    NO_F64,
    assert_close,
    cli,
    examples,
    execute,
    mlp,
    model,
    normal,
)

each_gpu = pytest.mark.parametrize("gpu", GPUS)
needs_webgpu = pytest.mark.skipif("webgpu" not in GPUS, reason="there is no WebGPU adapter")
X, LABELS = examples(4, 20)


@contextmanager
def counting():
    """Gives a dict, which afterwards holds how far each counter has risen."""
    before, risen = spool.gpu_counters(), {}
    yield risen
    risen.update({name: count - before[name] for name, count in spool.gpu_counters().items()})


def in_f64():
    proto = model(
        """m (float[n, 3] x) => (float[n, 3] y) {
            wide = Cast<to = 11>(x)  shares = Softmax(wide)  y = Cast<to = 1>(shares)
        }"""
    )
    for node, name in zip(proto.graph.node, ["widen", "share", "narrow"], strict=True):
        node.name = name
    return proto


def test_the_command_lists_the_devices():
    listed = json.loads(cli("devices", "--json").stdout)["devices"]
    firsts = [device for device in listed if ":" not in device["device"]]
    assert [device["device"] for device in firsts] == ["cpu", "reference", "webgpu", "cuda"]
    assert [device["device"] for device in firsts if device["present"]] == spool.devices()
    assert len(cli("devices").stdout.splitlines()) == len(listed)


@pytest.mark.skipif("cuda" in GPUS, reason="there is a CUDA device")
@pytest.mark.parametrize(
    "ask",
    [
        lambda: spool.Session(mlp(), device="cuda"),
        lambda: spool.Trainer(mlp(), device="cuda:1"),
        lambda: spool.jit(abs, device="cuda"),
        lambda: spool.on_device("cuda").__enter__(),
        lambda: spool.InferenceSession(mlp(), providers=["CUDAExecutionProvider"]),
    ],
)
def test_an_absent_device_says_what_to_install(ask):
    with pytest.raises(spool.Error, match=r"NVIDIA|NVRTC"):
        ask()


@pytest.mark.parametrize("name", ["cuda:", "cuda:-1", "webgpu:0x", "cpu:0", "gpu"])
def test_a_malformed_name_is_refused(name):
    with pytest.raises(spool.Error, match=r"there is no device .*'webgpu', 'cuda'"):
        spool.Session(mlp(), device=name)


@each_gpu
def test_adapters_and_providers(gpu):
    provider = {"webgpu": "WebGpuExecutionProvider", "cuda": "CUDAExecutionProvider"}[gpu]
    assert provider in spool.get_available_providers()
    assert spool.Session(mlp(), device=f"{gpu}:0").get_providers() == [provider]
    session = spool.InferenceSession(mlp(), providers=[provider, "CPUExecutionProvider"])
    assert session.get_providers() == [provider]
    with pytest.raises(spool.Error, match=f"no device '{gpu}:99'"):
        spool.InferenceSession(mlp(), providers=[(provider, {"device_id": 99})])


ON_THE_CPU = """
import sys
sys.path.insert(0, sys.argv[1])
import numpy as np, spool, spool.backend

spool.jit(spool.tanh, device="cpu")(np.ones(3, np.float32))
spool.InferenceSession("m.onnx", providers=["CPUExecutionProvider", "CUDAExecutionProvider"])
assert spool.backend.supports_device("CPU")
print(open("/proc/self/maps").read())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_program_for_the_cpu_loads_no_library_of_a_gpu(folder):
    onnx.save(mlp(), "m.onnx")
    loaded = execute(sys.executable, "-c", ON_THE_CPU, BUILD / "python").stdout
    assert [
        name for name in ("libwgpu", "libvulkan", "libcuda", "libnvrtc") if name in loaded
    ] == []


@needs_webgpu
def test_a_session_lists_all_that_is_refused():
    with pytest.raises(spool.Error, match=f"(?s)'widen': {NO_F64}.*'share'.*'narrow'"):
        spool.Session(in_f64(), device="webgpu")
    with pytest.raises(spool.Error, match=NO_F64), spool.on_device("webgpu"):
        spool.exp(np.ones(3))


def test_info_lists_what_is_refused(folder):
    onnx.save(in_f64(), "m.onnx")
    assert f"  softmax 'share': {NO_F64}\n" in cli("info", "m.onnx", "--device", "webgpu").stdout
    for device, count in {"webgpu": 3, "cuda": 0, "cpu": 0}.items():
        report = json.loads(cli("info", "m.onnx", "--device", device, "--json").stdout)
        assert len(report["device"]["refuses"]) == count


@pytest.mark.parametrize(("device", "word"), [("webgpu", "@compute"), ("cuda", "__global__")])
def test_dis_prints_the_source(folder, device, word):
    proto = mlp()
    proto.graph.node[2].name = "head"
    spool.compile(proto).save("m.tape")
    source = cli("dis", "m.tape", "--device", device, "--dim", "batch=5").stdout
    assert "// matmul 'head'" in source
    assert source.count(word) >= 2
    assert "not a GPU" in cli("dis", "m.tape", "--device", "cpu", status=1).stderr


@each_gpu
def test_a_call_moves_only_its_inputs_and_outputs(gpu):
    session = spool.Session(mlp(), device=gpu)
    session.run(["logits"], {"x": X})
    with counting() as risen:
        [logits] = session.run(["logits"], {"x": X})
    moved = {"bytes_written": X.nbytes, "bytes_read": logits.nbytes}
    assert risen == {"shaders_compiled": 0, "submissions": 1, "reads": 1, **moved}


@each_gpu
def test_training_stays_on_the_device_and_survives_a_bad_label(gpu, folder):
    ours, theirs = (spool.Trainer(mlp(), device=device) for device in (gpu, "cpu"))
    for _ in range(3):
        with counting() as risen:
            assert ours.step(X, LABELS) == pytest.approx(theirs.step(X, LABELS), rel=1e-4)
        assert risen["bytes_read"] < 100
        assert risen["bytes_written"] < X.nbytes + LABELS.nbytes + 100

        ours.save("before.tape")
        with pytest.raises(spool.Error, match="7"):
            ours.step(X, np.array([0, 1, 7, 2]))
        ours.save("after.tape")
        assert (folder / "before.tape").read_bytes() == (folder / "after.tape").read_bytes()


@each_gpu
def test_a_cache_stays_on_the_device_and_survives_a_bad_token(gpu):
    table = normal(10, 256)
    decoder = model(
        """m (int64[n] ids, float[p, 256] past) => (float[?, 256] present, float total) {
            rows = Gather(table, ids)
            present = Concat<axis = 0>(past, rows)
            total = ReduceSum<keepdims = 0>(present)
        }""",
        table=table,
    )
    session = spool.Session(decoder, device=gpu, state={"present": "past"})
    session.run(None, {"ids": np.array([0])})  # The first call sends the table.
    with counting() as risen:
        for token in range(1, 8):
            session.run(None, {"ids": np.array([token])})
    assert risen["bytes_read"] + risen["bytes_written"] < table[0].nbytes
    with pytest.raises(spool.Error, match="index 10"):
        session.run(None, {"ids": np.array([10])})
    assert_array_equal(session.run(["present"], {"ids": np.array([8])})[0], table[:9])


@each_gpu
def test_training_sends_a_frozen_weight_once_and_only_packed(gpu):
    frozen = normal(256, 256)
    layers = model(
        "m (float[n, 256] x) => (float[n, 2] y) { h = MatMul(x, frozen)  y = MatMul(h, head) }",
        frozen=frozen,
        head=normal(256, 2),
    )
    x, labels = normal(2, 256), np.int64([0, 1])
    with counting() as risen:
        trainer = spool.Trainer(layers, trainable="head", device=gpu)
        trainer.step(x, labels)
        trainer.predict(x)
    assert frozen.nbytes < risen["bytes_written"] < 1.5 * frozen.nbytes


@each_gpu
def test_jit_sends_a_modules_weights_once(gpu):
    layer = spool.nn.Linear(20, 30)
    jitted = spool.jit(layer, device=gpu)
    jitted(X)
    with counting() as risen:
        jitted(X)
    assert risen["bytes_written"] == X.nbytes
    layer.weight = layer.weight * 2
    assert_close([np.asarray(jitted(X))], [np.asarray(layer(X))])


@pytest.mark.parametrize("device", spool.devices())
@pytest.mark.parametrize("at", [3, 99_999])
def test_one_integer_of_a_large_tensor_is_read_alone(device, at):
    sized = model(
        """m (int64[100000] sizes) => (int64[n] y) {
            size = Gather(sizes, at)  y = Range(zero, size, one)
        }""",
        **{"at": np.array(at), "zero": np.array(0), "one": np.array(1)},
    )
    with counting() as risen:
        [y] = spool.Session(sized, device=device).run(None, {"sizes": np.arange(100_000) % 7})
    assert_array_equal(y, np.arange(at % 7))
    assert risen["bytes_read"] < 100


@pytest.mark.parametrize("device", spool.devices())
def test_ranges_of_floats_need_no_f64(device):
    with spool.on_device(device):
        assert_array_equal(spool.arange(0, 30, 0.1), np.arange(0, 30, 0.1).astype(np.float32))
        assert_array_equal(spool.linspace(-1, 1, 99), np.linspace(-1, 1, 99, dtype=np.float32))
        shifted = spool.jit(lambda x: x + spool.arange(0.5, step=0.25, count=x.shape[0]))
        assert_allclose(shifted(np.zeros(5, np.float32)), 0.5 + np.arange(5) / 4, rtol=0)


@pytest.mark.parametrize("device", spool.devices())
def test_nearest_resize_is_exact_at_any_free_size(device):
    resize = model(
        "m (float[n] x, int64[1] sizes) => (y) {"
        '  y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">'
        "(x, , , sizes) }"
    )
    before, after = 44_101, 48_003
    inputs = {"x": np.arange(before, dtype=np.float32), "sizes": np.array([after])}
    [y] = spool.Session(resize, device=device).run(None, inputs)
    assert_array_equal(y, np.arange(after) * before // after)


def test_a_function_for_a_gpu_never_runs_elsewhere():
    square = spool.jit(lambda x: (x * x).sum(), device="webgpu")
    x = np.ones(3, np.float32)
    for caller in (spool.grad(square), spool.jit(lambda x: square(x) + 1)):
        with pytest.raises(spool.Error, match="jitted for 'webgpu' would run on 'cpu'"):
            caller(x)
    assert spool.jit(spool.grad(square), device="webgpu")(x).tolist() == [2, 2, 2]


def test_a_trainer_refuses_an_unknown_device_at_once():
    with pytest.raises(spool.Error, match="bogus"):
        spool.Trainer(spool.nn.Linear(3, 2), device="bogus")
