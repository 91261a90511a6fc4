"""What the compiler takes out of a loop's steps, read from the listing and checked in numbers."""

import json
import re

import numpy as np
import pytest

import spool
from support import assert_close, cli, model, normal, onnx_runtime, random_weights

STEPS, FEATURES, HIDDEN = 5, 3, 20


def bodies(tape, function="predict"):
    """For each loop, the primitives of its launches; and their lines."""
    parts = re.split(r"^function '(\w+)'", tape.disassemble(), flags=re.MULTILINE)
    listing = parts[parts.index(function) + 1]
    found = re.findall(r"jump @\d+\n(.*?)branch @", listing, re.DOTALL)
    return [sorted(re.findall(r"launch (\w+)", body)) for body in found], found


def recurrence(kind, direction="forward"):
    """Its recurrent weights are rearranged first, as in PyTorch's export."""
    width = {"LSTM": 4, "GRU": 3, "RNN": 1}[kind] * HIDDEN
    options = ", linear_before_reset = 1" if kind == "GRU" else ""
    return model(
        f"""m (float[time, batch, {FEATURES}] x) => (float[time, 1, batch, {HIDDEN}] y) {{
            r = Concat<axis = 1>(upper, lower)
            y = {kind}<hidden_size = {HIDDEN}, direction = "{direction}"{options}>(x, w, r, b)
        }}""",
        **random_weights(
            w=(1, width, FEATURES),
            upper=(1, 8, HIDDEN),
            lower=(1, width - 8, HIDDEN),
            b=(1, 2 * width),
        ),
    )


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_step_is_a_product_and_one_map_besides_its_indexing(kind, device):
    proto = recurrence(kind)
    tape = spool.compile(proto)
    assert bodies(tape)[0] == [["gather", "map", "map", "matmul"]]  # One map is the counter's.
    inputs = {"x": normal(STEPS, 2, FEATURES)}
    actual = spool.Session(tape, device=device).run(None, inputs)
    assert_close(actual, onnx_runtime(proto).run(None, inputs), 1e-5)


def test_a_step_back_through_an_lstm_has_one_product_on_weights_packed_before(folder):
    spool.Trainer(recurrence("LSTM"), loss="mse").save("m.tape")
    (forward, backward), lines = bodies(spool.Tape.load("m.tape"), "step")
    assert forward == ["gather", "map", "map", "matmul"]
    assert backward == ["concat", "gather", "map", "map", "map", "matmul", "scatter"]
    assert all("packed=" in body for body in lines)


@pytest.mark.parametrize("direction", ["forward", "reverse"])
@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_the_gradients_of_a_recurrence_agree_with_differences(kind, direction):
    proto = recurrence(kind, direction)
    x, y = normal(STEPS, 2, FEATURES), normal(STEPS, 1, 2, HIDDEN)
    slopes = spool.Trainer(proto, loss="mse").gradients({"x": x}, y)
    for weight in proto.graph.initializer:
        bytes_before, size = weight.raw_data, np.linalg.norm(slopes[weight.name])
        losses = []
        for change in (0.01, -0.01):
            moved = np.frombuffer(bytes_before, "f") + slopes[weight.name].ravel() / size * change
            weight.raw_data = np.float32(moved).tobytes()
            losses.append(
                np.mean((np.float64(onnx_runtime(proto).run(None, {"x": x})[0]) - y) ** 2)
            )
        weight.raw_data = bytes_before
        assert (losses[0] - losses[1]) * 50 == pytest.approx(size, rel=0.005)


def scanned(step):
    def total(w, xs):
        return spool.sum(spool.sin(spool.scan(lambda h, x: (step(w, h, x),) * 2, xs[0], xs)[1]))

    def unrolled(w, xs):
        states = [xs[0]]
        for i in range(STEPS):
            states.append(step(w, states[-1], xs[i]))
        return spool.sum(spool.sin(spool.stack(states[1:])))

    return total, unrolled


STEPS_WITH_PRODUCTS = {
    "on the right": (lambda w, h, x: spool.tanh(h @ w + x), 1),
    "on the left": (lambda w, h, x: spool.tanh(w @ h + x), 1),
    "twice, once transposed": (lambda w, h, x: spool.tanh(h @ w + (h * x) @ w.transpose()), 2),
    "in two slices": (lambda w, h, x: spool.tanh(h[:, :1] @ w[:1] + (h * x)[:, 1:] @ w[1:]), 2),
    "and elementwise": (lambda w, h, x: spool.tanh(h @ w + x * w), 1),
}


@pytest.mark.parametrize("name", STEPS_WITH_PRODUCTS)
def test_the_gradient_of_a_matrix_that_a_loop_multiplies_by_is_taken_after_it(name):
    step, products = STEPS_WITH_PRODUCTS[name]
    total, unrolled = (spool.grad(f, argnums=(0, 1)) for f in scanned(step))
    w, xs = normal(4, 4) / 2, normal(STEPS, 4, 4)
    tape = spool.compile(total, inputs={"w": "f32[4, 4]", "xs": "f32[steps, 4, 4]"})
    assert bodies(tape)[0][1].count("matmul") == products
    expected = [np.asarray(each) for each in spool.jit(unrolled)(w, xs)]
    assert_close(spool.Session(tape).run(None, {"w": w, "xs": xs}), expected, 1e-5)


def test_a_second_gradient_passes_through_the_long_product():
    def second(f):
        return spool.jit(spool.grad(lambda w, xs: spool.sum(spool.grad(f)(w, xs) ** 2)))

    w, xs = np.float64(normal(4, 4) / 2), np.float64(normal(STEPS, 4, 4))
    actual, expected = (second(f)(w, xs) for f in scanned(STEPS_WITH_PRODUCTS["on the right"][0]))
    np.testing.assert_allclose(actual, expected, rtol=1e-9)


def test_a_loop_of_no_steps_gives_no_rows_and_no_gradient():
    def total(w, xs):
        rows = spool.scan(lambda h, x: (spool.tanh(h @ w + x), h * x), w, xs)[1]
        return spool.sum(rows), rows

    inputs = {"w": "f32[4, 4]", "xs": "f32[steps, 4, 4]"}
    session = spool.Session(spool.compile(spool.grad(total, has_aux=True), inputs=inputs))
    slopes, rows = session.run(None, {"w": normal(4, 4), "xs": normal(0, 4, 4)})
    assert (slopes.tolist(), rows.shape) == (np.zeros((4, 4)).tolist(), (0, 4, 4))


def test_only_what_cannot_fail_leaves_a_loop_that_may_not_run():
    def total(table, index, xs):
        def step(h, x):
            return h + x * spool.take(spool.exp(table), index, 0), None

        return spool.scan(step, table[0], xs)[0]

    tape = spool.compile(total, inputs={"table": "f32[3]", "index": "i64[]", "xs": "f32[steps]"})
    assert "exp" not in bodies(tape)[1][0]
    inputs = {"table": np.float32([1, 2, 3]), "index": np.array(7), "xs": normal(0)}
    session = spool.Session(tape)
    assert session.run(None, inputs) == [1]
    with pytest.raises(spool.Error, match="7"):
        session.run(None, inputs | {"xs": normal(1)})
    (result,) = session.run(None, inputs | {"index": np.array(1), "xs": np.float32([2, 3])})
    assert result == pytest.approx(1 + 5 * np.exp(2))


def test_maps_on_both_sides_of_a_product_stay_two_launches():
    def step(h, x):
        gate = spool.sigmoid(h * x)
        mixed = spool.sum(gate, axis=0, keepdims=True) @ gate
        return spool.tanh(gate + mixed), gate

    xs = normal(STEPS, 4, 4)
    h, gates = xs[0], []
    for x in xs:
        gates.append(1 / (1 + np.exp(-h * x)))
        h = np.tanh(gates[-1] + gates[-1].sum(0, keepdims=True) @ gates[-1])
    actual = spool.jit(lambda xs: spool.scan(step, xs[0], xs))(xs)
    assert_close(map(np.asarray, actual), [h, np.stack(gates)], 1e-5)


def test_a_small_batch_gives_the_same_bits_when_the_threads_divide_it():
    weights = random_weights(w=(1, 3 * 96, 4), r=(1, 3 * 96, 96))
    proto = model("m (float[6, 13, 4] x) => (y) { y = GRU<hidden_size = 96>(x, w, r) }", **weights)
    tape, inputs = spool.compile(proto), {"x": normal(6, 13, 4)}
    one, *more = (spool.Session(tape, threads=n).run(None, inputs) for n in (1, 2, 3))
    assert_close(one, onnx_runtime(proto).run(None, inputs), 1e-5)
    np.testing.assert_array_equal(more, [one, one])


def test_a_row_that_one_index_picks_is_read_in_its_table(folder):
    def halves(table, i, j):
        first, second = spool.take(table, i, 0), spool.take(table[1:], j, 0)
        return spool.sin(first[500:] - second[:500])

    tape = spool.compile(halves, inputs={"table": "f32[4, 1000]", "i": "i64[]", "j": "i64[]"})
    tape.save("m.tape")
    assert (
        json.loads(cli("info", "m.tape", "--json").stdout)["functions"][0]["workspace_bytes"] < 500
    )
    table, session = normal(4, 1000), spool.Session(tape)
    for i, j in [(0, 2), (3, -3), (-2, 1)]:
        actual = session.run(None, {"table": table, "i": np.array(i), "j": np.array(j)})
        assert_close(actual, [np.sin(table[i, 500:] - table[1:][j, :500])], 1e-6)
    with pytest.raises(spool.Error, match="index 3"):
        session.run(None, {"table": table, "i": np.array(0), "j": np.array(3)})
