"""What an update is made of: losses, schedules, clipping and accumulation."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import spool
from support import assert_close, cnn, examples, mlp, model, normal, random_weights

X, LABELS = examples(16, 20)
OPTIMIZERS = [spool.SGD(0.1), spool.SGD(0.1, momentum=0.9, weight_decay=0.1), spool.AdamW(0.01)]


def weights_of(trainer):
    return list(trainer.parameters().values())


def ending_with(operator):
    return model(
        f"m (float[n, 20] x) => (float[n, 3] y) {{ z = MatMul(x, w)\n y = {operator}(z) }}",
        **random_weights(w=(20, 3)),
    )


def log_softmax(z):
    return z - np.log(np.exp(z).sum(axis=1, keepdims=True))


def test_each_loss_has_its_formula():
    [z] = spool.Session(ending_with("Identity")).run(None, {"x": X})
    numbers, bits = normal(16, 3), normal(16, 3) > 0
    chances = np.exp(log_softmax(numbers))
    weight, labels = np.float32([1, 2, 0.5]), np.where(np.arange(16) % 4, LABELS, -1)
    kept, picked = log_softmax(z)[labels >= 0], labels[labels >= 0]
    smoothed = 0.9 * weight[picked] * kept[np.arange(12), picked] + 0.1 * (kept * weight).mean(1)
    cases = [
        ("l1", numbers, abs(z - numbers).mean()),
        ("bce", bits, np.logaddexp(0, np.where(bits, -z, z)).mean()),
        (spool.CrossEntropy(probabilities=True), chances, -(chances * log_softmax(z)).sum() / 16),
        (
            spool.CrossEntropy(weight=weight, ignore_index=-1, label_smoothing=0.1),
            labels,
            -smoothed.sum() / weight[picked].sum(),
        ),
        (lambda y, t: spool.mean((y - t) ** 4), numbers, ((z - numbers) ** 4).mean()),
    ]
    for loss, target, expected in cases:
        trainer = spool.Trainer(ending_with("Identity"), loss=loss)
        assert trainer.evaluate((X, target), batch_size=5).loss == pytest.approx(expected, rel=1e-5)
        assert trainer.step(X, target) == pytest.approx(expected, rel=1e-5)
        assert trainer.step(X, target) < expected


@pytest.mark.parametrize(
    ("loss", "operator", "target"),
    [
        ("cross_entropy", "Softmax", LABELS),
        ("cross_entropy", "LogSoftmax", LABELS),
        ("bce", "Sigmoid", normal(16, 3) > 0),
    ],
)
def test_a_model_that_ends_with_probabilities_trains_as_one_that_does_not(loss, operator, target):
    ours, plain = (spool.Trainer(ending_with(last), loss=loss) for last in (operator, "Identity"))
    assert_close([ours.gradients(X, target)["w"]], [plain.gradients(X, target)["w"]], 1e-5)
    assert_close(ours.predict(X), spool.Session(ending_with(operator)).run(None, {"x": X}), 1e-6)


def test_probabilities_may_be_clipped_and_cast():
    wrapped = model(
        """m (float[n, 20] x) => (double[n, 3] y) <float low = {1e-7}, float high = {1}> {
            z = MatMul(x, w)
            p = Softmax(z)
            c = Clip(p, low, high)
            y = Cast<to = 11>(c)
        }""",
        **random_weights(w=(20, 3)),
    )
    assert spool.Trainer(wrapped).step(X, LABELS) == spool.Trainer(ending_with("Identity")).step(
        X, LABELS
    )


def test_a_loss_function_reads_other_ports_by_name_and_is_saved(folder):
    def loss(logits, labels, h, x):
        return spool.cross_entropy(logits, labels) + spool.mean(h) * spool.mean(x * x)

    trainer = spool.Trainer(mlp(), loss=loss)
    hidden = trainer.predict(X)[1]
    with pytest.raises(spool.Error, match="before the first batch"):
        trainer.save("run.tape")
    expected = spool.Trainer(mlp()).step(X, LABELS) + hidden.mean() * (X * X).mean()
    assert trainer.step(X, LABELS) == pytest.approx(expected, rel=1e-5)
    trainer.save("run.tape")
    assert spool.Trainer.load("run.tape").step(X[:5], LABELS[:5]) == trainer.step(X[:5], LABELS[:5])


def rates(schedule, count, device="cpu"):
    """The loss is minus the weight, so each step of SGD moves that by the rate."""
    line = model("m (float[n] x) => (float[n] y) { y = Mul(x, w) }", w=np.zeros(1, np.float32))
    trainer = spool.Trainer(
        line, loss="l1", optimizer=spool.SGD(1), schedule=schedule, device=device
    )
    places = [0]
    for _ in range(count):
        trainer.step(np.float32([1]), np.float32([1000]))
        places.append(trainer.parameters()["w"].item())
    return np.diff(places)


@pytest.mark.parametrize("device", spool.devices())
@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (spool.Schedule(warmup=4), [0.25, 0.5, 0.75, 1, 1, 1]),
        (spool.Schedule("linear", steps=4), [1, 0.75, 0.5, 0.25, 0, 0]),
        (spool.Schedule("linear", warmup=0.5, steps=4, floor=0.2), [0.5, 1, 1, 0.6, 0.2, 0.2]),
        (
            spool.Schedule("cosine", steps=5),
            [(1 + math.cos(math.pi * t / 5)) / 2 for t in range(6)],
        ),
        (spool.Schedule("exponential", steps=3, floor=0.125), [1, 0.5, 0.25, 0.125, 0.125, 0.125]),
    ],
)
def test_schedules(schedule, expected, device):
    assert_allclose(rates(schedule, 6, device), expected, atol=1e-5)


def test_fit_runs_through_the_schedule_each_time():
    trainer = spool.Trainer(mlp(), optimizer=spool.SGD(0.8), schedule="linear", accumulate=2)
    for _ in range(2):
        epochs = trainer.fit((X, LABELS), epochs=4, batch_size=6, progress=False)
        assert_allclose([epoch.learning_rate for epoch in epochs], [0.7, 0.5, 0.3, 0.1], rtol=1e-5)
    with pytest.raises(spool.Error, match="needs its `steps`"):
        trainer.step(X, LABELS)


@pytest.mark.parametrize("device", spool.devices())
@pytest.mark.parametrize(("value", "norm"), [(0.01, None), (None, 0.1), (0.02, 0.05), (None, 100)])
def test_clipping(value, norm, device):
    trainer = spool.Trainer(
        mlp(), optimizer=spool.SGD(1), clip_value=value, clip_norm=norm, device=device
    )
    before, slopes = weights_of(trainer), list(trainer.gradients(X, LABELS).values())
    if value:
        slopes = [np.clip(slope, -value, value) for slope in slopes]
    if norm:
        length = math.sqrt(sum((slope**2).sum() for slope in slopes))
        slopes = [slope * min(1, norm / (length + 1e-6)) for slope in slopes]
    trainer.step(X, LABELS)
    assert_close(weights_of(trainer), [w - g for w, g in zip(before, slopes, strict=True)], 1e-5)


@pytest.mark.parametrize("device", spool.devices())
@pytest.mark.parametrize("optimizer", OPTIMIZERS[1:])
def test_accumulated_batches_are_one_batch(optimizer, device):
    settings = {"optimizer": optimizer, "clip_norm": 0.3, "device": device}
    settings["loss"] = spool.CrossEntropy(weight=[1, 3, 2])
    labels = np.where(np.arange(16) % 5 < 2, -100, LABELS)
    whole, parts = spool.Trainer(mlp(), **settings), spool.Trainer(mlp(), accumulate=3, **settings)
    for update in range(3):
        whole.step(X, labels)
        for part in (slice(2), slice(2, 11), slice(11, None)):  # The first has no label.
            assert parts.steps == update
            parts.step(X[part], labels[part])
    assert_close(weights_of(parts), weights_of(whole), 1e-5)


@pytest.mark.parametrize("device", spool.devices())
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_loss_that_is_not_finite_changes_nothing(optimizer, device):
    x, labels = examples(4, 3, 28, 28)
    hurt, spared = (spool.Trainer(cnn(), optimizer=optimizer, device=device) for _ in range(2))
    for trainer in (hurt, spared):
        trainer.step(x, labels)
    assert math.isnan(hurt.step(x * np.nan, labels))
    assert hurt.step(x, labels) == spared.step(x, labels)
    assert_close(hurt.call("weights"), spared.call("weights"), 0)


def test_one_bad_batch_voids_its_whole_update():
    hurt, spared = (spool.Trainer(mlp(), accumulate=2) for _ in range(2))
    assert math.isnan(hurt.step(X * np.nan, LABELS))
    assert math.isnan(hurt.step(X, LABELS))
    for trainer in (hurt, spared, hurt, spared):
        trainer.step(X, LABELS)
    assert hurt.steps == 1
    assert_close(weights_of(hurt), weights_of(spared), 0)


def test_a_weight_that_the_loss_does_not_reach_does_not_decay():
    two_heads = model(
        """m (float[n, 20] x) => (float[n, 3] y, float[n, 3] z) {
            y = MatMul(x, a)
            z = MatMul(x, b)
        }""",
        **random_weights(a=(20, 3), b=(20, 3)),
    )
    trainer = spool.Trainer(two_heads, optimizer=spool.AdamW(0.1, weight_decay=1))
    before = trainer.parameters()
    trainer.step(X, LABELS)
    assert np.array_equal(trainer.parameters()["b"], before["b"])
    assert not np.array_equal(trainer.parameters()["a"], before["a"])
    with pytest.raises(spool.Error, match="no gradient for any"):
        spool.Trainer(two_heads, trainable="b")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"schedule": "stepwise"}, "'stepwise'.*'cosine'"),
        ({"schedule": "cosine"}, "needs its `steps`"),
        ({"schedule": spool.Schedule("exponential", steps=9)}, "floor"),
        ({"schedule": spool.Schedule(warmup=-1)}, "warmup"),
        ({"schedule": spool.Schedule(steps="many")}, "steps must be a whole number"),
        ({"clip_norm": -1}, "clip_norm"),
        ({"clip_value": math.nan}, "clip_value"),
        ({"accumulate": 0}, "accumulate"),
        ({"new_head": True}, "number of its outputs"),
        ({"loss": spool.CrossEntropy(weight=[1, 2])}, "3 classes"),
        ({"loss": spool.CrossEntropy(label_smoothing=2)}, "label_smoothing"),
        ({"loss": lambda y, t: y}, "rank 0"),
        ({"loss": lambda y, t: 0.5}, "must give a tensor"),
        ({"loss": lambda y, t, mask: spool.mean(y)}, "'mask'.*'logits'"),
    ],
)
def test_refuses(settings, message):
    with pytest.raises(spool.Error, match=message):
        spool.Trainer(mlp(), **settings).step(X, LABELS)


@pytest.mark.pytorch
def test_a_whole_recipe_follows_pytorch():
    import torch

    trainer = spool.Trainer(
        mlp(),
        loss=spool.CrossEntropy(weight=[1, 2, 3], label_smoothing=0.1),
        optimizer=spool.AdamW(0.02, weight_decay=0.1),
        schedule=spool.Schedule("cosine", steps=12, floor=0.1),
        clip_value=0.05,
        clip_norm=0.2,
    )
    w = {
        name: torch.tensor(each, requires_grad=True) for name, each in trainer.parameters().items()
    }
    optimizer = torch.optim.AdamW(w.values(), 0.02, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 12, eta_min=0.002)
    loss = torch.nn.CrossEntropyLoss(torch.tensor([1.0, 2, 3]), label_smoothing=0.1)
    for _ in range(12):
        optimizer.zero_grad()
        logits = torch.relu(torch.tensor(X) @ w["w1"].T + w["b1"]) @ w["w2"].T + w["b2"]
        loss(logits, torch.tensor(LABELS)).backward()
        torch.nn.utils.clip_grad_value_(w.values(), 0.05)
        torch.nn.utils.clip_grad_norm_(w.values(), 0.2)
        optimizer.step()
        schedule.step()
        trainer.step(X, LABELS)
    assert_close(weights_of(trainer), [each.detach().numpy() for each in w.values()])
