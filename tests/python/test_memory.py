"""Memory over many calls, and a model too large for one protocol buffer."""

import ctypes
import itertools
from pathlib import Path

import numpy as np
import onnx
import pytest

import spool
from hosting import HAS_ASAN
from support import cli, model, normal, random_weights

WIDTH = 64
MIB = 2**20


def transformer(cached):
    """A layer of attention and a feed-forward one, with or without a key/value cache."""
    past = f', float[batch, past, {WIDTH}] "past.kv"' if cached else ""
    keys = 'Concat<axis = 1>("past.kv", new)' if cached else "Identity(new)"
    return model(
        f"""m (int64[batch, length] ids {past})
            => (float[?, ?, ?] y, float[?, ?, ?] "present.kv") {{
            x = Gather(table, ids)
            q = MatMul(x, wq)
            new = MatMul(x, wk)
            "present.kv" = {keys}
            k = Transpose<perm = [0, 2, 1]>("present.kv")
            scores = MatMul(q, k)
            p = Softmax(scores)
            mixed = MatMul(p, "present.kv")
            sum = Add(x, mixed)
            normed = LayerNormalization(sum, scale)
            wide = MatMul(normed, up)
            active = Erf(wide)
            y = MatMul(active, down)
        }}""",
        **random_weights(
            table=(50, WIDTH),
            wq=(WIDTH, WIDTH),
            wk=(WIDTH, WIDTH),
            scale=(WIDTH,),
            up=(WIDTH, 4 * WIDTH),
            down=(4 * WIDTH, WIDTH),
        ),
    )


class Heap(ctypes.Structure):
    """glibc's `mallinfo2`."""

    NAMES = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = tuple((name, ctypes.c_size_t) for name in NAMES.split())


def allocated():
    """Resident memory would also count what earlier tests left with the allocator."""
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Heap
    heap = mallinfo()
    return heap.uordblks + heap.hblkhd


def growth(call, warm_up, measured):
    """What the measured calls add to the memory in use."""
    if HAS_ASAN:
        pytest.skip("AddressSanitizer has a heap of its own")
    for arguments in warm_up:
        call(*arguments)
    before = allocated()
    for arguments in measured:
        call(*arguments)
    return allocated() - before


def test_a_million_calls_leave_memory_flat():
    session = spool.Session(model("m (float[n] x) => (float[n] y) { y = Relu(x) }"))
    arguments = None, {"x": normal(4)}
    assert growth(session.run, [arguments] * 10, itertools.repeat(arguments, 10**6)) < MIB / 4


def test_a_thousand_shapes_leave_memory_flat():
    session = spool.Session(transformer(cached=False))
    shapes = np.random.default_rng(0).permutation([*itertools.product(range(1, 5), range(1, 276))])

    def call(*shape):
        session.run(None, {"ids": np.ones(shape, np.int64)})

    assert growth(call, [(4, 275), *shapes[:100]], shapes[100:]) < 2 * MIB


def test_a_thousand_steps_of_a_decoder_leave_memory_flat():
    session = spool.Session(transformer(cached=True), state={"present.*": "past.*"})

    def converse(prompt):
        session.reset()
        for length in [prompt, *[1] * 49]:
            session.run(None, {"ids": np.ones((1, length), np.int64)})

    assert growth(converse, [(1050,), (1,)], [(n,) for n in range(1000, 0, -50)]) < 2 * MIB


def test_compiled_variants_are_bounded():
    squeezing = model(
        "m (float[n, 1] x) => (float[] y) { row = Squeeze(x)  y = Add(w, row) }", w=normal(2**16, 1)
    )
    session = spool.Session(squeezing, threads=1)

    def call(length):
        session.run(None, {"x": np.ones((length, 1), np.float32)})

    # Each variant has its own copy of the weight, a quarter of a MiB.
    assert growth(call, [(n,) for n in range(100, 90, -1)], [(n,) for n in range(1, 81)]) < 8 * MIB


def test_an_index_out_of_range_names_its_node_and_value():
    session = spool.Session(transformer(cached=False))
    [before, _] = session.run(None, {"ids": [[1, 2]]})
    for index in (50, -51, 2**40):
        with pytest.raises(spool.Error, match=f"'x'.*{index}"):
            session.run(None, {"ids": [[1, index]]})
    np.testing.assert_array_equal(session.run(None, {"ids": [[1, 2]]})[0], before)


@pytest.mark.large
def test_a_model_over_two_gigabytes(folder):
    """The table's last rows lie past 2 GiB, and the second weight past 4 GiB in a sparse file."""
    rows, width = 2**19 + 2**10, 1024
    ids = np.array([0, 2**19 - 1, 2**19, rows - 1])
    picked, matrix = normal(4, width), normal(width, 8)
    places = {"table": (0, (rows, width)), "matrix": (2**32 + 4096, matrix.shape)}
    with Path("m.data").open("wb") as file:
        for offset, array in [*zip(ids * width * 4, picked, strict=True), (2**32 + 4096, matrix)]:
            file.seek(offset)
            file.write(array.tobytes())
    proto = model(
        "m (int64[n] ids) => (float[n, 8] y) { x = Gather(table, ids) y = MatMul(x, matrix) }"
    )
    for name, (offset, shape) in places.items():
        tensor = proto.graph.initializer.add(
            name=name, data_type=onnx.TensorProto.FLOAT, dims=shape
        )
        tensor.data_location = onnx.TensorProto.EXTERNAL
        where = {"location": "m.data", "offset": offset, "length": 4 * shape[0] * shape[1]}
        for key, value in where.items():
            tensor.external_data.add(key=key, value=str(value))
    Path("m.onnx").write_bytes(proto.SerializeToString())

    try:
        cli("compile", "m.onnx", "-o", "m.tape")
        cli("verify", "m.tape")
        assert Path("m.tape").stat().st_size > 2**31
        for source in ("m.tape", "m.onnx"):
            [y] = spool.Session(source).run(None, {"ids": ids})
            np.testing.assert_allclose(y, picked @ matrix, atol=1e-3)
    finally:
        for name in ("m.tape", "m.data"):
            Path(name).unlink(missing_ok=True)


@pytest.mark.large
def test_a_proto_over_two_gigabytes_is_refused_with_advice():
    proto = model("m (int64[n] ids) => (uint8[n] y) { y = Gather(table, ids) }")
    proto.graph.initializer.add(name="table", data_type=onnx.TensorProto.UINT8, dims=[2**31])
    proto.graph.initializer[0].raw_data = bytes(2**31)
    with pytest.raises(spool.Error, match="save_as_external_data"):
        spool.Session(proto)
