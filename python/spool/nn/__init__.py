"""Layers, with PyTorch's names, layouts and initial distributions.

Given names, as in `Linear(pixel=784, to={"feature": 256})`, a layer finds its axes by them, in any
order. Given only sizes, as in `Linear(784, 256)`, it goes by position.
"""

from spool._core import manual_seed
from spool.nn._images import (
    AvgPool,
    AvgPool1d,
    AvgPool2d,
    BatchNorm,
    BatchNorm1d,
    BatchNorm2d,
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    MaxPool,
    MaxPool1d,
    MaxPool2d,
)
from spool.nn._layers import GELU, Dropout, Embedding, Flatten, LayerNorm, Linear, ReLU, RMSNorm
from spool.nn._module import Module, Sequential, normal, uniform
from spool.nn._sequences import GRU, LSTM, Attention, PagedCache, TransformerBlock

__all__ = [
    "GELU",
    "GRU",
    "LSTM",
    "Attention",
    "AvgPool",
    "AvgPool1d",
    "AvgPool2d",
    "BatchNorm",
    "BatchNorm1d",
    "BatchNorm2d",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "Dropout",
    "Embedding",
    "Flatten",
    "LayerNorm",
    "Linear",
    "MaxPool",
    "MaxPool1d",
    "MaxPool2d",
    "Module",
    "PagedCache",
    "RMSNorm",
    "ReLU",
    "Sequential",
    "TransformerBlock",
    "manual_seed",
    "normal",
    "uniform",
]
