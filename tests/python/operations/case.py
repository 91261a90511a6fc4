"""A row of the tables that test_operations.py walks."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Case:
    operation: str
    # NumPy arrays among these, also inside lists and dicts, are the inputs of the jitted function.
    args: tuple
    kwargs: dict = field(default_factory=dict)
    # The oracle. It takes `args`, and gives an array or a tuple of them. Their types must match.
    expected: Callable = None
    # Relative and absolute. At 0 the bits must be equal, except among NaNs.
    tolerance: float = 0
