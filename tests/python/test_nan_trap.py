"""--trap-nan and trap_nan=True: which node is blamed, and what raises no alarm."""

import re

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import spool
from support import GPUS, assert_close, cli, examples, mlp, model, normal, onnx_runtime
from test_minilm import sentences

INF, NAN = np.float32(np.inf), np.float32(np.nan)


def f32(*values):
    return np.array(values, np.float32)


def with_element(array, position, value):
    array = array.copy()
    array[position] = value
    return array


def alarm(source, device="cpu", **inputs):
    with pytest.raises(spool.Error) as caught:
        spool.Session(source, device=device, trap_nan=True).run(None, inputs)
    return str(caught.value)


def check_no_alarm(source, **inputs):
    """The results are ONNX Runtime's, NaNs too, whether or not the kernels are fused."""
    expected = onnx_runtime(source).run(None, inputs)
    for optimize in (True, False):
        session = spool.Session(spool.compile(source, optimize=optimize), trap_nan=True)
        for ours, theirs in zip(session.run(None, inputs), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def function(body, x="float[2, 3]", y="float[2, 3]", **weights):
    """Its nodes have no names, so each goes by that of its result."""
    return model(f"f ({x} x) => ({y} y) {{ {body} }}", **weights)


X = f32([1, 2, 3], [4, 5, 6])


@pytest.mark.parametrize("device", ["cpu", "reference", *GPUS])
def test_the_step_of_a_fused_map(device):
    source = function("less = Sub(two, x)\n root = Sqrt(less)\n y = Exp(root)", two=f32(2))
    lines = alarm(source, device, x=X).splitlines()
    assert lines[0].endswith("node 'root' made a NaN: sqrt(-1)")
    assert re.fullmatch(r"  at \[0, 2\] of \[2, 3\], in map 'y' \(predict:\d+\)", lines[1])
    assert lines[2:] == [
        "  the steps there:",
        "    sub(2, 3) = -1  from 'less'",
        "    sqrt(-1) = NaN  from 'root'",
        "  that kernel's inputs:",
        "    'x' f32[2, 3]: min 1, mean 3.5, max 6",
    ]


@pytest.mark.parametrize("element", ["float16", "double"])
def test_other_floats(element):
    x = with_element(X, (1, 1), -4).astype(element)
    source = function("y = Log(x)", f"{element}[2, 3]", f"{element}[2, 3]")
    assert "node 'y' made a NaN: log(-4)\n  at [1, 1]" in alarm(source, x=x)


@pytest.mark.parametrize("device", ["cpu", *GPUS])
def test_a_product_is_told_from_its_epilogue(device):
    w = with_element(np.ones((3, 20), np.float32), (slice(None), 17), [0, 0, -1])
    source = function("p = MatMul(x, w)\n y = Sqrt(p)", y="float[2, 20]", w=w)
    message = alarm(source, device, x=X)
    assert "node 'y' made a NaN: sqrt(-3)\n  at [0, 17] of [2, 20], in the epilogue of" in message

    message = alarm(source, device, x=with_element(X, (0, 1), INF))
    assert "node 'p' made a NaN in its matmul\n  at [0, 17] of [2, 20], in the product" in message
    assert "before that, the input 'x' has an infinity at [0, 1] of [2, 3]" in message


def test_a_fold_is_told_from_its_body():
    source = function("r = Reciprocal(x)\n l = Log(r)\n y = ReduceSum(l)", y="float[1, 1]")
    message = alarm(source, x=with_element(X, (1, 2), -2))
    assert "node 'l' made a NaN: log(-0.5)\n  at [1, 2] of [2, 3], in the body of" in message

    message = alarm(source, x=f32([1, 0, 1], [1, 1, INF]))
    assert "node 'y' made a NaN in its sum\n  at [0, 0] of [1, 1], in the fold of" in message
    assert "node 'r' made an infinity: div(1, 0)\n    at [0, 1]" in message
    assert "node 'l' made an infinity: log(0)\n    at [1, 2]" in message


def test_an_infinity_is_followed_by_its_own_position_through_other_kernels():
    source = function(
        """e = Exp(x)
        masked = Add(e, mask)
        turned = Transpose(masked)
        joined = Concat<axis = 0>(turned, turned)
        picked = Gather(joined, rows)
        y = Softmax(picked)""",
        y="float[2, 2]",
        mask=f32([-INF, 0, 0], [0, 0, 0]),
        rows=np.array([0, 5]),
    )
    check_no_alarm(source, x=X)
    message = alarm(source, x=with_element(X, (1, 2), 100))
    assert "node 'y' made a NaN in its softmax\n  at [1, 0]" in message
    assert "before that, node 'e' made an infinity: exp(100)\n    at [1, 2]" in message
    assert "'mask'" not in message


def test_a_mask_is_blamed_only_if_it_fills_a_row():
    body = "kept = Greater(x, zero)\n masked = Where(kept, x, low)\n y = Softmax(masked)"
    source = function(body, zero=f32(0), low=f32(-INF))
    check_no_alarm(source, x=with_element(X, (0, 1), -1))
    message = alarm(source, x=with_element(X, 1, -1))
    assert "node 'y' made a NaN in its softmax\n  at [1, 0]" in message
    assert "before that, node 'masked' has an infinity as a constant" in message


def test_an_infinity_is_followed_round_a_long_loop():
    source = function(
        """big = Loop(count, , x) <body = step (int64 i, bool go, float[2, 3] a)
                                           => (bool on, float[2, 3] doubled) {
            on = Identity(go)
            doubled = Add(a, a)
        }>
        y = Sub(big, big)""",
        count=np.array(1000),
    )
    message = alarm(source, x=X)
    assert "node 'y' made a NaN: sub(inf, inf)" in message
    assert "node 'doubled' made an infinity: add(1.7014118e+38, 1.7014118e+38)" in message
    message = alarm(source, x=with_element(X, (1, 1), NAN))
    assert "the input 'x' has a NaN at [1, 1] of [2, 3], which node 'doubled' read" in message


def test_a_nan_that_was_read_names_its_tensor_and_its_first_reader():
    w = normal(3, 20)
    body = "t = Transpose(x)\n n = Neg(t)\n a = Transpose(n)\n p = MatMul(a, w)\n y = Relu(p)"
    message = alarm(function(body, y="float[2, 20]", w=w), x=with_element(X, (1, 0), NAN))
    assert "the input 'x' has a NaN at [1, 0] of [2, 3], which node 'n' read first" in message
    message = alarm(function(body, y="float[2, 20]", w=with_element(w, (2, 18), NAN)), x=X)
    assert "the constant 'w' has a NaN at [2, 18] of [3, 20], which node 'p' read first" in message


def test_a_row_of_a_table_that_is_not_gathered_is_no_alarm():
    table = with_element(normal(9, 3), ([2, 7], [0, 1]), NAN)
    source = function("y = Gather(table, x)", x="int64[2]", table=table)
    check_no_alarm(source, x=np.array([0, 8]))
    assert "'table' has a NaN at [7, 1] of [9, 3]" in alarm(source, x=np.array([0, -2]))


@pytest.mark.parametrize("optimize", [True, False])
def test_a_nan_that_a_where_discards_is_no_alarm_and_one_that_it_keeps_is(optimize):
    body = "l = Log(x)\n twice = Add(l, l)\n ok = Greater(x, bar)\n y = Where(ok, twice, x)"
    x = with_element(X, (0, 1), -1)
    check_no_alarm(function(body, bar=f32(0)), x=x)
    tape = spool.compile(function(body, bar=f32(-5)), optimize=optimize)
    assert "node 'l' made a NaN: log(-1)" in alarm(tape, x=x)


def test_a_nan_that_is_tested_for_and_replaced_is_no_alarm():
    body = "s = Softmax(x)\n bad = IsNaN(s)\n y = Where(bad, zero, s)"
    check_no_alarm(function(body, zero=f32(0)), x=with_element(X, 1, -INF))
    check_no_alarm(function(body, zero=f32(0)), x=with_element(X, (0, 0), NAN))


def test_a_filler_may_be_moved_but_not_computed_with():
    fill = "big = Greater(x, four)\n filled = Where(big, nan, r)\n"
    weights = {"four": f32(4), "nan": np.array(NAN), "pads": np.array([0, 1, 0, 0])}
    moves = function(f"r = Sqrt(x)\n {fill} y = Pad(filled, pads, nan)", y="float[2, 4]", **weights)
    check_no_alarm(moves, x=X)
    assert "node 'r' made a NaN" in alarm(moves, x=f32([9, 9, 1], [9, 1, -1]))
    message = alarm(function(f"r = Sqrt(x)\n {fill} y = Softmax(filled)", **weights), x=X)
    assert "node 'filled' has a NaN as a constant, and node 'y' computed with it" in message


QUANTISED = "q = QuantizeLinear(l, step)\n y = DequantizeLinear(q, step)"
WHOLE = "i = Cast<to = 7>(l)\n"


@pytest.mark.parametrize("device", ["cpu", "reference", *GPUS])
@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    "body",
    [
        f"l = Log(x)\n {WHOLE} y = Cast<to = 1>(i)",
        f"l = Log(x)\n {QUANTISED}",
        f"p = MatMul(x, same)\n l = Log(p)\n {QUANTISED}",
        f"l = Log(x)\n {WHOLE} s = ReduceSum(i)\n f = Cast<to = 1>(s)\n y = Add(f, x)",
        "l = Log(x)\n none = Sub(x, x)\n y = Pow(l, none)",
    ],
    ids=["cast", "quantiser", "epilogue", "reduction", "power"],
)
def test_a_nan_that_becomes_a_number_is_found_fused_or_not(body, optimize, device):
    source = function(body, step=np.array(0.1, np.float32), same=np.eye(3, dtype=np.float32))
    tape = spool.compile(source, optimize=optimize)
    spool.Session(tape, device=device, trap_nan=True).run(None, {"x": X})
    message = alarm(tape, device, x=with_element(X, (1, 2), -1))
    assert "node 'l' made a NaN: log(-1)\n  at [1, 2] of [2, 3]" in message


def test_a_cast_has_the_rules_of_other_arithmetic():
    message = alarm(
        function("i = Cast<to = 7>(x)\n y = Cast<to = 1>(i)"), x=with_element(X, (0, 1), NAN)
    )
    assert "the input 'x' has a NaN at [0, 1] of [2, 3], which node 'i' read first" in message
    rest = "ok = Greater(x, zero)\n safe = Where(ok, l, x)\n i = Cast<to = 7>(safe)\n"
    source = function(f"l = Log(x)\n {rest} y = Cast<to = 1>(i)", zero=f32(0))
    check_no_alarm(source, x=with_element(X, (0, 1), -1))


def test_a_nan_that_folding_made_is_not_laid_to_a_clean_weight():
    def source(scaling):
        weights = {"w": normal(2, 2, 1, 1), "ones": f32(1, 1), "variance": f32(1, -1)}
        weights["factor"] = f32(1, NAN).reshape(2, 1, 1)
        image = "float[1, 2, 3, 3]"
        return function(f"c = Conv(x, w)\n n = {scaling}\n y = Relu(n)", image, image, **weights)

    norm, x = source("BatchNormalization(c, ones, ones, ones, variance)"), normal(1, 2, 3, 3)
    message = alarm(norm, x=x)
    assert "the constant that was folded at compile time from 'w' and node 'n' has a" in message
    assert "--no-optimize" in message.splitlines()[-1]
    assert "node 'n' made a NaN: sqrt(-0.9" in alarm(spool.compile(norm, optimize=False), x=x)
    assert "from 'w' and a later node has a NaN" in alarm(source("Mul(c, factor)"), x=x)


def test_what_a_loop_carries_is_not_taken_for_its_result():
    source = function(
        """last = Loop(count, , x) <body = step (int64 i, bool go, float[2, 3] v)
                                            => (bool on, float[2, 3] l) {
            on = Identity(go)
            l = Log(v)
        }>
        y = Sqrt(last)""",
        count=np.array(2),
    )
    assert "\n    'last' (so far) f32[2, 3]" in alarm(source, x=X / 2)
    assert "\n    'last' f32[2, 3]" in alarm(source, x=X + 1)


def test_a_session_goes_on_after_an_alarm():
    session = spool.Session(function("y = Sqrt(x)"), trap_nan=True)
    with pytest.raises(spool.Error, match=r"sqrt\(-1\)"):
        session.run(None, {"x": -X})
    assert_close(session.run(None, {"x": X}), [np.sqrt(X)])


def test_the_command(folder):
    source = function("y = Sqrt(x)")
    source.graph.node[0].name = "a\x1b[31m\nb"
    onnx.save(source, "m.onnx")
    np.savez("in.npz", x=-X)
    run = ["run", "m.onnx", "--inputs", "in.npz", "-o", "out.npz"]
    message = cli(*run, "--trap-nan", status=1).stderr
    assert r"node 'a\x1b[31m\x0ab' made a NaN: sqrt(-1)" in message
    assert not (folder / "out.npz").exists()
    assert "[nan, nan, nan," in cli(*run[:-2]).stdout


def root_net():
    """Where `h` is 0 the loss is finite, and the gradient of its root is 0 / 0."""
    return model(
        """f (float[batch, 20] x) => (float[batch, 3] y) {
            z = MatMul(x, w)
            h = Mul(z, z)
            root = Sqrt(h)
            y = Mul(root, z)
        }""",
        w=normal(20, 3) / 4,
    )


@pytest.mark.parametrize("optimizer", [spool.SGD(lr=0.1), spool.AdamW()], ids=["sgd", "adamw"])
def test_a_step_that_is_stopped_in_the_backward_pass_changes_nothing(optimizer, folder):
    x, labels = examples(8, 20)
    trainer = spool.Trainer(root_net(), optimizer=optimizer, trap_nan=True)
    plain = spool.Trainer(root_net(), optimizer=optimizer)
    trainer.save("run.tape")
    for each in (trainer, spool.Trainer.load("run.tape", trap_nan=True)):
        with pytest.raises(
            spool.Error, match=r"the gradient of node 'root' made a NaN.*\n  at \[5"
        ):
            each.step(with_element(x, 5, 0), labels)
    assert [trainer.step(x, labels) for _ in "ab"] == [plain.step(x, labels) for _ in "ab"]


def test_train_names_the_step_and_keeps_the_last_checkpoint(folder):
    x, labels = examples(40, 20)
    onnx.save(mlp(), "m.onnx")
    np.savez("data.npz", x=with_element(x, (26, 4), INF), y=labels)
    train = ["train", "m.onnx", "--data", "data.npz", "--target", "y", "-o", "run.tape", "--quiet"]
    train += ["--batch-size", 8, "--no-shuffle", "--checkpoint-steps", 2, "--trap-nan"]
    message = cli(*train, status=1).stderr
    assert cli(*train, "--resume", status=1).stderr == message
    assert message.startswith("spool: step 4: node ")
    assert "the input 'x' has an infinity at [2, 4] of [8, 20], which node 'z' read" in message
    assert message.endswith("\n'run.tape' is as it was last saved\n")
    assert spool.Trainer.load("run.tape").steps == 2


def test_train_suggests_the_trap_for_a_loss_that_is_nan(folder):
    x, labels = examples(8, 3)
    onnx.save(function("p = MatMul(x, w)\n y = Log(p)", *["float[n, 3]"] * 2, w=normal(3, 3)), "m")
    np.savez("data.npz", x=x, y=labels)
    train = ["train", "m", "--data", "data.npz", "--target", "y", "-o", "run.tape", "--quiet"]
    assert re.search("the loss is NaN .*--trap-nan", cli(*train, status=1).stderr)
    assert "node 'y' made a NaN" in cli(*train, "--trap-nan", status=1).stderr


LAYER = "/encoder/layer.3/"
BATCH = sentences(3, 12)


@pytest.fixture
def minilm(download):
    return onnx.load(download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def plant(source, after, *steps):
    """Puts the operators, each with its further inputs, between a node and its readers."""
    nodes = source.graph.node
    at = next(i for i, node in enumerate(nodes) if node.name == after)
    last, nodes[at].output[0] = nodes[at].output[0], "planted"
    names = ["planted", *(f"planted{i}" for i in range(1, len(steps))), last]
    for i, (operator, *more) in enumerate(steps):
        name = f"{LAYER}planted/{operator}"
        nodes.insert(
            at + 1 + i, helper.make_node(operator, [names[i], *more], [names[i + 1]], name)
        )
    return source


def tuner(source):
    return spool.Trainer(source, loss="mse", trainable="/encoder/layer.[23]/*", trap_nan=True)


def test_minilm_with_padding_raises_no_alarm(minilm):
    tape = spool.compile(minilm)
    [trapped], [plain] = (spool.Session(tape, trap_nan=on).run(None, BATCH) for on in (True, False))
    assert trapped.tobytes() == plain.tobytes()
    assert np.isfinite(tuner(minilm).step(BATCH, normal(3, 12, 384)))


def test_a_node_that_is_planted_in_minilm(minilm):
    source = plant(minilm, LAYER + "intermediate/dense/Add", ("Log",))
    message = alarm(source, **BATCH)
    assert f"node '{LAYER}planted/Log' made a NaN: log(-" in message
    assert f"in the epilogue of matmul '{LAYER}intermediate/dense/MatMul'" in message


def test_a_nan_in_a_weight_of_minilm(minilm):
    [reader] = (node for node in minilm.graph.node if node.name == LAYER + "output/dense/MatMul")
    [weight] = (each for each in minilm.graph.initializer if each.name == reader.input[1])
    spoilt = with_element(numpy_helper.to_array(weight), (1000, 77), NAN)
    weight.CopyFrom(numpy_helper.from_array(spoilt, weight.name))
    assert (
        f"the constant '{weight.name}' has a NaN at [1000, 77] of [1536, 384], "
        f"which node '{reader.name}' read first"
    ) in alarm(minilm, **BATCH)


def test_a_nan_that_only_the_backward_pass_of_minilm_makes(minilm):
    """The square of the root of 0 is 0, but its slope is 0 / 0."""
    for name, value in {"zero": 0, "two": 2}.items():
        minilm.graph.initializer.append(numpy_helper.from_array(f32(value), name))
    steps = ("Mul", "zero"), ("Sqrt",), ("Pow", "two")
    trainer = tuner(plant(minilm, LAYER + "intermediate/dense/Add", *steps))
    assert np.isfinite(trainer.predict(BATCH)[0]).all()
    with pytest.raises(
        spool.Error, match=f"^the gradient of node '{LAYER}planted/Sqrt' made a NaN"
    ):
        trainer.step(BATCH, normal(3, 12, 384))
