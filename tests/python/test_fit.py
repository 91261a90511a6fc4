"""Whole runs: batches, validation, early stopping, reports and checkpoints."""

import csv
import itertools
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose

import spool
from support import assert_close, examples, execute, mlp, model, noisy_net, normal, random_weights

X, LABELS = examples(50, 20)
QUIET = {"progress": False}
pytestmark = pytest.mark.usefixtures("folder")


class StopError(Exception):
    pass


def stop_after(steps):
    counted = itertools.count(1)

    def on_step(_loss):
        if next(counted) == steps:
            raise StopError

    return on_step


def seen_by(settings, count):
    """The examples of each batch of each epoch, which the model tells the host."""
    seen = []

    class Spy(spool.nn.Module):
        def __init__(self):
            self.out = spool.nn.Linear(1, 2)

        def forward(self, x):
            spool.host_call(lambda x: seen.append(x.ravel().astype(int).tolist()), (), x)
            return self.out(x)

    numbers = np.arange(count, dtype=np.float32)[:, None]
    spool.Trainer(Spy()).fit((numbers, np.zeros(count, int)), **QUIET, **settings)
    return seen


@pytest.mark.parametrize("count", [1, 2, 17, 100])
def test_each_epoch_has_every_example_once(count):
    batches = seen_by({"epochs": 2, "batch_size": 8}, count)
    order = list(itertools.chain(*batches))
    first, second = order[:count], order[count:]
    assert sorted(first) == sorted(second) == list(range(count))
    assert count < 10 or first != second != sorted(second)
    assert len(batches[-1]) == (count - 1) % 8 + 1


def test_a_share_for_validation_is_never_trained_on():
    training, held_out, training_again, held_out_again = seen_by(
        {"epochs": 2, "batch_size": 100, "validation": 0.2}, 50
    )
    assert len(held_out) == 10
    assert sorted(training + held_out) == list(range(50))
    assert (sorted(training), held_out) == (sorted(training_again), held_out_again)


def test_validation_is_the_loss_and_accuracy_of_predict():
    trainer = spool.Trainer(noisy_net(), optimizer=spool.Adam(0.01))
    x, labels = examples(33, 20)
    labels[::4] = -100
    [*_, last] = trainer.fit((X, LABELS), epochs=3, batch_size=8, validation=(x, labels), **QUIET)
    logits, labels = trainer.predict(x)[0][labels >= 0], labels[labels >= 0]
    losses = np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(labels)), labels]
    assert last.validation.loss == pytest.approx(losses.mean(), rel=1e-5)
    assert last.validation.accuracy == np.mean(logits.argmax(axis=1) == labels)
    assert spool.Trainer(mlp(), loss="mse").evaluate((X, normal(50, 3))).accuracy is None


def test_ready_made_batches_are_taken_as_they_come():
    batches = [(X[at : at + 20], LABELS[at : at + 20]) for at in (0, 20, 40)]
    ours, theirs = spool.Trainer(mlp()), spool.Trainer(mlp())
    [*_, last] = ours.fit(batches, epochs=2, validation=batches, **QUIET)
    theirs.fit((X, LABELS), epochs=2, batch_size=20, shuffle=False, **QUIET)
    assert_close(ours.call("weights"), theirs.call("weights"), 0)
    assert last.validation.loss == pytest.approx(theirs.evaluate((X, LABELS)).loss)
    assert spool.Trainer(mlp()).fit(iter(batches), **QUIET)[0].step == 3
    with pytest.raises(spool.Error, match="epoch 2 has no batches"):
        ours.fit(iter(batches), epochs=2, **QUIET)


# Labels of chance, which can only be learnt by heart.
NOISE = X, np.random.default_rng(0).integers(3, size=50)
OVERFIT = {"batch_size": 8, "validation": 0.3, "patience": 3, "epochs": 200, **QUIET}


def test_early_stopping_ends_with_the_best_weights():
    trainer = spool.Trainer(noisy_net(), optimizer=spool.Adam(0.01))
    losses = [epoch.validation.loss for epoch in trainer.fit(NOISE, **OVERFIT)]
    best = np.argmin(losses) + 1
    assert len(losses) == best + 3
    shorter = spool.Trainer(noisy_net(), optimizer=spool.Adam(0.01))
    shorter.fit(NOISE, **OVERFIT | {"epochs": best, "patience": None})
    assert_close(trainer.call("weights"), shorter.call("weights"), 0)


@pytest.mark.parametrize("ready_made", [False, True])
def test_a_run_that_stops_at_any_step_goes_on_to_the_same_file(ready_made):
    def start():
        schedule = spool.Schedule("cosine", warmup=2, steps=40 if ready_made else 0)
        return spool.Trainer(
            noisy_net(), optimizer=spool.Adam(0.03), schedule=schedule, accumulate=2
        )

    data, settings = NOISE, OVERFIT
    if ready_made:
        data = [(X[at : at + 9], NOISE[1][at : at + 9]) for at in range(0, 36, 9)]
        settings = OVERFIT | {"validation": (X[36:], NOISE[1][36:])}
    history = start().fit(data, checkpoint="alone.tape", log="alone.csv", **settings)
    settings = settings | {"checkpoint": "run.tape", "log": "run.csv"}
    for steps in range(1, history[-1].step + 1):
        with pytest.raises(StopError):
            start().fit(data, on_step=stop_after(steps), **settings)
        resumed = spool.Trainer.load("run.tape", threads=1)
        assert resumed.steps == steps
        assert len(resumed.fit(data, resume=ready_made, **settings)) == len(history)
        assert Path("run.tape").read_bytes() == Path("alone.tape").read_bytes()
        assert Path("run.csv").read_text() == Path("alone.csv").read_text()


def test_resume_counts_the_epochs_of_the_whole_run():
    trainer = spool.Trainer(mlp())
    trainer.fit((X, LABELS), epochs=2, **QUIET)
    assert len(trainer.fit((X, LABELS), epochs=2, resume=True, **QUIET)) == trainer.steps == 2
    assert len(trainer.fit((X, LABELS), epochs=3, resume=True, **QUIET)) == trainer.steps == 3
    assert len(trainer.fit((X, LABELS), epochs=1, **QUIET)) == 1
    with pytest.raises(spool.Error, match="cannot be resumed"):
        trainer.fit((-X, LABELS), resume=True)


def test_the_same_script_goes_on_from_its_checkpoint():
    settings = {"checkpoint": "run.tape", "resume": True, **QUIET}
    alone = spool.Trainer(noisy_net())
    alone.fit((X, LABELS), epochs=3, batch_size=8, **QUIET)
    with pytest.raises(StopError):
        spool.Trainer(noisy_net()).fit(
            (X, LABELS), epochs=3, batch_size=8, on_step=stop_after(9), **settings
        )
    with pytest.raises(spool.Error, match="another model"):
        spool.Trainer(mlp()).fit((X, LABELS), **settings)
    with pytest.raises(spool.Error, match="examples were others"):
        spool.Trainer(noisy_net()).fit(
            (X, np.where(np.arange(50) == 3, (LABELS + 1) % 3, LABELS)), **settings
        )
    again, losses = spool.Trainer(noisy_net()), []
    again.fit((X, LABELS), on_step=losses.append, **settings)
    assert len(losses) == 21 - 9
    assert_close(again.call("weights"), alone.call("weights"), 0)


def test_optimizers_and_epochs_can_be_pickled():
    sgd, adam, epoch = pickle.loads(
        pickle.dumps(
            [
                spool.SGD(0.5, momentum=0.25, nesterov=True),
                spool.AdamW(betas=(0.5, 0.75), weight_decay=2),
                first := spool.Trainer(mlp()).fit((X, LABELS), validation=0.2, **QUIET)[0],
            ]
        )
    )
    assert (sgd.lr, sgd.momentum, sgd.nesterov) == (0.5, 0.25, True)
    assert (type(adam), adam.betas, adam.weight_decay) == (spool.AdamW, (0.5, 0.75), 2)
    assert (repr(epoch), epoch.step) == (repr(first), 1)


def interrupted_run(trainer, data=(X, LABELS), on_step=None):
    with pytest.raises(StopError):
        trainer.fit(
            data, epochs=9, checkpoint="run.tape", on_step=on_step or stop_after(2), **QUIET
        )


def restart(trainer, data=(X, LABELS)):
    return trainer.fit(data, checkpoint="run.tape", resume=True, **QUIET)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"optimizer": spool.AdamW(weight_decay=50)}, "its weight_decay is 0.01, not 50"),
        ({"optimizer": spool.AdamW(betas=(0.5, 0.999))}, "its betas is 0.9,0.999, not 0.5,0.999"),
        ({"optimizer": spool.SGD()}, "its optimizer is adamw, not sgd"),
        ({"clip_norm": 2}, "its clip_norm is 1, not 2"),
        ({"schedule": "linear"}, "its schedule is cosine, not linear"),
        ({"loss": spool.CrossEntropy(label_smoothing=0.1)}, "its label_smoothing is 0, not 0.1"),
    ],
)
def test_a_script_with_another_setting_is_refused(changed, message):
    settings = {"clip_norm": 1, "schedule": "cosine"}
    interrupted_run(spool.Trainer(mlp(), **settings))
    with pytest.raises(spool.Error, match=message):
        restart(spool.Trainer(mlp(), **settings | changed))


def test_a_script_with_another_function_for_a_loss_is_refused():
    def scaled(factor):
        return spool.Trainer(mlp(), loss=lambda y, t: spool.cross_entropy(y * factor, t))

    interrupted_run(scaled(2))
    with pytest.raises(spool.Error, match="with other settings"):
        restart(scaled(3))
    assert len(restart(scaled(2))) == 9


@pytest.mark.parametrize(("given", "taken"), [(0.25, 0.125), (0.5, 0.5)])
def test_the_learning_rate_is_the_runs_unless_the_script_has_a_new_one(given, taken):
    first, again = (spool.Trainer(mlp(), optimizer=spool.SGD(rate)) for rate in (0.25, given))

    def halve_and_stop(_loss):
        first.learning_rate /= 2
        raise StopError

    interrupted_run(first, on_step=halve_and_stop)
    assert restart(again)[-1].learning_rate == taken


def test_images_may_be_rounded_otherwise_when_a_run_resumes():
    net = model(
        """g (float[n, 1, 8, 8] image) => (float[n, 3] y) {
            flat = Flatten(image)
            y = MatMul(flat, w)
        }""",
        **random_weights(w=(64, 3)),
    )
    pixels = np.random.default_rng(0).integers(0, 200, (50, 8, 8), np.uint8)
    for name, shift in {"first": 0, "rounded": pixels % 2, "brighter": 40}.items():
        np.savez(name, x=pixels + shift, y=LABELS)
    interrupted_run(spool.Trainer(net), "first.npz")
    with pytest.raises(spool.Error, match="examples were others"):
        restart(spool.Trainer(net), "brighter.npz")
    assert len(restart(spool.Trainer(net), "rounded.npz")) == 9


def test_a_step_that_fails_loses_no_batch_and_repeats_none():
    batches = [(X[at : at + 5], LABELS[at : at + 5].copy()) for at in range(0, 40, 5)]
    alone, hurt = (spool.Trainer(mlp(), accumulate=2) for _ in range(2))
    alone.fit(batches, **QUIET)
    hurt.step(-X, LABELS)  # Half an update, which is no part of the run.
    batches[5][1][0] += 3
    with pytest.raises(spool.Error, match="step 3"):
        hurt.fit(batches, **QUIET)
    batches[5][1][0] -= 3
    hurt.fit(batches, resume=True, **QUIET)
    assert_close(hurt.call("weights"), alone.call("weights"), 0)


def test_a_validation_loader_that_is_interrupted_leaves_a_checkpoint():
    def held_out():
        yield X, LABELS
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        spool.Trainer(mlp()).fit((X, LABELS), validation=held_out(), checkpoint="run.tape", **QUIET)
    assert spool.Trainer.load("run.tape").steps == 1


def test_other_batches_begin_a_new_run():
    trainer, batches = spool.Trainer(mlp()), [(X, LABELS)] * 4
    with pytest.raises(StopError):
        trainer.fit(batches, on_step=stop_after(3), **QUIET)
    assert trainer.fit(batches, **QUIET)[0].step == 7


def test_another_thread_cannot_save_a_run():
    trainer = spool.Trainer(mlp())
    with ThreadPoolExecutor() as pool, pytest.raises(spool.Error, match="another thread"):
        trainer.fit((X, LABELS), on_step=lambda _: pool.submit(trainer.save, "run.tape").result())


def test_sigterm_saves_the_run():
    script = f"""
import signal, numpy, spool
spool.Trainer({mlp().SerializeToString()!r}).fit(
    (numpy.ones((9, 20), "f"), numpy.ones(9, int)), batch_size=2, checkpoint="run.tape",
    on_step=lambda _: signal.raise_signal(signal.SIGTERM))
"""
    environment = os.environ | {"PYTHONPATH": str(Path(spool.__file__).parents[1])}
    execute(sys.executable, "-c", script, status=143, env=environment)
    assert spool.Trainer.load("run.tape").steps == 1


def test_files_must_suit_the_loss_and_one_another():
    line = model("m (float[n, 1] x) => (float[n, 1] y) { y = Mul(x, w) }", w=normal(1, 1))
    Path("numbers.csv").write_text("x,y\n0.5,1\n0.7,2\n")
    Path("names.csv").write_text("x,y\n0.5,low\n0.7,high\n")
    with pytest.raises(spool.Error, match="row 3, column 'y': the target is 2"):
        spool.Trainer(line, loss="bce").fit("numbers.csv")
    with pytest.raises(spool.Error, match=r"'high', 'low'.*takes numbers"):
        spool.Trainer(line, loss="mse").fit("names.csv")
    trainer = spool.Trainer(line, loss="bce")
    scaled, plain = trainer.open("names.csv", mean=5, std=2), trainer.open("names.csv")
    with pytest.raises(spool.Error, match="other means"):
        trainer.fit(scaled, validation=plain)
    trainer.fit(scaled, **QUIET)
    with pytest.raises(spool.Error, match="other means"):
        trainer.evaluate(plain)
    assert_close(trainer.predict("names.csv"), trainer.predict(np.float32([[-2.25], [-2.15]])))


def test_a_trainer_saved_inside_a_run_knows_its_place():
    trainer = spool.Trainer(noisy_net())

    def on_step(_loss):
        if trainer.steps == 3:
            trainer.save("run.tape")

    trainer.fit((X, LABELS), batch_size=8, on_step=on_step, **QUIET)
    resumed = spool.Trainer.load("run.tape")
    resumed.fit((X, LABELS), batch_size=8, **QUIET)
    assert_close(resumed.call("weights"), trainer.call("weights"), 0)


def test_a_nan_names_its_step_and_leaves_the_last_checkpoint():
    x = X.copy()
    x[37, 0] = np.nan
    trainer = spool.Trainer(mlp())
    with pytest.raises(spool.Error, match=r"NaN at step 8\b.*NaN in 'x'.*'run.tape'"):
        trainer.fit(
            (x, LABELS), batch_size=5, shuffle=False, checkpoint="run.tape", checkpoint_steps=3
        )
    assert (trainer.steps, spool.Trainer.load("run.tape").steps) == (7, 6)
    assert all(np.isfinite(weight).all() for weight in trainer.call("weights"))


@pytest.mark.parametrize("checkpoint", [None, "run.tape"])
def test_weights_that_a_last_step_has_spoilt_are_not_saved(checkpoint):
    root = model(
        "m (float[n, 2] x) => (float[n, 2] y) { z = Mul(x, w)\n y = Sqrt(z) }", w=np.ones(2, "f")
    )
    with pytest.raises(spool.Error, match="'w' has a NaN after step 1"):
        spool.Trainer(root, loss="mse").fit(
            (np.zeros((4, 2), "f"), normal(4, 2)), checkpoint=checkpoint
        )
    assert not Path("run.tape").exists()


def test_a_run_that_diverges_keeps_a_checkpoint_that_works():
    trainer = spool.Trainer(mlp(), loss="mse", optimizer=spool.SGD(10))
    data = X, normal(50, 3)
    with pytest.raises(spool.Error, match=r"step \d"):
        trainer.fit(data, epochs=99, checkpoint="run.tape", **QUIET)
    assert np.isfinite(spool.Trainer.load("run.tape").evaluate(data).loss)


def test_the_log_and_the_picture_show_the_run():
    epochs = spool.Trainer(mlp()).fit(
        (X, LABELS), epochs=30, batch_size=2, validation=0.2, log="log.csv", plot="c.svg", **QUIET
    )
    with Path("log.csv").open() as file:
        rows = [list(map(float, row.values())) for row in csv.DictReader(file)]
    expected = [
        [e.number, e.step, e.learning_rate, e.loss, e.validation.loss, e.validation.accuracy]
        for e in epochs
    ]
    assert_allclose(rows, expected, rtol=1e-6)

    held_out, training, accuracy = (
        np.float32([point.split(",") for point in line.get("points").split()])
        for line in ElementTree.parse("c.svg").iter("{http://www.w3.org/2000/svg}polyline")
    )
    assert len(training) == 150
    assert np.corrcoef(held_out[:, 1], np.array(rows)[:, 4])[0, 1] < -0.999
    assert np.corrcoef(accuracy[:, 1], np.array(rows)[:, 5])[0, 1] < -0.999


def test_a_fixed_batch_size_leaves_out_the_remainder():
    fixed = model(
        "m (float[n, 20] x) => (float[n, 3] y) { y = MatMul(x, w) }", **random_weights(w=(20, 3))
    )
    trainer = spool.Trainer(fixed, dims={"n": 8})
    assert trainer.fit((X, LABELS), **QUIET)[0].step == 6
    with pytest.raises(spool.Error, match="fixed at 8"):
        trainer.fit((X, LABELS), batch_size=16)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": (X, np.where(np.arange(50) == 41, 3, LABELS))}, "example 41"),
        ({"validation": (X, LABELS + 1)}, "validation"),
        ({"validation": 1.5}, "1.5"),
        ({"validation": 0.2, "data": [(X, LABELS)]}, "ready-made"),
        ({"data": [X]}, "pair"),
        ({"patience": 2}, "needs validation"),
        ({"checkpoint_steps": 5}, "needs a checkpoint"),
        ({"checkpoint": "missing/run.tape"}, "missing/run.tape.*No such"),
        ({"log": "."}, "directory"),
        ({"plot": "curves.png"}, "svg"),
        ({"checkpoint": "run.onnx"}, "is a tape"),
        ({"checkpoint": "run", "log": "./run"}, "share the file"),
        ({"epochs": 1.5}, "epochs must be a whole number"),
        ({"epoch": 3}, "'epoch'"),
    ],
)
def test_refuses_before_the_first_step(settings, message):
    trainer = spool.Trainer(mlp())
    with pytest.raises(spool.Error, match=message):
        trainer.fit(**{"data": (X, LABELS)} | settings)
    assert trainer.steps == 0
