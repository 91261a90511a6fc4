"""What the operations take."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy.typing

from spool._core import Error, Size, Tensor


class DLPack(Protocol):
    def __dlpack__(self) -> Any: ...


TensorLike: TypeAlias = Tensor | Size | numpy.typing.ArrayLike | DLPack
DTypeLike: TypeAlias = numpy.typing.DTypeLike
AxisLike: TypeAlias = int | str
AxesLike: TypeAlias = AxisLike | Sequence[AxisLike]
NamesLike: TypeAlias = str | Sequence[str | None] | None
SizeLike: TypeAlias = int | Size | Tensor
ShapeLike: TypeAlias = SizeLike | Sequence[SizeLike] | Mapping[str, SizeLike]


def gathered(
    first: object, more: tuple[object, ...], named: Mapping[str, object] | None = None
) -> object:
    """A list that may have been given whole, item by item, or by keyword."""
    if not named:
        return (first, *more) if more else first
    if first is not None:
        raise Error(f"give all of them by position or all by name, not {first!r} and {dict(named)}")
    return named
