"""The `spool` command."""

import os
import signal
import sys

from spool import _core


def main() -> int:
    # Python's handlers would wait for the command to return. Behave as the native program does.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return _core.run_command([os.fsencode(argument) for argument in sys.argv])


if __name__ == "__main__":
    sys.exit(main())
