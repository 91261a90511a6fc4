"""Python's floats under `jit`: arithmetic on them stays on the host, and is repeated at each call.

So it is done in double, as in a plain call, and yet a new value needs no new trace. What meets a
tensor becomes an input of the tape, in that tensor's type.
"""

import inspect
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from spool import _core, _ops
from spool._core import Error, Size, Tensor
from spool._tracing import Function, Spec, Tracer, is_float, unused
from spool._trees import Structure

Reader = Callable[[list[Any]], Any]
"""Finds an operand, given the numbers of a call so far."""


class Numbers(Tracer):
    """Traces one call, and records what it does with floats.

    A call's numbers are its float arguments, and then the result of each step.
    """

    def __init__(self, sizes: Mapping[str, int], floats: dict[str, float], names: set[str]) -> None:
        super().__init__(sizes)
        self.arguments = [Number(self, at, *each) for at, each in enumerate(floats.items())]
        self.inputs: dict[tuple[int, Any], Tensor] = {}
        """The tape's further inputs, by the position of their number and their type."""
        self._names = names
        self._count = len(floats)
        self._steps: list[Callable[[list[Any], list[int]], Any]] = []
        self._guards: list[tuple[Reader, str]] = []
        self._sizes = 0

    @property
    def computes(self) -> bool:
        return bool(self._steps or self._guards)

    def owns(self, value: object) -> bool:
        """Whether it stands in for a number that differs from call to call."""
        return isinstance(value, Size) or (type(value) is Number and value._numbers is self)

    def compute(self, floats: list[float], sizes: list[int]) -> list[float] | None:
        """The results of the steps in another call, unless Python would take another way there."""
        numbers = list(floats)
        try:
            for step in self._steps:
                numbers.append(step(numbers, sizes))
                if type(numbers[-1]) is complex:
                    return None
            for ask, answer in self._guards:
                if outcome(ask, numbers) != answer:
                    return None
        except ArithmeticError:
            return None
        return numbers[len(floats) :]

    def apply(self, function: Function, *operands: Any) -> Any:
        """A float is deferred. Any other result, or an exception, becomes a guard."""
        readers, values = zip(*map(self._read, operands), strict=True)
        a, b = readers[0], readers[-1]

        def ask(numbers: list[Any], _: object = None) -> Any:
            return function(a(numbers)) if a is b else function(a(numbers), b(numbers))

        try:
            result = function(*values)
        except (ArithmeticError, ValueError) as error:
            self._guards.append((ask, type(error).__name__))
            raise
        if type(result) is not float or function is float:
            self._guards.append((ask, repr(result)))
            return result
        return Number(self, self._add(ask), "number", result)

    def as_tensor(self, number: "Number", dtype: Any) -> Tensor:
        key = number._at, np.dtype(dtype)
        if key not in self.inputs:
            self._names.add(name := unused(number._name, self._names))
            self.inputs[key] = self.new_input(name, dtype)
        return self.inputs[key].copy()

    def _read(self, operand: Any) -> tuple[Reader, Any]:
        """How to find it in any call, and what it is in this one."""
        if isinstance(operand, Size):
            value, position = self.watch(operand), self._sizes
            self._sizes += 1
            return operator.itemgetter(self._add(lambda _, sizes: sizes[position])), value
        if type(operand) is not Number:
            return lambda _: operand, operand
        if operand._numbers is not self:
            return self._read(float(operand))
        return operator.itemgetter(operand._at), operand._value

    def _add(self, step: Callable[[list[Any], list[int]], Any]) -> int:
        self._steps.append(step)
        self._count += 1
        return self._count - 1


def outcome(ask: Reader, numbers: list[Any]) -> str:
    """As a text, in which NaN is itself and -0.0 is not 0.0."""
    try:
        return repr(ask(numbers))
    except (ArithmeticError, ValueError) as error:
        return type(error).__name__


class Number(_core.Deferred):
    """Stands in for a float, for as long as its trace runs."""

    def __init__(self, numbers: Numbers, at: int, name: str, value: float) -> None:
        self._numbers, self._at, self._name, self._value = numbers, at, name, value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`. To inherit from float would let C read the value unobserved."""
        return float

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(float, name):
            raise AttributeError(f"'float' object has no attribute {name!r}")
        return getattr(float(self), name)

    def __hash__(self) -> int:
        return hash(float(self))

    def __repr__(self) -> str:
        return repr(float(self)) if self._numbers.is_running else "float(traced)"

    def __format__(self, spec: str) -> str:
        return format(float(self), spec)

    def __deepcopy__(self, _: object = None) -> "Number":
        return self

    def __reduce_ex__(self, _: object) -> tuple[Any, ...]:
        return float, (float(self),)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(float(self), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        """NumPy gets a float, which takes the type of an array as an array would not."""
        return getattr(ufunc, method)(*map(plain, operands), **options)

    def _as_tensor(self, dtype: Any = np.float32) -> Any:
        """For the bindings, where an operation takes a tensor."""
        is_own = self._numbers is Tracer.innermost()
        return self._numbers.as_tensor(self, dtype) if is_own else float(self)

    def _meeting(self, operation: str, arguments: tuple[Any, ...]) -> Any:
        """For the bindings, where an operation takes a tensor or a number. It is deferred only if
        there is no doubt of the type that a float would take."""
        if operation == "arange":  # It computes in double.
            return float(self)
        parameters = inspect.signature(getattr(_ops, operation)).parameters
        asked = dict(zip(parameters, arguments, strict=False)).get("dtype")
        others = [x for x in arguments if _core.is_tensor(x) and not isinstance(x, np.generic)]
        dtypes = {Spec.of(x).dtype for x in (others if asked is None else [_ops.zeros((), asked)])}
        floats = set(filter(is_float, dtypes))
        if operation in ("where", "mul"):  # A mask leaves the type open.
            dtypes.discard(np.dtype(bool))
        if len(floats) == 1 or not dtypes:
            return self._as_tensor(*floats)
        return float(self)


def plain(value: Any) -> Any:
    """A stand-in's own value, which the trace then depends on."""
    if isinstance(value, Size):
        return bool(value) if isinstance(value, _core.Truth) else int(value)
    return float(value) if type(value) is Number else value


def settled(structure: Structure) -> Structure:
    """With the value of each stand-in that is among its settings."""
    children = tuple(map(settled, structure.children))
    return structure._replace(children=children, setting=plain(structure.setting))


def deferred(function: Function, *operands: Any) -> Any:
    """Of one or two numbers, among them a stand-in."""
    if not all(type(x) in (bool, int, float, Number) or isinstance(x, Size) for x in operands):
        if any(isinstance(x, Tensor) for x in operands):
            return NotImplemented
        return function(*map(plain, operands))
    owner = next((x._numbers for x in operands if type(x) is Number), Tracer.innermost())
    if not isinstance(owner, Numbers):
        return function(*map(plain, operands))
    if not owner.is_running:
        raise Error(
            "a float has escaped from the function that was traced with it; pass it on as an "
            "argument or a result, or make it static"
        )
    return owner.apply(function, *operands)


def _define(name: str, function: Function, is_reflected: bool = False) -> None:
    """On `Number`, and on `Size` for where that would give a float or be compared with one."""

    def method(self: Any, *other: Any) -> Any:
        return (
            deferred(function, *other, self) if is_reflected else deferred(function, self, *other)
        )

    def of_size(self: Size, other: Any) -> Any:
        is_real = type(other) in (float, Number) or function is operator.truediv
        return method(self, other) if is_real else whole(self, other)

    setattr(Number, name, method)
    if function in _BINARY + _COMPARISONS and hasattr(Size, name):
        whole = getattr(Size, name)
        setattr(Size, name, of_size)


_BINARY: list[Function] = [operator.add, operator.sub, operator.mul, operator.truediv]
_BINARY += [operator.floordiv, operator.mod, operator.pow, divmod]
_COMPARISONS: list[Function] = [operator.eq, operator.ne, operator.lt, operator.le]
_COMPARISONS += [operator.gt, operator.ge]
_OTHERS: list[Function] = [operator.neg, operator.pos, abs, float, int, bool, round]
_OTHERS += [math.floor, math.ceil, math.trunc]

for _function in _BINARY + _COMPARISONS + _OTHERS:
    _define(f"__{_function.__name__}__", _function)
for _function in _BINARY:
    _define(f"__r{_function.__name__}__", _function, is_reflected=True)
