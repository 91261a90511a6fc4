"""A tape in new processes, beside its ONNX file in ONNX Runtime: starting, sharing and idling."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

from bench import inference, probes
from bench.inference import Workload
from bench.peers import ONNX_RUNTIME, Feeds
from bench.process import fresh
from bench.report import markdown
from bench.suite import Table, plain
from bench.work import command

TITLE = "Cold start"
RIVALS = ["Spool", ONNX_RUNTIME]
LEAST_MEBIBYTES = 1.0
"""Less private memory counts as this much, or one figure near zero would decide the mean."""


class Cost(NamedTuple):
    milliseconds: float
    private: float
    mapped: float


@contextmanager
def files(workload: Workload) -> Iterator[list[Path]]:
    """One for each rival."""
    with tempfile.TemporaryDirectory() as folder:
        tape = Path(folder, "model.tape")
        command("compile", workload.onnx(), "-o", tape)
        yield [tape, workload.onnx()]


def start(path: Path, inputs: Feeds) -> probes.Start:
    with fresh() as process:
        return process.submit(probes.start, path, inputs).result()


def cold_start(workload: Workload, rounds: int) -> list[Cost]:
    """Each rival's medians. A first pair of processes has the files read into the page cache."""
    with files(workload) as paths:
        first, *turns = (
            [start(path, workload.inputs()) for path in paths] for _ in range(2 + rounds // 2)
        )
    inference.check(first[0].outputs, first[1].outputs)
    return [
        Cost(
            median(each.milliseconds for each in starts),
            max(median(each.private_mebibytes for each in starts), LEAST_MEBIBYTES),
            median(each.mapped_mebibytes for each in starts),
        )
        for starts in zip(*turns, strict=True)
    ]


def render(results: dict[str, list[Cost]]) -> str:
    def ratio(field: str, pairs: list[list[Cost]]) -> str:
        shares = (getattr(ours, field) / getattr(theirs, field) for ours, theirs in pairs)
        return f"{geometric_mean(shares):.2f}"

    head = [TITLE, *(f"{name}, ms" for name in RIVALS), "Time ratio"]
    head += [*(f"{name}, private MiB" for name in RIVALS), "Memory ratio", "Spool, mapped MiB"]
    rows = [head]
    for name, pair in results.items():
        times = [*(f"{cost.milliseconds:.1f}" for cost in pair), ratio("milliseconds", [pair])]
        memory = [*(f"{cost.private:.1f}" for cost in pair), ratio("private", [pair])]
        rows.append([name, *times, *memory, f"{pair[0].mapped:.1f}"])
    if len(pairs := list(results.values())) > 1:
        time, private = ratio("milliseconds", pairs), ratio("private", pairs)
        rows.append(["Geometric mean", "", "", time, "", "", private, ""])
    return markdown(rows)


def added_by_each(path: Path, inputs: Feeds) -> list[float]:
    """The mebibytes that two processes gain between them, as one and then the other starts."""
    with fresh() as first, fresh() as second:

        def total() -> float:
            return sum(p.submit(probes.proportional_mebibytes).result() for p in (first, second))

        total()  # Both have now imported all that they will.
        added = []
        for process in first, second:
            before = total()
            process.submit(probes.start, path, inputs).result()
            added.append(total() - before)
        return added


def sharing(workload: Workload, _rounds: int) -> list[str]:
    with files(workload) as paths:
        return [f"{each:.0f}" for path in paths for each in added_by_each(path, workload.inputs())]


def idling(workload: Workload, _rounds: int) -> list[str]:
    spent = []
    with files(workload) as paths:
        for path in paths:
            with fresh() as process:
                spent += process.submit(probes.idle, path, workload.inputs()).result()
    return [f"{milliseconds:.1f}" for milliseconds in spent]


COLD_START = Table(TITLE, {w.name: partial(cold_start, w) for w in inference.NAMED}, render)
SHARING = plain(
    "Two processes, MiB added",
    [f"{name}, {which}" for name in RIVALS for which in ("first", "second")],
    {w.name: partial(sharing, w) for w in inference.NAMED[1:5]},
)
IDLING = plain(
    "Idle session, ms of CPU",
    [f"{name}, {when}" for name in RIVALS for when in ("first second", "next second")],
    {w.name: partial(idling, w) for w in [inference.sentences(128)]},
)
