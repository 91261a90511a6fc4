"""Gradients of functions."""

import functools
from collections.abc import Sequence
from typing import Any

from spool import _core, _ops
from spool._core import Error
from spool._tracing import Function, Spec, is_float, run_or_trace
from spool._trees import Leaf, flatten


def value_and_grad(
    function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Function:
    """As `grad`, but gives `(value, gradient)`, or with `has_aux` `((value, aux), gradient)`."""
    if not callable(function):
        raise Error(f"grad takes a function, not {type(function).__name__}")
    positions = [argnums] if isinstance(argnums, int) else list(argnums)

    def write(args: list[Any], kwargs: dict[str, Any]) -> Any:
        if any(not -len(args) <= at < len(args) for at in positions):
            raise Error(f"grad: argnums is {argnums}, but {len(args)} arguments are by position")
        chosen = {at % len(args): args[at] for at in positions}
        tree = flatten(chosen, lambda x: isinstance(x, float))
        varying = {i: _core.identity(x.value) for i, x in enumerate(tree.leaves) if varies(x)}
        for at in chosen.keys() - {tree.leaves[i].keys[0] for i in varying}:
            raise Error(f"grad: argument {at} has no floats to differentiate")
        copies = {i: x.copy() for i, x in varying.items()}  # The function may assign to them.
        for at, given in tree.rebuild(copies.get(*x) for x in enumerate(tree.values)).items():
            args[at] = given

        result = _core.differentiating(list(varying.values()), lambda: function(*args, **kwargs))
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise Error("grad: with has_aux, the function must give a pair (value, aux)")
        value = result[0] if has_aux else result
        if not (_core.is_tensor(value) or isinstance(value, float)):
            raise Error(
                f"grad: the function must give a float of rank 0, not {type(value).__name__}"
                + ("" if has_aux else "; has_aux=True allows a pair (value, aux)")
            )
        slopes = dict(zip(varying, _core.grad(value, list(varying.values())), strict=True))
        gradients = tree.rebuild(
            slopes[i] if i in slopes else _ops.zeros_like(x) for i, x in enumerate(tree.values)
        )
        wanted = tuple(gradients[at % len(args)] for at in positions)
        return result, wanted[0] if isinstance(argnums, int) else wanted

    @functools.wraps(function, updated=())
    def both(*args: Any, **kwargs: Any) -> Any:
        return run_or_trace(lambda: write(list(args), kwargs))

    return both


def grad(function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """The gradient of a function that gives a float of rank 0.

    It has the structure and the axes of its argument, with zeros for integers and for a module's
    buffers. Outside `jit`, each call traces the function again. Python cannot read a float that
    depends on the argument, except through `stop_gradient`.

    Args:
        argnums: The position of the argument. Several give a tuple of gradients.
        has_aux: The function gives `(value, aux)`, and its gradient then `(gradient, aux)`.
    """
    both = value_and_grad(function, argnums, has_aux)

    def write(*args: Any, **kwargs: Any) -> Any:
        result, gradient = both(*args, **kwargs)
        return (gradient, result[1]) if has_aux else gradient

    @functools.wraps(function, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        return run_or_trace(lambda: write(*args, **kwargs))

    return gradient


def varies(leaf: Leaf) -> bool:
    return not leaf.is_buffer and is_float(Spec.of(leaf.value).dtype)
