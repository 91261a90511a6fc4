"""Layers over features."""

import math
from collections.abc import Mapping

from spool import _ops
from spool._arguments import AxisLike, TensorLike
from spool._core import Tensor
from spool._tensor import tensor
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
        read = Features.read_by(self, "what it reads", in_features, axes)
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
        name, rows = Features.read_by(self, "its rows", num_embeddings, axes).only(self)
        made = Features.of(self, "what it makes", embedding_dim, to)
        self.weight = normal((rows, *made.shape), (name, *made.names))

    def forward(self, x: TensorLike) -> Tensor:
        return _ops.take(self.weight, x, 0)


class Norm(Module):
    """What `LayerNorm` and `RMSNorm` share."""

    def __init__(
        self, shape: FeaturesLike | None, is_affine: bool, axes: Mapping[str, int]
    ) -> None:
        self._names, self._shape = Features.read_by(self, "its axes", shape, axes)
        self.weight = repeated(self._shape, 1, self._names) if is_affine else None

    def _weight_for(self, x: TensorLike) -> Tensor:
        """If there is no weight, ones tell the operation its axes."""
        if self.weight is not None:
            return self.weight
        dtype = (x if isinstance(x, Tensor) else tensor(x)).dtype
        return repeated(self._shape, 1, self._names).cast(dtype)


class LayerNorm(Norm):
    """`LayerNorm(embed=64)`, or `LayerNorm(64)` over the last axis."""

    def __init__(
        self,
        normalized_shape: FeaturesLike | None = None,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        **axes: int,
    ) -> None:
        super().__init__(normalized_shape, elementwise_affine, axes)
        self.bias = repeated(self._shape, 0, self._names) if elementwise_affine and bias else None
        self.eps = eps

    def forward(self, x: TensorLike) -> Tensor:
        return _ops.layer_norm(x, self._weight_for(x), self.bias, self.eps)


class RMSNorm(Norm):
    """`RMSNorm(embed=64)`, or `RMSNorm(64)` over the last axis. `eps` is that of `rms_norm`."""

    def __init__(
        self,
        normalized_shape: FeaturesLike | None = None,
        eps: float | None = None,
        elementwise_affine: bool = True,
        **axes: int,
    ) -> None:
        super().__init__(normalized_shape, elementwise_affine, axes)
        self.eps = eps

    def forward(self, x: TensorLike) -> Tensor:
        return _ops.rms_norm(x, self._weight_for(x), self.eps)


class Dropout(Module):
    """`dropout` while training, and otherwise nothing."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = p

    def forward(self, x: TensorLike, key: TensorLike | None = None) -> Tensor:
        return _ops.dropout(x, self.p if self.training else 0, key)


class ReLU(Module):
    def forward(self, x: TensorLike) -> Tensor:
        return _ops.relu(x)


class GELU(Module):
    def forward(self, x: TensorLike) -> Tensor:
        return _ops.gelu(x)


class Flatten(Module):
    """Merges the axes from `start_dim` on into one, without a name."""

    def __init__(self, start_dim: AxisLike = 1) -> None:
        self.start_dim = start_dim

    def forward(self, x: TensorLike) -> Tensor:
        return _ops.flatten(x, self.start_dim)
