"""Layers over features."""

import math
from collections.abc import Mapping

from spool import _ops
from spool._arguments import TensorLike
from spool._core import Tensor
from spool.nn._module import (
    Features,
    FeaturesLike,
    Module,
    inverse_root,
    normal,
    repeated,
    uniform,
)


class Linear(Module):
    """x Wᵀ + b: `Linear(784, 256)`, or `Linear(pixel=784, to={"feature": 256})`.

    The named axes go, and the result ends with those of `to`, which may have the same names.
    """

    def __init__(
        self,
        in_features: FeaturesLike | None = None,
        out_features: FeaturesLike | None = None,
        bias: bool = True,
        *,
        to: Mapping[str, int] | None = None,
        **axes: int,
    ) -> None:
        read = Features.of(self, "what it reads", in_features, axes)
        made = Features.of(self, "what it makes", out_features, to)
        bound = inverse_root(math.prod(read.shape))
        self.weight = uniform(made.shape + read.shape, bound, made.then(read))
        self.bias = uniform(made.shape, bound, made.names) if bias else None
        self._over = tuple(name for name in read.names if name) or None
        self._made = made.names

    def forward(self, x: TensorLike) -> Tensor:
        y = _ops.linear(x, self.weight, self.bias, self._over)
        names = y.axes[: -len(self._made)] + self._made
        return y if names == y.axes else _ops.with_axes(y, names)


class Embedding(Module):
    """For each index, its row of a table: `Embedding(256, 64)`, or `Embedding(256, {"embed": 64})`.

    The result has the axes of the indices, and then those of a row.
    """

    def __init__(
        self,
        num_embeddings: FeaturesLike | None = None,
        embedding_dim: FeaturesLike | None = None,
        *,
        to: Mapping[str, int] | None = None,
        **axes: int,
    ) -> None:
        name, rows = Features.of(self, "its rows", num_embeddings, axes).only()
        made = Features.of(self, "what it makes", embedding_dim, to)
        self.weight = normal((rows, *made.shape), (name, *made.names))

    def forward(self, x: TensorLike) -> Tensor:
        return _ops.take(self.weight, x, 0)


class LayerNorm(Module):
    """`LayerNorm(embed=64)`, or `LayerNorm(64)` over the last axis."""

    def __init__(
        self,
        normalized_shape: FeaturesLike | None = None,
        eps: float = 1e-5,
        *,
        bias: bool = True,
        **axes: int,
    ) -> None:
        over = Features.of(self, "its axes", normalized_shape, axes)
        self.weight = repeated(over.shape, 1, over.names)
        self.bias = repeated(over.shape, 0, over.names) if bias else None
        self.eps = eps

    def forward(self, x: TensorLike) -> Tensor:
        return _ops.layer_norm(x, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    """`RMSNorm(embed=64)`, or `RMSNorm(64)` over the last axis."""

    def __init__(
        self, normalized_shape: FeaturesLike | None = None, eps: float = 2**-23, **axes: int
    ) -> None:
        over = Features.of(self, "its axes", normalized_shape, axes)
        self.weight = repeated(over.shape, 1, over.names)
        self.eps = eps

    def forward(self, x: TensorLike) -> Tensor:
        return _ops.rms_norm(x, self.weight, self.eps)


class Dropout(Module):
    """`dropout` while training, and otherwise nothing."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = p

    def forward(self, x: TensorLike, key: TensorLike | None = None) -> Tensor:
        return _ops.dropout(x, self.p if self.training else 0, key)
