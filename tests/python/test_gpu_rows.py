"""Rows, attention and pools on the GPU, at sizes and in types that the harness leaves out."""

import numpy as np
import pytest

import spool
from support import GPUS, assert_close, normal

pytestmark = pytest.mark.parametrize("gpu", GPUS)


def on(device, operation):
    with spool.on_device(device):
        return operation().numpy()


def half(*shape):
    return normal(*shape).astype(np.float16)


def pool_gradient(pool, x, *window):
    return spool.grad(lambda x: spool.sum(pool(x, *window)))(spool.tensor(x))


CASES = {
    "softmax of a million": lambda: spool.log_softmax(normal(1, 1_000_003)),
    "normalize a million": lambda: spool.layer_norm(normal(1, 1_000_003) + 100),
    "loss of f16": lambda: spool.cross_entropy(half(9, 10), np.arange(9, dtype=np.int32)),
    "attention of f16": lambda: spool.attention(*[half(1, 2, 70, 8)] * 3, causal=True),
    "a long cache": lambda: spool.attention(normal(1, 1, 1, 8), *[normal(1, 1, 70_000, 8)] * 2),
    "no keys": lambda: spool.attention(normal(1, 1, 2, 8), *[normal(1, 1, 0, 8)] * 2),
    "pool of f16": lambda: spool.avg_pool(half(1, 3, 5, 5), (5, 5)),
    "the first of many winners": lambda: pool_gradient(
        spool.max_pool, np.minimum(normal(1, 1, 1100, 1000), 3), (1100, 1000)
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_agrees_with_the_cpu(gpu, case):
    expected = on("cpu", CASES[case])
    assert_close([on(gpu, CASES[case])], [expected], 2e-3 if expected.itemsize == 2 else 1e-4)


@pytest.mark.parametrize(
    ("rows", "classes", "first"), [(3000, 4, 1500), (200_000, 2, 150_001), (3, 0, 0)]
)
def test_the_first_bad_label_is_refused(gpu, rows, classes, first):
    labels = np.where(np.arange(rows) < first, 0, np.arange(rows) + 7)
    with pytest.raises(spool.Error, match=f"label {first + 7} is out of range for {classes} "):
        on(gpu, lambda: spool.cross_entropy(normal(rows, classes), labels))
