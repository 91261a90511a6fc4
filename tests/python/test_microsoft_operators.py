"""The fused operators of ONNX Runtime's own domain, with free sizes, against ONNX Runtime."""

import numpy as np
import pytest

import spool
from graphs import BATCH, PAST, TOKENS, Fed, Node, by_onnx_runtime, fed
from support import assert_close, normal

TOTAL = PAST + TOKENS
X = fed(BATCH, TOKENS, 16)
SKIP = fed(BATCH, TOKENS, 16, seed=2)
SCALE, SHIFT, BIAS = (normal(16, seed=seed) for seed in range(3))
ANGLES = np.cos(normal(20, 8)), np.sin(normal(20, 8))
IDS = Fed(np.arange(BATCH * TOKENS, dtype=np.int32).reshape(BATCH, TOKENS) % 9)


def microsoft(operator, *inputs, **attributes):
    return Node(f"com.microsoft.{operator}", *inputs, **attributes)


def padding(length):
    return Fed((np.arange(length) < np.array([[length], [2], [4]])).astype(np.int32))


def attention(*rest, width=48, **attributes):
    weights = normal(16, width) / 4, normal(width)
    return microsoft("Attention", X, *weights, *rest, num_heads=2, **attributes)


def multi_head(*rest, **attributes):
    return microsoft("MultiHeadAttention", X, *rest, num_heads=2, **attributes)


def grouped(lengths, count, room, *rest, packed=False, **attributes):
    """`count` new tokens, after which the sequences have these lengths. The cache has `room`."""
    batch = len(lengths)
    q, k, v = (fed(batch, count, width, seed=i) for i, width in enumerate([64, 32, 32]))
    # Beyond each sequence's past, a cache holds zeros.
    filled = np.arange(room)[:, None] < np.reshape(lengths, (-1, 1, 1, 1)) - count
    return microsoft(
        "GroupQueryAttention",
        *((fed(batch, count, 128), None, None) if packed else (q, k, v)),
        *(Fed(normal(batch, 2, room, 16, seed=seed) * filled) for seed in (1, 2)),
        *(Fed(np.int32(lengths) - 1), Fed(np.int32(max(lengths))), *rest),
        **{"num_heads": 4, "kv_num_heads": 2, "outputs": 3, **attributes},
    )


def fused_conv(*rest, **attributes):
    inputs = fed(BATCH, 2, TOKENS, PAST), normal(4, 2, 3, 3), normal(4)
    return microsoft("FusedConv", *inputs, *rest, pads=[1, 1, 1, 1], **attributes)


AGREE = [
    microsoft("Gelu", X),
    microsoft("BiasGelu", X, BIAS),
    microsoft("FastGelu", X, BIAS),
    microsoft("QuickGelu", X),
    microsoft("FusedMatMul", X, fed(BATCH, PAST, 16), transB=1, alpha=0.25),
    microsoft(
        "FusedMatMul", fed(4, BATCH, 6), fed(4, BATCH, 2), transA=1, transBatchA=1, transBatchB=1
    ),
    microsoft(
        "FusedGemm",
        fed(BATCH, 4),
        normal(4, 16),
        BIAS,
        activation="LeakyRelu",
        activation_alpha=0.3,
    ),
    fused_conv(fed(BATCH, 4, TOKENS, PAST), activation="Relu"),
    fused_conv(activation="Clip", activation_params=[-1.0, 2.0]),
    fused_conv(activation="HardSigmoid", activation_params=[0.3, 0.4]),
    Node("SimplifiedLayerNormalization", X, SCALE, epsilon=1e-2, stash_type=1),
    microsoft("SkipLayerNormalization", X, SKIP, SCALE, SHIFT, BIAS, outputs=[1, 0, 0, 1]),
    microsoft("SkipLayerNormalization", X, fed(TOKENS, 16), SCALE, epsilon=0.1),
    microsoft("SkipSimplifiedLayerNormalization", X, SKIP, SCALE, BIAS, outputs=[1, 0, 0, 1]),
    microsoft(
        "EmbedLayerNormalization",
        *(IDS, Fed(IDS.array % 2), normal(9, 16), normal(10, 16), normal(2, 16), SCALE, SHIFT),
        padding(TOKENS),
        outputs=3,
    ),
    microsoft(
        "EmbedLayerNormalization",
        *(IDS, None, normal(9, 16), normal(10, 16), None, SCALE, SHIFT, None, Fed(IDS.array[1:2])),
        outputs=2,
    ),
    microsoft("RotaryEmbedding", fed(BATCH, TOKENS, 32), Fed(np.int64(IDS.array)), *ANGLES),
    microsoft("RotaryEmbedding", fed(BATCH, 2, TOKENS, 16), Fed([4]), *ANGLES, interleaved=1),
    microsoft(
        "RotaryEmbedding",
        fed(BATCH, TOKENS, 48),
        Fed([0]),
        *ANGLES,
        num_heads=2,
        rotary_embedding_dim=16,
    ),
    attention(),
    attention(Fed(np.int32([5, 2, 4])), scale=0.1),
    attention(Fed(np.int32([5, 3, 4, 0, 1, 2]))),
    attention(padding(TOKENS), None, fed(1, 2, TOKENS, TOKENS), mask_filter_value=-3.0),
    attention(
        Fed(np.int32(normal(BATCH, TOKENS, TOKENS) > -1)), width=40, qkv_hidden_sizes=[16, 16, 8]
    ),
    attention(padding(TOTAL), fed(2, BATCH, 2, PAST, 8), unidirectional=1, outputs=2),
    multi_head(fed(BATCH, PAST, 16), fed(BATCH, PAST, 8), normal(40), padding(PAST)),
    multi_head(fed(BATCH, 2, PAST, 8), fed(BATCH, 2, PAST, 8, seed=2), normal(48)),
    multi_head(
        *(SKIP, fed(BATCH, TOKENS, 16, seed=3), None, None, fed(BATCH, 1, TOKENS, TOTAL)),
        *(fed(BATCH, 2, PAST, 8), fed(BATCH, 2, PAST, 8, seed=2)),
        **{"unidirectional": 1, "outputs": 3},
    ),
    grouped([5, 5, 5], 5, 0),
    grouped([8, 8, 8], 1, PAST, *ANGLES, do_rotary=1, packed=True),
    grouped([8, 3, 6], 1, PAST, *ANGLES, do_rotary=1, rotary_interleaved=1),
    grouped([8, 3, 6], 1, TOTAL, local_window_size=4),
    grouped([TOTAL], TOKENS, PAST, *ANGLES, do_rotary=1, local_window_size=3, scale=0.1),
    grouped([TOTAL], TOKENS, PAST, softcap=1.5),
    grouped([TOTAL], TOKENS, PAST, smooth_softmax=1),
    grouped(
        [8, 8, 8],
        1,
        PAST,
        *ANGLES,
        Fed([[2], [9], [4]]),
        fed(BATCH, 1, 1, 8),
        normal(4),
        do_rotary=1,
    ),
]

REFUSED = [
    (attention(do_rotary=1), "'do_rotary' is not supported"),
    (attention(qkv_hidden_sizes=[16, 16]), "3 hidden sizes"),
    (attention(Fed(np.int32([1, 1, 1, 1]))), "one or two numbers"),
    (grouped([8], 1, PAST, k_quant_type="PER_TENSOR"), "k_quant_type"),
    (grouped([30], 1, 29, *ANGLES, do_rotary=1), "index 29"),
    (fused_conv(activation="Cosine"), "'Cosine'"),
]


@pytest.mark.parametrize("node", AGREE, ids=str)
def test_agrees(node):
    node.check()


@pytest.mark.parametrize("node", AGREE, ids=str)
def test_float16(node):
    node.check_float16()


@pytest.mark.parametrize(("node", "message"), REFUSED, ids=str)
def test_refused(node, message):
    with pytest.raises(spool.Error, match=message):
        node.run()


def test_padded_prompt():
    """What the padding's own queries give is not defined."""
    lengths = [5, 2, 4]
    node = grouped(lengths, TOKENS, 0, *ANGLES, do_rotary=1)
    ours, theirs = node.run(), by_onnx_runtime(*node.build())
    real = np.arange(TOKENS) < np.c_[lengths]
    assert_close([ours[0][real], *ours[1:]], [theirs[0][real], *theirs[1:]])


def test_packed_heads():
    """ONNX Runtime takes these only on a GPU, so it is given them apart."""
    packed = normal(BATCH, TOKENS, 2, 3, 8)
    q, k, v = (Fed(packed[:, :, :, i].reshape(BATCH, TOKENS, 16)) for i in range(3))
    expected = by_onnx_runtime(*microsoft("MultiHeadAttention", q, k, v, num_heads=2).build())
    for inputs in [[Fed(packed)], [q, Fed(packed[:, :, :, 1:])]]:
        assert_close(microsoft("MultiHeadAttention", *inputs, num_heads=2).run(), expected)
