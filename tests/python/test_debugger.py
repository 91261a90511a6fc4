"""`spool debug` through a pipe. ONNX Runtime and NumPy say what it must show."""

import ast
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from support import (
    PROGRAMS,
    ROOT,
    assert_close,
    cli,
    examples,
    execute,
    mlp,
    model,
    normal,
    onnx_runtime,
    random_weights,
)

pytestmark = pytest.mark.usefixtures("folder")

FACTORIAL = """tape 1
constant one: i64[] = 1
global calls: i64[] = 0

function predict(n: i64[]) -> (y: i64[])
    y = call factorial n
    return y

private function factorial(k: i64[]) -> (product: i64[])
    calls = launch map calls, one body={add(x0, x1)} rank=0
    i0 = read k, 0
    branch @more i0
    return one
  @more:
    less = launch map k, one body={sub(x0, x1)} rank=0
    rest = call factorial less
    product = launch map k, rest body={mul(x0, x1)} rank=0
    return product
"""


def debug(source, *commands, inputs=None, options=(), status=0):
    """What each command printed, with any refusal; the greeting comes first."""
    if isinstance(source, str):
        Path("m.txt").write_text(source)
        cli("asm", "m.txt", "-o", source := Path("m.tape"))
    elif not isinstance(source, Path):
        Path("m.onnx").write_bytes(source.SerializeToString())
        source = Path("m.onnx")
    if inputs:
        np.savez("in.npz", **inputs)
        options = [*options, "--inputs", "in.npz"]
    script = "".join(f"{command}\n" for command in commands)
    joined = ["sh", "-c", '"$@" 2>&1', "sh", PROGRAMS / "spool", "debug", source, *options]
    text = execute(*joined, input=script, status=status, timeout=60).stdout
    assert "\x1b" not in text
    greeting, *answers = re.split(r"^\(spool\) ", text, flags=re.M)
    echoes, _, replies = zip(*(answer.partition("\n") for answer in answers), strict=True)
    assert list(echoes) == [*commands, "quit"]
    return [greeting, *replies[:-1]]


def headings(replies):
    return [reply.partition("\n")[0] for reply in replies]


def shown(reply):
    """The array that `print` gave, with "..." left out."""
    title, _, rest = reply.partition("\n")
    text = rest.partition("\n")[2] if rest else title.rpartition(" = ")[2]
    return np.array(ast.literal_eval(text.replace("...,", "").strip()))


def all_values(proto, inputs):
    """By ONNX Runtime."""
    opened = onnx.ModelProto.FromString(proto.SerializeToString())
    names = [name for node in opened.graph.node for name in node.output]
    del opened.graph.output[:]
    opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return dict(zip(names, onnx_runtime(opened).run(None, inputs), strict=True))


def convolutional():
    proto = model(
        """m (float[batch, 3, 6, 6] x) => (float[batch, 4] y) {
            c1 = Conv<pads = [1, 1, 1, 1]>(x, k)
            r = Relu(c1)
            turned = Transpose<perm = [0, 1, 3, 2]>(r)
            flat = Flatten(turned)
            z = Gemm<transB = 1>(flat, w, b)
            y = Softmax(z)
        }""",
        **random_weights(k=(2, 3, 3, 3), w=(4, 72), b=(4,)),
    )
    for node in proto.graph.node:
        node.name = f"/net/{node.op_type}"
    return proto


IMAGES = {"x": normal(2, 3, 6, 6)}
DOUBLING = """m (float[2] x, int64 n) => (float[2] y) {
    yes = Constant<value = bool {1}>()
    y = Loop(n, yes, x) <body = b (int64 i, bool go, float[2] v) => (bool on, float[2] twice) {
        on = Identity(go)
        twice = Add(v, v)
    }>
}"""


def test_next_goes_through_the_models_nodes_and_each_value_is_onnx_runtimes():
    proto = convolutional()
    commands = [
        ("next", f"save {node.output[0]} {node.output[0]}.npy") for node in proto.graph.node
    ]
    replies = debug(proto, *sum(commands, ()), "next", inputs=IMAGES)
    for node, reply in zip(proto.graph.node, replies[1::2], strict=False):
        assert reply.startswith(f"after node '{node.name}' at predict:")
        assert sorted(re.findall(r"^  in +(\S+)", reply, re.M)) == sorted(node.input)
        assert re.findall(r"^  out +(\S+)", reply, re.M) == list(node.output)
    expected = all_values(proto, IMAGES)
    assert_close([np.load(f"{name}.npy") for name in expected], expected.values())
    assert re.fullmatch(r"The call has ended\n  out +y +f32\[2, 4\] .*\n", replies[-1])


def test_a_breakpoint_stops_once_its_node_is_computed():
    proto = convolutional()
    commands = ["b /net/Relu", "r", "p r[1, 0]", "p c1", "p z", "info values", "c", "p y", "p c1"]
    _, _, stop, part, whole, early, values, _, y, late = debug(
        proto, *commands, inputs=IMAGES, status=1
    )
    expected = all_values(proto, IMAGES)
    assert stop.startswith("Breakpoint 1, after node '/net/Relu'")
    assert_close(
        [shown(part), shown(y)], [np.float64(expected["r"][1, 0]), np.float64(expected["y"])]
    )
    c1 = expected["c1"]
    assert whole.startswith("c1: f32[2, 2, 6, 6]\n")
    statistics = [
        float(re.search(rf"{name} ([^,;\n]+)", whole)[1]) for name in ("min", "mean", "max", "std")
    ]
    np.testing.assert_allclose(statistics, [c1.min(), c1.mean(), c1.max(), c1.std()], atol=1e-4)
    assert early == "'z' is not computed yet\n"
    assert [line.split()[0] for line in values.splitlines()] == ["x", "c1", "r"]
    assert late == whole


def test_slices_are_numpys():
    x = np.arange(4 * 5 * 6, dtype=np.int64).reshape(4, 5, 6)
    slices = ["[1]", "[-1, 2, -3]", "[..., 0]", "[1:, ..., ::-2]", "[:, 3:1:-1]", "[9:]", "[-9:2,]"]
    slices += ["[::-1, -1:-9:-3]", "[2][1:3][..., 4]", "[1, 2, 3, ...]", f"[::{2**63 - 1}]"]
    slices += [f"[::-{2**63}]", "[3:1]"]
    proto = model("m (int64[4, 5, 6] x) => (int64[4, 5, 6] y) { y = Neg(x) }")
    debug(proto, *(f"save x{each} {i}.npy" for i, each in enumerate(slices)), inputs={"x": x})
    for i, each in enumerate(slices):
        np.testing.assert_array_equal(np.load(f"{i}.npy"), eval(f"x{each}"), each, strict=True)


def test_a_large_tensor_shows_its_corners():
    x = np.arange(4 * 9 * 50, dtype=np.float32).reshape(4, 9, 50) / 8
    proto = model("m (float[4, 9, 50] x) => (float[4, 9, 50] y) { y = Neg(x) }")
    _, corners, row, mean = debug(proto, "p x", "p x[1, 1]", "p mean(x[2])", inputs={"x": x})
    ends = [0, 1, 2, -3, -2, -1]
    np.testing.assert_array_equal(shown(corners), x[np.ix_([0, -1], ends, ends)])
    np.testing.assert_array_equal(shown(row), x[1, 1])
    assert max(map(len, row.splitlines())) <= 100
    assert mean == f"mean(x[2]) = {x[2].mean(dtype=np.float64)}\n"


@pytest.mark.parametrize(
    ("condition", "doublings"),
    [
        ("hits == 3", 3),
        ("max(twice) > 100", 7),
        ("result[-1] <= -48", 4),
        ("hits > 1 and twice[0] != 4 or hits == 9", 3),
        ("hits == 9 or hits > 1 and twice[0] > 16", 5),
        ("(hits == 9 || hits > 1) && not min(twice) > -1e2", 6),
    ],
)
def test_conditions_in_a_loop(condition, doublings):
    inputs = {"x": np.float32([1, -3]), "n": np.array(10)}
    commands = [f"break twice if {condition}", "run", "print twice", "info b", "run", "print twice"]
    _, _, _, first, listed, _, again = debug(model(DOUBLING), *commands, inputs=inputs)
    np.testing.assert_array_equal(shown(first), inputs["x"] * 2**doublings)
    assert listed.endswith(f"; {doublings} hits\n")
    assert again == first


def test_what_is_refused():
    refusals = {
        "brek h": "there is no command 'brek'; the nearest are 'break'",
        "info regsiters": "there is no command 'info regsiters'; the nearest are 'registers'",
        "info": "expected one of 'breakpoints'",
        "break logitz": "the nearest are 'logits'",
        "break predict:999": "has the offsets 0 to",
        "break": "expected a node, a value or a function",
        "print logitz": "the nearest are 'logits'",
        "print t999": "has no t999",
        "print g0": "the tape has no g0",
        "print i0": "'i0' has not been written yet",
        "print x[0, 20]": "index 20 is out of range for axis 1, whose size is 20",
        "print x[0, 0, 0]": "too many indices",
        "print x[::0]": "cannot be 0",
        "print x[..., ...]": "only one '...'",
        "print x[0": "expected ']'",
        "print x[99999999999999999999]": "is too large",
        "print 'x": "no closing quote",
        "break h if h > 5": "'h' has rank 2; compare one element, or a statistic such as max(h)",
        "break h if max(h)": "expected one of == != <= >= < >",
        "break h if median(h) > 1": "there is no statistic 'median'",
        "break h if max(logitz) > 1": "the nearest are 'logits'",
        "break h if h[0, 0, 0] > 1": "too many indices",
        "break h if i99 == 1": "has no i99",
        "break h if hits = 1": "expected one of ==",
        "break h if hits > 1 and": "expected a value",
        "break predict if max(result) > 1": "there is no result before instruction 0",
        "break h if " + "(" * 5000: "more than 200 parts",
        "delete 1": "there is no breakpoint 1",
        "step 0": "at least 1",
        "up": "this is the outermost frame",
        "frame 1": "there is no frame 1",
        "save x x.txt": "must end in .npy",
        "save x x.npy": "'x.npy' is the input itself",
        "save x nowhere/x.npy": "nowhere",
    }
    np.save("x.npy", normal(2, 20))
    replies = debug(mlp(), *refusals, "info breakpoints", options=["--input", "x=x.npy"], status=1)
    for (command, message), reply in zip(refusals.items(), replies[1:], strict=False):
        assert message in reply, command[:40]
    assert replies[-1] == "There are no breakpoints\n"


def test_results_go_to_stdout_and_refusals_to_stderr():
    onnx.save(mlp(), "m.onnx")
    done = cli("debug", "m.onnx", "--dim", "batch=5", input="oops\n# why\nq\nrun\n", status=1)
    assert done.stdout.endswith("(spool) oops\n(spool) # why\n(spool) q\n")
    assert "f32[5, 20]" in done.stdout
    assert re.search("seeded\nthere is no command 'oops'", done.stderr)
    np.savez("in.npz", y=normal(1))
    assert "no input 'y'" in cli("debug", "m.onnx", "--inputs", "in.npz", input="", status=1).stderr


def test_a_condition_that_cannot_be_decided_stops_the_call():
    stop = debug(mlp(), "break z if max(logits) > 0", "run", status=1)[-1]
    assert stop.startswith(
        "the condition of breakpoint 1: 'logits' is not computed yet\nBreakpoint 1"
    )


def test_names_may_hold_anything():
    names = [
        "a",
        "a[0]",
        "a b if c",
        "it's </script>",
        "t0",
        "12",
        "red\x1b[31m\n",
        "größe",
        "bad~",
    ]
    proto = model("m (float[1] x) => (float[1] y) { y = Identity(x) }")
    del proto.graph.node[:]
    for source, name in zip(["x", *names], [*names, "y"], strict=True):
        proto.graph.node.append(onnx.helper.make_node("Add", [source, "x"], [name], f"{name} op"))
    Path("m.onnx").write_bytes(proto.SerializeToString().replace(b"bad~", b"bad\xff"))
    typed = [*names[:6], r"red\x1b[31m\x0a", "größe", r"bad\xff"]
    commands = [line for name in typed for line in (f"break {name} op", "c", f"print {name}")]
    more = {"'a'[0]": 2, "a[0][0]": 3, "$t0": 1, '"a b if c"': 4, "12[0]": 7}
    commands += ["info values", "list", "info nodes", "bt", *(f"print {name}" for name in more)]
    replies = debug(Path("m.onnx"), *commands, inputs={"x": np.float32([1])})
    for i, name in enumerate(typed):
        assert replies[3 * i + 2].startswith(f"Breakpoint {i + 1}, after node '{name} op'")
        assert replies[3 * i + 3] == f"{name}: f32[1] = {i + 2}\n"
    assert [shown(reply) for reply in replies[-len(more) :]] == list(more.values())


def test_patterns_and_deleting():
    commands = ["b /net/*ose", "b /net/*max", "b fl*", "delete 3", "run", "c", "d", "run"]
    replies = debug(convolutional(), *commands, inputs=IMAGES)
    assert replies[5].startswith("Breakpoint 1, after node '/net/Transpose'")
    assert replies[6].startswith("Breakpoint 2, after node '/net/Softmax'")
    assert headings(replies[7:]) == ["Deleted 2 breakpoints", "The call has ended"]


def test_frames_of_a_recursive_call():
    commands = [
        "break factorial:2 if i0 == 1",
        "run",
        "bt",
        "up 2",
        "p k",
        "p i0",
        "down",
        "p less",
    ]
    commands += ["info registers", "finish", "", "frame 1", "finish", "p calls", "run", "p g0"]
    replies = debug(FACTORIAL, *commands, inputs={"n": np.array(4)})[2:]
    stop, trace, up, k, i0, _, less, registers, first, second, _, last, calls, _, fresh = replies
    assert stop.startswith("Breakpoint 1, before factorial:2\n")
    assert trace.splitlines() == [
        "#0  factorial:2 (k = 1)",
        *(f"#{out}  factorial:5 (k = {out + 1})" for out in (1, 2, 3)),
        "#4  predict:0 (n = 4)",
    ]
    assert up.startswith("#2  factorial:5 (k = 3)\n")
    assert [shown(k), shown(i0), shown(less)] == [3, 3, 1]
    assert [line.split()[-1] for line in registers.splitlines()] == ["2", "1", "2"]
    assert re.match(
        r"Returned from 'factorial'\n  out +rest +i64\[\] +2\nbefore factorial:6", first
    )
    assert re.search(r"rest +i64\[\] +6\n", second)
    assert last.startswith("The call has ended")
    assert last.endswith(" 24\n")
    assert [shown(calls), shown(fresh)] == [5, 4]


def test_step_goes_into_calls_and_next_over_them():
    commands = ["step", "", "s 2", "next", "", "", "step", "list"]
    replies = debug(FACTORIAL, *commands, inputs={"n": np.array(4)})
    assert headings(replies[1:-1]) == [
        "before factorial:0",
        "after factorial:0",
        "after factorial:2",
        "after factorial:4",
        "Returned from 'factorial'",
        "after factorial:6",
        "Returned from 'factorial'",
    ]
    assert re.search(r"out +product +i64\[\] +24\n", replies[6])
    assert re.search(r"^ > +1  return", replies[-1], re.M)


def test_a_failed_call_keeps_its_frames():
    commands = ["run", "bt", "frame 1000", "p k", "continue"]
    _, failure, trace, _, k, refusal = debug(
        FACTORIAL, *commands, inputs={"n": np.array(-1)}, status=1
    )
    assert "max_call_depth" in failure
    assert "The call failed, before factorial:5" in failure
    assert trace.startswith("#0  factorial:5 (k = -1023)\n")
    assert "... 992 frames ..." in trace
    assert shown(k) == -23
    assert refusal == "the call has failed; `run` starts it again\n"


def test_a_bad_index_stops_at_its_node():
    proto = model(
        "m (int64[2] ids) => (float[2] y) { next = Add(ids, ids) y = Gather(table, next) }",
        table=normal(5),
    )
    _, failure, indices = debug(proto, "run", "p next", inputs={"ids": np.array([1, 4])}, status=1)
    assert re.search(r"index 8 .*\nThe call failed, before predict:\d+ in node 'y'", failure)
    assert list(shown(indices)) == [2, 8]


def test_a_result_of_the_wrong_size_fails_the_call():
    text = "tape 1\nfunction predict(x: f32[n]) -> (y: f32[3])\n  return x"
    assert "result 'y'" in debug(text, "run", status=1)[-1]


def test_catch_nan():
    proto = model("m (float[2] x) => (float[2] y) { a = Neg(x) root = Sqrt(a) y = Exp(root) }")
    commands = ["catch nan", "run", "p a", "p nans(root)", "continue", "run"]
    _, _, stop, a, count, end, again = debug(proto, *commands, inputs={"x": np.float32([-4, 9])})
    assert stop.startswith("Breakpoint 1: ")
    assert "after node 'root'" in stop
    assert list(shown(a)) == [4, -9]
    assert count == "nans(root) = 1\n"
    assert end.startswith("The call has ended")
    assert again == stop


def test_catch_nan_has_the_rules_of_the_trap_and_stops_once_for_each_origin():
    proto = model("""m (float[3] x) => (float[3] y) {
        tested = Log(x)
        bad = IsNaN(tested)
        mended = Where(bad, x, tested)
        first = Sqrt(mended)
        spread = Neg(first)
        second = Sqrt(spread)
        y = Exp(second)
    }""")
    commands = ["catch nan", "run", "continue", "continue", "info b"]
    *_, first, second, end, listed = debug(proto, *commands, inputs={"x": np.float32([-4, 1, 9])})
    assert first.startswith("Breakpoint 1: node 'first' made a NaN: sqrt(-4)")
    assert second.startswith("Breakpoint 1: node 'second' made a NaN: sqrt(-1.48")
    assert end.startswith("The call has ended")
    assert listed.endswith("; 2 hits\n")


@pytest.mark.parametrize("options", [[], ["--optimize"]])
def test_catch_nan_stops_in_each_turn_that_makes_one(options):
    proto = model(DOUBLING.replace("Add(v, v)", "Log(v)"))
    inputs = {"x": np.float32([-1, 2]), "n": np.array(5)}
    *_, first, third, end = debug(proto, "catch nan", "r", "c", "c", inputs=inputs, options=options)
    assert "made a NaN: log(-1)\n  at [0]" in first
    assert "made a NaN: log(-0.366" in third
    assert end.startswith("The call has ended")


@pytest.mark.parametrize(("options", "name"), [([], "v"), (["--optimize"], "y (so far)")])
def test_what_a_loop_carries_is_not_shown_as_its_result(options, name):
    inputs = {"x": np.float32([1, -3]), "n": np.array(2)}
    stop = debug(model(DOUBLING), "b twice", "r", "c", inputs=inputs, options=options)[-1]
    assert f"\n  in   {name} " in stop
    assert "[2, -6]" in stop


def test_keeping_is_advised_only_where_it_could_help():
    [_, plain], [_, optimised] = (
        debug(mlp(), "p x.shape", inputs={"x": normal(3, 20)}, options=options, status=1)
        for options in ([], ["--optimize"])
    )
    assert re.match("there is no value 'x.shape'; the nearest are .*'x'", plain)
    assert ("--keep" in plain, "--keep" in optimised) == (False, True)


def test_the_optimised_tape_has_fused_nodes():
    proto, x = mlp(), {"x": normal(3, 20)}
    _, stop, _, gone = debug(
        proto, "next", "save h h.npy", "p z", inputs=x, options=["--optimize"], status=1
    )
    assert stop.startswith("after nodes 'z', 'h' at")
    assert_close([np.load("h.npy")], [all_values(proto, x)["h"]])
    assert "'z'" in gone


def test_the_inputs_choose_the_tape():
    proto = model("m (float[2, 3] x, int64[n] axes) => (float[] y) { y = ReduceSum(x, axes) }")
    inputs = {"x": normal(2, 3), "axes": np.array([1])}
    debug(proto, "run", "save y y.npy", inputs=inputs)
    assert_close([np.load("y.npy")], onnx_runtime(proto).run(None, inputs))


def test_a_training_step_changes_globals_and_run_puts_them_back():
    proto = model(
        "m (float[batch, 20] x) => (float[batch, 3] y) { y = MatMul(x, w) }", w=normal(20, 3)
    )
    onnx.save(proto, "m.onnx")
    cli("compile", "m.onnx", "-o", "m.tape", "--train", "--optimizer", "sgd", "--lr", "0.5")
    x, labels = examples(6, 20)
    commands = ["break *(backward)", "run", "delete", "c", "save w 1.npy", "run", "save w 2.npy"]
    replies = debug(
        Path("m.tape"),
        *commands,
        "info globals w",
        inputs={"x": x, "target": labels},
        options=["--function", "step"],
    )
    assert "(backward)" in replies[2]
    assert "f32[20, 3]" in replies[-1]
    chances = np.exp(x @ normal(20, 3))
    slope = (
        x.T @ (chances / chances.sum(1, keepdims=True) - np.eye(3, dtype=np.float32)[labels]) / 6
    )
    assert_close([np.load("1.npy"), np.load("2.npy")], [normal(20, 3) - 0.5 * slope] * 2)


def test_lists_and_an_unbound_import():
    text = """tape 1
    import host(x: f32[2]) -> (y: f32[2])
    function predict(x: f32[2]) -> (y: f32[2])
        y = call_import host x
        both = list x, y
        return y"""
    greeting, _, items, item, y = debug(
        text, "run", "p both", "p both[0][::-1]", "p y", inputs={"x": np.float32([1, 2])}
    )
    assert "note: import 'host' is not bound, so it gives zeros" in greeting
    assert items.startswith("both: a list of length 2\n")
    assert "[1, 2]" in items
    assert list(shown(item)) == [2, 1]
    assert list(shown(y)) == [0, 0]


def test_help_has_every_command_of_the_manual():
    listed = re.findall(r"^  (\w+(?: [a-z]+)?)", debug(mlp(), "help")[-1], re.M)
    manual = (ROOT / "docs" / "debugger.md").read_text().partition("## Commands")[2]
    table = manual.partition("\n## ")[0]
    assert listed == re.findall(r"^\| `([a-z]+(?: [a-z]+)?)", table, re.M)


def test_the_manuals_transcript_on_minilm(download):
    source = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    manual = (ROOT / "docs" / "debugger.md").read_text()
    commands = re.findall(r"^\(spool\) ?(?!quit)(\w.*|$)", manual, re.M)
    ids = np.array([[101, 7592, 1010, 2088, 999, 102]])
    inputs = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
    replies = debug(source, *commands, inputs=inputs)
    assert all(heading in manual for heading in headings(replies) if "after node" in heading)
    name = re.search(r"^\(spool\) save (\S+) scores.npy", manual, re.M)[1]
    proto = onnx.load(source)
    proto.graph.output.add(name=name)
    assert_close([np.load("scores.npy")], onnx_runtime(proto).run([name], inputs))
