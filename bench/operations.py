"""Single operations on a million elements and one thread, beside NumPy and eager PyTorch."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import spool
from bench.races import Case, Rivals, races
from bench.suite import MismatchError
from bench.timing import Call

COUNT = 1_000_000
SIDE = 1000
K = 100
TINY_CALLS = 1000
TOLERANCE = 1e-4
"""As a share of the largest result. Sums are rounded in different ways; all else is exact."""

Array = NDArray[Any]
Function = Callable[..., Any]

rng = np.random.default_rng(0)
X, Y = rng.standard_normal((2, COUNT), np.float32)
MATRIX = X.reshape(SIDE, SIDE)
ORDER = rng.permutation(COUNT)
COLUMNS = rng.integers(0, SIDE, (SIDE, SIDE))


def check(ours: Any, theirs: Any) -> None:
    """Of several results, it takes the first: the peers may order equal elements in any way."""
    actual, expected = (np.asarray(r[0] if isinstance(r, tuple) else r) for r in (ours, theirs))
    if actual.shape != expected.shape:
        raise MismatchError(f"the shape is {actual.shape}, not {expected.shape}")
    if not np.abs(actual - expected).max() <= TOLERANCE * np.abs(expected).max():
        raise MismatchError("the results differ")


def rivals(
    arrays: Sequence[Array], ours: Function, numpy: Function, pytorch: Function | None = None
) -> Rivals:
    """Each library gets tensors of its own."""
    torch.set_num_threads(1)
    call = partial(spool.jit(ours, threads=1), *map(spool.tensor, arrays))
    peers: dict[str, Call] = {"NumPy": partial(numpy, *arrays)}
    if pytorch is not None:
        peers["PyTorch"] = partial(pytorch, *map(torch.from_numpy, arrays))
    for peer in peers.values():
        check(call(), peer())
    return Rivals(call, peers)


def case(name: str, arrays: Sequence[Array], *functions: Function, in_mean: bool = True) -> Case:
    return Case(name, partial(rivals, arrays, *functions), in_mean)


def chain(library: Any, x: Any, y: Any) -> Any:
    return library.maximum((x * y + x) * 0.5 - y, 0.0) * x + y - 1.0


def tiny(x: Any, y: Any) -> Any:
    return x * y + x - y


def tiny_calls() -> Rivals:
    def many(call: Call) -> None:
        for _ in range(TINY_CALLS):
            call()

    one = rivals([X[:8], Y[:8]], tiny, tiny)
    peers: dict[str, Call] = {name: partial(many, call) for name, call in one.peers.items()}
    return Rivals(partial(many, one.spool), peers)


def numpy_sort(x: Array) -> tuple[Array, Array]:
    order = np.argsort(x)
    return np.take(x, order), order


def numpy_topk(x: Array) -> tuple[Array, Array]:
    best = np.argpartition(x, -K)[-K:]
    order = best[np.argsort(-x[best])]
    return x[order], order


def numpy_scatter(x: Array, at: Array, updates: Array) -> Array:
    result = x.copy()
    result[at] = updates
    return result


def numpy_scatter_add(x: Array, at: Array, updates: Array) -> Array:
    result = x.copy()
    np.add.at(result, at, updates)
    return result


TABLE = races(
    "Operations, one thread",
    [
        case("sort, with indices", [X], lambda x: spool.sort(x), numpy_sort, torch.sort),
        case(f"top {K}", [X], lambda x: spool.topk(x, K), numpy_topk, lambda x: torch.topk(x, K)),
        case("cumsum", [X], lambda x: spool.cumsum(x), np.cumsum, lambda x: torch.cumsum(x, 0)),
        case(
            "gather",
            [X, ORDER],
            lambda x, at: spool.take(x, at),
            np.take,
            lambda x, at: torch.index_select(x, 0, at),
        ),
        case(
            "scatter",
            [X, ORDER, Y],
            lambda x, at, y: spool.scatter(x, at, y),
            numpy_scatter,
            lambda x, at, y: torch.scatter(x, 0, at, y),
        ),
        case(
            "transposition",
            [MATRIX],
            lambda x: spool.transpose(x),
            lambda x: x.T.copy(),
            lambda x: x.T.contiguous(),
        ),
        case("sort, values alone", [X], lambda x: spool.sort(x).values, np.sort, in_mean=False),
        case(
            "gather along rows",
            [MATRIX, COLUMNS],
            lambda x, at: spool.take_along_axis(x, at),
            lambda x, at: np.take_along_axis(x, at, 1),
            lambda x, at: torch.gather(x, 1, at),
            in_mean=False,
        ),
        case(
            "scatter, adding",
            [X, COLUMNS.ravel(), Y],
            lambda x, at, y: spool.scatter(x, at, y, reduce="add"),
            numpy_scatter_add,
            lambda x, at, y: torch.scatter_add(x, 0, at, y),
            in_mean=False,
        ),
        case(
            "chain of 8 elementwise",
            [X, Y],
            partial(chain, spool),
            partial(chain, np),
            in_mean=False,
        ),
        Case(f"{TINY_CALLS} tiny calls", tiny_calls, in_mean=False),
    ],
)
