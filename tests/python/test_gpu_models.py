"""Whole models on each GPU device, beside `cpu`."""

import functools
import runpy
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest

import spool
from bench.zoo import files, text
from spool import nn
from support import GPUS, ROOT, assert_close, examples, mlp, model, normal, random_weights

STEPS, TOKENS, FEW_TOKENS = 20, 64, 8
FAULT_RECORD_BYTES = 16

pytestmark = pytest.mark.parametrize("gpu", GPUS)
char_transformer = runpy.run_path(str(ROOT / "examples/char_transformer.py"))


@contextmanager
def counting():
    """What the block adds to each of `spool.gpu_counters()`."""
    added, before = Counter(), spool.gpu_counters()
    yield added
    added.update(spool.gpu_counters())
    added.subtract(before)


# Inference


def assert_agrees(source, gpu, *calls):
    tape = spool.compile(source)
    ours, cpu = spool.Session(tape, device=gpu), spool.Session(tape)
    for inputs in calls:
        assert_close(ours.run(None, inputs), cpu.run(None, inputs))


@pytest.mark.pytorch
def test_resnet18_agrees_with_the_cpu(gpu):
    path = pytest.importorskip("bench.models").RESNET18.onnx(training=False)
    assert_agrees(path, gpu, *({"image": normal(batch, 3, 224, 224)} for batch in (1, 2)))


@pytest.mark.large
def test_minilm_agrees_with_the_cpu(gpu, download):
    path = download(text.MINILM, "onnx/model.onnx")
    assert_agrees(path, gpu, text.segmented_sentences(1, 16), text.segmented_sentences(3, 19))


# Training


def classifier():
    """The demo's, and its batches."""

    def stage(before, after):
        conv = nn.Conv2d(before, after, 3, padding=1)
        return conv, nn.BatchNorm(after), nn.ReLU(), nn.MaxPool2d(2)

    head = nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)
    labels = np.random.default_rng(0).integers(0, 3, (STEPS, 4))
    images = normal(3, 1, 28, 28)[labels] + normal(*labels.shape, 1, 28, 28)
    trainer = spool.Trainer(
        nn.Sequential(*stage(1, 32), *stage(32, 64), *head),
        optimizer=spool.AdamW(lr=1e-4),
        inputs={"x": "f32[batch, 1, 28, 28]"},
    )
    return trainer, list(zip(images, labels, strict=True))


def transformer():
    """The example's, and its batches."""
    pangram = np.frombuffer(b"the quick brown fox jumps over the lazy dog. ", np.uint8)
    rows = np.resize(pangram, (STEPS, 2, 17))
    trainer = spool.Trainer(
        char_transformer["Transformer"](),
        optimizer=spool.AdamW(lr=3e-3),
        inputs={"text": "u8[batch, time]", "prompt": "u8[time]", "length": "i64[]"},
        functions={"generate": char_transformer["generate"]},
    )
    return trainer, [(batch[:, :-1], batch[:, 1:].astype(np.int64)) for batch in rows]


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    """Gives the tape and the batches of `classifier` or `transformer`."""

    @functools.cache
    def save(make):
        trainer, batches = make()
        path = tmp_path_factory.mktemp("untrained") / "model.tape"
        trainer.save(path)
        return path, batches

    return save


def bits_of_weights(trainer):
    return {name: weight.tobytes() for name, weight in trainer.parameters().items()}


@pytest.mark.parametrize("make", [classifier, transformer])
def test_losses_follow_the_cpu(gpu, make, untrained):
    tape, batches = untrained(make)
    trainers = [spool.Trainer.load(tape, device=device) for device in (gpu, "cpu")]
    actual, expected = ([trainer.step(*batch) for batch in batches] for trainer in trainers)
    assert np.mean(expected[-5:]) < 0.95 * np.mean(expected[:5])
    assert actual[:2] == pytest.approx(expected[:2], rel=1e-4)
    # AdamW magnifies rounding: even a tiny gradient takes a full step.
    assert actual == pytest.approx(expected, rel=1e-2)


@pytest.mark.parametrize("steps", [2, pytest.param(STEPS, marks=pytest.mark.large)])
@pytest.mark.parametrize("make", [classifier, transformer])
def test_a_second_run_gives_the_same_bits(gpu, make, steps, untrained):
    tape, batches = untrained(make)

    def run():
        trainer = spool.Trainer.load(tape, device=gpu)
        return [trainer.step(*batch) for batch in batches[:steps]], bits_of_weights(trainer)

    assert run() == run()


@pytest.mark.parametrize("label", [3, -1, 2**32])
def test_a_bad_label_leaves_the_trainer_as_it_was(gpu, label):
    x, labels = examples(8, 20)
    trainer, twin = (spool.Trainer(mlp(), device=gpu) for _ in range(2))
    assert trainer.step(x, labels) == twin.step(x, labels)
    with pytest.raises(spool.Error, match=str(label)):
        trainer.step(x, np.where(np.arange(8) == 5, label, labels))
    assert bits_of_weights(trainer) == bits_of_weights(twin)
    # The next step shows the optimiser's state.
    assert trainer.step(x, labels) == twin.step(x, labels)
    assert bits_of_weights(trainer) == bits_of_weights(twin)


# Decoding


def small_decoder():
    """One layer, with the inputs and outputs of distilgpt2."""
    return model(
        """decoder (
            int64[batch, time] input_ids,
            int64[batch, total] attention_mask,
            int64[batch, time] position_ids,
            float[batch, 2, past, 16] "past_key_values.key",
            float[batch, 2, past, 16] "past_key_values.value"
        ) => (
            float[batch, time, 96] logits,
            float[batch, 2, total, 16] "present.key",
            float[batch, 2, total, 16] "present.value"
        ) <
            int64[4] split = {0, 0, 6, 16}, int64[3] joined = {0, 0, 32},
            int64[3] thirds = {2, 2, 2}, int64[2] middle = {1, 2},
            float one = {1}, float lowest = {-10000}
        > {
            word = Gather(words, input_ids)
            position = Gather(positions, position_ids)
            sum = Add(word, position)
            x = LayerNormalization(sum, scale)
            flat = MatMul(x, projection)
            by_time = Reshape(flat, split)
            by_head = Transpose<perm = [0, 2, 1, 3]>(by_time)
            q, k, v = Split<axis = 1>(by_head, thirds)
            "present.key" = Concat<axis = 2>("past_key_values.key", k)
            "present.value" = Concat<axis = 2>("past_key_values.value", v)
            keys = Transpose<perm = [0, 1, 3, 2]>("present.key")
            scores = MatMul(q, keys)
            mask = Unsqueeze(attention_mask, middle)
            seen = Cast<to = 1>(mask)
            hidden = Sub(one, seen)
            bias = Mul(hidden, lowest)
            masked = Add(scores, bias)
            shares = Softmax(masked)
            mixed = MatMul(shares, "present.value")
            back = Transpose<perm = [0, 2, 1, 3]>(mixed)
            attended = Reshape(back, joined)
            y = Add(x, attended)
            logits = MatMul(y, out)
        }""",
        **random_weights(words=(96, 32), positions=(128, 32), projection=(32, 96), out=(32, 96)),
        scale=np.ones(32, np.float32),
    )


def distilgpt2():
    pytest.importorskip("transformers")
    try:
        files.download("distilbert/distilgpt2", "config.json")
    except files.UnavailableError as error:
        pytest.skip(str(error))
    return text.DISTILGPT2.file()


@pytest.mark.parametrize(
    "make", [small_decoder, pytest.param(distilgpt2, marks=pytest.mark.pytorch)]
)
def test_decoding_agrees_with_the_cpu_and_keeps_its_shaders_and_its_cache(gpu, make):
    tape = spool.compile(make())
    ours, cpu = (spool.Session(tape, device=d, state=text.DISTILGPT2.state) for d in (gpu, "cpu"))
    ids, seen, costs = np.array([[40, 13, 11]]), 0, []
    for _ in range(100):
        end = seen + ids.size
        feeds = {
            "input_ids": ids,
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(seen, end)[None],
        }
        with counting() as cost:
            [logits] = ours.run(None, feeds)
        assert_close([logits], cpu.run(None, feeds))
        assert cost["bytes_read"] <= logits.nbytes + FAULT_RECORD_BYTES * cost["submissions"]
        ids, seen = logits[:, -1:].argmax(axis=-1), end
        costs.append(cost["shaders_compiled"])
    # The cache outgrows its room twice, and each time two calls have new sizes.
    assert np.count_nonzero(costs[FEW_TOKENS:]) <= 4, costs


def test_a_loop_that_decodes_keeps_its_shaders(gpu, untrained):
    tape, _ = untrained(transformer)
    prompt = np.random.default_rng(0).integers(0, 256, 28, np.uint8)

    def generate(session, tokens):
        return session.call("generate", prompt=prompt, length=np.int64(prompt.size + tokens))[0]

    session = spool.Session(tape, device=gpu)
    for tokens in (2, FEW_TOKENS):  # Their caches differ in size, so that size is an argument too.
        generate(session, tokens)
    with counting() as cost:
        continued = generate(session, TOKENS)
    np.testing.assert_array_equal(continued, generate(spool.Session(tape), TOKENS))
    assert cost["shaders_compiled"] == 0


# Transfers


def test_a_call_moves_only_its_inputs_and_outputs(gpu):
    session, x = spool.Session(mlp(), device=gpu), normal(8, 20)
    session.run(None, {"x": x})
    with counting() as cost:
        outputs = session.run(None, {"x": x})
    assert +cost == {
        "bytes_written": x.nbytes,
        "submissions": 1,
        "reads": len(outputs),
        "bytes_read": sum(output.nbytes for output in outputs),
    }


@pytest.mark.parametrize("make", [classifier, transformer])
def test_a_training_step_moves_only_its_batch_and_its_loss(gpu, make, untrained):
    tape, [first, second, *_] = untrained(make)
    trainer = spool.Trainer.load(tape, device=gpu)
    trainer.step(*first)
    with counting() as cost:
        trainer.step(*second)
    assert +cost == {
        "bytes_written": sum(array.nbytes for array in second),
        "submissions": 1,
        "reads": 2,
        "bytes_read": 4 + FAULT_RECORD_BYTES,
    }
