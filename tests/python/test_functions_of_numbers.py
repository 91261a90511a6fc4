"""The rarer functions across their whole range, and random numbers."""

import numpy as np
import pytest

import spool
from support import model, normal

FUNCTIONS = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Round": np.rint,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Tan": np.tan,
}
MAGNITUDES = [*np.logspace(-30, 38, 400), 0, 0.5, 1 - 2**-24, 1, 1 + 2**-23, 2.5, 89.2, np.inf]


@pytest.mark.parametrize("device", spool.devices())
@pytest.mark.parametrize("name", FUNCTIONS)
def test_is_accurate_from_tiny_to_huge(name, device):
    x = np.float32([*MAGNITUDES, *np.negative(MAGNITUDES), np.nan])
    session = spool.Session(model(f"m (float[n] x) => (y) {{ y = {name}(x) }}"), device=device)
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name](x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(session.run(None, {"x": x})[0], expected, rtol=2e-6, atol=1e-37)


def draws(body, calls=1, x=(0,), **options):
    session = spool.Session(model(f"m (float[n] x) => (y) {{ {body} }}"), **options)
    return [session.run(None, {"x": np.float32(x)})[0] for _ in range(calls)]


@pytest.mark.parametrize(
    ("body", "mean", "deviation"),
    [
        ("y = RandomUniform<shape = [100000], low = 2.0, high = 8.0>()", 5, 3**0.5),
        ("y = RandomNormal<shape = [100, 1000], mean = -1.0, scale = 2.0>()", -1, 2),
        ("p = RandomUniform<shape = [100000], high = 0.5>() y = Bernoulli(p)", 0.25, 3**0.5 / 4),
        (
            """w = Constant<value = float[1, 3] {1, 0, 3}>() l = Log(w)
            y = Multinomial<sample_size = 100000>(l)""",
            1.5,
            3**0.5 / 2,
        ),
    ],
)
def test_draws_have_their_distribution_and_are_independent(body, mean, deviation):
    first, second = (y.ravel().astype(float) for y in draws(body, calls=2))
    np.testing.assert_allclose(
        [first.mean(), first.std()], [mean, deviation], atol=0.02 * deviation
    )
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.02


def test_draws_depend_on_the_seed_and_not_on_the_device():
    def drawn(seed, **options):
        return draws(f"y = RandomUniformLike<seed = {seed}.0>(x)", x=np.zeros(99), **options)[0]

    np.testing.assert_array_equal(drawn(1, threads=2), drawn(1, device="reference"))
    assert not np.any(drawn(1) == drawn(2))


def test_each_iteration_draws_anew():
    [y] = draws("""n = Constant<value_int = 50>()
        y = Loop(n, "") <body = b (int64 i, bool c) => (c, r) { r = RandomNormalLike(x) }>""")
    assert len(np.unique(y)) == 50


def test_dropout_drops_in_training_and_not_in_a_trainers_predictions():
    proto = model(
        "m (float[n, 500] x) => (y) { h = Mul(x, w) y = Dropout(h, ratio, training) }",
        w=np.ones(500, np.float32),
        ratio=np.float32(0.75),
        training=np.array(True),
    )
    x = normal(20, 500)
    [y] = spool.Session(proto).run(None, {"x": x})
    np.testing.assert_allclose(y[y != 0], 4 * x[y != 0])
    assert 0.23 < np.mean(y != 0) < 0.27

    trainer = spool.Trainer(proto, loss="mse", optimizer=spool.SGD(lr=0))
    assert trainer.step({"x": x}, target=x) != trainer.step({"x": x}, target=x)
    np.testing.assert_array_equal(trainer.predict({"x": x})[0], x)


def test_a_session_that_compiles_again_draws_on():
    text = "m (float[1, 1, 9] x, int64[1] a) => (y) { r = RandomNormalLike(x) y = ReduceSum(r, a) }"
    session = spool.Session(model(text))
    first, second = (session.run(None, {"x": normal(1, 1, 9), "a": np.array([a])}) for a in (0, 1))
    assert not np.any(first[0] == second[0])


@pytest.mark.parametrize(
    "body",
    [
        "m = ReduceMax<axes = [1]>(z) y = Equal(z, m)",
        "m = ReduceMax<axes = [1]>(z) d = Sub(z, m) y = ReduceMax<axes = [1]>(d)",
        "t = Transpose(z) m = ReduceMax<axes = [0]>(t) d = Sub(m, t) y = Sign(d)",
        "f = Cast<to = 1>(z) y = IsInf(f)",
    ],
)
def test_a_narrow_product_has_one_value_for_all_its_readers(body):
    proto = model(f"m (float16[6, 8] x, float16[8, 8] w) => (y) {{ z = MatMul(x, w) {body} }}")
    scale = 200 if "IsInf" in body else 1
    inputs = {"x": np.float16(normal(6, 8) * scale), "w": np.float16(normal(8, 8) * scale)}
    fast, plain = (spool.Session(spool.compile(proto, optimize=o)) for o in (True, False))
    np.testing.assert_array_equal(fast.run(None, inputs)[0], plain.run(None, inputs)[0])


def test_a_short_frame_of_a_steady_signal_has_no_bin_that_cancels_to_zero():
    """Vocoders divide the imaginary part by the real one."""
    proto = model(
        "m (float[n, 20, 1] x) => (y) { y = STFT(x, step, window) }",
        step=np.array(5),
        window=np.hanning(21)[:20].astype(np.float32),
    )
    [y] = spool.Session(proto).run(None, {"x": np.repeat(normal(500, 1, 1), 20, axis=1)})
    assert np.all(np.any(y != 0, axis=-1))
