"""Layers over channels and space. By position, x is [batch, channel, space...]."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import ClassVar, Literal, TypeAlias

from spool import _ops
from spool._arguments import TensorLike
from spool._core import Error, Tensor
from spool.nn._module import Features, FeaturesLike, Module, inverse_root, repeated, uniform

Extents: TypeAlias = int | Sequence[int]
"""A number for each spatial axis, or one for them all."""


def _frozen(extents: Extents, count: int = 1) -> tuple[int, ...]:
    if isinstance(extents, str):
        raise Error(f"this layer takes a number for each spatial axis, not {extents!r}")
    return tuple(extents) if isinstance(extents, Sequence) else (extents,) * count


class Convolution(Module):
    """`Conv2d(3, 8, 5)`, or `Conv2d(color=3, to={"feature": 8}, kernel_size={"y": 5, "x": 5})`.

    Without names in `kernel_size`, the spatial axes are the last ones besides the channels.
    `padding` may also be "valid" for none, or "same" for as much as keeps the sizes.
    """

    _rank: ClassVar[int]
    _is_transposed: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: FeaturesLike | None = None,
        out_channels: FeaturesLike | None = None,
        kernel_size: FeaturesLike | None = None,
        stride: Extents = 1,
        padding: Extents | Literal["same", "valid"] = 0,
        *,
        dilation: Extents = 1,
        groups: int = 1,
        bias: bool = True,
        to: Mapping[str, int] | None = None,
        **axes: int,
    ) -> None:
        read = Features.read_by(self, "the channels that it reads", in_channels, axes)
        made = Features.of(self, "the channels that it makes", out_channels, to)
        sizes = made.only(self)[1], read.only(self)[1]
        if isinstance(kernel_size, int):
            kernel_size = _frozen(kernel_size, self._rank)
        kernel = Features.of(self, "kernel_size", kernel_size)
        names = made.then(read)
        if groups < 1 or any(size % groups for size in sizes) or len(kernel.shape) != self._rank:
            raise Error(
                f"{type(self).__name__}: it needs {self._rank} spatial axes, not {kernel_size}, and"
                f" {sizes[1]} and {sizes[0]} channels must divide into {groups} groups"
            )
        if self._is_transposed:
            names, sizes = names[::-1], sizes[::-1]
        shape = (sizes[0], sizes[1] // groups, *kernel.shape)
        bound = inverse_root(math.prod(shape[1:]))
        self.weight = uniform(shape, bound, names + kernel.names)
        self.bias = uniform(made.shape, bound, made.names) if bias else None
        self.stride, self.dilation = _frozen(stride), _frozen(dilation)
        self.padding = _frozen(0 if isinstance(padding, str) else padding)
        self.groups = groups
        self._pad_after: tuple[int, ...] | None = None
        if isinstance(padding, str) and padding != "valid":
            self._pad_to_keep_sizes(padding, kernel.shape)

    def forward(self, x: TensorLike) -> Tensor:
        convolve = _ops.conv_transpose if self._is_transposed else _ops.conv
        window = self.stride, self.padding, self.dilation
        return convolve(
            x, self.weight, self.bias, *window, pad_after=self._pad_after, groups=self.groups
        )

    def _pad_to_keep_sizes(self, word: str, kernel: Sequence[int]) -> None:
        name = type(self).__name__
        if word != "same":
            raise Error(f"{name}: padding must be numbers, 'same' or 'valid', not {word!r}")
        if self._is_transposed or set(self.stride) != {1}:
            raise Error(f"{name}: padding 'same' needs a stride of 1, and no transposition")
        totals = [(size - 1) * step for size, step in zip(kernel, cycle(self.dilation))]
        self.padding = tuple(total // 2 for total in totals)
        self._pad_after = tuple(total % 2 for total in totals)


class Conv1d(Convolution):
    _rank = 1


class Conv2d(Convolution):
    _rank = 2


class Conv3d(Convolution):
    _rank = 3


class ConvTranspose1d(Convolution):
    _rank, _is_transposed = 1, True


class ConvTranspose2d(Convolution):
    _rank, _is_transposed = 2, True


class Pool(Module):
    """`MaxPool(2)`, or `MaxPool({"y": 2, "x": 2})`. By default the stride is the kernel."""

    _last_axes: ClassVar[tuple[int, ...] | None] = None

    def __init__(
        self, kernel_size: FeaturesLike, stride: Extents | None = None, padding: Extents = 0
    ) -> None:
        kernel = Features.of(self, "kernel_size", kernel_size)
        self.axes = tuple(name for name in kernel.names if name) or self._last_axes
        self.kernel_size = kernel.shape
        self.stride = kernel.shape if stride is None else _frozen(stride)
        self.padding = _frozen(padding)


class MaxPool(Pool):
    def forward(self, x: TensorLike) -> Tensor:
        return _ops.max_pool(x, self.kernel_size, self.stride, self.padding, axes=self.axes)


class AvgPool(Pool):
    def forward(self, x: TensorLike) -> Tensor:
        return _ops.avg_pool(x, self.kernel_size, self.stride, self.padding, axes=self.axes)


class MaxPool1d(MaxPool):
    _last_axes = (-1,)


class MaxPool2d(MaxPool):
    _last_axes = (-2, -1)


class AvgPool1d(AvgPool):
    _last_axes = (-1,)


class AvgPool2d(AvgPool):
    _last_axes = (-2, -1)


class BatchNorm(Module):
    """`BatchNorm(channel=32)`, or `BatchNorm(32)` on axis 1.

    In training, each call updates the running statistics. `jit` and `grad` work on a copy of a
    module that is their argument: return that copy to keep them. A `Trainer` has them in its tape.
    """

    _buffers = ("running_mean", "running_var")

    def __init__(
        self,
        num_features: FeaturesLike | None = None,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        **axes: int,
    ) -> None:
        name, size = Features.read_by(self, "its channels", num_features, axes).only(self)
        self.weight = repeated([size], 1, [name]) if affine else None
        self.bias = repeated([size], 0, [name]) if affine else None
        self.running_mean = repeated([size], 0, [name])
        self.running_var = repeated([size], 1, [name])
        self.eps, self.momentum = eps, momentum

    def forward(self, x: TensorLike) -> Tensor:
        vectors = self.running_mean, self.running_var, self.weight, self.bias
        y, mean, variance = _ops.batch_norm_with_statistics(
            x, *vectors, self.training, self.momentum, self.eps
        )
        # A module that a traced function only closes over outlives the trace.
        if self.training and mean.is_traced == self.running_mean.is_traced:
            self.running_mean, self.running_var = mean, variance
        return y


BatchNorm1d = BatchNorm2d = BatchNorm
