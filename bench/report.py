"""Results as Markdown."""

from statistics import geometric_mean

from bench.timing import Timing


def figure(number: float) -> str:
    """Three digits, or all those before the point."""
    return f"{number:.0f}" if number >= 99.95 else f"{number:#.3g}"


def milliseconds(timing: Timing) -> str:
    return f"{figure(timing.median)} / {figure(timing.p5)}"


def speed_up(pairs: list[tuple[Timing, Timing]]) -> str:
    """How many times as fast the first of each pair is, in geometric mean."""
    median = geometric_mean(other.median / first.median for first, other in pairs)
    p5 = geometric_mean(other.p5 / first.p5 for first, other in pairs)
    return f"{median:.2f} / {p5:.2f}"


def markdown(rows: list[list[str]]) -> str:
    """The first row is the head."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
