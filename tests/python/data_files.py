"""Opens data as a model with given inputs would."""

import functools
import re
import zipfile
from unittest import mock

import numpy as np
import pytest

import spool
from support import model, normal


def classifier(inputs, classes=4):
    """A model that takes anything: it reads only the mean of each example of its first input."""
    name = re.search(r"\] (\w+)", inputs)[1]
    return model(
        f"""m ({inputs}) => (float[batch, {classes}] logits) {{
            floats = Cast<to = 1>({name})
            flat = Flatten(floats)
            mean = ReduceMean<axes = [1]>(flat)
            logits = MatMul(mean, w)
        }}""",
        w=normal(1, classes),
    )


@functools.cache
def trainer(inputs, loss="cross_entropy"):
    return spool.Trainer(classifier(inputs), loss=loss)


def read(path, inputs, loss="cross_entropy", **preparation):
    """Every input and the target, of all the examples. They are taken backwards."""
    data = trainer(inputs, loss).open(path, **preparation)
    named, target = data.take(list(range(len(data)))[::-1])
    return [array[::-1] for array in (*named.values(), target)]


def assert_refused(words, *arguments, **options):
    with pytest.raises(spool.Error) as refusal:
        read(*arguments, **options)
    for word in words:
        assert word in str(refusal.value)


def save_zip64(path, **arrays):
    """As NumPy writes an archive of over 2 GiB."""
    with mock.patch.object(zipfile, "ZIP64_LIMIT", 16):
        np.savez_compressed(path, **arrays)


def random_bytes(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, 256, shape, np.uint8)
