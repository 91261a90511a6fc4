"""Brings the files that are committed up to date. Given a path, as it is by the build, it also
writes the C++ table there."""

import sys
from pathlib import Path

from generator.functions import module
from generator.headers import read_library
from generator.reference import reference
from generator.table import table

ROOT = Path(__file__).parents[2]


def committed_files() -> dict[Path, str]:
    library = read_library(ROOT / "include")
    return {
        ROOT / "python/spool/_ops.py": module(library),
        ROOT / "docs/operations.md": reference(library),
    }


def main() -> None:
    for path, text in committed_files().items():
        # A source tree may be read-only, or come without its docs.
        if path.exists() and path.read_text("utf-8") != text:
            path.write_text(text, "utf-8")
    if len(sys.argv) > 1:
        Path(sys.argv[1]).write_text(table(read_library(ROOT / "include")), "utf-8")


if __name__ == "__main__":
    main()
