"""`collect_dims` and `map_tensors`."""

from collections import OrderedDict, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

import spool
from spool import Dim


def shaped(**sizes):
    return spool.tensor(np.zeros(tuple(sizes.values()), np.float32), axes=tuple(sizes))


AGREEING = [{"n": 4, "f": 6}, {"n": 4, "f": 6}, {"f": 6}]
TWO_NS = [{"n": 4, "f": 6}, {"n": 9, "f": 6}, {"f": 6}]
NO_T = "no tensor has an axis 't'; the names are 'f', 'n'"

# The shapes, what "ignore_errors" gives for the names asked, and what "allow_extra_dims" refuses.
ROWS = [
    (AGREEING, {"n": 4, "f": 6}, None),
    (
        TWO_NS,
        {"n": Dim.CONFLICTING, "f": 6},
        r"'n' is 4 in '0' \(f32\[n=4, f=6\]\), but 9 in '1' \(f32\[n=9, f=6\]\)",
    ),
    (AGREEING, {"n": 4, "f": 6, "t": Dim.MISSING}, NO_T),
    ([*AGREEING[:2], {"f": 8}], {"n": 4, "f": Dim.CONFLICTING}, "'f' is 6 in '0'.* 8 in '2'"),
    (TWO_NS, {"f": 6}, None),
    (TWO_NS, {"t": Dim.MISSING, "n": Dim.CONFLICTING}, NO_T),
    ([{"n": 4}, {"n": 1}, {"n": 4}], {"n": Dim.CONFLICTING}, "'n' is 4 in '0'.* 1 in '1'"),
    ([{"n": 0}], {"n": 0}, None),
    ([{"n": 0}, {"n": 4}], {"n": Dim.CONFLICTING}, "'n' is 0 in '0'.* 4 in '1'"),
    ([{"n": 4}, {"n": 0}], {"n": Dim.CONFLICTING}, "'n' is 4 in '0'.* 0 in '1'"),
]


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("mode", ["strict", "allow_extra_dims", "ignore_errors"])
@pytest.mark.parametrize(("shapes", "expected", "refusal"), ROWS)
def test_collect_dims(shapes, expected, refusal, mode, traced):
    def collect(tensors):
        return spool.collect_dims(expected, tensors, mode)

    call = spool.jit(collect) if traced else collect
    tensors = [shaped(**shape) for shape in shapes]
    if mode == "strict" and refusal is None and shapes[0].keys() - expected.keys():
        refusal = r"'0' \(f32\[n=4, f=6\]\) has an axis 'n', which was not asked for"
    if refusal and mode != "ignore_errors":
        with pytest.raises(spool.Error, match=refusal):
            call(tensors)
    else:
        assert repr(call(tensors)) == repr(expected)


def test_a_bad_name_equals_a_number():
    tensors = [shaped(n=2), shaped(n=3), np.ones(4)]
    assert spool.collect_dims(["n", "t"], tensors, "ignore_errors") == {"n": -1, "t": 0}


class Pair(NamedTuple):
    left: object
    right: object


@dataclass(frozen=True, slots=True)
class State:
    cache: object
    label: str = "kept"


class Holder(spool.nn.Module):
    def __init__(self, held):
        self.held = held
        self.rate = 0.5


def nested(leaf):
    return {
        "pair": Pair(leaf(1), [leaf(2), None, 7]),
        "state": State(OrderedDict(b=leaf(3), a=defaultdict(list, x=(leaf(4),)))),
    }


def test_map_tensors_keeps_the_containers_and_all_else():
    seen = []

    def scaled(x, factor):
        seen.append(int(x))
        return int(x) * factor

    mapped = spool.map_tensors(scaled, nested(spool.tensor), 10)
    assert repr(mapped) == repr(nested(lambda n: 10 * n))
    assert seen == [1, 2, 3, 4]


def test_an_extra_of_the_same_structure_is_walked_alongside():
    model, other = Holder({"a": np.array(1), "b": np.array(2)}), Holder({"b": np.array(20)})
    other.held["a"] = np.array(10)
    summed = spool.map_tensors(lambda x, y, z: x + y + z, model, other, 100)
    assert vars(summed) == {"held": {"a": 111, "b": 122}, "rate": 0.5}
    assert model.held == {"a": 1, "b": 2}


def test_refusals():
    with pytest.raises(spool.Error, match=r"'held\.0\.cache'.*'held\.1\.right'"):
        spool.collect_dims("n", Holder([State(shaped(n=2)), Pair(None, shaped(n=3))]))
    with pytest.raises(spool.Error, match="no mode 'lax'; there are 'strict', "):
        spool.collect_dims("n", shaped(n=2), "lax")
    endless = []
    endless.append({"again": endless})
    with pytest.raises(spool.Error, match=r"the list at '0\.again' contains itself"):
        spool.map_tensors(abs, endless)
    x = spool.ones(1)
    with pytest.raises(spool.Error, match="the value has a tensor at 'b', but an extra has none"):
        spool.map_tensors(spool.add, {"a": x, "b": x}, {"a": x, "c": x})
    with pytest.raises(spool.Error, match="an extra has a tensor at '1', but the value has none"):
        spool.map_tensors(spool.add, [x], [x, x])
