"""The benchmark's architectures, in PyTorch. None has dropout, so two trainers can be compared."""

import timm
import torch
import torchvision
from torch import nn
from torchvision.models.convnext import CNBlockConfig, ConvNeXt
from torchvision.models.resnet import BasicBlock
from torchvision.ops import Conv2dNormActivation

CHARACTERS = 96
"""Printable ASCII, and the end of a line."""


def mlp() -> nn.Module:
    return nn.Sequential(
        nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
    )


def cnn() -> nn.Module:
    def stage(before: int, after: int) -> list[nn.Module]:
        conv = nn.Conv2d(before, after, 3, padding=1)
        return [conv, nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)]

    head = [nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)]
    return nn.Sequential(*stage(1, 32), *stage(32, 64), *head)


def fitted(module: nn.Module, side: int = 224) -> nn.Module:
    """Fits a vision model's batch norms to random images.

    With the initial statistics the signal would explode or die out on its way through, and
    agreement on the output would say little about the layers.
    """
    for layer in module.train().modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.uniform_(layer.weight, 0.5, 1.0)
            nn.init.normal_(layer.bias, 0.2, 0.2)
            layer.momentum = 1.0
    with torch.no_grad():
        module(torch.randn(4, 3, side, side))
    return module


def vision(name: str) -> nn.Module:
    return fitted(torchvision.models.get_model(name))


def convnext_femto() -> nn.Module:
    stages = [(48, 96, 2), (96, 192, 2), (192, 384, 6), (384, None, 2)]
    # At the usual first scale of 1e-6, the blocks would have no bearing on the output.
    return ConvNeXt([CNBlockConfig(*stage) for stage in stages], layer_scale=1.0)


def deit_tiny() -> nn.Module:
    return timm.create_model("deit_tiny_patch16_224")


class UNet(nn.Module):  # type: ignore[misc]
    """One level of a U-Net, which holds the levels below it."""

    def __init__(self, before: int, width: int, below: int, *, bilinear: bool) -> None:
        super().__init__()

        def pair(before: int, after: int) -> nn.Module:
            first = Conv2dNormActivation(before, after)
            return nn.Sequential(first, Conv2dNormActivation(after, after))

        inner = (
            UNet(width, 2 * width, below - 1, bilinear=bilinear)
            if below > 1
            else pair(width, 2 * width)
        )
        up = (
            [nn.Conv2d(2 * width, width, 1), nn.Upsample(scale_factor=2, mode="bilinear")]
            if bilinear
            else [nn.ConvTranspose2d(2 * width, width, 2, stride=2)]
        )
        self.encode = pair(before, width)
        self.below = nn.Sequential(nn.MaxPool2d(2), inner, *up)
        self.decode = pair(2 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skip = self.encode(x)
        return self.decode(torch.cat([skip, self.below(skip)], 1))


def unet(*, bilinear: bool) -> nn.Module:
    return fitted(nn.Sequential(UNet(3, 16, 4, bilinear=bilinear), nn.Conv2d(16, 4, 1)), side=64)


class Recurrent(nn.Module):  # type: ignore[misc]
    """Gives scores at each step of [batch, steps, features]."""

    def __init__(self, kind: type[nn.RNNBase], features: int, width: int, layers: int) -> None:
        super().__init__()
        self.cells = kind(features, width, layers, batch_first=True)
        self.head = nn.Linear(width, CHARACTERS)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.cells(x)[0])


def character_lstm() -> nn.Module:
    return nn.Sequential(nn.Embedding(CHARACTERS, 64), Recurrent(nn.LSTM, 64, 256, 2))


class Residual(nn.Sequential):  # type: ignore[misc]
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


class CausalAttention(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, length, width = x.shape
        q, k, v = (
            part.view(batch, length, self.heads, -1).transpose(1, 2)
            for part in self.qkv(x).split(self.out.in_features, 2)
        )
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.out(mixed.transpose(1, 2).reshape(batch, length, width))


class Gpt(nn.Module):  # type: ignore[misc]
    def __init__(self, layers: int, width: int, heads: int, length: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(CHARACTERS, width)
        self.positions = nn.Parameter(torch.randn(length, width))
        self.blocks = nn.Sequential()
        for _ in range(layers):
            dense = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
            self.blocks.append(Residual(nn.LayerNorm(width), CausalAttention(width, heads)))
            self.blocks.append(Residual(nn.LayerNorm(width), *dense))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, CHARACTERS))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.blocks(self.tokens(tokens) + self.positions))


def pooled_head(width: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10)]


def resnet14() -> nn.Module:
    """The residual network for 32 × 32 images, with two blocks in each stage."""
    layers = [Conv2dNormActivation(3, 16), BasicBlock(16, 16), BasicBlock(16, 16)]
    for width in (32, 64):
        shortcut = Conv2dNormActivation(width // 2, width, 1, 2, activation_layer=None)
        layers += [BasicBlock(width // 2, width, 2, shortcut), BasicBlock(width, width)]
    return nn.Sequential(*layers, *pooled_head(64))


def small_mobilenet() -> nn.Module:
    """Five of MobileNetV2's blocks, for 32 × 32 images."""
    block = torchvision.models.mobilenetv2.InvertedResidual
    sizes = [(16, 24, 2), (24, 24, 1), (24, 48, 2), (48, 48, 1), (48, 96, 2)]
    blocks = [block(before, after, stride, expand_ratio=4) for before, after, stride in sizes]
    last = Conv2dNormActivation(96, 256, 1)
    return nn.Sequential(Conv2dNormActivation(3, 16), *blocks, last, *pooled_head(256))


def small_vit() -> nn.Module:
    return timm.models.VisionTransformer(
        img_size=32, patch_size=4, num_classes=10, embed_dim=96, depth=4, num_heads=3
    )
