"""What a table of the benchmark is made of."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from bench.report import markdown

Row = TypeVar("Row")


class MismatchError(Exception):
    """Spool's results are not the peer's, so its time would mean nothing."""


@dataclass(frozen=True)
class Table(Generic[Row]):
    title: str
    cases: Mapping[str, Callable[[int], Row]]
    """Each takes the number of rounds, and may raise `MismatchError`."""
    render: Callable[[dict[str, Row]], str]
    """Takes the cases that were chosen and did not fail; at least one."""


def plain(
    title: str, head: list[str], cases: Mapping[str, Callable[[int], list[str]]]
) -> Table[list[str]]:
    """A table whose cases give their own cells."""

    def render(rows: dict[str, list[str]]) -> str:
        return markdown([[title, *head], *([name, *cells] for name, cells in rows.items())])

    return Table(title, cases, render)


def whole(title: str, make: Callable[[int], str]) -> Table[str]:
    """A table that is made all at once, from the number of rounds."""
    return Table(title, {"": make}, lambda made: made[""])


def is_chosen(name: str, words: list[str]) -> bool:
    """Whether the name holds one of the words, if there are any. Only letters and digits count."""

    def letters(text: str) -> str:
        return re.sub(r"\W", "", text.lower())

    return not words or any(letters(word) in letters(name) for word in words)
