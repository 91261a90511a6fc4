import _thread
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import numpy_helper

import spool
from support import assert_close, cnn, examples, mlp, normal

X, LABELS = examples(16, 20)
WEIGHTS = {w.name: numpy_helper.to_array(w) for w in mlp().graph.initializer}


def by_hand(weights, loss, target):
    """The MLP's loss and gradients."""
    hidden = np.maximum(X @ weights["w1"].T + weights["b1"], 0)
    logits = hidden @ weights["w2"].T + weights["b2"]
    if loss == "mse":
        value, d_logits = np.mean((logits - target) ** 2), 2 * (logits - target) / logits.size
    else:
        shares = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
        chosen = np.eye(3, dtype=np.float32)[target]
        value, d_logits = -np.log((shares * chosen).sum(axis=1)).mean(), (shares - chosen) / len(X)
    d_hidden = (d_logits @ weights["w2"]) * (hidden > 0)
    first = {"w1": d_hidden.T @ X, "b1": d_hidden.sum(axis=0)}
    return value, first | {"w2": d_logits.T @ hidden, "b2": d_logits.sum(axis=0)}


def assert_same_weights(actual, expected, tolerance=1e-5):
    assert actual.keys() == expected.keys()
    assert_close([actual[name] for name in expected], expected.values(), tolerance)


@pytest.mark.parametrize("device", spool.devices())
@pytest.mark.parametrize(("loss", "target"), [("cross_entropy", LABELS), ("mse", normal(16, 3))])
def test_a_step_is_gradient_descent(device, loss, target):
    trainer = spool.Trainer(mlp(), loss=loss, optimizer=spool.SGD(lr=0.1), device=device)
    value, gradients = by_hand(WEIGHTS, loss, target)
    assert_same_weights(trainer.gradients({"x": X}, target=target), gradients)
    assert_same_weights(trainer.parameters(), WEIGHTS, 0)

    assert trainer.step({"x": X}, target=target) == pytest.approx(value, rel=1e-5)
    moved = {name: WEIGHTS[name] - 0.1 * gradients[name] for name in WEIGHTS}
    assert_same_weights(trainer.parameters(), moved)


def test_adamw_follows_its_formula():
    lr, (beta1, beta2), eps, decay = 0.01, (0.8, 0.9), 1e-3, 0.1
    optimizer = spool.AdamW(lr, betas=(beta1, beta2), eps=eps, weight_decay=decay)
    trainer = spool.Trainer(mlp(), optimizer=optimizer)
    weights, mean, square = dict(WEIGHTS), dict.fromkeys(WEIGHTS, 0), dict.fromkeys(WEIGHTS, 0)
    for step in range(1, 6):
        trainer.step(X, LABELS)
        for name, gradient in by_hand(weights, "cross_entropy", LABELS)[1].items():
            mean[name] = beta1 * mean[name] + (1 - beta1) * gradient
            square[name] = beta2 * square[name] + (1 - beta2) * gradient**2
            spread = np.sqrt(square[name] / (1 - beta2**step)) + eps
            move = mean[name] / (1 - beta1**step) / spread
            weights[name] = weights[name] * (1 - lr * decay) - lr * move
    assert_same_weights(trainer.parameters(), weights)


def test_only_the_chosen_weights_train():
    trainer = spool.Trainer(mlp(), trainable=["?2"])
    logits, hidden = trainer.predict(X)
    trainer.step(X, LABELS)
    assert trainer.parameters().keys() == {"w2", "b2"}
    assert not np.array_equal(trainer.predict(X)[0], logits)
    assert np.array_equal(trainer.predict(X)[1], hidden)


def test_the_learning_rate_changes_between_steps():
    trainer = spool.Trainer(mlp(), optimizer=spool.SGD(lr=0.5))
    assert trainer.learning_rate == 0.5
    trainer.learning_rate = 0
    trainer.step(X, LABELS)
    assert_same_weights(trainer.parameters(), WEIGHTS, 0)


def test_a_saved_trainer_goes_on_exactly(folder):
    x, labels = examples(8, 3, 28, 28)
    trainer = spool.Trainer(cnn())
    for _ in range(3):
        trainer.step(x, labels)
    trainer.save("run.tape")
    assert_close(spool.Session("run.tape").run(None, {"x": x}), trainer.predict(x), 0)

    resumed = spool.Trainer.load("run.tape", threads=1)
    for _ in range(3):
        assert resumed.step(x, labels) == trainer.step(x, labels)
    assert_same_weights(resumed.parameters(), trainer.parameters(), 0)


def test_fit_learns(capfd):
    x, labels = examples(500, 20)
    trainer = spool.Trainer(mlp(), optimizer=spool.Adam(lr=0.01))
    epochs = trainer.fit(({"x": x}, labels.astype(np.uint8)), epochs=10, batch_size=32)
    assert [epoch.number for epoch in epochs] == list(range(1, 11))
    assert np.mean(trainer.predict(x)[0].argmax(axis=1) == labels) > 0.95
    output, progress = capfd.readouterr()
    assert (output, len(progress.splitlines())) == ("", 10)


def test_fit_in_order_is_a_loop_of_steps():
    losses = []
    [epoch] = spool.Trainer(mlp()).fit(
        (X, LABELS), batch_size=6, shuffle=False, progress=False, on_step=losses.append
    )
    trainer = spool.Trainer(mlp())
    assert losses == [trainer.step(X[at : at + 6], LABELS[at : at + 6]) for at in (0, 6, 12)]
    assert_allclose(epoch.loss, np.average(losses, weights=[6, 6, 4]), rtol=1e-6)


def test_the_seed_decides_the_order():
    def loss(seed):
        return spool.Trainer(mlp(), seed=seed).fit((X, LABELS), batch_size=4)[0].loss

    assert loss(1) == loss(1) != loss(2)


def test_ctrl_c_stops_fit():
    trainer = spool.Trainer(mlp())

    def interrupt_once_training():
        while np.array_equal(trainer.parameters()["b2"], WEIGHTS["b2"]):
            pass
        _thread.interrupt_main()

    threading.Thread(target=interrupt_once_training, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        trainer.fit((X, LABELS), epochs=10**7, progress=False)
    assert np.isfinite(trainer.step(X, LABELS))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: spool.Trainer(mlp(), loss="hinge"), "'hinge'.*cross_entropy"),
        (lambda: spool.Trainer(mlp(), optimizer="sgd"), "spool.SGD"),
        (lambda: spool.Trainer(mlp(), trainable=["fc.*"]), r"'fc\.\*'"),
        (lambda: spool.Trainer(mlp(), trainable=[]), "no patterns"),
        (lambda: spool.Trainer.load(spool.compile(mlp())), "train"),
        (lambda: spool.Trainer(mlp()).step(X, LABELS[:5]), "5.*16|16.*5"),
        (lambda: spool.Trainer(mlp()).step(X, LABELS / 2), "f64"),
        (lambda: spool.Trainer(mlp()).step(X, None), "target"),
        (lambda: spool.Trainer(mlp()).fit(X), "tuple"),
        (lambda: spool.Trainer(mlp()).fit((X, LABELS[:5])), "5.*16|16.*5"),
        (lambda: spool.Trainer(mlp()).fit((X, LABELS), batch_size=0), "batch"),
        (lambda: spool.Trainer(mlp()).fit((X * np.nan, LABELS)), "(?i)nan|finite"),
    ],
)
def test_refuses(attempt, message):
    with pytest.raises(spool.Error, match=message):
        attempt()


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_is_refused_and_changes_nothing(label):
    trainer = spool.Trainer(mlp())
    with pytest.raises(spool.Error, match=str(label)):
        trainer.step(X, np.full_like(LABELS, label))
    assert trainer.step(X, LABELS) == spool.Trainer(mlp()).step(X, LABELS)
