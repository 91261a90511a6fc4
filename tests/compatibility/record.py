"""Adds the present interfaces to the recorded ones: `python -m tests.compatibility.record`.

A line of interfaces/*.txt is one fact on which a program may rely. A function has a line for each
number of arguments that it takes, so a new optional one removes none, and a new required one does.
"""

import argparse
import ast
import enum
import inspect
import re
import subprocess
import tempfile
from inspect import Parameter
from pathlib import Path

import spool
import spool.backend
from tests.compatibility import headers

FOLDER = Path(__file__).parent / "interfaces"
ROOT = Path(__file__).parents[2]
COMMAND = Path(spool.__file__).parents[2] / "bin/spool"
INCLUDE = ROOT / "include"
# Public, but marked as being for Spool's own use.
OWN = re.compile(r"Polynomial|\bValue::(node|index)\(")
# The special methods that are recorded. Each version of Python adds others of its own to a class.
SPECIAL = re.compile(
    r"__(r?(add|sub|mul|truediv|floordiv|mod|pow|matmul|and|or|xor|lshift|rshift)|neg|pos|abs"
    r"|invert|lt|le|gt|ge|[gs]etitem|len|iter|contains|bool|int|float|index|array|dlpack"
    r"|enter|exit)__"
)


def output_of(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def c():
    paths = sorted(INCLUDE.glob("spool/*.h"))
    facts = [fact for path in paths for fact in headers.c_facts(path.read_text())]
    source = [f'#include "{path}"' for path in paths] + ["#include <stdio.h>", "int main(void) {"]
    source += [f'printf("{line}\\n", (int){number});' for line, number in facts if number]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "facts.c").write_text("\n".join([*source, "}"]))
        output_of("cc", f"-I{INCLUDE}", f"{folder}/facts.c", "-o", f"{folder}/facts")
        yield from output_of(f"{folder}/facts").splitlines()
    yield from (line for line, number in facts if not number)


def cpp():
    for path in INCLUDE.glob("spool/**/*.hpp"):
        yield f"#include <{path.relative_to(INCLUDE)}>"
        yield from (fact for fact in headers.cpp_facts(path.read_text()) if not OWN.search(fact))


def python():
    for module in spool, spool.nn, spool.backend:
        names = getattr(module, "__all__", None) or [
            name
            for name, value in vars(module).items()
            if name[0] != "_" and getattr(value, "__module__", None) == module.__name__
        ]
        for name in names:
            yield from object_facts(f"{module.__name__}.{name}", getattr(module, name))


def object_facts(name, value):
    if isinstance(value, enum.EnumType):
        yield from (f"{name}.{member.name} = {member.value!r}" for member in value)
    elif inspect.isclass(value):
        yield from class_facts(name, value)
    elif callable(value):
        assert signatures(value), name
        yield from call_facts(name, value)
    else:
        yield name


def class_facts(name, cls):
    yield name
    own = [base for base in cls.__mro__ if base.__module__.startswith("spool")]
    for base in cls.__mro__[1:-1]:
        if base not in own or base.__name__ in spool.__all__ + spool.nn.__all__:
            yield f"{name} is a {base.__name__}"
    members = {key for base in own for key in [*vars(base), *inspect.get_annotations(base)]}
    if signatures(cls.__init__) or hasattr(cls, "_fields"):
        yield from call_facts(name, cls.__new__ if hasattr(cls, "_fields") else cls.__init__, 1)
    for key in members:
        held = inspect.getattr_static(cls, key, None)
        if SPECIAL.fullmatch(key):
            yield f"{name}.{key}"
        elif key[0] == "_" and key != "__call__":
            continue
        elif signatures(getattr(cls, key, None)):
            takes_self = inspect.isfunction(held) or type(held).__name__ == "nb_method"
            yield from call_facts(f"{name}.{key}", getattr(cls, key), int(takes_self))
        else:
            yield f"{name}.{key}"
            if isinstance(held, property) and held.fset:
                yield f"{name}.{key} can be set"


def signatures(function):
    """One for each overload; none for what is built into Python, or is no function."""
    if not hasattr(function, "__nb_signature__"):
        is_ours = inspect.isfunction(inspect.unwrap(function)) or inspect.ismethod(function)
        return [inspect.signature(function)] if is_ours else []
    found = []
    for text, _, defaults in function.__nb_signature__:
        # nanobind gives a `def`, with \0 for the first default. Its annotations may be C++.
        text = re.sub(r"\\=?(\d+)", r"defaults[\1]", text)
        [definition] = ast.parse(f"{text}: pass").body
        for node in ast.walk(definition):
            node.annotation = node.returns = None
        scope = {"defaults": defaults}
        exec(ast.unparse(definition), scope)
        found.append(inspect.signature(scope[definition.name]))
    return found


def call_facts(name, function, implicit=0):
    """`_` goes only by position, and `key=` only by name."""
    for signature in signatures(function):
        given = list(signature.parameters.values())[implicit:]
        ordered = [each for each in given if each.kind < Parameter.VAR_POSITIONAL]
        words = ["_" if each.kind == Parameter.POSITIONAL_ONLY else each.name for each in ordered]
        least = sum(each.default is Parameter.empty for each in ordered)
        keys = {
            f"{each.name}=": each.default for each in given if each.kind == Parameter.KEYWORD_ONLY
        }
        needed = sorted(key for key, default in keys.items() if default is Parameter.empty)
        calls = [words[:number] for number in range(least, len(words) + 1)]
        calls += [[*words[:least], key] for key in keys if key not in needed]
        calls += [[*words, "*"] for each in given if each.kind == Parameter.VAR_POSITIONAL]
        calls += [[*words[:least], "**"] for each in given if each.kind == Parameter.VAR_KEYWORD]
        yield from (f"{name}({', '.join(call + needed)})" for call in calls)
        for each in given:
            if each.default is not Parameter.empty:
                yield f"{name}: {each.name} = {shown(each.default)}"


def shown(value):
    if isinstance(value, enum.Enum):
        return value.name
    try:
        ast.literal_eval(repr(value))
    except (SyntaxError, ValueError):
        return repr(value) if isinstance(value, float) else "..."
    return repr(value)


def command_line(command=()):
    sections = {}
    for line in output_of(COMMAND, *command, "--help").splitlines():
        if re.fullmatch(r"\w+:", line):
            entries = sections[line[:-1]] = []
        elif entry := re.match(r"  (\S.*?)(  |$)", line):
            entries.append(entry[1].split())
    name = " ".join(["spool", *command])
    options, positionals = sections.get("Options", []), sections.get("Positionals", [])
    needed = [entry[0].split(",")[-1] for entry in positionals + options if "REQUIRED" in entry]
    yield " ".join([name, "needs", *needed]) if needed else name
    yield from (f"{name}: {entry[0]} is argument {at}" for at, entry in enumerate(positionals, 1))
    for flags, *rest in options:
        value = rest[0] if rest and rest[0] not in ("REQUIRED", "Needs:", "Excludes:") else ""
        choices = re.search(r":\{(.*)\}", value)
        values = choices[1].split(",") if choices else ["VALUE" * bool(value)]
        for each in values + [""] * value.startswith("["):
            yield from (f"{name} {flag} {each}".strip() for flag in flags.split(","))
    for subcommand, *_ in sections.get("Subcommands", []):
        yield from command_line((*command, subcommand))


INTERFACES = {each.__name__: each for each in (c, cpp, python, command_line)}


def recorded(name):
    return set((FOLDER / f"{name}.txt").read_text().splitlines())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--afresh", action="store_true", help="also drop the lines that are gone")
    afresh = parser.parse_args().afresh
    for name, present in INTERFACES.items():
        lines = set(present()) | (set() if afresh else recorded(name))
        (FOLDER / f"{name}.txt").write_text("".join(f"{line}\n" for line in sorted(lines)))
