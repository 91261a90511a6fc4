"""Adds tapes to the stored ones: `python -m tests.compatibility.make_tapes [NAME...]`.

By default it makes each recipe that has no tape yet. It never overwrites a stored file, since a
tape that is made again no longer shows that an old one still works.
"""

import argparse
import json
import sys

import numpy as np

from tests.compatibility import assembled, compiled, stored  # noqa: F401 (they have the recipes)
from tests.compatibility.recipes import RECIPES


def store(name):
    made = RECIPES[name]()
    files, calls = dict(made.files), stored.calls()
    for number, (function, inputs, results) in enumerate(made.calls):
        names = {"inputs": f"{name}.{number}.in.npz", "results": f"{name}.{number}.out.npz"}
        files |= {names["inputs"]: inputs, names["results"]: results}
        call = {"tape": f"{name}.tape", "function": function, **names}
        calls.append(call | {"tolerance": made.tolerance, "oracle": made.oracle})
    for file in [f"{name}.tape", *files]:
        if (stored.FOLDER / file).exists():
            sys.exit(f"{stored.FOLDER / file} is stored, and must stay as it is")

    stored.FOLDER.mkdir(exist_ok=True)
    made.tape.save(stored.FOLDER / f"{name}.tape")
    for file, contents in files.items():
        if isinstance(contents, bytes):
            (stored.FOLDER / file).write_bytes(contents)
        else:
            np.savez(stored.FOLDER / file, **contents)
    stored.MANIFEST.write_text("[\n" + ",\n".join(map(json.dumps, calls)) + "\n]\n")
    print("stored", name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(RECIPES))
    missing = [name for name in RECIPES if f"{name}.tape" not in stored.tapes()]
    for name in parser.parse_args().names or missing:
        store(name)
