"""Makes flutter_ml's calls on the library and on the formulas, and compares the two."""

import json

import numpy as np
import pytest

import spool
from bench.flutter_ml_client import library
from flutter_ml_formulas import Formulas
from support import ROOT

TRACES = ROOT / "tests" / "flutter_ml" / "traces"
each_device = pytest.mark.parametrize("device", spool.devices())
each_trace = pytest.mark.parametrize("trace", sorted(path.stem for path in TRACES.glob("*.json")))


def calls_of(trace):
    return json.loads((TRACES / f"{trace}.json").read_text())


def tapes_of(calls):
    return [bytes.fromhex(call["tape"]) for call in calls if call["call"] == "run"]


def assert_near(actual, expected, name="", scale=1):
    """The traces' own tolerance. `scale` is that of the terms that a result is the sum of."""
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5 * scale, err_msg=name)


def replay(calls, engine):
    """Makes all calls but `create` and `destroy`, and checks what they expect."""
    for call in calls:
        match call:
            case {"call": "load", "name": name, "shape": shape, "data": data}:
                engine.load(name, np.reshape(data, shape))
            case {"call": "init_random", "name": name, "scale": scale, "seed": seed}:
                engine.init_random(name, scale, seed)
            case {"call": "run", "tape": tape}:
                engine.run(bytes.fromhex(tape))
            case {"call": "retrieve", "name": name, "expect": expected}:
                assert_near(engine.retrieve(name).ravel(), expected, name)
            case {"call": "retrieve", "name": name, "count": count}:
                assert engine.retrieve(name).size == count
            case {"call": "names", "expect": expected}:
                assert set(engine.names()) == set(expected)
            case {"call": "add_pointers", "dst": dst, "src": src, "expect": expected}:
                dst, src = np.float32(dst), np.float32(src)
                library().add_pointers(dst.ctypes.data, src.ctypes.data, dst.size)
                assert_near(dst, expected)
            case {"call": "free", "name": name}:
                engine.free(name)
            case _:
                assert call["call"] in ("create", "destroy")


def load(engine, tensors):
    for name, values in tensors.items():
        engine.load(name, values)


def contents(engine):
    return {name: engine.retrieve(name) for name in engine.names()}


def check_run(engine, tape):
    """The tape must leave every tensor, named by it or not, as the formulas do."""
    formulas = Formulas()
    load(formulas, contents(engine))
    formulas.run(tape)
    engine.run(tape)
    assert engine.error() is None
    assert engine.names() == formulas.names()
    for name, expected in contents(formulas).items():
        typical = np.median(abs(np.nan_to_num(expected, posinf=0, neginf=0)))
        assert_near(engine.retrieve(name), expected, name, max(1, typical))
