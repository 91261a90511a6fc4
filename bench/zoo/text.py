"""Models that read tokens."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bench.zoo.conversions import MINILM
from bench.zoo.files import converted, download, exported
from bench.zoo.model import Array, Feeds, Model
from bench.zoo.peer import Peer

NEW_TOKENS = 32

STORY = [
    *(7454, 2402, 257, 640, 11, 287, 257, 1402, 7404, 416, 262, 5417, 11, 612, 5615, 281),
    *(1468, 48750, 508, 550, 1239, 1775, 262, 4252, 4485, 13, 1881, 3329, 339, 3066, 284, 467),
]
"""The start of a story about a fisherman, in GPT-2's tokens."""


def sentences(batch: int, length: int) -> Feeds:
    """The first is whole, and the others are padded."""
    random = np.random.default_rng(0)
    lengths = np.array([length, *random.integers(1, length + 1, batch - 1)])
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return {"input_ids": random.integers(1000, 30000, mask.shape) * mask, "attention_mask": mask}


def segmented_sentences(batch: int, length: int) -> Feeds:
    return sentences(batch, length) | {"token_type_ids": np.zeros((batch, length), np.int64)}


def two_sizes(inputs: Callable[[int, int], Feeds]) -> dict[str, Callable[[], Feeds]]:
    return {"1 x 128 tokens": partial(inputs, 1, 128), "3 x 19 tokens": partial(inputs, 3, 19)}


def prompts(batch: int, length: int) -> Feeds:
    return {"input_ids": np.array(STORY[: batch * length]).reshape(batch, length)}


def generate(session: Any, prompt: Feeds) -> list[Array]:
    """The greedy continuation, and the logits that each of its tokens was chosen from."""
    session.reset()
    ids, seen = prompt["input_ids"], 0
    tokens, scores = [], []
    for _ in range(NEW_TOKENS):
        batch, length = ids.shape
        feeds = {
            "input_ids": ids,
            "attention_mask": np.ones((batch, seen + length), np.int64),
            "position_ids": np.tile(np.arange(seen, seen + length), (batch, 1)),
        }
        [logits] = session.run(None, feeds)
        ids, seen = logits[:, -1:].argmax(axis=-1), seen + length
        tokens.append(ids)
        scores.append(logits[:, -1:])
    return [np.hstack(tokens), np.hstack(scores)]


def t5_decoder_inputs(batch: int, length: int) -> Feeds:
    source = sentences(batch, length)
    [encoded] = Peer(T5_ENCODER.file()).run(None, source)
    return {
        "input_ids": sentences(batch, length // 2)["input_ids"],
        "encoder_hidden_states": encoded,
        "encoder_attention_mask": source["attention_mask"],
    }


DISTILGPT2 = Model(
    "distilgpt2",
    partial(exported, "distilgpt2"),
    {
        f"1 x 4 + {NEW_TOKENS} tokens": partial(prompts, 1, 4),
        f"2 x 15 + {NEW_TOKENS} tokens": partial(prompts, 2, 15),
    },
    job=generate,
    state={"present.*": "past_key_values.*"},
)
DISTILBERT = Model("distilbert", partial(exported, "distilbert"), two_sizes(sentences))
T5_ENCODER = Model(
    "t5-small encoder", partial(exported, "t5-small", "encoder.onnx"), two_sizes(sentences)
)
T5_DECODER = Model(
    "t5-small decoder", partial(exported, "t5-small", "decoder.onnx"), two_sizes(t5_decoder_inputs)
)

minilm = partial(Model, sizes=two_sizes(segmented_sentences))
# ONNX Runtime computes in f32 between an f16 model's nodes, and another runtime may round there.
minilm_fp16 = partial(minilm, tolerance=2e-3, broken_passes=["SimplifiedLayerNormFusion"])

MINILMS = [
    # Activations are rounded to 8 bits, so a change in a last bit can move one by a whole step.
    # ONNX Runtime differs from itself by up to 0.07 when its optimiser is turned off.
    minilm("MiniLM int8", partial(download, MINILM, "onnx/model_quantized.onnx"), tolerance=0.1),
    minilm_fp16("MiniLM fp16", partial(download, MINILM, "onnx/model_fp16.onnx"), optional=True),
    minilm("MiniLM q4", partial(download, MINILM, "onnx/model_q4.onnx"), optional=True),
    minilm_fp16("MiniLM fp16, converted", partial(converted, "minilm-fp16")),
    minilm("MiniLM q4, converted", partial(converted, "minilm-q4")),
    minilm("MiniLM fused, converted", partial(converted, "minilm-fused")),
]
MODELS = [DISTILGPT2, DISTILBERT, T5_ENCODER, T5_DECODER, *MINILMS]
