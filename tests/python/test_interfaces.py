"""The public interfaces have all that was recorded of them, and nothing that was not."""

import re
from functools import cache

import pytest

import spool
from tests.compatibility import headers, record

each_interface = pytest.mark.parametrize("name", record.INTERFACES)


@cache
def present(name):
    return set(record.INTERFACES[name]())


def subject_of(line):
    """It is "relu" for `spool::relu(const Value&): Value`, and for `spool.Tensor.relu()`."""
    found = re.match(r"spool(?:::|\.Tensor\.|\.)(\w+)", line)
    return found and found[1]


@each_interface
def test_nothing_that_was_recorded_is_gone(name):
    if gone := sorted(record.recorded(name) - present(name)):
        heading = f"This breaks programs that rely on tests/compatibility/interfaces/{name}.txt:"
        pytest.fail("\n  ".join([heading, *gone]), pytrace=False)


@each_interface
def test_everything_is_recorded(name):
    """A new operation need not be, until the next release."""
    known = {subject_of(line) for line in record.recorded("python")}
    unreleased = set(spool._ops.__all__) - known
    lines = present(name) - record.recorded(name)
    if new := sorted(line for line in lines if subject_of(line) not in unreleased):
        heading = "If these are to be kept for ever, run `python -m tests.compatibility.record`:"
        pytest.fail("\n  ".join([heading, *new]), pytrace=False)


def python_facts(text):
    return record.call_facts("f", eval(f"lambda {text}: None"))


@pytest.mark.parametrize(
    ("facts", "before", "after", "is_compatible"),
    [
        (python_facts, "x, *, a=1", "x, y=0, *, b=2, a=1", True),
        (python_facts, "x", "x=0", True),
        (python_facts, "x", "x, y", False),
        (python_facts, "x", "x, *, y", False),
        (python_facts, "x", "y", False),
        (python_facts, "x, y=0", "x, *, y=0", False),
        (python_facts, "x=0, y=0", "y=0, x=0", False),
        (python_facts, "x=0", "x=1", False),
        (headers.cpp_facts, "int f(int x);", "inline int f(int y, T z = {}) { return y; }", True),
        (headers.cpp_facts, "int f(int x);", "int f(int x, int y);", False),
        (headers.cpp_facts, "int f(int x = 1);", "int f(int x = 2);", False),
        (headers.cpp_facts, "struct S { int a; };", "struct S { int a; int b = 1; };", True),
        (headers.cpp_facts, "struct S { int a; };", "struct S { int b, a; };", False),
        (headers.cpp_facts, "class C { int a; public: C(); };", "class C { public: C(); };", True),
        (headers.cpp_facts, "struct S { int f() const; };", "struct S { int f(); };", False),
        (headers.cpp_facts, "enum class E { kA, kB };", "enum class E { kB, kA };", False),
        (headers.c_facts, "int f(const char* a);", "int f(const char* b); int g(void);", True),
        (headers.c_facts, "int f(int32_t a);", "int f(int64_t a);", False),
        (headers.c_facts, "typedef struct { int a; } s;", "typedef struct { long a; } s;", False),
    ],
)
def test_only_a_break_removes_a_line(facts, before, after, is_compatible):
    assert (set(facts(before)) <= set(facts(after))) == is_compatible
