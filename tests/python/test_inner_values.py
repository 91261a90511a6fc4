"""Values by name. Whatever a name gives must be what ONNX Runtime computes under that name."""

import copy
import os

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import spool
from graphs import by_onnx_runtime
from support import assert_close, cnn, examples, mlp, model, normal, random_weights
from test_minilm import sentences
from test_random_graphs import generate


def names_in(proto):
    return [name for node in proto.graph.node for name in node.output if name]


def every_value(proto, feeds):
    """By ONNX Runtime, with the weights and the inputs."""
    opened = copy.deepcopy(proto)
    del opened.graph.output[:]
    opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names_in(proto))
    weights = {each.name: onnx.numpy_helper.to_array(each) for each in proto.graph.initializer}
    return dict(zip(names_in(proto), by_onnx_runtime(opened, feeds), strict=True)) | weights | feeds


def assert_same_value(ours, theirs, name, tolerance=1e-4):
    theirs = np.asarray(theirs)
    bound = tolerance if theirs.dtype.kind == "f" else 0
    assert_allclose(ours, theirs, bound, bound, err_msg=name, strict=True)


def fetch_all(tape, feeds, expected, tolerance=1e-4):
    """Asks for each name. Gives those that the tape has, and the refusals of the others."""
    session, fetched, refused = spool.Session(tape, threads=1), set(), {}
    for name, theirs in expected.items():
        try:
            [ours] = session.run([name], feeds)
        except spool.Error as error:
            refused[name] = str(error)
        else:
            assert_same_value(ours, theirs, name, tolerance)
            fetched.add(name)
    assert all("keep it" in why or "in a branch" in why for why in refused.values()), refused
    return fetched, refused


def residual_net():
    """Every size of an image is the same, so only the numbers can tell a wrong layout."""
    return model(
        """m (float[batch, 8, 8, 8] x) => (float[batch, 3] logits) {
            c1 = Conv<pads = [1, 1, 1, 1]>(x, k1, b1)
            n1 = BatchNormalization(c1, scale, shift, mean, var)
            r1 = Relu(n1)
            c2 = Conv<pads = [1, 1, 1, 1]>(r1, k2)
            sum = Add(c2, r1)
            pooled = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(sum)
            both = Concat<axis = 1>(pooled, c2)
            mean2 = GlobalAveragePool(both)
            flat = Flatten(mean2)
            logits = Gemm<transB = 1>(flat, w, b)
        }""",
        **random_weights(k1=(8, 8, 3, 3), k2=(8, 8, 3, 3), b1=(8,), w=(3, 16), b=(3,)),
        **random_weights(scale=(8,), shift=(8,), mean=(8,)),
        var=np.linspace(0.5, 2, 8, dtype=np.float32),
    )


def transformer_block(dtype=np.float32):
    kind = {np.float32: "float", np.float16: "float16"}[dtype]
    square = dict.fromkeys(["wq", "wk", "wv", "wo", "up", "down"], (16, 16))
    weights = random_weights(**square, gain=(16,), bias=(16,)) | {"half": np.float32(0.5)}
    return model(
        f"""m ({kind}[batch, n, 16] x) => ({kind}[batch, n, 16] y) {{
            size = Shape(x)
            leading = Shape<end = 2>(x)
            heads = Constant<value = int64[2] {{4, 4}}>()
            split = Concat<axis = 0>(leading, heads)
            q = MatMul(x, wq)  q4 = Reshape(q, split)  qt = Transpose<perm = [0, 2, 1, 3]>(q4)
            k = MatMul(x, wk)  k4 = Reshape(k, split)  kt = Transpose<perm = [0, 2, 3, 1]>(k4)
            v = MatMul(x, wv)  v4 = Reshape(v, split)  vt = Transpose<perm = [0, 2, 1, 3]>(v4)
            raw = MatMul(qt, kt)  scores = Mul(raw, half)  shares = Softmax<axis = -1>(scores)
            mixed = MatMul(shares, vt)  back = Transpose<perm = [0, 2, 1, 3]>(mixed)
            joined = Reshape(back, size)  out = MatMul(joined, wo)  sum = Add(out, x)
            normed = LayerNormalization(sum, gain, bias)
            same = Identity(normed)
            dead = Exp(same)
            wide = MatMul(same, up)  bent = Relu(wide)  narrow = MatMul(bent, down)
            y = Add(narrow, normed)
        }}""",
        **{name: np.asarray(array, dtype) for name, array in weights.items()},
    )


MODELS = {
    "residual": (residual_net, {"x": normal(8, 8, 8, 8)}, 1e-4),
    "transformer": (transformer_block, {"x": normal(4, 4, 16)}, 1e-4),
    "half": (lambda: transformer_block(np.float16), {"x": np.float16(normal(4, 4, 16))}, 3e-2),
    "mlp": (lambda: mlp(32, 32), {"x": normal(32, 32)}, 1e-4),
}
each_model = pytest.mark.parametrize(("make", "feeds", "tolerance"), MODELS.values(), ids=MODELS)

CONTROL = model(
    """m (float[3] x, bool go, int64 n) => (float[3] y) {
        chosen = If(go) <
            then_branch = a () => (float[3] yes) { doubled = Add(x, x)  yes = Tanh(doubled) },
            else_branch = b () => (float[3] no) { no = Neg(x) }>
        true = Constant<value = bool {1}>()
        last = Loop(n, true, chosen) <body = c (int64 i, bool going, float[3] total)
                                           => (bool more, float[3] next) {
            two = Constant<value = int64 {2}>()
            more = Less(i, two)
            square = Mul(total, total)
            next = Add(square, x)
        }>
        list = SequenceConstruct(last, x)
        first = Constant<value = int64 {0}>()
        item = SequenceAt(list, first)
        y = Abs(item)
    }"""
)
CONTROL_FEEDS = {"x": np.float32([0.1, -0.2, 0.3]), "go": np.array(True), "n": np.array(2**40)}


@each_model
@pytest.mark.parametrize("optimize", [True, False])
def test_a_tape_gives_the_models_own_value_or_refuses(make, feeds, tolerance, optimize):
    expected = every_value(make(), feeds)
    tape = spool.compile(make(), optimize=optimize)
    fetched, refused = fetch_all(tape, feeds, expected, tolerance)
    assert {"x", *(output.name for output in make().graph.output)} <= fetched
    assert optimize or len(fetched) > len(refused)


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
@pytest.mark.parametrize("seed", range(*map(int, os.getenv("SPOOL_SEEDS", "0:100").split(":"))))
def test_random_graph(seed):
    proto, feeds, _ = generate(seed)
    kept = spool.Session(spool.compile(proto, keep="*", optimize=False), threads=1)
    values = dict(
        zip([port.name for port in kept.get_outputs()], kept.run(None, feeds), strict=True)
    )
    assert set(values) == set(names_in(proto))
    weights = [onnx.numpy_helper.to_array(each) for each in proto.graph.initializer]
    if all(array.size for array in [*values.values(), *feeds.values(), *weights]):
        expected = every_value(proto, feeds)  # On empty tensors, ONNX Runtime may crash.
        for name, ours in values.items():
            assert_same_value(ours, expected[name], name, 1e-3)
        values = expected
    fetch_all(spool.compile(proto), feeds, values, 1e-3)


def test_a_tape_turns_an_image_back_and_says_what_it_has_not():
    feeds = {"x": normal(2, 8, 8, 8)}
    expected, tape = every_value(residual_net(), feeds), spool.compile(residual_net())
    fetched, refused = fetch_all(tape, feeds, expected)
    assert {"x", "r1", "c2", "sum", "pooled", "both"} <= fetched
    assert "'c1' was optimised away" in refused["c1"]
    assert "the tape has only 'k1 (scaled, packed)'" in refused["k1"]

    session = spool.Session(tape)
    [stored] = session.run(["r1 (channels last)"], feeds)
    assert_close([stored], [expected["r1"].transpose(0, 2, 3, 1)])
    with pytest.raises(spool.Error, match="no result 'polled'; the nearest are 'pooled'"):
        session.run(["polled"], feeds)


def test_a_name_that_looks_like_a_form_is_not_taken_for_one():
    proto = model(
        'm (float[2, 2] x) => (float[2, 2] y) { "h (axes 1 0)" = MatMul(x, x) '
        'y = MatMul("h (axes 1 0)", x) }'
    )
    session, x = spool.Session(spool.compile(proto)), normal(2, 2)
    assert_close(session.run(["h (axes 1 0)"], {"x": x}), [x @ x])
    with pytest.raises(spool.Error, match="no result 'h'"):
        session.run(["h"], {"x": x})


@each_model
@pytest.mark.parametrize("optimize", [True, False])
def test_keeps_every_value_in_the_models_order(make, feeds, tolerance, optimize):
    proto = make()
    session = spool.Session(spool.compile(proto, keep=["*"], optimize=optimize))
    own = [output.name for output in proto.graph.output]
    names = own + [name for name in names_in(proto) if name not in own]
    assert [port.name for port in session.get_outputs()] == names
    expected = every_value(proto, feeds)
    for name, ours in zip(names, session.run(None, feeds), strict=True):
        assert_same_value(ours, expected[name], name, tolerance)


def test_keeps_names_patterns_and_weights():
    tape = spool.compile(transformer_block(), keep=["wq", "dead", "k*"])
    assert [port.name for port in tape.function().outputs] == ["y", "k", "k4", "kt", "dead", "wq"]


@pytest.mark.parametrize(
    ("keep", "message"),
    [
        (["item", "lsat"], "no value 'lsat' to keep; the nearest are .*'last'"),
        (["z*"], r"no value 'z\*'"),
        (["list"], "'list' is a sequence"),
        ([3], "3 is not a name"),
        (3, "keep must be"),
    ],
)
def test_refuses_to_keep(keep, message):
    with pytest.raises(spool.Error, match=message):
        spool.compile(CONTROL, keep=keep)


def test_a_tape_cannot_be_made_to_keep_more(folder):
    spool.compile(mlp()).save("m.tape")
    with pytest.raises(spool.Error, match="only when compiling"):
        spool.compile("m.tape", keep="z")


def test_keeps_the_named_values_of_a_function():
    def layer(x):
        return spool.tensor(spool.tanh(x * 2), name="hidden") + 1

    def network(x):
        return spool.cond(x.sum() > 0, lambda h: layer(h) * 3, lambda h: h, layer(layer(x)))

    tape = spool.compile(network, inputs={"x": "f32[n]"}, keep="hid*")
    assert [port.name for port in tape.function().outputs] == ["output", "hidden", "hidden#2"]
    x = np.float32([0.1, 0.2])
    first = np.tanh(2 * x)
    assert_close(spool.Session(tape).run(None, {"x": x})[1:], [first, np.tanh(2 * (first + 1))])
    with pytest.raises(spool.Error, match="nearest are 'hidden'"):
        spool.compile(network, inputs={"x": "f32[n]"}, keep="hiden")


def test_values_that_share_a_name_are_refused():
    def square(x):
        return spool.tensor(x @ x, name="h")

    tape = spool.compile(lambda x: square(square(x)) @ x, inputs={"x": "f32[2, 2]"})
    with pytest.raises(spool.Error, match="several values that differ are called 'h'"):
        spool.Session(tape).run(["h"], {"x": normal(2, 2)})


@each_model
def test_a_session_on_onnx_gives_any_value(make, feeds, tolerance):
    session = spool.Session(make(), threads=1)
    before = session.run(None, feeds)
    for name, theirs in every_value(make(), feeds).items():
        assert_same_value(session.run([name], feeds)[0], theirs, name, tolerance)
    for ours, theirs in zip(session.run(None, feeds), before, strict=True):
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize("source", [mlp, lambda: spool.compile(mlp(), optimize=False)])
def test_inner_values_and_outputs_come_in_the_order_asked(source):
    feeds, names = {"x": normal(2, 20)}, ["z", "logits", "x", "z", "h"]
    expected = every_value(mlp(), feeds)
    results = spool.Session(source()).run(names, feeds)
    assert_close(results, [expected[name] for name in names])
    results[2][:] = results[0][:] = 0  # Each is the caller's own.
    assert feeds["x"].any()
    assert results[3].any()


def test_a_session_compiles_the_file_that_it_was_made_from(folder):
    onnx.save(mlp(), "m.onnx")
    session, feeds = spool.Session("m.onnx"), {"x": normal(2, 20)}
    onnx.save(cnn(), "other.onnx")
    (folder / "other.onnx").replace("m.onnx")
    for _ in range(2):
        assert_close(session.run(["z"], feeds), [every_value(mlp(), feeds)["z"]])
        with pytest.raises(spool.Error, match=r"no value 'logit'.*nearest are 'logits'"):
            session.run(["logit"], feeds)


def test_state_and_random_numbers_go_on_whatever_is_asked_for():
    proto = model(
        """m (float[4] x, float[4] sum) => (float[4] y, float[4] sum_next) {
            noise = RandomUniformLike(x)  sum_step = Add(noise, x)
            sum_next = Add(sum, sum_step)  y = Neg(sum_next)
        }"""
    )
    plain, asked = (spool.Session(proto, state={"sum_next": "sum"}) for _ in range(2))
    feeds, last = {"x": np.zeros(4, np.float32)}, 0
    for extra in [["noise"], [], ["sum_step"], ["noise"], []]:
        [expected] = plain.run(None, feeds)
        y, *inner = asked.run(["y", *extra], feeds)
        assert_array_equal(y, expected)
        assert_close(inner, [last - y] * len(extra), 1e-5)
        last = y


def test_values_in_branches_and_loops():
    session, x = spool.Session(CONTROL), CONTROL_FEEDS["x"]
    last = np.tanh(2 * x)
    for _ in range(3):
        last = last * last + x
    assert_close(session.run(["doubled", "last"], CONTROL_FEEDS), [2 * x, last])
    assert_close(spool.Session(spool.compile(CONTROL)).run(["last"], CONTROL_FEEDS), [last])
    with pytest.raises(spool.Error, match="'doubled' only in a branch that this call did not take"):
        session.run(["doubled"], CONTROL_FEEDS | {"go": np.array(False)})
    for name in ("square", "i", "total"):
        with pytest.raises(spool.Error, match=f"'{name}' has a value in each turn of a loop"):
            session.run([name], CONTROL_FEEDS)

    everything = spool.Session(spool.compile(CONTROL, keep="*", optimize=False))
    names = [port.name for port in everything.get_outputs()]
    assert names == ["y", "chosen", "true", "last", "first", "item"]
    assert_close(everything.run(["y"], CONTROL_FEEDS), [abs(last)])


def test_a_weight_in_training_comes_in_the_models_layout():
    proto, (x, _) = mlp(32, 32), examples(4, 32)
    expected = every_value(proto, {"x": x})
    fetched, _ = fetch_all(spool.Trainer(proto).tape, {"x": x}, expected)
    assert {"w1", "w2", "b1"} <= fetched


def test_minilm(download):
    path, feeds = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), sentences(2, 12)
    proto = onnx.load(path)
    expected = every_value(proto, feeds)
    session = spool.Session(spool.compile(path, keep="*", optimize=False))
    names = [port.name for port in session.get_outputs()]
    assert sorted(names) == sorted(names_in(proto))
    for name, ours in zip(names, session.run(None, feeds), strict=True):
        assert_same_value(ours, expected[name], name)

    first_layer = {name: expected[name] for name in names if "layer.0/" in name}
    fetched, _ = fetch_all(spool.compile(path), feeds, first_layer)
    assert len(fetched) >= 8


@pytest.mark.parametrize("look", ["run", "break_at"])
@pytest.mark.parametrize("axes_are_given", [False, True])
def test_looking_does_not_change_what_is_saved(look, axes_are_given, tmp_path):
    """With `axes` as an input, there is no tape before the first call."""
    feeds = {"x": normal(4), "axes": np.array([0])}
    weights = {} if axes_are_given else {"axes": feeds.pop("axes")}
    proto = model(
        f"""m (float[4] x {", int64[1] axes" * axes_are_given}) => (float[1, 4] y) {{
            noise = RandomUniformLike(x)
            inner = Add(x, noise)
            negated = Neg(inner)
            y = Unsqueeze(negated, axes)
        }}""",
        **weights,
    )
    plain, watched = spool.Session(proto), spool.Session(proto)
    stops = []
    if look == "break_at":
        watched.break_at("inner", stops.append)
    for _ in range(2):
        plain.run(None, feeds)
        watched.run(["inner"] if look == "run" else None, feeds)
    assert watched.tape.disassemble() == plain.tape.disassemble()

    plain.save(tmp_path / "plain.tape")
    watched.save(tmp_path / "watched.tape")
    assert (tmp_path / "watched.tape").read_bytes() == (tmp_path / "plain.tape").read_bytes()
    [y] = watched.run(None, feeds)
    assert_array_equal(spool.Session(tmp_path / "watched.tape").run(None, {"x": feeds["x"]}), [y])
    assert len(stops) == (3 if look == "break_at" else 0)
