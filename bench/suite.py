"""What a table of the benchmark is made of."""

import re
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


def is_chosen(name: str, words: list[str]) -> bool:
    """Whether the name holds one of the words, if there are any. Only letters and digits count."""

    def letters(text: str) -> str:
        return re.sub(r"\W", "", text.lower())

    return not words or any(letters(word) in letters(name) for word in words)
