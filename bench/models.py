"""The models that the tables share. Each is the same on every run."""

from functools import partial
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from torch import nn

from bench import networks
from bench.exports import CACHE, Model

__all__ = ["CACHE", "Model"]

LARGE = (3, 224, 224)
SMALL = (3, 32, 32)
CONTEXT = 64


def vision(name: str) -> Model:
    return Model(name, LARGE, partial(networks.vision, name))


def minilm(file: str = "model") -> Path:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx"))


MLP = Model("mlp", (784,), networks.mlp)
RESNET18 = vision("resnet18")
RESNET50 = vision("resnet50")
MOBILENET_V2 = vision("mobilenet_v2")

EFFICIENTNET = vision("efficientnet_b0")
MOBILENET_V3 = vision("mobilenet_v3_large")
RESNEXT50 = vision("resnext50_32x4d")
SHUFFLENET = vision("shufflenet_v2_x1_0")
DENSENET = vision("densenet121")
SQUEEZENET = vision("squeezenet1_1")
CONVNEXT = Model("convnext_femto", LARGE, networks.convnext_femto)
DEIT = Model("deit_tiny", LARGE, networks.deit_tiny)
UNET = Model("unet", (3, 160, 160), partial(networks.unet, bilinear=False))
BILINEAR_UNET = Model("unet_bilinear", (3, 112, 176), partial(networks.unet, bilinear=True))
LSTM = Model("lstm", (100, 128), partial(networks.Recurrent, nn.LSTM, 128, 256, 2), "frames")
GRU = Model("gru", (50, 80), partial(networks.Recurrent, nn.GRU, 80, 192, 1), "frames")

CNN = Model("cnn", (1, 28, 28), networks.cnn)
GPT = Model("gpt", (CONTEXT,), partial(networks.Gpt, 4, 128, 4, CONTEXT), "tokens", torch.int64)
RESNET14 = Model("resnet14", SMALL, networks.resnet14)
SMALL_MOBILENET = Model("small_mobilenet", SMALL, networks.small_mobilenet)
SMALL_VIT = Model("small_vit", SMALL, networks.small_vit)
CHARACTER_LSTM = Model("character_lstm", (CONTEXT,), networks.character_lstm, "tokens", torch.int64)
