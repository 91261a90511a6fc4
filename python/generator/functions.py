"""spool/_ops.py: a function for each operation, with its types and documentation."""

import re
import textwrap
from dataclasses import dataclass

from generator.headers import Library, Operation, Parameter, snake_case

WIDTH = 100

TYPES = {
    "bool": "bool",
    "double": "float",
    "std::int64_t": "int",
    "std::string": "str",
    "AxisPairs": "int | Sequence[AxesLike]",
    "AxisRef": "AxisLike",
    "AxisRefs": "AxesLike",
    "ByName<std::string>": "Mapping[str, str]",
    "ByName<Value>": "Mapping[str, TensorLike]",
    "Dims": "ShapeLike",
    "DType": "DTypeLike",
    "Ints": "int | Sequence[int]",
    "Names": "NamesLike",
    "Operand": "TensorLike",
    "PerAxis": "ShapeLike",
    "Size": "SizeLike",
    "Sizes": "SizeLike | Sequence[SizeLike]",
    "Subscripts": "object",
    "Value": "TensorLike",
    "Values": "Sequence[TensorLike]",
}
RESULTS = {"Value": "Tensor", "Values": "list[Tensor]", "Size": "int | Size"}

# A list that comes last may be spread: the type of its further items, and of those given by name.
SPREADS = {
    "AxisRefs": ("AxisLike", None),
    "Names": ("str | None", None),
    "Dims": ("SizeLike", "SizeLike"),
    "PerAxis": ("SizeLike", "SizeLike"),
    "ByName<std::string>": (None, "str"),
    "ByName<Value>": (None, "TensorLike"),
}

PROLOGUE = '''\
"""The operations. The build writes this file from include/spool/ops."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from spool._arguments import (
    AxesLike,
    AxisLike,
    DTypeLike,
    NamesLike,
    ShapeLike,
    SizeLike,
    TensorLike,
    gathered,
)
from spool._core import Size, Tensor, operate
'''


@dataclass
class Formal:
    """A parameter of a Python function, or the mark `/`."""

    name: str
    type: str | None = None
    default: str | None = None

    def typed(self) -> str:
        return (
            self.name
            + f": {self.type}" * bool(self.type)
            + f" = {self.default}" * bool(self.default)
        )

    def plain(self) -> str:
        return self.name + f"={self.default}" * bool(self.default)


def formal(library: Library, parameter: Parameter) -> Formal:
    kind = parameter.type if parameter.type in library.enums else TYPES[parameter.type]
    default = parameter.default
    if default == "{}":
        return Formal(parameter.name, f"{kind} | None", "None")
    if default in ("true", "false"):
        default = default.title()
    elif default and "::k" in default:
        choice = default.split("::")[1]
        default = f'"{choice[1:].lower() if parameter.type == "DType" else snake_case(choice)}"'
    return Formal(parameter.name, kind, default)


def signature(library: Library, operation: Operation) -> tuple[list[Formal], list[str]]:
    """The parameters, and what the function passes on."""
    parameters = library.spliced(operation)
    formals = [formal(library, parameter) for parameter in parameters]
    passed = [parameter.name for parameter in parameters]
    last = parameters[-1]
    if "operands" in passed:
        formals[passed.index("operands")] = Formal("*operands", "TensorLike")
    elif last.type in SPREADS:
        more, named = SPREADS[last.type]
        if named:
            formals[-1] = Formal(last.name, f"{TYPES[last.type]} | None", "None")
            if last.name != "shape":  # An axis may then be called as an earlier parameter is.
                formals.insert(-1, Formal("/"))
        formals += [Formal("*more", more)] * bool(more) + [Formal("**named", named)] * bool(named)
        passed[-1] = f"gathered({last.name}, {'more' if more else '()'}{', named' * bool(named)})"
    return formals, passed


def bracketed(head: str, items: list[str], tail: str, indent: str = "") -> str:
    """On one line if it fits, and otherwise with one for each item."""
    line = f"{indent}{head}{', '.join(items)}{tail}"
    if len(line) <= WIDTH:
        return line
    return "\n".join([indent + head, *(f"{indent}    {item}," for item in items), indent + tail])


def docstring(text: str, notes: list[str]) -> str:
    if len(text) <= WIDTH - 10 and not notes:
        return f'    """{text}"""'
    body = textwrap.fill('"""' + text, WIDTH - 4, initial_indent="    ", subsequent_indent="    ")
    lines = [
        textwrap.fill(n, WIDTH, initial_indent="    ", subsequent_indent=8 * " ") for n in notes
    ]
    return "\n".join([body, *[""] * bool(notes), *lines, '    """'])


def notes(library: Library, operation: Operation) -> list[str]:
    """What the comments on its options and choices say."""
    found = []
    for parameter in library.spliced(operation):
        if parameter.doc:
            found.append(f"`{parameter.name}`: {parameter.doc}")
        if enum := library.enums.get(parameter.type):
            choices = {f'`"{each.name}"` ({n})': each.doc for n, each in enumerate(enum.members)}
            if any(choices.values()):
                found += [f"`{parameter.name}` = {name}: {doc}" for name, doc in choices.items()]
            else:
                found.append(f"`{parameter.name}` is one of {', '.join(choices)}.")
    return found


def function(library: Library, operation: Operation) -> str:
    formals, passed = signature(library, operation)
    result = RESULTS.get(operation.result, operation.result)
    is_tuple = operation.result not in RESULTS
    target = "result" if is_tuple else f"result: {result}"
    lines = [
        bracketed(f"def {operation.name}(", [each.typed() for each in formals], f") -> {result}:"),
        docstring(operation.doc, notes(library, operation)),
        bracketed(f"{target} = operate(", [f'"{operation.name}"', *passed], ")", "    "),
        f"    return {result}(*result)" if is_tuple else "    return result",
    ]
    return "\n".join(lines)


def in_natural_order(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(4), name)


def module(library: Library) -> str:
    operations = library.operations
    tuples = sorted({each.result for each in operations} - RESULTS.keys())
    aliases = {alias: each.name for each in operations for alias in each.aliases}
    names = sorted([*tuples, *aliases, *(each.name for each in operations)], key=in_natural_order)
    methods = [
        name
        for each in operations
        if each.parameters[0].name in ("x", "a")
        for name in (each.name, *each.aliases)
    ]

    blocks = [
        PROLOGUE
        + "\n"
        + bracketed("__all__ = [", [f'"{name}"' for name in names], "]")
        + "\n\n"
        + "\n".join(
            bracketed(
                f"{name}: TypeAlias = int | Literal[", [f'"{c.name}"' for c in e.members], "]"
            )
            for name, e in library.enums.items()
        )
    ]
    for name in tuples:
        record = library.structs[name]
        fields = [f"    {member.name}: Tensor" for member in record.members]
        blocks.append(
            "\n".join([f"class {name}(NamedTuple):", docstring(record.doc, []), "", *fields])
        )
    blocks += [function(library, operation) for operation in operations]
    blocks.append("\n".join(f"{alias} = {name}" for alias, name in sorted(aliases.items())))
    head = 'class Methods:\n    """The operations that are also methods of a tensor."""\n\n'
    blocks.append(head + "\n".join(f"    {name} = {name}" for name in sorted(methods)))
    return "\n\n\n".join(blocks) + "\n"
