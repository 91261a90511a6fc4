"""Each limit refuses a hostile input by name, within caps on memory and time, and can be moved."""

import zipfile

import numpy as np
import pytest
from onnx import AttributeProto, GraphProto, TensorProto, helper

import spool
from hosting import ENDLESS, MIB, apart, counting, doubling_functions, filling
from support import identity, mlp, model

X = np.float32([1, 2])


def refused(limit):
    return pytest.raises(spool.LimitExceeded, match=limit)


def check_boundary(limit, too_low, enough, attempt):
    spool.set_limit(limit, too_low)
    with refused(limit):
        attempt()
    spool.set_limit(limit, enough)
    return attempt()


@apart
def test_the_defaults_are_restored_by_zero():
    defaults = spool.limits()
    assert defaults | {"max_memory": 0} == {
        "max_rank": 12,
        "max_nesting": 64,
        "max_nodes": 2_000_000,
        "max_decompressed_size": 8 * 2**30,
        "max_memory": 0,
        "max_call_depth": 1024,
        "max_steps": 2**64 - 1,
    }
    for name, default in defaults.items():
        for value in (np.int64(7), default, 7):
            spool.set_limit(name, value)
            assert spool.limits() == defaults | {name: value}
        spool.set_limit(name=name, value=0)
    assert spool.limits() == defaults


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("max_speed", 1, "'max_speed'.*max_rank"),
        (None, 1, "None is not a name"),
        ("max_rank", 13, "at most 12"),
        ("max_nesting", 257, "at most 256"),
        *(("max_nodes", value, "must be a count") for value in (-1, 2**64, 1.0, "1", True, None)),
    ],
)
def test_a_bad_limit_is_refused(name, value, message):
    before = spool.limits()
    with pytest.raises(spool.Error, match=message):
        spool.set_limit(name, value)
    assert spool.limits() == before


@pytest.mark.parametrize("limit", ["max_memory", "max_call_depth", "max_steps"])
@pytest.mark.parametrize("value", [-1, 1.5, None])
def test_a_bad_limit_of_a_session_is_refused(limit, value):
    with pytest.raises(spool.Error, match=f"{limit} must be a count"):
        counting(**{limit: value})


@pytest.mark.parametrize(
    "attempt",
    [
        lambda rank: spool.tensor(np.zeros([1] * rank)),
        lambda rank: spool.tensor(np.zeros([1] * rank).tolist()),
        lambda rank: spool.compile(identity(np.float32, rank)),
    ],
    ids=["array", "lists", "onnx"],
)
@apart
def test_max_rank(attempt):
    attempt(12)
    with refused("max_rank"):
        attempt(13)
    check_boundary("max_rank", 3, 4, lambda: attempt(4))


def nested_ifs(depth):
    """Written field by field, since protobuf's library has a limit of its own."""

    def field(number, contents):
        size, head = len(contents), bytearray([number << 3 | 2])
        while size > 127:
            head.append(size & 127 | 128)
            size >>= 7
        return bytes([*head, size]) + contents

    def giving(name, *nodes):
        output = helper.make_tensor_value_info(name, TensorProto.FLOAT, [2])
        return helper.make_graph(nodes, "body", [], [output])

    def choice(name, inner):
        other = giving("negated", helper.make_node("Neg", "x", ["negated"]))
        node = helper.make_node("If", "c", [name], else_branch=other).SerializeToString()
        then = AttributeProto(name="then_branch", type=AttributeProto.GRAPH).SerializeToString()
        return field(GraphProto.NODE_FIELD_NUMBER, node + field(5, then + field(6, inner)))

    graph = giving("doubled", helper.make_node("Add", "xx", ["doubled"])).SerializeToString()
    for level in range(1, depth):
        graph = giving(f"v{level}").SerializeToString() + choice(f"v{level}", graph)
    proto = model("m (bool c, float[2] x) => (float[2] y) {}")
    graph = proto.graph.SerializeToString() + choice("y", graph)
    proto.ClearField("graph")
    return proto.SerializeToString() + field(7, graph)


@apart
def test_max_nesting():
    for depth in (65, 2000):
        with refused("max_nesting"):
            spool.compile(nested_ifs(depth))
    session = check_boundary("max_nesting", 4, 16, lambda: spool.Session(nested_ifs(5)))
    assert session.call("predict", np.array(True), X)[0].tolist() == [2, 4]


@apart
def test_max_nodes_counts_what_functions_stand_for():
    with refused("max_nodes"):
        spool.compile(doubling_functions(60))
    session = check_boundary("max_nodes", 60, 1000, lambda: spool.Session(doubling_functions(6)))
    expected = X
    for _ in range(2**6):
        expected = np.sin(expected)
    np.testing.assert_allclose(session.call("predict", X)[0], expected, rtol=1e-4)


@apart
def test_max_nodes_of_a_model_and_of_a_tape():
    steps = "".join(f"v{i + 1} = Sin(v{i})\n" for i in range(100))
    chain = model(f"m (float[2] v0) => (float[2] v100) {{ {steps} }}")
    code = "tape 1\nfunction predict(x: f32[2]) -> (y: f32[2])\n" + "x = move x\n" * 99 + "return x"
    check_boundary("max_nodes", 99, 1000, lambda: spool.compile(chain))
    check_boundary("max_nodes", 99, 200, lambda: spool.Tape.assemble(code))


@apart
def test_max_decompressed_size(folder):
    arrays = {"x": np.zeros((50_000, 20), np.float32), "y": np.zeros(50_000, np.int64)}
    np.savez_compressed("zeros.npz", **arrays)
    with zipfile.ZipFile("bomb.npz", "w", zipfile.ZIP_DEFLATED) as bomb:
        for name, array in arrays.items():
            with bomb.open(f"{name}.npy", "w") as member:
                np.save(member, array[:10])
        bomb.getinfo("x.npy").file_size = 2**40
    trainer = spool.Trainer(mlp())
    with refused("max_decompressed_size"):
        trainer.open("bomb.npz")
    data = check_boundary("max_decompressed_size", MIB, 8 * MIB, lambda: trainer.open("zeros.npz"))
    assert len(data) == 50_000


@apart
def test_max_memory_of_one_tensor():
    splat = """tape 1
    constant ones: f32[1125899906842624] = splat 1
    function predict() -> (y: f32[n])
        return ones"""
    with refused("max_memory"):
        spool.Session(spool.Tape.assemble(splat))
    with refused("max_memory"):
        filling().call("predict", [2**50])
    with refused("max_memory"):
        filling(max_memory=MIB).call("predict", [MIB])
    [y] = check_boundary("max_memory", MIB, 8 * MIB, lambda: filling().call("predict", [MIB]))
    assert y.sum() == MIB


@apart
def test_max_memory_of_a_list_that_grows():
    tape = spool.Tape.assemble("""tape 1
    function predict(n: i64[], x: f32[1024]) -> (y: i64[])
        left = read n, 0
        all: list of f32[_] = list
    @again:
        item = launch map x, 1024 body={neg(x0)} rank=1
        all = insert all, item, end
        left = sub left, 1
        branch @again left
        return n""")

    def grow(count, **options):
        return spool.Session(tape, **options).call("predict", count, np.ones(1024, np.float32))

    with refused("max_memory"):
        grow(ENDLESS, max_memory=16 * MIB)
    check_boundary("max_memory", 3 * MIB, 6 * MIB, lambda: grow(1024))


@apart
def test_max_call_depth():
    tape = spool.Tape.assemble("""tape 1
    function predict(n: i64[]) -> (y: i64[])
        fewer = launch map n body={sub(x0, 1)} rank=0
        left = read fewer, 0
        branch @deeper left
        return n
    @deeper:
        y = call predict fewer
        return y""")

    def recurse(depth, **options):
        return spool.Session(tape, **options).call("predict", depth)

    assert recurse(1024) == recurse(1025, max_call_depth=1025) == [1]
    for depth in (1025, ENDLESS):
        with refused("max_call_depth"):
            recurse(depth)
    check_boundary("max_call_depth", 9, 10, lambda: recurse(10))


@apart
def test_max_steps_of_a_loop():
    session = counting(max_steps=100_000)
    with refused("max_steps"):
        session.call("predict", ENDLESS)
    assert session.call("predict", 49_999) == [49_999]
    check_boundary("max_steps", 21, 22, lambda: counting().call("predict", 10))


@apart
def test_max_steps_of_one_launch():
    tape = spool.Tape.assemble("""tape 1
    function predict(n: i64[], x: f32[1]) -> (y: f32[1, 1])
        k = read n, 0
        y = launch matmul x<0; 1, k; 0, 0>, x<0; k, 1; 0, 0>
        return y""")

    def multiply(length, **options):
        return spool.Session(tape, **options).call("predict", length, [1.0])[0].item()

    with refused("max_steps"):
        multiply(2**50, max_steps=100_000)
    assert check_boundary("max_steps", 4, 10_000, lambda: multiply(2**22)) == 2**22


@apart
def test_a_session_keeps_the_limits_that_it_was_made_with():
    before = counting()
    spool.set_limit("max_steps", 5)
    assert before.call("predict", 10) == counting(max_steps=22).call("predict", 10) == [10]


def test_the_graph_of_a_model_counts_toward_max_memory():
    """Long names are the quickest way to a large one."""
    nodes = [helper.make_node("Neg", [f"v{i}"], [f"v{i + 1}"], "n" * 10_000) for i in range(100)]
    ports = [[helper.make_tensor_value_info(name, 1, [1])] for name in ("v0", "v100")]
    proto = helper.make_model(helper.make_graph(nodes, "long", *ports))
    try:
        check_boundary("max_memory", 2 * MIB, 16 * MIB, lambda: spool.compile(proto))
    finally:
        spool.set_limit("max_memory", 0)


def test_a_session_in_the_manner_of_onnx_runtime_takes_limits():
    with refused("max_steps"):
        spool.InferenceSession(mlp(), max_steps=1).run(None, {"x": np.zeros((1, 20), "f")})
