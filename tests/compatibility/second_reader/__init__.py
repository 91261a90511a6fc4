"""Reads and runs tapes in plain NumPy, to show that docs/tape.md and docs/primitives.md suffice.

It must use nothing of Spool's, and know nothing that those pages do not say.
"""

from .interpreter import Session
from .reader import read

__all__ = ["Session", "read"]
