"""Recipes for models that are published as PyTorch weights, split between the two exporters.

Each fills an empty folder. Inputs and outputs have the names that Hugging Face's own exports use.
"""

import shutil
import sys
from pathlib import Path
from typing import Any

import torch
import transformers

from bench.zoo.exporters import Forward, dynamo, torchscript
from bench.zoo.files import download

SEQUENCE = {0: "batch", 1: "sequence"}
ENCODED = {0: "batch", 1: "encoder_sequence"}
IMAGE = {0: "batch", 2: "height", 3: "width"}


def load(kind: str, repository: str, **options: Any) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return getattr(transformers, kind).from_pretrained(repository, **options).eval()


def ones(*shape: int) -> Any:
    return torch.ones(shape, dtype=torch.int64)


def decoder(model: Any, heads: int, width: int, path: Path) -> None:
    """With the inputs and outputs of Hugging Face's own exports. `heads` counts the keys'."""
    layers = range(model.config.num_hidden_layers)
    caches = [f"{layer}.{half}" for layer in layers for half in ("key", "value")]

    def step(ids: Any, mask: Any, positions: Any, *past: Any) -> Any:
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        result = model(ids, past_key_values=cache, attention_mask=mask, position_ids=positions)
        return result.logits, *(half for kept in cache.layers for half in (kept.keys, kept.values))

    inputs = {
        "input_ids": (ones(2, 3), SEQUENCE),
        "attention_mask": (ones(2, 8), {0: "batch", 1: "total_sequence"}),
        "position_ids": (ones(2, 3), SEQUENCE),
    }
    for name in caches:
        past = torch.zeros(2, heads, 5, width)
        inputs[f"past_key_values.{name}"] = (past, {0: "batch", 2: "past_sequence"})
    outputs = ["logits", *(f"present.{name}" for name in caches)]
    torchscript(Forward(step, model), inputs, outputs, path)


def distilgpt2(folder: Path) -> None:
    repository = "distilbert/distilgpt2"
    model = load("GPT2LMHeadModel", repository, attn_implementation="eager")
    decoder(model, 12, 64, folder / "model.onnx")
    for name in ("config.json", "tokenizer.json"):
        shutil.copyfile(download(repository, name), folder / name)


def distilbert(folder: Path) -> None:
    model = load("DistilBertModel", "distilbert/distilbert-base-uncased")
    encode = Forward(lambda ids, mask: model(ids, mask).last_hidden_state, model)
    inputs = {"input_ids": (ones(2, 7), SEQUENCE), "attention_mask": (ones(2, 7), SEQUENCE)}
    dynamo(encode, inputs, ["last_hidden_state"], folder / "model.onnx")


def t5_small(folder: Path) -> None:
    model = load("T5ForConditionalGeneration", "google-t5/t5-small", attn_implementation="eager")

    def encode(ids: Any, mask: Any) -> Any:
        return model.encoder(ids, mask).last_hidden_state

    def decode(ids: Any, encoded: Any, mask: Any) -> Any:
        return model(
            decoder_input_ids=ids, encoder_outputs=(encoded,), attention_mask=mask, use_cache=False
        ).logits

    inputs = {"input_ids": (ones(2, 7), SEQUENCE), "attention_mask": (ones(2, 7), SEQUENCE)}
    torchscript(
        Forward(encode, model.encoder), inputs, ["last_hidden_state"], folder / "encoder.onnx"
    )
    inputs = {
        "input_ids": (ones(2, 3), SEQUENCE),
        "encoder_hidden_states": (torch.zeros(2, 7, 512), ENCODED),
        "encoder_attention_mask": (ones(2, 7), ENCODED),
    }
    torchscript(Forward(decode, model), inputs, ["logits"], folder / "decoder.onnx")


def whisper_tiny(folder: Path) -> None:
    model = load("WhisperForConditionalGeneration", "openai/whisper-tiny")
    encoder = model.model.encoder

    def decode(ids: Any, encoded: Any) -> Any:
        return model(decoder_input_ids=ids, encoder_outputs=(encoded,), use_cache=False).logits

    encode = Forward(lambda features: encoder(features).last_hidden_state, encoder)
    inputs = {"input_features": (torch.zeros(2, 80, 3000), {0: "batch"})}
    dynamo(encode, inputs, ["last_hidden_state"], folder / "encoder.onnx")
    inputs = {
        "input_ids": (ones(2, 3), SEQUENCE),
        "encoder_hidden_states": (torch.zeros(2, 7, 384), ENCODED),
    }
    dynamo(Forward(decode, model), inputs, ["logits"], folder / "decoder.onnx")


def wav2vec2_base(folder: Path) -> None:
    model = load("Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h")
    transcribe = Forward(lambda sound: model(sound).logits, model)
    inputs = {"input_values": (torch.zeros(2, 4000), {0: "batch", 1: "samples"})}
    torchscript(transcribe, inputs, ["logits"], folder / "model.onnx")


def vit_base(folder: Path) -> None:
    repository = "google/vit-base-patch16-224"
    model = load("ViTForImageClassification", repository)
    classify = Forward(lambda image: model(image, interpolate_pos_encoding=True).logits, model)
    inputs = {"pixel_values": (torch.zeros(2, 3, 64, 96), IMAGE)}
    dynamo(classify, inputs, ["logits"], folder / "model.onnx")
    for name in ("config.json", "preprocessor_config.json"):
        shutil.copyfile(download(repository, name), folder / name)


def detr_resnet_50(folder: Path) -> None:
    model = load("DetrForObjectDetection", "facebook/detr-resnet-50")

    def detect(image: Any, mask: Any) -> Any:
        found = model(image, mask)
        return found.logits, found.pred_boxes

    inputs = {
        "pixel_values": (torch.zeros(2, 3, 96, 128), IMAGE),
        "pixel_mask": (ones(2, 96, 128), {0: "batch", 1: "height", 2: "width"}),
    }
    torchscript(Forward(detect, model), inputs, ["logits", "pred_boxes"], folder / "model.onnx")


RECIPES = {
    "distilgpt2": distilgpt2,
    "distilbert": distilbert,
    "t5-small": t5_small,
    "whisper-tiny": whisper_tiny,
    "wav2vec2-base": wav2vec2_base,
    "vit-base": vit_base,
    "detr-resnet-50": detr_resnet_50,
}

if __name__ == "__main__":
    RECIPES[sys.argv[1]](Path(sys.argv[2]))
