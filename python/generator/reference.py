"""docs/operations.md."""

import textwrap

from generator.functions import WIDTH, notes, signature
from generator.headers import Library

PROLOGUE = """\
# Operations

<!-- The build writes this file from include/spool/ops. -->

Each is `spool.NAME` in Python and `spool::NAME` in C++, with the same arguments. In Python, one
whose first parameter is `x` or `a` is also a method. The [tutorial](tutorial.md) gives the rules
by which axes meet, and [accuracy](accuracy.md) the error of each function.

| An argument that is | May be, in Python |
|---|---|
| A tensor | A `spool.Tensor`, or anything that NumPy or DLPack reads |
| An axis | A name, or a position; a negative one counts from the end |
| A size or an offset | An integer, a free size from `x.shape`, or a tensor of one integer |
| A shape, or an amount for each axis | A sequence of those, or a mapping from names to them |
| An element type | A name such as `"f32"` or `"bfloat16"`, or a NumPy type |
"""


def wrapped(text: str, first: str = "", rest: str = "") -> str:
    return textwrap.fill(
        text, WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )


def reference(library: Library) -> str:
    blocks = [PROLOGUE.strip()]
    for family in library.families:
        blocks += [f"## {family.title}", *map(wrapped, family.paragraphs)]
        entries = []
        for operation in family.operations:
            formals = [
                each.plain() for each in signature(library, operation)[0] if each.name != "/"
            ]
            result = library.structs.get(operation.result)
            gives = f" → `({', '.join(each.name for each in result.members)})`" if result else ""
            entries.append(f"- **`{operation.name}`**`({', '.join(formals)})`{gives}\\")
            entries.append(wrapped(operation.doc, "  ", "  "))
            entries += [wrapped(note, "  - ", "    ") for note in notes(library, operation)]
        blocks.append("\n".join(entries))
    return "\n\n".join(blocks) + "\n"
