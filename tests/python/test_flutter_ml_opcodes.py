"""Each of flutter_ml's opcodes against its formula, alone and in random chains."""

import os
import random
from itertools import product

import numpy as np
import pytest
from numpy import inf, nan

import spool
from bench.flutter_ml_client import Engine, Op, encode
from flutter_ml_calls import check_run, load
from flutter_ml_formulas import LABELS
from support import GPUS, normal

ALL_ON_GPUS = bool(os.getenv("SPOOL_TEST_ALL_ON_GPUS"))


def f32(*values):
    return np.array(values, np.float32)


def positive(*shape):
    return abs(normal(*shape)) + np.float32(0.25)


def whole(count, *shape):
    return np.float32(np.random.default_rng(shape).integers(count, size=shape))


def both(forward, backward, x, y, *rest):
    """For a pair whose operands are `x, y, ...` and `dy, dx, ...`."""
    return [(forward, x, y, *rest), (backward, y, x, *rest)]


def conv(x, w, y, *geometry):
    return [
        (Op.CONV2D_MULTI_FORWARD, x, w, y[:1], y, *geometry),
        (Op.CONV2D_MULTI_BACKWARD_INPUT, y, w, x, *geometry),
        (Op.CONV2D_MULTI_BACKWARD_WEIGHT, x, y, w, y[:1], *geometry),
    ]


def plain_conv(x, k, y):
    return [
        (Op.CONV2D_FORWARD, x, k, y),
        (Op.CONV2D_BACKWARD_INPUT, y, k, x),
        (Op.CONV2D_BACKWARD_KERNEL, x, y, k),
    ]


def batch_norm(forward, backward, x):
    c, variance = x[:1], positive(x[0])
    return [
        *((forward, x, c, c, c, variance, x, c, c, 0.8, 0.01, mode) for mode in (True, False)),
        (backward, x, x, c, c, c, x, c, c),
    ]


def row_norms(x):
    r, c = x[:1], x[1:]
    weights = [(c, False), (c, True), ("", False), ("", True)]
    return [
        (Op.LAYER_NORM_FORWARD, x, c, c, x, r, r, 0.01),
        (Op.LAYER_NORM_BACKWARD, x, x, c, r, r, x, c, c),
        *((Op.RMS_NORM_FORWARD, x, w, x, r, 0.01, plus_one) for w, plus_one in weights),
        *((Op.RMS_NORM_BACKWARD, x, x, w, r, x, w, plus_one) for w, plus_one in weights),
    ]


def rope(x, table, *sizes):
    return [(op, x, table, table, x, *sizes) for op in (Op.ROPE_FORWARD, Op.ROPE_BACKWARD)]


def embedding(ids, table):
    y = (*ids.shape, table[1])
    return [(Op.EMBEDDING_FORWARD, ids, table, y), (Op.EMBEDDING_BACKWARD, y, ids, table)]


def cross_entropy(logits, labels):
    return [
        (Op.CROSS_ENTROPY_FORWARD, logits, labels, labels.shape),
        (Op.CROSS_ENTROPY_BACKWARD, labels.shape, logits, labels, logits.shape),
    ]


def bce(pred, target):
    return [
        (Op.BCE_LOSS_FORWARD, pred, target, ()),
        (Op.BCE_LOSS_BACKWARD, (), pred, target, pred.shape),
    ]


def adam(shape, step, decay):
    v = positive(*shape)
    return (Op.ADAM_UPDATE, shape, shape, shape, v, 0.3, 0.9, 0.999, 0.01, step, decay)


UNARY = [
    *(Op.COPY, Op.ADD_INTO, Op.SUBTRACT_INTO, Op.EXP_ELEMENTWISE, Op.LOG_ELEMENTWISE),
    *(Op.ABS_ELEMENTWISE, Op.SQRT_ELEMENTWISE, Op.RELU, Op.SIGMOID, Op.TANH, Op.GELU_FORWARD),
]
BINARY = [
    *(Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.MULTIPLY_BACKWARD, Op.DIVIDE, Op.EXP_BACKWARD),
    *(Op.LOG_BACKWARD, Op.ABS_BACKWARD, Op.SQRT_BACKWARD, Op.RELU_BACKWARD, Op.SIGMOID_BACKWARD),
    *(Op.TANH_BACKWARD, Op.GELU_BACKWARD, Op.DROPOUT_BACKWARD),
]
SCALED = [Op.ADD_SCALAR, Op.SCALE_MATRIX, Op.SCALE_MATRIX_BACKWARD, Op.SGD_UPDATE]
M, WIDE, SQUARE, CUBE = (3, 5), (19, 67), (4, 4), (2, 3, 4)  # WIDE ends in a partial vector.
KINKS = f32(-30, -1, -0.5, -1e-8, -0.0, 0, 1e-8, 1e-7, 2e-7, 0.5, 1, 30)
K = KINKS.shape
HOLES = f32(nan, nan, -inf, -inf, nan, -2, 1, nan, -inf, nan)

# An opcode, then its operands. A tuple is a random tensor of that shape, so that no destination
# starts as zeros, and a string is the earlier operand with that label.
ROWS = [
    *((op, WIDE, WIDE) for op in UNARY),
    *((op, KINKS, K) for op in UNARY),
    *((op, (), ()) for op in UNARY),
    *((op, CUBE, LABELS[op][0]) for op in UNARY),
    *((op, WIDE, WIDE, WIDE) for op in BINARY),
    *((op, KINKS, KINKS, K) for op in (Op.RELU_BACKWARD, Op.GELU_BACKWARD)),
    (Op.RELU_BACKWARD, KINKS, K, K),
    *((op, K, KINKS, K) for op in (Op.LOG_BACKWARD, Op.ABS_BACKWARD, Op.SQRT_BACKWARD)),
    *((op, CUBE, (24,), (6, 4)) for op in BINARY),
    *((op, M, LABELS[op][0], LABELS[op][0]) for op in BINARY),
    *((op, shape, shape, -1.5) for shape in (WIDE, (), CUBE) for op in SCALED),
    (Op.COPY, CUBE, (4, 6)),
    (Op.COPY, (), (1, 1)),
    *((op, f32(-200, -89, 89, 200), (4,)) for op in (Op.SIGMOID, Op.TANH, Op.GELU_FORWARD)),
    *((op, f32(nan, 2), (2,)) for op in (Op.LOG_ELEMENTWISE, Op.SQRT_ELEMENTWISE)),
    *((Op.FILL, y, 2.5) for y in (WIDE, (), HOLES)),
    *((Op.ZERO_GRAD, y) for y in (WIDE, (), HOLES)),
    (Op.DIVIDE, f32(1, -1, 0, 1), f32(0, 0, 0, 1e-20), (4,)),
    (Op.DIVIDE_BACKWARD, WIDE, WIDE, WIDE, WIDE, WIDE),
    (Op.DIVIDE_BACKWARD, positive(*M), "a", M, M, "da"),
    (Op.DIVIDE_BACKWARD, M, positive(*M), M, M, "da"),
    *((Op.POW_ELEMENTWISE, positive(*WIDE), WIDE, p) for p in (1.7, 0.5, -0.5)),
    *((Op.POW_ELEMENTWISE, KINKS, K, p) for p in (0.0, 1.0, 2.0, 3.0, 1.5)),
    (Op.POW_ELEMENTWISE, M, M, -3.0),
    *((Op.POW_BACKWARD, WIDE, positive(*WIDE), WIDE, p) for p in (1.7, 0.5, 0.0)),
    *((Op.POW_BACKWARD, K, KINKS, K, p) for p in (1.0, 2.0, 3.0)),
    *((Op.CLAMP_ELEMENTWISE, x, x.shape, -0.5, 1.0) for x in (KINKS, normal(*WIDE), HOLES)),
    (Op.CLAMP_ELEMENTWISE, M, M, 1.0, -1.0),
    *((Op.CLAMP_BACKWARD, K, KINKS, K, lo, hi) for lo, hi in [(-0.5, 1.0), (1.0, -1.0)]),
    # Matrices.
    (Op.MATMUL, WIDE, (67, 35), (19, 35), False, False, 0.5, -2.0, True),
    *(
        (Op.MATMUL, (5, 3) if ta else M, (2, 5) if tb else (5, 2), (3, 2), ta, tb, 1.0, beta, False)
        for ta, tb, beta in product((False, True), (False, True), (0.0, 1.0))
    ),
    (Op.MATMUL, (2, 3), M, HOLES, False, False, 2.0, 0.0, True),
    (Op.MATMUL, M, (5,), (3,), False, False, 1.0, 0.0, False),
    (Op.MATMUL, M, (3,), (5,), True, False, 1.0, 1.0, False),
    (Op.MATMUL, (3,), (5,), M, False, True, 1.0, 1.0, False),
    (Op.MATMUL, (5,), (5,), (), True, False, 1.0, 0.0, False),
    (Op.MATMUL, SQUARE, "a", "a", False, True, 1.0, 1.0, True),
    (Op.TRANSPOSE, WIDE, WIDE[::-1]),
    (Op.TRANSPOSE, SQUARE, "x"),
    (Op.BROADCAST_ADD, WIDE, (67,), "a"),
    *((Op.BROADCAST_ADD, M, b, M) for b in [(), (1,), (1, 1), (5,), (1, 5), (3,), (1, 3), (3, 1)]),
    *((Op.BROADCAST_ADD, SQUARE, b, SQUARE) for b in [(4,), (1, 4), (4, 1)]),
    (Op.BROADCAST_ADD, (15,), (5,), M),
    (Op.MATMUL_BIAS_RELU_FORWARD, (19, 9), (9, 67), (67,), WIDE, WIDE),
    (Op.MATMUL_BIAS_RELU_FORWARD, (1, 3), (3, 1), (1,), (1, 1), (1, 1)),
    *((Op.SOFTMAX_FORWARD, x, x) for x in (WIDE, (7,), (3, 1))),
    (Op.SOFTMAX_FORWARD, f32([1000, 999, -inf], [-10000, -10000, -10000]), "x"),
    *((Op.SOFTMAX_BACKWARD, x, x, x) for x in (WIDE, (7,))),
    # Losses and optimizers.
    *((Op.MSE_LOSS_FORWARD, x, x, loss) for x, loss in [(WIDE, ()), ((7,), (1,)), ((), ())]),
    (Op.MSE_LOSS_BACKWARD, (), M, M, M),
    (Op.MSE_LOSS_BACKWARD, M, M, M, ()),  # The older order.
    *((Op.MSE_LOSS_BACKWARD, a, (1,), (1,), b) for a, b in product([(), (1,)], repeat=2)),
    *bce(1 / (1 + positive(*WIDE)), whole(2, *WIDE)),
    *bce(f32(-1, 0, 1e-9, 1e-8, 0.5, 0), f32(1, 1, 1, 1, 0.3, 0)),
    *bce(f32(1, 2, 1, 0.9999), f32(0, 0.5, 1, 0)),
    *(adam(WIDE, 3, 0.5), adam(M, 1, 0.0), adam(M, 100_000, 0.0), adam((), 2, 0.5)),
    (Op.ADAM_UPDATE, (2,), f32(0, 1e-6), f32(0, 0), f32(0, 0), 0.1, 0.9, 0.999, 1e-7, 1, 0.0),
    (Op.ADAM_UPDATE, M, M, M, positive(*M), 0.1, 0.0, 0.0, 1e-7, 2, 0.0),
    *((Op.CLIP_GRAD_VALUE, g, limit) for g, limit in [(WIDE, 0.5), (KINKS, -0.5), (HOLES, 1.5)]),
    # Reductions and embeddings.
    *both(Op.SUM_REDUCE, Op.SUM_REDUCE_BACKWARD, positive(*WIDE), ()),
    *both(Op.SUM_REDUCE, Op.SUM_REDUCE_BACKWARD, CUBE, (1,)),
    *both(Op.SUM_REDUCE, Op.SUM_REDUCE_BACKWARD, (), ()),
    *((Op.SUM_REDUCE_COLUMNS, WIDE, y) for y in [(67,), (1, 67)]),
    *((Op.SUM_REDUCE_ROWS, WIDE, y) for y in [(19,), (19, 1), (67,), (1, 67), (4,)]),
    *embedding(f32(2, 0, -1, 2, 3, 1.9, -0.5, 2.99), M),
    *embedding(f32(1e10, -1e10, inf, -inf, nan, 1), M),
    *embedding(whole(19, 4, 9), WIDE),
    *embedding(np.array(1, np.float32), M),
    # Slicing and joining.
    *(
        row
        for pair in [(Op.SLICE_ROW, Op.SLICE_ROW_BACKWARD), (Op.LOAD_SAMPLE, Op.STORE_SAMPLE)]
        for rest in [(WIDE, (67,), 18), (M, (1, 5), 0), (CUBE, (3, 4), 1), ((7,), (), 4)]
        for row in both(*pair, *rest)
    ),
    *both(Op.SLICE_ROW, Op.SLICE_ROW_BACKWARD, (7,), (3,), 1),
    *both(Op.SLICE_COLUMN, Op.SLICE_COLUMN_BACKWARD, WIDE, (19, 33), 2, 35),
    *both(Op.SLICE_COLUMN, Op.SLICE_COLUMN_BACKWARD, M, M, 0, 5),
    *both(Op.SLICE_COLUMN, Op.SLICE_COLUMN_BACKWARD, M, (3, 1), 4, 5),
    *both(Op.STACK_ROWS, Op.STACK_ROWS_BACKWARD, [(5,), (5,), (5,)], M, 0),
    *both(Op.STACK_ROWS, Op.STACK_ROWS_BACKWARD, [(), (2, 4), (15,)], CUBE, 1),
    *both(Op.STACK_ROWS, Op.STACK_ROWS_BACKWARD, [(5,), (5,), "pieces0"], M, 0),
    *both(Op.STACK_ROWS, Op.STACK_ROWS_BACKWARD, [(5,)], (1, 5), 0),
    (Op.CONCATENATE, M, (3, 2), (3, 7), 1),
    (Op.CONCATENATE, (3,), (67,), (70,), 0),
    (Op.CONCATENATE, CUBE, (1, 3, 4), (3, 3, 4), 0),
    (Op.CONCATENATE, M, "a", (3, 10), 1),
    (Op.CONCATENATE_BACKWARD, (3, 7), M, (3, 2), 1, 5),
    (Op.CONCATENATE_BACKWARD, (3, 3, 4), CUBE, (1, 3, 4), 0, 2),
    (Op.CONCATENATE_BACKWARD, (3, 10), M, "da", 1, -9),
    *both(Op.PAD2D, Op.PAD2D_BACKWARD, M, (6, 12), 1, 2, 3, 4),
    *both(Op.PAD2D, Op.PAD2D_BACKWARD, M, (6, 7), 0, 99, 2, 99),
    (Op.PAD2D, M, (3, 4), 1, 0, 2, 0),
    # Convolution and pooling.
    *plain_conv((6, 19), (2, 3), (5, 17)),
    *plain_conv(M, M, (1, 1)),
    *conv((2, 7, 9), (3, 2, 6), (3, 4, 3), 2, 3, 3, 2, 1, 0, 2, 3),
    *conv((5, 6), (2, 1, 9), (2, 5, 6), 1, 2, 3, 3, 1, 1, 1, 1),
    *conv((2, 6, 6), (2, 8, 4), (2, 5, 5), 2, 2, 4, 4, 1, 1, 1, 1),
    *conv((2, 6, 8), (16,), (2, 2, 3), 2, 2, 2, 2, 0, 0, 3, 3),
    *conv((1, 4, 4), (1, 2, 2), (1, 4, 4), 1, 1, 2, 2, 0, 0, 1, 1),
    *conv((3, 5, 7), (19, 3, 1), (19, 5, 7), 3, 19, 1, 1, 0, 0, 1, 1),
    *both(Op.IM2COL, Op.COL2IM, (5, 7), (6, 20), 2, 3),
    *both(Op.IM2COL, Op.COL2IM, (2, 4, 5), (12, 8), 3, 2),
    *(
        (op, x, y, y, size, stride)
        for op, x, y, size, stride in [
            (Op.MAX_POOL_1D_FORWARD, whole(3, 67), (33,), 3, 2),
            (Op.MAX_POOL_1D_FORWARD, (11,), (3,), 2, 4),
            (Op.MAX_POOL_1D_FORWARD, -positive(7), (5,), 3, 2),
            (Op.MAX_POOL_1D_FORWARD, HOLES, (5,), 2, 2),
            (Op.MAX_POOL_2D_FORWARD, whole(3, *WIDE), (9, 33), 3, 2),
            (Op.MAX_POOL_2D_FORWARD, (5, 7), (2, 3), 2, 2),
            (Op.MAX_POOL_2D_FORWARD, -positive(*M), (3, 4), 2, 2),
            (Op.MAX_POOL_2D_FORWARD, np.stack([HOLES, HOLES]), (1, 5), 2, 2),
        ]
    ),
    (Op.MAX_POOL_1D_BACKWARD, (6,), f32(1, 1, -1, 6, 0, 2.9), (7,)),
    (Op.MAX_POOL_2D_BACKWARD, (2, 3), f32([14, 3, 3], [-1, 0, -7]), M),
    (Op.MAX_POOL_2D_BACKWARD, WIDE, whole(15, *WIDE), M),
    *both(Op.AVG_POOL_2D_FORWARD, Op.AVG_POOL_2D_BACKWARD, WIDE, (9, 33), 3, 2),
    *both(Op.AVG_POOL_2D_FORWARD, Op.AVG_POOL_2D_BACKWARD, (6, 9), (2, 3), 2, 3),
    *both(Op.AVG_POOL_2D_FORWARD, Op.AVG_POOL_2D_BACKWARD, M, (3, 4), 2, 2),
    *both(Op.GLOBAL_AVG_POOL_FORWARD, Op.GLOBAL_AVG_POOL_BACKWARD, WIDE, (67,)),
    # Normalization and dropout.
    *batch_norm(Op.BATCH_NORM_1D_FORWARD, Op.BATCH_NORM_1D_BACKWARD, (67,)),
    *batch_norm(Op.BATCH_NORM_2D_FORWARD, Op.BATCH_NORM_2D_BACKWARD, (3, 5, 7)),
    *batch_norm(Op.BATCH_NORM_2D_FORWARD, Op.BATCH_NORM_2D_BACKWARD, (2, 1, 1)),
    *row_norms(WIDE),
    *row_norms(SQUARE),
    (Op.LAYER_NORM_FORWARD, np.ones(SQUARE), (4,), (4,), SQUARE, (4,), (4,), 1e-12),
    (Op.LAYER_NORM_FORWARD, whole(9, *SQUARE) + 4096, (4,), (4,), SQUARE, (4,), (4,), 1e-12),
    *((Op.DROPOUT_FORWARD, WIDE, WIDE, WIDE, 0.3, seed) for seed in (-7, 0, 2**31 - 1)),
    *((Op.DROPOUT_FORWARD, CUBE, "x", CUBE, rate, 5) for rate in (0.0, 0.9)),
    (Op.DROPOUT_FORWARD, np.full(20, inf), (20,), (20,), 0.5, 1),
    # Markov chains.
    (Op.MARKOV_COUNT, whole(3, 67), (9, 3), 2, 3),
    (Op.MARKOV_COUNT, whole(2, 30) + 0.5, (8, 2), 3, 2),
    (Op.MARKOV_COUNT, f32(1, 0), (4, 2), 2, 2),
    (Op.MARKOV_NORMALIZE, f32([1, 3, 0], [0, 0, 0], [1, -4, 2], [-1, 2, 1]), (4, 3), 4, 3),
    (Op.MARKOV_NORMALIZE, whole(5, *WIDE), "counts", 19, 67),
    (Op.MARKOV_PREDICT, whole(3, 11, 2), (9, 3), (11, 3), 2, 3),
    (Op.MARKOV_PREDICT, f32([1.5], [0]), (2, 2), (2, 2), 1, 2),
    # Transformers.
    *both(Op.CAUSAL_MASK_FORWARD, Op.CAUSAL_MASK_BACKWARD, (6, 5, 5), (30, 5), 2, 3, 5),
    *both(Op.CAUSAL_MASK_FORWARD, Op.CAUSAL_MASK_BACKWARD, f32([1, nan], [2, 3]), (2, 2), 1, 1, 2),
    *rope((2, 5, 18), (5, 3), 2, 5, 3, 6),
    *rope((3, 8), (7, 4), 1, 3, 2, 4),
    *rope((3, 10), (3, 5), 1, 3, 2, 5),
    *rope((2, 1), (2, 1), 1, 2, 1, 1),
    (Op.ROPE_FORWARD, (3, 4), (3, 2), (3, 2), "x", 1, 3, 1, 4),
    *cross_entropy(normal(*WIDE), whole(67, 19)),
    *cross_entropy(f32([500, -500, 0], [-inf, 1, 2]), f32(1, 2.7)),
    (Op.ARGMAX_FORWARD, whole(9, *WIDE), (19,)),
    (Op.ARGMAX_FORWARD, f32([-3, -1, -1], [-inf, -inf, -inf], [0, 1, inf]), (3,)),
]


def cases():
    """Compiling for a GPU is slow, so those take each opcode's first row and every eighth other."""
    counts = dict.fromkeys(Op, 0)
    for index, (op, *operands) in enumerate(ROWS):
        for device in spool.devices():
            if device not in GPUS or ALL_ON_GPUS or counts[op] == 0 or index % 8 == 0:
                yield pytest.param(device, op, operands, id=f"{device}-{op.name}-{counts[op]}")
        counts[op] += 1


@pytest.mark.parametrize(("device", "op", "operands"), list(cases()))
def test_an_opcode_follows_its_formula(device, op, operands):
    tensors = {}

    def place(label, operand):
        if isinstance(operand, list):
            return [place(f"{label}{index}", each) for index, each in enumerate(operand)]
        if isinstance(operand, tuple):
            operand = normal(*operand, seed=len(tensors) + 1)
        if not isinstance(operand, np.ndarray | np.float32):
            return operand
        tensors[label] = operand
        return label

    tape = encode(op, *(place(*pair) for pair in zip(LABELS[op], operands, strict=True)))
    with Engine(device, threads=1) as engine:
        load(engine, tensors)
        check_run(engine, tape)


def test_every_opcode_has_a_row():
    assert {op for op, *_ in ROWS} == set(Op)


# A letter draws a tensor: m a matrix, v a vector, s a scalar, and f a matrix or any tensor of its
# size. Capitals draw those that must differ, since the order within one instruction is not defined.
# Nothing here has a jump, where rounding could choose the other side.
LINKS = [
    *[(Op.COPY, "ff")] * 5,
    *[(Op.ZERO_GRAD, "f"), (Op.FILL, "f", 0.5), (Op.ADD_INTO, "ff")] * 2,
    *((op, "fff") for op in (Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.MULTIPLY_BACKWARD)),
    *((op, "ff") for op in (Op.SUBTRACT_INTO, Op.TANH, Op.RELU)),
    *((op, "ff", s) for op in SCALED for s in (1.0, -0.5)),
    *((op, "vv") for op in (Op.COPY, Op.ADD_INTO, Op.SIGMOID)),
    (Op.ZERO_GRAD, "v"),
    (Op.CLIP_GRAD_VALUE, "f", 0.75),
    *((Op.MATMUL, "mmm", flip, not flip, 0.25, float(flip), True) for flip in (False, True)),
    (Op.MATMUL, "mmm", False, False, 1.0, 1.0, True),
    (Op.MATMUL, "mvv", False, False, 0.25, 0.0, False),
    (Op.MATMUL_BIAS_RELU_FORWARD, "MMvMM"),
    (Op.TRANSPOSE, "mm"),
    (Op.SOFTMAX_FORWARD, "mm"),
    (Op.BROADCAST_ADD, "mvm"),
    (Op.BROADCAST_ADD, "msm"),
    *((op, "mv") for op in (Op.SUM_REDUCE_COLUMNS, Op.SUM_REDUCE_ROWS)),
    (Op.SUM_REDUCE, "vs"),
    (Op.SUM_REDUCE_BACKWARD, "sf"),
    (Op.MSE_LOSS_BACKWARD, "smmm"),
    *((Op.SLICE_ROW, "fv", row) for row in (0, 2)),
    *((Op.SLICE_ROW_BACKWARD, "vf", row) for row in (0, 2)),
    (Op.SLICE_ROW, "ff", 0),
    (Op.PAD2D, "MM", 1, 0, 1, 0),
    (Op.LAYER_NORM_FORWARD, "MVVMVV", 1.0),
    (Op.DROPOUT_FORWARD, "MMM", 0.25, 3),
]


def random_link(rng, pools):
    op, kinds, *scalars = rng.choice(LINKS)
    distinct = {kind.upper(): rng.sample(names, len(names)) for kind, names in pools.items()}
    names = [distinct[kind].pop() if kind.isupper() else rng.choice(pools[kind]) for kind in kinds]
    return encode(op, *names, *scalars)


def seeds(device):
    return range(3 if device in GPUS and not ALL_ON_GPUS else 40)


@pytest.mark.parametrize(("device", "seed"), [(d, s) for d in spool.devices() for s in seeds(d)])
def test_chains_that_overwrite_their_own_operands(device, seed):
    """A buffer that is reused in place, or shared after a copy, must not show in another tensor."""
    rng, n = random.Random(seed), (4, 4, 18)[seed % 3]
    shapes = {f"m{index}": (n, n) for index in range(4)} | {"f0": (n * n,), "f1": (2, n // 2, n)}
    shapes |= {f"v{index}": (n,) for index in range(4)} | {"s0": (), "s1": ()}
    pools = {kind: [name for name in shapes if name[0] == kind] for kind in "mvsf"}
    pools["f"] += pools["m"]
    tapes = [b"".join(random_link(rng, pools) for _ in range(count)) for count in (2, 5, 12)]
    if seed % 4 == 3:  # A long tape is compiled in pieces. Clipping keeps its numbers small.
        clip = b"".join(encode(Op.CLIP_GRAD_VALUE, name, 1.0) for name in shapes)
        tapes.append(b"".join(random_link(rng, pools) + clip * (i % 9 == 0) for i in range(160)))
    with Engine(device, threads=1 + seed % 2) as engine:
        for turn, tape in enumerate(rng.sample(tapes * 3, len(tapes) * 3)):
            for index, (name, shape) in enumerate(shapes.items()):
                # Most tensors stay as the last tape left them, but large ones would lose accuracy.
                if turn == 0 or rng.random() < 0.1 or abs(engine.retrieve(name)).max() > 4:
                    engine.load(name, normal(*shape, seed=100 * turn + index) / 2)
            check_run(engine, tape)
