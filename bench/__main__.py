import argparse
import importlib.metadata
import platform
import re
import sys
from pathlib import Path
from typing import Any

import spool
from bench import (
    compile_time,
    data_size,
    fine_tuning,
    flutter_ml,
    inference,
    models,
    operations,
    profile,
    ranks,
    scaling,
    start_up,
    subnormals,
    training,
)
from bench.decoding import table as decoding
from bench.suite import MismatchError, Table, is_chosen, whole
from bench.timing import THREADS

PEERS = ["onnxruntime", "openvino", "torch", "numpy"]


def ranks_table(rounds: int) -> str:
    return ranks.table(models.CNN.onnx(training=True), training.CNN.batches(), rounds)


TABLES: list[Table[Any]] = [
    inference.TABLE,
    inference.WIDER_TABLE,
    inference.INT8_TABLE,
    decoding.TABLE,
    training.TABLE,
    training.WIDER_TABLE,
    start_up.COLD_START,
    start_up.SHARING,
    start_up.IDLING,
    subnormals.TABLE,
    scaling.TIME,
    scaling.MEMORY,
    compile_time.TABLE,
    operations.TABLE,
    fine_tuning.TABLE,
    flutter_ml.STEP,
    flutter_ml.CACHE,
    flutter_ml.COMPILING,
    whole(data_size.TITLE, lambda _: data_size.table()),
    profile.TABLE,
    whole(ranks.TITLE, ranks_table),
]


def processor() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else platform.machine()


def label(table: Table[Any], case: str) -> str:
    return f"{table.title}: {case}" if case else table.title


def run(table: Table[Any], cases: list[str], rounds: int) -> bool:
    """Prints the table, and says whether every case is in it."""
    rows = {}
    for case in cases:
        print(label(table, case), file=sys.stderr)
        try:
            rows[case] = table.cases[case](rounds)
        except (MismatchError, spool.Error) as error:
            print(f"  not timed: {error}", file=sys.stderr)
    if rows:
        print(f"\n{table.render(rows)}", flush=True)
    if failed := [label(table, case) for case in cases if case not in rows]:
        print(f"\nFailed: {'; '.join(failed)}.", flush=True)
    return not failed


def main() -> int:
    parser = argparse.ArgumentParser("bench", description="Times Spool beside its peers.")
    parser.add_argument("words", nargs="*", help="only the cases whose names hold one of these")
    parser.add_argument(
        "--rounds", type=int, default=10, help="how long to time; 3 is a quick look"
    )
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    chosen = [
        (table, [case for case in table.cases if is_chosen(label(table, case), arguments.words)])
        for table in TABLES
    ]
    if not any(cases for _, cases in chosen):
        known = (label(table, "; ".join(table.cases)) for table in TABLES)
        parser.error("\n  ".join(["the cases are:", *known]))

    print(f"Spool {spool.__version__} on {processor()}, fp32, {THREADS} threads by default.")
    print(f"Peers: {', '.join(f'{name} {importlib.metadata.version(name)}' for name in PEERS)}.")
    print("A cell of two figures is the median / the 5th percentile.", flush=True)
    passed = [run(table, cases, arguments.rounds) for table, cases in chosen]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
