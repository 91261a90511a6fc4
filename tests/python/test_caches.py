"""Caches that a session grows in place, and the other parts of a decoding step."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import helper, numpy_helper, parser

import spool
from support import GPUS, assert_close, normal, onnx_runtime

STATE = {"present_*": "past_*"}
NAMES = ["past_k", "past_v"]
# Past the room that the first call makes, and with more queries than are read in place.
CHUNKS = [3, 1, 1, 9, 21, 1, 2, 1, 30, 1, 1]

ROTATED = """
    {0}_first = Slice({0}, zero, half, last)
    {0}_second = Slice({0}, half, whole, last)
    {0}_minus = Neg({0}_second)
    {0}_turned = Concat<axis = -1>({0}_minus, {0}_first)
    {0}_straight = Mul({0}, cos)
    {0}_across = Mul({0}_turned, sin)
    {0}_rotated = Add({0}_straight, {0}_across)"""

REPEATED = """
    {0}_each = Unsqueeze(present_{0}, two)
    {0}_runs = Expand({0}_each, twice)
    {0}_repeated = Reshape({0}_runs, all_heads)"""

IN_HEADS = """
    q4 = Reshape(q3, in_heads)  q = Transpose<perm = [0, 2, 1, 3]>(q4)
    k4 = Reshape(k3, in_heads)  k = Transpose<perm = [0, 2, 1, 3]>(k4)
    v4 = Reshape(v3, in_heads)  v = Transpose<perm = [0, 2, 1, 3]>(v4)"""

ATTENTIONS = {
    "spelled out": f"""{IN_HEADS}
        angles = Gather(all_angles, positions)
        spread = Unsqueeze(angles, one)  cos = Cos(spread)  sin = Sin(spread)
        {ROTATED.format("q")} {ROTATED.format("k")}
        present_k = Concat<axis = -2>(past_k, k_rotated)
        present_v = Concat<axis = -2>(past_v, v)
        batches = Shape<end = 1>(present_k)  length = Shape<start = 2, end = 3>(present_k)
        all_heads = Concat<axis = 0>(batches, four, length, whole)
        stacked = Concat<axis = 0>(last, length, whole)
        unstacked = Concat<axis = 0>(batches, four, whole, length)
        {REPEATED.format("k")} {REPEATED.format("v")}
        stack = Reshape(k_repeated, stacked)
        turned = Transpose<perm = [0, 2, 1]>(stack)
        columns = Reshape(turned, unstacked)
        products = MatMul(q_rotated, columns)
        scores = Add(products, mask)
        weights = Softmax(scores)
        heads = MatMul(weights, v_repeated)
        rows = Transpose<perm = [0, 2, 1, 3]>(heads)
        y = Reshape(rows, merged)""",
    "Attention": """y, present_k, present_v =
        Attention<q_num_heads = 4, kv_num_heads = 2>(q3, k3, v3, mask, past_k, past_v)""",
    "Attention without a mask": """y, present_k, present_v =
        Attention<q_num_heads = 4, kv_num_heads = 2>(q3, k3, v3, , past_k, past_v)""",
    "GroupQueryAttention": """y, present_k, present_v =
        com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(
            q3, k3, v3, past_k, past_v, lasts, total)""",
}

# Compiling for a GPU is slow.
ON_DEVICES = [
    (device, attention)
    for device in spool.devices()
    for attention in (["Attention"] if device in GPUS else ATTENTIONS)
]


def decoder(attention, past_v="past"):
    """A layer of 4 heads that share 2. It refuses a bad `pick` only after it has used its cache."""
    proto = parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1]>
        decoder (float[batch, new, 32] x, float[batch, 1, new, all] mask,
                 int64[batch, new] positions, int32[batch] lasts, int32 total, int64 pick,
                 float[batch, 2, past, 16] past_k, float[batch, 2, {past_v}, 16] past_v)
            => (float[batch, new, 64] y, float[batch, new] picked,
                float[batch, 2, ?, 16] present_k, float[batch, 2, ?, 16] present_v)
        {{
            squares = Mul(x, x)  mean = ReduceMean(squares, last)  sum = Add(mean, epsilon)
            root = Sqrt(sum)  plain = Div(x, root)  normal = Mul(scale, plain)
            q3 = MatMul(normal, wq)  k3 = MatMul(normal, wk)  v3 = MatMul(normal, wv)
            {ATTENTIONS[attention]}
            picked = Gather<axis = 2>(y, pick)
        }}"""
    )
    lists = {"zero": [0], "one": [1], "two": [2], "half": [8], "whole": [16], "last": [-1]}
    lists |= {"twice": [1, 1, 2, 1, 1], "four": [4]}
    lists |= {"in_heads": [0, 0, -1, 16], "merged": [0, 0, 64]}
    constants = {name: np.int64(numbers) for name, numbers in lists.items()}
    constants |= {"epsilon": np.float32(1e-2), "scale": normal(32), "all_angles": normal(99, 16)}
    constants |= {
        f"w{x}": normal(32, n, seed=ord(x)) / 8 for x, n in {"q": 64, "k": 32, "v": 32}.items()
    }
    proto.graph.initializer.extend(numpy_helper.from_array(w, n) for n, w in constants.items())
    return proto


def feeds(seen, count, batch=1):
    total = seen + count
    positions = np.arange(seen, total)
    mask = np.where(np.arange(total) <= positions[:, None], normal(batch, 1, count, total), -np.inf)
    return {
        "x": normal(batch, count, 32, seed=seen),
        "mask": mask.astype(np.float32),
        "positions": np.tile(positions, (batch, 1)),
        "lasts": np.full(batch, total - 1, np.int32),
        "total": np.array(total, np.int32),
        "pick": np.array(0),
    }


class Oracle:
    """ONNX Runtime, with the caches handed back by its caller."""

    def __init__(self, proto, batch=1):
        self.session = onnx_runtime(proto)
        self.caches = [np.zeros((batch, 2, 0, 16), np.float32)] * 2

    def run(self, given):
        y, _, *self.caches = self.session.run(
            None, given | dict(zip(NAMES, self.caches, strict=True))
        )
        return [y, *self.caches]


def only_in_place(proto):
    """The model's tape, in which the function that copies its caches always fails."""
    text = spool.compile(proto).disassemble(full=True)
    return spool.Tape.assemble(
        re.sub(r"(?m)^function 'predict'.*$", r"\g<0>\n    check 'copied', 0, 1", text)
    )


def follow(session, oracle, chunks, seen=0, batch=1):
    for count in chunks:
        given = feeds(seen, count, batch)
        assert_close(session.run(["y", "present_k", "present_v"], given), oracle.run(given), 1e-5)
        seen += count


@pytest.mark.parametrize(("device", "attention"), ON_DEVICES)
def test_grows_in_place_and_agrees_with_onnx_runtime(device, attention):
    proto = decoder(attention)
    session = spool.Session(only_in_place(proto), device=device, state=STATE)
    follow(session, Oracle(proto), CHUNKS)
    session.reset()
    follow(session, Oracle(proto, batch=2), [4, 1, 1], batch=2)


@pytest.mark.parametrize("attention", ATTENTIONS)
def test_keys_and_values_whose_lengths_have_different_names(attention):
    proto = decoder(attention, past_v="other")
    follow(spool.Session(only_in_place(proto), state=STATE), Oracle(proto), CHUNKS)


@pytest.mark.parametrize("attention", ATTENTIONS)
def test_state_gives_the_same_bits_as_handing_the_cache_back(attention):
    tape = spool.compile(decoder(attention))
    kept, plain = spool.Session(tape, state=STATE, threads=2), spool.Session(tape, threads=1)
    caches, seen = [np.zeros((1, 2, 0, 16), np.float32)] * 2, 0
    for count in CHUNKS:
        given = feeds(seen, count)
        y, _, *caches = plain.run(None, given | dict(zip(NAMES, caches, strict=True)))
        assert_array_equal(kept.run(None, given)[0], y)
        seen += count


@pytest.mark.parametrize(("device", "attention"), ON_DEVICES)
def test_a_call_that_fails_after_appending_leaves_no_trace(device, attention):
    proto = decoder(attention)
    session, oracle = spool.Session(proto, device=device, state=STATE), Oracle(proto)
    follow(session, oracle, [3])
    spoiled = feeds(3, 4) | {"x": np.full((1, 4, 32), np.nan, np.float32), "pick": np.array(64)}
    with pytest.raises(spool.Error, match="64"):
        session.run(None, spoiled)
    follow(session, oracle, [1, 1], seen=3)


@pytest.mark.parametrize("device", spool.devices())
def test_a_call_that_rewrites_old_positions_does_so_in_a_copy(device):
    """GroupQueryAttention does, for the shorter sequences of a batch."""
    proto = decoder("GroupQueryAttention")
    session, oracle = spool.Session(proto, device=device, state=STATE), Oracle(proto, batch=2)
    follow(session, oracle, [5], batch=2)
    ragged = feeds(5, 1, batch=2) | {"lasts": np.int32([5, 2])}
    with pytest.raises(spool.Error, match="64"):
        session.run(None, ragged | {"pick": np.array(64)})
    follow(session, oracle, [1], seen=5, batch=2)
    ragged = feeds(6, 1, batch=2) | {"lasts": np.int32([6, 2])}
    assert_close(session.run(["y"], ragged), oracle.run(ragged)[:1], 1e-5)


def test_seeds_and_results_share_no_memory_with_the_cache():
    proto = decoder("Attention")
    session, oracle = spool.Session(only_in_place(proto), state=STATE), Oracle(proto)
    oracle.run(feeds(0, 6))
    seeds = {name: cache.copy() for name, cache in zip(NAMES, oracle.caches, strict=True)}
    results = session.run(["present_k", "present_v"], feeds(6, 1) | seeds)
    assert_array_equal(seeds["past_k"], oracle.caches[0])
    oracle.run(feeds(6, 1))
    for array in [*seeds.values(), *results]:
        array[:] = np.nan
    follow(session, oracle, [1, 1], seen=7)


def test_a_breakpoint_sees_the_cache_without_its_room():
    proto = decoder("spelled out")
    session, oracle = spool.Session(spool.compile(proto), state=STATE), Oracle(proto)
    follow(session, oracle, [3, 1])
    shapes = []
    session.break_at("present_k", lambda stop: shapes.append(stop.value("present_k").shape))
    follow(session, oracle, [1], seen=4)
    session.unbreak()
    follow(session, oracle, [1], seen=5)
    assert shapes == [(1, 2, 5, 16)]


def test_two_states_that_share_a_buffer_do_not_grow_into_each_other():
    tape = spool.compile(
        helper.make_model(
            parser.parse_graph(
                """m (float[n] x, float[p] past_a, float[q] past_b)
                     => (float[?] present_a, float[?] present_b, float[?] longer) {
                    present_a = Concat<axis = 0>(past_a, x)
                    present_b = Identity(present_a)
                    minus = Neg(x)
                    longer = Concat<axis = 0>(past_b, minus)
                }"""
            ),
            opset_imports=[helper.make_opsetid("", 17)],
        )
    )
    session = spool.Session(tape, state=STATE)
    session.run(None, {"x": [1]})
    results = session.run(["present_a", "longer"], {"x": [2]})
    assert [result.tolist() for result in results] == [[1, 2], [1, -2]]


def test_what_exporters_spell_out_becomes_few_launches():
    text = spool.compile(decoder("spelled out")).disassemble()
    launches = re.findall(r"launch (\w+)", text.split("private function")[0])
    counts = [
        launches.count(name) for name in ("normalize", "attention", "concat", "reduce", "copy")
    ]
    assert counts == [1, 1, 2, 0, 1]  # The copy gives y its shape.


HAND_WRITTEN = """tape 1
global calls: f32[] = 0
constant once: f32[] = 1
function predict(past_x: f32[n]) -> (present_x: f32[m])
    return past_x
private function 'predict (in place)'({}) -> ({})
    {}
"""


@pytest.mark.parametrize(
    ("inputs", "outputs", "code", "message"),
    [
        ("", "y: f32[]", "return once", "it lacks 'past_x'"),
        ("x: i32[r]", "y: i32[r]", "return x", "'x' is i32.*cannot stand for f32"),
        ("x: f32[r], r: i64[]", "y: f32[r]", "return x", r"'r' must be bool\[length, 0\]"),
        ("x: f32[r]", "y: f32[r]", "calls = move once\nreturn x", "neither assign a global"),
    ],
)
def test_refuses_a_form_that_does_not_fit(inputs, outputs, code, message):
    tape = spool.Tape.assemble(HAND_WRITTEN.format(inputs, outputs, code))
    with pytest.raises(spool.Error, match=r"'predict \(in place\)'.*" + message):
        spool.Session(tape, state=STATE)
