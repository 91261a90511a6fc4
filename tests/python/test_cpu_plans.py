"""What `cpu` does across launches: bands, joins in place, picked rows and sparse gradients."""

import json

import numpy as np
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


def joined(ending):
    return model(
        f"""joined (float[batch, 4, height, width] x) => (float[n, c, h, w] y) {{
            a = Conv(x, ka)  b = Conv(x, kb)  ab = Concat<axis = 1>(a, b)  c = Conv(ab, kc)
            {ending}
        }}""",
        **random_weights(ka=(40, 4, 1, 1), kb=(24, 4, 1, 1), kc=(2, 64, 1, 1)),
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
    "a sum over a joined part": (
        lambda: joined("s = ReduceMean<axes = [1, 2, 3]>(a)  y = Mul(c, s)"),
        (2, 4, 19, 22),
    ),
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


def separable(stride):
    """With a batch norm after each convolution."""
    norms = {f"{what}{i}": normal(64, seed=i) ** 2 + 0.5 for what in "sbmv" for i in (1, 2)}
    return model(
        f"""separable (float[batch, 8, height, width] x) => (float[batch, 3] logits) {{
            a = Conv(x, expand)
            n1, mean1, var1 = BatchNormalization<training_mode = 1>(a, s1, b1, m1, v1)
            r = Relu(n1)
            b = Conv<pads = [1, 1, 1, 1], strides = [{stride}, {stride}], group = 64>(r, mix)
            n2, mean2, var2 = BatchNormalization<training_mode = 1>(b, s2, b2, m2, v2)
            pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(n2)
            c = Conv(pooled, project)
            logits = ReduceMean<axes = [2, 3], keepdims = 0>(c)
        }}""",
        **random_weights(expand=(64, 8, 1, 1), mix=(64, 1, 3, 3), project=(3, 64, 1, 1)),
        **norms,
    )


def embedding(rows=3001, width=5):
    return model(
        """embedding (int64[batch, 9] x) => (float[batch, 3] logits) {
            found = Gather(table, x)
            mean = ReduceMean<axes = [1], keepdims = 0>(found)
            logits = Gemm<transB = 1>(mean, w)
        }""",
        **random_weights(table=(rows, width), w=(3, width)),
    )


IDS = np.random.default_rng(0).integers(-40, 40, (12, 9)) ** 3 % 6002 - 3001
STEPS = {
    "sums of single images": (lambda: separable(2), normal(24, 8, 18, 20), spool.SGD(0.1)),
    "sums of small images": (lambda: separable(1), normal(131, 8, 7, 6), spool.SGD(0.1)),
    "sums of few images": (lambda: separable(2), normal(3, 8, 50, 44), spool.SGD(0.1)),
    "embeddings under Adam": (embedding, IDS, spool.AdamW(0.1)),
    "embeddings under SGD": (embedding, IDS, spool.SGD(0.1)),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_step_gives_the_bits_of_its_launches_on_any_threads(name):
    make, x, optimizer = STEPS[name]

    def weights(**options):
        trainer = spool.Trainer(make(), optimizer=optimizer, **options)
        for _ in range(2):
            trainer.step({"x": x}, np.arange(len(x)) % 3)
        return list(trainer.parameters().values())

    expected = weights(threads=1, trap_nan=True)
    assert_close(expected, weights(device="reference", clip_value=1e9))  # That makes it dense.
    for threads in 1, 2, 3, 7:
        for ours, theirs in zip(weights(threads=threads), expected, strict=True):
            np.testing.assert_array_equal(ours, theirs)


def test_a_row_that_is_read_often_gets_the_sum_of_its_shares():
    def table(**options):
        trainer = spool.Trainer(embedding(), optimizer=spool.SGD(1e-3), **options)
        trainer.step({"x": np.full((2000, 9), 7)}, np.zeros(2000, np.int64))
        return trainer.parameters()["table"]

    np.testing.assert_array_equal(table(), table(clip_value=1e9))


def peak_bytes(tape, *options, **sizes):
    tape.save("it.tape")
    dims = [word for name, size in sizes.items() for word in ("--dim", f"{name}={size}")]
    report = cli("profile", "it.tape", *options, *dims, "--calls", 1, "--json")
    return json.loads(report.stdout)["peak_tensor_bytes"]


@pytest.mark.parametrize("optimizer", [spool.AdamW(), spool.SGD()], ids=["AdamW", "SGD"])
def test_the_gradient_of_embeddings_is_never_made_whole(optimizer, folder):
    tape = spool.Trainer(embedding(4000, 64), optimizer=optimizer).tape
    assert peak_bytes(tape, "--function", "step") < 4000 * 64 * 4 / 10


def test_maps_that_go_in_bands_never_exist_whole(folder):
    assert peak_bytes(spool.compile(bottleneck()), height=224, width=224) < 224**2 * 96 * 4 / 2


def test_joined_parts_take_no_memory_of_their_own(folder):
    tape = spool.compile(joined("y = Relu(c)"))
    assert peak_bytes(tape, height=20, width=20) < 20**2 * 64 * 4 * 1.5


def test_a_picked_row_is_not_copied(folder):
    proto = model(
        """picked (float[3, 50000] x, int64 i) => (float y) {
            row = Gather(x, i)  y = ReduceSum<keepdims = 0>(row)
        }"""
    )
    assert peak_bytes(spool.compile(proto)) < 50000


def test_a_sum_over_a_broadcast_has_no_groups_that_outweigh_its_operands(folder):
    inputs = {"x": "f32[64, 4, 256, 1]", "y": "f32[64, 4, 1, 256]"}
    tape = spool.compile(lambda x, y: spool.sum(abs(x - y), (0, 1)), inputs=inputs)
    assert peak_bytes(tape) < 256**2 * 4 * 4
