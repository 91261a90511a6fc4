"""`grad`, and the branches, loops and calls to the host that it and `jit` see through."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import spool
from support import normal


@pytest.fixture(params=["at once", "jitted"])
def staged(request, device):
    return spool.jit if request.param == "jitted" else lambda f: f


def test_the_gradient_has_the_structure_and_names_of_its_argument(staged):
    def loss(weights, x):
        return spool.dot(x, weights["w"][0], over="in").sum() * weights["scale"]

    w, x = normal(3, 2), normal(2, 4)
    weights = {"w": [spool.tensor(w, ("out", "in"))], "scale": 2.0, "unread": normal(2), "n": 3}
    value, slopes = staged(spool.value_and_grad(loss))(weights, spool.tensor(x, ("in", "batch")))
    assert_allclose(value, 2 * (w @ x).sum(), rtol=1e-5)
    assert (slopes["w"][0].axes, slopes["n"]) == (("out", "in"), 3)
    assert_allclose(slopes["w"][0], np.tile(2 * x.sum(1), (3, 1)), rtol=1e-5)
    assert_allclose(slopes["scale"], (w @ x).sum(), rtol=1e-5)
    assert_array_equal(slopes["unread"], [0, 0])


def test_argnums_and_aux(staged):
    def f(a, b):
        return (a * a * b).sum(), {"b": b, "note": "text"}

    x = spool.tensor([1.0, 2.0])
    (da, db), aux = staged(spool.grad(f, (0, -1), has_aux=True))(x, x)
    assert (da.tolist(), db.tolist()) == ([2, 8], [1, 4])
    assert (aux["b"].tolist(), aux["note"]) == ([1, 2], "text")


def test_gradients_nest(staged):
    assert staged(spool.grad(spool.grad(spool.grad(lambda x: x * x * x * x))))(2.0).item() == 48
    # The inner gradient is 1 whatever x is, though y is x.
    outer = spool.grad(lambda x: x * spool.grad(lambda y: x + y)(x))
    assert staged(outer)(3.0).item() == 1


def test_a_module_descends(staged):
    class Line(spool.nn.Module):
        _buffers = ("shift",)

        def __init__(self):
            self.w, self.shift, self.gain = spool.tensor([1.0], "d"), spool.tensor(1.0), 2.0

        def forward(self, x):
            return self.gain * self.w * x + self.shift

    @staged
    def step(model, rate):
        slopes = spool.grad(lambda m: ((m(1.0) - 7) ** 2).sum())(model)
        return spool.map_tensors(lambda w, dw: w - rate * dw, model, slopes)

    model = step(Line(), 0.125)
    assert (model.w.axes, model.w.item(), model.shift.item(), model.gain) == (("d",), 3, 1, 2)


def test_cond(staged):
    def f(x):
        return spool.cond(
            x.sum() > 0, lambda y: {"a": y * y, "b": x[0]}, lambda y: {"b": 5, "a": -y}, x
        )

    slope = staged(spool.grad(lambda x: f(x)["a"].sum()))
    for x, a, b, dx in [([1, 2], [1, 4], 1, [2, 4]), ([1, -2], [-1, 2], 5, [-1, -1])]:
        result = staged(f)(np.float32(x))
        assert (result["a"].tolist(), result["b"].item()) == (a, b)
        assert slope(np.float32(x)).tolist() == dx


def test_while_loop(staged):
    def power(x, limit):
        return spool.while_loop(
            lambda s: s["y"] < limit, lambda s: {"n": s["n"] + 1, "y": s["y"] * x}, {"y": x, "n": 1}
        )

    result = staged(power)(np.float32(3), 50)
    assert (result["y"].item(), result["n"].item()) == (81, 4)
    assert staged(spool.grad(lambda x: power(x, 50)["y"]))(3.0).item() == 4 * 27


@pytest.mark.parametrize("reverse", [False, True])
def test_scan(staged, reverse):
    def totals(x):
        def add(total, row):
            return total + row["x"], [total + row["x"], None]

        start = spool.zeros({"d": x.sizes["d"]})
        return spool.scan(add, start, {"x": x}, reverse=reverse, axis="time")

    x = normal(2, 5)
    order = slice(None, None, -1 if reverse else 1)
    named = spool.tensor(x, ("d", "time"))
    last, (each, nothing) = staged(totals)(named)
    assert (each.axes, nothing) == (("time", "d"), None)
    assert_allclose(each, x.T[order].cumsum(0)[order], atol=1e-6)
    assert_allclose(last, x.sum(1), atol=1e-6)
    slope = staged(spool.grad(lambda x: totals(x)[1][0].sum()))(named)
    assert_array_equal(slope, [np.arange(5, 0, -1)[order]] * 2)


def test_scan_by_length(staged):
    count = staged(lambda n: spool.scan(lambda i, _: (i + 1, i * i), 0, length=n))
    assert [count(n)[1].tolist() for n in (4, 0)] == [[0, 1, 4, 9], []]


def test_the_host_is_called_each_time_and_in_order(staged):
    seen = []

    def halves(parts, factor):
        return {"b": parts[0] * factor, "a": parts[0].sum(dtype=np.float64)}

    @staged
    def f(x):
        def body(i):
            spool.host_call(seen.append, None, i)
            return i + 1

        spool.while_loop(lambda i: i < 2, body, 0)
        spool.host_call(seen.append, None, "done")
        return spool.host_call(halves, {"a": "f32[]", "b": "f32[n]"}, [x], 0.5)

    for x in ([2.0, 4.0], [2.0, 4.0, 6.0]):
        result = f(spool.tensor(x, "n"))
        assert (result["a"].item(), (result["b"] * 2).tolist()) == (sum(x), x)
    assert seen == [0, 1, "done"] * 2


def test_an_exception_of_the_host_comes_through(staged):
    calls = []

    def fail(x):
        calls.append(x)
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        staged(lambda x: spool.host_call(fail, x, x))(normal(2))
    with pytest.raises(spool.Error, match=r"must be f32\[2\], not f32\[3\]"):
        staged(lambda x: spool.host_call(lambda x: calls.append(x) or normal(3), "f32[2]", x))(1.0)
    assert len(calls) == 2


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda x: spool.grad(lambda x: x)(x), "rank 0"),
        (lambda x: spool.grad(lambda x: (x.sum(), x))(x), "has_aux=True"),
        (lambda x: spool.grad(spool.sum, has_aux=True)(x), "must give a pair"),
        (lambda x: spool.grad(spool.sum, 1)(x), "argnums is 1, but 1"),
        (lambda x: spool.grad(spool.sum)(x > 0), "argument 0 has no floats"),
        (lambda x: spool.cond(True, lambda: x, lambda: (x, x)), r"tensor, and the other tuple\("),
        (lambda x: spool.while_loop(lambda s: True, lambda s: s[0], [x]), r"carries list\(tensor"),
        (lambda x: spool.scan(lambda c, x: c, 0.0, x), "must give a pair"),
        (lambda x: spool.host_call("absent", x, x), "import 'absent' is not bound"),
    ],
)
def test_refusals(attempt, message, staged):
    with pytest.raises(spool.Error, match=message):
        staged(attempt)(normal(2))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (np.exp(x) * x).sum(),
        lambda x: float(x.sum()) * x.sum(),
        lambda x: (2 * x).sum().item() * x.sum(),
        lambda x: math.sin(x.sum()),
        lambda x: spool.grad(lambda y: y * float(x.sum()))(1.0),
    ],
)
@pytest.mark.parametrize("x", [1.0, normal(3)])
def test_python_cannot_read_what_is_being_differentiated(f, x, staged):
    with pytest.raises(spool.Error, match=r"`stop_gradient`|is traced"):
        staged(spool.grad(f))(x)


def test_python_may_read_what_has_no_gradient():
    def f(x, other):
        assert x[0] > 0
        assert (x.argmax().item(), (x > 0).astype(float).sum().item()) == (1, 2)
        return (x * np.square(spool.stop_gradient(x)) * float(other * 2)).sum()

    assert spool.grad(f)(spool.tensor([1.0, 2.0]), spool.tensor(0.5)).tolist() == [1, 4]
    assert spool.jit(lambda: float(spool.grad(lambda v: v * v)(3.0)))() == 6


class Counter(spool.nn.Module):
    def __init__(self, count):
        self.count, self.w = count, spool.ones(1)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda p: spool.cond(p, lambda: (p, "a"), lambda: (p, "b")), "'a' at '1'.* 'b'"),
        (lambda p: spool.cond(p, lambda: [p, None], lambda: [p]), "None at '1'.* nothing"),
        (lambda p: spool.cond(p, lambda: Counter(1), lambda: Counter(2)), "1 at 'count'.* 2"),
        (
            lambda p: spool.scan(lambda m, _: (Counter(m.count + 1), None), Counter(0), length=2),
            "scan: it carries 0 at 'count', but the body gives 1",
        ),
        (
            lambda p: spool.while_loop(lambda s: s[0], lambda s: (~s[0], "b"), (p, "a")),
            "while_loop: it carries 'a' at '1'",
        ),
    ],
)
def test_only_tensors_may_differ(attempt, message, staged):
    with pytest.raises(spool.Error, match=message):
        staged(attempt)(spool.tensor([1.0]).sum() > 0)


class Tied(spool.nn.Module):
    def __init__(self, a, b):
        self.first, self.a, self.rest = spool.ones(1), a, {"b": b}

    def loss(self):
        return (self.a + 2 * self.rest["b"]).sum()


def test_tied_weights_stay_one(staged):
    @staged
    def descend(model):
        def step(m, _):
            return spool.map_tensors(lambda w, dw: w - dw, m, spool.grad(Tied.loss)(m)), None

        return spool.scan(step, step(model, None)[0], length=2)[0]

    w, other = spool.zeros(1), spool.zeros(1)
    for b, expected in [(w, (-9, -9, True)), (other, (-3, -6, False))] * 2:
        model = descend(Tied(w, b))
        assert (model.a.item(), model.rest["b"].item(), model.a is model.rest["b"]) == expected
    assert list(Tied(w, w).state_dict()) == ["first", "a", "rest.b"]
    assert len(Tied(w, w).parameters()) == 2
    with pytest.raises(spool.Error, match=r"'rest\.b' is tied to 'a', but not in an extra"):
        spool.map_tensors(spool.add, Tied(w, w), Tied(w, other))

    # Outside a module, one tensor in two places is two arguments.
    slopes = staged(spool.grad(lambda a, b: (a + 2 * b).sum(), (0, 1)))(w, w)
    assert [slope.item() for slope in slopes] == [1, 2]
