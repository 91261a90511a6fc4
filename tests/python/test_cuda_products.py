"""Products so large that cuBLASLt gets them, or else the largest tiles. They need a card."""

import numpy as np
import pytest

import spool
from support import assert_close, normal

pytestmark = pytest.mark.skipif("cuda" not in spool.devices(), reason="needs an NVIDIA card")

PRODUCTS = {
    "plain": (lambda a, b: a @ b, (2048, 512), (512, 2052)),
    "left transposed": (lambda a, b: a.T @ b, (1024, 1031), (1024, 1024)),
    "right transposed": (lambda a, b: a @ b.T, (1024, 1024), (1029, 1024)),
    "batch and epilogue": (lambda a, b: abs(a @ b) + 1, (4, 512, 512), (4, 512, 516)),
    "offset and broadcast": (lambda a, b: a[..., 1:] @ b, (4, 512, 513), (1, 512, 512)),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_large_products_on_cuda(name):
    f, *shapes = PRODUCTS[name]
    fast = spool.jit(f, device="cuda")
    for seed in range(3):  # The later calls are graphs.
        a, b = (normal(*shape, seed=seed + 10 * i) for i, shape in enumerate(shapes))
        expected = f(a.astype(np.float64), b.astype(np.float64)).astype(np.float32)
        assert_close([fast(a, b).numpy()], [expected], 1e-5)
