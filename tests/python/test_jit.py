"""`jit`: when it traces, what it takes and gives, and how it fails."""

import gc
import math
import threading
import time
import weakref
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import spool
from support import normal
from test_trees import Pair, State


def counted(function, **options):
    """Jitted, with a list that grows each time that it is traced."""
    traces = []

    def traced(*args, **kwargs):
        traces.append(None)
        return function(*args, **kwargs)

    return spool.jit(traced, **options), traces


def test_free_sizes_do_not_trace_again(device):
    def f(x, w, b):
        return (x @ w + b).reshape(x.shape[0] * w.shape[1]) / x.shape[0]

    fast, traces = counted(f)
    for n, k, m, b in [(2, 2, 2, 2), (3, 4, 5, 5), (1, 4, 5, 1), (7, 1, 3, 1), (0, 2, 3, 3)] * 2:
        args = normal(n, k), normal(k, m, seed=1), normal(b)
        assert_allclose(fast(*args), f(*args), atol=1e-5)
    assert len(traces) == 1


def test_one_tape_serves_a_pattern_of_sizes():
    fast = spool.jit(lambda x, y: x * y + 1)
    shapes = [p.shape for p in fast.tape(normal(2, 3), normal(3)).function().inputs]
    assert shapes == [["x_0", "x_1"], ["x_1"]]
    assert fast.tape(normal(2, 3), normal(1)).function().inputs[1].shape == [1]


# The function, the lengths of x in turn, and how often it is traced.
NEEDS = {
    "a Python loop": (lambda x: sum(x[i] for i in range(len(x))), [2, 3, 2, 3], 2),
    "a comparison": (lambda x: x * 2 if x.shape[0] > 3 else -x, [2, 3, 5, 9, 1, 4], 2),
    "a float": (lambda x: x / math.sqrt(x.shape[0]), [4, 9, 4], 2),
    "a rank": (lambda x: x.squeeze(), [1, 3, 1], None),
    "a type": (lambda x: x * {2: 5, 3: 7}[x.shape[0]], [2, 3, 2], 2),
}


@pytest.mark.parametrize("name", NEEDS)
def test_a_size_that_python_needs_becomes_a_guard(name):
    f, lengths, expected = NEEDS[name]
    fast, traces = counted(f)
    for length in lengths:
        assert_allclose(fast(normal(length)), f(normal(length)), rtol=1e-6, strict=True)
    assert len(traces) == expected or expected is None
    before = len(traces)
    fast(normal(lengths[0]))
    assert len(traces) == before


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_numbers_do_not_trace_again(dtype):
    fast, traces = counted(lambda x, rate, step: (x * rate + step, step + 1))
    x = normal(3).astype(dtype)
    for step in range(-3, 100):
        y, following = fast(x, 0.1 * step, step=step)
        assert_array_equal(y, x * (0.1 * step) + step, strict=True)
        assert (following, type(following)) == (step + 1, int)
    assert len(traces) == 1


@pytest.mark.parametrize(
    ("f", "values"),
    [
        (lambda x, a: x * 2 if a else x, [True, False, None, "yes", 0, 3, 0.0, 0.5]),
        (lambda x, a: x.sum(axis=a), [0, 1, -1, (0, 1), np.int64(1)]),
        (lambda x, a: x[a], [slice(1, 2), slice(None, None, -1), (0, slice(-2, None)), [1, 0]]),
        (lambda x, a: x.reshape(a), [(3, 2), (6, 1), (-1, 2)]),
        (lambda x, a: x.astype(np.float16) * a, [0.1, 3.0]),
        (lambda x, a: x * math.copysign(1, a), [0.0, -0.0, math.nan, math.nan]),
        (lambda x, a: x * (a % 7), [2**70, 2**40, 3]),
    ],
)
def test_python_gets_the_value_of_a_number_that_it_needs(f, values):
    fast = spool.jit(f)
    for value in values * 2:
        assert_allclose(fast(normal(2, 3), value), f(normal(2, 3), value), rtol=1e-6, strict=True)


@pytest.mark.parametrize("options", [{"static_argnums": 1}, {"static_argnames": "n"}])
def test_static_arguments(options):
    @spool.jit(**options)
    def f(x, n):
        return x + isinstance(n, int) * n

    assert [f(np.int64(1), 2).item(), f(np.int64(1), n=3).item()] == [3, 4]


def test_what_is_kept_is_bounded():
    class Setting:
        pass

    fast = spool.jit(lambda x, setting: x)
    settings = weakref.WeakSet()
    for _ in range(100):
        settings.add(setting := Setting())
        fast(normal(2), setting)
    assert len(settings) <= 64


def test_containers_and_names(device):
    def f(pair, *, state):
        total = pair.left + state.cache["b"]
        return {"total": total, "same": [pair.left, None], "state": State(total.sum("row"), "new")}

    fast, traces = counted(f)
    for rows in (2, 4):
        x, y = normal(rows, 3), normal(3, rows)
        left, b = spool.tensor(x, ("row", "column")), spool.tensor(y, ("column", "row"))
        result = fast(Pair(left, "text"), state=State(OrderedDict(b=b)))
        assert (result["total"].axes, result["same"][1]) == (("row", "column"), None)
        assert_array_equal(result["total"], x + y.T)
        assert_array_equal(result["same"][0], x)
        assert (result["state"].cache.axes, result["state"].label) == (("column",), "new")
    assert len(traces) == 1


def test_other_names_types_and_keys_are_told_apart():
    fast = spool.jit(lambda tree: tree)
    x = normal(2, 2)
    named = [spool.tensor(x, axes) for axes in [("a", "b"), ("b", "a"), ("a", None), None]]
    arrays = [x, x.T, x.astype(">f4"), x.astype(ml_dtypes.bfloat16), x > 0, x[0], x[0, 0]]
    for given in [*named, *arrays] * 2:
        for tree in ([given], (given,), {"p": given}, {"q": given}, [given, given], []):
            result = fast(tree)
            assert repr(result) == repr(spool.map_tensors(spool.tensor, tree))


def test_results_share_nothing_that_can_change():
    fast = spool.jit(lambda x: (x, x.reshape(-1), x + 1))
    for x in (np.zeros((2, 2), np.float32), np.zeros((2, 4), np.float32)[:, ::2]):
        results = fast(x)
        assert not x.any()
        x += 5
        assert [np.asarray(y).max() for y in results] == [0, 0, 1]
    held = spool.tensor([1.0])
    spool.jit(lambda x: x + 1)(held)
    assert held.item() == 1


def test_modules_and_methods():
    class Scale(spool.nn.Module):
        def __init__(self):
            self.w, self.power = spool.tensor([2.0]), 1

        def forward(self, x):
            return x * self.w**self.power

        @spool.jit
        def twice(self, x):
            """Twice."""
            return self(self(x))

    model = Scale()
    fast, x = spool.jit(model), np.ones(1, np.float32)
    assert (fast(x).item(), model.twice(x).item()) == (2, 4)
    model.w, model.power = spool.tensor([3.0]), 2
    assert (fast(x).item(), model.twice(x).item()) == (9, 81)
    assert [port.name for port in model.twice.tape(x).function().inputs] == ["self.w", "x"]
    assert (Scale.twice.__name__, Scale.twice.__doc__) == ("twice", "Twice.")


def test_inside_a_trace_it_is_just_called():
    inner = spool.jit(lambda x: x * x)
    assert spool.jit(spool.grad(lambda x: inner(x) + inner(3 * x)))(2.0).item() == 40


def test_the_device_is_followed():
    x, fast = normal(1000), spool.jit(spool.exp)
    with spool.on_device("reference"):
        plain = np.asarray(spool.exp(x))
    assert not np.array_equal(fast(x), plain)
    with spool.on_device("reference"):
        assert_array_equal(fast(x), plain)
    assert_array_equal(spool.jit(spool.exp, device="reference", threads=1)(x), plain)


@pytest.mark.parametrize("after_a_good_call", [False, True])
def test_a_mismatch_is_refused_where_it_is_written(after_a_good_call):
    def model(x, w):
        return x @ w

    fast = spool.jit(model)
    if after_a_good_call:
        fast(normal(2, 3), normal(3, 5))
    with pytest.raises(spool.Error, match=r"(?s)matmul.*'x'.*3.*'w'.*4") as refusal:
        fast(normal(2, 3), normal(4, 5))
    assert "model" in [entry.name for entry in refusal.traceback]
    assert fast(normal(6, 4), normal(4, 5)).shape == (6, 5)


def test_refusals():
    with pytest.raises(spool.Error, match="use `cond`"):
        spool.jit(lambda x: x if x.sum() > 0 else -x)(normal(2))
    with pytest.raises(ZeroDivisionError):
        spool.jit(lambda x: 1 / 0)(normal(2))
    with pytest.raises(TypeError, match="argument"):
        spool.jit(lambda x: x)()
    with pytest.raises(spool.Error, match="must be hashable"):
        spool.jit(lambda x: 1)({1, 2})
    with pytest.raises(spool.Error, match="no device 'tpu'"):
        spool.jit(abs, device="tpu")
    with pytest.raises(spool.Error, match="7"):
        spool.jit(spool.take)(normal(3), np.array([7]), 0)


@pytest.mark.parametrize(
    "use",
    [lambda x: x + 1, np.asarray, spool.jit(lambda x: x), lambda x: spool.jit(lambda: x)()],
)
def test_a_traced_value_cannot_escape(use):
    kept = []
    spool.jit(lambda x: kept.append(x * 2))(normal(2))
    with pytest.raises(spool.Error, match=r"escaped|trace that has ended"):
        use(kept[0])


def test_it_is_collected_even_in_a_cycle():
    class Owner:
        def __init__(self):
            self.fast = spool.jit(self.f)

        def f(self, x, owner):
            return spool.host_call(self.same, x, x), self

        def same(self, x):
            return x

    owner = Owner()
    owner.fast(normal(2), owner)
    alive = weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is None


def test_many_threads_call_it():
    fast, traces = counted(lambda x, y: (x * y).sum())

    def work(n):
        x = np.ones(n % 50, np.float32)
        return fast(x, x[:1] if n % 3 == 0 and n % 50 else x).item() == n % 50

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(2000)))
    assert len(traces) == 1


def test_a_long_call_lets_other_threads_run():
    fast = spool.jit(lambda x: (x @ x.T).sum(), device="reference")
    for _ in range(20):
        fast(normal(2, 3))
    worker = threading.Thread(target=fast, args=[normal(200, 400)])
    worker.start()
    turns = 0
    while worker.is_alive():
        turns += 1
        time.sleep(0.001)
    assert turns > 5


def test_inside_a_trace_it_keeps_its_imports_and_static_arguments():
    def call(x):
        return spool.host_call("f", "f32[2]", x)

    double = spool.jit(call, imports={"f": lambda x: 2 * x})
    treble = spool.jit(call, imports={"f": lambda x: 3 * x})
    outer = spool.jit(lambda x: double(x) + treble(x) + call(x), imports={"f": lambda x: 10 * x})
    assert outer(np.ones(2, np.float32)).tolist() == [15, 15]
    assert spool.cond(True, double, treble, spool.ones(2)).tolist() == [2, 2]

    @spool.jit(static_argnums=(0, 1), static_argnames="b")
    def kinds(x, n, b):
        return type(x.shape[0]), x.axes, type(n), type(b)

    outer = spool.jit(lambda x, n, b: kinds(x, n, b=b))
    assert outer(spool.tensor(normal(2), "row"), 2, 0.5) == (int, ("row",), int, float)


@pytest.mark.parametrize("options", [{"static_argnums": 2}, {"static_argnames": ["n", "m"]}])
def test_a_static_argument_must_exist(options):
    with pytest.raises(spool.Error, match=r"no parameter (2|'m') .*\['x', 'n'\]"):
        spool.jit(lambda x, n: x, **options)
    spool.jit(lambda *args, **kwargs: None, **options)


def test_the_seed_decides_what_dropout_drops():
    def drop(x):
        return spool.dropout(x, 0.5)

    def draws(seed, functions):
        spool.nn.manual_seed(seed)
        return [tuple(f(spool.ones(64)).tolist()) for f in functions]

    fast = spool.jit(drop)
    first = draws(1, [drop, fast, fast, spool.jit(drop)])
    assert first == draws(1, [fast, drop, fast, drop])
    assert len({*first, *draws(2, [fast, drop])}) == 6


def test_the_host_may_call_it_again():
    def deeper(x):
        return fast(x[1:]).numpy().sum() if len(x) > 1 else 0

    fast = spool.jit(lambda x: spool.host_call(deeper, "f32[]", x) + spool.dropout(x, 1.0) + 1)
    assert fast(normal(3)).tolist() == [5, 5, 5]
