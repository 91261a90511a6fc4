"""Functions and modules as tapes: `compile`, imports, and `Trainer`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import spool
from support import normal


def signatures(tape):
    return [repr(function) for function in tape.functions()]


def test_functions_by_name(folder):
    def scale(x, by=2):
        return {"scaled": x * by, "total": x.sum("pixel")}

    def split(pair, x):
        return pair["a"] + x, pair["a"]

    inputs = {
        "x": "f32[batch, pixel=3]",
        "split": {"x": spool.tensor(normal(2), "n"), "pair": {"a": "f32[n]"}},
    }
    spool.compile({"scale": scale, "split": split}, inputs=inputs, dims={"n": 2}).save("f.tape")
    session = spool.Session("f.tape")
    assert signatures(session.tape) == [
        "scale(x: f32[batch, pixel=3]) -> (scaled: f32[batch, pixel=3], total: f32[batch])",
        "split(pair.a: f32[n=2], x: f32[n=2]) -> (output.0: f32[n=2], output.1: f32[n=2])",
    ]
    assert_array_equal(session.call("scale", x=normal(5, 3))[0], 2 * normal(5, 3))


@pytest.mark.parametrize("axes", [("b", "a"), ("b", None), (None, "a")])
def test_a_session_takes_named_axes_by_name(axes):
    session = spool.Session(spool.compile(lambda x: x + 0, inputs={"x": "f32[a, b]"}))
    x = normal(3, 3)
    assert_array_equal(session.run(None, {"x": spool.tensor(x, axes)})[0], x.T)
    assert_array_equal(session.call("predict", spool.tensor(x))[0], x)
    with pytest.raises(spool.Error, match=r"input 'x'.*f32\[a=3, c=3\] has no axis 'b'"):
        session.call("predict", spool.tensor(x, ("a", "c")))


def test_imports():
    def f(x):
        return spool.host_call("double", "f32[n]", x) + 1

    tape, x = spool.compile(f, inputs={"x": "f32[n]"}), normal(3)
    assert [function.name for function in tape.imports()] == ["double"]
    assert_array_equal(spool.jit(f, imports={"double": lambda x: 2 * x})(x), 2 * x + 1)
    session = spool.Session(tape, imports={"double": lambda x: 2 * x})
    assert_array_equal(session.call("predict", x)[0], 2 * x + 1)
    session.bind("double", lambda x: {}["mine"])
    with pytest.raises(KeyError, match="mine"):
        session.call("predict", x)
    with pytest.raises(spool.Error, match="no import 'treble'"):
        session.bind("treble", abs)


def test_a_python_function_is_an_import_of_its_name():
    def f(x):
        spool.host_call(print, None, x[1:])
        return spool.scan(lambda c, _: (c + 1, spool.host_call(print, None, c)), x, length=2)[0]

    tape, seen = spool.compile(f, inputs={"x": "f32[2]"}), []
    session = spool.Session(tape, imports={"print": lambda x: seen.append(x.tolist())})
    session.call("predict", [1, 2])
    assert seen == [[2], [1, 2], [2, 3]]


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x, y: x, {}, "parameter 'y' of 'predict' needs a type"),
        (lambda: 1.0, {}, "no function has a parameter 'x'"),
        (lambda x: x, {"dims": {"m": 1}}, "no input has a free size 'm'; the free sizes are 'n'"),
        (lambda x: x[: int(x.shape[0])], {}, "the size n, .* fix it in `inputs` or `dims`"),
        (lambda x: x if x.sum() else -x, {}, "use `cond`"),
        ({"f": 3}, {}, "must map names to functions"),
    ],
)
def test_compile_refuses(function, options, message):
    with pytest.raises(spool.Error, match=message):
        spool.compile(function, inputs={"x": "f32[n]"}, **options)


class Classifier(spool.nn.Module):
    _buffers = ("scale",)

    def __init__(self):
        self.hidden = spool.nn.Linear(pixel=5, to={"feature": 8})
        self.out = spool.nn.Linear(feature=8, to={"label": 3})
        self.scale = spool.tensor(np.full(3, 2, np.float32), "label")
        self.unread = spool.tensor([1.0])

    def forward(self, x):
        return (self.scale * self.out(spool.relu(self.hidden(x)))).transpose("label", "batch")


X = spool.tensor(normal(3, 5), ("batch", "pixel"))
LABELS = spool.tensor([2, 0, 0], "batch")


def test_a_module_is_compiled_with_its_weights():
    model = Classifier()
    session = spool.Session(spool.compile(model, inputs={"x": "f32[batch, pixel=5]"}))
    assert_allclose(session.run(None, {"x": X})[0], model(X), atol=1e-6)


@pytest.mark.parametrize("inputs", [None, {"x": "f32[batch, pixel=5]"}])
@pytest.mark.parametrize("predicts_first", [False, True])
def test_a_trainer_descends_as_grad_does(inputs, predicts_first):
    model = Classifier()
    trainer = spool.Trainer(model, optimizer=spool.SGD(lr=1), inputs=inputs)
    trainer.learning_rate = 0.25
    assert set(trainer.parameters()) >= {"hidden.weight", "out.bias"}
    if predicts_first:
        assert_allclose(trainer.predict(X)[0], model(X), atol=1e-6)
    for x, labels in [(X, LABELS), (X[:2].transpose("pixel", "batch"), LABELS[:2])]:
        descend = spool.value_and_grad(lambda m, x, y: spool.cross_entropy(m(x), y))
        loss, slopes = descend(model, x, labels)
        assert trainer.step(x, labels) == pytest.approx(float(loss), rel=1e-5)
        model = spool.map_tensors(lambda w, dw: w - 0.25 * dw, model, slopes)
    trained = trainer.module()
    assert trained.out.weight.axes == model.out.weight.axes
    spool.map_tensors(lambda a, b: assert_allclose(a, b, atol=1e-6), trained, model)


def test_a_module_is_compiled_for_inference():
    model = spool.nn.Sequential(spool.nn.BatchNorm(5), spool.nn.Dropout(0.5))
    tape = spool.compile({"predict": model, "again": model.forward}, inputs={"x": "f32[3, 5]"})
    assert model.training
    for name in ("predict", "again"):
        [result] = spool.Session(tape).call(name, X.numpy())
        assert_allclose(result, model.eval()(X.numpy()), atol=1e-6)


def test_a_trainer_takes_plain_arrays_and_a_lone_input_under_any_name(folder):
    model, x, labels = spool.nn.Linear(pixel=5, to={"label": 3}), X.numpy(), LABELS.numpy()
    trainer = spool.Trainer(model)
    with pytest.raises(spool.Error, match=r"(?s)4.*5|5.*4"):
        trainer.step(normal(3, 4), labels)
    with pytest.raises(spool.Error, match="f64"):
        trainer.step(x.astype(np.float64), labels)
    assert trainer.step({"image": x}, target=labels) == spool.Trainer(model).step(X, LABELS)
    trainer.save("run.tape")
    assert_array_equal(spool.Trainer.load("run.tape").predict({"image": x}), trainer.predict(x))


def test_fit_finds_the_examples_along_batch():
    model, target = Classifier(), spool.tensor(normal(3, 3, seed=1), ("batch", "label"))
    trainers = [spool.Trainer(model, loss="mse") for _ in range(3)]
    for trainer, x in zip(trainers[:2], (X, X.T), strict=True):
        trainer.fit((x, target), batch_size=2, shuffle=False, progress=False)
    for part in (slice(2), slice(2, 3)):
        trainers[2].step(X[part], target[part])
    for trainer in trainers[:2]:
        assert_allclose(trainer.module()(X), trainers[2].module()(X), atol=1e-6)


def test_an_import_may_call_its_session_unless_that_changes():
    def count(x):
        return session.run(None, {"x": x - 1})[0] if x[0] > 0 else x

    def f(x):
        return spool.host_call("count", x, x) + 2

    session = spool.Session(spool.compile(f, inputs={"x": "f32[1]"}), imports={"count": count})
    assert session.run(None, {"x": [2.0]})[0] == 6
    tape = spool.compile(lambda x: spool.dropout(f(x), 0.5), inputs={"x": "f32[1]"})
    session = spool.Session(tape, imports={"count": count})
    with pytest.raises(spool.Error, match="cannot use the session that called it"):
        session.run(None, {"x": [2.0]})


def test_functions_store_shared_weights_once(folder):
    model = spool.nn.Linear(200, 200)
    functions = {"once": model, "twice": lambda x: model(model(x))}
    spool.compile(functions, inputs={"x": "f32[2, 200]"}).save("both.tape")
    assert (folder / "both.tape").stat().st_size < 1.5 * 4 * 200 * 200


def test_further_functions_see_the_trained_weights(folder):
    def classify(model, image):
        return {"label": model(image).argmax("label")}

    trainer = spool.Trainer(
        Classifier(),
        optimizer=spool.Adam(lr=0.05),
        inputs={"image": "f32[batch, pixel=5]"},
        functions={"classify": classify},
    )
    with pytest.raises(spool.Error, match="no tape before its first batch"):
        trainer.save("run.tape")
    trainer.fit((X, LABELS), epochs=50, batch_size=2, progress=False)
    trainer.save("run.tape")
    loaded = spool.Trainer.load("run.tape")
    for caller in (trainer, loaded, spool.Session("run.tape")):
        assert_array_equal(caller.call("classify", image=X)[0], LABELS)
    assert_array_equal(loaded.module(Classifier())(X), trainer.module()(X))


def test_running_statistics_and_tied_weights_come_back():
    class Twice(spool.nn.Module):
        def __init__(self):
            self.norm = spool.nn.BatchNorm(4)
            self.first = self.second = spool.nn.Linear(4, 4)

        def forward(self, x):
            return self.second(self.first(self.norm(x)))

    trainer, x = spool.Trainer(Twice(), loss="mse"), normal(6, 4)
    trainer.step(x, x)
    trained = trainer.module()
    assert "second.weight" not in trainer.parameters()
    assert trained.first.weight is trained.second.weight
    assert_allclose(trained.norm.running_mean, 0.1 * x.mean(0), atol=1e-6)
    assert_allclose(trained.eval()(x), trainer.predict(x)[0], atol=1e-5)
