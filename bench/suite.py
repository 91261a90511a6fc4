"""What a table of the benchmark is made of."""

from collections.abc import Callable
from dataclasses import dataclass

from bench.timing import Rivals


class MismatchError(Exception):
    """Spool's results are not the peer's, so its time would mean nothing."""


@dataclass(frozen=True)
class Case:
    name: str
    prepare: Callable[[], Rivals]
    """Loads the rivals, and raises `MismatchError` unless they agree."""
    in_mean: bool = True


@dataclass(frozen=True)
class Suite:
    title: str
    peer: str
    cases: list[Case]
