"""Tables of Spool's time beside its peers', and of its speed-up over the fastest of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from bench.report import figure, markdown, milliseconds, speed_up
from bench.suite import Table
from bench.timing import Call, Timing, take_turns, wait_until_idle
from bench.work import Invocation, Work


@dataclass(frozen=True)
class Rivals:
    """Calls that do the same work."""

    spool: Call
    peers: dict[str, Call]
    invocation: Invocation | None = None
    """The same as Spool's call, if the table is to show its rates."""


@dataclass(frozen=True)
class Case:
    name: str
    prepare: Callable[[], Rivals]
    """Loads the rivals, and raises `MismatchError` unless they agree."""
    in_mean: bool = True


@dataclass(frozen=True)
class Result:
    spool: Timing
    peers: dict[str, Timing]
    halves: tuple[Timing, Timing] | None
    """The fastest peer's even and odd turns, whose ratio shows the noise."""
    work: Work | None
    in_mean: bool

    def best(self) -> Timing:
        peers = self.peers.values()
        return Timing(min(peer.p5 for peer in peers), min(peer.median for peer in peers))


def races(title: str, cases: list[Case], *, turns_a_round: int = 1) -> Table[Result]:
    measures = {case.name: partial(measure, case, turns_a_round) for case in cases}
    return Table(title, measures, partial(render, title))


def measure(case: Case, turns_a_round: int, rounds: int) -> Result:
    rivals = case.prepare()
    ours, *theirs = take_turns([rivals.spool, *rivals.peers.values()], turns_a_round * rounds)
    peers = dict(zip(rivals.peers, map(Timing.over, theirs), strict=True))
    fastest = min(theirs, key=lambda turns: Timing.over(turns).median)
    halves = (Timing.over(fastest[::2]), Timing.over(fastest[1::2])) if fastest[1:] else None
    wait_until_idle()
    work = Work.of(rivals.invocation) if rivals.invocation else None
    return Result(Timing.over(ours), peers, halves, work, case.in_mean)


def ratios(results: list[Result]) -> list[str]:
    halves = [result.halves for result in results if result.halves]
    noise = speed_up(halves) if halves else ""
    return [speed_up([(result.spool, result.best()) for result in results]), noise]


def rates(result: Result) -> list[str]:
    """Spool's, at its median time."""
    amounts = [result.work.flops, result.work.bytes] if result.work else []
    return [figure(amount / result.spool.median / 1e6) for amount in amounts]


def render(title: str, results: dict[str, Result]) -> str:
    peers = list({peer: None for result in results.values() for peer in result.peers})
    works = [result.work for result in results.values() if result.work]
    head = [title, *(f"{name}, ms" for name in ["Spool", *peers]), "Speed-up"]
    rows = [[*head, "Peer against itself", *(["GFLOP/s", "GB/s"] if works else [])]]
    for name, result in results.items():
        timings = [result.spool, *map(result.peers.get, peers)]
        times = [milliseconds(timing) if timing else "" for timing in timings]
        label = name if result.in_mean else f"{name} (not in the mean)"
        rows.append([label, *times, *ratios([result]), *rates(result)])

    blanks = [""] * (1 + len(peers))
    counted = [result for result in results.values() if result.in_mean]
    if len(counted) > 1:
        rows.append(["Geometric mean", *blanks, *ratios(counted), *(["", ""] if works else [])])
    if works:  # Each case measures the peaks, and other load can only lower them.
        peaks = max(work.peak_gflops for work in works), max(work.peak_gbps for work in works)
        rows.append(["The machine's peaks", *blanks, "", "", *map(figure, peaks)])
    return markdown(rows)
