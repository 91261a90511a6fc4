"""What `cpu` does across launches: bands, joins in place, and rows that are read where they lie."""

import json

import numpy as np
import onnx
import pytest

import spool
from support import assert_close, cli, model, normal, onnx_runtime, random_weights


def bottleneck(stride=1, ending="y = Relu(c)"):
    """Its wide maps take 19 MB an image, which is more than any core's cache."""
    return model(
        f"""bottleneck (float[batch, 8, height, width] x) => (float[n, c, h, w] y) {{
            a = Conv(x, expand)
            wide = Relu(a)
            b = Conv<pads = [1, 2, 1, 0], strides = [{stride}, {stride}], group = 96>(wide, mix)
            gated = Sigmoid(b)
            c = Conv(gated, project)
            {ending}
        }}""",
        **random_weights(expand=(96, 8, 1, 1), mix=(96, 1, 3, 3), project=(8, 96, 1, 1)),
    )


def dense_block():
    """Each join extends the last, and one of its parts has another reader."""
    return model(
        """dense (float[batch, 5, height, width] x) => (float[n, c, h, w] y, float[n, d, h, w] z) {
            a = Conv<pads = [1, 1, 1, 1]>(x, ka)
            b = Conv<pads = [1, 1, 1, 1]>(a, kb)
            r = Relu(b)
            ab = Concat<axis = 1>(a, r)
            c = Conv(ab, kc)
            t = Tanh(c)
            abc = Concat<axis = 1>(a, r, t)
            d = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(t)
            all = Concat<axis = 1>(abc, d, x, d)
            y = Conv(all, ky)
            z = Conv(r, kz)
        }""",
        **random_weights(
            ka=(16, 5, 3, 3),
            kb=(32, 16, 3, 3),
            kc=(7, 48, 1, 1),
            ky=(9, 74, 1, 1),
            kz=(3, 32, 1, 1),
        ),
    )


def recurrent():
    return model(
        """recurrent (float[steps, batch, 6] x) => (float[steps, 2, batch, 20] y) {
            y = LSTM<hidden_size = 20, direction = "bidirectional">(x, w, r)
        }""",
        **random_weights(w=(2, 80, 6), r=(2, 80, 20)),
    )


CASES = {
    "bands of rows": (bottleneck, (1, 8, 223, 221)),
    "bands under a stride": (lambda: bottleneck(stride=2), (1, 8, 222, 225)),
    "bands of images": (bottleneck, (37, 8, 35, 38)),
    "bands with a residual": (lambda: bottleneck(ending="y = Add(c, x)"), (3, 8, 130, 127)),
    "bands of a result that is kept": (
        lambda: bottleneck(ending="m = ReduceMax<axes = [1]>(gated)  y = Mul(c, m)"),
        (2, 8, 150, 161),
    ),
    "joins": (dense_block, (2, 5, 19, 22)),
    "picked rows": (recurrent, (7, 3, 6)),
}


@pytest.mark.parametrize("name", CASES)
def test_a_plan_gives_the_bits_of_its_launches_on_any_threads(name):
    make, shape = CASES[name]
    proto, inputs = make(), {"x": normal(*shape)}
    tape = spool.compile(proto)
    # A call that is watched goes a launch at a time.
    expected = spool.Session(tape, threads=1, trap_nan=True).run(None, inputs)
    assert_close(expected, onnx_runtime(proto).run(None, inputs), 2e-5)
    for threads in 1, 2, 3, 7:
        results = spool.Session(tape, threads=threads).run(None, inputs)
        for ours, theirs in zip(results, expected, strict=True):
            np.testing.assert_array_equal(ours, theirs)


def test_maps_that_go_in_bands_never_exist_whole(folder):
    onnx.save(bottleneck(), "it.onnx")
    sizes = ("--dim", "height=224", "--dim", "width=224")
    report = json.loads(cli("profile", "it.onnx", *sizes, "--calls", 1, "--json").stdout)
    assert report["peak_tensor_bytes"] < 224 * 224 * 96 * 4 / 2
