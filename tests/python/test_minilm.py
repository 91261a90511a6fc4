"""Xenova/all-MiniLM-L6-v2, as downloaded."""

import numpy as np
import pytest

import spool
from support import check_front_ends, cli, onnx_runtime


@pytest.fixture(scope="module")
def source(download):
    return download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


@pytest.fixture(scope="module")
def tape(source, tmp_path_factory):
    path = tmp_path_factory.mktemp("minilm") / "minilm.tape"
    cli("compile", source, "-o", path)
    yield path
    path.unlink()


def sentences(batch, length):
    """The first is whole, and the others are padded."""
    random = np.random.default_rng(0)
    lengths = np.array([length, *random.integers(1, length + 1, batch - 1)])
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return {
        "input_ids": random.integers(1000, 30000, mask.shape) * mask,
        "attention_mask": mask,
        "token_type_ids": random.integers(0, 2, mask.shape),
    }


@pytest.mark.parametrize(("batch", "length"), [(1, 1), (1, 16), (1, 128), (3, 37), (2, 512)])
def test_one_tape_agrees_with_onnx_runtime_at_any_size(source, tape, batch, length, tmp_path):
    inputs = sentences(batch, length)
    check_front_ends(tape, inputs, onnx_runtime(source).run(None, inputs), tmp_path)


def test_bits_depend_on_neither_threads_nor_earlier_calls(tape):
    inputs = sentences(3, 70)
    results = set()
    for threads in (1, 2, 3):
        session = spool.Session(tape, threads=threads)
        session.run(None, sentences(threads, 9 * threads))
        results.add(session.run(None, inputs)[0].tobytes())
    assert len(results) == 1


def test_a_token_outside_the_vocabulary_is_refused(tape):
    inputs = sentences(1, 4) | {"input_ids": np.array([[1, 2, 99999, 3]])}
    with pytest.raises(spool.Error, match=r"word_embeddings.*99999"):
        spool.Session(tape).run(None, inputs)
