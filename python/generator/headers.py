"""Reads the declarations. A header keeps to a small part of C++, so patterns are enough."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str  # Without const, & or std::optional.
    is_optional: bool = False
    default: str | None = None  # As C++.
    doc: str = ""

    @property
    def cpp_type(self) -> str:
        return f"std::optional<{self.type}>" if self.is_optional else self.type


@dataclass(frozen=True)
class Record:
    """A struct or an enum. The members of an enum have no type."""

    name: str
    doc: str
    members: list[Parameter]


@dataclass(frozen=True)
class Operation:
    name: str
    doc: str
    result: str
    parameters: list[Parameter]
    is_inline: bool

    @property
    def aliases(self) -> list[str]:
        return re.findall(r"Also called `(\w+)`", self.doc)


@dataclass
class Family:
    title: str
    paragraphs: list[str]
    operations: list[Operation]


@dataclass
class Library:
    families: list[Family] = field(default_factory=list)
    enums: dict[str, Record] = field(default_factory=dict)
    structs: dict[str, Record] = field(default_factory=dict)

    @property
    def operations(self) -> list[Operation]:
        return [operation for family in self.families for operation in family.operations]

    def options(self, parameter: Parameter) -> list[Parameter] | None:
        """The fields of a struct of options, each of which is a parameter in Python."""
        return self.structs[parameter.type].members if parameter.type.endswith("Options") else None

    def spliced(self, operation: Operation) -> list[Parameter]:
        return [each for whole in operation.parameters for each in self.options(whole) or [whole]]


DOC = r"((?:^ *///(?!<).*\n)*)"


def snake_case(enumerator: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", enumerator.removeprefix("k")).lower()


def prose(comment: str) -> str:
    return " ".join(re.sub(r"//+<?", " ", comment).split())


def parameter(declaration: str, doc: str = "") -> Parameter:
    found = re.fullmatch(r"(?:const )?(.+?)&? (\w+)(?: = (.+)|(\{\}))?", prose(declaration))
    if found is None:
        raise ValueError(f"cannot read the parameter {declaration!r}")
    written, name, default, braces = found.groups()
    inner = re.fullmatch(r"std::optional<(.+)>", written)
    return Parameter(name, inner[1] if inner else written, bool(inner), default or braces, doc)


def members(body: str, end: str) -> Iterator[tuple[str, str]]:
    """Each declaration of a struct or an enum, with the comments before and after it."""
    for before, text, after in re.findall(DOC + rf" *([^{end}/\n]+){end} *(///<.*)?", body, re.M):
        yield text.strip(), prose(before + after)


def operations_in(text: str) -> Iterator[Operation]:
    """An inline function is an operation too, unless it is an operator or a further overload."""
    found = re.findall(DOC + r"^(SPOOL_API|inline) (\w+) (\w+)\(([^;]*?)\)(?:;| \{)", text, re.M)
    if len(found) != len(re.findall(r"SPOOL_API|^inline (?!\w+ operator)", text, re.M)):
        raise ValueError("each operation needs a plain declaration")
    seen = set()
    for doc, kind, result, name, listed in found:
        if name in seen and kind == "inline":
            continue
        if not doc:
            raise ValueError(f"{name} needs a comment")
        seen.add(name)
        parameters = [parameter(each) for each in listed.split(",")]
        yield Operation(name, prose(doc), result, parameters, kind == "inline")


def read_header(text: str, library: Library) -> None:
    for doc, name, body in re.findall(DOC + r"^enum class (\w+)[^{]*\{([^}]*)\};", text, re.M):
        listed = members(body if "\n" in body else body + ",", ",")
        choices = [Parameter(snake_case(each), "", doc=said) for each, said in listed]
        library.enums[name] = Record(name, prose(doc), choices)
    for doc, name, body in re.findall(DOC + r"^struct (\w+) \{\n((?:.*\n)*?)\};", text, re.M):
        fields = [parameter(each, said) for each, said in members(body, ";")]
        library.structs[name] = Record(name, prose(doc), fields)

    public = re.sub(r"namespace detail \{.*?// namespace detail", "", text, flags=re.S)
    operations = list(operations_in(public))
    title, *paragraphs = map(prose, text[: text.index("#pragma")].split("\n//\n"))
    library.families.append(Family(title.removesuffix("."), paragraphs, operations))


def read_library(include: Path) -> Library:
    """The families that spool/ops.hpp includes, in its order."""
    library = Library()
    for name in re.findall(r"#include <(.+)>", (include / "spool/ops.hpp").read_text("utf-8")):
        try:
            read_header((include / name).read_text("utf-8"), library)
        except ValueError as error:
            raise SystemExit(f"{name}: {error}") from None
    return library
