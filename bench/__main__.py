import argparse
import platform
import re
import sys
from pathlib import Path

import spool
from bench import (
    data_size,
    fine_tuning,
    flutter_ml,
    inference,
    models,
    operations,
    profile,
    ranks,
    report,
    training,
)
from bench.suite import Case, MismatchError, Suite, is_chosen
from bench.timing import THREADS, race

SUITES = [inference.SUITE, training.SUITE, operations.SUITE, flutter_ml.SUITE]
TABLES = {**flutter_ml.TABLES, data_size.TITLE: data_size.table, profile.TITLE: profile.table}


def processor() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else platform.machine()


def select(suite: Suite, words: list[str]) -> list[Case]:
    return [case for case in suite.cases if is_chosen(suite.title + case.name, words)]


def main() -> int:
    parser = argparse.ArgumentParser("bench", description="Times Spool beside its peers.")
    parser.add_argument("words", nargs="*", help="only the cases whose names hold one of these")
    parser.add_argument("--rounds", type=int, default=30, help="turns for each rival")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    jobs = [j for j in fine_tuning.JOBS if is_chosen(fine_tuning.TITLE + j.name, arguments.words)]
    tables = [make for title, make in TABLES.items() if is_chosen(title, arguments.words)]
    team = is_chosen(ranks.TITLE, arguments.words)
    if not (jobs or tables or team or any(select(suite, arguments.words) for suite in SUITES)):
        names = [case.name for suite in SUITES for case in suite.cases]
        names += [*(job.name for job in fine_tuning.JOBS), *TABLES, ranks.TITLE]
        parser.error(f"the cases are: {'; '.join(names)}")

    print(f"Spool {spool.__version__} on {processor()}, fp32, {THREADS} threads by default.")
    print("Each cell is the median / the 5th percentile.", flush=True)
    status = 0
    for suite in SUITES:
        results = {}
        for case in select(suite, arguments.words):
            print(f"{suite.title}: {case.name}", file=sys.stderr)
            try:
                results[case] = race(case.prepare(), arguments.rounds)
            except (MismatchError, spool.Error) as error:
                print(f"  not timed: {error}", file=sys.stderr)
                status = 1
        if results:
            print(f"\n{report.table(suite, results)}", flush=True)
    rows = []
    for job in jobs:
        print(f"{fine_tuning.TITLE}: {job.name}", file=sys.stderr)
        try:
            rows.append(fine_tuning.measure(job))
        except (MismatchError, spool.Error) as error:
            print(f"  not timed: {error}", file=sys.stderr)
            status = 1
    if rows:
        print(f"\n{fine_tuning.table(rows)}", flush=True)
    for make in tables:
        try:
            print(f"\n{make()}", flush=True)
        except MismatchError as error:
            print(f"  not timed: {error}", file=sys.stderr)
            status = 1
    if team:
        cnn, batches = models.CNN.onnx(training=True), training.fashion_mnist(models.CNN)
        print(f"\n{ranks.table(cnn, batches, arguments.rounds)}", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
