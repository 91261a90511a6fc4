"""The C++ half of the binding, which bindings/operations.cpp includes."""

from itertools import count

from generator.headers import Library, Operation, Parameter


def row(library: Library, operation: Operation) -> str:
    numbers = count()

    def argument(parameter: Parameter) -> str:
        if fields := library.options(parameter):
            return f"{parameter.type}{{{', '.join(map(argument, fields))}}}"
        return f'given.get<{parameter.cpp_type}>({next(numbers)}, "{parameter.name}")'

    call = f"spool::{operation.name}({', '.join(map(argument, operation.parameters))})"
    body = f"return {call};"
    if result := library.structs.get(operation.result):
        fields = ", ".join(f"result.{member.name}" for member in result.members)
        body = f"const auto result = {call}; return Values{{{fields}}};"
    return f'    {{"{operation.name}", bound<[](const Given& given) {{ {body} }}>}},'


def table(library: Library) -> str:
    lines = []
    for name, enum in library.enums.items():
        choices = ", ".join(f'"{choice.name}"' for choice in enum.members)
        lines += ["template <>", f"constexpr std::array kChoices<{name}>{{{choices}}};"]
    lines += ["const std::unordered_map<std::string_view, Bound> kOperations{"]
    lines += [row(library, operation) for operation in library.operations]
    return "\n".join([*lines, "};", ""])
