"""If, Loop, Scan and sequences, against ONNX Runtime. One tape serves every input."""

import re

import numpy as np
import pytest

import spool
from support import assert_close, cli, model, normal, onnx_runtime

CONSTANTS = {
    "zero": np.array(0),
    "one": np.array(1),
    "two": np.array(2),
    "zeros": np.array([0]),
    "ones": np.array([1]),
    "endless": np.array(2**63 - 1),
    "yes": np.array(True),
    "limit": np.array(50, np.float32),
    "w": normal(3, 3) / 2,
}

# x is float[n, 3], and k is int64[].
CASES = {
    "a branch on data, with a weight in each arm": """
        c = Greater(k, one)
        y = If(c) <then_branch = a () => (p) { p = MatMul(x, w) },
                   else_branch = b () => (q) { t = Transpose(w) q = MatMul(x, t) }>""",
    "a branch on a size, whose arms differ in size": """
        s = Size(x) c = Greater(s, k)
        r = If(c) <then_branch = a () => (p) { p = Concat<axis = 0>(x, x) },
                   else_branch = b () => (q) { q = Slice(x, zeros, ones, ones) }>
        t = Size(r) f = Cast<to = 1>(t) y = Add(r, f)""",
    "an arm that would fail is not run": """
        s = Shape(x) n = Gather(s, zero) c = Less(k, n)
        y = If(c) <then_branch = a () => (p) { p = Gather(x, k) },
                   else_branch = b () => (q) { q = ReduceMin<axes = [0], keepdims = 0>(x) }>""",
    "a counted loop that collects": """
        last, y = Loop(k, yes, x) <body = b (int64 i, bool c, h) => (d, g, o) {
            d = Identity(c) m = MatMul(h, w) g = Tanh(m) f = Cast<to = 1>(i) o = Mul(g, f) }>""",
    "a loop until the data says so": """
        a = Abs(x)
        y = Loop(endless, yes, a) <body = b (int64 i, bool c, h) => (d, g) {
            g = Add(h, h) m = ReduceMax<keepdims = 0>(g) d = Less(m, limit) }>""",
    "a carried value that grows": """
        y = Loop(k, yes, x) <body = b (int64 i, bool c, h) => (d, g) {
            d = Identity(c) m = ReduceSum(h, zeros) g = Concat<axis = 0>(h, m) }>""",
    "carried values that swap": """
        z = Neg(x)
        y, other = Loop(k, yes, x, z) <body = b (int64 i, bool c, p, q) => (d, r, s) {
            d = Identity(c) r = Identity(q) s = Identity(p) }>""",
    "a loop in a loop, as long as its iteration": """
        y = Loop(k, yes, x) <body = b (int64 i, bool c, h) => (d, g) {
            d = Identity(c)
            g = Loop(i, yes, h) <body = e (int64 j, bool u, p) => (v, q) {
                v = Identity(u) odd = Mod(j, two) t = Cast<to = 9>(odd)
                q = If(t) <then_branch = a () => (r) { r = Add(p, x) },
                           else_branch = b () => (s) { s = MatMul(p, w) }> }> }>""",
    "a list that starts empty, of tensors that differ": """
        e = SequenceEmpty() m = Add(k, one)
        l = Loop(m, yes, e) <body = b (int64 i, bool c, s) => (d, t) {
            d = Identity(c) j = Unsqueeze(i, zeros) p = Slice(x, zeros, j, zeros)
            t = SequenceInsert(s, p) }>
        y = ConcatFromSequence<axis = 0>(l)""",
    "a list of rows, changed at computed places": """
        l = SplitToSequence<keepdims = 0>(x) n = SequenceLength(l) p = Mod(k, n)
        r = SequenceAt(l, p) s = Neg(r) a = SequenceInsert(l, s, p) b = SequenceInsert(l, r)
        c = SequenceErase(a, zero) u = ConcatFromSequence<axis = 1, new_axis = 1>(c)
        v = ConcatFromSequence<axis = 1, new_axis = 1>(b) y = Concat<axis = 1>(u, v)""",
    "a body that is valid only after its first iteration": """
        e = SequenceEmpty() none = Slice(x, zeros, zeros, ones) m = Add(k, one)
        l, all = Loop(m, yes, e, none) <body = b (int64 i, bool c, s, g) => (d, t, h) {
            d = Identity(c) later = Greater(i, zero)
            v = If(later) <then_branch = a () => (p) {
                    j = Sub(i, one) u = SequenceAt(s, j) a = ArgMax<axis = 1>(g)
                    f = Cast<to = 1>(a) p = Add(u, f) },
                else_branch = b () => (q) { q = Identity(x) }>
            t = SequenceInsert(s, v) h = Concat<axis = 1>(g, v) }>
        y = ConcatFromSequence<axis = 0>(l)""",
    "a list that only some iterations add to": """
        e = SequenceEmpty() m = Add(k, one)
        l = Loop(m, yes, e) <body = b (int64 i, bool c, s) => (d, t) {
            d = Identity(c) odd = Mod(i, two) adds = Cast<to = 9>(odd)
            t = If(adds) <then_branch = a () => (p) { p = SequenceInsert(s, x) },
                          else_branch = b () => (q) { q = Identity(s) }> }>
        y = ConcatFromSequence<axis = 0>(l)""",
    "a counted loop whose body breaks off": """
        y = Loop(k, "", x) <body = b (int64 i, bool c, h) => (d, g) {
            d = Less(i, one) g = Add(h, x) }>""",
    "an iteration number with an axis": """
        j = Loop(k, yes) <body = b (int64[1] i, bool c) => (d, o) {
            d = Identity(c) o = Identity(i) }>
        y = Cast<to = 1>(j)""",
    "parts as many as the data says": """
        r = Round(x) u, a, b, counts = Unique(r) f = Flatten<axis = 0>(x)
        l = SplitToSequence<axis = 1>(f, counts) y = SequenceAt(l, zero)""",
    "parts of one row each, which then give a shape": """
        s = Shape<end = 1>(x) each = ConstantOfShape<value = int64[1] {1}>(s)
        l = SplitToSequence(each, each) r = SequenceAt(l, zero) t = Concat<axis = 0>(r, ones, ones)
        y = Expand(x, t)""",
    "a scatter into what is carried, and is also read afterwards": """
        a = Abs(x)
        z = Loop(k, yes, a) <body = b (int64 i, bool c, h) => (d, g) {
            d = Identity(c) row = Slice(h, zeros, ones) r = Add(row, row)
            at = Unsqueeze(zeros, zeros) g = ScatterND(h, at, r) }>
        y = Sub(z, a)""",
    "a map over chunks": """
        m = Add(k, one) l = SplitToSequence(x, m)
        s = SequenceMap(l, w) <body = b (float[a, 3] p, float[3, 3] v) => (float[1, 3] q) {
            t = MatMul(p, v) q = ReduceSum(t, zeros) }>
        y = ConcatFromSequence<axis = 0>(s)""",
    "a scan backward along the second axis": """
        h = ReduceSum<keepdims = 0>(x, ones)
        last, y = Scan(h, x) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], scan_output_axes = [1], scan_output_directions = [1],
            body = b (p, r) => (q, o) { q = Mul(p, r) o = Add(q, r) }>""",
}


def build(body):
    constants = {name: CONSTANTS[name] for name in CONSTANTS.keys() & re.split(r"\W", body)}
    return model(f"m (float[n, 3] x, int64 k) => (y) {{ {body} }}", **constants)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_agrees_with_onnx_runtime(case, optimize):
    proto = build(CASES[case])
    tape, theirs = spool.compile(proto, optimize=optimize), onnx_runtime(proto)
    for device in spool.devices():
        ours = spool.Session(tape, device=device)
        for rows, k in [(1, 1), (4, 2), (2, 7), (4, 3)]:
            inputs = {"x": normal(rows, 3), "k": np.array(k)}
            assert_close(ours.run(None, inputs), theirs.run(None, inputs), 1e-5)


@pytest.mark.parametrize("k", [0, -5])
def test_a_loop_may_not_run_at_all(k):
    inputs = {"x": normal(2, 3), "k": np.array(k)}
    collects = spool.Session(build(CASES["a counted loop that collects"]))
    assert collects.run(None, inputs)[0].shape == (0, 2, 3)
    grows = spool.Session(build(CASES["a carried value that grows"]))
    np.testing.assert_array_equal(grows.run(None, inputs)[0], inputs["x"])


def test_a_loop_is_jumps_and_is_not_unrolled(tmp_path):
    spool.compile(build(CASES["a counted loop that collects"])).save(tmp_path / "loop.tape")
    listing = cli("dis", tmp_path / "loop.tape").stdout
    assert (listing.count("launch matmul"), listing.count("branch @")) == (1, 1)


def test_a_bad_position_names_its_node_and_spoils_nothing():
    session = spool.Session(build("l = SplitToSequence(x) y = SequenceAt(l, k)"))
    x = normal(4, 3)
    with pytest.raises(spool.Error, match="'y': position 4 is out of range for a list of 4"):
        session.run(None, {"x": x, "k": np.array(4)})
    np.testing.assert_array_equal(session.run(None, {"x": x, "k": np.array(-4)})[0], x[:1])


def test_branches_of_different_rank_are_compiled_for_each_size():
    proto = build("""
        s = Shape(x) n = Gather(s, zero) c = Equal(n, one)
        y = If(c) <then_branch = a () => (p) { p = Squeeze(x, zeros) },
                   else_branch = b () => (q) { q = Identity(x) }>""")
    with pytest.raises(spool.Error, match=r"If 'y': one branch gives f32\[3\].*free size 'n'"):
        spool.compile(proto)
    session = spool.Session(proto)
    shapes = [session.run(None, {"x": normal(n, 3), "k": np.array(0)})[0].shape for n in (1, 2)]
    assert shapes == [(3,), (2, 3)]


def test_a_carried_value_keeps_its_rank():
    proto = build("""y = Loop(k, yes, x) <body = b (int64 i, bool c, h) => (d, g) {
        d = Identity(c) g = Unsqueeze(h, zeros) }>""")
    with pytest.raises(spool.Error, match=r"Loop 'y': carried value 0 changes from f32\[n, 3\]"):
        spool.Session(proto)


def test_max_steps_ends_an_endless_loop():
    proto = build("y = Loop(endless, yes, x) <body = b (int64 i, bool c, h) => (c, h) {}>")
    with pytest.raises(spool.Error, match="passed max_steps, 1000"):
        spool.Session(proto, max_steps=1000).run(None, {"x": normal(1, 3), "k": np.array(0)})


def test_deeply_nested_loops_compile():
    body = "h9 = Add(p9, x)"
    for depth in reversed(range(9)):
        body = f"""h{depth} = Loop(k, yes, {f"p{depth}" if depth else "x"}) <body = b
            (int64 i{depth}, bool c{depth}, p{depth + 1}) => (d{depth}, h{depth + 1}) {{
                d{depth} = Less(i{depth}, k) {body} }}>"""
    x = np.ones((1, 3), np.float32)
    [y] = spool.Session(build(f"{body} y = Identity(h0)")).run(None, {"x": x, "k": np.array(2)})
    np.testing.assert_array_equal(y, x * (1 + 2**9))
