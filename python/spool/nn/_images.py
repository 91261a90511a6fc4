"""Layers over channels and space. By position, x is [batch, channel, space...]."""

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar, TypeAlias

from spool import _ops
from spool._arguments import TensorLike
from spool._core import Error, Tensor
from spool.nn._module import Features, FeaturesLike, Module, inverse_root, repeated, uniform

Extents: TypeAlias = int | Sequence[int]
"""A number for each spatial axis, or one for them all."""


def _frozen(extents: Extents, count: int = 1) -> tuple[int, ...]:
    return tuple(extents) if isinstance(extents, Sequence) else (extents,) * count


class Convolution(Module):
    """`Conv2d(3, 8, 5)`, or `Conv2d(color=3, to={"feature": 8}, kernel_size={"y": 5, "x": 5})`.

    Without names in `kernel_size`, the spatial axes are the last ones besides the channels.
    """

    _rank: ClassVar[int]
    _is_transposed: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: FeaturesLike | None = None,
        out_channels: FeaturesLike | None = None,
        kernel_size: FeaturesLike | None = None,
        stride: Extents = 1,
        padding: Extents = 0,
        *,
        dilation: Extents = 1,
        groups: int = 1,
        bias: bool = True,
        to: Mapping[str, int] | None = None,
        **axes: int,
    ) -> None:
        read = Features.of(self, "the channels that it reads", in_channels, axes)
        made = Features.of(self, "the channels that it makes", out_channels, to)
        if isinstance(kernel_size, int):
            kernel_size = _frozen(kernel_size, self._rank)
        kernel = Features.of(self, "kernel_size", kernel_size, None)
        names, sizes = made.then(read), (made.only()[1], read.only()[1])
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
        self.stride, self.padding, self.dilation = map(_frozen, (stride, padding, dilation))
        self.groups = groups

    def forward(self, x: TensorLike) -> Tensor:
        return (_ops.conv_transpose if self._is_transposed else _ops.conv)(
            x,
            self.weight,
            strides=self.stride,
            dilations=self.dilation,
            padding=self.padding,
            groups=self.groups,
            bias=self.bias,
        )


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
    """`MaxPool(2)`, or `MaxPool(height=2, width=2)`. By default the stride is the kernel."""

    _last_axes: ClassVar[tuple[int, ...] | None] = None

    def __init__(
        self,
        kernel_size: FeaturesLike | None = None,
        stride: Extents | None = None,
        padding: Extents = 0,
        **axes: int,
    ) -> None:
        kernel = Features.of(self, "its kernel", kernel_size, axes)
        self.axes = tuple(name for name in kernel.names if name) or self._last_axes
        self.kernel_size = kernel.shape
        self.stride = kernel.shape if stride is None else _frozen(stride)
        self.padding = _frozen(padding)


class MaxPool(Pool):
    def forward(self, x: TensorLike) -> Tensor:
        return _ops.max_pool(x, self.kernel_size, self.stride, padding=self.padding, axes=self.axes)


class AvgPool(Pool):
    def forward(self, x: TensorLike) -> Tensor:
        return _ops.average_pool(
            x, self.kernel_size, self.stride, padding=self.padding, axes=self.axes
        )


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
        **axes: int,
    ) -> None:
        name, size = Features.of(self, "its channels", num_features, axes).only()
        self.weight, self.bias = repeated([size], 1, [name]), repeated([size], 0, [name])
        self.running_mean = repeated([size], 0, [name])
        self.running_var = repeated([size], 1, [name])
        self.eps, self.momentum = eps, momentum

    def forward(self, x: TensorLike) -> Tensor:
        vectors = self.weight, self.bias, self.running_mean, self.running_var
        y, mean, variance = _ops.batch_norm_with_statistics(
            x, *vectors, self.training, self.eps, self.momentum
        )
        # A module that a traced function only closes over outlives the trace.
        if self.training and mean.is_traced == self.running_mean.is_traced:
            self.running_mean, self.running_var = mean, variance
        return y


BatchNorm1d = BatchNorm2d = BatchNorm
