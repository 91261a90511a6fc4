"""Breakpoints from Python and C, and the hook in the VM that they stand on."""

import contextlib
import gc
import re
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import spool
from support import PROGRAMS, ROOT, assert_close, examples, execute, mlp, model, noisy_net, normal
from test_inner_values import (
    CONTROL,
    CONTROL_FEEDS,
    assert_same_value,
    every_value,
    names_in,
    residual_net,
    transformer_block,
)

FEEDS = {"x": normal(2, 20)}
DEVICES = [device for device in spool.devices() if device != "reference"]
SUM = model(
    "m (float[2] x, float[2] old) => (float[2] y, float[2] new) { new = Add(old, x) y = Neg(new) }"
)
FACTORIAL = """tape 1
constant one: i64[] = 1

function predict(k: i64[]) -> (y: i64[])
    n = read k, 0
    branch @more n
    return one
@more:
    less = launch map k, one body={sub(x0, x1)} rank=0 from 'minus'
    rest = call predict less
    product = launch map k, rest body={mul(x0, x1)} rank=0 from 'times'
    return product
"""


def with_node_names(proto):
    for node in proto.graph.node:
        node.name = f"/{node.output[0]}/{node.op_type}"
    return proto


def seen(session, where, look, feeds):
    """What `look` makes of each stop of one call."""
    notes = []
    session.break_at(where, lambda stop: notes.append(look(stop)))
    session.run(None, feeds)
    session.unbreak(where)
    return notes


def refusal(function, *arguments):
    with pytest.raises(spool.Error) as caught:
        function(*arguments)
    return str(caught.value)


def test_a_stop_shows_the_instruction_and_its_tensors():
    session = spool.Session(spool.compile(with_node_names(mlp()), optimize=False))
    expected = every_value(mlp(), FEEDS)
    look = lambda stop: (stop, stop.inputs(), stop.results(), stop.value("w1"))  # noqa: E731
    [(stop, [(read, z)], [(written, h)], w1)] = seen(session, "/h/Relu", look, FEEDS)
    assert (stop.function, stop.operation, stop.node) == ("predict", "map", "/h/Relu")
    assert (read, written) == ("z", "h")
    assert_close([z, h, w1], [expected["z"], expected["h"], expected["w1"]])

    assert repr(stop) == f"<Stop predict:{stop.offset} map '/h/Relu'>"
    for too_late in (stop.inputs, stop.results, lambda: stop.value("x")):
        assert "the call has gone on" in refusal(too_late)

    look = lambda stop: (stop.node, len(stop.inputs()), stop.results())  # noqa: E731
    assert seen(session, f"predict:{stop.offset}", look, FEEDS) == [("/h/Relu", 1, [])]
    for start in ("predict", "x"):
        assert seen(session, start, lambda stop: stop.offset, FEEDS) == [0]


def test_a_node_stops_after_its_last_launch_even_if_that_is_fused():
    plain = spool.Session(spool.compile(with_node_names(mlp()), optimize=False))
    assert seen(plain, "/z/Gemm", lambda stop: stop.results()[0][0], FEEDS) == ["z"]

    fused = spool.Session(spool.compile(with_node_names(mlp())))
    look = lambda stop: (stop.operation, stop.node, stop.results()[0][0])  # noqa: E731
    assert seen(fused, "/h/Relu", look, FEEDS) == [("matmul", "/h/Relu", "h")]
    assert seen(fused, "/z/Gemm", look, FEEDS) == [("matmul", "/z/Gemm", "h")]
    assert [node for _, node, _ in seen(fused, "*", look, FEEDS)] == ["/h/Relu", "/logits/Gemm"]


def test_an_exact_name_beats_a_pattern():
    proto = model('m (float[2] x) => (float[2] ab) { "a*" = Neg(x) ab = Exp("a*") }')
    session = spool.Session(spool.compile(proto, optimize=False))
    assert seen(session, "a*", lambda stop: stop.node, {"x": normal(2)}) == ["a*"]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("/flat/Flatten", "only reshapes.*compiled to keep"),
        ("/poled/MaxPool", "the nearest are '/pooled/MaxPool'"),
        ("nothing*", "no node, value or function"),
        ("predict:9999", "has the offsets 0 to"),
        ("predict:-1", "no node, value or function"),
        ("b", "no instruction computes 'b'"),
        ("", "no node, value or function ''"),
    ],
)
def test_refuses_a_place(where, message):
    session = spool.Session(spool.compile(with_node_names(residual_net())))
    with pytest.raises(spool.Error, match=message):
        session.break_at(where, pytest.fail)
    assert "no breakpoint was set" in refusal(session.unbreak, where)
    session.run(None, {"x": normal(1, 8, 8, 8)})


def test_says_why_a_value_is_not_there():
    session = spool.Session(spool.compile(residual_net()))
    names = ["sum", "logits", "c1", "k2", "polled"]
    look = lambda stop: [refusal(stop.value, name) for name in names]  # noqa: E731
    [[later, result, fused, packed, typo]] = seen(session, "r1", look, {"x": normal(1, 8, 8, 8)})
    assert (later, result) == ("'sum' is not computed yet", "'logits' is not computed yet")
    assert "'c1' was optimised away: its node is fused" in fused
    assert "only 'k2 (packed)'" in packed
    assert "the nearest are 'pooled'" in typo


def test_an_empty_value_of_an_earlier_call_is_not_taken_for_this_ones():
    session = spool.Session(spool.compile(mlp()))
    session.run(None, {"x": normal(0, 20)})
    for feeds in ({"x": normal(0, 20)}, FEEDS):
        look = lambda stop: refusal(stop.value, "h")  # noqa: E731
        assert seen(session, "predict", look, feeds) == ["'h' is not computed yet"]


@pytest.mark.parametrize(
    ("make", "shape"), [(residual_net, (2, 8, 8, 8)), (transformer_block, (2, 3, 16))]
)
def test_every_node_of_a_model_is_stopped_at_in_order(make, shape):
    proto, feeds = with_node_names(make()), {"x": normal(*shape)}
    expected = every_value(proto, feeds)
    session = spool.Session(proto, optimize=False)
    stops = seen(session, "*", lambda stop: (stop.node, *stop.results()[0]), feeds)
    assert [node for node, _, _ in stops] == [node.name for node in proto.graph.node]
    assert [name for _, name, _ in stops] == names_in(proto)
    for _, name, ours in stops:
        assert_same_value(ours, expected[name], name)


def test_a_session_on_onnx_keeps_what_a_breakpoint_names():
    proto, feeds = with_node_names(residual_net()), {"x": normal(2, 8, 8, 8)}
    expected, session, notes = every_value(proto, feeds), spool.Session(proto), []
    session.break_at("c1", lambda stop: notes.append(stop.value("c1")))
    session.break_at("/flat/Flatten", lambda stop: notes.append(stop.value("flat")))
    assert "nearest" in refusal(session.break_at, "/flat/Flaten", print)
    assert_close(session.run(None, feeds), [expected["logits"]])
    assert_close(session.run(["n1"], feeds), [expected["n1"]])  # Another tape has them too.
    session.unbreak("c1")
    session.run(None, feeds)
    session.unbreak()
    session.run(["n1"], feeds)
    assert_close(notes, [expected[name] for name in ("c1", "flat", "c1", "flat", "flat")])


def test_a_model_that_has_no_tape_yet():
    proto = model(
        "m (float[2, 3] x, int64[1] axes) => (float[?] y) "
        "{ sum = ReduceSum<keepdims = 0>(x, axes) y = Neg(sum) }"
    )
    session, x, sums = spool.Session(proto), normal(2, 3), []
    session.break_at("sum", lambda stop: sums.append(stop.value("sum")))
    for axis in (0, 1):
        session.run(None, {"x": x, "axes": np.array([axis])})
    assert_close(sums, [x.sum(0), x.sum(1)])


@pytest.mark.parametrize("optimize", [True, False])
def test_each_turn_of_a_loop(optimize):
    session, x = spool.Session(CONTROL, optimize=optimize), CONTROL_FEEDS["x"]
    session.break_at("i", id)
    session.break_at("total", id)
    look = lambda stop: [stop.value(name) for name in ("i", "total", "square")]  # noqa: E731
    turns, total = seen(session, "square", look, CONTROL_FEEDS), np.tanh(2 * x)
    assert [turn[0] for turn in turns] == [0, 1, 2]
    for turn in turns:
        assert_close(turn[1:], [total, total * total])
        total = total * total + x
    assert seen(session, "no", id, CONTROL_FEEDS) == []
    assert_close(seen(session, "last", lambda stop: stop.value("last"), CONTROL_FEEDS), [total])


def test_frames_of_a_recursion():
    session, feeds = spool.Session(spool.Tape.assemble(FACTORIAL)), {"k": np.array(3)}
    look = lambda stop: (len(stop.backtrace), stop.value("k"), stop.value("rest"))  # noqa: E731
    assert seen(session, "rest", look, feeds) == [(3, 1, 1), (2, 2, 1), (1, 3, 2)]
    [frames] = seen(session, "predict:2", lambda stop: stop.backtrace, feeds)
    assert [(at.offset, at.operation) for at in frames] == [(2, "return")] + [(4, "call")] * 3
    assert session.run(["less", "rest", "product", "y"], feeds) == [2, 2, 6, 6]


@pytest.mark.parametrize("error", [ValueError("mine"), KeyboardInterrupt()])
def test_an_exception_comes_through_and_the_state_stays(error):
    def fail(stop):
        kept.append(stop)
        raise error

    session, feeds, kept = spool.Session(SUM, state={"new": "old"}), {"x": np.ones(2, "f")}, []
    session.run(None, feeds)
    session.break_at("y", fail)
    with pytest.raises(type(error)) as caught:
        session.run(None, feeds)
    assert caught.value is error
    assert "gone on" in refusal(kept[0].results)
    session.unbreak()
    assert_array_equal(session.run(None, feeds), [[-2, -2]])


@pytest.mark.parametrize("state", [None, {"new": "old"}])
@pytest.mark.parametrize("source", [lambda: SUM, lambda: spool.compile(SUM)])
def test_a_callback_cannot_use_its_session_but_may_use_another(source, state, folder):
    session, other = spool.Session(source(), state=state), spool.Session(source())
    feeds = {"x": np.ones(2, "f"), "old": np.ones(2, "f")}
    uses = [
        lambda: session.run(None, feeds),
        lambda: session.break_at("y", id),
        lambda: session.save("never.tape"),
        session.unbreak,
        session.reset,
    ]
    look = lambda _: ([refusal(use) for use in uses], other.run(["y"], feeds))  # noqa: E731
    [(refusals, results)] = seen(session, "y", look, feeds)
    assert refusals == ["a breakpoint cannot use the session that called it"] * len(uses)
    assert_array_equal(results, [[-2, -2]])


def test_an_import_cannot_use_a_session_with_state():
    def step(x, old):
        return {"y": spool.host_call("host", x, x), "new": old + x}

    tape = spool.compile(step, inputs={"x": "f32[2]", "old": "f32[2]"})
    session, feeds = spool.Session(tape, state={"new": "old"}), {"x": np.ones(2, "f")}
    session.bind("host", lambda _: session.run(None, feeds))
    assert "cannot use the session" in refusal(session.run, None, feeds)


@pytest.mark.parametrize("source", [mlp, lambda: spool.compile(mlp())])
def test_threads_call_while_breakpoints_come_and_go(source):
    session, results, stops = spool.Session(source(), threads=1), [], []
    expected = session.run(None, FEEDS)
    session.break_at("logits", stops.append)

    def call():
        results.extend(session.run(None, FEEDS) for _ in range(30))

    threads = [threading.Thread(target=call) for _ in range(3)]
    for thread in threads:
        thread.start()
    for _ in range(10):
        session.break_at("h", lambda stop: stop.value("h"))
        session.unbreak("h")
    for thread in threads:
        thread.join()
    assert len(stops) == len(results) == 90
    for result in results:
        assert_close(result, expected, 0)


def test_callbacks_are_let_go():
    class Callback:
        def __call__(self, stop):
            pass

    session, removed, cyclic = spool.Session(mlp()), Callback(), Callback()
    session.break_at("z", removed)
    session.break_at("h", cyclic)
    session.unbreak("z")
    removed, cyclic.session = weakref.ref(removed), session
    assert removed() is None
    cyclic = weakref.ref(cyclic)
    session.run(None, FEEDS)
    del session
    gc.collect()
    assert cyclic() is None


def test_traps_nan_beside_a_breakpoint():
    proto = model("m (float[2] x) => (float[2] y) { root = Sqrt(x) y = Neg(root) }")
    session = spool.Session(spool.compile(proto), trap_nan=True)
    assert len(seen(session, "y", id, {"x": np.float32([1, 4])})) == 1
    session.unbreak()
    assert "'root'" in refusal(session.run, None, {"x": np.float32([1, -4])})


def watched_and_plain(tape, **options):
    """The first stops at every launch that has a name."""
    watched, plain = (spool.Session(tape, **options) for _ in range(2))
    watched.stops = []
    watched.break_at("*", watched.stops.append)
    return watched, plain


def assert_same_bits(ours, theirs):
    assert [(x.shape, x.tobytes()) for x in ours] == [(x.shape, x.tobytes()) for x in theirs]


@pytest.mark.parametrize("on", DEVICES)
@pytest.mark.parametrize(
    ("make", "feeds", "state"),
    [
        (lambda: spool.compile(residual_net()), {"x": normal(2, 8, 8, 8)}, None),
        (lambda: spool.compile(CONTROL), CONTROL_FEEDS, None),
        (lambda: spool.Tape.assemble(FACTORIAL), {"k": np.array(5)}, None),
        (lambda: spool.compile(SUM), {"x": normal(2)}, {"new": "old"}),
    ],
    ids=["convolutions", "loops and lists", "calls", "state"],
)
def test_a_watched_call_gives_the_same_bits(make, feeds, state, on):
    watched, plain = watched_and_plain(make(), device=on, state=state)
    for _ in range(3):
        assert_same_bits(watched.run(None, feeds), plain.run(None, feeds))
    assert watched.stops
    watched.unbreak()
    assert_same_bits(watched.run(None, feeds), plain.run(None, feeds))


@pytest.mark.parametrize("on", DEVICES)
def test_a_watched_step_trains_alike_and_a_failed_one_changes_nothing(on, folder):
    watched, plain = watched_and_plain(spool.Trainer(noisy_net()).tape, device=on)
    batch = examples(8, 20)
    for _ in range(2):
        assert_same_bits(watched.call("step", *batch), plain.call("step", *batch))

    last = watched.stops[-1]  # By which all the weights have been assigned.
    watched.break_at(f"step:{last.offset + 1}", lambda stop: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        watched.call("step", *batch)
    watched.save("watched.tape")
    plain.save("plain.tape")
    assert Path("watched.tape").read_bytes() == Path("plain.tape").read_bytes()
    watched.unbreak()
    assert_same_bits(watched.call("step", *batch), plain.call("step", *batch))


def test_from_c(folder):
    proto = model(
        """m (float[1, 2] x) => (float[1, 1] logits) {
            z = MatMul(x, w1)  h = Relu(z)  logits = MatMul(h, w2)
        }""",
        w1=np.float32([[7, 0], [2, 1]]),
        w2=np.float32([[5], [1]]),
    )
    spool.compile(proto, optimize=False).save("m.tape")
    libraries = PROGRAMS.parent / "lib"
    flags = [f"-I{ROOT / 'include'}", f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
    source = Path(__file__).with_name("breakpoints.c")
    execute("cc", "-std=c99", "-Wall", "-Werror", source, "-o", "run", *flags, "-lspool_runtime")
    lines = dict(line.split(": ", 1) for line in execute("./run", "m.tape").stdout.splitlines())
    assert "the nearest are 'logits'" in lines.pop("mistyped")
    assert "nor can a breakpoint" in lines.pop("again")
    assert lines == {
        "no function": "the function is NULL",
        "stop": "predict map h, no caller",
        "inputs": "z=3",
        "results": "h=3",
        "value": "x=1",
        "later": "'logits' is not computed yet",
        "no name": "the name is NULL",
        "call": "logits=15",
        "twice": "no breakpoint was set at 'h'",
        "refused": "breakpoint 'predict': enough",
        "inner": "z=3 logits=15",
        "no stop": "the stop is NULL",
    }


@pytest.mark.parametrize(
    ("make", "shape"), [(residual_net, (8, 8, 8, 8)), (transformer_block, (4, 4, 16))]
)
def test_names_in_a_backward_pass_still_mean_the_models_values(make, shape):
    def look(stop):
        for name in expected:
            with contextlib.suppress(spool.Error):
                found[name] = stop.value(name)

    x, found = normal(*shape), {}
    expected = every_value(make(), {"x": x})
    session = spool.Session(spool.Trainer(make(), loss="mse").tape)
    code = session.tape.disassemble().split("function 'gradients'")[1]
    session.break_at("gradients:" + re.search(r"(\d+)  return", code)[1], look)
    session.call("gradients", x, expected[make().graph.output[0].name] + 1)
    assert len(found.keys() & set(names_in(make()))) >= 5
    for name, ours in found.items():
        assert_same_value(ours, expected[name], name)
