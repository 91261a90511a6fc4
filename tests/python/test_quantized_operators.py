"""Quantised operators, ONNX's and ONNX Runtime's, with free sizes."""

import ml_dtypes
import numpy as np
import pytest

import spool
from graphs import BATCH, PAST, TOKENS, Fed, Node, fed
from support import normal

U8, I8 = np.uint8, np.int8


def codes(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


def scales(*shape):
    return np.asarray((abs(normal(*shape)) + 0.5) / 100, np.float32)


def tensor(dtype, *shape, scale=0.0213):
    """Codes, a scale and a zero point."""
    return Fed(codes(dtype, *shape)), np.float32(scale), dtype(101 if dtype is U8 else -9)


def microsoft(operator, *inputs, **attributes):
    return Node(f"com.microsoft.{operator}", *inputs, **attributes)


def linear_conv(image, filters, **attributes):
    # ONNX Runtime's products of u8 by i8 saturate on some processors, so these are u8 by u8.
    weights = codes(U8, *filters), scales(filters[0]), U8(120)
    bias = codes(np.int16, filters[0]).astype(np.int32)
    result = np.float32(0.31), U8(128)
    return Node("QLinearConv", *tensor(U8, *image), *weights, *result, bias, **attributes)


def n_bits(depth, bits, block, zeros=None, bias=None):
    blocks = -(-depth // block)
    weights = codes(U8, 20, blocks, block * bits // 8), scales(20 * blocks)
    zero = {None: None, U8: codes(U8, 20 * -(-blocks * bits // 8)), float: normal(20, blocks) + 7}
    inputs = fed(BATCH, TOKENS, depth), *weights, zero[zeros], None, bias
    return microsoft(
        "MatMulNBits", *inputs, K=depth, N=20, bits=bits, block_size=block, tolerance=1e-4
    )


def gather_blocks(table, scale, zero=None, **attributes):
    indices = Fed([[0, -1, 2], [1, 1, 3]])
    return microsoft(
        "GatherBlockQuantized", table, indices, scale, zero, block_size=16, **attributes
    )


WEIGHTS = codes(U8, 20, 24)
COLUMNS = scales(24), codes(U8, 24)
RESULT = np.float32(0.0371), U8(90)
INT4 = ml_dtypes.int4

AGREE = [
    Node("QuantizeLinear", fed(2, BATCH, 4), Fed(scales(BATCH)), Fed(codes(I8, BATCH))),
    Node("QuantizeLinear", Fed(np.float32([0.5, 1.5, -2.5, 1e9, -np.inf])), np.float32(1), I8(1)),
    Node("QuantizeLinear", fed(2, TOKENS), scales(2, 2), codes(U8, 2, 2), block_size=4),
    Node("DequantizeLinear", Fed(codes(I8, PAST, 2)), scales(4, 2), block_size=2, axis=0),
    Node("DequantizeLinear", Fed(codes(np.int32, BATCH, 4)), scales(4), axis=-1),
    Node("DynamicQuantizeLinear", fed(BATCH, TOKENS), outputs=3),
    Node("DynamicQuantizeLinear", Fed(np.zeros(4, np.float32)), outputs=3),
    Node("DynamicQuantizeLinear", fed(0, 4), outputs=3),
    Node("MatMulInteger", Fed(codes(U8, BATCH, TOKENS, 20)), WEIGHTS, Fed(U8(7)), COLUMNS[1]),
    Node(
        "QLinearMatMul", *tensor(U8, BATCH, TOKENS, 20), WEIGHTS, *COLUMNS, np.float32(0.3), U8(90)
    ),
    Node(
        "ConvInteger",
        *(Fed(codes(U8, BATCH, 64, 12, 12)), codes(U8, 64, 64, 3, 3), Fed(U8(200))),
        pads=[1, 1, 1, 1],
    ),
    Node("ConvInteger", Fed(codes(U8, 1, 128, PAST)), codes(U8, 4, 64, 6), U8(3), U8(9), group=2),
    linear_conv(
        (BATCH, 4, PAST, 9), (6, 4, 3, 2), strides=[2, 1], dilations=[1, 2], pads=[1, 0, 2, 1]
    ),
    linear_conv((1, 8, PAST, TOKENS), (8, 1, 3, 3), group=8, auto_pad="SAME_UPPER"),
    linear_conv((1, 2, TOKENS, 4, PAST), (4, 2, 2, 1, 3), auto_pad="SAME_LOWER", strides=[2, 2, 2]),
    linear_conv((BATCH, 6, TOKENS, PAST), (20, 6, 1, 1)),
    linear_conv(
        (1, 48, TOKENS, PAST), (4, 48, 3, 2), strides=[2, 1], dilations=[1, 2], pads=[1, 0, 2, 1]
    ),
    n_bits(64, 4, 32),
    n_bits(72, 4, 16, zeros=U8, bias=normal(20)),
    n_bits(96, 4, 32, zeros=float),
    n_bits(128, 8, 64, zeros=U8),
    n_bits(96, 2, 32, zeros=U8),
    *(
        microsoft(
            "MatMulBnb4",
            fed(BATCH, 24),
            codes(U8, 60),
            scales(8) * 50,
            K=24,
            N=5,
            block_size=16,
            quant_type=kind,
        )
        for kind in (0, 1)
    ),
    gather_blocks(codes(INT4, 6, 40), scales(6, 3)),
    gather_blocks(codes(INT4, 32, 4), scales(2, 4), codes(INT4, 2, 4), quantize_axis=0),
    gather_blocks(codes(ml_dtypes.uint4, 32, 4), scales(2, 4), gather_axis=1, quantize_axis=0),
    gather_blocks(codes(U8, 6, 16), scales(6, 2), codes(U8, 6, 1)),
    gather_blocks(codes(U8, 6, 16), scales(6, 2)),
    gather_blocks(codes(U8, 6, 32), scales(6, 2), bits=8),
    microsoft("QuantizeLinear", fed(BATCH, 4), np.float32(1e-4), np.int16(5)),
    microsoft("DequantizeLinear", *tensor(I8, BATCH, 4)),
    microsoft("DynamicQuantizeMatMul", fed(BATCH, TOKENS, 20), WEIGHTS, *COLUMNS, normal(24)),
    microsoft(
        "MatMulIntegerToFloat",
        *(
            Fed(codes(U8, TOKENS, 20)),
            WEIGHTS,
            Fed(scales()),
            COLUMNS[0],
            U8(99),
            COLUMNS[1],
            normal(24),
        ),
    ),
    microsoft("QGemm", *tensor(U8, 20, BATCH), WEIGHTS, *COLUMNS, transA=1, alpha=0.5),
    microsoft(
        "QGemm",
        *(
            *tensor(U8, BATCH, 20),
            WEIGHTS.T,
            *COLUMNS,
            np.int32(range(24)) * 99,
            np.float32(0.3),
            U8(9),
        ),
        transB=1,
    ),
    microsoft("QLinearAdd", *tensor(U8, BATCH, 8), *tensor(U8, 8, scale=0.0117), *RESULT),
    microsoft("QLinearMul", *tensor(I8, BATCH, 8), *tensor(I8, BATCH, 1), RESULT[0], I8(3)),
    microsoft("QLinearSigmoid", *tensor(U8, BATCH, 8), np.float32(1 / 256), U8(0)),
    microsoft("QLinearLeakyRelu", *tensor(U8, BATCH, 8), *RESULT, alpha=0.2),
    microsoft(
        "QLinearConcat", *RESULT, *tensor(U8, BATCH, 2), *tensor(U8, BATCH, 4, scale=0.05), axis=1
    ),
    microsoft(
        "QLinearAveragePool", *tensor(U8, BATCH, 4, TOKENS, PAST), *RESULT, kernel_shape=[3, 2]
    ),
    microsoft(
        "QLinearAveragePool",
        *tensor(U8, 1, TOKENS, PAST, 4),
        *RESULT,
        kernel_shape=[3, 3],
        pads=[1] * 4,
        channels_last=1,
    ),
    microsoft(
        "QLinearWhere",
        Fed(normal(BATCH, 1) > 0),
        *tensor(U8, BATCH, 4),
        *tensor(U8, 4, scale=0.05),
        *RESULT,
    ),
    microsoft("QLinearGlobalAveragePool", *tensor(U8, BATCH, 4, TOKENS, PAST), *RESULT),
    microsoft(
        "QLinearGlobalAveragePool", *tensor(U8, 1, TOKENS, PAST, 4), *RESULT, channels_last=1
    ),
    microsoft(
        "QLinearSoftmax", *tensor(U8, BATCH, 8), np.float32(1 / 256), U8(0), axis=-1, opset=13
    ),
    microsoft(
        "QAttention",
        *(Fed(codes(U8, BATCH, TOKENS, 20)), WEIGHTS, normal(24), np.float32(0.002), COLUMNS[0]),
        *(Fed(np.int32([5, 2, 4])), U8(130), COLUMNS[1]),
        num_heads=2,
    ),
    microsoft(
        "DynamicQuantizeLSTM",
        *(fed(TOKENS, 1, 4), codes(U8, 2, 4, 24), codes(U8, 2, 6, 24), normal(2, 48), *[None] * 4),
        *(scales(2) / 2, U8([120, 130]), scales(2, 24) / 2, np.full((2, 24), 128, U8)),
        **{"hidden_size": 6, "direction": "bidirectional", "outputs": 3, "tolerance": 1e-3},
    ),
]

REFUSED = [
    (Node("QuantizeLinear", fed(2, 4), scales(2)), "4"),
    (Node("QuantizeLinear", fed(2, 8), scales(2, 2), block_size=2), r"must be f32\[2, 4\]"),
    (Node("DequantizeLinear", codes(U8, 2, 8), scales(2, 2), block_size=-4), "must be positive"),
    (Node("ConvInteger", Fed(codes(U8, 1, 4, 6)), codes(U8, 2, 2, 2)), "channels"),
    (n_bits(64, 3, 32), "2, 4 or 8 bits"),
    (gather_blocks(codes(U8, 2, 16), scales(2, 2)), "index 2"),
]


@pytest.mark.parametrize("node", AGREE, ids=str)
def test_agrees(node):
    node.check()


@pytest.mark.parametrize(("node", "message"), REFUSED, ids=str)
def test_refused(node, message):
    with pytest.raises(spool.Error, match=message):
        node.run()
