"""`tensor`, and the methods of a `Tensor` that are a line of Python each."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spool import _core, _ops
from spool._arguments import DTypeLike, NamesLike, TensorLike
from spool._core import Error, Tensor

Binary = Callable[[TensorLike, TensorLike], Tensor]


def tensor(
    data: TensorLike, axes: NamesLike = None, dtype: DTypeLike | None = None, *, name: str = ""
) -> Tensor:
    """A tensor with a copy of the data. Python's own floats give f32, and its integers i64.

    Args:
        data: Anything that NumPy or DLPack reads.
        axes: A name for each axis, or `None` for one that has none. A tensor keeps its own.
        dtype: The element type, if it is to be another.
        name: What messages call the tensor.
    """
    return _core.make_tensor(data, axes, dtype, name)


@contextmanager
def on_device(device: str, threads: int = 0) -> Iterator[None]:
    """Runs this thread's operations and jitted functions there. 0 threads is one a core."""
    before = _core.exchange_device(device, threads)
    try:
        yield
    finally:
        _core.exchange_device(*before)


def _reflected(operation: Binary) -> Binary:
    return lambda self, other: operation(other, self)


def _comparison(operation: Binary) -> Callable[[Tensor, object], Any]:
    """So that `x == None` and `x in ["a"]` are false, as for any object."""

    def compare(self: Tensor, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else operation(self, other)

    return compare


def _number(self: Tensor, wanted_for: str) -> Any:
    elements = self._elements(wanted_for)
    if elements.size != 1:
        raise Error(
            f"{self.type} is not one number; reduce it first, with `any` or `all` for truth"
        )
    return elements.item()


def _copy(self: Tensor) -> Tensor:
    """Another tensor with the same elements, so that assigning to one leaves the other."""
    return tensor(self)


def _numpy(self: Tensor) -> NDArray[Any]:
    """A copy of the elements, which the caller owns."""
    return self._elements("a NumPy array: use Spool's operations, or `host_call`").copy()


def _array(self: Tensor, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
    elements = self._elements("a NumPy array: use Spool's operations, or `host_call`")
    elements.flags.writeable = False
    return np.array(elements, dtype) if copy else np.asarray(elements, dtype)


def _array_function(self: Tensor, function: Any, _: object, args: Any, kwargs: Any) -> Any:
    """NumPy's functions get arrays. They would otherwise call the methods of the same names."""

    def plain(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(plain, value))
        return _array(value) if isinstance(value, Tensor) else value

    return function._implementation(*plain(args), **{k: plain(v) for k, v in kwargs.items()})


def _dlpack(self: Tensor, **options: Any) -> Any:
    return _numpy(self).__dlpack__(**options)


def _item(self: Tensor) -> Any:
    """The one element, as a number of Python's."""
    return _number(self, "a Python number: use Spool's operations, or `host_call`")


def _tolist(self: Tensor) -> Any:
    """The elements, as nested lists."""
    return _array(self).tolist()


def _bool(self: Tensor) -> bool:
    return bool(_number(self, "a Python `if`, `while`, `and` or `or`: use `cond` or `while_loop`"))


def _index(self: Tensor) -> int:
    if self.dtype.kind not in "iu" or self.ndim != 0:
        raise TypeError(f"{self.type} is not an integer")
    return int(_item(self))


def _length(self: Tensor) -> int:
    if self.ndim == 0:
        raise TypeError(f"{self.type} has no axis")
    return int(self.shape[0])


def _iterate(self: Tensor) -> Iterator[Tensor]:
    return (self[position] for position in range(len(self)))


def _contains(self: Tensor, value: TensorLike) -> bool:
    return bool(_ops.any(_ops.equal(self, value)))


def _get_item(self: Tensor, key: object) -> Tensor:
    part = _ops.get_item(self, key)
    part._is_part = True
    return part


def _set_item(self: Tensor, key: object, value: TensorLike) -> None:
    if self._is_part:
        raise Error(
            "indexing gives a copy, so this would not reach the whole: write `x[i, j] = ...` for "
            "`x[i][j] = ...`, or assign to `x[i].copy()`"
        )
    self._become(_ops.set_item(self, key, value))


def _repr(self: Tensor) -> str:
    if self.is_traced:
        return f"Tensor({self.type}, traced)"
    elements = np.array2string(_array(self), separator=", ")
    between = "\n" if "\n" in elements else " "
    return f"Tensor({self.type},{between}{elements})"


def _format(self: Tensor, spec: str) -> str:
    return format(_item(self), spec) if spec else repr(self)


def _reduce(self: Tensor) -> tuple[Any, ...]:
    return tensor, (_array(self), self.axes)


class Methods(_ops.Methods):
    """Every `Tensor` has these."""

    __add__, __radd__ = _ops.add, _reflected(_ops.add)
    __sub__, __rsub__ = _ops.sub, _reflected(_ops.sub)
    __mul__, __rmul__ = _ops.mul, _reflected(_ops.mul)
    __truediv__, __rtruediv__ = _ops.div, _reflected(_ops.div)
    __floordiv__, __rfloordiv__ = _ops.floor_divide, _reflected(_ops.floor_divide)
    __mod__, __rmod__ = _ops.remainder, _reflected(_ops.remainder)
    __pow__, __rpow__ = _ops.pow, _reflected(_ops.pow)
    __matmul__, __rmatmul__ = _ops.matmul, _reflected(_ops.matmul)
    __and__, __rand__ = _ops.bitwise_and, _reflected(_ops.bitwise_and)
    __or__, __ror__ = _ops.bitwise_or, _reflected(_ops.bitwise_or)
    __xor__, __rxor__ = _ops.bitwise_xor, _reflected(_ops.bitwise_xor)
    __lshift__, __rlshift__ = _ops.left_shift, _reflected(_ops.left_shift)
    __rshift__, __rrshift__ = _ops.right_shift, _reflected(_ops.right_shift)
    __lt__, __le__ = _ops.less, _ops.less_equal
    __gt__, __ge__ = _ops.greater, _ops.greater_equal
    __eq__, __ne__ = _comparison(_ops.equal), _comparison(_ops.not_equal)
    __hash__ = object.__hash__
    __neg__, __abs__, __invert__ = _ops.neg, _ops.abs, _ops.bitwise_not
    __pos__ = __copy__ = copy = _copy
    __getitem__, __setitem__, __contains__ = _get_item, _set_item, _contains
    __len__, __iter__ = _length, _iterate

    __array_priority__ = 100  # `array + tensor` is then Spool's operation, and not NumPy's.
    __array__, __array_function__, __dlpack__ = _array, _array_function, _dlpack
    numpy, item, tolist = _numpy, _item, _tolist
    __bool__, __index__ = _bool, _index
    __repr__, __format__, __reduce__ = _repr, _format, _reduce

    def __int__(self: Any) -> int:
        return int(_item(self))

    def __float__(self: Any) -> float:
        return float(_item(self))

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # The CPU.

    @property
    def T(self: Any) -> Tensor:  # noqa: N802
        """With the axes in reverse order."""
        return _ops.transpose(self)

    @property
    def mT(self: Any) -> Tensor:  # noqa: N802
        """With the last two axes exchanged."""
        return _ops.swapaxes(self, -1, -2)


# A class of the extension cannot inherit from one of Python's.
for _name, _member in (vars(_ops.Methods) | vars(Methods)).items():
    if callable(_member) or isinstance(_member, property | int):
        setattr(Tensor, _name, _member)
