"""The facts that the public C and C++ headers declare.

It reads declarations and skips bodies, which takes no compiler. It knows only as much of the
language as the headers use.
"""

import re
from itertools import count

SKIPPED = r"//[^\n]*|/\*.*?\*/|^#ifdef __cplusplus.*?^#endif|^#(?:\\\n|[^\n])*|\[\[\w+\]\]"
KEPT = (
    r"""operator(?:\(\)|\[\]|[^\w\s(]+)|"(?:\\.|[^"])*"|'(?:\\.|[^'])'"""
    r"|\d(?:e-|[\w.'])*|[\w~]+|::|->|&&|<<|\.\.\.|\S"
)
# These are no part of a fact.
IGNORED = {"SPOOL_API", "inline", "constexpr", "noexcept", "override", "virtual", "explicit"}
CLOSING = {"(": ")", "[": "]", "{": "}"}
BUILT_IN = {"void", "bool", "char", "int", "float", "double", "long", "unsigned", "auto", "const"}


def parse(text):
    tokens = re.findall(f"{SKIPPED}|({KEPT})", text, re.M | re.S)
    return grouped(token for token in tokens if token and token not in IGNORED)


def grouped(tokens, end=None):
    """Makes each pair of brackets a list, which begins and ends with them."""
    items = []
    for token in tokens:
        if token == end:
            break
        if token in CLOSING:
            token = [token, *grouped(tokens, CLOSING[token]), CLOSING[token]]
        items.append(token)
    return items


def is_group(item, bracket):
    return isinstance(item, list) and item[0] == bracket


def text_of(items):
    text = " ".join(item if isinstance(item, str) else text_of(item) for item in items)
    return re.sub(r" (?=[,*&<>()\[\]{}]|::|\.\.\.)|(?<=[<(\[{-]) |(?<=::) ", "", text)


def split(items, separator):
    """At those that are outside all angle brackets."""
    parts, depth = [[]], 0
    for item in items:
        depth += (item == "<") - (item == ">")
        if item == separator and depth == 0:
            parts.append([])
        else:
            parts[-1].append(item)
    return [part for part in parts if part]


def position(items, is_sought):
    """Of the first such item outside all angle brackets, or else the length."""
    depth = 0
    for at, item in enumerate(items):
        depth += (item == "<") - (item == ">")
        if depth == 0 and is_sought(item):
            return at
    return len(items)


def declarations(items):
    """Each ends with a semicolon, a function's or a namespace's body, or an access label."""
    current = []
    for at, item in enumerate(items):
        current.append(item)
        following = items[at + 1] if at + 1 < len(items) else None
        goes_on = following in (";", ",") or isinstance(following, list) or current[0] == "typedef"
        has_body = is_group(item, "{") and not goes_on
        if item == ";" or has_body or (item == ":" and len(current) == 2):
            yield current[:-1] if item in (";", ":") else current
            current = []


def parameter(items):
    """Its type without its name, and its default or None."""
    at = position(items, lambda item: item == "=")
    *rest, last = kind = items[:at]
    is_named = set(map(str, rest)) - {"const"} and rest[-1] != "::" and last not in BUILT_IN
    default = text_of(items[at + 1 :]) or None
    return text_of(rest if is_named and last.isidentifier() else kind), default


def parameters(group):
    return [parameter(each) for each in split(group[1:-1], ",")]


def function_facts(items, at, scope):
    """One for each number of arguments that it takes, and one for each default."""
    start = items.index("operator") if "operator" in items[:at] else at - 1
    name, result = scope + text_of(items[start:at]), text_of(items[:start])
    given = parameters(items[at])
    suffix = (" const" if items[at + 1 : at + 2] == ["const"] else "") + (result and f": {result}")
    kinds = [kind for kind, _ in given]
    for number, (kind, default) in enumerate(given):
        if default:
            yield f"{name}({', '.join(kinds[:number])}){suffix}"
            yield f"{name}({', '.join([*kinds[:number], f'{kind} = {default}'])})"
    yield f"{name}({', '.join(kinds)}){suffix}"


def enum_facts(body, scope):
    value = "0"
    for name, *given in split(body[1:-1], ","):
        value = text_of(given[1:]) or value
        yield f"{scope}{name} = {value}"
        value = str(int(value) + 1) if value.isdigit() else f"{value} + 1"


def type_facts(items, scope):
    if not is_group(body := items[-1], "{"):
        return
    key, name, *bases = [item for item in items[:-1] if item != "class" or item is items[0]]
    if key == "enum":
        yield from enum_facts(body, f"{scope}{name}::")
        return
    yield f"type {scope}{name}"
    for base in split(bases[1:], ","):
        yield f"{scope}{name} is a {text_of([item for item in base if item != 'public'])}"
    yield from facts(body[1:-1], f"{scope}{name}::", is_open=key == "struct", fields=count())


def variable_facts(items, scope, fields):
    kind = None
    for each in split(items, ","):
        at = position(each, lambda item: item == "=" or is_group(item, "{"))
        kind, name = kind or text_of(each[: at - 1]), scope + each[at - 1]
        if fields is None or items[0] == "static":
            yield name  # Its type and value may grow, as those of a table do.
            continue
        yield f"{name}: {kind}, field {next(fields)}"
        if (initial := text_of([item for item in each[at:] if item != "="])) not in ("", "{}"):
            yield f"{name} = {initial}"


def facts(items, scope="", is_open=True, fields=None):
    for each in declarations(items):
        while each[:1] == ["template"]:
            each = each[position(each, lambda item: item == ">") + 1 :]
        at = position(each, lambda item: item == "=" or is_group(item, "(") or is_group(item, "{"))
        if each in (["public"], ["protected"], ["private"]):
            is_open = each != ["private"]
        elif not each or not is_open or each[0] == "static_assert" or each[-1] == "delete":
            continue
        elif each[0] == "namespace":
            if "detail" not in each:
                yield from facts(each[-1][1:-1], f"{scope}{text_of(each[1:-1])}::")
        elif each[0] == "using":
            yield f"using {scope}{text_of(each[1:])}"
        elif each[:2] in (["friend", "class"], ["friend", "struct"]):
            continue
        elif each[0] in ("struct", "class", "enum"):
            yield from type_facts(each, scope)
        elif at < len(each) and is_group(each[at], "("):
            yield from function_facts(each, at, scope)
        else:
            yield from variable_facts(each, scope, fields)


def cpp_facts(text):
    return facts(parse(text))


def c_facts(text):
    """Pairs of a line and, if that has a `%d`, the C expression that gives the number."""
    for each in declarations(parse(text)):
        body = next((item[1:-1] for item in each if is_group(item, "{")), None)
        if "enum" in each:
            yield from ((f"{name} = %d", name) for name, *_ in split(body, ","))
        elif body:
            name = each[-1]
            for *kind, field in split(body, ";"):
                if is_group(field, "["):
                    kind, field = [*kind[:-1], field], kind[-1]
                yield f"{name}.{field}: {text_of(kind)}, at %d", f"offsetof({name}, {field})"
            if body[:2] != ["size_t", "struct_size"]:  # With that, it may grow.
                yield f"sizeof({name}) = %d", f"sizeof({name})"
        elif is_group(each[-1], "("):
            yield (
                f"{text_of(each[:-1])}({', '.join(kind for kind, _ in parameters(each[-1]))})",
                None,
            )
        if each[0] == "typedef" and not is_group(each[-1], "("):
            yield text_of([item for item in each if not is_group(item, "{")]), None
