"""Results are bit-identical on any number of threads."""

import numpy as np
import pytest

import spool
from support import cnn, examples, mlp


@pytest.mark.parametrize(
    ("model", "shape"), [(mlp(784, 256), (784,)), (cnn(), (3, 28, 28))], ids=["mlp", "cnn"]
)
@pytest.mark.parametrize("batch", [1, 37, 64])
def test_inference_and_training(model, shape, batch):
    x, labels = examples(batch, *shape)

    def bits(threads):
        outputs = spool.Session(model, threads=threads).run(None, {"x": x})
        trainer = spool.Trainer(model, threads=threads)
        losses = np.array([trainer.step(x, labels) for _ in range(5)])
        arrays = [*outputs, losses, *trainer.parameters().values(), *trainer.predict(x)]
        return [array.tobytes() for array in arrays]

    assert bits(1) == bits(2) == bits(3)
