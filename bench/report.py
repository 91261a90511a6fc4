"""Results as Markdown."""

from statistics import geometric_mean

from bench.suite import Case, Suite
from bench.timing import Result, Timing


def milliseconds(timing: Timing) -> str:
    return f"{timing.median:#.3g} / {timing.p5:#.3g}"


def speed_up(pairs: list[tuple[Timing, Timing]]) -> str:
    """How many times as fast the first of each pair is, in geometric mean."""
    median = geometric_mean(other.median / first.median for first, other in pairs)
    p5 = geometric_mean(other.p5 / first.p5 for first, other in pairs)
    return f"{median:.2f} / {p5:.2f}"


def ratios(results: list[Result]) -> list[str]:
    return [
        speed_up([(result.spool, result.peer) for result in results]),
        speed_up([(result.twin, result.peer) for result in results]),
    ]


def table(suite: Suite, results: dict[Case, Result]) -> str:
    rows = [[suite.title, "Spool, ms", f"{suite.peer}, ms", "Speed-up", "Peer against itself"]]
    for case, result in results.items():
        name = case.name if case.in_mean else f"{case.name} (not in the mean)"
        times = [
            milliseconds(result.spool),
            f"{milliseconds(result.peer)} {result.peer_name}".strip(),
        ]
        rows.append([name, *times, *ratios([result])])
    counted = [result for case, result in results.items() if case.in_mean]
    if len(counted) > 1:
        rows.append(["Geometric mean", "", "", *ratios(counted)])
    return markdown(rows)


def markdown(rows: list[list[str]]) -> str:
    """The first row is the head."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
