"""Products, recurrences, attention and losses, with free sizes and the options that ONNX's own
cases leave out."""

import numpy as np
import pytest

import spool
from graphs import BATCH, PAST, TOKENS, Fed, Node, by_onnx, fed
from support import normal

HIDDEN = 6
TOTAL = PAST + TOKENS


def einsum(equation, *shapes):
    def oracle(_, feeds):
        return [np.einsum(equation, *feeds.values())]

    return Node("Einsum", *(fed(*shape) for shape in shapes), equation=equation, oracle=oracle)


def recurrent(operator, *, lengths=False, states=False, peepholes=False, **attributes):
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[operator] * HIDDEN
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    state = fed(directions, BATCH, HIDDEN) if states else None
    inputs = [
        fed(TOKENS, BATCH, 4),
        normal(directions, gates, 4) / 2,
        normal(directions, gates, HIDDEN) / 3,
        normal(directions, 2 * gates),
        Fed(np.int32([2, TOKENS, 1])) if lengths else None,
        state,
    ]
    if operator == "LSTM":
        inputs += [
            state and Fed(-state.array),
            normal(directions, 3 * HIDDEN) if peepholes else None,
        ]
    outputs = 3 if operator == "LSTM" else 2
    return Node(operator, *inputs, outputs=outputs, hidden_size=HIDDEN, **attributes)


def attention(*rest, groups=2, **attributes):
    q, k, v = fed(BATCH, 4, TOKENS, 8), fed(BATCH, groups, TOKENS, 8), fed(BATCH, groups, TOKENS, 6)
    return Node("Attention", q, k, v, *rest, oracle=by_onnx, **attributes)


def linear_attention(rule, decay, beta):
    q, k, v = fed(BATCH, TOKENS, 16), Fed(normal(BATCH, TOKENS, 8) / 3), fed(BATCH, TOKENS, 12)
    return Node(
        "LinearAttention",
        *(q, k, v, fed(BATCH, 2, 4, 6)),
        Fed(-abs(normal(BATCH, TOKENS, decay))) if decay else None,
        fed(BATCH, TOKENS, beta) if beta else None,
        **{"update_rule": rule, "q_num_heads": 4, "kv_num_heads": 2},
        **{"outputs": 2, "version": 27, "oracle": by_onnx},
    )


CACHES = fed(BATCH, 2, PAST, 8), fed(BATCH, 2, PAST, 6)
ANGLES = np.cos(normal(9, 2)), np.sin(normal(9, 2))
POSITIONS = Fed(np.arange(BATCH * TOKENS).reshape(BATCH, TOKENS) % 9)
LABELS = Fed(POSITIONS.array % 4)
BOTH = {"direction": "bidirectional", "lengths": True, "states": True}

AGREE = [
    einsum("bqd,bkd->bqk", (BATCH, TOKENS, 4), (BATCH, PAST, 4)),
    einsum("...ij,...jk", (BATCH, 1, 2, TOKENS), (4, TOKENS, 6)),
    einsum("ij,jk,kl->li", (BATCH, 4), (4, TOKENS), (TOKENS, 2)),
    einsum("iji->j", (TOKENS, 2, TOKENS)),
    einsum("iii,ij->ji", (BATCH, BATCH, BATCH), (BATCH, 2)),
    einsum("a...c,Bd", (2, BATCH, 4), (TOKENS, 6)),
    einsum("ij,ij->", (BATCH, 1), (BATCH, TOKENS)),
    einsum("abc,cbd->", (2, BATCH, 4), (4, BATCH, 6)),
    einsum(",i->i", (), (TOKENS,)),
    einsum("ij,jk->ik", (2, 0), (0, 4)),
    Node("Det", fed(BATCH, 2, TOKENS, TOKENS), tolerance=1e-4),
    Node("Det", Fed(np.float32([[[0, 1], [1, 0]], [[0, 1], [0, 2]], [[1, 2], [2, 4]]]))),
    Node("Det", fed(2, 0, 0), oracle=lambda *_: [np.float32([1, 1])]),
    Node("Gemm", fed(4, BATCH), fed(TOKENS, 4), fed(BATCH, 1), transA=1, transB=1, beta=0.5),
    recurrent("RNN", **BOTH, activations=["Relu", "Softsign"], clip=1.5),
    recurrent("RNN", direction="reverse", activations=["Elu"], activation_alpha=[0.5]),
    recurrent("GRU", **BOTH),
    recurrent("GRU", **BOTH, linear_before_reset=1, clip=0.7),
    recurrent(
        "GRU",
        activations=["HardSigmoid", "Softplus"],
        activation_alpha=[0.3],
        activation_beta=[0.4],
    ),
    recurrent("LSTM", **BOTH, peepholes=True),
    recurrent("LSTM", direction="reverse", lengths=True, clip=0.7),
    recurrent("LSTM", states=True, input_forget=1),
    recurrent(
        "LSTM",
        activations=["Sigmoid", "ScaledTanh", "LeakyRelu"],
        activation_alpha=[0.8, 0.2],
        activation_beta=[0.6],
    ),
    attention(groups=1, is_causal=1),
    attention(fed(TOKENS, TOTAL), *CACHES, is_causal=1, outputs=3),
    attention(Fed(normal(BATCH, 1, TOKENS, TOTAL) > -1), *CACHES, softcap=2.0, outputs=3),
    attention(fed(4, 1, TOTAL), *CACHES, qk_matmul_output_mode=3, scale=0.2, outputs=4),
    attention(fed(BATCH, 1, TOKENS, 4), None, None, Fed([1, 4, 2]), version=24),
    Node("RotaryEmbedding", fed(BATCH, 2, TOKENS, 4), *ANGLES, POSITIONS),
    Node(
        "RotaryEmbedding",
        *(fed(BATCH, TOKENS, 16), *ANGLES, POSITIONS),
        **{"num_heads": 2, "rotary_embedding_dim": 4, "interleaved": 1},
    ),
    Node("TensorScatter", CACHES[0], fed(BATCH, 2, TOKENS, 8), Fed([0, 2, 1]), version=24),
    Node(
        "TensorScatter",
        *(fed(BATCH, PAST, 2), fed(BATCH, TOKENS, 2), Fed([6, 9, 1])),
        **{"mode": "circular", "axis": 1, "version": 24},
    ),
    linear_attention("gated_delta", 8, 1),
    linear_attention("gated", 2, None),
    Node(
        "CausalConvWithState",
        *(fed(BATCH, 4, TOKENS), normal(4, 1, 9), normal(4), fed(BATCH, 4, 8)),
        **{"activation": "silu", "outputs": 2, "version": 27, "oracle": by_onnx},
    ),
    Node(
        "NegativeLogLikelihoodLoss", fed(BATCH, 4, TOKENS), LABELS, ignore_index=2, oracle=by_onnx
    ),
    Node("SoftmaxCrossEntropyLoss", fed(BATCH, 4, TOKENS), LABELS, abs(normal(4)), outputs=2),
]

REFUSED = [
    (einsum("ij,jk", (2, 4)), "is for 2 operands"),
    (einsum("ijk", (2, 4)), "does not fit"),
    (einsum("i.j", (2, 4)), "at most one ellipsis"),
    (einsum("ij->ik", (2, 4)), "no operand has it"),
    (einsum("ii", (BATCH, TOKENS)), "a diagonal needs equal sizes"),
    (Node("Det", fed(BATCH, TOKENS)), "must be"),
    (Node("Gemm", fed(1, 4), fed(4, 2), fed(6, 2)), "must be"),
    (recurrent("GRU", activations=["Tanh"]), "needs 2 activations"),
    (recurrent("RNN", activations=["Cosine"]), "'Cosine'"),
    (Node("RNN", fed(2, 2, 4), normal(2, 6, 4), normal(2, 6, 6)), r"must be f32\[1, 6, 4\]"),
    (attention(None, CACHES[0]), "given together"),
    (attention(qk_matmul_output_mode=4), "qk_matmul_output_mode 4"),
    (Node("Attention", *[fed(1, 2, 8)] * 3, q_num_heads=3, kv_num_heads=3), "divide among"),
    (Node("TensorScatter", fed(1, 4, 2), fed(1, 2, 2), Fed([3]), version=24), "index 4"),
    (linear_attention("linear", 2, None), "take a decay"),
    (Node("SoftmaxCrossEntropyLoss", fed(1, 4), Fed([4])), "index 4"),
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


def test_batch_first_layout():
    node = recurrent("LSTM", **BOTH)
    y, *states = node.run()
    for number in (0, 5, 6):
        node.inputs[number] = Fed(node.inputs[number].array.swapaxes(0, 1))
    node.attributes["layout"] = 1
    node.oracle = lambda *_: [y.transpose(2, 0, 1, 3), *(s.swapaxes(0, 1) for s in states)]
    node.check()


def test_no_steps_leave_the_state():
    state = normal(1, BATCH, HIDDEN)
    weights = normal(1, HIDDEN, 4), normal(1, HIDDEN, HIDDEN)
    node = Node("RNN", fed(0, BATCH, 4), *weights, None, None, Fed(state), outputs=2)
    node.oracle = lambda *_: [normal(0, 1, BATCH, HIDDEN), state]
    node.check()
