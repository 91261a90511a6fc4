"""With a path, writes the C++ table there. Without, rewrites the files that are committed."""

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
    if len(sys.argv) > 1:
        files = {Path(sys.argv[1]): table(read_library(ROOT / "include"))}
    else:
        files = committed_files()
    for path, text in files.items():
        path.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
