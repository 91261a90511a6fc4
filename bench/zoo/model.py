"""What an entry of the zoo is made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Feeds = dict[str, Array]


def run_once(session: Any, feeds: Feeds) -> list[Array]:
    return list(session.run(None, feeds))


@dataclass(frozen=True)
class Model:
    name: str
    file: Callable[[], Path]
    """Downloads or makes the ONNX file, unless it is cached."""
    sizes: Mapping[str, Callable[[], Feeds]]
    """Inputs, the same on every run. One session serves them all."""
    tolerance: float = 1e-4
    """As a share of each output's largest element. Integers must be equal."""
    job: Callable[[Any, Feeds], list[Array]] = run_once
    """The work that is compared and timed, given either runtime's session."""
    state: dict[str, str] = field(default_factory=dict)
    """As `spool.Session` takes it."""
    broken_passes: Sequence[str] = ()
    """Those of ONNX Runtime's optimisers that make it fail to load the file."""
    optional: bool = False
    """Not every mirror of the hub has the file, so its absence is no failure."""
