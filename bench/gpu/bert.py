"""A BERT of MiniLM-L6's sizes, with random weights.

It is plain PyTorch so that it waits for the host nowhere, which a CUDA graph could not record.
"""

import functools
import io
import warnings

import torch
from torch import Tensor, nn

VOCABULARY, POSITIONS, LAYERS, EMBED, HEADS, WIDE = 30522, 512, 6, 384, 12, 1536
INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


class Layer(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(EMBED, EMBED) for _ in range(4))
        self.up, self.down = nn.Linear(EMBED, WIDE), nn.Linear(WIDE, EMBED)
        self.norm1, self.norm2 = nn.LayerNorm(EMBED), nn.LayerNorm(EMBED)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        q, k, v = (
            project(x).view(x.size(0), x.size(1), HEADS, EMBED // HEADS).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, bias)
        x = self.norm1(x + self.out(mixed.transpose(1, 2).reshape(x.size(0), x.size(1), EMBED)))
        return self.norm2(x + self.down(nn.functional.gelu(self.up(x))))


class Bert(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.words, self.segments = nn.Embedding(VOCABULARY, EMBED), nn.Embedding(2, EMBED)
        self.positions = nn.Parameter(torch.randn(POSITIONS, EMBED))
        self.norm = nn.LayerNorm(EMBED)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))

    def forward(self, ids: Tensor, mask: Tensor, segments: Tensor) -> Tensor:
        x = self.norm(self.words(ids) + self.segments(segments) + self.positions[: ids.size(1)])
        bias = (1 - mask[:, None, None, :].float()) * torch.finfo(torch.float32).min
        for layer in self.layers:
            x = layer(x, bias)
        return x


def module() -> nn.Module:
    torch.manual_seed(0)
    return Bert().eval()


@functools.cache
def onnx() -> bytes:
    """With a free batch size and length."""
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # The TorchScript exporter is deprecated.
        torch.onnx.export(
            module(),
            tuple(torch.ones(2, 8, dtype=torch.int64) for _ in INPUTS),
            file,
            input_names=INPUTS,
            dynamic_axes={name: {0: "batch", 1: "tokens"} for name in INPUTS},
            opset_version=17,
            dynamo=False,
        )
    return file.getvalue()
