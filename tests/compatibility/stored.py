"""The stored tapes of format 1, and what they must give.

manifest.json is a list of calls. `inputs` and `results` are npz files, in the order of the ports.
A float may differ by `tolerance` times the largest finite one of its array. The calls of one tape
are made in order on one session, but one to "predict" needs neither earlier calls nor an import.
"""

import json
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent / "format-1"
MANIFEST = FOLDER / "manifest.json"
IMPORTS = {"sum_and_reverse": lambda x: (x.sum(), x[::-1].copy())}


def calls():
    return json.loads(MANIFEST.read_text()) if MANIFEST.exists() else []


def tapes():
    return list(dict.fromkeys(call["tape"] for call in calls()))


def arrays(name):
    with np.load(FOLDER / name) as archive:
        return dict(archive)


def assert_agree(actual, expected, tolerance):
    """`actual` is a list, in the order of the dict `expected`."""
    for ours, (name, theirs) in zip(actual, expected.items(), strict=True):
        if theirs.dtype.kind == "f":
            bound = tolerance * abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, 0, bound, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=name, strict=True)


def replay(tape, session):
    """Makes the tape's calls on a session, Spool's or the second reader's."""
    for call in calls():
        if call["tape"] == tape:
            results = session.call(call["function"], **arrays(call["inputs"]))
            assert_agree(results, arrays(call["results"]), call["tolerance"])
