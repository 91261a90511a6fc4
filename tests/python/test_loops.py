"""`cond`, `while_loop` and `scan` against Python's own, and their gradients against differences."""

import io
import re

import numpy as np
import pytest

import spool
from support import assert_close, cli, normal
from test_control_flow import CASES, CONSTANTS, build


class Plain:
    """What the same names mean in Python and NumPy."""

    tanh, sum, concatenate = np.tanh, staticmethod(np.sum), staticmethod(np.concatenate)

    @staticmethod
    def cond(pred, true_fun, false_fun, *operands):
        return (true_fun if pred else false_fun)(*operands)

    @staticmethod
    def while_loop(cond_fun, body_fun, value):
        while cond_fun(value):
            value = body_fun(value)
        return value

    @staticmethod
    def scan(f, carry, xs, reverse=False):
        order = -1 if reverse else 1
        ys = []
        for x in xs[::order]:
            carry, y = f(carry, x)
            ys.append(y)
        return carry, np.stack(ys[::order])


def recurrent(lib, w, xs, reverse=False):
    def step(state, x):
        h = lib.tanh(state["h"] @ w + x)
        return {"h": h, "total": state["total"] + lib.sum(h)}, h * x

    last, ys = lib.scan(step, {"h": xs[0], "total": w[0, 0]}, xs, reverse=reverse)
    return last["total"] + lib.sum(ys[0]) + lib.sum(ys * ys)


def gated(lib, w, xs):
    def step(h, x):
        h = lib.cond(x[0] > 0, lambda h: lib.tanh(w @ h), lambda h: h * x, h)
        return h, h

    return lib.sum(lib.scan(step, w[0], xs)[1])


def until_large(lib, w, xs):
    grown = lib.while_loop(lambda h: lib.sum(h * h) < 500, lambda h: h * (1.2 + w[0] * w[0]), xs)
    return lib.sum(grown)


def indexed(lib, w, xs):
    def step(h, i):
        return lib.tanh(h + xs[i] @ w), h

    return lib.sum(lib.scan(step, xs[0], np.array([1, 0, 1, -1]))[0])


def nested(lib, w, xs):
    def step(total, x):
        h = lib.while_loop(lambda h: lib.sum(h * h) < 20, lambda h: h * (1.5 + w[0] * w[0]), x)
        return total + lib.sum(h[h > 0] ** 2), h

    return lib.scan(step, w[0, 0], xs)[0]


FUNCTIONS = {
    "while_loop and a mask in scan": nested,
    "scan": recurrent,
    "reversed": lambda lib, w, xs: recurrent(lib, w, xs, reverse=True),
    "cond in scan": gated,
    "while_loop": until_large,
    "an index that repeats": indexed,
}


def differences(function, x):
    steps = 1e-6 * np.eye(x.size).reshape(x.size, *x.shape)
    return np.reshape([function(x + h) - function(x - h) for h in steps], x.shape) / 2e-6


@pytest.mark.parametrize("jit", [lambda f: f, spool.jit], ids=["at once", "jit"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients(name, jit, device):
    function = FUNCTIONS[name]
    both = jit(spool.value_and_grad(lambda w, xs: function(spool, w, xs), argnums=(0, 1)))
    random = np.random.default_rng(0)
    for steps, width in [(5, 3), (2, 4)]:
        w, xs = random.normal(size=(width, width)), random.normal(size=(steps, width))
        value, (dw, dxs) = both(spool.tensor(w), spool.tensor(xs))
        np.testing.assert_allclose(value, function(Plain, w, xs), rtol=1e-10)
        expected = differences(lambda w, xs=xs: function(Plain, w, xs), w)
        np.testing.assert_allclose(dw, expected, rtol=1e-5, atol=1e-7)
        expected = differences(lambda xs, w=w: function(Plain, w, xs), xs)
        np.testing.assert_allclose(dxs, expected, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("jit", [lambda f: f, spool.jit], ids=["at once", "jit"])
def test_a_second_gradient_through_a_loop(jit):
    def fifth_power(x):
        return spool.scan(lambda p, _: (p * x, None), x, length=4)[0]

    assert float(jit(spool.grad(spool.grad(fifth_power)))(np.array(2.0))) == 160


def test_what_a_while_loop_carries_may_grow(device):
    def grow(lib, x):
        return lib.while_loop(lambda h: lib.sum(h) < 40, lambda h: lib.concatenate([h, h + 1]), x)

    fast = spool.jit(lambda x: grow(spool, x))
    for x in (np.ones(2), np.ones(50)):
        np.testing.assert_array_equal(fast(x), grow(Plain, x), strict=True)


def test_the_host_hears_each_step_once_under_grad():
    heard = []

    def product(xs):
        def step(p, x):
            spool.host_call(lambda x: heard.append(float(x)), None, x)
            return p * x, None

        return spool.scan(step, np.array(1.0), xs)[0]

    slopes = spool.jit(spool.grad(product))(np.array([2.0, 3, 4]))
    assert (np.asarray(slopes).tolist(), heard) == ([12, 8, 6], [2, 3, 4])


def test_a_gradient_sees_the_dropout_of_each_step():
    def total(x):
        return spool.sum(spool.scan(lambda h, _: (spool.dropout(h, 0.3), None), x, length=3)[0])

    value, slopes = spool.jit(spool.value_and_grad(total))(np.ones(2000))
    assert np.sum(np.asarray(slopes)) == pytest.approx(float(value))
    assert np.mean(np.asarray(slopes) > 0) == pytest.approx(0.7**3, abs=0.05)


def test_a_step_touches_only_its_own_slice(folder):
    def total(xs):
        return spool.sum(spool.scan(lambda h, x: (h * x, h), xs[:, 0], xs.transpose())[1])

    spool.compile(spool.grad(total), inputs={"xs": "f32[2, 777]"}).save("total.tape")
    bodies = re.findall(r"jump @\d+\n(.*?)branch @", cli("dis", "total.tape").stdout, re.DOTALL)
    assert len(bodies) == 2
    assert not re.search(r"launch.*\b777\b", "".join(bodies))


def test_a_weight_inside_an_onnx_loop_trains():
    x, w = normal(2, 3), CONSTANTS["w"].astype(np.float64)

    def loss(w):
        states = [x]
        for _ in range(3):
            states.append(np.tanh(states[-1] @ w))
        return np.mean(np.square([i * h for i, h in enumerate(states[1:])]))

    trainer = spool.Trainer(build(CASES["a counted loop that collects"]), loss="mse")
    gradients = trainer.gradients({"x": x, "k": np.array(3)}, np.zeros((3, 2, 3), np.float32))
    np.testing.assert_allclose(gradients["w"], differences(loss, w), atol=1e-5)


@pytest.mark.pytorch
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_an_onnx_recurrence_trains_as_in_pytorch(kind):
    torch = pytest.importorskip("torch", reason="needs PyTorch; `make test-all` runs it")

    class Tagger(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.cells = getattr(torch.nn, kind)(5, 8, num_layers=2, bidirectional=True)
            self.out = torch.nn.Linear(16, 4)

        def forward(self, x):
            return self.out(self.cells(x)[0])

    torch.manual_seed(0)
    module, file = Tagger(), io.BytesIO()
    free = {"x": {0: "time", 1: "batch"}}
    torch.onnx.export(
        module, torch.zeros(2, 1, 5), file, input_names=["x"], dynamic_axes=free, dynamo=False
    )
    trainer = spool.Trainer(file.getvalue(), optimizer=spool.SGD(lr=0.5))
    optimizer = torch.optim.SGD(module.parameters(), lr=0.5)
    for steps in (7, 1, 4):
        x, labels = torch.randn(steps, 3, 5), torch.randint(4, (steps, 3))
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(module(x).flatten(0, 1), labels.flatten())
        loss.backward()
        optimizer.step()
        assert trainer.step(x, labels) == pytest.approx(loss.item(), rel=1e-5)
    assert_close(trainer.predict(x), [module(x).detach().numpy()])
