"""Compiles models to tapes, and runs and trains them."""

from spool._compile import compile
from spool._core import SGD, Adam, AdamW, Epoch, Error, Port, Signature, Tape, __version__, devices
from spool._session import Session
from spool._trainer import Trainer

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Epoch",
    "Error",
    "Port",
    "Session",
    "Signature",
    "Tape",
    "Trainer",
    "__version__",
    "compile",
    "devices",
]
