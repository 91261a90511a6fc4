"""Recorded flutter_ml programs, through the library's C functions."""

from bench.flutter_ml_client import Engine, Op
from flutter_ml_calls import (
    TRACES,
    assert_near,
    calls_of,
    contents,
    each_device,
    each_trace,
    replay,
    tapes_of,
)
from flutter_ml_formulas import Formulas, decode

WARNINGS = {"defect-long-sequence": "SUM_REDUCE_ROWS", "defect-convlstm": "_grad"}


@each_trace
@each_device
def test_a_trace_replays(trace, device, capfd):
    calls, formulas = calls_of(trace), Formulas()
    replay(calls, formulas)  # Which also tests the formulas.
    with Engine(device) as engine:
        replay(calls, engine)
        assert engine.error() is None
        # The traces expect nothing of most intermediates, nor of anything after a faulty tape.
        assert engine.names() == formulas.names()
        for name, expected in contents(formulas).items():
            assert_near(engine.retrieve(name), expected, name)
    out, err = capfd.readouterr()
    assert out == ""
    if trace in WARNINGS:
        [line] = err.splitlines()
        assert line.startswith("spool_flutter_ml: warning: ")
        assert WARNINGS[trace] in line
    else:
        assert err == ""


def test_the_traces_use_every_opcode():
    tapes = [tape for path in TRACES.glob("*.json") for tape in tapes_of(calls_of(path.stem))]
    assert {op for tape in tapes for _, op, _ in decode(tape)} == set(Op)
    assert len(Op) == 101
